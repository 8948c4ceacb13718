"""The state of an unfinished fit in a file, from which the same fit can go on."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from fastensemble.data.training import TrainingSet
from fastensemble.fingerprints import fingerprint
from fastensemble.parameters import NONE, Accepted, is_integer, number, parameter, refuse_unused

Arrays = Mapping[str, NDArray[Any]]
WORK_PER_WRITE = 20  # the least time between two writes, in durations of the last one
# These may change between the runs of one fit, because its trees do not depend on them.
FREE_PARAMETERS = {
    "callbacks",
    "checkpoint",
    "checkpoint_interval",
    "device",
    "max_time",
    "n_jobs",
    "verbose",
}
PATH = Accepted(
    "the path of a file or folder", lambda value: isinstance(value, str | os.PathLike) and value != ""
)
CHECKPOINT_PARAMETERS = """\
    checkpoint : path or None, default=None
        A file in which `fit` keeps its progress, and which it removes when it has finished. The same fit, run
        again after an interruption, goes on from there and gives the same model. In an existing folder, each
        fit gets a file of its own, as those of a search need.
    checkpoint_interval : float, default=60.0
        Seconds between two checkpoints; more if writing would take over a twentieth of the time. 0 writes
        at every opportunity."""


@dataclass(repr=False, eq=False)
class Checkpointed:
    checkpoint: str | os.PathLike[str] | None = parameter(None, PATH | NONE)
    checkpoint_interval: float = parameter(60.0, number(0))

    def _open_checkpoint(
        self: Any, data: TrainingSet, others: Callable[[], dict[str, Any]] = dict
    ) -> tuple[TrainingSet, Any]:
        """`data` with the seed of the interrupted fit, and a `Checkpoint` or None.

        `others` gives whatever else the model depends on, by the words for it in errors.
        """
        if self.checkpoint is None:
            refuse_unused(self, "checkpoint_interval", "checkpoint is None")
            return data, None
        names = [each.name for each in fields(self) if each.name not in FREE_PARAMETERS]
        parameters = {name: getattr(self, name) for name in names}
        if not is_integer(self.random_state):
            parameters["random_state"] = None  # any draw will do, so the first run's stands
        parts = {f"value of {name}": value for name, value in parameters.items()} | {
            "estimator": type(self).__name__,
            "version of fastensemble": _version(),
            "table X": (data.schema, data.given.table),
            "target y": (data.given.target, data.classes, data.outputs),
            "sample_weight": data.given.user_weights,
            "model to continue": self._earlier_model(),
        }
        identity = {name: fingerprint(part) for name, part in (parts | others()).items()}
        checkpoint = Checkpoint(self.checkpoint, float(self.checkpoint_interval), identity, data.seed)
        return replace(data, seed=checkpoint.seed), checkpoint


class Checkpoint:
    """`saved` holds the arrays that an earlier run last wrote, and is empty in a first run."""

    def __init__(
        self, path: str | os.PathLike[str], interval: float, identity: dict[str, str], seed: int
    ) -> None:
        self.path, self.interval, self.identity, self.seed = os.fspath(path), interval, identity, seed
        name = fingerprint(identity)[:24]
        if os.path.isdir(self.path):
            self.path = os.path.join(self.path, f"{name}.checkpoint")
        self.file = Path(self.path).resolve()
        # The same fit finds its drafts again, and so removes those of a run that was killed while it wrote.
        self.drafts = self.file.with_name(f".fastensemble-{name}")
        self.saved: dict[str, NDArray[Any]] = {}
        self.next_write = time.monotonic() + interval
        if self.file.exists():
            self._read()
        with self._draft({}):  # a path that cannot be written must not come to light an hour later
            pass

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.next_write

    def write(self, arrays: Arrays) -> None:
        """All or nothing: after a failure, the file is as it was."""
        with self._draft(arrays) as draft:
            draft.replace(self.file)

    @contextmanager
    def _draft(self, arrays: Arrays) -> Iterator[Path]:
        from fastensemble.storage.container import write_file  # storage knows every estimator

        started = time.monotonic()
        layout = [[name, dtype_to_descr(each.dtype), each.shape] for name, each in arrays.items()]
        blocks: list[Any] = [np.ravel(each).view(np.uint8) for each in arrays.values()]
        with self._naming_the_file("write"):
            self.drafts.mkdir(exist_ok=True)
            try:
                draft = self.drafts / "draft"
                write_file(draft, {"checkpoint": self.identity, "seed": self.seed, "arrays": layout}, blocks)
                yield draft
            finally:
                shutil.rmtree(self.drafts)
        now = time.monotonic()
        self.next_write = now + max(self.interval, WORK_PER_WRITE * (now - started)) if self.interval else now

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)

    def refusal(self, difference: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path!r} is that of a fit with another {difference}. Repeat that fit to "
            "finish it, or delete the file or choose another path to start a new one. The fits of a search "
            "need a folder."
        )

    def _read(self) -> None:
        from fastensemble.storage.container import read_file
        from fastensemble.storage.errors import ModelFileError, is_int_in, refusing_malformed, require

        try:
            with self._naming_the_file("read"):
                manifest, unread = read_file(self.path)
            with refusing_malformed("its manifest"):
                require("checkpoint" in manifest, "it holds a finished model")
                others = [key for key, own in self.identity.items() if manifest["checkpoint"].get(key) != own]
                self.seed = manifest["seed"]
                require(is_int_in(self.seed, 0, 2**64), "its seed is out of range")
                for name, description, shape in manifest["arrays"]:
                    array = np.frombuffer(unread, descr_to_dtype(description), math.prod(shape))
                    self.saved[name], unread = array.reshape(shape).copy(), unread[array.nbytes :]
        except ModelFileError as error:
            raise ModelFileError(
                f"Cannot resume from the checkpoint {self.path!r}: {str(error).partition('. ')[0]}. "
                "Delete the file or choose another path to start a new fit."
            ) from None
        if others:
            raise self.refusal(" and another ".join(others[:3]))

    @contextmanager
    def _naming_the_file(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is None:  # storage's own, which name it
                raise
            raise OSError(error.errno, f"Cannot {verb} the checkpoint: {error.strerror}", self.path) from None


def _version() -> str:
    from fastensemble import __version__

    return __version__

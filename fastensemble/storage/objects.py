"""An estimator as a manifest of plain JSON values, and back.

The manifest lists arrays and instances, each after those that it refers to and the estimator last. What two
attributes shared when it was saved, they share when it is loaded.
"""

import math
import os
from collections.abc import KeysView, Mapping
from itertools import accumulate, pairwise
from typing import Any

import narwhals.dependencies as frames
import numpy as np
from numpy.typing import NDArray

import fastensemble
from fastensemble.storage.arrays import compress, decompress, has_plain_dtype
from fastensemble.storage.errors import is_array, is_int_in, refusing_malformed, require
from fastensemble.storage.registry import stored_types

COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
LISTED_DTYPES: dict[str, Any] = {"O": object, "T": np.dtypes.StringDType()}  # their items are pointers
JSON_SCALARS = (type(None), bool, int, str)


def encode(estimator: Any) -> tuple[dict[str, Any], list[bytes]]:
    """The manifest, and the blocks of its arrays in order."""
    encoder = _Encoder()
    encoder.value(estimator, "the estimator")
    return {"written_by": fastensemble.__version__, "objects": encoder.entries}, encoder.blocks


def decode(manifest: Any, blocks: memoryview) -> Any:
    decoder = _Decoder(blocks)
    with refusing_malformed("its manifest"):
        for entry in manifest["objects"]:
            decoder.objects.append(decoder.entry(entry))
        require(len(decoder.unread) == 0, "it holds blocks that belong to no array")
        return decoder.objects[-1]


class _Encoder:
    """`place` is the path of attributes that leads to a value, for errors."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.blocks: list[bytes] = []
        self.known: dict[int, tuple[int, Any]] = {}  # holds on to each object, so that its id stays its own
        self.tags = {stored.cls: tag for tag, stored in stored_types().items()}

    def value(self, value: Any, place: str) -> Any:
        kind = type(value)
        if kind in JSON_SCALARS:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if kind is list or isinstance(value, KeysView):
            return [self.value(item, place) for item in value]
        if kind in COLLECTIONS.values():
            return {kind.__name__: self.value(list(value), place)}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, np.generic):
            return {"scalar": self.value(np.asarray(value), place)}
        if isinstance(value, Mapping) and kind not in self.tags:
            return {"dict": [self.value([key, item], place) for key, item in value.items()]}
        if id(value) not in self.known:
            self.entries.append(self._entry(value, place))
            self.known[id(value)] = len(self.entries) - 1, value
        return {"object": self.known[id(value)][0]}

    def _entry(self, value: Any, place: str) -> dict[str, Any]:
        if type(value) in self.tags:
            tag = self.tags[type(value)]
            stored = stored_types()[tag]
            with refusing_malformed(place):
                stored.check(value)
            state = stored.state_of(value)
            encoded = {name: self.value(item, f"{place}'s {name}") for name, item in state.items()}
            return {"type": tag, "state": encoded}
        is_series = frames.is_pandas_index(value) or frames.is_into_series(value)
        is_pandas_array = (pd := frames.get_pandas()) and isinstance(value, pd.api.extensions.ExtensionArray)
        if is_series or is_pandas_array or is_array(value):
            return self._array(np.asarray(value), place)
        raise TypeError(
            f"Cannot save {place}: a model file holds no code and no outside objects, and this is "
            f"{_described(value)}. Replace it with a plain value or one of fastensemble's own estimators, "
            "or use pickle or joblib."
        )

    def _array(self, array: NDArray[Any], place: str) -> dict[str, Any]:
        entry = {"type": "array", "shape": list(array.shape)}
        if array.dtype.kind in LISTED_DTYPES:
            return entry | {"dtype": array.dtype.kind, "items": self.value(array.ravel().tolist(), place)}
        if not has_plain_dtype(array):
            raise TypeError(f"Cannot save {place}, an array of dtype {array.dtype}. Use pickle or joblib.")
        blocks = compress(array)
        self.blocks += blocks
        return entry | {"dtype": array.dtype.str, "blocks": [len(block) for block in blocks]}


def _described(value: Any) -> str:
    if callable(value) and hasattr(value, "__name__"):
        return f"the callable {value.__name__!r}"
    return f"a {type(value).__module__}.{type(value).__qualname__}"


class _Decoder:
    def __init__(self, blocks: memoryview) -> None:
        self.unread = blocks
        self.objects: list[Any] = []

    def entry(self, entry: dict[str, Any]) -> Any:
        tag = entry["type"]
        if tag == "array":
            return self._listed_array(entry) if entry["dtype"] in LISTED_DTYPES else self._array(entry)
        require(
            tag in stored_types(),
            f"it holds a {tag!r:.60}, which this fastensemble does not know. Upgrade fastensemble",
        )
        stored = stored_types()[tag]
        instance = stored.rebuild({name: self.value(item) for name, item in entry["state"].items()})
        stored.check(instance)
        return instance

    def value(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self.value(item) for item in stored]
        if type(stored) is not dict:
            return stored
        [(tag, content)] = stored.items()
        match tag, content:
            case "object", _:
                require(is_int_in(content, 0, len(self.objects) - 1), "it refers to an object that it lacks")
                return self.objects[content]
            case "scalar", {"object": _}:
                return self.value(content).reshape(())[()]
            case "float", "nan" | "inf" | "-inf":
                return float(content)
            case "range", [_, _, _]:
                return range(*content)
            case "dict", list():
                # Only what the manifest spells out is iterated: a range or an array may stand for far more.
                require(all(type(pair) is list for pair in content), "a dict is not a list of pairs")
                return dict(self.value(content))
        require(tag in COLLECTIONS and type(content) is list, f"it holds the unknown value {stored!r:.60}")
        return COLLECTIONS[tag](self.value(content))

    def _listed_array(self, entry: dict[str, Any]) -> NDArray[Any]:
        require(type(entry["items"]) is list, "an array's items are not a list")
        items = self.value(entry["items"])
        require(
            entry["dtype"] == "O" or set(map(type, items)) <= {str}, "an array of text holds other values"
        )
        objects = np.fromiter(items, object, len(items)).reshape(entry["shape"])
        return objects.astype(LISTED_DTYPES[entry["dtype"]], copy=False)

    def _array(self, entry: dict[str, Any]) -> NDArray[Any]:
        lengths, unread = entry["blocks"], self.unread
        require(
            all(is_int_in(length, 1, len(unread)) for length in lengths) and sum(lengths) <= len(unread),
            "an array's blocks reach past the end of the file",
        )
        self.unread = unread[sum(lengths) :]
        blocks = [unread[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
        return decompress(entry["dtype"], entry["shape"], blocks)

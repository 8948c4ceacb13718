"""Compiling the .cu files, launching their kernels, and filling the structs that those take."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import announce_compilation, cache_folder, read_cached, write_cached

SHARED_FILES = ("team.cuh", "layout.cuh", "hashing.cuh", "elementary.cuh", "gains.cuh")
STAGES = {
    "tables": ("binning", "edges", "predict", "links"),
    "boosting": (
        "gradients",
        "words",
        "constraints",
        "partition",
        "histogram",
        "split",
        "grow",
        "leaves",
        "outputs",
    ),
    "forest": ("columns", "sums", "classes", "random_cuts", "search", "grow", "numbering"),
}
# Every float operation rounds as on the CPU. RawModule is no use here: it always flushes subnormals to zero.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true")
MAX_DYNAMIC_SHARED_BYTES = 8  # the driver's number for that attribute of a kernel
C_TYPES = {"u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8", "short": "i2", "int": "i4", "i64": "i8"}
C_TYPES |= {"float": "f4", "double": "f8"}


@cache
def source_of(name: str, **defines: object) -> str:
    root, folder = files("fastensemble_kernels") / "cuda", "" if name == "tables" else f"{name}/"
    own = [f"{folder}state.cuh"] * bool(folder) + [f"{folder}{stage}.cu" for stage in STAGES[name]]
    texts = [f'#line 1 "{file}"\n{(root / file).read_text()}' for file in (*SHARED_FILES, *own)]
    return "".join([f"#define {macro} {value}\n" for macro, value in defines.items()] + texts)


class Program:
    """One group of files, loaded on one device."""

    def __init__(self, source: str, architecture: str) -> None:
        self.code = re.sub(r"//.*", "", source)
        self.module = cp.cuda.Module()
        self.module.load(_machine_code(source, architecture))
        self.kernel, self.dtype = cache(self.module.get_function), cache(self._dtype)

    def launch(
        self, name: str, blocks: int | tuple[int, int], threads: int, *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Integers are passed as i64, floats as double, arrays as pointers and None as a null pointer."""
        kernel = self.kernel(name)
        if shared_bytes > 48 * 1024:
            cp.cuda.driver.funcSetAttribute(kernel.ptr, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        # As plain bytes: to find a struct's address, CuPy has NumPy describe every field.
        arguments = tuple(
            each.view(f"V{each.itemsize}") if type(each) is np.ndarray else each for each in arguments
        )
        kernel(blocks if isinstance(blocks, tuple) else (blocks,), (threads,), arguments, shared_bytes)

    def launch_for_each(self, name: str, count: int, *arguments: Any) -> None:
        """A thread for each of `count` items, in blocks of 256."""
        self.launch(name, -(-count // 256), 256, *arguments)

    def struct(self, name: str, /, **fields: Any) -> NDArray[Any]:
        """Other fields are zero. The caller keeps the arrays alive."""
        record = np.zeros(1, self.dtype(name))
        for field, value in fields.items():
            if value is not None:
                record[field] = value.data.ptr if isinstance(value, cp.ndarray) else value
        return record

    def empty(self, name: str, count: int) -> Any:
        """Device memory for `count` structs, as (count, bytes)."""
        return cp.empty((count, self.dtype(name).itemsize), np.uint8)

    def download(self, name: str, records: Any) -> NDArray[Any]:
        return records.get().view(self.dtype(name))[..., 0]

    def _dtype(self, name: str) -> np.dtype[Any]:
        """Read from the struct's declaration, so that its layout is written once."""
        if name in C_TYPES:
            return np.dtype(C_TYPES[name])
        body = re.findall(rf"struct (?:alignas\(\d+\) )?{name} {{(.*?);\s*}};", self.code, re.DOTALL)[0]
        fields = [
            (field.strip("* "), np.uint64 if "*" in field else self.dtype(kind))
            for kind, declared in (declaration.split(None, 1) for declaration in body.split(";"))
            for field in declared.split(",")
        ]
        return np.dtype(fields, align=True)


def program(name: str, **defines: object) -> Program:
    return _loaded(source_of(name, **defines), cp.cuda.Device().id)


def processor_count() -> int:
    return _processor_count(cp.cuda.Device().id)


@cache
def _processor_count(device: int) -> int:
    return cp.cuda.Device(device).attributes["MultiProcessorCount"]


@cache
def _loaded(source: str, device: int) -> Program:
    architecture = cp.cuda.Device(device).compute_capability
    if int(architecture) < 70:
        raise RuntimeError(
            f"device='cuda' needs sm_70 or later, but the GPU is sm_{architecture}. Use device='cpu'."
        )
    return Program(source, architecture)


def _machine_code(source: str, architecture: str) -> bytes:
    build = source, OPTIONS, architecture, cp.cuda.nvrtc.getVersion()
    path = cache_folder() / "cuda" / hashlib.sha256(repr(build).encode()).hexdigest()[:24]
    if (code := read_cached(path)) is None:
        announce_compilation()
        code = cp.cuda.compiler.compile_using_nvrtc(source, OPTIONS, cache_in_memory=True)[0]
        write_cached(path, code)
    return code

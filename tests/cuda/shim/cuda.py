"""Devices, streams, graphs and modules. Everything happens at once, unless a stream is being captured."""

import ctypes
import re
import subprocess
import tempfile
import threading
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.cuda.shim.arrays import CAPACITY, POOL, OutOfMemoryError, ndarray

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
FLAGS = "-std=c++17 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fwrapv -fno-gnu-unique -w"
FLAGS += " -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"  # a GPU faults on these
ONE_KERNEL_AT_A_TIME = threading.Lock()
_local = threading.local()


class Device(AbstractContextManager):
    id, compute_capability = 0, "70"

    def __init__(self, device=0):
        self.attributes = {"MultiProcessorCount": 2}

    def __exit__(self, *_):
        pass

    def synchronize(self):
        pass


class Stream(Device):
    def __init__(self, non_blocking=False):
        pass

    def begin_capture(self):
        _local.captured = []

    def end_capture(self):
        launches = vars(_local).pop("captured")
        return SimpleNamespace(launch=lambda: [launch() for launch in launches])


class Kernel:
    def __init__(self, entry):
        self.entry, self.ptr, self.most_shared_bytes = entry, self, 48 * 1024

    def __call__(self, grid, block, arguments, shared_mem=0):
        assert min(grid) > 0
        assert block[0] in (32, 64, 128, 256, 512, 1024)
        assert shared_mem <= self.most_shared_bytes <= 64 * 1024
        values = [np.array(_raw(value)) for value in arguments]
        shape = np.array([*(*grid, 1)[:2], *block, shared_mem, *(value.nbytes for value in values), 0], "u4")
        launch = partial(self._run, shape, values)
        _local.captured.append(launch) if hasattr(_local, "captured") else launch()

    def _run(self, shape, values):
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        with ONE_KERNEL_AT_A_TIME:
            self.entry(shape.ctypes, addresses.ctypes)


def _raw(value):
    return value.data.ptr if isinstance(value, ndarray) else 0 if value is None else value


class Module:
    def load(self, code):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(code)
            self.library = ctypes.CDLL(file.name)

    def get_function(self, name):
        return Kernel(self.library[f"launch_{name}"])


def _compile(source, options, cache_in_memory):
    launchers = "".join(f"LAUNCHER({name})\n" for name in re.findall(r"^KERNEL\(.*?\) (\w+)", source, re.M))
    text = HEADER.read_text() + re.sub(r"extern __shared__ .*", "", source) + launchers
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        subprocess.run(
            ["g++", *FLAGS.split(), "-xc++", "-", "-o", library], input=text, text=True, check=True
        )
        return library.read_bytes(), None


get_current_stream = Stream
compiler = SimpleNamespace(compile_using_nvrtc=_compile)
nvrtc = SimpleNamespace(getVersion=lambda: (FLAGS, HEADER.read_text()))
driver = SimpleNamespace(funcSetAttribute=lambda kernel, _, size: setattr(kernel, "most_shared_bytes", size))
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
    getDeviceCount=lambda: 1,
    memGetInfo=lambda: (CAPACITY - POOL.used, CAPACITY),
)

"""What the CUDA back end uses of CuPy, on the CPU: arrays wrap NumPy's, and g++ builds the kernels."""

from tests.cuda.shim import arrays, cuda

MODULES = {"cupy": arrays, "cupyx": arrays}
arrays.cuda = cuda

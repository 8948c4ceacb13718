"""Numba kernels, one module for each stage of the work."""

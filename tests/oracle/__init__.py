"""Slow, plain NumPy versions of what the kernels compute. Nothing here imports the product."""

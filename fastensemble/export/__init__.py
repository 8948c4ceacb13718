"""Fitted models as ONNX graphs."""

from fastensemble.export.inputs import onnx_inputs

__all__ = ["onnx_inputs"]

"""Collecting the nodes of an ONNX graph."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from fastensemble.export.inputs import unused_name

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package. Install it with: pip install onnx") from error

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 21, ML_DOMAIN: 5}


class Builder:
    """Values are named by strings; any other operand becomes a constant. Add the inputs first."""

    def __init__(self, name: str) -> None:
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="fastensemble",
        )
        self.graph, self._taken, self._numbers = self.model.graph, set[str](), count()

    def input(self, name: str, dtype: Any, shape: Iterable[int], description: str) -> str:
        self._taken.add(name)
        self.graph.input.append(_declared(name, dtype, shape, description))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Iterable[int]) -> None:
        name = self._claim(name)
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(_declared(name, dtype, shape, ""))

    def op(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> str:
        """Returns the first result."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        results = [self._claim(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        self.graph.node.append(helper.make_node(operator, inputs, results, **attributes))
        return results[0]

    def ml_op(self, operator: str, operand: str, integers: dict[str, Any], **attributes: Any) -> str:
        """Arrays among `attributes` become tensors. `integers` skip the slow checks of make_node."""
        converted = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        result = self.op(operator, operand, domain=ML_DOMAIN, **converted)
        for name, values in integers.items():
            self.graph.node[-1].attribute.add(
                name=name, type=onnx.AttributeProto.INTS, ints=np.asarray(values, np.int64).tolist()
            )
        return result

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _constant(self, value: Any) -> str:
        name = self._claim(f"constant_{next(self._numbers)}")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _claim(self, name: str) -> str:
        name = unused_name(name, self._taken)
        self._taken.add(name)
        return name


def _declared(name: str, dtype: Any, shape: Iterable[int], description: str) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", *shape], description)

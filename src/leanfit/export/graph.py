"""A small way to write ONNX graphs: values that can be added, multiplied and compared."""

from typing import Any

import numpy as np

from leanfit.errors import import_extra

_OPSET, _ML_OPSET, _IR_VERSION = 18, 2, 8


class Graph:
    opset = _OPSET

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def _fresh_name(self) -> str:
        return f"leanfit:{len(self._nodes) + len(self._constants)}"

    def _type(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, *shape: int) -> "Value":
        """One value, or one array of `shape`, for each row."""
        self._inputs.append(self.onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows", *shape]))
        return Value(self, name, np.dtype(dtype))

    def output(self, name: str, value: "Value", *shape: int) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self.onnx.helper.make_tensor_value_info(name, self._type(value.dtype), ["rows", *shape]))

    def constant(self, values: Any, dtype: Any) -> "Value":
        array = np.asarray(values, dtype)
        name = self._fresh_name()
        as_tensor = self.onnx.numpy_helper.from_array
        # A stored position takes twice the bytes of its value, so only a very sparse matrix gains.
        if array.dtype == np.float32 and array.ndim == 2 and 0 < np.count_nonzero(array) < array.size / 4:
            kept = np.flatnonzero(array)
            sparse = self.onnx.helper.make_sparse_tensor(
                as_tensor(array.ravel()[kept], name), as_tensor(kept), array.shape
            )
            self._nodes.append(self.onnx.helper.make_node("Constant", [], [name], sparse_value=sparse))
        else:
            self._constants.append(as_tensor(array, name))
        return Value(self, name, array.dtype)

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> "Value":
        """Inputs that are not values become constants, of the type of the last input that is one."""
        common = [own.dtype for own in inputs if isinstance(own, Value)][-1]
        names = [(own if isinstance(own, Value) else self.constant(own, common)).name for own in inputs]
        name, domain = self._fresh_name(), "ai.onnx.ml" if kind == "LabelEncoder" else ""
        attributes |= {"to": self._type(dtype)} if kind == "Cast" else {}
        self._nodes.append(self.onnx.helper.make_node(kind, names, [name], domain=domain, **attributes))
        return Value(self, name, common if dtype is None else np.dtype(dtype))

    def call(self, model: Any, value: "Value") -> "Value":
        """Take in another ONNX model, with one input and one float32 output."""
        inner = self.onnx.compose.add_prefix(model, f"{self._fresh_name()}/").graph
        self._nodes += [self.onnx.helper.make_node("Identity", [value.name], [inner.input[0].name]), *inner.node]
        self._constants += inner.initializer
        return Value(self, inner.output[0].name, np.dtype(np.float32))

    def serialised(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(self._nodes, "leanfit", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in (("", _OPSET), ("ai.onnx.ml", _ML_OPSET))]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="leanfit")
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


class Value:
    def __init__(self, graph: Graph, name: str, dtype: np.dtype) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def __add__(self, other: Any) -> "Value":
        return self.graph.op("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.op("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.op("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.op("Div", self, other)

    def __floordiv__(self, other: Any) -> "Value":
        return self.graph.op("Floor", self / other)

    def __mod__(self, other: Any) -> "Value":
        return self - self // other * other

    def __matmul__(self, other: Any) -> "Value":
        return self.graph.op("MatMul", self, other)

    def test(self, kind: str, *other: Any) -> "Value":
        return self.graph.op(kind, self, *other, dtype=bool)

    def where(self, yes: Any, no: "Value") -> "Value":
        return self.graph.op("Where", self, yes, no)

    def cast(self, dtype: Any) -> "Value":
        return self.graph.op("Cast", self, dtype=dtype)

    def clip(self, low: float, high: float) -> "Value":
        """NaN stays NaN, which ONNX's own Clip does not promise."""
        return self.test("Less", low).where(low, self.test("Greater", high).where(high, self))

    def take(self, positions: Any, axis: int) -> "Value":
        positions = positions if isinstance(positions, Value) else self.graph.constant(positions, np.int64)
        return self.graph.op("Gather", self, positions, dtype=self.dtype, axis=axis)

    def as_column(self) -> "Value":
        return self.graph.op("Unsqueeze", self, self.graph.constant([1], np.int64), dtype=self.dtype)

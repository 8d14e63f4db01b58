"""A traced function as a list of ONNX operators. Both the ONNX and the NumPy export are made from it."""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from fnrl.errors import ConfigError

_SAME = {
    **{
        name: name.capitalize()
        for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "exp", "log")
    },
    **{
        name: name.capitalize()
        for name in ("tanh", "sqrt", "sin", "cos", "erf", "pow", "sign", "and", "or", "not")
    },
    **{"logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual", "stop_gradient": "Identity", "copy": "Identity"},
}
_ONLY_PICK_ENTRIES = ("slice", "split", "unstack", "gather", "dynamic_slice", "rev")


@dataclass
class Graph:
    """A value is a name, or a NumPy array if it is already known.

    In a `batched` graph, every named value has a leading axis of any size, beyond the axes that were traced.
    """

    inputs: Mapping[str, Any]
    batched: bool = False
    outputs: Mapping[str, Any] = field(default_factory=dict)
    nodes: list[tuple[str, list[str], str, dict[str, Any]]] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, operator: str, *values: Any, name: str | None = None, **attributes: Any) -> str:
        names = []
        for value in values:
            if not isinstance(value, str):
                self.constants[f"constant_{len(self.constants)}"] = np.array(value, order="C")
            names.append(value if isinstance(value, str) else f"constant_{len(self.constants) - 1}")
        self.nodes.append((operator, names, name or f"value_{len(self.nodes)}", attributes))
        return self.nodes[-1][2]

    def reshape(self, value: Any, shape: Sequence[int]) -> str:
        return self.add("Reshape", value, np.array([*[-1] * self.batched, *shape], np.int64), allowzero=1)

    def axes(self, traced: Sequence[int]) -> list[int]:
        return [int(axis) + self.batched for axis in traced]

    def transpose(self, value: Any, order: Sequence[int]) -> str:
        return self.add("Transpose", value, perm=[*[0] * self.batched, *self.axes(order)])

    def for_each_row(self, value: Any) -> Any:
        """Repeats a known value along the batch, for the operators that do not broadcast."""
        if isinstance(value, str) or not self.batched:
            return value
        rows = self.add("Shape", next(iter(self.inputs)), end=1)
        return self.add(
            "Expand", value[None], self.add("Concat", rows, np.ones(value.ndim, np.int64), axis=0)
        )

    def channels_first(self, images: str, shape: Sequence[int], order: Sequence[int]) -> str:
        """The images of every row as one batch, with their axes in ONNX's `order`."""
        joined = np.array([-1, *(shape[axis] for axis in order[1:])], np.int64)
        return self.add("Reshape", self.transpose(images, order), joined, allowzero=1)


def _einsum(left: int, right: int, numbers: Any, has_rows: Sequence[bool]) -> str:
    contracted, batch = numbers
    a, b = list(string.ascii_lowercase[:left]), list(string.ascii_lowercase[left : left + right])
    for i, j in zip((*contracted[0], *batch[0]), (*contracted[1], *batch[1]), strict=True):
        b[j] = a[i]
    kept = [a[i] for i in batch[0]] + [x for x in a if x not in b] + [x for x in b if x not in a]
    sides = [
        "z" * has + "".join(axes) for has, axes in zip((*has_rows, any(has_rows)), (a, b, kept), strict=True)
    ]
    return "{},{}->{}".format(*sides)


def _is_plain_convolution(params: Mapping[str, Any]) -> bool:
    return {*params["lhs_dilation"], *params["rhs_dilation"], params["feature_group_count"]} == {1}


def _translate(graph: Graph, equation: Any, values: list[Any]) -> Any:
    name = equation.primitive.name
    params = equation.params
    add = graph.add
    x = values[0]
    shapes = [variable.aval.shape for variable in equation.invars]
    out = equation.outvars[0].aval
    one = np.ones((), out.dtype)
    has_rows = [graph.batched and isinstance(value, str) for value in values]
    if name in (*_SAME, "select_n", "ne"):  # with a batch axis, a scalar no longer broadcasts by itself
        values = [
            graph.reshape(value, [1] * out.ndim) if has and len(shape) < out.ndim else value
            for value, shape, has in zip(values, shapes, has_rows, strict=True)
        ]
    if name in _SAME:
        return add(_SAME[name], *values)
    if name in _ONLY_PICK_ENTRIES and not any(isinstance(value, str) for value in values[1:]):
        numbered = np.arange(np.prod(shapes[0]), dtype=np.int32).reshape(shapes[0])
        picked = equation.primitive.bind(numbered, *values[1:], **params)
        flat = graph.reshape(x, [numbered.size])
        along: dict[str, Any] = {"axis": 1} if graph.batched else {}  # NumPy's loader needs none
        return jax.tree.map(lambda places: add("Gather", flat, np.array(places, np.int64), **along), picked)
    match name:
        case "reshape" | "squeeze":
            return graph.reshape(x, out.shape)
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], shapes[0], strict=True))
            widened = graph.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
            return add("Expand", widened, np.array(out.shape, np.int64))
        case "transpose":
            return graph.transpose(x, params["permutation"])
        case "concatenate":
            parts = [value for value, shape in zip(values, shapes, strict=True) if 0 not in shape]
            return add("Concat", *map(graph.for_each_row, parts), axis=graph.axes([params["dimension"]])[0])
        case "convert_element_type":
            return add("Cast", x, to=out.dtype.name)
        case "select_n" if len(values) == 3:
            return add("Where", values[0], values[2], values[1])
        case "reduce_sum" | "reduce_max" | "reduce_min":
            axes = np.array(graph.axes(params["axes"]), np.int64)
            return add(f"Reduce{name[7:].capitalize()}", x, axes, keepdims=0) if len(axes) else x
        case "argmax":
            index = add("ArgMax", x, axis=graph.axes(params["axes"])[0], keepdims=0)
            return add("Cast", index, to=out.dtype.name)
        case "square":
            return add("Mul", x, x)
        case "rsqrt":
            return add("Div", one, add("Sqrt", x))
        case "expm1":
            return add("Sub", add("Exp", x), one)
        case "log1p":
            return add("Log", add("Add", x, one))
        case "erfc":
            return add("Sub", one, add("Erf", x))
        case "integer_pow":
            return add("Pow", x, params["y"] * one)
        case "ne":
            return add("Not", add("Equal", *values))
        case "dot_general":
            return add(
                "Einsum",
                *values,
                equation=_einsum(len(shapes[0]), len(shapes[1]), params["dimension_numbers"], has_rows),
            )
        case "reduce_window_max" if {*params["base_dilation"], *params["window_dilation"]} == {1} and (
            out.ndim >= 4 and {*params["window_dimensions"][:-3], params["window_dimensions"][-1]} == {1}
        ):  # of images whose channels are last
            stack = (math.prod(shapes[0][:-3]), *shapes[0][-3:])
            images = graph.channels_first(graph.reshape(x, stack), stack, [0, 3, 1, 2])
            size, strides = (list(params[key][-3:-1]) for key in ("window_dimensions", "window_strides"))
            pads = np.array(params["padding"][-3:-1]).T.ravel().tolist()
            pooled = add("MaxPool", images, kernel_shape=size, strides=strides, pads=pads)
            return graph.reshape(add("Transpose", pooled, perm=[0, 2, 3, 1]), out.shape)
        case "conv_general_dilated" if (
            _is_plain_convolution(params) and isinstance(x, str) and not has_rows[1]
        ):
            *layouts, result = ([int(axis) for axis in spec] for spec in params["dimension_numbers"])
            image = graph.channels_first(x, shapes[0], layouts[0])
            kernel = add("Transpose", values[1], perm=layouts[1])
            pads = np.array(params["padding"]).T.ravel().tolist()
            convolved = add("Conv", image, kernel, strides=list(params["window_strides"]), pads=pads)
            by_row = graph.reshape(convolved, [out.shape[axis] for axis in result])
            return graph.transpose(by_row, np.argsort(result).tolist())
    raise ConfigError(f"the policy uses JAX's `{name}`, which only the stablehlo format can hold")


def _walk(graph: Graph, closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    known = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*map(np.asarray, closed.consts), *arguments), strict=True)
    )

    def read(variable: Any) -> Any:
        dtype = variable.aval.dtype
        return np.asarray(variable.val, dtype) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        values = [read(variable) for variable in equation.invars]
        if equation.primitive.name in ("jit", "custom_jvp_call", "closed_call"):
            results = _walk(graph, equation.params.get("jaxpr", equation.params.get("call_jaxpr")), values)
        elif all(0 in variable.aval.shape for variable in equation.outvars):  # no batch could be read from it
            results = [np.zeros(variable.aval.shape, variable.aval.dtype) for variable in equation.outvars]
        elif any(isinstance(value, str) for value in values):
            results = jax.tree.leaves(_translate(graph, equation, values))
        else:
            results = jax.tree.leaves(jax.device_get(equation.primitive.bind(*values, **equation.params)))
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def trace(
    function: Callable[[dict[str, Any]], dict[str, Any]], inputs: dict[str, Any], batched: bool = False
) -> Graph:
    """`function` takes and returns a dict of arrays. Whatever does not depend on them becomes a constant."""
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    graph = Graph(inputs, batched, outputs)
    for name, value in zip(sorted(outputs), _walk(graph, closed, sorted(inputs)), strict=True):
        graph.add("Identity", graph.for_each_row(value), name=name)
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if node[2] in needed:
            needed.update(node[1])
            nodes.append(node)
    constants = {name: array for name, array in graph.constants.items() if name in needed}
    return Graph(inputs, batched, outputs, nodes[::-1], constants)

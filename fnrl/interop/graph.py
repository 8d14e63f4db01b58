"""A traced function as a list of ONNX operators. Both the ONNX and the NumPy export are made from it."""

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
    """A value is a name, or a NumPy array if it is already known."""

    inputs: Mapping[str, Any]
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
        return self.add("Reshape", value, np.array(shape, np.int64), allowzero=1)


def _einsum(left: int, right: int, numbers: Any) -> str:
    contracted, batch = numbers
    a, b = list(string.ascii_lowercase[:left]), list(string.ascii_lowercase[left : left + right])
    for i, j in zip((*contracted[0], *batch[0]), (*contracted[1], *batch[1]), strict=True):
        b[j] = a[i]
    kept = [a[i] for i in batch[0]] + [x for x in a if x not in b] + [x for x in b if x not in a]
    return f"{''.join(a)},{''.join(b)}->{''.join(kept)}"


def _translate(graph: Graph, equation: Any, values: list[Any]) -> Any:
    name = equation.primitive.name
    params = equation.params
    add = graph.add
    x = values[0]
    shapes = [variable.aval.shape for variable in equation.invars]
    out = equation.outvars[0].aval
    one = np.ones((), out.dtype)
    if name in _SAME:
        return add(_SAME[name], *values)
    if name in _ONLY_PICK_ENTRIES and not any(isinstance(value, str) for value in values[1:]):
        numbered = np.arange(np.prod(shapes[0]), dtype=np.int32).reshape(shapes[0])
        picked = equation.primitive.bind(numbered, *values[1:], **params)
        return jax.tree.map(
            lambda places: add("Gather", graph.reshape(x, [-1]), np.array(places, np.int64)), picked
        )
    match name:
        case "reshape" | "squeeze":
            return graph.reshape(x, out.shape)
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], shapes[0], strict=True))
            widened = graph.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
            return add("Expand", widened, np.array(out.shape, np.int64))
        case "transpose":
            return add("Transpose", x, perm=[int(axis) for axis in params["permutation"]])
        case "concatenate":
            return add("Concat", *values, axis=int(params["dimension"]))
        case "convert_element_type":
            return add("Cast", x, to=out.dtype.name)
        case "select_n" if len(values) == 3:
            return add("Where", x, values[2], values[1])
        case "reduce_sum" | "reduce_max" | "reduce_min":
            return add(f"Reduce{name[7:].capitalize()}", x, np.array(params["axes"], np.int64), keepdims=0)
        case "argmax":
            return add("Cast", add("ArgMax", x, axis=int(params["axes"][0]), keepdims=0), to=out.dtype.name)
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
                equation=_einsum(len(shapes[0]), len(shapes[1]), params["dimension_numbers"]),
            )
        case "reduce_window_max" if {*params["base_dilation"], *params["window_dilation"]} == {1} and (
            out.ndim >= 4 and {*params["window_dimensions"][:-3], params["window_dimensions"][-1]} == {1}
        ):  # of images whose channels are last
            images = add("Transpose", graph.reshape(x, [-1, *shapes[0][-3:]]), perm=[0, 3, 1, 2])
            size, strides = (list(params[key][-3:-1]) for key in ("window_dimensions", "window_strides"))
            pads = np.array(params["padding"][-3:-1]).T.ravel().tolist()
            pooled = add("MaxPool", images, kernel_shape=size, strides=strides, pads=pads)
            return graph.reshape(add("Transpose", pooled, perm=[0, 2, 3, 1]), out.shape)
        case "conv_general_dilated" if {
            *params["lhs_dilation"],
            *params["rhs_dilation"],
            params["feature_group_count"],
        } == {1}:
            *layouts, result = ([int(axis) for axis in spec] for spec in params["dimension_numbers"])
            image, kernel = (
                add("Transpose", value, perm=perm) for value, perm in zip(values, layouts, strict=True)
            )
            pads = np.array(params["padding"]).T.ravel().tolist()
            convolved = add("Conv", image, kernel, strides=list(params["window_strides"]), pads=pads)
            return add("Transpose", convolved, perm=np.argsort(result).tolist())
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
        elif any(isinstance(value, str) for value in values):
            results = jax.tree.leaves(_translate(graph, equation, values))
        else:
            results = jax.tree.leaves(jax.device_get(equation.primitive.bind(*values, **equation.params)))
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def trace(function: Callable[[dict[str, Any]], dict[str, Any]], inputs: dict[str, Any]) -> Graph:
    """`function` takes and returns a dict of arrays. Whatever does not depend on them becomes a constant."""
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    graph = Graph(inputs, outputs)
    for name, value in zip(sorted(outputs), _walk(graph, closed, sorted(inputs)), strict=True):
        graph.add("Identity", value, name=name)
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if node[2] in needed:
            needed.update(node[1])
            nodes.append(node)
    return Graph(
        inputs, outputs, nodes[::-1], {name: a for name, a in graph.constants.items() if name in needed}
    )

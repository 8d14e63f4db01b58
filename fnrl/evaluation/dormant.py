"""The share of dormant units (Sokar et al., 2023) of any network, found by following its jaxpr.

A layer is a product of weights with what came from the observations. Its inputs are hidden units if they have
passed an earlier layer. A unit is dormant if its mean size is at most `THRESHOLD` times its layer's.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from fnrl.core.types import Array, Tree

THRESHOLD = 0.025
_CONSTANT, _WEIGHT, _INPUT, _HIDDEN = range(4)  # a result is of the highest kind that it was made from
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")


class _Value(NamedTuple):
    array: Tree
    kind: int


def _is_dormant(equation: JaxprEqn, side: int, units: Array) -> Array:
    """A flag for each unit of the layer's operand on that `side`, and of each network in an ensemble."""
    numbers = equation.params["dimension_numbers"]
    is_product = equation.primitive.name == "dot_general"
    unit_axes, members = (numbers[0][side], numbers[1][side]) if is_product else (numbers.lhs_spec[1:2], ())
    samples = tuple(set(range(units.ndim)) - {*unit_axes, *members})
    size = jnp.abs(units.astype(jnp.float32)).mean(samples, keepdims=True)
    return (size <= THRESHOLD * size.mean(tuple(unit_axes), keepdims=True)).ravel()


def _run(
    jaxpr: Jaxpr, constants: Sequence[Tree], inputs: Sequence[_Value], flags: list[Array]
) -> list[_Value]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {name: _Value(array, _CONSTANT) for name, array in zip(jaxpr.constvars, constants, strict=True)}

    def read(names: Sequence[Tree]) -> list[_Value]:
        return [_Value(name.val, _CONSTANT) if isinstance(name, Literal) else known[name] for name in names]

    for equation in jaxpr.eqns:
        operands, name = read(equation.invars), equation.primitive.name
        if name in _CALLS:
            body = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            known |= zip(equation.outvars, _run(body.jaxpr, body.consts, operands, flags), strict=True)
            continue
        kinds = [operand.kind for operand in operands]
        kind = max(kinds, default=_CONSTANT)
        is_layer = name in ("dot_general", "conv_general_dilated") and _WEIGHT in kinds
        if is_layer and kind == _HIDDEN:
            flags.append(_is_dormant(equation, kinds.index(kind), operands[kinds.index(kind)].array))
        if kind == _INPUT and (is_layer or (name == "scan" and _WEIGHT in kinds)):  # a loop hides its layers
            kind = _HIDDEN
        results = equation.primitive.bind(*(operand.array for operand in operands), **equation.params)
        results = results if equation.primitive.multiple_results else [results]
        known |= {
            output: _Value(array, kind) for output, array in zip(equation.outvars, results, strict=True)
        }
    return read(jaxpr.outvars)


def dormant_share(network: Callable[[Tree, Tree], Tree], weights: Tree, inputs: Tree) -> Array | None:
    """Of the hidden units of `network(weights, inputs)`, or `None` if it has none."""
    traced = jax.make_jaxpr(network)(weights, inputs)
    values = [
        _Value(leaf, kind)
        for tree, kind in ((weights, _WEIGHT), (inputs, _INPUT))
        for leaf in jax.tree.leaves(tree)
    ]
    flags: list[Array] = []
    _run(traced.jaxpr, traced.consts, values, flags)
    return jnp.concatenate(flags).mean() if flags else None

"""A user's Linen or NNX module as an `(init, apply)` pair."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import resolve

Pair = tuple[Callable[[Key], Tree], Callable[[Tree, Array], Array]]


def _only_parameters(key: str, others: Any) -> None:
    if others:
        raise ConfigError(
            f"`{key}` holds state that is not a parameter ({', '.join(sorted(others))}). "
            "fnrl's networks are pure: use LayerNorm in place of BatchNorm, and no dropout."
        )


def _linen(module: nn.Module, key: str, rows: Any) -> Pair:
    def init(seed: Key) -> Tree:
        variables = module.init(seed, jnp.zeros(rows.shape, rows.dtype))
        _only_parameters(key, variables.keys() - {"params"})
        return variables["params"]

    return init, lambda params, x: module.apply({"params": params}, x)  # type: ignore[return-value]


def _nnx(make: Callable[[Key], Any], key: str) -> Pair:
    from flax import nnx

    abstract = nnx.eval_shape(lambda: make(jax.random.key(0)))
    graph, others = nnx.graphdef(abstract), nnx.state(abstract, nnx.Not(nnx.Param))
    _only_parameters(key, {type(variable).__name__ for _, variable in nnx.to_flat_state(others)})
    return (
        lambda seed: nnx.to_pure_dict(nnx.state(make(seed), nnx.Param)),
        lambda params, x: nnx.merge(graph, params)(x),
    )


def custom_layers(reference: Any, key: str, inputs: int, outputs: int) -> Pair:
    """`reference(inputs, outputs, key)` gives a module from `[rows, inputs]` to `[rows, outputs]`."""
    factory, made = resolve(reference, key), []
    rows = jax.ShapeDtypeStruct((2, inputs), float_dtype())

    def make(seed: Key) -> Any:
        return factory(inputs, outputs, seed)

    try:
        jax.eval_shape(lambda: made.append(make(jax.random.key(0))))
        init, apply = _linen(made[0], key, rows) if isinstance(made[0], nn.Module) else _nnx(make, key)
        shape = jax.eval_shape(lambda x: apply(init(jax.random.key(0)), x), rows).shape
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"`{key}` should be a function (inputs, outputs, key) that returns a flax module, "
            f"but trying it raised {describe(error)}"
        ) from error
    if shape != (2, outputs):
        raise ConfigError(f"`{key}` should give shape (2, {outputs}) for {rows.shape}, but gives {shape}")
    return init, lambda params, x: apply(params, x.reshape(-1, inputs)).reshape(*x.shape[:-1], outputs)

"""A user's Linen or NNX module as pure functions, with its batch norm and dropout."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import InvalidRngError
from flax.linen.module import InterceptorContext

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import resolve

# The argument of each Linen layer that is true outside training.
_EVALUATION_SWITCHES = {nn.BatchNorm: "use_running_average", nn.Dropout: "deterministic"}


class CustomLayers(NamedTuple):
    """`statistics` is `None` for a module that holds nothing but weights.

    init(key) -> (weights, statistics)
    apply(weights, statistics, rows, train, key) -> (output, statistics)
    """

    init: Callable[[Key], tuple[Tree, Tree]]
    apply: Callable[[Tree, Tree, Array, bool, Key | None], tuple[Array, Tree]]
    needs_key: bool


def _set_mode(
    train: bool, call: Callable[..., Tree], args: Tree, kwargs: Tree, context: InterceptorContext
) -> Tree:
    """Outside training every layer evaluates. In training, a layer that was given no mode trains."""
    layer = context.module
    switch = next((name for kind, name in _EVALUATION_SWITCHES.items() if isinstance(layer, kind)), None)
    if switch is None or context.method_name != "__call__":
        return call(*args, **kwargs)
    arguments = inspect.signature(type(layer).__call__).bind(layer, *args, **kwargs)
    if getattr(layer, switch) is not None:
        if not train:
            object.__setattr__(layer, switch, True)  # on the copy that is bound for this one call
    elif not train or arguments.arguments.get(switch) is None:
        arguments.arguments[switch] = not train
    return call(*arguments.args[1:], **arguments.kwargs)


def _linen(module: nn.Module, example: jax.ShapeDtypeStruct) -> CustomLayers:
    flags = {"train", "training"} & inspect.signature(module.__call__).parameters.keys()

    def mode(train: bool) -> dict[str, Tree]:
        return dict.fromkeys(flags, train)

    def init(key: Key) -> tuple[Tree, Tree]:
        rows = jnp.zeros(example.shape, example.dtype)
        with nn.intercept_methods(partial(_set_mode, False)):
            variables = dict(module.init(key, rows, **mode(False)))
        weights = variables.pop("params")
        return weights, variables or None

    def apply(
        weights: Tree, statistics: Tree, rows: Array, train: bool, key: Key | None
    ) -> tuple[Array, Tree]:
        with nn.intercept_methods(partial(_set_mode, train)):
            output, changed = module.apply(
                {"params": weights, **(statistics or {})},
                rows,
                rngs=None if key is None else {"dropout": key},
                mutable=list(statistics or ()),
                **mode(train),
            )
        return output, dict(changed) or None

    try:
        jax.eval_shape(lambda rows: apply(*init(jax.random.key(0)), rows, True, None), example)
    except InvalidRngError:
        return CustomLayers(init, apply, needs_key=True)
    return CustomLayers(init, apply, needs_key=False)


def _nnx(make: Callable[[Key], Tree]) -> CustomLayers:
    from flax import nnx

    kinds = (nnx.Param, nnx.RngKey, nnx.RngCount, ...)
    abstract = nnx.eval_shape(lambda: make(jax.random.key(0)))
    graph = nnx.graphdef(abstract)
    _, keys, counts, _ = nnx.state(abstract, *kinds)
    key_shapes, key_structure = jax.tree.flatten(nnx.to_pure_dict(keys))

    def stored(module: Tree) -> tuple[Tree, Tree]:
        weights, _, _, statistics = nnx.state(module, *kinds)
        return nnx.to_pure_dict(weights), nnx.to_pure_dict(statistics) or None

    def apply(
        weights: Tree, statistics: Tree, rows: Array, train: bool, key: Key | None
    ) -> tuple[Array, Tree]:
        # Random streams are no part of the state: each call starts them anew from its own key.
        key = jax.random.key(0) if key is None else key
        streams = [
            jax.random.split(jax.random.fold_in(key, index), stream.shape)
            for index, stream in enumerate(key_shapes)
        ]
        zeros = jax.tree.map(jnp.zeros_like, nnx.to_pure_dict(counts))
        module = nnx.merge(
            graph, weights, statistics or {}, jax.tree.unflatten(key_structure, streams), zeros
        )
        if not train:
            module.eval()
        output = module(rows)
        return output, stored(module)[1]

    return CustomLayers(lambda key: stored(make(key)), apply, needs_key=bool(key_shapes))


def custom_layers(
    reference: str | Callable[..., object], name: str, inputs: int, outputs: int
) -> CustomLayers:
    """`reference(inputs, outputs, key)` gives a module from `[rows, inputs]` to `[rows, outputs]`."""
    make = partial(resolve(reference, name), inputs, outputs)
    example = jax.ShapeDtypeStruct((2, inputs), float_dtype())
    key = jax.random.key(0)
    made = []
    try:
        jax.eval_shape(lambda: made.append(make(jax.random.key(0))))  # traced, so that no weight is drawn
        layers = _linen(made[0], example) if isinstance(made[0], nn.Module) else _nnx(make)
        output, _ = jax.eval_shape(lambda rows: layers.apply(*layers.init(key), rows, True, key), example)
        shape = output.shape
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"`{name}` should be a function (inputs, outputs, key) that returns a flax module, "
            f"but trying it raised {describe(error)}"
        ) from error
    if shape != (2, outputs):
        raise ConfigError(f"`{name}` should give shape (2, {outputs}) for {example.shape}, but gives {shape}")
    return layers

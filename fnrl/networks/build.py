"""From the settings to a `Network`. This is also where a CPU gets its own forms of two layers."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fnrl.core.trees import one_at_a_time, zero_where
from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.cells import memory_width
from fnrl.networks.config import NetworkConfig
from fnrl.networks.cpu_layers import HashedDropout, PiecewiseEncoder
from fnrl.networks.custom import CustomLayers, custom_layers
from fnrl.networks.features import FeatureLayers
from fnrl.networks.images import ImageEncoder, check_image_sizes
from fnrl.networks.inputs import Encoded, Step
from fnrl.networks.layers import joined
from fnrl.networks.network import (
    STATISTICS,
    FeatureStage,
    HeadFn,
    Mode,
    Network,
    Params,
    initial_memory,
    with_statistics,
)
from fnrl.networks.norms import RUNNING, Counted, with_unit_weights
from fnrl.networks.torsos import MLP, TORSOS, Torso

TORSO, CUSTOM = "torso", "custom"  # the entries of a network's parameters that hold those


class _SecondStage(NamedTuple):
    init: Callable[[Key, Encoded], Params]
    apply: HeadFn
    needs_key: bool = False


def image_encoder() -> type[ImageEncoder]:
    return PiecewiseEncoder if jax.default_backend() == "cpu" else ImageEncoder


def dropout_layer() -> type[nn.Dropout]:
    return HashedDropout if jax.default_backend() == "cpu" else nn.Dropout


def make_network(
    config: NetworkConfig,
    role: Literal["actor", "critic"],
    shapes: Step,
    outputs: int,
    *,
    heads: int = 1,
    action_size: int = 0,
    burn_in: int = 0,
    noisy_sigma: float | None = None,
) -> Network:
    """The actor or one critic, for steps of these `shapes`. Its output has `heads` equal parts."""
    reference = config.actor if role == "actor" else config.critic
    config = config.for_critic() if role == "critic" else config
    if not config.shared_encoder:
        check_image_sizes(config, shapes.features.images)
    is_mlp = not reference and config.torso == "mlp"
    action_layer = _action_layer(config, len(config.hidden) if is_mlp else 0) if action_size else None
    width = memory_width(config.memory, config.memory_size)
    layers = FeatureLayers(config, image_encoder(), len(shapes.features.images), width, action_layer, burn_in)

    def init_features(key: Key) -> tuple[Encoded, Params]:
        action = jnp.zeros(action_size, float_dtype()) if action_size else None
        step = jax.tree.map(jnp.zeros_like, shapes)
        (_, encoded), variables = layers.init_with_output(key, initial_memory(config, ()), step, action)
        return encoded, dict(variables.get("params", {}))

    if is_mlp:
        rate = config.critic_dropout if role == "critic" else 0.0
        joins_at = config.critic_action_layer - config.encoder_depth
        gain = 0.01 if role == "actor" else 1.0
        second = _mlp(MLP(config, outputs, gain, joins_at, rate, dropout_layer(), noisy_sigma))
    elif reference:
        inputs = jax.eval_shape(lambda: _as_rows(init_features(jax.random.key(0))[0])).shape[-1]
        second = _custom(custom_layers(reference, f"network.{role}", inputs, outputs))
    else:
        second = _torso(TORSOS[config.torso](config, outputs, heads))

    def init(key: Key) -> Params:
        features_key, head_key = jax.random.split(key)
        encoded, params = init_features(features_key)
        return _projected(config, params | second.init(head_key, encoded))

    def head(params: Params, encoded: Encoded, mode: Mode) -> tuple[Array, Tree]:
        with config.precision():
            return second.apply(params, encoded, mode)

    return Network(
        one_at_a_time(init),
        _feature_stage(layers),
        head,
        project=lambda params: _projected(config, params),
        has_batch_norm=config.has_batch_norm,
        needs_key=second.needs_key,
    )


def _action_layer(config: NetworkConfig, hidden_layers: int) -> int:
    head = config.encoder_depth + hidden_layers
    if config.critic_action_layer > head:
        raise ConfigError(
            f"`network.action_layer` should be at most {head}, but is {config.critic_action_layer}. The "
            "action can join no later than the critic's head, or the input of a torso or of your own module."
        )
    return config.critic_action_layer


def _feature_stage(acting: FeatureLayers) -> FeatureStage:
    learning = acting.clone(dtype=acting.config.learning_dtype)

    def pure(layers: FeatureLayers, method: str) -> Callable[..., Tree]:
        def apply(params: Params, *arguments: Tree) -> Tree:
            with layers.config.precision():
                return layers.apply({"params": params}, *arguments, method=method)

        return apply

    return FeatureStage(
        pure(acting, "__call__"), *(pure(learning, name) for name in ("now", "next", "memories"))
    )


def _mlp(acting: MLP) -> _SecondStage:
    learning = acting.clone(dtype=acting.config.learning_dtype)

    def init(key: Key, encoded: Encoded) -> Params:
        return dict(acting.init(key, encoded.vector, encoded.action, None)["params"])

    def apply(params: Params, encoded: Encoded, mode: Mode) -> tuple[Tree, None]:
        mlp = acting if mode.acting else learning
        return mlp.apply({"params": params}, encoded.vector, encoded.action, mode.key, mode.layer_noise), None

    return _SecondStage(init, apply, acting.dropout_rate > 0)


def _as_rows(encoded: Encoded) -> Array:
    inputs = joined(encoded.vector, encoded.action)
    return inputs.reshape(-1, inputs.shape[-1])


def _batch_axis_first(apply: HeadFn) -> HeadFn:
    """For a head that joins its leading axes. Only the first of those can stay split over devices."""

    def reordered(params: Params, encoded: Encoded, mode: Mode) -> tuple[Array, Tree]:
        batch = encoded.vector.shape[:-1]
        if mode.acting or len(batch) < 2:
            return apply(params, encoded, mode)
        mask = None if mode.mask is None else jnp.broadcast_to(mode.mask, batch)
        encoded, mask = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, len(batch) - 1, 0), (encoded, mask))
        output, statistics = apply(params, encoded, mode._replace(mask=mask))
        return jnp.moveaxis(output, 0, len(batch) - 1), statistics

    return reordered


def _torso(acting: Torso) -> _SecondStage:
    learning = acting.clone(dtype=acting.config.learning_dtype)

    def init(key: Key, encoded: Encoded) -> Params:
        variables = acting.init(key, _as_rows(encoded), None)
        return with_statistics({TORSO: variables["params"]}, variables.get(RUNNING))

    def apply(params: Params, encoded: Encoded, mode: Mode) -> tuple[Array, Tree]:
        batch, rows = encoded.vector.shape[:-1], _as_rows(encoded)
        mask = jnp.broadcast_to(jnp.ones((), rows.dtype) if mode.mask is None else mode.mask, batch).ravel()
        if mode.mask is not None:
            rows = zero_where(rows, mask == 0)  # a share of 0 would not cancel a square that overflows
        variables = {"params": params[TORSO], RUNNING: params.get(STATISTICS, {})}
        output, changed = (acting if mode.acting else learning).apply(
            variables, rows, Counted.of(mask) if mode.training else None, mutable=[RUNNING]
        )
        return output.reshape(*batch, -1), changed.get(RUNNING) or None

    return _SecondStage(init, _batch_axis_first(apply))


def _custom(module: CustomLayers) -> _SecondStage:
    """The user's module is in training mode only in its own loss."""

    def init(key: Key, encoded: Encoded) -> Params:
        weights, statistics = module.init(key)
        return with_statistics({CUSTOM: weights}, statistics)

    def apply(params: Params, encoded: Encoded, mode: Mode) -> tuple[Array, Tree]:
        key = mode.key if mode.training else None
        output, statistics = module.apply(
            params[CUSTOM], params.get(STATISTICS), _as_rows(encoded), mode.training, key
        )
        return output.reshape(*encoded.vector.shape[:-1], -1), statistics

    return _SecondStage(init, _batch_axis_first(apply), module.needs_key)


def _projected(config: NetworkConfig, params: Params) -> Params:
    """With `unit_weights`, the hidden layers and the head have them from the start."""
    if not config.unit_weights:
        return params
    if TORSO in params:
        return params | {TORSO: with_unit_weights(params[TORSO], config.torso == "residual_batch_norm")}
    layers = {name: layer for name, layer in params.items() if name.startswith(("hidden", "head"))}
    return params | with_unit_weights(layers, norms_too=False)

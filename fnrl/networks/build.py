"""From the settings to a `Network`: the stack of stack.py, and after it a torso or a user's own module."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from fnrl.core.trees import one_at_a_time, zero_where
from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.custom import CustomLayers, custom_layers
from fnrl.networks.images import check_image_sizes
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.networks.network import STATISTICS, ApplyFn, Network, initial_memory, with_statistics
from fnrl.networks.norms import RUNNING, Counted, with_unit_weights
from fnrl.networks.stack import Stack
from fnrl.networks.torsos import TORSOS, Torso

TORSO = "torso"  # the entry of a network's parameters that holds one


def make_network(
    config: NetworkConfig,
    role: Literal["actor", "critic"],
    shapes: Step,
    outputs: int,
    *,
    heads: int = 1,
    action_size: int = 0,
    burn_in: int = 0,
) -> Network:
    """The actor or one critic, for rows of these `shapes`. Its output has `heads` equal parts."""
    network = _make(config, role, shapes, outputs, heads, action_size, burn_in)
    return network._replace(init=one_at_a_time(network.init))


def _make(
    config: NetworkConfig, role: str, shapes: Step, outputs: int, heads: int, action_size: int, burn_in: int
) -> Network:
    reference = config.actor if role == "actor" else config.critic
    config = config.for_critic() if role == "critic" else config
    if not config.shared_encoder:
        check_image_sizes(config, shapes.features.images)
    has_dropout = role == "critic" and config.critic_dropout > 0
    is_plain = not reference and config.torso == "mlp" and not has_dropout
    head_gain = 0.01 if role == "actor" else 1.0
    stack_config = config if is_plain else config.model_copy(update={"hidden": ()})
    stack = Stack(
        stack_config,
        outputs=outputs if is_plain else None,
        head_gain=head_gain,
        image_count=len(shapes.features.images),
        action_layer=_action_layer(stack_config) if action_size else None,
        burn_in=burn_in,
    )
    example = (
        jax.eval_shape(lambda: initial_memory(config, ())),
        shapes,
        jax.ShapeDtypeStruct((action_size,), float_dtype()) if action_size else None,
    )
    base = _from_stack(stack, example)
    if is_plain:
        return _projected(base, config)
    _, features = jax.eval_shape(lambda *row: base.step(base.init(jax.random.key(0)), *row), *example)
    inputs = features.shape[-1]
    if reference:
        return _with_custom_layers(base, config, custom_layers(reference, f"network.{role}", inputs, outputs))
    network = _with_torso(base, TORSOS[config.torso](config, outputs, head_gain, heads), inputs)
    return _projected(network._replace(needs_key=has_dropout), config)


def _action_layer(config: NetworkConfig) -> int:
    head = config.encoder_depth + len(config.hidden)
    if config.critic_action_layer > head:
        raise ConfigError(
            f"`network.action_layer` should be at most {head}, but is {config.critic_action_layer}. The "
            "action can join no later than the critic's head, or the input of a torso or of your own module."
        )
    return config.critic_action_layer


def _from_stack(acting: Stack, example: Tree) -> Network:
    learning = acting.clone(dtype=jnp.bfloat16) if acting.config.compute_dtype == "bfloat16" else acting

    def init(key: Key) -> Tree:
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), example)
        return acting.init(key, *zeros).get("params", {})

    def pure(stack: Stack, method: str) -> Callable[..., Tree]:
        def apply(params: Tree, *arguments: Tree) -> Tree:
            with stack.config.precision():
                return stack.apply({"params": params}, *arguments, method=method)

        return apply

    def without_key(method: str) -> ApplyFn:
        return lambda params, inputs, action=None, key=None: pure(learning, method)(params, inputs, action)

    now = without_key("now")

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        return now(params, inputs), None

    return Network(
        init, pure(acting, "__call__"), train, now, without_key("next"), pure(learning, "memories")
    )


def _with_torso(base: Network, acting: Torso, inputs: int) -> Network:
    """`base` has no hidden layers and no head."""
    config = acting.config
    is_mlp = config.torso == "mlp"  # stored as without dropout, so that either can start from the other
    learning = acting.clone(dtype=jnp.bfloat16) if config.compute_dtype == "bfloat16" else acting

    def init(key: Key) -> Tree:
        variables = acting.init(jax.random.fold_in(key, 1), jnp.zeros((1, inputs), float_dtype()), None, None)
        layers = variables["params"] if is_mlp else {TORSO: variables["params"]}
        return with_statistics(base.init(key) | layers, variables.get(RUNNING))

    def run(torso: Torso, params: Tree, x: Array, counted: Counted | None, key: Key | None) -> Tree:
        variables = {"params": params if is_mlp else params[TORSO], RUNNING: params.get(STATISTICS, {})}
        with config.precision():
            output, changed = torso.apply(variables, x.reshape(-1, inputs), counted, key, mutable=[RUNNING])
        return output.reshape(*x.shape[:-1], -1), changed.get(RUNNING) or None

    def training_pass(params: Tree, x: Array, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        if mask is None:
            mask = jnp.ones(x.shape[:-1], x.dtype)
        else:
            mask = jnp.broadcast_to(mask, x.shape[:-1])
            x = zero_where(x, mask == 0)  # a share of 0 would not cancel a square that overflows
        return run(learning, params, x, Counted.of(mask.ravel()), key)

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        memory, x = base.step(params, memory, step, action)
        return memory, run(acting, params, x, None, None)[0]

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        return training_pass(params, base.now(params, inputs), mask, key)

    def joint(
        params: Tree, inputs: NetworkInputs, next_action: Array | None, mask: Array | None
    ) -> tuple[Array, Array, Tree]:
        both = jnp.stack([base.now(params, inputs), base.next(params, inputs, next_action)])
        (output, next_output), statistics = training_pass(params, both, mask, None)
        return output, next_output, statistics

    def then_torso(apply: ApplyFn) -> ApplyFn:
        def apply_both(
            params: Tree, inputs: NetworkInputs, action: Array | None = None, key: Key | None = None
        ) -> Array:
            return run(learning, params, apply(params, inputs, action), None, key)[0]

        return apply_both

    now, following = then_torso(base.now), then_torso(base.next)
    return Network(init, step, train, now, following, base.memories, joint if config.has_batch_norm else None)


def _with_custom_layers(base: Network, config: NetworkConfig, custom: CustomLayers) -> Network:
    """`base` has no hidden layers and no head. The user's module is in training mode only in `train`."""

    def init(key: Key) -> Tree:
        weights, statistics = custom.init(jax.random.fold_in(key, 1))
        return with_statistics(base.init(key) | {"custom": weights}, statistics)

    def head(params: Tree, x: Array, train: bool = False, key: Key | None = None) -> tuple[Array, Tree]:
        with config.precision():
            rows = x.reshape(-1, x.shape[-1])
            output, statistics = custom.apply(params["custom"], params.get(STATISTICS), rows, train, key)
        return output.reshape(*x.shape[:-1], -1), statistics

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        memory, x = base.step(params, memory, step, action)
        return memory, head(params, x)[0]

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        return head(params, base.now(params, inputs), True, key)

    def then_head(apply: ApplyFn) -> ApplyFn:
        return lambda params, inputs, action=None, key=None: head(params, apply(params, inputs, action))[0]

    return Network(
        init,
        step,
        train,
        then_head(base.now),
        then_head(base.next),
        base.memories,
        needs_key=custom.needs_key,
    )


def _projected(network: Network, config: NetworkConfig) -> Network:
    """With `unit_weights`, the hidden layers and the head have them from the start."""
    if not config.unit_weights:
        return network

    def project(params: Tree) -> Tree:
        if TORSO in params:
            return params | {TORSO: with_unit_weights(params[TORSO], config.torso == "residual_batch_norm")}
        layers = {name: layer for name, layer in params.items() if name.startswith(("hidden", "head"))}
        return params | with_unit_weights(layers, norms_too=False)

    return network._replace(init=lambda key: project(network.init(key)), project=project)

"""A network as a record of pure functions over explicit parameters."""

import contextlib
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.cells import memory_width
from fnrl.networks.config import NetworkConfig
from fnrl.networks.custom import custom_layers
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.networks.stack import Stack
from fnrl.tuning import cpu_kernels

STATISTICS = "statistics"  # the entry of a network's parameters that no optimiser moves, if it has one
LOG_STD = "log_std"  # the entry that `with_log_std` reads


class StepFn(Protocol):
    def __call__(
        self, params: Tree, memory: Array | None, step: Step, action: Array | None = None, /
    ) -> tuple[Array | None, Array]: ...


class ApplyFn(Protocol):
    def __call__(self, params: Tree, inputs: Tree, action: Array | None = None, /) -> Array: ...


class Network(NamedTuple):
    """`inputs` are `NetworkInputs`, and every output but `step`'s has one entry for each trained row.

    init(key) -> params
    step(params, memory, step, action) -> (memory, output)
        One step, as when acting.
    train(params, inputs, key) -> (output, statistics)
        The output for the stored observation and action, in training mode: batch norm uses the batch and
        returns its new running statistics, and dropout draws from `key`. No other function is in that mode.
    now(params, inputs, action) -> output
        The output for the stored observation and another action.
    next(params, inputs, action) -> output
        The output for the next observation.

    A memory's history always holds the stored actions. Another action is scored as a one-step branch
    from that history, and is never written into it.
    """

    init: Callable[[Key], Tree]
    step: StepFn
    train: Callable[[Tree, Tree, Key | None], tuple[Array, Tree]]
    now: ApplyFn
    next: ApplyFn
    needs_key: bool = False


def weights_of(params: Tree) -> Tree:
    """The parameters that gradients move."""
    return {name: value for name, value in params.items() if name != STATISTICS}


def with_statistics(weights: Tree, statistics: Tree) -> Tree:
    return weights if statistics is None else weights | {STATISTICS: statistics}


def initial_memory(config: NetworkConfig, batch: tuple[int, ...]) -> Array | None:
    if not config.recurrent:
        return None
    return jnp.zeros((*batch, memory_width(config.memory, config.memory_size)), float_dtype())


def make_network(
    config: NetworkConfig,
    role: Literal["actor", "critic"],
    shapes: Step,
    outputs: int,
    *,
    action_size: int = 0,
    burn_in: int = 0,
) -> Network:
    """The actor or one critic, for rows of these `shapes`."""
    reference = config.actor if role == "actor" else config.critic
    if role == "critic":
        config = config.for_critic()
    if reference:
        config = config.model_copy(update={"hidden": ()})
    stack = Stack(
        config,
        outputs=None if reference else outputs,
        head_gain=0.01 if role == "actor" else 1.0,
        image_count=len(shapes.features.images),
        action_layer=_action_layer(config) if action_size else None,
        burn_in=burn_in,
    )
    example = (
        jax.eval_shape(lambda: initial_memory(config, ())),
        shapes,
        jax.ShapeDtypeStruct((action_size,), float_dtype()) if action_size else None,
    )
    network = _from_stack(stack, example)
    if not reference:
        return network
    _, features = jax.eval_shape(lambda *row: network.step(network.init(jax.random.key(0)), *row), *example)
    return _with_custom_layers(network, config, role, features.shape[-1], outputs)


def _action_layer(config: NetworkConfig) -> int:
    head = config.encoder_depth + len(config.hidden)
    if config.critic_action_layer > head:
        raise ConfigError(
            f"`network.action_layer` should be at most {head}, the critic's head, "
            f"but is {config.critic_action_layer}"
        )
    return config.critic_action_layer


def _precision(config: NetworkConfig) -> contextlib.AbstractContextManager[object]:
    """By default, the caller's own JAX setting holds."""
    if config.matmul_precision == "default":
        return contextlib.nullcontext()
    return jax.default_matmul_precision(config.matmul_precision)


def _from_stack(acting: Stack, example: Tree) -> Network:
    learning = acting.clone(dtype=jnp.bfloat16) if acting.config.compute_dtype == "bfloat16" else acting

    def init(key: Key) -> Tree:
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), example)
        return acting.init(key, *zeros).get("params", {})

    def pure(stack: Stack, method: str) -> Callable[..., Tree]:
        def apply(params: Tree, *arguments: Tree) -> Tree:
            with _precision(stack.config):
                return stack.apply({"params": params}, *arguments, method=method)

        return apply

    now = pure(learning, "now")

    def train(params: Tree, inputs: NetworkInputs, key: Key | None) -> tuple[Array, Tree]:
        return now(params, inputs), None

    return Network(init, pure(acting, "__call__"), train, now, pure(learning, "next"))


def _with_custom_layers(
    base: Network, config: NetworkConfig, role: str, inputs: int, outputs: int
) -> Network:
    """`base` has no head, and the user's module follows it."""
    custom = custom_layers(getattr(config, role), f"network.{role}", inputs, outputs)

    def init(key: Key) -> Tree:
        weights, statistics = custom.init(jax.random.fold_in(key, 1))
        return with_statistics(base.init(key) | {"custom": weights}, statistics)

    def head(params: Tree, x: Array, train: bool = False, key: Key | None = None) -> tuple[Array, Tree]:
        with _precision(config):
            rows = x.reshape(-1, inputs)
            output, statistics = custom.apply(params["custom"], params.get(STATISTICS), rows, train, key)
        return output.reshape(*x.shape[:-1], outputs), statistics

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        memory, x = base.step(params, memory, step, action)
        return memory, head(params, x)[0]

    def train(params: Tree, inputs: NetworkInputs, key: Key | None) -> tuple[Array, Tree]:
        return head(params, base.now(params, inputs), True, key)

    def then_head(apply: ApplyFn) -> ApplyFn:
        return lambda params, inputs, action=None: head(params, apply(params, inputs, action))[0]

    return Network(init, step, train, then_head(base.now), then_head(base.next), custom.needs_key)


def with_log_std(network: Network) -> Network:
    """Makes each output a pair: the mean, and the parameter `log_std`, which no observation changes."""

    def append(params: Tree, mean: Array) -> Tree:
        return mean, jnp.broadcast_to(params[LOG_STD], mean.shape)

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        memory, mean = network.step(params, memory, step, action)
        return memory, append(params, mean)

    def train(params: Tree, inputs: NetworkInputs, key: Key | None) -> tuple[Array, Tree]:
        mean, statistics = network.train(params, inputs, key)
        return append(params, mean), statistics

    def appending(apply: ApplyFn) -> ApplyFn:
        return lambda params, inputs, action=None: append(params, apply(params, inputs, action))

    return network._replace(step=step, train=train, now=appending(network.now), next=appending(network.next))


def ensemble(network: Network, count: int) -> Network:
    """`count` copies, as a leading axis of the parameters, the memory and every output."""

    def init(key: Key) -> Tree:
        return jax.vmap(network.init)(jax.random.split(key, count))

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        return jax.vmap(network.step, (0, 0, None, None))(params, memory, step, action)

    def train(params: Tree, inputs: NetworkInputs, key: Key | None) -> tuple[Array, Tree]:
        keys = None if key is None else jax.random.split(key, count)
        inputs, axis = cpu_kernels.ensemble_inputs(params, inputs.steps.features, inputs)
        return jax.vmap(network.train, (0, axis, 0))(params, inputs, keys)

    def each(apply: ApplyFn) -> ApplyFn:
        def apply_each(params: Tree, inputs: NetworkInputs, action: Array | None = None) -> Array:
            (inputs, action), axis = cpu_kernels.ensemble_inputs(
                params, inputs.steps.features, (inputs, action)
            )
            return jax.vmap(apply, (0, axis, axis))(params, inputs, action)

        return apply_each

    return Network(init, step, train, each(network.now), each(network.next), network.needs_key)

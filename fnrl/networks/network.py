"""A network as a record of pure functions over explicit parameters. build.py makes one from the settings."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.networks.cells import memory_width
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.tuning import cpu_kernels

STATISTICS = "statistics"  # the entry of a network's parameters that no optimiser moves, if it has one
VALUE_SCALE = "value_scale"  # nor this one, which `agent.normalize_values` gives PPO's critic
LOG_STD = "log_std"  # the entry that `with_log_std` reads


class StepFn(Protocol):
    def __call__(
        self, params: Tree, memory: Array | None, step: Step, action: Array | None = None, /
    ) -> tuple[Array | None, Array]: ...


class ApplyFn(Protocol):
    def __call__(
        self, params: Tree, inputs: Tree, action: Array | None = None, key: Key | None = None, /
    ) -> Array: ...


JointFn = Callable[[Tree, Tree, Array | None, Array | None], tuple[Array, Array, Tree]]


class Network(NamedTuple):
    """`inputs` are `NetworkInputs`, and every output but `step`'s has one entry for each trained row.

    init(key) -> params
    step(params, memory, step, action) -> (memory, output)
        One step, as when acting.
    train(params, inputs, mask, key) -> (output, statistics)
        The output for the stored observation and action, in training mode: batch norm uses the rows that
        `mask` counts, and returns its new running statistics.
    now(params, inputs, action, key) -> output
        The output for the stored observation and another action.
    next(params, inputs, action, key) -> output
        The output for the next observation.
    memories(params, inputs) -> (before, after)
        A recurrent network's memory on either side of each row.
    joint(params, inputs, next_action, mask) -> (output, next output, statistics)
        `train` and `next` as one batch in training mode. Only a torso with batch norm has it.
    project(params) -> params
        Puts weights back where they are meant to stay, after an optimiser's step.

    Dropout draws from `key`. A memory's history always holds the stored actions. Another action is scored
    as a one-step branch from that history, and is never written into it.
    """

    init: Callable[[Key], Tree]
    step: StepFn
    train: Callable[[Tree, Tree, Array | None, Key | None], tuple[Array, Tree]]
    now: ApplyFn
    next: ApplyFn
    memories: Callable[[Tree, NetworkInputs], tuple[Array, Array]]
    joint: JointFn | None = None
    project: Callable[[Tree], Tree] = lambda params: params
    needs_key: bool = False


def weights_of(params: Tree) -> Tree:
    """The parameters that gradients move."""
    return {name: value for name, value in params.items() if name not in (STATISTICS, VALUE_SCALE)}


def with_statistics(weights: Tree, statistics: Tree) -> Tree:
    return weights if statistics is None else weights | {STATISTICS: statistics}


def initial_memory(config: NetworkConfig, batch: tuple[int, ...]) -> Array | None:
    if not config.recurrent:
        return None
    return jnp.zeros((*batch, memory_width(config.memory, config.memory_size)), float_dtype())


def with_outputs(network: Network, change: Callable[[Tree, Array], Tree]) -> Network:
    """Passes each output through `change(params, output)`."""

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        memory, output = network.step(params, memory, step, action)
        return memory, change(params, output)

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        output, statistics = network.train(params, inputs, mask, key)
        return change(params, output), statistics

    def changing(apply: ApplyFn) -> ApplyFn:
        return lambda params, inputs, action=None, key=None: change(
            params, apply(params, inputs, action, key)
        )

    return network._replace(
        step=step, train=train, now=changing(network.now), next=changing(network.next), joint=None
    )


def with_log_std(network: Network) -> Network:
    """Makes each output a pair: the mean, and the parameter `log_std`, which no observation changes."""
    return with_outputs(network, lambda params, mean: (mean, jnp.broadcast_to(params[LOG_STD], mean.shape)))


def ensemble(network: Network, count: int) -> Network:
    """`count` copies, as a leading axis of the parameters, the memory and every output."""

    def keys_for(params: Tree, key: Key | None) -> Key | None:
        """One for each member that `params` holds, which may be only the first."""
        return None if key is None else jax.random.split(key, len(jax.tree.leaves(params)[0]))

    def init(key: Key) -> Tree:
        return jax.vmap(network.init)(jax.random.split(key, count))

    def step(
        params: Tree, memory: Array | None, step: Step, action: Array | None = None
    ) -> tuple[Array | None, Array]:
        return jax.vmap(network.step, (0, 0, None, None))(params, memory, step, action)

    def train(params: Tree, inputs: NetworkInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        inputs, axis = cpu_kernels.ensemble_inputs(params, inputs.steps.features, inputs)
        return jax.vmap(network.train, (0, axis, None, 0))(params, inputs, mask, keys_for(params, key))

    def joint(
        params: Tree, inputs: NetworkInputs, action: Array | None, mask: Array | None
    ) -> tuple[Array, Array, Tree]:
        assert network.joint is not None
        return jax.vmap(network.joint, (0, None, None, None))(params, inputs, action, mask)

    def each(apply: ApplyFn) -> ApplyFn:
        def apply_each(
            params: Tree, inputs: NetworkInputs, action: Array | None = None, key: Key | None = None
        ) -> Array:
            (inputs, action), axis = cpu_kernels.ensemble_inputs(
                params, inputs.steps.features, (inputs, action)
            )
            return jax.vmap(apply, (0, axis, axis, 0))(params, inputs, action, keys_for(params, key))

        return apply_each

    return network._replace(
        init=init,
        step=step,
        train=train,
        now=each(network.now),
        next=each(network.next),
        joint=joint if network.joint else None,
    )

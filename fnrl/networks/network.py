"""A network in two stages, as pure functions over explicit parameters. build.py makes one from settings.

The first stage turns observations and their history into `Encoded` features (features.py). The second, the
`head`, turns those and any action into outputs (torsos.py, or a user's own module).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.networks.cells import memory_width
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import Encoded, NetworkInputs, Step

Params = dict[str, Tree]  # by layer
STATISTICS = "statistics"  # the entry of a network's parameters that no optimiser moves, if it has one
LOG_STD = "log_std"  # the entry that `with_log_std` reads


class FeatureStage(NamedTuple):
    """Each function takes the parameters first. They are the methods of features.py's module."""

    step: Callable[[Params, Tree, Step, Array | None], tuple[Tree, Encoded]]
    now: Callable[[Params, NetworkInputs, Array | None], Encoded]
    next: Callable[[Params, NetworkInputs, Array | None], Encoded]
    memories: Callable[[Params, NetworkInputs], tuple[Tree, Tree]]


class Mode(NamedTuple):
    """In `training`, batch norm uses the transitions that `mask` counts. Dropout draws from `key`."""

    acting: bool = False
    training: bool = False
    mask: Array | None = None
    key: Key | None = None
    layer_noise: Tree = None  # for noisy layers


HeadFn = Callable[[Params, Encoded, Mode], tuple[Array, Tree]]  # gives batch norm's new statistics too


class View(NamedTuple):
    """What a network reads of a batch. `now` and `next` turn an agent's own action into the one it reads."""

    params: Params
    stored: NetworkInputs
    now: Callable[[Array | None], Array | None] = lambda action: action
    next: Callable[[Array | None], Array | None] = lambda action: action


@dataclass(frozen=True)
class Network:
    """Every output but `step`'s has one entry for each trained transition of `inputs`.

    A recurrent state's history always holds the stored actions. Another action is scored as a one-step
    branch from that history, and is never written into it.
    """

    init: Callable[[Key], Params]
    features: FeatureStage
    head: HeadFn
    view: Callable[[Params, Tree], View] = View  # a central critic has another
    project: Callable[[Params], Params] = lambda params: params  # after an optimiser's step
    is_ensemble: bool = False  # the parameters, the recurrent state and every output have a leading axis
    has_batch_norm: bool = False
    needs_key: bool = False

    def noisy(self, noise: Tree) -> "Network":
        """The same network, with that noise in its noisy layers. With `None`, their weights are the means."""
        head = self.head
        return replace(self, head=lambda params, x, mode: head(params, x, mode._replace(layer_noise=noise)))

    def step(
        self, params: Params, memory: Tree, step: Step, action: Array | None = None
    ) -> tuple[Tree, Array]:
        """One step, as when acting: the new recurrent state, and the output."""

        def run(params: Params, memory: Tree) -> tuple[Tree, Array]:
            memory, encoded = self.features.step(params, memory, step, action)
            return memory, self.head(params, encoded, Mode(acting=True))[0]

        return (_for_each_member(run) if self.is_ensemble else run)(params, memory)

    def train(self, params: Params, inputs: Tree, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        """The output for the stored observation and action in training mode, and the new statistics."""
        view = self.view(params, inputs)
        mode = Mode(training=True, mask=mask, key=key)
        return self._run(view.params, lambda params: self.features.now(params, view.stored, None), mode)

    def now(self, params: Params, inputs: Tree, action: Array | None = None, key: Key | None = None) -> Array:
        """The output for the stored observation and another action."""
        view = self.view(params, inputs)
        action = view.now(action)
        return self._run(
            view.params, lambda params: self.features.now(params, view.stored, action), Mode(key=key)
        )[0]

    def next(
        self, params: Params, inputs: Tree, action: Array | None = None, key: Key | None = None
    ) -> Array:
        """The output for the next observation."""
        view = self.view(params, inputs)
        action = view.next(action)
        return self._run(
            view.params, lambda params: self.features.next(params, view.stored, action), Mode(key=key)
        )[0]

    def joint(
        self, params: Params, inputs: Tree, next_action: Array | None, mask: Array | None
    ) -> tuple[Array, Array, Tree]:
        """`train` and `next` as one batch in training mode: both outputs, and the new statistics."""
        view = self.view(params, inputs)
        next_action = view.next(next_action)

        def both(params: Params) -> Encoded:
            now = self.features.now(params, view.stored, None)
            at_next = self.features.next(params, view.stored, next_action)
            return jax.tree.map(lambda *pair: jnp.stack(pair), now, at_next)

        outputs, statistics = self._run(view.params, both, Mode(training=True, mask=mask))
        output, next_output = jnp.unstack(outputs, axis=int(self.is_ensemble))
        return output, next_output, statistics

    def _run(self, params: Params, encode: Callable[[Params], Encoded], mode: Mode) -> tuple[Array, Tree]:
        def run(params: Params, key: Key | None) -> tuple[Array, Tree]:
            return self.head(params, encode(params), mode._replace(key=key))

        if not self.is_ensemble:
            return run(params, mode.key)
        members = len(jax.tree.leaves(params)[0])  # which may be only the first
        keys = None if mode.key is None else jax.random.split(mode.key, members)
        return _for_each_member(run)(params, keys)


def _for_each_member(run: Callable[[Params, Tree], Tree]) -> Callable[[Params, Tree], Tree]:
    """`vmap`, but for one member: there XLA would leave each gradient transposed, which slows Adam."""

    def mapped(params: Params, other: Tree) -> Tree:
        if len(jax.tree.leaves(params)[0]) > 1:
            return jax.vmap(run)(params, other)
        return take(run(*take((params, other), 0)), None)

    return mapped


def weights_of(params: Params) -> Params:
    """The parameters that gradients move."""
    return {name: value for name, value in params.items() if name != STATISTICS}


def with_statistics(weights: Params, statistics: Tree) -> Params:
    return weights if statistics is None else weights | {STATISTICS: statistics}


def initial_memory(config: NetworkConfig, batch: tuple[int, ...]) -> Array | None:
    if not config.recurrent:
        return None
    return jnp.zeros((*batch, memory_width(config.memory, config.memory_size)), float_dtype())


def with_outputs(network: Network, change: Callable[[Params, Encoded, Array], Tree]) -> Network:
    """Passes each output through `change(params, features, output)`."""

    def head(params: Params, encoded: Encoded, mode: Mode) -> tuple[Array, Tree]:
        output, statistics = network.head(params, encoded, mode)
        return change(params, encoded, output), statistics

    return replace(network, head=head)


def with_log_std(network: Network) -> Network:
    """Makes each output a pair: the mean, and the parameter `log_std`, which no observation changes."""
    return with_outputs(
        network, lambda params, _, mean: (mean, jnp.broadcast_to(params[LOG_STD], mean.shape))
    )


def ensemble(network: Network, count: int) -> Network:
    return replace(
        network, init=lambda key: jax.vmap(network.init)(jax.random.split(key, count)), is_ensemble=True
    )

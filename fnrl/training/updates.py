"""An agent's update as the training loop calls it, and the watch that it keeps for NaN."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.agent import MEMORY, TD_ERROR, Agent, update_counters
from fnrl.algorithms.common.state import AgentState, users_entries
from fnrl.core.trees import all_finite
from fnrl.core.types import Array, Key, Metrics, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.replay.store import Sample


class Updated(NamedTuple):
    state: Tree
    metrics: Metrics
    feedback: Tree  # for the store: the TD errors, or the recurrent state that follows a rollout


class Watch(NamedTuple):
    """What explains a NaN. No checkpoint holds it."""

    last_finite: Array  # each metric, as of the last sound update that gave it
    broken: Array  # flags for `Updater.watched`, as of the first update that was not sound


class Updater:
    """`state` and `sample` are the shapes of the update's arguments."""

    def __init__(self, agent: Agent, state: Tree, sample: Sample) -> None:
        self._agent = agent
        self._shapes = (state, sample, jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")))
        self.update = jax.jit(self._update)  # so the trace that finds the metrics is the one that is compiled

    @cached_property
    def traced(self) -> jax.stages.Traced:
        return self.update.trace(*self._shapes)

    @cached_property
    def metric_names(self) -> list[str]:
        return sorted(self.traced.out_info.metrics)

    @cached_property
    def watched(self) -> list[str]:
        """The metrics, and then a wrapper's own arrays. A NaN reaches any other array through a gradient."""
        return [*self.metric_names, *(f"auxiliary.{name}" for name in _users_arrays(self._shapes[0]))]

    def first_watch(self) -> Watch:
        return Watch(jnp.zeros(len(self.metric_names), float_dtype()), jnp.zeros(len(self.watched), bool))

    def watching(self, watch: Watch, state: Tree, metrics: Array) -> Watch:
        """A delayed actor's metrics are 0 between its steps, and then keep their last value."""
        arrays = [~all_finite(entry)[None] for entry in _users_arrays(state).values()]
        broken = jnp.where(
            watch.broken.any(), watch.broken, jnp.concatenate([~jnp.isfinite(metrics), *arrays])
        )
        return Watch(jnp.where(broken.any() | (metrics == 0), watch.last_finite, metrics), broken)

    def explain(self, watch: Watch, actor_first: bool) -> str:
        """Within one update, a loss comes before its gradient, and what it breaks after that."""
        roles = ("actor", "alpha", "critic") if actor_first else ("critic", "actor", "alpha")
        order = [f"{role}_{what}" for role in roles for what in ("loss", "grad_norm")]

        def rank(name: str) -> int:
            return order.index(name) if name in order else len(order)

        first, *others = sorted(np.array(self.watched)[watch.broken].tolist(), key=rank)
        text = f"It came first in `{first}`" + (
            f", and in the same update in {', '.join(others)}" if others else ""
        )
        finite = [
            f"{name}={value:.4g}"
            for name, value in zip(self.metric_names, watch.last_finite, strict=True)
            if value
        ]
        return text + (f". The last finite metrics were {', '.join(finite)}" if finite else "")

    def counts_alike(self) -> bool:
        """Whether several runs keep one count of updates. A user's agent may skip or reset in only some."""
        counters = set(map(id, update_counters(self._shapes[0])))
        axes = jax.tree.map(lambda leaf: None if id(leaf) in counters else 0, self._shapes)
        stacked = jax.tree.map(
            lambda leaf: leaf if id(leaf) in counters else leaf.update(shape=(2, *leaf.shape)), self._shapes
        )
        try:
            jax.eval_shape(jax.vmap(lambda *inputs: self.update(*inputs).state, axes, axes[0]), *stacked)
        except ValueError:  # a counter came out with an axis of runs
            return False
        return True

    def _update(self, state: Tree, sample: Sample, key: Key) -> Updated:
        options = {
            name: value
            for name, value in (("weight", sample.weight), (MEMORY, sample.memory))
            if value is not None
        }
        result = self._agent.update(state, sample.rows, key, **options)
        if type(result) is not tuple or len(result) != 2 or not isinstance(result[1], Mapping):
            raise ConfigError("the agent's `update` should return its state and a dict of metrics")
        state, metrics = result[0], dict(result[1])

        feedback = metrics.pop(MEMORY if MEMORY in options else TD_ERROR, None) if options else None
        if sample.weight is not None and getattr(feedback, "shape", None) != sample.weight.shape:
            raise ConfigError(
                f"given `weight`, the agent's update should return a `td_error` of shape "
                f"{sample.weight.shape} among its metrics"
            )
        for name, metric in metrics.items():
            if not isinstance(metric, jax.Array | np.ndarray | np.number | float | int) or np.shape(metric):
                found = (
                    f"has shape {np.shape(metric)}"
                    if hasattr(metric, "shape")
                    else f"is a {type(metric).__name__}"
                )
                raise ConfigError(
                    f"the metric `{name}` of the agent's update should be one number, but {found}"
                )
        return Updated(state, metrics, feedback)


def _users_arrays(state: Tree) -> dict[str, Tree]:
    return dict(sorted(users_entries(state).items())) if isinstance(state, AgentState) else {}

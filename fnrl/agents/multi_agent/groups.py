"""Runs one agent's functions for every agent of a group, whose spaces are equal.

Agents with networks of their own are a `vmap`. Agents that share networks are one agent with a larger batch.
In a batch, the agent axis follows the batch axis: `[B, n]`, or `[T, B, n]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import jax
from jax.typing import ArrayLike

from fnrl.agents import acting
from fnrl.agents.transforms.reward_scaling import scaled_hyper
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.parts import Algorithm, Parts
from fnrl.algorithms.common.state import LEARNED, AgentState, Carry, Info
from fnrl.core.types import Array, Features, Hyper, Key, Metrics, Tree
from fnrl.spaces.tasks import Group

# Each agent has its own networks and optimisers. The hyperparameters and the count of updates are the team's.
_LEARNED_AXES: dict[str, Tree] = dict.fromkeys((*LEARNED, "auxiliary"), 0)
STATE_AXES = AgentState(**_LEARNED_AXES)


def merge_axes(array: Array, axis: int) -> Array:
    """Joins `axis` with the one after it."""
    shape = array.shape
    return array.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def team_state(state: AgentState, groups: list[AgentState]) -> AgentState:
    """`state`, with what the groups have learnt."""
    learned: dict[str, Tree] = {
        name: tuple(getattr(group, name) for group in groups)
        for name in LEARNED
        if any(getattr(group, name) is not None for group in groups)
    }
    auxiliary = {name: tuple(group.auxiliary[name] for group in groups) for name in groups[0].auxiliary}
    return state._replace(**learned).with_auxiliary(auxiliary)


@dataclass(frozen=True)
class GroupAlgorithm:
    """An algorithm's functions, over the agents of one group."""

    index: int
    group: Group
    algorithm: Algorithm
    shared: bool

    @property
    def parts(self) -> Parts:
        return self.algorithm.parts

    @property
    def size(self) -> int:
        return len(self.group.names)

    @property
    def agent_axis(self) -> int:
        return self.parts.windows.batch_axis + 1

    def state_in(self, team: AgentState) -> AgentState:
        """This group's part of the team's state, or of its policy's."""
        learned = {
            name: getattr(team, name)[self.index] for name in LEARNED if getattr(team, name) is not None
        }
        auxiliary = {
            name: entry[self.index]
            for name, entry in team.auxiliary.items()
            if name in self.algorithm.auxiliary
        }
        return team._replace(normalizer=None, hyper=scaled_hyper(team), auxiliary=auxiliary, **learned)

    def init(self, keys: Key, hyper: Hyper) -> AgentState:
        """`keys` has one for each agent of the group."""
        if self.shared:
            return self.algorithm.init(self.parts, keys[0], hyper)
        return jax.vmap(lambda key: self.algorithm.init(self.parts, key, hyper))(keys)

    def act(
        self,
        state: AgentState,
        features: Features,
        carry: Carry,
        key: Key | None,
        reward: Array | None,
        random: ArrayLike,
    ) -> tuple[Array, Carry]:
        """Here the agent axis follows any number of batch axes."""
        batch = features.vector.shape[:-1]
        noise = acting.draw(self.parts, key, batch)

        def act(state: AgentState, *inputs: Tree) -> tuple[Array, Carry]:
            features, carry, noise, reward = inputs
            return acting.act(self.algorithm, state, features, carry, noise, reward, random)

        if self.shared:
            return act(state, features, carry, noise, reward)
        axis = len(batch) - 1
        return jax.vmap(act, (STATE_AXES, axis, axis, axis, axis), axis)(
            state, features, carry, noise, reward
        )

    def draw_noise(self, key: Key, rows: tuple[int, ...]) -> Tree:
        if self.parts.windows.rollout_length and not self.shared:  # each agent shuffles its own rows
            keys = jax.random.split(key, self.size)
            return jax.vmap(lambda key: self.algorithm.draw_noise(self.parts, key, rows), 0, self.agent_axis)(
                keys
            )
        return self._unfold(self.algorithm.draw_noise(self.parts, key, (*rows[:-1], rows[-1] * self.size)))

    def for_each(self, function: Callable[..., Tree], team: AgentState, *inputs: Tree) -> Tree:
        """Each agent's `function(parts, state, *inputs)`."""
        of_one, state = partial(function, self.parts), self.state_in(team)
        if self.shared:
            return self._unfold(of_one(state, *self._fold(inputs)))
        return jax.vmap(of_one, (STATE_AXES, *[self.agent_axis] * len(inputs)), self.agent_axis)(
            state, *inputs
        )

    def update(self, state: AgentState, batch: Batch, noise: Tree, key: Key) -> tuple[AgentState, Info]:
        """Its metrics are the agents' means. The rest of its info has an agent axis."""
        assert self.algorithm.update
        update = partial(self.algorithm.update, self.parts)
        if self.shared:
            state, info = update(state, self._fold(batch), self._fold(noise), key)
            return state, Info(info.metrics, *self._unfold((info.td_error, info.carry)))
        axis: Tree = self.agent_axis
        info_axes = Info(cast(Metrics, 0), axis, axis)
        keys = jax.random.split(key, self.size)
        state, info = jax.vmap(update, (STATE_AXES, axis, axis, 0), (STATE_AXES, info_axes))(
            state, batch, noise, keys
        )
        return state, info._replace(metrics={name: value.mean() for name, value in info.metrics.items()})

    def _fold(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: merge_axes(leaf, self.agent_axis - 1), tree)

    def _unfold(self, tree: Tree) -> Tree:
        def split(leaf: Array) -> Array:
            axis = self.agent_axis - 1
            return leaf.reshape(
                *leaf.shape[:axis], leaf.shape[axis] // self.size, self.size, *leaf.shape[axis + 1 :]
            )

        return jax.tree.map(split, tree)

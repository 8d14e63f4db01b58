"""What an agent knows of its env: one pair of spaces, or a team's."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import AgentId, describe_id, restore_id
from fnrl.spaces.frames import frame_space
from fnrl.spaces.masks import mask_key
from fnrl.spaces.observations import Observations, split_keys
from fnrl.spaces.products import Actions, actions_of
from fnrl.spaces.stored import describe_space, restore_space


class Solo:
    """With a `frame_stack`, `observation_space` is that of the stacks. With `masks`, one in it is obeyed."""

    names: tuple[AgentId, ...] = ()
    reward_shape: tuple[int, ...] = ()
    state: Observations | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        critic_only: Sequence[str] = (),
        frame_stack: int = 1,
        masks: bool = False,
    ) -> None:
        self.actions = actions_of(action_space)

        def codec(space: spaces.Space) -> Observations:
            return Observations(
                space, mask_key(space, self.actions, frame_stack) if masks else None, frame_stack > 1
            )

        self.observations = codec(observation_space)
        self.has_masks = self.observations.mask_key is not None
        self.critic_only = tuple(critic_only)
        self.frame_stack = frame_stack
        self.actor_observations = self.observations
        self.privileged: Observations | None = None  # what only critics see
        if critic_only:
            seen, privileged = split_keys(observation_space, critic_only)
            if not seen.spaces:
                raise ConfigError("`env.critic_only` names every key, which leaves the actor nothing to see")
            if self.observations.mask_key in critic_only:
                raise ConfigError("`env.critic_only` names the action mask, which the actor has to see")
            self.actor_observations = codec(seen)
            self.privileged = Observations(privileged)
        self.example_observation = self.observations.example
        self.example_action = self.actions.example
        self.groups = [
            Group((), slice(0, 1), self.observations, self.actions)
        ]  # as a team's, for what reads both

    @property
    def unstacked(self) -> "Solo":
        """The task whose observations are single frames."""
        if self.frame_stack == 1:
            return self
        return Solo(
            frame_space(self.observations.space), self.actions.space, self.critic_only, masks=self.has_masks
        )

    def pack(self, observation: Tree, batch: tuple[int, ...] = ()) -> Tree:
        return self.observations.cast(observation, batch)

    def unpack(self, action: Tree, observation: Tree = None) -> Tree:
        return self.actions.to_env(action)

    def clip_action(self, action: Tree) -> Array:
        """The nearest action of the space, with any batch axes. One within it is unchanged."""
        return self.actions.clip(action)

    def to_jax_env(self, action: Tree) -> Array:
        """`unpack` for a JAX env."""
        return self.actions.to_jax_env(action)


class Group(NamedTuple):
    """Agents with equal spaces. They are `members` of the team's agent axis."""

    names: tuple[AgentId, ...]
    members: slice
    observations: Observations
    actions: Actions


class TeamObservation(NamedTuple):
    """`agents` has one entry for each group, `[..., n, *shape]`. Absent agents hold zeros."""

    agents: tuple[Tree, ...]
    present: Tree
    state: Tree = None


def _identical(a: spaces.Space, b: spaces.Space) -> bool:
    # Gymnasium's `==` allows bounds to differ slightly, and ignores the order of Dict keys.
    return describe_space(a) == describe_space(b)


class Team:
    """Agents are kept group by group, and `names` is that order. Arrays follow it everywhere."""

    def __init__(
        self,
        observation_spaces: Mapping[AgentId, spaces.Space],
        action_spaces: Mapping[AgentId, spaces.Space],
        state_space: spaces.Space | None = None,
        masks: bool = False,
    ) -> None:
        if not isinstance(observation_spaces, Mapping) or not isinstance(action_spaces, Mapping):
            raise ConfigError("a team needs a dict of spaces, with one entry for each agent")
        if not observation_spaces or set(observation_spaces) != set(action_spaces):
            raise ConfigError("a team needs an observation space and an action space for each agent")
        alike: list[tuple[Solo, list[AgentId]]] = []
        for name, space in observation_spaces.items():
            try:
                solo = Solo(space, action_spaces[name], masks=masks)
            except ConfigError as error:
                raise ConfigError(f"agent `{name}`: {error}") from None
            for other, names in alike:
                same_view = _identical(other.observations.space, space)
                if same_view and _identical(other.actions.space, action_spaces[name]):
                    names.append(name)
                    break
            else:
                alike.append((solo, [name]))
        self.given_order = tuple(observation_spaces)
        self.names: tuple[AgentId, ...] = ()
        self.groups: list[Group] = []
        for solo, names in alike:
            members = slice(len(self.names), len(self.names) + len(names))
            self.groups.append(Group(tuple(names), members, solo.observations, solo.actions))
            self.names += tuple(names)
        if not isinstance(state_space, spaces.Space | None):
            raise ConfigError(
                f"`state_space` should be a Gymnasium space, but is a {type(state_space).__name__}"
            )
        self.state = None if state_space is None else Observations(state_space)
        self.has_masks = any(group.observations.mask_key for group in self.groups)
        self.reward_shape = (len(self.names),)
        self.example_observation = self.pack({})
        self.example_action = self.stack(lambda group, _: group.actions.example)

    def stack(
        self, value_of: Callable[[Group, AgentId], Tree], axis: int = 0, xp: ModuleType = np
    ) -> tuple[Tree, ...]:
        """For each group, its agents' values stacked along `axis`."""
        return tuple(
            jax.tree.map(lambda *leaves: xp.stack(leaves, axis), *(value_of(g, name) for name in g.names))
            for g in self.groups
        )

    def unstack(self, actions: tuple[Tree, ...]) -> dict[AgentId, Tree]:
        """Each agent's action, from the groups' stacked ones."""

        def of_agent(index: int, stacked: Array, example: np.ndarray) -> Array:
            return stacked[(..., index, *[slice(None)] * example.ndim)]

        return {
            name: jax.tree.map(partial(of_agent, index), stacked, group.actions.example)
            for group, stacked in zip(self.groups, actions, strict=True)
            for index, name in enumerate(group.names)
        }

    def pack(
        self, observation: Mapping[AgentId, Tree], batch: tuple[int, ...] = (), state: Tree = None
    ) -> TeamObservation:
        if not isinstance(observation, Mapping) or not set(observation) <= set(self.names):
            got = list(observation) if isinstance(observation, Mapping) else type(observation).__name__
            raise ConfigError(f"a team's observation is a dict with keys from {self.names}, but got {got}")

        def cast(codec: Observations, value: Tree) -> Tree:
            if value is None:
                return jax.tree.map(lambda x: np.broadcast_to(x, batch + x.shape), codec.example)
            return codec.cast(value, batch)

        agents = self.stack(lambda group, name: cast(group.observations, observation.get(name)), len(batch))
        present = np.broadcast_to([name in observation for name in self.names], batch + self.reward_shape)
        try:
            return TeamObservation(agents, present, None if self.state is None else cast(self.state, state))
        except ConfigError as error:
            raise ConfigError(f"the global state does not fit `state_space`: {error}") from None

    def unpack(self, action: tuple[Tree, ...], observation: TeamObservation) -> dict[AgentId, Tree]:
        """PettingZoo's dict of actions, for the agents present in `observation`."""
        present = np.asarray(np.reshape(observation.present, (-1, len(self.names))).any(0))
        each = self.unstack(jax.tree.map(np.asarray, action))
        return {
            name: group.actions.to_env(each[name])
            for group in self.groups
            for name, here in zip(group.names, present[group.members], strict=True)
            if here
        }

    def clip_action(self, action: tuple[Tree, ...]) -> tuple[Array, ...]:
        """`Solo.clip_action` for each group's stacked actions."""
        return tuple(group.actions.clip(stacked) for group, stacked in zip(self.groups, action, strict=True))

    def to_jax_env(self, action: tuple[Tree, ...]) -> dict[AgentId, Tree]:
        """`unpack` for a JAX env, which takes an action for every agent."""
        pairs = zip(self.groups, action, strict=True)
        return self.unstack(tuple(group.actions.to_jax_env(stacked) for group, stacked in pairs))


Task = Solo | Team


def seeing_grids(task: Task) -> Task:
    """The same task, for networks that take float and boolean grids as images."""
    task = copy.copy(task)
    task.groups = [group._replace(observations=group.observations.seeing_grids()) for group in task.groups]
    for name in ("observations", "actor_observations", "privileged", "state"):
        if (codec := getattr(task, name, None)) is not None:
            setattr(task, name, codec.seeing_grids())
    return task


def spaces_of(task: Task) -> tuple[Any, Any]:
    """The observation and the action space. A team's are dicts by agent name, in the env's order."""
    if isinstance(task, Solo):
        return task.observations.space, task.actions.space
    groups = {name: group for group in task.groups for name in group.names}
    observations = {name: groups[name].observations.space for name in task.given_order}
    return observations, {name: groups[name].actions.space for name in task.given_order}


def describe_task(task: Task) -> dict[str, Any]:
    def pair(holder: Solo | Group) -> dict[str, Any]:
        return {
            "observation": describe_space(holder.observations.space),
            "action": describe_space(holder.actions.space),
        }

    masks = {"action_masks": True} if task.has_masks else {}
    if isinstance(task, Solo):
        critic_only = {"critic_only": list(task.critic_only)} if task.critic_only else {}
        frame_stack = {"frame_stack": task.frame_stack} if task.frame_stack > 1 else {}
        return pair(task) | critic_only | frame_stack | masks
    return {
        "agents": [
            {"name": describe_id(name), **pair(group)} for group in task.groups for name in group.names
        ],
        "state": None if task.state is None else describe_space(task.state.space),
        **masks,
    }


def restore_task(saved: dict[str, Any]) -> Task:
    masks = saved.get("action_masks", False)
    if "agents" not in saved:
        pair = (restore_space(saved["observation"]), restore_space(saved["action"]))
        return Solo(*pair, saved.get("critic_only", ()), saved.get("frame_stack", 1), masks)
    return Team(
        {restore_id(agent["name"]): restore_space(agent["observation"]) for agent in saved["agents"]},
        {restore_id(agent["name"]): restore_space(agent["action"]) for agent in saved["agents"]},
        saved["state"] and restore_space(saved["state"]),
        masks,
    )


def check_same_spaces(trained: Task, offered: Task, what: str = "the env") -> None:
    """Only what the actor sees has to agree."""

    def essentials(task: Task) -> object:
        holders = task.groups
        seen = [task.actor_observations] if isinstance(task, Solo) else [g.observations for g in task.groups]
        shapes = [jax.tree.map(np.shape, codec.example) for codec in seen]
        return task.names, shapes, [holder.actions.space for holder in holders]

    if essentials(trained) != essentials(offered):
        raise ConfigError(
            f"{what}'s agents, observation shapes or action spaces are not the policy's: "
            f"{essentials(offered)} against {essentials(trained)}"
        )

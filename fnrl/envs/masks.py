"""Finds an env's action masks, wherever the field puts them, and moves them into its observations."""

import functools
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from fnrl.core.types import Key, Tree
from fnrl.envs.host.calling import EmptyMask, call_env, returned_values
from fnrl.envs.host.own_rewards import inner_copies
from fnrl.envs.host.vector import FINAL_KEYS, info_of
from fnrl.envs.info import as_mapping
from fnrl.envs.jax.suite import Adapter, Step, step_of
from fnrl.envs.layers import Transparent, layers_of
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import AgentId
from fnrl.spaces.masks import (
    INSIDE,
    allows_nothing,
    choice_counts,
    flat_mask,
    mask_key,
    space_with_mask,
    with_mask,
)
from fnrl.spaces.observations import BESIDE
from fnrl.spaces.products import Actions
from fnrl.spaces.tasks import Solo, Task

_METHOD = "action_masks"  # sb3-contrib's name


def _method(env: object) -> Callable[..., Tree] | None:
    methods = (getattr(layer, _METHOD, None) for layer in layers_of(env))
    return next(filter(callable, methods), None)


class _Masker:
    """One agent's. `inside` says that its own observation holds the mask, which then is only checked."""

    def __init__(self, space: spaces.Space, actions: Actions, who: str = "the agent") -> None:
        self.inside = mask_key(space, actions) is not None
        self.space: Any = space if self.inside else space_with_mask(space, actions)
        self._actions = actions
        self._who = who
        self._has_its_own = isinstance(space, spaces.Dict) and INSIDE in space.spaces

    def __call__(self, observation: Tree, given: Tree, step: int, acts: bool) -> Tree:
        mask = (
            as_mapping(observation).get(INSIDE)
            if self.inside or (given is None and self._has_its_own)
            else given
        )
        mask = flat_mask(mask, self._actions)  # with none, as after an episode's end, all is allowed
        if acts and allows_nothing(mask, self._actions):
            raise EmptyMask(
                f"the action mask of {self._who} allows no action, at step {step} of an episode. "
                "To train without masks, set `env.action_masks=false`."
            )
        return observation if self.inside else with_mask(self.space, observation, mask)


class MaskedGymnasium(gymnasium.Wrapper, Transparent):
    def __init__(self, env: gymnasium.Env, actions: Actions) -> None:
        super().__init__(env)
        self._masker = _Masker(env.observation_space, actions)
        self._given = _method(env)
        self._steps = 0
        self.observation_space = self._masker.space

    def reset(self, **options: Any) -> tuple[Tree, Any]:
        observation, info = returned_values(self.env.reset(**options), 2)
        self._steps = 0
        return self._masked(observation, info, acts=True), info

    def step(self, action: Tree) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = returned_values(self.env.step(action), 5)
        self._steps += 1
        masked = self._masked(observation, info, acts=not (terminated or truncated), ended=bool(terminated))
        return masked, reward, terminated, truncated, info

    def _masked(self, observation: Tree, info: object, acts: bool, ended: bool = False) -> Tree:
        # A game that is over may fail when it is asked for its moves.
        asks = self._given is not None and not ended and not self._masker.inside
        given = self._given() if self._given and asks else as_mapping(info).get(INSIDE)
        return self._masker(observation, given, self._steps, acts)


class MaskedVector(gymnasium.vector.VectorWrapper, Transparent):
    """`ask` gives each copy's mask, if `info` does not."""

    def __init__(
        self, env: gymnasium.vector.VectorEnv, actions: Actions, ask: Callable[[], Tree] | None
    ) -> None:
        super().__init__(env)
        self._actions = actions
        self._ask = ask
        self._last = np.zeros(0, bool)
        self.single_observation_space: spaces.Dict = space_with_mask(env.single_observation_space, actions)

    def reset(self, **options: Any) -> tuple[Tree, Any]:
        observations, infos = returned_values(self.env.reset(**options), 2)
        # After a reset of some copies, `info` says nothing of the others.
        fresh = (options.get("options") or {}).get("reset_mask", np.ones(self.num_envs, bool))
        masks = self._masks(infos)
        self._last = masks if fresh.all() else np.where(fresh[:, None], masks, self._last)
        return with_mask(self.single_observation_space, observations, self._last), infos

    def step(self, actions: Tree) -> tuple[Any, ...]:
        observations, reward, terminated, truncated, infos = returned_values(self.env.step(actions), 5)
        self._last = self._masks(infos)
        masked = with_mask(self.single_observation_space, observations, self._last)
        return (
            masked,
            reward,
            terminated,
            truncated,
            [self._with_final_mask(info_of(infos, copy)) for copy in range(self.num_envs)],
        )

    def _masks(self, infos: object) -> np.ndarray:
        given = (
            self._ask() if self._ask else [info_of(infos, copy).get(INSIDE) for copy in range(self.num_envs)]
        )
        return np.stack([flat_mask(mask, self._actions) for mask in given])

    def _with_final_mask(self, info: Mapping[object, object]) -> Mapping[object, object]:
        if not (keys := info.keys() & FINAL_KEYS):
            return info
        mask = flat_mask(as_mapping(info.get("final_info")).get(INSIDE), self._actions)
        return {**info, **{key: with_mask(self.single_observation_space, info[key], mask) for key in keys}}


class MaskedPettingZoo(Transparent):
    def __init__(self, env: Any, actions: Mapping[AgentId, Actions]) -> None:
        """`actions` has the agents that get masks."""
        self.env = env
        self._maskers = {
            name: _Masker(env.observation_space(name), own, f"agent `{name}`")
            for name, own in actions.items()
        }
        # In a game of turns, the agents that wait have no move.
        game = getattr(list(layers_of(env))[-1], "__dict__", {}).get("aec_env")
        self._turns: Any = None if game is None or game.metadata.get("is_parallelizable") else game
        self._steps = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._maskers[agent].space if agent in self._maskers else self.env.observation_space(agent)

    def reset(self, **options: Any) -> tuple[Tree, Any]:
        observations, infos = returned_values(self.env.reset(**options), 2)
        self._steps = 0
        return self._masked(observations, infos, set(self.env.agents)), infos

    def step(self, actions: Tree) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, infos = returned_values(self.env.step(actions), 5)
        self._steps += 1
        ended = {
            name for flags in (terminated, truncated) for name, flag in as_mapping(flags).items() if flag
        }
        return (
            self._masked(observations, infos, set(self.env.agents) - ended),
            rewards,
            terminated,
            truncated,
            infos,
        )

    def _masked(self, observations: Tree, infos: object, acting: set[Any]) -> Tree:
        masked = dict(observations)
        for name in masked.keys() & self._maskers.keys():
            mask = as_mapping(as_mapping(infos).get(name)).get(INSIDE)
            acts = name in acting and (self._turns is None or self._turns.agent_selection == name)
            masked[name] = self._maskers[name](masked[name], mask, self._steps, acts)
        return masked


class MaskedJax(Adapter):
    """For a JAX env that has `action_masks(state)`. A team's gives a dict, which may leave agents out."""

    def __init__(self, env: Any, actions: Mapping[AgentId, Actions] | Actions) -> None:
        self.env = env
        self._actions = actions
        own = env.observation_space
        if isinstance(actions, Mapping):
            self.observation_space = own | {
                name: space_with_mask(own[name], actions[name]) for name in actions
            }
        else:
            self.observation_space = space_with_mask(own, actions)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        state, observation = self.env.reset(key)
        return state, self._masked(state, observation)

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        step = step_of(self.env, key, state, action)
        return step._replace(observation=self._masked(step.state, step.observation))

    def _masked(self, state: Tree, observation: Tree) -> Tree:
        mask = self.env.action_masks(state)
        space = self.observation_space
        if not isinstance(self._actions, Mapping):
            return with_mask(space, observation, jnp.ravel(jnp.asarray(mask)) != 0)
        masked = dict(observation)
        for name in self._actions:
            own = mask.get(name, jnp.ones(sum(choice_counts(self._actions[name]))))
            masked[name] = with_mask(space[name], observation[name], jnp.asarray(own) != 0)
        return masked


def _first_info(env: Any) -> Mapping[object, object]:
    return as_mapping(returned_values(call_env(env.reset, seed=0), 2)[1])


def _vector_with_masks(env: Any, actions: Actions) -> Any:
    ask = _method(env)
    if ask is None and (copies := inner_copies(env)) and _method(copies[0]):
        ask = functools.partial(_ask_each, copies)
    elif isinstance(env.unwrapped, gymnasium.vector.AsyncVectorEnv) and all(
        env.unwrapped.call("has_wrapper_attr", _METHOD)
    ):
        ask = functools.partial(env.unwrapped.call, _METHOD)
    if ask is None and INSIDE not in info_of(returned_values(call_env(env.reset, seed=0), 2)[1], 0):
        return env
    return MaskedVector(env, actions, ask)


def _ask_each(copies: list[Any]) -> list[Tree]:
    return [method() if (method := _method(copy)) else None for copy in copies]


def check_masks_fit(env: Any, task: Task) -> None:
    """Refuses a mask that would not be obeyed, or that describes other actions than the agent's."""
    for holder in task.groups:
        space, choices = holder.observations.space, sum(choice_counts(holder.actions))
        if (
            choices
            and isinstance(space, spaces.Dict)
            and INSIDE in space.spaces
            and BESIDE not in space.spaces
            and not holder.observations.mask_key
        ):
            raise ConfigError(
                f"the observation's `{INSIDE}` is {space[INSIDE]}, but a mask for {holder.actions.space} has "
                f"{choices} entries, in the order of its parts. To train without masks, set "
                "`env.action_masks=false`."
            )
    for layer in layers_of(env) if task.has_masks else ():
        if callable(getattr(type(layer), _METHOD, None)):
            return
        if isinstance(layer, gymnasium.ActionWrapper) and _renumbers_actions(layer):
            raise ConfigError(
                f"the wrapper `{type(layer).__name__}` changes actions, so the action masks from beneath it "
                f"describe other ones. Give it a method `{_METHOD}`, or set `env.action_masks=false`."
            )


def _renumbers_actions(wrapper: gymnasium.ActionWrapper) -> bool:
    if type(wrapper).step is not gymnasium.ActionWrapper.step:  # it sees the masks, and may rewrite them
        return False
    space = deepcopy(wrapper.action_space)
    space.seed(0)
    samples = [space.sample() for _ in range(200)]
    return not all(
        data_equivalence(jax.tree.map(np.float64, wrapper.action(each)), jax.tree.map(np.float64, each))
        for each in samples
    )


def with_masks(env: Any, task: Task, on_host: bool) -> Any:
    """`env` itself if it has no masks. To learn whether its `info` holds them, a host env is reset."""
    holders = (
        {None: task} if isinstance(task, Solo) else {n: group for group in task.groups for n in group.names}
    )
    choosing = {name: own.actions for name, own in holders.items() if choice_counts(own.actions)}
    inside = {n: own for n, own in choosing.items() if mask_key(holders[n].observations.space, own)}
    outside = {name: own for name, own in choosing.items() if name not in inside}
    if not on_host:
        if not (outside and callable(getattr(env, _METHOD, None))):
            return env
        return MaskedJax(env, task.actions if isinstance(task, Solo) else outside)
    if isinstance(task, Solo) and isinstance(env, gymnasium.vector.VectorEnv):
        return _vector_with_masks(env, task.actions) if outside else env
    if isinstance(task, Solo):
        has_masks = inside or (outside and (_method(env) or INSIDE in _first_info(env)))
        return MaskedGymnasium(env, task.actions) if has_masks else env
    infos = {name: as_mapping(info) for name, info in (_first_info(env) if outside else {}).items()}
    if any(INSIDE in infos.get(name, {}) for name in outside):  # then so will those of agents that join later
        inside |= {name: own for name, own in outside.items() if INSIDE in infos.get(name, {INSIDE})}
    return MaskedPettingZoo(env, inside) if inside else env

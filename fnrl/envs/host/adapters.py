"""One Gymnasium or PettingZoo env, speaking in a task's packed arrays."""

import contextlib
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from fnrl.core.types import Tree
from fnrl.envs.base import Bounds, Outcome, bounded, example_outcome
from fnrl.envs.host.calling import OLD_API, call_env, exit_as_error, returned_values
from fnrl.envs.host.own_rewards import Tap, may_change_rewards
from fnrl.envs.info import MISSING, as_mapping, kept_entries, no_info, read_info, team_info
from fnrl.envs.layers import Transparent, layers_of
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import AgentId, check_ids
from fnrl.spaces.tasks import Solo, Task, Team, TeamObservation

_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class ParallelEnv(Protocol):
    """What fnrl uses of PettingZoo's parallel API. `state_space` is optional."""

    possible_agents: Sequence[AgentId]
    agents: Sequence[AgentId]

    def observation_space(self, agent: AgentId) -> spaces.Space: ...
    def action_space(self, agent: AgentId) -> spaces.Space: ...
    def reset(self, seed: int | None = None) -> object: ...
    def step(self, actions: Mapping[AgentId, Tree]) -> object: ...
    def state(self) -> Tree: ...
    def render(self) -> object: ...
    def close(self) -> None: ...


Inner = TypeVar("Inner", bound=gymnasium.Env | gymnasium.vector.VectorEnv | ParallelEnv)
Scalar = TypeVar("Scalar", bool, float)


def _scalar(kind: type[Scalar], value: Tree, name: str) -> Scalar:
    try:
        return kind(value if isinstance(value, float | int | np.generic) else np.asarray(value, float).item())
    except (TypeError, ValueError):
        raise ConfigError(f"the env's {name} should be one number, but is {repr(value)[:80]}") from None


class HostEnv(ABC, Generic[Inner]):
    task: Task
    time_limit: int | None = None
    has_lost_normalizer = False  # the agent has to normalise observations in a wrapper's place

    def __init__(self, env: Inner, info_keys: Sequence[str]) -> None:
        self.env = env
        self.taps: list[Tap] = []
        self.kept: Mapping[str, Tree] = {}  # examples of `Outcome.kept_info`
        self.last_info: object = None  # of the newest `step`
        self.info_keys = tuple(info_keys)
        self._no_info = no_info(len(info_keys))
        self._closed = False

    @property
    def example(self) -> Outcome:
        example = example_outcome(self.task, len(self.info_keys))._replace(kept_info=dict(self.kept) or None)
        return example._replace(own_reward=example.reward, game_over=example.over) if self.taps else example

    def keep(self, examples: Mapping[str, Tree]) -> None:
        """These entries of each step's `info`, beside those that it keeps already."""
        self.kept = {**examples, **self.kept}

    def score_beneath(self, wrapped: object) -> None:
        """`wrapped` is the user's env, without what fnrl has put around it."""
        self.taps = [Tap(wrapped, self.task.names)] if may_change_rewards(wrapped) else []

    def reset(self, seed: int) -> Tree:
        return self.next_episode(seed)[0]

    @abstractmethod
    def next_episode(self, seed: int) -> tuple[Tree, bool]: ...

    @abstractmethod
    def step(self, action: Tree) -> Outcome:
        """Never resets."""

    def _hook(self, name: str) -> Callable[..., Any] | None:
        """A method of the env, unless it lies under a wrapper whose own state it would miss."""
        for layer in layers_of(self.env):
            if hasattr(type(layer), name):
                return getattr(layer, name)
            if type(layer) not in _TRANSPARENT and not isinstance(layer, Transparent):
                return None
        return None

    def snapshot(self) -> bytes | None:
        """The env's own snapshot, if it has `fnrl_snapshot` and `fnrl_restore` methods."""
        hook = self._hook("fnrl_snapshot")
        return None if hook is None else bytes(call_env(hook))

    def restore(self, seed: int, snapshot: bytes, steps: int, observation: Tree) -> None:
        self.reset(seed)
        call_env(self._hook("fnrl_restore") or _no_restore, snapshot)
        for layer in layers_of(self.env):
            if "_elapsed_steps" in vars(layer):  # Gymnasium's TimeLimit
                vars(layer)["_elapsed_steps"] = steps

    def render(self) -> object:
        with exit_as_error():
            return self.env.render()

    def close(self) -> None:
        """Only the first call counts, since a pool may have adopted an env that its maker also closes."""
        if not self._closed:
            self._closed = True
            with exit_as_error():
                self.env.close()


def _no_restore(snapshot: bytes) -> None:
    raise AttributeError("the checkpoint holds a snapshot, but the env has no `fnrl_restore`")


def _effective_actions(env: gymnasium.Env) -> spaces.Space:
    """`ClipAction` declares infinite bounds, though only actions within the inner env's make a difference."""
    for layer in layers_of(env):
        if getattr(layer, "action_space", None) is not env.action_space:
            break
        if isinstance(layer, wrappers.ClipAction):
            return _effective_actions(layer.env)
        if isinstance(layer, gymnasium.ActionWrapper):  # it may change the actions' units
            break
    return env.action_space


class GymnasiumEnv(HostEnv[gymnasium.Env]):
    task: Solo

    def __init__(
        self, env: gymnasium.Env, action_bounds: Bounds | None, info_keys: Sequence[str] = ()
    ) -> None:
        super().__init__(env, info_keys)
        names = ("observation_space", "action_space")
        missing = [name for name in names if not isinstance(getattr(env, name, None), gymnasium.Space)]
        if missing:
            raise ConfigError(f"the env's `{missing[0]}` is missing, or is not a Gymnasium space")
        actions = bounded(env.action_space, action_bounds) if action_bounds else _effective_actions(env)
        self.task = Solo(env.observation_space, actions)
        self._lost_a_life = True  # or else the game is known to be over
        try:
            inspect.signature(env.unwrapped.reset).bind(seed=0)
        except TypeError:
            raise ConfigError(OLD_API) from None

    def reset(self, seed: int) -> Tree:
        observation, is_new_game = self.next_episode(seed)
        if is_new_game:
            return observation
        call_env(self.taps[0].finish_game)
        return self.next_episode(seed)[0]

    def next_episode(self, seed: int) -> tuple[Tree, bool]:
        raw, info = returned_values(call_env(self.env.reset, seed=seed), 2)
        if not isinstance(info, dict):
            raise ConfigError(OLD_API)
        is_new_game = all(tap.take_reset() for tap in self.taps) or not self._lost_a_life
        self._lost_a_life = True
        return self.task.pack(raw), is_new_game

    def step(self, action: Tree) -> Outcome:
        return self.outcome_of(call_env(self.env.step, self.task.unpack(action)))

    def outcome_of(self, result: object) -> Outcome:
        """Checks and casts what the env's `step` returned."""
        raw, reward, terminated, truncated, info = returned_values(result, 5)
        observation = self.task.pack(raw)
        terminated = _scalar(bool, terminated, "`terminated`")
        truncated = _scalar(bool, truncated, "`truncated`")
        reward = _scalar(float, reward, "reward")
        over = terminated or truncated
        entries = read_info(info, self.info_keys) if over else self._no_info
        self.last_info = info
        outcome = Outcome(observation, reward, terminated, truncated, over, observation, entries, False)
        if self.kept:
            outcome = outcome._replace(kept_info=kept_entries(info, self.kept))
        if not self.taps:
            return outcome
        # Whether a wrapper's own termination ends the game shows only in the reset that follows.
        game_over = truncated or (terminated and self.taps[0].ended)
        self._lost_a_life = not game_over
        return outcome._replace(own_reward=self.own_reward(reward), game_over=game_over)

    def own_reward(self, passed_on: float) -> float:
        return _scalar(float, self.taps[0].take(passed_on)[0], "reward")


class PettingZooEnv(HostEnv[ParallelEnv]):
    task: Team

    def __init__(
        self, env: ParallelEnv, action_bounds: Bounds | None, with_state: bool, info_keys: Sequence[str] = ()
    ) -> None:
        super().__init__(env, info_keys)
        names = env.possible_agents
        state_space = getattr(env, "state_space", None) if with_state else None
        if with_state and state_space is None:
            returned_values(call_env(env.reset, seed=0), 2)
            with contextlib.suppress(NotImplementedError, AttributeError):  # an agent that needs one says so
                state_space = spaces.Box(-np.inf, np.inf, np.shape(env.state()))
        self.task = Team(
            {name: env.observation_space(name) for name in names},
            {name: bounded(env.action_space(name), action_bounds) for name in names},
            state_space,
        )
        check_ids(self.task.names)
        self.current = self.task.example_observation
        self._flagged_but_listed: set[AgentId] = set()
        # For each agent, what it reported when its own episode ended.
        self._reported = np.tile(self._no_info, (len(self.task.names), 1))

    @property
    def example(self) -> Outcome:
        example = super().example
        return example._replace(own_reward=example.reward, game_over=None)

    def next_episode(self, seed: int) -> tuple[TeamObservation, bool]:
        raw, _ = returned_values(call_env(self.env.reset, seed=seed), 2)
        for tap in self.taps:
            tap.take_reset()
        self._reported[:] = MISSING
        self._flagged_but_listed = set()
        self.current = self._observe(raw, self.env.agents)
        return self.current, True

    def step(self, action: Tree) -> Outcome:
        """`env.agents` says who acts next. One that is flagged and still listed respawns, unless all are."""
        names = self.task.names
        actions = self.task.unpack(action, self.current)
        raw, rewards, terminations, truncations, info = returned_values(call_env(self.env.step, actions), 5)
        silent = self._flagged_but_listed - as_mapping(raw).keys()  # they had left after all
        acting = actions.keys() - silent
        reward = self._column(float, rewards, "reward", acting)
        terminated = self._column(bool, terminations, "flag", acting)
        truncated = self._column(bool, truncations, "flag", acting)
        ended = {name for name, done in zip(names, terminated | truncated, strict=True) if done}
        listed = {name for name in self.env.agents if name in acting or name in as_mapping(raw)}
        staying = (
            {name for name in listed if name in as_mapping(raw) or name not in ended}
            if listed - ended
            else set()
        )
        self._flagged_but_listed = staying & ended
        # An agent that leaves with no flag set has nothing to bootstrap from.
        unflagged = actions.keys() - ended - staying
        if unflagged:
            terminated |= [name in unflagged for name in names]
        if ended or unflagged:
            self._note_reports(info, (ended | unflagged) - silent)
        cut_short = {name for name, flag in zip(names, truncated & ~terminated, strict=True) if flag}
        next_observation = self._observe(raw, staying | cut_short)
        self.current = self._observe(raw, staying) if cut_short and staying else next_observation
        entries = self._no_info if staying else self._final_info(info)
        # An absent agent has no transition to learn a reward from, but its score counts that too.
        paid = reward if len(acting) == len(names) else self._column(float, rewards, "reward", rewards.keys())
        own = self.taps[0].take(paid)[0] if self.taps else paid
        outcome = Outcome(
            next_observation, reward, terminated, truncated, not staying, self.current, entries, False
        )
        self.last_info = info
        return outcome._replace(own_reward=own, kept_info=kept_entries(info, self.kept, np, names))

    def restore(self, seed: int, snapshot: bytes, steps: int, observation: Tree) -> None:
        super().restore(seed, snapshot, steps, observation)
        self.current = observation

    def reports(self) -> bytes | None:
        """What the agents that have left reported. An env's snapshot does not hold it."""
        if not np.isfinite(self._reported).any():
            return None
        success, *others = self._reported.T.tolist()
        return json.dumps([success, dict(zip(self.info_keys, others, strict=True))]).encode()

    def restore_reports(self, reports: bytes) -> None:
        """They are stored by key, since `log.info` may have changed."""
        self._reported[:, 0], by_key = json.loads(reports)
        for column, key in enumerate(self.info_keys, 1):
            self._reported[:, column] = by_key.get(key, MISSING)

    def _note_reports(self, info: object, leaving: set[AgentId]) -> None:
        for row, name in enumerate(self.task.names):
            if name in leaving:
                self._reported[row] = read_info(as_mapping(info).get(name), self.info_keys)

    def _final_info(self, info: object) -> np.ndarray:
        agents = set(self.task.names)
        top_level = {key: value for key, value in as_mapping(info).items() if key not in agents}
        return team_info(self._reported, read_info(top_level, self.info_keys))

    def _column(
        self, kind: type[Scalar], values: object, what: str, acting: Container[AgentId]
    ) -> np.ndarray:
        entries = (_of(name, values, what) if name in acting else 0 for name in self.task.names)
        return np.array([_scalar(kind, entry, what) for entry in entries])

    def _observe(self, raw: object, names: Iterable[AgentId]) -> TeamObservation:
        seen = {name: _of(name, raw, "observation") for name in names}
        return self.task.pack(seen, state=None if self.task.state is None else call_env(self.env.state))


def _of(name: AgentId, values: object, what: str) -> Tree:
    if not isinstance(values, dict) or name not in values:
        raise ConfigError(f"the env returned no {what} for the agent `{name}`")
    return values[name]

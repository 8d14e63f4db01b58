"""One Gymnasium or PettingZoo env, speaking in a task's packed arrays."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from fnrl.core.types import Tree
from fnrl.envs.base import Outcome, bounded
from fnrl.errors import ConfigError, EnvError
from fnrl.spaces.tasks import Solo, Task, Team, TeamObservation

_OLD_API = (
    "the env has the old Gym interface. `step` must return (observation, reward, terminated, truncated, "
    "info), and `reset(seed=...)` must return (observation, info)."
)


_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def _call(method: Callable[..., Any], values: int, *arguments: Any, **keywords: Any) -> Any:
    try:
        result = method(*arguments, **keywords)
    except Exception as error:
        signs = (
            "expected 5, got 4",
            "unexpected keyword argument 'seed'",
            "unexpected keyword argument 'options'",
        )
        if any(sign in str(error) for sign in signs):
            raise ConfigError(f"{_OLD_API} ({error})") from None
        theirs = traceback.format_exception(type(error), error, getattr(error.__traceback__, "tb_next", None))
        raise EnvError("the env raised an exception:\n" + "".join(theirs).rstrip()) from error
    if values and (not isinstance(result, tuple | list) or len(result) != values):
        raise ConfigError(_OLD_API)
    return result


def _scalar(kind: type, value: Any, name: str) -> Any:
    try:
        return kind(value if isinstance(value, float | int | np.generic) else np.asarray(value, float).item())
    except (TypeError, ValueError):
        raise ConfigError(f"the env's {name} should be one number, but is {repr(value)[:80]}") from None


class HostEnv(ABC):
    task: Task

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int) -> Tree: ...

    @abstractmethod
    def step(self, action: Tree) -> Outcome:
        """Never resets."""

    def _layers(self) -> Iterator[Any]:
        layer = self.env
        while layer is not None:
            yield layer
            layer = vars(layer).get("env")

    def _hook(self, name: str) -> Any:
        """A method of the env, unless it lies under a wrapper whose own state it would miss."""
        for layer in self._layers():
            if hasattr(type(layer), name):
                return getattr(layer, name)
            if type(layer) not in _TRANSPARENT:
                return None
        return None

    def snapshot(self) -> bytes | None:
        """The env's own snapshot, if it has `fnrl_snapshot` and `fnrl_restore` methods."""
        hook = self._hook("fnrl_snapshot")
        return None if hook is None else bytes(_call(hook, 0))

    def restore(self, seed: int, snapshot: bytes, steps: int, observation: Tree) -> None:
        self.reset(seed)
        _call(self._hook("fnrl_restore"), 0, snapshot)
        for layer in self._layers():
            if "_elapsed_steps" in vars(layer):  # Gymnasium's TimeLimit
                layer._elapsed_steps = steps

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class GymnasiumEnv(HostEnv):
    task: Solo

    def __init__(self, env: Any, action_bounds: tuple[float, float] | None) -> None:
        super().__init__(env)
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                raise ConfigError(f"the env's `{name}` is missing, or is not a Gymnasium space")
        self.task = Solo(env.observation_space, bounded(env.action_space, action_bounds))

    def reset(self, seed: int) -> Tree:
        raw, info = _call(self.env.reset, 2, seed=seed)
        if not isinstance(info, dict):
            raise ConfigError(_OLD_API)
        return self.task.pack(raw)

    def step(self, action: Tree) -> Outcome:
        raw, reward, terminated, truncated, _ = _call(self.env.step, 5, self.task.unpack(action))
        observation = self.task.pack(raw)
        terminated, truncated = (
            _scalar(bool, terminated, "`terminated`"),
            _scalar(bool, truncated, "`truncated`"),
        )
        reward = _scalar(float, reward, "reward")
        return Outcome(observation, reward, terminated, truncated, terminated or truncated, observation)


class PettingZooEnv(HostEnv):
    task: Team

    def __init__(self, env: Any, action_bounds: tuple[float, float] | None, with_state: bool) -> None:
        super().__init__(env)
        names = env.possible_agents
        state_space = getattr(env, "state_space", None) if with_state else None
        if with_state and state_space is None:
            _call(env.reset, 2, seed=0)
            try:
                state_space = gymnasium.spaces.Box(-np.inf, np.inf, np.shape(env.state()))
            except (NotImplementedError, AttributeError):
                raise ConfigError("`agent.critic_input` is `state`, but the env has no `state()`") from None
        self.task = Team(
            {name: env.observation_space(name) for name in names},
            {name: bounded(env.action_space(name), action_bounds) for name in names},
            state_space,
        )
        self.current = self.task.example_observation

    def reset(self, seed: int) -> TeamObservation:
        raw, _ = _call(self.env.reset, 2, seed=seed)
        self.current = self._observe(raw, self.env.agents)
        return self.current

    def step(self, action: Tree) -> Outcome:
        actions = self.task.unpack(action, self.current)
        raw, *results, _ = _call(self.env.step, 5, actions)
        reward, terminated, truncated = (
            np.array(
                [
                    _scalar(kind, self._of(n, values, what) if n in actions else 0, what)
                    for n in self.task.names
                ]
            )
            for values, kind, what in zip(
                results, (float, bool, bool), ("reward", "flag", "flag"), strict=True
            )
        )
        ended = {name for name, done in zip(self.task.names, terminated | truncated, strict=True) if done}
        staying = [name for name in self.env.agents if name not in ended]
        # An agent that leaves with no flag set has nothing to bootstrap from.
        terminated |= [
            name in actions and name not in ended and name not in staying for name in self.task.names
        ]
        cut_short = [n for n, flag in zip(self.task.names, truncated & ~terminated, strict=True) if flag]
        following = self._observe(raw, staying + cut_short)
        self.current = self._observe(raw, staying) if cut_short and staying else following
        return Outcome(following, reward, terminated, truncated, not staying, self.current)

    def restore(self, seed: int, snapshot: bytes, steps: int, observation: Tree) -> None:
        super().restore(seed, snapshot, steps, observation)
        self.current = observation

    def _observe(self, raw: Any, names: list[Any]) -> TeamObservation:
        seen = {name: self._of(name, raw, "observation") for name in names}
        return self.task.pack(seen, state=None if self.task.state is None else _call(self.env.state, 0))

    @staticmethod
    def _of(name: Any, values: Any, what: str) -> Any:
        if not isinstance(values, dict) or name not in values:
            raise ConfigError(f"the env returned no {what} for the agent `{name}`")
        return values[name]

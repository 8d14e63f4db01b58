"""What an env itself pays, and when its game ends, beneath wrappers that may change both."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector, wrappers

from fnrl.core.types import Tree
from fnrl.envs.host.calling import returned_values
from fnrl.envs.info import as_mapping
from fnrl.envs.layers import layers_of
from fnrl.spaces.agent_ids import AgentId

_LONGEST_GAME = 100_000  # steps
# These hand on every reward as it is.
_FAITHFUL_STEPS = {
    kind.step
    for kind in (
        *(gymnasium.Wrapper, gymnasium.ObservationWrapper, gymnasium.ActionWrapper, vector.VectorWrapper),
        *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
    )
}


def may_change_rewards(env: object) -> bool:
    *outer, _ = layers_of(env)
    return any(getattr(type(layer), "step", None) not in _FAITHFUL_STEPS for layer in outer)


class Tap:
    """Stands in for the `step` and `reset` of the env innermost in `wrapped`, and notes what they return.

    It is no wrapper, because wrappers read and set the attributes of what they wrap. `agents` are a team's.
    """

    def __init__(self, wrapped: Any, agents: Sequence[AgentId] = ()) -> None:
        self._wrapped = wrapped
        self._env: Any = list(layers_of(wrapped))[-1]
        self._agents = agents
        self._replaced = {name: vars(self._env).get(name) for name in ("step", "reset")}
        self._paid: Tree = None
        self._paid_before_reset: Tree = None
        self._was_reset = False
        self.ended = True
        self.observations: list[Tree] | None = None  # a trial sets it, to have them noted
        vars(self._env).update(step=self._step, reset=self._reset)

    def remove(self) -> None:
        for name, method in self._replaced.items():
            if method is None:
                del vars(self._env)[name]
            else:
                vars(self._env)[name] = method

    def take(self, otherwise: Tree = 0.0) -> tuple[Tree, bool]:
        """What the game has paid since the last call, and whether a reset has ended that game.

        A wrapper may answer a step without asking the env, and then its reward, `otherwise`, is all there is.
        """
        was_reset, self._was_reset = self._was_reset, False
        if was_reset:
            paid, self._paid_before_reset = self._paid_before_reset, None
        else:
            paid, self._paid = self._paid, None
        return otherwise if paid is None else paid, was_reset

    def take_reset(self) -> bool:
        """After a reset of the wrappers: whether it reached the env, as one after a lost life does not."""
        return self._was_reset and self.take()[1]

    def finish_game(self) -> None:
        """Plays on at random, until a reset will start a new game."""
        for _ in range(_LONGEST_GAME):
            _, _, terminated, truncated, _ = self._wrapped.step(self._wrapped.action_space.sample())
            if self.ended or truncated:
                return
            if terminated:
                self._wrapped.reset()

    def _call(self, name: str, *arguments: object, **keywords: object) -> Tree:
        if method := self._replaced[name]:
            return method(*arguments, **keywords)
        return getattr(type(self._env), name)(self._env, *arguments, **keywords)

    def _step(self, *arguments: object, **keywords: object) -> Tree:
        result = self._call("step", *arguments, **keywords)
        observation, reward, terminated, truncated, _ = returned_values(result, 5)
        if self._agents and not isinstance(reward, Mapping):  # of a Gymnasium env with Tuple spaces
            reward = np.broadcast_to(np.ravel(np.array(reward, float)), len(self._agents))
        elif self._agents:
            by_agent: Tree = as_mapping(reward)
            reward = np.array([np.ravel(by_agent.get(name, 0.0))[0] for name in self._agents], float)
        elif type(reward) is not float:
            reward = np.array(reward, float)
        self._paid = reward if self._paid is None else self._paid + reward
        goes_on = terminated is False and truncated is False  # the usual case, and faster than NumPy
        self.ended = not goes_on and bool(np.any(terminated) or np.any(truncated))
        self._note(observation)
        return result

    def _reset(self, *arguments: object, **keywords: object) -> Tree:
        result = self._call("reset", *arguments, **keywords)
        if not self._was_reset:
            self._paid_before_reset = self._paid
        self._paid = None
        self._was_reset = True
        self.ended = False
        self._note(returned_values(result, 2)[0])
        return result

    def _note(self, observation: Tree) -> None:
        if self.observations is not None:
            self.observations.append(copy.deepcopy(observation))


def inner_copies(env: object) -> list[Any]:
    """The single envs of a vector env that steps them in this process."""
    innermost = list(layers_of(env))[-1]
    return list(innermost.envs) if isinstance(innermost, vector.SyncVectorEnv) else []

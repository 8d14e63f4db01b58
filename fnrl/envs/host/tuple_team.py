"""A Gymnasium env whose Tuple spaces have a part for each agent, as lbforaging's and rware's do."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.envs.host.calling import returned_values
from fnrl.envs.layers import layers_of
from fnrl.errors import ConfigError


def has_tuple_spaces(env: object) -> bool:
    both = [getattr(env, f"{kind}_space", None) for kind in ("observation", "action")]
    are_tuples = isinstance(env, gymnasium.Env) and all(isinstance(space, spaces.Tuple) for space in both)
    return are_tuples and len({len(space) for space in both}) == 1  # type: ignore[arg-type]


class TupleTeam:
    """It as a PettingZoo parallel env. A reward or a flag is one for each agent, or one for all."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []
        # The env takes an action for every agent, also for one that has left.
        self._last_actions: dict[str, Tree] = {}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> spaces.Space:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None) -> tuple[dict[str, Tree], Any]:
        observations, info = returned_values(self.env.reset(seed=seed), 2)
        self.agents = list(self.possible_agents)
        return self._by_agent(observations, "observation"), self._with_masks(info)

    def step(self, actions: Mapping[str, Tree]) -> tuple[Any, ...]:
        self._last_actions |= actions
        result = self.env.step(tuple(self._last_actions[name] for name in self.possible_agents))
        observations, *columns, info = returned_values(result, 5)
        reward, terminated, truncated = (
            self._by_agent([column] * len(self.possible_agents) if np.ndim(column) == 0 else column, what)
            for column, what in zip(columns, ("reward", "`terminated`", "`truncated`"), strict=True)
        )
        self.agents = [name for name in self.agents if not (terminated[name] or truncated[name])]
        return (
            self._by_agent(observations, "observation"),
            reward,
            terminated,
            truncated,
            self._with_masks(info),
        )

    def state(self) -> Tree:
        return self._method("state")()

    def render(self) -> object:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _method(self, name: str) -> Any:
        methods = (getattr(layer, name, None) for layer in layers_of(self.env))
        if (method := next(filter(callable, methods), None)) is None:
            raise NotImplementedError(name)
        return method

    def _with_masks(self, info: Any) -> Any:
        """PettingZoo has each agent's mask in that agent's info."""
        if not isinstance(info, Mapping) or "action_mask" not in info:
            return info
        masks = self._by_agent(info["action_mask"], "`action_mask`")
        return {**info, **{name: {"action_mask": mask} for name, mask in masks.items()}}

    def _by_agent(self, values: Any, what: str) -> dict[str, Any]:
        if not hasattr(values, "__len__") or len(values) != len(self.possible_agents):
            raise ConfigError(
                f"the env's {what} should have an entry for each of its {len(self.possible_agents)} agents, "
                f"but is {repr(values)[:80]}"
            )
        return dict(zip(self.possible_agents, values, strict=True))

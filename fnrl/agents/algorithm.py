"""An algorithm as its file hands it on. `solo.py` and `teams/` make an `Agent` of any such record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from fnrl.agents.base import AgentState
from fnrl.agents.parts.assembly import ConfigT, InputShapes, Parts
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.noise import draw_action_noise
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.inputs import NetworkInputs
from fnrl.spaces.products import Actions


def _action_noise(parts: Parts[ConfigT], key: Key, rows: tuple[int, ...]) -> Tree:
    return draw_action_noise(parts.policy, parts.windows, key, rows)


@dataclass(frozen=True)
class Algorithm(Generic[ConfigT]):
    """One agent's parts, and the plain functions that take them as their first argument.

    init(parts, key, hyper) -> state
        The networks and their optimisers.
    update(parts, state, batch, noise, key) -> (state, metrics)
        One update, which the caller then counts in `state.updates`. Only dropout and a subset of
        the critics draw from `key`.
    target_action(parts, state, actor_inputs, noise) -> action
        The action at the next observation, which the other agents of a team need for their targets.
        It is `None` if the critic reads no action.
    draw_noise(parts, key, rows) -> noise
        The random numbers of one update, on a batch whose leading axes are `rows`.
    """

    parts: Parts[ConfigT]
    init: Callable[[Parts[ConfigT], Key, Hyper], AgentState]
    update: Callable[[Parts[ConfigT], AgentState, Batch, Tree, Key | None], tuple[AgentState, Metrics]]
    target_action: Callable[[Parts[ConfigT], AgentState, NetworkInputs, Array], Array] | None
    draw_noise: Callable[[Parts[ConfigT], Key, tuple[int, ...]], Tree] = _action_noise

    @property
    def reads_actions(self) -> bool:
        """Whether the critic is a Q function, and not a value function of the observation alone."""
        return self.target_action is not None


MakeAlgorithm = Callable[[Actions, InputShapes], Algorithm]

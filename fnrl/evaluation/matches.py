"""`fnrl eval --against`: one run's side of a game plays another run's other sides."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from fnrl.agents.agent import Agent
from fnrl.core.trees import select
from fnrl.core.types import Key, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Task, Team


def on_side(task: Task, prefix: str) -> np.ndarray:
    """For each agent, whether its name starts with `prefix`."""
    if not isinstance(task, Team):
        raise ConfigError("`--against` and `--side` need a team, but this run has one agent")
    chosen = np.array([str(name).startswith(prefix) for name in task.names])
    if chosen.all() or not chosen.any():
        raise ConfigError(
            f"`--side` should start the names of some agents but not of all. It is `{prefix}`, and they are "
            + ", ".join(map(str, task.names))
        )
    return chosen


def match(task: Task, ours: Agent, theirs: Agent, side: np.ndarray) -> Agent:
    """Its state and its carry are pairs. Both teams act, and each agent's action comes from its own."""
    assert isinstance(task, Team)

    def act(
        state: Tree, observation: Tree, carry: Tree, key: Key | None = None, **options: Tree
    ) -> tuple[Tree, Tree]:
        our_action, our_carry = ours.act(state[0], observation, carry[0], key, **options)
        their_action, their_carry = theirs.act(state[1], observation, carry[1], key, **options)
        is_ours = jnp.broadcast_to(side, observation.present.shape)
        groups = zip(task.groups, our_action, their_action, strict=True)
        return tuple(select(is_ours[..., group.members], *both) for group, *both in groups), (
            our_carry,
            their_carry,
        )

    def initial_carry(*batch: int, critics: bool = False) -> Tree:
        return ours.initial_carry(*batch), theirs.initial_carry(*batch)

    def reset_carry(carry: Tree, done: Tree) -> Tree:
        return ours.reset_carry(carry[0], done), theirs.reset_carry(carry[1], done)

    return replace(ours, act=act, reset_carry=reset_carry, initial_carry=initial_carry)

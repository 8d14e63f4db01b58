"""An agent as a user's program meets it: it takes each of the env's own steps, and no critic's key."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from fnrl.agents.agent import Agent
from fnrl.core.trees import select
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.spaces.frames import first_stack, pushed
from fnrl.spaces.tasks import Solo, Task


def deployed(task: Task, agent: Agent, action_repeat: int = 1) -> tuple[Task, Agent]:
    if not isinstance(task, Solo):
        return task, agent
    seen = Solo(task.unstacked.actor_observations.space, task.actions.space, masks=task.has_masks)
    agent = agent if task.frame_stack == 1 else _stacking_frames(agent, task)
    return seen, agent if action_repeat == 1 else _repeating_actions(agent, task, action_repeat)


def _repeating_actions(agent: Agent, task: Solo, count: int) -> Agent:
    """It chooses on every `count`-th step, from the sum of the rewards since its last choice."""

    def initial_carry(*batch: int, critics: bool = False) -> Tree:
        held = jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape, float_dtype()), task.example_action)
        zero = jnp.zeros(batch, float_dtype())
        return {
            "repeat": {"action": held, "left": zero, "reward": zero},
            "agent": agent.initial_carry(*batch),
        }

    def act(
        state: Tree,
        observation: Tree,
        carry: Tree,
        key: Key | None = None,
        *,
        reward: Tree = None,
        random: Tree = False,
    ) -> tuple[Tree, Tree]:
        repeat, before = carry["repeat"], carry.get("agent", {})
        chooses = jnp.asarray(repeat["left"]) <= 0
        total = None if reward is None else repeat["reward"] + reward
        fresh, after = agent.act(state, observation, before, key, reward=total, random=random)
        action = select(
            chooses,
            fresh,
            jax.tree.map(lambda held, like: jnp.asarray(held).astype(like.dtype), repeat["action"], fresh),
        )
        repeat = {
            "action": jax.tree.map(lambda leaf: leaf.astype(float_dtype()), action),
            "left": jnp.where(chooses, count, repeat["left"]) - 1,
            "reward": jnp.where(chooses, 0, repeat["reward"] if total is None else total),
        }
        return action, carry | {"repeat": repeat} | (
            {"agent": select(chooses, after, before)} if before else {}
        )

    return replace(agent, act=act, initial_carry=initial_carry)


def _stacking_frames(agent: Agent, task: Solo) -> Agent:
    """Its carry holds the stack. Like every carry that is exported, it starts at zero and is all floats."""
    example = task.actor_observations.example

    def initial_carry(*batch: int, critics: bool = False) -> Tree:
        frames = jax.tree.map(lambda stack: jnp.zeros(batch + stack.shape, float_dtype()), example)
        started = jnp.zeros(batch, float_dtype())
        return {"frames": frames, "started": started, "agent": agent.initial_carry(*batch)}

    def act(
        state: Tree, observation: Tree, carry: Tree, key: Key | None = None, **options: Tree
    ) -> tuple[Tree, Tree]:
        started = jnp.asarray(carry["started"])
        frame = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(float_dtype()), observation)
        frames = select(
            started > 0,
            pushed(carry["frames"], frame, jnp, started.ndim),
            first_stack(frame, task.frame_stack, jnp, started.ndim),
        )
        stack = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), frames, example)
        action, own = agent.act(state, stack, carry.get("agent", {}), key, **options)
        return action, carry | {"frames": frames, "started": jnp.maximum(started, 1), "agent": own}

    return replace(agent, act=act, initial_carry=initial_carry)

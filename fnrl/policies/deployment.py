"""An agent as a user's program meets it: it takes single frames, and no key that only critics see."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from fnrl.agents.base import Agent
from fnrl.core.trees import select
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.spaces.frames import first_stack, pushed
from fnrl.spaces.tasks import Solo, Task


def deployed(task: Task, agent: Agent) -> tuple[Task, Agent]:
    if not isinstance(task, Solo):
        return task, agent
    seen = Solo(task.unstacked.actor_observations.space, task.actions.space, masks=task.has_masks)
    return seen, agent if task.frame_stack == 1 else _stacking_frames(agent, task)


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

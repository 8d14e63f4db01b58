"""Hindsight experience replay (Andrychowicz et al., 2017), for Gymnasium's goal convention.

A sampled row gets a goal that its episode reached: the achieved goal after some step j. For step t of T,
`future` draws j from t to T - 1, `episode` from 0 to T - 1, and `final` takes T - 1. An episode that is still
going on counts as far as it has come. The rows of a window that share an episode share their new goal g':

    reward     = stored reward - compute_reward(achieved, g) + compute_reward(achieved, g')
    terminated = compute_terminated(achieved, g'), or the stored flag if the old goal g does not explain it

So what does not depend on the goal, such as a crash and its penalty, stays as it was. Where a step
changed the goal, either goal may be the one that it paid for, and the reward is `compute_reward` alone.

An env without `compute_terminated` shows whether success ends an episode: it does if some final step has paid
more than every step that went on. A reward above all of those then ends a relabelled row too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import select
from fnrl.core.types import Array, Key, Transition, Tree, float_dtype
from fnrl.replay.places import Filling

# (achieved, desired, info) -> (reward, terminated, judged), for any leading axes. `terminated` is `None` if
# the env does not say. `judged` is false if its function raised.
JudgeGoals = Callable[[Array, Array, Tree], tuple[Array, Array | None, Array]]


class Endings(NamedTuple):
    """The highest reward so far of a step that terminated, and of one that did not."""

    terminal: Tree = np.float32(-np.inf)
    other: Tree = np.float32(-np.inf)

    def having_seen(self, steps: Transition) -> "Endings":
        reward = jnp.asarray(steps.reward, jnp.float32)
        reward = reward if steps.valid is None else jnp.where(steps.valid, reward, -jnp.inf)
        terminal, other = (
            jnp.where(steps.terminated == flag, reward, -jnp.inf).max() for flag in (True, False)
        )
        return Endings(jnp.maximum(self.terminal, terminal), jnp.maximum(self.other, other))

    def end(self, reward: Array) -> Array:
        return (self.terminal > self.other) & (reward - 1e-5 * (1 + abs(reward)) > self.other)


def last_of_episode(filling: Filling, steps: Array, env: Array, age: Array) -> Array:
    """The age of the newest row of each row's episode, by bisection. `steps` count from episodes' starts.

    A row that is k later belongs to the same episode exactly if its step is k higher.
    """
    step = filling.read(steps, env, age)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        inside, newest = bounds
        middle = (inside + newest + 1) // 2
        same = filling.read(steps, env, middle) == step + middle - age
        return jnp.where(same, middle, inside), jnp.where(same, newest, middle - 1)

    bounds = (age, jnp.maximum(filling.size - 1, age))
    return jax.lax.fori_loop(0, filling.length.bit_length(), halve, bounds)[0]


@dataclass(frozen=True)
class Hindsight:
    strategy: Literal["future", "final", "episode"]
    fraction: float
    judge: JudgeGoals

    def goal_ages(self, filling: Filling, steps: Array, env: Array, age: Array, key: Key) -> Array:
        """For each sampled row, `[B]` or `[window, B]`, the row whose achieved goal it gets."""
        last = last_of_episode(filling, steps, env, age)
        if self.strategy == "final":
            return last
        first = jnp.maximum(age - filling.read(steps, env, age), 0)
        if self.strategy == "future":  # of the episode's first row in the window
            first = jnp.maximum(first, age if age.ndim == 1 else age[0])
        share = jax.random.uniform(key, env.shape, float_dtype())
        return jnp.minimum(first + (share * (last - first + 1)).astype(age.dtype), last)

    def relabel(self, rows: Transition, goal: Array, endings: Endings) -> Transition:
        """Gives `goal` to the share of the batch that is relabelled."""
        batch_size = rows.reward.shape[-1]
        # Evenly spread, because a prioritised batch is in the order of the ring.
        so_far = jnp.floor(jnp.arange(batch_size + 1) * self.fraction + 1e-4)
        chosen = jnp.broadcast_to(jnp.diff(so_far) > 0, rows.reward.shape)
        achieved = rows.next_observation["achieved_goal"]
        old_goal = rows.observation["desired_goal"]
        goal = goal.astype(old_goal.dtype)
        info = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), rows.info)
        rewards, ends, judged = self.judge(jnp.stack([achieved, achieved]), jnp.stack([old_goal, goal]), info)
        moved = (old_goal != rows.next_observation["desired_goal"]).reshape(*chosen.shape, -1).any(-1)
        reward = jnp.where(moved, rewards[1], rows.reward - rewards[0] + rewards[1])
        if ends is None:
            ends = endings.end(jnp.stack([rows.reward, reward]))

        terminated = ends[1] | (rows.terminated & ~ends[0])
        relabelled = rows._replace(
            observation=rows.observation | {"desired_goal": goal},
            next_observation=rows.next_observation | {"desired_goal": goal},
            reward=reward,
            terminated=terminated,
            # An episode that reached its old goal still stops there.
            truncated=rows.truncated | (rows.terminated & ~terminated),
        )
        return select(chosen & judged[1], relabelled, rows)

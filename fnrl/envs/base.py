"""What both kinds of env have in common."""

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.actions import unbounded_from
from fnrl.spaces.observations import map_parts, map_space
from fnrl.spaces.tasks import Task

TRAINING, EVALUATION, HELD_OUT, RECORDED = range(4)
Bounds = tuple[float, float]


class Outcome(NamedTuple):
    """What one step gave. `observation` is the one to act on next: a new episode's when `over`.

    `info` is `[1 + len(info_keys)]`: success, then each key, not finite where the env gave none. It counts
    at a score's end. `diverged` says that the episode ended because its simulation met NaN.
    `valid` is false for a step that a vector env spent on a reset, and `None` for an env that has none.

    Learning uses `reward`, and the episodes that `over` ends. Scores add up `own_reward`, which the env paid
    beneath its wrappers, until `game_over`, which a lost life is not. Each is `None` where it cannot differ.
    `kept_info` holds the entries of the env's `info` that are stored with the transition, by their keys.
    `unfit` says that a JAX env's observation had values that its space's dtype cannot hold.
    `was_cut_short` says that `env.stagger` ended the episode, whose return is then no score.
    """

    next_observation: Tree
    reward: Tree
    terminated: Tree
    truncated: Tree
    over: Tree
    observation: Tree
    info: Tree
    diverged: Tree
    valid: Tree = None
    own_reward: Tree = None
    game_over: Tree = None
    kept_info: Tree = None
    unfit: Tree = None
    was_cut_short: Tree = None

    @property
    def scored_reward(self) -> Tree:
        return self.reward if self.own_reward is None else self.own_reward

    @property
    def ends_score(self) -> Tree:
        return self.over if self.game_over is None else self.game_over

    @property
    def gives_score(self) -> Tree:
        return self.ends_score if self.was_cut_short is None else self.ends_score & ~self.was_cut_short


def cut_short(outcomes: Outcome, due: Tree) -> Outcome:
    """Truncates the episodes of the parallel envs that are `due`, unless they end here anyway."""
    cut = due & ~outcomes.over
    is_team = outcomes.truncated.ndim > 1
    truncated = cut[:, None] & outcomes.next_observation.present if is_team else cut
    return outcomes._replace(
        truncated=outcomes.truncated | truncated, over=outcomes.over | cut, was_cut_short=cut
    )


class SteppedEnv(Protocol):
    """One copy that Python steps. It never resets by itself."""

    @property
    def task(self) -> Task: ...
    @property
    def example(self) -> Outcome:
        """The shapes and dtypes of what `step` returns."""

    def reset(self, seed: int) -> Tree:
        """Starts a new game."""

    def next_episode(self, seed: int) -> tuple[Tree, bool]:
        """After an episode's end: the next one's first observation, and whether that starts a new game."""

    def step(self, action: Tree) -> Outcome: ...


class Copies(Protocol):
    """Several copies that evaluation plays at once. Every array has a leading axis of `count`."""

    @property
    def task(self) -> Task: ...
    @property
    def count(self) -> int: ...

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        """Starts an episode in at least the first `len(seeds)` copies."""

    def step_all(self, actions: Tree, playing: np.ndarray) -> Outcome:
        """Only the rows of the copies that are `playing` have a meaning."""


def example_outcome(task: Task, info_count: int) -> Outcome:
    """One copy's shapes and dtypes. `info_count` is the number of `info_keys`, without success."""
    flags = np.zeros(task.reward_shape, bool)
    return Outcome(
        next_observation=task.example_observation,
        reward=np.zeros(task.reward_shape, float_dtype()),
        terminated=flags,
        truncated=flags,
        over=np.zeros((), bool),
        observation=task.example_observation,
        info=np.full(1 + info_count, np.nan, float_dtype()),
        diverged=np.zeros((), bool),
    )


def episode_seed(seed: int, purpose: int, copy: int, episode: int) -> int:
    """A 31-bit seed. Its remainder by 4 is the purpose, so training never meets an evaluation episode."""
    drawn = np.random.SeedSequence(seed, spawn_key=(purpose, copy, episode)).generate_state(1)[0]
    return int(drawn) >> 3 << 2 | purpose


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """An env that seeds or draws from them would otherwise change the episodes of other copies."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch = sys.modules.get("torch")
    cards = range(torch.cuda.device_count()) if torch and torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(cards) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def check_bounds_apply(space: spaces.Space, bounds: Bounds) -> None:
    """`env.action_bounds` must not pass for a safety limit where it would do nothing."""
    boxes: list[spaces.Space] = []
    map_parts(boxes.append, space)
    limits = [limit for box in boxes if isinstance(box, spaces.Box) for limit in (box.low, box.high)]
    exceeded = any((limit < bounds[0]).any() or (limit > bounds[1]).any() for limit in limits)
    if exceeded and bounded(space, bounds) == space:
        raise ConfigError(
            f"`env.action_bounds` only bounds actions that have none, and would not narrow {space}. "
            "Remove it, and to narrow the actions, give a wrapper that range as its `action_space`."
        )


def bounded(space: spaces.Space, bounds: Bounds | None) -> spaces.Space:
    """`space` with `bounds` on its unbounded dimensions."""
    if bounds is not None and isinstance(space, spaces.Dict | spaces.Tuple):
        return map_space(lambda part: bounded(part, bounds), space)
    if bounds is None or not isinstance(space, spaces.Box) or space.low.dtype.kind == "b":
        return space
    if space.low.dtype.kind != "f":
        bounds = (np.ceil(bounds[0]), np.floor(bounds[1]))
    limit = unbounded_from(space)
    low = np.where(space.low.astype(float) <= -limit, np.minimum(bounds[0], space.high), space.low)
    high = np.where(space.high.astype(float) >= limit, np.maximum(bounds[1], low), space.high)
    dtype = space.low.dtype
    return spaces.Box(low.astype(dtype), high.astype(dtype), space.shape, dtype.type)

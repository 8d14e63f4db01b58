"""`fnrl.record`: a trained policy's play, as a Minari dataset."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.sources import load_config
from fnrl.core.types import Tree
from fnrl.envs.base import RECORDED, SteppedEnv, episode_seed
from fnrl.envs.jax.adapter import PackedJaxEnv, SteppedJaxEnv
from fnrl.envs.make import make_env
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.policies.trust import check_trust
from fnrl.settings.user_code import working_directory_importable
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Factor, map_factors
from fnrl.spaces.tasks import Solo, check_same_spaces
from fnrl.storage.datasets import Episode, write_dataset
from fnrl.storage.folder import read_summary
from fnrl.storage.policy_file import find_policy


def _with_noise(
    task: Solo, action: Tree, observation: Tree, noise: float, generator: np.random.Generator
) -> Tree:
    def noisy(factor: Factor, own: np.ndarray, at_random: np.ndarray) -> np.ndarray:
        if isinstance(factor, DiscreteActions):
            return at_random if generator.random() < noise else np.array(own, np.int32)
        offset = noise * factor.radius * generator.standard_normal(factor.size)
        return factor.to_env(own + offset.reshape(np.shape(own))).astype(factor.example.dtype)

    return map_factors(noisy, task.actions, action, random_action(task, generator, observation))


def _play(env: SteppedEnv, policy: Policy, seed: int, noise: float, max_steps: int) -> Episode:
    assert isinstance(env.task, Solo)
    generator = np.random.default_rng(seed)
    observations = [env.reset(seed)]
    carry = policy.initial_carry()
    reward = 0.0
    steps = []
    for step in range(1, max_steps + 1):
        action, carry = policy.act(observations[-1], carry, reward=reward)
        action = _with_noise(env.task, action, observations[-1], noise, generator)
        outcome = env.step(action)
        reward = float(outcome.reward)
        observations.append(outcome.next_observation)
        steps.append(
            (
                env.task.unpack(action),
                reward,
                bool(outcome.terminated),
                bool(outcome.truncated) or step == max_steps,
            )
        )
        if outcome.over:
            break
    columns = (observations, *zip(*steps, strict=True))
    return Episode(*(jax.tree.map(lambda *each: np.stack(each), *column) for column in columns))


@working_directory_importable()
def record(
    folder: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int,
    out: str | os.PathLike[str],
    noise: float = 0.0,
    seed: int | None = None,
    best: bool = False,
    trust: bool = True,
) -> list[float]:
    """Write `episodes` of a run's policy into the folder `out`, for `replay.data`. Returns their returns.

    It plays the env that it was trained on, in episodes that neither training nor evaluation has seen.
    `noise` is the standard deviation of what is added to a Box action, whose range counts as [-1, 1], or the
    chance of a random Discrete one. The other arguments are those of `evaluate`.
    """
    folder = Path(folder).expanduser()
    read_summary(folder)  # refuses any other folder
    if episodes < 1:
        raise ConfigError(f"the number of episodes should be at least 1, but is {episodes}")
    if not 0 <= noise < math.inf:
        raise ConfigError(f"the noise should be at least 0, but is {noise}")
    for key in overrides or {}:
        if not key.startswith("env.") and key != "eval.max_steps":
            raise ConfigError(
                f"`{key}` cannot be changed for recording: only `env` keys can, and `eval.max_steps`"
            )
    config = load_config(folder / "config.yaml", overrides)
    check_trust(folder, config, overrides or {}, trust)
    seed, _ = find_policy(folder, seed, best)
    policy = load_policy(folder, seed=seed, best=best, trust=trust)
    if not isinstance(policy._task, Solo):
        raise ConfigError("a dataset holds the play of one agent, but this run has a team")

    returns = []
    # The policy stacks frames by itself, and so does replay.
    with contextlib.closing(make_env(config.env.model_copy(update={"frame_stack": 1}))) as env:
        assert isinstance(env.task, Solo)
        check_same_spaces(policy._task, env.task)
        stepped = SteppedJaxEnv(env) if isinstance(env, PackedJaxEnv) else env

        def played() -> Iterator[Episode]:
            for number in range(episodes):
                start = episode_seed(seed, RECORDED, 0, number)
                episode = _play(stepped, policy, start, noise, config.eval.max_steps)
                returns.append(float(episode.rewards.sum()))
                yield episode

        description = f"Played by fnrl's {config.agent.name} of seed {seed}, with noise {noise:g}."
        write_dataset(Path(out).expanduser(), env.task, played(), description)
    return returns

"""`fnrl.record`: a trained policy's play, as a Minari dataset."""

import contextlib
import math
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.schema import CHEAP_ENVS_AT_ONCE
from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import RECORDED, SteppedEnv, episode_seed
from fnrl.envs.host.known_wrappers import without_videos
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import Env, make_env
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError, TrainingError
from fnrl.evaluation.envs import beside_stored_run
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.policies.trust import env_code, require_trust, still_named
from fnrl.settings.user_code import working_directory_importable
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Factor, map_factors
from fnrl.spaces.tasks import Solo, check_same_spaces
from fnrl.storage.datasets import Episode, write_dataset
from fnrl.storage.folder import read_summary
from fnrl.storage.policy_file import find_policy
from fnrl.storage.record import read_record, stored_config


def _with_noise(
    task: Solo, action: Tree, observation: Tree, noise: float, generator: np.random.Generator
) -> Tree:
    def noisy(factor: Factor, own: np.ndarray, at_random: np.ndarray) -> np.ndarray:
        if isinstance(factor, DiscreteActions):
            return at_random if generator.random() < noise else np.array(own, np.int32)
        offset = noise * factor.radius * generator.standard_normal(factor.size)
        return factor.to_env(own + offset.reshape(np.shape(own))).astype(factor.example.dtype)

    return map_factors(noisy, task.actions, action, random_action(task, generator, observation))


def _is_finite(tree: Tree) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


# It yields each observation and reward, and is sent the action. It returns the episode as an agent learns
# from it, and the return that the env itself paid.
_Game = Generator[tuple[Tree, float], Tree, tuple[Episode, float]]


def _game(env: SteppedEnv, seed: int, noise: float, max_steps: int) -> _Game:
    assert isinstance(env.task, Solo)
    generator = np.random.default_rng(seed)
    observations = [env.reset(seed)]
    reward = 0.0
    steps = []
    total = 0.0
    for step in range(1, max_steps + 1):
        action = yield observations[-1], reward
        action = _with_noise(env.task, action, observations[-1], noise, generator) if noise else action
        outcome = env.step(action)
        reward = float(outcome.reward)
        total += float(outcome.scored_reward)
        played = (observations[-1], outcome.next_observation, reward, action)
        if not _is_finite(played if step == 1 else played[1:]):
            names = ("observation", "observation", "reward", "action")
            name = next(name for name, own in zip(names, played, strict=True) if not _is_finite(own))
            raise TrainingError(
                f"NaN or infinity in the {name} at step {step} of an episode. Nothing is kept."
            )
        observations.append(outcome.next_observation)
        steps.append((action, reward, bool(outcome.terminated), bool(outcome.truncated) or step == max_steps))
        if outcome.over:
            break
    columns = (observations, *zip(*steps, strict=True))
    episode = Episode(*(jax.tree.map(lambda *each: np.array(each), *column) for column in columns))
    return episode._replace(actions=env.task.unpack(episode.actions)), total


def _side_by_side(policy: Policy, games: Sequence[_Game]) -> list[tuple[Episode, float]]:
    """One call of the policy answers all the games. One that has ended goes on showing its last step."""
    shown = [next(game) for game in games]
    carry = policy.initial_carry(len(games))
    ended: dict[int, tuple[Episode, float]] = {}
    while playing := [index for index in range(len(games)) if index not in ended]:
        observations, rewards = zip(*shown, strict=True)
        batch = jax.tree.map(lambda *each: np.array(each), *observations)
        actions, carry = policy.act_batch(batch, carry, reward=rewards)
        for index in playing:
            policy._refuse_empty_masks(observations[index])
            try:
                shown[index] = games[index].send(take(actions, index))
            except StopIteration as end:
                ended[index] = end.value
    return [ended[index] for index in range(len(games))]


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
    trust: bool | None = None,
) -> list[float]:
    """Write a policy's play as a Minari dataset, for `replay.data`.

    It plays the env that it was trained on, in episodes that neither training nor evaluation has seen.

    Args:
        folder: A run folder.
        overrides: Other values of the `env` keys.
        episodes: How many to play.
        out: A new folder for the dataset.
        noise: The standard deviation of what is added to a Box action, whose range counts as [-1, 1], or the
            chance of a random Discrete one.
        seed: Which of the folder's runs plays. By default it is the first that did not fail.
        best: Play the best evaluated policy, and not the final one.
        trust: Whether to call code that the folder names. It is needed unless you trained the run.

    Returns:
        Each episode's return.

    Examples:
        >>> len(fnrl.record("runs/sac", episodes=2, noise=0.1, out="data/pendulum"))
        2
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
    config = stored_config(folder, {**(overrides or {}), "eval.env": {}, "eval.on_training_env": False})
    require_trust(
        still_named(env_code(stored_config(folder)), env_code(config), overrides or {}), folder, trust
    )
    seed, _ = find_policy(folder, seed, best)
    policy = load_policy(folder, seed=seed, best=best, trust=trust)
    if not isinstance(policy._task, Solo):
        raise ConfigError("a dataset holds the play of one agent, but this run has a team")

    returns = []
    policy = Policy(
        *policy._trained, policy.params
    )  # the env repeats actions, and a step of the data lasts them all
    # The policy stacks frames by itself, and so does the replay buffer.
    settings = config.env.model_copy(update={"frame_stack": 1})
    beside_run = beside_stored_run(folder, settings)
    with contextlib.ExitStack() as closing:

        def make() -> Env:
            with beside_run():
                made = make_env(settings, seed=RECORDED << 32, precision=config.network.precision)
            closing.callback(beside_run()(made.close))
            without_videos(made.env)
            return made

        env = make()
        assert isinstance(env.task, Solo)
        check_same_spaces(policy._task, env.task)
        is_cheap = settings.is_gymnasiums_own and not env.task.observations.image_count
        envs = [env, *(make() for _ in range(1, min(episodes, CHEAP_ENVS_AT_ONCE) if is_cheap else 1))]
        stepped = [SteppedJaxEnv(each) if isinstance(each, PackedJaxEnv) else each for each in envs]
        max_steps = config.eval.step_cap(env.time_limit)
        has_a_limit = "eval.max_steps" in config.given or env.time_limit

        def played() -> Iterator[Episode]:
            for first in range(0, episodes, len(envs)):
                games = [
                    _game(each, episode_seed(seed, RECORDED, 0, number), noise, max_steps)
                    for each, number in zip(stepped, range(first, episodes), strict=False)
                ]
                with beside_run():
                    results = _side_by_side(policy, games)
                for episode, total in results:
                    if len(episode.rewards) == max_steps and not has_a_limit:
                        raise ConfigError(
                            f"an episode had not ended after {max_steps:,} steps. Set `eval.max_steps` to "
                            "the length at which it should be cut."
                        )
                    returns.append(total)
                    yield episode

        record = read_record(folder)
        is_trainings = record and not any(key.startswith("env.") for key in overrides or {})
        trace = record.env.trace if record and is_trainings else None
        origin = {"id": settings.id, "action_repeat": settings.action_repeat, "trace": trace}
        description = f"Played by fnrl's {config.agent.name} of seed {seed}, with noise {noise:g}."
        write_dataset(Path(out).expanduser(), env.task, played(), description, origin)
    return returns

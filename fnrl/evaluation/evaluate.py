"""`fnrl.evaluate`: scores a run folder's stored policies."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.schema import Config
from fnrl.config.sources import load_config
from fnrl.envs.base import EVALUATION, HELD_OUT
from fnrl.errors import ConfigError, TrainingError
from fnrl.evaluation.envs import beside_stored_run, evaluation_envs
from fnrl.evaluation.evaluator import Evaluator, Score, check_episodes
from fnrl.evaluation.matches import match, on_side
from fnrl.evaluation.video import record_episode, video_file
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.policies.trust import env_code, require_trust, still_named
from fnrl.settings.user_code import working_directory_importable
from fnrl.spaces.tasks import check_same_spaces
from fnrl.storage.folder import read_summary
from fnrl.storage.policy_file import failed_seeds, find_policy, read_description, saved_seeds
from fnrl.storage.record import stored_config

log = logging.getLogger("fnrl")


def check_overrides(overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        if not key.startswith(("env.", "eval.")) and key != "log.info":
            raise ConfigError(
                f"`{key}` cannot be changed for evaluation: only `env` and `eval` keys can, and `log.info`"
            )


def _evaluation_config(folder: Path, overrides: Mapping[str, Any]) -> Config:
    """Its `env` is the one to play on: the run's, then `eval.env`, then the caller's `env` keys."""
    check_overrides(overrides)
    of_env = {key: value for key, value in overrides.items() if key.startswith("env.")}
    others = {key: value for key, value in overrides.items() if key not in of_env}
    run = stored_config(
        folder, {"eval.on_training_env": False, **others} if "eval.env" in "".join(others) else others
    )
    # An env other than training's may allow only one live copy.
    copies = 1 if of_env else run.evaluation_copies()
    env = dict(run.eval_env) | {"count": copies, "workers": 0}
    whole = stored_config(
        folder, {**others, "eval.on_training_env": False, "eval.env": {}, "eval.envs": {}}
    ).stored()
    del whole["defaults"]
    return load_config(whole | {"env": env}, of_env)


def _opponents(folder: Path, seeds: Sequence[int], trust: bool | None) -> dict[int, Policy]:
    read_summary(folder)
    offered = set(saved_seeds(folder)) - set(failed_seeds(folder))
    return {seed: load_policy(folder, seed=seed if seed in offered else None, trust=trust) for seed in seeds}


@working_directory_importable()
def evaluate(
    folder: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    best: bool = False,
    video: str | os.PathLike[str] | None = None,
    trust: bool | None = None,
    against: str | os.PathLike[str] | None = None,
    side: str | None = None,
) -> dict[str, Any]:
    """Play a run folder's final policies on the env that its config names.

    Args:
        folder: A run folder.
        overrides: Other values of the `env` and `eval` keys, and of `log.info`.
        episodes: How many to play with each seed. By default it is `eval.episodes`.
        seed: Which of the folder's runs to play. By default all are played.
        best: Play the best evaluated policy, on other episodes than those that picked it.
        video: An .mp4 or .gif file for the first seed's first episode.
        trust: Whether to call code that the folder names. It is needed unless you trained the run.
        against: A run folder that plays the other sides of a game. Each seed meets its final policy of the
            same seed, or else its first.
        side: With `against`, how the names of this folder's agents start. The return is theirs.

    Returns:
        What `fnrl eval --json` prints: the mean `return`, each episode's `returns`, and each seed's `runs`.

    Examples:
        >>> scores = fnrl.evaluate("runs/sac", {"env.kwargs.g": 12.0}, episodes=3)
        >>> len(scores["returns"])
        3
    """
    folder = Path(folder).expanduser()
    summary = read_summary(folder)  # refuses any other folder
    config = _evaluation_config(folder, overrides or {})
    require_trust(
        still_named(env_code(stored_config(folder)), env_code(config), overrides or {}), folder, trust
    )

    episodes = (config.eval.episodes or 10) if episodes is None else episodes
    if episodes < 1:
        raise ConfigError(f"the number of episodes should be at least 1, but is {episodes}")
    check_episodes(episodes)
    first, first_file = find_policy(folder, seed, best)
    step = read_description(first_file)["step"]
    failed = failed_seeds(folder)
    seeds = [each for each in saved_seeds(folder, best) if each not in failed] if seed is None else []
    policies = {each: load_policy(folder, seed=each, best=best, trust=trust) for each in seeds or [first]}
    example_seed, example = next(iter(policies.items()))
    was_picked = best or summary["status"] == "stopped" or (summary["record"] or {}).get("in_sweep")
    purpose = HELD_OUT if was_picked else EVALUATION
    task, agent = example._trained
    params = {each: policy.params for each, policy in policies.items()}
    counted: np.ndarray | slice = slice(None)
    if (against is None) != (side is None):
        raise ConfigError(
            "`--against` and `--side` go together: one names the other run, and one this run's agents"
        )
    if against is not None and side is not None:
        counted = on_side(task, side)
        opponents = _opponents(Path(against).expanduser(), list(params), trust)
        their_task, their_agent = opponents[example_seed]._trained
        check_same_spaces(task, their_task, str(against))
        agent = match(task, agent, their_agent, counted)
        params = {each: (own, opponents[each].params) for each, own in params.items()}

    beside_run = beside_stored_run(folder, config.env)
    if video is not None:  # with an env of its own, closed before the next: there may be only one live copy
        with video_file(Path(video)) as file, beside_run():
            record_episode(config, task, agent, params[example_seed], example_seed, purpose, file)
    has_own_wrappers = config.env.wrappers != stored_config(folder).env.wrappers
    with (
        beside_run(),
        evaluation_envs(config, task, episodes, purpose, has_own_wrappers) as (copies, max_steps),
    ):
        evaluator = Evaluator(
            agent,
            max_steps,
            config.log.info,
            summed=config.log.info_sums,
            deterministic=config.train.deterministic_kernels,
        )
        scores = {each: evaluator.score(copies, own, each, episodes, purpose) for each, own in params.items()}
    is_same_env = not {"env.id", "env.factory"} & (overrides or {}).keys()
    reports_success = is_same_env and summary.get("reports_success", False)
    scores = {
        each: own._replace(side=counted, reports_success=reports_success) for each, own in scores.items()
    }

    errors = {each: score.error for each, score in scores.items() if score.error}
    if len(errors) == len(scores):
        raise TrainingError(f"{errors[example_seed]} of seed {example_seed}")
    for each, error in errors.items():
        log.warning("Seed %s failed: %s.", each, error)
    scores = {each: score for each, score in scores.items() if each not in errors}
    if capped := sum(score.capped for score in scores.values()):
        log.warning("%s episode(s) were stopped at `eval.max_steps`, %s.", capped, max_steps)
    return _result(scores) | {
        "failed_seeds": sorted({*failed, *errors}),
        "step": step,
        "status": summary["status"],
    }


def _info_of(score: Score) -> dict[str, Any]:
    means = score.info
    result: dict[str, Any] = {"success": means.pop("success")} if "success" in means else {}
    for name, mean in means.items():
        kind, _, key = name.partition("/")
        result.setdefault(kind, {})[key] = mean
    return result


def _result(scores: Mapping[int, Score]) -> dict[str, Any]:
    each = list(scores.values())
    together = each[0]._replace(
        episodes=jax.tree.map(lambda *fields: np.concatenate(fields), *(score.episodes for score in each))
    )
    result: dict[str, Any] = {
        "return": together.mean,
        "returns": together.returns[:, together.side].mean(1).tolist(),
        "capped_episodes": together.capped,
    }
    if together.names:
        result["agent_returns"] = together.by_agent
    if together.by_side:
        result["side_returns"] = together.by_side
    known = "success" in together.info
    runs = [
        {"seed": seed, "return": score.mean, **_info_of(score._replace(reports_success=known))}
        for seed, score in scores.items()
    ]
    return result | _info_of(together) | {"runs": runs}

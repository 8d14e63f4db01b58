"""`fnrl.train` and `fnrl.evaluate`."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.config.sources import Source, default_out, load_config
from fnrl.envs.base import EVALUATION, HELD_OUT
from fnrl.envs.make import make_env
from fnrl.errors import ConfigError
from fnrl.runs.evaluation import Evaluator
from fnrl.runs.memory import check_episodes
from fnrl.runs.plan import Plan
from fnrl.runs.policy import Policy, check_same_spaces, load_policy
from fnrl.runs.reporting import Callback
from fnrl.runs.session import train_folders
from fnrl.runs.video import record_episode
from fnrl.runs.writer import RunWriter
from fnrl.storage.folder import read_summary
from fnrl.storage.policy_file import failed_seeds, find_policy, saved_seeds

log = logging.getLogger("fnrl")


@dataclass(frozen=True)
class Result:
    """A run folder, and the content of its summary.json."""

    out: Path
    summary: dict[str, Any]

    @property
    def returns(self) -> dict[int, float | None]:
        """Each seed's final return; `None` if it failed or was not evaluated."""
        return {run["seed"]: run["return"] for run in self.summary["runs"]}

    def policy(self, *, seed: int | None = None, best: bool = False) -> Policy:
        return load_policy(self.out, seed=seed, best=best, trust=True)


def train(
    config: Source,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Result:
    """Train from a preset's name, a YAML file or a dict. Called again with the same `out`, it resumes.

    `overrides` has dotted keys, such as `{"train.steps": 5_000}`. Each callback gets a `Report` for
    every row of metrics.jsonl, and stops the run by returning `True`.
    """
    resolved = load_config(config, overrides)
    path = default_out(config, overrides) if out is None else Path(out).expanduser()
    plan = Plan(resolved)
    with contextlib.closing(plan.env), contextlib.closing(RunWriter(path, resolved)) as writer:
        if writer.finished:
            log.info("%s is finished. A larger `train.steps` extends it.", path)
        else:
            train_folders(plan, [writer], callbacks, progress)
    return Result(path, read_summary(path))


def evaluate(
    folder: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    best: bool = False,
    video: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Play a run folder's final policies on the env that its config names, and return the scores.

    `overrides` may change `env` and `eval` keys. `seed` picks one run; by default all are played.
    The best policy plays other episodes than those that it was chosen on.
    `video` is an .mp4 or .gif file for the first seed's first episode.
    """
    folder, overrides = Path(folder).expanduser(), dict(overrides or {})
    read_summary(folder)  # refuses any other folder
    for key in overrides:
        if not key.startswith(("env.", "eval.")):
            raise ConfigError(f"`{key}` cannot be changed for evaluation: only `env` and `eval` keys can")
    config = load_config(folder / "config.yaml", overrides)
    episodes = (config.eval.episodes or 10) if episodes is None else episodes
    if episodes < 1:
        raise ConfigError(f"the number of episodes should be at least 1, but is {episodes}")
    check_episodes(episodes)
    first = find_policy(folder, seed, best)[0]
    failed = failed_seeds(folder)
    seeds = [each for each in saved_seeds(folder, best) if each not in failed] if seed is None else []
    policies = {each: load_policy(folder, seed=each, best=best, trust=True) for each in seeds or [first]}
    example = next(iter(policies.values()))
    with contextlib.closing(make_env(config.env, config.needs_env_state)) as env:
        check_same_spaces(example._task, env.task)
        evaluator = Evaluator(env, example._agent, config.eval.max_steps)
        purpose = HELD_OUT if best else EVALUATION
        if video is not None:
            record_episode(config, example, next(iter(policies)), purpose, Path(video))
        scores = {
            each: evaluator.score(policy.params, each, episodes, purpose) for each, policy in policies.items()
        }
    returns = np.concatenate([score.returns for score in scores.values()])
    if capped := sum(score.capped for score in scores.values()):
        log.warning("%s episode(s) were stopped at `eval.max_steps`, %s.", capped, config.eval.max_steps)
    result = {"return": float(returns.mean()), "returns": returns.mean(1).tolist(), "capped_episodes": capped}
    if env.task.names:
        result["agent_returns"] = dict(zip(map(str, env.task.names), returns.mean(0).tolist(), strict=True))
    return result | {
        "runs": [{"seed": each, "return": s.mean} for each, s in scores.items()],
        "failed_seeds": failed,
    }

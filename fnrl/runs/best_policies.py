"""Each seed's best evaluated policy. Scores are compared only if they were measured in the same way."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fnrl.settings.secrets import digest
from fnrl.storage.files import set_aside, write_atomically
from fnrl.storage.policy_file import is_readable, policy_path, read_description
from fnrl.storage.progress import SeedProgress

log = logging.getLogger("fnrl")


def scoring_of(settings: Mapping[str, Any]) -> str:
    """A digest of the settings that say what an evaluation plays."""
    return digest([settings["eval.max_steps"], sorted(settings["eval.env"].items())])


def ranking_of(settings: Mapping[str, Any]) -> str:
    """A digest of all the settings that give a score its meaning. A best policy's file keeps it."""
    return digest([scoring_of(settings), settings["eval.episodes"], settings["eval.best_by"]])


def _rank(score: float | None, mean_return: float | None) -> tuple[float, ...]:
    """A tie, as between two success rates of 1, goes to the higher return."""
    return tuple(-math.inf if value is None else value for value in (score, mean_return))


def is_new_best(run: SeedProgress, metrics: Mapping[str, float], best_by: str) -> bool:
    return _rank(metrics.get(best_by), metrics["eval_return"]) > _rank(run.best_score, run.picked_return)


def forget_best(run: SeedProgress) -> None:
    run.picked_return = run.best_score = run.best_return = run.best_metrics = None


def retire_best(folder: Path, run: SeedProgress) -> Path | None:
    """Gives the best policy so far another name, and returns that."""
    forget_best(run)
    path = policy_path(folder, run.seed, best=True)
    if not is_readable(path):
        return None
    kept = path.with_name(f"earlier-{path.stem}-step{read_description(path)['step']}{path.suffix}")
    if kept.exists() and kept.read_bytes() != path.read_bytes():
        set_aside(kept, folder)
    return path.replace(kept)


def recover_best(
    folder: Path, run: SeedProgress, checkpoint: Path | None, ranking: str | None, earlier: str
) -> None:
    """Sets the score to beat. `ranking` is today's, if the run evaluates, and `earlier` its record's."""
    path = policy_path(folder, run.seed, best=True)
    if path.exists() and not is_readable(path):
        set_aside(path, folder)
    if not path.exists() and checkpoint and is_readable(checkpoint / path.name):
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, (checkpoint / path.name).read_bytes())
    if not path.exists():
        if run.picked_return is not None:
            log.warning("%s is lost, and the checkpoint has no copy. The next evaluation replaces it.", path)
        forget_best(run)
        return

    description = read_description(path)  # it may be from after the checkpoint
    if ranking in (None, description["evaluation"] or earlier):
        if run.picked_return != description["return"]:
            forget_best(run)
        run.picked_return = description["return"]
        run.best_score = description.get("score", description["return"])
    else:
        kept = retire_best(folder, run)
        log.warning(
            "The `eval` settings have changed, so the best score starts anew. %s is the best so far.", kept
        )

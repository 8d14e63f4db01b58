"""Each seed's best evaluated policy. Scores are compared only if they were measured in the same way."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path

from fnrl.config.schema import Config
from fnrl.storage.files import write_atomically
from fnrl.storage.policy_file import is_readable, policy_path, read_description, redescribe
from fnrl.storage.progress import SeedProgress

log = logging.getLogger("fnrl")


def method_of(config: Config) -> str:
    """All that gives a score its meaning, as the text that a best policy's file keeps."""
    flat = config.flat()
    keys = ("episodes", "max_steps", "env", "on_training_env", "best_by")
    return json.dumps({key: flat[f"eval.{key}"] for key in keys}, default=repr)


def _rank(score: float | None, mean_return: float | None) -> tuple[float, ...]:
    """A tie, as between two success rates of 1, goes to the higher return."""
    return tuple(-math.inf if value is None else value for value in (score, mean_return))


def is_new_best(run: SeedProgress, metrics: Mapping[str, float], best_by: str) -> bool:
    return _rank(metrics.get(best_by), metrics["eval_return"]) > _rank(run.best_score, run.best_return)


def recover_best(
    folder: Path, run: SeedProgress, checkpoint: Path | None, config: Config, earlier: Config
) -> None:
    """Sets the score to beat. `earlier` is the config that the folder held before this start."""
    path = policy_path(folder, run.seed, best=True)
    if not is_readable(path) and checkpoint and (checkpoint / path.name).is_file():
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, (checkpoint / path.name).read_bytes())
    if not is_readable(path):
        if run.best_return is not None:
            log.warning("%s is lost, and the checkpoint has no copy. The next evaluation replaces it.", path)
        run.best_return = run.best_score = None
        return

    description = read_description(path)  # it may be from after the checkpoint
    method = description.get("evaluation") or method_of(earlier)  # format 1 left that to config.yaml
    if "evaluation" not in description and method != method_of(config):
        redescribe(path, description | {"evaluation": method})
    if method == method_of(config) or not config.eval.episodes:
        run.best_return = description["return"]
        run.best_score = description.get("score", description["return"])
        return
    kept = path.with_name(f"earlier-{path.stem}-step{description['step']}{path.suffix}")
    write_atomically(kept, path.read_bytes())
    log.warning(
        "The `eval` settings have changed, so the best score starts anew. %s is the best so far.", kept
    )
    run.best_return = run.best_score = None

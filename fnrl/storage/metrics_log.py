"""metrics.jsonl, and its copy for TensorBoard."""

import json
import logging
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fnrl.envs.info import info_names
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import sides_of
from fnrl.storage.files import PARTIAL, sync, to_json
from fnrl.storage.tensorboard_log import TensorBoardLog
from fnrl.training.iteration import Iteration, MetricSums

log = logging.getLogger("fnrl")
Row = dict[str, Any]
_TRAINER_KEYS = ("step", "seed", "updates", "seconds", "steps_per_second", "episodes")
_OF_SACS_ACTOR = ("entropy", "alpha_loss")  # like the metrics named `actor_*`, these exist only when it steps


def check_metric_names(names: Sequence[str]) -> None:
    for name in names:
        if name in _TRAINER_KEYS or name.startswith(("episode_", "eval_")):
            raise ConfigError(f"the agent's update returns a metric named `{name}`, which the trainer logs")


def summarize(tally: MetricSums, iteration: Iteration, incomplete: Collection[str] = ()) -> Row:
    """One run's means since its last row. The `incomplete` metrics are left out."""
    row: Row = {}
    agents = iteration.task.names
    count, length, *returns = tally.episodes.tolist()
    if count:
        row |= {"episodes": round(count), "episode_length": length / count}
        row["episode_return"] = sum(returns) / len(returns) / count
        row |= {f"episode_return/{name}": total / count for name, total in zip(agents, returns, strict=False)}
        for side, members in sides_of(agents).items():
            row[f"episode_return/{side}"] = sum(returns[agent] for agent in members) / len(members) / count
    for name, (total, reports) in zip(info_names(iteration.info_keys), tally.info.tolist(), strict=True):
        if reports:
            row[f"episode_{name}"] = total / reports
    if tally.diverged:
        row["episode_diverged"] = int(tally.diverged)
    sums = dict(zip(iteration.metric_names, tally.metrics.tolist(), strict=True))
    actor_steps = sums.pop("actor_updated", int(tally.updates))
    for name, total in sums.items():
        steps = actor_steps if name.startswith("actor_") or name in _OF_SACS_ACTOR else int(tally.updates)
        if steps and name not in incomplete:
            row[name] = total / steps
    return row


def _step_of(line: str) -> int | None:
    """`None` if the line is no whole row."""
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return None


def _rewind(path: Path, last_step: int, most_rows: int | None) -> int:
    """Keep the whole rows that a checkpoint had seen, and return their count.

    It goes by rows and not by bytes, because an editor or a copy may have changed the line ends.
    """
    partial = path.with_name(path.name + PARTIAL)
    kept = 0
    unreadable = 0
    try:
        with (
            path.open(encoding="utf-8-sig", errors="replace") as lines,
            partial.open("w", encoding="utf-8", newline="\n") as rewound,
        ):
            for line in filter(str.strip, lines):
                step = _step_of(line)
                if kept == most_rows or (step is not None and step > last_step):
                    break
                if step is None:
                    unreadable += 1
                else:
                    rewound.write(line.strip() + "\n")
                    kept += 1
        if unreadable:
            original = shutil.copyfile(path, path.with_name(path.name + ".damaged"))
            log.warning(
                "Dropped %s line(s) of %s that are not whole rows. The file as it was is %s.",
                *(unreadable, path, original),
            )
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return kept


class MetricsLog:
    """Goes on after the row of `step`, and after at most `rows` rows. It keeps no file open."""

    def __init__(self, folder: Path, tensorboard: bool, step: int, rows: int | None) -> None:
        self._path = folder / "metrics.jsonl"
        self._tensorboard = TensorBoardLog(folder / "tensorboard", step) if tensorboard else None
        self._path.touch()
        self._rows = _rewind(self._path, step, rows)

    def write(self, row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(to_json(row).encode())
        self._rows += 1
        if self._tensorboard is not None:
            scalars = {
                name: value
                for name, value in row.items()
                if name not in ("step", "seed") and isinstance(value, int | float)
            }
            self._tensorboard.write(row["seed"], row["step"], scalars)

    def settle(self) -> int:
        """Put all rows on disk, and return their count."""
        sync(self._path)
        return self._rows

"""metrics.jsonl, and its copy for TensorBoard."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from fnrl.envs.info import info_names
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import sides_of
from fnrl.storage.files import set_aside, sync, to_json, write_atomically
from fnrl.storage.tensorboard_log import TensorBoardLog
from fnrl.training.iteration import Iteration
from fnrl.training.tally import MetricSums

log = logging.getLogger("fnrl")
Row = dict[str, Any]
_TRAINER_KEYS = ("step", "seed", "updates", "seconds", "steps_per_second", "episodes")
_OF_SACS_ACTOR = ("entropy", "alpha_loss")  # like the metrics named `actor_*`, these exist only when it steps


def check_metric_names(names: Sequence[str]) -> None:
    for name in names:
        if name in _TRAINER_KEYS or name.startswith(("episode_", "eval_")):
            raise ConfigError(f"the agent's update returns a metric named `{name}`, which the trainer logs")


def summarize(
    tally: MetricSums, iteration: Iteration, incomplete: Collection[str] = (), reports_success: bool = False
) -> Row:
    """One run's means since its last row. The `incomplete` metrics are left out."""
    row: Row = {}
    agents = iteration.task.names
    count, length, *returns = tally.episodes.on_host().tolist()
    if count:
        row |= {"episodes": round(count), "episode_length": length / count}
        row["episode_return"] = sum(returns) / len(returns) / count
        row |= {f"episode_return/{name}": total / count for name, total in zip(agents, returns, strict=False)}
        for side, members in sides_of(agents).items():
            row[f"episode_return/{side}"] = sum(returns[agent] for agent in members) / len(members) / count
    for name, (total, reports) in zip(
        info_names(iteration.info_keys), tally.info.on_host().tolist(), strict=True
    ):
        if name == "success" and (reports or reports_success):
            reports = count  # an episode that says nothing has failed
        if reports:
            row[f"episode_{name}"] = total / reports
    for key, of_key in tally.info_sums.items():
        total, episodes = of_key.on_host().tolist()
        if episodes:
            row[f"episode_info_sum/{key}"] = total / episodes
    if tally.diverged:
        row["episode_diverged"] = int(tally.diverged)
    sums = dict(zip(iteration.metric_names, tally.metrics.on_host().tolist(), strict=True))
    actor_steps = sums.pop("actor_updated", int(tally.updates))
    for name, total in sums.items():
        steps = actor_steps if name.startswith("actor_") or name in _OF_SACS_ACTOR else int(tally.updates)
        if steps and name not in incomplete:
            row[name] = total / steps
    return row


def rows_in(line: str) -> Iterator[Row | None]:
    """`None` stands for what is no whole row. A line may hold two, if a line end was lost between them."""
    decoder = json.JSONDecoder()
    rest = line.strip()
    while rest:
        try:
            row, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            yield None
            start = rest.find('{"step"', 1)
            rest = rest[start:] if start > 0 else ""
            continue
        is_row = isinstance(row, dict) and isinstance(row.get("step"), int | float)
        yield row if is_row else None
        rest = rest[end:].lstrip()


def read_rows(path: Path) -> list[Row | None]:
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        return [row for line in lines for row in rows_in(line)]


def _rewind(path: Path, last_step: int, most_rows: int | None) -> int:
    """Keeps the whole rows that a checkpoint had seen, and returns their count.

    It goes by rows and not by bytes, because an editor or a copy may have changed the line ends.
    """
    rows = read_rows(path)
    kept = [row for row in rows if row is not None and row["step"] <= last_step][:most_rows]
    if len(kept) < len(rows):
        original = set_aside(path, path.parent, copy=True)
        if unreadable := rows.count(None):
            log.warning(
                "Dropped %s line(s) of %s that are not whole rows. The file as it was is %s.",
                *(unreadable, path, original),
            )
    write_atomically(path, "".join(map(to_json, kept)).encode())
    return len(kept)


class MetricsLog:
    """Resumes after the row of `step`, and after at most `rows` rows. It keeps no file open.

    `tensorboard` is the config's text, or `None` to write no events.
    """

    def __init__(
        self, folder: Path, tensorboard: str | None, step: int, rows: int | None, updates: int = 0
    ) -> None:
        self._path = folder / "metrics.jsonl"
        self._tensorboard = TensorBoardLog(folder / "tensorboard", tensorboard) if tensorboard else None
        self._first = (step, updates)
        self._path.touch()
        self.rows = _rewind(self._path, step, rows)

    def write(self, row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(to_json(row).encode())
        self.rows += 1
        if self._tensorboard is not None:
            scalars = {
                name: value
                for name, value in row.items()
                if name not in ("step", "seed") and isinstance(value, int | float)
            }
            if row["step"]:
                self._tensorboard.write(f"seed{row['seed']}", row["step"], scalars, self._first[0])
            else:  # TensorBoard keeps one point for each step
                self._tensorboard.write(f"seed{row['seed']}-offline", row["updates"], scalars, self._first[1])

    def settle(self) -> int:
        """Put all rows on disk, and return their count."""
        sync(self._path)
        return self.rows

"""metrics.jsonl, and its copy for TensorBoard."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fnrl.errors import ConfigError
from fnrl.storage.files import to_json
from fnrl.training.iteration import MetricSums

Row = dict[str, Any]
_OWN_KEYS = ("step", "seed", "updates", "seconds", "steps_per_second", "episodes")


def check_metric_names(names: Sequence[str]) -> None:
    for name in names:
        if name in _OWN_KEYS or name.startswith(("episode_", "eval_")):
            raise ConfigError(f"the agent's update returns a metric named `{name}`, which the trainer logs")


def summarize(tally: MetricSums, metric_names: Sequence[str], agents: Sequence[str]) -> Row:
    """One run's means since its last row."""
    row: Row = {}
    count, length, *returns = tally.episodes.tolist()
    if count:
        row |= {"episodes": round(count), "episode_length": length / count}
        row["episode_return"] = sum(returns) / len(returns) / count
        row |= {f"episode_return/{name}": own / count for name, own in zip(agents, returns, strict=False)}
    sums = dict(zip(metric_names, tally.metrics.tolist(), strict=True))
    actor_steps = sums.pop("actor_updated", int(tally.updates))
    for name, total in sums.items():
        if steps := actor_steps if name.startswith("actor_") else int(tally.updates):
            row[name] = total / steps
    return row


class MetricsLog:
    """Starts at `length` bytes and `step`, dropping the rows that came after the checkpoint."""

    def __init__(self, folder: Path, tensorboard: bool, length: int, step: int) -> None:
        self._folder, self._tensorboard, self._first_step = folder, tensorboard, step
        self._writers: dict[int, Any] = {}
        self._file = (folder / "metrics.jsonl").open("ab", buffering=0)
        self._file.truncate(min(length, self._file.seek(0, os.SEEK_END)))

    def write(self, row: Row) -> None:
        self._file.write(to_json(row).encode())
        if self._tensorboard:
            writer = self._writer(row["seed"])
            for name, value in row.items():
                if name not in ("step", "seed") and isinstance(value, int | float):
                    writer.add_scalar(name, value, row["step"])

    def settle(self) -> int:
        """Put all rows on disk, and return the file's length."""
        for writer in self._writers.values():
            writer.flush()
        os.fsync(self._file.fileno())
        return self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        self._file.close()
        for writer in self._writers.values():
            writer.close()

    def _writer(self, seed: int) -> Any:
        if seed not in self._writers:
            from tensorboardX import SummaryWriter  # slow to import, and a run starts without it

            folder = (self._folder / "tensorboard" / f"seed{seed}").resolve()
            self._writers[seed] = SummaryWriter(str(folder), purge_step=self._first_step + 1, flush_secs=10)
        return self._writers[seed]

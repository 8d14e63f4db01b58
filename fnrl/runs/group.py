"""The runs that one program trains: every seed of one or more run folders."""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from fnrl.runs.writer import RunWriter
from fnrl.storage.progress import RunProgress, SeedProgress
from fnrl.training.driver import RunSpec

log = logging.getLogger("fnrl")


class Run(NamedTuple):
    """`slot` is the run's index along the leading axis of the program's arrays."""

    slot: int
    writer: RunWriter
    progress: SeedProgress


class RunGroup:
    """They share all static settings, and their step."""

    def __init__(self, writers: Sequence[RunWriter]) -> None:
        self.writers = writers
        seeds = [(writer, run) for writer in writers for run in writer.progress.runs]
        self.runs = [Run(slot, writer, run) for slot, (writer, run) in enumerate(seeds)]

    @property
    def progress(self) -> RunProgress:
        """The first folder's, for what `RunWriter.position` makes equal in all."""
        return self.writers[0].progress

    @property
    def specs(self) -> list[RunSpec]:
        return [spec for writer in self.writers for spec in writer.specs]

    @property
    def healthy(self) -> list[Run]:
        return [run for run in self.runs if not run.progress.failed]

    def folders(self) -> Iterator[tuple[RunWriter, slice]]:
        """Each folder's writer, and the slots of its seeds."""
        ends = accumulate((len(writer.progress.runs) for writer in self.writers), initial=0)
        return zip(self.writers, (slice(*pair) for pair in pairwise(ends)), strict=True)

    def is_scored(self, step: int) -> bool:
        return all(run.progress.evaluated_step == step for run in self.healthy)

    def fail(self, run: Run, error: str) -> None:
        run.progress.error = error
        if len(self.runs) > 1:
            log.warning("Seed %s of %s failed: %s.", run.progress.seed, run.writer.path, error)

    def why_all_failed(self) -> str:
        message = f"{self.runs[0].progress.error}."
        return f"every run failed; the first: {message}" if len(self.runs) > 1 else message

    def write_summaries(self, status: str, error: str | None = None) -> None:
        for writer in self.writers:
            writer.write_summary(status, error)

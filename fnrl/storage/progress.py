"""The part of a checkpoint that is not arrays. A new field needs a default, which older files then take."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, Field


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class SeedProgress(_Stored):
    """`last_return` is that of the evaluation at `evaluated_step`. `error` says why the seed failed."""

    seed: int
    last_return: float | None = Field(default=None, alias="return")
    evaluated_step: int | None = None
    agent_returns: dict[str, float | None] | None = None
    # That evaluation's success, `log.info` and `eval.best_by`, under their logged names.
    metrics: dict[str, float | None] | None = None
    # The best policy's return, and its value of `eval.best_by`.
    best_return: float | None = None
    best_score: float | None = None
    error: str | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None

    def return_at(self, step: int) -> float | None:
        """A return belongs to the policy that was evaluated, and to no later one."""
        return self.last_return if self.evaluated_step == step and not self.failed else None


class InexactResume(_Stored):
    step: int
    reason: str


class RunProgress(_Stored):
    runs: list[SeedProgress]
    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    # The step of the newest row of metrics.jsonl, and the number of rows. Format 1 did not count them.
    reported_step: int = 0
    reported_rows: int | None = None
    # What each entry of `tally.metrics` sums, and those whose sum misses updates since the newest row.
    metric_names: list[str] | None = None
    incomplete_metrics: list[str] = []
    info_keys: list[str] = []  # what the rows of `tally.info` sum, after success
    # The iteration until which updates wait, while replay that was not saved refills.
    paused_until: int = 0
    inexact_resumes: list[InexactResume] = []
    # An import holds agents and nothing else, so training starts from it and does not resume it.
    imported: bool = False
    replay_saved: bool = False
    wandb_id: str | None = None  # with a seed, it names that seed's run in Weights & Biases
    data_checksum: str | None = None  # of `replay.data`, whose rows no checkpoint holds

    @classmethod
    def at_start(cls, seeds: Sequence[int]) -> Self:
        return cls(runs=[SeedProgress(seed=seed) for seed in seeds], reported_rows=0)

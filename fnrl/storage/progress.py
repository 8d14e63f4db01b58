"""The part of a checkpoint that is not arrays. A new field needs a default, which older files then take."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from fnrl.envs.identity import EnvIdentity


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
    capped_episodes: int | None = None  # of that evaluation, if any
    # The best policy's return, and its value of `eval.best_by`, on the episodes that picked it.
    picked_return: float | None = None
    best_score: float | None = None
    # Its return and other metrics on held-out episodes, once training has ended.
    best_return: float | None = None
    best_metrics: dict[str, float | None] | None = None
    has_opposed_sides: bool | None = None  # so that the mean return ranks nothing
    error: str | None = None
    sound_step: int | None = None  # of the agent that a checkpoint holds for a seed that failed

    @property
    def failed(self) -> bool:
        return self.error is not None

    def return_at(self, step: int) -> float | None:
        """A return belongs to the policy that was evaluated, and to no later one."""
        return self.last_return if self.evaluated_step == step and not self.failed else None


class InexactResume(_Stored):
    step: int
    reason: str


class Record(_Stored):
    """What a run was asked to be. Whatever continues it, or stands for it, is checked against this.

    settings    `Config.shareable`, as YAML.
    given       The keys among those that the user set.
    changes     Those that the trial of the env set.
    env_files   The files that training's env writes.
    """

    run_id: str
    settings: str
    given: list[str]
    changes: dict[str, Any] = {}
    env: EnvIdentity = EnvIdentity()
    evaluation_env: EnvIdentity = EnvIdentity()
    env_files: list[str] = []
    data_checksum: str | None = None  # of `replay.data`, whose transitions no checkpoint holds
    evaluated_since: int = 0  # evaluations before this step were made under other `eval` settings
    in_sweep: bool = False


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
    reports_success: bool = False  # once the env has, an episode that says nothing has failed
    record: Record | None = None  # checkpoints have one from version 3
    first_data_checksum: str | None = None  # of version 2
    rescued: bool = False  # the last sound state before a fault, which has no replay buffer

    @classmethod
    def at_start(cls, seeds: Sequence[int]) -> Self:
        return cls(runs=[SeedProgress(seed=seed) for seed in seeds], reported_rows=0)

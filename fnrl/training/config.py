"""Settings of the training loop."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from fnrl.settings.base import Count, Listed, Names, Natural, NonNegative, Real, References, Settings, setting

_STEP_CAP = 10_000


def _or_empty(section: object) -> object:
    return {} if section is None else section


class TrainConfig(Settings):
    steps: Natural = setting(
        100_000,
        "How many env steps each seed trains for, summed over the parallel envs. A team's joint step counts"
        " once.",
    )
    warmup: Natural = setting(1_000, "How many env steps fill the replay buffer before updates begin.")
    warmup_actions: Literal["random", "policy"] = setting(
        "random", "Who acts in the warm-up. With `train.init_from` the default is `policy`."
    )
    offline_updates: Natural = setting(
        0, "Updates on `replay.data` alone, before any env step. With some, `train.steps` may be 0."
    )
    updates_per_step: Annotated[Real, Field(ge=1e-6, le=1e6)] = setting(
        1.0,
        "How many updates are made for each env step. It may be a fraction, and means the same whatever "
        "`env.count` is.",
    )
    update_every: Count = setting(
        1, "Env steps between bursts of updates. It does not change `train.updates_per_step`."
    )
    checkpoint_every: Count = setting(50_000, "Steps between checkpoints. The last step is saved too.")
    checkpoint_minutes: NonNegative = setting(
        10.0, "A checkpoint is also saved once this long has passed since the last. 0 switches that off."
    )
    keep_checkpoints: Count = setting(2, "How many of the newest checkpoints stay.")
    init_from: str | None = setting(None, "A run folder whose networks start this run.")
    callbacks: References = setting((), "Functions that get a `fnrl.Report` for each entry of metrics.jsonl.")
    data_parallel: Count = setting(
        1,
        "Split each run's parallel envs, replay buffer and batches into this many shards, to share among "
        "devices.",
    )
    deterministic_kernels: bool = setting(
        False, "On a GPU, use only kernels that give the same bits each time. It can be slower."
    )

    @model_validator(mode="after")
    def _has_something_to_do(self) -> Self:
        if not self.steps and not self.offline_updates:
            raise ValueError("`train.steps` should be at least 1, unless there are `train.offline_updates`")
        return self


class EvalConfig(Settings):
    every: Natural = setting(10_000, "Steps between evaluations. With 0, only the final policy is evaluated.")
    episodes: Natural = setting(10, "Episodes in an evaluation. 0 switches it off.")
    max_steps: Count | None = setting(
        None,
        f"An evaluation episode is stopped here. By default that is at {_STEP_CAP:,} steps, or at the "
        "env's own time limit if it declares a longer one.",
    )
    env: Annotated[dict[str, object], BeforeValidator(_or_empty), PlainSerializer(sorted)] = setting(
        {}, "Keys of `env` that differ in evaluation, such as `wrappers`. Its `kwargs` add to training's."
    )
    envs: Annotated[dict[str, dict[str, object]], BeforeValidator(_or_empty), PlainSerializer(sorted)] = (
        setting(
            {},
            "Further envs to evaluate on, by name. Each gives the keys of `env` in which it differs.",
        )
    )
    on_training_env: bool = setting(
        False, "Build no env for evaluation, and play on the one training env between its episodes."
    )
    best_by: str = setting(
        "eval_return",
        "The evaluation metric whose highest value picks the best policy. In a game whose sides score "
        "differently, none is picked until you set this, as to `eval_return/<side>`.",
    )

    def step_cap(self, time_limit: int | None) -> int:
        return self.max_steps or max(_STEP_CAP, time_limit or 0)


class WandbConfig(Settings):
    project: str = "fnrl"
    entity: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None
    group: str | None = None
    name: str | None = None
    job_type: str | None = None
    notes: str | None = None
    tags: Names = ()


def _switched(wandb: object) -> object:
    return ({} if wandb else None) if isinstance(wandb, bool) else wandb


class LogConfig(Settings):
    every: Count = setting(1_000, "Env steps between entries of metrics.jsonl.")
    tensorboard: bool = setting(True, "Whether to log to TensorBoard too.")
    info: Names = setting(
        (), "Numeric keys of the env's `info` to log, with their value at each episode's end."
    )
    info_sums: Names = setting((), "Numeric keys of the env's `info` to log, summed over each episode.")
    diagnostics: Annotated[tuple[Literal["dormant", "weight_norm", "q_bias"], ...], Listed] = setting(
        (),
        "Further metrics to log: any of `dormant`, `weight_norm` and `q_bias`. They cost time only when an "
        "entry is logged.",
    )
    wandb: Annotated[WandbConfig | None, BeforeValidator(_switched)] = setting(
        None,
        "Also log to Weights & Biases: `true`, or any of `project`, `entity`, `mode`, `group`, `name`, "
        "`job_type`, `notes` and `tags`.",
    )
    profile_at: Natural | None = setting(
        None, "From this step, record about half a second of training with JAX's profiler, into `profile/`."
    )

"""Settings of replay."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fnrl.settings.base import Count, Fraction, Real, Settings, setting


class ReplayConfig(Settings):
    capacity: Annotated[Count, Field(lt=2**31)] = setting(
        1_000_000, "How many transitions the replay buffer keeps, summed over the parallel envs."
    )
    batch_size: Count = setting(
        256,
        "How many transitions an update samples. With `network.memory` it counts sequences, and is 32 by "
        "default.",
    )
    save: bool = setting(
        True, "Whether checkpoints hold the replay buffer. Without it a resume is not exact."
    )
    hindsight: Literal["none", "future", "final", "episode"] = setting(
        "none", "Hindsight replay (HER): which of an episode's achieved goals replace its desired one."
    )
    hindsight_fraction: Fraction = setting(0.8, "With `hindsight`: the share of a batch that gets new goals.")
    success_reward: Real | None = setting(
        None,
        "With `hindsight`, for an env that ends on success but has no `compute_terminated`: "
        "the lowest `compute_reward` that is a success.",
    )
    priority: Literal["none", "lap", "per"] = setting(
        "none",
        "Prioritised replay, which draws transitions with large TD errors more often. `lap` switches "
        "`agent.huber_loss` on by default.",
    )
    priority_exponent: Fraction | None = setting(
        None, "The power of the TD error in a priority. By default 0.4 for `lap`, and 0.6 for `per`."
    )
    importance_exponent: Fraction = setting(
        0.4, "With `replay.priority=per`: where beta, the exponent of the importance weights, starts."
    )
    importance_updates: Count = setting(
        1_000_000,
        "With `replay.priority=per`: the updates over which beta, the exponent of the importance weights, "
        "rises to 1.",
    )
    data: str | None = setting(None, "A Minari dataset to learn from, as its folder or its id.")
    data_fraction: Fraction = setting(
        0.5, "The share of each batch that comes from `replay.data`, once the env is stepped."
    )

    @model_validator(mode="after")
    def _parts_combine(self) -> Self:
        if self.priority != "none" and self.data_rows == self.batch_size:
            raise ValueError(
                "`replay.priority` applies to the run's own rows, so `replay.data_fraction` should be below 1"
            )
        return self

    @property
    def exponent(self) -> float:
        papers = 0.4 if self.priority == "lap" else 0.6
        return papers if self.priority_exponent is None else self.priority_exponent

    @property
    def data_rows(self) -> int:
        """How many of a batch's rows come from `data`."""
        return round(self.data_fraction * self.batch_size) if self.data else 0

"""Rows for Weights & Biases: a run for each seed, in one group. If it fails, training goes on."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config

log = logging.getLogger("fnrl")
_STEP = "env_step"  # W&B's own step cannot go back, as a resumed run's may
_PATIENCE = 30  # seconds, for a login and for the server's first answer
_PATIENCE_AT_THE_END = 120  # for the upload. What is left stays in the run folder, for `wandb sync`


class WandbLog:
    """`identity` is kept in the checkpoints, so that a resume goes on in the same runs."""

    def __init__(self, folder: Path, config: Config, identity: str, in_sweep: bool = False) -> None:
        self._folder = folder
        self._config = config
        self._identity = identity
        self._name = "/".join(folder.resolve().parts[-2 if in_sweep else -1 :])
        self._runs: dict[int, Any] = {}
        self._given_up = False

    def write(self, row: Mapping[str, Any]) -> None:
        if self._given_up:
            return
        with self._giving_up_on_errors():
            seed = row["seed"]
            if seed not in self._runs:
                self._runs[seed] = self._start(seed)
            values = {name: value for name, value in row.items() if name not in ("step", "seed")}
            self._runs[seed].log({_STEP: row["step"], **values})

    def close(self, succeeded: Collection[int]) -> None:
        """The other seeds show as failed."""
        while self._runs:
            seed, run = self._runs.popitem()
            with self._giving_up_on_errors():
                run.finish(exit_code=int(seed not in succeeded))

    def _start(self, seed: int) -> Any:
        import wandb

        settings = self._config.log.wandb
        assert settings is not None
        group = settings.group or self._name
        run = wandb.init(
            **settings.model_dump(exclude={"group", "name"}),
            group=group,
            name=f"{settings.name or group}-seed{seed}",
            id=f"{self._identity}-{seed}",
            resume="allow",
            reinit="create_new",
            config=self._config.shareable() | {"seed": seed},
            allow_val_change=True,  # a resume may raise `train.steps`
            dir=self._folder,
            settings=wandb.Settings(
                console="off",
                quiet=True,
                init_timeout=_PATIENCE,
                login_timeout=_PATIENCE,
                finish_timeout=_PATIENCE_AT_THE_END,
                x_disable_meta=True,  # it holds the command line, with any secret in an override
            ),
        )
        run.define_metric("*", step_metric=_STEP if self._config.train.steps else "updates")
        return run

    @contextlib.contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._given_up = True
            log.warning("Weights & Biases failed, so it gets no more rows. metrics.jsonl has all: %s", error)

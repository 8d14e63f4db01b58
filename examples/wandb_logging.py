"""Sends every row of metrics.jsonl to Weights & Biases.

pip install wandb && python -m examples.wandb_logging
"""

from collections.abc import Callable
from typing import Any

import fnrl


def log_to(run: Any) -> Callable[[fnrl.Report], None]:
    """`run` is what `wandb.init` returned. Each seed gets charts of its own."""
    run.define_metric("*", step_metric="env_step")  # W&B's own step cannot go back, as a resumed run's may

    def callback(report: fnrl.Report) -> None:
        row = dict(report.metrics)
        seed, step = row.pop("seed"), row.pop("step")
        run.log({"env_step": step} | {f"seed{seed}/{name}": value for name, value in row.items()})

    return callback


if __name__ == "__main__":
    import wandb

    with wandb.init(project="fnrl") as run:
        fnrl.train("sac-pendulum", out="runs/wandb", callbacks=[log_to(run)])

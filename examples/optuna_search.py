"""Optuna picks the settings of `fnrl.train`, and prunes trials that fall behind.

pip install optuna && python -m examples.optuna_search
"""

from typing import Any

import optuna

import fnrl


def search(config: Any, trials: int, out: str, pruner: Any = None) -> optuna.Study:
    def objective(trial: optuna.Trial) -> float:
        def prune(report: fnrl.Report) -> bool:
            if "eval_return" not in report.metrics:
                return False
            trial.report(report.metrics["eval_return"], report.metrics["step"])
            return trial.should_prune()

        rate = trial.suggest_float("lr", 1e-5, 1e-2, log=True)
        overrides = {"agent.actor_lr": rate, "agent.critic_lr": rate, "seed": trial.number}
        result = fnrl.train(
            config, overrides, f"{out}/trial{trial.number}", callbacks=[prune], progress=False
        )
        if result.summary["status"] == "stopped":
            raise optuna.TrialPruned
        return result.summary["runs"][0]["return"]

    study = optuna.create_study(direction="maximize", pruner=pruner or optuna.pruners.MedianPruner())
    study.optimize(objective, trials, catch=(fnrl.TrainingError,))  # a trial may diverge
    return study


if __name__ == "__main__":
    print(search("sac-pendulum", 20, "runs/optuna").best_params)

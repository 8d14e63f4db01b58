"""Trains SBX on the task of a preset, to plot beside fnrl's run of that preset.

    python -m benchmarks.wall_time [NAME ...]

`sbx-halfcheetah` is SAC with the settings of sac-halfcheetah. Each `sbx-tqc-*` is TQC with the RL Zoo's
settings, which stops after the median seconds that `benchmarks.scores` recorded for the quick preset.
Like `benchmarks.scores --jobs 2`, each runs on one core, and its seconds include evaluation.
"""

import argparse
import json
import math
import os
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, send, wants_turn
from benchmarks.scores import RESULTS

EPISODES = 20
# name: (SBX's class, the preset that it is set against)
RUNS = {
    "sbx-halfcheetah": ("SAC", "sac-halfcheetah"),
    **{f"sbx-tqc-{task}": ("TQC", f"quick-{task}") for task in ("walker2d", "ant", "halfcheetah")},
}


def _model(algorithm: str, env: Any, settings: dict[str, Any]) -> Any:
    import sbx

    if algorithm == "TQC":
        return sbx.TQC("MlpPolicy", env, learning_starts=10_000, seed=0)
    return sbx.SAC(
        "MlpPolicy",
        env,
        learning_rate=settings["agent.actor_lr"],
        learning_starts=settings["train.warmup"],
        batch_size=settings["replay.batch_size"],
        tau=settings["agent.tau"],
        ent_coef=f"auto_{settings['agent.alpha']}",
        policy_kwargs={"net_arch": settings["network.hidden"]},
        seed=0,
    )


def train_sbx(algorithm: str, settings: dict[str, Any], seconds: float | None) -> None:
    """Trains for `seconds` if they are given, and otherwise for the preset's steps."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    task, keywords = settings["env.id"], settings["env.kwargs"]
    env, held_out = (make_vec_env(task, seed=seed, env_kwargs=keywords) for seed in (0, 1000))
    model = _model(algorithm, env, settings)
    began = time.perf_counter()
    deadline = began + seconds if seconds else math.inf
    last_step = math.inf if seconds else settings["train.steps"]

    def has_time(*_: object) -> bool:
        return time.perf_counter() < deadline

    curve = []
    while has_time() and model.num_timesteps < last_step:
        model.learn(settings["eval.every"], callback=has_time, reset_num_timesteps=False)
        score = evaluate_policy(model, held_out, settings["eval.episodes"])[0]
        curve.append([model.num_timesteps, round(time.perf_counter() - began), round(float(score), 2)])
    final = round(float(evaluate_policy(model, held_out, EPISODES)[0]), 3)
    steps, took, _ = curve[-1]
    send(run={"seed": 0, "return": final, "steps": steps, "seconds": took, "curve": curve})
    wants_turn()


def _median_seconds(name: str) -> float:
    runs = json.loads((RESULTS / f"{name}.json").read_text())["runs"]
    return float(statistics.median(run["seconds"] for run in runs))


def main() -> None:
    from benchmarks.peers import peers
    from fnrl.config.sources import load_config

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(RUNS)}")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    arguments = parser.parse_args()
    python = peers(arguments.peers)
    for name in arguments.names or RUNS:
        algorithm, preset = RUNS[name]
        seconds = _median_seconds(preset) if algorithm == "TQC" else None
        settings = load_config(preset).flat()
        contender = Contender(
            python, "wall_time:train_sbx", algorithm=algorithm, settings=settings, seconds=seconds
        )
        contender.process.communicate()
        result = {"preset": preset, "episodes": EPISODES, "runs": [contender.facts["run"]]}
        (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()

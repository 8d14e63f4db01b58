"""Trains SBX's SAC on HalfCheetah-v5 with the sac-halfcheetah preset's settings, to plot beside fnrl's.

    python -m benchmarks.wall_time

Like `benchmarks.scores --jobs 2`, it runs on one core, and its seconds include evaluation.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, send, wants_turn
from benchmarks.scores import RESULTS


def sbx_halfcheetah(settings: dict[str, Any]) -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    began, curve = time.perf_counter(), []
    env, held_out = (make_vec_env(settings["env.id"], seed=seed) for seed in (0, 1000))
    model = sbx.SAC(
        "MlpPolicy",
        env,
        learning_rate=settings["agent.actor_lr"],
        learning_starts=settings["train.warmup"],
        batch_size=settings["replay.batch_size"],
        tau=settings["agent.tau"],
        ent_coef=f"auto_{settings['agent.alpha']}",
        policy_kwargs={
            "net_arch": settings["network.hidden"],
        },
        seed=0,
    )
    while model.num_timesteps < settings["train.steps"]:
        model.learn(settings["eval.every"], reset_num_timesteps=False)
        score = evaluate_policy(model, held_out, settings["eval.episodes"])[0]
        curve.append([model.num_timesteps, round(time.perf_counter() - began), round(float(score), 2)])
    final = round(float(evaluate_policy(model, held_out, 20)[0]), 3)
    send(
        run={
            "seed": 0,
            "return": final,
            "steps": model.num_timesteps,
            "seconds": curve[-1][1],
            "curve": curve,
        }
    )
    wants_turn()


def main() -> None:
    from benchmarks.peers import peers
    from fnrl.config.sources import load_config

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    python = peers(parser.parse_args().peers)
    contender = Contender(python, "wall_time:sbx_halfcheetah", settings=load_config("sac-halfcheetah").flat())
    contender.process.communicate()
    RESULTS.mkdir(parents=True, exist_ok=True)
    result = {"preset": "sac-halfcheetah", "episodes": 20, "runs": [contender.facts["run"]]}
    (RESULTS / "sbx-halfcheetah.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()

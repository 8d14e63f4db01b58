"""Races `fnrl search` against the same search made one trial at a time with SBX and Optuna.

    python -m benchmarks.search_race [--trials 32]

Both tune SAC on Gymnasium's Pendulum over the same ranges with TPE, and stop a trial that is below the median
after one or two thirds of its steps. Each starts with an empty cache of programs, and trains its winner on
five fresh seeds. The seconds are those of the trials. SBX runs under whichever tuning won a heat.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, send, store_table

STEPS, WARMUP, BATCH, HIDDEN, EPISODES, FRESH_SEEDS = 4_500, 300, 128, [64, 64], 10, range(100, 105)
RANGES = {"learning_rate": (1e-4, 1e-2), "tau": (1e-3, 0.1), "gamma": (0.9, 0.999)}
JUDGING_EPISODES = 100  # each winner plays these, which begin alike for both


def _judged(act: Any) -> float:
    import gymnasium

    envs = gymnasium.make_vec("Pendulum-v1", JUDGING_EPISODES)
    observations, total = envs.reset(seed=10_000)[0], 0.0
    for _ in range(200):
        observations, rewards, *_ = envs.step(act(observations)[0])
        total += rewards.mean()
    return float(total)


def search_fnrl(trials: int) -> None:
    began = time.perf_counter()
    import fnrl
    from fnrl.cli import main

    keys = {"learning_rate": "agent.actor_lr,agent.critic_lr,agent.alpha_lr"}
    words = [
        f"{keys.get(name, f'agent.{name}')}=loguniform({low},{high})" for name, (low, high) in RANGES.items()
    ]
    words += ["env.id=Pendulum-v1", "agent.name=sac", "agent.alpha=1", f"network.hidden={HIDDEN}"]
    words += [f"train.steps={STEPS}", f"train.warmup={WARMUP}", f"replay.batch_size={BATCH}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sac.yaml").write_text(f"eval: {{episodes: {EPISODES}}}")
        started = time.time() - (time.perf_counter() - began)
        flags = ["--trials", str(trials), "--out", f"{folder}/out", "--compilation-cache", f"{folder}/cache"]
        assert main(["search", f"{folder}/sac.yaml", *words, *flags]) == 0
        seconds = Path(folder, "out", "search.json").stat().st_mtime - started
        (fresh,) = Path(folder, "out").glob("*fresh-seeds")
        scores = [
            _judged(partial(fnrl.load_policy(fresh, seed=seed).act_batch, carry=None)) for seed in FRESH_SEEDS
        ]
    send(seconds=seconds, scores=scores)


def _sbx_model(values: dict[str, float], seed: int) -> Any:
    import sbx

    return sbx.SAC(
        "MlpPolicy",
        "Pendulum-v1",
        learning_starts=WARMUP,
        batch_size=BATCH,
        policy_kwargs={"net_arch": HIDDEN},
        seed=seed,
        **values,
    )


def heat_sbx() -> None:
    model = _sbx_model({}, 0).learn(WARMUP + 100)
    began = time.perf_counter()
    model.learn(1_000, reset_num_timesteps=False)
    send(seconds=time.perf_counter() - began)


def search_sbx(trials: int) -> None:
    began = time.perf_counter()
    import jax
    import optuna
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = make_vec_env("Pendulum-v1", EPISODES)

    def objective(trial: Any) -> float:
        model = _sbx_model(
            {name: trial.suggest_float(name, *ends, log=True) for name, ends in RANGES.items()}, 0
        )
        for stage in range(3):
            envs.seed(1_000)
            score = evaluate_policy(model.learn(STEPS // 3, reset_num_timesteps=not stage), envs, EPISODES)[0]
            trial.report(score, stage)
            if stage < 2 and trial.should_prune():
                raise optuna.TrialPruned
        return float(score)

    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        sampler = optuna.samplers.TPESampler(seed=0, multivariate=True)
        study = optuna.create_study(
            sampler=sampler, pruner=optuna.pruners.MedianPruner(), direction="maximize"
        )
        study.optimize(objective, trials)
        seconds = time.perf_counter() - began
        models = (_sbx_model(study.best_params, seed).learn(STEPS) for seed in FRESH_SEEDS)
        scores = [_judged(partial(model.predict, deterministic=True)) for model in models]
    send(seconds=seconds, scores=scores)


def _run(python: str, function: str, variables: Any, **arguments: Any) -> dict[str, Any]:
    contender = Contender(python, f"search_race:{function}", variables, **arguments)
    contender.process.communicate()
    print(function, variables, contender.facts, file=sys.stderr, flush=True)
    return contender.facts


def main() -> None:
    from benchmarks.peers import JAX_TUNINGS, peers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers")
    arguments = parser.parse_args()
    python = peers(arguments.peers)
    results = {"fnrl search": _run(sys.executable, "search_fnrl", {}, trials=arguments.trials)}
    best = min(JAX_TUNINGS, key=lambda name: _run(python, "heat_sbx", JAX_TUNINGS[name])["seconds"])
    results[f"SBX ({best}) and Optuna"] = _run(
        python, "search_sbx", JAX_TUNINGS[best], trials=arguments.trials
    )
    store_table(
        "search",
        ("Search", "Seconds", "The winner's mean return", "On each fresh seed"),
        [
            (
                name,
                f"{own['seconds']:.0f}",
                f"{statistics.fmean(own['scores']):.1f}",
                ", ".join(f"{score:.0f}" for score in own["scores"]),
            )
            for name, own in results.items()
        ],
    )


if __name__ == "__main__":
    main()

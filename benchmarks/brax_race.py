"""Races PPO against Brax's on Playground's CartpoleBalance, to a return of 950. Needs the playground extra.

    python -m benchmarks.brax_race [--seeds 3]

Both get the settings of ppo-playground-cartpole at a constant rate, Playground's JAX physics, and the same
evaluations. The runs take turns, each in a new process with no cache of programs. Brax runs under whichever
of two tunings won a heat.
"""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
import time
from typing import Any

from benchmarks.harness import Contender, send, store_table

PRESET, GOAL, MOST_STEPS = "ppo-playground-cartpole", 950, 10_321_920
OVERRIDES = {"agent.lr_schedule": "constant", "train.steps": MOST_STEPS, "train.checkpoint_every": MOST_STEPS}
BRAX_TUNINGS = {"one device": {}, "two devices": {"JAX_NUM_CPU_DEVICES": "2"}}


def _settings() -> dict[str, Any]:
    from fnrl.config.sources import load_config

    return load_config(PRESET, OVERRIDES).flat()


def train_fnrl(seed: int) -> None:
    import fnrl

    rows = []

    def has_arrived(report: Any) -> bool:
        rows.append((report.metrics["step"], time.perf_counter(), report.metrics["eval_return"]))
        return rows[-1][2] >= GOAL

    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        fnrl.train(PRESET, OVERRIDES | {"seed": seed}, f"{out}/run", callbacks=[has_arrived], progress=False)
    send(rows=[(step, at - began, score) for step, at, score in rows])


def train_brax(seed: int, settings: dict[str, Any], reports: int | None = None) -> None:
    import jax
    from brax.training.agents.ppo import networks, train
    from mujoco_playground import registry, wrapper

    # Brax 0.14 calls this, which JAX has since removed.
    jax.device_put_replicated = lambda tree, devices: jax.pmap(lambda _: tree)(jax.numpy.zeros(len(devices)))
    rows = []

    def report(step: int, metrics: dict[str, Any]) -> None:
        if step:
            rows.append((step, time.perf_counter(), float(metrics["eval/episode_reward"])))
            if rows[-1][2] >= GOAL or len(rows) == reports:
                raise StopIteration

    began = time.perf_counter()
    env = registry.load(settings["env.id"], config_overrides={"impl": "jax"})
    with contextlib.suppress(StopIteration):
        train.train(
            env,
            MOST_STEPS,
            wrap_env_fn=wrapper.wrap_for_brax_training,
            episode_length=env._config.episode_length,
            num_envs=settings["env.count"],
            unroll_length=settings["agent.rollout_length"],
            num_minibatches=settings["agent.minibatches"],
            batch_size=settings["env.count"] // settings["agent.minibatches"],
            num_updates_per_batch=settings["agent.epochs"],
            learning_rate=settings["agent.actor_lr"],
            discounting=settings["agent.gamma"],
            gae_lambda=settings["agent.gae_lambda"],
            clipping_epsilon=settings["agent.clip_range"],
            entropy_cost=settings["agent.entropy_weight"],
            reward_scaling=settings["agent.reward_scale"],
            normalize_observations=True,
            network_factory=functools.partial(
                networks.make_ppo_networks,
                policy_hidden_layer_sizes=settings["network.hidden"],
                value_hidden_layer_sizes=settings["network.critic_hidden"],
            ),
            num_evals=1 + MOST_STEPS // settings["eval.every"],
            num_eval_envs=settings["eval.episodes"],
            deterministic_eval=True,
            seed=seed,
            progress_fn=report,
        )
    send(rows=[(step, at - began, score) for step, at, score in rows])


def _run(function: str, variables: dict[str, str], **arguments: Any) -> list[list[float]]:
    """Each report's step, seconds and return."""
    contender = Contender(sys.executable, f"brax_race:{function}", variables, **arguments)
    contender.process.communicate()
    print(function, variables, contender.facts["rows"], file=sys.stderr, flush=True)
    return contender.facts["rows"]


def _rate(rows: list[list[float]]) -> float:
    """Steps a second, with evaluation, from the first report on. All programs are compiled by then."""
    return (rows[-1][0] - rows[0][0]) / (rows[-1][1] - rows[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, settings = range(100, 100 + parser.parse_args().seeds), _settings()
    heat = {
        name: _rate(_run("train_brax", variables, seed=0, settings=settings, reports=2))
        for name, variables in BRAX_TUNINGS.items()
    }
    best = max(heat, key=heat.__getitem__)
    runs: dict[str, list[Any]] = {"fnrl": [], f"Brax ({best})": []}
    for seed in seeds:
        runs["fnrl"].append(_run("train_fnrl", {}, seed=seed))
        runs[f"Brax ({best})"].append(_run("train_brax", BRAX_TUNINGS[best], seed=seed, settings=settings))

    def by_seed(each: list[Any], column: int) -> str:
        return "; ".join(f"{rows[-1][column]:,.0f}" if rows[-1][2] >= GOAL else "never" for rows in each)

    store_table(
        "brax",
        ("Trainer", "Steps a second", f"Steps to {GOAL}", f"Seconds to {GOAL}, with compiling"),
        [
            (name, f"{statistics.median(map(_rate, each)):,.0f}", by_seed(each, 0), by_seed(each, 1))
            for name, each in runs.items()
        ],
    )


if __name__ == "__main__":
    main()

"""Each trainer on the same job: Pendulum-v1, one env, float32, and one update after every step."""

import os
import tempfile
import time
from typing import Any

from benchmarks.harness import send, send_peak_memory, serve, wants_turn

WARMUP, LEARNING_RATE = 100, 3e-4


def fnrl_turns(config: Any, overrides: dict[str, Any], steps: int) -> None:
    """Through `fnrl.train`, with its logging. It pauses in a callback after every `steps` steps."""
    import psutil

    import fnrl
    from fnrl.cli.devices import arrange_cpu
    from fnrl.config.sources import load_config

    began, resident = 0.0, 0

    def pause(report: Any) -> bool:
        nonlocal began, resident
        if not report.metrics["updates"] or report.metrics["seed"] != report.seeds[-1]:
            return False
        rate, resident = (
            len(report.seeds) * steps / (time.perf_counter() - began),
            psutil.Process().memory_info().rss,
        )
        send(rate=rate) if began else send()
        going_on, began = wants_turn(), time.perf_counter()
        return not going_on

    arrange_cpu([load_config(config, overrides)])  # as the command line does
    endless = {"train.steps": 10**9, "train.checkpoint_every": 10**9, "eval.every": 0, "log.every": steps}
    with tempfile.TemporaryDirectory() as out:
        result = fnrl.train(config, overrides | endless, out, callbacks=[pause], progress=False)
    send_peak_memory(compile_seconds=result.summary["compile_seconds"], resident_mib=resident >> 20)


def _fnrl_config(
    algorithm: str, width: int, batch: int, suite: str, capacity: int, warmup: int
) -> dict[str, Any]:
    return {
        "env": {"suite": suite, "id": "Pendulum-v1"},
        "agent": {"name": algorithm},
        "network": {"hidden": [width, width]},
        "replay": {"batch_size": batch, "capacity": capacity},
        "train": {"warmup": warmup},
    }


def fnrl(
    algorithm: str,
    width: int,
    batch: int,
    steps: int,
    suite: str,
    capacity: int = 10**6,
    warmup: int = WARMUP,
    seeds: int = 1,
) -> None:
    fnrl_turns(_fnrl_config(algorithm, width, batch, suite, capacity, warmup), {"seeds": seeds}, steps)


def fnrl_launch(algorithm: str, width: int, batch: int, out: str) -> None:
    import fnrl

    def first_update_is_done(report: Any) -> None:
        assert report.metrics["updates"] == 1
        send()
        os._exit(0)

    config = _fnrl_config(algorithm, width, batch, "gymnasium", 10**6, WARMUP)
    fnrl.train(
        config,
        {"log": {"every": WARMUP + 1, "tensorboard": False}},
        out,
        callbacks=[first_update_is_done],
        progress=False,
    )


def baselines(package: str, algorithm: str, width: int, batch: int, steps: int) -> None:
    """Stable-Baselines3 and SBX, which share an interface."""
    import gymnasium

    model = getattr(__import__(package), algorithm.upper())(
        "MlpPolicy",
        gymnasium.make("Pendulum-v1"),
        learning_rate=LEARNING_RATE,
        learning_starts=WARMUP,
        batch_size=batch,
        policy_kwargs={"net_arch": [width, width]},
    )

    def learn(count: int) -> int:
        model.learn(count, reset_num_timesteps=False)
        model.predict(model.observation_space.sample())  # waits for the last update
        return count

    began = time.perf_counter()
    learn(WARMUP + 1)
    serve(lambda: learn(steps), compile_seconds=time.perf_counter() - began if package == "sbx" else 0)


def rejax(algorithm: str, width: int, batch: int, steps: int, capacity: int, seeds: int = 1) -> None:
    import jax
    import rejax

    common = {
        "env": "Pendulum-v1",
        "batch_size": batch,
        "buffer_size": capacity,
        "fill_buffer": WARMUP,
        "num_envs": 1,
    }
    common |= {"learning_rate": LEARNING_RATE, "polyak": 0.995, "skip_initial_evaluation": True}
    common |= {"total_timesteps": steps, "eval_freq": steps}
    if algorithm == "sac":
        trainer = rejax.SAC.create(hidden_layer_sizes=(width, width), **common)
    else:  # Rejax fixes the sizes of TD3's networks, so they are replaced
        trainer = rejax.TD3.create(**common)
        layers = {"hidden_layer_sizes": (width, width), "activation": jax.nn.relu}
        trainer = trainer.replace(actor=trainer.actor.clone(**layers), critic=trainer.critic.clone(**layers))
    trainer = trainer.replace(eval_callback=lambda *_: ())
    began = time.perf_counter()
    over_seeds, key = (lambda function: function), jax.random.PRNGKey(0)
    if seeds > 1:
        over_seeds, key = jax.vmap, jax.random.split(key, seeds)
    state = jax.tree.map(
        lambda leaf: jax.numpy.array(leaf, leaf.dtype), jax.jit(over_seeds(trainer.init_state))(key)
    )
    train = over_seeds(lambda own: trainer.train(train_state=own)[0])
    compiled = jax.jit(train, donate_argnums=0).lower(state).compile()

    def turn() -> int:
        nonlocal state
        state = jax.block_until_ready(compiled(state))
        return steps * seeds

    serve(turn, compile_seconds=time.perf_counter() - began)


def matrix_products() -> None:
    """Its rate is floating-point operations a second, on large float32 products."""
    import jax

    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, product = jax.random.normal(jax.random.key(0), (size, size)), jax.jit(lambda a: a @ a)

    def turn() -> int:
        for _ in range(40):
            product(matrix).block_until_ready()
        return 40 * 2 * size**3

    serve(turn)

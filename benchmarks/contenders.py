"""Each trainer on a job of `benchmarks.jobs`, and the limits that none of them can pass."""

import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks import envs
from benchmarks.harness import send, send_peak_memory, serve, wants_turn
from benchmarks.jobs import EPOCHS, JOBS, LEARNING_RATE, ROLLOUT, WARMUP, Job


class _Turns:
    """A callback that ends a turn at every logged entry, and waits for the next."""

    def __init__(self) -> None:
        self.began, self.step, self.resident = 0.0, 0, 0

    def __call__(self, report: Any) -> bool:
        import psutil

        row = report.metrics
        if not row["updates"] or row["seed"] != report.seeds[-1]:
            return False
        rate = len(report.seeds) * (row["step"] - self.step) / (time.perf_counter() - self.began)
        self.step, self.resident = row["step"], psutil.Process().memory_info().rss
        send(rate=rate) if self.began else send()
        going_on, self.began = wants_turn(), time.perf_counter()
        return not going_on


turns = _Turns()


def _endless(steps: int) -> dict[str, int]:
    return {"train.steps": 10**8, "train.checkpoint_every": 10**9, "eval.every": 0, "log.every": steps}


def fnrl_turns(config: Any, overrides: dict[str, Any], steps: int) -> None:
    """Through `fnrl.train`, with its logging, and with the command's CPU devices for several seeds."""
    import fnrl
    from fnrl.cli.devices import arrange_cpu
    from fnrl.config.sources import load_config

    arrange_cpu([load_config(config, overrides)])
    with tempfile.TemporaryDirectory() as out:
        result = fnrl.train(config, overrides | _endless(steps), out, callbacks=[turns], progress=False)
    send_peak_memory(compile_seconds=result.summary["compile_seconds"], resident_mib=turns.resident >> 20)


def command_turns(config: dict[str, Any], steps: int) -> None:
    """Through `fnrl train`."""
    from fnrl.cli import main

    keys = _endless(steps) | {"train.callbacks": "[benchmarks.contenders:turns]"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(json.dumps(config))
        words = [f"{key}={value}" for key, value in keys.items()]
        main(["train", str(file), *words, "--out", f"{folder}/run", "--no-compilation-cache"])
    send_peak_memory()


def fnrl_curve(preset: str, overrides: dict[str, Any], seconds: float) -> None:
    """Sends the evaluations of a run that is stopped after `seconds`, as (step, seconds, return)."""
    import fnrl

    curve = []

    def record(report: Any) -> bool:
        row = report.metrics
        if "eval_return" in row:
            curve.append((row["step"], row["seconds"], row["eval_return"]))
        return row["seconds"] > seconds

    with tempfile.TemporaryDirectory() as out:
        fnrl.train(preset, overrides | {"seed": 100}, out, callbacks=[record], progress=False)
    send(curve=curve)
    wants_turn()


def _vector_env(job: Job) -> Any:
    """Atari is wrapped as the RL Zoo wraps it."""
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    if job.env != "Pong":
        return DummyVecEnv([partial(envs.make, job.env)] * job.env_count)
    return VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", job.env_count), 4)


def baselines(package: str, name: str, steps: int) -> None:
    """Stable-Baselines3 and SBX, which share an interface."""
    import torch

    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads())))
    job = JOBS[name]
    policy: dict[str, Any] = {"net_arch": job.hidden}
    if job.nature and job.algorithm == "sac":  # its PPO shares one by default
        policy["share_features_extractor"] = True
    if job.algorithm == "ppo":
        first_steps = ROLLOUT * job.env_count
        settings = {"n_steps": ROLLOUT, "n_epochs": EPOCHS}
    else:
        first_steps = (WARMUP + job.every) * job.env_count
        settings = {
            "learning_starts": WARMUP * job.env_count,
            "buffer_size": job.capacity,
            "train_freq": job.every,
        }
    if job.algorithm == "dqn":  # fnrl's period, and a greedy action at almost every step, as in most of a run
        settings |= {"target_update_interval": 250 * job.every, "exploration_initial_eps": 0.05}
    if job.env == "goal":
        settings["replay_buffer_class"] = __import__("stable_baselines3").HerReplayBuffer
    if job.algorithm == "droq":
        policy |= {"dropout_rate": 0.01, "layer_norm": True}
        settings |= {"gradient_steps": job.updates, "policy_delay": job.updates}
    kind = {"droq": "SAC", "crossq": "CrossQ"}.get(job.algorithm, job.algorithm.upper())
    model = getattr(__import__(package), kind)(
        "CnnPolicy" if job.has_images else "MultiInputPolicy" if job.env == "goal" else "MlpPolicy",
        _vector_env(job),
        learning_rate=LEARNING_RATE,
        batch_size=job.batch,
        policy_kwargs=policy,
        **settings,
    )

    def learn(count: int) -> int:
        before = model.num_timesteps
        model.learn(count, reset_num_timesteps=False)
        model.predict(model.observation_space.sample())  # waits for the last update
        return model.num_timesteps - before

    learn(first_steps)
    serve(lambda: learn(steps))


def rejax(name: str, steps: int, seeds: int = 1) -> None:
    """It slows down as its replay grows, so it gets a small one."""
    import jax
    import rejax

    job = JOBS[name]
    sizes = {"hidden_layer_sizes": (job.width, job.width)}
    common = {"env": job.env, "num_envs": job.env_count, "learning_rate": LEARNING_RATE}
    common |= {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    off_policy = {"batch_size": job.batch, "buffer_size": 10_000, "fill_buffer": WARMUP, "polyak": 0.995}
    on_policy = {
        "num_steps": ROLLOUT,
        "num_epochs": EPOCHS,
        "num_minibatches": ROLLOUT * job.env_count // job.batch,
    }
    if job.algorithm == "ppo":
        trainer = rejax.PPO.create(agent_kwargs=sizes | {"activation": "tanh"}, **on_policy, **common)
    elif job.algorithm == "pqn":
        trainer = rejax.PQN.create(**on_policy, **common)
        trainer = trainer.replace(agent=trainer.agent.clone(**sizes))
    elif job.algorithm == "sac":
        trainer = rejax.SAC.create(**sizes, **common, **off_policy)
    else:  # Rejax fixes the sizes of TD3's networks, so they are replaced
        trainer = rejax.TD3.create(**common, **off_policy)
        layers = sizes | {"activation": jax.nn.relu}
        trainer = trainer.replace(actor=trainer.actor.clone(**layers), critic=trainer.critic.clone(**layers))
    trainer = trainer.replace(eval_callback=lambda *_: ())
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

    serve(turn)


def bare_envs(name: str, vector: bool = False) -> None:
    """Nothing but the envs' own steps and resets, with actions that were drawn beforehand."""
    job = JOBS[name]
    copies = [envs.make(job.env) for _ in range(job.env_count)]
    actions = np.array(
        [[copy.action_space.sample() for copy in copies] for _ in range(job.steps // job.env_count)]
    )

    def step_each() -> int:
        for row in actions:
            for copy, action in zip(copies, row, strict=True):
                _, _, terminated, truncated, _ = copy.step(action)
                if terminated or truncated:
                    copy.reset()
        return job.steps

    def step_together() -> int:
        for row in actions:
            together.step(row)
        return job.steps

    if vector:
        together = gymnasium.make_vec(job.env, job.env_count)
    for env in [together] if vector else copies:
        env.reset(seed=0)
    serve(step_together if vector else step_each)


def matrix_products() -> None:
    """Its rate is floating-point operations a second, on large float32 products."""
    import jax

    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, product = jax.random.normal(jax.random.key(0), (size, size)), jax.jit(lambda a: a @ a)

    def turn() -> int:
        for _ in range(20):
            product(matrix).block_until_ready()
        return 20 * 2 * size**3

    serve(turn)

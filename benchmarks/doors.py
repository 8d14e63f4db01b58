"""Times what users do besides a training run, beside the fastest peer. Run it on an idle machine.

python -m benchmarks.doors [--rounds 5]

Every side has an untrained SAC. Evaluation and recording are whole calls, which load the stored policy.
"""

import argparse
import runpy
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks.harness import ROOT, Contender, Turn, print_table, serve_each, start_together, store

CALLS, BATCH, WARMUP, REPLAY_BATCH = 500, 1_024, 100, 128


class Size(NamedTuple):
    env: str
    width: int
    length: int  # of an episode, which an untrained policy never ends early
    episodes: int
    training_steps: int


SIZES = {
    "small": Size("MountainCarContinuous-v0", 32, 999, 10, 200),
    "large": Size("Pusher-v5", 512, 100, 50, 15),
}
# What each door of fnrl's is set against: a peer's door, and a limit.
DOORS = {
    "policy": ("policy", "NumPy's products"),
    "policy on a batch": ("policy on a batch", "NumPy's products on a batch"),
    "NumPy export": ("policy", "NumPy's products"),
    "ONNX export": ("policy", "NumPy's products"),
    "evaluation": ("evaluation", "the bare env"),
    "recording": ("recording", "the bare env"),
    "reading a dataset": (None, "h5py alone"),
    "own loop": ("own loop", "the bare env"),
}


def _repeated(call: Callable[[], object], times: int, each: int = 1) -> Turn:
    def turn() -> int:
        for _ in range(times):
            call()
        return times * each

    return turn


def _inputs(env: gymnasium.Env) -> tuple[np.ndarray, np.ndarray]:
    observation = env.reset(seed=0)[0].astype(np.float32)
    return observation, np.tile(observation, (BATCH, 1))


def _own_loop(size: Size) -> Turn:
    """The loop of the README."""
    import jax

    import fnrl

    env = gymnasium.make(size.env)
    agent = fnrl.sac(env.observation_space, env.action_space, hidden=(size.width,) * 2)
    buffer = fnrl.replay_buffer(env.observation_space, env.action_space, capacity=100_000)
    root, steps = jax.random.key(0), count()

    @jax.jit
    def act(state: Any, observation: Any, step: int) -> Any:
        return agent.act(state, observation, agent.initial_carry(), jax.random.fold_in(root, 2 * step))[0]

    @partial(jax.jit, donate_argnums=(0, 1))
    def learn(state: Any, replay: Any, transition: Any, step: int) -> Any:
        sample_key, update_key = jax.random.split(jax.random.fold_in(root, 2 * step + 1))
        replay = buffer.add(replay, transition)
        return agent.update(state, buffer.sample(replay, sample_key, REPLAY_BATCH), update_key)[0], replay

    state, replay, observation = jax.jit(agent.init)(root), buffer.init(), env.reset(seed=0)[0]

    def step() -> None:
        nonlocal state, replay, observation
        number = next(steps)
        action = np.asarray(act(state, observation, number))
        after, reward, terminated, truncated, _ = env.step(action)
        transition = fnrl.Transition(observation, action, reward, after, terminated, truncated)
        state, replay = learn(state, replay, transition, number)
        observation = env.reset()[0] if terminated or truncated else after

    def turn() -> int:
        done = _repeated(step, size.training_steps)()
        jax.block_until_ready(state)
        return done

    return turn


def _limits(size: Size, dataset: Path) -> dict[str, Turn]:
    import h5py

    env = gymnasium.make(size.env)
    action, (observation, batch) = env.action_space.sample(), _inputs(env)
    widths = (len(observation), size.width, size.width, len(action))
    first, second, third = (np.ones(shape, np.float32) for shape in pairwise(widths))

    def episode() -> None:
        env.reset()
        for _ in range(size.length):
            env.step(action)

    def read() -> None:
        with h5py.File(dataset / "data" / "main_data.hdf5") as file:
            file.visititems(lambda _, node: node[...].fill(0) if isinstance(node, h5py.Dataset) else None)

    return {
        "NumPy's products": _repeated(lambda: observation @ first @ second @ third, CALLS),
        "NumPy's products on a batch": _repeated(lambda: batch @ first @ second @ third, 20, BATCH),
        "the bare env": _repeated(episode, size.episodes // 2, size.length),
        "h5py alone": _repeated(read, 1, size.episodes * size.length),
    }


def _fnrls_doors(size: Size, folder: Path) -> dict[str, Turn]:
    import onnxruntime

    import fnrl
    from fnrl.spaces.tasks import Solo
    from fnrl.storage.datasets import Dataset

    config = {"env": {"id": size.env}, "agent": {"name": "sac"}, "network": {"hidden": [size.width] * 2}}
    run = fnrl.train(config, {"train.steps": 1, "eval.episodes": 0}, folder / "run", progress=False).out
    policy, env, names = fnrl.load_policy(run), gymnasium.make(size.env), count()
    (observation, batch), steps = _inputs(env), size.episodes * size.length
    fnrl.export(run, "numpy", folder / "policy.safetensors")
    in_numpy = runpy.run_path(str(folder / "fnrl_policy.py"))["Policy"](folder / "policy.safetensors")
    session = onnxruntime.InferenceSession(fnrl.export(run, "onnx", folder / "policy.onnx")[0])
    task = Solo(env.observation_space, env.action_space)

    def record() -> None:
        fnrl.record(run, episodes=size.episodes, out=folder / f"data{next(names)}")

    record()
    return _limits(size, folder / "data0") | {
        "policy": _repeated(partial(policy.act, observation, policy.initial_carry()), CALLS),
        "policy on a batch": _repeated(
            partial(policy.act_batch, batch, policy.initial_carry(BATCH)), 20, BATCH
        ),
        "NumPy export": _repeated(partial(in_numpy.act, observation, in_numpy.initial_carry()), CALLS),
        "ONNX export": _repeated(partial(session.run, ["action"], {"observation": observation}), CALLS),
        "evaluation": _repeated(partial(fnrl.evaluate, run, episodes=size.episodes), 1, steps),
        "recording": _repeated(record, 1, steps),
        "reading a dataset": _repeated(
            lambda: list(Dataset(str(folder / "data0"), task).episodes()), 1, steps
        ),
        "own loop": _own_loop(size),
    }


def _peers_doors(package: str, size: Size, folder: Path) -> dict[str, Turn]:
    """It has no recorder, so that is a plain loop which saves its arrays."""
    from stable_baselines3.common.evaluation import evaluate_policy

    kind, env = __import__(package).SAC, gymnasium.make(size.env)
    sizes = {"learning_starts": WARMUP, "batch_size": REPLAY_BATCH, "buffer_size": 100_000}
    model = kind("MlpPolicy", size.env, policy_kwargs={"net_arch": [size.width] * 2}, **sizes)
    model.save(folder / "model")
    model.learn(WARMUP)
    (observation, batch), steps = _inputs(env), size.episodes * size.length

    def evaluate() -> None:
        evaluate_policy(kind.load(folder / "model"), env, size.episodes, warn=False)

    def record() -> None:
        loaded = kind.load(folder / "model")
        for number in range(size.episodes):
            rows = [(env.reset()[0], env.action_space.low, 0.0)]
            for _ in range(size.length):
                action = loaded.predict(rows[-1][0], deterministic=True)[0]
                after, reward, *_ = env.step(action)
                rows.append((after, action, float(reward)))
            np.savez(folder / str(number), *map(np.stack, zip(*rows, strict=True)))

    def learn() -> None:
        model.learn(size.training_steps, reset_num_timesteps=False)
        model.predict(observation)  # waits for the last update

    return {
        "policy": _repeated(partial(model.predict, observation, deterministic=True), CALLS),
        "policy on a batch": _repeated(partial(model.predict, batch, deterministic=True), 20, BATCH),
        "evaluation": _repeated(evaluate, 1, steps),
        "recording": _repeated(record, 1, steps),
        "own loop": _repeated(learn, 1, size.training_steps),
    }


def doors(package: str) -> None:
    of_a_size = _fnrls_doors if package == "fnrl" else partial(_peers_doors, package)
    with tempfile.TemporaryDirectory() as folder:
        turns = {}
        for name, size in SIZES.items():
            Path(folder, name).mkdir()
            turns |= {f"{door}, {name}": turn for door, turn in of_a_size(size, Path(folder, name)).items()}
        serve_each(turns)


def main() -> None:
    from benchmarks.peers import TORCH_TUNINGS, peers
    from benchmarks.results_page import doors_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    arguments = parser.parse_args()
    start = partial(Contender, peers(arguments.peers), "doors:doors")
    rivals = start_together(
        {"fnrl": partial(Contender, sys.executable, "doors:doors", package="fnrl")}
        | {
            f"{peer} ({tuning})": partial(start, variables, package=package)
            for peer, package in (("Stable-Baselines3", "stable_baselines3"), ("SBX", "sbx"))
            for tuning, variables in TORCH_TUNINGS.items()
        }
    )
    ours = rivals.pop("fnrl")
    results = {}
    for door, (theirs, limit) in DOORS.items():
        for size in SIZES:
            turns = {
                "fnrl": partial(ours.turn, f"{door}, {size}"),
                limit: partial(ours.turn, f"{limit}, {size}"),
            }
            if theirs:
                heat = {name: partial(each.turn, f"{theirs}, {size}") for name, each in rivals.items()}
                winner = max(heat, key=lambda name: max(heat[name]() for _ in range(2)))
                turns[winner] = heat[winner]
            rounds = [[turn() for turn in turns.values()] for _ in range(arguments.rounds + 1)][1:]
            results[f"{door}, {size}"] = dict(zip(turns, zip(*rounds, strict=True), strict=True))
    for each in (ours, *rivals.values()):
        each.finish()
    store("doors", doors=results)
    print_table(*doors_table())


if __name__ == "__main__":
    main()

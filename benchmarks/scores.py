"""Trains presets through the command line, and scores their final policies.

    python -m benchmarks.scores [NAME ...] [--jobs 2]

Each result is written to benchmarks/results/scores/. Finished runs under --runs are not repeated,
and the seeds of a preset share their compiled programs.
"""

import argparse
import json
import os
import queue
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import RESULTS, in_a_child, print_table
from benchmarks.results_page import score_rows

MPE2 = ("env.suite=pettingzoo",)


class Recording(NamedTuple):
    """A dataset, played by the first seed of another entry."""

    player: str
    episodes: int
    noise: float = 0.0


class Entry(NamedTuple):
    preset: str
    seeds: int = 3
    episodes: int = 100
    train: tuple[str, ...] = ()
    evaluate: tuple[str, ...] = ()
    first_seed: int = 100  # presets are tuned on the seeds below it
    data: Recording | None = None


# What each method needs beside `methods-pendulum`. The residual torsos are 4 times as wide inside a block.
SHRUNK = {
    "tqc": ("agent.critics=2", "agent.alpha_lr=3e-3"),
    "crossq": ("agent.alpha_lr=3e-3", "agent.policy_delay=1"),
    "droq": (
        "agent.alpha_lr=3e-3",
        "train.updates_per_step=2",
        "agent.policy_delay=2",
        "agent.lr_schedule_updates=15000",
    ),
    "simba": ("network.hidden=[32]",),
    "simbav2": ("network.hidden=[32]",),
    "xqc": (),
    "flashsac": ("network.hidden=[32]",),
    "fasttd3": ("agent.value_min=-700", "agent.value_max=0"),
}

HALF_TRAINED = Recording("half-trained-halfcheetah", 100, noise=0.1)
EXPERT = Recording("td3-mountaincar", 20)
SIX_AGENTS = ("env.kwargs.N=6",)

ENTRIES = {
    **{f"{agent}-pendulum": Entry(f"{agent}-pendulum", 5) for agent in ("sac", "td3", "ddpg")},
    **{f"{a}-spread": Entry(f"{a}-spread", 3, 500, evaluate=MPE2) for a in ("maddpg", "matd3", "masac")},
    "maddpg-spread-mpe2": Entry("maddpg-spread", 1, 500, MPE2),
    "maddpg-speaker-listener": Entry("maddpg-speaker-listener", 3, 500),
    **{name: Entry(name, 3) for name in ("sac-gru-pendulum-v", "td3-lstm-pendulum-v")},
    "sac-no-memory-pendulum-v": Entry(
        "sac-gru-pendulum-v", 1, train=("network.memory=none", "replay.batch_size=384")
    ),
    "td3-no-memory-pendulum-v": Entry(
        "td3-lstm-pendulum-v", 1, train=("network.memory=none", "replay.batch_size=384")
    ),
    **{
        f"{agent}-{memory}-cue": Entry(
            "sac-gru-cue", seeds, 1000, (f"agent.name={agent}", f"network.memory={memory}")
        )
        for agent in ("ddpg", "td3", "sac")
        for memory, seeds in (("gru", 3), ("none", 1))
    },
    **{name: Entry(name, 3) for name in ("sac-cartpole", "ppo-cartpole", "ppo-pendulum")},
    **{
        f"classic-{name}": Entry(f"classic-{name}", 1) for name in ("ddpg", "sac", "ddpg-rnn", "actor-critic")
    },
    "classic-maddpg": Entry("classic-maddpg", 1, 500),
    "sac-halfcheetah": Entry("sac-halfcheetah", 3, 20),
    **{name: Entry(name, 1) for name in ("td3-mountaincar", "sac-lunarlander", "sac-large-batch")},
    **{name: Entry(name, 1, 20) for name in ("sac-gymnax-pendulum", "sac-playground-cartpole")},
    "ppo-playground-cartpole": Entry("ppo-playground-cartpole", 1, 20),
    "maddpg-jaxmarl-spread": Entry("maddpg-jaxmarl-spread", 1, 500),
    **{
        f"{name}-pendulum": Entry("methods-pendulum", train=(f"agent.name={name}", *own))
        for name, own in SHRUNK.items()
    },
    **{name: Entry(name) for name in ("quick-pendulum", "ppo-gru-cartpole-p")},
    "tqc-lstm-pendulum-v": Entry("tqc-lstm-pendulum-v", 3, first_seed=103),  # 100 to 102 scored a shorter run
    # Seeds 100 and 101 scored other settings.
    **{
        name: Entry(name, 3, 20, first_seed=103)
        for name in ("quick-walker2d", "quick-ant", "quick-halfcheetah")
    },
    "ppo-no-memory-cartpole-p": Entry("ppo-gru-cartpole-p", 1, train=("network.memory=none",)),
    **{
        name: Entry(name, 3, 500, evaluate=MPE2)
        for name in ("matd3-categorical-spread", "mappo-spread", "quick-spread")
    },
    **{name: Entry(name, 5) for name in ("dqn-cartpole", "dqn-acrobot")},
    **{
        f"{name}-{task}": Entry(f"agent.name={name}", 3, train=(f"env.id={env}",), first_seed=seed)
        for name, seed in (("pqn", 106), ("rainbow", 100))  # 100 to 105 have scored other defaults of PQN
        for task, env in (("cartpole", "CartPole-v1"), ("acrobot", "Acrobot-v1"))
    },
    "pqn-memory-chain": Entry("pqn-memory-chain", 3, 1000),
    "pqn-no-memory-chain": Entry("pqn-memory-chain", 3, 1000, train=("network.memory=none",)),
    **{
        f"pqn-{game.lower()}": Entry("pqn-minatar", train=(f"env.id={game}-MinAtar",))
        for game in ("Breakout", "Asterix", "Freeway")
    },
    "pqn-pong": Entry("pqn-pong", 1, 10, first_seed=102),  # 100 and 101 have scored other settings
    **{name: Entry(name, 1, 500) for name in ("qmix-lbforaging", "pqn-vdn-smax")},
    "her-reach": Entry("her-reach"),
    "no-her-reach": Entry("her-reach", train=("replay.hindsight=none",)),
    "her-parking": Entry("her-parking", 2, first_seed=102),  # 100 and 101 have scored other settings
    **{name: Entry(name, 1, 20) for name in ("sac-dmc-cartpole", "drqv2-cartpole-pixels")},
    "half-trained-halfcheetah": Entry("sac-halfcheetah", 1, 20, train=("train.steps=35_000",)),
    "td3bc-halfcheetah": Entry("td3bc-halfcheetah", 3, 20, data=HALF_TRAINED),
    "cloning-halfcheetah": Entry("td3bc-halfcheetah", 3, 20, train=("agent.bc_alpha=0",), data=HALF_TRAINED),
    "sac-data-mountaincar": Entry("sac-mountaincar", episodes=20, data=EXPERT),
    "sac-no-data-mountaincar": Entry("sac-mountaincar", episodes=20),
    **{
        f"td3-{name}-halfcheetah": Entry("td3-halfcheetah", 2, 20, train=(f"replay.priority={priority}",))
        for name, priority in (("uniform", "none"), ("lap", "lap"))
    },
    "mappo-gru-smax": Entry("mappo-gru-smax", 1, 500),
    **{
        f"masac-{critic}-six": Entry(
            "masac-spread", 1, 500, train=(*SIX_AGENTS, f"agent.critic_input={critic}")
        )
        for critic in ("all", "pooled")
    },
}


def fnrl(core: int | None, *words: str) -> str:
    pinned = ["taskset", "-c", str(core)] if core is not None and shutil.which("taskset") else []
    done = subprocess.run([*pinned, sys.executable, "-m", "fnrl", *words], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"fnrl {' '.join(words)}:\n{done.stderr[-2000:]}")
    return done.stdout


def _dataset_folder(recording: Recording, runs: Path) -> Path:
    return runs / recording.player / "dataset"


def record(recording: Recording, runs: Path) -> None:
    folder = _dataset_folder(recording, runs)
    if folder.exists():
        return
    seed = ENTRIES[recording.player].first_seed
    score(recording.player, seed, runs, None)
    flags = ("--episodes", str(recording.episodes), "--noise", str(recording.noise), "--out", str(folder))
    fnrl(None, "record", str(runs / recording.player / f"seed{seed}"), *flags)


def score(name: str, seed: int, runs: Path, core: int | None) -> dict[str, Any]:
    entry, out = ENTRIES[name], runs / name / f"seed{seed}"
    if not (out / "score.json").exists():
        places = ("--out", str(out), "--compilation-cache", str(runs / "compiled"))
        data = [f"replay.data={_dataset_folder(entry.data, runs)}"] if entry.data else []
        fnrl(core, "train", entry.preset, *entry.train, *data, f"seed={seed}", *places)
        scored = fnrl(core, "eval", str(out), *entry.evaluate, "--episodes", str(entry.episodes), "--json")
        (out / "score.json").write_text(scored)
    scored, summary = (json.loads((out / file).read_text()) for file in ("score.json", "summary.json"))
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    print(f"{name} seed {seed}: {scored['return']:.2f} in {summary['seconds']:.0f} s", flush=True)
    return {
        "seed": seed,
        "return": round(scored["return"], 3),
        **({"success": scored["success"]} if "success" in scored else {}),
        "steps": summary["steps"],
        "seconds": round(summary["seconds"]),
        "device": summary["device"],
        "curve": [
            [r["step"], round(r["seconds"]), round(r["eval_return"], 2)] for r in rows if "eval_return" in r
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(ENTRIES)}")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each pinned to a core")
    parser.add_argument("--runs", type=Path, default=Path("runs/scores"))
    parser.add_argument("--results", type=Path, default=RESULTS / "scores")
    arguments = parser.parse_args()
    cores: queue.Queue[int | None] = queue.Queue()
    for core in sorted(os.sched_getaffinity(0))[: arguments.jobs] if arguments.jobs > 1 else [None]:
        cores.put(core)

    def job(name: str, seed: int) -> dict[str, Any]:
        core = cores.get()
        try:
            return score(name, seed, arguments.runs, core)
        finally:
            cores.put(core)

    arguments.results.mkdir(parents=True, exist_ok=True)
    names = arguments.names or list(ENTRIES)
    for name in names:
        if recording := ENTRIES[name].data:
            record(recording, arguments.runs)
    results = {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = {
            name: [pool.submit(job, name, ENTRIES[name].first_seed + s) for s in range(ENTRIES[name].seeds)]
            for name in names
        }
        for name, futures in jobs.items():
            runs = [future.result() for future in futures]
            result = {"machine": in_a_child("machine"), **ENTRIES[name]._asdict(), "runs": runs}
            (arguments.results / f"{name}.json").write_text(json.dumps(result) + "\n")
            results[name] = result
    print_table(*score_rows(results))


if __name__ == "__main__":
    main()

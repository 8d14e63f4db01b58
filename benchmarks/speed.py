"""Times fnrl, Stable-Baselines3, SBX and Rejax in turn, on the same settings. Run it on an idle machine.

python -m benchmarks.speed [--algorithms sac td3 ddpg] [--widths 256 64] [--parts launch steady replay]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import jax

from benchmarks.harness import ROOT, Contender, machine, peer_python, print_table, race

SIZES = {256: (256, 400), 64: (128, 2000)}  # for each width: the batch, and steps in a turn on a CPU
PARTS = ["launch", "steady", "replay"]
# Products of [batch, width] by [width, width] in one update, forward and backward.
PRODUCTS = {"sac": 16, "td3": 11.5, "ddpg": 10}
RIVALS = {"SBX": "fnrl host", "Stable-Baselines3": "fnrl host", "Rejax": "fnrl scan"}


def peers(folder: Path) -> str:
    same_jax = f"jax{'[cuda13]' if jax.default_backend() == 'gpu' else ''}=={jax.__version__}"
    packages = [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sbx-rl==0.28.0",
        "rejax==0.1.3",
        "gymnax==0.0.9",
        "gymnasium[mujoco]",
    ]
    return peer_python(folder, [same_jax, *packages])


def steady(python: str, algorithm: str, width: int, batch: int, steps: int) -> None:
    job = {"algorithm": algorithm, "width": width, "batch": batch}
    ours, slower = sys.executable, {"steps": steps // 2, **job}
    contenders = {
        "fnrl host": Contender(ours, "contenders:fnrl", **job, steps=steps, suite="gymnasium"),
        "SBX": Contender(python, "contenders:baselines", **slower, package="sbx"),
        "Stable-Baselines3": Contender(
            python, "contenders:baselines", **job, steps=steps // 5, package="stable_baselines3"
        ),
        "fnrl scan": Contender(ours, "contenders:fnrl", **job, steps=steps, suite="builtin"),
    }
    replays = {"Rejax": 131_072, "Rejax, small replay": 10_000}  # it slows down as its buffer grows
    if algorithm != "ddpg":  # Rejax has none, and its TD3 needs two critics
        for name, rows in replays.items():
            contenders[name] = Contender(python, "contenders:rejax", **slower, capacity=rows)
    if (algorithm, width, jax.default_backend()) == ("sac", 64, "cpu"):
        # fnrl's command line chooses one thread at this size, so the peers try it too.
        contenders["SBX, one thread"] = Contender(
            python, "contenders:baselines", one_thread=True, **slower, package="sbx"
        )
        for name, rows in replays.items():
            contenders[f"{name}, one thread"] = Contender(
                python, "contenders:rejax", one_thread=True, **slower, capacity=rows
            )
    results = race(contenders | {"limit": Contender(ours, "contenders:matrix_products")})
    limit = results["limit"]["rate"] / (PRODUCTS[algorithm] * 2 * batch * width**2)
    print(f"{algorithm}, {width}x{width}, batch {batch}; {results['limit']['rate'] / 1e9:.0f} GFLOP/s")
    rows = [
        (
            name,
            f"{own['rate']:,.0f}",
            f"{results[rival]['rate'] / own['rate']:.2f}x"
            if (rival := RIVALS.get(name.split(",")[0]))
            else "",
            f"{own['compile_seconds']:.1f}",
            own["peak_mib"],
            f"{own['rate'] / limit:.0%}",
        )
        for name, own in results.items()
        if name != "limit"
    ]
    print_table(("", "steps/s", "fnrl is", "compile s", "peak MiB", "of the product rate"), rows)


def launch(python: str) -> None:
    job, times = {"algorithm": "sac", "width": 256, "batch": 256}, []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as out:
            ours = Contender(sys.executable, "contenders:fnrl_launch", **job, out=out)
            ours.process.communicate()
        theirs = Contender(python, "contenders:baselines", **job, steps=1, package="sbx").finish()
        times.append((ours.facts["launch_seconds"], theirs["launch_seconds"]))
    fnrl, sbx = map(statistics.median, zip(*times, strict=True))
    print(f"Launch to first update: fnrl {fnrl:.1f} s, SBX {sbx:.1f} s, ratio {fnrl / sbx:.2f}\n")


def capacity(suite: str) -> None:
    """The scan driver fills the large ring first. Stepping Gymnasium that often would take minutes."""
    job = {"algorithm": "sac", "width": 64, "batch": 128, "steps": 500, "suite": suite}
    warmups = {10**4: 10**4, 10**6: 10**6 if suite == "builtin" else 10**4}
    racers = {
        str(n): Contender(sys.executable, "contenders:fnrl", **job, capacity=n, warmup=w)
        for n, w in warmups.items()
    }
    small, large = (own["rates"] for own in race(racers, rounds=15).values())
    cost = statistics.median(a / b for a, b in zip(small, large, strict=True)) - 1
    print(f"A replay of 1,000,000 against 10,000, {suite} Pendulum: {cost:+.1%} time per step", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="*", default=list(PRODUCTS), choices=list(PRODUCTS))
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    parser.add_argument("--widths", nargs="*", type=int, default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--parts", nargs="*", default=PARTS, choices=PARTS)
    arguments = parser.parse_args()
    python = peers(arguments.peers)
    print(f"{machine()}. Medians of three.\n")
    if "launch" in arguments.parts:
        launch(python)
    for algorithm in arguments.algorithms if "steady" in arguments.parts else ():
        for width in arguments.widths:
            batch, steps = SIZES[width]
            steady(python, algorithm, width, batch, steps if jax.default_backend() == "cpu" else 2000)
    for suite in ("gymnasium", "builtin") if "replay" in arguments.parts else ():
        capacity(suite)


if __name__ == "__main__":
    main()

"""Times MADDPG against AgileRL, recurrent SAC against torch, and compiling 30 agents against 3.

python -m benchmarks.memory_and_teams
"""

import argparse
import sys
from pathlib import Path

from benchmarks.harness import ROOT, Contender, machine, peer_python, print_table, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-agilerl", help="where to install AgileRL")
    theirs = peer_python(parser.parse_args().peers, ["torch==2.13.0", "agilerl==2.58.*", "peft"])
    ours = sys.executable
    matches = {
        "MADDPG updates/s, against AgileRL": [(ours, "fnrl_maddpg", 600), (theirs, "agilerl_maddpg", 120)],
        "GRU SAC updates/s, against torch's nn.GRU": [
            (ours, "fnrl_gru_sac", 60),
            (theirs, "torch_gru_sac", 40),
        ],
    }
    results = {}
    for name, pair in matches.items():
        raced = race({f: Contender(python, f"update_contenders:{f}", updates=n) for python, f, n in pair})
        results[name] = [own["rate"] for own in raced.values()]
    compilers = [Contender(ours, "update_contenders:fnrl_compile", agents=count) for count in (30, 3)]
    seconds = [[1 / each.turn() for each in compilers] for _ in range(3)]
    results["seconds to compile 30 agents, against 3"] = [
        sorted(own)[1] for own in zip(*seconds, strict=True)
    ]
    for each in compilers:
        each.finish()
    print(f"{machine()}. Medians of three.\n")
    print_table(
        ("", "fnrl", "other", "ratio"),
        [(n, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}x") for n, (a, b) in results.items()],
    )


if __name__ == "__main__":
    main()

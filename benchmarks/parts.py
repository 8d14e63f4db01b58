"""Times what two parts cost: prioritised replay, and a team of twice the size under each kind of critic.

python -m benchmarks.parts
"""

import statistics
import sys
from functools import partial

from benchmarks.harness import Contender, machine, print_table, race, start_together

ROUNDS = 5
# The warm-up fills replay, so every timed step samples from a million rows.
FULL_REPLAY = {
    "env": {"suite": "builtin", "id": "Pendulum-v1"},
    "agent": {"name": "td3"},
    "network": {"hidden": [256, 256]},
    "replay": {"capacity": 1_000_000, "batch_size": 256},
    "train": {"warmup": 1_000_000},
    "log": {"tensorboard": False},
}


def time_ratio(target: str, base: dict[str, object], other: dict[str, object]) -> tuple[str, str, str]:
    """Milliseconds for each, and the median of the rounds' own ratios."""
    starts = {"base": base, "other": other}
    contenders = start_together(
        {n: partial(Contender, sys.executable, target, **s) for n, s in starts.items()}
    )
    first, second = race(contenders, ROUNDS).values()
    ratio = statistics.median(a / b for a, b in zip(first["rates"], second["rates"], strict=True))
    return f"{1e3 / first['rate']:.2f}", f"{1e3 / second['rate']:.2f}", f"{ratio:.2f}x"


def main() -> None:
    replays = (
        {"config": FULL_REPLAY, "overrides": {"replay.priority": kind}, "steps": 500}
        for kind in ("none", "lap")
    )
    rows = [("A step of TD3: uniform replay, then LAP", *time_ratio("contenders:fnrl_turns", *replays))]
    for critic in ("pooled", "all"):
        teams = ({"agents": agents, "critic_input": critic, "updates": 100} for agents in (6, 12))
        name = f"An update of MASAC with `critic_input={critic}`: 6 agents, then 12"
        rows.append((name, *time_ratio("update_contenders:fnrl_spread_team", *teams)))
    print(f"{machine()}. Medians of {ROUNDS}.\n")
    print_table(("", "First, ms", "Second, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()

"""Prints the parity table of docs/porting.md: python -m tests.parity.table"""

import tests.conftest  # noqa: F401 (its XLA flags shorten the compiling)
from tests.parity.pair import first_step, long_run
from tests.parity.sb3_contrib_methods import against_sb3_contrib
from tests.parity.sb3_contrib_rollouts import against_sb3_contribs_ppo
from tests.parity.stable_baselines import against_stable_baselines
from tests.parity.test_references import EVERY_CASE


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    row("Algorithm", "Reference", "dtype", "Updates", "Largest error")
    row(*["---"] * 5)
    errors = [
        (first_step(*case).largest_error, long_run(*case).largest_error) for case in EVERY_CASE.values()
    ]
    for dtype, updates, largest in zip(("float32", "float64"), (1, 100), map(max, *errors), strict=True):
        row(f"The worst of {len(errors)} cases", "torch", dtype, updates, f"{largest:.0e}")
    variants = [
        ("ddpg", {}),
        ("td3", {}),
        ("sac", {}),
        ("sac", {"tanh_epsilon": 0}),
        ("sac", {"critic_loss_weight": 1}),
    ]
    for algorithm, changes in variants:
        name = f"sb3-{algorithm}" + "".join(f" with fnrl's default `{key}`" for key in changes)
        row(
            name,
            "Stable-Baselines3",
            "float64",
            50,
            f"{against_stable_baselines(algorithm, **changes).largest_error:.0e}",
        )
    for name, algorithm in (("TQC", "tqc"), ("CrossQ", "crossq")):
        row(name, "sb3-contrib", "float64", 50, f"{against_sb3_contrib(algorithm).largest_error:.0e}")
    unbiased = against_sb3_contrib("crossq", variance=None).largest_error
    row("CrossQ, against its unbiased variance", "sb3-contrib", "float64", 50, f"{unbiased:.0e}")
    for kind in ("masked", "recurrent"):
        row(
            f"PPO: {kind}", "sb3-contrib", "float32", 3, f"{against_sb3_contribs_ppo(kind).largest_error:.0e}"
        )


if __name__ == "__main__":
    main()

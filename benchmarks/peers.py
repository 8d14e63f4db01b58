"""Installs the peers, and finds the settings of threads and XLA under which each is fastest."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax

from benchmarks.harness import Contender, peer_python, start_together, time_turns

Tunings = Mapping[str, Mapping[str, str]]  # environment variables, under a name for the table
ONE_THREAD = {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1"}
# What fnrl asks of XLA, in fnrl/backend/compiling.py.
FNRLS_OPTIONS = {
    "XLA_FLAGS": "--xla_cpu_experimental_ynn_fusion_type=individual_dot "
    "--xla_cpu_copy_insertion_use_region_analysis=true --xla_cpu_prefer_vector_width=512"
}
TORCH_TUNINGS: Tunings = {"all threads": {}, "one thread": ONE_THREAD}
JAX_TUNINGS: Tunings = {
    **TORCH_TUNINGS,
    **{f"{name} and fnrl's XLA options": own | FNRLS_OPTIONS for name, own in TORCH_TUNINGS.items()},
}


def peers(folder: Path) -> str:
    """The Python of an environment that has them, and the same JAX as fnrl."""
    same_jax = f"jax{'[cuda13]' if jax.default_backend() == 'gpu' else ''}=={jax.__version__}"
    packages = [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sbx-rl==0.28.0",
        "rejax==0.1.3",
        "optuna",
        "ale-py",
        "opencv-python-headless",
        "gymnax==0.0.9",
        "gymnasium[mujoco]",
    ]
    return peer_python(folder, [same_jax, *packages])


def at_its_best(
    peer: str, python: str, target: str, tunings: Tunings, **settings: Any
) -> dict[str, Contender]:
    """The winner of a heat among the tunings, by its name. The heat's times count for nothing else."""
    if jax.default_backend() != "cpu":
        return {peer: Contender(python, target, **settings)}
    heat = start_together(
        {
            name: partial(Contender, python, target, variables, **settings)
            for name, variables in tunings.items()
        }
    )
    rates = time_turns(heat, rounds=2)
    winner = max(rates, key=lambda name: max(rates[name]))
    for name in heat.keys() - {winner}:
        heat[name].finish()
    return {f"{peer} ({winner})": heat[winner]}

"""Reinforcement learning as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

from fnrl.errors import ConfigError, TrainingError
from fnrl.tuning.garbage import gc_paused

if TYPE_CHECKING:
    from fnrl.agents.base import Agent, AgentState
    from fnrl.agents.constructors import (
        crossq,
        ddpg,
        droq,
        drqv2,
        fasttd3,
        flashsac,
        ippo,
        maddpg,
        mappo,
        masac,
        matd3,
        ppo,
        sac,
        simba,
        simbav2,
        td3,
        td3bc,
        tqc,
        xqc,
    )
    from fnrl.agents.parts.hooks import LossTerms
    from fnrl.agents.parts.minibatches import fit_value
    from fnrl.analysis.comparison import compare
    from fnrl.analysis.plots import plot
    from fnrl.analysis.reading import load_runs
    from fnrl.core.types import Transition
    from fnrl.evaluation.evaluate import evaluate
    from fnrl.evaluation.record import record
    from fnrl.interop.export import export
    from fnrl.interop.torch_import import import_torch
    from fnrl.policies.files import load_agent, load_policy, save_policy
    from fnrl.policies.policy import Policy
    from fnrl.replay.ring import replay_buffer
    from fnrl.runs.api import Result, train
    from fnrl.runs.callbacks import Report
    from fnrl.runs.early_stopping import early_stopping
    from fnrl.runs.sweep import sweep

__all__ = [
    "Agent",
    "AgentState",
    "ConfigError",
    "LossTerms",
    "Policy",
    "Report",
    "Result",
    "TrainingError",
    "Transition",
    "compare",
    "crossq",
    "ddpg",
    "droq",
    "drqv2",
    "early_stopping",
    "evaluate",
    "export",
    "fasttd3",
    "fit_value",
    "flashsac",
    "import_torch",
    "ippo",
    "load_agent",
    "load_policy",
    "load_runs",
    "maddpg",
    "mappo",
    "masac",
    "matd3",
    "plot",
    "ppo",
    "record",
    "replay_buffer",
    "sac",
    "save_policy",
    "simba",
    "simbav2",
    "sweep",
    "td3",
    "td3bc",
    "tqc",
    "train",
    "xqc",
]

# Names load on first use, so that `fnrl --help` and env workers do not wait for flax.
_HOMES = {
    "agents.base": ("Agent", "AgentState"),
    "agents.constructors": (
        *("ddpg", "maddpg", "masac", "matd3", "ppo", "sac", "td3"),
        *("crossq", "droq", "fasttd3", "flashsac", "simba", "simbav2", "tqc", "xqc"),
        *("drqv2", "ippo", "mappo", "td3bc"),
    ),
    "agents.parts.hooks": ("LossTerms",),
    "agents.parts.minibatches": ("fit_value",),
    "analysis.comparison": ("compare",),
    "analysis.plots": ("plot",),
    "analysis.reading": ("load_runs",),
    "core.types": ("Transition",),
    "interop.export": ("export",),
    "interop.torch_import": ("import_torch",),
    "replay.ring": ("replay_buffer",),
    "policies.files": ("load_agent", "load_policy", "save_policy"),
    "runs.api": ("Result", "train"),
    "evaluation.record": ("record",),
    "evaluation.evaluate": ("evaluate",),
    "runs.early_stopping": ("early_stopping",),
    "policies.policy": ("Policy",),
    "runs.callbacks": ("Report",),
    "runs.sweep": ("sweep",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("fnrl")
    for module, names in _HOMES.items():
        if name in names:
            with gc_paused():
                return getattr(importlib.import_module(f"fnrl.{module}"), name)
    raise AttributeError(f"module 'fnrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

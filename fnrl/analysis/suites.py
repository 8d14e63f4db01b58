"""Named sets of tasks, each with the two fixed scores that count as 0 and as 1."""

import csv
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fnrl.analysis.run import Reference
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

_MUJOCO_SOURCE = (
    "a random policy's score and TD3's final one on the v4 envs, from SimbaV2's code (Lee et al., 2025)"
)
_MUJOCO = {
    "HalfCheetah": (-289.415, 10574),
    "Hopper": (18.791, 3226),
    "Walker2d": (2.791, 3946),
    "Ant": (-70.288, 3942),
    "Humanoid": (120.423, 5165),
}
_DMC_SOURCE = "the lowest and the highest possible return, 0 and 1,000 (Tassa et al., 2018)"
_DMC = {
    "acrobot": ("swingup",),
    "ball_in_cup": ("catch",),
    "cartpole": ("balance", "balance_sparse", "swingup", "swingup_sparse"),
    "cheetah": ("run",),
    "dog": ("run", "stand", "trot", "walk"),
    "finger": ("spin", "turn_easy", "turn_hard"),
    "fish": ("swim",),
    "hopper": ("hop", "stand"),
    "humanoid": ("run", "stand", "walk"),
    "pendulum": ("swingup",),
    "quadruped": ("run", "walk"),
    "reacher": ("easy", "hard"),
    "walker": ("run", "stand", "walk"),
}
_MINATAR_SOURCE = "0 and the score of the PPO checkpoint in gymnax's README (Lange, 2022)"
_MINATAR = {"Asterix": 15, "Breakout": 28, "Freeway": 58, "SpaceInvaders": 131}
_ATARI_SOURCE = "a random policy's score and a human's, from DQN Zoo (Quan and Ostrovski, 2020)"


class SuiteTask(NamedTuple):
    settings: Mapping[str, Any]  # of the env, by dotted key
    reference: Reference


@functools.cache
def suites() -> dict[str, dict[str, SuiteTask]]:
    _, *games = csv.reader(Path(__file__).with_name("atari_references.csv").read_text("utf-8").splitlines())
    return {
        "mujoco": {
            name.lower(): SuiteTask(
                {"env.suite": "gymnasium", "env.id": f"{name}-v5"}, Reference(*scores, _MUJOCO_SOURCE)
            )
            for name, scores in _MUJOCO.items()
        },
        "dmc": {
            name: SuiteTask(
                {"env.suite": "gymnasium", "env.id": f"shimmy:dm_control/{name}-v0", "env.action_repeat": 2},
                Reference(0, 1000, _DMC_SOURCE),
            )
            for name in (f"{body}-{goal}" for body, goals in _DMC.items() for goal in goals)
        },
        "minatar": {
            f"{name.lower()}-minatar": SuiteTask(
                {"env.suite": "gymnax", "env.id": f"{name}-MinAtar"}, Reference(0, score, _MINATAR_SOURCE)
            )
            for name, score in _MINATAR.items()
        },
        "atari": {
            game: SuiteTask(
                {"env.suite": "atari", "env.id": game.title().replace("_", "")},
                Reference(float(random), float(human), _ATARI_SOURCE),
            )
            for game, random, human in games
        },
    }


def task_key(name: str) -> str:
    """Equal for the spellings and versions of one task, such as `ALE/MsPacman-v5` and `ms_pacman`."""
    bare = re.sub(r"^(\w+:)?(ALE/|dm_control/)?|(NoFrameskip|Deterministic)?-v\d+$", "", name)
    return re.sub(r"^cup-|[-_ ]", lambda found: "ballincup" * (found[0] == "cup-"), bare.lower())


def suite_named(name: str) -> dict[str, SuiteTask]:
    if name not in suites():
        raise ConfigError(
            f"a suite is one of {', '.join(suites())}, not `{name}`.{suggestion(name, suites())}"
        )
    return suites()[name]


def find_in_suite(suite: str, task: str) -> str | None:
    return next((name for name in suite_named(suite) if task_key(name) == task_key(task)), None)

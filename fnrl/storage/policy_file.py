"""Policy files: what they hold, and which one of a folder is meant."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.registry import REGISTRY
from fnrl.core.trees import named_leaves
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import reference_name, resolve
from fnrl.spaces.tasks import Task, describe_task
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.files import write_atomically
from fnrl.storage.folder import LostSummary, how_to_rebuild, is_run_folder, read_summary
from fnrl.storage.migrations import newest_version, upgraded
from fnrl.storage.migrations.policy import CHAIN

# The keys of the `agent` and `network` sections that may name a user's code.
CODE = ("name", "factory", "wrapper", "memory", "actor", "critic", "optimizer", "actor_loss", "critic_loss")
log = logging.getLogger("fnrl")

Description = dict[str, Any]  # a file's JSON metadata


class DamagedPolicy(ConfigError):
    """A policy file that is missing, cut, changed or not one at all."""


def policy_path(folder: Path, seed: int, best: bool = False) -> Path:
    return folder / "policies" / f"{'best' if best else 'final'}-seed{seed}.safetensors"


def write_policy_file(
    path: Path,
    agent: AgentSettings,
    network: NetworkConfig,
    task: Task,
    params: Tree,
    step: int | None,
    score: float | None,
    ranking: Mapping[str, object] | None = None,
    action_repeat: int = 1,
    needs_wrapper: bool = False,
) -> None:
    """`score` is the policy's return. A best policy's `ranking` says what it was chosen by."""
    description = {
        "format_version": newest_version(CHAIN),
        "agent": agent.plain() | agent.verbatim(),
        "network": {} if agent.name == "custom" else network.plain(),
        "spaces": describe_task(task),
        "action_repeat": action_repeat,
        "needs_wrapper": needs_wrapper,
        "step": step,
        "return": score,
        **(ranking or {}),
    }
    arrays = {name: np.array(leaf, order="C") for name, leaf in named_leaves(params).items()}
    description = json.loads(json.dumps(description))
    description["checksum"] = _checksum(description, arrays)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, safetensors.numpy.save(arrays, {"fnrl": json.dumps(description)}))


def _checksum(description: Description, arrays: Mapping[str, np.ndarray]) -> str:
    content = {key: value for key, value in description.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()


def read_policy_file(path: Path) -> tuple[Description, dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = dict(json.loads(file.metadata()["fnrl"]))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        has_checksum = "checksum" in description or "action_repeat" in description
        if has_checksum and description.get("checksum") != _checksum(description, arrays):
            raise ValueError("its content does not match its checksum")
        description = upgraded(description | {"arrays": {name: name for name in arrays}}, CHAIN, str(path))
        names = description.pop("arrays")
        return description, {name: arrays[stored] for name, stored in names.items()}
    except ConfigError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedPolicy(
            f"{path} is not a readable policy file: {error}.{_remedy(path.parent.parent)}"
        ) from None


def read_description(path: Path) -> Description:
    return read_policy_file(path)[0]


def any_description(folder: Path) -> Description | None:
    """For what all the policies of a folder have in common."""
    return next(
        (read_description(path) for path in sorted(folder.glob("policies/*")) if is_readable(path)), None
    )


def is_readable(path: Path) -> bool:
    try:
        read_description(path)
    except DamagedPolicy:
        return False
    return True


def _remedy(folder: Path) -> str:
    return f" {how_to_rebuild(folder)}" if Checkpoints(folder).steps() else ""


def saved_seeds(folder: Path, best: bool = False) -> list[int]:
    pattern = policy_path(folder, 0, best).name.replace("0", "*")
    numbers = (path.stem.rpartition("seed")[2] for path in (folder / "policies").glob(pattern))
    return sorted(int(number) for number in numbers if number.isdigit())


def expected_seeds(summary: Mapping[str, Any], best: bool) -> list[int]:
    """The seeds that have such a policy, once the run has saved a checkpoint."""
    runs = summary["runs"]
    return [
        run["seed"] for run in runs if (run.get("picked_return") is not None if best else not run["failed"])
    ]


def failed_seeds(folder: Path) -> list[int]:
    return [run["seed"] for run in _summary_if_any(folder)["runs"] if run["failed"]]


def _summary_if_any(folder: Path) -> dict[str, Any]:
    """Policies can be loaded without it: they may have been copied, or written by `save_policy`."""
    try:
        return read_summary(folder) if is_run_folder(folder) else {"runs": []}
    except LostSummary as error:
        log.warning("%s Until then, a seed that failed cannot be told from the others.", error)
        return {"runs": []}


def find_policy(folder: str | os.PathLike[str], seed: int | None, best: bool) -> tuple[int, Path]:
    """The seed that is meant, and its file. By default it is the first that did not fail."""
    folder = Path(folder).expanduser()
    seeds = saved_seeds(folder, best)
    summary = _summary_if_any(folder)
    expected = expected_seeds(summary, best) if Checkpoints(folder).steps() else []
    if lost := [each for each in expected if each not in seeds and seed in (None, each)]:
        problem = f"{policy_path(folder, lost[0], best)} is missing.{_remedy(folder)}"
        if seed is not None or not seeds:
            raise ConfigError(problem)
        log.warning("%s", problem)
    if best and not seeds and any(run.get("has_opposed_sides") for run in summary["runs"]):
        raise ConfigError(
            f"{folder} has no best policy, because the sides of its game score differently. Train with "
            "`eval.best_by=eval_return/<side>`, or take the final policy."
        )
    if not seeds:
        reason = "has saved no such policy yet" if is_run_folder(folder) else "is not a run folder"
        raise ConfigError(f"{folder} {reason}")
    if seed is not None and seed not in seeds:
        raise ConfigError(f"{folder} has no policy for seed {seed}, only for {', '.join(map(str, seeds))}")
    if seed is None:
        failed = [run["seed"] for run in summary["runs"] if run["failed"]]
        seed = next((each for each in seeds if each not in failed), seeds[0])
    return seed, policy_path(folder, seed, best)


def check_loadable(agent: AgentSettings, network: NetworkConfig, needs_wrapper: bool = False) -> None:
    """A policy file can only name the code that its policy needs, so the name has to lead back to it."""
    acting = REGISTRY[agent.name].acts_with
    for key, code in (
        ("agent.factory", dict(agent).get("factory")),
        ("agent.wrapper", needs_wrapper and agent.wrapper),
        ("network.memory", network.memory),
        (f"network.{acting}", getattr(network, acting)),
    ):
        with contextlib.suppress(ConfigError):
            if not callable(code) or resolve(reference_name(code), key) is code:
                continue
        raise ConfigError(
            f"`{key}` should be defined at the top level of a module, so that a policy can name it"
        )


def acting_code(description: Description) -> tuple[str, ...]:
    """The keys of `CODE` that a policy needs."""
    entry = REGISTRY.get(description["agent"].get("name"))
    if entry is None or entry.factory:
        return CODE
    needs_wrapper = description.get("needs_wrapper") or entry.build is None  # it shares a factory's kwargs
    return (
        "name",
        "factory",
        "memory",
        entry.acts_with,
        *(["wrapper", "actor", "critic"] if needs_wrapper else []),
    )


def acting_settings(description: Description) -> tuple[dict[str, Any], dict[str, Any]]:
    """A policy file's `agent` and `network` sections, without the code that only training needs."""
    unneeded = {*CODE, "reset_every"} - set(acting_code(description))
    agent, network = (
        {key: value for key, value in description[section].items() if key not in unneeded}
        for section in ("agent", "network")
    )
    return agent, network

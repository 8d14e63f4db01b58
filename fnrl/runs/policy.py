"""A trained policy, and the file that holds it."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from fnrl.agents.base import Agent
from fnrl.agents.build import build_agent
from fnrl.agents.parsing import parse_settings
from fnrl.config.schema import Config
from fnrl.core.trees import from_named_leaves, named_leaves
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.errors import ConfigError, check_format
from fnrl.settings.user_code import reference_name, resolve
from fnrl.spaces.tasks import Solo, Task, describe_task, restore_task
from fnrl.storage.files import write_atomically
from fnrl.storage.folder import read_summary

FORMAT_VERSION = 1
_TRAINING_CODE = ("optimizer", "actor_loss", "critic_loss", "critic")


class Policy:
    """Takes the env's raw observation, and gives an action that the env accepts.

    For a team, both are PettingZoo's dicts of the agents still present, and so is `reward`.
    Get one from `fnrl.load_policy`: the constructor is private.
    """

    def __init__(self, task: Task, agent: Agent, params: Tree, act: Callable[..., Any] | None = None) -> None:
        self.params = jax.device_put(params)
        self._task, self._agent, self._act = task, agent, act or jax.jit(agent.act)

    def initial_carry(self, batch_size: int | None = None) -> Tree:
        """The carry at an episode's start. It is empty for a feed-forward policy."""
        return _without_noise(self._agent.initial_carry(*(() if batch_size is None else (batch_size,))))

    def act(
        self, observation: Any, carry: Tree, *, key: Key | None = None, reward: Any = None
    ) -> tuple[Any, Tree]:
        """Deterministic, unless given a `key`. `reward` is the previous one, if the memory reads it."""
        return self._step(observation, carry, key, reward, ())

    def act_batch(
        self, observations: Any, carry: Tree, *, key: Key | None = None, reward: Any = None
    ) -> tuple[Any, Tree]:
        """`act`, with a leading batch axis on every array."""
        leaves = jax.tree.leaves(observations, is_leaf=lambda node: isinstance(node, list))
        if not leaves or not np.ndim(leaves[0]):
            raise ConfigError("`act_batch` needs observations with a leading batch axis")
        return self._step(observations, carry, key, reward, (len(leaves[0]),))

    def _step(self, raw: Any, carry: Tree, key: Any, reward: Any, batch: tuple[int, ...]) -> tuple[Any, Tree]:
        observation = self._task.pack(raw, batch)
        if isinstance(reward, dict):
            reward = np.stack([np.broadcast_to(reward.get(name, 0), batch) for name in self._task.names], -1)
        if reward is not None:
            reward = np.broadcast_to(np.asarray(reward, float_dtype()), batch + self._task.reward_shape)
        with jax.default_matmul_precision("highest"):  # a GPU would differ from a CPU in the fourth digit
            action, carry = self._act(self.params, observation, carry, key, reward=reward)
        return self._task.unpack(action, observation), carry


def _without_noise(carry: Tree) -> Tree:
    """A policy that samples uses uncorrelated noise, so its carry holds only memory."""
    if not isinstance(carry, dict):
        return carry
    kept = {name: _without_noise(part) for name, part in carry.items() if name != "noise"}
    return {name: part for name, part in kept.items() if jax.tree.leaves(part)}


def policy_path(folder: Path, seed: int, best: bool = False) -> Path:
    return folder / "policies" / f"{'best' if best else 'final'}-seed{seed}.safetensors"


def save_policy(path: Path, config: Config, task: Task, params: Tree, step: int, score: float | None) -> None:
    stored = config.stored()
    description = {
        "format_version": FORMAT_VERSION,
        "agent": stored["agent"],
        "network": stored.get("network", {}),
        "spaces": describe_task(task),
        "step": step,
        "return": score,
    }
    arrays = {name: np.array(leaf, order="C") for name, leaf in named_leaves(params).items()}
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, safetensors.numpy.save(arrays, {"fnrl": json.dumps(description)}))


def read_policy_file(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()["fnrl"])
            check_format(description.get("format_version"), FORMAT_VERSION, str(path))
            return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ConfigError(f"{path} is not a readable policy file: {error}") from None


def saved_seeds(folder: Path, best: bool = False) -> list[int]:
    pattern = policy_path(folder, 0, best).name.replace("0", "*")
    numbers = (path.stem.rpartition("seed")[2] for path in (folder / "policies").glob(pattern))
    return sorted(int(number) for number in numbers if number.isdigit())


def failed_seeds(folder: Path) -> list[int]:
    runs = read_summary(folder)["runs"] if (folder / "summary.json").exists() else []
    return [run["seed"] for run in runs if run["failed"]]


def find_policy(folder: str | os.PathLike[str], seed: int | None, best: bool) -> tuple[int, Path]:
    folder = Path(folder).expanduser()
    seeds = saved_seeds(folder, best)
    if not seeds:
        reason = (
            "is not a run folder"
            if not (folder / "summary.json").exists()
            else "has saved no such policy yet"
        )
        raise ConfigError(f"{folder} {reason}")
    if seed is not None and seed not in seeds:
        raise ConfigError(f"{folder} has no policy for seed {seed}, only for {', '.join(map(str, seeds))}")
    if seed is None:
        failed = failed_seeds(folder)
        seed = next((each for each in seeds if each not in failed), seeds[0])
    return seed, policy_path(folder, seed, best)


def check_loadable(config: Config) -> None:
    """A policy file can only name the code that its policy needs, so the name has to lead back to it."""
    for key, code in (
        ("agent.factory", getattr(config.agent, "factory", None)),
        ("network.actor", config.network.actor),
    ):
        with contextlib.suppress(ConfigError):
            if not callable(code) or resolve(reference_name(code), key) is code:
                continue
        raise ConfigError(
            f"`{key}` should be defined at the top level of a module, so that a policy can name it"
        )


def acting_settings(description: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A policy file's `agent` and `network` sections, without the code that only training needs."""
    agent, network = (
        {key: value for key, value in description[section].items() if key not in _TRAINING_CODE}
        for section in ("agent", "network")
    )
    return agent, network


def load_policy(
    folder: str | os.PathLike[str], *, seed: int | None = None, best: bool = False, trust: bool = False
) -> Policy:
    """The final policy of a run folder, or with `best` its best evaluated one.

    `seed` picks one of several runs, and defaults to the first that did not fail. No env is built.
    A policy with a user's own actor or agent needs `trust`, which allows importing the module that it names.
    """
    path = find_policy(folder, seed, best)[1]
    description, arrays = read_policy_file(path)
    task, settings = restore_task(description["spaces"]), acting_settings(description)
    if (code := settings[0].get("factory") or settings[1].get("actor")) and not trust:
        raise ConfigError(
            f"{path} needs `{code}`, and importing it runs code. If you trust it, pass trust=True or --trust."
        )
    config, network = parse_settings(*settings)
    agent = build_agent(task, config, network)
    template = jax.eval_shape(lambda: agent.policy_state(agent.init(jax.random.key(0), **config.numbers())))
    return Policy(task, agent, from_named_leaves(template, arrays, str(path)))


def check_same_spaces(trained: Task, offered: Task) -> None:
    def essentials(task: Task) -> Any:
        holders = [task] if isinstance(task, Solo) else task.groups
        shapes = [jax.tree.map(np.shape, holder.observations.example) for holder in holders]
        return task.names, shapes, [holder.actions.space for holder in holders]

    if essentials(trained) != essentials(offered):
        raise ConfigError(
            "the env's agents, observation shapes or action spaces are not the policy's: "
            f"{essentials(offered)} against {essentials(trained)}"
        )

"""`fnrl.load_policy`, `load_agent` and `save_policy`: between folders and a loop of the user's own."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from fnrl.agents.agent import Agent
from fnrl.agents.build import build_agent, build_public_agent
from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.defaults import parse_settings
from fnrl.core.trees import from_named_leaves, named_leaves, take
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.policies.policy import Policy
from fnrl.policies.trust import load_policy_code
from fnrl.spaces.tasks import restore_task
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.folder import is_run_folder
from fnrl.storage.migrations import absent
from fnrl.storage.policy_file import (
    CODE,
    Description,
    acting_code,
    acting_settings,
    check_loadable,
    find_policy,
    policy_path,
    read_description,
    read_policy_file,
    write_policy_file,
)
from fnrl.storage.record import stored_config
from fnrl.storage.stored_state import read_agents
from fnrl.training.driver import RunSpec


def initial_policy(agent: Agent, config: AgentSettings) -> Tree:
    """An untrained policy's state, which shows what arrays a file has to hold."""
    return agent.policy_state(agent.init(jax.random.key(0), **config.numbers()))


def load_policy(
    folder: str | os.PathLike[str], *, seed: int | None = None, best: bool = False, trust: bool | None = None
) -> Policy:
    """A run's final policy. No env is built.

    Args:
        folder: A run folder, or one from `save_policy`.
        seed: Which of the folder's runs. By default it is the first that did not fail.
        best: Load the best evaluated policy, and not the final one.
        trust: Whether to call code that the folder names. It is needed unless you trained the run.

    Examples:
        >>> policy, env = fnrl.load_policy("runs/sac"), gymnasium.make("Pendulum-v1")
        >>> action, carry = policy.act(env.reset()[0], policy.initial_carry())
        >>> env.action_space.contains(action)
        True
    """
    return policy_in(find_policy(folder, seed, best)[1], trust)


def policy_in(path: Path, trust: bool | None) -> Policy:
    description, arrays = read_policy_file(path)
    load_policy_code(path, description, acting_code(description), trust)
    task = restore_task(description["spaces"])
    config, network = parse_settings(*acting_settings(description))
    agent = build_agent(task, config, network)
    initial = partial(initial_policy, agent, config)
    params = absent.agent_state(jax.eval_shape(initial), arrays, initial, str(path))
    return Policy(task, agent, params, _action_repeat(path, description))


def _action_repeat(path: Path, description: Description) -> int:
    folder = path.parent.parent
    if description["action_repeat"] is None and (folder / "config.yaml").is_file():
        return stored_config(folder).env.action_repeat
    return description["action_repeat"] or 1


def load_agent(
    path: str | os.PathLike[str], *, seed: int | None = None, trust: bool | None = None
) -> tuple[Agent, Tree]:
    """A run's agent, and its whole state at the newest checkpoint, with the critics and the optimisers.

    No env is built, and no replay buffer is read. A seed that failed gives its last sound state.

    Args:
        path: A run folder.
        seed: Which of the folder's runs. By default it is the first that did not fail.
        trust: Whether to call code that the folder names. It is needed unless you trained the run.

    Examples:
        >>> agent, state = fnrl.load_agent("runs/sac")
        >>> agent.q(state, np.zeros(3), np.zeros(1)).shape  # one value from each critic
        (2,)
    """
    folder = Path(path).expanduser()
    checkpoint = Checkpoints(folder).newest()
    if checkpoint is None:
        raise ConfigError(f"{folder} holds no checkpoint. For a policy alone, use `fnrl.load_policy`.")
    runs = checkpoint.progress.runs
    seeds = [run.seed for run in runs]
    if seed is None:
        seed = next((run.seed for run in runs if not run.failed), seeds[0])
    if seed not in seeds:
        raise ConfigError(f"{folder} has no seed {seed}, only {', '.join(map(str, seeds))}")
    slot = seeds.index(seed)
    if runs[slot].failed and runs[slot].sound_step is None:
        raise ConfigError(f"seed {seed} of {folder} failed: {runs[slot].error}")

    policy_file = find_policy(folder, seed, best=False)[1]  # it holds the settings and the spaces
    description = read_description(policy_file)
    load_policy_code(policy_file, description, CODE, trust)
    config, network = parse_settings(description["agent"], description["network"])
    agent = build_public_agent(restore_task(description["spaces"]), config, network)
    if agent._origin is not None:
        agent = replace(
            agent, _origin=agent._origin._replace(action_repeat=_action_repeat(policy_file, description))
        )
    states = read_agents(checkpoint, agent, [RunSpec(each, config.numbers()) for each in seeds])
    return agent, jax.device_put(take(states, slot))


def save_policy(agent: Agent, state: Tree, folder: str | os.PathLike[str]) -> None:
    """Write the policy of an agent that you have trained in your own loop, for `load_policy` and `export`.

    Args:
        agent: One from `fnrl.sac` or its like, or from `load_agent`.
        state: Its state.
        folder: Where to write. An earlier policy there is replaced.

    Examples:
        >>> agent, state = fnrl.load_agent("runs/sac")
        >>> fnrl.save_policy(agent, state, "saved")
        >>> fnrl.load_policy("saved").initial_carry()
        {}
    """
    folder = Path(folder).expanduser()
    origin = agent._origin
    if origin is None or origin.act is not agent.act:
        raise ConfigError(
            "a policy file names the settings that rebuild its policy, so `save_policy` needs an agent that "
            "fnrl built, with its own `act`. If yours wraps one, pass that one and its part of the state."
        )
    check_loadable(origin.config, origin.network, origin.needs_wrapper)
    if is_run_folder(folder):
        raise ConfigError(f"{folder} is a run folder, whose policies are its checkpoint's. Choose another.")
    if folder.is_file():
        raise ConfigError(f"{folder} is a file. Choose a folder for the policy.")
    template = jax.eval_shape(lambda: initial_policy(agent, origin.config))
    try:
        arrays = named_leaves(agent.policy_state(state))
    except AttributeError:
        raise ConfigError(f"`state` should be this agent's state, not a {type(state).__name__}") from None
    params = from_named_leaves(template, jax.device_get(arrays), "`state`")
    write_policy_file(
        policy_path(folder, 0),
        origin.config,
        origin.network,
        origin.task,
        params,
        step=None,
        score=None,
        action_repeat=origin.action_repeat,
        needs_wrapper=origin.needs_wrapper,
    )

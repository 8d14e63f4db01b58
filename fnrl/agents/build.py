"""From settings and spaces to an `Agent`."""

from dataclasses import replace
from functools import partial
from typing import cast

import jax

from fnrl.agents.agent import Agent, RolloutLength
from fnrl.agents.layout import make_agent
from fnrl.agents.multi_agent.by_name import by_name
from fnrl.agents.multi_agent.joint import JointLayout, reads_state
from fnrl.agents.multi_agent.own_team import packed
from fnrl.agents.multi_agent.team import TeamLayout
from fnrl.agents.origin import Origin
from fnrl.agents.own_loop import with_statistics_from_batches, with_whole_actions
from fnrl.agents.resets import with_resets
from fnrl.agents.single import SingleLayout
from fnrl.agents.transforms.augmentation import check_has_images
from fnrl.agents.transforms.shared_encoder import shared_encoder, shared_if_possible
from fnrl.agents.wrapping import wrapped, wrapper_keywords
from fnrl.algorithms.common.config import AgentConfig, AgentSettings
from fnrl.algorithms.common.joint import JointConfig
from fnrl.algorithms.registry import REGISTRY, is_on_policy
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import resolve
from fnrl.spaces.tasks import Solo, Task, Team, seeing_grids, spaces_of


def build_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As the trainer takes it: a team's functions work on packed arrays."""

    def configured(task: Task) -> Agent:
        if not config.is_custom:
            return _built_in_agent(task, cast(AgentConfig, config), network)
        agent = _custom_agent(task, config, network)
        return packed(task, agent) if isinstance(task, Team) else agent

    agent, needs_wrapper = wrapped(task, config, configured) if config.wrapper else (configured(task), False)
    if not config.is_custom and (built_in := cast(AgentConfig, config)).reset_every:
        agent = with_resets(agent, built_in.reset_every, built_in.reset_networks)
    act_with_info = agent.act if config.is_custom or needs_wrapper else None
    agent = _without_info(agent) if act_with_info else agent
    return replace(agent, _origin=Origin(task, config, network, agent.act, 1, act_with_info, needs_wrapper))


def build_public_agent(
    task: Task, config: AgentSettings, network: NetworkConfig, built: Agent | None = None
) -> Agent:
    """As a user's own loop takes it: a team's functions work on dicts by agent name.

    `built` is what `build_agent` gave, if it has been called.
    """
    if config.is_custom and not config.wrapper and (built is None or isinstance(task, Team)):
        agent = _without_info(_custom_agent(task, config, network))
        return replace(agent, _origin=Origin(task, config, network, agent.act))
    agent = built or build_agent(task, config, network)
    origin = cast(Origin, agent._origin)
    if not config.is_custom:
        config = cast(AgentConfig, config)
        observations = config.normalize_observations and not is_on_policy(config)
        agent = with_whole_actions(
            task, with_statistics_from_batches(agent, observations, config.scales_rewards)
        )
    if isinstance(task, Team):
        agent = by_name(task, agent, dict(config).get("critic_input") == "state" or reads_state(config, task))
    return replace(agent, _origin=origin._replace(act=agent.act))


def _without_info(agent: Agent) -> Agent:
    """Only the trainer stores what a user's `act` returns after the action and the carry."""

    def act(*arguments: Tree, **options: Tree) -> tuple[Tree, Tree]:
        action, carry, *_ = agent.act(*arguments, **options)
        return action, carry

    return replace(agent, act=act)


def _built_in_agent(task: Task, config: AgentConfig, network: NetworkConfig) -> Agent:
    entry = REGISTRY[config.name]
    assert entry.build is not None
    task = seeing_grids(task) if network.grid_images else task
    if network.shared_encoder is None:
        network = shared_if_possible(task, config, network)
    if network.shared_encoder:
        check_has_images(task, "network.shared_encoder")
    if dict(config).get("random_shift"):
        check_has_images(task, "agent.random_shift")
    algorithm = partial(entry.build, config, network)
    if isinstance(task, Team):
        if not entry.each_agent:
            *names, last = (name for name, other in REGISTRY.items() if other.each_agent)
            raise ConfigError(
                f"{config.name} trains one agent, but this env has a team: use {', '.join(names)} or {last}"
            )
        if entry.joint:
            return make_agent(JointLayout(task, cast(JointConfig, config), algorithm, entry.joint))
        return make_agent(TeamLayout(task, config, algorithm))
    if entry.each_agent:
        raise ConfigError(
            f"{config.name} trains a team, but this env has one agent. Use {entry.each_agent}, or check "
            "`env.suite`. A Gymnasium env is a team if both of its spaces are Tuples of one length."
        )
    return make_agent(SingleLayout(task, algorithm, shared_encoder(task, config, network)))


def _custom_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    if isinstance(task, Solo) and task.critic_only:
        raise ConfigError("`env.critic_only` does not apply to a custom agent, which chooses what it reads")
    if registered := REGISTRY[config.name].factory:
        source, flag = f"`{config.name}`", "`on_policy=True` in `fnrl.algorithm`"
        agent = registered(*spaces_of(task), config, network)
    else:
        source, flag = "`agent.factory`", "`agent.on_policy=true`"
        keywords = {key: value for key, value in config.kwargs.items() if key not in wrapper_keywords(config)}
        try:
            agent = resolve(dict(config)["factory"], "agent.factory")(*spaces_of(task), **keywords)
        except TypeError as error:
            raise ConfigError(f"cannot call {source} with the spaces and `agent.kwargs`: {error}") from error
    if not isinstance(agent, Agent):
        raise ConfigError(f"{source} should return a fnrl.Agent, not {type(agent).__name__}")
    if isinstance(agent.window, RolloutLength) and not is_on_policy(config):
        raise ConfigError(
            f"{source} returns an on-policy agent, such as PPO, which cannot learn from a replay buffer. "
            f"Set {flag}."
        )
    if is_on_policy(config) and agent.window is None:
        raise ConfigError(f"with {flag}, the agent needs a `window`: the length of its rollouts")
    if is_on_policy(config) and jax.tree.leaves(jax.eval_shape(agent.initial_carry)):
        raise ConfigError(f"with {flag}, the agent cannot have a carry: rollouts do not store one")
    return agent

"""From settings and spaces to an `Agent`."""

from dataclasses import replace
from functools import partial
from typing import cast

import jax

from fnrl.agents.agent import Agent, RolloutLength
from fnrl.agents.layout import make_agent
from fnrl.agents.multi_agent.by_name import by_name
from fnrl.agents.multi_agent.own_team import packed
from fnrl.agents.multi_agent.team import TeamLayout
from fnrl.agents.origin import Origin
from fnrl.agents.own_loop import with_statistics_from_batches, with_whole_actions
from fnrl.agents.single import SingleLayout
from fnrl.agents.transforms.augmentation import check_has_images
from fnrl.agents.transforms.shared_encoder import shared_encoder
from fnrl.algorithms.common.config import AgentConfig, AgentSettings, CustomConfig, MultiAgentConfig
from fnrl.algorithms.registry import REGISTRY, is_on_policy
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import resolve
from fnrl.spaces.tasks import Solo, Task, Team, spaces_of


def build_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As the trainer takes it: a team's functions work on packed arrays."""
    if config.is_custom:
        agent = _custom_agent(task, cast(CustomConfig, config))
        agent = packed(task, agent) if isinstance(task, Team) else agent
    else:
        agent = _built_in_agent(task, cast(AgentConfig, config), network)
    return replace(agent, _origin=Origin(task, config, network, agent.act))


def build_public_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As a user's own loop takes it: a team's functions work on dicts by agent name."""
    if config.is_custom:
        agent = _custom_agent(task, cast(CustomConfig, config))
    else:
        config = cast(AgentConfig, config)
        observations = config.normalize_observations and not is_on_policy(config)
        agent = _built_in_agent(task, config, network)
        agent = with_whole_actions(
            task, with_statistics_from_batches(agent, observations, config.scales_rewards)
        )
        if isinstance(task, Team):
            agent = by_name(task, agent, reads_state=dict(config)["critic_input"] == "state")
    return replace(agent, _origin=Origin(task, config, network, agent.act))


def _built_in_agent(task: Task, config: AgentConfig, network: NetworkConfig) -> Agent:
    entry = REGISTRY[config.name]
    assert entry.build is not None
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
        return make_agent(TeamLayout(task, cast(MultiAgentConfig, config), algorithm))
    if entry.each_agent:
        raise ConfigError(f"{config.name} trains a team, but this env has one agent: check `env.suite`")
    return make_agent(SingleLayout(task, algorithm, shared_encoder(task, config, network)))


def _custom_agent(task: Task, config: CustomConfig) -> Agent:
    if isinstance(task, Solo) and task.critic_only:
        raise ConfigError("`env.critic_only` does not apply to a custom agent, which chooses what it reads")
    assert config.factory is not None
    factory = resolve(config.factory, "agent.factory")
    try:
        agent = factory(*spaces_of(task), **config.kwargs)
    except TypeError as error:
        raise ConfigError(
            f"cannot call `agent.factory` with the spaces and `agent.kwargs`: {error}"
        ) from error
    if not isinstance(agent, Agent):
        raise ConfigError(f"`agent.factory` should return a fnrl.Agent, not {type(agent).__name__}")
    if isinstance(agent.window, RolloutLength) and not config.on_policy:
        raise ConfigError(
            "`agent.factory` returns a form of PPO, which cannot learn from a replay buffer. "
            "Set `agent.on_policy=true`."
        )
    if config.on_policy and agent.window is None:
        raise ConfigError("with `agent.on_policy`, the agent needs a `window`: the length of its rollouts")
    if config.on_policy and jax.tree.leaves(jax.eval_shape(agent.initial_carry)):
        raise ConfigError("with `agent.on_policy`, the agent cannot have a carry: rollouts do not store one")
    return agent

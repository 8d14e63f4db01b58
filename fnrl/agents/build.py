"""From settings and spaces to an `Agent`."""

from dataclasses import replace
from functools import partial

import jax

from fnrl.agents import discrete_sac, ppo, sac, td3
from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import Agent, AgentState, RolloutLength
from fnrl.agents.config import (
    AgentConfig,
    AgentSettings,
    CustomConfig,
    OffPolicyConfig,
    PPOConfig,
    SACConfig,
    TD3Config,
    TeamConfig,
)
from fnrl.agents.origin import Origin
from fnrl.agents.own_loop import with_statistics_from_batches, with_whole_actions
from fnrl.agents.parts.assembly import InputShapes
from fnrl.agents.parts.augmentation import check_has_pictures
from fnrl.agents.parts.shared_encoder import shared_encoder
from fnrl.agents.reward_scaling import with_reward_scaling
from fnrl.agents.solo import solo_agent
from fnrl.agents.teams.by_name import by_name
from fnrl.agents.teams.own_team import packed
from fnrl.agents.teams.team import team_agent
from fnrl.core.types import Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import resolve
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Actions
from fnrl.spaces.tasks import Solo, Task, Team, spaces_of


def make_algorithm(
    config: AgentSettings, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm:
    """The algorithm of one agent, alone or in a team."""
    if isinstance(config, PPOConfig):
        return ppo.algorithm(config, network, actions, shapes)
    if isinstance(config, TD3Config):
        return td3.algorithm(config, network, actions, shapes)
    assert isinstance(config, SACConfig)
    if isinstance(actions, DiscreteActions):
        return discrete_sac.algorithm(config, network, actions, shapes)
    return sac.algorithm(config, network, actions, shapes)


def build_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As the trainer takes it: a team's functions work on packed arrays."""
    agent = _build(task, config, network)
    if isinstance(task, Team) and isinstance(config, CustomConfig):
        agent = packed(task, agent)
    return replace(agent, _origin=Origin(task, config, network, agent.act))


def build_public_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As a user's own loop takes it: a team's functions work on dicts by agent name."""
    agent = _build(task, config, network)
    if isinstance(config, AgentConfig):
        observations = config.normalize_observations and not isinstance(config, PPOConfig)
        agent = with_statistics_from_batches(agent, observations, config.scales_rewards)
        agent = with_whole_actions(task, agent)
    if isinstance(task, Team) and isinstance(config, TeamConfig):
        agent = by_name(task, agent, reads_state=config.critic_input == "state")
    return replace(agent, _origin=Origin(task, config, network, agent.act))


def _build(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    if isinstance(config, CustomConfig):
        return _custom_agent(task, config)
    assert isinstance(config, AgentConfig)
    if network.shared_encoder:
        check_has_pictures(task, "network.shared_encoder")
    if isinstance(config, OffPolicyConfig) and config.random_shift:
        check_has_pictures(task, "agent.random_shift")
    algorithm = partial(make_algorithm, config, network)
    if isinstance(task, Team):
        if not isinstance(config, TeamConfig):
            raise ConfigError(
                f"{config.name} trains one agent, but this env has a team: "
                "use maddpg, matd3, masac, mappo or ippo"
            )
        agent = team_agent(task, config, algorithm)
    else:
        if isinstance(config, TeamConfig):
            raise ConfigError(f"{config.name} trains a team, but this env has one agent: check `env.suite`")
        agent = solo_agent(task, algorithm, shared_encoder(task, config, network))
    if isinstance(config, PPOConfig):
        agent = replace(_observing_after_updates(agent), window=RolloutLength(config.rollout_length))
    return with_reward_scaling(agent, config.normalize_rewards) if config.scales_rewards else agent


def _observing_after_updates(agent: Agent) -> Agent:
    """Moves the normaliser after each update, so a rollout is acted and learnt under the same statistics."""

    def update(
        state: AgentState, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[AgentState, Metrics]:
        state, metrics = agent.update(state, batch, key, **options)
        return agent.observe(state, batch.observation), metrics

    return replace(agent, update=update, observe=lambda state, observation: state)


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

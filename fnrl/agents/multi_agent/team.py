"""Any algorithm as a team: centralised training with decentralised execution.

MADDPG is this over td3.py with DDPG's settings, MATD3 over td3.py, MASAC over sac.py, and MAPPO and
IPPO over ppo.py. Each agent makes its algorithm's ordinary update, with its own reward and, unless they are
shared, its own networks. Its actor reads only its own observation, and what its critic reads is in
central_critic.py.

Unlike the paper's Algorithm 1, all agents learn from one minibatch and from the team's parameters before
this step, so their order does not matter. The paper's inferred policies and ensembles are not built.

A group is the agents whose spaces are equal (groups.py). `present` says which agents took part in a step; in
a next observation it includes those that were only truncated, and those that join.
"""

import operator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents import acting
from fnrl.agents.agent import MEMORY, TD_ERROR, Agent, acting_part, init_hyper
from fnrl.agents.multi_agent.batches import central_batches, identities, independent_batches, pooled_batches
from fnrl.agents.multi_agent.central_critic import JointActionLayout, central, with_identity
from fnrl.agents.multi_agent.groups import GroupAlgorithm, group_state, team_state
from fnrl.agents.multi_agent.observations import TeamPreprocessor
from fnrl.agents.multi_agent.pooled_critic import EMBEDDING_SIZE, pooled
from fnrl.agents.multi_agent.values import team_q, team_value
from fnrl.agents.transforms.augmentation import augment
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import MultiAgentConfig
from fnrl.algorithms.common.noise import drawn_noise, noise_and_key, target_noise_at
from fnrl.algorithms.common.parts import InputShapes, MakeAlgorithm
from fnrl.algorithms.common.state import AgentState, Carry
from fnrl.algorithms.common.windows import Prepared, prepare
from fnrl.core.trees import take
from fnrl.core.types import Array, Features, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Group, Team, TeamObservation


def _group_algorithm(
    task: Team, group: Group, config: MultiAgentConfig, make_algorithm: MakeAlgorithm
) -> GroupAlgorithm:
    actor_shapes = group.observations.feature_shapes()
    if config.critic_input == "own":
        algorithm = make_algorithm(group.actions, InputShapes(actor_shapes, actor_shapes))
        return GroupAlgorithm(group, algorithm, config.share_parameters)
    if config.critic_input == "pooled":
        return _pooled_algorithm(task, group, config, make_algorithm)

    def critic_features(observation: TeamObservation) -> Features:
        preprocessor = TeamPreprocessor.of(task, normalized=False, reads_state=config.critic_input == "state")
        one_hots = identities(len(group.names), config.share_parameters)
        joint = preprocessor.joint_features(preprocessor.init(), observation)
        return with_identity(joint, None if one_hots is None else one_hots[0])

    layout = JointActionLayout.of(task)
    critic_shapes = jax.eval_shape(critic_features, task.example_observation)
    algorithm = make_algorithm(group.actions, InputShapes(actor_shapes, critic_shapes, len(layout.owner)))
    if algorithm.has_q:
        parts = algorithm.parts
        own_entry = layout.entry % group.actions.size  # keeps others' entries in range; a mask drops them
        critic = central(parts.critic, own_entry, parts.critic_lists_actions)
        algorithm = replace(algorithm, parts=replace(parts, critic=critic))
    return GroupAlgorithm(group, algorithm, config.share_parameters)


def _pooled_algorithm(
    task: Team, group: Group, config: MultiAgentConfig, make_algorithm: MakeAlgorithm
) -> GroupAlgorithm:
    shapes = group.observations.feature_shapes()
    algorithm = make_algorithm(
        group.actions, InputShapes(shapes, shapes, group.actions.size + EMBEDDING_SIZE)
    )
    parts = algorithm.parts
    needs = {
        "agents whose spaces are all equal": len(task.groups) == 1,
        "`agent.share_parameters=true`": config.share_parameters,
        "`network.memory=none`": not parts.network.recurrent,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise ConfigError(f"`agent.critic_input=pooled` needs {' and '.join(unmet)}")
    critic = pooled(
        parts.critic, parts.network, shapes, group.actions.size, len(group.names), parts.critic_lists_actions
    )
    return GroupAlgorithm(group, replace(algorithm, parts=replace(parts, critic=critic)), shared=True)


def _carry_name(index: int) -> str:
    return f"group_{index}"


def team_agent(task: Team, config: MultiAgentConfig, make_algorithm: MakeAlgorithm) -> Agent:
    """An agent over packed arrays: a `TeamObservation`, actions by group, and `[..., agents]` rewards."""
    groups = [_group_algorithm(task, group, config, make_algorithm) for group in task.groups]
    settings = groups[0].parts.config
    windows = groups[0].parts.windows
    needs_key = any(each.parts.needs_key for each in groups)
    preprocessor = TeamPreprocessor.of(task, settings.normalize_observations, config.critic_input == "state")

    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        hyper = init_hyper(settings, numbers)
        keys = jax.random.split(key, len(task.names))
        state = AgentState(normalizer=preprocessor.init(), hyper=hyper, updates=jnp.zeros((), jnp.int32))
        return team_state(state, [each.init(keys[each.group.members], hyper) for each in groups])

    def initial_carry(*batch: int, critics: bool = False) -> Carry:
        carries = [acting.initial_carry(each.parts, (*batch, each.size)) for each in groups]
        return {_carry_name(index): carry for index, carry in enumerate(carries) if carry}

    def reset_carry(carry: Carry, done: Array) -> Carry:
        """`done` is `[..., agents]`."""
        members = {_carry_name(index): group.members for index, group in enumerate(task.groups)}
        return {name: acting.reset_carry(part, done[..., members[name]]) for name, part in carry.items()}

    def observe(state: AgentState, observation: TeamObservation) -> AgentState:
        return state._replace(normalizer=preprocessor.observe(state.normalizer, observation))

    def act(
        state: AgentState,
        observation: TeamObservation,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: Array | None = None,
        random: ArrayLike = False,
    ) -> tuple[tuple[Array, ...], Carry]:
        features = preprocessor.features(state.normalizer, observation)
        actions = []
        carries = {}
        for index, each in enumerate(groups):
            name = _carry_name(index)
            action, carries[name] = each.act(
                group_state(state, index),
                features[index],
                carry.get(name, {}),
                None if key is None else jax.random.fold_in(key, index),
                None if reward is None else reward[..., each.group.members],
                random,
            )
            actions.append(action)
        return tuple(actions), reset_carry({name: carries[name] for name in carry}, ~observation.present)

    def draw_noise(key: Key, batch: Transition) -> Tree:
        """For each group, with an agent axis after the batch axis."""
        rows = windows.check(batch, task.reward_shape)

        def draw(key: Key) -> Tree:
            keys = jax.random.split(key, len(groups))
            return tuple(group.draw_noise(key, rows) for group, key in zip(groups, keys, strict=True))

        return noise_and_key(draw, key, needs_key)

    def batches_of(state: AgentState, prepared: Prepared, noises: list[Tree]) -> list[Batch]:
        if config.critic_input == "own":
            return independent_batches(groups, preprocessor, state, prepared)
        joined = pooled_batches if config.critic_input == "pooled" else central_batches
        return joined(groups, preprocessor, state, prepared, noises, config.other_actions == "policy")

    def update(
        state: AgentState,
        batch: Transition,
        key: Key | None = None,
        *,
        noise: Tree = None,
        weight: ArrayLike | None = None,
        memory: Tree = None,
    ) -> tuple[AgentState, Metrics]:
        windows.check(batch, task.reward_shape)
        noise, shift_key, update_key = drawn_noise(draw_noise, batch, key, noise, needs_key)
        prepared = prepare(windows, batch, state.hyper, weight, batch.observation.present)
        prepared = augment(task, windows, prepared, shift_key)
        noises = [target_noise_at(of_group, prepared.bootstrap_row) for of_group in noise]
        batches = batches_of(state, prepared, noises)

        states, infos = [], []
        for index, (group, group_key) in enumerate(
            zip(groups, jax.random.split(update_key, len(groups)), strict=True)
        ):
            group_batch = batches[index]._replace(start=None if memory is None else take(memory[index], None))
            stepped, info = group.update(group_state(state, index), group_batch, noises[index], group_key)
            states.append(stepped)
            infos.append(info)

        shares = [group.size / len(task.names) for group in groups]
        means = jax.tree.map(
            lambda *values: sum(map(operator.mul, shares, values)), *(info.metrics for info in infos)
        )
        if weight is not None:
            of_any_agent = jnp.concatenate(jax.tree.leaves([info.td_error for info in infos]), -1).max(-1)
            means[TD_ERROR] = of_any_agent.max(0) if windows.sequence_length else of_any_agent
        if infos[0].carry is not None:
            means[MEMORY] = take(tuple(info.carry for info in infos), 0)
        return team_state(state, states)._replace(updates=state.updates + 1), means

    agent = Agent(
        init,
        act,
        update,
        initial_carry=initial_carry,
        reset_carry=reset_carry,
        observe=observe,
        draw_noise=draw_noise,
        policy_state=partial(acting_part, "actor"),
        window=windows.size,
    )
    if not groups[0].algorithm.has_q:
        return replace(agent, value=team_value(groups, preprocessor, config.critic_input))
    return replace(agent, q=team_q(groups, preprocessor, config.critic_input))

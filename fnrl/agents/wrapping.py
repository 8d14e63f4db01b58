"""`agent.wrapper`: the configured agent, with some of its functions replaced by a user's."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import jax
from gymnasium import spaces

from fnrl.agents.agent import Agent
from fnrl.agents.multi_agent.by_name import by_name
from fnrl.agents.multi_agent.own_team import packed
from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.common.state import LEARNED, AgentState, users_entries
from fnrl.core.trees import named_leaves
from fnrl.core.types import Tree, float_dtype
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import resolve
from fnrl.spaces.tasks import Solo, Task, Team, spaces_of

_ACTING = ("act", "initial_carry", "reset_carry", "policy_state")


class Wrapped(NamedTuple):
    agent: Agent
    changes_acting: bool


def wrapper_keywords(config: AgentSettings) -> dict[str, Any]:
    """All of `agent.kwargs`, but beside a factory only those that the wrapper names."""
    if config.wrapper is None:
        return {}
    named = inspect.signature(resolve(config.wrapper, "agent.wrapper")).parameters
    return {key: value for key, value in config.kwargs.items() if key in named or config.name != "custom"}


def wrapped(task: Task, config: AgentSettings, build: Callable[[Task], Agent]) -> Wrapped:
    """`build` gives the configured agent as the trainer takes it. A team's wrapper gets dicts by name."""
    assert config.wrapper is not None
    made: list[tuple[Agent, Agent]] = []  # for the env's own spaces: the trainer's form, and the wrapper's

    def make(observation_space: Tree, action_space: Tree) -> Agent:
        inner_task = _task_for(task, observation_space, action_space)
        inner = shown = build(inner_task)
        if isinstance(inner_task, Team):
            shown = by_name(inner_task, inner, reads_state=inner_task.state is not None)
        if inner_task is task:
            made.append((inner, shown))
        return shown

    try:
        agent = resolve(config.wrapper, "agent.wrapper")(make, *spaces_of(task), **wrapper_keywords(config))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"calling `agent.wrapper` with the maker, the spaces and `agent.kwargs` failed: {describe(error)}"
        ) from error
    if not isinstance(agent, Agent):
        raise ConfigError(
            f"`agent.wrapper` should return a fnrl.Agent, as `dataclasses.replace(inner, update=...)` does, "
            f"not {type(agent).__name__}"
        )
    unchanged = {
        field.name: getattr(inner, field.name)
        for inner, shown in made
        for field in fields(Agent)
        if getattr(agent, field.name) is getattr(shown, field.name)
    }
    if made and "initial_carry" not in unchanged:
        _check_carry(agent, made[-1][1])
    if isinstance(task, Team):
        agent = replace(packed(task, agent, is_whole=True), **unchanged)
    changes_acting = not all(name in unchanged for name in _ACTING)
    if changes_acting and (not made or "policy_state" in unchanged):
        agent = replace(agent, policy_state=_with_what_act_reads(task, agent, config))
    return Wrapped(agent, changes_acting)


def _check_carry(agent: Agent, inner: Agent) -> None:
    ours, theirs = (named_leaves(each.initial_carry(1)) for each in (agent, inner))
    for name in ours.keys() - theirs.keys():
        if "noise" in name.split("."):
            raise ConfigError(
                f"the wrapper's carry has `{name}`, but `noise` is the inner agent's, and a loaded policy "
                "leaves it out. Choose another name."
            )
        if agent.reset_carry is inner.reset_carry and ours[name].any():
            raise ConfigError(
                f"`{name}` in the wrapper's carry does not start at zero, but the inner `reset_carry` makes "
                "it zero after each episode. Start it at zero, or replace `reset_carry` too."
            )


def _task_for(task: Task, observation_space: Tree, action_space: Tree) -> Task:
    if (observation_space, action_space) == spaces_of(task):
        return task
    if isinstance(observation_space, dict):
        return Team(observation_space, action_space, task.state.space if task.state else None, task.has_masks)
    keys = observation_space.keys() if isinstance(observation_space, spaces.Dict) else ()
    critic_only = [key for key in task.critic_only if key in keys] if isinstance(task, Solo) else []
    return Solo(observation_space, action_space, critic_only, masks=task.has_masks)


def _with_what_act_reads(task: Task, agent: Agent, config: AgentSettings) -> Callable[[Tree], Tree]:
    """A policy holds the inner agent's, the wrapper's own arrays, and any other network that `act` reads."""

    @functools.cache
    def read_fields() -> list[str]:
        key, reward = jax.random.key(0), jax.ShapeDtypeStruct(task.reward_shape, float_dtype())
        state = jax.eval_shape(agent.init, key, **config.numbers())

        def act(state: AgentState, observation: Tree, reward: Tree) -> Tree:
            carry = agent.initial_carry()
            return [agent.act(state, observation, carry, each, reward=reward) for each in (None, key)]

        jaxpr = jax.make_jaxpr(act)(state, task.example_observation, reward).jaxpr
        used = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
        is_used = jax.tree.unflatten(
            jax.tree.structure(state), [id(x) in used for x in jaxpr.invars[: len(jax.tree.leaves(state))]]
        )
        return [name for name in LEARNED if any(jax.tree.leaves(getattr(is_used, name)))]

    def policy_state(state: Tree) -> Tree:
        # A factory's state may be anything, which only its own `policy_state` knows.
        if not isinstance(state, AgentState):
            return agent.policy_state(state)
        part = agent.policy_state(state).with_auxiliary(users_entries(state))
        return part._replace(updates=state.updates, **{name: getattr(state, name) for name in read_fields()})

    return policy_state

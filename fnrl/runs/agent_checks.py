"""What the training loop needs of a user's agent. It is all checked by tracing, before anything compiles."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

from fnrl.agents.agent import Agent, act_with_info
from fnrl.config.schema import Config, differences
from fnrl.core.trees import named_leaves
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import names_code
from fnrl.spaces.tasks import Task
from fnrl.storage.policy_file import CODE


def user_code(config: Config) -> list[str]:
    """The keys that name a user's network, loss, optimiser or agent."""
    sections = {"agent": config.agent, "network": config.network}
    return [
        f"`{name}.{key}`"
        for name, section in sections.items()
        for key in CODE
        if names_code(getattr(section, key, None))
    ]


@contextlib.contextmanager
def as_user_mistake(config: Config) -> Iterator[None]:
    """An exception while a user's network, loss or agent is first traced is a mistake in it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ConfigError) or not user_code(config):
            raise
        may_lack_info = config.agent.wrapper and isinstance(error, KeyError | TypeError)
        hint = (
            f"\n`batch.info` holds the keys of `env.keep_info`: {list(config.env.keep_info)}."
            if may_lack_info
            else ""
        )
        raise ConfigError(
            f"tracing {', '.join(user_code(config))} failed: {describe(error)}{hint}"
        ) from error


def check_same_arrays(what: str, before: Tree, after: Tree, first: str, second: str) -> None:
    def described(tree: Tree) -> dict[str, str]:
        return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(tree).items()}

    for name, (one, other) in differences(described(before), described(after)).items():
        raise ConfigError(
            f"`{name}` in the agent's {what} is {one or 'absent'} after `{first}`, but {other or 'absent'} "
            f"after `{second}`. The {what} has to keep its arrays, with their shapes and dtypes."
        )


def checked_acting(config: Config, task: Task, agent: Agent) -> dict[str, Tree]:
    """Traces one env step. Returns an example of each array that `act` gives to be stored."""
    count = config.env.count

    def batched(example: Tree) -> Tree:
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *np.shape(leaf)), leaf.dtype), example)

    def step(key: Key, observation: Tree, reward: Tree) -> Tree:
        state, carry = agent.init(key, **config.agent.numbers()), agent.initial_carry(count)
        acted = act_with_info(
            agent, state, observation, carry, key, reward=reward, random=reward.ravel()[0] > 0
        )
        agent.act(agent.policy_state(state), observation, carry, None, reward=reward)  # as in evaluation
        return state, agent.observe(state, observation), carry, *acted

    inputs = batched((task.example_observation, np.zeros(task.reward_shape, float_dtype())))
    state, observed, carry, action, next_carry, info = jax.eval_shape(step, jax.random.key(0), *inputs)
    check_same_arrays("state", state, observed, "init", "observe")
    check_same_arrays("carry", carry, next_carry, "initial_carry", "act")
    found, wanted = (
        jax.tree.map(lambda leaf: leaf.shape, each) for each in (action, batched(task.example_action))
    )
    if found != wanted:
        raise ConfigError(
            f"for {count} env(s), the agent's `act` should give an action of shape {wanted}, not {found}"
        )
    for name, leaf in named_leaves(info).items():
        if leaf.shape[:1] != (count,) or name.partition(".")[0] in config.env.keep_info:
            raise ConfigError(
                f"`{name}`, which the agent's `act` gives to be stored, needs a leading axis of the {count} "
                f"parallel envs, and a name that `env.keep_info` does not have. Its shape is {leaf.shape}."
            )
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), info or {})

"""What the training loop needs of a user's agent. It is all checked by tracing, before anything compiles."""

import contextlib
from collections.abc import Collection, Iterator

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
def as_user_mistake(config: Config, stored: Collection[str] = ()) -> Iterator[None]:
    """An exception while a user's network, loss or agent is first traced is a mistake in it.

    `stored` are the keys of `batch.info`, which is `None` without any.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, ConfigError) or not user_code(config):
            raise
        hint = (
            f"\nIf a key is missing: `state.hyper` has these from `agent.extra`: {list(config.agent.extra)}. "
            f"`batch.info` has these from `env.keep_info` and `act`: {list(stored)}. "
            "The carry has those of `initial_carry`."
        )
        hint = hint if config.agent.wrapper and isinstance(error, KeyError | TypeError) else ""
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
        try:
            agent.act(agent.policy_state(state), observation, carry, None, reward=reward)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                "evaluation calls the agent's `act` on its `policy_state`, with `None` for the key and any "
                f"leading axes or none, and that failed: {describe(error)}"
            ) from error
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
        if name.partition(".")[0] in config.env.keep_info:
            raise ConfigError(
                f"`env.keep_info` and the agent's `act` both store `{name}`. Rename the second."
            )
        if leaf.shape[:1] != (count,):
            raise ConfigError(
                f"`{name}`, which the agent's `act` gives to be stored, needs a leading axis of the {count} "
                f"parallel envs. Its shape is {leaf.shape}."
            )
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), info or {})

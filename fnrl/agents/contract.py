"""What the trainer needs of any agent, fnrl's or a user's."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.agents.agent import MEMORY, Agent, act_with_info
from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Key, Transition, Tree

_BATCH = 5


def _random_batch(observations: Tree, actions: Tree, shape: tuple[int, ...]) -> Transition:
    generator = np.random.default_rng(0)

    def draw(space: Tree, name: object = None) -> Tree:
        if isinstance(space, dict | spaces.Dict):
            return {key: draw(part, key) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(draw, space))
        space.seed(int(generator.integers(2**31)))
        values = np.reshape([space.sample() for _ in np.ndindex(shape)], shape + space.shape)
        values = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
        return np.ones_like(values) if name == "action_mask" else values

    def column(kind: type) -> Tree:
        def one(_: object) -> np.ndarray:
            return (
                generator.random(shape) < 0.1 if kind is bool else generator.normal(size=shape).astype(kind)
            )

        return {name: one(name) for name in actions} if isinstance(actions, dict) else one(None)

    return Transition(
        draw(observations), draw(actions), column(np.float32), draw(observations), column(bool), column(bool)
    )


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(f"the agent breaks the contract: {promise}")


def _differing(first: Tree, second: Tree, differ: Tree) -> list[str]:
    ours, theirs = named_leaves(first), named_leaves(second)
    return sorted(ours.keys() ^ theirs.keys()) or [name for name in ours if differ(ours[name], theirs[name])]


def check_agent(
    agent: Agent, observation_space: Tree, action_space: Tree, *, info: Tree = None
) -> tuple[Tree, Tree]:
    """Makes two updates on random transitions, and raises `AssertionError` at the first broken promise.

    The agent's functions have to be pure, use no key twice, keep the types of their state and carry, stay
    finite, and learn something.

    Args:
        agent: Your agent, or a wrapped one.
        observation_space: The env's, or for a team a dict of them by agent.
        action_space: The env's, or for a team a dict of them by agent.
        info: An example of each entry of `batch.info` that comes from the env.

    Returns:
        The state before the updates, and after them.

    Examples:
        >>> spaces = gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Discrete(2)
        >>> before, after = fnrl.testing.check_agent(fnrl.dqn(*spaces, hidden=(8,)), *spaces)
        >>> int(after.updates)
        2
    """
    shape = (_BATCH,) if agent.window is None else (agent.window, _BATCH)
    batch = _random_batch(observation_space, action_space, shape)
    batch = batch._replace(
        info=jax.tree.map(lambda entry: np.broadcast_to(entry, shape + np.shape(entry)), info)
    )
    row = batch if agent.window is None else take(batch, 0)

    def step(state: Tree, carry: Tree, key: Key) -> Tree:
        act_key, update_key = jax.random.split(key)
        action, carry, stored = act_with_info(
            agent, state, row.observation, carry, act_key, reward=row.reward, random=False
        )
        stored = jax.tree.map(lambda entry: jnp.broadcast_to(entry, shape + entry.shape[1:]), stored)
        whole = batch._replace(info=(batch.info or {}) | (stored or {}) or None)
        state, metrics = agent.update(agent.observe(state, row.observation), whole, update_key)
        return state, agent.reset_carry(carry, row.terminated), action, metrics

    with jax.checking_leaks(), jax.debug_key_reuse(True):
        state, carry = jax.jit(agent.init)(jax.random.key(0)), agent.initial_carry(_BATCH)
        before = jax.tree.map(np.array, (state, carry, batch))
        compiled = jax.jit(step)
        first = compiled(state, carry, jax.random.key(1))
        changed = _differing((state, carry), first[:2], lambda a, b: jax.typeof(a) != jax.typeof(b))
        _require(not changed, f"a step changes the shape or type of {changed} in (state, carry)")
        second = compiled(*first[:2], jax.random.key(2))
        deterministic = jax.eval_shape(
            lambda state: agent.act(
                agent.policy_state(state), row.observation, carry, None, reward=row.reward
            )[0],
            state,
        )

    chex.assert_trees_all_equal((state, carry, batch), before)
    for action in (first[2], deterministic):
        wrong = _differing(action, row.action, lambda a, b: a.shape != b.shape)
        _require(not wrong, f"`act` gives {jax.tree.map(np.shape, action)} for a batch of {_BATCH}")
    for name, metric in second[3].items():
        _require(name == MEMORY or jnp.shape(metric) == (), f"the metric `{name}` is not one number")
    broken = [name for name, leaf in named_leaves(second).items() if not np.isfinite(leaf).all()]
    _require(not broken, f"{broken} in (state, carry, action, metrics) are not finite")
    moved = _differing(
        state, second[0], lambda a, b: jnp.issubdtype(a.dtype, jnp.floating) and (a != b).any()
    )
    _require(moved, "two updates change no array of floats")
    return state, second[0]

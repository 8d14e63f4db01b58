"""`fnrl.replay_buffer`: the trainer's buffer with no option on, for a loop of the user's own."""

import numpy as np
from gymnasium import spaces

from fnrl.core.types import Transition
from fnrl.errors import ConfigError
from fnrl.replay.buffer import ReplayBuffer
from fnrl.replay.transitions import example_transition
from fnrl.spaces.tasks import Solo, Team


def replay_buffer(
    observation_space: spaces.Space | dict[str, spaces.Space],
    action_space: spaces.Space | dict[str, spaces.Space],
    capacity: int,
    *,
    env_count: int | None = None,
    state_space: spaces.Space | None = None,
    agents_join: bool = False,
) -> ReplayBuffer:
    """A replay buffer of pure functions, for your own loop: `init`, `add` and `sample`.

    Add a step that is no transition, such as a vector env's reset, with `valid` false. A batch has that flag
    too, and it is false for what was never added. For a team, each field of a transition is a dict over all
    agents, and `valid` says which of them took part in the step.

    Args:
        observation_space: The env's, or for a team a dict of them by agent.
        action_space: The env's, or for a team a dict of them by agent.
        capacity: How many transitions it keeps.
        env_count: If given, `add` takes this many transitions at a time, one from each parallel env.
        state_space: That of a team's global state, if it is stored.
        agents_join: Whether agents join in mid-episode. `next_observation` then also holds `present`, a flag
            for each agent that is there after the step.

    Examples:
        >>> env = gymnasium.make("Pendulum-v1")
        >>> buffer = fnrl.replay_buffer(env.observation_space, env.action_space, capacity=1_000)
        >>> transition = fnrl.Transition(np.zeros(3), np.zeros(1), -1.0, np.ones(3), False, False)
        >>> replay = jax.jit(buffer.add)(buffer.init(), transition)
        >>> buffer.sample(replay, jax.random.key(0), 32).observation.shape
        (32, 3)
    """
    if capacity < (env_count or 1) or (env_count is not None and env_count < 1):
        raise ConfigError(f"a capacity of {capacity} cannot hold a step of {env_count or 1} parallel envs")
    if isinstance(observation_space, dict) and isinstance(action_space, dict):
        team = Team(observation_space, action_space, state_space)
        each = {n: example_transition(Solo(observation_space[n], action_space[n])) for n in team.names}
        example = Transition._make(
            {name: getattr(row, field) for name, row in each.items()} for field in Transition._fields
        )
        example = example._replace(valid={name: np.zeros((), bool) for name in team.names}, info=None)
        if team.state is not None:
            example.observation["state"] = example.next_observation["state"] = team.state.example
        if agents_join:
            example.next_observation["present"] = dict(example.valid)
    else:
        example = example_transition(Solo(observation_space, action_space))  # type: ignore[arg-type]
        example = example._replace(valid=np.zeros((), bool))
    return ReplayBuffer(example, int(capacity) // (env_count or 1), env_count)

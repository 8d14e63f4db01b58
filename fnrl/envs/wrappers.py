"""Wrappers that presets and imports use."""

import gymnasium


def select_observation(env: gymnasium.Env, indices: list[int]) -> gymnasium.Env:
    """Keep only some entries of a Gymnasium env's flat Box observation."""
    space = env.observation_space
    if not isinstance(space, gymnasium.spaces.Box):
        raise ValueError(f"select_observation needs a Box, but the space is {space}")
    kept = gymnasium.spaces.Box(space.low[indices], space.high[indices], dtype=space.low.dtype.type)
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[indices], kept)


def unit_actions(env: gymnasium.Env) -> gymnasium.Env:
    """Narrows a Box of actions to [-1, 1], and passes each on as it is."""
    space = env.action_space
    if not isinstance(env, gymnasium.Env) or not isinstance(space, gymnasium.spaces.Box):
        raise ValueError("actions can be narrowed to [-1, 1] only for a Gymnasium env with a Box of them")
    if (space.low > -1).any() or (space.high < 1).any():
        raise ValueError(f"the policy's actions span [-1, 1], which does not lie within {space}")
    narrowed = gymnasium.Wrapper(env)
    narrowed.action_space = gymnasium.spaces.Box(-1, 1, space.shape, space.low.dtype.type)
    return narrowed

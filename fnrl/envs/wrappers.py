"""Wrappers that presets use."""

import gymnasium


def select_observation(env: gymnasium.Env, indices: list[int]) -> gymnasium.Env:
    """Keep only some entries of a Gymnasium env's flat Box observation."""
    space = env.observation_space
    if not isinstance(space, gymnasium.spaces.Box):
        raise ValueError(f"select_observation needs a Box, but the space is {space}")
    kept = gymnasium.spaces.Box(space.low[indices], space.high[indices], dtype=space.low.dtype.type)
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[indices], kept)

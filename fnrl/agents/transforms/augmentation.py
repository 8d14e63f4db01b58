"""Random shifts of a batch's images (Kostrikov et al., 2020)."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from fnrl.algorithms.common.windows import Prepared, Windows
from fnrl.core.types import Array, Key, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.observations import Observations, map_parts
from fnrl.spaces.tasks import Solo, Task


def shift(images: Array, layout: str, offsets: Array, pad: int) -> Array:
    """Pads by repeating the edge, and crops at `offsets`, `[..., 2]`, which run from 0 to `2 * pad`."""
    batch = images.shape[: -len(layout)]
    shape = images.shape[-len(layout) :]

    def crop(image: Array, offset: Array) -> Array:
        padded = jnp.pad(image, [(pad, pad) if axis in "hw" else (0, 0) for axis in layout], "edge")
        starts = [
            offset["hw".index(axis)] if axis in "hw" else jnp.zeros((), offset.dtype) for axis in layout
        ]
        return jax.lax.dynamic_slice(padded, starts, shape)

    offsets = jnp.broadcast_to(offsets, (*batch, 2))
    return jax.vmap(crop)(images.reshape(-1, *shape), offsets.reshape(-1, 2)).reshape(images.shape)


def draw_offsets(key: Key, batch_size: int, pad: int) -> Array:
    """`[2, B, 2]`: for each sample's observation and for its next one, down and across."""
    return jax.random.randint(key, (2, batch_size, 2), 0, 2 * pad + 1)


def check_has_images(task: Task, key: str) -> None:
    codecs = [*(group.observations for group in task.groups), task.state]
    if not any(codec.image_count for codec in codecs if codec):
        raise ConfigError(
            f"`{key}` needs images, but the observation has none. Set `env.pixels` to see "
            "the env through its rendering, or switch that key off."
        )


def _shifted(task: Task, observation: Tree, offsets: Array, pad: int) -> Tree:
    def images_of(codec: Observations, values: Tree, offsets: Array) -> Tree:
        def of_part(part: spaces.Space, value: Array) -> Array:
            layout = codec.layout_of(part)
            return shift(jnp.asarray(value), layout, offsets, pad) if layout else value

        return map_parts(of_part, codec.space, values)

    if isinstance(task, Solo):
        return images_of(task.observations, observation, offsets)
    groups = zip(task.groups, observation.agents, strict=True)
    agents = tuple(images_of(group.observations, values, offsets[:, None]) for group, values in groups)
    if task.state is None or observation.state is None:
        return observation._replace(agents=agents)
    return observation._replace(agents=agents, state=images_of(task.state, observation.state, offsets))


def augment(task: Task, windows: Windows, prepared: Prepared, key: Key) -> Prepared:
    """All of a sample's images and frames move together. So do all the steps of a sequence."""
    pad = windows.random_shift
    if not pad:
        return prepared
    window = prepared.window
    offsets, next_offsets = draw_offsets(key, window.reward.shape[windows.batch_axis], pad)
    if windows.sequence_length:  # a memory would read a change of offset as motion
        next_offsets = offsets
    window = window._replace(
        observation=_shifted(task, window.observation, offsets, pad),
        next_observation=_shifted(task, window.next_observation, next_offsets, pad),
    )
    return prepared._replace(window=window)

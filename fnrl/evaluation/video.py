"""Records one evaluation episode as MP4 or GIF, with no display."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from fnrl.agents.agent import Agent
from fnrl.config.schema import Config
from fnrl.core.types import Tree
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batches import SeparateCopies
from fnrl.envs.host.known_wrappers import without_videos
from fnrl.envs.host.rendering import off_screen, rendered_frame
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import asking_for_images, make_env
from fnrl.errors import ConfigError, require_extra
from fnrl.evaluation.evaluator import Evaluator
from fnrl.spaces.tasks import Task, check_same_spaces
from fnrl.storage.outputs import writing_output

_NO_FORK = "IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"  # without it imageio forks, which JAX's threads make unsafe


def video_file(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Where to write the video that is to have the name `path`."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"{path} should end in .mp4 or .gif")
    require_extra("Video", "video", "imageio", "imageio_ffmpeg", "pygame")
    return writing_output(path.expanduser())


def _rendering_env(config: Config) -> HostEnv | SteppedJaxEnv:
    settings = asking_for_images(config.env)
    env = make_env(settings, config.needs_env_state, precision=config.network.precision)
    if isinstance(env, PackedJaxEnv):
        return SteppedJaxEnv(env)
    without_videos(env.env)
    if settings is config.env:  # its factory takes no `render_mode`
        getattr(env.env, "unwrapped", env.env).render_mode = "rgb_array"
    return env


@contextlib.contextmanager
def _writer(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    import imageio.v2 as imageio

    partial = path.with_name("video" + path.suffix.lower())  # imageio goes by the suffix
    colours: set[bytes] = set()  # two are enough to know that something was drawn

    def append(frame: np.ndarray) -> None:
        if len(colours) < 2:
            colours.update((frame.min((0, 1)).tobytes(), frame.max((0, 1)).tobytes()))
        writer.append_data(frame)

    if partial.suffix == ".gif":  # viewers slow down any frame that is shorter than 20 ms
        writer = imageio.get_writer(partial, duration=max(1000 / fps, 20), loop=0)
    else:
        writer = imageio.get_writer(partial, fps=fps, macro_block_size=2)
    with writer:
        yield append
    partial.replace(path)
    if len(colours) < 2:
        dummy = os.environ.get("SDL_VIDEODRIVER") == "dummy"
        hint = " Some envs draw nothing under SDL_VIDEODRIVER=dummy: unset it." if dummy else ""
        logging.getLogger("fnrl").warning("%s is blank: the env rendered only one colour.%s", path.name, hint)


def record_episode(
    config: Config, task: Task, agent: Agent, params: Tree, seed: int, purpose: int, path: Path
) -> None:
    """The first of the episodes that `Evaluator.score` plays for `seed` and `purpose`."""
    with off_screen(**{_NO_FORK: "1"}), contextlib.closing(_rendering_env(config)) as env:
        check_same_spaces(task, env.task)
        env.reset(0)
        rendered_frame(env.render)  # an env that cannot be rendered leaves no file
        fps = getattr(env.env, "metadata", {}).get("render_fps") or 20
        with _writer(path, fps) as append:
            evaluator = Evaluator(
                agent,
                config.eval.step_cap(env.time_limit),
                each_step=lambda: append(rendered_frame(env.render)),
            )
            evaluator.score(SeparateCopies([env]), params, seed, 1, purpose)
            append(rendered_frame(env.render))

"""Records one evaluation episode as MP4 or GIF, with no display."""

import contextlib
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from fnrl.config.schema import Config
from fnrl.envs.batches import SeparateCopies
from fnrl.envs.host import HostEnv
from fnrl.envs.jax_env import PackedJaxEnv, SteppedJaxEnv
from fnrl.envs.make import make_env
from fnrl.errors import ConfigError, require_extra
from fnrl.runs.evaluation import Evaluator
from fnrl.runs.policy import Policy, check_same_spaces
from fnrl.settings.user_code import resolve
from fnrl.storage.files import PARTIAL


@contextlib.contextmanager
def _off_screen() -> Iterator[None]:
    # Under SDL's `dummy` video driver, highway-env draws nothing.
    wanted = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy"}
    wanted["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"  # or it would fork, which JAX's threads make unsafe
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        wanted["MUJOCO_GL"] = "osmesa"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _rendering_env(config: Config) -> HostEnv | SteppedJaxEnv:
    settings = config.env
    asked = (
        not settings.factory
        or "render_mode" in inspect.signature(resolve(settings.factory, "env.factory")).parameters
    )
    if settings.on_host and asked:
        settings = settings.model_copy(update={"kwargs": settings.kwargs | {"render_mode": "rgb_array"}})
    env = make_env(settings, config.needs_env_state)
    if isinstance(env, PackedJaxEnv):
        return SteppedJaxEnv(env)
    if not asked:
        getattr(env.env, "unwrapped", env.env).render_mode = "rgb_array"
    return env


def _frame(env: HostEnv | SteppedJaxEnv) -> np.ndarray:
    try:
        frame = np.asarray(env.render())
    except NotImplementedError:
        raise ConfigError("the env cannot be rendered: give it a `render` that returns a picture") from None
    except Exception as error:
        hint = " MuJoCo needs OSMesa (libosmesa6), or MUJOCO_GL=egl." if "mujoco" in sys.modules else ""
        raise ConfigError(f"the env cannot be rendered: {type(error).__name__}: {error}.{hint}") from error
    if frame.ndim != 3 or frame.dtype != np.uint8:
        raise ConfigError("the env's `render` should return a uint8 picture of [height, width, 3]")
    return frame[..., :3]


@contextlib.contextmanager
def _writer(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    import imageio.v2 as imageio

    partial = path.with_suffix(PARTIAL + path.suffix.lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    colours: set[bytes] = set()  # two are enough to know that something was drawn

    def append(frame: np.ndarray) -> None:
        if len(colours) < 2:
            colours.update((frame.min((0, 1)).tobytes(), frame.max((0, 1)).tobytes()))
        writer.append_data(frame)

    try:
        if partial.suffix == ".gif":  # viewers slow down any frame that is shorter than 20 ms
            writer = imageio.get_writer(partial, duration=max(1000 / fps, 20), loop=0)
        else:
            writer = imageio.get_writer(partial, fps=fps, macro_block_size=2)
        with writer:
            yield append
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if len(colours) < 2:
        dummy = os.environ.get("SDL_VIDEODRIVER") == "dummy"
        hint = " Some envs draw nothing under SDL_VIDEODRIVER=dummy: unset it." if dummy else ""
        logging.getLogger("fnrl").warning("%s is blank: the env rendered only one colour.%s", path, hint)


def record_episode(config: Config, policy: Policy, seed: int, purpose: int, path: Path) -> None:
    """The first of the episodes that `Evaluator.score` plays for `seed` and `purpose`."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"{path} should end in .mp4 or .gif")
    require_extra("Video", "video", "imageio", "imageio_ffmpeg", "pygame")
    with _off_screen(), contextlib.closing(_rendering_env(config)) as env:
        check_same_spaces(policy._task, env.task)
        env.reset(0)
        _frame(env)  # an env that cannot be rendered leaves no file
        fps = getattr(env.env, "metadata", {}).get("render_fps") or 20
        with _writer(path.expanduser(), fps) as append:
            evaluator = Evaluator(policy._agent, config.eval.max_steps, each_step=lambda: append(_frame(env)))
            evaluator.score(SeparateCopies([env], 0), policy.params, seed, 1, purpose)
            append(_frame(env))

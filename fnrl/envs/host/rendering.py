"""Images from an env's `render`, on a machine that may have no display."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

import numpy as np

from fnrl.errors import ConfigError


@contextlib.contextmanager
def off_screen(**more: str) -> Iterator[None]:
    """Sets what rendering without a window needs, unless the user has. A renderer reads it as it starts."""
    # Under SDL's `dummy` video driver, highway-env draws nothing.
    wanted = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", **more}
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        wanted["MUJOCO_GL"] = "osmesa"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def rendered_frame(render: Callable[[], object]) -> np.ndarray:
    try:
        frame = np.asarray(render())
    except NotImplementedError:
        raise ConfigError("the env cannot be rendered: give it a `render` that returns an image") from None
    except Exception as error:
        hint = " MuJoCo needs OSMesa (libosmesa6), or MUJOCO_GL=egl." if "mujoco" in sys.modules else ""
        raise ConfigError(f"the env cannot be rendered: {type(error).__name__}: {error}.{hint}") from error
    if frame.ndim != 3 or frame.dtype != np.uint8:
        raise ConfigError("the env's `render` should return a uint8 image of [height, width, 3]")
    return frame[..., :3]

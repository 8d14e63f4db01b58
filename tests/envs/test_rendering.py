"""Videos of envs that draw nothing, or only under some of SDL's drivers."""

import os

import imageio.v2 as imageio
import numpy as np
import pytest

import fnrl
from tests.running import tiny, train
from tests.toy_envs import Counting


class Drawing(Counting):
    """Like highway-env, it draws nothing under SDL's `dummy` driver."""

    def render(self):
        frame = np.full((8, 8, 3), (0, 0, 90), np.uint8)
        if os.environ.get("SDL_VIDEODRIVER") != "dummy":
            frame[self.time] = 255
        return frame


@pytest.mark.parametrize("driver", [None, "dummy"])
def test_a_video_has_a_picture_or_is_reported_as_blank(driver, monkeypatch, caplog):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    if driver:
        monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    train(tiny({"factory": "tests.envs.test_rendering:Drawing"}), {"train.steps": 2})
    fnrl.evaluate("run", video="a.gif")
    blank = driver == "dummy"
    assert (imageio.mimread("a.gif")[0][..., 0].max() == 0) == blank
    assert ("a.gif is blank" in caplog.text and "SDL_VIDEODRIVER=dummy" in caplog.text) == blank
    assert os.environ.get("SDL_VIDEODRIVER") == driver

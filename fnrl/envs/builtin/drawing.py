"""A square image of a flat world, for videos of the built-in envs."""

from typing import Any

import numpy as np

_SIDE, _FINER = 320, 3  # it is drawn finer and then shrunk, which smooths the edges


class Canvas:
    """Shows the world from `-reach` to `reach`, with y pointing up."""

    def __init__(self, reach: float) -> None:
        from PIL import Image, ImageDraw

        self.scale = _SIDE * _FINER / (2 * reach)
        self.image = Image.new("RGB", (_SIDE * _FINER,) * 2, "white")
        self.pen = ImageDraw.Draw(self.image)

    def disc(self, centre: Any, radius: float, colour: str) -> None:
        (x, y), size = self._pixel(centre), radius * self.scale
        self.pen.ellipse((x - size, y - size, x + size, y + size), colour)

    def rod(self, start: Any, end: Any, width: float, colour: str) -> None:
        self.pen.line((self._pixel(start), self._pixel(end)), colour, round(width * self.scale))
        for tip in (start, end):
            self.disc(tip, width / 2, colour)

    def pixels(self) -> np.ndarray:
        return np.array(self.image.reduce(_FINER))

    def _pixel(self, point: Any) -> tuple[float, float]:
        middle = _SIDE * _FINER / 2
        return middle + float(point[0]) * self.scale, middle - float(point[1]) * self.scale

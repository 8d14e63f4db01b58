"""An env inside its wrappers."""

from collections.abc import Iterator


class Transparent:
    """Marks a wrapper of fnrl's that holds nothing which an env's own snapshot would miss."""


def layers_of(env: object) -> Iterator[object]:
    """Its wrappers from the outside in, and then the env itself."""
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")

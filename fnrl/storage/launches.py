"""What made a run: a record of each launch, which summary.json keeps."""

import contextlib
import datetime
import functools
import hashlib
import importlib.metadata
import platform
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

from fnrl.settings.secrets import hidden, hidden_setting, is_secret_key

_ALWAYS = ("fnrl", "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium")
# The packages of envs, by the name that they are imported under. Those that a run has imported are recorded.
_OF_ENVS = {
    name: name
    for name in ("mujoco", "gymnax", "jaxmarl", "pettingzoo", "mpe2", "shimmy", "envpool", "minari")
} | {
    "ale_py": "ale-py",
    "mujoco_playground": "playground",
    "Box2D": "box2d",
    "dm_control": "dm-control",
}


@functools.cache
def _version(package: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: _version(name) or "unknown" for name in _ALWAYS}


def git_state() -> tuple[str | None, bool | None]:
    """The working directory's commit, and whether a tracked file differs from it."""
    command = ["git", "describe", "--always", "--abbrev=64", "--exclude=*", "--dirty"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        commit, is_dirty, _ = (
            subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
            .stdout.strip()
            .partition("-")
        )
        return commit, bool(is_dirty)
    return None, None


def _without_secrets(words: Sequence[str]) -> list[str]:
    def shown(word: str, before: str) -> str:
        key, equals, value = word.partition("=")
        if equals and (is_secret_key(key) or "kwargs" in value or "://" in value):
            return f"{key}={hidden(value, secret=True)}"
        if equals:
            return f"{key}={hidden_setting(key, value)}"
        return hidden(word, secret=True) if before.startswith("-") and is_secret_key(before) else word

    return [shown(word, before) for before, word in zip(["", *words], words, strict=False)]


def _user_modules(names: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each that has a file outside the installed packages, whose versions say enough."""
    files = {
        name: Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in sorted(set(names))
    }
    return {
        name: hashlib.sha256(file.read_bytes()).hexdigest()
        for name, file in files.items()
        if file.is_file() and not file.is_relative_to(sysconfig.get_path("purelib"))
    }


def edited_since(launches: Sequence[dict[str, Any]], modules: Iterable[str]) -> list[str]:
    """Those of the imported `modules` that are not as they were in every launch."""
    return [
        name
        for name, digest in _user_modules(modules).items()
        if any(launch["modules"].get(name, digest) != digest for launch in launches)
    ]


def this_launch(
    step: int, modules: Iterable[str], env_module: str, earlier: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """`modules` are those that the config names, and `env_module` that of the env's class."""
    packages = [package for name, package in _OF_ENVS.items() if name in sys.modules] + [
        env_module.partition(".")[0]
    ]
    commit, is_dirty = git_state()
    hashes = _user_modules([*modules, env_module] if not env_module.startswith("fnrl.") else modules)
    before = {name: digest for launch in earlier for name, digest in launch["modules"].items()}
    return {
        "command": shlex.join(_without_secrets(sys.argv)),
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": step,
        "devices": jax.device_count(),
        "versions": versions() | {name: version for name in packages if (version := _version(name))},
        "git_commit": commit,
        "git_dirty": is_dirty,
        "modules": hashes,
        "edited_modules": [name for name, digest in hashes.items() if before.get(name, digest) != digest],
    }

"""How much of the host's memory this process may use."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> str:
    """Nothing if the file is absent, as it is off Linux and for a group that has no memory controller."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _limit_files() -> Iterator[Path]:
    """Those of this process's groups and all their ancestors: Slurm limits the job, not the task's group."""
    for line in _read(_MEMBERSHIP).splitlines() or ["0::/"]:
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount = _CGROUPS
            name = "memory.max"
        elif "memory" in controllers.split(","):  # version 1
            mount = _CGROUPS / controllers
            name = "memory.limit_in_bytes"
        else:
            continue
        # A container may see only its own group, at the mount's root, whatever the path says.
        relative = PurePosixPath(group.lstrip("/"))
        for level in (relative, *relative.parents):
            yield mount / level / name


def host_memory_limit() -> int:
    """In bytes: the machine's memory, or the tightest limit of a container or job around this process."""
    limits = [int(text) for text in map(_read, _limit_files()) if text.isdigit()]  # "max" is no limit
    return min([psutil.virtual_memory().total, *limits])

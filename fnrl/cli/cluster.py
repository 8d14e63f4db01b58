"""Joins a job of several processes: which GPUs this process takes, and where the coordinator listens."""

import ipaddress
import logging
import os
import re
import socket
from argparse import Namespace
from pathlib import Path

import jax
from jax._src.clusters import ClusterEnv

from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

_LOOKUP_SECONDS = 300
_DEVICE_FILES = Path("/dev")
_LOOPBACK_NAMES = ("localhost", "localhost.localdomain", "localhost6", "ip6-localhost", "ip6-loopback")
# JAX takes a process for a task of srun when it has all of these, unless Open MPI started it.
_SRUN_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_OPEN_MPI_VARIABLE = "OMPI_MCA_orte_hnp_uri"


def _number_in(variable: str) -> int:
    """Zero if it is unset. Slurm may put a GPU's type first, as in `a100:2`."""
    text = os.environ.get(variable, "").rpartition(":")[2]
    return int(text) if text.isdigit() else 0


def _listed_gpus() -> int | None:
    """How many GPUs the environment shows to this process, if it says."""
    for variable in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if variable in os.environ:
            names = os.environ[variable].split(",")
            return sum(name.strip() not in ("", "-1", "NoDevFiles") for name in names)
    return None


def _share(gpus: int, processes: int, index: int) -> list[int]:
    """The GPUs of one of the processes that all see the same ones."""
    if gpus < processes:
        log.warning("%s processes share %s GPU(s). Start at most one process for each GPU.", processes, gpus)
        return [index % gpus]
    each, idle = divmod(gpus, processes)
    if idle and index == 0:
        log.warning(
            "%s of this node's %s GPUs will be idle (%s), because its %s processes take equal shares. "
            "Start one process for each node, or one for each GPU.",
            idle,
            gpus,
            ", ".join(f"GPU {number}" for number in range(gpus - idle, gpus)),
            processes,
        )
    return list(range(index * each, (index + 1) * each))


def _slurm_tasks_on_node() -> int:
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")
    counts: list[int] = []
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):  # "2(x3),1" is 2, 2, 2, 1
        counts += [int(tasks)] * int(nodes or 1)
    node = _number_in("SLURM_NODEID")
    if node < len(counts):
        return counts[node]
    return -(-_number_in("SLURM_NTASKS") // (_number_in("SLURM_STEP_NUM_NODES") or 1))


def _slurm_gpus() -> list[int] | None:
    """Numbered among those that the task sees. An empty list is all of them, and `None` is JAX's choice.

    JAX's choice is GPU `SLURM_LOCALID` alone, which leaves a node's other GPUs idle, and does not exist
    for a task that sees only its own.
    """
    if _OPEN_MPI_VARIABLE in os.environ or not all(name in os.environ for name in _SRUN_VARIABLES):
        return None
    tasks = _slurm_tasks_on_node()
    on_node = _number_in("SLURM_GPUS_ON_NODE")
    visible = _listed_gpus()
    if visible is None:
        visible = on_node
    if not visible:
        return [] if tasks == 1 else None
    bound_to_task = visible == 1 or visible == _number_in("SLURM_GPUS_PER_TASK") or visible < on_node
    if bound_to_task:
        return list(range(visible))
    return _share(visible, tasks, _number_in("SLURM_LOCALID"))


def _is_loopback(host: str) -> bool:
    """As it is written, with no look-up."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        name = host.lower().rstrip(".")
        return name in _LOOPBACK_NAMES or name.endswith(".localhost")


def _wants_cpu() -> bool:
    return jax.config.values["jax_platforms"] == "cpu"


def _gpus_by_hand(host: str, processes: int, index: int) -> list[int] | None:
    """Only a coordinator on loopback tells that the processes are all on this machine."""
    gpus = len(list(_DEVICE_FILES.glob("nvidia[0-9]*")))
    if not gpus or _wants_cpu() or not _is_loopback(host) or _listed_gpus() is not None:
        return None
    return _share(gpus, processes, index)


def _bind_address(host: str, port: str, on_one_machine: bool = False) -> str:
    """Where process 0 listens. Left to itself, JAX listens on every interface."""
    if chosen := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return chosen
    if _is_loopback(host) or on_one_machine:
        return f"{host}:{port}"
    try:
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(host.strip("[]"), None)]
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot find the coordinator's host, {host}: {error}") from None
    if not all(map(_is_loopback, found)):
        return f"{host}:{port}"
    raise ConfigError(
        f"here {host} is {found[0]}, which no other machine can reach. Name the coordinator by an address "
        "that they can, with `--coordinator` or, beside `--cluster`, in JAX_COORDINATOR_ADDRESS. On one "
        "machine, use `localhost`."
    )


def _join_cluster() -> None:
    # `initialize` looks these up too, but takes the address to listen on only beforehand.
    address, _, index, _ = ClusterEnv.auto_detect_unset_distributed_params(
        os.environ.get("JAX_COORDINATOR_ADDRESS"), None, None, None, None, _LOOKUP_SECONDS
    )
    if address is None or index is None:
        raise ConfigError("--cluster found no Slurm job or TPU pod")
    host, _, port = address.rpartition(":")
    listens_on = _bind_address(host, port, _number_in("SLURM_STEP_NUM_NODES") == 1) if index == 0 else None
    gpus = None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else _slurm_gpus()
    jax.distributed.initialize(address, local_device_ids=gpus, coordinator_bind_address=listens_on)


def _join_by_hand(address: str, processes: int, index: int) -> None:
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit():
        raise ConfigError(f"--coordinator should be HOST:PORT, but is {address}")
    if not 0 <= index < processes:
        raise ConfigError(f"--process-id should be from 0 to {processes - 1}, but is {index}")
    chosen = bool(os.environ.get("JAX_LOCAL_DEVICE_IDS"))
    gpus = None if chosen else _gpus_by_hand(host, processes, index)
    jax.distributed.initialize(
        address,
        processes,
        index,
        local_device_ids=gpus,
        cluster_detection_method="deactivate",
        coordinator_bind_address=_bind_address(host, port) if index == 0 else None,
    )
    if gpus is None and not chosen and _listed_gpus() != 1 and jax.default_backend() == "gpu":
        log.info(
            "This process takes every GPU that it sees. If another runs on this machine, "
            "give each its own with CUDA_VISIBLE_DEVICES."
        )


def _report_devices() -> None:
    devices = jax.local_devices()
    log.info(
        "Process %s of %s, on %s, uses %s of the job's %s devices: %s.",
        jax.process_index(),
        jax.process_count(),
        socket.gethostname(),
        len(devices),
        jax.device_count(),
        ", ".join(f"{device} ({device.device_kind})" for device in devices),
    )
    gpus = _listed_gpus()
    if gpus and devices[0].platform == "cpu":
        log.warning(
            "This process was given %s GPU(s), which will be idle, because JAX is on the CPU. "
            "Install fnrl's `cuda` extra, and leave JAX_PLATFORMS unset.",
            gpus,
        )


def join_job(arguments: Namespace) -> bool:
    """Starts `jax.distributed` if the flags ask. Otherwise no port is opened, and no cluster sought."""
    by_hand = (arguments.coordinator, arguments.processes, arguments.process_id)
    if by_hand == (None, None, None) and not arguments.cluster:
        return False
    if by_hand.count(None) != (3 if arguments.cluster else 0):
        raise ConfigError("give either --cluster, or all of --coordinator, --processes and --process-id")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM, on which fnrl saves
    if arguments.cluster:
        _join_cluster()
    else:
        _join_by_hand(*by_hand)
    _report_devices()
    return True

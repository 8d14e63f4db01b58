"""What fnrl asks of JAX in a job. JAX's start and name look-ups are mocks, so no socket is opened."""

import logging
import os
import socket
import subprocess
from pathlib import Path
from unittest import mock

import jax
import pytest
from jax._src.clusters import ClusterEnv, SlurmCluster

from fnrl.cli import cluster
from fnrl.cli.arguments import parse_arguments
from fnrl.config.sources import load_config, parse_overrides
from fnrl.errors import ConfigError
from tests.running import ROOT

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}


@pytest.fixture(autouse=True)
def _on_a_machine_of_its_own(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "CUDA_", "ROCR_", "JAX_COORDINATOR", "JAX_LOCAL")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(cluster, "_DEVICE_FILES", Path())
    monkeypatch.setattr(ClusterEnv, "_cluster_types", [SlurmCluster])  # which reads only variables


def join(words, variables=None, resolves_to="192.0.2.1"):
    """The keywords that `jax.distributed.initialize` is given."""
    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (resolves_to, 0))]
    with (
        mock.patch.dict(os.environ, variables or {}),
        mock.patch.object(jax.distributed, "initialize") as initialize,
        mock.patch.object(socket, "getaddrinfo", side_effect=[found] if resolves_to else socket.gaierror),
    ):
        assert cluster.join_job(parse_arguments(["train", "sac-pendulum", *words]))
    return initialize.call_args.kwargs


def srun(layout, node=0, local_id=0):
    """The variables of one task. `layout` is Slurm's list of each node's tasks."""
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NODELIST": "node[0-3]",
        "SLURM_NTASKS": "8",
        "SLURM_PROCID": "0",
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(local_id),
    }


def by_hand(host, index=0, processes=2):
    return ["--coordinator", f"{host}:9000", "--processes", str(processes), "--process-id", str(index)]


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        pytest.param(srun("1(x2)") | FOUR_GPUS, [0, 1, 2, 3], id="a task for each node"),
        pytest.param(srun("4(x2)", 1, 3) | FOUR_GPUS, [3], id="a task for each GPU"),
        pytest.param(srun("4(x2),2", 2, 1) | FOUR_GPUS, [2, 3], id="fewer tasks on the last node"),
        pytest.param(srun("4", 0, 3) | FOUR_GPUS | {"CUDA_VISIBLE_DEVICES": "3"}, [0], id="one GPU a task"),
        pytest.param(
            srun("2", 0, 1) | {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"},
            [0, 1],
            id="two GPUs a task",
        ),
        pytest.param(srun("1") | {"ROCR_VISIBLE_DEVICES": "0,1"}, [0, 1], id="AMD"),
        pytest.param(srun("1"), [], id="GPUs that Slurm does not manage"),
        pytest.param(srun("1") | FOUR_GPUS | {"JAX_LOCAL_DEVICE_IDS": "2"}, None, id="the user's choice"),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(variables, gpus):
    assert join(["--cluster"], variables).get("local_device_ids") == gpus


def test_the_variables_that_mark_a_slurm_task_are_jaxs_own():
    with mock.patch.dict(os.environ, dict.fromkeys(cluster._SRUN_VARIABLES, "0")):
        assert SlurmCluster.is_env_present()


def test_idle_and_shared_gpus_are_warned_of(caplog):
    assert join(["--cluster"], srun("3") | FOUR_GPUS)["local_device_ids"] == [0]
    assert "1 of this node's 4 GPUs will be idle (GPU 3)" in caplog.text
    assert join(["--cluster"], srun("8", 0, 5) | FOUR_GPUS)["local_device_ids"] == [1]
    assert "8 processes share 4 GPU(s)" in caplog.text


def test_a_process_says_which_devices_it_uses_and_that_gpus_are_idle_on_the_cpu(caplog):
    cpus = jax.devices("cpu")
    with caplog.at_level(logging.INFO, "fnrl"), mock.patch.object(jax, "local_devices", return_value=cpus):
        join(["--cluster"], srun("1") | FOUR_GPUS)
    assert "Process 0 of 1, on " in caplog.text
    assert f"devices: {cpus[0]} (cpu)" in caplog.text
    assert "given 4 GPU(s), which will be idle" in caplog.text


def test_processes_started_by_hand_on_one_machine_share_its_gpus(monkeypatch):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        Path(name).touch()
    monkeypatch.setattr(cluster, "_wants_cpu", lambda: False)
    assert [join(by_hand("localhost", index))["local_device_ids"] for index in (0, 1)] == [[0, 1], [2, 3]]
    assert join(by_hand("localhost"), {"CUDA_VISIBLE_DEVICES": "1"})["local_device_ids"] is None
    assert join(by_hand("node0"))["local_device_ids"] is None, "the other process may be on another machine"


@pytest.mark.parametrize(
    ("host", "resolves_to", "address"),
    [
        ("127.0.0.1", None, "127.0.0.1:9000"),
        ("localhost", None, "localhost:9000"),
        ("[::1]", None, "[::1]:9000"),
        ("node0", "192.0.2.1", "node0:9000"),
    ],
)
def test_the_coordinator_listens_where_the_others_can_reach_it(host, resolves_to, address):
    asked = join(by_hand(host), resolves_to=resolves_to)
    assert asked["coordinator_bind_address"] == address
    assert asked["cluster_detection_method"] == "deactivate"


def test_a_slurm_jobs_coordinator_listens_only_on_its_first_node():
    asked = join(["--cluster"], srun("1") | {"JAX_COORDINATOR_PORT": "9000"})
    assert asked["coordinator_bind_address"] == "node0:9000"
    assert join(["--cluster"], srun("1") | {"SLURM_PROCID": "1"})["coordinator_bind_address"] is None
    with pytest.raises(ConfigError, match="found no Slurm job"):
        join(["--cluster"])


def test_a_name_that_stands_for_loopback_is_refused_unless_the_job_has_one_node():
    for words, variables in ((by_hand("node0"), {}), (["--cluster"], srun("1"))):
        with pytest.raises(ConfigError, match="no other machine can reach"):
            join(words, variables, "127.0.1.1")
    asked = join(["--cluster"], srun("2") | {"SLURM_STEP_NUM_NODES": "1"}, "127.0.1.1")
    assert asked["coordinator_bind_address"].startswith("node0:")


def test_the_users_bind_address_holds():
    asked = join(by_hand("node0"), {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:9001"}, "127.0.1.1")
    assert asked["coordinator_bind_address"] == "127.0.0.1:9001"


def test_a_coordinator_that_has_no_address_is_named():
    with pytest.raises(ConfigError, match="cannot find the coordinator's host, nod0"):
        join(by_hand("nod0"), resolves_to=None)


def test_the_sbatch_file_starts_a_run_with_a_shard_for_each_gpu():
    script = ROOT / "examples" / "slurm.sbatch"
    Path("srun").write_text('#!/bin/sh\necho "$@"\n')
    Path("srun").chmod(0o755)
    environment = {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "16"}
    words = subprocess.check_output(["bash", script], env=environment, text=True).split()
    arguments = parse_arguments(words[words.index("fnrl") + 1 :])
    config = load_config(arguments.config, parse_overrides(arguments.overrides))
    lines = [line for line in script.read_text().splitlines() if line.startswith("#SBATCH")]
    asked = dict(line.removeprefix("#SBATCH --").split("=") for line in lines)
    gpus = int(asked["nodes"]) * int(asked["gpus-per-node"])
    assert arguments.cluster
    assert config.train.data_parallel == gpus
    assert config.env.count % gpus == config.replay.batch_size % gpus == 0

"""Full disks, odd file systems, and side files that a user or a crash has changed."""

import errno
import json
import os
import pkgutil
import re
import resource
import shutil
import stat
import struct
import threading
from pathlib import Path

import chex
import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

import fnrl
from fnrl.cli import main
from fnrl.config.yaml_text import dump_yaml
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.metrics_log import MetricsLog
from tests.running import assert_same_state, rows, tiny, train
from tests.stored_runs import copy_of, resume

CONFIG = tiny(
    seeds=2,
    eval={"every": 20},
    log={"tensorboard": True},
    train={"checkpoint_every": 20, "keep_checkpoints": 4},
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(CONFIG, out=tmp_path_factory.mktemp("unbroken")).out


@pytest.fixture
def run(unbroken):
    return Path(shutil.copytree(unbroken, "run"))


def side_files(folder):
    summary = json.loads((folder / "summary.json").read_text()) | {
        "git_commit": None,
        "earlier_code": None,
        "launches": None,
    }
    return {"summary": summary} | {path.name: path.read_bytes() for path in (folder / "policies").iterdir()}


@pytest.fixture
def limit_file_size():
    """As on a full disk, the kernel cuts a write short and fails the next. `None` lifts the limit."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(
        resource.RLIMIT_FSIZE, before if size is None else (size, before[1])
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("writer", ["metrics.jsonl", "tensorboard", "replay", "state"])
def test_a_disk_that_fills_exits_1_with_the_cause_and_the_run_goes_on_exactly(
    writer, unbroken, limit_file_size, monkeypatch, capsys
):
    """The disk fills just before `writer` writes at step 40."""
    owner, method = {
        "metrics.jsonl": ("fnrl.storage.metrics_log.MetricsLog", "write"),
        "tensorboard": ("fnrl.storage.tensorboard_log.TensorBoardLog", "write"),
        "replay": ("fnrl.runs.saving", "save_rows"),
        "state": ("safetensors.numpy", "save"),
    }[writer]
    original = getattr(pkgutil.resolve_name(owner), method)

    def filling(*arguments):
        is_policy = writer == "state" and len(arguments) > 1
        if Checkpoints(Path("run")).steps() == [20] and Path("run/policies/final-seed1.safetensors").exists():
            log_size = Path("run/metrics.jsonl").stat().st_size
            limit_file_size(None if is_policy else log_size + 9 if writer == "metrics.jsonl" else 9)
        return original(*arguments)

    Path("c.yaml").write_text(dump_yaml(CONFIG))
    with monkeypatch.context() as patch:
        patch.setattr(f"{owner}.{method}", filling)
        status = main(["train", "c.yaml", "--out", "run"])
    limit_file_size(None)
    assert status == 1
    assert os.strerror(errno.EFBIG) in capsys.readouterr().err
    assert Checkpoints(Path("run")).steps() == [20]
    train(CONFIG)
    assert_same_state("run", unbroken)
    assert rows("run") == rows(unbroken)


def test_the_log_keeps_no_descriptor_and_no_thread_however_many_seeds_it_has():
    log = MetricsLog(Path(), "seed: 3", 0, 0)
    log.write({"step": 1, "seed": 0, "q": 1.0})
    before = (psutil.Process().num_fds(), threading.active_count())
    for seed in range(1, 300):
        log.write({"step": 1, "seed": seed, "q": 1.0})
    assert (psutil.Process().num_fds(), threading.active_count()) == before
    assert len(list(Path("tensorboard").iterdir())) == 300


def test_tensorboards_files_are_the_records_that_tensorboardx_would_write():
    MetricsLog(Path(), "seed: 3", 0, 0).write({"step": 10, "seed": 3, "q": 9.0})
    MetricsLog(Path(), "seed: 3", 5, 0).write({"step": 10, "seed": 3, "q": 1.5, "eval_return/a b": 2})
    data = max(Path("tensorboard/seed3").glob("*tfevents*")).read_bytes()
    events = []
    reference = RecordWriter("reference")
    rest = data
    while rest:
        (length,) = struct.unpack("<Q", rest[:8])
        events.append(Event.FromString(rest[12 : 12 + length]))
        reference.write(rest[12 : 12 + length])
        rest = rest[16 + length :]
    reference.close()
    assert data == Path("reference").read_bytes()
    version, restart, config, row = events
    assert b"seed: 3" in config.SerializeToString()
    assert version.file_version == "brain.Event:2"
    assert (restart.step, restart.session_log.status) == (6, SessionLog.START)
    assert row.step == 10
    assert {value.tag: value.simple_value for value in row.summary.value} == {
        "train/q": 1.5,
        "eval/return/a_b": 2,
    }


CHANGES = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "a BOM": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: data.replace(b"\n", b"\n\n"),
    "no last newline": lambda data: data.rstrip(),
    "a cut row after the checkpoint": lambda data: data + b'{"step": 100, "se',
    "zeros after the checkpoint": lambda data: data + bytes(100),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("step", "count"), [(80, 8), (60, 6), (80, None), (60, None)])
def test_the_log_goes_on_in_whole_rows(change, step, count, unbroken):
    clean = (unbroken / "metrics.jsonl").read_bytes()
    Path("metrics.jsonl").write_bytes(CHANGES[change](clean))
    MetricsLog(Path(), False, step, count).write({"step": 99})
    kept = clean.splitlines(keepends=True)[: step // 10]
    assert Path("metrics.jsonl").read_bytes() == b"".join(kept) + b'{"step": 99}\n'


def test_a_row_that_was_cut_before_the_checkpoint_is_named_and_the_rest_go_on(run, unbroken, caplog):
    damaged = (run / "metrics.jsonl").read_bytes()[:-20]
    (run / "metrics.jsonl").write_bytes(damaged)
    train(CONFIG, {"train.steps": 100})
    assert rows(run)[:-2] == rows(unbroken)[:-1]
    assert [row["step"] for row in rows(run)[-2:]] == [100, 100]
    assert "Dropped 1 line(s) of run/metrics.jsonl" in caplog.text
    assert (run / "set-aside/1/metrics.jsonl").read_bytes() == damaged


def test_a_stored_run_whose_log_has_crlf_and_a_bom_resumes():
    folder = copy_of("ppo")
    before = rows(folder)
    log = folder / "metrics.jsonl"
    log.write_bytes(CHANGES["a BOM"](CHANGES["CRLF"](log.read_bytes())))
    resume(folder)
    assert rows(folder)[: len(before)] == before != rows(folder)


def damage(path, how):
    if how == "cut":
        path.write_bytes(path.read_bytes()[:-30])
    else:
        path.unlink()


@pytest.mark.parametrize("how", ["cut", "deleted"])
@pytest.mark.parametrize(
    "file", ["summary.json", "policies/final-seed1.safetensors", "policies/best-seed1.safetensors"]
)
def test_a_lost_side_file_is_named_by_readers_and_rebuilt_by_train(file, how, run, unbroken, caplog):
    damage(run / file, how)
    remedy = "`fnrl train run` rebuilds it"
    with pytest.raises(fnrl.ConfigError, match=remedy):
        fnrl.evaluate(run, seed=1, best="best" in file)
    if file == "summary.json":
        fnrl.load_policy(run)
        assert remedy in caplog.text
    else:
        with pytest.raises(fnrl.ConfigError, match=remedy):
            fnrl.load_policy(run, seed=1, best="best" in file)
    assert main(["train", "run"]) == 0
    assert side_files(run) == side_files(unbroken)
    assert rows(run) == rows(unbroken)


def test_evaluating_every_seed_names_the_one_whose_policy_is_missing(run, caplog):
    (run / "policies/final-seed0.safetensors").unlink()
    assert [each["seed"] for each in fnrl.evaluate(run)["runs"]] == [1]
    assert "final-seed0.safetensors is missing" in caplog.text


def test_an_unfinished_run_that_lost_its_summary_and_policies_ends_as_its_twin(run, unbroken):
    shutil.rmtree(run / "checkpoints/80")
    shutil.rmtree(run / "policies")
    damage(run / "summary.json", "cut")
    assert train(CONFIG).summary["runs"] == json.loads((unbroken / "summary.json").read_text())["runs"]
    for name in os.listdir(unbroken / "policies"):
        assert side_files(run)[name] == side_files(unbroken)[name]


def test_a_stored_run_is_rebuilt_but_for_a_best_policy_that_it_kept_no_copy_of(caplog):
    folder = copy_of("feed-forward")
    before = fnrl.load_policy(folder).params
    shutil.rmtree(folder / "policies")
    (folder / "summary.json").unlink()
    assert train(folder, out=folder).summary["status"] == "finished"
    chex.assert_trees_all_equal(fnrl.load_policy(folder).params, before)
    assert "best-seed0.safetensors is lost" in caplog.text


def test_a_point_that_lost_its_summary_does_not_stop_a_sweep():
    grid = {"agent.gamma": [0.5, 0.9]}
    before = fnrl.sweep(tiny(), grid, out="sweep", progress=False)
    damage(before[0].out / "summary.json", "cut")
    after = fnrl.sweep(tiny(), grid, out="sweep", progress=False)
    assert after[1] == before[1]
    assert after[0].summary | {"launches": None} == before[0].summary | {"launches": None}


def test_a_file_system_that_cannot_sync_a_folder_still_saves(unbroken, monkeypatch):
    fsync = os.fsync
    refused = []

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            refused.append(descriptor)
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)
    train(CONFIG)
    assert refused
    assert_same_state("run", unbroken)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP], ids=errno.errorcode.get)
def test_without_locks_a_marker_keeps_a_second_writer_out_and_is_named(code, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    messages = []

    def second_writer(report):
        with pytest.raises(fnrl.ConfigError, match="another run is writing") as raised:
            train(tiny())
        marker = re.search("delete (.*), which", str(raised.value))[1]
        messages.append(Path(marker).is_file())

    monkeypatch.setattr("fcntl.flock", refuse)
    assert train(tiny(), {"train.steps": 20}, callbacks=[second_writer]).summary["status"] == "finished"
    assert messages == [True]
    assert train(tiny(), {"train.steps": 20}).summary["steps"] == 20, "the marker is gone"


def test_what_a_file_manager_leaves_behind_does_not_count():
    Path("run").mkdir()
    for name in (".DS_Store", "._run", "Thumbs.db"):
        Path("run", name).write_bytes(b"\0")
    train(tiny(), {"train.steps": 20})
    for folder in ("checkpoints", "checkpoints/20", "policies"):
        Path("run", folder, ".DS_Store").write_bytes(b"\0")
    assert train(tiny(), {"train.steps": 40}).summary["updates"] == 30


def test_another_tools_checkpoints_are_no_run_folder():
    Path("run/checkpoints/10").mkdir(parents=True)
    Path("run/checkpoints/10/manifest.json").write_text('{"files": {}}')
    with pytest.raises(fnrl.ConfigError, match="not a run folder"):
        train(tiny())

import os
import subprocess
import sys
from unittest import mock

import jax
import pytest

from fnrl.cli import compilation_cache
from tests.running import ROOT, assert_same_state

TINY = ["sac-pendulum", "train.steps=20", "train.warmup=10", "network.hidden=[8]", "eval.episodes=0"]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "fnrl" / "compiled"


def launch(cache, out, *flags):
    variables = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"XDG_CACHE_HOME": str(cache.parents[1]), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "fnrl", "train", *TINY, "--out", out, *flags]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stderr


def test_programs_are_kept_by_default_and_a_damaged_one_is_replaced(cache):
    launch(cache, "first")
    entries = list(cache.iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert launch(cache, "second").count("compilation cache") == 1
    assert_same_state("first", "second")
    assert all(entry.stat().st_size > 100 for entry in cache.iterdir())


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_stops_nothing(cache):
    cache.parent.parent.write_text("a file where the folder should be")
    assert launch(cache, "run").count("compilation cache") == 1


@pytest.mark.slow
def test_the_cache_can_be_switched_off(cache):
    launch(cache, "run", "--no-compilation-cache")
    assert not cache.exists()


def test_the_entries_read_longest_ago_go_first(tmp_path):
    for name, read_at in (("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("notes", 0)):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (read_at, 9))
    compilation_cache._trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {"a-cache", "c-cache", "notes"}


def test_a_bucket_reaches_jax_as_it_is():
    with (
        mock.patch.object(jax.config, "update") as update,
        compilation_cache.keeping_compilations("s3://team/cache", False),
    ):
        update.assert_any_call("jax_compilation_cache_dir", "s3://team/cache")

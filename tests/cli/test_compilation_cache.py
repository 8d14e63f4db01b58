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
    return tmp_path / "home" / "fnrl" / "programs"


def launch(cache, out, *flags):
    variables = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"XDG_CACHE_HOME": str(cache.parents[1]), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "fnrl", "train", *TINY, "--out", out, *flags]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stderr


def test_programs_are_kept_by_default_and_a_damaged_one_stops_nothing(cache):
    launch(cache, "first")
    entries = list(cache.glob("*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert "compilation cache" in launch(cache, "second")
    assert_same_state("first", "second")


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_stops_nothing(cache):
    cache.parent.parent.write_text("a file where the folder should be")
    assert "compilation cache" in launch(cache, "run")


@pytest.mark.slow
def test_the_cache_can_be_switched_off(cache):
    launch(cache, "run", "--no-compilation-cache")
    assert not cache.exists()


@pytest.mark.parametrize(("named", "limited"), [("s3://team/cache", False), (None, True)])
def test_a_bucket_reaches_jax_as_it_is_and_only_the_default_cache_is_cut(named, limited):
    with (
        mock.patch.object(jax.config, "update") as update,
        mock.patch.object(type(jax.config), "values", {"jax_compilation_cache_dir": None}),
    ):
        compilation_cache.keep_compilations(named, False)
    settings = dict(call.args for call in update.call_args_list)
    assert settings["jax_compilation_cache_dir"].endswith(named or "programs")
    assert ("jax_compilation_cache_max_size" in settings) == limited

"""Run folders that earlier versions wrote. They are never regenerated: every later version must open them."""

import shutil

import numpy as np
import pytest

import fnrl
from fnrl.interop import fnrl_policy
from fnrl.storage.checkpoints import Checkpoint
from tests.marks import slow_unless
from tests.stored_runs import (
    EXPORTS,
    FINISHED,
    FIXTURES,
    INTERRUPTED,
    SECOND_FORMAT,
    assert_acts_as_stored,
    assert_continued_as_stored,
    assert_export_acts_as_stored,
    copy_of,
    resume,
)


def test_every_stored_run_is_tested():
    assert {path.parent.name for path in FIXTURES.glob("*/config.yaml")} == {*FINISHED, *INTERRUPTED}


@pytest.mark.parametrize("name", FINISHED + INTERRUPTED)
def test_a_stored_policy_acts_as_it_did(name):
    assert_acts_as_stored(name)


def test_a_stored_custom_network_needs_trust():
    with pytest.raises(fnrl.ConfigError, match="trust"):
        fnrl.load_policy(FIXTURES / "custom-network")


@pytest.mark.parametrize("name", FINISHED + INTERRUPTED)
def test_a_stored_run_resumes_to_its_stored_continuation(name):
    folder = copy_of(name)
    resume(folder)
    assert_continued_as_stored(name, folder)


@pytest.mark.parametrize(
    "name",
    slow_unless(
        ["host-info", "scan-seeds"], sorted(path.parent.name for path in SECOND_FORMAT.glob("*/config.yaml"))
    ),
)
def test_a_run_with_checkpoints_of_format_2_resumes_to_its_stored_continuation(name):
    folder = shutil.copytree(SECOND_FORMAT / name, name)
    shutil.copytree(SECOND_FORMAT / "dataset", "dataset")  # from `fnrl record`, for the run `from-data`
    resume(folder)
    # After batch norm some means and gradients are exactly 0, so their arrays hold nothing but rounding.
    assert_continued_as_stored(name, folder, SECOND_FORMAT, rounding=1e-6 if name == "xqc-parts" else 0)


@pytest.mark.parametrize(
    ("moments", "spoil"),
    [("actor_optimizer.mu", np.zeros_like), ("critic_optimizer.nu", lambda array: np.roll(array, 1, -1))],
    ids=["lost", "scrambled"],
)
def test_the_comparison_notices_spoilt_moments(moments, spoil, monkeypatch):
    read = Checkpoint.arrays

    def spoilt(*arguments, **keywords):
        arrays = read(*arguments, **keywords)
        return arrays | {name: spoil(arrays[name]) for name in arrays if moments in name}

    folder = copy_of("feed-forward")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "arrays", spoilt)
        resume(folder)
    with pytest.raises(AssertionError, match=r"agent\.(actor|critic)"):
        assert_continued_as_stored("feed-forward", folder)


def test_a_stored_numpy_export_acts_as_it_did():
    policy = fnrl_policy.Policy(EXPORTS / "policy.safetensors")
    assert_export_acts_as_stored(policy.run)

import os
import pickle
import shutil
import sys
from itertools import cycle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnrl
from tests.running import tiny, train
from tests.toy_envs import Counting

NEAR_1000 = np.array([1000.5, 999.0])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, and the policies that its callback was given along the way."""
    config = tiny(
        {"factory": "tests.toy_envs:Walk", "kwargs": {"offset": 1000}},
        {"name": "ddpg", "noise": "ou"},
        seeds=2,
    )
    reports = []
    overrides = {
        "agent.normalize_observations": True,
        "agent.actor_lr": 0.03,
        "eval.every": 20,
        "eval.episodes": 3,
    }
    return train(config, overrides, tmp_path_factory.mktemp("trained"), callbacks=[reports.append]), reports


def test_final_and_best_policies_act_as_they_did_in_training(trained):
    result, reports = trained
    own = [report for report in reports if report.metrics["seed"] == 1]
    for best, report in ((False, own[-1]), (True, max(own, key=lambda r: r.metrics["eval_return"]))):
        policy = fnrl.load_policy(result.out, seed=1, best=best)
        assert policy.initial_carry() == {}
        assert policy.act(NEAR_1000, {})[0] == report.policy.act(NEAR_1000, {})[0]
    assert_allclose(policy.params.normalizer.mean[0], 1000, atol=10)
    assert own[0].policy.act(NEAR_1000, {})[0] != own[-1].policy.act(NEAR_1000, {})[0]


def test_acting_in_a_batch_and_with_a_key(trained):
    policy = trained[0].policy()
    batch = policy.act_batch(np.stack([NEAR_1000, NEAR_1000 + 1]), policy.initial_carry(2))[0]
    assert_allclose(batch, [policy.act(NEAR_1000 + i, {})[0] for i in (0, 1)], atol=1e-6)
    assert len({policy.act(NEAR_1000, {}, key=jax.random.key(i))[0].item() for i in range(6)}) > 1
    with pytest.raises(fnrl.ConfigError, match="does not fit the space"):
        policy.act([1, 2, 3], {})


def test_evaluate_repeats_the_summarys_return(trained):
    found = fnrl.evaluate(trained[0].out)
    assert {run["seed"]: run["return"] for run in found["runs"]} == trained[0].returns
    assert found["return"] == pytest.approx(np.mean(found["returns"]))
    with pytest.raises(fnrl.ConfigError, match="not the policy's"):
        fnrl.evaluate(trained[0].out, {"env.factory": Counting, "env.kwargs": {}})


def test_loading_needs_only_the_policy_file_and_imports_nothing_that_the_folder_names(trained, monkeypatch):
    shutil.copytree(trained[0].out / "policies", "copy/policies")
    monkeypatch.setitem(sys.modules, "tests.toy_envs", None)
    expected = fnrl.load_policy(trained[0].out).act(NEAR_1000, {})[0]
    assert fnrl.load_policy("copy").act(NEAR_1000, {})[0] == expected


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickle_in_place_of_a_policy_is_refused_and_never_run():
    Path("copy/policies").mkdir(parents=True)
    data = pickle.dumps(Trap())
    Path("copy/policies/final-seed0.safetensors").write_bytes(data)
    with pytest.raises(fnrl.ConfigError, match="not a readable policy file"):
        fnrl.load_policy("copy", trust=True)
    assert not Path("sprung").exists()
    pickle.loads(data)
    assert Path("sprung").exists(), "the trap works"


def test_a_missing_seed_or_a_damaged_file_is_named(trained):
    folder = shutil.copytree(trained[0].out, "copy")
    with pytest.raises(fnrl.ConfigError, match="no policy for seed 5"):
        fnrl.load_policy(folder, seed=5)
    with open("copy/policies/final-seed0.safetensors", "r+b") as file:
        file.truncate(100)
    with pytest.raises(fnrl.ConfigError, match="not a readable policy file"):
        fnrl.load_policy(folder)


class ShortAndLong(Counting):
    def __init__(self):
        super().__init__()
        self.lengths = cycle([1, 100])

    def reset(self, **options):
        self.length = next(self.lengths)
        return super().reset(**options)


def test_evaluation_does_not_favour_short_episodes():
    assert train(tiny({"factory": ShortAndLong}), {"eval.episodes": 4, "train.steps": 12}).returns[0] == 50.5


def test_an_endless_episode_trains_and_evaluation_stops_at_its_cap_and_says_so(caplog):
    assert (
        train(
            tiny({"factory": Counting, "kwargs": {"length": -1}}), {"eval.max_steps": 17, "train.steps": 12}
        ).returns[0]
        == 17
    )
    assert "`eval.max_steps`, 17" in caplog.text

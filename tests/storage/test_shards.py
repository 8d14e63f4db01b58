"""Each shard of a run has its own sums and its own first fault."""

import shutil
from pathlib import Path

import numpy as np
import yaml

from fnrl.config.sources import load_config
from fnrl.core.trees import named_leaves
from fnrl.runs.api import load_for_training
from fnrl.runs.plan import Plan
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.migrations import absent
from fnrl.storage.stored_state import without_rows
from fnrl.training.driver import RunSpec
from fnrl.training.faults import REWARD_FAULT, UPDATE_FAULT, first_fault
from fnrl.training.tally import over_shards
from tests.running import tiny, train
from tests.stored_runs import FIXTURES

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1", "count": 2}


def test_sums_that_were_stored_without_an_axis_of_shards_keep_their_value():
    train(tiny(PENDULUM, train={"steps": 8}))
    checkpoint = Checkpoints(Path("run")).newest()
    sums = {"tally.episodes.total": np.array([[2.0, 30, -7]]), "tally.diverged": np.array([1])}
    sums |= {"tally.info.total": np.array([[[1.0, 2]]])}
    plan = Plan(load_config(tiny(PENDULUM, train={"data_parallel": 2})))
    shapes = plan.make_driver([RunSpec(0, plan.config.agent.numbers())]).shapes
    template = without_rows(shapes)._replace(agent=None)
    state = absent.run_state(template, checkpoint.arrays() | sums, checkpoint.progress, plan.iteration, "run")
    assert state.fault.shape == (1, 2, 2)
    for name, stored in sums.items():
        np.testing.assert_array_equal(named_leaves({"tally": over_shards(state.tally)})[name], stored)


def test_the_fault_of_one_shards_env_comes_before_the_update_that_it_broke():
    faults = np.array([[5, UPDATE_FAULT], [5, REWARD_FAULT], [0, 0]])
    assert first_fault(faults) == (5, REWARD_FAULT)
    assert first_fault(faults - [[1, 0], [0, 0], [0, 0]]) == (4, UPDATE_FAULT)
    assert first_fault(0 * faults) == (0, 0)


def test_a_stored_ppo_run_that_was_split_keeps_its_minibatches():
    folder = shutil.copytree(FIXTURES / "ppo", Path("ppo"))
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    stored["train"]["data_parallel"] = stored["env"]["count"] = 2
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))
    assert load_for_training(folder, {}, None, True)[0].agent.shards == 1
    assert load_config(tiny(PENDULUM, "ppo", train={"data_parallel": 2})).agent.shards == 2

"""The figures that a run reports are what happened."""

import jax
import numpy as np
import pytest

import fnrl
from fnrl.core.sums import Sum
from tests.edge_envs import Reach
from tests.running import rows, tiny, train
from tests.toy_envs import Counting


class QuietOnFailure(Reach):
    def step(self, action):
        return *super().step(action)[:4], {"success": True} if self.start > 0 else {}


def test_an_episode_that_reports_no_success_has_failed():
    settings = {"eval.episodes": 20, "train.steps": 140, "log.every": 140}
    for env in (Reach, QuietOnFailure):
        train(tiny({"factory": env}), settings, env.__name__)
    said, quiet = (
        [rows(out)[-1][key] for key in ("eval_success", "episode_success")]
        for out in ("Reach", "QuietOnFailure")
    )
    assert said == quiet
    assert 0 < min(quiet) <= max(quiet) < 1


def test_episodes_that_picked_a_policy_never_score_it():
    seeds = []

    class Noted(Reach):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            self.pay = seed % 1000
            return super().reset(seed=seed)

    stop = fnrl.early_stopping(target=0)
    run = train(tiny({"factory": Noted}), {"eval.every": 20}, callbacks=[stop]).summary["runs"][0]
    picking, *held_out = seeds[-3:]
    assert picking not in held_out
    assert (run["picked_return"], run["best_return"], run["return"]) == tuple(
        7 * (s % 1000) for s in seeds[-3:]
    )
    fnrl.evaluate("run", {"env.factory": Noted})
    assert seeds[-1] != picking


def test_the_default_cap_yields_to_the_envs_own_time_limit():
    limit = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 10_050}}
    config = tiny({"factory": lambda: Counting(length=0), "wrappers": [limit]}, train={"steps": 1})
    assert train(config).returns == {0: 10_050}


def test_a_long_sum_does_not_drift():
    total = jax.lax.fori_loop(0, 3_000_000, lambda _, total: total.add(np.float32(0.3)), Sum.zeros())
    assert total.on_host() == pytest.approx(900_000, rel=1e-6)

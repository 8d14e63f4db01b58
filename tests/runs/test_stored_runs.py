"""Run folders that earlier versions wrote. They are never regenerated: every later version must open them."""

import numpy as np
import pytest

import fnrl
from fnrl.interop import fnrl_policy
from fnrl.runs import restoring
from tests.marks import slow_unless
from tests.running import train
from tests.stored_runs import (
    EXPORTS,
    FIXTURES,
    RUNS,
    assert_acts_as_stored,
    assert_every_array_arrives,
    assert_export_acts_as_stored,
    assert_training_goes_on,
    copy_of,
    stored_actions,
)

RELEASE = FIXTURES.with_name("e7c6dc5")
QUICK = [
    *("format-1/feed-forward", "format-1/recurrent", "format-1/team", "format-1/ppo", "format-2/host-info"),
    *("e7c6dc5/finished", "e7c6dc5/wrapped", "e7c6dc5/offline", "e7c6dc5/fasttd3", "e7c6dc5/hindsight"),
]


@pytest.mark.parametrize("run", list(filter(stored_actions, RUNS)))
def test_a_stored_policy_acts_as_it_did(run):
    assert_acts_as_stored(run)


def test_a_stored_custom_network_needs_trust():
    with pytest.raises(fnrl.ConfigError, match="trust"):
        fnrl.load_policy(FIXTURES / "custom-network")


@pytest.mark.parametrize("run", slow_unless(QUICK, RUNS))
def test_every_array_of_a_stored_run_arrives_and_training_goes_on(run):
    folder = copy_of(run)
    assert_every_array_arrives(folder)
    assert_training_goes_on(folder)


def test_a_moment_that_does_not_arrive_is_noticed(monkeypatch):
    def without_moments(states):
        (state,) = states
        moments = state.agent.actor_optimizer
        return state._replace(agent=state.agent._replace(actor_optimizer=moments._replace(mu=moments.nu)))

    monkeypatch.setattr(restoring, "join_runs", without_moments)
    with pytest.raises(AssertionError, match=r"agent\.actor_optimizer\.mu"):
        assert_every_array_arrives(copy_of("feed-forward"))


def test_a_stored_finished_run_is_left_alone_and_can_be_scored_and_compared():
    folder = copy_of("e7c6dc5/finished")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    returns = train(folder, out=folder).returns
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert [run["seed"] for run in fnrl.evaluate(folder)["runs"]] == list(returns)
    assert fnrl.compare(folder)[0]["final_mean"]["value"] == pytest.approx(np.mean(list(returns.values())))


def test_stored_numpy_exports_act_as_they_did():
    assert_export_acts_as_stored(fnrl_policy.Policy(EXPORTS / "policy.safetensors").run)
    policy, expected = (
        fnrl_policy.Policy(RELEASE / "exports/policy.safetensors"),
        stored_actions("e7c6dc5/finished"),
    )
    np.testing.assert_allclose(policy.act(expected["observation"], {})[0], expected["actions"][0], atol=1e-5)

"""Whatever continues a run, or stands for it, is checked against the run's record."""

from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.config.sources import load_config
from fnrl.interop import fnrl_policy
from tests.edge_envs import Reach
from tests.running import tiny, train

REACH = tiny({"factory": "tests.edge_envs:Reach"}, train={"steps": 21})


def test_an_edited_config_is_held_to_the_checkpoint():
    train(REACH)
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("warmup: 10", "warmup: 11"))
    with pytest.raises(fnrl.ConfigError, match=r"train\.warmup: 10 -> 11"):
        train("run", {"train.steps": 30})


def test_a_finished_run_is_scored_again_under_other_eval_settings():
    assert train(REACH).returns == {0: 7}
    assert train(REACH, {"eval.env.kwargs.pay": 4}).returns == {0: 28}


def test_two_lambdas_are_two_envs():
    def config(pay):
        return REACH | {"env": {"factory": lambda: Reach(pay)}}

    assert train(config(2)).returns == train(config(2)).returns == {0: 14}
    with pytest.raises(fnrl.ConfigError, match="another env"):
        train(config(3))


def test_an_override_of_the_id_replaces_a_factory():
    assert load_config(REACH, {"env.id": "Pendulum-v1"}).env.factory is None


@pytest.mark.parametrize(("first", "second"), [("sac", "droq"), ("td3", "ddpg"), ("tqc", "sac")])
def test_a_stored_config_under_another_name_is_that_method(first, second):
    given = {"env.id": "Pendulum-v1", "agent.gamma": 0.9}
    stored = load_config(given | {"agent.name": first}).stored()
    assert load_config(stored, {"agent.name": second}) == load_config(given | {"agent.name": second})


def test_init_from_takes_what_gives_the_weights_their_meaning():
    source = train(REACH, {"network.activation": "elu", "agent.reward_scale": 0.5}, "source").policy()
    started = train(REACH, {"train.init_from": "source", "train.steps": 1}).policy()
    seen = np.linspace(-3, 3, 7)[:, None]
    np.testing.assert_allclose(started.act_batch(seen, {})[0], source.act_batch(seen, {})[0], atol=1e-6)
    config = load_config("run")
    assert (config.agent.reward_scale, config.train.warmup_actions) == (0.5, "policy")
    with pytest.raises(fnrl.ConfigError, match="activation"):
        train(REACH, {"train.init_from": "source", "network.activation": "tanh"}, "other")


def test_a_dataset_is_held_to_the_run_and_to_its_env():
    train(REACH, out="source")
    for name, noise in (("calm", 0), ("noisy", 0.5)):
        fnrl.record("source", episodes=2, noise=noise, out=name)
    train(REACH, {"replay.data": "calm"})
    with pytest.raises(fnrl.ConfigError, match="has changed"):
        train(REACH, {"replay.data": "noisy"})
    with pytest.raises(fnrl.ConfigError, match="action_repeat"):
        train(REACH, {"replay.data": "calm", "env.action_repeat": 2}, "repeated")
    with pytest.raises(fnrl.ConfigError, match="recorded on"):
        train(REACH, {"replay.data": "calm", "env.factory": "tests.edge_envs:SharedWorld"}, "elsewhere")


def test_a_loaded_policy_and_its_export_hold_each_action_as_training_did():
    policy = train(REACH, {"env.action_repeat": 3}).policy()
    exported = fnrl_policy.Policy(fnrl.export("run", "numpy", "policy.safetensors")[0])
    for own in (policy, exported):
        carry, actions = own.initial_carry(), []
        for position in range(6):
            action, carry = own.act(np.float32([position]), carry)
            actions.append(float(action[0]))
        assert actions == [actions[0]] * 3 + [actions[3]] * 3
        assert actions[0] != actions[3]

"""Every named method, and its parts in teams and with memory, through a whole run's life."""

import jax
import numpy as np
import onnxruntime
import pytest

import fnrl
from fnrl.interop.fnrl_policy import Policy
from tests.marks import slow_unless
from tests.running import (
    METHODS,
    assert_resumes_and_scores_the_same,
    rows,
    saved,
    tiny,
    train,
)

HOST = {"id": "Pendulum-v1", "count": 2}
SCAN = HOST | {"suite": "builtin"}
SPREAD = {"suite": "builtin", "id": "simple_spread-v4"}
MEMORY = {"memory": "gru", "memory_size": 3, "encoder": [], "previous_reward": True}
WINDOWS = {"sequence_length": 2, "burn_in": 1}
CATEGORICAL = {"critic_head": "categorical", "atoms": 5, "normalize_rewards": True}


def small(env, agent, **sections):
    return tiny(env, agent, train={"updates_per_step": 0.5}, seeds=2, **sections)


RUNS = {
    **{f"{name}, host": small(HOST, name) for name in METHODS},
    **{f"{name}, scan": small(SCAN, name) for name in METHODS},
    "tqc with memory": small(SCAN, {"name": "tqc", "noise": "pink", **WINDOWS}, network=MEMORY),
    "xqc with memory": small(HOST, {"name": "xqc", **WINDOWS}, network=MEMORY),
    "discrete xqc": small({"id": "CartPole-v1"}, {"name": "xqc", "atoms": 5, "noise": "held"}),
    "crossq on pictures": small("Picture", "crossq"),
    "categorical matd3": small(
        SPREAD | {"kwargs": {"continuous_actions": True}},
        {"name": "matd3", "noise_scale_min": 0.01, **CATEGORICAL},
    ),
    "masac with batch norm, host": small(
        {"id": "mpe/simple_speaker_listener-v4"},
        {
            "name": "masac",
            "noise": "held",
            "policy_delay": 2,
            "critic_head": "quantile",
            "normalize_rewards": True,
        },
        network={"torso": "batch_renorm", "renorm_warmup": 20},
    ),
    "masac with dropout and memory": small(
        SPREAD,
        {"name": "masac", "share_parameters": True, "target_q": "subset", "critics": 3, **WINDOWS},
        network=MEMORY | {"critic_dropout": 0.1},
    ),
    "ppo with scaled rewards": tiny(
        HOST, {"name": "ppo", "rollout_length": 8, "normalize_rewards": True}, network={"torso": "residual"}
    ),
}


@pytest.mark.parametrize("name", slow_unless(["flashsac, host", "categorical matd3"], RUNS))
def test_a_resume_is_exact_and_the_saved_policy_scores_the_same(name):
    assert_resumes_and_scores_the_same(RUNS[name])


@pytest.mark.parametrize("name", slow_unless(["flashsac"], METHODS))
def test_every_export_acts_as_the_policy_does(name):
    train(RUNS[f"{name}, host"] | {"seeds": 1})
    observation = np.float32([0.6, -0.8, 3])
    policy = fnrl.load_policy("run")
    expected, _ = policy.act(observation, policy.initial_carry())
    in_numpy = Policy(fnrl.export("run", "numpy", "policy.safetensors")[0])
    in_onnx = onnxruntime.InferenceSession(fnrl.export("run", "onnx", "policy.onnx")[0])
    actions = [in_numpy.act(observation, {})[0], in_onnx.run(["action"], {"observation": observation})[0]]
    stablehlo = fnrl.export("run", "stablehlo", "policy.stablehlo")[0]
    actions.append(
        jax.export.deserialize(bytearray(stablehlo.read_bytes())).call({"observation": observation})["action"]
    )
    np.testing.assert_allclose(actions, [expected] * 3, atol=1e-5)


@pytest.mark.slow
def test_a_sweep_over_a_methods_number_and_a_start_from_its_run():
    config = RUNS["simbav2, scan"] | {"seeds": 1}
    points = fnrl.sweep(config, {"agent.return_bound": [0.01, 5]}, out="sweep", progress=False)
    tight, loose = (rows(point.out)[-1]["reward_divisor"] for point in points)
    assert tight > 100 * loose
    train(config)
    train(config, {"train.init_from": "run", "train.steps": 2}, "next")
    old, new = saved("run"), saved("next")
    assert all((old[name] == new[name]).all() for name in old if "kernel" in name)


@pytest.mark.slow
def test_dropout_can_start_from_a_run_without_it_but_unit_weights_cannot():
    train(tiny(agent="sac", network={"critic_layer_norm": True}))
    start = {"train.init_from": "run", "train.steps": 2}
    train(tiny(agent="droq"), start, "next")
    name = "agent.critic.hidden_0.kernel"
    assert (saved("run")[name] == saved("next")[name]).all()
    with pytest.raises(fnrl.ConfigError, match=r"trained without `network\.unit_weights`"):
        train(tiny(agent="droq", network={"unit_weights": True}), start, "unit")

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import fnrl
from fnrl.cli import main
from fnrl.interop import fnrl_policy
from tests.running import ROOT, tiny, train
from tests.toy_envs import Spaces

RECURRENT = ROOT / "tests/fixtures/format-1/recurrent"
PLAY_WITHOUT_JAX = """
import json, sys
sys.modules["jax"] = sys.modules["fnrl"] = None
from fnrl_policy import Policy
policy = Policy("policy.safetensors")
carry = policy.initial_carry()
for observation in json.load(sys.stdin):
    action, carry = policy.act(observation, carry)
    print(action[0])
"""


def test_a_recurrent_policy_repeats_a_whole_episode_in_numpy_without_jax_and_in_onnxruntime():
    policy, env = fnrl.load_policy(RECURRENT), gymnasium.make("Pendulum-v1")
    seen, actions, carry = [env.reset(seed=0)[0]], [], policy.initial_carry()
    for _ in range(200):
        action, carry = policy.act(seen[-1], carry)
        seen.append(env.step(action)[0])
        actions.append(action[0])

    assert main(["export", str(RECURRENT), "--format", "numpy", "--out", "policy.safetensors"]) == 0
    recorded = json.dumps(np.array(seen[:-1]).tolist())
    played = subprocess.run(
        [sys.executable, "-c", PLAY_WITHOUT_JAX], input=recorded, capture_output=True, text=True, check=True
    )
    np.testing.assert_allclose(np.float64(played.stdout.split()), actions, atol=1e-5)

    session = onnxruntime.InferenceSession(fnrl.export(RECURRENT, "onnx", "policy.onnx")[0])
    carry = {
        own.name: np.zeros(own.shape, np.float32) for own in session.get_inputs() if own.name != "observation"
    }
    for observation, expected in zip(seen, actions, strict=False):
        action, *parts = session.run(
            ["action", *(f"next_{name}" for name in carry)], carry | {"observation": observation}
        )
        carry = dict(zip(carry, parts, strict=True))
        assert action[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_nested_observations_a_picture_a_normaliser_and_the_previous_reward_in_every_format():
    observations = Dict(
        [("z", Box(0, 255, (3, 8, 9), np.uint8)), ("a", Tuple([MultiDiscrete([2, 3]), Box(900, 901, (2,))]))]
    )
    network = {
        "memory": "gru",
        "memory_size": 3,
        "previous_reward": True,
        "layer_norm": True,
        "activation": "elu",
        "conv_channels": [2],
    }
    agent = {"name": "sac", "normalize_observations": True}
    policy = train(
        tiny(
            {"factory": partial(Spaces, observations, Box(0.1, 7, (2, 1), np.float64))},
            agent,
            network=network,
        ),
        {"train.steps": 5},
    ).policy()
    for format in ("onnx", "stablehlo", "numpy"):
        assert fnrl.export("run", format, f"policy.{format}")[0].stat().st_size > 1000
    exported, observation = fnrl_policy.Policy("policy.numpy"), observations.sample()
    action = exported.act(observation, exported.initial_carry(), reward=2)[0]
    np.testing.assert_allclose(
        action, policy.act(observation, policy.initial_carry(), reward=2)[0], atol=1e-4, strict=True
    )


@pytest.mark.slow
def test_each_actor_of_a_team_gets_a_file():
    agent = {"name": "maddpg", "normalize_observations": True, "action_output": "softmax"}
    train(tiny("ComingAndGoing", agent), {"train.steps": 6})
    assert [path.name for path in fnrl.export("run", "onnx", "team.onnx")] == [
        "team.a.onnx",
        "team.b.onnx",
        "team.c.onnx",
    ]
    assert Discrete(3, start=1).contains(
        fnrl_policy.Policy(fnrl.export("run", "numpy", "team")[2]).act([4], {})[0]
    )
    assert len(fnrl.export(RECURRENT.with_name("team"), "numpy", "equal.safetensors")) == 3


def test_an_export_that_acts_differently_is_not_kept(monkeypatch):
    monkeypatch.setitem(fnrl_policy._OPERATORS, "Tanh", np.cos)
    with pytest.raises(fnrl.TrainingError, match="differs"):
        fnrl.export(RECURRENT, "numpy", "policy.safetensors")
    assert not list(Path().iterdir())


def test_an_export_with_a_batch_axis_acts_on_each_row():
    policy = fnrl.load_policy(RECURRENT)
    for format in ("onnx", "stablehlo", "numpy"):
        file = fnrl.export(RECURRENT, format, f"policy.{format}", batch=3)[0]
    exported = fnrl_policy.Policy(file)
    carry, exported_carry = policy.initial_carry(3), exported.initial_carry()
    for seen in np.random.default_rng(0).normal(
        size=(2, *exported.description["inputs"]["observation"]["shape"])
    ):
        expected, carry = policy.act_batch(seen, carry, reward=np.arange(3))
        action, exported_carry = exported.act(seen, exported_carry, reward=np.arange(3))
        np.testing.assert_allclose(action, expected, atol=1e-5)


def saved_policy(observations, **settings):
    agent = fnrl.td3(observations, Box(-1, 1, (1,)), hidden=[4], **settings)
    fnrl.save_policy(agent, agent.init(jax.random.key(0)), "saved")
    return "saved"


def test_a_numpy_export_refuses_an_image_in_another_layout_or_scale():
    path = fnrl.export(saved_policy(Box(0, 255, (8, 10, 3), np.uint8), conv_channels=[2]), "numpy", "p")[0]
    image = np.full((8, 10, 3), 128, np.uint8)
    assert (
        fnrl_policy.Policy(path).act(image.astype(float), {})[0] == fnrl_policy.Policy(path).act(image, {})[0]
    )
    for wrong, message in ((image.swapaxes(0, 1), "shape"), (image.ravel(), "shape"), (image / 255, "hold")):
        with pytest.raises(ValueError, match=message):
            fnrl_policy.Policy(path).act(wrong, {})


def test_the_widest_bounds_and_64_bit_mode_give_an_ordinary_export():
    widest = np.finfo(np.float64).max
    with jax.enable_x64(True):
        folder = saved_policy(Box(-widest, widest, (2,), np.float64), layer_norm=True)
        exported = fnrl_policy.Policy(fnrl.export(folder, "numpy", "p")[0])
    assert exported.description["inputs"]["observation"]["dtype"] == "float32"
    with pytest.raises(fnrl.ConfigError, match="at most 65,536"):
        fnrl.export(folder, "numpy", "p", batch=10**7)


IMAGE = Box(0, 255, (4, 36, 36), np.uint8)
NESTED = Dict(z=Box(0, 255, (8, 9, 3), np.uint8), a=Tuple([MultiDiscrete([2, 3]), Box(0, 1, (2,))]))
RECURRENT_SETTINGS = {"memory": "lstm", "memory_size": 3, "previous_reward": True, "layer_norm": True}
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make", "observations", "actions", "settings"),
    [
        (fnrl.td3, NESTED, Box(-2, 1, (2,)), RECURRENT_SETTINGS | {"conv_channels": [2]}),
        slow(fnrl.rainbow, IMAGE, Discrete(4), {"conv_style": "impala", "conv_channels": [2]}),
        slow(fnrl.ppo, IMAGE, Dict(a=Discrete(3), b=Box(0, 1, ())), {"conv_style": "nature"}),
        slow(fnrl.xqc, Box(0, 1, ()), MultiDiscrete([2, 3]), {}),
    ],
)
def test_a_dynamic_batch_takes_any_number_of_rows(make, observations, actions, settings):
    agent = make(observations, actions, hidden=[4], **settings)
    fnrl.save_policy(agent, jax.jit(agent.init)(jax.random.key(0)), "saved")
    assert main(["export", "saved", "--format", "onnx", "--batch", "dynamic", "--out", "any.onnx"]) == 0
    session = onnxruntime.InferenceSession("any.onnx")
    single = onnxruntime.InferenceSession(fnrl.export("saved", "onnx", "one.onnx")[0])
    assert {array.shape[0] for array in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    dtypes, random = {"float": np.float32, "uint8": np.uint8, "int32": np.int32}, np.random.default_rng(0)
    for rows in (1, 5):
        inputs = {
            array.name: random.uniform(0, 2, (rows, *array.shape)).astype(dtypes[array.type[7:-1]])
            for array in single.get_inputs()
        }
        each = [single.run(None, {name: x[row, ...] for name, x in inputs.items()}) for row in range(rows)]
        for found, expected in zip(session.run(None, inputs), zip(*each, strict=True), strict=True):
            np.testing.assert_allclose(found, np.stack(expected), atol=1e-5, strict=True)


def test_stablehlo_has_a_dynamic_batch_too_but_numpy_has_none():
    folder = saved_policy(Box(-1, 1, (3,)))
    file = fnrl.export(folder, "stablehlo", "policy", batch="dynamic")[0]
    exported = jax.export.deserialize(bytearray(file.read_bytes()))
    assert exported.call({"observation": np.zeros((7, 3), np.float32)})["action"].shape == (7, 1)
    with pytest.raises(fnrl.ConfigError, match="onnx or stablehlo"):
        fnrl.export(folder, "numpy", "policy", batch="dynamic")

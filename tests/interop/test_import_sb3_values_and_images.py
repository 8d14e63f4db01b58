"""Stable-Baselines3's DQN and QR-DQN, and its models that have the Nature CNN."""

from functools import partial

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import fnrl
from fnrl.config.sources import load_config
from tests.marks import slow_unless
from tests.running import train
from tests.toy_envs import Spaces

IMAGE = Box(0, 255, (44, 52, 3), np.uint8)  # the last convolution gives 2 by 3, so a wrong order shows
CASES = {
    "DQN": (sb3.DQN, "dqn", Box(-1, 1, (8, 8, 2)), Discrete(5)),
    "QR-DQN": (sb3_contrib.QRDQN, "dqn", Box(-1, 1, (3,)), Discrete(5)),
    "DQN with a CNN": (sb3.DQN, "dqn", IMAGE, Discrete(5)),
    "QR-DQN with a CNN": (sb3_contrib.QRDQN, "dqn", Box(0, 255, (2, 44, 52), np.uint8), Discrete(5)),
    "PPO with a CNN": (sb3.PPO, "ppo", IMAGE, Box(-3, 3, (2,))),
    "SAC with a CNN": (sb3.SAC, "sac", IMAGE, Box(-1, 3, (2,))),
    "TD3 with a CNN": (sb3.TD3, "td3", IMAGE, Box(-1, 3, (2,))),
}


def saved(kind, env, policy="CnnPolicy", **options):
    narrow = {"features_extractor_kwargs": {"features_dim": 16}} if policy == "CnnPolicy" else {}
    options |= {} if kind is sb3.PPO else {"buffer_size": 64}
    model = kind(policy, env, policy_kwargs={"net_arch": [8]} | narrow, seed=0, device="cpu", **options)
    with torch.no_grad():  # so that no bias is 0, and no target equals its network
        for tensor in model.policy.parameters():
            tensor += 0.02 * torch.randn_like(tensor)
    model.save("model.zip")
    return model


def imported(name, observations, actions, **overrides):
    config = {"env": {"factory": partial(Spaces, observations, actions)}, "agent": {"name": name}}
    return fnrl.import_torch("model.zip", config, overrides, out="run")


@pytest.mark.parametrize("case", slow_unless(["QR-DQN", "DQN with a CNN"], list(CASES)))
def test_the_import_acts_the_same_and_has_the_same_values(case):
    kind, name, observations, actions = CASES[case]
    model = saved(kind, Spaces(observations, actions), "CnnPolicy" if "CNN" in case else "MlpPolicy")
    policy = imported(name, observations, actions).policy()
    observations.seed(0)
    seen = np.stack([observations.sample() for _ in range(16)])
    np.testing.assert_allclose(
        policy.act_batch(seen, {})[0], model.predict(seen, deterministic=True)[0], atol=1e-5
    )
    if name == "dqn":
        agent, state = fnrl.load_agent("run")
        theirs = model.policy.obs_to_tensor(seen)[0]
        theirs = model.q_net(theirs) if kind is sb3.DQN else model.quantile_net(theirs).mean(1)
        choices = np.arange(16) % 5
        np.testing.assert_allclose(
            agent.q(state, seen, choices)[0], theirs.detach()[range(16), choices], atol=1e-5
        )


def test_a_stack_of_frames_is_the_cnns_channels():
    frame = Box(0, 255, (44, 52, 2), np.uint8)
    model = saved(sb3.TD3, VecFrameStack(DummyVecEnv([partial(Spaces, frame, Box(-1, 1, (2,)))]), 3))
    with pytest.raises(fnrl.ConfigError, match=r"env\.frame_stack"):
        imported("td3", frame, Box(-1, 1, (2,)))
    policy = imported("td3", frame, Box(-1, 1, (2,)), **{"env.frame_stack": 3}).policy()
    frames, carry = [frame.sample() for _ in range(3)], policy.initial_carry()
    for seen in frames:
        action, carry = policy.act(seen, carry)
    np.testing.assert_allclose(
        action, model.predict(np.concatenate(frames, -1), deterministic=True)[0], atol=1e-5
    )


def test_a_dqn_trains_on_with_its_targets_period_in_updates():
    saved(sb3.DQN, "CartPole-v1", "MlpPolicy", train_freq=4, target_update_interval=1000, learning_starts=8)
    fnrl.import_torch("model.zip", "dqn-cartpole", {"env.count": 1}, out="run")
    config = load_config("run")
    assert (config.agent.target_every, config.train.updates_per_step, config.agent.double) == (
        250,
        0.25,
        False,
    )
    assert train("run", {"train.steps": 24, "eval.episodes": 1}).summary["status"] == "finished"


def test_a_dqns_target_stays_for_a_whole_burst_of_updates():
    saved(sb3.DQN, "CartPole-v1", "MlpPolicy", train_freq=256, gradient_steps=128, target_update_interval=10)
    fnrl.import_torch("model.zip", "dqn-cartpole", {"env.count": 1}, out="run")
    assert load_config("run").agent.target_every == 128


def test_a_dict_that_holds_an_image_is_refused():
    observations = Dict(camera=IMAGE, speed=Box(-1, 1, (2,)))
    saved(sb3.DQN, Spaces(observations, Discrete(2)), "MultiInputPolicy")
    with pytest.raises(fnrl.ConfigError, match="reads a Dict that holds images"):
        imported("dqn", observations, Discrete(2))

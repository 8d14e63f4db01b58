"""A batched simulator in torch, which reuses its buffers and resets within the step."""

from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import fnrl
from fnrl.envs.host.torch_vector import TorchVector
from tests.running import replay, rows, tiny, train


class Counters:
    """Env i counts to i + 2 and is then truncated. It shows its count and the action, and pays the count."""

    num_envs = 3
    single_observation_space = Dict({"policy": Box(-9, 9, (2,)), "critic": Box(-9, 9, (1,))})
    single_action_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, final_key="final_obs", reward_shape=(3,)):
        self.final_key, self.reward = final_key, torch.zeros(reward_shape)
        self.state, self.final, self.lengths = torch.zeros(3, 2), torch.zeros(3, 2), torch.arange(2, 5)

    def show(self, state):
        return {"policy": state, "critic": state[:, :1]}

    def reset(self, seed=None):
        return self.show(self.state.zero_()), {}

    def step(self, action):
        self.state[:, 0] += 1
        self.state[:, 1] = action[:, 0]
        action.zero_()
        self.reward.copy_(self.state[: len(self.reward), 0])
        over, info = self.state[:, 0] == self.lengths, {}
        if over.any():
            last = {"success": self.lengths == 2, "cost": self.state[:, 0].clone()}
            info = {self.final_key: self.show(self.final.copy_(self.state)), "final_info": last}
            self.state[over] = 0
        info |= {"cost": self.state[:, 0], "log": {"mean": self.reward.mean()}}
        return self.show(self.state), self.reward, torch.zeros(3, dtype=torch.bool), over, info

    def close(self):
        pass


class Dice:
    """It draws from torch's global generator, and seeds that on a reset."""

    num_envs, made = 3, 0
    single_observation_space, single_action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, masks=False):
        self.info = {"action_mask": torch.ones(3, 2)} if masks else {}
        Dice.made += 1

    def reset(self, seed):
        torch.manual_seed(seed)
        return torch.rand(3, 1), self.info

    def step(self, action):
        reward, ends = torch.nn.functional.one_hot(action, 2)[:, 0], torch.ones(3, dtype=torch.bool)
        return torch.rand(3, 1), reward, ends, ~ends, {"final_obs": torch.rand(3, 1)}

    def close(self):
        pass


def counters(agent="sac", **kwargs):
    env = {"suite": "torch", "factory": f"{__name__}:Counters", "kwargs": kwargs, "count": 3}
    env |= {"action_bounds": [-1, 1], "critic_only": ["critic"], "keep_info": ["cost"]}
    return tiny(env, agent, train={"steps": 36}, log={"every": 36}, eval={"episodes": 3})


def test_each_stored_step_is_the_envs_with_its_true_last_observation():
    result = train(counters(final_key="final_observation"))
    stored = replay("run")
    counts = np.arange(12) % np.arange(2, 5)[:, None]
    np.testing.assert_array_equal(stored["observation.policy"][..., 0], counts)
    for field in (stored["next_observation.policy"][..., 0], stored["reward"], stored["info.cost"]):
        np.testing.assert_array_equal(field, counts + 1)
    np.testing.assert_array_equal(stored["next_observation.policy"][..., 1], stored["action"][..., 0])
    assert len(np.unique(stored["action"])) == 36
    (row,) = rows("run")
    assert (row["episodes"], row["episode_success"]) == (13, pytest.approx(6 / 13))
    assert result.summary["runs"][0]["return"] == pytest.approx((3 + 6 + 10) / 3)


def test_ppo_trains_and_goes_on_without_the_path_through_the_host():
    config = counters({"name": "ppo", "rollout_length": 4, "epochs": 1})
    hosted = mock.patch.object(TorchVector, "step_all", autospec=True, side_effect=TorchVector.step_all)
    calls = []
    for steps in (36, 120):
        with hosted as step_all:
            assert train(config, {"train.steps": steps, "eval.episodes": 0}).summary["updates"] == steps // 12
        calls.append(step_all.call_count)
    assert calls[0] == calls[1], "only the trial copies to the host"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.kwargs.final_key": "other"}, "last observation is lost"),
        ({"env.kwargs.reward_shape": [2]}, r"reward should be a tensor of 3 rows, not shape \(2,\)"),
        ({"env.factory": f"{__name__}:Dice", "env.critic_only": [], "env.kwargs.masks": True}, "action mask"),
        ({"seeds": 2}, "serves one run"),
        ({"env.factory": "tests.toy_envs:Walk"}, "needs `num_envs`"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(counters(), overrides)


def test_evaluation_leaves_trainings_random_numbers_alone_and_without_it_one_simulator_is_made():
    config = tiny({"suite": "torch", "factory": f"{__name__}:Dice", "count": 3}, "dqn", train={"steps": 18})
    train(config, {"eval.every": 6}, "evaluated")
    Dice.made = 0
    train(config, {"eval.episodes": 0})
    assert Dice.made == 1
    np.testing.assert_array_equal(replay("run")["observation"], replay("evaluated")["observation"])

"""Hindsight, priorities, frames and data through a whole run's life, and what they refuse."""

import gymnasium
import jax
import numpy as np
import pytest

import fnrl
from fnrl.config.sources import load_config
from fnrl.envs.checks.goals import goal_judge
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.runs.plan import Plan
from tests.marks import slow_unless
from tests.running import assert_resumes_and_scores_the_same, tiny

POINT = {"factory": "tests.goal_envs:Point", "count": 2}
REACH = {
    "suite": "builtin",
    "id": "Reach-v0",
    "count": 2,
    "kwargs": {"max_episode_steps": 7, "tolerance": 0.5},
}
FILM = {"factory": "tests.goal_envs:Film", "frame_stack": 3}
SPREAD = {"suite": "builtin", "id": "simple_spread-v4"}
VECTOR = {"factory": "gymnasium:make_vec", "kwargs": {"id": "Pendulum-v1", "num_envs": 2}, "count": 2}
MEMORY = {"memory": "gru", "memory_size": 3, "encoder": [], "previous_reward": True}
WINDOWS = {"sequence_length": 2, "burn_in": 1, "n_step": 2}
PIXELS = {"conv_channels": [2], "image_features": 3}
HER = {"hindsight": "future"}

RUNS = {
    "hindsight and PER, host": tiny(
        POINT, {"name": "td3", "n_step": 3}, replay=HER | {"priority": "per"}, seeds=2
    ),
    "hindsight, scan": tiny(REACH, "tqc", replay=HER, seeds=2),
    "hindsight with memory, scan": tiny(
        REACH, {"name": "sac", **WINDOWS}, replay={"hindsight": "episode"}, network=MEMORY
    ),
    "hindsight with workers": tiny(POINT | {"workers": 2}, replay={"hindsight": "final"}),
    "LAP with memory, scan": tiny(
        REACH, {"name": "td3", **WINDOWS}, replay={"priority": "lap"}, network=MEMORY
    ),
    "PER in a team": tiny(SPREAD, {"name": "masac", "n_step": 2}, replay={"priority": "per"}),
    "drqv2 and LAP, host": tiny(
        FILM | {"critic_only": "secret", "count": 2}, "drqv2", replay={"priority": "lap"}, network=PIXELS
    ),
    "a shared encoder with memory": tiny(
        FILM | {"pixels": 8, "action_repeat": 2, "critic_only": "secret"},
        {"name": "sac", "random_shift": 1, "normalize_observations": True, **WINDOWS},
        network=MEMORY | PIXELS | {"shared_encoder": True},
        seeds=2,
    ),
    "stacks and repeats, scan": tiny(REACH | {"frame_stack": 2, "action_repeat": 2}, "sac", seeds=2),
    "ppo with stacks and a privileged critic": tiny(
        FILM | {"critic_only": ["secret"]},
        {"name": "ppo", "rollout_length": 8, "normalize_observations": True},
    ),
}


@pytest.mark.parametrize("name", slow_unless(["hindsight and PER, host", "drqv2 and LAP, host"], RUNS))
def test_a_resume_is_exact_and_the_saved_policy_scores_the_same(name):
    assert_resumes_and_scores_the_same(RUNS[name])


@pytest.mark.parametrize(("env", "success_reward"), [("Point", None), ("NoTermination", 0)])
def test_an_envs_numpy_functions_judge_each_row_under_vmap(env, success_reward):
    judge = goal_judge(make_env(EnvConfig(factory=f"tests.goal_envs:{env}")), success_reward)
    achieved = np.random.default_rng(0).uniform(0, 0.5, (2, 3, 2, 2)).astype(np.float32)
    reward, terminated, _ = jax.jit(jax.vmap(judge, (0, None, None)))(
        achieved, np.zeros((3, 2, 2), np.float32), None
    )
    np.testing.assert_array_equal(terminated, np.linalg.norm(achieved, axis=-1) < 0.3)
    np.testing.assert_array_equal(reward, terminated - 1)
    assert 0 < terminated.sum() < terminated.size


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def test_lap_brings_the_huber_loss_unless_it_is_declined():
    lap = tiny(replay={"priority": "lap"})
    changes = ({}, {"agent.huber_loss": False}, {"agent.critic_head": "quantile"}, {"replay.priority": "per"})
    assert [load_config(lap, change).agent.huber_loss for change in changes] == [True, False, False, False]


REFUSED = {
    "`achieved_goal` and `desired_goal` are missing": tiny(replay=HER),
    r"a method `compute_reward\(": tiny({"factory": "tests.goal_envs:NoReward"}, replay=HER),
    "`compute_reward.*KeyError: 'effort'": tiny({"factory": "tests.goal_envs:NeedsInfo"}, replay=HER),
    "needs them to agree": tiny(POINT | {"wrappers": [gymnasium.wrappers.NormalizeReward]}, replay=HER),
    "`TransformReward` changes rewards": tiny(POINT | {"wrappers": [doubled]}, replay=HER),
    "hindsight` does not combine with `env.frame_stack": tiny(POINT | {"frame_stack": 2}, replay=HER),
    "hindsight` needs an env with one agent": tiny(SPREAD, "maddpg", replay=HER),
    "`replay.hindsight` does not apply to ppo": tiny(POINT, "ppo", replay=HER),
    "`train.offline_updates`, which needs a dataset": tiny(agent="td3bc"),
    "`train.steps` should be at least 1": tiny(train={"steps": 0}),
    "`env.critic_only` names `secrets`.*picture, secret": tiny(FILM | {"critic_only": "secrets"}),
    "leaves the actor nothing": tiny(FILM | {"critic_only": "secret,picture"}),
    "`env.critic_only` needs an env with one agent": tiny(SPREAD | {"critic_only": "a"}, "maddpg"),
    "`env.frame_stack` needs an env that fnrl resets": tiny(VECTOR | {"frame_stack": 2}),
    "`env.pixels` does not apply to the builtin": tiny(REACH | {"pixels": 8}),
    "`network.shared_encoder` needs images": tiny(agent="drqv2"),
    "`agent.random_shift` needs images": tiny(agent={"name": "sac", "random_shift": 1}),
    "at least 15 pixels": tiny(FILM, "drqv2"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_combine_is_refused_by_name(message):
    with pytest.raises(fnrl.ConfigError, match=message):
        Plan(load_config(REFUSED[message]))


@pytest.mark.slow
def test_highway_envs_parking_keeps_its_rewards_when_the_goal_stays():
    env = make_env(EnvConfig(id="highway_env:parking-v0"))
    env.reset(0)
    outcome = env.step(np.float32([0.5, 0.1]))
    goals = (outcome.next_observation[key][None] for key in ("achieved_goal", "desired_goal"))
    reward, terminated, _ = goal_judge(env, -0.12)(*goals, None)
    assert (reward[0], terminated[0]) == (pytest.approx(outcome.reward, rel=1e-5), outcome.terminated)

"""Stable-Baselines3's models: their actions, critics, VecNormalize files and hyperparameters."""

import os
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import fnrl
from fnrl.config.sources import load_config
from fnrl.interop.vec_normalize import read_statistics
from tests.goal_envs import Point
from tests.interop.sb3_cases import outcomes
from tests.running import train

SMALL = {"policy_kwargs": {"net_arch": [8]}, "buffer_size": 200, "seed": 0}


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.slow)])
def test_a_random_model_acts_the_same_or_is_refused(seeds):
    found = list(outcomes(seeds))
    assert found.count("same") >= len(seeds) / 2, found


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sb3_contrib.TQC, sb3_contrib.CrossQ])
def test_a_model_under_vec_normalize_keeps_its_critics_and_trains_on(kind):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = kind("MlpPolicy", env, batch_size=16, **SMALL).learn(130)
    model.save("model.zip")
    env.save("vecnormalize.pkl")
    fnrl.import_torch("model.zip", "sb3-sac", out="run")
    agent, state = fnrl.load_agent("run")
    raw, action = np.float32([[0.6, -0.8, 3]]), np.float32([[1.5]])
    model.policy.set_training_mode(False)
    theirs = model.critic(torch.tensor(env.normalize_obs(raw)), torch.tensor(action / 2))
    theirs = (torch.stack(theirs) if isinstance(theirs, tuple) else theirs[0, :, None]).mean(-1).detach()
    np.testing.assert_allclose(agent.q(state, raw, action), theirs * np.sqrt(env.ret_rms.var), rtol=1e-4)

    tuned = train("run", {"train.steps": 102, "eval.episodes": 0}).policy()
    expected = model.predict(env.normalize_obs(raw), deterministic=True)[0]
    np.testing.assert_allclose(tuned.act_batch(raw, {})[0], expected, atol=0.5)


def test_the_models_hyperparameters_replace_a_presets_but_not_the_users(caplog):
    options = {
        "gamma": 0.95,
        "tau": 0.02,
        "train_freq": 4,
        "gradient_steps": 2,
        "learning_rate": lambda left: left,
    }
    sb3.TD3("MlpPolicy", gymnasium.make("Pendulum-v1"), **options, **SMALL).save("model.zip")
    fnrl.import_torch("model.zip", "sb3-td3", {"agent.tau": 0.5}, out="run")
    keys = load_config("run").flat()
    wanted = {"agent.gamma": 0.95, "agent.tau": 0.5, "train.update_every": 4, "train.updates_per_step": 0.5}
    assert {key: keys[key] for key in wanted} == wanted
    for note in (
        "agent.tau=0.5 (the model's is 0.02)",
        "schedule for `learning_rate`",
        "no VecNormalize file",
    ):
        assert note in caplog.text


def normalised_ppo(seed):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=seed))
    return env, sb3.PPO(
        "MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, policy_kwargs={"net_arch": [8]}
    ).learn(32)


def assert_acts_like(model, out, seen=lambda raw: raw, file="model.zip", preset="sb3-ppo"):
    raw = np.float32([[0.6, -0.8, 3]])
    policy = fnrl.import_torch(file, preset, {"env.id": "Pendulum-v1"}, out=out).policy()
    np.testing.assert_allclose(
        policy.act_batch(raw, {})[0], model.predict(seen(raw), deterministic=True)[0], atol=1e-5
    )


def test_only_the_statistics_that_fit_the_models_last_observation_are_used():
    (env, model), (other, _) = normalised_ppo(0), normalised_ppo(1)
    model.save("model.zip")
    with pytest.raises(fnrl.ConfigError, match="needs the statistics of a VecNormalize, but no such file"):
        assert_acts_like(model, "none")
    other.save("vecnormalize_a.pkl")
    with pytest.raises(fnrl.ConfigError, match=r"does not confirm vecnormalize_a\.pkl"):
        assert_acts_like(model, "stray")
    env.save("vecnormalize_b.pkl")
    assert_acts_like(model, "both", env.normalize_obs)

    raw = sb3.SAC("MlpPolicy", "Pendulum-v1", **SMALL).learn(30)
    raw.save("raw.zip")
    assert_acts_like(raw, "raw", file="raw.zip", preset="sb3-sac")


@pytest.mark.parametrize("name", ["Ant-v5/vecnormalize.pkl", "Ant_vecnormalize-v5.pkl"])
def test_statistics_that_are_named_after_the_model_are_its_own(name):
    env, model = normalised_ppo(0)
    model.save("Ant-v5.zip")
    env.reset()  # so that its last observation is no longer the model's
    Path(name).parent.mkdir(exist_ok=True)
    env.save(name)
    assert_acts_like(model, "run", env.normalize_obs, "Ant-v5.zip")


def test_hindsight_weight_decay_and_a2cs_single_step_are_kept():
    buffer = {"n_sampled_goal": 3, "goal_selection_strategy": "final"}
    optimizer = {
        "optimizer_class": torch.optim.AdamW,
        "optimizer_kwargs": {"weight_decay": 0.2, "betas": (0.5, 0.9)},
    }
    sb3.TD3(
        "MultiInputPolicy",
        Point(),
        replay_buffer_class=sb3.HerReplayBuffer,
        replay_buffer_kwargs=buffer,
        **SMALL | {"policy_kwargs": {"net_arch": [8], **optimizer}},
    ).save("td3.zip")
    config = load_config(fnrl.import_torch("td3.zip", "sb3-td3", {"env.factory": Point}, out="td3").out)
    assert (config.replay.hindsight, config.replay.hindsight_fraction) == ("final", 0.75)
    agent = config.agent
    assert (agent.critic_weight_decay, agent.weight_decay_mode, agent.adam_beta1) == (0.2, "decoupled", 0.5)

    sb3.A2C("MlpPolicy", "CartPole-v1", n_steps=7).save("a2c.zip")
    agent = load_config(fnrl.import_torch("a2c.zip", "sb3-ppo", out="a2c").out).agent
    assert (agent.epochs, agent.rollout_length, agent.minibatch_size) == (1, 7, None)


def test_a_maskable_model_keeps_its_masks_and_needs_them():
    def masked():
        return ActionMasker(gymnasium.make("Acrobot-v1"), lambda env: np.array([True, False, True]))

    model = sb3_contrib.MaskablePPO("MlpPolicy", masked(), policy_kwargs={"net_arch": [8]}, seed=1)
    model.save("model.zip")
    policy = fnrl.import_torch("model.zip", "sb3-ppo", {"env.factory": masked}, out="run").policy()
    seen = np.random.default_rng(0).normal(size=(20, 6)).astype(np.float32)
    masks = np.eye(3)[np.arange(20) % 3] == 0
    wanted = model.predict(seen, deterministic=True, action_masks=masks)[0]
    np.testing.assert_array_equal(policy.act_batch(seen, {}, mask=masks)[0], wanted)
    with pytest.raises(fnrl.ConfigError, match="gives no action masks"):
        fnrl.import_torch("model.zip", "sb3-ppo", {"env.id": "Acrobot-v1"}, out="bare")


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        (lambda: sb3_contrib.ARS("LinearPolicy", "CartPole-v1"), {}, "ARS"),
        (lambda: sb3_contrib.TRPO("MlpPolicy", "CartPole-v1"), {}, "TRPO"),
        (lambda: sb3.PPO("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), 2)), {}, "stack of 2"),
        (lambda: sb3.PPO("MlpPolicy", "CartPole-v1"), {"network.activation": "relu"}, "to be tanh"),
        (
            lambda: sb3.PPO("MlpPolicy", "CartPole-v1"),
            {"env.wrappers": ["gymnasium.wrappers:NormalizeObservation"]},
            "statistics the file does not hold",
        ),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(model, overrides, message):
    model().save("model.zip")
    with pytest.raises(fnrl.ConfigError, match=message):
        fnrl.import_torch("model.zip", "sb3-ppo", overrides, out="run")
    assert not Path("run").exists()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("code ran",)


def test_no_code_of_a_vec_normalize_file_runs():
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.trap = Trap()
    env.save("vecnormalize.pkl")
    assert read_statistics(Path("vecnormalize.pkl")).observations[None].mean.shape == (3,)
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(fnrl.ConfigError, match="not a file that VecNormalize saved"):
        read_statistics(Path("trap.pkl"))
    assert not Path("code ran").exists()


def test_a_tensorflow_zip_is_named():
    with zipfile.ZipFile("old.zip", "w") as archive:
        for name in ("data", "parameters", "parameter_list"):
            archive.writestr(name, "{}")
    with pytest.raises(fnrl.ConfigError, match="TensorFlow Stable-Baselines"):
        fnrl.import_torch("old.zip", "sb3-sac", out="run")

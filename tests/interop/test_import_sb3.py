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
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import fnrl
from fnrl.config.sources import load_config
from fnrl.interop.vec_normalize import find_beside, read_statistics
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
        "No VecNormalize file",
    ):
        assert note in caplog.text


def test_the_vec_normalize_file_of_this_model_is_found():
    def found(model, *names):
        folder = Path(str(len(os.listdir())))
        for name in (model, *names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        path = find_beside(folder / model)
        return path and path.relative_to(folder).as_posix()

    assert found("Ant-v5.zip", "Ant-v5/vecnormalize.pkl") == "Ant-v5/vecnormalize.pkl"
    checkpoints = ("rl_vecnormalize_100_steps.pkl", "rl_vecnormalize_200_steps.pkl")
    assert found("rl_200_steps.zip", *checkpoints) == checkpoints[1]
    assert found("plain.zip", "other.zip", "other_vec_normalize.pkl") is None
    with pytest.raises(fnrl.ConfigError, match="several VecNormalize files"):
        found("final.zip", *checkpoints)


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

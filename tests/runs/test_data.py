"""Recording datasets with the real Minari, and learning from them."""

import json
import shutil
from pathlib import Path

import gymnasium
import h5py
import jax
import minari
import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.core.trees import take
from fnrl.runs.plan import Plan
from tests.agents.tools import KEY
from tests.marks import slow_unless
from tests.running import assert_same_state, replay, rows, saved, tiny, train
from tests.runs.test_replay_parts import FILM, HER, MEMORY, PIXELS, POINT, REACH, VECTOR, WINDOWS

DATA = {"data": "data"}
OFFLINE = {"offline_updates": 50, "steps": 0}


def record(env="Walk", episodes=4):
    """From a policy that has made no update."""
    env = env if isinstance(env, str) else env | {"count": 1}
    train(tiny(env, train={"steps": 1}, eval={"episodes": 0}), out="source")
    return fnrl.record("source", episodes=episodes, out="data", noise=0.3)


def test_a_recording_is_a_minari_dataset_of_the_policys_play(capsys, monkeypatch):
    train(tiny(train={"steps": 1}, eval={"episodes": 0}), out="source")
    assert main(["record", "source", "--episodes", "3", "--out", "sets/walk-v2"]) == 0
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    episodes = list(minari.load_dataset("walk-v2").iterate_episodes())
    assert (
        f"3 episodes, return {np.mean([e.rewards.sum() for e in episodes]):,.2f}" in capsys.readouterr().out
    )
    policy = fnrl.load_policy("source")
    for episode in episodes:
        np.testing.assert_allclose(
            policy.act_batch(episode.observations[:-1], {})[0], episode.actions, atol=1e-6
        )
        np.testing.assert_allclose(episode.rewards, -(episode.observations[1:, 0] ** 2), rtol=1e-5)
        assert (episode.terminations | episode.truncations).nonzero()[0].tolist() == [len(episode) - 1]
    assert Plan(load_config(tiny(replay={"data": "walk-v2"}))).iteration.data.state.size == sum(
        map(len, episodes)
    )

    assert main(["record", "source", "--episodes", "1", "--out", "sets/walk-v2"]) == 2
    assert "already exists" in capsys.readouterr().err
    with pytest.raises(fnrl.ConfigError, match="cannot be changed for recording"):
        fnrl.record("source", {"eval.env.wrappers": []}, episodes=1, out="other")
    Path("elsewhere").mkdir()
    Path("noisy").symlink_to("elsewhere")
    fnrl.record("source", episodes=1, out="noisy", noise=0.1)
    noisy = minari.MinariDataset("noisy/data")[0]
    assert 0.03 < np.std(noisy.actions - policy.act_batch(noisy.observations[:-1], {})[0]) < 0.2


pytestmark = pytest.mark.filterwarnings("ignore:Action is not in action space")


@pytest.fixture
def collected(monkeypatch):
    """Pendulum, by Minari's own collector. The last episode is unfinished."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    env = minari.DataCollector(gymnasium.make("Pendulum-v1", max_episode_steps=4))
    for seed, steps in enumerate((4, 3)):
        env.reset(seed=seed)
        for step in range(steps):
            env.step(np.float32([step]))
    with pytest.warns(UserWarning, match="is set to None"):
        return env.create_dataset("mine/pendulum-v0")


def pendulum(**sections):
    return tiny(
        {"id": "Pendulum-v1"}, **sections | {"replay": {"data": "mine/pendulum-v0", "batch_size": 400}}
    )


def test_the_data_fills_its_share_of_a_batch_and_no_window_runs_past_an_episode(collected):
    iteration = Plan(load_config(pendulum(), {"replay.data_fraction": 0.25})).iteration
    batch = jax.jit(iteration._sample)(iteration.data.state, iteration.store.init(), KEY).rows
    assert (np.asarray(batch.reward) != 0).tolist() == [False] * 300 + [True] * 100  # its own replay is empty
    stored = iteration.data.store.read(
        jax.device_put(iteration.data.state), np.zeros(7, np.int32), jax.numpy.arange(7)
    )
    assert stored.action.ravel().tolist() == [0, 1, 2, 2, 0, 1, 2]  # the env's bound is 2
    assert stored.truncated.nonzero()[0].tolist() == [3, 6]
    np.testing.assert_array_equal(stored.next_observation[:4], collected[0].observations[1:])


def with_nan(path):
    with h5py.File(path, "a") as file:
        file["episode_1/rewards"][0] = np.nan


def without_spaces(path):
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "action_space"})
    )


@pytest.mark.parametrize(
    ("overrides", "file", "change", "message"),
    [
        (
            {"env.id": "MountainCarContinuous-v0"},
            None,
            None,
            r"observation is Box.*\(3,\).*; the action is Box\(-2",
        ),
        ({"replay.data": "other-v0"}, None, None, "there is no Minari dataset in"),
        ({"agent.n_step": 8}, None, None, "has 7 steps, but one sample takes 8"),
        ({}, "main_data.hdf5", lambda path: path.write_bytes(path.read_bytes()[:900]), "cannot learn from"),
        ({}, "main_data.hdf5", with_nan, "episode 1 has NaN or infinity in its reward"),
        ({}, "metadata.json", without_spaces, "does not hold its spaces"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_the_cause(collected, overrides, file, change, message):
    if change:
        change(Path("sets/mine/pendulum-v0/data") / file)
    with pytest.raises(fnrl.ConfigError, match=message):
        Plan(load_config(pendulum(), overrides))


def test_offline_training_logs_by_updates_resumes_exactly_and_notices_changed_data():
    record()
    agent = {"name": "td3bc", "critic_bc_weight": 0.1}
    config = tiny(agent=agent, replay=DATA, train=OFFLINE, eval={"every": 40}, seeds=2)
    whole = train(config, out="whole")
    reported = [(row["step"], row["updates"], "eval_return" in row) for row in rows("whole")[::2]]
    assert reported == [(0, 20, False), (0, 40, True), (0, 50, True)]
    observations = np.concatenate(
        [episode.observations[:-1] for episode in minari.MinariDataset("data/data")]
    )
    np.testing.assert_allclose(
        fnrl.load_agent("whole")[1].normalizer.mean[0], observations.mean(0), rtol=1e-4
    )
    assert not any(name.startswith("replay.rows") for name in saved("whole"))

    stopped = train(config, callbacks=[lambda report: report.metrics["updates"] == 20])
    assert (stopped.summary["status"], stopped.returns[0]) == ("stopped", None)
    shutil.copytree("data", "original")
    with h5py.File("data/data/main_data.hdf5", "a") as file:
        file["episode_0/rewards"][0] += 1
    with pytest.raises(fnrl.ConfigError, match="has changed since run was saved"):
        train("run")
    assert train("run", {"replay.data": "original"}).returns == whole.returns
    assert_same_state("whole", "run")
    assert rows("whole") == rows("run")

    assert train("run", {"train.offline_updates": 60}).summary["updates"] == 60
    with pytest.raises(fnrl.ConfigError, match="already made 60 updates"):
        train(config, {"replay.data": "original"})


BOTH = {"offline_updates": 30, "warmup_actions": "policy"}
MIXED = {
    "hindsight and PER, host": tiny(
        POINT, "sac", replay=DATA | HER | {"priority": "per"}, train=BOTH, seeds=2
    ),
    "memory and ReBRAC, scan": tiny(
        REACH,
        {"name": "td3bc", "critic_bc_weight": 0.1, "noise": "held", "normalize_rewards": True, **WINDOWS},
        network=MEMORY,
        replay=DATA | HER,
        train=BOTH,
        seeds=2,
    ),
    "frames": tiny(FILM, "drqv2", network=PIXELS, replay=DATA, train=BOTH),
    "only data, on a vector env": tiny(VECTOR, replay=DATA | {"data_fraction": 1}, train=BOTH),
    "half data, on a vector env": tiny(VECTOR, {"name": "td3", "n_step": 2}, replay=DATA, train=BOTH),
}


@pytest.mark.parametrize("name", slow_unless([], MIXED))
def test_offline_and_then_online_with_a_resume_in_each(name):
    config = MIXED[name]
    on_a_vector = "vector" in name
    record({"id": "Pendulum-v1"} if on_a_vector else config["env"])
    train(config, out="whole")
    train(config, callbacks=[lambda report: report.metrics["updates"] == 20])
    train(config, callbacks=[lambda report: report.metrics["step"] == 60])
    assert train(config).summary["updates"] == rows("whole")[-1]["updates"] > 30
    if not on_a_vector:  # whose episodes start anew
        assert_same_state("whole", "run")
        assert rows("whole") == rows("run")


@pytest.mark.slow
def test_the_datas_stacks_are_the_envs():
    record(FILM)
    data = Plan(load_config(tiny(FILM, replay=DATA))).iteration.data
    episodes = [episode.observations["picture"] for episode in minari.MinariDataset("data/data")]
    stacks = [
        [frames[np.maximum(np.arange(t - 2, t + 1), 0)] for t in range(len(frames))] for frames in episodes
    ]
    ages = jax.numpy.arange(data.state.size)
    stored = data.store.read(jax.device_put(data.state), 0 * ages, ages)
    np.testing.assert_array_equal(stored.observation["picture"], [x for own in stacks for x in own[:-1]])
    np.testing.assert_array_equal(stored.next_observation["picture"], [x for own in stacks for x in own[1:]])


def test_a_warm_up_by_the_policy_takes_no_random_action():
    config = tiny(agent={"name": "ddpg", "noise_scale": 0}, train={"steps": 10, "warmup_actions": "policy"})
    policy = train(config).policy()
    stored = take(replay("run"), 0)
    np.testing.assert_allclose(policy.act_batch(stored["observation"], {})[0], stored["action"], atol=1e-6)


def test_episodes_that_are_recorded_side_by_side_are_those_played_one_by_one(monkeypatch):
    """CartPole's differ in length, and twelve leave the second round short."""
    config = tiny(
        {"id": "CartPole-v1"}, network={"memory": "gru", "previous_reward": True}, train={"steps": 1}
    )
    train(config, out="source")
    together = fnrl.record("source", episodes=12, out="together", noise=0.5)
    monkeypatch.setattr("fnrl.evaluation.record.CHEAP_ENVS_AT_ONCE", 1)
    assert fnrl.record("source", episodes=12, out="alone", noise=0.5) == together
    assert len(set(together)) > 3
    for first, second in zip(
        *(minari.MinariDataset(f"{name}/data") for name in ("together", "alone")), strict=True
    ):
        np.testing.assert_array_equal(first.observations, second.observations)
        np.testing.assert_array_equal(first.actions, second.actions)

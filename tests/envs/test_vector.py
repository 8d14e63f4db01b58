"""Gymnasium's vector envs, in each autoreset mode."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import fnrl
from fnrl.cli import main
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.envs.info import MISSING
from tests.running import assert_same_state, replay, rows, tiny, train

MODES = [mode.value for mode in AutoresetMode]


class Ladder(gymnasium.Env):
    """Shows the rung, pays 1 for each, and ends on rung `height`. Only the ladder of 2 ends in success."""

    observation_space = Dict({"rung": Box(0, 9, (1,)), "height": Discrete(9)})
    action_space = Box(-1, 1, (1,))

    def __init__(self, height):
        self.height = height

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = 0
        return self.observe(), {"is_success": True, "rung": -1}

    def step(self, action):
        self.rung += 1
        ends = self.rung == self.height
        succeeds = ends and self.height == 2
        info = {"is_success": succeeds} | ({"rung": self.rung} if self.height == 4 else {})
        return self.observe(), 1.0, succeeds, ends and not succeeds, info

    def observe(self):
        return {"rung": np.float32([self.rung]), "height": self.height}


def ladders(mode):
    return SyncVectorEnv([lambda: Ladder(2), lambda: Ladder(4)], autoreset_mode=mode)


def config(mode="NextStep", agent="ddpg", **sections):
    env = {"factory": "tests.envs.test_vector:ladders", "kwargs": {"mode": mode}, "count": 2}
    return tiny(env, agent, **sections)


@pytest.mark.parametrize("mode", MODES)
def test_replay_holds_the_true_transitions_and_nothing_that_spans_a_reset(mode):
    train(config(mode, train={"steps": 48}, eval={"episodes": 4}, log={"every": 48, "info": ["rung"]}))
    stored = replay("run")
    assert ("valid" in stored) == (mode == "NextStep")
    for copy, height in enumerate((2, 4)):
        real = stored["valid"][copy] if "valid" in stored else np.ones(24, bool)
        assert real.sum() == (24 - 24 // (height + 1) if mode == "NextStep" else 24)
        rungs = np.arange(real.sum()) % height
        np.testing.assert_array_equal(stored["observation.rung"][copy, real, 0], rungs)
        np.testing.assert_array_equal(stored["next_observation.rung"][copy, real, 0], rungs + 1)
        ending, other = ("terminated", "truncated") if height == 2 else ("truncated", "terminated")
        np.testing.assert_array_equal(stored[ending][copy, real], rungs == height - 1)
        assert not stored[other][copy, real].any()
    (row,) = rows("run")
    short, long = (8, 5) if mode == "NextStep" else (12, 6)
    assert row["episode_length"] == row["episode_return"]
    assert row["episode_length"] == pytest.approx((2 * short + 4 * long) / (short + long))
    assert row["episode_success"] == pytest.approx(short / (short + long))
    assert row["episode_info/rung"] == row["eval_info/rung"] == 4
    # Each copy plays as many episodes, so the short ones are not favoured.
    assert (row["eval_return"], row["eval_length"], row["eval_success"]) == (3, 3, 0.5)
    assert fnrl.evaluate("run", episodes=3)["returns"] == [2, 4, 2]


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_step_spent_on_a_reset_teaches_nothing(name):
    box = Box(-9, 9, (1,))
    agent = (
        fnrl.ppo(box, box, hidden=(8,), rollout_length=6) if name == "ppo" else fnrl.sac(box, box, n_step=3)
    )
    generator = np.random.default_rng(0)
    time = np.arange(agent.window)[:, None] + np.arange(4)
    valid = time % 3 != 2
    observation, action, following = np.float32(generator.normal(size=(3, *time.shape, 1)))
    batch = fnrl.Transition(
        observation, action, np.float32(valid), following, np.zeros_like(valid), time % 3 != 0, valid
    )

    def learnt(changed):
        def moved(values):
            return np.where(changed[..., None], values + 1, values)

        rows = batch._replace(
            observation=moved(observation), action=moved(action), next_observation=moved(following)
        )
        state, _ = jax.jit(agent.update)(agent.init(jax.random.key(0)), rows, jax.random.key(1))
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves((state.actor, state.critic))])

    unchanged = learnt(np.zeros_like(valid))
    np.testing.assert_array_equal(learnt(~valid), unchanged)
    assert not np.array_equal(learnt(valid), unchanged)


def test_a_resume_keeps_what_was_learnt_and_says_that_it_is_not_exact(caplog):
    for out in ("a", "b"):
        train(config(seeds=2, train={"steps": 26}), out=out)
        before = replay(out)
        train(config(seeds=2, train={"steps": 40}), out=out)
    assert "a resume is not exact" in caplog.text
    assert "4 parallel envs could not be restored" in caplog.text
    after = replay("b")
    np.testing.assert_array_equal(after["action"][:, :13], before["action"][:, :13])
    assert after["truncated"][:, 12].all()
    assert not after["observation.rung"][:, 13].any()
    assert after["valid"][:, 13].all()
    assert_same_state("a", "b")


def test_ppo_learns_on_the_native_vector_cartpole(capsys):
    env = "env={factory: 'gymnasium:make_vec', kwargs: {id: CartPole-v1, num_envs: 8}, count: 8}"
    assert main(["check", "ppo-cartpole", env]) == 0
    assert "resume is not exact" in capsys.readouterr().out
    assert main(["train", "ppo-cartpole", env, "train.steps=20000", "--out", "run"]) == 0
    capsys.readouterr()
    assert main(["eval", "run", "env.factory=null", "env.kwargs={}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return"] > 100  # a random policy has 24


@pytest.mark.parametrize("mode", MODES)
def test_info_as_a_list_is_read_too(mode):
    env = GymnasiumVector(DictInfoToList(ladders(mode)), None, ["rung"])
    env.reset_all([0])
    outcomes = [env.step_all(np.zeros((2, 1))) for _ in range(4)]
    np.testing.assert_array_equal(outcomes[1].info[0], [1, MISSING])
    np.testing.assert_array_equal(outcomes[3].info[1], [0, 4])


def test_info_may_hold_lists_of_unequal_lengths():
    class WithContacts(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            *others, info = self.env.step(actions)
            return *others, info | {"contacts": [[1], [1, 2]]}

    env = GymnasiumVector(WithContacts(ladders("NextStep")), None)
    env.reset_all([0])
    outcomes = [env.step_all(np.zeros((2, 1))) for _ in range(2)]
    assert outcomes[1].info[0] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.count": 1}, "`env.count` should be 2, but is 1"),
        ({"env.workers": 2}, "`env.workers` should be 0"),
        (
            {"env.count": 1, "eval.on_training_env": True, "env.kwargs": {}}
            | {"env.factory": lambda mode=None: gymnasium.make_vec("Pendulum-v1")},
            "not a VectorEnv",
        ),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(config(), overrides)


def test_an_env_that_hides_its_last_observations_is_refused():
    env = ladders("NextStep")
    adapter = GymnasiumVector(env, None)
    adapter.mode = AutoresetMode.SAME_STEP
    adapter.reset_all([0])
    adapter.step_all(np.zeros((2, 1)))
    with pytest.raises(fnrl.ConfigError, match="no `final_obs`"):
        adapter.step_all(np.zeros((2, 1)))


@pytest.mark.slow
def test_ppo_learns_on_envpool():
    kwargs = {"task_id": "CartPole-v1", "num_envs": 8}
    overrides = {"env.factory": "envpool:make_gymnasium", "env.kwargs": kwargs, "env.count": 8}
    train("ppo-cartpole", overrides | {"train.steps": 20_000})
    assert fnrl.evaluate("run", {"env.factory": None, "env.kwargs": {}})["return"] > 100

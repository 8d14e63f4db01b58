"""`env.suite=atari`, against ale-py's own single env."""

import ale_py
import gymnasium
import numpy as np
import pytest

import fnrl
from fnrl.config.sources import load_config
from fnrl.envs.host.atari import Atari
from tests.running import train

gymnasium.register_envs(ale_py)
SHORT = {"max_num_frames_per_episode": 160}


def played(env, steps, action):
    env.reset_all([0])
    outcomes = []
    while len(outcomes) < steps and not (outcomes and outcomes[-1].game_over[0]):
        outcomes.append(env.step_all(np.array([action])))
    env.close()
    return outcomes


def test_learning_sees_clipped_rewards_and_lost_lives_and_the_score_is_the_whole_games():
    outcomes = played(Atari("SpaceInvaders", 1, 4, (), protocol="noops", noop_max=0), 5_000, 1)
    theirs = gymnasium.make("ALE/SpaceInvaders-v5", repeat_action_probability=0)
    theirs.reset(seed=0)
    rewards, ended = [], False
    while not ended:
        _, reward, ended, _, _ = theirs.step(1)
        rewards.append(reward)
    assert sum(own.own_reward[0] for own in outcomes) == sum(rewards) > 0
    assert sum(own.reward[0] for own in outcomes) == np.count_nonzero(rewards)
    assert [own.game_over[0] for own in outcomes if own.terminated[0]] == [False, False, True]


def test_a_game_that_is_cut_is_truncated_and_keeps_its_last_frame():
    *_, before, last = outcomes = played(Atari("ALE/Pong-v5", 1, 4, (), **SHORT), 100, 2)
    uncut = played(Atari("Pong", 1, 4, ()), len(outcomes), 2)[-1]
    assert (len(outcomes), last.truncated[0], last.terminated[0]) == (40, True, False)
    # The emulator stops a frame early, and so the ball and the paddles are not pooled over two.
    assert (last.next_observation != uncut.next_observation).mean() < 0.002
    assert (last.next_observation[0, 3] != last.observation[0, 3]).mean() > 0.5
    np.testing.assert_array_equal(last.next_observation[0, :3], before.observation[0, 1:])
    assert (last.observation[0] == last.observation[0, 0]).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.id": "Brekout"}, "breakout"),
        ({"env.kwargs.protocol": "old"}, "sticky or noops"),
        ({"env.kwargs.reward_clipping": False}, "clip_rewards"),
        ({"env.action_repeat": 4}, "does not apply to the atari suite"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train("rainbow-atari", overrides)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "smaller"),
    [
        ("rainbow-atari", {"replay.capacity": 200, "train.warmup": 100}),
        ("pqn-atari", {"env.count": 2, "agent.minibatches": 2}),
        ("ppo-atari", {"env.count": 2, "agent.rollout_length": 32, "agent.minibatch_size": 32}),
    ],
)
def test_a_preset_starts_resumes_and_records_its_protocol(preset, smaller):
    smaller |= {"env.kwargs.max_num_frames_per_episode": 400, "eval.episodes": 1, "env.id": "Pong"}
    train(preset, smaller | {"train.steps": 128})
    result = train("run", {"train.steps": 192})
    assert result.summary["steps"] == 192
    assert -3 <= result.returns[0] < 0
    assert load_config("run").env.kwargs["protocol"] == ("noops" if preset == "ppo-atari" else "sticky")

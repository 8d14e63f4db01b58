"""The adapters, against the real packages."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import fnrl
from fnrl.envs.config import EnvConfig
from fnrl.envs.jax.parallel import ParallelJaxEnvs
from fnrl.envs.make import make_env
from fnrl.envs.random_actions import random_action
from tests.running import assert_same_state, tiny, train

pytestmark = pytest.mark.slow


def play(suite, id, steps, **kwargs):
    """One copy under the driver's own resets, with a fixed action. Every field is `[steps, ...]`."""
    env = make_env(EnvConfig(suite=suite, id=id, kwargs=kwargs))
    action = jax.tree.map(lambda x: x[None], random_action(env.task, np.random.default_rng(0)))

    def run(key):
        envs = ParallelJaxEnvs(env, 1)
        states = envs.reset(key)[0]
        return jax.lax.scan(lambda s, k: envs.step(k, s, action), states, jax.random.split(key, steps))[1]

    return jax.tree.map(lambda x: np.asarray(x)[:, 0], jax.jit(run)(jax.random.key(0)))


@pytest.mark.parametrize(
    ("suite", "id", "kwargs"),
    [
        ("gymnax", "Pendulum-v1", {"max_steps_in_episode": 5}),
        ("jaxmarl", "MPE_simple_spread_v3", {"max_steps": 5}),
        ("playground", "CartpoleBalance", {"episode_length": 5}),
    ],
)
def test_a_time_limit_truncates_keeps_the_last_observation_and_draws_a_new_start(suite, id, kwargs):
    played = play(suite, id, 10, **kwargs)
    assert np.flatnonzero(played.over).tolist() == [4, 9]
    assert played.truncated[[4, 9]].all()
    assert not played.terminated.any()
    last, start = (jax.tree.leaves(each)[0] for each in (played.next_observation, played.observation))
    assert (last[:4] == start[:4]).all()
    assert not np.allclose(last[4], start[4])
    assert not np.allclose(start[4], start[9])
    # One more step of the same episode, under a longer limit, passes through the same observation.
    longer = play(suite, id, 10, **dict.fromkeys(kwargs, 6))
    np.testing.assert_allclose(jax.tree.leaves(longer.observation)[0][4], last[4], atol=1e-6)


def test_gymnax_termination_is_told_from_the_limit_even_on_the_same_step():
    fall = int(np.argmax(play("gymnax", "CartPole-v1", 30).terminated))
    assert fall > 3
    for limit, terminated in ((fall + 1, True), (fall, False)):
        played = play("gymnax", "CartPole-v1", 30, max_steps_in_episode=limit)
        assert (played.over[limit - 1], played.terminated[limit - 1]) == (True, terminated)


def test_jaxmarl_termination_is_not_taken_for_the_limit():
    played = play("jaxmarl", "HeuristicEnemySMAX", 100, max_steps=1000)
    assert played.over.any()
    assert played.terminated[np.argmax(played.over)].any()
    assert not played.truncated.any()
    played = play("jaxmarl", "HeuristicEnemySMAX", 6, max_steps=2)  # SMAX itself plays one step more
    assert (played.over.tolist(), played.terminated.any()) == ([False, False, True] * 2, False)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("sac", {"suite": "gymnax", "id": "CartPole-v1"}),
        ("maddpg", {"suite": "jaxmarl", "id": "MPE_simple_speaker_listener_v4"}),
        ("td3", {"suite": "playground", "id": "CartpoleBalance", "kwargs": {"episode_length": 30}}),
    ],
    ids=["gymnax", "jaxmarl", "playground"],
)
def test_a_suite_trains_and_resumes_exactly(agent, env):
    whole = train(tiny(env, agent), out="whole")
    train(tiny(env, agent), {"train.steps": 40})
    assert train(tiny(env, agent)).returns == whole.returns
    assert_same_state("whole", "run")


def test_what_jaxmarl_prints_on_import_stays_out_of_a_commands_result():
    command = [sys.executable, "-m", "fnrl", "check", "maddpg-jaxmarl-spread"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith(
        "format_version"
    )


@pytest.mark.parametrize("suite", ["gymnax", "jaxmarl", "playground"])
def test_an_unknown_id_is_named(suite):
    with pytest.raises(fnrl.ConfigError, match="Nowhere"):
        make_env(EnvConfig(suite=suite, id="Nowhere"))

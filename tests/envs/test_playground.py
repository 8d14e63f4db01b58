"""MuJoCo Playground's control suite, against the loop that Playground itself trains with."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnrl
from fnrl.core.trees import named_leaves
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from tests.envs.playing import first_episode, play_through_fnrl, random_actions, suite_env
from tests.running import rows, saved, tiny, train

pytestmark = pytest.mark.slow

CONTROL_SUITE = """
    AcrobotSwingup AcrobotSwingupSparse BallInCup CartpoleBalance CartpoleBalanceSparse CartpoleSwingup
    CartpoleSwingupSparse CheetahRun FingerSpin FingerTurnEasy FingerTurnHard FishSwim HopperHop HopperStand
    HumanoidStand HumanoidWalk HumanoidRun PendulumSwingup PointMass ReacherEasy ReacherHard SwimmerSwimmer6
    WalkerRun WalkerStand WalkerWalk
""".split()  # noqa: SIM905


def test_the_list_is_the_whole_control_suite():
    from mujoco_playground import dm_control_suite

    assert sorted(CONTROL_SUITE) == sorted(dm_control_suite.ALL_ENVS)


@pytest.mark.parametrize(("id", "repeat"), [*((id, 1) for id in CONTROL_SUITE), ("CartpoleSwingup", 3)])
def test_the_return_and_length_are_playgrounds_own(id, repeat):
    from mujoco_playground import registry, wrapper

    limit = 8  # contacts are chaotic, so two compilations of one simulation soon drift apart
    env = suite_env("playground", id, episode_length=limit, action_repeat=repeat)
    own = wrapper.wrap_for_brax_training(
        registry.load(id, config_overrides={"impl": "jax"}), episode_length=limit, action_repeat=repeat
    )
    keys = jax.random.split(jax.random.PRNGKey(0), limit + 2)
    actions = random_actions(env.task, limit + 1)

    def step(state, action):
        state = own.step(state, action[None])
        return state, (state.reward[0], state.done[0] > 0, state.obs[0])

    rewards, done, seen = jax.jit(lambda: jax.lax.scan(step, own.reset(keys[:1]), actions)[1])()
    reset_key = jax.random.split(keys[0]).T[1]  # what the wrapper makes of its key
    played = play_through_fnrl(env, reset_key, keys[1:], actions)
    total, length = first_episode(played.reward, played.over)
    own_total, own_length = first_episode(rewards, done)
    assert length == own_length == -(-limit // repeat)
    np.testing.assert_allclose(total, own_total, rtol=1e-3, atol=1e-6)
    # A sparse task may pay nothing, so the observations show that it is the same episode.
    np.testing.assert_allclose(played.next_observation[0], seen[0], rtol=1e-2, atol=1e-2)


def blowing_up(env):
    """A wrapper under which the simulation meets NaN on each episode's fourth step."""
    step = env.env.step

    def unstable(state, action):
        late = state.data.time > 2.5 * env.env.dt
        data = state.data.replace(qvel=jnp.where(late, jnp.nan, state.data.qvel))
        return step(state.replace(data=data), action)

    env.env.step = unstable
    return env


def test_an_episode_that_ends_on_nan_is_marked_and_the_run_goes_on():
    settings = {"suite": "playground", "id": "CartpoleBalance", "wrappers": [blowing_up]}
    env = suite_env(**settings)
    keys = jax.random.split(jax.random.key(0), 5)
    played = play_through_fnrl(env, keys[0], keys[1:], random_actions(env.task, 4))
    for flags in (played.diverged, played.terminated, played.over):
        assert flags.tolist() == [False, False, False, True]
    assert played.reward[3] == 0
    np.testing.assert_array_equal(played.next_observation[3], played.next_observation[2])

    assert np.isfinite(train(tiny(settings)).returns[0])
    assert {row["episode_length"] for row in rows("run") if "episode_length" in row} == {4}


def heavier_poles(model, keys):
    """In the form of Playground's own randomisers, whose robots need a download."""
    masses = jax.vmap(lambda key: model.body_mass.at[-1].mul(jax.random.uniform(key, (), minval=1, maxval=9)))
    axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
    return model.tree_replace({"body_mass": masses(keys)}), axes


def test_a_randomised_episode_follows_its_own_physics():
    from mujoco_playground import registry

    config = EnvConfig(suite="playground", id="CartpoleBalance", randomize=True)
    with pytest.raises(fnrl.ConfigError, match="no randomiser"):
        make_env(config)
    with mock.patch.object(registry, "get_domain_randomizer", return_value=heavier_poles):
        env = make_env(config).env
    keys, push = jax.random.split(jax.random.key(0), 3), jnp.ones((3, 1))
    states, _ = jax.jit(jax.vmap(env.reset))(keys)
    seen = jax.jit(jax.vmap(env.step))(keys, states, push)[1]
    masses = states[2]["body_mass"]
    assert len(np.unique(masses[:, -1])) == 3

    own = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    own._mjx_model = own.mjx_model.replace(body_mass=masses[0])
    starts = jax.jit(jax.vmap(lambda key: own.reset(jax.random.split(key)[0])))(keys)
    with_the_first = jax.jit(jax.vmap(own.step))(starts, push).obs
    assert np.isclose(seen, with_the_first, atol=1e-5).all(1).tolist() == [True, False, False]


def test_warp_steps_as_in_playgrounds_own_loop_and_stores_the_state_that_jax_does():
    from mujoco_playground import registry

    kwargs = {"impl": "warp", "naconmax": 64, "episode_length": 30}
    env = make_env(EnvConfig(suite="playground", id="FingerSpin", kwargs=kwargs)).env
    own = registry.load("FingerSpin", config_overrides=kwargs)
    keys, push = jax.random.split(jax.random.key(0), 3), jnp.array([[1.0, 1], [-1, -1], [1, -1]])
    ours, theirs = (jax.jit(jax.vmap(each.reset))(keys) for each in (env, own))
    step, own_step, contacts = jax.jit(jax.vmap(env.step)), jax.jit(jax.vmap(own.step)), 0
    for _ in range(30):
        ours, theirs = step(keys, ours[0], push), own_step(theirs, push)
        contacts += int(theirs.data._impl.nacon[0])
    assert contacts
    np.testing.assert_allclose(ours[1], theirs.obs, atol=1e-5)

    settings = {"suite": "playground", "id": "FingerSpin", "count": 2, "kwargs": kwargs}
    result = train(tiny(settings, seeds=2))
    assert np.isfinite(list(result.returns.values())).all()
    in_jax = make_env(EnvConfig(suite="playground", id="FingerSpin"))
    names = named_leaves({"env": jax.eval_shape(in_jax.reset, keys[0])[0]})
    assert names.keys() >= {name for name in saved("run") if name.startswith("env.")}


def test_a_gpu_gets_warp_unless_playground_cannot_step_the_env_with_it(monkeypatch):
    from mujoco_playground import registry

    from fnrl.envs.jax.playground import Playground

    def warp_works(id):
        with contextlib.suppress(OverflowError):
            return bool(registry.load(id, config_overrides={"naconmax": 64}).observation_size)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for id in ("CartpoleBalance", "HopperStand"):
        assert Playground(id, naconmax=64).env.mjx_model.impl.value == ("warp" if warp_works(id) else "jax")

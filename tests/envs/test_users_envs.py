"""Envs as people write them: each trains, or is refused by name."""

from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fnrl
from fnrl.envs.base import EVALUATION, TRAINING, episode_seed
from fnrl.envs.checks.inspection import inspect_env
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from tests import toy_envs
from tests.running import assert_same_state, replay, rows, tiny, train

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])


@st.composite
def boxes(draw, dtypes):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(SHAPES)
    if np.dtype(dtype).kind != "f":
        return spaces.Box(0, 1 if dtype is bool else 100, shape, dtype)
    lows, widths = (
        np.resize(draw(st.lists(st.sampled_from(v), min_size=1)), shape)
        for v in ([-3.3, 0, 0.1, 900], [0, 0.1, 7])
    )
    return spaces.Box(np.array(lows, dtype), np.array(lows + widths, dtype), dtype=dtype)


DISCRETE = st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), st.integers(-2, 2))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (2,))
OTHERS = [
    spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
    spaces.MultiBinary((2, 1)),
    UNBOUNDED,
]
PICTURES = [spaces.Box(0, 255, shape, np.uint8) for shape in [(8, 9), (1, 8, 8), (9, 8, 3)]]
OBSERVATIONS = st.recursive(
    boxes([np.float16, np.float32, np.float64, np.int64, np.uint8, bool])
    | DISCRETE
    | st.sampled_from([*OTHERS, *PICTURES, spaces.Text(3)]),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["z", "a b", "é.0"]), parts, min_size=1).map(
            lambda own: spaces.Dict(list(own.items()))
        )
    ),
    max_leaves=4,
)
ACTIONS = boxes([np.float16, np.float32, np.float64]) | DISCRETE | st.sampled_from(OTHERS)


def trains_or_is_refused(observations, actions, agent, out):
    env = {"factory": partial(toy_envs.Spaces, observations, actions)}
    config = tiny(
        env,
        {"name": agent, "normalize_observations": True},
        train={"steps": 20},
        network={"conv_channels": [2]},
    )
    if "Text" in repr(observations) or actions is UNBOUNDED:
        with pytest.raises(fnrl.ConfigError, match=r"Text|no usable bounds"):
            train(config, out=out)
        assert not out.exists()
        return
    policy = train(config, {"agent.rollout_length": 8} if agent == "ppo" else {}, out).policy()
    for key in (None, jax.random.key(0)):
        assert actions.contains(policy.act(observations.sample(), policy.initial_carry(), key=key)[0])


def random_spaces_test(examples):
    @settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(OBSERVATIONS, ACTIONS, st.sampled_from(["ddpg", "sac", "ppo"]))
    def test(tmp_path_factory, observations, actions, agent):
        trains_or_is_refused(observations, actions, agent, tmp_path_factory.mktemp("spaces") / "run")

    return test


test_a_few_random_spaces = random_spaces_test(6)
test_many_random_spaces = pytest.mark.slow(random_spaces_test(24))


def test_images_are_stored_as_uint8_and_can_be_learnt_from():
    config = tiny(
        "Picture", {"name": "sac", "actor_lr": 3e-3, "critic_lr": 3e-3}, network={"conv_channels": [4]}
    )
    result = train(config, {"train.steps": 400, "replay.batch_size": 16, "eval.episodes": 30})
    assert result.returns[0] == 1
    assert replay("run")["observation.picture"].dtype == np.uint8


def aec_env():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.env()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"factory": toy_envs.OldApi}, "old Gym interface"),
        ({"factory": lambda: gymnasium.wrappers.TimeLimit(toy_envs.OldApi(), 5)}, "old Gym interface"),
        ({"factory": toy_envs.unbounded}, r"env\.action_bounds"),
        ({"factory": aec_env}, "AEC env"),
        ({"factory": dict}, "the env is a dict"),
        ({"factory": toy_envs.ComingAndGoing}, "use maddpg"),
        ({"factory": "no_such_module:make"}, "cannot import `no_such_module`"),
        ({"factory": "tests.toy_envs:Nothing"}, "has no `Nothing`"),
        ({"factory": toy_envs.Counting, "kwargs": {"reward": [1, 2]}}, "reward should be one number"),
        ({"id": "Pendulum-v1", "kwargs": {"gravity": 1}}, "gravity"),
        ({"id": "Pendulm-v1"}, "Pendulum"),
        ({"suite": "builtin", "id": "Pendulum"}, "Did you mean `Pendulum-v1`"),
    ],
)
def test_a_mistake_in_the_env_is_named_and_leaves_no_folder(env, message, tmp_path):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(tiny(env))
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_comes_with_its_install_command(monkeypatch):
    def missing(*_, **__):
        raise gymnasium.error.DependencyNotInstalled("MuJoCo is not installed")

    monkeypatch.setattr(gymnasium, "make", missing)
    with pytest.raises(fnrl.ConfigError, match=r"pip install '\.\[mujoco\]'"):
        make_env(EnvConfig(id="HalfCheetah-v5"))


def test_action_bounds_make_an_unbounded_space_usable():
    assert make_env(
        EnvConfig(factory=toy_envs.unbounded, action_bounds=(-3, 2))
    ).task.actions.space == spaces.Box(-3, 2, (2,))


def narrow():
    env = toy_envs.Counting()
    env.observation_space = spaces.Box(0, 2, (1,))
    return env


@pytest.mark.parametrize(
    ("factory", "warnings"),
    [
        (toy_envs.Walk, []),
        (toy_envs.ComingAndGoing, []),
        (narrow, ["at step 3 an observation is outside"]),
        (toy_envs.Unseeded, ["two resets with one seed differ"]),
        (partial(toy_envs.Counting, length=-1), ["no episode ended"]),
    ],
)
def test_inspection_warns(factory, warnings):
    found = inspect_env(make_env(EnvConfig(factory=factory)))
    assert [text[: len(start)] for text, start in zip(found, warnings, strict=True)] == warnings


def test_inspection_finds_nan():
    with pytest.raises(fnrl.ConfigError, match="NaN or infinite reward at step 40"):
        inspect_env(make_env(EnvConfig(factory=toy_envs.Walk, kwargs={"trouble": "nan reward", "at": 40})))


def test_neighbouring_seeds_and_evaluation_have_disjoint_env_seeds():
    streams = [
        (seed, purpose, copy, episode)
        for seed in (0, 1)
        for purpose in (TRAINING, EVALUATION)
        for copy in range(4)
        for episode in range(50)
    ]
    assert len({episode_seed(*stream) for stream in streams}) == len(streams)


@pytest.mark.slow
def test_subprocess_envs_learn_the_same_as_local_ones():
    for out, workers in (("local", 0), ("spawned", 2)):
        train(tiny(), {"env.count": 3, "env.workers": workers}, out)
    assert_same_state("local", "spawned")
    assert rows("local") == rows("spawned")


@pytest.mark.parametrize(
    ("trouble", "message"), [("raise", r"toy_envs.py[\s\S]*fell over"), ("exit", "died with exit code 3")]
)
def test_a_workers_error_or_death_is_reported_and_what_was_learnt_is_saved(trouble, message):
    with pytest.raises(fnrl.TrainingError, match=message):
        train(tiny(), {"env.count": 3, "env.workers": 1, "env.kwargs": {"trouble": trouble, "at": 16}})
    assert replay("run")["reward"].shape == (3, 15)

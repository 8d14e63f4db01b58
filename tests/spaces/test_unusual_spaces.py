"""Spaces and agent ids that are legal but unusual. Each trains, loads and exports."""

import enum
import json
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import fnrl
from fnrl.envs.checks.inspection import inspect_env
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.interop import fnrl_policy
from fnrl.spaces.tasks import Solo, Team, describe_task, restore_task
from tests.marks import slow_unless
from tests.running import assert_same_state, replay, tiny, train
from tests.toy_envs import Spaces

VECTOR = Box(-1, 1, (2,))
WITH_EMPTY_PARTS = Dict(x=VECTOR, obstacles=Box(-1, 1, (0, 3)), more=Tuple([Box(0, 1, (0,)), Dict()]))


class Loose(Spaces):
    """Returns a column for a vector, an array for a Discrete, and a number for an array."""

    def __init__(self):
        super().__init__(Tuple([VECTOR, Discrete(3), Box(0, 1, (1,))]), VECTOR)

    def reset(self, *, seed=None, options=None):
        return self.loosen(super().reset(seed=seed)[0]), {}

    def step(self, action):
        observation, *others = super().step(action)
        return self.loosen(observation), *others

    def loosen(self, observation):
        return observation[0][:, None], np.array([observation[1]]), observation[2].item()


SOLO_ENVS = {
    "integer actions": partial(
        Spaces, VECTOR, Box(np.array([-3, 0, 4]), np.array([3, 9, 4]), dtype=np.int64)
    ),
    "uint8 actions": partial(Spaces, VECTOR, Box(0, 255, (1,), np.uint8)),
    "empty entries": partial(Spaces, WITH_EMPTY_PARTS, VECTOR),
    "loose shapes": Loose,
    "ClipAction": lambda: wrappers.ClipAction(Spaces(VECTOR, Box(2, 5, (2,)))),
}


@pytest.mark.parametrize("case", slow_unless(["integer actions", "empty entries"], SOLO_ENVS))
def test_it_trains_resumes_loads_and_exports(case):
    env = SOLO_ENVS[case]()
    config = tiny({"factory": SOLO_ENVS[case]}, {"name": "sac", "normalize_observations": True})
    assert inspect_env(make_env(EnvConfig(factory=SOLO_ENVS[case])), steps=10) == []
    train(config, {"train.steps": 30}, "whole")
    train(config, {"train.steps": 22})
    assert train(config, {"train.steps": 30}).returns[0] == 4
    assert_same_state("whole", "run")

    policy = fnrl.load_policy("run")
    for format in ("onnx", "stablehlo", "numpy"):  # each is checked against the policy as it is written
        fnrl.export("run", format, f"policy.{format}")
    exported = fnrl_policy.Policy("policy.numpy")
    for seed in range(5):
        observation = env.reset(seed=seed)[0]
        action = policy.act(observation, policy.initial_carry())[0]
        assert env.unwrapped.action_space.contains(action)
        np.testing.assert_allclose(exported.act(observation, {})[0], action, atol=1e-4, strict=True)


def test_every_integer_is_as_likely_as_the_others_and_both_kinds_of_env_get_the_same():
    task = Solo(VECTOR, Box(-2, 1, (1,), np.int8))
    actions = task.actions.decode(jnp.linspace(-1, 1, 400)[:, None])
    rounded = task.unpack(actions)
    assert rounded.dtype == np.int8
    assert [part.tolist() for part in np.unique(rounded, return_counts=True)] == [[-2, -1, 0, 1], [100] * 4]
    np.testing.assert_array_equal(task.to_jax_env(actions), rounded)


class JaxTeam:
    """One step, with empty entries, a loose shape, and integer actions, for which it pays."""

    observation_space = dict.fromkeys(range(2), Dict(x=VECTOR, obstacles=Box(-1, 1, (0, 3))))
    action_space = dict.fromkeys(range(2), Box(3, 4, (1,), np.int32))

    def reset(self, key):
        return 0, dict.fromkeys(range(2), {"x": jnp.ones((1, 2)), "obstacles": jnp.zeros((0, 3))})  # noqa: RUF024

    def step(self, key, state, actions):
        assert all(action.dtype == jnp.int32 for action in actions.values())
        return *self.reset(key), actions, dict.fromkeys(actions, True), dict.fromkeys(actions, False)


@pytest.mark.slow
def test_a_jax_team_takes_them_too():
    config = tiny({"suite": "jax", "factory": JaxTeam}, {"name": "masac", "normalize_observations": True})
    train(config, {"train.steps": 40})
    assert set(replay("run")["reward"][0, :40].ravel()) == {3, 4}
    assert len(fnrl.export("run", "onnx", "team.onnx")) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*action space")
def test_torch_weights_for_integer_actions_are_refused_since_they_would_act_differently():
    import stable_baselines3

    factory = SOLO_ENVS["uint8 actions"]
    stable_baselines3.TD3("MlpPolicy", factory(), buffer_size=1, policy_kwargs={"net_arch": [4]}).save(
        "td3.zip"
    )
    with pytest.raises(fnrl.ConfigError, match="integer actions"):
        fnrl.import_torch("td3.zip", tiny({"factory": factory}, "td3"), out="run")


def test_unbounded_integer_actions_need_bounds():
    factory = partial(Spaces, VECTOR, Box(0, np.inf, (1,), np.int64))
    with pytest.raises(fnrl.ConfigError, match=r"env\.action_bounds"):
        make_env(EnvConfig(factory=factory))
    bounded = make_env(EnvConfig(factory=factory, action_bounds=(-1, 4.5)))
    assert bounded.task.actions.space == Box(0, 4, (1,), np.int64)


@pytest.mark.parametrize(
    ("layers", "bounds", "high"),
    [
        ([wrappers.ClipAction], None, 2),
        ([wrappers.ClipAction, wrappers.ClipAction, wrappers.RecordEpisodeStatistics], None, 2),
        ([partial(wrappers.RescaleAction, min_action=-1, max_action=1), wrappers.ClipAction], None, 1),
        ([wrappers.ClipAction], (-3, 3), 3),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_clip_action_shows_the_inner_bounds_unless_others_are_set(layers, bounds, high):
    env = make_env(EnvConfig(id="Pendulum-v1", wrappers=layers, action_bounds=bounds))
    assert env.task.actions.space == Box(-high, high, (1,))


def test_the_inner_bounds_are_not_used_through_a_wrapper_that_may_change_units():
    layers = [wrappers.ClipAction, gymnasium.ActionWrapper]
    with pytest.raises(fnrl.ConfigError, match="no usable bounds"):
        make_env(EnvConfig(id="Pendulum-v1", wrappers=layers))


@pytest.mark.parametrize(
    ("space", "shape", "fits"),
    [
        (Box(0, 9, (6,)), (1, 6), True),
        (Box(0, 9, (2, 3)), (6,), True),
        (MultiBinary(1), (), True),
        (Box(0, 9, (8, 9, 1), np.uint8), (8, 9), True),
        (Box(0, 9, (2, 3)), (3, 2), False),
        (Box(0, 9, (8, 9, 3), np.uint8), (3, 8, 9), False),
        (Box(0, 9, (8, 9, 3), np.uint8), (216,), False),
        (Box(0, 9, (6,)), (5,), False),
    ],
)
def test_a_shape_may_differ_only_where_no_entry_can_move(space, shape, fits):
    task = Solo(space, VECTOR)
    if fits:
        assert task.pack(np.ones(shape)).shape == space.shape
    else:
        with pytest.raises(fnrl.ConfigError, match="got shape"):
            task.pack(np.ones(shape))


def test_a_space_with_only_empty_entries_is_refused():
    with pytest.raises(fnrl.ConfigError, match="is empty"):
        Solo(Dict(obstacles=Box(0, 1, (0, 3))), VECTOR)


def test_clip_action_moves_only_what_is_outside_the_space():
    team = Team(dict.fromkeys("ab", VECTOR), {"a": Box(0.1, 7, (2,)), "b": Discrete(3, start=1)})
    boxes = np.float32([[[-5, 0.3]], [[np.inf, 7]]])
    clipped = jax.jit(team.clip_action)((boxes, np.int32([[0], [9]])))
    np.testing.assert_array_equal(clipped[0], np.float32([[[0.1, 0.3]], [[7, 7]]]), strict=True)
    np.testing.assert_array_equal(clipped[1], np.int32([[1], [3]]), strict=True)
    assert Solo(VECTOR, VECTOR).clip_action(np.float32([2, 0.5])).tolist() == [1, 0.5]


class Named:
    """A parallel env of one step, which pays its two agents 1 and 2."""

    def __init__(self, names):
        self.possible_agents = list(names)

    def observation_space(self, name):
        return VECTOR

    def action_space(self, name):
        return VECTOR

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, np.ones(2)), {}

    def step(self, actions):
        seen, names = self.reset()[0], self.agents
        assert list(actions) == names
        self.agents = []
        flags = (dict.fromkeys(names, flag) for flag in (True, False))
        return seen, dict(zip(names, (1, 2), strict=True)), *flags, {}

    def close(self):
        pass


Side = enum.IntEnum("Side", "LEFT RIGHT")
IDS = {
    "NumPy integers": np.arange(2),
    "tuples": [("red", 0), ("red", np.int64(1))],
    "mixed": [None, 1.5],
    "IntEnum": list(Side),
    "NumPy text": np.array(["a", "b"]),
}


@pytest.mark.parametrize("case", IDS)
def test_stored_agent_ids_come_back_equal(case):
    task = make_env(EnvConfig(factory=partial(Named, IDS[case]))).task
    assert restore_task(json.loads(json.dumps(describe_task(task)))).names == task.names


@pytest.mark.parametrize("case", slow_unless(["NumPy integers"], IDS))
def test_agent_ids_that_are_not_text_train_load_and_export(case):
    names = IDS[case]
    config = tiny({"factory": partial(Named, names)}, "maddpg")
    train(config, {"train.steps": 12})
    assert train(config, {"train.steps": 14}).returns[0] == 1.5
    policy = fnrl.load_policy("run")
    actions = policy.act(Named(names).reset()[0], policy.initial_carry())[0]
    files = fnrl.export("run", "numpy", "team.safetensors")[:-1]
    assert len(set(files)) == 2
    for name, file in zip(names, files, strict=True):
        np.testing.assert_allclose(fnrl_policy.Policy(file).act(np.ones(2), {})[0], actions[name], atol=1e-5)


@pytest.mark.parametrize(
    ("names", "message"), [([object(), object()], "cannot be stored"), ([1, "1"], "would have one name")]
)
def test_agent_ids_that_cannot_be_stored_are_refused_before_training(names, message, tmp_path):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(tiny({"factory": partial(Named, names)}, "maddpg"))
    assert not (tmp_path / "run").exists()

"""`env.critic_only`, `env.frame_stack`, `env.action_repeat` and `env.pixels`, from the env to an export."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import fnrl
from fnrl.agents.transforms.augmentation import shift
from fnrl.envs.config import EnvConfig
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import make_env
from fnrl.interop import fnrl_policy
from fnrl.spaces.frames import frame_space, stacked_space
from tests.agents.tools import KEY
from tests.batches import batch_for
from tests.goal_envs import Film
from tests.marks import slow_unless
from tests.running import replay, tiny, train
from tests.runs.test_replay_parts import RUNS


def test_the_space_of_a_stack_leads_back_to_that_of_a_frame():
    parts = [Box(0, 1, ()), Discrete(3, start=1), MultiDiscrete([2, 3]), MultiBinary(2), MultiBinary((2, 3))]
    space = Dict([("z", Tuple(parts)), ("a", Box(0, 255, (8, 8, 3), np.uint8))])
    assert stacked_space(space, 4)["a"].shape == (4, 8, 8, 3)
    assert frame_space(stacked_space(space, 4)) == space
    assert list(frame_space(stacked_space(space, 4))) == ["z", "a"]


def test_a_repeated_action_sums_its_rewards_and_stops_at_an_end_and_stacks_are_oldest_first():
    settings = {"kwargs": {"length": 5}, "action_repeat": 2, "frame_stack": 3}
    env = make_env(EnvConfig(factory="tests.toy_envs:Counting", **settings))
    assert env.reset(0).ravel().tolist() == [0, 0, 0]
    steps = [env.step(np.float32([11])) for _ in range(3)]
    assert [step.next_observation.ravel().tolist() for step in steps] == [[0, 0, 2], [0, 2, 4], [2, 4, 5]]
    assert [(step.reward, step.truncated) for step in steps] == [(2, False), (2, False), (1, True)]


def test_so_it_is_in_a_jax_env():
    settings = {"suite": "builtin", "id": "Reach-v0", "kwargs": {"max_episode_steps": 5, "tolerance": 0}}
    env = SteppedJaxEnv(make_env(EnvConfig(**settings, action_repeat=2, frame_stack=3)))
    start = env.reset(0)["observation"][0]
    steps = [env.step(-0.1 * np.sign(start)) for _ in range(3)]
    moves = [100 * abs(step.next_observation["observation"] - start)[:, 0] for step in steps]
    np.testing.assert_allclose(moves, [[0, 0, 2], [0, 2, 4], [2, 4, 5]], atol=1e-3)
    assert [(step.reward, step.truncated) for step in steps] == [(-2, False), (-2, False), (-1, True)]


def test_pixels_are_the_rendering_at_the_asked_size():
    seen = make_env(EnvConfig(factory=Film, pixels=8, critic_only=["secret"])).reset(3)
    own, _ = Film().reset(seed=3)
    np.testing.assert_array_equal(seen["pixels"], np.tile(own["picture"][..., None], 3))
    assert (seen.keys(), seen["secret"]) == ({"pixels", "secret"}, own["secret"])


def test_pixels_come_from_a_factory_that_takes_no_render_mode_too():
    plain = make_env(EnvConfig(factory=lambda: gymnasium.make("CartPole-v1"), pixels=16))
    np.testing.assert_array_equal(plain.reset(0), make_env(EnvConfig(id="CartPole-v1", pixels=16)).reset(0))


def test_a_shift_repeats_the_edge_and_moves_every_frame_alike():
    stack = np.arange(18, dtype=np.uint8).reshape(1, 2, 3, 3)
    moved = shift(stack, "chw", np.int32([[0, 2]]), pad=1)[0]
    assert moved[0].tolist() == [[1, 2, 2], [1, 2, 2], [4, 5, 5]]
    np.testing.assert_array_equal(moved[1], moved[0] + 9)


@pytest.mark.slow
def test_a_teams_pictures_are_shifted_too():
    observations, actions = {"a": Box(0, 255, (8, 8), np.uint8)}, {"a": Box(-1, 1, (1,))}

    def loss(pad, pictures):
        agent = fnrl.maddpg(observations, actions, hidden=[], conv_channels=[2], random_shift=pad)
        batch = batch_for(agent, observations, actions)
        batch = batch._replace(observation={"a": pictures}, next_observation={"a": pictures})
        return float(jax.jit(lambda: agent.update(agent.init(KEY), batch, KEY)[1]["critic_loss"])())

    noisy = np.random.default_rng(0).integers(0, 256, (8, 8, 8), np.uint8)
    assert loss(2, noisy) != pytest.approx(loss(0, noisy), rel=1e-5)
    assert loss(2, 0 * noisy + 99) == pytest.approx(loss(0, 0 * noisy + 99), rel=1e-5)


NAMES = ["drqv2 and LAP, host", "ppo with stacks and a privileged critic"]


@pytest.mark.parametrize("name", slow_unless(NAMES[:1], NAMES))
def test_a_policy_and_its_exports_take_single_frames_without_the_critics_keys(name):
    result = train(RUNS[name], {"eval.episodes": 0})
    agent, state = fnrl.load_agent("run")
    policy = result.policy()
    exported = fnrl_policy.Policy(fnrl.export("run", "numpy", "policy.safetensors")[0])
    for format in ("onnx", "stablehlo"):  # each is checked against the policy as it is written
        fnrl.export("run", format, f"policy.{format}")

    frames = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)
    carry, exported_carry = policy.initial_carry(), exported.initial_carry()
    for t, stacked in enumerate([[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]):
        expected, _ = jax.jit(agent.act)(state, {"picture": frames[stacked]}, agent.initial_carry())
        action, carry = policy.act({"picture": frames[t]}, carry)
        from_file, exported_carry = exported.act({"picture": frames[t]}, exported_carry)
        np.testing.assert_allclose([action, from_file], [expected] * 2, atol=1e-6)

    def judged(secret):
        observation = {"picture": frames[:3], "secret": secret * np.ones((3, 1), np.float32)}
        return agent.value(state, observation) if "ppo" in name else agent.q(state, observation, action)[0]

    assert jax.jit(judged)(0.0) != jax.jit(judged)(1.0)


@pytest.mark.slow
def test_a_privileged_critic_learns_what_only_it_can_see():
    env = {"factory": "tests.goal_envs:Film", "critic_only": ["secret"]}
    agent = {"name": "ddpg", "gamma": 0, "critic_lr": 1e-2}
    train(tiny(env, agent, train={"steps": 1500}, replay={"capacity": 1500, "batch_size": 32}))
    agent, state = fnrl.load_agent("run")
    stored = replay("run")
    seen = {"picture": stored["observation.picture"][0]}
    q = [agent.q(state, seen | {"secret": np.full((1500, 1), x)}, stored["action"][0]) for x in (0.0, 1.0)]
    assert np.mean(q[1] - q[0]) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_playgrounds_privileged_state_reaches_only_the_critic(monkeypatch):
    from mujoco_playground import registry

    class Privileged:
        """CartpoleBalance, observed as the robots are. Their models would have to be downloaded."""

        observation_size = {"state": (2,), "privileged_state": (5,)}  # noqa: RUF012
        action_size = 1

        def __init__(self, env):
            self.env, self.mjx_model = env, env.mjx_model

        def split(self, state):
            return state.replace(obs={"state": state.obs[:2], "privileged_state": state.obs})

        def reset(self, key):
            return self.split(self.env.reset(key))

        def step(self, state, action):
            return self.split(self.env.step(state.replace(obs=state.obs["privileged_state"]), action))

    load = registry.load
    monkeypatch.setattr(registry, "load", lambda *arguments: Privileged(load(*arguments)))
    env = {"suite": "playground", "id": "CartpoleBalance", "kwargs": {"episode_length": 5}}
    train(tiny(env | {"critic_only": "privileged_state"}, train={"steps": 12}, eval={"episodes": 0}))
    _, state = fnrl.load_agent("run")
    assert [own["hidden_0"]["kernel"].shape[-2] for own in (state.actor, state.critic)] == [2, 2 + 5 + 1]

"""The value-based methods as whole runs, and Gymnasium envs that are teams."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, Tuple

import fnrl
from fnrl.interop.fnrl_policy import Policy as NumpyPolicy
from tests.marks import slow_unless
from tests.running import assert_resumes_and_scores_the_same, tiny, train
from tests.toy_envs import Spaces


class Pair(gymnasium.Env):
    """The agents get 1 and 3 at each step. The second leaves after two steps, and the first after four."""

    observation_space = Tuple([Box(-9, 9, (2,)), Box(-9, 9, (2,))])
    action_space = Tuple([Discrete(3), Discrete(3)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown(), {"action_mask": self.masks()}

    def step(self, actions):
        assert actions[0] != self.time % 3
        self.time += 1
        rewards, ended = [1, 3 * (self.time <= 2)], [False, self.time >= 2]
        return self.shown(), rewards, ended, self.time == 4, {"action_mask": self.masks()}

    def shown(self):
        return tuple(self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32))

    def masks(self):
        return [np.arange(3) != self.time % 3, np.ones(3, bool)]


TEAM = {"suite": "gymnasium", "factory": "tests.runs.test_value_methods:Pair"}
CARTPOLE = {"id": "CartPole-v1"}
ROLLOUTS, WINDOWS = {"rollout_length": 4, "minibatches": 2}, {"sequence_length": 3, "burn_in": 1}
GRU = {"memory": "gru", "memory_size": 4, "encoder": [4]}
RUNS = {
    "rainbow": tiny(CARTPOLE, "rainbow"),
    "pqn": tiny(CARTPOLE | {"count": 1}, {"name": "pqn", **ROLLOUTS}, network=GRU),
    "pqn_vdn": tiny(TEAM | {"count": 1}, {"name": "pqn_vdn", **ROLLOUTS}, network=GRU),
    **{name: tiny(TEAM, {"name": name, **WINDOWS}, network=GRU) for name in ("idqn", "vdn", "qmix")},
}


@pytest.mark.parametrize("name", slow_unless(["qmix"], list(RUNS)))
def test_a_run_resumes_exactly_and_its_export_acts_as_its_policy(name):
    assert_resumes_and_scores_the_same(RUNS[name])
    policy, is_team = fnrl.load_policy("run"), "factory" in RUNS[name]["env"]
    exported = NumpyPolicy(fnrl.export("run", "numpy", "policy.npz")[1 if is_team else 0])
    ours, theirs, generator = policy.initial_carry(), exported.initial_carry(), np.random.default_rng(0)
    for _ in range(12):
        seen, mask = generator.normal(size=2 if is_team else 4).astype(np.float32), None
        if is_team:
            mask = np.array([True, False, True])
            both = {"agent_0": -seen, "agent_1": seen}
            actions, ours = policy.act(both, ours, mask=dict.fromkeys(both, mask))
        else:
            actions, ours = policy.act(seen, ours)
        action, theirs = exported.act(seen, theirs, mask=mask)
        assert action == (actions["agent_1"] if is_team else actions)
    assert not is_team or fnrl.evaluate("run", episodes=1)["runs"][0]["return"] == (4 + 6) / 2


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["mappo", "masac", "maddpg", "qmix"])
@pytest.mark.parametrize("id", ["lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", "rware:rware-tiny-2ag-v2"])
def test_every_kind_of_team_trains_on_the_real_envs(id, agent):
    settings = {"mappo": {"rollout_length": 8}, "qmix": WINDOWS}.get(agent, {})
    (run,) = train(tiny({"id": id}, {"name": agent, **settings})).summary["runs"]
    assert list(run["agent_returns"]) == ["agent_0", "agent_1"]


@pytest.mark.parametrize(
    ("space", "is_image"),
    [
        (Box(0, 1, (10, 10, 4)), True),
        (Box(0, 1, (10, 10, 4), bool), True),
        (MultiBinary((4, 10, 10)), True),
        (Box(0, 1, (15, 8)), False),
    ],
)
def test_a_float_or_boolean_grid_is_an_image_unless_that_is_switched_off(space, is_image):
    def has_an_encoder(**settings):
        agent = fnrl.dqn(space, Discrete(2), conv_style="minatar", **settings)
        return "image_0" in jax.eval_shape(agent.init, jax.random.key(0)).critic

    assert (has_an_encoder(), has_an_encoder(grid_images=False)) == (is_image, False)


def grid_env():
    return Spaces(Box(0, 1, (36, 40, 2)), Discrete(3))


@pytest.mark.parametrize("style", slow_unless([], ["nature", "impala", "minatar"]))
def test_each_encoder_trains_and_exports(style):
    network = {"conv_style": style, "conv_channels": [2] * (3 if style == "nature" else 1), "conv_dense": 4}
    config = tiny({"factory": grid_env, "count": 1}, {"name": "pqn", **ROLLOUTS}, network=network)
    policy = train(config, {"train.steps": 8}).policy()
    fnrl.export("run", "numpy", "policy.npz")
    exported = NumpyPolicy("policy.npz")
    for seen in np.random.default_rng(0).random((8, 36, 40, 2), np.float32):
        assert exported.act(seen, {})[0] == policy.act(seen, {})[0]

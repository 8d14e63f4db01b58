"""DQN, on answers that can be worked out by hand, and with the trainer around it."""

from functools import partial

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose

import fnrl
from fnrl.interop import fnrl_policy
from tests.agents.tools import KEY, repeat_updates, start
from tests.batches import ACTIONS, CHOICES, OBSERVATIONS
from tests.running import assert_same_state, rows, tiny, train
from tests.toy_envs import Spaces

MASKED = Dict(action_mask=MultiBinary(4), seen=OBSERVATIONS)
CARTPOLE = {"id": "CartPole-v1"}


@pytest.mark.parametrize(("ending", "expected"), [("terminated", 1), ("truncated", 2)])
def test_q_bootstraps_through_a_time_limit_and_not_through_a_termination(ending, expected):
    agent = fnrl.dqn(Box(-1, 1, (1,)), Discrete(2), hidden=[], gamma=0.5, critic_lr=0.02, target_every=10)
    seen, no = np.zeros((2, 1), np.float32), np.zeros(2, bool)
    batch = fnrl.Transition(seen, np.arange(2), np.float32([1, 1]), seen, no, no)._replace(**{ending: ~no})
    state, _ = repeat_updates(agent, start(agent), batch, 1000)
    assert_allclose(agent.q(state, seen, np.arange(2)), [[expected] * 2], atol=0.02)


@pytest.mark.parametrize(("updates", "epsilon"), [(0, 1.0), (5, 0.6), (10, 0.2), (99, 0.2)])
def test_epsilon_falls_linearly_and_only_legal_actions_are_taken(updates, epsilon):
    agent = fnrl.dqn(MASKED, CHOICES, hidden=[], epsilon_final=0.2, epsilon_decay_updates=10)
    state = start(agent)._replace(updates=np.int32(updates))
    state.critic["head"] = {"kernel": 0 * state.critic["head"]["kernel"], "bias": np.float32([[0, 9, 1, 9]])}
    seen = {"action_mask": np.tile(np.int8([1, 0, 1, 0]), (8000, 1)), "seen": np.zeros((8000, 3), np.float32)}
    explored = np.asarray(agent.act(state, seen, {}, KEY)[0]) - CHOICES.start
    assert set(explored) == {0, 2}
    assert (explored == 0).mean() == pytest.approx(epsilon / 2, abs=0.02)
    assert (agent.act(state, seen, {})[0] - CHOICES.start == 2).all()


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (ACTIONS, {}, "needs Discrete actions"),
        (CHOICES, {"actor_lr": 0.1}, "does not apply to dqn"),
        (CHOICES, {"action_layer": 1}, "does not apply to dqn"),
    ],
)
def test_what_dqn_cannot_do_is_refused(actions, settings, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        fnrl.dqn(OBSERVATIONS, actions, **settings)


def test_two_seeds_with_memory_and_priorities_resume_exactly_and_export():
    config = tiny(
        CARTPOLE,
        {"name": "dqn", "double": True, "dueling": True, "n_step": 2, "sequence_length": 2, "burn_in": 1},
        network={"memory": "gru", "memory_size": 3, "encoder": [3]},
        replay={"priority": "per"},
        seeds=2,
    )
    policy = train(config, out="whole").policy()
    train(config, {"train.steps": 40})
    train(config)
    assert_same_state("whole", "run")
    assert 0.05 < rows("run")[-2]["epsilon"] < 1
    for format in ("onnx", "stablehlo", "numpy"):  # each is checked against the policy before it is kept
        fnrl.export("run", format, f"policy.{format}")
    exported, seen = fnrl_policy.Policy("policy.numpy"), np.float32([0, 1, 0.1, -1])
    assert exported.act(seen, exported.initial_carry())[0] == policy.act(seen, policy.initial_carry())[0]


def test_a_run_starts_from_the_network_of_another():
    config = tiny({"factory": partial(Spaces, OBSERVATIONS, CHOICES)}, "dqn")
    source = train(config, out="source").policy()
    started = train(config, {"train.init_from": "source", "agent.critic_lr": 0}).policy()
    jax.tree.map(np.testing.assert_array_equal, started.params.critic, source.params.critic)

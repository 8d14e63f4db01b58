"""DQN against a torch reference, from the same weights and batches."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, MultiBinary, flatdim
from numpy.testing import assert_allclose

from fnrl import testing
from fnrl.core.trees import take
from tests.batches import CHOICES, OBSERVATIONS
from tests.parity.choice_pair import rows_of_one
from tests.parity.pair import agent_and_settings, precision
from tests.parity.reference.dqn import DQN

MASKED = Dict(action_mask=MultiBinary(4), seen=OBSERVATIONS)
LAYERS = {"hidden_0": "0", "head": "2"}
CASES = {
    "plain": (OBSERVATIONS, {}),
    "double, squared error and Polyak": (OBSERVATIONS, {"double": True, "huber_loss": False, "tau": 0.1}),
    "masks": (MASKED, {"max_grad_norm": 0.1}),
    "double, dueling, masks and 3 steps": (MASKED, {"double": True, "dueling": True, "n_step": 3}),
}


@pytest.mark.parametrize("name", CASES)
def test_losses_priorities_and_weights_over_100_updates_in_float64(name):
    observations, settings = CASES[name]
    settings = {"hidden": [8], "target_every": 7, "critic_lr": 0.01, **settings}
    case = SimpleNamespace(algorithm="dqn", observations=observations, actions=CHOICES, settings=settings)
    with precision("float64"):
        agent, s = agent_and_settings(case)
        state, update = agent.init(jax.random.key(1)), jax.jit(agent.update)
        reference = DQN(s, flatdim(observations), CHOICES.n)
        for net in (reference.net, reference.target):
            testing.to_torch(state.critic, [net], LAYERS)
        generator = np.random.default_rng(0)
        for _ in range(100):
            batch, window = rows_of_one(generator, observations, CHOICES, (s.n_step, 16), "float64")
            weight = generator.uniform(0.2, 1, 16)
            batch = batch if agent.window else take(batch, 0)
            state, ours = update(state, batch, jax.random.key(0), weight=weight)
            for key, theirs in reference.update(window, torch.tensor(weight)).items():
                assert_allclose(ours[key], theirs, rtol=1e-9, atol=1e-12, err_msg=key)
        for params, net in ((state.critic, reference.net), (state.target_critic, reference.target)):
            for layer, index in LAYERS.items():
                theirs = net[int(index)]
                assert_allclose(params[layer]["kernel"][0].T, theirs.weight.data, rtol=1e-9, atol=1e-12)
                assert_allclose(params[layer]["bias"][0], theirs.bias.data, rtol=1e-9, atol=1e-12)

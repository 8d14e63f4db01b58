"""Batch norm and dropout in a user's own module, written in each way that flax allows."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import fnrl
from fnrl.core.trees import named_leaves
from tests.agents.tools import KEY, start
from tests.batches import ACTIONS, MIXED_ACTIONS, OBSERVATIONS, TEAM_OBSERVATIONS, batch_for
from tests.running import assert_same_state, tiny, train

SOLO = OBSERVATIONS, ACTIONS


def with_no_mode(inputs, outputs, key):
    return nn.Sequential([nn.BatchNorm(momentum=0.5), nn.Dense(8), nn.Dropout(0.5), nn.Dense(outputs)])


def always_training(inputs, outputs, key):
    norm = nn.BatchNorm(use_running_average=False, momentum=0.5)
    return nn.Sequential([norm, nn.Dense(8), nn.Dropout(0.5, deterministic=False), nn.Dense(outputs)])


class WithAFlag(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(8)(nn.BatchNorm(momentum=0.5)(x, not train))
        return nn.Dense(self.outputs)(nn.Dropout(0.5, deterministic=not train)(x))


def with_a_flag(inputs, outputs, key):
    return WithAFlag(outputs)


def in_nnx(inputs, outputs, key):
    rngs = nnx.Rngs(key)
    return nnx.Sequential(
        nnx.BatchNorm(inputs, momentum=0.5, rngs=rngs),
        nnx.Linear(inputs, 8, rngs=rngs),
        nnx.Dropout(0.5, rngs=rngs),
        nnx.Linear(8, outputs, rngs=rngs),
    )


def running_mean(params):
    return next(value for name, value in named_leaves(params["statistics"]).items() if name.endswith("mean"))


@pytest.mark.parametrize("module", [with_no_mode, always_training, with_a_flag, in_nnx])
def test_only_a_networks_own_loss_is_in_training_mode(module):
    agent = fnrl.ddpg(*SOLO, actor=module, critic=module, critic_weight_decay=10, actor_weight_decay=10)
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    update = jax.jit(agent.update)
    after, metrics = update(state, batch, KEY)

    # The statistics moved once, on the stored rows. Neither weight decay nor Polyak averaging touched them.
    assert_allclose(running_mean(after.actor), batch.observation.mean(0) / 2, atol=1e-6)
    assert_allclose(running_mean(after.critic)[0, :3], batch.observation.mean(0) / 2, atol=1e-6)
    chex.assert_trees_all_equal(after.target_critic["statistics"], after.critic["statistics"])

    # DDPG has no other noise, so only dropout can tell two keys apart.
    assert update(state, batch, jax.random.key(1))[1]["critic_loss"] != metrics["critic_loss"]
    # Given the noise, it is another program, which may round differently.
    given_noise, _ = update(state, batch, noise=agent.draw_noise(KEY, batch))
    chex.assert_trees_all_close(given_noise, after, rtol=1e-5, atol=1e-7)

    # An action depends on no other row of its batch.
    together = agent.act(after, batch.observation, {})[0]
    assert_allclose(agent.act(after, batch.observation[3], {})[0], together[3], atol=1e-6)


def test_a_layer_that_was_switched_off_stays_off():
    def switched_off(inputs, outputs, key):
        return nn.Sequential([nn.Dropout(0.5, deterministic=True), nn.Dense(outputs)])

    agent = fnrl.ddpg(*SOLO, critic=switched_off)
    batch = batch_for(agent, *SOLO)
    assert agent.draw_noise(KEY, batch)._fields == ("target", "actor")


@pytest.mark.parametrize(
    ("make", "spaces", "settings"),
    [
        (fnrl.ppo, SOLO, {"rollout_length": 3}),
        (
            fnrl.matd3,
            (TEAM_OBSERVATIONS, MIXED_ACTIONS),
            {"memory": "rnn", "sequence_length": 2, "policy_delay": 1},
        ),
    ],
    ids=["ppo", "team with memory"],
)
def test_every_family_keeps_the_statistics(make, spaces, settings):
    agent = make(*spaces, actor=with_no_mode, critic=in_nnx, **settings)
    after = jax.jit(agent.update)(start(agent), batch_for(agent, *spaces), KEY)[0]
    means = [value for name, value in named_leaves(after[:2]).items() if name.endswith("mean")]
    assert len(means) >= 2
    assert all(np.abs(mean).max() > 0 for mean in means)


def test_such_a_run_resumes_exactly_and_exports():
    config = tiny(agent="sac", network={"actor": with_no_mode, "critic": in_nnx})
    whole = train(config, out="whole")
    train(config, {"train.steps": 40})
    train(config)
    assert_same_state("whole", "run")
    assert np.abs(running_mean(whole.policy().params.actor)).max() > 0
    assert len(fnrl.export("run", "numpy", "policy", trust=True)) == 2

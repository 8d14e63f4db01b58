"""The right answers for SAC."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import fnrl
from fnrl import testing
from fnrl.algorithms.common.distributions import sample_squashed_gaussian
from fnrl.core.trees import take
from tests.agents.tools import KEY, mlp, repeat_updates, start
from tests.batches import OBSERVATIONS, batch_for

UNIT = Box(-1, 1, (1,))
NO_ENTROPY = {"alpha": 0, "tune_alpha": False}


@pytest.mark.usefixtures("true_float32")
def test_the_actor_gradient_is_the_one_under_the_stepped_critic():
    agent = fnrl.sac(OBSERVATIONS, UNIT, hidden=[8], critic_lr=0.3, critics=1, **NO_ENTROPY)
    state, batch = start(agent), batch_for(agent, OBSERVATIONS, UNIT)
    after, noise = jax.jit(agent.update)(state, batch, KEY)[0], agent.draw_noise(KEY, batch).actor

    @jax.jit
    @jax.grad
    def gradient(actor, critic):
        mean, log_std = jnp.split(mlp(actor, batch.observation), 2, -1)
        return -mlp(take(critic, 0), batch.observation, jnp.tanh(mean + jnp.exp(log_std) * noise)).mean()

    found = testing.first_gradient(after, "actor")
    testing.compare(found, gradient(state.actor, after.critic), 1e-4).check()
    assert testing.compare(found, gradient(state.actor, state.critic)).largest_error > 0.1


def test_the_mean_action_climbs_q_to_its_peak():
    agent = fnrl.sac(OBSERVATIONS, UNIT, hidden=[32], actor_lr=3e-3, critic_lr=1e-2, critics=1, **NO_ENTROPY)
    batch = batch_for(agent, OBSERVATIONS, UNIT, 64)
    batch = batch._replace(
        observation=0 * batch.observation,
        terminated=np.ones(64, bool),
        reward=-((batch.action[:, 0] - 0.5) ** 2),
    )
    state, _ = repeat_updates(agent, start(agent), batch, 1000)
    assert jax.jit(agent.act)(state, np.zeros(3), {})[0][0] == pytest.approx(0.5, abs=0.1)


def test_alpha_does_not_depend_on_the_scale_of_the_bounds():
    alphas = []
    for bound in (0.01, 100):
        space = Box(-bound, bound, (1,))
        agent = fnrl.sac(OBSERVATIONS, space, hidden=[8], alpha_lr=0.01)
        alphas.append(
            repeat_updates(agent, start(agent), batch_for(agent, OBSERVATIONS, space), 50)[1]["alpha"]
        )
    assert alphas[0] == pytest.approx(float(alphas[1]), rel=1e-4)
    assert alphas[0] < 0.15


def test_a_tuned_alpha_starts_where_the_config_says_and_an_update_reports_every_loss():
    agent = fnrl.sac(OBSERVATIONS, UNIT, hidden=[], alpha=0.2)
    metrics = jax.jit(agent.update)(start(agent), batch_for(agent, OBSERVATIONS, UNIT), KEY)[1]
    assert metrics["alpha"] == pytest.approx(0.2)
    assert {"critic_1_loss", "critic_2_loss", "actor_loss", "alpha_loss"} <= metrics.keys()


def test_the_tanh_correction_has_no_epsilon():
    _, log_prob = sample_squashed_gaussian(jnp.array([-20.0, 20]), jnp.zeros(2), jnp.zeros(2))
    assert_allclose(-log_prob - 0.5 * np.log(2 * np.pi), [-38.6137, -38.6137], atol=1e-4)


def test_termination_wins_on_the_last_allowed_step():
    agent = fnrl.sac(OBSERVATIONS, UNIT, hidden=[], critics=1)
    state, batch = start(agent), batch_for(agent, OBSERVATIONS, UNIT)
    batch = batch._replace(terminated=np.ones(8, bool), truncated=np.ones(8, bool))
    expected = jnp.square(
        mlp(take(state.critic, 0), batch.observation, batch.action)[:, 0] - batch.reward
    ).mean()
    assert jax.jit(agent.update)(state, batch, KEY)[1]["critic_loss"] == pytest.approx(
        float(expected), rel=1e-5
    )

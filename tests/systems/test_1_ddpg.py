"""The right answers for DDPG whose replay held live tensors."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import fnrl
from tests.agents.tools import KEY, repeat_updates, start
from tests.batches import ACTIONS, OBSERVATIONS, batch_for


@pytest.mark.parametrize(
    ("make", "settings"),
    [(fnrl.ddpg, {}), (fnrl.td3, {"n_step": 3}), (fnrl.sac, {"alpha": 0, "tune_alpha": False})],
    ids=["ddpg", "td3", "sac"],
)
def test_q_is_1_where_every_step_terminates_and_10_where_episodes_are_only_truncated(make, settings):
    spaces = Box(0, 1, (1,)), Box(-1, 1, (1,))
    agent = make(
        *spaces,
        hidden=[],
        gamma=0.9,
        tau=0.5,
        critic_lr=0.03,
        lr_schedule="linear",
        lr_schedule_updates=3000,
        **settings,
    )
    batch = batch_for(agent, *spaces, 32)
    ones = np.ones_like(batch.reward)
    batch = batch._replace(observation=ones[..., None], next_observation=ones[..., None], reward=ones)
    for terminates, expected in ((True, 1), (False, 10)):
        ends = batch._replace(terminated=ones == terminates, truncated=ones != terminates)
        assert repeat_updates(agent, start(agent), ends, 3000)[1]["q"] == pytest.approx(expected, rel=0.01)


def test_the_critic_loss_has_no_gradient_for_the_actor_or_the_targets():
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, hidden=[6])
    state, batch = start(agent), batch_for(agent, OBSERVATIONS, ACTIONS)
    networks = {role: getattr(state, role) for role in ("critic", "actor", "target_actor", "target_critic")}
    grads = jax.jit(jax.grad(lambda own: agent.update(state._replace(**own), batch, KEY)[1]["critic_loss"]))(
        networks
    )
    assert [role for role in grads if any(leaf.any() for leaf in jax.tree.leaves(grads[role]))] == ["critic"]

"""Batch norm, renormalisation and unit weights: by hand, and inside an update."""

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnrl
from fnrl.networks.norms import BatchNorm, Counted
from tests.agents.tools import KEY, repeat_updates, start
from tests.batches import ACTIONS, OBSERVATIONS, TEAM_ACTIONS, TEAM_OBSERVATIONS, batch_for

SOLO, TEAM = (OBSERVATIONS, ACTIONS), (TEAM_OBSERVATIONS, TEAM_ACTIONS)
ROWS = np.float32([[6], [18]])  # mean 12, biased variance 36


def passed(layer, rows, mask, **running):
    variables = layer.init(KEY, rows, None)
    variables["running"] |= running
    output, changed = layer.apply(variables, rows, Counted.of(np.float32(mask)), mutable=["running"])
    return output[:, 0], changed["running"]


def test_momentum_is_what_is_kept_and_the_variance_is_the_biased_one():
    output, running = passed(BatchNorm(0.99, 0.0), ROWS, [1, 1])
    assert_allclose(output, [-1, 1])
    assert_allclose([running["mean"], running["variance"]], [[0.12], [0.99 + 0.36]], rtol=1e-5)


@pytest.mark.parametrize(("passes", "expected"), [(4, [-1, 1]), (5, [-3 + 5, 3 + 5])])
def test_renormalisation_starts_after_its_warm_up_and_clips_both_corrections(passes, expected):
    output, running = passed(BatchNorm(0.99, 0.0, renorm_after=5), ROWS, [1, 1], passes=np.int32(passes))
    assert_allclose(output, expected)
    assert running["passes"] == passes + 1


def test_rows_that_do_not_count_move_nothing():
    output, _ = passed(BatchNorm(0.9, 0.0), np.float32([[6], [18], [1000]]), [1, 1, 0])
    assert_allclose(output[:2], [-1, 1])
    _, running = passed(BatchNorm(0.9, 1e-3, renorm_after=5), ROWS, [0, 0])
    assert jax.tree.map(float, jax.tree.map(np.squeeze, running)) == {"mean": 0, "variance": 1, "passes": 0}


def test_the_critics_statistics_are_of_both_halves_and_the_actors_of_the_first():
    agent = fnrl.crossq(*SOLO, hidden=[4], batch_norm_momentum=0, policy_delay=1)
    batch = batch_for(agent, *SOLO)
    batch = batch._replace(observation=np.full((8, 3), 1.0), next_observation=np.full((8, 3), 5.0))
    state, _ = repeat_updates(agent, start(agent), batch, 1)
    seen = state.critic["statistics"]["input_norm"]
    assert_allclose([seen["mean"][:, :3], seen["variance"][:, :3]], [np.full((2, 3), 3), np.full((2, 3), 4)])
    assert seen["passes"].tolist() == [1, 1]
    assert_allclose(state.actor["statistics"]["input_norm"]["mean"], 1)
    assert state.target_critic is None


def test_an_action_does_not_depend_on_the_other_rows():
    agent = fnrl.xqc(*SOLO, hidden=[4], atoms=3)
    state, rows = start(agent), batch_for(agent, *SOLO).observation
    together, alone = (jax.jit(agent.act)(state, own, {})[0] for own in (rows, rows[:1]))
    assert_allclose(together[:1], alone, atol=1e-6)


def test_an_absent_agents_rows_are_not_in_its_statistics():
    agent = fnrl.masac(*TEAM, hidden=[4], torso="batch_norm", batch_norm_momentum=0, critic_input="own")
    batch = batch_for(agent, *TEAM, 16)
    present = batch.valid["b"]
    present[::3] = False
    batch.observation["b"][~present] = 1e6
    state, _ = repeat_updates(agent, start(agent), batch, 1)
    mean = state.actor[1]["statistics"]["input_norm"]["mean"][0]
    assert_allclose(mean, batch.observation["b"][present].mean(0), rtol=1e-5)


def test_padding_in_a_sequence_changes_nothing():
    memory = {"memory": "gru", "memory_size": 3, "encoder": [], "sequence_length": 3, "burn_in": 0}
    agent = fnrl.crossq(*SOLO, hidden=[4], policy_delay=1, **memory)
    batch = batch_for(agent, *SOLO)
    valid = np.ones((3, 8), bool)
    valid[2, :4] = False
    batch = batch._replace(valid=valid, truncated=np.roll(~valid, -1, 0))
    spoilt = batch._replace(observation=np.where(valid[..., None], batch.observation, np.float32(50)))
    update, state = jax.jit(agent.update), start(agent)
    chex.assert_trees_all_equal(update(state, batch, KEY), update(state, spoilt, KEY))


def test_unit_weights_hold_from_the_start_and_after_each_step_but_targets_are_only_averaged():
    agent = fnrl.flashsac(*SOLO, hidden=[4], atoms=3, critic_lr=0.3, tau=0.5)
    before = start(agent)
    after, _ = repeat_updates(agent, before, batch_for(agent, *SOLO), 1)
    for state in (before, after):
        layers = state.critic["torso"]
        for name in ("embed_0", "widen_0", "narrow_0", "head"):
            assert_allclose(np.linalg.norm(layers[name]["kernel"], axis=-2), 1, rtol=1e-5)
        norm = layers["widen_norm_0"]
        assert_allclose((norm["scale"] ** 2 + norm["bias"] ** 2).sum(-1), 16, rtol=1e-5)
    old, new, target = (
        own["torso"]["head"]["kernel"] for own in (before.critic, after.critic, after.target_critic)
    )
    assert_allclose(target, (old + new) / 2, atol=1e-6)
    assert np.linalg.norm(target, axis=-2).max() < 0.99

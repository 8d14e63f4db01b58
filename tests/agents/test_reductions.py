"""Cases that must come down to one another."""

import chex
import jax
import numpy as np
import pytest

import fnrl
from fnrl.algorithms.common.batch import network_inputs
from fnrl.core.trees import take
from fnrl.core.types import Features
from tests.agents.tools import KEY, algorithm_of, start
from tests.batches import ACTIONS, CHOICES, OBSERVATIONS, batch_for

pytestmark = pytest.mark.usefixtures("float64")
LEARNED = fnrl.AgentState._fields[:8]
MEMORY = {"memory_size": 5, "encoder": [4], "sequence_length": 7, "burn_in": 0, "previous_reward": True}


def assert_close(first, second):
    chex.assert_trees_all_close(first, second, rtol=1e-9, atol=1e-12)


def learned(state):
    return {name: getattr(state, name) for name in LEARNED if getattr(state, name) is not None}


@pytest.mark.parametrize(
    ("team_name", "name", "actions", "settings"),
    [
        ("maddpg", "ddpg", ACTIONS, {"memory": "gru", **MEMORY}),
        ("matd3", "td3", CHOICES, {"n_step": 2, "policy_delay": 1}),
        ("masac", "sac", ACTIONS, {}),
    ],
)
def test_a_team_of_one_equals_the_single_agent(team_name, name, actions, settings):
    solo = getattr(fnrl, name)(OBSERVATIONS, actions, hidden=[6], **settings)
    team = getattr(fnrl, team_name)({"a": OBSERVATIONS}, {"a": actions}, hidden=[6], **settings)
    state, batch = start(solo), batch_for(solo, OBSERVATIONS, actions, dtype=float)

    def as_team(state):
        return state._replace(normalizer=(None,), **{k: (take(v, None),) for k, v in learned(state).items()})

    noise = solo.draw_noise(KEY, batch)
    alone = jax.jit(solo.update)(state, batch, noise=noise)
    named = fnrl.Transition(*({"a": field} for field in batch[:6]))
    together = jax.jit(team.update)(as_team(state), named, noise=(take(noise, np.s_[..., None, :]),))
    assert_close(together, (as_team(alone[0]), alone[1]))


@pytest.mark.parametrize("memory", ["rnn", "gru", "lstm"])
def test_step_by_step_equals_unrolled(memory):
    settings = {"memory": memory, "hidden": [6], **MEMORY}
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, **settings)
    parts = algorithm_of("ddpg", OBSERVATIONS, ACTIONS, **settings).parts
    state, batch = start(agent), batch_for(agent, OBSERVATIONS, ACTIONS, dtype=float)
    ended = batch.terminated | batch.truncated

    def step(held, row):
        action, carry = agent.act(state, row[0], held[0], reward=held[1])
        return (agent.reset_carry(carry, row[2]), row[1] * ~row[2]), action

    stepped = jax.lax.scan(
        step, (agent.initial_carry(8), np.zeros(8)), (batch.observation, batch.reward, ended)
    )[1]
    inputs = network_inputs(
        parts.network,
        parts.windows,
        features=Features(batch.observation),
        next_features=Features(np.roll(batch.observation, -1, 0)),
        action=parts.actions.encode(stepped),
        reward=batch.reward,
        ended=ended,
        bootstrap_row=None,
    )
    now = parts.actions.decode(np.tanh(jax.jit(parts.actor.now)(state.actor, inputs)))
    following = parts.actions.decode(np.tanh(jax.jit(parts.actor.next)(state.actor, inputs)))
    assert_close(now, stepped)
    assert_close(following[:-1][~ended[:-1]], stepped[1:][~ended[:-1]])


def test_reordering_the_agents_reorders_the_result():
    spaces = dict.fromkeys("abc", OBSERVATIONS), dict.fromkeys("abc", ACTIONS)
    forward = fnrl.masac(*spaces, hidden=[6], other_actions="policy")
    backward = fnrl.masac(
        *(dict(reversed(own.items())) for own in spaces), hidden=[6], other_actions="policy"
    )
    inputs = np.concatenate(
        [np.arange(9).reshape(3, 3)[::-1].ravel(), 9 + np.arange(6).reshape(3, 2)[::-1].ravel()]
    )

    def reordered(state):
        state = jax.device_get(state)._replace(**take(jax.device_get(learned(state)), np.s_[::-1]))
        for critic in (state.critic[0], state.target_critic[0]):
            critic["hidden_0"]["kernel"] = critic["hidden_0"]["kernel"][:, :, inputs]
        return state

    state, batch = start(forward), batch_for(forward, *spaces, dtype=float, absences=True)
    noise = forward.draw_noise(KEY, batch)
    expected = reordered(jax.jit(forward.update)(state, batch, noise=noise)[0])
    found = jax.jit(backward.update)(reordered(state), batch, noise=take(noise, np.s_[:, ::-1]))[0]
    assert_close(found[:5], expected[:5])


def test_sharing_parameters_averages_the_agents_gradients():
    spaces = dict.fromkeys("ab", OBSERVATIONS), dict.fromkeys("ab", ACTIONS)
    shared = fnrl.maddpg(*spaces, hidden=[6], share_parameters=True, critic_lr=0)
    separate = fnrl.maddpg(*spaces, hidden=[6], critic_lr=0)
    state, batch = jax.device_get(start(shared)), batch_for(shared, *spaces, dtype=float)

    def copies(params):
        """A shared critic's inputs 6 and 7 say which agent it scores: for each copy, that is a bias."""
        twice = jax.tree.map(lambda x: np.stack([x, x]), params[0])
        kernel, bias = twice["hidden_0"]["kernel"], twice["hidden_0"]["bias"]
        if kernel.ndim == 4:
            twice["hidden_0"] = {
                "kernel": np.delete(kernel, [6, 7], 2),
                "bias": bias + kernel[[0, 1], :, [6, 7]],
            }
        return (twice,)

    roles = ("actor", "critic", "target_actor", "target_critic")
    apart = start(separate)._replace(**{role: copies(getattr(state, role)) for role in roles})
    ours, theirs = jax.jit(shared.update)(state, batch, KEY), jax.jit(separate.update)(apart, batch, KEY)
    assert_close(ours[0].actor_optimizer[0].mu[0], theirs[0].actor_optimizer[0].mu[0].mean(0))
    assert_close(ours[1]["critic_loss"], theirs[1]["critic_loss"])


def test_an_agent_that_is_absent_from_a_batch_gets_no_gradient_even_once_it_has_momentum():
    spaces = dict.fromkeys("ab", OBSERVATIONS), dict.fromkeys("ab", ACTIONS)
    agent = fnrl.masac(*spaces, hidden=[6])
    update = jax.jit(agent.update)
    batch = batch_for(agent, *spaces, dtype=float)
    before = jax.block_until_ready(update(start(agent), batch, KEY)[0])  # JAX reads the batch's own memory
    batch.valid["a"][:] = False
    after = update(before, batch, KEY)[0]
    for role in ("actor_optimizer", "critic_optimizer", "alpha_optimizer"):
        old, new = getattr(before, role)[0].mu[0], getattr(after, role)[0].mu[0]
        assert np.abs(old[0]).max() > 0
        assert_close(new[0], 0.9 * old[0])
        assert not np.allclose(new[1], 0.9 * old[1])

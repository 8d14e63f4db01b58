"""The seams between an algorithm and its parts, against answers worked out by hand."""

import dataclasses
import inspect
import math
import pydoc
import re
import typing
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import fnrl
from fnrl.agents import constructors
from fnrl.agents.layout import make_agent
from fnrl.agents.multi_agent.by_name import by_name
from fnrl.agents.multi_agent.team import TeamLayout
from fnrl.agents.single import SingleLayout
from fnrl.algorithms import discrete_sac, ppo, sac
from fnrl.algorithms.common.config import MultiAgentConfig
from fnrl.algorithms.common.distributional import TDError
from fnrl.algorithms.common.distributions import categorical, gumbel_softmax
from fnrl.algorithms.defaults import parse_settings
from fnrl.algorithms.registry import REGISTRY
from fnrl.core import losses
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.tasks import Solo, Team
from tests.agents.tools import KEY, start
from tests.batches import ACTIONS, CHOICES, MIXED_ACTIONS, OBSERVATIONS, TEAM_OBSERVATIONS, batch_for

SOLO = OBSERVATIONS, ACTIONS
TEAM = TEAM_OBSERVATIONS, MIXED_ACTIONS
MEMORY = {"memory": "gru", "memory_size": 3, "encoder": [3], "sequence_length": 3, "burn_in": 1}


def test_a_weight_scales_its_row_and_a_weight_of_zero_removes_it():
    values = jnp.array([1.0, 10, np.nan])
    assert losses.weighted_mean(values, jnp.array([0.5, 2, 0])) == (0.5 + 20) / 2
    assert losses.weighted_mean(values, jnp.zeros(3)) == 0


@pytest.mark.parametrize(
    ("make", "spaces", "settings"),
    [
        (fnrl.sac, SOLO, {}),
        (fnrl.td3, SOLO, MEMORY | {"n_step": 2}),
        (fnrl.masac, TEAM, {"share_parameters": True}),
    ],
    ids=["flat", "memory", "team"],
)
def test_an_importance_weight_of_two_counts_a_sample_twice_in_the_critics_loss(
    make, spaces, settings, float64
):
    agent = make(*spaces, hidden=[4], **settings)
    state = start(agent)
    batch = batch_for(agent, *spaces, 3, dtype=float)
    noise = agent.draw_noise(KEY, batch)
    update = jax.jit(lambda weight: agent.update(state, batch, noise=noise, weight=weight)[1])
    even, first_doubled, first_tripled = (update(np.array([w, 1.0, 1])) for w in (1, 2, 3))
    extra = first_doubled["critic_loss"] - even["critic_loss"]
    assert 0 < extra < even["critic_loss"]
    assert_allclose(first_tripled["critic_loss"] - even["critic_loss"], 2 * extra)
    assert even["td_error"].shape == (3,)
    assert_allclose(first_doubled["td_error"], even["td_error"])


def test_the_td_error_is_that_of_the_worst_critic():
    agent = fnrl.td3(*SOLO, hidden=[4], gamma=0)
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    metrics = jax.jit(agent.update)(state, batch, KEY, weight=np.ones(8))[1]
    errors = agent.q(state, batch.observation, batch.action) - batch.reward
    assert_allclose(metrics["td_error"], np.abs(errors).max(0), rtol=1e-5)
    with pytest.raises(fnrl.ConfigError, match=r"`weight` should have shape \(8,\)"):
        agent.update(state, batch, KEY, weight=np.ones((8, 1)))


@pytest.mark.parametrize("make", [categorical, gumbel_softmax])
def test_an_illegal_action_is_never_drawn_and_gives_no_nan(make):
    policy = make(DiscreteActions(CHOICES))
    noise = policy.noise(KEY, (500,))

    def everything(free):
        logits = jnp.where(np.array([True, False, True, False]), free, -jnp.inf)
        action, log_prob = policy.sample(logits, noise, {"gumbel_temperature": 1.0})
        value = discrete_sac.soft_value(jnp.array([1.0, 99, 3, 99]), jax.nn.log_softmax(logits), 1.0)
        terms = (policy.entropy(logits), value, policy.log_prob(logits, 1), log_prob.mean())
        return sum(terms) + policy.penalty(logits) + (action * np.arange(4)).mean(), (action, terms)

    gradient, (action, terms) = jax.grad(everything, has_aux=True)(jnp.zeros(4))
    assert_allclose(terms, [math.log(2), 2 + math.log(2), -math.log(2), -math.log(2)], rtol=1e-5)
    assert (action.sum(0) > 0).tolist() == [True, False, True, False]
    assert np.isfinite(gradient).all()


def test_another_td_error_needs_no_change_to_the_algorithm():
    config, network = parse_settings({"name": "sac", "gamma": 0}, {"hidden": [4]})

    def absolute_error(q, next_q, batch, entropy_bonus):
        return TDError(jnp.abs(q[..., 0] - batch.reward), q[..., 0], batch.reward)

    def with_absolute_errors(actions, shapes):
        update = partial(sac.update, critic_loss=partial(sac.critic_loss, td_error=absolute_error))
        return dataclasses.replace(sac.algorithm(config, network, actions, shapes), update=update)

    agent = make_agent(SingleLayout(Solo(*SOLO), with_absolute_errors))
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    errors = agent.q(state, batch.observation, batch.action) - batch.reward
    loss = jax.jit(agent.update)(state, batch, KEY)[1]["critic_loss"]
    assert_allclose(loss, np.abs(errors).mean(1).sum(), rtol=1e-5)


def team_of_ppo(spaces, **team):
    config, network = parse_settings(
        {"name": "ppo", "rollout_length": 4, "minibatch_size": 5}, {"hidden": [4]}
    )
    task = Team(*spaces)
    packed = make_agent(TeamLayout(task, MultiAgentConfig(**team), partial(ppo.algorithm, config, network)))
    return by_name(task, packed, reads_state=False)


def test_a_team_of_one_over_ppo_equals_ppo(float64):
    solo = fnrl.ppo(*SOLO, hidden=[4], rollout_length=4, minibatch_size=5)
    team = team_of_ppo(({"a": OBSERVATIONS}, {"a": ACTIONS}), share_parameters=True)
    state = start(solo)
    batch = batch_for(solo, *SOLO, 3, dtype=float)
    orders = solo.draw_noise(KEY, batch)
    learned = {
        name: (getattr(state, name),) for name in ("actor", "critic", "actor_optimizer", "critic_optimizer")
    }
    named = fnrl.Transition(*({"a": field} for field in batch[:6]))
    together = jax.jit(team.update)(start(team)._replace(**learned), named, noise=(orders[..., None],))
    alone = jax.jit(solo.update)(state, batch, noise=orders)
    chex.assert_trees_all_close((together[0].actor[0], together[1]), (alone[0].actor, alone[1]), atol=1e-12)


def test_a_team_over_ppo_gives_each_of_its_unequal_agents_a_central_value_function():
    agent = team_of_ppo(TEAM)
    state = start(agent)
    batch = batch_for(agent, *TEAM, 3)._replace(valid=None)
    after = jax.jit(agent.update)(state, batch, KEY)[0]
    assert [critic["hidden_0"]["kernel"].shape for critic in state.critic] == [(2, 17, 4), (1, 17, 4)]
    for before, moved in zip(state.actor, after.actor, strict=True):
        assert (before["head"]["kernel"] != moved["head"]["kernel"]).any((1, 2)).all()


def test_the_loss_terms_hold_the_step_on_which_the_n_step_sum_ends():
    seen = []
    agent = fnrl.ddpg(*SOLO, hidden=[], n_step=2, gamma=0.5, critic_loss=lambda t: seen.append(t) or t.loss)
    batch = batch_for(agent, *SOLO, 3)
    ends = {
        "terminated": np.array([[1, 0, 0], [0, 0, 0]], bool),
        "truncated": np.array([[0, 0, 0], [0, 1, 0]], bool),
    }
    agent.update(start(agent), batch._replace(**ends), KEY)
    terms = seen[0]
    assert_allclose(terms.reward, batch.reward[0] + 0.5 * batch.reward[1] * [0, 1, 1], rtol=1e-6)
    assert_allclose(terms.next_observation, batch.next_observation[[0, 1, 1], [0, 1, 2]])
    assert (terms.terminated.tolist(), terms.truncated.tolist()) == (
        [True, False, False],
        [False, True, False],
    )


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_schedule_ends_at_its_final_share_and_stays_there(schedule):
    settings = {"lr_schedule": schedule, "lr_schedule_updates": 4, "lr_final_fraction": 0.2}
    agent = fnrl.ddpg(*SOLO, hidden=[], optimizer=optax.sgd, critic_lr=1, **settings)
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    step = jax.jit(
        lambda count: agent.update(state._replace(updates=count), batch, KEY)[0].critic["head"]["bias"]
    )
    moves = np.ravel([step(count) - state.critic["head"]["bias"] for count in (0, 2, 4, 9)])
    assert_allclose(moves / moves[0], [1, 0.6, 0.2, 0.2], rtol=1e-4)


@pytest.mark.parametrize("name", sorted(REGISTRY.keys() - {"custom"}))
def test_help_shows_every_keyword_with_the_default_that_is_used(name):
    constructor = getattr(fnrl, name)
    config, network = parse_settings({"name": name}, {})
    used = {key: value for key, value in (dict(config) | dict(network)).items() if key != "name"}
    parameters = inspect.signature(constructor).parameters
    assert {key: parameters[key].default for key in used} == used
    shown = " ".join(pydoc.render_doc(constructor, renderer=pydoc.plaintext).split())
    assert re.search(rf"gamma: The discount[^:]* Default: {config.gamma}\.", shown)


@pytest.mark.parametrize("name", sorted(REGISTRY.keys() - {"custom"}))
def test_editors_list_the_keywords_that_a_constructor_takes(name):
    (typed,) = re.findall(
        rf'^{name} = _constructor\("{name}", (\w+)\)', inspect.getsource(constructors), re.M
    )
    (keywords,) = typing.get_args(typing.get_type_hints(getattr(constructors, typed))["settings"])
    _, _, *taken = inspect.signature(getattr(fnrl, name)).parameters
    assert set(keywords.__annotations__) == set(taken)


@pytest.mark.parametrize("name", ["xqc", "mappo"])
def test_orthogonal_weights_make_no_batched_lapack_call_which_can_block_a_cpus_threads(name):
    box = Box(-1, 1, (3,))
    spaces = (box, box) if name == "xqc" else ({"a": box, "b": box},) * 2
    settings = {} if name == "xqc" else {"share_parameters": False}
    agent = getattr(fnrl, name)(*spaces, hidden=[8], **settings)
    text = jax.jit(jax.vmap(agent.init)).lower(jax.random.split(jax.random.key(0), 3)).as_text()
    factorised = re.findall(r"geqrf.*: \(tensor<([\dx]+)xf32>", text)
    assert factorised
    assert all(shape.count("x") == 1 for shape in factorised)

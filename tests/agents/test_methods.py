"""The named methods' defaults, and the parts that need no file of their own."""

import math

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import fnrl
from fnrl.algorithms.common.distributions import soft_clamp
from fnrl.algorithms.common.optimizer import lr_factor
from fnrl.algorithms.defaults import parse_settings
from fnrl.algorithms.methods import METHODS
from fnrl.config.sources import load_config
from fnrl.networks.cpu_layers import kept_units
from tests.agents.tools import KEY, repeat_updates, start
from tests.batches import ACTIONS, CHOICES, OBSERVATIONS, batch_for

SOLO = (OBSERVATIONS, ACTIONS)


def config_of(name, **overrides):
    return load_config({"env": {"id": "Pendulum-v1"}, "agent": {"name": name}}, overrides)


@pytest.mark.parametrize("name", METHODS)
def test_a_saved_config_gives_the_same_method_back(name):
    config = config_of(name, replay={"data": "demonstrations"})
    assert load_config(config.stored()) == config


def test_hidden_shrinks_a_methods_critics_too_unless_they_are_sized():
    def critics(**overrides):
        return config_of("crossq", **overrides).network.for_critic().hidden

    assert critics() == (2048, 2048)
    assert critics(network={"hidden": [8]}) == (8,)
    assert critics(network={"hidden": [8], "critic_hidden": [9]}) == (9,)


@pytest.mark.parametrize("name", ["noise", "atoms", "return_bound", "target_entropy_per_dimension"])
def test_a_users_own_number_may_have_the_name_of_a_setting_that_came_later(name):
    def one_update(**extra):
        agent = fnrl.sac(*SOLO, hidden=[], extra=extra)
        state = jax.eval_shape(agent.init, KEY)
        assert extra.keys() <= state.hyper.keys()
        return str(jax.make_jaxpr(agent.update)(state, batch_for(agent, *SOLO), KEY))

    assert one_update(**{name: 3}) == one_update(**{name + "_": 3})


def test_a_method_sets_the_loop_unless_the_user_does():
    assert config_of("droq").train.updates_per_step == 20
    assert config_of("droq", train={"updates_per_step": 3}).train.updates_per_step == 3
    many = config_of("fasttd3", **{"env.count": 128})
    assert (many.train.updates_per_step * 128, many.train.warmup) == (2, 1280)


@pytest.mark.parametrize(
    ("name", "updates", "critic", "actor"),
    [("xqc", 2_000_000, 3e-5, 2.1e-4), ("flashsac", 10**6, 1.5e-4, 2.25e-4)],
)
def test_a_delayed_actors_schedule_moves_only_with_its_own_steps(name, updates, critic, actor):
    config, _ = parse_settings({"name": name}, {})
    hyper = {"lr_final_fraction": np.float32(config.lr_final_fraction)}
    rates = [
        3e-4 * lr_factor(config, role, hyper, np.int32(updates)) for role in ("critic", "actor", "alpha")
    ]
    assert_allclose(rates, [critic, actor, actor], rtol=1e-4)


def test_the_soft_log_std_spans_its_range():
    assert_allclose(
        soft_clamp(np.float32([-99, 0, math.atanh(0.5), 99]), -10, 2), [-10, -4, -1, 2], atol=1e-5
    )


@pytest.mark.parametrize(("name", "target"), [("simba", -1), ("flashsac", -0.9564)])
def test_the_low_temperatures_loss_is_alpha_times_the_entropys_excess(name, target):
    agent = getattr(fnrl, name)(*SOLO, hidden=[2], policy_delay=1)
    _, metrics = repeat_updates(agent, start(agent), batch_for(agent, *SOLO), 1)
    assert_allclose(metrics["alpha_loss"], 0.01 * (metrics["entropy"] - target), atol=1e-6)


@pytest.mark.parametrize("rate", [0.01, 0.5])
def test_dropout_has_its_rate_and_is_independent_over_keys_rows_and_units(rate):
    dropped = ~np.asarray(jax.vmap(lambda key: kept_units(key, (64, 64), rate))(jax.random.split(KEY, 256)))
    assert dropped.mean() == pytest.approx(rate, rel=0.03)
    for axis in range(3):
        lines = np.moveaxis(dropped, axis, 0).reshape(dropped.shape[axis], -1)
        correlations = np.corrcoef(lines)[np.triu_indices(len(lines), 1)]
        assert correlations.std() == pytest.approx(lines.shape[1] ** -0.5, rel=0.05)
        assert abs(correlations.mean()) < 1e-3


def test_each_critic_has_its_own_dropout_in_the_target_and_in_the_actors_loss():
    def spread(terms):
        return terms.loss, {"spread": abs(terms.q[0] - terms.q[1]).mean()}

    hooks = {"actor_loss": spread, "critic_loss": lambda terms: (terms.loss, {"target": terms.target.mean()})}
    agent = fnrl.droq(*SOLO, hidden=[16], critic_dropout=0.5, policy_delay=1, critic_lr=0, **hooks)
    state, batch = start(agent), batch_for(agent, *SOLO)
    state = state._replace(critic=jax.tree.map(lambda each: each[np.array([0, 0])], state.critic))
    noise, update = agent.draw_noise(KEY, batch), jax.jit(agent.update)
    first, second = (update(state, batch, noise=noise._replace(key=jax.random.key(n)))[1] for n in (1, 2))
    assert first["actor_spread"] > 0.01
    assert first["critic_target"] != second["critic_target"]


def test_fasttd3s_actor_starts_near_zero_and_has_no_target():
    state = start(fnrl.fasttd3(OBSERVATIONS, Box(-1, 1, (20,)), hidden=[100], atoms=3))
    assert state.actor["head"]["kernel"].std() == pytest.approx(0.01, rel=0.1)
    assert not state.actor["head"]["bias"].any()
    assert state.target_actor is None


@pytest.mark.parametrize("head", ["quantile", "categorical"])
def test_a_distributional_critic_learns_each_discrete_actions_reward(head):
    settings = {"critic_head": head, "gamma": 0, "critic_lr": 0.03}
    settings |= {"quantiles": 3} if head == "quantile" else {"atoms": 11}
    agent = fnrl.sac(OBSERVATIONS, CHOICES, hidden=[8], **settings)
    batch = batch_for(agent, OBSERVATIONS, CHOICES, 64)
    batch = batch._replace(reward=batch.action.astype(np.float32))
    state, _ = repeat_updates(agent, start(agent), batch, 400)
    assert_allclose(agent.q(state, batch.observation, batch.action).mean(0), batch.reward, atol=0.2)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (fnrl.ppo, {"torso": "batch_norm"}, "ppo does not support a `network.torso` with batch norm"),
        (fnrl.ppo, {"critic_head": "quantile"}, "does not apply to ppo"),
        (fnrl.crossq, {"critic_dropout": 0.1}, "needs the `mlp` torso"),
        (fnrl.simba, {"layer_norm": True}, "has norms of its own"),
        (fnrl.xqc, {"critic": "tests.own_code:linen"}, "does not apply to your own `network.critic`"),
        (fnrl.xqc, {"action_layer": 1}, "at most 0"),
        (fnrl.tqc, {"target_q": "mean"}, "pools its critics"),
        (fnrl.tqc, {"quantiles": 2}, "should be below `agent.quantiles`"),
        (fnrl.sac, {"target_q": "subset", "subset_size": 3}, "at most `agent.critics`"),
        (fnrl.sac, {"noise": "ou"}, "use `held` or `pink`"),
        (fnrl.fasttd3, {"noise": "ou"}, "one sigma for all copies"),
        (fnrl.fasttd3, {"value_max": -300}, "should be below `agent.value_max`"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_by_name(make, settings, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        make(*SOLO, **settings)


def test_init_refuses_a_number_that_no_update_would_read():
    with pytest.raises(fnrl.ConfigError, match="`target_kl` is not a numeric setting in use"):
        fnrl.ppo(OBSERVATIONS, ACTIONS).init(KEY, target_kl=0.01)


def test_a_shared_encoder_needs_convolutions():
    with pytest.raises(fnrl.ConfigError, match="nothing to share"):
        fnrl.drqv2(OBSERVATIONS, ACTIONS, conv_channels=[])


@pytest.mark.parametrize(
    ("sees_images", "settings", "is_shared"),
    [
        (True, {}, True),
        (True, {"value_weight": 1.0}, True),
        (True, {"shared_encoder": False}, False),
        (True, {"actor_loss": lambda terms: terms.loss}, False),
        (False, {}, False),
    ],
)
def test_ppo_shares_an_encoder_by_default_where_it_can(sees_images, settings, is_shared):
    agent = fnrl.ppo(Box(0, 255, (16, 16, 3), np.uint8) if sees_images else OBSERVATIONS, ACTIONS, **settings)
    assert ("shared_encoder" in jax.eval_shape(agent.init, KEY).auxiliary) == is_shared

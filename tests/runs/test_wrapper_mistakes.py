"""What a wrapper's author is told before anything compiles."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest

import fnrl
from fnrl import testing
from fnrl.config.sources import load_config
from fnrl.runs.plan import Plan
from tests.batches import ACTIONS, OBSERVATIONS
from tests.running import tiny

TOLL = {"factory": "tests.own_methods:Toll"}


def replacing(**makers):
    return lambda make, *spaces: replace(
        inner := make(*spaces), **{name: maker(inner) for name, maker in makers.items()}
    )


def updating(change):
    return replacing(
        update=lambda inner: lambda state, batch, key: change(*inner.update(state, batch, key), batch)
    )


def carrying(name, start):
    def extended(inner):
        return lambda *batch, **options: inner.initial_carry(*batch) | {name: jnp.full(batch, start)}

    return replacing(initial_carry=extended)


def splitting(inner):
    return lambda state, seen, carry, key, **_: inner.act(state, seen, carry, jax.random.split(key)[0])


def storing(inner):
    def act(state, seen, *more, **options):
        return *inner.act(state, seen, *more, **options), {"born": jnp.full(seen.shape[:-1], state.updates)}

    return act


def reading(name):
    return lambda inner: (
        lambda state, batch, key: inner.update(
            state, batch._replace(reward=batch.reward + batch.info[name]), key
        )
    )


def needs_a_key(*arguments):
    return replacing(act=splitting)(*arguments)


def misspells(*arguments):
    return replacing(act=storing, update=reading("borne"))(*arguments)


def flattens(*arguments):
    return replacing(act=lambda inner: lambda state, seen, carry, *_, **__: (seen[..., 0], carry))(*arguments)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (lambda make, *spaces: make(*spaces).update, "should return a fnrl.Agent"),
        (lambda make: make, "calling `agent.wrapper`"),
        (updating(lambda state, metrics, batch: state), "its state and a dict of metrics"),
        (updating(lambda state, metrics, batch: (state, {"r": batch.reward})), r"`r` .* has shape \(4,\)"),
        (updating(lambda state, metrics, batch: (state, {"r": "high"})), "`r` .* is a str"),
        (updating(lambda state, metrics, batch: (state, {"r": batch.info["cost"]})), r"env\.keep_info"),
        (
            updating(lambda state, metrics, batch: (state.with_auxiliary({"x": batch.reward}), {})),
            "auxiliary.x",
        ),
        (replacing(act=storing), "top level"),
        (flattens, "should give an action of shape"),
        (carrying("left", 5), "`left` .* does not start at zero"),
        (carrying("noise", 0), "`noise` is the inner agent's"),
        (needs_a_key, "with `None` for the key"),
        (misspells, r"`env.keep_info` and `act`: \['born'\]"),
    ],
)
def test_a_wrappers_mistake_is_named_before_anything_compiles(wrapper, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        Plan(load_config(tiny(TOLL), {"agent.wrapper": wrapper}))


def test_the_contract_gives_an_update_what_act_stored():
    wrapper = replacing(act=storing, update=reading("born"))
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, hidden=[4], n_step=2, wrapper=wrapper)
    assert testing.check_agent(agent, OBSERVATIONS, ACTIONS)[1].updates == 2

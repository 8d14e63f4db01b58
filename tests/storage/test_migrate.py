"""A later fnrl is played by patching this one. The stored runs must go on as if nothing had been added."""

import dataclasses
from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest

import fnrl
from fnrl.algorithms.registry import REGISTRY
from fnrl.core.trees import named_leaves
from fnrl.runs import plan
from fnrl.settings.base import TRACED
from fnrl.storage.checkpoints import Checkpoint, Checkpoints
from fnrl.storage.migrations import absent
from fnrl.training import iteration
from tests.marks import slow_unless
from tests.running import rows, saved, tiny, train
from tests.stored_runs import (
    FIXTURES,
    assert_acts_as_stored,
    assert_every_array_arrives,
    assert_training_goes_on,
    copy_of,
)


def add_a_traced_setting(patch):
    for name, entry in list(REGISTRY.items()):
        kind = entry.config
        later = pydantic.create_model(kind.__name__, __base__=kind, added=(Annotated[float, TRACED], 0.25))
        patch.setitem(REGISTRY, name, dataclasses.replace(entry, config=later))


def add_a_metric(patch):
    """It sorts before the others, so it shifts every stored sum. Its value is the new setting's."""
    build = plan.build_agent

    def build_later(*arguments):
        agent = build(*arguments)

        def update(state, batch, key):
            state, metrics = agent.update(state, batch, key)
            return state, metrics | {"a_new_metric": state.hyper["added"]}

        return replace(agent, update=update)

    patch.setattr(plan, "build_agent", build_later)


def add_everything(patch):
    add_a_traced_setting(patch)
    add_a_metric(patch)


@pytest.mark.parametrize(
    "name",
    slow_unless(["two-seeds", "ppo", "team"], ["two-seeds", "ppo", "team", "recurrent", "custom-network"]),
)
def test_a_new_setting_and_metric_leave_a_stored_run_as_it_was(name, monkeypatch):
    add_everything(monkeypatch)
    assert_acts_as_stored(f"format-1/{name}")
    assert fnrl.load_agent(FIXTURES / name, trust=True)[1].hyper["added"] == 0.25

    folder = copy_of(name)
    if name != "custom-network":  # beside a user's own metric, a new one makes format 1's sums ambiguous
        assert_every_array_arrives(folder)
    assert_training_goes_on(folder)
    state = saved(folder)
    assert (state["agent.hyper.added"] == 0.25).all()
    # A row whose sum missed some updates would show less than 0.25.
    assert {row["a_new_metric"] for row in rows(folder) if "a_new_metric" in row} == {0.25}


def test_a_checkpoint_of_today_gains_a_metric_without_a_wrong_mean(monkeypatch):
    config = tiny(env={"factory": "tests.toy_envs:Walk", "kwargs": {"trouble": "SIGINT", "at": 30}})
    with pytest.raises(KeyboardInterrupt):
        train(config)
    open("mended", "w").close()
    add_everything(monkeypatch)
    train(config)
    train(config, out="unbroken")
    expected = rows("unbroken")
    for row in expected[:2]:
        del row["a_new_metric"]
    assert rows("run") == expected


def test_init_from_takes_a_stored_run_after_additions(monkeypatch):
    add_everything(monkeypatch)
    source = FIXTURES / "feed-forward"
    train(
        source / "config.yaml",
        {"train.init_from": str(source), "train.steps": 1, "eval.episodes": 0},
        trust=True,
    )
    name = "agent.critic.head.kernel"
    np.testing.assert_array_equal(saved("run")[name], saved(source)[name])


class LaterState(NamedTuple):
    actor: Any
    hyper: Any
    statistics: Any


def test_a_new_field_takes_its_initial_value_even_in_a_wrapper_and_a_lost_one_is_an_error(monkeypatch):
    monkeypatch.setattr(absent, "AgentState", LaterState)

    def initial():
        return {
            "inner": LaterState(jnp.zeros(2), {"added": jnp.float32(3)}, jnp.ones(4)),
            "mine": jnp.zeros(1),
        }

    stored = {"inner.actor": np.float32([5, 6]), "mine": np.float32([7])}
    state = absent.agent_state(jax.eval_shape(initial), stored, initial, "the file")
    assert {name: leaf.tolist() for name, leaf in named_leaves(state).items()} == {
        "inner.actor": [5, 6],
        "inner.hyper.added": 3,
        "inner.statistics": [1, 1, 1, 1],
        "mine": [7],
    }
    for lost in stored:
        rest = {name: array for name, array in stored.items() if name != lost}
        with pytest.raises(fnrl.ConfigError, match=f"no array `{lost}`"):
            absent.agent_state(jax.eval_shape(initial), rest, initial, "the file")


def test_a_new_field_of_the_runs_state_starts_at_zero_and_a_lost_one_is_an_error():
    checkpoint: Checkpoint = Checkpoints(FIXTURES / "two-seeds").newest()
    arrays = checkpoint.arrays(lambda name: not name.startswith(("agent.", "replay.")))
    later = iteration.RunState._make([None] * len(iteration.RunState._fields))._replace(
        seed=np.zeros((2, 2)), env={"present": arrays["env.present"], "added": np.ones((2, 3))}
    )
    logged = SimpleNamespace(metric_names=[], info_keys=[], shards=1)
    state = absent.run_state(later, arrays, checkpoint.progress, logged, "the file")
    assert state.env["added"].tolist() == [[0, 0, 0]] * 2
    del arrays["env.present"]
    with pytest.raises(fnrl.ConfigError, match=r"no array `env\.present`"):
        absent.run_state(later, arrays, checkpoint.progress, logged, "the file")

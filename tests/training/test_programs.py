"""Properties of the compiled programs."""

import re
from unittest import mock

import chex
import jax
import numpy as np
import pytest

from fnrl.config.sources import load_config
from fnrl.core.trees import take
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
from tests.marks import slow_unless
from tests.running import tiny

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1"}
SPREAD = {"suite": "builtin", "id": "simple_spread-v4"}


def driver_for(config, overrides=None):
    config = load_config(config, overrides)
    return Plan(config).make_driver([RunSpec(seed, config.agent.numbers()) for seed in config.run_seeds])


def lowered(driver):
    return [function.lower(*shapes) for function, shapes in driver.programs]


def advance(driver, iterations):
    driver.compile(fresh=True)
    driver.start()
    while driver.done < iterations:
        driver.run(iterations, 1, lambda: False)
    return driver.read(lambda state: state)


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("suite", ["gymnasium", "builtin"])
def test_replay_is_updated_in_place(suite, seeds):
    driver = driver_for(tiny(PENDULUM | {"suite": suite}, "td3", seeds=seeds), {"replay.capacity": 999_983})
    driver.compile(fresh=False)
    for program in [driver._chunk] if suite == "builtin" else [driver._interact.call, driver._learn.call]:
        assert program.memory_analysis().temp_size_in_bytes < 999_983
        assert not [line for line in program.as_text().splitlines() if "999983" in line and " copy(" in line]


PARTS = {
    "PER and frames": {"replay.priority": "per", "env.frame_stack": 2, "agent.n_step": 2},
    "LAP and hindsight": {"replay.priority": "lap", "replay.hindsight": "future"},
}


@pytest.mark.parametrize("seeds", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("host", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("parts", slow_unless(["PER and frames"], PARTS))
def test_so_are_its_parts(parts, host, seeds):
    env = {"factory": "tests.goal_envs:Point"} if host else {"suite": "builtin", "id": "Reach-v0"}
    driver = driver_for(tiny(env, seeds=seeds), PARTS[parts] | {"replay.capacity": 999_983})
    driver.compile(fresh=False)
    assert 0 < driver.scratch_bytes < 999_983


def test_the_program_does_not_grow_with_the_update_count():
    texts = [
        lowered(driver_for(tiny(PENDULUM), {"train.updates_per_step": n}))[0].as_text() for n in (1, 1000)
    ]
    assert texts[0] == texts[1]


def test_a_delayed_actor_is_really_skipped_with_many_seeds():
    text = lowered(driver_for(tiny("Walk", "td3", seeds=2)))[1].as_text()
    assert text.count("stablehlo.case") + text.count("stablehlo.if") == 2


@pytest.mark.parametrize(
    "config",
    [
        tiny(PENDULUM, "sac", network={"memory": "lstm"}),
        tiny(PENDULUM, "ppo", seeds=2),
        tiny(SPREAD, "matd3"),
        tiny("Picture", "ddpg"),
    ],
    ids=["recurrent", "ppo", "team", "host"],
)
def test_programs_lower_for_cuda_and_tpu_and_hold_no_callback(config, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # so that an accelerator's forms are traced
    for function, shapes in driver_for(config).programs:
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(*shapes)
        assert exported.platforms == ("cuda", "tpu")
        assert "_callback" not in str(function.trace(*shapes).jaxpr)


@pytest.mark.parametrize(
    "config",
    [
        tiny(PENDULUM, "sac", network={"memory": "lstm"}),
        tiny(PENDULUM, "ppo"),
        tiny(SPREAD, "matd3"),
        tiny("Picture", "ddpg"),
    ],
    ids=["recurrent", "ppo", "team", "pictures"],
)
def test_programs_for_a_tpu_hold_no_scatter_no_64_bit_number_and_no_picture_by_colour(config, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    driver = driver_for(config)
    for function, shapes in driver.programs:
        text = function.trace(*shapes).lower(lowering_platforms=("tpu",)).as_text()
        assert "stablehlo.scatter" not in text
        # JAX's generator counts in `ui64`, whatever the program.
        assert not re.search(r"tensor<(\d+x)*[fi]64>", re.sub(r"dense<.*?> : tensor<\S*>", "", text))
    if not driver.iteration.on_policy:
        assert {leaf.ndim for leaf in jax.tree.leaves(driver.shapes.replay.rows)} == {
            4
        }  # run, env, time, row


@pytest.mark.usefixtures("float64")
def test_the_forms_for_an_accelerator_train_as_the_cpus_do():
    config = tiny("Walk", "sac", network={"hidden": [32, 32]})
    here = advance(driver_for(config), 30)
    with mock.patch("jax.default_backend", return_value="tpu"):
        driver = driver_for(config)
        assert "optimization_barrier" not in lowered(driver)[1].as_text()
        there = advance(driver, 30)
    chex.assert_trees_all_close(here.agent, there.agent, rtol=1e-9, atol=1e-12)


def test_four_updates_in_one_call_equal_four_single_updates():
    driver = driver_for(tiny(PENDULUM, {"name": "td3", "policy_delay": 3}))
    with jax.transfer_guard("disallow"):
        state = take(advance(driver, 10), 0)
    learn = jax.jit(driver.iteration.learn)
    single = state
    for _ in range(4):
        single = learn(single, 1)
    chex.assert_trees_all_equal(learn(state, 4), single)
    assert (single.agent.critic_optimizer.count, single.agent.actor_optimizer.count) == (4, 1)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "env", [pytest.param("Walk", marks=pytest.mark.slow), PENDULUM], ids=["host", "scan"]
)
def test_a_seed_among_others_equals_that_seed_alone(env):
    together = advance(driver_for(tiny(env, "sac", seed=3, seeds=3)), 110)
    alone = advance(driver_for(tiny(env, "sac", seed=4)), 110)
    assert together.updates[1] == 100
    chex.assert_trees_all_close(take(together.agent, 1), take(alone.agent, 0), rtol=1e-9, atol=1e-12)
    assert not np.allclose(*together.agent.actor["head"]["kernel"][:2])

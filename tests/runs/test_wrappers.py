"""`agent.wrapper`, resets, and a cell or a whole algorithm of one's own."""

import subprocess
import sys
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Discrete

import fnrl
from examples import curiosity, encoder, lagrangian, resets
from fnrl import testing
from fnrl.algorithms.methods import METHODS
from fnrl.algorithms.registry import FAMILIES, REGISTRY
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.interop import fnrl_policy
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
from tests import own_methods
from tests.batches import ACTIONS, CHOICES, OBSERVATIONS, batch_for
from tests.marks import slow_unless
from tests.running import ROOT, assert_same_state, rows, saved, tiny, train

KEY = jax.random.key(0)
TOLL = {"factory": "tests.own_methods:Toll"}
CHOOSING = TOLL | {"kwargs": {"discrete": True}}
JAX_TOLL = {"suite": "jax", "factory": "tests.own_methods:JaxToll"}
TEAM = {"suite": "jax", "factory": "tests.own_methods:TeamToll"}
PPO = {"name": "ppo", "rollout_length": 10, "epochs": 1}
BASELINES = {
    "sac": tiny(TOLL, "sac"),
    "td3 with priorities": tiny(JAX_TOLL, {"name": "td3", "n_step": 2}, replay={"priority": "per"}),
    "recurrent ppo": tiny(TOLL, PPO | {"sequence_length": 5}, network={"memory": "gru", "memory_size": 3}),
    "dqn": tiny(CHOOSING, "dqn"),
}


@pytest.mark.parametrize("name", slow_unless(["td3 with priorities"], list(BASELINES)))
def test_the_lagrangian_runs_over_it_with_two_seeds_and_resumes_exactly(name):
    config = BASELINES[name] | {"seeds": 2}
    constrained = {
        "agent.wrapper": "examples.lagrangian:lagrangian",
        "agent.kwargs.limit": 1,
        "env.keep_info": "cost",
    }
    train(config, constrained, out="whole")
    train(config, constrained | {"train.steps": 40})
    train(config, constrained)
    assert_same_state("whole", "run")
    assert (saved("run")["agent.auxiliary.multiplier"] > 0.1).all()
    assert fnrl.load_policy("run", trust=False).params.auxiliary == {}  # its policy needs none of its code
    assert (
        fnrl.load_agent("run", seed=1)[1].auxiliary["multiplier"]
        == saved("run")["agent.auxiliary.multiplier"][1]
    )


def plan_of(name, wrapper):
    entry = REGISTRY[name]
    env = TEAM if entry.each_agent else {"factory": "tests.goal_envs:Film"} if name == "drqv2" else TOLL
    if entry.acts_with == "critic":
        env = (
            {"suite": "gymnasium", "factory": "tests.runs.test_value_methods:Pair"}
            if env is TEAM
            else CHOOSING
        )
    config = {"env": env, "agent": {"name": name, "wrapper": wrapper}, "network": {"hidden": [4]}}
    if name == "drqv2":
        config["network"]["conv_channels"] = [2]
    if name == "custom":
        config = {"env": env, "agent": {"factory": "fnrl:ddpg", "wrapper": wrapper}}
    sizes = (
        {}
        if entry.reads == "rollouts"
        else {"replay": {"capacity": 50, "batch_size": 2}, "train.offline_updates": 0}
    )
    return Plan(load_config(config, sizes | {"train.steps": 10}))


@pytest.mark.parametrize("name", slow_unless(["sac", "mappo", "custom"], [*FAMILIES, *METHODS]))
def test_a_wrapper_that_changes_nothing_leaves_the_same_programs(name):
    def programs(wrapper):
        plan = plan_of(name, wrapper)
        driver = plan.make_driver([RunSpec(0, plan.config.agent.numbers())])
        return [function.lower(*shapes).as_text() for function, shapes in driver.programs]

    assert programs("tests.own_methods:unchanged") == programs(None)


@pytest.mark.parametrize("name", slow_unless(["leaving agents"], ["leaving agents", "state", *BASELINES]))
def test_a_wrapper_that_forwards_every_call_leaves_the_same_arrays(name):
    spread = {"suite": "builtin", "id": "simple_spread-v4"}
    config = {
        "leaving agents": tiny(
            "ComingAndGoing", {"name": "maddpg", "normalize_observations": True, "noise": "ou"}
        ),
        "state": tiny(spread, PPO | {"name": "mappo", "critic_input": "state"}),
        **BASELINES,
    }[name]
    train(config, out="plain")
    train(config, {"agent.wrapper": own_methods.forwarding})
    chex.assert_trees_all_close(saved("plain"), saved("run"), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("differs", "most"), [(False, 8), (True, 200)])
def test_a_rare_branch_stays_rare_and_seeds_that_count_differently_are_still_right(differs, most):
    calls = []

    def wrapper(make, *spaces):
        inner = make(*spaces)

        def update(state, batch, key):
            jax.lax.cond(
                state.updates % 20 == 0, lambda: jax.debug.callback(lambda: calls.append(1)), lambda: None
            )
            state, metrics = inner.update(state, batch, key)
            return state._replace(
                updates=state.updates + jax.random.bernoulli(key) if differs else state.updates
            ), metrics

        return replace(inner, update=update)

    train(tiny(JAX_TOLL, seeds=2, eval={"episodes": 0}), {"agent.wrapper": wrapper})
    jax.effects_barrier()
    assert 0 < len(calls) <= most
    assert len(set(saved("run")["agent.updates"])) == 1 + differs


def test_a_policy_holds_what_the_wrappers_act_reads_and_exports():
    train(tiny(TOLL), {"agent.wrapper": "tests.own_methods:best_of_two"})
    with pytest.raises(fnrl.ConfigError, match="best_of_two"):
        fnrl.load_policy("run", trust=False)
    agent, state = fnrl.load_agent("run")
    fnrl.export("run", "numpy", "policy.safetensors")
    seen = np.float32([3])
    wanted, _ = agent.act(state, seen, {})
    np.testing.assert_allclose(fnrl_policy.Policy("policy.safetensors").act(seen, {})[0], wanted, atol=1e-5)
    assert fnrl.load_policy("run").params.critic_optimizer is None


@pytest.mark.parametrize(
    ("wrapper", "kwargs"),
    [
        (lagrangian.lagrangian, {}),
        (curiosity.curious, {}),
        (resets.resetting, {"every": 1, "kept": 0.5}),
        (encoder.encoded, {}),
    ],
    ids=["lagrangian", "curiosity", "resets", "encoder"],
)
def test_an_example_is_short_and_keeps_the_contract(wrapper, kwargs):
    assert len((ROOT / f"{wrapper.__module__.replace('.', '/')}.py").read_text().splitlines()) <= 50
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, hidden=[4], wrapper=wrapper, kwargs=kwargs)
    first, learnt = testing.check_agent(agent, OBSERVATIONS, ACTIONS, info={"cost": np.float32(1)})
    for name in first.auxiliary.keys() - {"random"}:
        with pytest.raises(AssertionError):
            chex.assert_trees_all_equal(first.auxiliary[name], learnt.auxiliary[name])


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_an_examples_config_trains_and_starts_another_run(path):
    short = {"train.steps": 30, "train.warmup": 10, "eval.episodes": 1}
    train(path, short, out="first")
    train(path, short | {"train.init_from": "first", "train.steps": 5, "seed": 1})
    ours, theirs = saved("run"), saved("first")
    for name in ours:
        if (
            name.startswith(("agent.critic.", "agent.auxiliary."))
            and "optimizer" not in name
            and ours[name].ndim > 1
        ):
            np.testing.assert_array_equal(ours[name], theirs[name], name)


def test_a_reset_renews_the_chosen_networks_and_keeps_the_hyperparameters_and_the_count():
    agent = fnrl.sac(OBSERVATIONS, ACTIONS, hidden=[4], reset_every=2, reset_networks=["critic"])
    batch, update = batch_for(agent, OBSERVATIONS, ACTIONS), jax.jit(agent.update)
    states = [jax.jit(lambda key: agent.init(key, actor_lr=0.0))(KEY)]
    for number in range(3):
        states.append(update(states[-1], batch, jax.random.key(number))[0])
    assert [int(state.critic_optimizer.count) for state in states] == [0, 1, 2, 1]
    assert (states[3].updates, states[3].actor_optimizer.count, states[3].hyper["actor_lr"]) == (3, 3, 0)
    assert (
        abs(states[3].target_critic["head"]["kernel"] - states[2].target_critic["head"]["kernel"]).max()
        > 0.01
    )
    chex.assert_trees_all_equal(states[3].actor, states[0].actor)
    with pytest.raises(fnrl.ConfigError, match="cannot reset `critics`: this agent has actor, critic, alpha"):
        jax.eval_shape(lambda: fnrl.reset(agent, states[0], KEY, "critics"))
    with pytest.raises(fnrl.ConfigError, match="would end with a reset"):
        Plan(load_config(tiny(TOLL, PPO | {"reset_every": 4})))


def test_a_cell_of_ones_own_starts_from_its_own_state_and_learns_what_it_acts_on():
    settings = {
        "memory": own_methods.Leaky,
        "memory_size": 3,
        "encoder": [],
        "hidden": [],
        "previous_action": False,
    }
    agent = fnrl.ppo(OBSERVATIONS, CHOICES, rollout_length=4, epochs=1, minibatch_size=99, **settings)
    state, _ = testing.check_agent(agent, OBSERVATIONS, CHOICES)
    seen, (layer,) = np.float32([1, 2, 3]), state.actor["cell"].values()
    _, carry = agent.act(state, seen, agent.initial_carry())
    wanted = (1 + np.tanh(seen @ layer["Dense_0"]["kernel"] + layer["Dense_0"]["bias"])) / 2
    np.testing.assert_allclose(carry["memory"][:3], wanted, rtol=1e-5)


@pytest.mark.slow
def test_a_flax_cell_trains_resumes_and_exports():
    config = tiny(
        TOLL,
        {"name": "sac", "sequence_length": 2},
        network={"memory": "flax.linen:LSTMCell", "memory_size": 3},
    )
    train(config, out="whole")
    train(config, {"train.steps": 40})
    train(config)
    assert_same_state("whole", "run")
    assert fnrl.export("run", "onnx", "policy.onnx")
    with pytest.raises(fnrl.ConfigError, match="LSTMCell"):
        fnrl.load_policy("run", trust=False)


BANDIT = tiny(CHOOSING, {"name": "tests.own_methods:bandit", "greed": 2})


def test_an_algorithm_of_ones_own_has_its_own_keys_and_sweeps_in_one_program(caplog):
    caplog.set_level("INFO", "fnrl")
    slow, fast = fnrl.sweep(BANDIT, {"agent.rate": [0.0, 0.01]}, out="sweep", progress=False)
    assert "2 point(s) in one program" in caplog.text
    assert rows(fast.out)[-1]["loss"] < rows(slow.out)[-1]["loss"] / 2
    assert yaml.safe_load((fast.out / "config.yaml").read_text())["agent"]["greed"] == 2
    assert fnrl.evaluate(fast.out)["return"] == own_methods.LENGTH
    for key, message in (
        ("agent.gread", "Did you mean `agent.greed`"),
        ("network.layer_norm", "network_keys"),
    ):
        with pytest.raises(fnrl.ConfigError, match=message):
            train(BANDIT, {key: True})
    testing.check_agent(own_methods.bandit(OBSERVATIONS, Discrete(3), hidden=[3]), OBSERVATIONS, Discrete(3))


@pytest.mark.slow
def test_another_process_imports_the_algorithm_only_with_trust(monkeypatch):
    train(BANDIT, {"train.steps": 40})
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def fnrl_command(*words):
        code = "import sys, fnrl.cli; print(fnrl.cli.main(sys.argv[1:]), 'tests.own_methods' in sys.modules)"
        return subprocess.run(
            [sys.executable, "-c", code, *words], capture_output=True, text=True
        ).stdout.split()[-2:]

    assert fnrl_command("compare", "run") == ["0", "False"]
    assert fnrl_command("export", "run", "--format", "numpy", "--out", "policy", "--no-trust") == [
        "2",
        "False",
    ]
    assert fnrl_command("train", "run", "train.steps=80") == ["0", "True"]
    train(BANDIT, out="whole")
    assert_same_state("whole", "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state._replace(updates=state.updates + 0.5), "changes the shape or type"),
        (lambda state: state._replace(actor=jax.tree.map(jnp.log, state.actor)), "not finite"),
    ],
)
def test_the_contract_names_a_broken_promise(change, message):
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, hidden=[])
    broken = replace(agent, update=lambda state, batch, key: (change(state), {}))
    with pytest.raises(AssertionError, match=message):
        testing.check_agent(broken, OBSERVATIONS, ACTIONS)


def test_check_names_a_key_of_info_that_never_comes(capsys):
    assert main(["check", "sac-pendulum", "env.factory=tests.own_methods:Toll", "env.keep_info=costs"]) == 2
    assert "Did you mean `cost`?" in capsys.readouterr().err

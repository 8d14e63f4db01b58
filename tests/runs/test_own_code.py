"""A user's networks, optimiser, losses and whole agent, through resume, seeds, evaluation and export."""

import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box

import fnrl
import fnrl.testing
from fnrl.cli import main
from tests import own_code
from tests.running import ROOT, assert_same_state, rows, saved, tiny, train

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1"}
LOSSES = {"critic_loss": own_code.small_q, "actor_loss": own_code.cloning}
TQC = {
    "factory": "examples.tqc:tqc",
    "kwargs": {"hidden": [8], "atoms": 3, "drop": 1},
    "extra": {"lr": 1e-2},
}
SPACES = Box(-1, 1, (3,)), Box(-1, 1, (2,))


def batch(*lead):
    draw = np.random.default_rng(0).uniform
    flags = np.zeros(lead, bool)
    return fnrl.Transition(
        draw(size=(*lead, 3)), draw(size=(*lead, 2)), draw(size=lead), draw(size=(*lead, 3)), flags, flags
    )


def one_update(agent, *lead):
    state = jax.jit(agent.init)(jax.random.key(0))
    return state, *jax.jit(agent.update)(state, batch(*lead or (5,)), jax.random.key(1))


def without_network(config):
    return {name: section for name, section in config.items() if name != "network"}


@pytest.mark.parametrize(
    "config",
    [
        tiny(
            "Walk",
            {"name": "td3", "optimizer": optax.lion, "extra": {"weight": 0.1}, **LOSSES},
            network={
                "actor": own_code.with_nnx,
                "critic": "tests.own_code:linen",
                "memory": "gru",
                "memory_size": 3,
            },
        ),
        without_network(tiny(PENDULUM, {"name": "custom", **TQC})),
    ],
    ids=["parts", "whole agent"],
)
@pytest.mark.slow
def test_seeds_resume_evaluation_and_export_keep_working(config):
    config = config | {"seeds": 2}
    whole = train(config, out="whole")
    train(config, {"train.steps": 40})
    train("run", {"train.steps": 80})  # from config.yaml alone, which holds only the names
    assert_same_state("whole", "run")
    assert fnrl.evaluate("run", episodes=1)["runs"][1]["return"] == pytest.approx(whole.returns[1], rel=1e-4)
    for format in ("numpy", "onnx"):
        assert main(["export", "run", "--format", format, "--out", format]) == 0


def test_a_policy_imports_its_actors_module_only_when_trusted_and_no_other(monkeypatch):
    agent = {"name": "ddpg", "critic_loss": lambda terms: terms.loss}
    train(tiny(PENDULUM, agent, network={"actor": own_code.linen}), {"train.steps": 5})
    monkeypatch.delitem(sys.modules, "tests.own_code")
    with pytest.raises(fnrl.ConfigError, match=r"names `tests\.own_code:linen`.*trust"):
        fnrl.load_policy("run", trust=False)
    assert "tests.own_code" not in sys.modules
    assert "Dense_2" in fnrl.load_policy("run", trust=True).params.actor["custom"]
    assert len(fnrl.export("run", "numpy", "policy", trust=True)) == 2


@pytest.mark.slow
def test_an_on_policy_agent_of_ones_own_gets_rollouts():
    settings = {"rollout_length": 10, "epochs": 1}
    wrapped = {"env": PENDULUM, "agent": {"factory": "fnrl:ppo", "kwargs": settings | {"hidden": [8]}}}
    train(wrapped, {"agent.on_policy": True, "train.steps": 80, "eval.episodes": 0}, "wrapped")
    train(tiny(PENDULUM, {"name": "ppo", **settings}))
    name = "agent.actor.head.kernel"
    np.testing.assert_array_equal(saved("wrapped")[name], saved("run")[name])


@pytest.mark.slow
def test_a_term_weighted_by_zero_gives_the_baseline_and_its_weight_can_be_swept():
    baseline = saved(train(tiny(PENDULUM, "td3"), out="baseline").out)
    config = tiny(PENDULUM, {"name": "td3", "extra": {"weight": 0}, **LOSSES})
    zero = saved(train(config).out)
    swept = fnrl.sweep(config, {"agent.extra.weight": [0, 10]}, out="grid", progress=False)
    for name in ("agent.actor.head.kernel", "agent.critic.hidden_0.kernel"):
        np.testing.assert_allclose(zero[name], baseline[name], atol=1e-6)
        np.testing.assert_allclose(saved(swept[0].out)[name], baseline[name], atol=1e-5)
        assert np.abs(saved(swept[1].out)[name] - baseline[name]).max() > 1e-3
    assert min(rows("run")[-1]["critic_size"], rows("run")[-1]["actor_gap"]) > 0


@pytest.mark.parametrize("make", [fnrl.sac, fnrl.ppo], ids=["sac", "ppo"])
def test_the_terms_are_enough_to_write_the_critics_loss_again(make):
    def again(terms):
        q = terms.q if terms.q_of is None else terms.q_of(terms.stored_action)
        return len(q) * terms.mean((q - terms.target) ** 2)

    lead = (5,) if make is fnrl.sac else (5, 2)
    ours, theirs = (
        one_update(make(*SPACES, hidden=[4], **own), *lead)[1] for own in ({"critic_loss": again}, {})
    )
    chex.assert_trees_all_close(ours, theirs, atol=1e-6)


def test_an_optax_optimiser_gets_the_rate_and_named_parameters():
    def frozen_head(rate):
        heads = lambda params: {name: name == "head" for name in params}  # noqa: E731
        return optax.chain(optax.sgd(rate), optax.masked(optax.set_to_zero(), heads))

    before, after, _ = one_update(fnrl.ddpg(*SPACES, hidden=[4], optimizer=frozen_head, critic_lr=0.5))
    gradient = fnrl.testing.first_gradient(one_update(fnrl.ddpg(*SPACES, hidden=[4]))[1], "critic")
    chex.assert_trees_all_equal(after.critic["head"], before.critic["head"])
    moved = before.critic["hidden_0"]["kernel"] - after.critic["hidden_0"]["kernel"]
    np.testing.assert_allclose(moved, 0.5 * gradient["hidden_0"]["kernel"], atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network.critic": "tests.own_code:too_wide"}, r"should give shape \(2, 1\)"),
        ({"network.actor": lambda inputs, outputs, key: own_code.Residual(outputs)}, "top level"),
        ({"network.actor": "flax.linen:relu"}, r"\(inputs, outputs, key\)"),
        ({"agent.optimizer": "math:isnan"}, "agent.optimizer"),
        ({"agent.critic_loss": lambda terms: terms.q}, "single numbers"),
        ({"agent.critic_loss": own_code.small_q}, "KeyError: 'weight'"),
        ({"agent.extra.gamma": 1}, "already a setting"),
        ({"agent.factory": "examples.tqc:tqc"}, "only to custom"),
        ({"agent": {"name": "custom", **TQC}}, "network.hidden"),
    ],
)
def test_a_mistake_is_named_before_a_folder_is_made(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(tiny(PENDULUM), overrides)
    assert not Path("run").exists()


@pytest.mark.parametrize("env", ["Walk", PENDULUM], ids=["host", "scan"])
@pytest.mark.slow
def test_with_jit_off_a_loss_sees_real_numbers_and_learns_the_same(env):
    seen = []

    def peek(terms):
        if not isinstance(terms.target, jax.core.Tracer):
            seen.append(float(terms.target[0]))
        return terms.loss

    config = tiny(env, {"name": "ddpg", "critic_loss": peek}, train={"steps": 13}, eval={"max_steps": 3})
    with jax.disable_jit():
        eager = saved(train(config, out="eager").out)
    assert len(seen) == 3
    name = "agent.actor.head.kernel"
    np.testing.assert_allclose(eager[name], saved(train(config).out)[name], atol=1e-5)


def test_early_stopping_waits_for_every_seed_and_starts_anew_in_a_second_run():
    stop = fnrl.early_stopping(2, target=10)
    for _ in range(2):
        answers = [
            stop(fnrl.Report({"step": step, "seed": seed, "eval_return": score}, None, (0, 1)))
            for step, scores in enumerate(([1, 1], [0, 2], [1, 3], [0, 10]))
            for seed, score in enumerate(scores)
        ]
        assert answers == [False] * 7 + [True]


def test_early_stopping_warns_of_a_metric_that_never_comes(caplog):
    row = {"step": 1, "seed": 0, "updates": 1, "episodes": 1, "eval_return": 0}
    assert not fnrl.early_stopping(1, metric="eval_retrun")(fnrl.Report(row, None, (0,)))
    assert "waits for `eval_retrun`" in caplog.text


def whole_agent(observations, actions, metric="size", start=None):
    return fnrl.Agent(
        lambda key: {"params": jnp.zeros(1)},
        lambda state, observation, carry, *_, **__: (observation[..., :1] * state["params"], carry),
        lambda state, batch, key: (state, {metric: 1.0}),
        initial_carry=lambda *batch: {} if start is None else {"count": jnp.full((*batch, 1), start, float)},
        window=2,
    )


def test_what_a_whole_agent_cannot_do_is_refused():
    def config(on_policy=False, **kwargs):
        agent = {"name": "custom", "factory": whole_agent, "kwargs": kwargs, "on_policy": on_policy}
        kept = {} if on_policy else {"replay": {"capacity": 8}}
        return {"env": PENDULUM, "agent": agent, "train": {"steps": 4}, "eval": {"episodes": 0}, **kept}

    with pytest.raises(fnrl.ConfigError, match="metric named `step`"):
        train(config(metric="step"))
    with pytest.raises(fnrl.ConfigError, match="cannot have a carry"):
        train(config(on_policy=True, start=0))
    with pytest.raises(fnrl.ConfigError, match="has no `actor`"):
        train(config(), {"train.init_from": str(ROOT / "tests/fixtures/format-1/feed-forward")})


def test_each_callback_sees_the_row_that_stops_a_run():
    reports = []
    callbacks = [reports.append, fnrl.early_stopping(target=-1e9)]
    summary = train(tiny(PENDULUM), {"eval.every": 40}, callbacks=callbacks).summary
    assert (summary["status"], summary["steps"]) == ("stopped", 40)
    logged = reports[-1].metrics
    assert (logged["step"], logged["eval_return"]) == (40, summary["runs"][0]["picked_return"])


@pytest.mark.slow
def test_the_example_of_an_outside_part_learns_pendulum():
    assert train(ROOT / "examples" / "fourier-pendulum.yaml", {"train.steps": 8_000}).returns[0] > -400

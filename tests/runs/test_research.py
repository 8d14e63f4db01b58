"""What a researcher sees of a run: its `info`, reports, diagnostics, named envs, and what made it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import fnrl
from fnrl.cli import main
from fnrl.evaluation.diagnostics import dormant_units
from fnrl.storage.tensorboard_log import tag_of
from tests import own_methods
from tests.batches import ACTIONS, OBSERVATIONS, batch_for
from tests.marks import slow_unless
from tests.running import assert_same_state, rows, tiny, train
from tests.runs.test_wrappers import JAX_TOLL, KEY, PPO, TEAM, TOLL

TOTAL_COST = 28  # 1 + 2 + ... + 7
ENVS = {
    "host": TOLL,
    "workers": TOLL | {"count": 2, "workers": 1},
    "jax": JAX_TOLL | {"count": 2},
    **{
        mode.name: {"factory": lambda mode=mode: own_methods.tolls(mode), "count": 2}
        for mode in AutoresetMode
    },
}
AGENTS = {"3-step": {"name": "ddpg", "n_step": 3}, "ppo": PPO}
CASES = [(env, agent) for env in ENVS for agent in AGENTS]


@pytest.mark.parametrize(
    "case", slow_unless([("host", "ppo"), ("jax", "3-step"), ("NEXT_STEP", "3-step")], CASES), ids=str
)
def test_info_and_what_act_computed_reach_the_update_with_their_transition(case):
    asked = {
        "env.keep_info": "cost,place,prize",
        "log.info_sums": "cost,prize",
        "agent.wrapper": own_methods.aligned,
    }
    train(tiny(ENVS[case[0]], AGENTS[case[1]]), asked)
    last = rows("run")[-1]
    assert {row.get("misaligned", 0) for row in rows("run")} == {0}
    assert last["cost"] > 4
    assert [last[f"{kind}_info_sum/{key}"] for kind in ("episode", "eval") for key in ("cost", "prize")] == [
        TOTAL_COST,
        1,
    ] * 2


def test_a_sum_that_is_added_in_mid_episode_counts_only_whole_ones():
    train(tiny(TOLL), {"train.steps": 40})
    train(tiny(TOLL), {"log.info_sums": "cost"})
    assert [row.get("episode_info_sum/cost") for row in rows("run")] == [None, None, TOTAL_COST, TOTAL_COST]
    assert fnrl.evaluate("run")["info_sum"] == {"cost": TOTAL_COST}


def test_a_teams_info_and_samples_are_by_agent():
    batches = []
    asked = {"env.keep_info": "cost", "log.info_sums": "cost", "train.steps": 20}

    def look(report):
        batches.append(batch := report.sample(5))
        assert report.agent.q(report.state, batch.observation, batch.action)["b"].shape == (1, 5)

    train(tiny(TEAM, "maddpg"), asked, callbacks=[look])
    np.testing.assert_array_equal(batches[0].info["cost"]["b"], 3 * batches[0].next_observation["b"][:, 0])
    assert rows("run")[-1]["episode_info_sum/cost"] == rows("run")[-1]["eval_info_sum/cost"] == 2 * TOTAL_COST


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"log.info_sums": "place"}, "should be one number"),
        ({"env.keep_info": "cost", "env.action_repeat": 2}, "drop the info of the repeated steps"),
        ({"log.diagnostics": "q_bias", "eval.episodes": 0}, "need `eval.episodes`"),
        ({"log.diagnostics": "rank"}, "should be 'dormant'"),
        ({"eval.envs.other.kwargs.discrete": True}, "an env of `eval.envs`"),
    ],
    ids=str,
)
def test_what_cannot_be_given_is_refused(asked, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(tiny(TOLL), asked)


@pytest.mark.parametrize("agent", slow_unless(["3-step"], list(AGENTS)))
def test_a_report_has_that_seeds_state_at_that_step_and_looking_changes_nothing(agent):
    config, reports = tiny(JAX_TOLL, AGENTS[agent], seeds=2), []

    def look(report):
        reports.append(report)
        first, second = report.sample(64), report.sample(64, window=2)
        assert report.state.updates == report.metrics["updates"]
        assert set(first.next_observation[:, 0].tolist()) == set(range(1, 8))
        np.testing.assert_array_equal(second.observation[1], second.next_observation[0] % 7)

    train(config, {"log.diagnostics": "dormant,weight_norm,q_bias"}, callbacks=[look])
    train(config, out="unwatched")
    assert_same_state("run", "unwatched")
    state = fnrl.load_agent("run", seed=1)[1]
    chex.assert_trees_all_equal(reports[-1].state, state)
    norm = np.sqrt(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(state.critic)))
    assert rows("run")[-1]["weight_norm/critic"] == pytest.approx(norm, rel=1e-5)
    assert all(0 <= row["dormant/actor"] <= 1 for row in rows("run"))
    with pytest.raises(fnrl.ConfigError, match="only while the callback runs"):
        reports[0].sample(1)


def test_a_callback_in_the_config_stops_only_its_own_point_of_a_sweep():
    config = tiny(JAX_TOLL, train={"callbacks": ["tests.own_methods:stop_the_slow_learner"]})
    slow, fast = fnrl.sweep(config, {"agent.actor_lr": [0.001, 0.1]}, out="sweep", progress=False)
    assert [(each.summary["status"], each.summary["steps"]) for each in (slow, fast)] == [
        ("stopped", 40),
        ("finished", 80),
    ]
    assert [row["seen_rate"] for row in rows(fast.out) if "seen_rate" in row] == [pytest.approx(0.1)] * 4
    with pytest.raises(fnrl.ConfigError, match="stop_the_slow_learner"):
        train(slow.out, trust=False)


def gated(inputs, outputs, key):
    return nn.Sequential([nn.Dense(8), nn.gelu, nn.Dense(outputs)])


@pytest.mark.parametrize("settings", [{"hidden": [8]}, {"critic": gated, "actor": gated}], ids=["mlp", "own"])
def test_units_that_give_nothing_are_dormant(settings):
    agent = fnrl.sac(OBSERVATIONS, ACTIONS, **settings)

    def with_dead_units(path, leaf):
        """In the first layer only. The actor loses 2 of 8, and each critic 4."""
        name = jax.tree_util.keystr(path)
        if not ("hidden_0" in name or "layers_0" in name) or "bias" not in name:
            return leaf
        return jnp.full_like(leaf, 5).at[..., : 2 if "actor" in name else 4].set(-99)

    def shares(key):
        state = jax.tree.map_with_path(with_dead_units, agent.init(key))
        return dormant_units(agent, True, state, batch_for(agent, OBSERVATIONS, ACTIONS, 32))

    assert jax.jit(shares)(KEY) == {"dormant/actor": 0.25, "dormant/critic": 0.5}


def test_q_bias_is_a_constant_critics_distance_from_the_true_value_and_named_envs_are_scored():
    def constant(make, *spaces):
        return replace(make(*spaces), q=lambda state, observation, action: jnp.full((1, len(action)), 13.0))

    envs = {"rich": {"kwargs": {"pay": 3}}, "poor": {"kwargs": {"pay": -1}}}
    asked = {"agent.wrapper": constant, "agent.gamma": 0.9, "log.diagnostics": "q_bias", "eval.envs": envs}
    summary = train(tiny(TOLL), asked).summary
    last = rows("run")[-1]
    assert last["q_bias"] == pytest.approx(13 - 1 / (1 - 0.9), rel=1e-4)
    assert (last["eval_return"], last["eval_env/rich/return"], last["eval_env/poor/return"]) == (7, 21, -7)
    assert summary["runs"][0]["metrics"]["eval_env/rich/return"] == 21


@pytest.mark.parametrize("where", ["actor_loss", "auxiliary.mine"])
def test_a_nan_names_where_it_came_first_and_the_last_finite_metrics(where):
    def loss(terms):
        return terms.loss + jnp.where(terms.observation.max() > 5, jnp.nan, 0)

    def wrapper(make, *spaces):
        inner = make(*spaces)

        def update(state, batch, key):
            state, metrics = inner.update(state, batch, key)
            return state.with_auxiliary({"mine": jnp.log(20.0 - state.updates)}), metrics

        return replace(
            inner,
            update=update,
            init=lambda key, **h: inner.init(key, **h).with_auxiliary({"mine": jnp.zeros(())}),
        )

    asked = (
        {"agent.actor_loss": loss, "train.warmup": 2} if where == "actor_loss" else {"agent.wrapper": wrapper}
    )
    with pytest.raises(
        fnrl.TrainingError, match=rf"first in `{where}`\. The last finite metrics were .*critic_loss=\d"
    ):
        train(tiny(JAX_TOLL), asked)


def test_each_launch_says_what_made_it_and_keeps_no_secret(monkeypatch, capsys):
    def git(*words):
        identity = ["-c", "user.name=fnrl", "-c", "user.email=fnrl@example.org"]
        return subprocess.run(
            ["git", *identity, *words], check=True, capture_output=True, text=True
        ).stdout.strip()

    Path("my_loss.py").write_text("def loss(terms):\n    return terms.loss\n")
    for words in (["init"], ["add", "my_loss.py"], ["commit", "-m", "A loss"]):
        git(*words)
    monkeypatch.setattr(
        sys, "argv", ["fnrl", "train", "env.kwargs.api_key=hunter2", "--token", "hunter2", "seed=0"]
    )
    config = tiny(TOLL, {"name": "ddpg", "critic_loss": "my_loss:loss"}, log={"tensorboard": True})
    train(config, {"train.steps": 40})
    Path("my_loss.py").write_text("def loss(terms):\n    return 2 * terms.loss\n")
    fnrl.train(config, out="run")
    del sys.modules["my_loss"]

    first, second = json.loads(Path("run/summary.json").read_text())["launches"]
    assert [(each["step"], each["git_dirty"], each["edited_modules"]) for each in (first, second)] == [
        (0, False, []),
        (40, True, ["my_loss"]),
    ]
    assert (first["git_commit"], first["devices"]) == (git("rev-parse", "HEAD"), jax.device_count())
    assert first["command"].endswith("seed=0")
    assert "hunter2" not in Path("run/summary.json").read_text()

    progress = capsys.readouterr().err
    assert progress.index("compiling") < progress.index("eval 7.00")
    events = b"".join(path.read_bytes() for path in Path("run/tensorboard").rglob("events*"))
    assert b"loss/critic" in events
    assert b"agent.gamma: 0.99" in events

    figure = fnrl.plot("run", all_metrics=True)
    assert {axes.get_title() for axes in figure.axes} == {*saved_names("run")} - {
        "step",
        "seed",
        "updates",
        "seconds",
    }
    assert main(["plot", "run", "--all", "--out", "page.png"]) == 0


def saved_names(folder):
    return [name for row in rows(folder, wall_clock=True) for name in row]


def test_tensorboards_tags_are_grouped_and_stay_apart():
    names = [
        "eval_return",
        "episode_return",
        "episodes",
        "critic_loss",
        "critic_grad_norm",
        "q",
        "dormant/actor",
    ]
    assert list(map(tag_of, names)) == [
        "eval/return",
        "episode/return",
        "episode/episodes",
        "loss/critic",
        "grad_norm/critic",
        "train/q",
        "dormant/actor",
    ]

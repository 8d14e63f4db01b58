"""Evaluation's env, what a run learns from `info`, and which policy is the best."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.envs.base import EVALUATION, episode_seed
from fnrl.storage.policy_file import read_description
from tests.edge_envs import Licensed, OnlyOne, Reach
from tests.running import ROOT, assert_same_state, replay, rows, tiny, train

ON_TRAINING_ENV = {"eval.on_training_env": True, "eval.every": 20}
JAX_REACH = {"suite": "jax", "factory": "tests.edge_envs:JaxReach"}


def edge(name, **kwargs):
    return tiny({"factory": f"tests.edge_envs:{name}", "kwargs": kwargs})


def as_file(config):
    Path("config.yaml").write_text(dump_yaml(config))
    return "config.yaml"


@pytest.fixture
def robot():
    OnlyOne.live = False
    OnlyOne.calls.clear()
    return edge("OnlyOne")


def test_without_evaluation_a_robot_is_built_once_and_takes_only_trainings_steps(robot):
    assert (
        main(["train", as_file(robot), "eval.episodes=0", "eval.on_training_env=true", "--out", "run"]) == 0
    )
    assert [OnlyOne.calls.count(call) for call in ("open", "step")] == [1, 80]
    assert not OnlyOne.live


def test_an_env_that_allows_one_copy_lends_it_to_evaluation_and_refuses_several_seeds(robot):
    assert train(robot).returns == {0: 7}
    assert load_config("run").eval.on_training_env
    with pytest.raises(fnrl.ConfigError, match=r"(?s)robot is in use.*env\.workers"):
        train(robot, {"seeds": 2}, "two")
    assert not OnlyOne.live


def test_evaluation_plays_side_by_side_on_the_copies_that_the_env_allows_and_scores_the_same():
    scores = {}
    for licences, most_live in ((4, 4), (99, 6)):
        Licensed.most_live = 0
        overrides = {"env.count": 3, "eval.episodes": 5, "log.info": ["drift"]}
        train(edge("Licensed", licences=licences), overrides, out=str(licences))
        assert (Licensed.most_live, Licensed.live) == (most_live, 0)
        scores[licences] = rows(str(licences))[-1]
    for key in ("eval_return", "eval_length", "eval_success", "eval_info/drift"):
        assert scores[99][key] == pytest.approx(scores[4][key], rel=1e-5)


def test_evaluation_on_the_training_copy_waits_for_an_episodes_end_and_changes_nothing_learnt(robot):
    result = train(robot, ON_TRAINING_ENV)
    assert OnlyOne.calls.count("open") == 1
    assert [row["step"] for row in rows("run") if "eval_return" in row] == [21, 42, 63, 80]
    assert result.returns == {0: 7}
    train(edge("Reach"), out="apart")
    assert_same_state("run", "apart")
    assert fnrl.evaluate("run")["return"] == 7


def test_a_run_that_evaluated_on_its_training_copy_in_mid_episode_is_extended_exactly(robot):
    train(robot, ON_TRAINING_ENV, out="whole")
    train(robot, ON_TRAINING_ENV | {"train.steps": 40})
    assert train(robot, ON_TRAINING_ENV).summary["inexact_resumes"] == []
    assert_same_state("run", "whole")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"eval.on_training_env": True, "seeds": 2}, "single copy"),
        ({"eval.on_training_env": True, "eval.env.kwargs.pay": 2}, "should be empty"),
        ({"eval.env.count": 2}, "does not apply"),
        ({"eval.env.wrapers": []}, "Did you mean `eval.env.wrappers`"),
        ({"eval.env.id": "CartPole-v1", "env.kwargs": {}}, "`eval.env`'s agents, observation shapes"),
        ({"eval.best_by": "eval_info/time"}, "A key of `log.info`"),
    ],
)
def test_a_mistake_in_evaluations_settings_is_named_before_a_folder_is_made(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(edge("Reach"), overrides)
    assert not Path("run").exists()


def test_eval_env_changes_only_evaluation_and_the_eval_command_follows_it():
    result = train(edge("Reach"), {"eval.env.kwargs.pay": 3})
    assert (rows("run")[-1]["episode_return"], result.returns[0]) == (7, 21)
    assert fnrl.evaluate("run")["return"] == 21
    assert fnrl.evaluate("run", {"env.kwargs.pay": 5})["return"] == 35


def test_a_shared_simulator_gives_true_transitions(caplog):
    train(edge("SharedWorld"), {"eval.every": 10})
    stored = replay("run")
    np.testing.assert_array_equal(
        stored["next_observation"][stored["observation"] >= 1] - 1,
        stored["observation"][stored["observation"] >= 1],
    )
    train(edge("Reach"), out="independent")
    assert [load_config(out).eval.on_training_env for out in ("run", "independent")] == [True, False]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_nan_in_evaluation_fails_that_seed_and_no_other(capsys):
    broken = [episode_seed(1, EVALUATION, 0, 0)]
    result = train(edge("BrokenForSome", seeds=broken), {"seeds": 2})
    assert result.returns == {0: 7, 1: None}
    assert (
        result.summary["runs"][1]["error"] == "NaN or infinity in the env's reward in evaluation at step 80"
    )

    train(edge("BrokenForSome"), {"seeds": 2}, out="sound")
    assert fnrl.evaluate("sound", {"env.kwargs.seeds": broken})["failed_seeds"] == [1]
    assert main(["eval", "sound", "--seed", "1", f"env.kwargs.seeds={broken}"]) == 1
    assert "NaN or infinity in the env's reward" in capsys.readouterr().err


@pytest.mark.parametrize("config", [edge("Reach"), tiny(JAX_REACH)], ids=["host", "scan"])
def test_nan_in_the_only_seeds_evaluation_is_an_error_that_loses_nothing(config):
    with pytest.raises(
        fnrl.TrainingError, match=r"reward in evaluation at step 80\. The checkpoint of step 80"
    ):
        train(config, {"eval.env.kwargs.pay": np.nan})
    assert json.loads(Path("run/summary.json").read_text())["runs"][0]["failed"]
    assert train(config).returns[0] is not None


def test_success_and_info_are_logged_evaluated_and_compared(capsys):
    config = edge("Reach") | {"log.info": "above,time", "eval": {"episodes": 6}}
    train(config, out="whole")
    train(config, {"train.steps": 30, "log.every": 100}, out="cut")
    starts = [Reach().reset(seed=episode_seed(0, EVALUATION, 0, episode))[0] for episode in range(6)]
    expected = np.mean(np.array(starts) > 0)
    last = rows("whole")[-1]
    assert 0 < expected < 1
    assert (last["eval_success"], last["eval_info/above"], last["eval_info/time"]) == (expected, expected, 7)

    first_steps = replay("cut")["observation"][0, :28:7]
    row = rows("cut")[0]
    assert row["episode_success"] == row["episode_info/above"] == np.mean(first_steps > 0)

    assert main(["eval", "whole", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["success"], printed["info"]) == (expected, {"above": expected, "time": 7})
    assert fnrl.compare("whole", metric="eval_success")[0]["final_mean"]["value"] == expected


def test_the_sums_of_info_cross_a_checkpoint_by_name():
    config = edge("Reach") | {"log": {"every": 80}, "train.checkpoint_every": 30, "eval": {"episodes": 0}}
    train(config, {"log.info": ["above", "time"]}, out="whole")
    train(config, {"log.info": ["above", "time"], "train.keep_checkpoints": 9})
    for later in sorted(Path("run/checkpoints").iterdir(), key=lambda path: int(path.name))[1:]:
        shutil.rmtree(later)
    Path("run/summary.json").unlink()
    train(config, {"log.info": ["time", "drift", "above"]})
    resumed = rows("run")[0]
    assert resumed.pop("episode_info/drift") is not None
    assert resumed == rows("whole")[0]


def test_a_jax_env_gives_success_and_info_too():
    train(tiny(JAX_REACH), {"log.info": ["time"], "env.count": 2})
    last = rows("run")[-1]
    assert [last[f"{when}_{what}"] for when in ("episode", "eval") for what in ("success", "info/time")] == [
        1,
        7,
    ] * 2


def test_best_by_picks_the_best_policy_and_a_key_that_never_comes_is_named(caplog):
    settings = {"log.info": ["drift", "dirft"], "eval.best_by": "eval_info/drift", "eval.every": 20}
    train(edge("Reach"), settings | {"agent.actor_lr": 0.01})
    best = max(rows("run"), key=lambda row: row["eval_info/drift"])
    description = read_description(Path("run/policies/best-seed0.safetensors"))
    assert (description["step"], description["score"]) == (best["step"], best["eval_info/drift"])
    assert "No evaluation episode ended with `eval_info/dirft`" in caplog.text


def test_a_score_under_other_settings_is_not_compared_and_the_earlier_best_is_kept():
    config = edge("Reach", pay=-1)
    assert train(config, {"train.steps": 40, "eval.max_steps": 1}).summary["runs"][0]["best_return"] == -1
    assert train(config).summary["runs"][0]["best_return"] == -7
    assert read_description(Path("run/policies/earlier-best-seed0-step40.safetensors"))["return"] == -1


def test_a_stored_runs_best_score_is_not_compared_with_an_unlike_one():
    shutil.copytree(ROOT / "tests/fixtures/format-1/recurrent", "run")
    summary = train("run", {"train.steps": 32, "eval.max_steps": 1}).summary
    assert summary["runs"][0]["picked_return"] == summary["runs"][0]["return"]
    assert len(list(Path("run/policies").glob("earlier-best-*"))) == 1


def test_a_sweep_is_ranked_by_best_by(capsys):
    config = edge("Reach") | {"log.info": ["time"], "eval.best_by": "eval_length"}
    assert main(["sweep", as_file(config), "eval.max_steps=2,9", "env.kwargs.pay=-1", "--out", "grid"]) == 0
    header, _, first, second = capsys.readouterr().out.splitlines()
    assert header == "| point | final return | seeds | failed | eval_info/time | eval_length | eval_success |"
    assert first.startswith("| eval.max_steps=9 | -7.00 | 1 | 0 | 7.00 | 7.00 |")
    assert second == "| eval.max_steps=2 | -2.00 | 1 | 0 | - | 2.00 | 0.00 |"


def test_a_sweep_point_whose_env_raises_fails_alone(capsys):
    config = edge("BrokenForSome", brittle=True) | {"agent.actor_lr": 0}
    assert main(["sweep", as_file(config), "agent.noise_scale=0,50", "--out", "grid"]) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines()[2:] == [
        "| agent.noise_scale=0 | 7.00 | 1 | 0 | " + printed.out.splitlines()[2][-6:],
        "| agent.noise_scale=50 | - | 1 | 1 | - |",
    ]
    assert "the arm hit its stop" in printed.err


def test_a_point_whose_env_cannot_start_is_named_before_any_point_trains():
    with pytest.raises(fnrl.ConfigError, match="the arm is not homed"):
        fnrl.sweep(edge("RefusesToStart"), {"env.kwargs.refuses": [False, True]}, out="grid", progress=False)
    assert not Path("grid").exists()


def test_a_sweep_on_an_env_that_allows_one_copy_trains_its_points_in_turn(robot):
    grid = {"agent.gamma": [0.9, 0.95], "eval.episodes": [0]}
    results = fnrl.sweep(robot, grid, out="grid", progress=False)
    assert [result.summary["status"] for result in results] == ["finished"] * 2
    assert not OnlyOne.live


@pytest.mark.parametrize(
    ("overrides", "shared"),
    [
        (["env.count=4", "env.workers=2"], True),
        (["env.count=2", "env.workers=2"], False),
        (["eval.env.kwargs.pay=2"], True),
        (["eval.env.factory=tests.edge_envs:Reach"], False),
        (["eval.env.factory=tests.edge_envs:Reach", "env.count=2"], True),
    ],
)
def test_check_tries_the_copies_that_would_share_a_process(overrides, shared, capsys):
    assert main(["check", as_file(edge("SharedWorld")), *overrides]) == 2 * shared
    assert ("drive one simulator" in capsys.readouterr().err) == shared


def test_without_trust_code_that_the_user_typed_is_called_though_the_folder_names_it_too():
    train(edge("Reach"))
    assert fnrl.evaluate("run", {"env.factory": "tests.edge_envs:Reach"}, trust=False)["return"] == 7


def test_gymnasiums_own_envs_are_scored_side_by_side_and_as_one_at_a_time():
    config = {"env.id": "CartPole-v1", "agent.name": "dqn", "network.hidden": [8], "train.steps": 1}
    assert load_config(config).evaluation_copies() == 10
    for other in (
        {"env.wrappers": ["gymnasium.wrappers:Autoreset"]},
        {"env.factory": "tests.toy_envs:Counting"},
    ):
        assert load_config(config, other).evaluation_copies() == 1
    scored = train(config).returns[0]
    assert fnrl.evaluate("run", {"env.count": 1})["return"] == scored

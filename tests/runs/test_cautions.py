"""Runs that train, but would mislead if fnrl said nothing; and code that a folder names."""

import shutil
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.runs.cautions import cautions
from fnrl.runs.plan import Plan
from fnrl.settings.user_code import resolve
from tests.running import ROOT, replay, rows, tiny, train


def test_a_run_that_ends_in_its_warm_up_says_so(caplog):
    train(tiny(), {"train.steps": 5})
    assert "nothing will be learnt" in caplog.text


def test_starting_from_critics_of_another_reward_scale_says_so(caplog):
    brief = tiny(train={"steps": 1}, eval={"episodes": 0})
    train(brief, {"agent.reward_scale": 0.25}, "source")
    train(brief, {"agent.reward_scale": 0.25, "train.init_from": "source"}, "same")
    assert "reward_scale" not in caplog.text
    train(brief, {"train.init_from": "source"}, "other")
    assert "learnt with agent.reward_scale=0.25" in caplog.text


def test_a_run_that_outlasts_its_schedule_says_so_and_logs_its_rates(caplog):
    schedule = {"agent.lr_schedule": "linear", "agent.lr_schedule_updates": 30, "agent.actor_lr": 0.3}
    train(tiny(), schedule | {"train.steps": 40})
    assert "learning rates" not in caplog.text
    train(tiny(), schedule)
    assert "The learning rates reach 0 after 30 of this run's 70 updates" in caplog.text
    assert [row["actor_lr"] for row in rows("run")] == pytest.approx([0.2, 0, 0, 0])


@pytest.mark.parametrize(
    ("agent", "caution"),
    [
        ({"name": "xqc"}, None),
        ({"name": "fasttd3"}, None),
        ({"name": "tqc", "critic_head": "scalar"}, "switches off that method's `agent.critic_head`"),
        ({"name": "sac", "critic_head": "categorical", "reward_scale": 0.2}, "clip every return to [-5, 5]"),
        ({"name": "fasttd3", "normalize_rewards": True, "return_bound": 5}, "is never used"),
    ],
)
def test_a_method_without_its_parts_or_with_a_range_that_does_not_fit_says_so(agent, caution):
    found = cautions(Plan(load_config(tiny(agent=agent))))
    assert [caution in text for text in found] == [True] * (caution is not None)


def too_bold(observations, actions):
    return fnrl.Agent(
        lambda key: {"size": jnp.full(1, 5.0)},
        lambda state, observation, carry, *_, **__: (0 * observation + state["size"], carry),
        lambda state, batch, key: (state, {}),
    )


@pytest.mark.parametrize(
    "env",
    [{"factory": "tests.edge_envs:Reach"}, {"suite": "jax", "factory": "tests.edge_envs:JaxReach"}],
    ids=["host", "scan"],
)
def test_a_users_agent_is_held_to_the_bounds_in_the_env_and_in_replay(env):
    config = {"env": env, "agent": {"factory": too_bold}, "replay": {"capacity": 20}, "train": {"steps": 14}}
    assert train(config, {"eval.episodes": 1}).returns[0] == rows("run")[-1]["episode_return"] == 7
    assert (replay("run")["action"] == 1).all()


def test_early_stopping_remembers_that_a_seed_reached_its_target():
    stop = fnrl.early_stopping(target=10)
    answers = [
        stop(fnrl.Report({"step": step, "seed": seed, "eval_return": score}, None, (0, 1)))
        for step, scores in enumerate(([10, 0], [0, 10]))
        for seed, score in enumerate(scores)
    ]
    assert answers == [False, False, False, True]


@pytest.mark.parametrize(
    "name",
    [
        "builtins:open",
        "os:system",
        "subprocess:Popen",
        "fnrl.cli:os.mkdir",
        "fnrl.cli:sys.path.append",
        "this:s",
    ],
)
def test_the_standard_library_is_never_called(name):
    with pytest.raises(fnrl.ConfigError, match="standard library"):
        resolve(name, "env.factory")
    assert "this" not in sys.modules


def test_a_downloaded_folder_says_what_it_calls_and_calls_nothing_without_trust(capsys):
    shutil.copytree(ROOT / "tests/fixtures/format-1/recurrent", "run")
    Path("stranger.py").write_text("open('called', 'w').close()\n\ndef wrap(env):\n    return env\n")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("wrappers: []", "wrappers: ['stranger:wrap']"))
    path = list(sys.path)

    for command in ("eval", "check"):
        assert main([command, "run", "--no-trust"]) == 2
        assert "`stranger:wrap` (env.wrappers)" in capsys.readouterr().err
    with pytest.raises(fnrl.ConfigError, match="trust=False"):
        fnrl.evaluate("run", trust=False)
    assert not Path("called").exists()

    assert main(["eval", "run"]) == 0
    assert "Calling the code that run names" in capsys.readouterr().err
    assert Path("called").exists()
    assert sys.path == path


def test_a_module_in_the_working_directory_may_import_its_neighbour_late():
    Path("late_neighbour.py").write_text("from tests.toy_envs import Walk\n")
    Path("late_user.py").write_text(
        "def make():\n    import late_neighbour\n    return late_neighbour.Walk()\n"
    )
    path = list(sys.path)
    assert train(tiny({"factory": "late_user:make"})).summary["status"] == "finished"
    assert sys.path == path

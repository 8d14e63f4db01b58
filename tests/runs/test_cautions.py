"""Runs that would waste time if fnrl said nothing, and the code that a config names."""

import sys
from pathlib import Path

import jax.numpy as jnp
import pytest

import fnrl
from fnrl.cli import main
from fnrl.settings.user_code import resolve
from tests.running import replay, rows, tiny, train


def test_a_run_that_ends_in_its_warm_up_says_so(caplog):
    train(tiny(), {"train.steps": 5})
    assert "nothing is learnt" in caplog.text


def test_a_run_that_outlasts_its_schedule_says_so_and_logs_its_rates(caplog):
    schedule = {"agent.lr_schedule": "linear", "agent.lr_schedule_updates": 30, "agent.actor_lr": 0.3}
    train(tiny(), schedule | {"train.steps": 40})
    assert "learning rates" not in caplog.text
    with pytest.raises(fnrl.ConfigError, match="would learn nothing"):
        train(tiny(), schedule)
    train(tiny(), schedule, "longer")
    assert "The learning rates reach 0 after 30 of this run's 70 updates" in caplog.text
    assert [row["actor_lr"] for row in rows("longer")] == pytest.approx([0.2, 0, 0, 0])


@pytest.mark.parametrize(("updates", "is_said"), [(10_000, True), (50, False)])
def test_check_says_when_epsilon_would_hardly_fall(updates, is_said, capsys):
    keys = ["train.steps=1400", f"agent.epsilon_decay_updates={updates}"]
    assert main(["check", "dqn-cartpole", *keys]) == 0
    assert ("most of its actions stay random" in capsys.readouterr().out) == is_said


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


def test_a_module_in_the_working_directory_may_import_its_neighbour_late():
    Path("late_neighbour.py").write_text("from tests.toy_envs import Walk\n")
    Path("late_user.py").write_text(
        "def make():\n    import late_neighbour\n    return late_neighbour.Walk()\n"
    )
    path = list(sys.path)
    assert train(tiny({"factory": "late_user:make"})).summary["status"] == "finished"
    assert sys.path == path

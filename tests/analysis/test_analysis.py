import csv
from pathlib import Path

import pytest

import fnrl
from fnrl.cli import main
from tests.analysis.logs import write_run


def test_compare_counts_failures_and_keeps_final_and_best_apart(capsys):
    write_run("base", [1, 2, 3, None])
    write_run("=ours|$x$", [2, 4])
    write_run("going", [9], status="running")
    base, ours, going = fnrl.compare("base", "=ours|$x$", "going")
    assert (base["seeds"], base["failed"], base["final_mean"]["value"]) == (4, 1, (1 + 2 + 3 + 0) / 4)
    assert base["best_mean"]["value"] == (11 + 12 + 13 + 0) / 4
    assert (ours["improvement"]["value"], going["unscored"], going["final_mean"]) == (6.5 / 8, 1, None)
    assert main(["compare", "base", "=ours|$x$", "--csv"]) == 0
    assert [row["method"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == [
        "base",
        "'=ours|$x$",
    ]
    assert main(["compare", "base", "=ours|$x$"]) == 0
    assert r"| =ours\|\$x\$ | Pendulum-v1 | 2 | 0 | 0 | 3.00 [-9.71, 15.71]" in capsys.readouterr().out


def test_a_folder_of_tasks_is_one_method_and_a_sweep_is_several():
    write_run("a/one", [0, 0])
    write_run("a/two", [1000, 1000], task="Other-v0")
    write_run("b/one", [1, 1])
    write_run("b/two", [0, 500], task="Other-v0")
    assert [(row["method"], row["final_mean"]["value"]) for row in fnrl.compare("a", "b")] == [
        ("a", 0.5),
        ("b", 0.625),
    ]
    write_run("a/three", [0], overrides={"agent.gamma": 0.5})
    assert [(row["method"], row["tasks_left_out"]) for row in fnrl.compare("a")] == [
        ("a/agent.gamma=0.99", ["Other-v0"]),
        ("a/agent.gamma=0.5", []),
    ]


def test_methods_are_told_apart_by_what_they_learn_and_tasks_by_their_arguments():
    for seed in (0, 1):
        write_run(f"all/sac/seed{seed}", [1], overrides={"seed": seed, "env.workers": seed})
        write_run(f"all/td3/seed{seed}", [9], overrides={"seed": seed, "agent.name": "td3"})
    assert [(row["method"], row["seeds"], row["final_mean"]["value"]) for row in fnrl.compare("all")] == [
        ("all/sac", 2, 1),
        ("all/td3", 2, 9),
    ]
    for name in ("ddpg", "tqc"):
        for seed in (0, 1):
            write_run(f"flat/{name}{seed}", [1], overrides={"seed": seed, "agent.name": name})
    assert [row["method"] for row in fnrl.compare("flat")] == ["flat/agent.name=ddpg", "flat/agent.name=tqc"]
    write_run("moon", [99], overrides={"env.kwargs.g": 1.6})
    moon = fnrl.compare("all/sac", "moon")[1]
    assert (moon["tasks"], moon["improvement"]) == (["Pendulum-v1(g=1.6)"], None)


@pytest.mark.slow
def test_stable_baselines_own_logs_stand_beside_ours():
    import gymnasium
    from stable_baselines3 import DDPG
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.monitor import Monitor

    Path("sb3").mkdir()
    env, judge = (
        Monitor(gymnasium.make("Pendulum-v1", max_episode_steps=10), path) for path in ("sb3", None)
    )
    callback = EvalCallback(judge, n_eval_episodes=2, eval_freq=20, log_path="sb3", verbose=0)
    DDPG("MlpPolicy", env, buffer_size=100, policy_kwargs={"net_arch": [4]}).learn(40, callback)
    write_run("ours", [0])
    theirs = fnrl.compare("ours", "sb3", at="end")[1]
    assert (theirs["final_mean"]["value"], theirs["improvement"]["value"]) == (
        pytest.approx(callback.last_mean_reward),
        0,
    )
    assert [row["step"] for row in fnrl.load_runs("sb3") if "episode_return" in row] == [10, 20, 30, 40]


def test_plot_draws_the_mean_of_a_run_that_is_still_going_and_names_stay_text():
    write_run(r"_$\bad$", [2, 4, None], status="running")
    with Path(r"_$\bad$", "metrics.jsonl").open("a") as file:
        file.write('{"step": 3')
    figure = fnrl.plot(r"_$\bad$", out="figures/curve.svg", x="seconds")
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 1], [2, 2]]
    assert r"_$\bad$ (3 seeds, 1 failed)" in Path("figures/curve.svg").read_text()
    assert fnrl.plot(r"_$\bad$", out="curve.pdf", title="Mine").axes[0].get_title() == "Mine"
    assert b"/Type3" not in Path("curve.pdf").read_bytes()
    with pytest.raises(fnrl.ConfigError, match="Did you mean `eval_return`"):
        fnrl.plot(r"_$\bad$", metric="eval_retrun")

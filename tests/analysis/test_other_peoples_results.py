"""The layouts in which papers publish their curves, TensorBoard's events, and the suites' scales."""

import numpy as np
import pytest
from tensorboardX import SummaryWriter

import fnrl
from fnrl.analysis.suites import suites
from fnrl.cli import main
from tests.analysis.logs import column, final_means, write_file, write_run, write_scores

SIMBA = """\
,exp_name,env_name,seed,metric,env_step,value
0,big,Hopper-v4,0,avg_return,100.0,18.791
1,big,Hopper-v4,0,avg_return,200.0,3226
2,big,Hopper-v4,0,avg_success,200.0,0.25
3,big,Hopper-v4,1000,avg_return,200.0,18.791
4,big,Hopper-v4,1000,avg_success,200.0,0.75
5,big,dog-run,0,avg_return,200.0,500
"""


@pytest.mark.parametrize(
    "saved",
    [SIMBA.encode(), SIMBA.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["clean", "from a spreadsheet"],
)
def test_simbas_layout_gives_each_metric_and_a_suite_its_own_tasks_on_its_scale(saved, caplog):
    write_file("big.csv", saved)
    assert final_means("big.csv", suite="mujoco") == [pytest.approx(0.5)]
    assert "does not have dog-run" in caplog.text
    assert final_means("big.csv", suite="dmc") == [0.5]
    assert final_means("big.csv", metric="eval_success", by_task=True)[0] == 0.5
    with pytest.raises(fnrl.ConfigError, match="no run is on a task of the suite atari"):
        fnrl.compare("big.csv", suite="atari")


def test_another_version_of_an_env_joins_ours_and_the_table_says_so(capsys):
    write_file("big.csv", SIMBA)
    write_run("ours", [100, 200], "Hopper-v5")
    assert fnrl.compare("ours", "big.csv")[1]["improvement"]["value"] == 0.5
    main(["compare", "ours", "big.csv"])
    assert "It ran Hopper-v4 in place of Hopper-v5." in capsys.readouterr().out


def test_td_mpc2s_files_are_named_by_their_path_and_the_table_gives_their_unit():
    for method, score in (("tdmpc2", 900), ("sac", 300)):
        write_file(f"results/{method}/cup-catch.csv", f"step,reward,seed\n0,0,1\n200,{score},1\n")
    write_run("ours", [600], "shimmy:dm_control/ball_in_cup-catch-v0")
    table = fnrl.compare("ours", "results", suite="dmc")
    assert [(row["method"], row["final_mean"]["value"]) for row in table] == [
        ("ours", 0.6),
        ("sac", 0.3),
        ("tdmpc2", 0.9),
    ]
    assert "repeated 2 times" in table[1]["notes"][0]


def test_two_values_for_one_seed_and_step_are_refused():
    write_file("big.csv", SIMBA + "6,big,dog-run,0,avg_return,200.0,501\n")
    with pytest.raises(fnrl.ConfigError, match="two values for big on dog-run with seed 0 at step 200"):
        fnrl.compare("big.csv")


def write_events(folder, scalars):
    with SummaryWriter(folder) as writer:
        for tag, step, value in scalars:
            writer.add_scalar(tag, value, step)


def test_cleanrls_events_give_the_env_the_seed_and_the_final_policys_score():
    for seed in (1, 2):
        training = [("charts/episodic_return", step, step * seed) for step in (50, 100)]
        final = [("eval/episodic_return", number, 10 * seed + number) for number in range(3)]
        write_events(f"cleanrl/Hopper-v4__sac__{seed}__1700000000", training + final)
    (row,) = fnrl.compare("cleanrl")
    assert (row["tasks"], row["seeds"], row["final_mean"]["value"]) == (["Hopper-v4"], 2, 16)
    assert column("cleanrl", "episode_return") == [(50, 50), (100, 100), (50, 100), (100, 200)]


def test_stable_baselines_events_are_read_and_each_algorithm_is_a_method():
    for folder, score in (("PPO_1", 1), ("PPO_2", 3), ("SAC_1", 7)):
        write_events(f"logs/{folder}", [("rollout/ep_rew_mean", 50, 0), ("eval/mean_reward", 100, score)])
    assert final_means("logs") == [2, 7]


def test_the_aggregate_curve_is_the_iqm_over_tasks_and_seeds():
    curves = {
        ("a", "cheetah-run"): [{0: 0, 100: score} for score in (0, 200)],
        ("a", "walker-walk"): [{0: 0, 100: score} for score in (600, 1000)],
    }
    (axes,) = fnrl.plot(write_scores("s.csv", curves), aggregate=True, suite="dmc").axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 0.004 * axes.lines[0].get_xdata())
    assert "normalised" in axes.get_ylabel()
    assert "scaled by these" in fnrl.plot("s.csv", aggregate=True).axes[0].get_ylabel()


def test_each_task_of_a_suite_has_a_scale_with_a_source():
    assert {name: len(tasks) for name, tasks in suites().items()} == {
        "mujoco": 5,
        "dmc": 28,
        "minatar": 4,
        "atari": 57,
    }
    references = [task.reference for tasks in suites().values() for task in tasks.values()]
    assert all(own.low < own.high and "(" in own.source for own in references)
    assert suites()["atari"]["pong"].reference[:2] == (-20.7, 14.6)

"""What is compared with what, by which metric, and what the table says about it."""

import csv
import html
import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from markdown_it import MarkdownIt

import fnrl
from fnrl.cli import main
from tests.analysis.logs import final_means, monitor_text, write_evaluations, write_file, write_run
from tests.running import rows, tiny, train


def printed(capsys, *words):
    assert main(list(words)) == 0
    return capsys.readouterr().out


def write_one_env_under_three_names():
    write_run("factory", [-2], task=None, overrides={"env.factory": "reach_env:make"})
    write_run("registered", [-5], task="reach_env:Reach-v0")
    write_file("sb3/monitor.csv", monitor_text([(1, 50, 1)]))
    write_evaluations("sb3", [[-9], [-7]])
    return "factory", "registered", "sb3"


def test_one_env_under_three_names_keeps_raw_scores_and_the_way_to_name_it_is_given(caplog):
    table = fnrl.compare(*write_one_env_under_three_names())
    assert [row["final_mean"]["value"] for row in table] == [-2, -5, -7]
    assert [row["tasks"] for row in table] == [["reach_env:make"], ["Reach-v0"], ["Reach-v0"]]
    assert not any(row["scaled"] for row in table)
    assert caplog.text == ""  # two of them do share a task
    fnrl.compare("factory", "registered")
    assert "--task NAME" in caplog.text


def test_a_named_task_gives_one_panel_and_a_probability_of_improvement(capsys):
    folders = write_one_env_under_three_names()
    table = json.loads(printed(capsys, "compare", *folders, "--task", "Reach", "--json"))
    assert [row["tasks"] for row in table] == [["Reach"]] * 3
    assert [row["improvement"]["value"] for row in table[1:]] == [0, 0]
    (axes,) = fnrl.plot(*folders, task="Reach").axes
    assert (axes.get_title(), len(axes.lines)) == ("Reach", 3)
    printed(capsys, "plot", *folders, "--task", "My reach", "--out", "curves.svg")
    assert "My reach" in Path("curves.svg").read_text()


def test_under_a_named_task_a_sweep_of_env_arguments_is_not_pooled_as_seeds():
    write_run("sweep/moon", [1], overrides={"env.kwargs.g": 1.6})
    write_run("sweep/sun", [9], overrides={"env.kwargs.g": 274})
    assert final_means("sweep", task="Pendulum") == [1, 9]


def test_only_tasks_that_methods_share_are_scaled(capsys):
    for method, score in (("a", 1), ("b", 3)):
        write_run(f"{method}/one", [score])
        write_run(f"{method}/two", [100 * score], task="Two-v0")
    write_run("b/three", [500], task="Three-v0")
    write_run("c", [70], task="Four-v0")
    assert final_means("a", "b", "c") == [0, 1, 70]
    assert [row["scaled"] for row in fnrl.compare("a", "b", "c")] == [True, True, False]
    assert "Not all methods have scores on Three-v0" in printed(capsys, "compare", "a", "b", "c")


def test_one_method_on_several_tasks_keeps_raw_scores(capsys):
    write_run("a/one", [1])
    write_run("a/two", [101], task="Two-v0")
    assert final_means("a") == [51]
    assert "raw scores of several tasks are pooled" in printed(capsys, "compare", "a")


@pytest.mark.parametrize("metric", ["eval_success", "episode_success", "eval_info/$gap$", "episode_info/k"])
def test_any_logged_metric_is_compared_and_drawn(metric, capsys):
    write_run("a", [2, 4], logged=lambda number, final: {metric: final / 1000 / number})
    write_run("b", [1])
    first, second = fnrl.compare("a", "b", metric=metric)
    assert first["final_mean"]["value"] == pytest.approx(0.0015)
    best = first["best_mean"] and first["best_mean"]["value"]
    assert best == (None if metric.startswith("eval_") else pytest.approx(0.003))
    assert (second["unscored"], second["final_mean"]) == (1, None)
    table = printed(capsys, "compare", "a", "--metric", metric)
    assert "| 0.0015 [-0.0049, 0.0079] |" in table
    assert f"Scores are {metric}" in table.replace("\\", "")
    line = fnrl.plot("a", out="curve.png", metric=metric).axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[100, 0.003], [200, 0.0015]])


def test_a_long_metrics_label_stays_in_the_picture():
    metric = "episode_info/distance_from_the_gripper_to_the_goal"
    write_run("a", [1], logged=lambda number, final: {metric: number})
    figure = fnrl.plot("a", metric=metric)
    figure.draw_without_rendering()
    label = figure.axes[0].yaxis.label.get_window_extent()
    assert 0 <= label.y0 < label.y1 <= figure.bbox.height


def test_a_real_runs_metrics_are_compared_as_logged():
    result = train(tiny(eval={"episodes": 1, "every": 30}))
    assert final_means("run") == [result.summary["runs"][0]["return"]]
    for metric in ("eval_length", "critic_loss"):
        assert final_means("run", metric=metric) == [rows("run")[-1][metric]]


def test_an_earlier_evaluation_is_not_taken_for_the_final_one():
    write_run("a", [1], logged=lambda number, final: {"eval_success": 1} if number == 1 else {})
    assert final_means("a", metric="eval_success") == [None]


def test_a_misspelt_metric_is_named(capsys):
    write_run("a", [1], logged=lambda number, final: {"eval_success": 1})
    assert main(["compare", "a", "--metric", "eval_sucess"]) == 2
    assert "Did you mean `eval_success`" in capsys.readouterr().err


def test_returns_that_are_not_the_envs_own_are_marked_in_every_output(capsys):
    note = "Rewards are scaled by a wrapper."
    write_run("plain", [1], returns_note=None)
    write_run("scaled", [2], returns_note=note, logged=lambda number, final: {"eval_success": 1})
    assert [row.get("returns_note") for row in fnrl.compare("plain", "scaled")] == [None, note]
    table = printed(capsys, "compare", "plain", "scaled")
    assert "| plain |" in table
    assert "| scaled † |" in table
    assert table.endswith(f"† scaled: {note}\n")
    lines = printed(capsys, "compare", "plain", "scaled", "--csv").splitlines()
    assert [row["returns_note"] for row in csv.DictReader(lines)] == ["", note]
    labels = [text.get_text() for text in fnrl.plot("plain", "scaled").legends[0].get_texts()]
    assert labels == [" plain (1 seed)", " scaled (1 seed, not the env's returns)"]
    assert "returns_note" not in fnrl.compare("scaled", metric="eval_success")[0]


def test_a_summary_with_no_word_on_its_returns_is_marked_by_its_wrappers():
    wrappers = {"env.wrappers": ["gymnasium.wrappers:NormalizeReward"]}
    write_run("normalised", [1], overrides=wrappers)
    write_run("plain", [1])
    normalised, plain = fnrl.compare("normalised", "plain")
    assert "NormalizeReward" in normalised["returns_note"]
    assert plain["improvement"] is None


def test_a_final_evaluation_that_is_not_finite_counts_as_failed():
    result = {"seed": 0, "return": None, "evaluated_step": 200, "best_return": 1, "failed": False}
    write_run("ours", [1], runs=[result], format_version=1)
    write_evaluations("sb3", [[1], [np.nan]])
    assert [(row["failed"], row["unscored"]) for row in fnrl.compare("ours", "sb3")] == [(1, 0), (1, 0)]


def test_the_three_formats_of_an_ordinary_table_are_fixed(capsys):
    write_run("a", [2, 2])
    write_run("b", [2])
    assert printed(capsys, "compare", "a", "b") == (
        "| method | tasks | seeds | failed | unscored | final mean | final IQM | P(beats the first) "
        "| best mean | at step |\n"
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |\n"
        "| a | Pendulum-v1 | 2 | 0 | 0 | 2.00 [2.00, 2.00] | 2.00 [2.00, 2.00] |  | 12.00 [12.00, 12.00] "
        "| 200 |\n"
        "| b | Pendulum-v1 | 1 | 0 | 0 | 2.00 | 2.00 | 0.50 | 12.00 | 200 |\n"
        "\nIntervals are 95%, over seeds.\n"
    )
    assert printed(capsys, "compare", "a", "--csv") == (
        "method,tasks,scaled,seeds,failed,unscored,final_mean,final_mean_low,final_mean_high,"
        "final_iqm,final_iqm_low,final_iqm_high,improvement,improvement_low,improvement_high,"
        "best_mean,best_mean_low,best_mean_high,steps,final_median,final_median_low,final_median_high,"
        "optimality_gap,optimality_gap_low,optimality_gap_high,scaled_by_runs,notes\n"
        "a,Pendulum-v1,False,2,0,0,2.0,2.0,2.0,2.0,2.0,2.0,,,,12.0,12.0,12.0,200,2.0,2.0,2.0,,,,,\n"
    )
    assert printed(capsys, "compare", "b", "--json") == (
        '[{"method": "b", "tasks": ["Pendulum-v1"], "scaled": false, "seeds": 1, "failed": 0, "unscored": 0, '
        '"final_mean": {"value": 2.0, "interval": null}, "final_iqm": {"value": 2.0, "interval": null}, '
        '"improvement": null, "best_mean": {"value": 12.0, "interval": null}, '
        '"steps": {"Pendulum-v1": 200}, "interpolated": false, "tasks_left_out": [], '
        '"final_median": {"value": 2.0, "interval": null}, "optimality_gap": null, "references": {}, '
        '"notes": []}]\n'
    )


@pytest.mark.parametrize(
    "change",
    [
        {"eval.env.kwargs.pay": 3},
        {"eval.max_steps": 4},
        {"env.wrappers": [lambda env: TimeLimit(env, 3)]},
        {"env.wrappers": ["gymnasium.wrappers:NormalizeReward"], "env.score": "wrapped"},
    ],
    ids=["another env", "a cap", "a time limit", "other returns"],
)
def test_a_task_is_what_evaluation_played(change):
    config = tiny({"factory": "tests.edge_envs:Reach"}, train={"steps": 5})
    train(config, out="plain")
    train(config, change, "changed")
    train(
        config, {"env.kwargs.pay": 9, "eval.env.kwargs.pay": 1.0, "eval.max_steps": 50}, "trained elsewhere"
    )
    train(config, {"env.kwargs.pay": 1.0}, "trained here")
    assert fnrl.compare("plain", "changed")[1]["improvement"] is None
    assert fnrl.compare("trained here", "trained elsewhere")[1]["improvement"]["value"] == 0.5


def test_a_secret_is_not_in_a_tasks_name():
    write_run("a", [1], overrides={"env.kwargs.token": "abc"})
    write_run("b", [1], overrides={"env.kwargs.token": "xyz"})
    assert "xyz" not in repr(fnrl.compare("a", "b"))


@pytest.mark.parametrize("label", ["__x__", "a_b _c_", "~~x~~", "&amp;", "<b>|[x](y)", "a\u00a0b"])
def test_a_name_stays_text_in_markdown(label, capsys):
    write_run("a", [1])
    page = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render(printed(capsys, "compare", "a", "--labels", label))
    )
    assert f"<td>{html.escape(label)}</td>" in page


def test_a_curve_leaves_out_evaluations_of_an_earlier_task():
    config = tiny({"factory": "tests.edge_envs:Reach"}, train={"steps": 20}, eval={"every": 10})
    train(config)
    for steps, pay, curve in ((20, 2, [[20, 14]]), (40, 3, [[30, 21], [40, 21]])):
        train(config, {"train.steps": steps, "eval.env.kwargs.pay": pay})
        assert fnrl.plot("run").axes[0].lines[0].get_xydata().tolist() == curve

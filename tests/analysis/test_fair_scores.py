"""Which step, which tasks and which seeds a comparison takes; and the plain CSV file."""

import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from tests.analysis.logs import final_means, write_file, write_run, write_scores


def line(*steps, slope=1):
    return {step: slope * step for step in steps}


@pytest.mark.parametrize(
    ("longer", "step", "interpolated"),
    [
        (line(300, 600, 900, 1200), 900, False),
        (line(600, 1200), 600, False),
        (line(250, 1250), 900, True),
        (line(300, 904), 900, False),
    ],
)
def test_runs_are_scored_at_a_step_that_all_reached(longer, step, interpolated):
    path = write_scores("s.csv", {("a", "t"): [line(300, 600, 900)], ("b", "t"): [longer]})
    first, second = fnrl.compare(path)
    assert (first["steps"], second["interpolated"]) == ({"t": step}, interpolated)
    assert final_means(path) == pytest.approx([step, step], rel=0.01)
    assert final_means(path, at="end") == [900, max(longer)]
    assert final_means(path, at=600) == [600, 600]


def test_a_run_with_no_score_by_that_step_is_refused_with_the_way_out(capsys):
    path = write_scores("s.csv", {("a", "t"): [line(100)], ("b", "t"): [line(700)]})
    assert main(["compare", path]) == 2
    assert "--at end" in capsys.readouterr().err
    assert main(["compare", path, "--at", "end", "--latex"]) == 0
    assert "at each run's own end" in capsys.readouterr().out


def test_steps_are_the_envs_own():
    write_run("single", [8], steps=600)
    write_run("repeated", [16], steps=400, overrides={"env.action_repeat": 3})
    assert final_means("single", "repeated") == [8, 8]
    assert fnrl.plot("repeated").axes[0].lines[0].get_xdata().tolist() == [600, 1200]


@pytest.mark.parametrize("before", [{}, {50: 999}], ids=["no score", "a high score"])
def test_a_method_that_mostly_fails_does_not_win(before, capsys):
    failed = before | {100: np.nan}
    path = write_scores("s.csv", {("steady", "t"): [50, 51, 52], ("wild", "t"): [90, failed, failed]})
    wild = fnrl.compare(path)[1]
    assert (wild["failed"], wild["improvement"]["value"]) == (2, pytest.approx(1 / 3))
    assert wild["final_mean"]["value"] == pytest.approx((90 + 50 + 50) / 3)
    assert fnrl.plot(path).axes[0].lines[1].get_ydata()[-1] == pytest.approx((90 + 50 + 50) / 3)
    main(["compare", path, "--latex"])
    assert [text[:8] for text in capsys.readouterr().out.splitlines() if "mathbf" in text] == ["{steady}"]


def test_only_tasks_that_all_ran_are_pooled_and_if_there_is_none_each_gets_a_row():
    scores = {("a", "x"): [1], ("a", "y"): [5], ("b", "y"): [4], ("b", "z"): [900]}
    assert final_means(write_scores("s.csv", scores)) == [5, 4]
    assert [own.get_ydata()[-2] for own in fnrl.plot("s.csv", profile=True).axes[0].lines] == [1, 0]
    path = write_scores("s.csv", scores | {("c", "x"): [2], ("c", "z"): [3]})
    with pytest.raises(fnrl.ConfigError, match="--by-task"):
        fnrl.compare(path)
    rows = fnrl.compare(path, by_task=True)
    assert {
        (row["method"], row["task"]): [row["final_mean"]["value"]] for row in rows
    }.items() > scores.items()


CLEAN = "method,task,seed,step,value\nMéthode,Cart,0,1000,1.5\nMéthode,Cart,1,1000,2.5\n"
SAVED_AGAIN = {
    "Excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "quotes and spaces": CLEAN.replace("Méthode,", '"Méthode", ').replace("step", " Step"),
    "an index column": "".join(f"{number or ''},{row}\n" for number, row in enumerate(CLEAN.splitlines())),
    "a repeated row and no last newline": CLEAN + CLEAN.splitlines()[-1].replace("1000", "1e3"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_csv_file_as_people_save_it_gives_the_same_table(form):
    write_file("clean.csv", CLEAN)
    write_file("saved.csv", SAVED_AGAIN[form])
    assert fnrl.compare("saved.csv") == fnrl.compare("clean.csv")
    assert final_means("clean.csv") == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2: save the file as UTF-8"),
        (CLEAN.encode("utf-16"), "should be a UTF-8 CSV file"),
        (CLEAN.replace("value", "score"), "with the columns method, task, seed, step, value"),
        (CLEAN.replace(",1,", ",0,"), "two values for Méthode on Cart with seed 0 at step 1,000"),
        (CLEAN.splitlines()[0], "has no rows"),
    ],
    ids=lambda value: str(value)[-15:],
)
def test_a_csv_file_that_cannot_be_read_is_named_with_the_cause(content, message):
    write_file("s.csv", content)
    with pytest.raises(fnrl.ConfigError, match=message):
        fnrl.compare("s.csv")


def test_a_method_may_be_spread_over_files_unless_they_hold_the_same_seed():
    for name, task in (("one", "x"), ("two", "y"), ("again", "x")):
        write_scores(f"{name}.csv", {("sac", task): [1]})
    assert [row["tasks"] for row in fnrl.compare("one.csv", "two.csv")] == [["x", "y"]]
    assert [row["method"] for row in fnrl.compare("one.csv", "again.csv")] == ["one.csv/sac", "again.csv/sac"]

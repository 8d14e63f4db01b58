"""monitor.csv, evaluations.npz and progress.csv, as they are written and as they are saved again."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import fnrl
from tests.analysis.logs import column, final_means, monitor_text, write_evaluations, write_file

MONITOR = monitor_text([(-1.5, 10, 0.25), (1234.5, 1200, 2.5), (3, 30, 4)])
PROGRESS = "time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n100,1.0,\n100,,9.0\n200,,7.25\n"


def through_a_spreadsheet(text, delimiter=",", decimal=".", **options):
    """It splits the JSON of the first line at its comma, and pads every row to one width."""
    first, *rest = csv.reader(text.splitlines())
    rows = [[*first, ""], *([cell.replace(".", decimal) for cell in row] for row in rest)]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, **options).writerows(rows)
    return saved.getvalue()


SAVED_AGAIN = {
    "Excel": through_a_spreadsheet(MONITOR).encode("utf-8-sig"),
    "semicolons and decimal commas": through_a_spreadsheet(MONITOR, ";", ","),
    "tabs": through_a_spreadsheet(MONITOR, "\t"),
    "all quoted": through_a_spreadsheet(MONITOR, quoting=csv.QUOTE_ALL),
    "CR": MONITOR.replace("\n", "\r"),
    "CR CR LF": MONITOR.replace("\n", "\r\r\n"),
    "empty rows": MONITOR + ",,\n\n",
    "no last newline": MONITOR.rstrip(),
    "a title": "Essai numéro 3\n".encode("cp1252") + MONITOR.encode(),
    "lengths as decimals": MONITOR.replace(",10,", ",10.0,"),
    "sorted by return": monitor_text([(1234.5, 1200, 2.5), (3, 30, 4), (-1.5, 10, 0.25)]),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_monitor_file_that_was_saved_again_gives_the_same_rows(form, caplog):
    write_file("sb3/monitor.csv", MONITOR)
    clean = fnrl.load_runs("sb3")
    assert column("sb3", "episode_return") == [(10, -1.5), (1210, 1234.5), (1240, 3)]
    write_file("sb3/monitor.csv", SAVED_AGAIN[form])
    write_file("sb3/._monitor.csv", b"\x00\x05\x16\x07\xff Mac OS X")
    assert fnrl.load_runs("sb3") == clean
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MONITOR.encode("utf-16"), ": it should be UTF-8 text"),
        (MONITOR.replace("1200", '"1,200"'), ", line 4: episode_length `1,200` may have a thousands"),
        (MONITOR.replace("1234.5", "#VALUE!"), ", line 4: episode_return `#VALUE!` is not a plain number"),
        (MONITOR.replace("1234.5", "1234,5"), ", line 4: it has more cells than the header"),
        (MONITOR.replace(",1200,2.5", ""), ", line 4: it has no episode_length"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_monitor_file_that_cannot_be_read_is_named_with_the_cause(content, message):
    write_file("sb3/monitor.csv", content)
    with pytest.raises(fnrl.ConfigError, match=re.escape(f"monitor.csv{message}")):
        fnrl.compare("sb3")


def test_a_cut_last_row_is_named_and_never_read_as_a_shorter_number(caplog):
    write_file("monitor/monitor.csv", MONITOR + "7,1")
    assert len(fnrl.load_runs("monitor")) == 3
    assert "monitor.csv, line 6: a row that is cut short" in caplog.text
    write_file("progress/progress.csv", PROGRESS + "300,12")
    assert column("progress", "episode_return") == [(100, 1)]
    assert "progress.csv, line 5: a row that is cut short" in caplog.text


def test_a_resumed_runs_files_follow_each_other_and_parallel_envs_interleave():
    write_file("sb3/1.monitor.csv", monitor_text([(1, 10, 1), (3, 10, 3)], started=1000))
    write_file("sb3/2.monitor.csv", monitor_text([(2, 10, 1.5), (4, 10, 3.5)], started=1000.5))
    write_file("sb3/0-resumed.monitor.csv", monitor_text([(5, 10, 1), (6, 10, 2)], started=90_000))
    assert column("sb3", "episode_return") == [(10 * number, number) for number in range(1, 7)]
    assert [seconds for _, seconds in column("sb3", "seconds")] == [1, 2, 3, 4, 5, 6]


def test_a_resumed_run_that_appends_to_its_file_stays_in_order():
    write_file("sb3/monitor.csv", monitor_text([(1, 10, 1), (5, 10, 2), (3, 10, 1), (4, 10, 2)]))
    assert column("sb3", "episode_return") == [(10, 1), (20, 5), (30, 3), (40, 4)]


@pytest.mark.parametrize("results", [[[7, 9], [4, 6]], [[[7], [9]], [[4], [6]]], [8, 5]], ids=str)
def test_evaluations_of_each_shape_are_read(results):
    write_evaluations("sb3", results, successes=[[False, False], [True, False]])
    (row,) = fnrl.compare("sb3")
    assert (row["final_mean"]["value"], row["best_mean"]) == (5, None)
    assert final_means("sb3", metric="eval_success") == [0.5]


def test_ragged_successes_do_not_cost_the_returns(caplog):
    write_evaluations("sb3", [[1], [2]], successes=np.array([[True], [True, False]], object))
    assert final_means("sb3") == [2]
    assert "evaluations.npz are left out" in caplog.text


@pytest.mark.parametrize("kept", [0, 100])
def test_cut_evaluations_are_named(kept):
    write_evaluations("sb3", [[1], [2]])
    write_file("sb3/evaluations.npz", Path("sb3/evaluations.npz").read_bytes()[:kept])
    with pytest.raises(fnrl.ConfigError, match=r"cannot read \S+evaluations\.npz"):
        fnrl.compare("sb3")


def test_evaluations_are_timed_by_the_episodes_around_them():
    write_file("sb3/monitor.csv", monitor_text([(0, 50, 1), (0, 200, 5)]))
    write_evaluations("sb3", [[1], [2]])
    assert fnrl.plot("sb3", x="seconds").axes[0].lines[0].get_xydata().tolist() == [[2, 1], [4, 2]]


@pytest.mark.parametrize(
    "content", [PROGRESS, "\ufeff" + PROGRESS.replace(",", ";").replace(".", ",").replace("\n", "\r\n")]
)
def test_a_progress_file_alone_is_a_run(content):
    write_file("sb3/progress.csv", content)
    (row,) = fnrl.compare("sb3")
    assert (row["final_mean"]["value"], row["best_mean"]) == (7.25, None)
    assert column("sb3", "episode_return") == [(100, 1)]


def test_the_order_of_a_progress_files_columns_does_not_matter():
    write_file("sb3/progress.csv", PROGRESS)
    clean = fnrl.load_runs("sb3")
    write_file("sb3/progress.csv", "\n".join(",".join(line.split(",")[::-1]) for line in PROGRESS.split()))
    assert fnrl.load_runs("sb3") == clean


@pytest.mark.parametrize("place", ["sb3", "sb3/eval", "sb3/logs"])
def test_a_progress_file_beside_the_same_runs_evaluations_is_no_second_seed(place):
    write_evaluations("sb3/eval", [[9], [7.25]])
    write_file(f"{place}/progress.csv", PROGRESS)
    assert fnrl.compare("sb3")[0]["seeds"] == 1


def test_another_librarys_progress_file_is_left_out_by_name(caplog):
    write_evaluations("sb3", [[1], [2]])
    write_file("sb3/other/progress.csv", "Epoch,AverageEpRet\n1,2\n")
    assert fnrl.compare("sb3")[0]["seeds"] == 1
    assert "other/progress.csv is left out" in caplog.text


def test_a_backup_is_counted_once_but_seeds_that_both_reach_the_top_score_are_two(caplog):
    for seed in (0, 1):
        write_file(f"timed/{seed}/monitor.csv", monitor_text([(500, 500, 1)], started=1000 + seed))
        write_evaluations(f"timed/{seed}", [[500], [500]])
        write_evaluations(f"untimed/{seed}", [[500], [500]])
    shutil.copytree("timed/0", "timed/0 copy")
    assert [row["seeds"] for row in fnrl.compare("timed", "untimed")] == [2, 2]
    assert caplog.text.count("is a copy of") == 1


def test_what_stable_baselines_own_logger_writes_is_read():
    from stable_baselines3.common.logger import configure

    logger = configure("sb3", ["csv"])
    for step, key in ((100, "rollout/ep_rew_mean"), (200, "eval/mean_reward"), (300, "eval/success_rate")):
        logger.record("time/total_timesteps", step)
        logger.record("train/note", 'text, with "quotes"')
        logger.record(key, step / 1000)
        logger.dump(step)
    logger.close()
    assert final_means("sb3") == [0.2]
    assert column("sb3", "episode_return") == [(100, 0.1)]
    assert column("sb3", "eval_success") == [(300, 0.3)]


def test_training_episodes_are_averaged_over_the_last_tenth_of_the_steps():
    write_file("sb3/monitor.csv", monitor_text([(n + 30 * (-1) ** n, 10, n) for n in range(1, 201)]))
    assert final_means("sb3", metric="episode_return") == [np.mean(range(181, 201))]


TRAINING = [(1, 20, second) for second in range(1, 41)]


@pytest.mark.parametrize(
    "files",
    [
        {
            "0.monitor.csv": monitor_text(TRAINING),
            "1.monitor.csv": monitor_text([(9, 20, 30 + n / 99) for n in range(5)]),
        },
        {"monitor.csv": monitor_text(TRAINING), "test.monitor.csv": monitor_text(TRAINING, 9000)},
        {"sac.monitor.csv": monitor_text(TRAINING), "td3.monitor.csv": monitor_text(TRAINING, 9000)},
        {"a/monitor.csv": monitor_text(TRAINING), "b/monitor.csv": monitor_text(TRAINING, 1000.502)},
        {"monitor.csv": monitor_text(TRAINING), "eval/monitor.csv": monitor_text([(9, 20, 30)], 1001)},
    ],
    ids=["bursts", "a final test", "two models", "a folder for each env", "a folder for evaluation"],
)
def test_monitors_that_are_neither_one_run_nor_seeds_are_refused(files):
    for name, text in files.items():
        write_file(f"sb3/{name}", text)
    with pytest.raises(fnrl.ConfigError, match="one run"):
        fnrl.compare("sb3", metric="episode_return")


def test_seeds_that_ran_side_by_side_are_seeds():
    for seed, pace in enumerate((1, 1.02)):
        write_file(
            f"sb3/{seed}/monitor.csv",
            monitor_text([(seed, 20, pace * n) for n in range(1, 41)], 1000 + seed / 99),
        )
    assert fnrl.compare("sb3", metric="episode_return")[0]["seeds"] == 2

"""fnrl's run folders as users keep them: linked, copied, edited and damaged."""

import re
import shutil
from pathlib import Path

import pytest

import fnrl
from fnrl.cli import main
from tests.analysis.logs import column, final_means, write_evaluations, write_file, write_run
from tests.running import ROOT

STORED = ROOT / "tests" / "fixtures" / "format-1"


def seeds(folder):
    return [row["seeds"] for row in fnrl.compare(folder)]


def test_a_linked_run_is_followed_once_and_links_lead_nowhere_else(caplog):
    write_run("all/mine/first", [1])
    write_run("all/other", [100], overrides={"seed": 7})
    write_run("scratch/second", [3], overrides={"seed": 1})
    links = {"second": "scratch/second", "latest": "all/mine/first", "up": "all", "loop": "all/mine"}
    for name, target in (links | {"gone": "purged"}).items():
        Path("all/mine", name).symlink_to(Path(target).absolute())
    assert (seeds("all/mine"), final_means("all/mine")) == ([2], [2])
    assert "gone is left out: it is a link to nothing" in caplog.text
    assert "copy" not in caplog.text


def test_a_backup_is_counted_once_and_noted_once(caplog):
    write_run("mine/run", [1, 3])
    shutil.copytree("mine/run", "mine/run.bak")
    assert seeds("mine") == [2]
    (note,) = caplog.messages
    assert re.search(r"run\.bak is a copy of \S+run,", note)
    assert len(fnrl.load_runs("mine")) == 4


def test_of_a_run_and_its_earlier_backup_the_one_that_got_further_is_scored():
    write_run("mine/the-run", [5], steps=400)
    write_run("mine/bak", [1])
    first_row = Path("mine/the-run/metrics.jsonl").read_text().splitlines()[0]
    write_file("mine/bak/metrics.jsonl", first_row + "\n")
    assert final_means("mine") == [5]


def test_a_seed_that_was_trained_twice_is_counted_once_with_a_note(caplog):
    write_run("mine/first", [1])
    write_run("mine/again", [1])
    assert seeds("mine") == [1]
    assert "repeats a seed" in caplog.text


@pytest.mark.parametrize("content", ['{"accuracy": 1}', "[1]", '{"format": 3}', "{", "", b"\xff\xfe\x01"])
def test_another_tools_summary_is_ignored(content, caplog):
    write_run("mine/run", [1])
    write_evaluations("sb3", [[0], [4]])
    for folder in ("mine", "mine/run/wandb", "sb3"):
        write_file(f"{folder}/summary.json", content)
    write_file("mine/config.yaml", "lr: 0.1")
    assert final_means("mine", "sb3") == [1, 4]
    assert caplog.text == ""


@pytest.mark.parametrize("command", [["compare"], ["plot", "--out", "curve.png"]])
@pytest.mark.parametrize(("kept", "fault"), [(60, "cut short"), (0, "cut short"), (None, "missing")])
def test_a_lost_summary_is_reported_with_the_command_that_rebuilds_it(command, kept, fault, capsys):
    summary = shutil.copytree(STORED / "two-seeds", Path("run").resolve()) / "summary.json"
    if kept is None:
        summary.unlink()
    else:
        summary.write_bytes(summary.read_bytes()[:kept])
    assert main([*command, "run"]) == 2
    message = capsys.readouterr().err
    assert f"{summary} is {fault}" in message
    assert f"`fnrl train {summary.parent}" in message


def test_a_run_with_no_summary_does_not_stop_the_others(caplog):
    write_run("mine/whole", [1])
    write_run("mine/lost", [9], overrides={"seed": 1})
    Path("mine/lost/summary.json").unlink()
    assert final_means("mine") == [1]
    assert "lost/summary.json is missing, and the run has no checkpoint" in caplog.text


@pytest.mark.parametrize("name", sorted(path.parent.name for path in STORED.glob("*/summary.json")))
def test_every_row_of_a_stored_run_is_read(name):
    folder = STORED / name
    assert len(fnrl.load_runs(folder)) == len((folder / "metrics.jsonl").read_text().splitlines())


SAVED_AGAIN = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last newline": str.rstrip,
    "two rows on a line": lambda text: text.replace("\n", "", 1),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_log_as_editors_save_it_loses_no_row(form, caplog):
    write_run("run", [2, 4])
    clean = fnrl.load_runs("run")
    write_file("run/metrics.jsonl", SAVED_AGAIN[form](Path("run/metrics.jsonl").read_text()))
    assert fnrl.load_runs("run") == clean
    assert caplog.text == ""


def test_a_summary_and_a_config_as_windows_saves_them_are_read():
    write_run("run", [2, 4])
    for name in ("summary.json", "config.yaml"):
        write_file(f"run/{name}", Path("run", name).read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert final_means("run") == [3]


@pytest.mark.parametrize(("layout", "line"), [("{0}\n{1}\n{cut}", 3), ("{0}\n{cut}{1}\n", 2)])
def test_a_cut_row_is_named_and_the_whole_ones_are_read(layout, line, caplog):
    write_run("run", [2])
    whole = Path("run/metrics.jsonl").read_text().splitlines()
    write_file("run/metrics.jsonl", layout.format(*whole, cut='{"step": 150, "se'))
    assert column("run", "eval_return") == [(100, 1), (200, 2)]
    assert re.search(rf"metrics\.jsonl, line {line}: .* cut short", caplog.text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"step": 1, "seed": 0}\nnotes\n', r"metrics\.jsonl, line 2: a row should be a whole JSON object"),
        ("[1, 2]\n", r"metrics\.jsonl, line 1: a row should be a whole JSON object"),
        pytest.param("[" * 100_000 + "\n", "line 1: a row should be", id="deep"),
        ('{"step": 1, "seed": 0}\n'.encode("utf-16"), r"metrics\.jsonl: it is not UTF-8"),
        ('{"step": 1, "seed": 0, "eval_return": "high"}\n', "at step 1, .* should be numbers"),
    ],
)
def test_a_log_that_cannot_be_read_is_named_with_the_cause(content, message):
    write_run("run", [2])
    write_file("run/metrics.jsonl", content)
    with pytest.raises(fnrl.ConfigError, match=message):
        fnrl.plot("run")

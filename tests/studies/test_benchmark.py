"""From a benchmark's file to its report."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.studies.benchmark_file import Benchmark
from tests.analysis.logs import write_file, write_scores
from tests.running import ROOT, assert_same_state, tiny

COUNTING = {"env.factory": "tests.toy_envs:Counting"}
# Whatever the policy does, the returns are 3 and 12.
TASKS = {
    "short": COUNTING | {"reference": [0, 6]},
    "long": COUNTING | {"env.kwargs": {"length": 6, "reward": 2}, "agent.gamma": 0.5, "reference": [2, 12]},
}


def file(**changes):
    base = tiny(train={"steps": 40}, eval={"every": 20})
    return {"base": base, "seeds": 2, "tasks": TASKS, "methods": {"DDPG": {}}} | changes


def run(given, **options):
    return fnrl.benchmark(given, "out", progress=False, **options)


def written():
    return {str(path.parent): path.stat().st_mtime_ns for path in Path("out").glob("*/*/metrics.jsonl")}


def test_each_cell_gets_its_settings_and_only_new_cells_train_later():
    write_scores("theirs.csv", {("old", "short"): [{40: 6}, {40: 6}], ("old", "long"): [{40: 2}, {40: 2}]})
    methods = {"DDPG": {"tasks": {"long": {"agent.tau": 0.5}}}, "Old": {"results": "theirs.csv"}}
    first = run(file(methods=methods))
    configs = [load_config(f"out/DDPG/{task}").agent for task in TASKS]
    assert [(own.gamma, own.tau) for own in configs] == [(0.99, 0.005), (0.5, 0.5)]
    assert [row["final_mean"]["value"] for row in first.by_task] == [3, 6, 12, 2]
    assert [(row["method"], row["final_mean"]["value"]) for row in first.summary] == [
        ("DDPG", 0.75),
        ("Old", 0.5),
    ]
    assert fnrl.compare("out") == first.summary
    page = (first.report / "report.html").read_text()
    assert [source[:14] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/png"] * 6
    assert len(list(first.report.glob("*.pdf"))) == 6

    before = written()
    methods["a/b"] = {"agent.actor_lr": 0.01}
    later = run(file(methods=methods, seeds=3))
    assert before.items() < written().items()
    assert [row["seeds"] for row in later.summary] == [6, 4, 6]
    assert fnrl.compare("out/DDPG")[0]["seeds"] == 6
    with pytest.raises(fnrl.ConfigError, match=r"(?s)DDPG on short.*agent\.tau.*another name"):
        run(file(methods={"DDPG": {"agent.tau": 0.3}}))


def test_a_failed_cell_stops_no_other_and_shows_in_the_report(capsys, monkeypatch):
    monkeypatch.setattr("fnrl.analysis.report.find_spec", lambda name: None)  # the figures take the time
    tasks = {"shaky": {"env.kwargs": {"trouble": "raise", "at": 30}}, "firm": {}}
    Path("b.yaml").write_text(dump_yaml(file(tasks=tasks)))
    assert main(["benchmark", "b.yaml", "--out", "out"]) == 1
    assert "DDPG on shaky" in capsys.readouterr().err
    assert "the simulator fell over" in Path("out/report/report.md").read_text()
    rows = csv.DictReader(Path("out/report/tasks.csv").read_text().splitlines())
    assert [(row["tasks"], row["failed"]) for row in rows] == [("shaky", "2"), ("firm", "0")]


def test_the_last_shard_writes_the_report_and_a_stopped_cell_goes_on(monkeypatch):
    monkeypatch.setattr("fnrl.analysis.report.find_spec", lambda name: None)
    tasks = {"stopped": {"env.kwargs": {"trouble": "SIGINT", "at": 25}}, "other": {}}
    assert run(file(tasks=tasks), shard=(1, 2)).report is None
    assert list(written()) == ["out/DDPG/other"]
    with pytest.raises(KeyboardInterrupt):
        run(file(tasks=tasks), shard=(0, 2))
    assert json.loads(Path("out/DDPG/stopped/summary.json").read_text())["status"] == "interrupted"
    Path("mended").touch()
    assert run(file(tasks=tasks), shard=(0, 2)).report == Path("out/report")
    assert_same_state("out/DDPG/stopped", "out/DDPG/other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": {"DDPG": {}, "last": {"agent.gama": 0.9}}}, "last on short.*agent.gamma"),
        ({"methods": {"DDPG": {}, "last": {"agent.name": "dqn"}}}, "last on short.*Discrete"),
        ({"methods": {"DDPG": {"tasks": {"shrot": {}}}}}, "no task.*short"),
        ({"methods": {"DDPG": {"seeds": 3}}}, "top of the file"),
        ({"methods": {"DDPG": {}, "ddpg": {}}}, "only in case"),
        ({"methods": {"DDPG": {}, "Old": {"results": "absent.csv"}}}, "absent.csv"),
        ({"methods": ["sac"]}, "each name its settings"),
        ({"methods": None}, "needs `methods`"),
        ({"tasks": "mujuco"}, "mujoco"),
        ({"tasks": ["mujoco/hoper"]}, "hopper"),
        ({"tasks": {"a": COUNTING | {"reference": [5, 5]}}}, r"\[low, high\]"),
        ({"tasks": {"a": COUNTING | {"reference": "dmc"}}}, "no scores for"),
        ({"at": 100}, "ends at 40"),
        ({"at": "1k"}, "should be a step"),
        ({"metric": "eval_retrun"}, "eval_return"),
        ({"methods": {"Old": {"result": "old.csv"}}}, "Did you mean `results`"),
        ({"methods": {"TD3": {"agent.name=td3": None}}}, "`agent.name: td3` in place of"),
    ],
)
def test_a_mistake_in_any_cell_is_named_before_one_trains(changes, message):
    with pytest.raises(fnrl.ConfigError, match=f"(?s){message}"):
        run(file(**changes))
    assert not Path("out").exists()


def test_the_readmes_comparison_is_nine_cells_of_three_seeds():
    cells = Benchmark("mujoco-100k").cells
    assert {(cell.config.env.id, cell.config.agent.name) for cell in cells} == {
        (f"{env}-v5", agent)
        for env in ("HalfCheetah", "Hopper", "Walker2d")
        for agent in ("sac", "td3", "xqc")
    }
    assert {(cell.config.train.steps, cell.config.run_seeds) for cell in cells} == {
        (100_000, range(100, 103))
    }


def of_results(names):
    curves = {
        (name, task): [{0: 0, 50: place + seed, 100: 3 * place + seed} for seed in range(3)]
        for place, name in enumerate(names)
        for task in TASKS
    }
    write_scores("all.csv", curves)
    return file(methods={name: {"results": "all.csv"} for name in names}, at=100)


def test_with_references_no_method_moves_anothers_figures_and_without_them_the_table_says_so(monkeypatch):
    monkeypatch.setattr("fnrl.analysis.report.find_spec", lambda name: None)
    given = of_results(["a", "b", "c"])
    whole = run(given).summary
    curves = Path("out/report/curves.csv").read_text().splitlines()
    assert "runs at hand" not in Path("out/report/report.md").read_text()
    del given["methods"]["c"]
    assert run(given).summary == whole[:2]
    fewer = Path("out/report/curves.csv").read_text().splitlines()
    assert {line for line in fewer if line.startswith("iqm_steps")} < set(curves)
    run(given | {"tasks": TASKS | {"long": COUNTING}})
    assert re.search("long.*runs at hand", Path("out/report/report.md").read_text())


def test_an_envs_name_stands_for_the_one_task_on_it_that_the_results_do_not_name(monkeypatch):
    monkeypatch.setattr("fnrl.analysis.report.find_spec", lambda name: None)
    write_scores("old.csv", {("old", "Pendulum-v1"): [1], ("old", "light"): [2]})
    tasks = {name: {"env.id": "Pendulum-v1"} for name in ("heavy", "light")}
    table = run({"tasks": tasks, "methods": {"Old": {"results": "old.csv"}}}).by_task
    assert [(row["task"], row["final_mean"]["value"]) for row in table] == [("heavy", 1), ("light", 2)]


ODD_NAMES = ["<b>R&D</b>", "50%_of_$x$ {#1}", "=a|b ~^\\", "Ωmega é"]


def test_names_stay_text_in_every_format():
    report = run(of_results(ODD_NAMES)).report
    assert "<b>R" not in (report / "report.html").read_text()
    assert r"50\%\_of\_\$x\$ \{\#1\}" in (report / "summary.tex").read_text()
    assert r"a\|b" in (report / "report.md").read_text()
    assert "'=a|b" in (report / "summary.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("names", [ODD_NAMES, [f"method {n}" for n in range(25)]], ids=["odd", "many"])
def test_the_latex_compiles_and_fits_the_page(names):
    report = run(of_results(names)).report
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    compiled = subprocess.run(
        latex, cwd=report, capture_output=True, text=True, errors="replace", check=False
    )
    assert compiled.returncode == 0, compiled.stdout[-2000:]
    assert "Overfull" not in compiled.stdout


def test_the_sbatch_file_trains_its_shard_and_asks_to_be_requeued_once_that_has_saved():
    training = (
        "import os, signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "os.kill(os.getppid(), signal.SIGUSR1)\n"
        "signal.sigwait([signal.SIGTERM])\n"
        "print(*sys.argv[1:], 'saved')\n"
    )
    write_file("bin/fnrl", f"#!{sys.executable}\n{training}")
    write_file("bin/scontrol", '#!/bin/sh\necho "$@"\n')
    for path in Path("bin").iterdir():
        path.chmod(0o755)
    job = {"SLURM_ARRAY_TASK_ID": "2", "SLURM_ARRAY_TASK_COUNT": "9", "SLURM_JOB_ID": "77"}
    printed = subprocess.check_output(
        ["bash", ROOT / "examples" / "benchmark.sbatch", "b.yaml", "out"],
        env=job | {"PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"},
        text=True,
        timeout=60,
    )
    assert printed == "benchmark b.yaml --out out --shard 2/9 saved\nrequeue 77\n"


def test_the_report_says_which_cells_were_trained_before_their_code_was_edited(caplog):
    code = Path("edited_method.py")
    code.write_text("def same(make, *spaces):\n    return make(*spaces)\n")
    given = file(
        seeds=1, tasks={"short": TASKS["short"]}, methods={"Mine": {"agent.wrapper": "edited_method:same"}}
    )
    assert "last edited" not in (run(given).report / "report.md").read_text()
    code.write_text(code.read_text() + "# changed\n")
    assert "last edited" in (run(given).report / "report.md").read_text()
    assert "Mine was trained on short before `edited_method` was last edited" in caplog.text

"""`fnrl search` and `fnrl list`."""

import json
import statistics
from pathlib import Path

import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.studies import searching
from tests.analysis.logs import write_run
from tests.running import rows, tiny

CONFIG = tiny(seeds=2, train={"steps": 60})
RANGES = {"agent.actor_lr,agent.critic_lr": "loguniform(1e-4,1e-1)", "agent.tau": "choice(0.01,0.5)"}


def search(ranges=RANGES, config=CONFIG, out="out", **options):
    options = {"trials": 4, "together": 4, "fresh_seeds": 2} | options
    return fnrl.search(config, ranges, out=out, progress=False, **options)


def test_trials_train_together_poor_ones_stop_and_the_winner_gets_fresh_seeds(monkeypatch):
    batches, train_together = [], searching.train_together

    def counted(configs, *arguments, **options):
        batches.append(len(configs))
        return train_together(configs, *arguments, **options)

    monkeypatch.setattr(searching, "train_together", counted)
    result = search()
    assert batches == [4, 2, 1, 1]
    for trial in result.trials:
        folder = f"out/trial-{trial.number}"
        agent = load_config(folder).agent
        assert agent.actor_lr == agent.critic_lr == trial.overrides["agent.actor_lr"]
        scores = [row["eval_return"] for row in rows(folder) if "eval_return" in row]
        assert trial.scores == [
            statistics.fmean(pair) for pair in zip(scores[::2], scores[1::2], strict=True)
        ]
    by_first_score = sorted(result.trials, key=lambda trial: trial.scores[0])
    assert [len(trial.scores) > 1 for trial in by_first_score] == [False, False, True, True]
    assert result.best.state == "complete"
    assert result.fresh_scores == result.fresh.returns
    assert list(result.fresh_scores) == [100, 101]
    assert load_config(result.fresh.out).agent.actor_lr == result.best.overrides["agent.actor_lr"]
    assert result.study.best_trial.number == result.best.number


def test_a_search_that_was_cut_short_ends_as_its_twin_and_can_be_extended(monkeypatch):
    whole, save = search(out="whole"), searching.Search._save

    def dies_before_it_saves_a_second_score(self):
        if any(len(trial.scores) == 2 for trial in self._trials):
            raise KeyboardInterrupt
        save(self)

    with monkeypatch.context() as patch:
        patch.setattr(searching.Search, "_save", dies_before_it_saves_a_second_score)
        with pytest.raises(KeyboardInterrupt):
            search()
    assert search().trials == whole.trials
    more = search(trials=6)
    assert (more.trials[:4], len(more.trials)) == (whole.trials, 6)
    with pytest.raises(fnrl.ConfigError, match="other ranges"):
        search({"agent.tau": "uniform(0.1,0.2)"})
    with pytest.raises(fnrl.ConfigError, match=r"agent\.gamma"):
        search(RANGES | {"agent.gamma": 0.5})


def test_the_command_outlasts_a_trial_that_fails_and_prints_settings_to_paste(capsys):
    Path("c.yaml").write_text(dump_yaml(CONFIG))
    words = ["search", "c.yaml", "env.kwargs.trouble=choice(null,nan reward)", "env.kwargs.at=12"]
    assert main([*words, "--trials", "4", "--fresh-seeds", "2", "--out", "out"]) == 0
    printed = capsys.readouterr().out
    states = {trial["state"] for trial in json.loads(Path("out/search.json").read_text())["trials"]}
    assert states == {"complete", "failed"}
    assert "    env.kwargs.trouble=null\n" in printed
    assert "On 2 fresh seed(s)" in printed


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"agent.tau": 0.1}, "needs a range"),
        ({"agent.tua": "uniform(0.1,0.2)"}, "agent.tau"),
        ({"agent.tau": "unifrom(0.1,0.2)"}, "uniform"),
        ({"agent.tau": "loguniform(0,1)"}, "above 0"),
        ({"agent.tau": "uniform(0.2,0.1)"}, "the lower first"),
        ({"agent.gamma": "uniform(0.9,1.1)"}, "agent.gamma"),
        ({"replay.batch_size": "uniform(2,8)"}, "batch_size"),
        ({"seed": "int(0,9)"}, "has no range"),
    ],
)
def test_a_range_that_does_not_fit_is_refused_before_anything_trains(ranges, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        search(ranges)
    assert not Path("out").exists()


def test_list_shows_each_run_with_the_settings_that_differ(capsys):
    write_run("runs/a", [1, 3], overrides={"agent.tau": 0.1, "train.steps": 200})
    write_run("runs/more/b", [5, None], overrides={"agent.tau": 0.2, "train.steps": 400}, status="running")
    write_run("runs/c", [1])
    Path("runs/c/config.yaml").write_text("{")
    assert main(["list", "runs"]) == 0
    _, a, c, b = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert a.startswith("a finished 200 2.00 ")
    assert b.startswith("more/b running, 1 of 2 seeds failed 200 of 400 5.00 ")
    assert ["agent.tau=0.1" in a, "agent.tau=0.2" in b, "Pendulum" in a] == [True, True, False]
    assert c.startswith("c unreadable")
    assert main(["list", "absent"]) == 2

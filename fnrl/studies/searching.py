"""`fnrl.search`: Optuna proposes a wave of trials, which train together, and poor ones stop early.

search.json holds all that has been decided, and Optuna's study is built anew from it for each wave.
"""

import logging
import os
import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fnrl.config.schema import Config
from fnrl.config.sources import Source, check_keys_apply
from fnrl.errors import ConfigError, TrainingError, require_extra
from fnrl.runs.api import Result
from fnrl.runs.callbacks import Report
from fnrl.runs.same_run import is_finished, last_step_of, settled
from fnrl.runs.together import check_shard, load_point, planned_batches, train_together
from fnrl.settings.user_code import working_directory_importable
from fnrl.storage.files import read_json, to_json, write_atomically, writing_to
from fnrl.storage.folder import is_run_folder, read_summary
from fnrl.storage.locks import locked
from fnrl.storage.metrics_log import read_rows
from fnrl.storage.migrations import newest_version, upgraded
from fnrl.storage.migrations.studies import SEARCH_CHAIN
from fnrl.studies.ranges import as_overrides, split_ranges

log = logging.getLogger("fnrl")
FILE, FORMAT = "search.json", "fnrl-search"
STAGES = 3  # equal parts of a trial's steps. After each but the last, it stops if it is below the median
_FIRST_FRESH_SEED = 100


class Trial(BaseModel):
    """One set of values, which trains on all of the config's seeds.

    Attributes:
        number: Its run folder is `trial-<number>`.
        drawn: Optuna's value for each range, which for a choice is an index.
        overrides: The values, by config key.
        scores: The mean over the seeds, after each third of the steps that it has trained.
        state: `running`, `pruned`, `failed` or `complete`.
        error: Why it failed.
    """

    number: int
    drawn: dict[str, Any]
    overrides: dict[str, Any]
    scores: list[float] = []
    state: Literal["running", "pruned", "failed", "complete"] = "running"
    error: str | None = None


@dataclass(frozen=True)
class SearchResult:
    """What `fnrl.search` gives.

    Attributes:
        trials: All of them, in order.
        best: The complete trial with the highest final score. That score picked it, so it flatters it.
        metric: What the scores are, which is the config's `eval.best_by`.
        fresh: The run of the best values on seeds that no trial had.
        fresh_scores: Its final score for each of those seeds, or `None` for one that failed.
        study: An `optuna.Study` of the trials, for Optuna's own plots.
    """

    trials: list[Trial]
    best: Trial
    metric: str
    fresh: Result
    fresh_scores: dict[int, float | None]
    study: Any


def _stage_end(config: Config, stage: int) -> int:
    return min((stage + 1) * config.eval.every, last_step_of(config))


def _scores(folder: Path, config: Config, stage: int) -> dict[int, float] | None:
    """By seed, from the first evaluation at or after the stage's end. `None` if there is none yet."""
    path, metric = folder / "metrics.jsonl", config.eval.best_by
    rows = [row for row in (read_rows(path) if path.exists() else []) if row and "eval_return" in row]
    reached = [row for row in rows if row["step"] >= _stage_end(config, stage)]
    if reached and metric not in reached[0]:
        raise ConfigError(f"`eval.best_by` is `{metric}`, which no evaluation episode has given")
    return {row["seed"]: row[metric] for row in reversed(reached)} or None


class Search:
    def __init__(self, source: Source, settings: Mapping[str, Any], trust: bool | None = None) -> None:
        require_extra("`fnrl search`", "search", "optuna")
        self._source, self._trust = source, trust
        self._ranges, self._fixed = split_ranges(settings)
        self._trials: list[Trial] = []
        typical = {key: own.probes()[0] for key, own in self._ranges.items()}
        self.typical_config = self._config(as_overrides(typical))
        for key, own in self._ranges.items():
            for value in own.probes():
                self._config(as_overrides(typical | {key: value}))
        if all(own.kind != "choice" for own in self._ranges.values()):  # which could switch a part on
            check_keys_apply(self.typical_config, source, self._fixed | as_overrides(typical))
        if not (self.typical_config.eval.episodes and self.typical_config.train.steps):
            raise ConfigError(
                "a search scores its trials as they step an env: set `eval.episodes` and `train.steps`"
            )

    def run(self, out: Path, trials: int, together: int, fresh_seeds: int, progress: bool) -> SearchResult:
        for name, count in {"trials": trials, "together": together, "fresh_seeds": fresh_seeds}.items():
            if count < 1:
                raise ConfigError(f"`{name}` should be at least 1, but is {count}")
        check_shard((0, 1), "search")
        if out.is_file() or is_run_folder(out):
            raise ConfigError(f"{out} is a file or a single run. Choose another folder for the search.")
        self._out, self._progress = out, progress
        with writing_to(out):
            out.mkdir(parents=True, exist_ok=True)
        with locked(out / ".lock", out):
            self._load()
            while (running := self._in("running")) or len(self._trials) < trials:
                self._train_stage(running or self._propose(min(together, trials - len(self._trials))))
                self._save()
            return self._with_fresh_seeds(fresh_seeds)

    def _config(self, overrides: Mapping[str, Any], in_stages: bool = True) -> Config:
        over_agents = any("agent.name" in key for key in self._ranges)
        config, _ = load_point(self._source, self._fixed | dict(overrides), self._trust, over_agents)
        return config.with_values({"eval.every": -(-config.train.steps // STAGES)}) if in_stages else config

    def _folder(self, trial: Trial) -> Path:
        return self._out / f"trial-{trial.number}"

    def _in(self, state: str) -> list[Trial]:
        return [trial for trial in self._trials if trial.state == state]

    def _load(self) -> None:
        path = self._out / FILE
        if not path.exists():
            if any(self._out.glob("trial-*")):
                raise ConfigError(f"{self._out} has trials, but no {FILE}. Choose another folder.")
            return
        if (stored := read_json(path)).get("format") != FORMAT:
            raise ConfigError(f"{path} is not a search of fnrl's. Choose another folder.")
        stored = upgraded(stored, SEARCH_CHAIN, str(path))
        if stored.get("ranges") != {key: list(own) for key, own in self._ranges.items()}:
            raise ConfigError(
                f"{self._out} holds a search of other ranges, as {path} shows. Choose another folder."
            )
        try:
            self._trials = [Trial.model_validate(trial) for trial in stored["trials"]]
        except (KeyError, ValidationError):
            raise ConfigError(f"{path} is damaged") from None
        for trial in [trial for trial in self._trials if trial.scores][:1]:
            config = settled(self._config(trial.overrides), self._folder(trial))
            is_finished(config, self._folder(trial))  # which refuses other settings
            if stored["scoring"] != self._scoring:
                raise ConfigError(
                    f"{self._out} has other `train.steps` or `eval` settings. Choose another folder."
                )

    @property
    def _scoring(self) -> dict[str, Any]:
        """A run may resume with other values of these, but its score would no longer compare."""
        settings = self.typical_config.shareable()
        return {
            key: repr(settings[key]) for key in ("train.steps", "eval.best_by", "eval.episodes", "eval.env")
        }

    def _save(self) -> None:
        stored = {"format": FORMAT, "format_version": newest_version(SEARCH_CHAIN), "ranges": self._ranges}
        stored |= {"scoring": self._scoring, "trials": [trial.model_dump() for trial in self._trials]}
        with writing_to(self._out):
            write_atomically(self._out / FILE, to_json(stored, 2).encode())

    def _study(self) -> Any:
        """A failed trial counts as pruned with no score, which the sampler ranks last."""
        import optuna

        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # The liar keeps the trials of one wave apart.
            sampler = optuna.samplers.TPESampler(
                seed=len(self._trials), multivariate=True, constant_liar=True
            )
        storage = optuna.storages.InMemoryStorage()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it would announce each of these studies
        study = optuna.create_study(storage=storage, sampler=sampler, direction="maximize")
        optuna.logging.set_verbosity(verbosity)
        for trial in self._trials:
            is_complete = trial.state == "complete"
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState["COMPLETE" if is_complete else "PRUNED"],
                    value=trial.scores[-1] if is_complete else None,
                    params=trial.drawn,
                    distributions={key: own.distribution() for key, own in self._ranges.items()},
                    intermediate_values={} if trial.error else dict(enumerate(trial.scores)),
                )
            )
        return study

    def _propose(self, count: int) -> list[Trial]:
        study = self._study()
        for _ in range(count):
            drawn = study.ask({key: own.distribution() for key, own in self._ranges.items()}).params
            values = as_overrides({key: own.value(drawn[key]) for key, own in self._ranges.items()})
            self._trials.append(Trial(number=len(self._trials), drawn=drawn, overrides=values))
        return self._in("running")

    def _train_stage(self, trials: Sequence[Trial]) -> None:
        stage = len(trials[0].scores)
        configs: dict[Path, Config] = {}
        for trial in trials:
            try:
                configs[self._folder(trial)] = settled(self._config(trial.overrides), self._folder(trial))
            except ConfigError as error:  # each range fits its key, but these values do not fit each other
                trial.state, trial.error = "failed", str(error)
        is_last = stage == STAGES - 1
        waiting = {path: own for path, own in configs.items() if is_last or not _scores(path, own, stage)}
        batches = planned_batches(waiting)
        self._save()  # only now, so that a mistake in the config leaves no search behind

        def ends_stage(report: Report) -> bool:
            row = report.metrics
            return "eval_return" in row and row["step"] >= _stage_end(configs[report.folder], stage)

        log.info("Training %s trial(s) through part %s of %s.", len(configs), stage + 1, STAGES)
        for batch in batches:
            own = {path: configs[path] for path in batch}
            train_together(own, self._progress, [ends_stage] * (not is_last), held_out=False)
        for trial in self._in("running"):
            self._score(trial, configs[self._folder(trial)], stage)
        known = [trial.scores[stage] for trial in self._trials if len(trial.scores) > stage]
        for trial in self._in("running"):
            if is_last or trial.scores[stage] < statistics.median(known):
                trial.state = "complete" if is_last else "pruned"

    def _score(self, trial: Trial, config: Config, stage: int) -> None:
        """A trial that fails on one seed has failed."""
        summary = read_summary(self._folder(trial))
        errors = [summary.get("error"), *(run.get("error") for run in summary["runs"])]
        if any(errors):
            trial.state, trial.error = "failed", next(filter(None, errors))
        elif scores := _scores(self._folder(trial), config, stage):
            trial.scores.append(statistics.fmean(scores.values()))
        else:
            trial.state = "pruned"  # by a callback of the config's own

    def _with_fresh_seeds(self, count: int) -> SearchResult:
        if not (complete := self._in("complete")):
            reason = next((trial.error for trial in self._trials if trial.error), "a callback stopped it")
            raise TrainingError(f"no trial in {self._out} reached its end. The first: {reason}")
        best = max(complete, key=lambda trial: trial.scores[-1])
        seeds = {"seed": max(_FIRST_FRESH_SEED, self.typical_config.run_seeds.stop), "seeds": count}
        folder = self._out / f"trial-{best.number}-on-{count}-fresh-seeds"
        configs = {folder: settled(self._config(best.overrides | seeds, in_stages=False), folder)}
        if planned_batches(configs):
            log.info("Training the best trial's values on %s fresh seed(s).", count)
            train_together(configs, self._progress)
        metric, fresh = self.typical_config.eval.best_by, Result(folder, read_summary(folder))
        scores = {
            run["seed"]: (run.get("metrics", {}) | {"eval_return": run["return"]}).get(metric)
            for run in fresh.summary["runs"]
        }
        return SearchResult(self._trials, best, metric, fresh, scores, self._study())


@working_directory_importable()
def search(
    config: Source,
    ranges: Mapping[str, Any],
    *,
    trials: int,
    out: str | os.PathLike[str],
    together: int = 16,
    fresh_seeds: int = 5,
    progress: bool = True,
    trust: bool | None = None,
) -> SearchResult:
    """Search for the best hyperparameters with Optuna, and train the winner again on fresh seeds.

    Called again with the same `out`, it resumes, and a larger `trials` extends it.

    Args:
        config: A preset's name, a YAML file or a dict. Every trial trains on all of its seeds.
        ranges: By dotted key, a range as text: `"uniform(a,b)"`, `"loguniform(a,b)"`, `"int(a,b)"`,
            `"logint(a,b)"` or `"choice(a,b,...)"`. Any other value is the same in every trial.
        trials: How many sets of values to try.
        out: Gets a run folder for each trial, and one for the winner.
        together: How many trials are proposed at a time. Those that differ only in traced hyperparameters
            train in one program.
        fresh_seeds: On how many seeds the winner trains again.
        progress: Whether to show progress.
        trust: As for `train`.

    Examples:
        >>> ranges = {"agent.gamma": "uniform(0.9,0.99)", "train.steps": 1_100}
        >>> found = fnrl.search("sac-pendulum", ranges, trials=2, fresh_seeds=1, out="runs/tuned")
        >>> len(found.trials), len(found.fresh_scores)
        (2, 1)
    """
    return Search(config, ranges, trust).run(Path(out).expanduser(), trials, together, fresh_seeds, progress)

"""The outer loop. It logs, evaluates and saves for both drivers, and never changes what is learnt."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.errors import Diverged, TrainingError
from fnrl.runs.evaluation import Evaluator
from fnrl.runs.plan import Plan
from fnrl.runs.policy import Policy
from fnrl.runs.progress import Progress
from fnrl.runs.record import Record
from fnrl.runs.signals import Interrupted, StopRequest
from fnrl.storage.metrics_log import Row, summarize
from fnrl.storage.stored_state import arrays_of, join_runs, restore_state, stored_part, with_networks_of
from fnrl.training import distributed
from fnrl.training.driver import RunSpec, only
from fnrl.training.iteration import FAULTS
from fnrl.tuning.compiling import release_memory
from fnrl.tuning.garbage import gc_paused

log = logging.getLogger("fnrl")
_CHUNK_SECONDS = 0.5
_EPISODES = "episodes."


@dataclass(frozen=True)
class Report:
    """What a callback gets for each row of metrics.jsonl. Its values stay valid after the call.

    `seeds` are those that report at this step, in order.
    """

    metrics: Row
    policy: Policy
    seeds: tuple[int, ...]


Callback = Callable[[Report], bool | None]


class Session:
    """Trains the runs of `records` in one program. They share all static settings, and their step."""

    def __init__(
        self, plan: Plan, records: Sequence[Record], callbacks: Sequence[Callback], shown: bool
    ) -> None:
        self.plan, self.config, self.records = plan, plan.config, records
        self.callbacks, self.shown = callbacks, shown and distributed.is_leader()
        ends = accumulate((record.config.seeds for record in records), initial=0)
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.runs = [(record, run) for record in records for run in record.progress["runs"]]
        self.stop = StopRequest()
        self.evaluator = Evaluator(plan.env, plan.agent, self.config.eval.max_steps, self.stop.check)
        self._act = jax.jit(plan.agent.act)
        self._saved_step = records[0].progress["step"] if records[0].checkpoint else None
        self._recent_return: float | None = None
        self._stopped_by_callback = self._warned_of_cap = self._profiled = False
        self._writing = False  # true while the folder is ahead of the records' progress

    def run(self) -> None:
        self._clock = began = time.perf_counter()
        members = [RunSpec(run["seed"], r.config.agent.numbers()) for r, run in self.runs]
        with gc_paused():
            self.driver = self.plan.make_driver(members)
        try:
            resuming = "iteration" in self.records[0].progress["arrays"]  # an import holds only networks
            initial = None if resuming else self._initial_networks()
            self.driver.compile(not resuming, self.config.train.deterministic_kernels)
            release_memory()
            for record in self.records:
                record.progress["compile_seconds"] += time.perf_counter() - began
            with self.stop:
                self._restore() if resuming else self._start(initial)
                for record in self.records:
                    record.begin()
                self._train()
        finally:
            self.driver.close()

    def _train(self) -> None:
        progress = Progress(self.step, self.plan.iterations * self.config.env.count, self.shown)
        self._last_row = (self.step, time.perf_counter())
        try:
            status = self._loop(progress)
            self._save()
        except Interrupted:
            status = "interrupted"
            self._save()
        except Exception as error:
            self._fail(error)
            raise
        finally:
            progress.close()
        for record, span in zip(self.records, self.spans, strict=True):
            record.save_policies(self.plan.task, self._policies()[span])
            record.write_summary(status)
        distributed.barrier()
        if status == "interrupted":
            log.warning("Saved at step %s. The same command goes on from there.", f"{self.step:,}")

    def _fail(self, error: Exception) -> None:
        """After an error in an env or a callback the state is still good, so it is saved.

        Not so in a job of several processes: the others are not there to save their shards.
        """
        try:
            if not (
                self._writing
                or distributed.is_multiprocess()
                or isinstance(error, Diverged | jax.errors.JaxRuntimeError)
            ):
                self._check_faults()
                self._save()
                log.warning("Saved what was learnt, at step %s.", f"{self.step:,}")
        except (TrainingError, OSError) as second:
            log.warning("Nothing more was saved: %s", second)
        with contextlib.suppress(OSError):
            for record in self.records:
                record.write_summary("failed", str(error))

    def _loop(self, progress: Progress) -> str:
        config, schedule, driver = self.config, self.plan.schedule, self.driver
        intervals = [config.log.every, config.eval.every if config.eval.episodes else 0]
        while True:
            final = driver.done == self.plan.iterations
            log_due, eval_due = (final or schedule.reaches_multiple(driver.done, each) for each in intervals)
            unscored = any(run.get("evaluated_step") != self.step for _, _, run in self._healthy())
            unreported = self.records[0].progress["reported_step"] < self.step
            if ((log_due or eval_due) and unreported) or (final and unscored and config.eval.episodes):
                self._report(eval_due and config.eval.episodes > 0)
            progress.show(self.step, self._recent_return)
            signal, stopped = distributed.all_max(self.stop.signal or 0, self._stopped_by_callback)
            if final or stopped:
                return "finished" if final else "stopped"
            if signal:
                self.stop.signal = signal
                raise Interrupted
            if schedule.reaches_multiple(driver.done, config.train.checkpoint_every):
                self._save()
                for record in self.records:
                    record.write_summary("running")
            stops = [
                schedule.next_multiple(driver.done, n)
                for n in (*intervals, config.train.checkpoint_every)
                if n
            ]
            with self._profiler():
                driver.run(min(*stops, self.plan.iterations), _CHUNK_SECONDS, self.stop.made)
            self._check_faults()

    def _profiler(self) -> contextlib.AbstractContextManager[Any]:
        first = self.config.log.profile_at
        if first is None or self.step < first or self._profiled:
            return contextlib.nullcontext()
        self._profiled = True
        return jax.profiler.trace(self.records[0].path / "profile")

    @property
    def step(self) -> int:
        return self.driver.done * self.config.env.count

    def _check_faults(self) -> None:
        faults, updates = self.driver.read(lambda state: (state.fault, state.updates))
        now = time.perf_counter()
        for record in self.records:
            record.progress |= {"step": self.step, "updates": int(updates[0])}
            record.progress["seconds"] += now - self._clock
        self._clock = now
        for (record, run), (iteration, source) in zip(self.runs, faults.tolist(), strict=True):
            if source and "error" not in run:
                run["error"] = (
                    f"NaN or infinity in {FAULTS[source]} at step {iteration * self.config.env.count:,}"
                )
                if len(self.runs) > 1:
                    log.warning("Seed %s of %s failed: %s.", run["seed"], record.path, run["error"])
        if all("error" in run for _, run in self.runs):
            kept = (
                "" if self._saved_step is None else f" The checkpoint of step {self._saved_step:,} is kept."
            )
            raise Diverged(
                f"{'every run failed; the first: ' * (len(self.runs) > 1)}{self.runs[0][1]['error']}.{kept}"
            )

    def _policies(self) -> list[Tree]:
        stacked = self.driver.read(lambda state: self.plan.agent.policy_state(state.agent))
        return [take(stacked, index) for index in range(len(self.runs))]

    def _healthy(self) -> Iterator[tuple[int, Record, dict[str, Any]]]:
        return ((index, record, run) for index, (record, run) in enumerate(self.runs) if "error" not in run)

    def _report(self, evaluate: bool) -> None:
        plan, episodes = self.plan, self.config.eval.episodes
        speed = (self.step - self._last_row[0]) / (time.perf_counter() - self._last_row[1])
        policies = self._policies() if evaluate or self.callbacks or distributed.is_multiprocess() else []
        # Evaluation can be interrupted, so it comes before anything is written.
        scores = {
            i: self.evaluator.score(policies[i], run["seed"], episodes)
            for i, _, run in self._healthy()
            if evaluate
        }
        self._writing = True
        tally, rows = self.driver.read(lambda state: state.tally), {}
        for index, record, run in self._healthy():
            row = {"step": self.step, "seed": run["seed"], "updates": record.progress["updates"]}
            row |= {"seconds": record.progress["seconds"], "steps_per_second": speed}
            row |= summarize(take(tally, index), plan.iteration.metric_names, plan.task.names)
            if score := scores.get(index):
                row |= {"eval_return": score.mean, "eval_length": float(score.lengths.mean())}
                row |= {f"eval_return/{name}": own for name, own in score.by_agent.items()}
                record.note_score(run, score, plan.task, policies[index])
                if score.capped and not self._warned_of_cap:
                    self._warned_of_cap = True
                    log.warning(
                        "Evaluation stopped an episode at `eval.max_steps`, %s.", self.config.eval.max_steps
                    )
            record.write_row(row)
            rows[index] = row
        self.driver.write(only(tally=jax.tree.map(np.zeros_like, tally)))
        for record in self.records:
            record.progress["reported_step"] = self.step
        self._writing = False
        if returns := [row["episode_return"] for row in rows.values() if "episode_return" in row]:
            self._recent_return = float(np.mean(returns))
        self._saved_step = None if self._saved_step == self.step else self._saved_step
        seeds = tuple(row["seed"] for row in rows.values())
        for index, row in rows.items():
            for callback in self.callbacks if distributed.is_leader() else ():
                policy = Policy(plan.task, plan.agent, policies[index], self._act)
                self._stopped_by_callback |= bool(callback(Report(dict(row), policy, seeds)))
        self._last_row = (self.step, time.perf_counter())

    def _save(self) -> None:
        if self._saved_step == self.step:
            return
        self._writing = True
        state = stored_part(self.driver.to_save(), self.plan.iteration.buffer, self.config.replay.save)
        policies = self._policies()
        for record, span in zip(self.records, self.spans, strict=True):
            episodes = {_EPISODES + name: array for name, array in self.driver.env_record(span).items()}
            record.save(arrays_of(state, span) | episodes, self.plan.task, policies[span])
        self._saved_step, self._writing = self.step, False

    def _initial_networks(self) -> Callable[[Tree], Tree] | None:
        """Checked before compiling; applied to the agents once they are initialised."""
        record = self.records[0]
        source = record.path if record.checkpoint else self.config.train.init_from
        if source is None:
            return None
        seeds = [run["seed"] for _, run in self.runs]
        return with_networks_of(Path(source).expanduser(), self.plan.iteration.agent_shapes, seeds)

    def _start(self, initial: Callable[[Tree], Tree] | None) -> None:
        self.driver.start()
        self._saved_step = None
        if initial is not None:
            self.driver.write(only(agent=initial(self.driver.read(lambda state: state.agent))))
            if not self.plan.schedule.is_random(0):  # the first actions came from the networks just replaced
                observation = self.driver.read(lambda state: state.observation)
                self.driver.restart(np.ones((len(self.runs), self.config.env.count), bool), observation)

    def _restore(self) -> None:
        driver, parts, envs = self.driver, [], []
        for record, span in zip(self.records, self.spans, strict=True):
            assert record.checkpoint is not None
            arrays, source = record.checkpoint.arrays(), record.checkpoint.path
            parts.append(
                restore_state(driver.shapes, driver.iteration.buffer, arrays, record.config.seeds, source)
            )
            envs.append(
                (span, {n.removeprefix(_EPISODES): a for n, a in arrays.items() if n.startswith(_EPISODES)})
            )
        driver.write(join_runs(parts))
        progress = self.records[0].progress
        driver.done = progress["step"] // self.config.env.count
        log.info("Resuming at step %s.", f"{self.step:,}")
        if "replay.size" not in progress["arrays"]:
            refill = max(self.config.train.warmup, self.config.replay.batch_size)
            for record in self.records:
                record.progress["paused_until"] = driver.done + self.plan.schedule.iterations_for(refill)
            self._note_inexact(
                self.records, f"replay was not saved, so updates wait for {refill:,} new steps"
            )
        driver.schedule = dataclasses.replace(driver.schedule, paused_until=progress["paused_until"])
        if lost := driver.restore_envs(envs):
            reason = f"{len(lost)} env copies could not be restored, and start a new episode"
            self._note_inexact(list(dict.fromkeys(self.runs[index][0] for index in lost)), reason)

    def _note_inexact(self, records: Sequence[Record], reason: str) -> None:
        log.warning("This resume is not exact: %s.", reason)
        for record in records:
            record.progress["inexact_resumes"].append({"step": self.step, "reason": reason})

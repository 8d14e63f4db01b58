"""The outer loop, for both drivers. It decides when to report and save, and never changes what is learnt."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence

import jax

from fnrl.core.trees import take
from fnrl.envs.base import Copies
from fnrl.envs.host.batches import SeparateCopies
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.errors import Diverged, EnvError, TrainingError
from fnrl.runs.callbacks import Callback
from fnrl.runs.group import RunGroup
from fnrl.runs.plan import Plan
from fnrl.runs.progress import Progress
from fnrl.runs.reporting import Reporter
from fnrl.runs.saving import Saver
from fnrl.runs.signals import Interrupted, StopRequest
from fnrl.training import distributed
from fnrl.training.driver import Driver
from fnrl.training.faults import UPDATE_FAULT, describe_fault, first_fault
from fnrl.training.host_driver import HostDriver

log = logging.getLogger("fnrl")
_CHUNK_SECONDS = 0.5


class Session:
    """Takes a driver that holds the runs' state to the last step. `began` is when their clock started."""

    def __init__(
        self,
        plan: Plan,
        driver: Driver,
        group: RunGroup,
        callbacks: Sequence[Callback],
        stop: StopRequest,
        began: float,
    ) -> None:
        self._plan = plan
        self._config = plan.config
        self._driver = driver
        self._group = group
        self._stop = stop
        self._clock = began
        self._profiled = False
        # While it makes `train.offline_updates`, every interval counts updates in place of steps.
        self._is_offline = not self.step and plan.config.train.offline_updates > 0
        self._offline_chunk = 1
        on_training_env = plan.config.evaluates_on_training_env
        self._lender = driver if on_training_env and isinstance(driver, HostDriver) else None
        self._saver = Saver(driver, group, plan.config.replay.save)
        self._reporter = Reporter(plan, driver, group, self._saver, stop.check, callbacks)

    @property
    def step(self) -> int:
        return self._driver.done * self._config.env.count

    def run(self, shown: bool, held_out: bool) -> None:
        self._stop.save = self._stop_here
        try:
            status = self._loop(shown)
            if status is None:  # the offline updates are made, and the env's steps follow
                self._is_offline = False
                status = self._loop(shown) or "finished"
            if status != "interrupted" and self._config.eval.episodes and (held_out or status != "stopped"):
                self._score_held_out(status == "stopped")
            self._saver.save()
            self._finish(status)
        except Interrupted:  # in an evaluation, or in code that hangs
            status = "interrupted"
            self._stop_here()
        except Diverged as error:
            self._rescue()
            kept = self._saver.saved_step
            error.args = (
                str(error) + ("" if kept is None else f" The checkpoint of step {kept:,} is kept."),
            )
            self._fail(error, state_is_lost=True)
            raise
        except jax.errors.JaxRuntimeError as error:
            if not distributed.is_multiprocess():
                self._rescue()
            self._fail(error, state_is_lost=True)
            raise
        except Exception as error:
            self._fail(error)
            raise
        self._stop.save = lambda: None
        distributed.barrier()
        if status == "interrupted":
            log.warning("Saved at step %s. The same command resumes from there.", f"{self.step:,}")

    def _stop_here(self) -> None:
        self._note_progress()
        self._saver.save()
        self._finish("interrupted")

    @property
    def _position(self) -> int:
        return self._group.progress.updates if self._is_offline else self.step

    def _loop(self, shown: bool) -> str | None:
        """Returns the status for the summary, if the run ends here."""
        offline = self._is_offline
        end = self._config.train.offline_updates if offline else self._group.writers[0].last_step
        with contextlib.closing(Progress(self._position, end, shown, "update" if offline else "step")) as bar:
            while True:
                final = self._position == end
                self._report_if_due(final)
                scores = [run.progress.last_return for run in self._group.healthy]
                bar.show(
                    self._position,
                    self._reporter.recent_return,
                    [score for score in scores if score is not None],
                )
                status = self._reason_to_stop(final and self._driver.done == self._plan.iterations)
                if status or final:
                    return status
                if self._is_due(self._config.train.checkpoint_every) or self._clock_says_save():
                    self._saver.save()
                    self._group.write_summaries("running")

                self._saver.note_sound_state()
                if offline:
                    self._learn_offline(end)
                else:
                    with self._profiler():
                        self._driver.run(self._next_stop(), _CHUNK_SECONDS, self._should_pause)
                self._note_progress()

    def _learn_offline(self, end: int) -> None:
        done, began = self._position, time.perf_counter()
        count = min(self._offline_chunk, end - done, *(every - done % every for every in self._intervals))
        self._driver.learn_offline(count)
        (self._offline_chunk,) = distributed.all_max(
            math.ceil(count * _CHUNK_SECONDS / (time.perf_counter() - began))
        )
        for run in self._group.runs:
            run.progress.evaluated_step = None  # the step has not moved, but the policy has

    def _reason_to_stop(self, final: bool) -> str | None:
        signal, stopped = distributed.all_max(self._stop.signal or 0, bool(self._reporter.stopped))
        if final:
            return "finished"
        if stopped:
            return "stopped"
        if signal:
            self._stop.signal = signal
            return "interrupted"
        return None

    def _clock_says_save(self) -> bool:
        minutes = self._config.train.checkpoint_minutes
        return bool(distributed.all_max(0 < 60 * minutes < time.perf_counter() - self._saver.saved_at)[0])

    def _should_pause(self) -> bool:
        judge = self._plan.envs.judge
        return (
            self._stop.made()
            or bool(judge and judge.error)
            or (self._lender is not None and self._evaluation_is_due())
        )

    def _evaluation_is_due(self) -> bool:
        """On the training env, one that falls due in mid-episode waits for the episode's end."""
        every = self._eval_every
        if self._lender is None or self._is_offline:
            return self._is_due(every)
        last = self._group.runs[0].progress.evaluated_step or 0
        return every > 0 and last // every < self.step // every and self._lender.between_episodes

    @property
    def _eval_every(self) -> int:
        return self._config.eval.every if self._config.eval.episodes else 0

    @property
    def _intervals(self) -> list[int]:
        return list(
            filter(None, (self._config.log.every, self._eval_every, self._config.train.checkpoint_every))
        )

    def _is_due(self, every: int) -> bool:
        if self._is_offline:
            return 0 < every <= self._position and self._position % every == 0
        return self._plan.schedule.reaches_multiple(self._driver.done, every)

    def _next_stop(self) -> int:
        """The next iteration at which something is due."""
        stops = [self._plan.schedule.next_multiple(self._driver.done, every) for every in self._intervals]
        # An early fault then loses only a share of the run, however fast it is.
        return min(*stops, self._plan.iterations, self._driver.done + max(self._driver.done // 8, 64))

    def _report_if_due(self, final: bool) -> None:
        evaluate = self._config.eval.episodes > 0 and (final or self._evaluation_is_due())
        due = final or evaluate or self._is_due(self._config.log.every)
        if self._is_offline:
            unreported = self._driver.read(lambda state: state.tally.updates).any()
        else:
            # A run that was stopped at what is now its last step has a row there, but maybe no score.
            lacks_final_score = final and evaluate and not self._group.is_scored(self.step)
            unreported = self._group.progress.reported_step < self.step or lacks_final_score
        if due and unreported:
            goes_on = self._is_offline or not final
            with self._evaluation_env(goes_on) if evaluate else contextlib.nullcontext() as env:
                self._reporter.report(env)

    def _score_held_out(self, was_stopped: bool) -> None:
        """It may be interrupted, or the env may raise, and the run is saved all the same."""
        with self._evaluation_env(goes_on=False) as env:
            self._reporter.score_held_out(env, was_stopped)

    @contextlib.contextmanager
    def _evaluation_env(self, goes_on: bool) -> Iterator[PackedJaxEnv | Copies]:
        if self._lender is None:
            yield self._plan.envs.evaluation_copies
            return
        yield SeparateCopies([self._lender.own_episodes.lend()])
        if goes_on:
            self._lender.take_env_back()

    def _profiler(self) -> contextlib.AbstractContextManager[object]:
        first = self._config.log.profile_at
        if first is None or self.step < first or self._profiled:
            return contextlib.nullcontext()
        self._profiled = True
        return jax.profiler.trace(self._group.writers[0].path / "profile")

    def _note_progress(self) -> None:
        """Bring the folders' progress up to the driver's, and raise `Diverged` if every run has failed."""
        faults, updates = self._driver.read(lambda state: (state.fault, state.updates))
        now = time.perf_counter()
        for writer in self._group.writers:
            writer.progress.step = self.step
            writer.progress.updates = int(updates[0])
            writer.progress.seconds += now - self._clock
        self._clock = now

        for run in self._group.healthy:
            iteration, source = first_fault(faults[run.slot])
            if source:
                step = iteration * self._config.env.count
                self._saver.keep_agent_of(run)
                fault = f"{describe_fault(source, self._plan.task)} at step {step:,}"
                if source == UPDATE_FAULT:
                    watch = take(self._driver.read(lambda state: state.watch), run.slot)
                    actor_first = bool(dict(self._config.agent).get("actor_first"))
                    fault += f". {self._plan.iteration.updater.explain(watch, actor_first)}"
                self._group.fail(run, fault)
        if not self._group.healthy:
            raise Diverged(self._group.why_all_failed())
        if (judge := self._plan.envs.judge) and judge.error:
            error, judge.error = judge.error, None
            raise error

    def _finish(self, status: str) -> None:
        self._saver.save_policies()  # a resume that saved no new checkpoint may have found them lost
        stopped = self._reporter.stopped or self._group.writers
        for writer in self._group.writers:  # a sweep goes on with the folders that no callback has stopped
            writer.write_summary("interrupted" if status == "stopped" and writer not in stopped else status)

    def _rescue(self) -> None:
        try:
            if not self._saver.half_written:
                self._saver.rescue()
        except TrainingError as error:
            log.warning("Nothing more was saved: %s", error)

    def _fail(self, error: Exception, state_is_lost: bool = False) -> None:
        """After an error in an env or a callback the state is still good, so it is saved.

        Not so in a job of several processes: the others are not there to save their shards.
        """
        if not (state_is_lost or self._saver.half_written or distributed.is_multiprocess()):
            try:
                with contextlib.suppress(EnvError):  # a goal function may have raised once more
                    self._note_progress()
                self._saver.save()
                log.warning("Saved what was learnt, at step %s.", f"{self.step:,}")
            except Diverged:
                self._rescue()
            except TrainingError as second:
                log.warning("Nothing more was saved: %s", second)
        with contextlib.suppress(TrainingError):  # the disk may be full
            self._group.write_summaries("failed", str(error))

"""From a plan and its folders to a running session: compile, and then start or resume."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

import jax

from fnrl.backend.compiling import release_memory
from fnrl.backend.garbage import gc_paused
from fnrl.errors import TrainingError
from fnrl.runs import restoring
from fnrl.runs.callbacks import Callback
from fnrl.runs.cautions import cautions
from fnrl.runs.group import RunGroup
from fnrl.runs.plan import Plan
from fnrl.runs.progress import say_compiling
from fnrl.runs.session import Session
from fnrl.runs.signals import StopRequest
from fnrl.runs.writer import RunWriter
from fnrl.training import distributed

log = logging.getLogger("fnrl")


def train_folders(
    plan: Plan,
    writers: Sequence[RunWriter],
    callbacks: Sequence[Callback],
    shown: bool,
    held_out: bool = True,
) -> None:
    """Trains every seed of `writers` in one program, from any checkpoints. Each has had its `note_plan`.

    Without `held_out`, a run that a callback stops is not scored again on further episodes.
    """
    group = RunGroup(writers)
    resumes = writers[0].resumes
    if resumes and _has_nothing_left(plan, group):
        for writer in writers:
            restoring.rebuild_files(plan, writer)
        distributed.barrier()
        return
    if distributed.is_leader():
        for caution in cautions(plan):
            log.warning("%s", caution)
        if shown:
            say_compiling()

    began = time.perf_counter()
    networks = None if resumes else restoring.initial_networks(plan, group)
    # The request to stop outlasts the envs, because closing one may hang too.
    with StopRequest() as stop, contextlib.ExitStack() as closing, _naming_exhausted_memory():
        closing.callback(lambda: plan.close() if stop.made() else None)
        for writer in writers:
            writer.keep_env_files()
        with gc_paused():
            driver = closing.enter_context(contextlib.closing(plan.make_driver(group.specs)))
        driver.compile(fresh=not resumes)
        if group.progress.updates < plan.config.train.offline_updates:
            driver.compile_offline()
        release_memory()
        plan.memory.warn_of_peak(driver.scratch_bytes)
        for writer in writers:
            writer.progress.compile_seconds += time.perf_counter() - began
        stop.listen()
        if resumes:
            restoring.resume(plan, driver, group)
        else:
            restoring.start(plan, driver, networks)
        for writer in writers:
            writer.begin()
        Session(plan, driver, group, callbacks, stop, began).run(shown and distributed.is_leader(), held_out)


def _has_nothing_left(plan: Plan, group: RunGroup) -> bool:
    """Whether the checkpoints are those that a finished run ends with."""
    last_step = group.writers[0].last_step
    scored = not plan.config.eval.episodes or group.is_scored(last_step)
    scored &= all(
        run.progress.best_return is not None or run.progress.picked_return is None for run in group.healthy
    )
    learnt = group.progress.updates >= plan.config.train.offline_updates
    return group.progress.step == group.progress.reported_step == last_step and scored and learnt


@contextlib.contextmanager
def _naming_exhausted_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise TrainingError(
            "the device ran out of memory. Lower `replay.batch_size`, `replay.capacity`, `env.count` or "
            f"`seeds`. {str(error).splitlines()[0]}"
        ) from error

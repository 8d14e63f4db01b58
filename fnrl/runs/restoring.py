"""How runs come to their first state: afresh, from another run's networks, or from their checkpoints."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.runs.group import RunGroup
from fnrl.runs.plan import Plan
from fnrl.runs.stores import having_observed
from fnrl.runs.writer import RunWriter
from fnrl.storage.checkpoints import Checkpoint
from fnrl.storage.init_from import with_networks_of
from fnrl.storage.replay_files import restore_rows
from fnrl.storage.stored_state import EPISODES, arrays_under, join_runs, read_agents, read_runs
from fnrl.training.driver import Driver, only

log = logging.getLogger("fnrl")


def initial_networks(plan: Plan, group: RunGroup) -> Callable[[Tree], Tree] | None:
    """What `start` applies to the new agents. It is read first, to name a mistake before compiling."""
    source = group.writers[0].path if group.progress.imported else plan.config.train.init_from
    if source is None:  # another run's networks come with the normaliser that they were trained under
        data = plan.iteration.data
        return None if data is None else partial(having_observed, data, plan.agent)
    seeds = [run.progress.seed for run in group.runs]
    unit_weights = plan.config.network.unit_weights
    folder = Path(source).expanduser()
    return with_networks_of(folder, plan.iteration.agent_shapes, seeds, unit_weights)


def start(plan: Plan, driver: Driver, networks: Callable[[Tree], Tree] | None) -> None:
    driver.start()
    if networks is None:
        return
    driver.write(only(agent=networks(driver.read(lambda state: state.agent))))
    if not driver.schedule.is_random(0):  # the first actions came from the networks just replaced
        every_copy = np.ones((len(driver.runs), driver.iteration.copies), bool)
        driver.restart(every_copy, driver.read(lambda state: state.observation))


def resume(plan: Plan, driver: Driver, group: RunGroup) -> None:
    log.info("Resuming at step %s.", f"{group.progress.step:,}")
    states = [
        read_runs(_checkpoint(writer), plan.iteration, driver.shapes, writer.specs)
        for writer in group.writers
    ]
    for writer, state in zip(group.writers, states, strict=True):
        _check_hyperparameters(writer, state.agent)
    driver.resume(join_runs(states))
    driver.done = group.progress.step // plan.config.env.count
    if group.progress.replay_saved:
        rows = [(len(writer.specs), _checkpoint(writer).rows()) for writer in group.writers]
        restore_rows(driver, rows, str(_checkpoint(group.writers[0]).path))
    else:
        _pause_updates(plan, driver, group)
    driver.schedule = dataclasses.replace(driver.schedule, paused_until=group.progress.paused_until)
    _restore_envs(plan, driver, group)


def rebuild_files(plan: Plan, writer: RunWriter) -> None:
    """Write a finished run's summary and policies again from its last checkpoint. Nothing trains."""
    checkpoint = _checkpoint(writer)
    log.info("Rebuilding the summary and the policies of %s from its checkpoint.", writer.path)
    policies = plan.agent.policy_state(read_agents(checkpoint, plan.agent, writer.specs))
    writer.begin()
    writer.save_policies(plan.task, [take(policies, slot) for slot in range(len(writer.specs))])
    writer.write_summary("finished")


def _check_hyperparameters(writer: RunWriter, agents: Tree) -> None:
    """A checkpoint without a record shows in no other way that config.yaml was edited."""
    if writer.config.agent.is_custom:
        return
    for name, value in writer.config.agent.numbers().items():
        if not np.isclose(stored := agents.hyper[name][0], value, 1e-6, 0):
            raise ConfigError(
                f"{writer.path} was trained with agent.{name}={stored:g}, but its config says {value:g}"
            )


def _checkpoint(writer: RunWriter) -> Checkpoint:
    assert writer.checkpoint is not None
    return writer.checkpoint


def _pause_updates(plan: Plan, driver: Driver, group: RunGroup) -> None:
    refill = max(plan.config.train.warmup, plan.config.replay.batch_size)
    if plan.config.on_policy:
        refill = plan.schedule.every
    for writer in group.writers:
        writer.progress.paused_until = driver.done + plan.schedule.iterations_for(refill)
    _note_inexact(group.writers, f"the replay buffer was not saved, so updates wait for {refill:,} new steps")


def _restore_envs(plan: Plan, driver: Driver, group: RunGroup) -> None:
    episodes = [(slots, arrays_under(_checkpoint(writer), EPISODES)) for writer, slots in group.folders()]
    if lost := driver.restore_envs(episodes):
        writers = dict.fromkeys(group.runs[slot].writer for slot in lost)
        _note_inexact(writers, f"{len(lost)} parallel envs could not be restored, and start a new episode")


def _note_inexact(writers: Iterable[RunWriter], reason: str) -> None:
    log.warning("This resume is not exact: %s.", reason)
    for writer in writers:
        writer.note_inexact(reason)

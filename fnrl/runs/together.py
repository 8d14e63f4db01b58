"""Trains many run folders. Those that differ only in traced hyperparameters and seeds share one program."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fnrl.agents.own_algorithms import load_algorithm
from fnrl.algorithms.registry import REGISTRY
from fnrl.config.schema import Config
from fnrl.config.sources import Source, load_config, load_for_any_agent
from fnrl.errors import ConfigError, Diverged, EnvError, TrainingError, describe
from fnrl.runs.api import check_source_trust
from fnrl.runs.callbacks import Callback
from fnrl.runs.launch import train_folders
from fnrl.runs.memory import memory_limit
from fnrl.runs.plan import Plan
from fnrl.runs.run_envs import RunEnvs, SecondCopyRefused
from fnrl.runs.same_run import is_finished
from fnrl.runs.writer import RunWriter
from fnrl.storage.folder import is_run_folder, read_summary
from fnrl.training import distributed

log = logging.getLogger("fnrl")
_MOST_FOLDERS_AT_ONCE = 64


def check_shard(shard: tuple[int, int], what: str) -> None:
    if not 0 <= shard[0] < shard[1]:
        raise ConfigError(f"a shard is I/N with I from 0 to N - 1, but is {shard[0]}/{shard[1]}")
    if distributed.is_multiprocess():
        raise ConfigError(f"a {what} runs in one process. Share it out among machines with `shard`.")


def load_point(
    source: Source, overrides: Mapping[str, Any], trust: bool | None, for_any_agent: bool
) -> tuple[Config, list[str]]:
    """The config, and with `for_any_agent` the keys that were left out because its agent has none such."""
    config, dropped = (
        load_for_any_agent(source, overrides) if for_any_agent else (load_config(source, overrides), [])
    )
    check_source_trust(source, config, overrides, trust)
    if config.agent.name in REGISTRY:
        return config, dropped
    load_algorithm(config.agent.name)
    return load_point(source, overrides, trust, for_any_agent)


def program_of(config: Config) -> str:
    """Equal for configs that one compiled program can train."""
    free = {"seed", "seeds", "agent.extra", *(f"agent.{name}" for name in config.agent.numbers())}
    static = {key: value for key, value in config.flat().items() if key not in free}
    # Two lambdas have one name, so functions are told apart by themselves.
    functions = [value for section in (config.env, config.agent, config.network) for _, value in section]
    envs = (config.env, config.eval_env, *config.named_eval_envs.values())
    functions += [*(env.factory for env in envs), *config.train.callbacks]
    wrappers = [wrapper.name for env in envs for wrapper in env.wrappers]
    return repr((static, sorted(config.agent.extra), [f for f in (*functions, *wrappers) if callable(f)]))


def _batches(paths: list[Path], configs: Mapping[Path, Config], plan: Plan) -> Iterator[list[Path]]:
    batch: list[Path] = []
    for path in paths:
        # Half is left for the update's own arrays, and for saving.
        too_large = sum(configs[each].seeds for each in (*batch, path)) * plan.run_bytes > memory_limit() / 2
        alone = configs[path].train.data_parallel > 1 or plan.envs.trains_alone
        if batch and (too_large or alone or len(batch) == _MOST_FOLDERS_AT_ONCE):
            yield batch
            batch = []
        batch.append(path)
    yield batch


def _plan(config: Config, several_runs: bool) -> Plan:
    return Plan(config, RunEnvs(config, several_runs))


def _opened(path: Path, config: Config, plan: Plan, stack: contextlib.ExitStack) -> RunWriter:
    writer = stack.enter_context(contextlib.closing(RunWriter(path, config.with_values(plan.envs.changes))))
    writer.note_plan(plan, in_sweep=True)
    return writer


def planned_batches(configs: Mapping[Path, Config]) -> list[list[Path]]:
    """The unfinished folders, in groups that can train together. A mistake in any of them is named here."""
    programs = {path: program_of(config) for path, config in configs.items() if not is_finished(config, path)}
    batches: list[list[Path]] = []
    for _, of_program in itertools.groupby(sorted(programs, key=programs.__getitem__), programs.__getitem__):
        together = list(of_program)
        groups: dict[object, list[Path]] = {}
        with contextlib.closing(_plan(configs[together[0]], len(together) > 1)) as plan:
            for path in together:
                with contextlib.ExitStack() as stack:
                    if not path.exists():
                        groups.setdefault(None, []).append(path)
                    elif not (writer := _opened(path, configs[path], plan, stack)).finished:
                        groups.setdefault(writer.position, []).append(path)
            batches += [batch for group in groups.values() for batch in _batches(group, configs, plan)]
    return batches


def train_together(
    configs: Mapping[Path, Config],
    progress: bool,
    callbacks: Sequence[Callback] = (),
    outlasted: type[Exception] = EnvError,
    held_out: bool = True,
) -> None:
    """In one program. If an env allows too few live copies, or raises, each folder trains alone.

    An error of the kind `outlasted` is written into its folder's summary, and is not raised.
    """
    with contextlib.ExitStack() as stack:
        plan = stack.enter_context(contextlib.closing(_plan(next(iter(configs.values())), len(configs) > 1)))
        writers = [_opened(path, config, plan, stack) for path, config in configs.items()]
        try:
            train_folders(plan, writers, callbacks, progress, held_out)
            paused = {
                path: config
                for path, config in configs.items()
                if read_summary(path)["status"] == "interrupted"
            }
            stack.close()
            if paused:  # a callback has stopped the others
                train_together(paused, progress, callbacks, outlasted, held_out)
            return
        except Diverged as error:
            log.warning("%s", error)
            return
        except SecondCopyRefused:
            if len(writers) == 1:
                raise
        except outlasted as error:
            if len(writers) == 1:
                reason = str(error) if isinstance(error, ConfigError | TrainingError) else describe(error)
                log.warning("The point %s failed: %s", writers[0].path.name, reason)
                if not is_run_folder(writers[0].path):  # it came before the first step
                    writers[0].begin()
                writers[0].write_summary("failed", reason)
                return
    for path, config in configs.items():
        train_together({path: config}, progress, callbacks, outlasted, held_out)

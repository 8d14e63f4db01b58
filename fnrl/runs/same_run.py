"""Whether a config asks for the run that a folder holds. Nothing here builds an env or starts JAX."""

import contextlib
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config, differences, essential
from fnrl.envs.identity import code_digest
from fnrl.envs.minari import find_dataset
from fnrl.errors import ConfigError
from fnrl.runs.best_policies import ranking_of
from fnrl.settings.user_code import names_code
from fnrl.spaces.tasks import Solo, restore_task
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.datasets import Checksum, Dataset
from fnrl.storage.folder import is_run_folder, summary_if_any
from fnrl.storage.migrations.checkpoint import first_data_checksum
from fnrl.storage.policy_file import any_description, expected_seeds, is_readable, policy_path
from fnrl.storage.progress import RunProgress
from fnrl.storage.record import Trained, as_trained
from fnrl.storage.source_settings import with_meaning_of

SCHEDULE = "agent.lr_schedule_updates"
# They name code, hold keyword arguments, or say where things are, and so only the user may give them.
_NEVER_INHERITED = (
    "factory",
    "kwargs",
    "wrappers",
    "wrapper",
    "optimizer",
    "_loss",
    ".actor",
    ".critic",
    ".id",
    SCHEDULE,
)


class OtherSettings(ConfigError):
    """A study gives its own way out, after the `difference`."""

    def __init__(self, folder: Path, difference: str) -> None:
        super().__init__(
            f"{difference}Choose another folder with `--out`. "
            f"To start there from this run's networks, add train.init_from={folder}"
        )
        self.difference = difference


def last_step_of(config: Config) -> int:
    return -(-config.train.steps // config.env.count) * config.env.count


def settled(config: Config, folder: Path | None) -> Config:
    """What `config` leaves open is taken from the run that it resumes, or else from `train.init_from`."""
    trained = as_trained(folder) if folder and is_run_folder(folder) else None
    if trained is None:
        return (
            with_meaning_of(config, Path(config.train.init_from).expanduser())
            if config.train.init_from
            else config
        )
    changed = differences(essential(trained.settings), essential(config.shareable()))
    inherited = {
        key: trained.settings[key]
        for key in (changed.keys() & trained.left_open & trained.settings.keys()) - config.given
        if not key.endswith(_NEVER_INHERITED) and not names_code(trained.settings[key])
    }
    if trained.settings.get("agent.name") != config.agent.name:
        return config
    inherited |= trained.record.changes if trained.record else {}
    with contextlib.suppress(ConfigError):  # the two differ in more, which the user hears next
        return config.with_values(inherited) if inherited else config
    return config


def check_same_settings(config: Config, folder: Path, trained: Trained, progress: RunProgress | None) -> None:
    changes = differences(essential(trained.settings), essential(config.shareable()))
    if "agent.name" not in changes:  # a key that a later fnrl has added starts at its default
        changes = {
            key: pair for key, pair in changes.items() if key in trained.settings or key in config.given
        }
    if "env.factory" not in changes and config.env.factory:  # which wins
        changes.pop("env.id", None)
    steps = changes.pop("train.steps", (0, 0))
    is_extended = steps[1] > steps[0]
    if (
        progress and not progress.step and "train.offline_updates" in changes
    ):  # no env step has come after them
        before, now = changes.pop("train.offline_updates")
        is_extended |= now > before
    follows_the_run = SCHEDULE not in config.given and (SCHEDULE in trained.left_open or not trained.record)
    if follows_the_run or is_extended:
        changes.pop(SCHEDULE, None)
    if not config.env.trial:  # it can always be switched off
        changes.pop("env.trial", None)
    if all(changes.get("replay.data", [None])):  # a dataset may move, because its checksum is compared
        del changes["replay.data"]
        if config.env.suite == "dataset":
            changes.pop("env.id", None)
    if changes:
        lines = "".join(f"  {key}: {old} -> {new}\n" for key, (old, new) in _by_inner_key(changes).items())
        raise OtherSettings(folder, f"{folder} holds a run with other settings:\n{lines}")


def _by_inner_key(changes: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    found: dict[str, tuple[Any, Any]] = {}
    for key, (old, new) in changes.items():
        both_dicts = isinstance(old, dict) and isinstance(new, dict) and differences(old, new)
        found |= (
            {f"{key}.{name}": pair for name, pair in both_dicts.items()} if both_dicts else {key: (old, new)}
        )
    return found


def check_same_data(
    config: Config, folder: Path, progress: RunProgress, task: Solo, checksum: str | None = None
) -> None:
    """`checksum` is that of the config's dataset, if it has been read already."""
    assert config.replay.data
    if progress.record:
        if checksum is None:
            counter = Checksum()
            for _ in counter.counting(Dataset(config.replay.data, task).episodes()):
                pass
            checksum = str(counter)
        is_same = checksum == progress.record.data_checksum
    else:
        is_same = (
            first_data_checksum(Dataset(config.replay.data, task).episodes) == progress.first_data_checksum
        )
    if not is_same:
        raise ConfigError(
            f"`replay.data`, {config.replay.data}, has changed since {folder} was saved. Put the "
            f"old data back, or continue in another folder with train.init_from={folder}"
        )


def has_ended_as_asked(config: Config, folder: Path, trained: Trained | None) -> bool:
    """Whether it reached its last step, was scored as `config` asks, and has lost no file that is needed."""
    summary = summary_if_any(folder)
    if trained is None or summary.get("status") != "finished" or summary["steps"] != last_step_of(config):
        return False
    offline = config.train.offline_updates
    if summary["updates"] < offline or (not summary["steps"] and summary["updates"] > offline):
        return False
    if config.eval.episodes and ranking_of(trained.settings) != ranking_of(config.shareable()):
        return False
    policies = [
        policy_path(folder, seed, best) for best in (False, True) for seed in expected_seeds(summary, best)
    ]
    return all(map(is_readable, policies)) or not Checkpoints(folder).paths()


def is_finished(config: Config, folder: Path) -> bool:
    """Refuses a folder that holds another run. An env that no name leads back to has to be tried first."""
    trained = as_trained(folder) if is_run_folder(folder) else None
    if trained is None:
        return False
    progress = Checkpoints(folder).newest_progress()
    check_same_settings(config, folder, trained, progress)
    if (
        code_digest(config.env)
        or code_digest(config.eval_env)
        or not has_ended_as_asked(config, folder, trained)
    ):
        return False
    if config.replay.data and progress and (description := any_description(folder)):
        if config.replay.data == trained.settings["replay.data"] and not _exists(config.replay.data):
            return True
        task = restore_task(description["spaces"])
        assert isinstance(task, Solo)
        check_same_data(config, folder, progress, task.unstacked)
    return True


def _exists(dataset: str) -> bool:
    with contextlib.suppress(ConfigError):
        return bool(find_dataset(dataset))
    return False

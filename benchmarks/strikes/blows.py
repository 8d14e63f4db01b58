"""The ways to strike a run. Each checks that it landed, and returns the seconds until the trainer's exit."""

import contextlib
import errno
import json
import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.strikes.trainer import LONGEST_WAIT, Trainer, logged_step
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.policy_file import is_readable

GRACE = 10  # seconds that a step which hangs must be given


@dataclass(frozen=True)
class Target:
    """`small_disk` is the file system that holds `folder`, if that may be filled."""

    arguments: Sequence[str]
    folder: Path
    chance: random.Random
    small_disk: Path | None

    @contextlib.contextmanager
    def running_past(self, step: int) -> Iterator[Trainer]:
        with Trainer(self.arguments, self.folder) as trainer:
            trainer.wait_for_step(step)
            time.sleep(self.chance.uniform(0, 0.02))
            yield trainer

    def finish(self) -> float:
        with Trainer(self.arguments, self.folder) as trainer:
            return trainer.expect_exit(0, within=LONGEST_WAIT)

    def is_saving(self) -> bool:
        saves = self.folder.glob("checkpoints/*[0-9].partial")
        return any(not (save / "manifest.json").exists() for save in saves)

    def saved_step(self) -> int:
        return max(Checkpoints(self.folder).steps(), default=0)

    def check_saved(self, status: str) -> None:
        summary = json.loads((self.folder / "summary.json").read_text())
        assert summary["status"] == status, f"the summary says {summary['status']}, not {status}"
        assert self.saved_step() == summary["steps"] >= logged_step(self.folder), "it exited without saving"


def _kill(trainer: Trainer) -> float:
    trainer.process.kill()
    return trainer.expect_exit(-signal.SIGKILL)


def _hang(trainer: Trainer, how: str) -> None:
    (trainer.orders / how).touch()
    trainer.wait_until((trainer.orders / "hanging").exists)


def kill(target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        return _kill(trainer)


def kill_in_a_save(target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        trainer.wait_until(target.is_saving)
        time.sleep(target.chance.uniform(0, 0.02))
        trainer.freeze_when(target.is_saving)
        seconds = _kill(trainer)
        assert target.is_saving(), "no save was cut short"
        return seconds


def stop(number: signal.Signals, target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        trainer.process.send_signal(number)
        seconds = trainer.expect_exit(128 + number)
        target.check_saved("interrupted")
        return seconds


def stop_in_a_hang(how: str, number: signal.Signals, target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        _hang(trainer, how)
        sent = time.monotonic()
        trainer.process.send_signal(number)
        seconds = trainer.expect_exit(128 + number)
        assert time.monotonic() - sent >= GRACE, f"the step was given only {seconds:.1f} s"
        target.check_saved("interrupted")
        return seconds


def kill_while_a_worker_hangs(target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        assert trainer.workers(), "the run has no workers"
        _hang(trainer, "in C")
        return _kill(trainer)


def kill_a_worker(target: Target, step: int) -> float:
    with target.running_past(step) as trainer:
        target.chance.choice(trainer.workers()).kill()
        seconds = trainer.expect_exit(1)
        assert "an env worker was killed by SIGKILL" in trainer.output(), "the cause is not named"
        target.check_saved("failed")
        return seconds


def _use_up_space(ballast: Path) -> None:
    try:
        with ballast.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def fill_the_disk(in_a_save: bool, target: Target, step: int) -> float:
    """Without a small disk it limits the size of the trainer's files, which cuts writes short likewise."""
    with target.running_past(step) as trainer:
        trainer.freeze_when(target.is_saving if in_a_save else lambda: True)
        if target.small_disk is None:
            cause = errno.EFBIG
            trainer.process.rlimit(psutil.RLIMIT_FSIZE, (9, 9))
            trainer.process.resume()
            seconds = trainer.expect_exit(1)
        else:
            cause = errno.ENOSPC
            ballast = target.small_disk / "ballast"
            _use_up_space(ballast)
            trainer.process.resume()
            # Removing an old checkpoint frees enough for the next, so the disk is kept full.
            seconds = trainer.expect_exit(1, meanwhile=partial(_use_up_space, ballast))
            ballast.unlink()
        assert os.strerror(cause) in trainer.output(), "the cause is not named"
        assert "Traceback" not in trainer.output(), "a full disk is shown as a crash"
        return seconds


def cut_the_log(target: Target, step: int) -> float:
    """Cuts a row that no checkpoint has seen, as a power cut can. Nothing could rebuild an earlier one."""

    def has_unsaved_row() -> bool:
        is_between_saves = not any(target.folder.glob("checkpoints/*.partial"))
        return is_between_saves and logged_step(target.folder) > target.saved_step()

    with target.running_past(step) as trainer:
        trainer.freeze_when(has_unsaved_row)
        seconds = _kill(trainer)
    log = target.folder / "metrics.jsonl"
    os.truncate(log, log.stat().st_size - target.chance.randrange(2, 40))
    assert not log.read_bytes().endswith(b"\n"), "no row was cut"
    return seconds


def _damage(target: Target, pattern: str, how: str) -> Path:
    files = sorted(target.folder.glob(pattern))
    assert files, f"there is no {pattern} to damage"
    path = target.chance.choice(files)
    if how == "cut":
        os.truncate(path, target.chance.randrange(path.stat().st_size - 1))
    else:
        path.unlink()
    return path


def damage_and_go_on(pattern: str, how: str, target: Target, step: int) -> float:
    """The next start has to rebuild the file by the time that it is back at the step it had reached."""
    reached = logged_step(target.folder)
    path = _damage(target, pattern, how)
    seconds = stop(signal.SIGTERM, target, max(step, reached))  # which reads the summary
    assert path.name == "summary.json" or is_readable(path), f"{path.name} was not rebuilt"
    return seconds


def damage_a_finished_run(target: Target) -> None:
    """The comparison with the twin shows whether the files were rebuilt."""
    for pattern in ("summary.json", "policies/final-*", "policies/best-*"):
        _damage(target, pattern, target.chance.choice(["cut", "deleted"]))
    target.finish()


BLOWS: dict[str, Callable[[Target, int], float]] = {
    "SIGKILL": kill,
    "SIGKILL in a save": kill_in_a_save,
    "SIGTERM": partial(stop, signal.SIGTERM),
    "SIGINT": partial(stop, signal.SIGINT),
    "full disk": partial(fill_the_disk, False),
    "full disk in a save": partial(fill_the_disk, True),
    "env asleep, SIGINT": partial(stop_in_a_hang, "asleep", signal.SIGINT),
    "env stuck in C, SIGTERM": partial(stop_in_a_hang, "in C", signal.SIGTERM),
    "worker stuck in C, SIGKILL": kill_while_a_worker_hangs,
    "worker killed": kill_a_worker,
    "log cut": cut_the_log,
    "summary cut": partial(damage_and_go_on, "summary.json", "cut"),
    "summary deleted": partial(damage_and_go_on, "summary.json", "deleted"),
    "best policy cut": partial(damage_and_go_on, "policies/best-*.safetensors", "cut"),
    "final policy deleted": partial(damage_and_go_on, "policies/final-*.safetensors", "deleted"),
}

"""Rows for TensorBoard, appended by the caller's own thread.

Only TensorBoard's messages and its format of records are used. A writer with a thread of its own would keep
a queue and descriptors for each seed, and a full disk would fail in that thread, and not in the run.
"""

import re
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path


def tag_of(name: str) -> str:
    """TensorBoard groups the tags by what stands before the first slash."""
    if found := re.fullmatch(r"(eval|episode)_(.+)", name):
        return f"{found[1]}/{found[2]}"
    if found := re.fullmatch(r"([^/]+)_(loss|grad_norm|lr)", name):
        return f"{found[2]}/{found[1]}"
    group = {"episodes": "episode", "seconds": "time", "steps_per_second": "time", "updates": "time"}.get(
        name, "train"
    )
    return name if "/" in name else f"{group}/{name}"


class TensorBoardLog:
    def __init__(self, folder: Path, config: str) -> None:
        self._config = textwrap.indent(config, "    ")  # a block of code, which Markdown leaves as it is
        self._folder = folder
        self._files: dict[str, Path] = {}

    def write(self, run: str, step: int, scalars: Mapping[str, float], resumed_at: int) -> None:
        """What an earlier process logged for that `run` after `resumed_at` is marked as void."""
        # They are slow to import, and a run starts without them.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.text.summary_v2 import text_pb
        from tensorboard.summary.writer.record_writer import RecordWriter

        now = time.time()
        events = []
        if run not in self._files:
            folder = self._folder / run
            folder.mkdir(parents=True, exist_ok=True)
            self._files[run] = folder / f"events.out.tfevents.{now:.6f}"  # they are read in order of name
            restart = SessionLog(status=SessionLog.START)
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, step=resumed_at + 1, session_log=restart))
            events.append(
                Event(wall_time=now, step=step, summary=text_pb("config/text_summary", [self._config]))
            )
        values = [
            Summary.Value(tag=re.sub(r"[^-/\w.]", "_", tag_of(name)).lstrip("/"), simple_value=value)
            for name, value in scalars.items()
        ]
        events.append(Event(wall_time=now, step=step, summary=Summary(value=values)))
        with self._files[run].open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

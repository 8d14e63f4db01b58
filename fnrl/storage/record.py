"""What a run folder was trained as. The checkpoint says so, since config.yaml may have been edited."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fnrl.config.schema import Config
from fnrl.config.sources import load_config, read_source
from fnrl.config.yaml_text import parse_yaml
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.folder import summary_if_any
from fnrl.storage.migrations.config import DEFAULTS_CHANGED_SINCE_1, as_version_1_trained
from fnrl.storage.policy_file import any_description
from fnrl.storage.progress import Record


class Trained(NamedTuple):
    """`settings` are `Config.shareable`. Those `left_open` keep their value when the run resumes."""

    settings: dict[str, Any]
    left_open: set[str]
    record: Record | None


def read_record(folder: Path) -> Record | None:
    """`None` for a run from before there were records."""
    progress = Checkpoints(folder).newest_progress()
    if progress and progress.record:
        return progress.record
    try:
        return Record.model_validate(summary_if_any(folder).get("record"))
    except ValidationError:
        return None


def stored_config(folder: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The folder's config.yaml, with the env as its policies know it."""
    path = folder / "config.yaml"
    written = read_source(path)
    if written.get("format_version") != 1:
        return load_config(path, overrides)
    spaces = (any_description(folder) or {}).get("spaces")
    return load_config(path, as_version_1_trained(written, spaces) | dict(overrides or {}))


def as_trained(folder: Path) -> Trained | None:
    """`None` if the run never got going, so that there is nothing to mix up."""
    has_rows = any(path.stat().st_size for path in folder.glob("metrics.jsonl"))
    if not Checkpoints(folder).paths() and not has_rows:
        return None
    if record := read_record(folder):
        settings = parse_yaml(record.settings, f"the record of {folder}")
        return Trained(settings, settings.keys() - set(record.given), record)
    if not (folder / "config.yaml").is_file() and not Checkpoints(folder).are_ours():
        return None
    return Trained(stored_config(folder).shareable(), set(DEFAULTS_CHANGED_SINCE_1), None)

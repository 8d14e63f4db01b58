"""Holds a planned run against its folder's record, and makes the next record."""

import secrets
from pathlib import Path

from fnrl.config.schema import Config
from fnrl.config.yaml_text import dump_yaml
from fnrl.errors import ConfigError
from fnrl.runs.best_policies import ranking_of, scoring_of
from fnrl.runs.plan import Plan
from fnrl.runs.same_run import SCHEDULE, check_same_data
from fnrl.spaces.tasks import Solo
from fnrl.storage.progress import Record, RunProgress
from fnrl.storage.record import Trained


def check_same_env_and_data(
    config: Config, folder: Path, plan: Plan, trained: Trained | None, resumed: RunProgress | None
) -> None:
    if trained and trained.record and config.env.trial and not trained.record.env.matches(plan.envs.identity):
        raise ConfigError(
            f"{folder} was trained on another env: this one's code, time limit or first steps differ. "
            "If that does not matter, set `env.trial=false`. Or choose another folder with `--out`, and "
            f"to start there from this run's networks, add train.init_from={folder}"
        )
    if resumed and plan.iteration.data:
        assert isinstance(plan.task, Solo)
        check_same_data(config, folder, resumed, plan.task.unstacked, plan.iteration.data.checksum)


def _evaluates_on_another_env(config: Config, plan: Plan, trained: Trained) -> bool:
    before = trained.record.evaluation_env if trained.record and trained.settings["eval.episodes"] else None
    return bool(before and config.eval.episodes and not before.matches(plan.envs.evaluation_identity))


def is_scored_anew(config: Config, plan: Plan, trained: Trained) -> bool:
    """Whether the scores so far were measured in another way than the next will be."""
    has_other_settings = ranking_of(trained.settings) != ranking_of(config.shareable())
    return config.eval.episodes > 0 and (
        has_other_settings or _evaluates_on_another_env(config, plan, trained)
    )


def changed_schedule(config: Config, plan: Plan, trained: Trained, progress: RunProgress) -> str | None:
    """How the learning rates will differ from those of an unbroken run. Refuses updates at a rate of 0."""
    ours, theirs = config.flat(), trained.settings
    if ours.get("agent.lr_schedule", "constant") == "constant" or plan.updates <= progress.updates:
        return None
    is_extended = any(
        ours.get(key, 0) > theirs.get(key, 0) for key in ("train.steps", "train.offline_updates")
    )
    if is_extended and not ours["agent.lr_final_fraction"] and plan.updates > ours[SCHEDULE]:
        raise ConfigError(
            f"the learning rates reach 0 after {ours[SCHEDULE]:,} updates, so the run would learn nothing "
            f"from there to update {plan.updates:,}. Raise `{SCHEDULE}` too."
        )
    if ours[SCHEDULE] == theirs[SCHEDULE]:
        return None
    return f"the learning rates' schedule went from {theirs[SCHEDULE]:,} updates to {ours[SCHEDULE]:,}"


def new_record(config: Config, plan: Plan, trained: Trained | None, step: int, in_sweep: bool) -> Record:
    settings = config.shareable()
    before = (trained and trained.record) or Record(
        run_id=secrets.token_hex(16), settings="", given=sorted(config.given)
    )
    plays_other_episodes = (
        trained
        and config.eval.episodes
        and (
            scoring_of(trained.settings) != scoring_of(settings)
            or _evaluates_on_another_env(config, plan, trained)
        )
    )
    return Record(
        run_id=before.run_id,
        settings=dump_yaml(settings),
        given=sorted({*before.given, *config.given & {SCHEDULE}}),
        changes=before.changes | plan.envs.changes,
        env=plan.envs.identity,
        evaluation_env=plan.envs.evaluation_identity,
        env_files=sorted({*before.env_files, *plan.envs.files}),
        data_checksum=plan.iteration.data.checksum if plan.iteration.data else None,
        evaluated_since=step if plays_other_episodes else before.evaluated_since,
        in_sweep=in_sweep or before.in_sweep,
    )

"""`fnrl check`: the whole config, and what a trial of its env shows."""

import contextlib
import json
from argparse import Namespace
from pathlib import Path

from fnrl.config.sources import check_keys_apply, locate, parse_overrides
from fnrl.config.yaml_text import dump_yaml
from fnrl.envs.checks.inspection import TRIAL_STEPS, inspect_env
from fnrl.envs.checks.playing import as_config_error
from fnrl.envs.host.files import files_kept
from fnrl.runs.api import load_trusted
from fnrl.runs.cautions import cautions
from fnrl.runs.plan import Plan
from fnrl.runs.same_run import settled
from fnrl.spaces.masks import envs_own_space
from fnrl.spaces.tasks import Task, Team
from fnrl.storage.init_from import with_networks_of


def _spaces(task: Task) -> list[str]:
    holders = {
        f" of {', '.join(map(str, group.names))}" if group.names else "": group for group in task.groups
    }
    facts = []
    for whose, holder in holders.items():
        facts.append(f"observations{whose}: {envs_own_space(holder.observations)}")
        masked = ", with a mask" if holder.observations.mask_key else ""
        facts.append(f"actions{whose}: {holder.actions.space}{masked}")
    if isinstance(task, Team):
        facts.append(f"global state: {task.state.space if task.state else 'none is read'}")
    return facts


def check_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    config = load_trusted(arguments.config, overrides, arguments.trust)
    check_keys_apply(config, arguments.config, overrides)
    is_a_run = arguments.config and Path(arguments.config).is_dir()
    config = settled(config, locate(arguments.config).parent if is_a_run else None)
    # Even the one live copy of an env does not train here, so its files are kept too.
    with (
        files_kept() if config.eval.on_training_env else contextlib.nullcontext(),
        contextlib.closing(Plan(config)) as plan,
        as_config_error(),
    ):
        config = plan.config
        with plan.envs.beside_training(), files_kept():
            warnings = [
                *cautions(plan),
                *([] if config.env.suite == "dataset" else inspect_env(plan.envs.first)),
            ]
    if config.train.init_from:
        source = Path(config.train.init_from).expanduser()
        with_networks_of(source, plan.iteration.agent_shapes, config.run_seeds, config.network.unit_weights)
    values, scratch = config.flat(), plan.memory.scratch_of_updates()
    plan.memory.warn_of_peak(scratch)
    facts = [
        *(f"default: {key}={json.dumps(values[key])}: {why}" for key, why in config.reasons.items()),
        *_spaces(plan.task),
        f"driver: {'host' if config.env.on_host else 'scan'}",
        f"updates: {plan.updates:,} for each seed",
        f"memory: {plan.memory.describe(scratch)}",
        f"env: took {TRIAL_STEPS} random steps",
        *(f"warning: {warning}" for warning in warnings),
    ]
    # As comments, so that the whole output is a config file.
    return dump_yaml(config.stored()) + "\n" + "".join(f"# {' '.join(fact.split())}\n" for fact in facts)

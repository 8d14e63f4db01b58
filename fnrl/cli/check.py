"""`fnrl check`: the whole config, and what a trial of its env shows."""

import contextlib
from argparse import Namespace
from pathlib import Path

from fnrl.config.schema import Config
from fnrl.config.sources import load_config, parse_overrides
from fnrl.config.yaml_text import dump_yaml
from fnrl.envs.checks.inspection import TRIAL_STEPS, as_config_error, inspect_env
from fnrl.envs.checks.sharing import share_a_simulator
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.envs.make import make_env
from fnrl.errors import ConfigError
from fnrl.policies.trust import named_code, not_typed, refuse_code
from fnrl.runs.api import load_for_training
from fnrl.runs.cautions import SHARED_SIMULATOR, cautions
from fnrl.runs.plan import Plan
from fnrl.runs.run_envs import ONE_COPY
from fnrl.spaces.tasks import Group, Solo, Task, Team
from fnrl.storage.init_from import with_networks_of


def _load(arguments: Namespace) -> Config:
    overrides = parse_overrides(arguments.overrides)
    if arguments.no_trust:
        code = named_code(load_config(arguments.config, overrides), training=True)
        refuse_code(not_typed(code, overrides), arguments.config)
    return load_for_training(arguments.config, overrides)


def _second_copy_warnings(plan: Plan) -> list[str]:
    """If the run would have two live copies in one process, whether they can live side by side."""
    config = plan.config
    first = plan.envs.first
    evaluation = plan.envs.evaluation
    if not isinstance(first, HostEnv) or isinstance(first, GymnasiumVector):
        return []
    alone_in_a_process = config.seeds * config.env.count <= max(config.env.workers, 1)
    if alone_in_a_process and (config.env.workers or evaluation is None):
        return []
    if alone_in_a_process and evaluation is not first:
        shared = isinstance(evaluation, HostEnv) and share_a_simulator(first, evaluation)
        return [SHARED_SIMULATOR] if shared else []
    try:
        second = make_env(config.env, config.needs_env_state)
    except ConfigError as error:
        raise ConfigError(f"{error}\n{ONE_COPY}") from error
    assert isinstance(second, HostEnv)
    with contextlib.closing(second):
        return [SHARED_SIMULATOR] if share_a_simulator(first, second) else []


def _spaces(task: Task) -> list[str]:
    holders: dict[str, Solo | Group]
    if isinstance(task, Team):
        holders = {f" of {', '.join(map(str, group.names))}": group for group in task.groups}
    else:
        holders = {"": task}
    return [
        *(f"observations{whose}: {holder.observations.space}" for whose, holder in holders.items()),
        *(f"actions{whose}: {holder.actions.space}" for whose, holder in holders.items()),
    ]


def check_command(arguments: Namespace) -> str:
    config = _load(arguments)
    with contextlib.closing(Plan(config)) as plan, as_config_error():
        warnings = [*cautions(plan), *inspect_env(plan.envs.first), *_second_copy_warnings(plan)]
    if plan.returns_note:
        warnings.append(plan.returns_note)
    if config.train.init_from:
        source = Path(config.train.init_from).expanduser()
        with_networks_of(source, plan.iteration.agent_shapes, config.run_seeds, config.network.unit_weights)
    facts = [
        *_spaces(plan.task),
        f"driver: {'host' if config.env.on_host else 'scan'}",
        f"updates: {plan.updates:,} for each seed",
        f"memory: {plan.memory.describe()}",
        f"env: took {TRIAL_STEPS} random steps",
        *(f"warning: {warning}" for warning in warnings),
    ]
    # As comments, so that the whole output is a config file.
    return dump_yaml(config.stored()) + "\n" + "".join(f"# {' '.join(fact.split())}\n" for fact in facts)

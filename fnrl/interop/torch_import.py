"""`fnrl.import_torch`: torch weights become a run folder."""

import contextlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.registry import REGISTRY
from fnrl.config.presets import presets
from fnrl.config.schema import Config
from fnrl.config.sources import Source, given_keys, load_config, locate
from fnrl.config.yaml_text import read_yaml
from fnrl.core.normalizer import Normalizer
from fnrl.core.trees import from_named_leaves, named_leaves, take
from fnrl.core.types import Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.interop.torch_layers import LayerMap, Layout, links, params_of
from fnrl.interop.torch_layouts import read_layout
from fnrl.interop.vec_normalize import Statistics, read_statistics, statistics_beside
from fnrl.runs.api import Result
from fnrl.runs.plan import Plan
from fnrl.runs.writer import RunWriter
from fnrl.spaces.actions import BoxActions, IntegerBoxActions
from fnrl.spaces.products import Actions, ProductActions
from fnrl.spaces.tasks import Solo, Task
from fnrl.storage.folder import read_summary

log = logging.getLogger("fnrl")


def _widths(params: Tree, kind: str) -> list[int]:
    count = sum(name.startswith(f"{kind}_") and "norm" not in name for name in params)
    for index in range(count):
        if f"{kind}_{index}" not in params:
            raise ConfigError(f"the layer map has no `{kind}_{index}`")
    return [len(params[f"{kind}_{index}"]["bias"]) for index in range(count)]


def _sizes(layout: Layout) -> dict[str, Any]:
    """The settings that the shapes in the file decide."""
    maps = layout.agents[0]
    actor = params_of(layout.tensors, (maps.get("actor") or maps["critic"])[0])
    found: dict[str, Any] = {
        "hidden": _widths(actor, "hidden"),
        "layer_norm": any("norm" in n for n in actor),
    }
    found["memory"] = "none"
    if "cell" in actor:
        size, gates = actor["cell"]["kernel"].shape
        kind = {1: "rnn", 3: "gru", 4: "lstm"}.get(gates // size, "rnn")
        found |= {"memory": kind, "memory_size": size, "encoder": _widths(actor, "encoder")}
    if "critic" in maps:
        critic = params_of(layout.tensors, maps["critic"][0])
        found |= {
            "critic_hidden": _widths(critic, "hidden"),
            "critic_layer_norm": any("norm" in n for n in critic),
        }
        stage = "encoder" if "cell" in critic else "hidden"
        chain = [f"{stage}_{i}" for i in range(len(_widths(critic, stage)))] + ["head"] * (stage == "hidden")
        kernels = [critic[name]["kernel"] for name in chain if name in critic]
        wider = [i for i in range(1, len(kernels)) if len(kernels[i]) > kernels[i - 1].shape[1]]
        if wider or stage == "hidden":
            found["action_layer"] = wider[0] if wider else None
    return {f"network.{key}": value for key, value in found.items()}


def _checked(layout: Layout, layers: LayerMap, wanted: dict[str, Any]) -> Tree:
    params = params_of(layout.tensors, layers)
    sources = dict(links(layers, layout.tensors))
    if unmatched := wanted.keys() ^ sources.keys():
        name = min(unmatched)
        raise ConfigError(
            f"`{name}` is {'missing from the file' if name in wanted else 'left over'} for this config"
        )
    for name, array in named_leaves(params).items():
        if array.shape != wanted[name]:
            raise ConfigError(
                f"`{'` with `'.join(sources[name])}` has shape {array.T.shape}, "
                f"but this env and agent need {wanted[name][::-1]}"
            )
    return params


def _for_fnrl_inputs(critic: Tree, layer: str, task: Task, env_units: bool) -> Tree:
    """Rewrites the layer that takes actions: for a team's order of agents, and for normalised units."""
    kernel = critic[layer]["kernel"].astype(np.float64)
    bias = critic[layer]["bias"]
    holders = {"": task} if isinstance(task, Solo) else {name: g for g in task.groups for name in g.names}
    if not isinstance(task, Solo):
        widths = {(0, n): len(h.observations.continuous) for n, h in holders.items()}
        widths |= {(1, n): h.actions.size for n, h in holders.items()}
        theirs = [(part, name) for part in (0, 1) for name in task.given_order]
        blocks = dict(
            zip(theirs, np.split(kernel, np.cumsum([widths[key] for key in theirs])[:-1]), strict=True)
        )
        kernel = np.concatenate([blocks[key] for key in widths])
    if env_units:
        actions = [holder.actions for holder in holders.values()]
        center = np.concatenate(
            [a.center if isinstance(a, BoxActions) else np.zeros(a.size) for a in actions]
        )
        radius = np.concatenate([a.radius if isinstance(a, BoxActions) else np.ones(a.size) for a in actions])
        bias = bias + center @ kernel[-len(center) :]
        kernel[-len(center) :] *= radius[:, None]
    return critic | {layer: {"kernel": kernel, "bias": bias}}


def _action_layer(plan: Plan) -> str:
    network = plan.config.network.for_critic()
    encoder = [f"encoder_{i}" for i in range(network.encoder_depth)]
    names = [*encoder, *(f"hidden_{i}" for i in range(len(network.hidden))), "head"]
    return names[network.critic_action_layer]


def _is_rescaled(actions: Actions) -> bool:
    return not isinstance(actions, BoxActions) or bool((actions.radius != 1).any() or actions.center.any())


def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def _with_weights(plan: Plan, layout: Layout, state: AgentState) -> AgentState:
    task = plan.task
    lists_actions = "alpha" in dict(plan.config.agent) and isinstance(task, Solo) and task.actions.discrete
    takes_actions = not plan.config.on_policy and not lists_actions

    def network(maps: dict[str, list[LayerMap]], role: str, fresh: Tree, lead: int) -> Tree:
        of_role = maps.get(role, maps.get(role.removeprefix("target_"), []))
        stacked = "critic" in role and not plan.config.on_policy
        shapes = {name: leaf.shape[lead + stacked :] for name, leaf in named_leaves(fresh).items()}
        if layout.convert:
            each = [
                layout.convert(role, k, params_of(layout.tensors, own), task) for k, own in enumerate(of_role)
            ]
            return from_named_leaves(fresh, named_leaves(_stack(each) if stacked else each[0]), "the model")
        each = [_checked(layout, layers, shapes) for layers in of_role]
        if "critic" in role and takes_actions:
            each = [
                _for_fnrl_inputs(one, _action_layer(plan), task, layout.critic_sees_env_units) for one in each
            ]
        return _stack(each) if stacked else each[0]

    for role in ("actor", "critic", "target_actor", "target_critic"):
        fresh = getattr(state, role)
        if fresh is None or role.removeprefix("target_") not in layout.agents[0]:
            continue
        if isinstance(task, Solo):
            loaded = network(layout.agents[0], role, fresh, 0)
        else:
            by_name = dict(zip(task.given_order, layout.agents, strict=True))
            groups = zip(task.groups, fresh, strict=True)
            loaded = tuple(
                _stack([network(by_name[n], role, part, 1) for n in g.names]) for g, part in groups
            )
        state = state._replace(**{role: jax.tree.map(lambda new, old: new.astype(old.dtype), loaded, fresh)})
    return state


def _with_normalizer(state: AgentState, normalizer: Normalizer) -> AgentState:
    return state._replace(normalizer=jax.tree.map(lambda array: array.astype(float_dtype()), normalizer))


def _statistics(file: Path, layout: Layout, given: str | os.PathLike[str] | None) -> Statistics | None:
    if given is None:
        return layout.last_seen and statistics_beside(file, layout.last_seen)
    if given != "none" and layout.convert is None:
        raise ConfigError("`--vec-normalize` needs a Stable-Baselines3 model, imported without `--layers`")
    return None if given == "none" else read_statistics(Path(given).expanduser())


def _hyperparameters(
    layout: Layout, given: Config, source: Source, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The file's, but for those that the user has set. The differences are logged."""
    is_preset = not isinstance(source, Mapping) and locate(source) in presets().values()
    typed = given_keys({} if is_preset else source, overrides)
    values = given.flat()
    differing = {key: value for key, value in layout.defaults.items() if values[key] != value}
    taken = {key: value for key, value in differing.items() if key not in typed}
    if taken:
        log.info("From the model: %s.", ", ".join(f"{key}={value}" for key, value in taken.items()))
    if kept := [
        f"{key}={values[key]} (the model's is {differing[key]})" for key in differing if key in typed
    ]:
        log.warning("Your settings differ from the model's: %s.", ", ".join(kept))
    return taken


def _refuse_other_values(decided: Mapping[str, Any], overrides: Mapping[str, Any], given: Config) -> None:
    values = given.flat()
    for key in sorted(decided.keys() & given_keys({}, overrides)):
        if values[key] != decided[key]:
            raise ConfigError(f"the weights need `{key}` to be {decided[key]}, but you gave {values[key]}")


def _planned(config: Config, layout: Layout) -> Plan:
    """A system that never rescaled its actions gets an env whose actions are its own [-1, 1]."""
    plan = Plan(config)
    plan.close()
    if layout.actor_is_unscaled and isinstance(plan.task, Solo) and _is_rescaled(plan.task.actions):
        wrappers = [*map(dict, config.env.wrappers), "fnrl.envs.wrappers:unit_actions"]
        plan = Plan(config.with_values({"env.wrappers": wrappers}))
        plan.close()
    if "agent.normalize_observations" in plan.envs.changes:
        raise ConfigError(
            "the env has `NormalizeObservation`, whose statistics the file does not hold. Without them the "
            "model acts differently."
        )
    return plan


def _check_fits(plan: Plan, layout: Layout, file: object) -> None:
    task = plan.task
    layout.check(task)
    if layout.defaults["env.action_masks"] and plan.config.env.action_masks and not task.has_masks:
        raise ConfigError(f"{file} is a MaskablePPO model, but this env gives no action masks")
    if len(layout.agents) != (len(task.names) or 1):
        raise ConfigError(
            f"{file} holds {len(layout.agents)} agent(s), but the env has {len(task.names) or 1}"
        )
    holders = task.groups
    if any(isinstance(holder.actions, ProductActions) for holder in holders) and not plan.config.on_policy:
        raise ConfigError("only PPO's weights can be imported for an action that has several parts")
    if any(isinstance(holder.actions, IntegerBoxActions) for holder in holders):
        raise ConfigError(
            "weights cannot be imported for a Box of integer actions: fnrl rounds them its own way"
        )


def import_torch(
    file: str | os.PathLike[str],
    config: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    layers: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    vec_normalize: str | os.PathLike[str] | None = None,
) -> Result:
    """Make a run folder at step 0 that holds a torch file's networks. No pickled code is run.

    The layout and the layers' sizes come from the file.

    Args:
        file: A Stable-Baselines3 model, a state dict, or a folder of `agent_<i>_*` files.
        config: Names the env and the algorithm. A Stable-Baselines3 model's hyperparameters replace a
            preset's, but not those of your own config.
        overrides: Values by dotted key, which replace both the config's and the model's.
        out: The run folder to make.
        layers: A layer map, or a YAML file of one, for a layout that fnrl does not know.
        vec_normalize: The model's VecNormalize file, or `"none"`. By default it is sought beside the model.

    Examples:
        >>> import stable_baselines3
        >>> stable_baselines3.SAC("MlpPolicy", "Pendulum-v1").save("model.zip")
        >>> result = fnrl.import_torch("model.zip", "sb3-sac", {"env.id": "Pendulum-v1"}, out="runs/theirs")
        >>> result.summary["status"]
        'imported'
    """
    layer_map = read_yaml(Path(layers).expanduser()) if isinstance(layers, str | os.PathLike) else layers
    layout = read_layout(Path(file).expanduser(), layer_map)
    given = load_config(config, overrides)
    if given.agent.name == "custom" or given.network.actor or given.network.critic:
        raise ConfigError("weights can be imported only into fnrl's own agents and networks")
    if layout.algorithms and given.agent.name not in layout.algorithms:
        raise ConfigError(
            f"{file} is {layout.name}, so `agent.name` should be {' or '.join(layout.algorithms)}"
        )
    if REGISTRY[given.agent.name].acts_with != "actor" and "actor" in layout.agents[0]:
        raise ConfigError(f"{file} holds an actor, and {given.agent.name} has none")
    decided = _sizes(layout) | layout.settings
    decided |= {"agent.normalize_observations": False, "network.grid_images": False, "train.init_from": None}
    layout.defaults.setdefault("env.action_masks", False)
    statistics = _statistics(Path(file).expanduser(), layout, vec_normalize)
    if statistics:
        decided["agent.normalize_observations"] = bool(statistics.observations)
        if statistics.reward_scale and not getattr(given.agent, "normalize_rewards", False):
            layout.defaults["agent.reward_scale"] = statistics.reward_scale  # the critics' units
    if "critic" not in layout.agents[0]:
        log.warning("There is no critic to import, so further training starts with new ones.")
    elif not given.on_policy and "actor" in layout.agents[0]:
        decided["agent.critics"] = len(layout.agents[0]["critic"])
    _refuse_other_values(decided, overrides or {}, given)
    taken = _hyperparameters(layout, given, config, overrides)
    plan = _planned(load_config(config, {**taken, **(overrides or {}), **decided}), layout)
    _check_fits(plan, layout, file)
    state = jax.device_get(jax.jit(plan.agent.init)(jax.random.key(given.seed)))
    if statistics and statistics.observations:
        assert isinstance(plan.task, Solo)
        state = _with_normalizer(state, statistics.normalizer(plan.task))
    states = _stack([_with_weights(plan, layout, state)] * given.seeds)
    path = Path(out).expanduser()
    with contextlib.closing(RunWriter(path, plan.config)) as writer:
        if writer.checkpoint:
            raise ConfigError(f"{path} already holds a run. Choose another folder.")
        writer.note_plan(plan)
        writer.begin()
        writer.progress.imported = True
        policies = [plan.agent.policy_state(take(states, index)) for index in range(given.seeds)]
        writer.save(named_leaves({"agent": states}), plan.task, policies)
        log.info("Read %s as %s.", file, layout.name)
        writer.write_summary("imported")
    return Result(path, read_summary(path))

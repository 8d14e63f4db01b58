"""`fnrl.export`: a policy for a program that has no fnrl. Each file is checked before it takes its name."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import jax
import numpy as np
import safetensors.numpy
from gymnasium import spaces
from numpy.typing import DTypeLike

from fnrl.agents.layout import make_agent
from fnrl.agents.multi_agent.joint import one_of_a_team
from fnrl.agents.single import SingleLayout
from fnrl.algorithms.common.parts import MakeAlgorithm
from fnrl.algorithms.defaults import parse_settings
from fnrl.algorithms.registry import REGISTRY
from fnrl.core.trees import byte_size, named_leaves, take
from fnrl.core.types import Tree
from fnrl.errors import ConfigError, TrainingError, missing_extra
from fnrl.interop import fnrl_policy
from fnrl.interop.graph import trace
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.spaces.actions import DiscreteActions, IntegerBoxActions
from fnrl.spaces.masks import WRAPPED
from fnrl.spaces.observations import BESIDE, map_space
from fnrl.spaces.products import Factor, map_factors
from fnrl.spaces.stored import describe_space
from fnrl.spaces.tasks import Solo, Task, seeing_grids
from fnrl.storage.outputs import refuse_run_file, writing_output
from fnrl.storage.policy_file import acting_settings, find_policy, read_description, saved_seeds

log = logging.getLogger("fnrl")
Arrays = dict[str, Any]
Runner = Callable[[Arrays], Arrays]
_DYNAMIC = "dynamic"
_BATCH = "batch"  # the name of an axis of any size
_LARGEST_BATCH = 2**16
_LARGEST_INPUT = 2**30  # bytes
_NO_REAL_BOUND = 1e6  # an env that gives more, such as the largest float, means that it has none
_SOLO = object()  # in place of an agent's id, which may be any value


class _Actor(NamedTuple):
    """One actor as a function of named arrays."""

    function: Runner
    inputs: Arrays
    description: dict[str, Any]
    any_batch: bool = False  # the file's arrays then have a leading axis of any size


def _path_of(keys: Sequence[object]) -> list[object]:
    path = [getattr(key, "key", getattr(key, "idx", None)) for key in keys]
    return path[1:] if path[:1] == [WRAPPED] else path


def _by_dotted_name(what: str, tree: Tree) -> Arrays:
    """An observation's or an action's arrays. A mask that lies beside an observation is named `mask`."""
    leaves = [(_path_of(keys), leaf) for keys, leaf in jax.tree.leaves_with_path(tree)]
    named = {"mask" if path == [BESIDE] else ".".join(map(str, (what, *path))): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ConfigError(f"two parts of the {what} have the same dotted name")
    return named


def _carry_arrays(prefix: str, carry: Tree) -> Arrays:
    return {f"{prefix}.{name or 'value'}": part for name, part in named_leaves(carry).items()}


def _named(policy: Policy, reads_reward: bool) -> _Actor:
    task = policy._task
    assert isinstance(task, Solo)
    observation = _by_dotted_name("observation", task.example_observation)
    start = jax.device_get(policy.initial_carry())
    carry = _carry_arrays("carry", start)
    if any(np.any(part) for part in carry.values()):
        raise ConfigError("an export's carry starts at zero, but this agent's `initial_carry` does not")
    inputs = observation | carry | ({"reward": np.zeros((), np.float32)} if reads_reward else {})

    def function(arrays: Arrays) -> Arrays:
        seen = jax.tree.unflatten(
            jax.tree.structure(task.example_observation), [arrays[n] for n in observation]
        )
        held = jax.tree.unflatten(jax.tree.structure(start), [arrays[name] for name in carry])
        action, held = policy._agent.act(policy.params, seen, held, reward=arrays.get("reward"))
        return _by_dotted_name("action", task.actions.to_jax_env(action)) | _carry_arrays("next_carry", held)

    described = {name: {"shape": array.shape, "dtype": array.dtype.name} for name, array in inputs.items()}
    for name, (keys, _) in zip(observation, jax.tree.leaves_with_path(task.example_observation), strict=True):
        if name != "mask":
            described[name]["path"] = _path_of(keys)
    description = {"format_version": fnrl_policy.FORMAT_VERSION, "inputs": described}
    return _Actor(function, inputs, description | {"action_space": describe_space(task.actions.space)})


def _actors(
    policy: Policy, agent: dict[str, Any], network: dict[str, Any]
) -> Iterator[tuple[object, Policy]]:
    """A single agent's policy, or each of a team's actors as a single agent's."""
    if isinstance(policy._task, Solo):
        yield _SOLO, policy
        return
    entry = REGISTRY[agent["name"]]
    if not entry.each_agent or agent.get("wrapper"):
        raise ConfigError(
            "a custom team cannot be exported, nor one whose wrapper changes how it acts: fnrl cannot tell "
            "which part of it is each agent's"
        )
    assert entry.build
    config, of_network = parse_settings(agent, network | {"action_layer": None})
    params, shared = jax.device_get(policy.params), agent["share_parameters"]
    for number, group in enumerate(policy._task.groups):
        task = Solo(group.observations.space, group.actions.space, masks=policy._task.has_masks)
        seen = cast(Solo, seeing_grids(task)) if of_network.grid_images else task
        width = len(seen.observations.continuous)
        networks = getattr(params, entry.acts_with)[number]
        for index, name in enumerate(group.names):
            normalizer = take(params.normalizer[number], np.s_[:, index * width : (index + 1) * width])
            own = {entry.acts_with: networks if shared else take(networks, index), "normalizer": normalizer}
            algorithm: MakeAlgorithm = partial(entry.build, config, of_network)
            algorithm = one_of_a_team(algorithm, group, index, shared) if entry.joint else algorithm
            yield name, Policy(task, make_agent(SingleLayout(seen, algorithm)), params._replace(**own))


def _write_numpy(actor: _Actor, path: Path) -> Runner:
    graph = trace(actor.function, actor.inputs)
    description = actor.description | {"nodes": graph.nodes, "outputs": list(graph.outputs)}
    path.write_bytes(safetensors.numpy.save(graph.constants, {"fnrl": json.dumps(description)}))
    return fnrl_policy.Policy(path).run


def _write_onnx(actor: _Actor, path: Path) -> Runner:
    try:
        import onnxruntime
        from onnx import ValueInfoProto, helper, numpy_helper
    except ImportError:
        raise missing_extra("ONNX export", "onnx") from None

    def element(dtype: DTypeLike) -> int:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def declared(arrays: Mapping[str, np.ndarray]) -> list[ValueInfoProto]:
        return [
            helper.make_tensor_value_info(
                name, element(array.dtype), [*[_BATCH] * actor.any_batch, *array.shape]
            )
            for name, array in arrays.items()
        ]

    graph = trace(actor.function, actor.inputs, actor.any_batch)
    nodes = [
        helper.make_node(
            operator, names, [result], **({"to": element(given["to"])} if "to" in given else given)
        )
        for operator, names, result, given in graph.nodes
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    body = helper.make_graph(nodes, "policy", declared(graph.inputs), declared(graph.outputs), constants)
    model = helper.make_model(
        body, producer_name="fnrl", ir_version=8, opset_imports=[helper.make_opsetid("", 18)]
    )
    helper.set_model_props(model, {"fnrl": json.dumps(actor.description)})
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda arrays: dict(zip(graph.outputs, session.run(list(graph.outputs), arrays), strict=True))


def _write_stablehlo(actor: _Actor, path: Path) -> Runner:
    function, inputs = actor.function, actor.inputs
    if actor.any_batch:
        rows = jax.export.symbolic_shape(_BATCH)
        function = jax.vmap(function)
        inputs = {name: jax.ShapeDtypeStruct((*rows, *row.shape), row.dtype) for name, row in inputs.items()}
    exported = jax.export.export(jax.jit(function), platforms=["cpu", "cuda", "tpu"])(inputs)
    try:
        path.write_bytes(exported.serialize())
    except ImportError:
        raise missing_extra("StableHLO export", "stablehlo") from None
    return jax.export.deserialize(bytearray(path.read_bytes())).call


_WRITERS = {"numpy": _write_numpy, "onnx": _write_onnx, "stablehlo": _write_stablehlo}


def _written(format: str, actor: _Actor, path: Path, batch: int | str | None) -> Runner:
    """Writes the file, and runs it on one row. In a batch that is the last, and the others hold zeros."""
    if batch is None:
        return _WRITERS[format](actor, path)
    rows = batch if isinstance(batch, int) else 3
    if rows * byte_size(actor.inputs) > _LARGEST_INPUT:
        raise ConfigError(f"a batch of {rows:,} of this policy's inputs is over the limit of 1 GiB")

    def as_last_row(arrays: Arrays) -> Arrays:
        return {name: np.stack([*[np.zeros_like(row)] * (rows - 1), row]) for name, row in arrays.items()}

    size = _BATCH if batch == _DYNAMIC else batch
    inputs = {
        name: own | {"shape": (size, *own["shape"])} for name, own in actor.description["inputs"].items()
    }
    actor = actor._replace(description=actor.description | {"inputs": inputs}, any_batch=batch == _DYNAMIC)
    if not actor.any_batch:
        actor = actor._replace(function=jax.vmap(actor.function), inputs=as_last_row(actor.inputs))
    run = _WRITERS[format](actor, path)
    return lambda arrays: take(run(as_last_row(arrays)), -1)


def _tolerance(actions: Factor) -> np.ndarray | int:
    if isinstance(actions, DiscreteActions):
        return 0
    tolerance = 1e-4 * np.maximum(abs(actions.low), abs(actions.high))
    if isinstance(actions, IntegerBoxActions):  # among many integers, a last digit may tip the rounding
        return np.maximum(tolerance, actions.radius > 50)
    return tolerance


def _with_real_bounds(part: spaces.Space) -> spaces.Space:
    if not isinstance(part, spaces.Box) or part.low.dtype.kind == "u":
        return part
    is_float = part.low.dtype.kind == "f"
    far = np.inf if is_float else 100
    low = np.where(part.low < -_NO_REAL_BOUND, np.minimum(-far, part.high), part.low)
    high = np.where(part.high > _NO_REAL_BOUND, np.maximum(far, part.low), part.high)
    return spaces.Box(low.astype(part.dtype), high.astype(part.dtype), dtype=part.low.dtype.type)


def _check(run: Runner, actor: _Actor, task: Task, policy: Policy, name: object) -> None:
    """Plays random observations through the file and through the trained policy, carries included."""
    assert isinstance(task, Solo)
    observations = map_space(_with_real_bounds, task.observations.space)
    observations.seed(0)
    arrays = dict(actor.inputs)
    carry = policy.initial_carry()
    names = _by_dotted_name("action", task.example_action)
    structure = jax.tree.structure(task.example_action)
    for step in range(20):
        raw = observations.sample()
        reward = np.array(np.cos(step), np.float32)
        arrays |= _by_dotted_name("observation", task.pack(raw)) | (
            {"reward": reward} if "reward" in arrays else {}
        )
        found = run(arrays)
        arrays |= {key.removeprefix("next_"): value for key, value in found.items() if key not in names}
        # Not `act`, which refuses a mask that bars everything, as a random one may.
        action, carry = policy._step(raw if name is _SOLO else {name: raw}, carry, None, reward, ())
        exported = task.actions.to_env(
            jax.tree.unflatten(structure, [np.asarray(found[key]) for key in names])
        )
        map_factors(_check_close, task.actions, exported, action if name is _SOLO else action[name])


def _check_close(actions: Factor, exported: np.ndarray, expected: np.ndarray) -> np.ndarray:
    error = np.abs(np.float64(exported) - expected)
    if not (error.ravel() <= _tolerance(actions)).all():
        raise TrainingError(
            f"the export's action differs from the policy's by {error.max():.3g}, so it is not kept"
        )
    return error


def _write_loader(folder: Path) -> Path:
    """A loader that is there already may have been edited, so it is never replaced."""
    source = Path(fnrl_policy.__file__).read_bytes()
    path = folder / "fnrl_policy.py"
    if path.exists() and path.read_bytes() != source:
        kept, path = path, path.with_stem(f"fnrl_policy_{hashlib.sha256(source).hexdigest()[:8]}")
        log.warning("%s differs from this version's loader and is kept. This version's is %s.", kept, path)
    if not path.exists():
        with writing_output(path) as written:
            written.write_bytes(source)
    return path


def export(
    folder: str | os.PathLike[str],
    format: str,
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    best: bool = False,
    trust: bool | None = None,
    batch: int | Literal["dynamic"] | None = None,
) -> list[Path]:
    """Write a run's deterministic policy as a file that runs without fnrl.

    Args:
        folder: A run folder, or one from `save_policy`.
        format: `numpy`, `onnx` or `stablehlo`.
        out: The file. A team gets one for each agent, with the agent's name before the suffix.
        seed: Which of the folder's runs. By default it is the first that did not fail.
        best: Export the best evaluated policy, and not the final one.
        trust: Whether to call code that the folder names. It is needed unless you trained the run.
        batch: Gives every array a leading axis of this size, or with `"dynamic"` of any size.

    Returns:
        The files that were written.

    Examples:
        >>> [file.name for file in fnrl.export("runs/sac", "onnx", "policy.onnx", batch="dynamic")]
        ['policy.onnx']
    """
    if format not in _WRITERS:
        raise ConfigError(f"the format should be one of {', '.join(_WRITERS)}, but is {format}")
    if batch not in (None, _DYNAMIC) and (not isinstance(batch, int) or not 1 <= batch <= _LARGEST_BATCH):
        raise ConfigError(
            f"the batch should be `dynamic` or a number, at least 1 and at most {_LARGEST_BATCH:,}, "
            f"but is {batch}"
        )
    if batch == _DYNAMIC and format == "numpy":
        raise ConfigError("a `dynamic` batch needs the format onnx or stablehlo. For numpy, give a number.")
    out = Path(out).expanduser()
    refuse_run_file(out)
    chosen, source = find_policy(folder, seed, best)
    if seed is None and len(saved_seeds(Path(folder).expanduser(), best)) > 1:
        log.warning(
            "%s has several seeds. This is seed %s; `--seed` or `seed=` picks another.", folder, chosen
        )
    if out.is_dir() or out.resolve().parent == source.resolve().parent:
        raise ConfigError(f"{out} should be a file, outside the run's own policies")
    written = []
    agent, network = acting_settings(read_description(source))
    # An export takes float32 in any case, and an accelerator's rounding is not the file's fault.
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        policy = load_policy(folder, seed=seed, best=best, trust=trust)
        for name, single in _actors(policy, agent, network):
            actor = _named(single, parse_settings(agent, network)[1].reads_reward)
            tag = re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):x}", str(name))
            written.append(out if name is _SOLO else out.with_name(f"{out.stem}.{tag}{out.suffix}"))
            with writing_output(written[-1]) as path:
                _check(_written(format, actor, path, batch), actor, single._task, policy, name)
    return [*written, _write_loader(out.parent)] if format == "numpy" else written

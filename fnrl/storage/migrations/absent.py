"""What a later fnrl has added, and an older file lacks. These additions need no new format version:

    a traced setting        takes its value from the run's config, where it has its default
    a metric                is logged from the first row that saw all of its updates
    a field of `AgentState` takes its value from `agent.init`
    a field of a store      takes its value from `store.init`, unless it is among the rows
    a field of `RunState` or of its `tally`, or beside a JAX env's `inner` state, starts at zero
    an axis of shards       holds the stored sum or fault in its first entry
    a field of the progress takes its default

Any other array that a file lacks is an error, so that a renamed one is never silently started afresh.
"""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from fnrl.algorithms.common.state import AgentState, users_entries
from fnrl.core.shards import shard_axes
from fnrl.core.trees import from_named_leaves, named_leaves
from fnrl.core.types import Array, Tree
from fnrl.envs.info import info_names
from fnrl.storage.progress import RunProgress
from fnrl.training.iteration import Iteration, RunState, seed_words

Arrays = Mapping[str, np.ndarray]

# What format 1 held. These lists are history: they never change.
_FIRST_AGENT_FIELDS = (
    *("actor", "critic", "target_actor", "target_critic", "log_alpha"),
    *("actor_optimizer", "critic_optimizer", "alpha_optimizer", "normalizer", "updates"),
    *("auxiliary.shared_encoder", "auxiliary.shared_encoder_optimizer"),  # these four were parts of those
    *("auxiliary.value_scale", "auxiliary.reward_statistics"),
)
_FIRST_RUN_FIELDS = (
    *("agent", "replay.cursor", "replay.size", "env.inner", "env.present", "observation", "action", "carry"),
    *("episode.total", "tally.episodes.total", "tally.metrics.total", "tally.updates"),
    *("iteration", "updates", "fault"),
)
_FIRST_METRICS = (
    *("actor_grad_norm", "actor_loss", "actor_updated", "alpha", "alpha_loss", "approximate_kl"),
    *("critic_1_loss", "critic_2_loss", "critic_grad_norm", "critic_loss", "entropy", "q", "value"),
)


def is_under(name: str, fields: Sequence[str]) -> bool:
    """Whether the array `name` is one of `fields`, or lies inside one."""
    return any(name == field or name.startswith(f"{field}.") for field in fields)


def agent_state_prefixes(state: Tree) -> list[str]:
    """How the names start inside each `AgentState` of `state`, which a user's agent may have wrapped."""
    nodes = jax.tree.leaves_with_path(state, is_leaf=lambda node: isinstance(node, AgentState))
    paths = [path for path, node in nodes if isinstance(node, AgentState)]
    return ["".join(f"{jax.tree_util.keystr((key,), simple=True)}." for key in path) for path in paths]


def agent_state(template: Tree, arrays: Arrays, initial: Callable[[], Tree], source: str) -> Tree:
    """An agent's state, or a policy's part of it, from stored arrays.

    `initial` gives a new state like `template`. It is compiled only if the file lacks something.
    """
    prefixes = agent_state_prefixes(template)
    users = (
        [f"auxiliary.{name}" for name in users_entries(template)] if isinstance(template, AgentState) else []
    )

    def may_be_absent(name: str) -> bool:
        inside = [name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)]
        return any(not is_under(rest, (*_FIRST_AGENT_FIELDS, *users)) for rest in inside)

    absent = [name for name in named_leaves(template) if name not in arrays and may_be_absent(name)]

    def initial_values() -> dict[str, Array]:
        return {name: leaf for name, leaf in named_leaves(initial()).items() if name in absent}

    added = jax.device_get(jax.jit(initial_values)()) if absent else {}
    return from_named_leaves(template, _empty_arrays(template) | added | dict(arrays), source)


def run_state(
    template: RunState, arrays: Arrays, progress: RunProgress, iteration: Iteration, source: str
) -> RunState:
    """The runs' state but for the fields that are `None` in `template`. It updates `progress` to match."""
    added = {
        name: np.zeros(wanted.shape, wanted.dtype)
        for name, wanted in named_leaves(template).items()
        if not is_under(name, _FIRST_RUN_FIELDS)
    }
    arrays = _with_shards(arrays, template)
    changed = {
        "seed": seed_words([run.seed for run in progress.runs]),
        **_metric_sums(arrays, progress, iteration.metric_names),
        **_info_sums(arrays, progress, iteration.info_keys, iteration.shards),
    }
    return from_named_leaves(template, _empty_arrays(template) | added | dict(arrays) | changed, source)


def _with_shards(arrays: Arrays, template: RunState) -> Arrays:
    """Up to format 2, the shards of `train.data_parallel` had one tally and one fault between them."""
    added = {}
    for name, wanted in named_leaves({"tally": template.tally, "fault": template.fault}).items():
        if name in arrays and arrays[name].ndim == wanted.ndim - 1:
            stored = arrays[name]
            added[name] = np.stack([stored, *[np.zeros_like(stored)] * (wanted.shape[1] - 1)], 1)
    return {**arrays, **added}


def _empty_arrays(template: Tree) -> dict[str, np.ndarray]:
    """Checkpoints leave out arrays that have no entries."""
    leaves = named_leaves(template).items()
    return {name: np.zeros(wanted.shape, wanted.dtype) for name, wanted in leaves if not wanted.size}


def _metric_sums(arrays: Arrays, progress: RunProgress, names: Sequence[str]) -> Arrays:
    """The stored sums in the order of `names`."""
    if progress.metric_names == list(names) and "tally.metrics.lost" in arrays:
        return {}
    updates = arrays["tally.updates"]
    stored = arrays.get("tally.metrics.total", np.zeros((len(updates), 0)))
    stored_names = progress.metric_names or _first_metric_names(names, stored.shape[1])
    parts = np.stack([stored, arrays.get("tally.metrics.lost", 0 * stored)])
    by_name = dict(zip(stored_names, np.moveaxis(parts, -1, 0), strict=False))
    # An agent that did not count them had one in each update.
    by_name.setdefault("actor_updated", np.stack([updates, 0 * updates]))
    sums = np.zeros((2, len(updates), len(names)))
    for column, name in enumerate(names):
        if name in by_name:
            sums[..., column] = by_name[name]
        elif updates.any():
            progress.incomplete_metrics.append(name)
    return {"tally.metrics.total": sums[0], "tally.metrics.lost": sums[1]}


def _info_sums(arrays: Arrays, progress: RunProgress, keys: Sequence[str], shards: int) -> Arrays:
    """The stored sums in the order of `keys`, since `log.info` may change on a resume."""
    stored_names = info_names(progress.info_keys)
    shape = (len(progress.runs), *shard_axes(shards), 1 + len(keys), 2)
    sums = {part: np.zeros(shape) for part in ("tally.info.total", "tally.info.lost")}
    for part in sums.keys() & arrays.keys():
        for row, name in enumerate(info_names(keys)):
            if name in stored_names:
                sums[part][..., row, :] = arrays[part][..., stored_names.index(name), :]
    return sums


def _first_metric_names(names: Sequence[str], count: int) -> Sequence[str]:
    """Format 1 kept `count` sums in sorted order, without names. If those cannot be told, none is used."""
    built_in = [name for name in names if name in _FIRST_METRICS]
    if len(built_in) == count:
        return built_in
    return names if len(names) == count else []  # with metrics of the user's own

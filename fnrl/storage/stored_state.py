"""Between a checkpoint's named arrays and the state of its runs. The leading axis is the run."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.agent import Agent
from fnrl.core.trees import named_leaves
from fnrl.core.types import Array, Hyper, Tree
from fnrl.storage.checkpoints import Checkpoint
from fnrl.storage.migrations import absent
from fnrl.storage.replay_files import ROWS
from fnrl.training.driver import RunSpec, identities
from fnrl.training.iteration import Iteration, RunState, initial_agent

AGENT = "agent."  # how the names of the agents' arrays start
EPISODES = "episodes."  # and of those that restore host envs


def without_rows(state: RunState) -> RunState:
    """Replay's rows travel by themselves, in pieces."""
    return state._replace(replay=state.replay._replace(rows=None))


def arrays_under(checkpoint: Checkpoint, prefix: str) -> dict[str, np.ndarray]:
    arrays = checkpoint.arrays(lambda name: name.startswith(prefix))
    return {name.removeprefix(prefix): array for name, array in arrays.items()}


def read_agents(checkpoint: Checkpoint, agent: Agent, runs: Sequence[RunSpec]) -> Tree:
    """The agent's state in each of the checkpoint's `runs`. Nothing else is read."""

    def init(seed: Array, numbers: Hyper) -> Tree:
        return initial_agent(agent, seed, numbers)

    def initial() -> Tree:
        return jax.vmap(init)(*jax.tree.map(jnp.asarray, identities(runs)))

    return absent.agent_state(
        jax.eval_shape(initial), arrays_under(checkpoint, AGENT), initial, str(checkpoint.path)
    )


def read_runs(
    checkpoint: Checkpoint, iteration: Iteration, shapes: RunState, runs: Sequence[RunSpec]
) -> RunState:
    """The state of the checkpoint's `runs`, without replay's rows. `shapes` may have any number of runs."""
    template = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((len(runs), *leaf.shape[1:]), leaf.dtype),
        without_rows(shapes)._replace(agent=None),
    )
    arrays = checkpoint.arrays(lambda name: not name.startswith((AGENT, EPISODES, ROWS)))
    if not checkpoint.progress.replay_saved and not iteration.on_policy:  # a rollout keeps its place
        arrays = {name: array for name, array in arrays.items() if not name.startswith("replay.")}
    # A replay buffer that was not saved starts empty, and so does a field that the store has gained.
    empty = named_leaves({"replay": template.replay})
    if not checkpoint.progress.replay_saved or empty.keys() - arrays.keys():
        initial = jax.jit(lambda: iteration.store.init()._replace(rows=None))()
        for name, value in named_leaves({"replay": initial}).items():
            arrays.setdefault(name, np.broadcast_to(value, empty[name].shape))
    source = str(checkpoint.path)
    state = absent.run_state(template, arrays, checkpoint.progress, iteration, source)
    return state._replace(agent=read_agents(checkpoint, iteration.agent, runs))


def join_runs(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

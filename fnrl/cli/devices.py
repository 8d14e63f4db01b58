"""JAX settings that the command line makes for its own process. The library never does."""

import contextlib
from collections.abc import Sequence
from itertools import pairwise

import jax

from fnrl.backend import cpu_threads
from fnrl.config.schema import Config
from fnrl.runs.run_envs import RunEnvs


def _multiplications(config: Config, inputs: int, agents: int) -> int:
    """Roughly, in one network's pass over a batch."""
    batch = config.replay.batch_size
    agent = dict(config.agent)
    if config.on_policy:
        batch = (
            agent.get("minibatch_size") or agent["rollout_length"] * config.env.count // agent["minibatches"]
        )
    layers = max(config.network.hidden, config.network.for_critic().hidden, key=sum)
    return agents * max(batch, config.env.count) * sum(a * b for a, b in pairwise((inputs, *layers)))


def _is_small(config: Config, envs: RunEnvs | None) -> bool:
    network = config.network
    unknown = config.agent.is_custom or network.actor or network.critic
    in_a_jax_suite = not config.env.on_host and config.env.suite != "builtin"
    heavy = network.recurrent or in_a_jax_suite or config.train.data_parallel > 1
    if unknown or heavy or _multiplications(config, 0, 1) > cpu_threads.SMALL_UPDATE:
        return False
    with contextlib.closing(RunEnvs(config)) as temporary:
        task = (envs or temporary).first.task
    inputs = sum(leaf.size for leaf in jax.tree.leaves(task.example_observation))
    return _multiplications(config, inputs, len(task.names) or 1) <= cpu_threads.SMALL_UPDATE


def arrange_cpu(configs: Sequence[Config], envs: RunEnvs | None = None, one_at_a_time: bool = False) -> None:
    """Call it before JAX's backend starts. A small update is faster on one thread than handed between two.

    Given a single config's `envs`, it builds no env of its own.
    """
    parts = [config.seeds * config.train.data_parallel for config in configs]
    cpu_threads.use_every_core(max(parts) if one_at_a_time else sum(parts))
    kinds = {repr((c.env, c.network, c.replay, c.agent.name)): c for c in configs}.values()
    if cpu_threads.may_choose_threads() and all(_is_small(config, envs) for config in kinds):
        cpu_threads.use_one_thread()

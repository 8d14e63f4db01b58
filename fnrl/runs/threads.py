"""Whether a run's update is so small that a CPU should make it on one thread."""

from itertools import pairwise

import jax

from fnrl.backend import cpu_threads
from fnrl.config.schema import Config
from fnrl.spaces.tasks import Task, seeing_grids


def _multiplications(config: Config, task: Task) -> int:
    """Roughly, in one network's pass over a batch."""
    batch = config.replay.batch_size
    agent = dict(config.agent)
    if config.on_policy:
        batch = (
            agent.get("minibatch_size") or agent["rollout_length"] * config.env.count // agent["minibatches"]
        )
    inputs = sum(leaf.size for leaf in jax.tree.leaves(task.example_observation))
    layers = max(config.network.hidden, config.network.for_critic().hidden, key=sum)
    each_row = sum(a * b for a, b in pairwise((inputs, *layers, 1)))
    return (len(task.names) or 1) * max(batch, config.env.count) * each_row


def wants_one_thread(config: Config, task: Task) -> bool:
    network = config.network
    is_unknown = config.agent.is_custom or network.actor or network.critic
    # A simulator in JAX may want every core, and one in torch hands over arrays of JAX's own client.
    shares_the_device = config.env.suite == "torch" or not (
        config.env.on_host or config.env.suite == "builtin"
    )
    seeing = seeing_grids(task) if network.grid_images else task
    convolves = network.conv_channels and any(group.observations.image_count for group in seeing.groups)
    if is_unknown or shares_the_device or convolves or network.recurrent or config.train.data_parallel > 1:
        return False
    return _multiplications(config, task) <= cpu_threads.SMALL_UPDATE and cpu_threads.may_choose_threads()

"""Ways to drive an agent and to look inside it."""

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.parts import InputShapes
from fnrl.algorithms.defaults import parse_settings
from fnrl.algorithms.registry import REGISTRY
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.tasks import Solo

KEY = jax.random.key(0)


def start(agent, **numbers):
    return jax.jit(lambda key: agent.init(key, **numbers))(KEY)


def repeat_updates(agent, state, batch, count):
    """The state and the last metrics after `count` updates on one batch."""
    keys = jax.random.split(jax.random.key(1), count)
    state, metrics = jax.jit(lambda s: jax.lax.scan(lambda s, k: agent.update(s, batch, k), s, keys))(state)
    return state, {name: values[-1] for name, values in metrics.items()}


def mlp(params, *inputs):
    """A feed-forward network by hand."""
    x = jnp.concatenate(inputs, -1)
    for index in range(len(params) - 1):
        x = jax.nn.relu(x @ params[f"hidden_{index}"]["kernel"] + params[f"hidden_{index}"]["bias"])
    return x @ params["head"]["kernel"] + params["head"]["bias"]


def algorithm_of(name, observations, actions, **settings):
    network = {key: settings.pop(key) for key in list(settings) if key in NetworkConfig.model_fields}
    task = Solo(observations, actions)
    features = task.observations.feature_shapes()
    config, network = parse_settings(settings | {"name": name}, network)
    return REGISTRY[name].build(config, network, task.actions, InputShapes(features, features))

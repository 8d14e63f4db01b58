"""`network.shared_encoder`: one set of convolutions for the actor and the critics (Yarats et al., 2021).

In PPO both losses train it: see ppo_shared_encoder.py. Otherwise only the critics' loss trains it,
and it has no target. An update encodes its images once, so the actor's loss reads the features from
before that update. Its weights and its optimiser are in `state.auxiliary`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from fnrl.algorithms.common.config import AgentConfig
from fnrl.algorithms.common.optimizer import Optimizer, make_optimizer
from fnrl.algorithms.common.state import ENCODER, ENCODER_OPTIMIZER, AgentState, Info
from fnrl.core.types import Features, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.build import image_encoder
from fnrl.networks.config import NetworkConfig
from fnrl.networks.images import Encoder, make_encoder
from fnrl.spaces.tasks import Solo, Task

Update = Callable[[AgentState, Features], tuple[AgentState, Info]]


class SharedEncoder(NamedTuple):
    network: Encoder
    optimizer: Optimizer

    def added_to(self, state: AgentState, key: Key) -> AgentState:
        weights = self.network.init(key)
        return _with_encoder(state, weights, self.optimizer.init(weights))

    def encode(self, state: AgentState, features: Features) -> Features:
        """Each image becomes a vector, which the other networks take in its place."""
        return features._replace(images=self.network.apply(state.auxiliary[ENCODER], features.images))

    def around(self, update: Update, state: AgentState, features: Features) -> tuple[AgentState, Info]:
        """Calls `update` on the encoded `features`, and steps the encoder on the critics' gradient."""
        weights, moments = state.auxiliary[ENCODER], state.auxiliary[ENCODER_OPTIMIZER]
        images, pull_back = jax.vjp(lambda weights: self.network.learn(weights, features.images), weights)
        state, info = update(state, features._replace(images=images))
        (gradient,) = pull_back(info.image_gradient)
        weights, moments, norm = self.optimizer.step(weights, gradient, moments, state.hyper, state.updates)
        metrics = info.metrics | {"encoder_grad_norm": norm}
        return _with_encoder(state, weights, moments), info._replace(metrics=metrics)


def shared_if_possible(task: Task, config: AgentConfig, network: NetworkConfig) -> NetworkConfig:
    if not isinstance(task, Solo) or not network.conv_channels or not task.actor_observations.image_count:
        return network
    shared = network.model_copy(update={"shared_encoder": True})
    try:
        config.check_network(shared)
    except ConfigError:
        return network
    return network if _critics_see_an_image_of_their_own(task) else shared


def _critics_see_an_image_of_their_own(task: Solo) -> bool:
    return bool(task.privileged and task.privileged.image_count)


def shared_encoder(task: Solo, config: AgentConfig, network: NetworkConfig) -> SharedEncoder | None:
    if not network.shared_encoder:
        return None
    if _critics_see_an_image_of_their_own(task):
        raise ConfigError(
            "`network.shared_encoder` is the actor's too, so `env.critic_only` cannot name an image"
        )
    images = task.actor_observations.feature_shapes().images
    return SharedEncoder(make_encoder(network, images, image_encoder()), make_optimizer(config, "critic"))


def _with_encoder(state: AgentState, weights: Tree, moments: Tree) -> AgentState:
    return state.with_auxiliary({ENCODER: weights, ENCODER_OPTIMIZER: moments})

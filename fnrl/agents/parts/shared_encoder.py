"""`network.shared_encoder`: one set of convolutions for the actor and the critics (Yarats et al., 2021).

Only the critics' loss trains it, and it has no target. An update encodes its pictures once, so the actor's
loss reads the features from before that update. The weights lie beside the actor's, since acting needs them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from fnrl.agents.base import AgentState
from fnrl.agents.config import AgentConfig
from fnrl.agents.parts.optimizer import Optimizer, make_optimizer
from fnrl.agents.parts.steps import IMAGE_GRADIENT
from fnrl.core.types import Features, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.images import Encoder, make_encoder
from fnrl.spaces.tasks import Solo

_ENCODER = "shared_encoder"
Update = Callable[[AgentState, Features], tuple[AgentState, Metrics]]


class SharedEncoder(NamedTuple):
    network: Encoder
    optimizer: Optimizer

    def added_to(self, state: AgentState, key: Key) -> AgentState:
        weights = self.network.init(jax.random.fold_in(key, 2**31 - 1))
        return _joined(state, weights, self.optimizer.init(weights))

    def encode(self, state: AgentState, features: Features) -> Features:
        """Each picture becomes a vector, which the other networks take in its place."""
        return features._replace(images=self.network.apply(state.actor[_ENCODER], features.images))

    def around(self, update: Update, state: AgentState, features: Features) -> tuple[AgentState, Metrics]:
        """Calls `update` on the encoded `features`, and steps the encoder on the critics' gradient."""
        weights = state.actor[_ENCODER]
        images, pull_back = jax.vjp(lambda weights: self.network.learn(weights, features.images), weights)
        without_encoder = state._replace(
            actor={name: part for name, part in state.actor.items() if name != _ENCODER},
            critic_optimizer=state.critic_optimizer["critic"],
        )
        stepped, metrics = update(without_encoder, features._replace(images=images))
        (gradient,) = pull_back(metrics.pop(IMAGE_GRADIENT))
        weights, moments, norm = self.optimizer.step(
            weights, gradient, state.critic_optimizer[_ENCODER], state.hyper, state.updates
        )
        return _joined(stepped, weights, moments), metrics | {"encoder_grad_norm": norm}


def shared_encoder(task: Solo, config: AgentConfig, network: NetworkConfig) -> SharedEncoder | None:
    if not network.shared_encoder:
        return None
    if task.privileged and task.privileged.image_count:
        raise ConfigError(
            "`network.shared_encoder` is the actor's too, so `env.critic_only` cannot name a picture"
        )
    pictures = task.actor_observations.feature_shapes().images
    return SharedEncoder(make_encoder(network, pictures), make_optimizer(config, "critic"))


def _joined(state: AgentState, weights: Tree, moments: Tree) -> AgentState:
    return state._replace(
        actor=state.actor | {_ENCODER: weights},
        critic_optimizer={"critic": state.critic_optimizer, _ENCODER: moments},
    )

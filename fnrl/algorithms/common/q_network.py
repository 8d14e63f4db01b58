"""What the value-based methods share: a network with a Q for each action, which acts epsilon-greedily."""

from functools import partial
from typing import Annotated, TypeVar

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.config import AgentConfig
from fnrl.algorithms.common.distributional import Head
from fnrl.algorithms.common.distributions import Distribution, categorical
from fnrl.algorithms.common.exploration import Draws, Exploration
from fnrl.algorithms.common.optimizer import make_optimizer
from fnrl.algorithms.common.parts import InputShapes, Parts
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.common.windows import Windows
from fnrl.core.trees import select, take
from fnrl.core.types import Array, Hyper, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import Encoded, Step, step_shapes
from fnrl.networks.network import Params, ensemble, with_outputs
from fnrl.settings.base import TRACED, Count, Fraction, NonNegative, Positive, setting
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Actions

EPSILON_DECAY = "The updates over which epsilon falls, linearly."


class QConfig(AgentConfig):
    critic_lr: Annotated[NonNegative, TRACED] = setting(5e-4, "Adam's learning rate for the critics.")
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(10.0, "Clip the gradient to this norm.")
    dueling: bool = setting(False, "The network predicts the state's value, and each action's advantage.")
    epsilon_start: Annotated[Fraction, TRACED] = setting(
        1.0, "Epsilon, the chance of a random action, at first."
    )
    epsilon_final: Annotated[Fraction, TRACED] = setting(
        0.05, "Epsilon, the chance of a random action, after `agent.epsilon_decay_updates`."
    )
    epsilon_decay_updates: Count = setting(10_000, EPSILON_DECAY)

    @property
    def alternative(self) -> str:
        """What to use on an env whose actions it cannot take."""
        return "sac or ppo"

    def check_network(self, network: NetworkConfig) -> None:
        for key in ("actor", "action_layer", "shared_encoder"):
            if getattr(network, key) != NetworkConfig.model_fields[key].default:
                raise ConfigError(
                    f"`network.{key}` does not apply to {self.name}, whose one network is a critic"
                )


QConfigT = TypeVar("QConfigT", bound=QConfig)


def dueling(head: Head, params: Params, features: Encoded, output: Array) -> Array:
    """Wang et al. (2016), equation 9: `Q(s, a) = V(s) + A(s, a) - mean_b A(s, b)`, for each output."""
    streams = output.reshape(*output.shape[:-1], -1, head.outputs)
    value, advantage = streams[..., :1, :], streams[..., 1:, :]
    return (value + advantage - advantage.mean(axis=-2, keepdims=True)).reshape(*output.shape[:-1], -1)


def only_legal(q: Array, action_mask: Array | None, otherwise: Tree = -jnp.inf) -> Array:
    return q if action_mask is None else jnp.where(action_mask, q, otherwise)


def q_of(q: Array, action: Array) -> Array:
    """From every action's Q, that of a one-hot action."""
    return (q * action).sum(axis=-1)


def act(parts: Parts, state: AgentState, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
    """Each legal action's Q. Evaluation takes the highest, and training is `epsilon_greedy`."""
    memory, output = take(parts.critic.step(state.critic, take(memory, None), step), 0)
    return memory, only_legal(parts.head.value(parts.by_action(output)), step.features.action_mask)


def with_epsilon(length: int, hyper: Hyper, updates: Array | None) -> Hyper:
    """A loaded policy has no count of updates, and takes the final epsilon."""
    progress = 1 if updates is None else jnp.minimum(updates.astype(float_dtype()) / float(length), 1)
    start, final = hyper["epsilon_start"], hyper["epsilon_final"]
    return hyper | {"epsilon": start + progress * (final - start)}


def epsilon_greedy(policy: Distribution) -> Exploration:
    def explore(q: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        random_action = policy.uniform(only_legal(noise, q > -jnp.inf))
        return select(draws["coin"] < hyper["epsilon"], random_action, policy.mode(q)), state

    return Exploration(explore, lambda key, batch: {"coin": jax.random.uniform(key, batch, float_dtype())})


def q_parts(
    config: QConfigT,
    network: NetworkConfig,
    actions: Actions,
    shapes: InputShapes,
    windows: Windows,
    head: Head = Head(),  # noqa: B008
    noisy_sigma: float | None = None,
) -> Parts[QConfigT]:
    if not isinstance(actions, DiscreteActions):
        raise ConfigError(
            f"{config.name} needs Discrete actions, but they are {actions.space}. Try {config.alternative}."
        )
    if jax.tree.leaves(shapes.critic) != jax.tree.leaves(shapes.actor):
        raise ConfigError(f"`env.critic_only` does not apply to {config.name}, which acts with its critic")
    inputs = step_shapes(network, shapes.critic, actions.size)
    outputs = (actions.size + config.dueling) * head.outputs
    critic = make_network(
        network, "critic", inputs, outputs, burn_in=windows.burn_in, noisy_sigma=noisy_sigma
    )
    policy = categorical(actions)
    return Parts(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        policy=policy,
        exploration=epsilon_greedy(policy),
        critic=ensemble(with_outputs(critic, partial(dueling, head)) if config.dueling else critic, 1),
        critic_count=1,
        head=head,
        critic_optimizer=make_optimizer(config, "critic"),
        critic_lists_actions=True,
        needs_key=critic.needs_key or windows.random_shift > 0,
        scheduled=partial(with_epsilon, config.epsilon_decay_updates),
    )

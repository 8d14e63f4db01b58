"""TD3 (Fujimoto et al., 2018). DDPG (Lillicrap et al., 2016) is one critic, no delay and no target noise.

`K` counts critics and `A` action dimensions. `...` is `[B]`, or `[T, B]` when the networks are recurrent.
A network's `train` reads the stored s and a, its `now` the stored s and another action, and its `next` s'.
`batch.discount` is `gamma * (1 - terminated)`, from common/windows.py. `batch.mask` leaves padding out of
a mean, and `batch.weight` is the mask times any importance weights.
The policy's sample is `tanh(output)`, or a Gumbel-softmax for Discrete actions (common/distributions.py). A
function that is a keyword's default is the paper's, and common/variants.py and td3_bc.py have the others.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import chex
import jax
import jax.numpy as jnp
from pydantic import model_validator

from fnrl.algorithms.common import variants
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import (
    ACTOR_Q,
    CRITICS,
    DELAY,
    Critics,
    Explained,
    MultiAgentConfig,
    OffPolicyConfig,
)
from fnrl.algorithms.common.distributional import TDError
from fnrl.algorithms.common.distributions import Distribution, deterministic, gumbel_softmax
from fnrl.algorithms.common.exploration import (
    Exploration,
    correlated,
    decaying_noise,
    gaussian_noise,
    mixed_noise,
    ornstein_uhlenbeck_noise,
    per_copy_noise,
    sampling,
)
from fnrl.algorithms.common.noise import Keys, Noise
from fnrl.algorithms.common.parts import (
    ActorCritic,
    Algorithm,
    InputShapes,
    initial_state,
    off_policy_parts,
    target_of,
)
from fnrl.algorithms.common.products import policy_for
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.steps import (
    Loss,
    LossInfo,
    on_every,
    polyak,
    regression_info,
    step_actor,
    step_critic,
    step_in_turn,
)
from fnrl.algorithms.td3_bc import with_actor_cloning, with_critic_cloning
from fnrl.core.losses import mean_of_each, weighted_mean
from fnrl.core.trees import take
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.settings.base import TRACED, Count, Fraction, NonNegative, Positive, SmallCount, setting
from fnrl.spaces.actions import BoxActions, DiscreteActions
from fnrl.spaces.products import Actions, ProductActions


class TD3Config(OffPolicyConfig):
    actor_q: Literal["min", "mean", "first"] = setting("first", ACTOR_Q)
    policy_delay: SmallCount = setting(2, DELAY)
    target_actor: bool = setting(True, "Take target actions from a Polyak-averaged copy of the actor.")
    target_noise: Annotated[NonNegative, TRACED] = setting(
        0.2, "Standard deviation of the noise on target actions, in normalised units."
    )
    target_noise_clip: Annotated[NonNegative, TRACED] = setting(
        0.5, "The bound to which `agent.target_noise` is clipped."
    )
    noise_scale: Annotated[NonNegative, TRACED] = setting(
        0.1, "Sigma of the exploration noise, in normalised units."
    )
    noise_scale_min: Annotated[NonNegative | None, TRACED] = setting(
        None, "If set, each parallel env draws its sigma for each episode, between this and `noise_scale`."
    )
    noise_decay_updates: Count | None = setting(
        None, "If set, `noise_scale` and `target_noise` fall linearly over this many updates."
    )
    noise_final_fraction: Fraction = setting(
        0.1,
        "The share of `agent.noise_scale` and `agent.target_noise` that is left after "
        "`agent.noise_decay_updates`.",
    )
    smooth_actor: bool = setting(
        False, "Add `agent.target_noise` to the action in the actor's loss too, as DrQ-v2 does."
    )
    bc_alpha: Annotated[NonNegative | None, TRACED] = setting(
        None,
        "If set, the actor also clones the stored actions, as in TD3+BC. This is the weight of Q, which is "
        "divided by its mean size. With 0 the actor only clones.",
    )
    actor_bc_weight: Annotated[NonNegative | None, TRACED] = setting(
        None,
        "With `agent.bc_alpha`: the weight of the squared distance to the stored action, summed over its "
        "dimensions. By default the mean is taken.",
    )
    critic_bc_weight: Annotated[NonNegative | None, TRACED] = setting(
        None, "ReBRAC's penalty in the target, on the squared distance to the stored next action."
    )
    ou_theta: Annotated[Fraction, TRACED] = setting(0.15, "How fast Ornstein-Uhlenbeck noise returns to 0.")
    action_output: Literal["tanh", "softmax"] = setting(
        "tanh", "For Box actions: what squashes the actor's output. Softmax's [0, 1] spans the bounds."
    )
    gumbel_temperature: Annotated[Positive, TRACED] = setting(
        1.0, "For Discrete actions: the temperature of the Gumbel-softmax gradient."
    )

    @model_validator(mode="after")
    def _noises_combine(self) -> Self:
        if self.noise_scale_min is not None and self.noise == "ou":
            raise ValueError(
                "`agent.noise=ou` has one sigma for all copies: set `agent.noise_scale_min=null`"
            )
        if self.actor_bc_weight is not None and self.bc_alpha is None:
            raise ValueError("`agent.actor_bc_weight` needs `agent.bc_alpha`, which is 1 in ReBRAC")
        return self

    def conditional_defaults(self, given: Collection[str], network: NetworkConfig) -> Explained:
        defaults = super().conditional_defaults(given, network)
        if network.recurrent:
            defaults["pre_tanh_penalty"] = (
                1e-3,
                "until its memory has formed, an actor can saturate for good",
            )
        return defaults


class DDPGConfig(TD3Config):
    critics: Critics = setting(1, CRITICS)
    policy_delay: SmallCount = setting(1, DELAY)
    target_noise: Annotated[NonNegative, TRACED] = setting(
        0.0, "Standard deviation of the noise on target actions, in normalised units."
    )


class MADDPGConfig(MultiAgentConfig, DDPGConfig):
    """DDPG for each agent, with the critic of agents/multi_agent/central_critic.py."""


class MATD3Config(MultiAgentConfig, TD3Config):
    """TD3 for each agent, with that critic."""


TD3 = ActorCritic[TD3Config]


def init(td3: TD3, key: Key, hyper: Hyper) -> AgentState:
    state = initial_state(td3, key)
    return state._replace(
        target_actor=target_of(state.actor, td3.config.target_actor),
        target_critic=target_of(state.critic, td3.config.target_critic),
    )


def act(td3: TD3, state: AgentState, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
    """The action before its tanh. Training adds noise after that (common/exploration.py)."""
    return td3.actor.step(state.actor, memory, step)


def smoothed(td3: TD3, state: AgentState, action: Array, noise: Array) -> Array:
    """Equation 14. `perturb` adds the offset and clips to [-1, 1], and leaves a Discrete action alone."""
    hyper = td3.scheduled(state.hyper, state.updates)
    bound = hyper["target_noise_clip"]
    return td3.policy.perturb(action, jnp.clip(hyper["target_noise"] * noise, -bound, bound))


def target_action(td3: TD3, state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    """`a' = smoothed(mu'(s'))`, as `[..., A]`."""
    target_actor = state.actor if state.target_actor is None else state.target_actor
    action, _ = td3.policy.sample(td3.actor.next(target_actor, inputs), noise, state.hyper)
    return smoothed(td3, state, action, noise)


def bellman_sides(
    td3: TD3, critic: Tree, state: AgentState, batch: Batch, next_action: Array | None, keys: Keys
) -> tuple[Array, Array, Tree]:
    """Q(s, a) of the critics, and Q'(s', a') of their targets, each `[K, ..., 1]`; and batch statistics."""
    next_q = td3.critic.next(state.target_critic, batch.critic_inputs, next_action, keys.target)
    q, statistics = td3.critic.train(critic, batch.critic_inputs, batch.mask, keys.critic)
    return q, next_q, statistics


def squared_td_error(q: Array, next_q: Array, batch: Batch) -> TDError:
    """Clipped double Q-learning, equation 10: `y = r + gamma * (1 - d) * min_k Q'_k(s', a')`."""
    q, next_q = q[..., 0], next_q[..., 0]
    chex.assert_equal_shape([q[0], batch.reward, batch.discount])
    target = batch.reward + batch.discount * next_q.min(axis=0)
    return TDError((q - jax.lax.stop_gradient(target)) ** 2, q, target)


def critic_loss(
    critic: Tree,
    td3: TD3,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    sides: variants.BellmanSides = bellman_sides,
    td_error: variants.TDErrorFn = squared_td_error,
) -> tuple[Array, LossInfo]:
    next_action = target_action(td3, state, batch.actor_inputs, noise.target)
    q, next_q, statistics = sides(td3, critic, state, batch, next_action, keys)
    error = td_error(q, next_q, batch)
    losses = mean_of_each(error.loss, batch.weight)  # [K]
    return state.hyper["critic_loss_weight"] * losses.sum(), regression_info(error, losses, batch, statistics)


def policy_action(td3: TD3, state: AgentState, output: Array, noise: Array) -> Array:
    """`mu(s)`."""
    action, _ = td3.policy.sample(output, noise, state.hyper)
    return action


def smoothed_policy_action(td3: TD3, state: AgentState, output: Array, noise: Array) -> Array:
    """DrQ-v2's form of it. The gradient passes straight through the clip."""
    action = policy_action(td3, state, output, noise)
    return action + jax.lax.stop_gradient(smoothed(td3, state, action, noise) - action)


def first_q(td3: TD3, state: AgentState, batch: Batch, action: Array | None, key: Key) -> tuple[Array, Array]:
    """`Q_1(s, a)`, without and with an axis of critics."""
    q = td3.values(take(state.critic, slice(1)), batch, action, key)
    return q[0], q


def actor_loss(
    actor: Tree,
    td3: TD3,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    choose: Callable[[TD3, AgentState, Array, Array], Array] = policy_action,
    actor_q: variants.ActorQ = first_q,
) -> tuple[Array, LossInfo]:
    """The deterministic policy gradient."""
    output, statistics = td3.actor.train(actor, batch.actor_inputs, batch.mask, keys.actor)
    action = choose(td3, state, output, noise.actor)  # [..., A]
    q, every_q = actor_q(td3, state, batch, action, keys.actor_q)
    penalty = state.hyper["pre_tanh_penalty"] * td3.policy.penalty(output)  # 0 by default, but with memory
    return weighted_mean(-q + penalty, batch.mask), LossInfo({}, statistics, q=every_q, action=action)


def update(
    td3: TD3,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    key: Key,
    critic_loss: Loss = critic_loss,
    actor_loss: Loss = actor_loss,
) -> tuple[AgentState, Info]:
    """One step of Algorithm 1: the critics, and on every `policy_delay`-th update the actor and targets."""
    keys = Keys.split(key)
    state, info = step_in_turn(
        td3.config,
        state,
        lambda state: step_critic(critic_loss, td3, state, batch, noise, keys),
        lambda state: step_actor(actor_loss, td3, state, batch, noise, keys),
    )

    def moved() -> tuple[Tree, Tree]:
        tau = state.hyper["tau"]
        return polyak(state.target_actor, state.actor, tau), polyak(state.target_critic, state.critic, tau)

    period = td3.config.target_every or td3.config.policy_delay
    target_actor, target_critic = on_every(period, state, moved, (state.target_actor, state.target_critic))
    return state._replace(target_actor=target_actor, target_critic=target_critic), info


def _exploration(config: TD3Config, actions: Actions, policy: Distribution) -> Exploration:
    if config.noise_scale_min is not None and not isinstance(actions, BoxActions):
        raise ConfigError("`agent.noise_scale_min` needs Box actions: set it to null")
    if isinstance(actions, DiscreteActions):
        exploration = sampling(policy)
    elif isinstance(actions, ProductActions):
        if config.noise == "ou":
            raise ConfigError("`agent.noise=ou` needs Box actions: use `held`")
        exploration = mixed_noise(policy)
    elif config.noise == "ou":
        exploration = ornstein_uhlenbeck_noise(policy)
    else:
        exploration = gaussian_noise(policy) if config.noise_scale_min is None else per_copy_noise(policy)
    return correlated(exploration, config.noise, actions)


def algorithm(
    config: TD3Config, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[TD3]:
    policy = policy_for(actions, partial(deterministic, squash=config.action_output), gumbel_softmax)
    td3 = off_policy_parts(config, network, actions, shapes, policy, _exploration(config, actions, policy))
    if config.noise_decay_updates:
        td3 = replace(td3, scheduled=decaying_noise(config.noise_decay_updates, config.noise_final_fraction))
    # At the default settings, every keyword below is the default above.
    of_critics: Loss = partial(critic_loss, **variants.critic_variants(td3))
    if config.critic_bc_weight is not None:
        of_critics = with_critic_cloning(of_critics, target_action)
    actor_q: variants.ActorQ = first_q if config.actor_q == "first" else variants.actor_q
    of_actor = partial(
        actor_loss,
        choose=smoothed_policy_action if config.smooth_actor else policy_action,
        actor_q=actor_q if config.bc_alpha is None else with_actor_cloning(actor_q),
    )
    return Algorithm(
        td3, init, act, partial(update, critic_loss=of_critics, actor_loss=of_actor), target_action
    )

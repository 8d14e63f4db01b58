"""Soft actor-critic (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications").

`K` counts critics and `A` action dimensions. `...` is `[B]`, or `[T, B]` when the networks are recurrent.
A network's `train` reads the stored s and a, its `now` the stored s and another action, and its `next` s'.
`batch.discount` is `gamma * (1 - terminated)`, from common/windows.py. `batch.mask` leaves padding out of
a mean, and `batch.weight` is the mask times any importance weights.
The policy is `squashed_gaussian`, in common/distributions.py. A function that is a keyword's default is the
paper's, and common/variants.py has what a config can put in its place.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Annotated, Literal, Self

import chex
import jax
import jax.numpy as jnp
from pydantic import model_validator

from fnrl.algorithms.common import variants
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import Explained, MultiAgentConfig, OffPolicyConfig
from fnrl.algorithms.common.distributional import TDError
from fnrl.algorithms.common.distributions import Distribution, jittered, relaxed_choice, squashed_gaussian
from fnrl.algorithms.common.exploration import correlated, sampling
from fnrl.algorithms.common.noise import Keys, Noise
from fnrl.algorithms.common.optimizer import make_optimizer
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
from fnrl.core.losses import lowest, mean_of_each, weighted_mean
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.settings.base import TRACED, NonNegative, Positive, Real, setting
from fnrl.spaces.actions import BoxActions
from fnrl.spaces.masks import choice_counts, uniform_entropy
from fnrl.spaces.products import Actions, factors_of


class SACConfig(OffPolicyConfig):
    alpha: Annotated[NonNegative, TRACED] = setting(
        0.2, "SAC's temperature, which weighs the entropy. With `agent.tune_alpha`, this is where it starts."
    )
    tune_alpha: bool = setting(
        True, "Tune SAC's temperature so that the policy's entropy nears `agent.target_entropy`."
    )
    alpha_lr: Annotated[NonNegative, TRACED] = setting(
        3e-4, "Adam's learning rate for the logarithm of SAC's temperature."
    )
    target_entropy: Annotated[Real | None, TRACED] = setting(
        None,
        "The entropy that SAC's temperature aims for, with actions scaled to [-1, 1]. By default it follows"
        " from `agent.target_entropy_per_dimension`, and for n discrete actions it is 0.5 log n.",
    )
    target_entropy_per_dimension: Real = setting(
        -1.0, "For Box actions: the target entropy of each dimension, unless `target_entropy` is set."
    )
    alpha_loss_factor: Literal["log_alpha", "alpha"] = setting(
        "log_alpha", "What multiplies `entropy - target` in the temperature's loss. Adam steps log alpha."
    )
    log_std_min: Real = setting(-20.0, "For Box actions: the policy's lowest log standard deviation.")
    log_std_max: Real = setting(2.0, "For Box actions: the policy's highest log standard deviation.")
    soft_log_std: bool = setting(
        False,
        "Keep the log standard deviation between `agent.log_std_min` and `agent.log_std_max` with tanh, and"
        " not by clamping.",
    )
    clip_mean: Positive | None = setting(
        None, "For Box actions: a bound on the mean before tanh, as a model that was trained with gSDE has."
    )
    tanh_epsilon: NonNegative = setting(
        0.0,
        "If above 0, an action's log-probability uses `log(1 - tanh² + epsilon)` in place of the exact "
        "correction for tanh.",
    )
    deterministic: bool = setting(
        False,
        "SAC's deterministic variant, for Box actions: a tanh actor plus noise of 0.1, clipped to ±0.25, "
        "and no entropy term.",
    )

    @model_validator(mode="after")
    def _tuning_starts_above_zero(self) -> Self:
        if self.tune_alpha and self.alpha == 0 and not self.deterministic:
            raise ValueError("`agent.alpha` should be above 0 while `agent.tune_alpha` is true")
        return self

    @model_validator(mode="after")
    def _policy_is_possible(self) -> Self:
        if self.log_std_min >= self.log_std_max:
            raise ValueError(f"`agent.log_std_min` should be below `agent.log_std_max`, {self.log_std_max}")
        if self.noise == "ou":
            raise ValueError(f"`agent.noise=ou` does not apply to {self.name}: use `held` or `pink`")
        return self

    def conditional_defaults(self, given: Collection[str], network: NetworkConfig) -> Explained:
        defaults = super().conditional_defaults(given, network)
        low_alpha: Explained = {"alpha": (0.01, "the entropy bonus has to fit the categorical head's range")}
        return defaults | low_alpha if "return_bound" in defaults else defaults


class MASACConfig(MultiAgentConfig, SACConfig):
    pass


SAC = ActorCritic[SACConfig]


def init(sac: SAC, key: Key, hyper: Hyper) -> AgentState:
    state = initial_state(sac, key)
    state = state._replace(target_critic=target_of(state.critic, sac.config.target_critic))
    if not sac.config.tune_alpha or sac.config.deterministic:
        return state
    log_alpha = jnp.log(hyper["alpha"])
    return state._replace(
        log_alpha=log_alpha, alpha_optimizer=make_optimizer(sac.config, "alpha").init(log_alpha)
    )


def act(sac: SAC, state: AgentState, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
    """The policy's mean and log standard deviation. Training samples, and evaluation takes the mode."""
    return sac.actor.step(state.actor, memory, step)


def temperature(sac: SAC, state: AgentState) -> Array:
    """Alpha, the weight of entropy."""
    if sac.config.deterministic:
        return jnp.zeros_like(state.hyper["alpha"])
    return state.hyper["alpha"] if state.log_alpha is None else jnp.exp(state.log_alpha)


def bellman_sides(
    sac: SAC, critic: Tree, state: AgentState, batch: Batch, next_action: Array | None, keys: Keys
) -> tuple[Array, Array, Tree]:
    """Q(s, a) of the critics, and Q'(s', a') of their targets, each `[K, ..., 1]`; and batch statistics."""
    next_q = sac.critic.next(state.target_critic, batch.critic_inputs, next_action, keys.target)
    q, statistics = sac.critic.train(critic, batch.critic_inputs, batch.mask, keys.critic)
    return q, next_q, statistics


def squared_td_error(q: Array, next_q: Array, batch: Batch, entropy_bonus: Array) -> TDError:
    """Equations 3 and 5: `y = r + gamma * (1 - d) * (min_k Q'_k(s', a') - alpha * log pi(a' | s'))`."""
    q, next_q = q[..., 0], next_q[..., 0]
    chex.assert_equal_shape([q[0], batch.reward, batch.discount, entropy_bonus])
    target = batch.reward + batch.discount * (next_q.min(axis=0) + entropy_bonus)
    return TDError((q - jax.lax.stop_gradient(target)) ** 2, q, target)


def critic_loss(
    critic: Tree,
    sac: SAC,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    sides: variants.BellmanSides = bellman_sides,
    td_error: variants.TDErrorFn = squared_td_error,
) -> tuple[Array, LossInfo]:
    """The paper halves each square, which is `agent.critic_loss_weight=0.5`. The default is 1."""
    next_policy = sac.actor.next(state.actor, batch.actor_inputs)
    next_action, next_log_prob = sac.policy.sample(next_policy, noise.target, state.hyper)
    q, next_q, statistics = sides(sac, critic, state, batch, next_action, keys)
    entropy_bonus = -temperature(sac, state) * next_log_prob
    error = td_error(q, next_q, batch, entropy_bonus)
    losses = mean_of_each(error.loss, batch.weight)  # [K]
    return state.hyper["critic_loss_weight"] * losses.sum(), regression_info(error, losses, batch, statistics)


def lowest_q(
    sac: SAC, state: AgentState, batch: Batch, action: Array | None, key: Key
) -> tuple[Array, Array]:
    """`min_k Q_k(s, a)`, and each critic's own Q."""
    q = sac.values(state.critic, batch, action, key)
    return lowest(q), q


def actor_loss(
    actor: Tree,
    sac: SAC,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    actor_q: variants.ActorQ = lowest_q,
) -> tuple[Array, LossInfo]:
    """Equation 9. The action is reparameterised, so the gradient reaches the actor through Q."""
    policy, statistics = sac.actor.train(actor, batch.actor_inputs, batch.mask, keys.actor)
    action, log_prob = sac.policy.sample(policy, noise.actor, state.hyper)  # [..., A], [...]
    q, every_q = actor_q(sac, state, batch, action, keys.actor_q)
    penalty = state.hyper["pre_tanh_penalty"] * sac.policy.penalty(policy)  # 0, as in the paper, by default
    loss = weighted_mean(temperature(sac, state) * log_prob - q + penalty, batch.mask)
    metrics = {"entropy": weighted_mean(-log_prob, batch.mask)}
    return loss, LossInfo(metrics, statistics, q=every_q, action=action, log_prob=log_prob)


def temperature_loss(log_alpha: Array, sac: SAC, entropy: Array, target_entropy: Array | float) -> Array:
    """Equation 18: `J(alpha) = -alpha * mean(log pi(a | s) + target entropy)`.

    By default log alpha stands for alpha: the fixed point is the same, but steps are even.
    """
    factor = jnp.exp(log_alpha) if sac.config.alpha_loss_factor == "alpha" else log_alpha
    return factor * (entropy - target_entropy)


def target_entropy(sac: SAC, hyper: Hyper, batch: Batch) -> Array | float:
    """By default, -1 for each Box dimension whose bounds differ, and half of what uniform choices have.

    With a mask, those are the choices that it allows: a higher target could never be reached.
    """
    dimensions = sum(float(box.free.sum()) for box in factors_of(sac.actions) if isinstance(box, BoxActions))
    mask = sac.windows.trained(batch.actor_inputs.steps.features.action_mask)
    uniform: Array | float = sum(map(math.log, choice_counts(sac.actions)))
    if mask is not None:
        uniform = weighted_mean(uniform_entropy(mask, sac.actions), batch.mask)
    return hyper.get("target_entropy", sac.config.target_entropy_per_dimension * dimensions + 0.5 * uniform)


def step_temperature(sac: SAC, state: AgentState, batch: Batch, entropy: Array) -> tuple[AgentState, Metrics]:
    if state.log_alpha is None:
        return state, {}
    wanted = target_entropy(sac, state.hyper, batch)
    loss, gradient = jax.value_and_grad(temperature_loss)(state.log_alpha, sac, entropy, wanted)
    if batch.mask is not None:  # an agent that is absent from the whole batch has no entropy to go by
        gradient *= batch.mask.max()
    log_alpha, moments, _ = make_optimizer(sac.config, "alpha").step(
        state.log_alpha, gradient, state.alpha_optimizer, state.hyper, state.updates
    )
    return state._replace(log_alpha=log_alpha, alpha_optimizer=moments), {"alpha_loss": loss}


def update(
    sac: SAC,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    key: Key,
    critic_loss: Loss = critic_loss,
    actor_loss: Loss = actor_loss,
) -> tuple[AgentState, Info]:
    """One gradient step of Algorithm 1: the critics, the actor, the temperature, and then the targets."""
    keys = Keys.split(key)
    alpha = temperature(sac, state)

    def step_critics(state: AgentState) -> tuple[AgentState, Info]:
        return step_critic(critic_loss, sac, state, batch, noise, keys)

    def step_policy(state: AgentState) -> tuple[AgentState, Metrics]:
        state, metrics = step_actor(actor_loss, sac, state, batch, noise, keys)
        # The entropy is that of the policy before this step.
        state, alpha_metrics = step_temperature(sac, state, batch, metrics["entropy"])
        return state, metrics | alpha_metrics

    state, info = step_in_turn(sac.config, state, step_critics, step_policy)
    moved = partial(polyak, state.target_critic, state.critic, state.hyper["tau"])
    target_critic = on_every(sac.config.target_every or 1, state, moved, state.target_critic)
    return state._replace(target_critic=target_critic), info._replace(metrics=info.metrics | {"alpha": alpha})


def target_action(sac: SAC, state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    """`a' ~ pi(. | s')`, as the other agents of a team see it in their targets."""
    action, _ = sac.policy.sample(sac.actor.next(state.actor, inputs), noise, state.hyper)
    return action


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[SAC]:
    def for_box(box: BoxActions) -> Distribution:
        if config.deterministic:  # the ablation that has no entropy term
            return jittered(box)
        log_std_range = (config.log_std_min, config.log_std_max)
        return squashed_gaussian(
            box, config.tanh_epsilon, log_std_range, config.soft_log_std, config.clip_mean
        )

    if config.deterministic and choice_counts(actions):
        raise ConfigError("`agent.deterministic` needs Box actions")
    policy = policy_for(actions, for_box, relaxed_choice)
    exploration = correlated(sampling(policy), config.noise, actions)
    sac = off_policy_parts(config, network, actions, shapes, policy, exploration)
    configured = partial(  # at the default settings, these keywords are the defaults above
        update,
        critic_loss=partial(critic_loss, **variants.critic_variants(sac)),
        actor_loss=partial(actor_loss, actor_q=lowest_q if config.actor_q == "min" else variants.actor_q),
    )
    return Algorithm(sac, init, act, configured, target_action)

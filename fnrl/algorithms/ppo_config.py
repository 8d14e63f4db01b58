"""The settings of PPO, MAPPO and IPPO."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fnrl.algorithms.common.config import (
    CRITIC_INPUT,
    SHARE,
    ActorConfig,
    CriticInput,
    Explained,
    MultiAgentConfig,
)
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import TRACED, Count, Fraction, NonNegative, Positive, Real, SmallCount, setting

_MINIBATCH = "Transitions in a gradient step. The last may have fewer. With `null`, see `agent.minibatches`."
_MINIBATCHES = "The gradient steps in each pass over a rollout, unless `agent.minibatch_size` is set."
_ENTROPY_WEIGHT = "Weight of the entropy bonus."
_VALUE_CLIP = "If set, the critic gains nothing from moving a prediction further than this in one update."
_PPO_GRAD_NORM = "Clip the actor's gradient, and the critic's, to this norm."
_NORMALIZE_VALUES = "The critic predicts returns that are standardised by running statistics."


class PPOConfig(ActorConfig):
    rollout_length: SmallCount = setting(256, "Steps of each parallel env between updates.")
    epochs: Annotated[Count, Field(le=10_000)] = setting(
        10, "How many passes each update makes over its rollout."
    )
    minibatch_size: SmallCount | None = setting(64, _MINIBATCH)
    minibatches: SmallCount = setting(1, _MINIBATCHES)
    gae_lambda: Annotated[Fraction, TRACED] = setting(0.95, "Lambda of generalised advantage estimation.")
    clip_range: Annotated[Positive | None, TRACED] = setting(
        0.2, "How far PPO's probability ratio may move from 1. `null` switches clipping off."
    )
    entropy_weight: Annotated[NonNegative, TRACED] = setting(0.0, _ENTROPY_WEIGHT)
    value_weight: Annotated[NonNegative, TRACED] = setting(
        0.5,
        "With `network.shared_encoder`: the weight of the critic's squared error beside the actor's loss.",
    )
    normalize_advantages: bool = setting(True, "Standardise the advantages over each rollout.")
    normalize_values: bool = setting(False, _NORMALIZE_VALUES)
    value_clip: Annotated[Positive | None, TRACED] = setting(None, _VALUE_CLIP)
    target_kl: Annotated[Positive | None, TRACED] = setting(
        None, "If set, an update stops early once the approximate KL divergence passes 1.5 times this."
    )
    adaptive_kl: Annotated[Positive | None, TRACED] = setting(
        None, "If set, the learning rates adapt in each minibatch, to keep the KL divergence near this."
    )
    box_policy: Literal["clipped", "tanh"] = setting(
        "clipped",
        "For Box actions: a normal that is clipped to the bounds, or tanh of a normal whose standard "
        "deviation depends on the observation.",
    )
    shards: Count = setting(
        1, "Equal groups of parallel envs, each of which gives its share of every minibatch."
    )
    sequence_length: SmallCount = setting(
        16, "With `network.memory`: how many steps of each sequence are trained on."
    )
    initial_log_std: Annotated[Real, TRACED] = setting(
        0.0, "For Box actions: where the log standard deviation starts, in normalised units."
    )
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(0.5, _PPO_GRAD_NORM)

    @model_validator(mode="after")
    def _one_rule_moves_the_rates(self) -> Self:
        if self.adaptive_kl and (self.lr_schedule != "constant" or not self.actor_lr):
            raise ValueError(
                "`agent.adaptive_kl` needs `agent.lr_schedule=constant`, and an `actor_lr` above 0"
            )
        return self

    def conditional_defaults(self, given: Collection[str], network: NetworkConfig) -> Explained:
        return (
            {"minibatch_size": (None, "`agent.minibatches` is set")} if "agent.minibatches" in given else {}
        )

    def check_network(self, network: NetworkConfig) -> None:
        if network.shared_encoder and (
            self.actor_loss or self.critic_loss or network.actor or network.critic
        ):
            raise ConfigError(
                f"with `network.shared_encoder`, {self.name} takes no loss or network of your own"
            )
        if network.action_layer is not None:
            raise ConfigError("`network.action_layer` does not apply to ppo, whose critic sees no action")
        if network.has_batch_norm or network.for_critic().has_batch_norm or network.critic_dropout:
            raise ConfigError(
                "ppo does not support a `network.torso` with batch norm, or `network.critic_dropout`: "
                "its networks have to give the same output in an update as in the rollout"
            )
        if self.normalize_rewards and network.reads_reward:
            raise ConfigError(
                f"{self.name} does not support `network.previous_reward` with `agent.normalize_rewards`: "
                "the scale moves during a rollout, so its update would not see what its memory saw"
            )


class MAPPOConfig(MultiAgentConfig, PPOConfig):
    """With its authors' defaults, and the most minibatches that they use."""

    minibatch_size: SmallCount | None = setting(None, _MINIBATCH)
    minibatches: SmallCount = setting(4, _MINIBATCHES)
    entropy_weight: Annotated[NonNegative, TRACED] = setting(0.01, _ENTROPY_WEIGHT)
    value_clip: Annotated[Positive | None, TRACED] = setting(0.2, _VALUE_CLIP)
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(10.0, _PPO_GRAD_NORM)
    share_parameters: bool = setting(True, SHARE)
    normalize_values: bool = setting(True, _NORMALIZE_VALUES)

    @model_validator(mode="after")
    def _critic_reads_no_action(self) -> Self:
        if self.critic_input == "pooled" or self.other_actions == "policy":
            key = "critic_input=pooled" if self.critic_input == "pooled" else "other_actions=policy"
            raise ValueError(f"`agent.{key}` does not apply to {self.name}, whose critic reads no action")
        return self


class IPPOConfig(MAPPOConfig):
    critic_input: CriticInput = setting("own", CRITIC_INPUT)

"""Each algorithm's settings. The named methods of methods.py change only their defaults."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fnrl.agents.methods import METHODS
from fnrl.agents.parts.optimizer import OptimizerConfig, Role
from fnrl.settings.base import (
    TRACED,
    Count,
    Fraction,
    Keywords,
    Natural,
    NonNegative,
    Positive,
    Real,
    Reference,
    Settings,
    SmallCount,
    setting,
)


class AgentSettings(Settings):
    """What fnrl's agents and a user's own have in common."""

    name: str = setting("", "The algorithm.")
    extra: dict[str, Real] = setting(
        {}, "Numbers of your own, for your losses or your agent. They are traced, as those marked * are."
    )

    @model_validator(mode="after")
    def _extra_names_are_new(self) -> Self:
        # Stored configs may use the name of any setting that came later, so only those in `hyper` are taken.
        taken = self.numbers_in_use()
        for name in self.extra:
            if name in taken or name == "key" or not name.isidentifier():
                raise ValueError(f"`agent.extra.{name}` needs a plain name that is not already a setting's")
        return self

    def numbers(self) -> dict[str, float]:
        return super().numbers() | self.extra

    def numbers_in_use(self) -> set[str]:
        """The traced settings that an update reads. Most that are null switch their part off for good."""
        optional = {"max_grad_norm", "target_entropy", "clip_range"}
        if getattr(self, "normalize_rewards", False):
            optional.add("return_bound")
        return {*super().numbers(), *optional} & {*self.traced()}


class CustomConfig(AgentSettings):
    factory: Reference | None = setting(
        None, "A function from the observation and action spaces to your own `fnrl.Agent`."
    )
    kwargs: Keywords = setting({}, "Passed to that function.")
    on_policy: bool = setting(False, "Update on whole rollouts of the agent's `window`, and keep no replay.")

    @model_validator(mode="after")
    def _has_a_factory(self) -> Self:
        if self.factory is None:
            raise ValueError("a custom agent needs `agent.factory`")
        return self


class AgentConfig(OptimizerConfig, AgentSettings):
    gamma: Annotated[Fraction, TRACED] = setting(0.99, "The discount.")
    reward_scale: Annotated[Positive, TRACED] = setting(
        1.0, "Multiplies rewards in the update. Replay and reported returns stay unscaled."
    )
    normalize_observations: bool = setting(
        False, "Standardise Box observations by their running mean and variance, clipped to ±10."
    )
    normalize_rewards: bool = setting(
        False, "In the update, divide rewards by the running standard deviation of the discounted return."
    )
    return_bound: Annotated[Positive | None, TRACED] = setting(
        None,
        "With `normalize_rewards` or a categorical head: divide rewards by enough that no discounted return "
        "exceeds this size. A categorical head whose range you leave alone has that range as the default.",
    )
    critic_loss: Reference | None = setting(None, "A function from `fnrl.LossTerms` to your own critic loss.")
    actor_loss: Reference | None = setting(None, "The same, for the actor.")

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_rewards

    @model_validator(mode="after")
    def _schedule_has_a_length(self) -> Self:
        if self.lr_schedule != "constant" and self.lr_schedule_updates is None:
            raise ValueError("`agent.lr_schedule` needs `agent.lr_schedule_updates`, its length in updates")
        return self


Critics = Annotated[Count, Field(le=1024)]
_CRITICS = "How many critics."
_ACTOR_Q = "Which of the critics' values the actor climbs."
_DELAY = "Updates between steps of the actor, and of SAC's temperature."
_NOISE = "Exploration's draws: independent, held for some steps, or pink. `ou` is Ornstein-Uhlenbeck."


class OffPolicyConfig(AgentConfig):
    critics: Critics = setting(2, _CRITICS)
    critic_head: Literal["scalar", "quantile", "categorical"] = setting(
        "scalar", "What a critic predicts: the expected return, or its whole distribution."
    )
    huber_loss: bool = setting(False, "For the scalar head: the Huber loss, in place of the squared error.")
    quantiles: SmallCount = setting(25, "For the quantile head: how many each critic predicts.")
    dropped_quantiles: Natural = setting(
        2, "For the quantile head: the target drops this many of the pool's largest for each critic."
    )
    atoms: Annotated[SmallCount, Field(ge=2)] = setting(
        101, "For the categorical head: how many returns it tells apart."
    )
    value_min: Real = setting(-5.0, "For the categorical head: the lowest of them, after any reward scaling.")
    value_max: Real = setting(5.0, "The highest.")
    target_q: Literal["min", "mean", "subset"] = setting(
        "min", "How the target combines the critics. `subset` is the minimum of a few, drawn at each update."
    )
    subset_size: SmallCount = setting(2, "With `target_q=subset`: how many critics are drawn.")
    actor_q: Literal["min", "mean", "first"] = setting("min", _ACTOR_Q)
    target_critic: bool = setting(
        True, "Bootstrap from Polyak-averaged copies, and not from the critics themselves."
    )
    policy_delay: SmallCount = setting(1, _DELAY)
    actor_first: bool = setting(False, "In an update, step the actor before the critics.")
    lr_schedule_counts: Literal["updates", "own_steps"] = setting(
        "updates",
        "With `own_steps`, the schedules of a delayed actor and temperature move only when they step.",
    )
    noise: Literal["gaussian", "held", "pink", "ou"] = setting("gaussian", _NOISE)
    critic_loss_weight: Annotated[Positive, TRACED] = setting(
        1.0, "Multiplies the sum of the critics' mean losses."
    )
    tau: Annotated[Real, Field(gt=0, le=1), TRACED] = setting(
        0.005, "How far targets move towards their networks. 1 makes hard copies."
    )
    target_every: SmallCount | None = setting(
        None, "Updates between moves of the targets. By default 1 in SAC, and `policy_delay` in TD3."
    )
    n_step: SmallCount = setting(1, "Rewards summed before the bootstrap.")
    sequence_length: SmallCount = setting(16, "With memory: steps of each sequence that are trained on.")
    burn_in: Annotated[Natural, Field(le=2**24)] = setting(
        4, "With memory: steps before those, which only warm the memory up."
    )
    random_shift: Annotated[Natural, Field(le=1024)] = setting(
        0, "In an update, shift each sample's pictures at random, by up to this many pixels each way."
    )
    pre_tanh_penalty: Annotated[NonNegative, TRACED] = setting(
        0.0,
        "Weight in the actor's loss of its mean squared output, before tanh or softmax. "
        "With memory, the DDPG family's default is 0.001.",
    )

    @model_validator(mode="after")
    def _critics_combine(self) -> Self:
        if self.critic_head == "quantile" and self.dropped_quantiles >= self.quantiles:
            raise ValueError(f"`agent.dropped_quantiles` should be below `agent.quantiles`, {self.quantiles}")
        if self.critic_head == "quantile" and self.target_q == "mean":
            raise ValueError(
                "`agent.target_q=mean` does not apply to the quantile head, which pools its critics. "
                "For a target without pessimism, set `agent.dropped_quantiles=0`."
            )
        if self.huber_loss and self.critic_head != "scalar":
            raise ValueError(f"`agent.huber_loss` does not apply to the {self.critic_head} head")
        if self.value_min >= self.value_max:
            raise ValueError(f"`agent.value_min` should be below `agent.value_max`, {self.value_max}")
        if self.target_q == "subset" and self.subset_size > self.critics:
            raise ValueError(f"`agent.subset_size` should be at most `agent.critics`, {self.critics}")
        return self

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_rewards or (self.critic_head == "categorical" and self.return_bound is not None)

    def updates_per_tick(self, role: Role) -> int:
        return self.policy_delay if self.lr_schedule_counts == "own_steps" and role != "critic" else 1


class TD3Config(OffPolicyConfig):
    actor_q: Literal["min", "mean", "first"] = setting("first", _ACTOR_Q)
    policy_delay: SmallCount = setting(2, _DELAY)
    target_actor: bool = setting(True, "Take target actions from a Polyak-averaged copy of the actor.")
    target_noise: Annotated[NonNegative, TRACED] = setting(
        0.2, "Standard deviation of the noise on target actions, in normalised units."
    )
    target_noise_clip: Annotated[NonNegative, TRACED] = setting(0.5, "The bound on that noise.")
    noise_scale: Annotated[NonNegative, TRACED] = setting(
        0.1, "Sigma of the exploration noise, in normalised units."
    )
    noise_scale_min: Annotated[NonNegative | None, TRACED] = setting(
        None, "If set, each env copy draws its sigma for each episode, between this and `noise_scale`."
    )
    noise_decay_updates: Count | None = setting(
        None, "If set, `noise_scale` and `target_noise` fall linearly over this many updates."
    )
    noise_final_fraction: Fraction = setting(0.1, "The share of each that is left then.")
    smooth_actor: bool = setting(False, "Add the target's noise to the action in the actor's loss too.")
    bc_alpha: Annotated[NonNegative | None, TRACED] = setting(
        None,
        "If set, the actor also clones the stored actions, and this weighs Q over its mean size. "
        "With 0 it only clones.",
    )
    actor_bc_weight: Annotated[NonNegative | None, TRACED] = setting(
        None, "With `bc_alpha`: the weight of the summed squared distance. By default, that of its mean."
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


class DDPGConfig(TD3Config):
    critics: Critics = setting(1, _CRITICS)
    policy_delay: SmallCount = setting(1, _DELAY)
    target_noise: Annotated[NonNegative, TRACED] = setting(
        0.0, "Standard deviation of the noise on target actions, in normalised units."
    )


class SACConfig(OffPolicyConfig):
    alpha: Annotated[NonNegative, TRACED] = setting(0.2, "The temperature, or where its tuning starts.")
    tune_alpha: bool = setting(True, "Tune the temperature towards `target_entropy`.")
    alpha_lr: Annotated[NonNegative, TRACED] = setting(3e-4, "Adam's learning rate for log alpha.")
    target_entropy: Annotated[Real | None, TRACED] = setting(
        None, "In normalised units. By default the next key gives it, or it is 0.5 log n for n choices."
    )
    target_entropy_per_dimension: Real = setting(
        -1.0, "For Box actions: the target entropy of each dimension, unless `target_entropy` is set."
    )
    alpha_loss_factor: Literal["log_alpha", "alpha"] = setting(
        "log_alpha", "What multiplies `entropy - target` in the temperature's loss. Adam steps log alpha."
    )
    log_std_min: Real = setting(-20.0, "For Box actions: the policy's lowest log standard deviation.")
    log_std_max: Real = setting(2.0, "The highest.")
    soft_log_std: bool = setting(False, "Keep it between those with tanh, and not by clamping.")
    clip_mean: Positive | None = setting(
        None, "For Box actions: a bound on the mean before tanh, as a model that was trained with gSDE has."
    )
    tanh_epsilon: NonNegative = setting(
        0.0, "If above 0, use `log(1 - tanh² + epsilon)` in place of the exact correction."
    )
    deterministic: bool = setting(
        False, "A tanh actor plus noise of 0.1, clipped to ±0.25, and no entropy term. Box actions only."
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


CriticInput = Literal["all", "state", "own", "pooled"]
_CRITIC_INPUT = (
    "What a critic sees: all observations and actions, the env's `state()` and all actions, only its own "
    "agent's, or those and the mean of an embedding of each other agent's. PPO's sees no action."
)
_SHARE = "Agents with equal spaces use the same networks."
_MINIBATCH = "Transitions in a gradient step. The last may have fewer. With `null`, see `minibatches`."
_MINIBATCHES = "If `minibatch_size` is `null`: the gradient steps in each pass over a rollout."
_ENTROPY_WEIGHT = "Weight of the entropy bonus."
_VALUE_CLIP = "If set, the critic gains nothing from moving a prediction further than this in one update."
_PPO_GRAD_NORM = "Clip the actor's gradient, and the critic's, to this norm."
_NORMALIZE_VALUES = "The critic predicts returns that are standardised by running statistics."


class TeamConfig(Settings):
    critic_input: CriticInput = setting("all", _CRITIC_INPUT)
    other_actions: Literal["replay", "policy"] = setting(
        "replay", "Where the other agents' actions in an actor's loss come from."
    )
    share_parameters: bool = setting(False, _SHARE)


class MADDPGConfig(TeamConfig, DDPGConfig):
    pass


class MATD3Config(TeamConfig, TD3Config):
    pass


class MASACConfig(TeamConfig, SACConfig):
    pass


class PPOConfig(AgentConfig):
    rollout_length: SmallCount = setting(256, "Steps of each env copy between updates.")
    epochs: Annotated[Count, Field(le=10_000)] = setting(10, "Passes over a rollout.")
    minibatch_size: SmallCount | None = setting(64, _MINIBATCH)
    minibatches: SmallCount = setting(1, _MINIBATCHES)
    gae_lambda: Annotated[Fraction, TRACED] = setting(0.95, "Lambda of generalised advantage estimation.")
    clip_range: Annotated[Positive | None, TRACED] = setting(
        0.2, "How far the probability ratio may leave 1. `null` switches clipping off."
    )
    entropy_weight: Annotated[NonNegative, TRACED] = setting(0.0, _ENTROPY_WEIGHT)
    normalize_advantages: bool = setting(True, "Standardise the advantages over each rollout.")
    normalize_values: bool = setting(False, _NORMALIZE_VALUES)
    value_clip: Annotated[Positive | None, TRACED] = setting(None, _VALUE_CLIP)
    target_kl: Annotated[Positive | None, TRACED] = setting(
        None, "If set, an update stops early once the approximate KL divergence passes 1.5 times this."
    )
    sequence_length: SmallCount = setting(16, "With memory: steps of each sequence that are trained on.")
    initial_log_std: Annotated[Real, TRACED] = setting(
        0.0, "For Box actions: where the log standard deviation starts, in normalised units."
    )
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(0.5, _PPO_GRAD_NORM)


class MAPPOConfig(TeamConfig, PPOConfig):
    """With its authors' defaults, and the most minibatches that they use."""

    minibatch_size: SmallCount | None = setting(None, _MINIBATCH)
    minibatches: SmallCount = setting(4, _MINIBATCHES)
    entropy_weight: Annotated[NonNegative, TRACED] = setting(0.01, _ENTROPY_WEIGHT)
    value_clip: Annotated[Positive | None, TRACED] = setting(0.2, _VALUE_CLIP)
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(10.0, _PPO_GRAD_NORM)
    share_parameters: bool = setting(True, _SHARE)
    normalize_values: bool = setting(True, _NORMALIZE_VALUES)

    @model_validator(mode="after")
    def _critic_reads_no_action(self) -> Self:
        if self.critic_input == "pooled" or self.other_actions == "policy":
            key = "critic_input=pooled" if self.critic_input == "pooled" else "other_actions=policy"
            raise ValueError(f"`agent.{key}` does not apply to {self.name}, whose critic reads no action")
        return self


class IPPOConfig(MAPPOConfig):
    critic_input: CriticInput = setting("own", _CRITIC_INPUT)


ALGORITHM_CONFIGS: dict[str, type[AgentSettings]] = {
    "ddpg": DDPGConfig,
    "td3": TD3Config,
    "sac": SACConfig,
    "maddpg": MADDPGConfig,
    "matd3": MATD3Config,
    "masac": MASACConfig,
    "ppo": PPOConfig,
    "mappo": MAPPOConfig,
    "ippo": IPPOConfig,
    "custom": CustomConfig,
}
AGENT_CONFIGS = ALGORITHM_CONFIGS | {name: ALGORITHM_CONFIGS[own.family] for name, own in METHODS.items()}

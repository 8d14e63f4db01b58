"""The settings that several algorithms have. Each algorithm's own are in its file."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from fnrl.algorithms.common.optimizer import OptimizerConfig, Role
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import (
    TRACED,
    Count,
    Fraction,
    Keywords,
    Names,
    Natural,
    NonNegative,
    Positive,
    Real,
    Reference,
    Settings,
    SmallCount,
    setting,
)
from fnrl.settings.user_code import names_code

Explained = dict[str, tuple[object, str]]  # by key, a value and the reason for it


class AgentSettings(Settings):
    """What fnrl's agents and a user's own have in common."""

    name: str = setting("", "The algorithm. `module:callable` names one of your own.")
    extra: dict[str, Real] = setting(
        {},
        "Hyperparameters of your own, by name, for your losses or your agent. They are in `state.hyper`, so"
        " a sweep over them compiles once.",
    )

    wrapper: Reference | None = setting(
        None,
        "Your change to the method, as `module:callable`. It gets the agent's constructor and the two "
        "spaces, and returns an agent with some functions replaced.",
    )
    kwargs: Keywords = setting({}, "Keyword arguments for `agent.wrapper`, or for `agent.factory`.")

    @model_validator(mode="after")
    def _extra_names_are_new(self) -> Self:
        # They lie in `state.hyper`, beside the traced settings that are in use.
        taken = self.numbers_in_use()
        for name in self.extra:
            if name in taken or name == "key" or not name.isidentifier():
                raise ValueError(f"`agent.extra.{name}` needs a plain name that is not already a setting's")
        return self

    @property
    def is_custom(self) -> bool:
        """Whether its `Agent` is a user's: from a factory, or an algorithm that they have registered."""
        return self.name == "custom" or names_code(self.name)

    def conditional_defaults(self, given: Collection[str], network: NetworkConfig) -> Explained:
        """Defaults that follow from other settings. `given` are the dotted keys that the user set."""
        return {}

    def check_network(self, network: NetworkConfig) -> None:
        """Refuses a network that this agent cannot train."""

    def verbatim(self) -> dict[str, Any]:
        """The keys that JSON would alter."""
        return {"kwargs": self.kwargs}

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
    on_policy: bool = setting(
        False, "For a custom agent: update on whole rollouts of its `window`, and keep no replay buffer."
    )

    @model_validator(mode="after")
    def _has_a_factory(self) -> Self:
        if self.factory is None:
            raise ValueError("a custom agent needs `agent.factory`")
        return self


class UnloadedConfig(AgentSettings):  # type: ignore[no-redef]  # the plugin's `**kwargs` meets the field
    """Of a user's algorithm whose module is not imported yet, because that needs trust. It takes any key."""

    model_config = ConfigDict(extra="allow")


class AgentConfig(OptimizerConfig, AgentSettings):
    gamma: Annotated[Fraction, TRACED] = setting(0.99, "The discount factor of future rewards.")
    reward_scale: Annotated[Positive, TRACED] = setting(
        1.0, "Multiplies rewards in the update. The replay buffer and reported returns stay unscaled."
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
    reset_every: SmallCount | None = setting(
        None, "If set, the networks in `agent.reset_networks` get new weights after each so many updates."
    )
    reset_networks: Names = setting(
        (),
        "What `agent.reset_every` resets: any of `actor`, `critic`, `alpha` and entries of "
        "`state.auxiliary`. By default it is the first two.",
    )
    critic_loss: Reference | None = setting(None, "A function from `fnrl.LossTerms` to your own critic loss.")

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_rewards

    @model_validator(mode="after")
    def _schedule_has_a_length(self) -> Self:
        if self.lr_schedule != "constant" and self.lr_schedule_updates is None:
            raise ValueError("`agent.lr_schedule` needs `agent.lr_schedule_updates`, its length in updates")
        return self


Critics = Annotated[Count, Field(le=1024)]
CRITICS = "How many critics there are in the ensemble."
ACTOR_Q = "Which of the critics' values the actor maximises."
DELAY = "Updates between steps of the actor, and of SAC's temperature."
_NOISE = "The exploration noise: independent, held for some steps, or pink. `ou` is Ornstein-Uhlenbeck."


class ActorConfig(AgentConfig):
    """Of an algorithm that has an actor beside its critics."""

    actor_lr: Annotated[NonNegative, TRACED] = setting(3e-4, "Adam's learning rate for the actor.")
    actor_weight_decay: Annotated[NonNegative, TRACED] = setting(0.0, "Weight decay of the actor.")
    actor_loss: Reference | None = setting(None, "A function from `fnrl.LossTerms` to your own actor loss.")


class TDConfig(AgentConfig):
    """Of an algorithm that regresses Q on targets from a replay buffer."""

    tau: Annotated[Real, Field(gt=0, le=1), TRACED] = setting(
        0.005,
        "The share of the way that a target network moves to its network (Polyak averaging). 1 makes hard "
        "copies.",
    )
    target_every: SmallCount | None = setting(
        None, "Updates between moves of the targets. By default 1 in SAC, and `policy_delay` in TD3."
    )
    n_step: SmallCount = setting(1, "How many rewards a target sums before it bootstraps (n-step returns).")
    sequence_length: SmallCount = setting(
        16, "With `network.memory`: how many steps of each sequence are trained on."
    )
    burn_in: Annotated[Natural, Field(le=2**24)] = setting(
        4,
        "With `network.memory`: how many steps before each trained sequence only warm the recurrent state "
        "up.",
    )
    random_shift: Annotated[Natural, Field(le=1024)] = setting(
        0, "In an update, shift each sample's images at random, by up to this many pixels each way."
    )


class HeadConfig(AgentConfig):
    """Of an algorithm whose critics may predict the whole distribution of returns."""

    critic_head: Literal["scalar", "quantile", "categorical"] = setting(
        "scalar", "What a critic predicts: the expected return, or its whole distribution."
    )
    quantiles: SmallCount = setting(25, "For the quantile head: how many each critic predicts.")
    atoms: Annotated[SmallCount, Field(ge=2)] = setting(
        101, "For the categorical head: how many returns it tells apart."
    )
    value_min: Real = setting(-5.0, "For the categorical head: its lowest return, after any reward scaling.")
    value_max: Real = setting(5.0, "For the categorical head: its highest return, after any reward scaling.")

    @model_validator(mode="after")
    def _range_is_possible(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError(f"`agent.value_min` should be below `agent.value_max`, {self.value_max}")
        return self

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_rewards or (self.critic_head == "categorical" and self.return_bound is not None)

    def conditional_defaults(self, given: Collection[str], network: NetworkConfig) -> Explained:
        if self.critic_head != "categorical" or "agent.value_min" in given or "agent.value_max" in given:
            return {}
        return {"return_bound": (self.value_max, "returns have to fit the categorical head's range")}


class OffPolicyConfig(HeadConfig, TDConfig, ActorConfig):
    """Of SAC and the TD3 family."""

    critics: Critics = setting(2, CRITICS)
    huber_loss: bool = setting(False, "For the scalar head: the Huber loss, in place of the squared error.")
    dropped_quantiles: Natural = setting(
        2, "For the quantile head: the target drops this many of the pool's largest for each critic."
    )
    target_q: Literal["min", "mean", "subset"] = setting(
        "min", "How the target combines the critics. `subset` is the minimum of a few, drawn at each update."
    )
    subset_size: SmallCount = setting(2, "With `target_q=subset`: how many critics are drawn.")
    actor_q: Literal["min", "mean", "first"] = setting("min", ACTOR_Q)
    target_critic: bool = setting(
        True, "Bootstrap from target networks, and not from the critics themselves."
    )
    policy_delay: SmallCount = setting(1, DELAY)
    actor_first: bool = setting(False, "In an update, step the actor before the critics.")
    lr_schedule_counts: Literal["updates", "own_steps"] = setting(
        "updates",
        "What a learning rate's schedule counts. With `own_steps`, that of a delayed actor or temperature "
        "moves only when it steps.",
    )
    noise: Literal["gaussian", "held", "pink", "ou"] = setting("gaussian", _NOISE)
    critic_loss_weight: Annotated[Positive, TRACED] = setting(
        1.0, "Multiplies the sum of the critics' mean losses."
    )
    pre_tanh_penalty: Annotated[NonNegative, TRACED] = setting(
        0.0,
        "Weight in the actor's loss of its mean squared output, before tanh or softmax. "
        "If recurrent, the DDPG family's default is 0.001.",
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
        if self.target_q == "subset" and self.subset_size > self.critics:
            raise ValueError(f"`agent.subset_size` should be at most `agent.critics`, {self.critics}")
        return self

    def updates_per_tick(self, role: Role) -> int:
        return self.policy_delay if self.lr_schedule_counts == "own_steps" and role != "critic" else 1


CriticInput = Literal["all", "state", "own", "pooled"]
CRITIC_INPUT = (
    "What a critic sees: all observations and actions, the env's `state()` and all actions, only its own "
    "agent's, or those and the mean of an embedding of each other agent's. PPO's sees no action."
)
SHARE = "Agents with equal spaces use the same networks."


class MultiAgentConfig(Settings):
    critic_input: CriticInput = setting("all", CRITIC_INPUT)
    other_actions: Literal["replay", "policy"] = setting(
        "replay", "Where the other agents' actions in an actor's loss come from."
    )
    share_parameters: bool = setting(False, SHARE)

    def check_multi_agent(self, network: NetworkConfig) -> None:
        if network.shared_encoder:
            raise ConfigError(
                "`network.shared_encoder` needs a single agent: central critics see a whole team"
            )
        if getattr(self, "critic_bc_weight", None) is not None:
            raise ConfigError("`agent.critic_bc_weight` needs a single agent, and not a team")

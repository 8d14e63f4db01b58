"""What an algorithm works on, and what its update reports."""

from typing import NamedTuple

from fnrl.core.types import Array, Hyper, Metrics, Tree

Carry = dict[str, Tree]


class AgentState(NamedTuple):
    """Everything that an agent learns or is tuned by. A field that it has no use for is `None`.

    Critics have a leading ensemble axis. In a team, each of `LEARNED` is a tuple with an entry for
    each group of equal agents, with a leading agent axis unless they share parameters.
    """

    actor: Tree = None
    critic: Tree = None
    target_actor: Tree = None
    target_critic: Tree = None
    log_alpha: Tree = None
    actor_optimizer: Tree = None
    critic_optimizer: Tree = None
    alpha_optimizer: Tree = None
    normalizer: Tree = None
    hyper: Hyper = None  # type: ignore[assignment]  # a policy or a user's own agent may lack these
    updates: Array = None  # type: ignore[assignment]
    auxiliary: dict[str, Tree] = {}  # noqa: RUF012  # by name, what has no field of its own

    def with_auxiliary(self, entries: dict[str, Tree]) -> "AgentState":
        """With these entries of `auxiliary` added or replaced."""
        return self._replace(auxiliary=self.auxiliary | entries)


# fnrl's own entries of `auxiliary`.
ENCODER, ENCODER_OPTIMIZER = "shared_encoder", "shared_encoder_optimizer"  # with `network.shared_encoder`
REWARD_STATISTICS = "reward_statistics"  # with `agent.normalize_rewards` or `agent.return_bound`
VALUE_SCALE = "value_scale"  # with `agent.normalize_values`
ADAPTED_LR = "adapted_lr"  # with `agent.adaptive_kl`
MIXER, TARGET_MIXER = "mixer", "target_mixer"  # QMIX's
FEEDS_OBSERVATIONS, FEEDS_REWARDS = "update_observes", "update_observes_rewards"  # see agents/own_loop.py
BUILT_IN = (
    ENCODER,
    ENCODER_OPTIMIZER,
    REWARD_STATISTICS,
    VALUE_SCALE,
    ADAPTED_LR,
    MIXER,
    TARGET_MIXER,
    FEEDS_OBSERVATIONS,
    FEEDS_REWARDS,
)
NETWORKS = ("actor", "critic", "target_actor", "target_critic", "log_alpha")
LEARNED = (*NETWORKS, "actor_optimizer", "critic_optimizer", "alpha_optimizer")


class Info(NamedTuple):
    """What an update returns beside the state."""

    metrics: Metrics  # each is one number
    td_error: Array | None = None  # of each transition, for its priority
    carry: Tree = None  # the recurrent state from which the next rollout starts
    image_gradient: Tree = None  # of the critics' loss, for a shared encoder


def users_entries(state: AgentState) -> dict[str, Tree]:
    return {name: entry for name, entry in state.auxiliary.items() if name not in BUILT_IN}

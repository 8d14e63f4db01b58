"""The settings of DQN, and of the parts that make it Rainbow."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fnrl.algorithms.common.config import HeadConfig, TDConfig
from fnrl.algorithms.common.q_network import QConfig
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import TRACED, Fraction, NonNegative, Positive, Real, SmallCount, setting


class DQNConfig(QConfig, HeadConfig, TDConfig):
    tau: Annotated[Real, Field(gt=0, le=1), TRACED] = setting(1.0, "How far the target network moves.")
    target_every: SmallCount | None = setting(250, "Updates, and not env steps, between the target's moves.")
    huber_loss: bool = setting(True, "For the scalar head: the Huber loss, in place of the squared error.")
    double: bool = setting(False, "The network picks the target's action, and the target network scores it.")
    noisy: bool = setting(False, "Explore by learnt noise on the weights of the hidden layers and the head.")
    noisy_sigma: Positive = setting(
        0.5, "With `noisy`: the noise's first scale, which is divided by the root of a layer's inputs."
    )
    munchausen: bool = setting(False, "Munchausen's target: soft values, and the log-policy as a reward.")
    munchausen_temperature: Annotated[Positive, TRACED] = setting(
        0.03, "With `munchausen`: the temperature of the softmax over Q, in units of the scaled rewards."
    )
    munchausen_weight: Annotated[Fraction, TRACED] = setting(
        0.9, "With `munchausen`: the weight of the scaled log-policy that is added to the reward."
    )
    munchausen_clip: Annotated[NonNegative, TRACED] = setting(
        1.0, "With `agent.munchausen`: the scaled log-policy is clipped from below at minus this."
    )

    @model_validator(mode="after")
    def _one_rule_picks_the_next_action(self) -> Self:
        if self.munchausen and self.double:
            raise ValueError("`agent.munchausen` takes no greedy action, so `agent.double` should be false")
        return self

    def check_network(self, network: NetworkConfig) -> None:
        super().check_network(network)
        if self.noisy and (network.critic or network.for_critic().torso != "mlp"):
            raise ConfigError("`agent.noisy` needs the `mlp` torso, and no `network.critic` of your own")

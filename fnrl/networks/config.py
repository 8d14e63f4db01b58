"""Settings of the actor's and critics' networks."""

from typing import Literal

from fnrl.settings.base import Count, Natural, Reference, Settings, Sizes, setting


class NetworkConfig(Settings):
    hidden: Sizes = setting((256, 256), "Widths of the hidden layers. With memory, they follow the cell.")
    critic_hidden: Sizes | None = setting(None, "The critics' own widths, if they differ.")
    activation: Literal["relu", "tanh", "elu", "silu"] = setting("relu", "Follows each layer but the head.")
    layer_norm: bool = setting(False, "LayerNorm before each activation.")
    critic_layer_norm: bool | None = setting(None, "The critics' own `layer_norm`, if it differs.")
    init: Literal["torch", "xavier", "small_head", "orthogonal"] = setting(
        "torch", "How weights start; see the algorithms page."
    )
    action_layer: Natural | None = setting(
        None,
        "The critic layer that the action joins, counted from 0 over `encoder`, `hidden` and the head. "
        "By default, the first hidden layer.",
    )
    conv_channels: Sizes = setting((16, 32, 32), "For images: channels of the 3x3, stride-2 convolutions.")
    memory: Literal["none", "rnn", "gru", "lstm"] = setting("none", "The recurrent cell.")
    memory_size: Count = setting(64, "With memory: the cell's width.")
    encoder: Sizes = setting((64,), "With memory: widths of the layers before the cell.")
    encoder_activation: bool = setting(True, "With memory: whether the last of those has an activation.")
    bypass: bool = setting(True, "With memory: the hidden layers also see the current observation.")
    previous_action: bool = setting(True, "With memory: the cell also reads the previous action.")
    previous_reward: bool = setting(False, "With memory: the cell also reads the previous reward.")
    actor: Reference | None = setting(
        None, "A function that returns your own flax module, in place of the actor's hidden layers and head."
    )
    critic: Reference | None = setting(None, "The same, for each critic.")
    compute_dtype: Literal["float32", "bfloat16"] = setting(
        "float32", "Of the updates' matrix products, but for the head's. Parameters and acting stay float32."
    )
    matmul_precision: Literal["default", "high", "highest"] = setting(
        "default",
        "Of float32 products. By default GPUs and TPUs round their inputs in training, not in evaluation.",
    )

    @property
    def recurrent(self) -> bool:
        return self.memory != "none"

    @property
    def reads_reward(self) -> bool:
        return self.recurrent and self.previous_reward

    @property
    def encoder_depth(self) -> int:
        return len(self.encoder) if self.recurrent else 0

    @property
    def critic_action_layer(self) -> int:
        return self.encoder_depth if self.action_layer is None else self.action_layer

    def for_critic(self) -> "NetworkConfig":
        changes = {"hidden": self.critic_hidden, "layer_norm": self.critic_layer_norm}
        return self.model_copy(update={key: value for key, value in changes.items() if value is not None})

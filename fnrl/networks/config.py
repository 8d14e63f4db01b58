"""Settings of the actor's and critics' networks."""

import contextlib
from typing import Annotated, Any, Literal, Self

import jax
from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from fnrl.settings.base import Count, Fraction, Natural, Real, Reference, Settings, Sizes, SmallCount, setting
from fnrl.settings.user_code import names_code, reference_name

TorsoName = Literal["mlp", "batch_norm", "batch_renorm", "residual", "residual_batch_norm", "hyperspherical"]


STYLE_CHANNELS = {"nature": (32, 64, 64), "minatar": (16,)}


def _cell_name(value: object) -> object:
    if names_code(value):
        return value
    if (name := str(value).strip().lower()) not in ("none", "rnn", "gru", "lstm"):
        raise ValueError(
            "should be 'none', 'rnn', 'gru' or 'lstm', or a cell of your own as `module:callable`"
        )
    return name


CellName = Annotated[Any, PlainValidator(_cell_name), PlainSerializer(reference_name)]


class NetworkConfig(Settings):
    hidden: Sizes = setting(
        (256, 256),
        "The widths of the hidden layers, or of a torso's blocks. With `network.memory`, they follow the "
        "recurrent cell.",
    )
    critic_hidden: Sizes | None = setting(
        None, "The widths of the critics' hidden layers, if they differ from `network.hidden`."
    )
    activation: Literal["relu", "tanh", "elu", "silu"] = setting(
        "relu", "The activation function, which follows each layer but the head."
    )
    layer_norm: bool = setting(
        False, "LayerNorm before each activation, and in the `nature` and `minatar` encoders."
    )
    critic_layer_norm: bool | None = setting(
        None, "Whether the critics have LayerNorm, if that differs from `network.layer_norm`."
    )
    torso: TorsoName = setting(
        "mlp",
        "How the hidden layers are built: a plain MLP, one with batch norm or renorm, or residual blocks as"
        " in Simba, FlashSAC and SimbaV2.",
    )
    critic_torso: TorsoName | None = setting(
        None, "How the critics' hidden layers are built, if that differs from `network.torso`."
    )
    critic_dropout: Annotated[Real, Field(ge=0, lt=1)] = setting(
        0.0, "The share of an `mlp` critic's hidden units that each pass of an update drops."
    )
    batch_norm_momentum: Fraction = setting(
        0.99, "The share of batch norm's running statistics that a step keeps. torch's is 1 minus this."
    )
    renorm_warmup: Annotated[Natural, Field(lt=2**31)] = setting(
        100_000, "A network's training passes before `batch_renorm` differs from batch norm."
    )
    unit_weights: bool = setting(
        False, "After each step, rescale the incoming weights of each hidden and output unit to length 1."
    )
    init: Literal["torch", "xavier", "small_head", "small_actor_head", "orthogonal"] = setting(
        "torch",
        "How the weights are initialised. `torch` is the default of PyTorch's `Linear`. A `network.torso` "
        "other than `mlp` has its own way.",
    )
    action_layer: Natural | None = setting(
        None,
        "The critic layer that the action joins, counted from 0 over `encoder`, `hidden` and the head. "
        "By default, the first hidden layer.",
    )
    conv_channels: Sizes = setting(
        (16, 32, 32), "For images: the channels of each convolution, or of each of `impala`'s stages."
    )
    conv_style: Literal["strided", "drq", "nature", "impala", "minatar"] = setting(
        "strided",
        "The encoder of images. `nature` and `minatar` have `conv_channels` of their own by default.",
    )
    conv_dense: SmallCount | None = setting(
        None, "If set, the encoder of images ends with a dense layer of this width, and a ReLU."
    )
    grid_images: bool = setting(
        True, "Float and boolean grids go through the encoder of images too, and are not flattened."
    )
    image_features: Count | None = setting(
        None, "If set, each network shrinks an image's features to this many, with LayerNorm and tanh."
    )
    shared_encoder: bool | None = setting(
        False,
        "The actor and the critics read one encoder of images. Only in PPO does the actor train it too. "
        "With `null`, which is PPO's default, they do if there are images and the other settings allow it.",
    )
    memory: CellName = setting(
        "none",
        "The recurrent cell: `none`, `rnn`, `gru`, `lstm`, or a function from its width to a flax cell.",
    )
    memory_size: Count = setting(64, "The width of the recurrent cell of `network.memory`.")
    encoder: Sizes = setting(
        (64,), "With `network.memory`: the widths of the layers before the recurrent cell."
    )
    encoder_activation: bool = setting(
        True, "With `network.memory`: whether the last layer of `network.encoder` has an activation."
    )
    bypass: bool = setting(
        True,
        "With `network.memory`: the hidden layers see the current observation too, and not only the cell's "
        "output.",
    )
    previous_action: bool = setting(
        True, "With `network.memory`: the recurrent cell also reads the previous action."
    )
    previous_reward: bool = setting(
        False, "With `network.memory`: the recurrent cell also reads the previous reward."
    )
    actor: Reference | None = setting(
        None, "A function that returns your own flax module, in place of the actor's hidden layers and head."
    )
    critic: Reference | None = setting(
        None,
        "A function that returns your own flax module, in place of each critic's hidden layers and head.",
    )
    compute_dtype: Literal["float32", "bfloat16"] = setting(
        "float32",
        "The dtype of the updates' matrix products, but for the head's. Parameters and acting stay float32.",
    )
    matmul_precision: Literal["default", "high", "highest"] = setting(
        "default",
        "The precision of float32 matrix products, in the networks and in a JAX env. By default GPUs and "
        "TPUs round the inputs, except when a policy is evaluated.",
    )

    @model_validator(mode="after")
    def _parts_combine(self) -> Self:
        if self.shared_encoder and not self.conv_channels:
            raise ValueError("`network.shared_encoder` has nothing to share without `network.conv_channels`")
        if self.conv_style == "nature" and len(self.conv_channels) != 3:
            raise ValueError(
                "`network.conv_style=nature` has three convolutions, and so three `conv_channels`"
            )
        for role, own in (("actor", self), ("critic", self.for_critic())):
            torso = f"`network.{'critic_' * (role == 'critic' and bool(self.critic_torso))}torso={own.torso}`"
            dropout = role == "critic" and self.critic_dropout > 0
            asked = {
                torso: own.torso != "mlp",
                "`network.critic_dropout`": dropout,
                "`network.unit_weights`": self.unit_weights,
            }
            if getattr(self, role) and any(asked.values()):
                part = next(name for name, used in asked.items() if used)
                raise ValueError(
                    f"{part} does not apply to your own `network.{role}`: switch one of them off"
                )
            if own.torso != "mlp" and dropout:
                raise ValueError(f"`network.critic_dropout` needs the `mlp` torso, and not {torso}")
            if own.torso != "mlp" and own.layer_norm:
                raise ValueError(
                    f"{torso} has norms of its own, so the {role}'s `layer_norm` should be false"
                )
        return self

    @property
    def has_batch_norm(self) -> bool:
        return "batch" in self.torso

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

    @property
    def learning_dtype(self) -> str | None:
        """Of an update's products, unless it is the parameters' own."""
        return None if self.compute_dtype == "float32" else self.compute_dtype

    def precision(self) -> contextlib.AbstractContextManager[object]:
        """By default, the caller's own JAX setting holds."""
        if self.matmul_precision == "default":
            return contextlib.nullcontext()
        return jax.default_matmul_precision(self.matmul_precision)

    def for_critic(self) -> "NetworkConfig":
        changes = {
            "hidden": self.critic_hidden,
            "layer_norm": self.critic_layer_norm,
            "torso": self.critic_torso,
        }
        return self.model_copy(update={key: value for key, value in changes.items() if value is not None})

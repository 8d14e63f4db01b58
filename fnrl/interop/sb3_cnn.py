"""Stable-Baselines3's Nature CNN, as fnrl's encoder of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fnrl.core.types import Tree

_CONVOLUTIONS = ("cnn.0", "cnn.2", "cnn.4")
_WINDOWS = ((8, 4), (4, 2), (3, 1))  # the size and the stride of each
# Each of fnrl's networks gets its own encoder, from the first of these that the model has.
_OWNERS = {
    "actor": ("actor.", "pi_", ""),
    "critic": ("critic.", "q_net.", "quantile_net.", "vf_", ""),
    "target_actor": ("actor_target.",),
    "target_critic": ("critic_target.", "q_net_target.", "quantile_net_target."),
}
Tensors = Mapping[str, np.ndarray]


def _prefix(tensors: Tensors, role: str) -> str | None:
    prefixes = (f"{owner}features_extractor." for owner in _OWNERS[role])
    return next((prefix for prefix in prefixes if f"{prefix}cnn.0.weight" in tensors), None)


def has_nature_cnn(tensors: Tensors) -> bool:
    return _prefix(tensors, "critic") is not None


def cnn_settings(tensors: Tensors) -> dict[str, Any]:
    prefix = _prefix(tensors, "critic")
    return {
        "network.conv_style": "nature",
        "network.conv_channels": tuple(len(tensors[f"{prefix}{name}.bias"]) for name in _CONVOLUTIONS),
        "network.conv_dense": len(tensors[f"{prefix}linear.0.bias"]),
        "network.image_features": None,
        "network.shared_encoder": False,
    }


def encoder_of(tensors: Tensors, role: str, shape: tuple[int, ...]) -> Tree:
    """`shape` is the image's. Torch has the channels first, also where it flattens, and fnrl last."""
    prefix, sides = _prefix(tensors, role), np.array(shape[1:])
    encoder = {}
    for index, (name, (size, stride)) in enumerate(zip(_CONVOLUTIONS, _WINDOWS, strict=True)):
        kernel, sides = tensors[f"{prefix}{name}.weight"], (sides - size) // stride + 1
        encoder[f"conv_{index}"] = {
            "kernel": kernel.transpose(2, 3, 1, 0),
            "bias": tensors[f"{prefix}{name}.bias"],
        }
    dense = tensors[f"{prefix}linear.0.weight"]
    kernel = dense.reshape(len(dense), -1, *sides).transpose(2, 3, 1, 0).reshape(-1, len(dense))
    return encoder | {"dense": {"kernel": kernel, "bias": tensors[f"{prefix}linear.0.bias"]}}

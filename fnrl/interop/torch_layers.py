"""How torch's tensors map to fnrl's parameters. A layer map goes from fnrl's layer names to torch's."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.interop.vec_normalize import LastSeen
from fnrl.spaces.tasks import Task

# Several torch layers may make one of fnrl's, side by side: SAC's head is the mean, then the log std.
LayerMap = Mapping[str, str | Sequence[str]]

_CELL = {"input.kernel": "weight_ih", "input.bias": "bias_ih", "kernel": "weight_hh", "bias": "bias_hh"}
_NAME = re.compile(r"(hidden|encoder)(_norm)?_\d+|head|cell|log_std")


@dataclass
class Layout:
    """`agents` holds, for each agent, the layer maps of its networks. Only critics have several."""

    name: str
    tensors: dict[str, np.ndarray]
    agents: list[dict[str, list[LayerMap]]]
    algorithms: tuple[str, ...] = ()  # that it fits; empty for any
    settings: dict[str, Any] = field(default_factory=dict)  # that the weights decide
    defaults: dict[str, Any] = field(default_factory=dict)  # the file's own hyperparameters
    critic_sees_env_units: bool = False
    actor_is_unscaled: bool = False
    last_seen: LastSeen | None = None  # of a model that may need a VecNormalize, which is saved apart
    check: Callable[[Task], None] = lambda task: None
    # (role, which critic, its mapped layers, task) -> fnrl's parameters, where a map alone does not give them
    convert: Callable[[str, int, Tree, Task], Tree] | None = None


def mlp_map(*names: str | tuple[str, ...]) -> dict[str, Any]:
    """The map of hidden layers in order, and then a head."""
    *hidden, head = names
    return {f"hidden_{index}": name for index, name in enumerate(hidden)} | {"head": head}


def links(layers: LayerMap, available: Container[str]) -> Iterator[tuple[str, list[str]]]:
    """Each of fnrl's arrays, with the torch tensors that make it."""
    for ours, theirs in layers.items():
        if not _NAME.fullmatch(str(ours)):
            raise ConfigError(
                f"`{ours}` is not one of fnrl's layers: encoder_<i>, encoder_norm_<i>, cell, hidden_<i>, "
                "hidden_norm_<i>, head, or PPO's log_std"
            )
        names = [theirs] if isinstance(theirs, str | int) else list(theirs)
        parts = (
            _CELL if ours == "cell" else {"scale" if "_norm_" in ours else "kernel": "weight", "bias": "bias"}
        )
        if ours == "cell" and f"{names[0]}.weight_ih_l0" in available:  # a one-layer nn.RNN, GRU or LSTM
            if any(f"{names[0]}.weight_ih_{more}" in available for more in ("l1", "l0_reverse")):
                raise ConfigError(
                    f"`{names[0]}` has several layers or directions, but fnrl's memory is one cell"
                )
            parts = {key: f"{tensor}_l0" for key, tensor in parts.items()}
        for key, tensor in ({"": ""} if ours == "log_std" else parts).items():
            tensors = [f"{name}.{tensor}".rstrip(".") for name in names]
            if missing := [name for name in tensors if name not in available]:
                raise ConfigError(f"the torch weights have no `{missing[0]}`, which `{ours}` needs")
            yield f"{ours}.{key}".rstrip("."), tensors


def as_numpy(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        tensor = (tensor.float() if tensor.element_size() < 4 else tensor).numpy()
    return np.array(tensor)


def params_of(tensors: Mapping[str, Any], layers: LayerMap) -> Tree:
    params: dict[str, Any] = {}
    for path, names in links(layers, tensors):
        arrays, rank = [as_numpy(tensors[name]).T for name in names], 2 if path.endswith("kernel") else 1
        for name, array in zip(names, arrays, strict=True):
            if array.ndim != rank or array.shape[:-1] != arrays[0].shape[:-1]:
                raise ConfigError(f"`{name}` has shape {array.T.shape}, which does not suit `{path}`")
        *parents, leaf = path.split(".")
        node = params
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = np.concatenate(arrays, -1)
    return params

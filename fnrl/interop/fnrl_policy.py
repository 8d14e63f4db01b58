"""Runs a policy that `fnrl export --format numpy` wrote. It needs only NumPy, and is copied beside the file.

policy = Policy("policy.safetensors")
carry = policy.initial_carry()
action, carry = policy.act(observation, carry)
"""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
_DTYPES = {"F": "<f", "I": "<i", "U": "<u"}


def _convolve(image: Any, kernel: Any, strides: list[int], pads: list[int]) -> Any:
    padded = np.pad(image, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (2, 3))  # type: ignore[call-overload]
    return np.einsum("nchwij,ocij->nohw", windows[:, :, :: strides[0], :: strides[1]], kernel, optimize=True)


def _max_pool(image: Any, kernel_shape: list[int], strides: list[int], pads: list[int]) -> Any:
    padded = np.pad(image, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape, (2, 3))  # type: ignore[call-overload]
    return windows[:, :, :: strides[0], :: strides[1]].max((-2, -1))


_OPERATORS: dict[str, Any] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative},
    **{"Max": np.maximum, "Min": np.minimum, "Abs": np.abs, "Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt},
    **{"Tanh": np.tanh, "And": np.logical_and, "Or": np.logical_or, "Not": np.logical_not, "Where": np.where},
    **{"Equal": np.equal, "Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal},
    **{"GreaterOrEqual": np.greater_equal, "Identity": np.array, "Gather": np.take, "Conv": _convolve},
    **{"Sin": np.sin, "Cos": np.cos, "Pow": np.power, "Sign": np.sign, "MaxPool": _max_pool},
    "Erf": lambda x: np.vectorize(math.erf, [x.dtype])(x),
    "Sigmoid": lambda x: np.tanh(x / 2) / 2 + np.asarray(0.5, x.dtype),
    "Reshape": lambda x, shape, allowzero: np.reshape(x, shape),
    "Expand": lambda x, shape: np.broadcast_to(x, shape),
    "Transpose": lambda x, perm: np.transpose(x, perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Cast": lambda x, to: np.asarray(x).astype(to),
    "ReduceSum": lambda x, axes, keepdims: np.sum(x, tuple(axes)),
    "ReduceMax": lambda x, axes, keepdims: np.max(x, tuple(axes)),
    "ReduceMin": lambda x, axes, keepdims: np.min(x, tuple(axes)),
    "ArgMax": lambda x, axis, keepdims: np.argmax(x, axis),
    "Einsum": lambda a, b, equation: np.einsum(equation, a, b),
}


def _action(space: dict[str, Any], name: str, outputs: dict[str, Any]) -> Any:
    if space["type"] == "Dict":
        return {key: _action(part, f"{name}.{key}", outputs) for key, part in space["spaces"]}
    if space["type"] == "Tuple":
        return tuple(_action(part, f"{name}.{index}", outputs) for index, part in enumerate(space["spaces"]))
    action = np.array(outputs[name], space["dtype"])
    if space["type"] != "Box":
        return action[()]
    low, high = (np.array(space[bound]).astype(space["dtype"]) for bound in ("low", "high"))
    return np.clip(action, low, high, out=action)  # a cast may have rounded past a bound


def _input(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Refuses a reshape or a cast that would change what the values mean."""
    given = np.asarray(value)
    long_axes = [[side for side in each if side != 1] for each in (given.shape, shape)]
    is_flat = dtype != np.uint8 and min(map(len, long_axes)) == 1 and given.size == math.prod(shape)
    if long_axes[0] != long_axes[1] and not is_flat:
        raise ValueError(f"`{name}` should have shape {shape}, not {given.shape}")
    array = given.astype(dtype)
    if dtype.kind != "f" and (array != given).any():
        raise ValueError(f"`{name}` has values that {dtype} cannot hold")
    return array.reshape(shape)


class Policy:
    """Takes one raw observation, and gives the env's action."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        data = Path(path).read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        try:
            header = json.loads(data[8:start])
            self.description = json.loads(header.pop("__metadata__")["fnrl"])
        except (ValueError, KeyError):
            self.description = {}
        if "inputs" not in self.description:
            raise ValueError(f"{path} was not written by `fnrl export --format numpy`")
        if self.description["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {self.description['format_version']}: use its own loader"
            )
        self._constants = {}
        for name, entry in header.items():
            kind, (first, last) = entry["dtype"], entry["data_offsets"]
            dtype = "?" if kind == "BOOL" else f"{_DTYPES[kind[0]]}{int(kind[1:]) // 8}"
            self._constants[name] = np.frombuffer(data[start + first : start + last], dtype).reshape(
                entry["shape"]
            )

    def initial_carry(self) -> dict[str, np.ndarray]:
        inputs = self.description["inputs"].items()
        return {
            name: np.zeros(entry["shape"], entry["dtype"])
            for name, entry in inputs
            if name.startswith("carry.")
        }

    def act(
        self, observation: Any, carry: dict[str, np.ndarray], reward: Any = None, mask: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """`reward` is the previous one, 0 at first. Only a memory that reads it needs it.

        `mask` is the action mask, if the env gives it outside the observation.
        """
        if mask is not None and "mask" not in self.description["inputs"]:
            raise ValueError("this policy takes no `mask` beside its observation")
        inputs = {}
        for name, entry in self.description["inputs"].items():
            value: Any = {**carry, "reward": reward}.get(name, observation if "path" in entry else None)
            if name == "mask" and mask is not None:
                value = np.asarray(mask) != 0
            for key in entry.get("path", ()):
                value = value[key]
            if value is None:
                raise ValueError(f"this policy needs `{name}`")
            inputs[name] = _input(name, value, tuple(entry["shape"]), np.dtype(entry["dtype"]))
        outputs = self.run(inputs)
        action = _action(self.description["action_space"], "action", outputs)
        return action, {name: outputs[f"next_{name}"] for name in carry}

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        values = self._constants | inputs
        for operator, names, result, attributes in self.description["nodes"]:
            values[result] = _OPERATORS[operator](*(values[name] for name in names), **attributes)
        return {name: values[name] for name in self.description["outputs"]}

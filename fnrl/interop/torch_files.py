"""Reads the tensors of a torch file without running any code that it names."""

import io
import pickle
import types
import warnings
import zipfile
from collections.abc import Callable

import numpy as np

from fnrl.errors import ConfigError, missing_extra
from fnrl.interop import pickles
from fnrl.interop.torch_layers import as_numpy


def _safe_pickle(torch: types.ModuleType) -> types.ModuleType:
    class Unpickler(pickles.Unpickler):
        def find_class(self, module: str, name: str) -> Callable[..., object]:
            # Fresh objects each time, so that a file cannot alter one that lives on.
            if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
                return lambda *parts: torch._utils._rebuild_tensor_v2(*parts[:4], False, {})
            if module == "torch._utils" and name in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
                return lambda tensor, *_: tensor
            return super().find_class(module, name)

    module = types.ModuleType("safe_pickle")
    vars(module).update(Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load())
    return module


def _load(torch: types.ModuleType, data: bytes) -> object:
    """By torch's own safe loader, unless the file holds other objects beside its tensors.

    Training scripts often save a replay buffer with the weights. `weights_only=True` refuses such a file,
    and `safe_globals` cannot admit them all: torch fills no subclass of list or dict, and reads only
    pickle protocol 2. Those files get an unpickler that imports nothing.
    """
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(io.BytesIO(data), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        return torch.load(io.BytesIO(data), "cpu", _safe_pickle(torch), weights_only=False)


def read_tensors(data: bytes, source: str) -> dict[str, np.ndarray]:
    """Every dense tensor in the file, by its dotted path through the file's dicts."""
    try:
        import torch
    except ImportError:
        raise missing_extra("Reading torch files", "torch") from None
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise ConfigError(
                    f"{source} is TorchScript, which is code. Save the `state_dict()` in its place."
                )
    try:
        content = _load(torch, data)
    except Exception as error:
        raise ConfigError(f"{source} is not a readable torch file: {type(error).__name__}: {error}") from None
    tensors = {}
    waiting = [("", content)]
    visits = 0
    while waiting and visits < 1_000_000:  # a pickle can hold a dict that contains itself
        path, value = waiting.pop()
        visits += 1
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not (value.is_quantized or value.is_meta):
                tensors[path] = as_numpy(value)
        elif isinstance(value, dict) and path.count(".") < 16:
            waiting += [(f"{path}.{key}".lstrip("."), item) for key, item in value.items()]
    if not tensors:
        raise ConfigError(
            f"{source} holds no dict of tensors. For a whole pickled model, save its `state_dict()`."
        )
    return tensors

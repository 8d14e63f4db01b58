"""Reads a pickle as plain data. It imports nothing and calls nothing that the file names, not even NumPy."""

import io
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np


class Stub:
    """Stands in for an object. `kind` names its class or its maker, and the rest is what it was given."""

    kind = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: object, **keywords: object) -> "Stub":
        stub = super().__new__(cls)
        stub.arguments = arguments
        return stub

    def __setstate__(self, state: object) -> None:
        self.state = state

    def _ignore(self, *arguments: object, **keywords: object) -> "Stub":
        return Stub()

    __call__ = __setitem__ = append = extend = add = _ignore


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda *items: OrderedDict(*items)
        return type("Stub", (Stub,), {"kind": name})  # a fresh one, so that a file alters none that lives on


def read_pickle(data: bytes) -> Any:
    return Unpickler(io.BytesIO(data)).load()


def as_dtype(stub: Stub) -> np.dtype:
    return np.dtype(stub.arguments[0]).newbyteorder(stub.state[1])


def as_array(value: Any) -> np.ndarray:
    """From the stub of a NumPy array or scalar, or from plain numbers."""
    if not isinstance(value, Stub):
        return np.array(value, float)
    if value.kind == "scalar":
        dtype, data = value.arguments
        shape, order = (), "C"
    elif value.kind == "_frombuffer":
        data, dtype, shape, order = value.arguments[:4]
    else:
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape, order="F" if order == "F" else "C")

"""Which loader reads a torch file, and that what a script saved beside the weights does not stop it."""

import argparse
import collections
import io
from unittest import mock

import pytest
import torch

from fnrl.interop.torch_files import read_tensors


class Memory(list):
    pass


def read(beside, **options):
    """The `weights_only` of each attempt to load a file that holds `beside` and some weights."""
    file = io.BytesIO()
    torch.save({"actor": {"weight": torch.arange(3.0)}, "beside": beside}, file, **options)
    with mock.patch.object(torch, "load", wraps=torch.load) as load:
        tensors = read_tensors(file.getvalue(), "model.pt")
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {"actor.weight": [0, 1, 2]}
    return [call.kwargs["weights_only"] for call in load.call_args_list]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_of_tensors_and_plain_values_is_read_by_torchs_safe_loader_alone(zipped):
    beside = {"step": 9, "betas": (0.9, 0.99), "mask": torch.eye(2).to_sparse()}
    assert read(beside, _use_new_zipfile_serialization=zipped) == [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("beside", "protocol"),
    [(argparse.Namespace(lr=1), 2), (collections.deque([1]), 2), (Memory([1]), 2), (9, 4)],
    ids=str,
)
def test_a_file_that_torchs_safe_loader_refuses_still_gives_its_tensors(beside, protocol):
    assert read(beside, pickle_protocol=protocol) == [True, False]

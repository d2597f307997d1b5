# SPDX-License-Identifier: MIT
"""Checkpoints, pickles and data loaders."""

import copy
import gc
import io
import pickle

import pytest
import torch
from support import assert_same, run_python

import torch_npu


def round_trip(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.guest
def test_a_checkpoint_keeps_devices_and_aliases():
    x = torch.arange(12.0, device="npu:1").reshape(3, 4)
    whole, column = round_trip([x, x[:, 1]])
    assert whole.device == x.device
    whole.neg_()
    assert column.tolist() == [-1, -5, -9]
    assert round_trip(x, map_location="npu:0").device.index == 0
    assert round_trip(x.cpu(), map_location="npu").is_npu


@pytest.mark.guest
@pytest.mark.parametrize("format", [3, 4, 29])
@pytest.mark.parametrize("prepare", [list, copy.deepcopy])
def test_a_blocked_tensor_goes_on_sharing_with_its_views(format, prepare):
    x = torch.arange(120.0).reshape(2, 3, 4, 5)
    blocked, other = (torch_npu.npu_format_cast(x.npu(), format) for _ in range(2))
    saved = prepare([blocked[1, :, 2], blocked, blocked.mT, other])
    for options in ({}, {"map_location": "cpu"}):
        row, whole, transposed, apart = round_trip(saved, **options)
        whole.neg_()
        for actual, expected in ((row, -x[1, :, 2]), (transposed, -x.mT), (apart, x)):
            assert torch.equal(actual.cpu(), expected)


def test_a_blocked_tensor_is_saved_as_it_is_now():
    blocked = torch_npu.npu_format_cast(torch.ones(2, 2, device="npu"), 29)
    twin = copy.copy(blocked)
    unfinished = pickle.Pickler(io.BytesIO())
    unfinished.dump(blocked)
    assert round_trip(blocked.add_(1)).tolist() == [[2, 2]] * 2
    assert twin.tolist() == [[1, 1]] * 2

    del unfinished
    before = torch.npu.memory_allocated()
    torch.save(blocked, io.BytesIO())
    gc.collect()
    assert torch.npu.memory_allocated() <= before


def test_pickle():
    for value in (
        torch.randn(3, 2).t(),
        torch.tensor(True),
        torch.empty(0),
        torch.ones(2).bfloat16(),
    ):
        assert_same(pickle.loads(pickle.dumps(value.npu())), value)
    parameter = pickle.loads(pickle.dumps(torch.nn.Parameter(torch.ones(2).npu())))
    assert isinstance(parameter, torch.nn.Parameter) and parameter.is_npu


def test_the_older_file_format(tmp_path):
    torch.save(torch.arange(5).npu(), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert_same(torch.load(tmp_path / "old.pt", weights_only=False), torch.arange(5))


def test_a_checkpoint_opens_without_the_package(tmp_path):
    x = torch.arange(120.0).reshape(2, 3, 4, 5)
    saved = {format: torch_npu.npu_format_cast(x.npu(), format) for format in (0, 2, 3, 4, 29)}
    saved["parameter"] = torch.nn.Parameter(saved[4])
    saved["view"] = saved[29].transpose(0, 1).transpose(0, 1)
    torch.save(saved, tmp_path / "saved.pt")
    run_python(
        """
        import sys, torch

        for name, value in torch.load(sys.argv[1], map_location="cpu").items():
            assert torch.equal(value, torch.arange(120.0).reshape(2, 3, 4, 5)), name
        assert "torch_npu" not in sys.modules
        """,
        tmp_path / "saved.pt",
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_with_workers_pins_its_batches():
    torch.npu.init()
    data = torch.utils.data.TensorDataset(torch.arange(40.0))
    total = torch.zeros((), device="npu")
    for (batch,) in torch.utils.data.DataLoader(data, 8, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        total += batch.npu(non_blocking=True).sum()
    assert total.item() == 780

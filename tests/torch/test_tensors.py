# SPDX-License-Identifier: MIT
"""Copies, views and storage, and operators on awkward tensors."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from support import assert_same

NATIVE = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]
FOREIGN = [torch.complex64, torch.complex128, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
ROUTES = [("cpu", "npu"), ("npu", "cpu"), ("npu", "npu"), ("npu:0", "npu:1")]
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.t(),
    "gaps": lambda x: x[::2, 1::3],
    "offset": lambda x: x[2:5],
    "column": lambda x: x[:, 3],
    "element": lambda x: x[4, 5],
    "nothing": lambda x: x[3:3],
}


def grid(dtype=torch.float32):
    return torch.arange(48.0).reshape(6, 8).to(dtype)


def test_npu_and_is_npu():
    x = torch.ones(3).npu()
    assert x.is_npu and not x.cpu().is_npu and x.npu() is x
    assert x.npu(1).device == torch.device("npu:1")
    assert repr(x) == "tensor([1., 1., 1.], device='npu:0')"


def test_large_tensors_print_as_on_the_cpu():
    x = torch.randn(200, 300)
    assert " ".join(str(x.npu()).split()) == " ".join(str(x).split())[:-1] + ", device='npu:0')"


@pytest.mark.guest
@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_a_copy_into_a_view_leaves_the_gaps_alone(source, target):
    for view, dtype in itertools.product(VIEWS.values(), [torch.float32, torch.int16]):
        expected, actual = grid(), grid().to(target)
        view(expected).copy_(view(-grid(dtype)))
        view(actual).copy_(view((-grid(dtype)).to(source)))
        assert torch.equal(actual.cpu(), expected)


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_a_slice_converts_its_own_values(source, target):
    for old, new in itertools.product(NATIVE, NATIVE):
        converted = grid(old).to(source)[2:, 3:].to(target, new)
        assert torch.equal(converted.cpu(), grid(old)[2:, 3:].to(new)), (old, new)


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_a_copy_broadcasts(source, target):
    to = torch.zeros(3, 4, device=target)
    assert to.copy_(torch.arange(4, device=source)).tolist() == [[0, 1, 2, 3]] * 3
    assert to.copy_(torch.ones(1, device=source).expand(3, 4)).sum() == 12
    with pytest.raises(RuntimeError, match="must match the size"):
        to.copy_(torch.ones(5, device=source))
    with pytest.raises(RuntimeError, match="single memory location"):
        to[0].expand(3, 4).copy_(torch.ones(3, 4, device=source))


@pytest.mark.parametrize("dtype", FOREIGN)
def test_types_that_the_engines_lack_can_still_move(dtype):
    x = grid(dtype)
    for view in VIEWS.values():
        moved = view(x.npu()).contiguous().npu(1).cpu()
        assert torch.equal(moved.to(torch.complex128), view(x).to(torch.complex128))


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_conjugate_and_negative_views_copy_their_values(source, target):
    z = torch.randn(3, 4, dtype=torch.complex64)
    there = z.to(source)
    assert torch.equal(there.conj().to(target, copy=True).cpu(), z.conj())
    assert torch.equal(there.conj().imag.to(target, copy=True).cpu(), -z.imag)
    assert torch.equal(there.to(target, torch.float32).cpu(), z.real)
    assert torch.equal(there.real.to(target, torch.complex128).cpu(), z.real.to(torch.complex128))
    to = torch.empty_like(z, device=target)
    to.conj().copy_(there)
    assert torch.equal(to.cpu(), z.conj())
    assert there.conj()[1, 2].item() == z[1, 2].item().conjugate()


def test_copies_between_views_of_one_storage():
    expected, actual = grid(), grid().npu()
    for x in (expected, actual):
        x[:, 0] = x[:, 1]
        x[0] = x[5]
    assert_same(actual, expected)
    with pytest.raises(RuntimeError, match="single memory location"):
        actual[1:].copy_(actual[:-1])


def test_a_copy_has_any_number_of_dimensions():
    x = torch.randn([2] * 11)
    order = list(reversed(range(11)))
    assert_same(x.npu().permute(order).contiguous(), x.permute(order))


def test_an_upload_survives_its_source():
    source = torch.arange(100_000.0)
    uploaded = source.npu(non_blocking=True)
    source.zero_()
    assert_same(uploaded, torch.arange(100_000.0))


def test_channels_last_is_kept():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for y in (x.npu(), x.npu().cpu(), x.npu().relu(), x.npu().half(), x.npu().npu(1)):
        assert y.stride() == x.stride()
    assert_same(x.contiguous().npu().contiguous(memory_format=torch.channels_last), x)


def test_views_share_storage():
    x = torch.zeros(4, 6, device="npu")
    x.view(-1).unfold(0, 2, 12)[1].fill_(1)
    x.view(torch.int32).diagonal()[0] = 0x40000000
    assert x[2, :3].tolist() == [1, 1, 0] and x[0, 0].item() == 2
    alias = torch.empty(0, device="npu").set_(x.untyped_storage(), 12, (2,))
    assert alias.tolist() == [1, 1] and alias.set_(x).is_set_to(x)
    assert alias.set_().shape == (0,) and x.shape == (4, 6)


def test_resizing_keeps_the_contents():
    x = torch.arange(6, device="npu:1")
    assert x.resize_(100_000)[:6].tolist() == list(range(6))
    assert x.device.index == x.untyped_storage().device.index == 1
    x.untyped_storage().resize_(0)
    assert x.untyped_storage().nbytes() == 0
    x.untyped_storage().resize_(800_000)
    assert x.fill_(1).sum().item() == 100_000


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(5, device="npu").isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.guest
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_in_place_operators_on_views(view):
    expected, actual = grid(), grid().npu()
    for x in (expected, actual):
        part = view(x)
        part.mul_(2).add_(x.new_ones(1).squeeze().expand_as(part)).clamp_(max=60).neg_()
        part.masked_fill_(part < -50, 1).addcmul_(part.clone(), part.clone(), value=0.5)
    assert_same(actual, expected)


def test_in_place_on_an_expanded_tensor_is_refused_as_on_the_cpu():
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.ones(1, device="npu").expand(3).add_(1)
    assert torch.ones(1, device="npu").expand(3).fill_(2).tolist() == [2, 2, 2]


@pytest.mark.guest
def test_convolution_with_a_sliced_weight():
    x, weight = torch.randn(2, 3, 6, 6), torch.randn(8, 6, 5, 3)
    expected = F.conv2d(x, weight[1::2, 2:5, 1:4])
    assert_same(F.conv2d(x.npu(), weight.npu()[1::2, 2:5, 1:4]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_0d_tensors(shape):
    x = torch.full(shape, 2.0)
    for operation in (
        torch.exp,
        torch.sum,
        torch.mean,
        torch.prod,
        torch.nonzero,
        lambda t: t * t + 1,
        lambda t: t.softmax(-1),
        lambda t: t.cumsum(-1),
        lambda t: t.sort().values,
        lambda t: t[t > 0],
        lambda t: torch.stack([t, t]),
        lambda t: t.reshape(t.numel(), 1).t() @ t.reshape(t.numel(), 1),
    ):
        assert_same(operation(x.npu()), operation(x), equal_nan=True)


def test_tied_parameters_stay_one_object():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5))
    weight = model[1].weight = model[0].weight
    for device in ("npu", "npu:1", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == torch.device(device).type
    twin = copy.deepcopy(model.npu())
    assert twin[0].weight is twin[1].weight and twin[0].weight.is_npu

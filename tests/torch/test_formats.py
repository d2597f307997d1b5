# SPDX-License-Identifier: MIT
"""Blocked formats, and the settings of the operator library."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_same

import torch_npu
from torch_npu import get_npu_format, npu_format_cast

BLOCKED = [3, 4, 29]


def pad_to(x, dim, multiple):
    return F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, -x.size(dim) % multiple])


def expected_storage(x, format):
    if format == 29:
        width = 32 if x.element_size() == 1 else 16
        tiles = pad_to(pad_to(x, 2, 16), 3, width).unflatten(3, (-1, width)).unflatten(2, (-1, 16))
        return tiles.permute(0, 1, 4, 2, 3, 5)
    channels = pad_to(x, 1, 16).unflatten(1, (-1, 16))
    if format == 3:
        return channels.permute(0, 1, 3, 4, 2)
    return pad_to(channels, 0, 16).unflatten(0, (-1, 16)).permute(2, 4, 5, 0, 1, 3).flatten(0, 2)


@pytest.mark.guest
@pytest.mark.parametrize("dtype", [torch.float16, torch.int8])
@pytest.mark.parametrize("format", BLOCKED)
def test_storage_really_has_the_format(format, dtype):
    x = torch.randint(100, (17, 19, 3, 35)).to(dtype)
    blocked, expected = npu_format_cast(x.npu(), format), expected_storage(x, format)
    assert get_npu_format(blocked) == format and blocked.shape == x.shape
    assert torch_npu.get_npu_storage_sizes(blocked) == list(expected.shape)
    raw = torch.empty(0, dtype=dtype, device="npu").set_(blocked.untyped_storage())
    assert_same(raw, expected.flatten())
    assert_same(blocked, x)
    assert_same(npu_format_cast(blocked, 2), x)


def test_plain_formats():
    x = torch.randn(2, 3, 4, 5).npu()
    assert (get_npu_format(x), get_npu_format(torch.ones(2).npu())) == (0, 2)
    assert npu_format_cast(x, 0) is x
    nhwc = npu_format_cast(x, torch_npu.Format.NHWC)
    assert get_npu_format(nhwc) == 1 and torch_npu.get_npu_storage_sizes(nhwc) == [2, 3, 4, 5]
    assert_same(nhwc, x.cpu())


@pytest.mark.parametrize("format", BLOCKED)
def test_operators_and_views_accept_any_format(format):
    expected = torch.randn(3, 5, 4, 6)
    actual = npu_format_cast(expected.npu(), format)
    for operation in (
        lambda x: x + x,
        lambda x: x.sum((0, 2)),
        lambda x: x[1:, ::2].transpose(0, 3),
        lambda x: x.reshape(15, 24) @ x.reshape(24, 15),
        lambda x: F.conv2d(x, x),
        lambda x: torch.cat([x, x.flip(0)]),
        lambda x: x[x > 0],
        lambda x: x[[0, 2], :, [1, 1]],
        lambda x: x.new([1, 2]).type_as(x) + torch.as_tensor(x).view_as(x).half().amax(),
        lambda x: x.new_tensor(x[2, 4, 3, 5].item()),
        copy.deepcopy,
    ):
        assert_same(operation(actual), operation(expected), atol=1e-4, rtol=1e-4)

    for x in (expected, actual):
        assert x.mul_(x) is x
        x[1, :, 2].zero_()
        x[0] = torch.tensor(4.0)
        torch.neg(x[0].clone(), out=x[2])
        torch._foreach_add_([x[0], x[1]], 1)
    assert_same(actual, expected)
    assert get_npu_format(actual) == get_npu_format(copy.deepcopy(actual)) == format
    assert_same(actual.resize_(7), expected.resize_(7))


@pytest.mark.parametrize("formats", [(2, 2), (2, 29), (3, 0), (4, 29)])
def test_a_cast_in_place_from_a_tensor_copies_its_values(formats):
    values = torch.randn(2, 3, 4, 5)
    a, b = map(npu_format_cast, (torch.zeros_like(values).npu(), values.npu()), formats)
    view = a[1]
    assert torch_npu.npu_format_cast_(a, b) is a
    assert (get_npu_format(a), get_npu_format(b)) == formats
    assert_same(a, values)
    assert_same(view, values[1])


def test_blocked_weights_train():
    reference = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(16, 2)
    )
    model = copy.deepcopy(reference).npu()
    torch_npu.npu_format_cast_(model[0].weight, 4)
    torch_npu.npu_format_cast_(model[2].weight, 29)
    x = torch.randn(5, 3, 4, 4, requires_grad=True)
    gradients = []
    for network, prepare in (
        (reference, torch.clone),
        (model, lambda t: npu_format_cast(t.npu(), 3)),
    ):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            network.zero_grad()
            x.grad = None
            network(prepare(x)).square().mean().backward()
            optimizer.step()
        gradients.append(x.grad)
    torch.testing.assert_close(*gradients)
    assert_same(model[0].weight, reference[0].weight)
    assert get_npu_format(model[0].weight) == 4
    assert_same(model.cpu()[2].weight.npu(), reference[2].weight)


def test_bad_formats_are_refused():
    with pytest.raises(ValueError, match="Unknown npu format 5"):
        npu_format_cast(torch.ones(2, 2).npu(), 5)
    with pytest.raises(RuntimeError, match="dimensions"):
        npu_format_cast(torch.ones(2).npu(), 3)
    with pytest.raises(RuntimeError, match="Expected an npu tensor"):
        npu_format_cast(torch.ones(2, 2), 29)


def test_products_can_use_nz():
    x = torch.randn(2, 5, 5)
    assert torch.npu.get_mm_bmm_format_nd() and get_npu_format(x.npu().bmm(x.npu())) == 2
    torch.npu.set_mm_bmm_format_nd(False)
    try:
        assert not torch.npu.get_mm_bmm_format_nd()
        leaf = x.npu().requires_grad_()
        batched, single = leaf.bmm(leaf), leaf[0].mm(leaf[1])
        batched.sum().backward()
        assert get_npu_format(batched) == get_npu_format(single) == 29
    finally:
        torch.npu.set_mm_bmm_format_nd(True)
    x.requires_grad_().bmm(x).sum().backward()
    assert_same(single, x[0] @ x[1])
    assert_same(leaf.grad, x.grad)


@pytest.mark.filterwarnings("ignore:allow_internal_format")
def test_internal_formats_can_be_forbidden(monkeypatch):
    assert torch.npu.config.allow_internal_format
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", False)
    x = torch.ones(2, 2, 2, 2).npu()
    for format in BLOCKED:
        assert get_npu_format(npu_format_cast(x, format)) not in BLOCKED
        assert (
            get_npu_format(torch_npu.empty_with_format(x.shape, acl_format=format)) not in BLOCKED
        )


def test_allow_hf32_takes_only_a_bool():
    with pytest.raises(TypeError, match="True or False"):
        torch.npu.aclnn.allow_hf32 = "no"


def test_aclnn_has_no_version():
    with pytest.warns(UserWarning, match="isn't implemented"):
        assert torch_npu.npu.aclnn.version() is None


def test_compile_mode_keeps_results():
    x = torch.randn(70, 70).npu()
    generic = x @ x
    assert torch.npu.is_jit_compile_false()
    torch.npu.set_compile_mode(jit_compile=True)
    try:
        assert not torch.npu.is_jit_compile_false()
        assert torch.equal(x @ x, generic)
    finally:
        torch.npu.set_compile_mode(jit_compile=False)


@pytest.mark.guest
def test_the_overflow_flag_is_sticky():
    torch.npu.clear_npu_overflow_flag()
    torch.full((4,), -torch.inf, device="npu").clone()
    assert not torch.npu.get_npu_overflow_flag()
    a = torch.Tensor([65535]).npu().half()
    assert torch.npu.get_npu_overflow_flag() and a.item() == torch.inf
    torch.ones(2, device="npu").add_(1)
    assert torch.npu.get_npu_overflow_flag()
    torch.npu.clear_npu_overflow_flag()
    assert not torch.npu.get_npu_overflow_flag()

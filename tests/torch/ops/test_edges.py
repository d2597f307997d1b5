# SPDX-License-Identifier: MIT
"""What op_db's samples leave out: mixed types, extreme values, errors and asynchrony."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, no_synchronization

TYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-20, 30.0, -30.0, torch.inf, -torch.inf, torch.nan]


def same(function, *inputs, **tolerances):
    actual = function(*(t.npu() for t in inputs))
    assert_same(actual, function(*(t.clone() for t in inputs)), equal_nan=True, **tolerances)


@pytest.mark.parametrize("op", [torch.add, torch.mul, torch.div, torch.lt, torch.maximum])
def test_types_are_promoted_as_on_the_cpu(op):
    a, b = torch.tensor([0, 1, 100, 127]), torch.tensor([3, 1, 99, 5])
    for first in TYPES:
        for second in TYPES:
            same(op, a.to(first), b.to(second))
            same(op, a.to(first), b[2].to(second))


def test_a_number_is_rounded_to_the_tensor_s_type_in_a_comparison():
    same(lambda x: x == 0.1, torch.tensor([0.1, 0.2], dtype=torch.float16))
    same(lambda x: x > 0.1, torch.tensor([0.1, 0.2], dtype=torch.bfloat16))


def test_a_half_is_scaled_by_a_number_that_it_cannot_hold():
    same(lambda x: x * 65536.0, torch.tensor([0.001], dtype=torch.float16))


def test_large_integers_stay_exact():
    x = torch.tensor([2**62 + 1, -(2**62) - 3])
    for function in (lambda t: t + 1, lambda t: t // 3, torch.sum, lambda t: t.cumsum(0)):
        same(function, x)


def test_an_index_is_not_rounded_to_the_values_type():
    x = torch.zeros(5000, dtype=torch.bfloat16)
    x[4097] = 1
    same(torch.argmax, x)
    same(torch.argmax, x.to(torch.int8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name",
    [
        "digamma",
        "entr",
        "erfcx",
        "erfinv",
        "expm1",
        "i0e",
        "i1e",
        "log_ndtr",
        "logit",
        "ndtri",
        "sinc",
        "spherical_bessel_j0",
    ],
)
def test_special_functions_over_their_range(name, dtype):
    x = torch.cat([torch.tensor(EXTREMES), torch.arange(-40, 40, 0.37), torch.rand(200)])
    tolerance = 2e-5 if dtype == torch.float32 else 1e-10
    same(getattr(torch.special, name), x.to(dtype), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma(order):
    same(lambda x: x.polygamma(order), torch.arange(-5.3, 30, 0.41).double(), rtol=1e-7, atol=0)


@pytest.mark.parametrize(
    "op", [torch.logaddexp, torch.xlogy, torch.fmax, torch.copysign, torch.pow]
)
def test_binary_operators_at_the_extremes(op):
    x = torch.tensor(EXTREMES)
    same(op, x[:, None], x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_nextafter_of_every_half(dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    for target in (torch.inf, -torch.inf):
        same(torch.nextafter, x, torch.full_like(x, target), rtol=0, atol=0)


def test_the_steps_of_sync_batch_norm_add_up_to_batch_norm():
    x, grad = torch.randn(6, 3, 5, requires_grad=True), torch.randn(6, 3, 5)
    norm = torch.nn.BatchNorm1d(3)
    torch.nn.init.normal_(norm.weight)
    weight, bias = norm.weight.detach().npu(), norm.bias.detach().npu()
    running = torch.zeros(3).npu(), torch.ones(3).npu()
    expected = norm(x)
    expected.backward(grad)

    whole, whole_grad, counts = x.detach().npu(), grad.npu(), torch.tensor([10, 20]).int().npu()
    stats = map(
        torch.stack,
        zip(*(torch.batch_norm_stats(p, 1e-5) for p in whole.split([2, 4])), strict=True),
    )
    stats = torch.batch_norm_gather_stats_with_counts(whole, *stats, *running, 0.1, 1e-5, counts)
    sums = torch.batch_norm_backward_reduce(whole_grad, whole, *stats, weight, True, True, True)
    dx = torch.batch_norm_backward_elemt(whole_grad, whole, *stats, weight, *sums[:2], counts)
    assert_same(torch.batch_norm_elemt(whole, weight, bias, *stats, 1e-5), expected.detach())
    assert_same(running[1], norm.running_var)
    assert_same(sums[2], norm.weight.grad)
    assert_same(dx, x.grad)


def test_fake_quantization():
    x, scale, zero = (
        torch.randn(3, 40),
        torch.tensor([0.1, 0.2, 0.05]),
        torch.tensor([3, 0, 8]).int(),
    )

    def with_gradient(function):
        def run(x, *others):
            y = function(x.requires_grad_(), *others)
            return torch.stack([y.detach(), *torch.autograd.grad(y.sum(), x)])

        return run

    per_tensor, per_channel = (
        torch.fake_quantize_per_tensor_affine,
        torch.fake_quantize_per_channel_affine,
    )
    same(with_gradient(lambda x: per_tensor(x, 0.1, 3, 0, 15)), x)
    same(with_gradient(lambda *args: per_tensor(*args, 0, 15)), x, scale[:1], zero[:1])
    same(with_gradient(lambda *args: per_channel(*args, 0, 0, 15)), x, scale, zero)


KEEP_LAYOUT = {
    "add": lambda x: x + 1,
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "cat": lambda x: torch.cat([x, x], 1),
    "dropout": F.dropout,
    "group_norm": lambda x: F.group_norm(x, 2),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2),
    "pad": lambda x: F.pad(x, [1] * 4, "reflect"),
}


@pytest.mark.parametrize("name", KEEP_LAYOUT)
def test_channels_last_is_kept(name):
    x = torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last)
    assert KEEP_LAYOUT[name](x.npu()).is_contiguous(memory_format=torch.channels_last)


ON_TWO_DEVICES = {
    "add": torch.add,
    "cat": lambda a, b: torch.cat([a, b]),
    "layer_norm": lambda a, b: F.layer_norm(a, [4], b),
    "index_select": lambda a, b: a.index_select(0, b.long()),
    "masked_fill": lambda a, b: a.masked_fill(b.bool(), 1),
    "out": lambda a, b: torch.neg(a, out=b),
    "equal": torch.equal,
}


@pytest.mark.parametrize("other", ["cpu", "npu:1"])
@pytest.mark.parametrize("name", ON_TWO_DEVICES)
def test_mixed_devices_are_refused(name, other):
    with pytest.raises(RuntimeError, match="device"):
        ON_TWO_DEVICES[name](torch.ones(4, device="npu:0"), torch.ones(4, device=other))


def test_an_operator_runs_on_its_tensors_device():
    x = torch.arange(6.0, device="npu:1")
    y = torch.cat([x.flip(0), x.softmax(0) * torch.tensor(2.0)]).sort().values
    assert y.device == x.device and torch.npu.current_device() == 0


def test_a_wrong_type_is_named():
    with pytest.raises(NotImplementedError, match=r"gelu.*Long"):
        F.gelu(torch.ones(2, dtype=torch.int64, device="npu"))
    with pytest.raises(RuntimeError, match="without overflow"):
        torch.ones(2, dtype=torch.float16, device="npu").fill_(-1e9)


@pytest.mark.filterwarnings("ignore:aten..flip")
def test_what_the_engines_cannot_do_falls_back_and_is_counted(allow_fallback):
    same(lambda t: t.flip(0), torch.randn([2] * 10))
    assert torch.npu.fallback_counts() == {"aten::flip": 1}


def test_nothing_waits_for_the_device():
    x, i = torch.rand(4, 6, device="npu", requires_grad=True), torch.tensor([1, 0, 3, 1]).npu()
    with no_synchronization():
        results = [
            F.cross_entropy(x, i, label_smoothing=0.1),
            F.binary_cross_entropy(x, x.detach()),
            F.embedding(i, x),
            F.dropout(x),
            F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
            x[i].index_add(0, i, x).gather(1, i[:, None]),
            x.masked_fill(x > 0.5, x[0, 0].detach()).where(x < 0.2, 1.0),
            x.topk(2).values + x.median(1, keepdim=True).values,
            x.cumsum(1).std(),
            x.repeat_interleave(i, 0, output_size=5),
            x.multinomial(3, replacement=True),
        ]
        sum(r.sum() for r in results).backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [2, 20])
def test_a_factor_of_zero_hides_a_nan_where_the_cpu_does(size, dtype):
    ones = torch.ones(size, size, dtype=dtype)
    for c, a, zero in (
        (ones, ones * torch.nan, {"alpha": 0}),
        (ones * torch.nan, ones, {"beta": 0}),
    ):
        same(lambda c, a, zero=zero: c.addmm(a, a, **zero), c, a)
        same(lambda c, a, zero=zero: c[0].addmv(a, a[0], **zero), c, a)
        same(lambda c, a, zero=zero: c.addbmm(a, a, **zero), c, a[None])
        same(lambda c, a, zero=zero: c.baddbmm(a, a, **zero), c, a[None])


def test_margin_losses_pass_over_a_class_that_is_ruled_out():
    x = torch.tensor([[0.5, -torch.inf, 0.25, torch.nan]])
    same(F.multilabel_margin_loss, x, torch.tensor([[0, -1, 0, 0]]))
    same(F.multi_margin_loss, x, torch.tensor([0]))


def test_fractional_pooling_names_the_last_nan():
    x = torch.tensor([torch.nan, 1, torch.nan, 2]).view(1, 1, 2, 2).repeat(1, 1, 2, 2)

    def pool(x, samples):
        return F.fractional_max_pool2d_with_indices(x, 2, (2, 2), _random_samples=samples)[1]

    same(pool, x, torch.rand(1, 1, 2))


def test_a_running_sum_starts_from_positive_zero():
    same(lambda x: x.cumsum(0).signbit(), torch.tensor([-0.0, -0.0, -1.0]))

# SPDX-License-Identifier: MIT
"""The temporary memory of every operator, on the samples of PyTorch's op_db and module_db.

The samples are tiny, so the bound's fixed part is left out here, and the bytes are counted exactly.
An operator that works in pieces needs that part, and a large case in peak_cases.py instead.
"""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from peak_cases import COMPARED, MEASURED
from peak_memory import FIXED, Meter, with_backward
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten

TYPES = [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
SCALARS = 128  # bytes, for an operator's few counters and flags

IN_PIECES = """
upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d
upsample_linear1d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward
upsample_trilinear3d_backward grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward
grid_sampler_3d_backward fractional_max_pool2d fractional_max_pool3d
histc histogram bincount median nanmedian kthvalue masked_scatter masked_scatter_
_histogramdd_from_bin_cts _histogramdd_from_bin_tensors _native_multi_head_attention
_pdist_forward _pdist_backward _fft_c2c _fft_c2r _fft_r2c
"""

UNSEEN = [
    # These compute nothing.
    *["_fused_sdp_choice", "_reshape_alias", "is_set_to", "record_stream", "set", "unfold"],
    *["view", "view_as_complex", "view_as_real", "_nested_view_from_buffer"],
    # These are measured as part of the operator that calls them, or by their functional form.
    *["_copy_from", "_copy_from_and_resize", "_cummax_helper", "_cummin_helper", "_logcumsumexp"],
    *["_embedding_bag_dense_backward", "_index_put_impl", "convolution_overrideable"],
    *["convolution_backward_overrideable", "adaptive_avg_pool2d", "adaptive_avg_pool3d"],
    *["adaptive_avg_pool3d_backward", "_cholesky_solve_helper"],
]


def place(value):
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value._replace(data=place(value.data))
    if isinstance(value, torch.Tensor):
        return value.detach().npu().requires_grad_(value.requires_grad)
    return "npu" if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value


def some(samples, count):
    """Spread over the list, which can have hundreds that differ only in their options."""
    samples = list(samples)
    return samples[:: -max(1, math.ceil(len(samples) / count))]


def operator_samples(dtype):
    for info in op_db:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        grad = dtype in info.supported_backward_dtypes("cpu")
        # sample_inputs() would inspect the whole stack for each sample.
        for sample in some(info.sample_inputs_func(info, "cpu", dtype, grad), 10):
            args = (sample.input, *sample.args)
            yield info, args, sample.kwargs
            if info.inplace_variant and not sample.broadcasts_input:
                yield torch.no_grad()(info.inplace_variant), args, sample.kwargs


def run_module(module, *args, **kwargs):
    parameters = dict(module.npu().named_parameters())
    call = functools.partial(torch.func.functional_call, module)
    return with_backward(call, parameters, args, kwargs)[:0]


def module_samples(dtype):
    for info, training in itertools.product(module_db, [True, False]):
        if not dtype.is_floating_point or not (training or info.train_and_eval_differ):
            continue
        samples = info.module_inputs_func(info, "cpu", dtype, training, training=training)
        for sample in some(samples, 3):
            made, given = sample.constructor_input, sample.forward_input
            if given is not None:
                module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
                run = torch.set_grad_enabled(training)(functools.partial(run_module, module))
                yield run, given.args, given.kwargs


def fused_step(kind, parameter):
    parameter.grad = torch.ones_like(parameter)
    kind([parameter], lr=0.1, fused=True).step()


def foreach_step(parameter):
    parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW([parameter], foreach=True).step()


def synchronized_batch_norm(x):
    counts, weight = x.new_full([1], 40).float(), torch.ones(8, device=x.device)
    stats = [t[None] for t in torch.batch_norm_stats(x, 1e-5)]
    torch.batch_norm_update_stats(x, None, None, 0.1)
    torch.batch_norm_gather_stats(x, *stats, None, None, 0.1, 1e-5, 40)
    stats = torch.batch_norm_gather_stats_with_counts(x, *stats, None, None, 0.1, 1e-5, counts)
    torch.batch_norm_elemt(x, weight, weight, *stats, 1e-5)
    sums = torch.batch_norm_backward_reduce(x, x, *stats, weight, True, True, True)
    torch.batch_norm_backward_elemt(x, x, *stats, weight, *sums[:2], counts.int())


def scaled_step(x):
    scale, flag = torch.ones(1, device=x.device), torch.zeros(1, device=x.device)
    torch._amp_foreach_non_finite_check_and_unscale_([x], flag, scale)
    torch._amp_update_scale_(scale, flag.int(), flag, 2, 0.5, 10)


def fake_quantization(x):
    scale, zero = torch.ones(8, device=x.device), torch.zeros(8, device=x.device).int()
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 0, 15),
        torch.fake_quantize_per_tensor_affine(x, scale[:1], zero[:1], 0, 15),
        torch.fake_quantize_per_channel_affine(x, scale, zero, 1, 0, 15),
    )


def scaled_products(x):
    a, one = x.detach().to(torch.float8_e4m3fn), torch.ones(1, device=x.device)
    recipe = F.ScalingType.TensorWise
    return torch._scaled_mm(a, a.T, one, one, None, one), F.scaled_mm(
        a, a.T, one, recipe, one, recipe
    )


def quantized_products(x):
    x, weight = x.detach().repeat(1, 16), torch.ones(16, 128, dtype=torch.uint8, device=x.device)
    packed = torch._convert_weight_to_int4pack(weight[:, :64], 4)
    torch._weight_int8pack_mm(x, weight.char(), x.new_ones(16))
    torch._weight_int4pack_mm(x, packed, 32, x.new_ones(4, 16, 2))


@torch.no_grad()
def encoder_layer(x):
    return torch.nn.TransformerEncoderLayer(8, 2, 256, batch_first=True).to(x).eval()(x[None])


# What the databases leave out. Each takes a matrix of 40 by 8.
OTHERS = [
    *(functools.partial(fused_step, kind) for kind in (torch.optim.SGD, torch.optim.Adagrad)),
    *(functools.partial(fused_step, kind) for kind in (torch.optim.Adam, torch.optim.AdamW)),
    foreach_step,
    synchronized_batch_norm,
    scaled_step,
    fake_quantization,
    encoder_layer,
    lambda x: torch._weight_norm(x, x[:, :1].contiguous()),
    lambda x: torch._addmm_activation(x, x, x[:8]),
    lambda x: torch._int_mm(x.char(), x[:8].char()),
    scaled_products,
    quantized_products,
    lambda x: torch._masked_softmax(x.detach(), x > 0.9, 1),
    lambda x: torch._assert_async(x[0, 0] >= 0),
    lambda x: torch.unique_consecutive(x.detach(), dim=0),
    lambda x: aten.unique_dim_consecutive(x.detach(), 0),
    lambda x: torch.range(0, 50, dtype=x.dtype, device=x.device),
    lambda x: aten.glu_jvp(x[:, :4], x, x, 1).detach(),
    lambda x: aten.glu_backward_jvp(x, x[:, :4], x, x[:, :4], x, 1).detach(),
    lambda x: x.detach().random_(5),
    lambda x: torch.histogramdd(x.detach()[:, :2], [3, 4]),
    lambda x: (x.int() << 1, x.int() >> 1, x.int().__ilshift__(1), x.int().__irshift__(1)),
    lambda x: F.embedding_bag(x[:, :3].long(), x.detach()),
]


def other_samples(dtype):
    for function in OTHERS if dtype.is_floating_point else []:
        yield function, [torch.rand(40, 8).to(dtype).requires_grad_()], {}


@functools.cache
def measure(dtype):
    """A sample that is refused, or that needs the CPU, counts for the calls that it got to make."""
    meter = Meter()
    samples = itertools.chain(operator_samples(dtype), module_samples(dtype), other_samples(dtype))
    for function, args, kwargs in samples:
        try:
            args, kwargs = tree_map(place, (args, kwargs), is_leaf=lambda x: hasattr(x, "data"))
            with meter:
                with_backward(function, *args, **kwargs)
            torch.npu.synchronize()
        except torch.AcceleratorError:
            torch.npu.reset_device()
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            pass
    return meter.calls


@functools.cache
def large_calls():
    with Meter() as meter:
        for make in (COMPARED | MEASURED).values():
            function, *inputs = make()
            with_backward(function, *map(place, inputs))
    return meter.calls


@pytest.fixture(autouse=True)
def _cheap_seeding(monkeypatch):
    """op_db seeds for each sample, and torch.manual_seed() takes milliseconds."""
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_samples_keep_the_bound(dtype):
    in_pieces = set(IN_PIECES.split())
    calls = measure(dtype)
    above = {
        call.operator: str(call)
        for call in calls
        if not call.fits(FIXED if call.operator in in_pieces else SCALARS)
    }
    assert len(calls) > 2000
    assert not above, "\n".join(above.values())


def test_each_operator_that_works_in_pieces_has_a_large_case():
    assert set(IN_PIECES.split()) <= {call.operator for call in large_calls()}


def test_every_operator_with_a_kernel_is_measured():
    calls = itertools.chain(large_calls(), *map(measure, TYPES))
    seen = {call.operator for call in calls} | set(UNSEEN)
    kernels = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    names = {name[6:].partition(".")[0] for name in kernels if name.startswith("aten::")}
    missing = {name.rstrip("_") for name in names} - {name.rstrip("_") for name in seen}
    assert not missing, " ".join(sorted(missing))

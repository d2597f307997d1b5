# SPDX-License-Identifier: MIT
"""Calls that are large enough to be cut into pieces. Each case gives a function and its inputs."""

import functools

import torch
import torch.nn.functional as F

M = 1 << 20
aten = torch.ops.aten


def leaf(*shape, dtype=torch.float32):
    return torch.rand(shape).to(dtype).requires_grad_()


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)


def bags(mode, dtype=torch.float32, weighted=False, **options):
    def function(weight, indices, offsets, factors=None):
        return F.embedding_bag(
            indices, weight, offsets, mode=mode, per_sample_weights=factors, **options
        )

    offsets = integers(0, 20_000, 100).sort().values
    offsets[0], offsets[-1] = 0, 20_000
    inputs = [leaf(300, 256, dtype=dtype), integers(0, 300, 20_000), offsets]
    return function, *inputs, *[leaf(20_000, dtype=dtype)] * weighted


def resize(mode, shape, size, dtype=torch.float32, **options):
    function = functools.partial(F.interpolate, size=size, mode=mode, **options)
    return function, leaf(*shape, dtype=dtype)


def grid(mode, image, points, dtype=torch.float32):
    function = functools.partial(F.grid_sample, mode=mode, align_corners=False)
    where = torch.rand(image[0], *points, len(points)) * 2.2 - 1.1
    return function, leaf(*image, dtype=dtype), where.to(dtype).requires_grad_()


def fractional(pool, shape, window, size):
    def function(x, samples):
        return pool(x, window, size, return_indices=True, _random_samples=samples)

    return function, leaf(*shape), torch.rand(shape[0], shape[1], len(shape) - 2)


def filtered(x):
    return torch.fft.irfft2(torch.fft.rfft2(x)[:, :99], x.shape)


def attention(need_weights):
    def function(x, w, b, mask):
        return torch._native_multi_head_attention(
            x, x, x, 16, 8, w, b, w[:16], b[:16], mask, need_weights, mask_type=1
        )[: 1 + need_weights]

    x, mask = torch.rand(2, 600, 16), torch.rand(2, 600) < 0.2
    return function, x, torch.randn(48, 16) / 4, torch.rand(48), mask


def renormed(weight, indices):
    return torch.embedding_renorm_(weight.clone(), indices, 5.0, 2.0)


def everything_unique(x):
    return x.unique(return_inverse=True, return_counts=True)


def runs(x):
    return x.unique_consecutive(return_counts=True)


def scattered(x, mask, source):
    return x.masked_scatter(mask, source), x.clone().masked_scatter_(~mask, source)


def grid_counts(x, edges):
    return torch.histogramdd(x, [4, 4], range=[0, 1, 0, 1]), torch.histogramdd(x, [edges, edges])


def corners(x):
    return [
        f(4000, 5000, k, device=x.device)
        for f, k in [(torch.tril_indices, -3990), (torch.triu_indices, 4990)]
    ]


def small(dtype, *shape):
    return integers(0, 2 if dtype == torch.bool else 100, *shape, dtype=torch.uint8).to(dtype)


U8, F16, F64 = torch.uint8, torch.float16, torch.float64

# These must also give the CPU's results and gradients.
COMPARED = {
    "sum_u8": lambda: (torch.sum, small(U8, 4 * M)),
    "sum_bool": lambda: (lambda x: x.sum(0), small(torch.bool, 4096, 1024)),
    "prod_i8": lambda: (lambda x: (x.prod(), x.prod(1)), small(torch.int8, 4096, 1024) | 1),
    "mean_u8": lambda: (lambda x: x.mean(1, dtype=F64), small(U8, 4096, 1024)),
    "count_nonzero": lambda: (torch.count_nonzero, small(U8, 4 * M)),
    "logsumexp_u8": lambda: (lambda x: x.logsumexp(1), small(U8, 4096, 1024)),
    "mvlgamma": lambda: (lambda x: x.mvlgamma(40), torch.rand(100_000) + 20),
    "dist": lambda: (torch.dist, torch.rand(2000, 1), torch.rand(2000)),
    "corner_indices": lambda: (corners, torch.ones(1)),
    "embedding_bag_sum": lambda: bags("sum"),
    "embedding_bag_weighted": lambda: bags("sum", weighted=True, include_last_offset=True),
    "embedding_bag_mean": lambda: bags("mean", padding_idx=7),
    "embedding_bag_max": lambda: bags("max", padding_idx=7),
    "embedding_renorm": lambda: (renormed, torch.rand(300, 256), integers(0, 200, 20_000)),
    "bicubic": lambda: resize("bicubic", (2, 3, 256, 320), (512, 400)),
    "bicubic_antialias": lambda: resize("bicubic", (1, 3, 600, 700), (50, 90), antialias=True),
    "bilinear_mixed": lambda: resize("bilinear", (1, 1, 2048, 2), (2, 2048)),
    "linear_one_line": lambda: resize("linear", (1, 1, M // 2), M),
    "trilinear": lambda: resize("trilinear", (1, 2, 40, 50, 60), (80, 70, 90)),
    "nearest_one_line": lambda: (lambda x: F.interpolate(x, 3 * M), small(U8, 1, 1, 768 << 10)),
    "reflection_one_line": lambda: (lambda x: F.pad(x, [5, -3], "reflect"), leaf(1, 1, M)),
    "grid_bicubic": lambda: grid("bicubic", (2, 3, 20, 30), (150, 160)),
    "grid_volume": lambda: grid("bilinear", (2, 3, 8, 9, 10), (20, 30, 40)),
    "fractional_pool2d": lambda: fractional(F.fractional_max_pool2d, (2, 2, 200, 210), 5, 150),
    "fractional_pool3d": lambda: fractional(F.fractional_max_pool3d, (1, 2, 40, 40, 40), 3, 30),
    "pdist": lambda: (F.pdist, leaf(1500, 3)),
    "median": lambda: (lambda x: (x.median(), x.nanmedian(0)), torch.randn(M // 2)),
    "median_rows": lambda: (lambda x: (x.median(0), x.kthvalue(9).values), small(U8, 500, 4000)),
    "mode_rows": lambda: (lambda x: x.mode(1).values, small(U8, 4000, 250)),
    "unique_i8": lambda: (everything_unique, small(torch.int8, M) - 50),
    "unique_f32": lambda: (everything_unique, small(torch.float32, 300, 500)),
    "unique_consecutive": lambda: (runs, small(U8, 1000).repeat_interleave(2000)),
    "isin": lambda: (torch.isin, small(U8, M), integers(50, 500, 100)),
    "bincount": lambda: (torch.bincount, small(U8, M)),
    "histc": lambda: (lambda x: x.histc(10, 0, 100), small(torch.float32, M)),
    "histogram": lambda: (lambda x: x.histogram(10, range=(0, 100)), small(torch.float32, M)),
    "histogramdd": lambda: (grid_counts, torch.rand(M // 4, 2), torch.linspace(0, 1, 5)),
    "masked_scatter": lambda: (
        scattered,
        small(U8, 2048, 1024),
        small(torch.bool, 1024),
        small(U8, 2 * M),
    ),
    "unfold": lambda: (lambda x: x.unfold(0, 8, 2) * 2, leaf(M // 2)),
    "fft": lambda: (filtered, leaf(4, M // 4)),
    "fft_prime": lambda: (lambda x: torch.fft.rfft(x, norm="ortho").real, torch.rand(262_147)),
    "masked_attention": lambda: attention(False),
    "attention_weights": lambda: attention(True),
}


def sparse_conversions(x):
    coo, csr = x.to_sparse(), x.to_sparse_csr()
    x.to_sparse_csc()
    x.to_sparse_bsr((2, 2))
    x.to_sparse_bsc((2, 2))
    torch._convert_indices_from_coo_to_csr(coo.indices()[0], len(x))
    torch._convert_indices_from_csr_to_coo(csr.crow_indices(), csr.col_indices())
    parts = csr.crow_indices(), csr.col_indices()
    torch._validate_compressed_sparse_indices(True, *parts, *x.shape, csr._nnz())


def nested_conversions(padded, lengths):
    mask = torch.arange(padded.size(1), device=padded.device) < lengths[:, None]
    torch._nested_tensor_from_mask_left_aligned(padded, mask)
    nested = torch._nested_tensor_from_mask(padded, mask)
    torch._nested_from_padded(padded, nested._nested_tensor_size())
    offsets = [F.pad(lengths.cumsum(0), (1, 0))]
    jagged = aten._padded_dense_to_jagged_forward(padded, offsets)
    aten._jagged_to_padded_dense_forward(jagged, offsets, [padded.size(1)])


def packed_attention(query, key, value, totals):
    arguments = (query, key, value, totals, totals, 1024, 1024, 0.0, True, False)
    with torch.no_grad():
        aten._flash_attention_forward_no_dropout_inplace(torch.empty_like(query), *arguments)
    return aten._flash_attention_forward(*arguments)[0]


# These are random, or are in a type whose rounding the sweep judges, or have tests of their own.
MEASURED = {
    "poisson": lambda: (torch.poisson, torch.rand(30_000) * 20),
    "gamma": lambda: (torch._standard_gamma, torch.rand(200_000).half()),
    "dirichlet": lambda: (torch._sample_dirichlet, torch.rand(50_000, 4).half()),
    "bernoulli": lambda: (torch.Tensor.bernoulli_, small(U8, 4 * M), torch.rand(1, dtype=F64)),
    "geometric": lambda: (lambda x: x.geometric_(0.5), small(U8, 4 * M)),
    "multinomial": lambda: (lambda x: x.multinomial(3, True), torch.rand(1024, 1024).half()),
    "randperm": lambda: (lambda x: torch.randperm(M // 4, device=x.device), torch.ones(1)),
    "embedding_bag_half": lambda: bags("sum", F16, weighted=True),
    "bicubic_half": lambda: resize("bicubic", (2, 3, 400, 400), (500, 500), F16),
    "grid_half": lambda: grid("bicubic", (1, 16, 20, 30), (120, 120), F16),
    "attention": lambda: (F.scaled_dot_product_attention, *(leaf(1, 2, 2048, 8) for _ in "qkv")),
    "packed_attention": lambda: (
        packed_attention,
        *(leaf(2048, 2, 8) for _ in "qkv"),
        torch.tensor([0, 1024, 2048], dtype=torch.int32),
    ),
    "sparse": lambda: (sparse_conversions, torch.rand(1024, 1024).round().half()),
    "nested": lambda: (nested_conversions, small(U8, 64, 16384, 2), integers(1, 16384, 64)),
}

# SPDX-License-Identifier: MIT
"""Calls of Ascend's fused operators, each beside the same thing in plain PyTorch."""

import dataclasses
import itertools
from collections.abc import Callable

import torch
from torch.nn import functional
from torch.utils import _pytree

import torch_npu


@dataclasses.dataclass
class Case:
    fused: Callable
    plain: Callable
    # Of a number of rows. A tuple stands for random floats of that shape.
    arguments: Callable

    def inputs(self, rows=6, dtype=torch.float32):
        return [
            torch.randn(each).to(dtype) if isinstance(each, tuple) else each
            for each in self.arguments(rows)
        ]


def on_npu(values):
    return _pytree.tree_map_only(torch.Tensor, lambda x: x.detach().npu(), values)


def choices(rows, k=2, experts=4):
    return torch.randint(experts, (rows, k), dtype=torch.int32)


def sizes(rows):
    return torch.tensor([rows // 3, 0, rows - rows // 3])


def rms_norm(x, gamma, epsilon=1e-6):
    rstd = (x.square().mean([*range(-gamma.dim(), 0)], keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd.detach()


def swiglu(x, dim=-1):
    gate, linear = x.tensor_split(2, dim)
    return gate * gate.sigmoid() * linear


def geglu(gate, linear, approximate):
    gelu = functional.gelu(gate, approximate=approximate)
    return gelu * linear, gelu.detach()


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def interleaved_rotary(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def cross_entropy(x, target, weight=None, **options):
    weight = None if weight is None else weight.to(x.dtype)
    loss = functional.cross_entropy(x, target, weight, **options)
    return loss.flatten(), x.detach().log_softmax(1), x.new_empty(0), x.new_empty(0)


def by_rows(x, weights, counts, biases=None):
    parts = zip(x.split(counts.tolist()), weights, strict=True)
    products = [part @ weight for part, weight in parts]
    return products if biases is None else [*map(torch.add, products, biases)]


def by_depth(x, weight, counts):
    parts = zip(x.split(counts.tolist(), 1), weight.split(counts.tolist()), strict=True)
    return torch.stack([a @ b for a, b in parts])


def permute(tokens, experts, count=None):
    flat = experts.flatten().tolist()
    order = sorted(range(len(flat)), key=flat.__getitem__)
    places = torch.tensor([order.index(i) for i in range(len(flat))], dtype=torch.int32)
    return tokens[[i // experts.size(1) for i in order[:count]]], places


def unpermute(rows, places, probs):
    padded = torch.cat([rows, rows.new_zeros(len(places), rows.size(1))])
    return torch.einsum("tkh,tk->th", padded[places].unflatten(0, probs.shape), probs)


def grouped(x, weights, counts, **options):
    options = {"split_item": 2, "group_type": 0, "group_list_type": 1} | options
    return torch_npu.npu_grouped_matmul(x, weights, group_list=counts, **options)[0]


def class_weights(x):
    return torch.arange(1, x.size(1) + 1, device=x.device) / 8


def ends(x):
    return [len(x) // 3, len(x) // 3, len(x)]


SMOOTHED = {"ignore_index": 1, "label_smoothing": 0.2}

CASES = {
    "rms_norm": Case(torch_npu.npu_rms_norm, rms_norm, lambda n: [(n, 3, 8), (8,)]),
    "rms_norm_2d": Case(torch_npu.npu_rms_norm, rms_norm, lambda n: [(n, 3, 8), (3, 8), 0.5]),
    "add_rms_norm": Case(
        torch_npu.npu_add_rms_norm,
        lambda a, b, gamma, epsilon: (*rms_norm(a + b, gamma, epsilon), a + b),
        lambda n: [(n, 8), (n, 8), (8,), 0.25],
    ),
    "swiglu": Case(torch_npu.npu_swiglu, swiglu, lambda n: [(n, 10)]),
    "swiglu_dim": Case(torch_npu.npu_swiglu, swiglu, lambda n: [(3, n, 5), -2]),
    "geglu": Case(
        torch_npu.npu_geglu, lambda x: geglu(x[:, 5:], x[:, :5], "tanh"), lambda n: [(n, 10)]
    ),
    "geglu_left": Case(
        lambda x: torch_npu.npu_geglu(x, dim=0, approximate=0, activate_left=True),
        lambda x: geglu(x[:2], x[2:], "none"),
        lambda n: [(4, n)],
    ),
    "fast_gelu": Case(
        lambda x: (torch_npu.npu_fast_gelu(x), torch_npu.fast_gelu(x)),
        lambda x: (x / (1 + (-1.702 * x).exp()),) * 2,
        lambda n: [(n, 5)],
    ),
    "gelu": Case(
        lambda x: torch_npu.npu_gelu(x, approximate="tanh"),
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda n: [(n, 5)],
    ),
    "rotary": Case(
        torch_npu.npu_rotary_mul, rotary, lambda n: [(2, 3, n, 8), (1, 1, n, 8), (2, 1, n, 8)]
    ),
    "rotary_interleave": Case(
        lambda *tensors: torch_npu.npu_rotary_mul(*tensors, rotary_mode="interleave"),
        interleaved_rotary,
        lambda n: [(n, 3, 8), (n, 1, 8), (n, 1, 8)],
    ),
    "rotary_matrix": Case(
        lambda x, cos, sin, matrix: torch_npu.npu_rotary_mul(x, cos, sin, rotate=matrix),
        lambda x, cos, sin, matrix: x * cos + x @ matrix * sin,
        lambda n: [(n, 3, 4), (n, 1, 4), (n, 1, 4), (4, 4)],
    ),
    **{
        f"cross_entropy_{reduction}": Case(
            lambda x, y, r=reduction: torch_npu.npu_cross_entropy_loss(x, y, reduction=r),
            lambda x, y, r=reduction: cross_entropy(x, y, reduction=r),
            lambda n: [(n, 5), torch.tensor([3, -100, 0, 1, 4, 4] * n, dtype=torch.long)[:n]],
        )
        for reduction in ("mean", "sum", "none")
    },
    "cross_entropy_smoothed": Case(
        lambda x, y: torch_npu.npu_cross_entropy_loss(x, y, class_weights(x), **SMOOTHED),
        lambda x, y: cross_entropy(x, y, class_weights(x), **SMOOTHED),
        lambda n: [(n, 5), torch.arange(n) % 5],
    ),
    "grouped_by_rows": Case(
        lambda x, w, counts: grouped([x], [w], counts),
        lambda x, w, counts: torch.cat(by_rows(x, w, counts)),
        lambda n: [(n, 4), (3, 4, 5), sizes(n)],
    ),
    "grouped_by_ends_with_bias": Case(
        lambda x, w, n, b: grouped(
            [x], [*w], n.cumsum(0), group_list_type=0, bias=[*b], act_type=5
        ),
        lambda x, w, counts, b: functional.silu(torch.cat(by_rows(x, w, counts, b))),
        lambda n: [(n, 4), (3, 4, 5), sizes(n), (3, 5)],
    ),
    "grouped_by_pairs": Case(
        lambda x, w, pairs: grouped([x], [w], pairs, group_list_type=2),
        lambda x, w, pairs: torch.cat(by_rows(x, w[pairs[:, 0]], pairs[:, 1])),
        lambda n: [(n, 4), (3, 4, 5), torch.tensor([[2, n // 2], [1, n // 2], [0, 0]])],
    ),
    "grouped_by_depth": Case(
        lambda x, w, counts: grouped([x], [w], counts, group_type=2, split_item=3),
        by_depth,
        lambda n: [(4, n), (n, 5), sizes(n)],
    ),
    "grouped_by_list": Case(
        lambda x, w, b: torch_npu.npu_grouped_matmul([x], [w], bias=[b], group_list=ends(x)),
        lambda x, w, b: by_rows(x, w, sizes(len(x)), b),
        lambda n: [(n, 4), (3, 4, 5), (3, 5)],
    ),
    "ungrouped": Case(
        lambda a, b, c, d: torch_npu.npu_grouped_matmul([a, b], [c, d], group_type=-1),
        lambda a, b, c, d: [*itertools.starmap(torch.matmul, [(a, c), (b, d)])],
        lambda n: [(n, 4), (2, 3, 7), (4, 5), (7, 2)],
    ),
    "permute": Case(torch_npu.npu_moe_token_permute, permute, lambda n: [(n, 5), choices(n, 3)]),
    "permute_dropping": Case(
        torch_npu.npu_moe_token_permute, permute, lambda n: [(n, 5), choices(n).long(), -3]
    ),
    "unpermute": Case(
        torch_npu.npu_moe_token_unpermute,
        unpermute,
        lambda n: [(2 * n, 5), torch.randperm(2 * n).int(), (n, 2)],
    ),
    "unpermute_dropped": Case(
        torch_npu.npu_moe_token_unpermute,
        unpermute,
        lambda n: [(n, 5), torch.randperm(2 * n), (n, 2)],
    ),
    "unpermute_unweighted": Case(
        torch_npu.npu_moe_token_unpermute,
        lambda rows, places: rows[places],
        lambda n: [(n, 5), torch.randperm(n)],
    ),
    "init_routing": Case(
        lambda x, experts: torch_npu.npu_moe_init_routing_v2(x, experts)[:2],
        permute,
        lambda n: [(n, 5), choices(n)],
    ),
}

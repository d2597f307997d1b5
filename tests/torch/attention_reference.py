# SPDX-License-Identifier: MIT
"""Attention written out on the CPU, and the comparison of its gradients with the device's."""

import torch
from support import assert_same

LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
}
CLOSE = {"atol": 3e-5, "rtol": 1e-4}


def inputs(batch=2, heads=4, groups=2, queries=3, keys=5, width=8, value_width=6):
    return (
        torch.randn(batch, heads, queries, width),
        torch.randn(batch, groups, keys, width),
        torch.randn(batch, groups, keys, value_width),
    )


def band(queries, keys, first=None, last=None):
    """True where first <= key - query <= last."""
    distance = torch.arange(keys) - torch.arange(queries)[:, None]
    return (distance >= (-queries if first is None else first)) & (
        distance <= (keys if last is None else last)
    )


def per_query_head(tensor, q):
    return tensor.repeat_interleave(q.size(-3) // tensor.size(-3), -3)


def scores(q, k, seen=None, bias=0, scale=0.5):
    result = scale * q @ per_query_head(k, q).mT + bias
    return result if seen is None else result.masked_fill(~seen, -torch.inf)


def weigh(scores, v):
    """A query that sees nothing gives zeros."""
    blind = scores.isneginf().all(-1, keepdim=True)
    return (scores.masked_fill(blind, 0).softmax(-1) * ~blind) @ per_query_head(v, scores)


def attend(q, k, v, *args, **kwargs):
    return weigh(scores(q, k, *args, **kwargs), v)


def attend_packed(q, k, v, queries, keys, seen, **kwargs):
    """For [T, N, D] tensors and lists of lengths. seen(number, queries, keys) gives a mask."""
    lengths = zip((q, k, v), (queries, keys, keys), strict=True)
    parts = [x[: sum(n)].transpose(0, 1).split(n, 1) for x, n in lengths]
    results = [
        attend(q, k, v, seen(i, q.size(1), k.size(1)), **kwargs).transpose(0, 1)
        for i, (q, k, v) in enumerate(zip(*parts, strict=True))
    ]
    return torch.cat([*results, q.new_zeros(len(q) - sum(queries), q.size(1), v.size(2))])


def assert_same_with_gradients(on_npu, on_cpu, tensors, **tolerances):
    ours = [each.detach().npu().requires_grad_() for each in tensors]
    theirs = [each.detach().requires_grad_() for each in tensors]
    actual, expected = on_npu(*ours), on_cpu(*theirs)
    grad = torch.randn_like(expected)
    pairs = zip(
        (actual, *torch.autograd.grad(actual, ours, grad.npu())),
        (expected, *torch.autograd.grad(expected, theirs, grad)),
        strict=True,
    )
    for got, wanted in pairs:
        assert_same(got, wanted, **CLOSE | tolerances)

# SPDX-License-Identifier: MIT
"""Flash attention, on contiguous tensors of [batch, head, position, feature]."""

import math

import torch
import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def rows_of(tensor, position, length, D: tl.constexpr):
    """The pointers of those positions in this program's head, and their mask."""
    row = tl.program_id(1) * length + position[:, None]
    return tensor + row * D + tl.arange(0, D)[None, :], position[:, None] < length


@triton.jit
def load_rows(tensor, position, length, D: tl.constexpr):
    pointers, inside = rows_of(tensor, position, length, D)
    return tl.load(pointers, inside, other=0.0)


@triton.jit
def store_rows(tensor, position, length, values):
    pointers, inside = rows_of(tensor, position, length, values.shape[1])
    tl.store(pointers, values, inside)


@triton.jit
def hide(scores, query, key, length, CAUSAL: tl.constexpr):
    seen = key[None, :] <= query[:, None] if CAUSAL else key[None, :] < length
    return tl.where(seen, scores, -float("inf"))


@triton.jit
def attend(state, queries, query, k, v, first, end, length, HIDE, CAUSAL, BN: tl.constexpr):
    total, peak, weight = state
    for start in range(first, end, BN):
        key = start + tl.arange(0, BN)
        scores = tl.dot(queries, load_rows(k, key, length, queries.shape[1]).T)
        if HIDE:
            scores = hide(scores, query, key, length, CAUSAL)
        higher = tl.maximum(peak, tl.max(scores, 1))
        powers, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = load_rows(v, key, length, queries.shape[1])
        total = tl.dot(powers.to(values.dtype), values, total * decay[:, None])
        peak, weight = higher, weight * decay + tl.sum(powers, 1)
    return total, peak, weight


@triton.jit
def attention_kernel(
    q,
    k,
    v,
    out,
    logs,
    length,
    scale,
    CAUSAL: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    top = tl.program_id(0) * BM
    query = top + tl.arange(0, BM)
    queries = (load_rows(q, query, length, D) * (scale * LOG2_E)).to(q.dtype.element_ty)
    state = (
        tl.zeros((BM, D), tl.float32),
        tl.full((BM,), -float("inf"), tl.float32),
        tl.zeros((BM,), tl.float32),
    )
    plain = (top if CAUSAL else length) // BN * BN
    end = min(top + BM, length) if CAUSAL else length
    state = attend(state, queries, query, k, v, 0, plain, length, False, CAUSAL, BN)
    total, peak, weight = attend(state, queries, query, k, v, plain, end, length, True, CAUSAL, BN)
    store_rows(out, query, length, total / weight[:, None])
    tl.store(logs + tl.program_id(1) * length + query, peak + tl.log2(weight), query < length)


@triton.jit
def attention_backward_kernel(
    inputs,
    out,
    d_out,
    logs,
    gradients,
    length,
    scale,
    CAUSAL: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """A program has a block of keys. All add to the queries' gradient, which starts at 0."""
    left = tl.program_id(0) * BN
    key = left + tl.arange(0, BN)
    keys, values = load_rows(inputs[1], key, length, D), load_rows(inputs[2], key, length, D)
    d_keys, d_values = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for top in range(left // BM * BM if CAUSAL else 0, length, BM):
        query = top + tl.arange(0, BM)
        queries = load_rows(inputs[0], query, length, D)
        gradient = load_rows(d_out, query, length, D)
        log = tl.load(logs + tl.program_id(1) * length + query, query < length, float("inf"))
        scores = hide(tl.dot(queries, keys.T) * (scale * LOG2_E), query, key, length, CAUSAL)
        weights = tl.exp2(scores - log[:, None])
        along = tl.sum(gradient.to(tl.float32) * load_rows(out, query, length, D), 1)
        d_scores = (weights * (tl.dot(gradient, values.T) - along[:, None]) * scale).to(keys.dtype)
        d_values += tl.dot(weights.to(keys.dtype).T, gradient)
        d_keys += tl.dot(d_scores.T, queries)
        pointers, inside = rows_of(gradients[0], query, length, D)
        tl.atomic_add(pointers, tl.dot(d_scores, keys), inside)
    store_rows(gradients[1], key, length, d_keys)
    store_rows(gradients[2], key, length, d_values)


def attend_forward(q, k, v, causal, kernel=attention_kernel, **blocks):
    batch, heads, length, features = q.shape
    out, logs = torch.empty_like(q), q.new_empty(q.shape[:-1], dtype=torch.float32)

    def grid(chosen):
        return triton.cdiv(length, chosen["BM"]), batch * heads

    kernel[grid](q, k, v, out, logs, length, features**-0.5, causal, features, **blocks)
    return out, logs


class Attention(torch.autograd.Function):
    BM, BN = 32, 16

    @staticmethod
    def forward(context, q, k, v, causal):
        out, logs = attend_forward(q, k, v, causal, BM=Attention.BM, BN=Attention.BN)
        context.save_for_backward(q, k, v, out, logs)
        context.causal = causal
        return out

    @staticmethod
    def backward(context, gradient):
        q, k, v, out, logs = context.saved_tensors
        batch, heads, length, features = q.shape
        dq = torch.zeros_like(q, dtype=torch.float32)
        dk, dv = torch.empty_like(k), torch.empty_like(v)
        attention_backward_kernel[triton.cdiv(length, Attention.BN), batch * heads](
            (q, k, v),
            out,
            gradient.contiguous(),
            logs,
            (dq, dk, dv),
            length,
            features**-0.5,
            context.causal,
            features,
            Attention.BM,
            Attention.BN,
        )
        return dq.to(q.dtype), dk, dv, None


attention = Attention.apply

# SPDX-License-Identifier: MIT
"""Times one of the tests' Triton kernels: triton_kernels.py NAME npu|interpreter|built-in.

The blocks have sizes that are usual on a GPU. "built-in" is PyTorch's CPU operator.
"""

import importlib
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_frame import median_seconds, serve


def kernels(name):
    """The peers' environments have no Triton."""
    sys.path.append(str(Path(__file__).parents[1] / "triton"))
    return importlib.import_module(f"tutorials.{name}")


def softmax():
    return lambda x: F.softmax(x, 1), lambda: kernels("rows").softmax, [(2048, 1024)]


def layernorm():
    def built_in(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    return built_in, lambda: kernels("rows").layer_norm, [(2048, 1024), 1024, 1024]


def matmul():
    def load():
        multiply = kernels("products").multiply
        return lambda a, b: multiply(a, b, BM=128, BN=256, BK=64)

    return torch.mm, load, [(1024, 1024)] * 2


def attention():
    def built_in(*inputs):
        return F.scaled_dot_product_attention(*inputs, is_causal=True)

    def load():
        attend = kernels("attention").attend_forward
        return lambda *inputs: attend(*inputs, True, BM=128, BN=64)[0]

    return built_in, load, [(1, 12, 1024, 64)] * 3


def once(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main():
    name, side = sys.argv[1:]
    built_in, load, shapes = {f.__name__: f for f in (softmax, layernorm, matmul, attention)}[
        name
    ]()
    operator = built_in if side == "built-in" else load()
    device = "npu" if side == "npu" else "cpu"
    inputs = [torch.randn(shape) for shape in shapes]
    placed = [tensor.to(device) for tensor in inputs]

    def step():
        return operator(*placed)

    expected = built_in(*(tensor.double() for tensor in inputs)).float()
    torch.testing.assert_close(step().cpu(), expected, atol=1e-5 * expected.abs().max(), rtol=0)
    # The interpreter takes seconds.
    measure = once if side == "interpreter" else lambda step: median_seconds(step, device)
    serve(name, "ms", lambda: 1e3 * measure(step))


if __name__ == "__main__":
    main()

# SPDX-License-Identifier: MIT
"""A program for a GPU, which knows nothing of the npu."""

import torch
import triton
from tutorials import pointwise, products

device = triton.runtime.driver.active.get_active_torch_device()
assert device == torch.device("cuda", 0) and device.type == "cuda", device

a, b = torch.randn(2, 40, 40, device="cuda")
configs = [triton.Config({"BM": size, "BN": size, "BK": 8}, num_stages=2) for size in (16, 32)]
tuned = triton.autotune(configs, key=["M"])(products.matmul_kernel)
torch.testing.assert_close(products.multiply(a, b, tuned), a @ b)

compiled = torch.compile(lambda x: pointwise.add(x, x.exp()), fullgraph=True)
torch.testing.assert_close(compiled(a), a + a.exp())
assert triton.testing.do_bench_cudagraph(lambda: pointwise.add(a, b), rep=1) > 0
print("done on", a.device)

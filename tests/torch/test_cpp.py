# SPDX-License-Identifier: MIT
"""The C++ API, built as its users build it."""

import re
import shutil
import sys
from pathlib import Path

import torch
from support import ROOT, assert_same, run

import torch_npu

# Kept between runs, since PyTorch's headers take a while to compile.
BUILD = ROOT / "build/tests/torch"


def test_a_standalone_program():
    source, build = ROOT / "tests/torch/cpp", BUILD / "standalone"
    prefixes = f"{torch.utils.cmake_prefix_path};{torch_npu.utils.cmake_prefix_path}"
    run(["cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefixes}"])
    run(["cmake", "--build", build])
    parts = re.findall(r"^    RUN\((\w+)\)", (source / "standalone.cpp").read_text(), re.M)
    assert run([build / "standalone"]).stdout.splitlines() == [f"ok {part}" for part in parts]
    assert parts and "python" not in re.sub(r"=>.*", "", run(["ldd", build / "standalone"]).stdout)


def test_the_package_carries_libnpu():
    assert Path(torch_npu.utils.include_path, "npu/npu.h").is_file()
    assert Path(torch_npu.utils.library_path, "libnpu.so").is_file()


def test_a_custom_operator():
    build = BUILD / "custom_op"
    shutil.copytree(ROOT / "libnpu/bindings/torch/examples/custom_op", build, dirs_exist_ok=True)
    run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=build)
    torch.ops.load_library(next(build.glob("custom_op*.so")))

    x, weight, bias = torch.randn(5, 3), torch.randn(4, 3), torch.randn(4)
    blocked = torch_npu.npu_format_cast(weight.npu(1), 29)
    actual = torch.ops.example.dense_relu(x.npu(1), blocked, bias.npu(1))
    assert_same(actual, (x @ weight.t() + bias).relu())
    filled = torch.ops.example.filled_like(torch.zeros(2, dtype=torch.int16, device="npu:1"), 1)
    assert filled.tolist() == [257, 257]

# SPDX-License-Identifier: MIT
"""What `import torch` does to a program: nothing, until that uses the npu."""

import importlib
import sys
import types
from pathlib import Path

import pytest
import torch
from support import run, run_python

from torch_npu import _patches
from torch_npu._patches.imports import when_imported


def test_pytorch_is_patched_only_at_the_first_need():
    script = Path(__file__).parent / "scripts/watch_patches.py"
    lines = run([sys.executable, script], TORCH_DEVICE_BACKEND_AUTOLOAD="0").stdout.splitlines()
    replaced = {step: set(names) for step, *names in map(str.split, lines)}
    # Registering a back end makes a new enumeration.
    enumeration = {f"torch.distributed.rpc.{at}BackendType" for at in ("", "backend_registry.")}
    optimizers = ("adadelta", "adagrad", "adam", "adamax", "nadam", "radam", "rmsprop", "sgd")
    assert replaced == {
        "import": enumeration,
        "cpu": set(),
        "npu": {
            "torch.Tensor.__dlpack__",
            "torch.Tensor.__dlpack_device__",
            "torch._TorchCompileInductorWrapper.__call__",
            "torch._C._conv_determine_backend_memory_format",
            "torch.distributed.rpc.options._to_device",
            "reducer:torch.storage.UntypedStorage",
            *(f"torch.optim.{name}._multi_tensor_{name}" for name in optimizers),
        },
        "blocked": {
            "torch.Tensor.new",
            "torch.Tensor.new_tensor",
            "torch.Tensor._reduce_ex_internal",
            "torch.Tensor.__deepcopy__",
            "torch.Tensor.__dlpack__",
            "torch.to_dlpack",
            "torch.utils.dlpack.to_dlpack",
            "reducer:torch.Tensor",
            "reducer:torch.nn.parameter.Parameter",
        },
    }


def test_a_patch_that_cannot_take_effect_raises():
    class Stubborn(types.ModuleType):
        def __setattr__(self, name, value):
            pass

    def caller():
        return torch.new_name()

    owner = types.ModuleType("owner")
    with pytest.raises(_patches.PatchError, match=r"owner\.old_name exists"):
        _patches.replace(owner, "old_name", str)
    owner.old_name = 1
    with pytest.raises(_patches.PatchError, match=r"caller\(\) uses owner\.old_name"):
        _patches.replace(owner, "old_name", str, used_by=caller)
    assert owner.old_name == 1
    with pytest.raises(_patches.PatchError, match="can be replaced"):
        _patches.replace(Stubborn("owner"), "__doc__", str)


def test_after_an_upgrade_of_pytorch_only_the_npu_fails(tmp_path):
    torch.save(torch.ones(2, device="npu"), tmp_path / "saved.pt")
    result = run_python(
        """
        import copy, sys, types, warnings

        # The same to the package as another PyTorch, without a second installation.
        sys.modules["torch_npu._built_for"] = types.SimpleNamespace(TORCH="2.1.0", PYTHON="")
        warnings.simplefilter("always", RuntimeWarning)
        import torch, torch_npu

        assert "libtorch_npu" not in open("/proc/self/maps").read()
        assert not (torch.npu.is_available() or torch.accelerator.is_available())
        assert torch.npu.device_count() == 0 and not hasattr(torch_npu, "npu_fusion_attention")

        torch.manual_seed(0)
        model = copy.deepcopy(torch.nn.Linear(2, 2))
        optimizer = torch.optim.AdamW(model.parameters())
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group(store=store, rank=0, world_size=1)
        for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(2, 2))):
            with torch.random.fork_rng(), torch.autocast("cpu"), torch.profiler.profile():
                y = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
            torch.compile(lambda y: y.sum(), backend="aot_eager")(y).backward()
            torch.distributed.all_reduce(model.bias.grad)
            optimizer.step()
        torch.distributed.destroy_process_group()
        assert not x.is_pinned() and not x.is_npu
        assert torch.load(sys.argv[1], map_location="cpu").tolist() == [1, 1]

        for use in (
            "torch.ones(1, device='npu')",
            "x.to('npu:0')",
            "x.npu()",
            "model.npu()",
            "torch.npu.synchronize()",
            "torch_npu.npu_format_cast(x, 2)",
            "from torch_npu.optim import NpuFusedAdam",
            "from torch_npu import npu_format_cast",
            "import torch.npu.amp",
        ):
            try:
                exec(use)
            except (RuntimeError, ImportError) as error:
                assert "built for PyTorch 2.1.0, but this is PyTorch 2." in str(error), (use, error)
            else:
                sys.exit(f"{use} worked")
        """,
        tmp_path / "saved.pt",
        GLOO_SOCKET_IFNAME="lo",
    )
    (warning,) = (line for line in result.stderr.splitlines() if "Warning: " in line)
    assert "The npu cannot be used" in warning and "built for PyTorch 2.1.0" in warning


def test_a_patch_waits_for_a_module_whose_import_is_forbidden(monkeypatch):
    calls = []
    monkeypatch.setitem(sys.modules, "colorsys", None)
    when_imported("colorsys", lambda: calls.append("colorsys"))
    assert not calls
    del sys.modules["colorsys"]
    importlib.import_module("colorsys")
    assert calls == ["colorsys"]

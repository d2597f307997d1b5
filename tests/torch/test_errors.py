# SPDX-License-Identifier: MIT
"""Mistakes, device faults and the CPU fallback."""

import pytest
import torch
from support import assert_same, run_python


@pytest.fixture
def recover():
    yield
    torch.npu.inject_fault("clear")
    torch.npu.reset_device()


@pytest.mark.parametrize("other", ["cpu", "npu:1"])
@pytest.mark.parametrize(
    "operation", [torch.add, torch.mm, torch.linalg.solve, lambda a, b: torch.cat([a, b])]
)
def test_mixed_devices_are_refused(operation, other, allow_fallback):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        operation(torch.eye(2, device="npu"), torch.eye(2, device=other))


def test_a_cpu_scalar_mixes_with_any_device():
    assert (torch.ones(2, device="npu:1") * torch.tensor(3)).tolist() == [3, 3]


@pytest.mark.guest
def test_a_bad_index_names_its_operator(recover):
    kept = torch.arange(4.0, device="npu")
    with pytest.raises(torch.AcceleratorError, match=r"(?s)index_select.*reset_device"):
        kept.index_select(0, torch.tensor([4], device="npu")).cpu()
    with pytest.raises(torch.AcceleratorError):
        (kept + 1).cpu()
    assert torch.ones(1, device="npu:1").item() == 1
    torch.npu.reset_device()
    assert (kept + 1).tolist() == [1, 2, 3, 4]


@pytest.mark.guest
def test_a_device_fault_names_its_operator(recover):
    x = torch.ones(100, device="npu")
    torch.npu.synchronize()
    torch.npu.inject_fault("memory-error")
    with pytest.raises(torch.AcceleratorError, match="aten::tanh"):
        x.tanh()
        torch.npu.synchronize()
    torch.npu.reset_device()
    assert x.sum().item() == 100


def test_an_unknown_fault_is_refused():
    with pytest.raises(ValueError, match="meteor"):
        torch.npu.inject_fault("meteor")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "create",
    [
        lambda: torch.quantize_per_tensor(torch.ones(2, device="npu"), 1.0, 0, torch.qint8),
        lambda: torch._empty_affine_quantized([2], dtype=torch.qint8, device="npu"),
        lambda: torch._cudnn_init_dropout_state(0.5, True, 1, dtype=torch.uint8, device="npu"),
    ],
)
def test_quantized_tensors_are_not_supported(create, allow_fallback):
    with pytest.raises(NotImplementedError, match="not supported on npu"):
        create()


def test_the_fallback_is_counted_and_warns_once():
    # In a process of its own, where no other test has used the warning up.
    program = """
        import torch, warnings

        warnings.simplefilter("always")
        x = torch.randn(3, 3)
        for _ in range(3):
            values = torch.linalg.eig(x.npu(1))[0]
            torch.testing.assert_close(values.cpu(), torch.linalg.eig(x)[0])
        assert values.device == torch.device("npu:1")
        assert torch.npu.fallback_counts() == {"aten::linalg_eig": 3}
    """
    assert run_python(program, NPU_FALLBACK="warn").stderr.count("aten::linalg_eig") == 1


@pytest.mark.parametrize(
    ("mode", "error", "text"),
    [("Error", NotImplementedError, "aten::linalg_eig"), ("never", ValueError, "warn or error")],
)
def test_the_fallback_can_be_forbidden(mode, error, text, monkeypatch):
    monkeypatch.setenv("NPU_FALLBACK", mode)
    with pytest.raises(error, match=text):
        torch.linalg.eig(torch.eye(2, device="npu"))


@pytest.mark.filterwarnings("ignore:aten", "ignore:The reduce argument")
def test_in_place_and_out_fallbacks_change_the_device_tensors(allow_fallback):
    expected = torch.randn(4, 4, dtype=torch.complex64)
    actual = expected.npu()
    for z in (expected, actual):
        index = torch.tensor([[1, 3], [1, 0]], device=z.device)
        z[:, ::2].scatter_(0, index, 2j, reduce="multiply")
    assert_same(actual, expected)

    out = torch.empty(0, dtype=torch.complex64, device="npu")
    assert torch.linalg.eigvals(actual.triu(), out=out) is out
    assert_same(out, torch.linalg.eigvals(expected.triu()))
    assert sum(torch.npu.fallback_counts().values()) == 2

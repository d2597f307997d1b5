# SPDX-License-Identifier: MIT
"""The sweep's comparison notices each kind of wrong result."""

from types import SimpleNamespace

import pytest
import torch
from sweep import compare, exceptions, runner
from sweep.entries import Run
from sweep.expected import ExpectedFailure

X = torch.linspace(1, 2, 50)

FAULTS = {
    "value": lambda y: y * 1.001,
    "one element": lambda y: y.index_fill(0, torch.tensor([7], device=y.device), 0),
    "nan": lambda y: y * torch.nan,
    "type": lambda y: y.double(),
    "shape": lambda y: y[None],
}


def faulty(operator, fault):
    return lambda place: fault(operator(place(X))) if place.device == "npu" else operator(place(X))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_noticed(name):
    compare.check(faulty(torch.exp, torch.clone), torch.float32, gaps=True)
    with pytest.raises(compare.Mismatch):
        compare.check(faulty(torch.exp, FAULTS[name]), torch.float32, gaps=True)


def test_a_wrong_distribution_is_noticed():
    compare.check(faulty(torch.randn_like, torch.clone), torch.float32, gaps=False)
    with pytest.raises(compare.Mismatch, match="distributions"):
        compare.check(faulty(torch.randn_like, lambda y: y * 1.5), torch.float32, gaps=False)


def test_the_sign_of_a_zero_is_noticed_where_it_counts():
    run = faulty(torch.zeros_like, torch.neg)
    compare.check(run, torch.float32, gaps=False)
    with pytest.raises(compare.WrongSign):
        compare.check(run, torch.float32, gaps=False, signs=True)


@pytest.mark.parametrize("fault", [torch.conj_physical, lambda z: z + 1e-3j, lambda z: z / 0])
def test_a_fault_in_a_complex_result_is_noticed(fault):
    compare.check(faulty(lambda x: x * (1 + 1j), torch.clone), torch.complex64, gaps=True)
    with pytest.raises(compare.Mismatch):
        compare.check(faulty(lambda x: x * (1 + 1j), fault), torch.complex64, gaps=True)


def test_a_transform_that_is_not_finite_hides_only_its_own_line():
    x = torch.tensor([[1.0, torch.inf, 3], [4, 5, 6]])
    spectra = torch.fft.fft(x)
    peak, compared = exceptions.by_lines("fft.fft", spectra, [x], {})
    assert compared[0].isnan().all() and peak[1] == 15
    torch.testing.assert_close(compared[1], spectra[1] / 1.15)


def refuse(place):
    raise ValueError("the CPU refuses this")


def judge(monkeypatch, *failures, **runs):
    monkeypatch.setenv("NPU_FALLBACK", "error")
    monkeypatch.setattr(runner, "FAILURES", failures)
    listed = [Run(label, function) for label, function in runs.items()]
    entry = SimpleNamespace(name="exp", supports=lambda _: True, runs=lambda _: listed)
    return runner.judge(entry, "f32", runner.Choice())


def test_a_run_that_the_cpu_refuses_is_counted(monkeypatch):
    verdict = judge(monkeypatch, good=faulty(torch.exp, torch.clone), bad=refuse)
    assert (verdict["status"], verdict["runs"], verdict["refused"]) == ("device", 1, 1)


def test_an_expected_failure_runs_and_excuses_nothing_else(monkeypatch):
    known = ExpectedFailure(["exp"], ["f32"], ["known"], "a reason")
    right, wrong = faulty(torch.exp, torch.clone), faulty(torch.exp, FAULTS["value"])
    raises = faulty(torch.exp, lambda y: y.view(7))
    assert judge(monkeypatch, known, known=wrong, other=right)["status"] == "expected"
    assert judge(monkeypatch, known, known=wrong, other=wrong)["status"] == "failed"
    assert judge(monkeypatch, known, known=raises)["status"] == "failed"
    assert judge(monkeypatch, known, known=right)["status"] == "device"

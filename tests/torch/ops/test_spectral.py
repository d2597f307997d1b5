# SPDX-License-Identifier: MIT
"""Eigenvalues, singular values and least squares."""

import pytest
import torch
from support import assert_same
from torch import linalg

CLOSE = {"atol": 1e-9, "rtol": 1e-9}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (4, 4), (5, 4), (4, 5), (7, 3), (3, 7)], ids=str)
def test_the_vectors_of_small_matrices_nearly_always_have_the_cpus_signs(shape, dtype):
    a = torch.randn(50, *shape, dtype=dtype)
    functions = [lambda x: linalg.svd(x).U, lambda x: linalg.svd(x, full_matrices=False).Vh]
    if shape[0] == shape[1]:
        functions += [lambda x: linalg.eigh(x, "L")[1], lambda x: linalg.eigh(x, "U")[1]]
    for function in functions:
        errors = (function(a.npu()).cpu() - function(a)).abs().amax((1, 2))
        assert (errors < 1e-9).sum() >= 45


def awkward(kind, count, order):
    a = torch.randn(count, order, order, dtype=torch.float64)
    grades = 10 ** (torch.rand(count, order, 1, dtype=torch.float64) * -100)
    return {
        "small integers": a.round() * (a.abs() > 1),
        "rank 1": a[..., :1] @ a[..., :1, :],
        "orthogonal": linalg.qr(a).Q,
        "graded": a * grades * grades.mT,
        "graded band": (a * grades).triu().tril(1),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["small integers", "rank 1", "orthogonal", "graded", "graded band"]
)
@pytest.mark.parametrize(("count", "order"), [(300, 4), (30, 11), (1, 70)])
def test_awkward_matrices_converge_and_multiply_out(kind, count, order):
    a = awkward(kind, count, order)
    a /= a.abs().amax((1, 2), keepdim=True).clamp_min(1e-300)
    identity = torch.eye(order).to(a).expand_as(a)
    close = {"atol": 1e-14 * order, "rtol": 0}

    u, values, vh = linalg.svd(a.npu())
    assert_same(values, linalg.svdvals(a), **close)
    assert_same(u * values.unsqueeze(1) @ vh, a, **close)
    assert_same(u.mT @ u, identity, **close)
    assert_same(vh @ vh.mT, identity, **close)

    values, z = linalg.eigh((a + a.mT).npu())
    assert_same(z * values.unsqueeze(1) @ z.mT, a + a.mT, **close)
    assert_same(z.mT @ z, identity, **close)


@pytest.mark.parametrize("function", [linalg.svd, linalg.svdvals, linalg.eigh, linalg.eigvalsh])
def test_a_nan_is_an_error_that_names_its_matrix(function):
    a = torch.rand(3, 5, 5)
    a[2, 3, 1] = torch.nan
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 2.*failed to converge"):
        function(a.npu())


@pytest.mark.parametrize("driver", [None, "gelsd", "GELSS"])
@pytest.mark.parametrize("shape", [(2, 9, 5), (5, 9), (4, 0), (0, 4)])
@pytest.mark.parametrize("rank", [2, 5])
def test_least_squares_of_any_rank_have_the_least_norm(driver, shape, rank):
    a = torch.randn(*shape[:-1], rank).double() @ torch.randn(rank, shape[-1]).double()
    for b in (torch.randn(*shape[:-1], 3).double(), torch.randn(shape[:-1]).double()):
        expected = linalg.lstsq(a, b, 1e-10, driver=driver)
        actual = linalg.lstsq(a.npu(), b.npu(), 1e-10, driver=driver)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, **CLOSE)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_gels_broadcasts_over_a_batch_of_many_dimensions(shape, allow_fallback):
    a = torch.randn(2, 1, 1, 1, 1, 1, 1, *shape).double()
    b = torch.randn(2, 1, 1, 1, 1, 1, 3, shape[0], 2).double()
    assert_same(linalg.lstsq(a.npu(), b.npu(), driver="gels").solution, linalg.pinv(a) @ b, **CLOSE)


def test_least_squares_refuse_an_unknown_driver_and_gels_a_deficient_rank():
    a = torch.tensor([[1.0, 0], [2, 0], [3, 0]], device="npu")
    with pytest.raises(RuntimeError, match="should be one of"):
        linalg.lstsq(a, a, driver="qr")
    with pytest.raises(linalg.LinAlgError, match=r"full rank \(error code: 2\)"):
        linalg.lstsq(a, a, driver="gels")

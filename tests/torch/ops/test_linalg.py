# SPDX-License-Identifier: MIT
"""What op_db's small, well-behaved matrices leave out of the factorisations and solvers."""

import pytest
import torch
from support import assert_same, no_synchronization
from torch import linalg
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")

CLOSE = {"atol": 1e-8, "rtol": 1e-7}


def definite(a):
    return a @ a.mH + torch.eye(a.shape[-1], dtype=a.dtype)


def triangular(a):
    return a / a.shape[-1] + torch.eye(a.shape[-1], dtype=a.dtype)


# A function, and how its arguments come from two random square matrices.
CASES = {
    "solve_triangular": (
        lambda a, b: [
            linalg.solve_triangular(turned, b, upper=upper, left=left)
            for turned in (a, a.mT, a.mH, a.conj())
            for upper in (False, True)
            for left in (False, True)
        ],
        lambda a, b: (triangular(a), b),
    ),
    "cholesky": (
        lambda a: (linalg.cholesky_ex(a), linalg.cholesky_ex(a, upper=True)),
        lambda a, _: [definite(a)],
    ),
    "cholesky_solve": (torch.cholesky_solve, lambda a, b: (b, linalg.cholesky(definite(a)))),
    "lu": (lambda a: (linalg.lu_factor_ex(a), linalg.lu(a[..., 3:, :])), lambda a, _: [a]),
    "solve": (
        lambda a, b: (
            linalg.solve_ex(a, b),
            linalg.solve_ex(a.mT, b, left=False),
            linalg.inv_ex(a),
        ),
        lambda a, b: (a, b),
    ),
    "slogdet": (linalg.slogdet, lambda a, _: [a]),
    "qr": (
        lambda a: (linalg.qr(a[..., 3:], "complete"), linalg.qr(a[..., 3:, :]), torch.geqrf(a)),
        lambda a, _: [a],
    ),
    "ormqr": (
        lambda *x: (torch.ormqr(*x, transpose=True), torch.ormqr(*x, left=False)),
        lambda a, b: (*torch.geqrf(a), b),
    ),
    "ldl_factor": (lambda a: linalg.ldl_factor_ex(a, hermitian=True), lambda a, _: [a + a.mH]),
    "ldl_solve": (linalg.ldl_solve, lambda a, b: (*linalg.ldl_factor(a + a.mT), b)),
}


def assert_all_same(actual, expected):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert_same(ours, theirs, **CLOSE)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 150, 150), torch.float64),
        ((40, 40), torch.complex128),
        ((2, 1, 1, 2, 1, 2, 4, 4), torch.float64),
    ],
    ids=["blocked", "complex", "deep batch"],
)
def test_results_are_lapacks_and_nothing_waits(name, shape, dtype):
    function, make = CASES[name]
    arguments = make(*torch.randn(2, *shape, dtype=dtype))
    moved = [argument.npu() for argument in arguments]
    with no_synchronization():
        actual = function(*moved)
    assert_all_same(actual, function(*arguments))


@pytest.mark.parametrize(
    "function",
    [
        linalg.cholesky,
        linalg.inv,
        linalg.lu_factor,
        torch.cholesky_inverse,
        lambda a: linalg.solve(a, a),
    ],
)
def test_a_matrix_that_cannot_be_factorised_gets_the_cpus_error(function):
    a = torch.eye(20).repeat(3, 1, 1)
    a[1, 17, 17] = 0
    with pytest.raises(RuntimeError, match=r"Batch element 1") as theirs:
        function(a)
    with pytest.raises(type(theirs.value)) as ours:
        function(a.npu())
    assert str(ours.value).partition("\n")[0] == str(theirs.value).partition("\n")[0]


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.lu_factor, linalg.qr, linalg.det])
def test_half_types_are_refused_as_on_the_cpu(function):
    for device in ("cpu", "npu"):
        with pytest.raises(RuntimeError, match="Half"):
            function(torch.eye(2, device=device).half())


def test_lu_without_pivoting_keeps_the_rows_in_place():
    lu, pivots = linalg.lu_factor(torch.tensor([[1.0, 2], [3, 4]]).npu(), pivot=False)
    assert (lu.tolist(), pivots.tolist()) == ([[1, 2], [3, -2]], [1, 2])


@pytest.mark.guest
def test_a_graph_replays_a_solve_on_other_matrices():
    a, b = torch.eye(40, device="npu").double(), torch.randn(40, 3).double()
    right, graph = b.npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        x = linalg.solve_ex(a, right).result
    for _ in range(2):
        other = torch.randn(40, 40).double()
        a.copy_(other)
        graph.replay()
        assert_same(x, linalg.solve(other, b), **CLOSE)


def test_each_exponential_of_a_batch_is_squared_as_often_as_it_needs():
    a = torch.randn(5, 6, 6, dtype=torch.float64)
    a = (a - a.mT) * torch.tensor([0, 1e-3, 1, 30, 1000]).view(-1, 1, 1)
    assert_same(linalg.matrix_exp(a.npu()), linalg.matrix_exp(a), **CLOSE)
    with torch.autocast("npu"):
        single = linalg.matrix_exp(a[:4].float().npu())
    assert_same(single, linalg.matrix_exp(a[:4]).float(), atol=1e-4, rtol=0)

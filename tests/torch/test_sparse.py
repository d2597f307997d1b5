# SPDX-License-Identifier: MIT
"""Sparse tensors give the CPU's values and gradients, and stay on the device unless they say so."""

import copy
import io
import random

import pytest
import torch
from layouts import assert_equal, compare
from support import no_synchronization
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse", "ignore:.*runs on the CPU")

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
each_layout = pytest.mark.parametrize("layout", [COO, CSR, CSC], ids=str)

UNARY = """abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf
    isnan isneginf isposinf log1p neg rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh
    trunc"""


def holey(*shape, dtype=torch.float32):
    return (torch.rand(shape) * (torch.rand(shape) < 0.4)).to(dtype)


def repeating(*shape, count=12, sparse_dim=None):
    """A COO tensor whose indices are out of order, and come more than once."""
    split = len(shape) if sparse_dim is None else sparse_dim
    indices = torch.stack([torch.randint(size, (count,)) for size in shape[:split]])
    return torch.sparse_coo_tensor(indices, torch.randn(count, *shape[split:]), shape)


def members(tensor):
    if tensor.layout == COO:
        return tensor.indices(), tensor.values()
    if tensor.layout in (CSR, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def test_creation():
    def create(like):
        on = {"device": like.device, "check_invariants": True}
        return (
            torch.sparse_coo_tensor([[0, 2, 0]], [1.0, 2.0, 3.0], **on),
            torch.sparse_csr_tensor([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3), **on),
            torch.sparse_csc_tensor([0, 2, 3], [0, 2, 1], [1.0, 2, 3], **on),
            torch.zeros(2, 3, layout=COO, device=like.device),
            torch.zeros(2, 3, layout=CSR, device=like.device),
            torch.zeros_like(like.to_sparse()),
        )

    compare(create, holey(3, 3))


@pytest.mark.parametrize(
    ("rows", "columns"),
    [([1, 2, 3], [0, 1, 2]), ([0, 2, 2], [0, 1, 2]), ([0, 4, 3], [0, 1, 2])]
    + [([0, 2, 3], columns) for columns in ([0, 3, 1], [-1, 0, 1], [1, 1, 0], [2, 0, 1])],
)
def test_bad_compressed_indices_are_refused(rows, columns):
    with pytest.raises(RuntimeError, match="is not satisfied"):
        torch.sparse_csr_tensor(
            rows, columns, [1.0] * 3, (2, 3), device="npu", check_invariants=True
        )


@each_layout
def test_moving_printing_and_saving(layout):
    host = holey(4, 5).to_sparse(layout=layout)
    tensor = host.npu()
    assert_equal(members(tensor), members(host))
    assert_equal(tensor.half(), host.half())
    assert_equal(copy.deepcopy(tensor), host)
    assert_equal(host.pin_memory().to("npu", non_blocking=True), host)
    assert not tensor.is_pinned()
    assert "device='npu:0'" in repr(tensor) and f"nnz={host._nnz()}" in repr(tensor)

    file = io.BytesIO()
    torch.save(tensor, file)
    assert_equal(torch.load(io.BytesIO(file.getvalue())), host)
    torch.testing.assert_close(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), host)


@pytest.mark.parametrize("target", [COO, CSR, CSC], ids=str)
@each_layout
def test_conversions(layout, target):
    def convert(dense):
        sparse = dense.to_sparse(layout=layout).to_sparse(layout=target)
        return members(sparse.coalesce() if target == COO else sparse)

    for dense in (holey(4, 6), torch.zeros(3, 2), holey(3, 3) > 0, torch.zeros(0, 2)):
        compare(convert, dense)
    compare(lambda x: x.to_sparse(layout=layout).to_dense(), holey(4, 6), gradients=True)


def test_batches_blocks_and_dense_dimensions():
    batch = holey(4, 6).expand(2, 3, 4, 6) * torch.rand(2, 3, 1, 1)
    compare(lambda x: members(x.to_sparse_csr()), batch)
    compare(lambda x: x.to_sparse_csc().to_sparse(), batch)
    compare(lambda x: x.to_sparse_csr()[1], batch)
    compare(lambda x: (x.to_sparse_bsr(2), x.to_sparse_bsc(2).to_sparse()), holey(4, 6))
    compare(lambda x: (x.to_sparse(1), x.to_sparse_csr(dense_dim=1)), holey(4, 3, 2))
    compare(lambda x: x.to_sparse(), torch.tensor(2.0))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32, torch.bool], ids=str)
@pytest.mark.parametrize("sparse_dim", [1, 3])
def test_coalesce(sparse_dim, dtype):
    tensor = (repeating(3, 2, 2, sparse_dim=sparse_dim) * 4).trunc()
    uncoalesced = torch.sparse_coo_tensor(
        tensor._indices().repeat(1, 2), torch.cat([tensor._values()] * 2).to(dtype), tensor.shape
    )
    compare(lambda x: (x, members(x.coalesce())), uncoalesced)


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_unary_operators(layout):
    tensor = holey(4, 5).to_sparse(layout=layout)
    for name in UNARY.split():
        compare(getattr(torch, name), tensor)
        if hasattr(tensor, f"{name}_"):
            compare(getattr(torch.Tensor, f"{name}_"), tensor)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, d: (a + b, a.sub(b, alpha=2), a.add_(b), a + torch.zeros_like(a)),
        lambda a, b, d: (d + a, d.double().sub(a, alpha=3), d.t().add_(b.t(), alpha=-0.5)),
        lambda a, b, d: (a * 2, a / 4, a * b, a * d, d[0] * a, a.pow(2), a.nan_to_num()),
        lambda a, b, d: (d.sparse_mask(a), a.sparse_mask(b), a.sparse_mask(b.zero_())),
        lambda a, b, d: (
            a.coalesce()._sparse_mask_projection(b),
            a._sparse_mask_projection(b, True),
        ),
        lambda a, b, d: (a.sum(), a.sum(0), torch.sparse.sum(a, 1), a.norm(), a.bool().any()),
        lambda a, b, d: (torch.cat([a, b], 1), torch.stack([a, b]), a[1], a.narrow_copy(0, 1, 2)),
        lambda a, b, d: (a.permute(1, 0), torch._sparse_broadcast_to(a, (2, 3, 4))),
        lambda a, b, d: (torch.linalg.vector_norm(a), a.coalesce().floor_divide(0.5)),
    ],
)
def test_coo_arithmetic(function):
    compare(function, repeating(3, 4), repeating(3, 4), torch.randn(3, 4))


def test_csr_arithmetic():
    def function(a, b, dense):
        return a + b, dense.add(a, alpha=2), a + dense, a * b, a * 2, dense.sparse_mask(a), a.sum()

    a, b = holey(4, 5).to_sparse_csr(), holey(4, 5).to_sparse_csr()
    compare(function, a, b, torch.randn(4, 5))
    compare(lambda a, b: members(a.add_(b, alpha=2)), a, b)


def test_sums_of_block_matrices_and_of_batches(allow_fallback):
    a, b = holey(4, 6), holey(4, 6)
    total = a.npu().to_sparse_bsr((2, 3)) + b.npu().to_sparse_bsr((2, 3))
    assert_equal(members(total), members((a + b).to_sparse_bsr((2, 3))))
    batch = a.expand(2, 4, 6).npu().to_sparse_csr()
    assert_equal(batch.to_dense() + batch, 2 * a.expand(2, 4, 6))
    with pytest.raises(NotImplementedError, match="two batches"):
        batch + batch


@pytest.mark.parametrize(
    "function",
    [
        lambda s, d, v, bias: torch.sparse.mm(s, d),
        lambda s, d, v, bias: torch.sparse.addmm(bias, s, d, beta=0.5, alpha=2),
        lambda s, d, v, bias: torch.addmm(bias, s, d),
        lambda s, d, v, bias: s @ d,
        lambda s, d, v, bias: torch.mv(s, v),
        lambda s, d, v, bias: bias.t() @ s,
    ],
)
@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_products_and_their_gradients(layout, function):
    def with_all_inputs(*inputs):
        return function(*inputs), *(each * 2 for each in inputs[1:])

    sparse = repeating(4, 5) if layout == COO else holey(4, 5).to_sparse_csr()
    dense = torch.randn(5, 3), torch.randn(5), torch.randn(4, 3)
    compare(with_all_inputs, sparse, *dense, gradients=True)


@pytest.mark.guest
def test_other_products():
    compare(torch.sparse.mm, repeating(4, 5), repeating(5, 3), gradients=True)
    compare(torch.bmm, repeating(2, 4, 5), torch.randn(2, 5, 3))
    csr, dense = holey(4, 5).to_sparse_csr(), (torch.randn(4, 3), torch.randn(3, 5))
    compare(lambda a, b: a @ b, csr, holey(5, 3).to_sparse_csr())
    compare(lambda a, v, y: torch.addmv(y, a, v, beta=2), csr, torch.randn(5), torch.randn(4))
    compare(
        lambda *x: torch.sparse.sampled_addmm(*x, beta=0.5, alpha=2), csr, *dense, gradients=True
    )


@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin"])
def test_products_with_other_reductions(reduction):
    matrix = holey(6, 5)
    matrix[2] = 0
    for csr in (matrix.to_sparse_csr(), torch.zeros(6, 5).to_sparse_csr()):
        dense = torch.randint(-2, 3, (5, 4)).float()
        compare(lambda a, b: torch.sparse.mm(a, b, reduction), csr, dense, gradients=True)


def test_products_equal_the_dense_ones_for_any_shape():
    chooser = random.Random(0)
    for _ in range(30):
        m, k, n = (chooser.choice([0, 1, 2, 7]) for _ in range(3))
        dtype = chooser.choice([torch.float16, torch.float64, torch.int64])
        a, b = (holey(m, k) * 4).trunc(), (holey(k, n) * 4).trunc()
        left, right = a.to(dtype).npu(), b.to(dtype).npu()
        sparse = left.to_sparse(layout=chooser.choice([COO, CSR, CSC]))
        assert_equal(sparse @ right, (a @ b).to(dtype))
        assert_equal((left.to_sparse() @ right.to_sparse()).to_dense(), (a @ b).to(dtype))


def test_a_product_in_pieces_does_not_wait_for_the_device():
    a, b = holey(64, 64), torch.randn(64, 512)
    sparse, dense = a.to_sparse_csr().npu(), b.npu()
    with no_synchronization():
        product = sparse @ dense
    assert_equal(product, a @ b)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: s @ torch.ones(4, 2, device="npu"), "cannot be multiplied"),
        (lambda s: s @ torch.ones(3, 2, device="npu").double(), "dtype|type"),
        (lambda s: s @ torch.ones(3, 2), "same device"),
        (lambda s: s.cpu() @ torch.ones(3, 2, device="npu"), "same device"),
        (lambda s: torch.ones(3, 3).add_(s), "same device"),
        (lambda s: torch.ones(3, 2, device="npu") + s, "same size"),
        (lambda s: s.cumsum(0), "not supported on npu"),
    ],
)
@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_mistakes_are_named(layout, function, message):
    with pytest.raises(RuntimeError, match=message):
        function(torch.eye(3).to_sparse(layout=layout).npu())


@pytest.mark.parametrize(
    ("function", "operator", "gradients"),
    [
        (lambda x: torch.sparse.softmax(x, 1), "_sparse_softmax", True),
        (lambda x: torch.sparse.sum(x, 1), "_sparse_sum_backward", True),
        (lambda x: x.index_select(0, torch.tensor([2, 0], device=x.device)), "index_select", False),
        (lambda x: torch.smm(x, x.to_dense()), "sspaddmm", False),
        (lambda x: x.to_sparse_bsr(2), "_to_sparse_bsr", False),
        (lambda x: x.to_sparse_csr().sum(1, keepdim=True), "_sparse_csr_sum", False),
        (lambda x: x.mul_(x.sum().to_sparse()), "mul", False),
    ],
)
def test_the_rest_falls_back_and_is_counted(function, operator, gradients, allow_fallback):
    compare(function, holey(4, 4).to_sparse(), gradients=gradients)
    assert torch.npu.fallback_counts()[f"aten::{operator}"] == 1


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda p: torch.optim.SparseAdam(p, lr=0.1),
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
        lambda p: torch.optim.Adagrad(p, lr=0.1),
    ],
    ids=["SparseAdam", "SGD", "Adagrad"],
)
@pytest.mark.parametrize(
    "make_table",
    [
        lambda: nn.Embedding(10, 4, sparse=True),
        lambda: nn.Embedding(10, 4, padding_idx=2, sparse=True),
        lambda: nn.EmbeddingBag(10, 4, mode="sum", sparse=True),
        lambda: nn.EmbeddingBag(10, 4, mode="mean", padding_idx=2, sparse=True),
    ],
    ids=["table", "padded", "sums", "means"],
)
def test_training_an_embedding(make_table, make_optimizer):
    original = make_table()

    def train(batches):
        table = copy.deepcopy(original).to(batches.device)
        optimizer = make_optimizer(table.parameters())
        for batch in batches:
            optimizer.zero_grad()
            for half in batch:
                table(half).square().sum().backward()
            optimizer.step()
        return table.weight.detach(), table.weight.grad

    compare(train, torch.randint(10, (3, 2, 2, 3)), atol=1e-4, rtol=1e-4)


def test_weighted_bags_and_the_gradient_scaler():
    def step(weight, indices, offsets, factors):
        table = nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
        optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler(weight.device.type)
        scaler.scale(table(indices, offsets, factors).square().sum()).backward()
        scaler.step(optimizer)
        return table.weight.detach()

    bags = torch.tensor([1, 4, 1, 0, 5]), torch.tensor([0, 2, 2]), torch.randn(5)
    compare(step, torch.randn(6, 3), *bags)

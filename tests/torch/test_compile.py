# SPDX-License-Identifier: MIT
"""torch.compile: what is fused, and that the results are eager's."""

import copy
import unittest

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_counts, check, compile_directly, fresh_compiler, randn  # noqa: F401
from support import no_synchronization, run_python
from torch import nn


@pytest.mark.guest
def test_a_training_loop_is_fused_and_replayed():
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).npu()
    x, labels = randn(6, 8), torch.randint(4, (6,), device="npu")

    def train(model, wrap):
        loss_of = wrap(lambda: F.cross_entropy(model(x), labels))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(4):
            optimizer.zero_grad()
            loss_of().backward()
            optimizer.step()
        return list(model.parameters())

    expected = train(copy.deepcopy(model), lambda function: function)
    torch.testing.assert_close(train(model, torch.compile), expected)
    assert_counts(graphs=2, folded_matmuls=1, plans=2, captures=2, replays=6)
    assert torch.npu.compile_counts()["programs"] >= 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_chain_is_one_program_that_rounds_as_eager_does(dtype):
    def chain(x, y):
        z = (x * y + 3).abs() - y * 7
        return torch.where(z > x, z * z, -x), z != 2

    x, y = (randn(*shape).mul(20).to(dtype) for shape in [(5, 33), (33,)])
    check(chain, x, y, exact=True)
    assert_counts(programs=2)  # y * 7 is computed once, and not for each row


def test_reductions_join_the_steps_around_them():
    def block(x, residual, weight):
        total = x + residual
        return total, F.layer_norm(total, [24], weight).softmax(-1), total.amax(-1).exp()

    check(block, randn(3, 5, 24), randn(3, 5, 24), randn(24))
    assert_counts(programs=1)


def test_rows_follow_their_tensor_through_views():
    def centre(x):
        y = x.permute(2, 0, 1).exp()
        return y - y.sum((0, 2)).unsqueeze(1), y.argmax(1)

    check(centre, randn(4, 4, 4))
    assert_counts(programs=2)


def test_a_square_is_not_confused_with_its_transpose():
    def mix(x):
        y = x.sin()
        return y + y.t(), y - y.sum(1), y * y.sum(0, keepdim=True).t()

    check(mix, randn(6, 6))


def test_a_chain_beyond_the_devices_limits_is_split():
    def long(xs):
        total = xs[0]
        for i, x in enumerate(xs):
            total = total * (1 + i / 64) + x
        for _ in range(8):
            total = total - total.mean(1, keepdim=True) * 0.5
        return total

    check(long, [randn(2, 7) for _ in range(26)])
    assert 2 <= torch.npu.compile_counts()["programs"] <= 4


def test_bias_scale_and_activation_fold_into_products():
    def layers(x, w, bias):
        h = F.gelu(F.linear(x, w, bias), approximate="tanh")
        h = torch.sigmoid(h @ w + bias)
        h = x + h @ w
        return (h @ h.mT / 4).tanh(), F.silu(x[0] @ w + x[1, :, :1])

    check(layers, randn(2, 5, 8), randn(8, 8), randn(8))
    assert_counts(folded_matmuls=5, programs=0)


def test_a_product_that_is_needed_twice_keeps_its_value():
    def twice(x, w):
        product = x @ w
        return product.relu(), product

    check(twice, randn(3, 4), randn(4, 5))
    assert_counts(folded_matmuls=0, programs=1)


@pytest.mark.parametrize(
    ("options", "programs"), [({}, 0), ({"padding_idx": 2}, 0), ({"scale_grad_by_freq": True}, 1)]
)
def test_a_tied_embedding_adds_its_rows_to_the_products_gradient(options, programs):
    def tied(table, tokens):
        return F.linear(F.embedding(tokens, table, **options), table)

    tokens = torch.tensor([[5, 2, 0], [5, 5, 2]], device="npu")
    check(tied, randn(7, 4, requires_grad=True), tokens, compiled=compile_directly(tied))
    assert_counts(programs=programs, replays=4)


@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "sum", "ignore_index": 2}, {"reduction": "none"}, {"label_smoothing": 0.1}],
    ids=str,
)
def test_cross_entropy_has_eagers_gradient(options):
    def loss(x, labels):
        return F.cross_entropy(x, labels, **options)

    labels = torch.tensor([4, options.get("ignore_index", -100), 0, 2], device="npu")
    check(loss, randn(4, 5, requires_grad=True), labels, compiled=compile_directly(loss))
    assert_counts(replays=4)


@pytest.mark.parametrize(
    ("diagonal", "shares_keys", "grad"),
    [(0, False, True), (0, False, False), (1, False, True), (0, True, True)],
)
def test_a_causal_mask_and_repeated_heads_become_options(diagonal, shares_keys, grad):
    weight = randn(8, 8) / 3

    def attend(q, k, v):
        k, v = k @ weight, v @ weight
        k, v = (x[:, :, None].expand(2, 2, 3, 7, 8).reshape(2, 6, 7, 8) for x in (k, v))
        mask = torch.arange(5, device="npu")[:, None] + diagonal >= torch.arange(7, device="npu")
        out = F.scaled_dot_product_attention(q, k, v, mask)
        return (out, k) if shares_keys else out

    shapes = [(2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)]
    check(attend, *(randn(*shape, requires_grad=grad) for shape in shapes))
    assert bool(torch.npu.compile_counts()["programs"]) == bool(diagonal or shares_keys)


def test_keys_that_were_repeated_may_change_before_the_backward_pass():
    def attend(q, k, v):
        repeated = [x[:, :, None].expand(1, 2, 2, 16, 8).reshape(1, 4, 16, 8) for x in (k, v)]
        out = F.scaled_dot_product_attention(q, *repeated)
        k.mul_(2)
        return out

    q, k, v = randn(1, 4, 16, 8, requires_grad=True), randn(1, 2, 16, 8), randn(1, 2, 16, 8)
    grads = []
    for function in attend, torch.compile(attend):
        values = v.clone()
        loss = function(q, k.clone(), values).square().sum()
        values.zero_()
        grads += torch.autograd.grad(loss, q)
    torch.testing.assert_close(*grads)


def test_a_transformer_layer_trains_with_eagers_dropout():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.25, "gelu", batch_first=True).npu()
    check(layer, randn(2, 6, 16, requires_grad=True))
    assert_counts(replays=4)


def test_a_convolutional_block_trains_and_updates_its_statistics():
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    block.npu().to(memory_format=torch.channels_last)
    images = randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
    check(block, images)
    check(block.eval(), images)
    assert_counts(graphs=4, replays=8)


def test_autocast():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 3), nn.Softmax(1)).npu()

    def forward(x):
        with torch.autocast("npu", torch.bfloat16):
            return model(x)

    check(forward, randn(4, 8, requires_grad=True))
    with torch.autocast("npu", torch.float16), torch.no_grad():
        check(model, randn(4, 8))


def test_shapes_change_without_more_compiling():
    def function(x, weight):
        scores = (x @ weight).relu().flatten(0, 1) / x.shape[1]
        return (scores + torch.arange(scores.shape[0], device=x.device)[:, None]).softmax(0)

    compiled, weight = torch.compile(function, dynamic=True), randn(4, 7, requires_grad=True)
    for batch, length in [(2, 3), (5, 9), (2, 3), (3, 11)]:
        check(function, randn(batch, length, 4), weight, compiled=compiled)
    assert_counts(graphs=2)


def test_numbers_that_change_are_not_replayed_from_before():
    def scale(x, factor, count, host):
        return x * factor + count - host

    compiled, x = torch.compile(scale), randn(4)
    for i in range(3):
        check(scale, x, i + 0.5, i + 2, torch.tensor(i * 3.0), compiled=compiled)
    check(scale, x, 2.5, 4, torch.tensor(-1.0), compiled=compiled)
    assert_counts(replays=8)


def test_graph_breaks():
    def broken(x):
        y = x.sin() * 2
        if y.sum().item() > 1e6:
            return y
        return y[y > 0].exp().sum()

    check(broken, randn(9, requires_grad=True))
    assert torch.npu.compile_counts()["graphs"] >= 4


def test_inputs_are_changed_in_place():
    def update(a, b, c, square, cache, slots):
        before = b * 1
        a.mul_(2).add_(b)
        b[1:].zero_()
        c.copy_(c.flip(0) + before)
        square.copy_(square.t() * 2)
        cache.index_copy_(0, slots, a[:2])
        return a, before

    slots = torch.tensor([4, 1], device="npu")
    check(update, randn(3), randn(3), randn(3), randn(70, 70), randn(6), slots, exact=True)


def test_inputs_can_swap_their_values():
    def swap(a, b):
        old = a + 1
        a.copy_(b * 2)
        b.copy_(old)

    check(swap, randn(5), randn(5), exact=True)


def test_an_update_in_place_needs_no_memory():
    x, y = randn(1 << 16), randn(1 << 16)
    expected, version = x * 0.5 + y, x._version
    torch.npu.reset_peak_memory_stats()
    torch.compile(lambda: x.mul_(0.5).add_(y))()
    assert torch.npu.max_memory_allocated() == torch.npu.memory_allocated()
    assert torch.equal(x, expected) and x._version > version


def test_a_compiled_optimizer_step_is_a_program_for_each_parameter():
    ours, theirs = ([nn.Parameter(torch.ones(5, n, device="npu")) for n in (2, 3)] for _ in "ab")
    optimizer, reference = (torch.optim.AdamW(each, 0.1) for each in (ours, theirs))
    step = torch.compile(optimizer.step)
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = other.grad = torch.randn_like(mine)
        step()
        reference.step()
    torch.testing.assert_close(ours, theirs)
    # PyTorch 2.16 moves the step counters to the device, where each takes a program of its own.
    assert_counts(programs=2 + sum(state["step"].is_npu for state in optimizer.state.values()))


def test_outputs_alias_what_they_do_in_eager():
    def views(x):
        y = x * 2
        return x[1:], y, y.t()[1], y

    compiled, x = torch.compile(views), randn(3, 4)
    for _ in range(4):
        tail, y, column, same = compiled(x)
        tail.add_(1)
        column.zero_()
        assert tail.data_ptr() == x[1:].data_ptr() and same is y
        assert not y[:, 1].any() and y[:, 0].all()
    assert_counts(replays=3)


def test_slices_of_one_tensor_share_a_plan_unless_its_storage_is_read():
    def first_cleared(x):
        return x.slice_scatter(torch.zeros(1, device="npu"), 0, 0, 1)

    data = randn(5, 4)
    for function, plans in (lambda x: x.cumsum(0) + 1, 1), (first_cleared, 5):
        torch.npu.reset_compile_counts()
        compiled = torch.compile(function)
        for row in [*data, *data.flip(0), *(data * 2)]:
            assert torch.equal(compiled(row), function(row))
        assert_counts(plans=plans, replays=15 - plans)


def test_replays_move_every_kind_of_packet():
    def function(x, rows):
        image = F.pad(x[None, None], (1, 2, 2, 1), "reflect")
        values, order = x.sort(1)
        found = torch.searchsorted(values, x).float() + x.cummax(0).indices
        pooled = F.max_pool2d(F.conv_transpose2d(image, x[None, None, :3, :3], stride=2), 2)
        return pooled, found, x[rows, order[0, :2]], torch.cat([x, x.flip(1)]), x.topk(2).values

    check(function, randn(4, 6, requires_grad=True), torch.tensor([3, 0], device="npu"))
    assert_counts(replays=4)


def test_kept_outputs_and_pending_backward_passes_survive_later_calls():
    def function(x):
        return (x @ x).sin().cumsum(0) * x

    compiled, x = torch.compile(function), randn(4, 4, requires_grad=True)
    check(function, x, compiled=compiled)
    inputs = [randn(4, 4, requires_grad=True) for _ in range(4)]
    kept, expected = ([call(each) for each in inputs] for call in (compiled, function))
    grads = [torch.autograd.grad(sum(each).sum(), inputs) for each in (kept, expected)]
    torch.testing.assert_close(kept, expected)
    torch.testing.assert_close(*grads)
    assert_counts(replays=12)

    result = compiled(x)
    x.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_temporaries_share_memory():
    def steps(x):
        for _ in range(6):
            x = x.cumsum(0).flip(0)
        return x

    compiled, x = torch.compile(steps), randn(1 << 12)
    compiled(x), compiled(x)
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_stats()["allocation.all.allocated"]
    result = compiled(x)
    assert torch.npu.memory_stats()["allocation.all.allocated"] - before == 2
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() <= 2 * x.nbytes
    assert torch.equal(result, steps(x))


def test_random_numbers_are_eagers_in_replays_and_checkpoints():
    def noisy(x):
        kept = torch.utils.checkpoint.checkpoint(
            lambda y: F.dropout(y.sin(), 0.5).exp(), x, use_reentrant=False
        )
        return kept + torch.randn_like(x) - 2 * torch.randn_like(x) + torch.rand(8, device="npu")

    check(noisy, randn(8, requires_grad=True))
    assert_counts(replays=4)


def test_work_goes_to_the_current_stream_of_the_tensors_device():
    compiled = torch.compile(lambda x: (x + 1).cumsum(0) * 2)
    x, side = torch.zeros(4, device="npu:1"), torch.npu.Stream(1)
    compiled(x)
    torch.npu.synchronize(1)
    with torch.npu.stream(side), torch.npu.device(0):
        results = []
        for value in range(5):
            with torch.npu.device(1):
                torch.npu._sleep(10_000_000)
            with no_synchronization():
                result = compiled(x.fill_(value))
            results.append(result[-1].item())
            del result
    assert results == [8, 16, 24, 32, 40]
    assert_counts(replays=4)


def test_a_stream_context_holds_inside_a_graph():
    side, x = torch.npu.Stream(), torch.zeros(4, device="npu")

    @torch.compile(fullgraph=True)
    def on_side(x):
        with torch.npu.stream(side):
            return x * 2 + 1

    side.wait_stream(torch.npu.current_stream())
    on_side(x)
    torch.npu.synchronize()
    with torch.npu.stream(side):
        torch.npu._sleep(50_000_000)
        x.fill_(3)
    result = on_side(x)
    side.synchronize()
    assert result.tolist() == [7] * 4
    assert torch.npu.current_stream() == torch.npu.default_stream()


def test_a_compiled_function_can_be_captured():
    compiled, x = torch.compile(lambda x: (x * 2).cumsum(0) + 1), randn(5)
    for _ in range(3):
        compiled(x)
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        result = compiled(x)
    x.fill_(1)
    graph.replay()
    assert result.tolist() == [3, 5, 7, 9, 11]


def test_each_fallback_is_counted(allow_fallback):
    compiled = torch.compile(lambda x: torch.linalg.eigvals(x * 8).real[0] + 1)
    x = torch.eye(3, device="npu")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        results = [compiled(x).item() for _ in range(4)]
    assert results == [9] * 4
    assert sum(torch.npu.fallback_counts().values()) == 4
    assert_counts(replays=0)


def test_a_graph_may_use_the_cpu_too():
    check(lambda x, host: ((x * 2).cpu() + host, x + host.npu()), randn(3), torch.randn(3))
    assert_counts(replays=0)


def test_blocked_formats():
    import torch_npu

    compiled = torch.compile(lambda x: x.mul_(2) + 1)
    plain = randn(20, 20)
    blocked = torch_npu.npu_format_cast(plain, 29)
    for _ in range(3):
        assert torch.equal(compiled(blocked), compiled(plain))


@pytest.mark.parametrize("backend", ["inductor", "npu"])
def test_modes_and_options(backend):
    def function(x):
        return (x @ x).relu()

    x = randn(3, 3)
    check(function, x, compiled=torch.compile(function, backend=backend, mode="reduce-overhead"))
    assert_counts(folded_matmuls=1, captures=1)
    torch.npu.reset_compile_counts()
    options = {"epilogue_fusion": False, "triton.cudagraphs": False, "max_autotune": True}
    check(function, x, compiled=torch.compile(function, backend=backend, options=options))
    assert_counts(graphs=1, folded_matmuls=0, replays=0)
    with pytest.raises(RuntimeError, match="Unexpected optimization option speed"):
        torch.compile(function, backend=backend, options={"speed": 11})(x)


def test_cpu_graphs_go_to_inductor(monkeypatch):
    seen = []

    def compile_fx(module, inputs, config_patches, **_):
        seen.append(config_patches["max_autotune"])
        return module

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    assert torch.compile(lambda x: x + 1, mode="max-autotune")(torch.ones(1)).item() == 2
    assert seen == [True]
    assert_counts(graphs=0)


@pytest.mark.full
def test_inductor_compiles_cpu_graphs_after_the_migration_import(tmp_path):
    source = """
        from torch_npu.contrib import transfer_to_npu
        import torch
        from torch._inductor import metrics

        compiled = torch.compile(lambda x: x.to(x.device).sin() + x.is_cuda)
        for x in torch.ones(3), torch.ones(3, device="cuda"):
            torch.testing.assert_close(compiled(x), x.sin() + x.is_cuda)
        assert metrics.generated_kernel_count == torch.npu.compile_counts()["programs"] == 1
    """
    run_python(source, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))


def test_the_log_shows_each_graph():
    with unittest.TestCase().assertLogs("torch_npu.compile", "DEBUG") as logs:
        torch.compile(lambda x: (x.exp() + 1).sort().values)(randn(3))
    (text,) = logs.output
    assert "fused_exp_add(" in text and "sort(" in text


def test_importing_the_package_leaves_dynamo_alone():
    run_python("import sys, torch_npu; assert 'torch._dynamo' not in sys.modules")

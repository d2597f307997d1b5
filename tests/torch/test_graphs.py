# SPDX-License-Identifier: MIT
"""Capture and replay."""

import copy
import ctypes
import gc

import pytest
import torch
from support import STALL_NS, assert_same

from torch_npu import _C


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.GELU(), torch.nn.Linear(9, 2))


@pytest.mark.guest
def test_a_replay_reads_and_writes_the_same_memory():
    x, graph = torch.zeros(4, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        assert torch.npu.is_current_stream_capturing()
        y = (x.add_(1) * 2).cumsum(0)
    assert not torch.npu.is_current_stream_capturing() and x.tolist() == [0] * 4

    torch.npu.empty_cache()
    bystanders = [torch.full((4,), -1.0, device="npu") for _ in range(8)]
    graph.replay()
    graph.replay()
    assert y.tolist() == [4, 8, 12, 16]
    assert torch.stack(bystanders).max().item() == -1


@pytest.mark.guest
def test_replays_draw_the_numbers_that_eager_mode_would():
    def draw():
        return torch.rand(5, device="npu") + torch.randn(5, device="npu")

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        numbers = draw()
    torch.manual_seed(7)
    expected = [draw().tolist() for _ in range(3)]
    torch.manual_seed(7)
    for values in expected[:2]:
        graph.replay()
        assert numbers.tolist() == values
    assert draw().tolist() == expected[2]


def test_a_whole_training_step():
    reference = small_model()
    model = copy.deepcopy(reference).npu()
    static = torch.zeros(5, 6, device="npu")

    def step(network, batch):
        network.zero_grad()
        network(batch).square().mean().backward()
        torch.optim.SGD(network.parameters(), lr=0.1).step()

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        step(model, static)
    for batch in torch.randn(4, 5, 6):
        static.copy_(batch)
        graph.replay()
        step(reference, batch)
    assert_same(model[0].weight, reference[0].weight)


def test_graphed_callables_match_eager_mode():
    references = (small_model(), torch.nn.Linear(2, 3))
    samples = ((torch.zeros(5, 6).npu(),), (torch.zeros(5, 2).npu().requires_grad_(),))
    graphed = torch.npu.make_graphed_callables(
        tuple(copy.deepcopy(module).npu() for module in references), samples
    )
    for batch in torch.randn(3, 5, 6):
        for (first, second), x in ((references, batch), (graphed, batch.npu())):
            second(first(x)).square().sum().backward()
    assert_same(graphed[0][0].weight.grad, references[0][0].weight.grad)
    assert graphed[1].eval()(torch.ones(7, 2).npu()).shape == (7, 3)


def test_graphs_can_share_a_pool():
    def reserved_by(pool):
        torch.npu.empty_cache()
        before, graphs = torch.npu.memory_reserved(), [torch.npu.NPUGraph() for _ in range(3)]
        for graph in graphs:
            with torch.npu.graph(graph, pool):
                torch.ones(2**23, device="npu")
        return torch.npu.memory_reserved() - before

    assert 0 < 3 * reserved_by(torch.npu.graph_pool_handle()) == reserved_by(None)
    assert reserved_by(None) == reserved_by(None)


def test_torch_accelerator_graph(tmp_path):
    x, graph = torch.zeros(2, device="npu"), torch.accelerator.Graph()
    with torch.Stream(), graph:
        x.add_(3)
    graph.replay()
    assert x.tolist() == [3, 3]
    graph.debug_dump(str(tmp_path / "graph.dot"))
    assert "0 [label=" in (tmp_path / "graph.dot").read_text()


def test_a_failed_capture_leaves_everything_usable():
    x, graph = torch.ones(1, device="npu"), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="captur"), torch.npu.graph(graph):
        x.item()
    assert torch.npu.current_stream() == torch.npu.default_stream()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()

    with torch.npu.graph(graph):
        x.add_(1)
    with pytest.raises(RuntimeError, match="already owns"), torch.npu.graph(graph):
        pass
    graph.replay()
    assert x.item() == 2


def capture_upload(x):
    """A graph that uploads 7 from pinned memory which no tensor holds any more."""
    graph = torch.npu.NPUGraph()
    with torch.npu.stream(torch.npu.Stream()):
        graph.capture_begin()
        x.copy_(torch.full((1,), 7.0, pin_memory=True), non_blocking=True)
        graph.capture_end()
    return graph


def test_pinned_memory_of_a_capture_lasts_until_the_last_replay_has_run():
    x = torch.zeros(1, device="npu")
    graph = capture_upload(x)
    others = [torch.full((1,), -1.0, pin_memory=True) for _ in range(50)]
    _C.delay(STALL_NS)
    graph.replay()
    del graph
    others += [torch.full((1,), -1.0, pin_memory=True) for _ in range(50)]
    assert x.item() == 7


def heap_bytes():
    class Info(ctypes.Structure):
        _fields_ = (
            ("before", ctypes.c_size_t * 7),
            ("used", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        )

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    torch.npu.synchronize()
    gc.collect()
    return mallinfo2().used


def capture_draw(x):
    graph = torch.npu.NPUGraph()
    with torch.npu.stream(torch.npu.Stream()):
        graph.capture_begin()
        x.add_(torch.rand_like(x))
        graph.capture_end()
    graph.replay()


@pytest.mark.parametrize(
    "cycle",
    [
        capture_draw,
        lambda x: capture_upload(x).replay(),
        lambda x: torch.npu.Event(enable_timing=True).record(torch.npu.Stream()),
        lambda x: torch.npu.Event(interprocess=True).ipc_handle(),
        lambda x: x.uniform_(generator=torch.Generator("npu")),
    ],
)
def test_what_is_made_and_dropped_leaves_nothing_behind(cycle):
    x, count, sizes = torch.zeros(1, device="npu"), 200, []
    for _ in range(2):
        for _ in range(count):
            cycle(x)
            torch.npu.synchronize()
        sizes.append((heap_bytes(), torch.npu.host_memory_stats()["num_host_alloc"]))
    assert sizes[1][0] - sizes[0][0] < 256 * count
    assert sizes[1][1] == sizes[0][1]


def test_hooks_run_in_order():
    graph, seen = torch.npu.NPUGraph(), []
    moments = ["capture_start", "capture_end", "post_instantiate", "replay_start", "replay_end"]
    for moment in moments:
        getattr(graph, f"register_{moment}_hook")(lambda _, moment=moment: seen.append(moment))
    graph.register_destroy_callback(lambda: seen.append("destroy"), synchronize_before_release=True)
    x = torch.zeros(1, device="npu")
    with torch.npu.graphs.register_graph_replay_end_hook(seen.append):
        with torch.npu.graph(graph):
            x += 1
        graph.replay()
    assert seen == [*moments[:4], graph, moments[4]]
    seen.clear()
    del graph
    assert seen == ["destroy"] and x.item() == 1

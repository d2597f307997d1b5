# SPDX-License-Identifier: MIT
"""Small PyTorch programs with a bug each. With `mended`, each is its own correct twin.

usage: torch_gallery.py NAME [mended]
"""

import _thread
import contextlib
import multiprocessing
import sys
import time
import typing

import torch
import torch.distributed as dist

import torch_npu


class Example(typing.NamedTuple):
    run: typing.Callable
    kind: str
    says: str  # a part of the report
    ranks: int


EXAMPLES = {}


def example(kind, says, ranks=1):
    def register(run):
        EXAMPLES[run.__name__] = Example(run, kind, says, ranks)
        return run

    return register


@example("race", "Stream.wait_stream()")
def a_side_stream_does_not_wait(mended):
    side = torch.npu.Stream()
    x = torch.ones(1024, device="npu")
    time.sleep(0.02)
    if mended:
        side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        return x * 2


@example("race", "Earlier write of 4096 bytes")
def a_prefetched_batch_is_used_at_once(mended):
    loader, batch = torch.npu.Stream(), torch.ones(1024).pin_memory()
    with torch.npu.stream(loader):
        x = batch.to("npu", non_blocking=True)
    if mended:
        torch.npu.current_stream().wait_stream(loader)
    return x.sum()


@example("race", "Earlier write of 4096 bytes")
def the_next_batch_is_pinned_meanwhile(mended):
    loader = torch.npu.Stream()
    with torch.npu.stream(loader):
        x = torch.ones(1024).pin_memory().to("npu", non_blocking=True)
        time.sleep(0.1)
        y = torch.ones(1024).pin_memory().to("npu", non_blocking=True)
    if mended:
        torch.npu.current_stream().wait_stream(loader)
    return x.sum(), x, y


@example("race", "by aten::fill_")
def streams_share_a_column(mended):
    side, matrix = torch.npu.Stream(), torch.zeros(64, 6, device="npu")
    side.wait_stream(torch.npu.current_stream())
    matrix[:, 0::2].fill_(1)
    with torch.npu.stream(side):
        matrix[:, 1 :: 2 if mended else 3].fill_(2)
    return matrix


@example("race", "AccumulateGrad")
def gradients_are_read_on_another_stream(mended):
    side, weight = torch.npu.Stream(), torch.ones(64, device="npu", requires_grad=True)
    weight.grad = torch.zeros_like(weight)
    side.wait_stream(torch.npu.current_stream())
    weight.sin().sum().backward()
    if mended:
        side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        return weight.grad.norm(), weight


@example("race", "It replays a graph")
def a_graphs_input_is_refilled_during_a_replay(mended):
    loader, graph, x = torch.npu.Stream(), torch.npu.NPUGraph(), torch.ones(64, device="npu")
    with torch.npu.graph(graph):
        y = x.exp().sum()
    graph.replay()
    if mended:
        loader.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(loader):
        x.fill_(2)
    return x, y, graph


@example("reuse", "call Tensor.record_stream()")
def a_tensor_dies_while_a_side_stream_reads_it(mended):
    side, x = torch.npu.Stream(), torch.ones(1024, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        y = x * 2
    if mended:
        x.record_stream(side)
    del x
    return y, torch.zeros(1024, device="npu")


def alias(tensor, size):
    """What an extension makes of a raw pointer: a tensor that does not keep its memory."""
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, size)
    return torch.empty(0, device="npu").set_(storage)


@example("use-after-free", "Its free:")
def a_raw_pointer_outlives_its_tensor(mended):
    total, x = torch.zeros(256, device="npu"), torch.ones(256, device="npu")
    borrowed = alias(x, x.nbytes)
    if not mended:
        del x
    return total.add_(borrowed)


@example("overrun", "512 bytes past the end")
def half_floats_are_taken_for_floats(mended):
    x = torch.ones(256, device="npu", dtype=torch.float32 if mended else torch.float16)
    return alias(x, 1024).sum()


@example("host-race", "by aten::sum on the host")
def a_download_is_summed_at_once(mended):
    result = torch.ones(1024, device="npu").to("cpu", non_blocking=True)
    if mended:
        torch.npu.current_stream().synchronize()
    return result.sum()


@example("host-race", "by aten::sum on the host")
def a_download_is_summed_after_an_upload(mended):
    result = torch.ones(1024, device="npu").to("cpu", non_blocking=True)
    x = torch.ones(4096).pin_memory().to("npu", non_blocking=True)
    time.sleep(0.1)
    torch.ones(4096).pin_memory()
    if mended:
        torch.npu.current_stream().synchronize()
    return result.sum(), x


@example("host-race", "the host reads pinned memory")
def a_download_goes_to_numpy(mended):
    # Making the array reads nothing.
    result = torch.ones(3, device="npu").to("cpu", non_blocking=True).numpy()
    if mended:
        torch.npu.synchronize()
    return result.tolist()


@example("host-race", "the host writes pinned memory")
def a_staging_buffer_is_refilled_too_early(mended):
    staging, x = torch.ones(2, 16).pin_memory(), torch.empty(16, device="npu")
    for step in range(2):
        slot = staging[step if mended else 0]
        slot.fill_(step)
        x.copy_(slot, non_blocking=True)
    return x, staging


@example("uninitialized", "torch.zeros()")
def an_accumulator_starts_empty(mended):
    total = (torch.zeros if mended else torch.empty)(64, device="npu")
    return total.add_(1)


@example("uninitialized", "the memory that was copied")
def padding_reaches_a_norm(mended):
    padded = torch.empty(8, 16, device="npu")
    padded[:, :15] = 1
    moved = padded.t().contiguous().half()
    return (moved[:15] if mended else moved).norm()


@example("race", "Work.wait()", ranks=2)
def a_collective_is_not_waited_for(mended):
    x = torch.ones(1024, device="npu")
    work = dist.all_reduce(x, async_op=True)
    if mended:
        work.wait()
    return x / 2


@example("deadlock", "in a circle", ranks=2)
def both_ranks_receive_first(mended):
    mine, theirs, peer = (
        torch.ones(4, device="npu"),
        torch.empty(4, device="npu"),
        1 - dist.get_rank(),
    )
    calls = [lambda: dist.recv(theirs, peer), lambda: dist.send(mine, peer)]
    for call in reversed(calls) if mended and peer else calls:
        call()
    try:
        torch.npu.synchronize()
    except RuntimeError as error:
        assert not mended, error
        assert "deadlock" in str(error)
    return mine + 1


def answer_after_a_request(mended, prepare):
    """Rank 0 waits for the answer to a request that only `prepare(request)` may get sent."""
    x, y, peer = torch.ones(4, device="npu"), torch.ones(4, device="npu"), 1 - dist.get_rank()
    side = torch.npu.Stream()

    def request():
        with torch.npu.stream(side):
            dist.send(y, peer)

    # Autograd's threads start, and the ranks connect.
    torch.ones(1, device="npu", requires_grad=True).sum().backward()
    for call in (dist.recv, dist.send) if peer else (dist.send, dist.recv):
        call(x, peer)
    torch.npu.synchronize()
    if not peer:
        dist.recv(y, peer)
        dist.send(y, peer)
    prepare(request)
    if peer:
        dist.recv(x, peer)
    try:
        torch.npu.synchronize()
    except RuntimeError as error:
        assert not mended, error
        assert "deadlock" in str(error)
    return x, y


@example("deadlock", "in a circle", ranks=2)
def no_thread_is_left_to_send(mended):
    def prepare(request):
        if mended and dist.get_rank() == 0:
            # The module threading does not know of this thread.
            _thread.start_new_thread(lambda: (time.sleep(1.5), request()), ())

    return answer_after_a_request(mended, prepare)


def run_here(name, mended):
    """Returns the findings. The result lives until the device is done with it."""
    torch.npu.synchronize()
    torch_npu.checker.clear()
    result = EXAMPLES[name].run(mended)
    # A device repeats its failure until it is given new work.
    is_broken = EXAMPLES[name].kind == "deadlock" and not mended
    with contextlib.suppress(dist.DistBackendError) if is_broken else contextlib.nullcontext():
        torch.npu.synchronize()
    del result
    return torch_npu.checker.findings()


def run_ranks(name, mended):
    """The same in two forked processes."""
    context = multiprocessing.get_context("fork")
    results, port = context.SimpleQueue(), context.SimpleQueue()

    def rank(number):
        try:
            torch.npu.set_device(number)
            store = dist.TCPStore(
                "127.0.0.1", port.get() if number else 0, 2, not number, wait_for_workers=False
            )
            port.put(store.port)
            device = torch.device("npu", number)
            dist.init_process_group(
                "hccl", store=store, rank=number, world_size=2, device_id=device
            )
            results.put(run_here(name, mended))
        except BaseException as error:
            results.put(error)

    ranks = [context.Process(target=rank, args=(number,)) for number in range(2)]
    for process in ranks:
        process.start()
    found = [results.get() for _ in ranks]
    for process in ranks:
        process.join()
    assert all(isinstance(one, list) for one in found), found
    return found[0] + found[1]


def run(name, mended):
    return (run_here if EXAMPLES[name].ranks == 1 else run_ranks)(name, mended)


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:] == ["mended"])

# SPDX-License-Identifier: MIT
"""Every call of torch.distributed, and the rules of its work objects."""

import datetime
import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import meet, on_ranks, same, values
from torch.distributed import ReduceOp

import torch_npu


def everyone(size, *shape, **options):
    return [values(rank, *shape, **options) for rank in range(size)]


def blanks(likes):
    return [torch.full_like(like, -1).npu() for like in likes]


def delay(seconds=0.2):
    torch.npu._sleep(int(seconds * 1e9))


def test_the_back_end_is_registered():
    assert torch_npu.is_hccl_available() and dist.is_hccl_available()
    assert dist.is_backend_available("hccl")
    assert dist.get_default_backend_for_device("npu") == "hccl"


@on_ranks(1, 2, 4)
def test_reductions(rank, size):
    folds = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    cases = [(op, dtype) for op in folds for dtype in (torch.bool, torch.uint8, torch.int64)]
    cases += [(ReduceOp.SUM, dtype) for dtype in (torch.half, torch.bfloat16, torch.cfloat)]
    for op, dtype in cases:
        tensor = values(rank, 5, 3, dtype=dtype).npu()
        dist.all_reduce(tensor, op)
        same(tensor, functools.reduce(folds[op], everyone(size, 5, 3, dtype=dtype)))

    total = sum(everyone(size, size, 3))
    for op, expected in [
        (ReduceOp.AVG, total / size),
        (dist._make_nccl_premul_sum(0.5), total / 2),
        (dist._make_nccl_premul_sum(torch.tensor([2.0]).npu()), total * 2),
    ]:
        tensor, part = values(rank, size, 3).npu(), torch.empty(3).npu()
        dist.reduce_scatter_single(part, tensor, op)
        same(part, expected[rank])
        dist.reduce_scatter(part.zero_(), list(tensor), op)
        same(part, expected[rank])
        dist.reduce(tensor, size - 1, op)
        same(tensor, expected if rank == size - 1 else values(rank, size, 3))

    uneven = [values(rank, 2 * other).npu() for other in range(size)]
    part = torch.empty(2 * rank).npu()
    dist.reduce_scatter(part, uneven)
    same(part, sum(everyone(size, 2 * rank)))


@on_ranks(2)
def test_uint64_and_float8_are_reduced_by_value(rank, size):
    for dtype, op, given, wanted in (
        (torch.uint64, dist.ReduceOp.MAX, [5, 2**63 + 1], 2**63 + 1),
        (torch.uint16, dist.ReduceOp.AVG, [65535, 65533], 65534),
        (torch.float8_e4m3fn, dist.ReduceOp.AVG, [448, 320], 384),
        (torch.float8_e5m2, dist.ReduceOp.SUM, [-0.5, 2], 1.5),
    ):
        x = torch.tensor([given[rank]] * 3, dtype=dtype).npu()
        dist.all_reduce(x, op)
        assert x.tolist() == [wanted] * 3


@on_ranks(1, 2, 4)
def test_movement(rank, size):
    root = size - 1
    for dtype in (torch.bool, torch.bfloat16, torch.cdouble, torch.uint16):
        wanted = everyone(size, 2, 3, dtype=dtype)
        mine = wanted[rank].npu()

        whole = torch.empty(size, 2, 3, dtype=dtype, device="npu")
        dist.all_gather_single(whole, mine)
        same(whole, torch.stack(wanted))
        dist.broadcast(mine, root)
        same(mine, wanted[root])

    wanted = everyone(size, 2, 3)
    mine, parts = wanted[rank].npu(), blanks(wanted)
    dist.all_gather(parts, mine)
    same(parts, wanted)

    parts, whole = blanks(wanted), torch.zeros(size, 2, 3).npu()
    dist.gather(mine, parts if rank == root else None, root)
    dist.gather_single(mine, whole if rank == root else None, root)
    if rank == root:
        same(parts, wanted)
        same(whole, torch.stack(wanted))
    dist.scatter(mine.zero_(), parts if rank == root else None, root)
    same(mine, wanted[rank])

    uneven = [values(other, other, 2) for other in range(size)]
    parts = blanks(uneven)
    dist.all_gather(parts, uneven[rank].npu())
    same(parts, uneven)

    received = torch.empty(size, 2).npu()
    dist.all_to_all_single(received, values(rank, size, 2).npu())
    same(received, torch.stack([each[rank] for each in everyone(size, size, 2)]))

    def message(source, target):
        return values(source + 4 * target, (source + 2 * target) % 3, 2)

    sent = [message(rank, other).npu() for other in range(size)]
    wanted = [message(other, rank) for other in range(size)]
    parts, received = blanks(wanted), torch.cat(blanks(wanted))
    dist.all_to_all(parts, sent)
    same(parts, wanted)
    dist.all_to_all_single(received, torch.cat(sent), list(map(len, wanted)), list(map(len, sent)))
    same(received, torch.cat(wanted))


@on_ranks(2)
def test_views_scalars_and_empty_tensors(rank, size):
    base = values(rank, 4, 6).npu()
    dist.all_reduce(base.t()[::2], async_op=True).wait()
    expected = values(rank, 4, 6)
    expected[:, ::2] = sum(everyone(size, 4, 6))[:, ::2]
    same(base, expected)

    # Elements pair up by index, whatever each rank's layout is.
    image = values(rank, 2, 3, 4, 5).npu()
    image = image.contiguous(memory_format=torch.channels_last) if rank else image
    blocked = torch_npu.npu_format_cast(values(rank, 5, 7).npu(), 29 if rank else 2)
    weight = torch.nn.Parameter(values(rank, 3).npu())
    scalar, empty = torch.tensor(rank + 1.0).npu(), torch.empty(0, 3).npu()
    for tensor in (image, blocked, weight, scalar, empty):
        dist.all_reduce(tensor)
    same(image, sum(everyone(size, 2, 3, 4, 5)))
    same(blocked, sum(everyone(size, 5, 7)))
    same(weight.detach(), sum(everyone(size, 3)))
    same(scalar, torch.tensor(3.0))

    whole = torch.zeros(size, 3).npu()
    whole[rank] = values(rank, 3).npu()
    dist.all_gather_single(whole, whole[rank])
    same(whole, torch.stack(everyone(size, 3)))


@on_ranks(2, 4)
def test_coalesced_object_and_functional_forms(rank, size):
    shapes = [(size, 2), (2 * size,)]
    totals = [sum(everyone(size, *shape)) for shape in shapes]
    gathered = [torch.cat(everyone(size, *shape)) for shape in shapes]

    def fresh():
        return [values(rank, *shape).npu() for shape in shapes]

    tensors = fresh()
    with dist._coalescing_manager(device=tensors[0].device, async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    same(tensors, totals)
    lists = [blanks(fresh()) for _ in range(size)]
    dist.group.WORLD.allgather_coalesced(lists, fresh()).wait()
    same(lists, [[values(other, *shape) for shape in shapes] for other in range(size)])

    world = dist.group.WORLD
    same(functional.all_reduce(fresh()[0], "sum", world).wait(), totals[0])
    same(functional.broadcast(fresh()[0], 1, world).wait(), values(1, *shapes[0]))
    same([each.wait() for each in functional.all_reduce_coalesced(fresh(), "sum", world)], totals)
    results = functional.all_gather_into_tensor_coalesced(fresh(), world)
    same([each.wait() for each in results], gathered)
    results = functional.reduce_scatter_tensor_coalesced(fresh(), "sum", [0, 0], world)
    same([each.wait() for each in results], [total.chunk(size)[rank] for total in totals])
    swapped = functional.all_to_all_single(fresh()[0], None, None, world).wait()
    same(swapped, torch.stack([each[rank] for each in everyone(size, size, 2)]))

    objects = [{"rank": other, "text": "é" * 100 * other} for other in range(size)]
    found = [None] * size
    dist.all_gather_object(found, objects[rank])
    assert found == objects
    found = [None] * size
    dist.gather_object(objects[rank], found if rank == 0 else None)
    assert rank or found == objects
    found = [objects[rank]]
    dist.broadcast_object_list(found, 1)
    assert found == [objects[1]]
    dist.scatter_object_list(found, objects if rank == 0 else None)
    assert found == [objects[rank]]
    if rank % 2:
        dist.recv_object_list(found, rank - 1)
        assert found == [objects[rank - 1]]
    else:
        dist.send_object_list(found, rank + 1)


@on_ranks(2, 4)
def test_point_to_point(rank, size):
    count, after, before = 400_000, (rank + 1) % size, (rank - 1) % size
    mine, received = values(rank, count).npu(), torch.zeros(count).npu()

    # Before any collective, and with the other ranks taking no part.
    if rank == 0:
        dist.send(mine, 1)
    elif rank == 1:
        assert dist.recv(received, 0) == 0
        same(received, values(0, count))
    meet("pair")

    def ring():
        ops = [
            dist.P2POp(dist.irecv, received.zero_(), before),
            dist.P2POp(dist.isend, mine, after),
        ]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        same(received, values(before, count))

    ring()
    dist.all_reduce(torch.ones(1).npu())
    ring()

    # Every rank receives first, and a collective passes in between.
    works = [dist.irecv(received.zero_(), before)]
    dist.all_reduce(torch.ones(1).npu())
    works.append(dist.isend(mine, after))
    for work in works:
        work.wait()
    same(received, values(before, count))

    backend = dist.group.WORLD._get_backend(torch.device("npu"))
    backend.batch_isend_irecv(["isend", "irecv"], [mine, received], [rank, rank]).wait()
    same(received, values(rank, count))

    sources = set()
    for _ in range(size - 1 if rank == 0 else 0):
        sources.add(source := dist.recv(received))
        same(received, values(source, count))
    if rank:
        dist.send(mine, 0)
    assert rank or sources == set(range(1, size))

    # From any source, a tag picks the sender.
    meet("untagged")
    if rank:
        dist.send(mine, 0, tag=10 * rank)
    for source in reversed(range(1, size) if rank == 0 else []):
        assert dist.recv(received, tag=10 * source) == source
        same(received, values(source, count))


def check_subgroups(rank, size):
    # Before the device has been used, and after.
    dist.barrier()
    odd, last = dist.new_group([1, 3]), dist.new_group([1, 2, 3])
    pairs, _ = dist.new_subgroups(2)
    for group in (odd, last, pairs, dist.group.WORLD):
        if group is not dist.GroupMember.NON_GROUP_MEMBER and dist.get_rank(group) >= 0:
            tensor = values(rank, 3).npu()
            dist.all_reduce(tensor, group=group)
            same(tensor, sum(values(each, 3) for each in dist.get_process_group_ranks(group)))
            dist.barrier(group)


@on_ranks(4, backend=None)
def test_subgroups_of_the_default_back_end(rank, size):
    check_subgroups(rank, size)


@on_ranks(4, bind=True)
def test_subgroups_of_a_bound_group(rank, size):
    check_subgroups(rank, size)
    tensor = values(rank, 3).npu()
    dist.all_reduce(tensor, group=dist.split_group(split_ranks=[[0, 3], [1, 2]]))
    same(tensor, values(rank, 3) + values(3 - rank, 3))


@on_ranks(2, backend="cpu:gloo,npu:hccl", env={"GLOO_SOCKET_IFNAME": "lo"})
def test_beside_gloo_and_made_again(rank, size):
    for _ in range(3):
        on_host, on_device = values(rank, 3), values(rank, 3).npu()
        dist.all_reduce(on_host)
        dist.all_reduce(on_device)
        same(on_device, on_host)

        group = dist.ProcessGroupHCCL(
            dist.FileStore("again", -1), rank, size, datetime.timedelta(seconds=60)
        )
        group.allreduce([on_device]).wait()
        same(on_device, on_host * size)
        assert (group.name(), group.rank(), group.size()) == ("hccl", rank, size)


@on_ranks(2)
def test_nccl_after_the_migration_import(rank, size):
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    dist.destroy_process_group()
    store = dist.FileStore("migrated", -1)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=size)
    tensor = values(rank, 3).cuda()
    dist.all_reduce(tensor)
    same(tensor, sum(everyone(size, 3)))
    assert dist.is_nccl_available() and dist.get_backend() == "hccl"


@on_ranks(2)
def test_stream_rules(rank, size):
    total = sum(everyone(size, 1000))
    tensor, source = torch.zeros(1000).npu(), values(rank, 1000).npu()
    dist.all_reduce(tensor)

    # It runs after the current stream's earlier work, and wait() holds the stream, not the host.
    if rank == 1:
        meet("queued")
    with torch.npu.stream(torch.npu.Stream()):
        torch.npu.current_stream().wait_stream(torch.npu.default_stream())
        delay()
        work = dist.all_reduce(tensor.copy_(source), async_op=True)
    future = work.get_future().then(lambda done: done.value()[0] * 2)
    work.wait()
    after = tensor + 1
    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="did not finish within 50 ms"):
            work.wait(datetime.timedelta(milliseconds=50))
        meet("queued")
    same(after, total + 1)
    same(future.wait(), total * 2)
    assert work.is_completed()

    # A tensor that is dropped with its work is not reused while the call is pending.
    gathered = torch.empty(size, 1000).npu()
    if rank == 1:
        meet("dropped")
    dist.all_reduce(tensor, async_op=True)
    dist.all_gather_single(gathered, source.clone(), async_op=True)
    scribbles = [torch.full((1000,), -1.0, device="npu") for _ in range(8)]
    scribbles[-1].cpu()
    if rank == 0:
        meet("dropped")
    dist.barrier()
    same(gathered, torch.stack(everyone(size, 1000)))


@on_ranks(2)
def test_graph_capture_and_profile(rank, size):
    tensor = torch.zeros(100).npu()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(tensor)
        dist.broadcast(tensor, 0, async_op=True).wait()
    assert {"hccl:all_reduce", "hccl:broadcast"} <= {event.name for event in profile.events()}

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        result = tensor * 2
        dist.all_reduce(result)
        dist.all_reduce(result, async_op=True).wait()
    for shift in range(2):
        tensor.copy_(values(rank, 100) + shift)
        graph.replay()
        same(result, (sum(everyone(size, 100)) + shift * size) * 2 * size)

    # Destroying the group waits for a replay.
    tensor.copy_(values(rank, 100))
    delay(0.1 * rank)
    graph.replay()
    dist.destroy_process_group()
    same(result, sum(everyone(size, 100)) * 2 * size)


@on_ranks(2)
def test_bad_arguments_leave_the_group_usable(rank, size):
    tensor = values(rank, 4).npu()
    dist.all_reduce(tensor)
    other_device = torch.ones(4, device=f"npu:{1 - rank}")
    for error, text, call in [
        (ValueError, r"\[4\] does not hold 2", lambda: dist.all_gather_single(tensor, tensor)),
        (ValueError, "each of 2 ranks", lambda: dist.all_gather([tensor], tensor)),
        (TypeError, "one type", lambda: dist.reduce_scatter_single(tensor[:2].int(), tensor)),
        (ValueError, "add up", lambda: dist.all_to_all_single(tensor, tensor, [5, -1], [2, 2])),
        (ValueError, "set_device", lambda: dist.all_reduce(other_device)),
        (ValueError, "rank 7", lambda: dist.group.WORLD.send([tensor], 7, 0)),
        (RuntimeError, "band does not fit", lambda: dist.all_reduce(tensor, ReduceOp.BAND)),
        (RuntimeError, "single memory location", lambda: dist.all_reduce(tensor.expand(2, 4))),
    ]:
        with pytest.raises(error, match=text):
            call()
    dist.all_reduce(tensor)
    same(tensor, sum(everyone(size, 4)) * size)

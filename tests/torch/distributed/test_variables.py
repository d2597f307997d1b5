# SPDX-License-Identifier: MIT
"""HCCL's environment variables."""

import datetime
import json
import os
import time

import pytest
import torch
import torch.distributed as dist
from ranks import meet, run_ranks


def reduce_and_read(group=None):
    tensor = torch.ones(1, device="npu")
    dist.all_reduce(tensor, group=group)
    return tensor.item()


@pytest.mark.parametrize("timeout", [None, datetime.timedelta(0)])
def test_the_time_out_for_connecting(timeout):
    def body(rank, size):
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match="1000 ms: rank 1 never joined"):
                reduce_and_read()
        meet("over")

    run_ranks(body, 2, timeout=timeout, env={"HCCL_CONNECT_TIMEOUT": "1", "HCCL_EXEC_TIMEOUT": "0"})


@pytest.mark.parametrize(
    ("variable", "given", "milliseconds"), [("1", None, 1000), ("1", 99, 1000), ("99", 0.5, 500)]
)
def test_the_shorter_time_out_ends_a_collective(variable, given, milliseconds):
    def body(rank, size):
        assert reduce_and_read() == size
        if given:
            backend = dist.group.WORLD._get_backend(torch.device("npu"))
            backend.set_timeout(datetime.timedelta(seconds=given))
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match=f"waited {milliseconds} ms for rank 1"):
                reduce_and_read()
        meet("over")
        dist.distributed_c10d._abort_process_group()

    run_ranks(body, 2, timeout=None, env={"HCCL_EXEC_TIMEOUT": variable})


def test_a_time_out_of_zero_is_no_limit_at_the_store():
    def body(rank, size):
        for wait in (dist.barrier, dist.monitored_barrier, reduce_and_read):
            time.sleep(0.05 * rank)
            wait()
        received = torch.zeros(1, device="npu")
        if rank == 0:
            assert dist.recv(received) == 2
        elif rank == 2:
            time.sleep(0.05)
            dist.send(received, 0)

    run_ranks(body, 3, timeout=datetime.timedelta(0))


def test_a_bad_time_out_names_its_variable():
    def body(rank, size):
        with pytest.raises(dist.DistBackendError, match='HCCL_EXEC_TIMEOUT is "soon"'):
            reduce_and_read()

    run_ranks(body, 1, env={"HCCL_EXEC_TIMEOUT": "soon"})


def write_table(folder, size):
    servers = [
        {"host_ip": f"127.0.0.{rank + 1}", "device": [{"rank_id": f"{rank}", "device_id": "0"}]}
        for rank in range(size)
    ]
    (folder / "table.json").write_text(json.dumps({"version": "1.0", "server_list": servers}))
    return {"RANK_TABLE_FILE": str(folder / "table.json"), "NPU_CCL_ADDRESS": ""}


def test_a_rank_table_gives_the_address(tmp_path):
    def body(rank, size):
        assert os.environ["NPU_CCL_ADDRESS"] == f"127.0.0.{rank + 1}"
        assert reduce_and_read() == size
        alone = dist.new_group([0])
        assert rank or reduce_and_read(alone) == 1

    run_ranks(body, 2, env=write_table(tmp_path, 2))


def test_a_rank_table_must_fit_the_job(tmp_path):
    with pytest.raises(
        pytest.fail.Exception, match="RANK_TABLE_FILE has 3 ranks, but the job has 1"
    ):
        run_ranks(None, 1, env=write_table(tmp_path, 3))
    with pytest.raises(pytest.fail.Exception, match=r"RANK_TABLE_FILE: rank table .*absent"):
        run_ranks(None, 1, env={"RANK_TABLE_FILE": str(tmp_path / "absent")})


def test_a_rank_table_counts_for_a_group_beside_gloo(tmp_path):
    def body(rank, size):
        last = dist.new_group([1], backend="hccl")
        assert os.environ["NPU_CCL_ADDRESS"] == ["", "127.0.0.2"][rank]
        assert rank == 0 or reduce_and_read(last) == 1
        os.environ.update(too_large)
        with pytest.raises(ValueError, match="RANK_TABLE_FILE has 3 ranks, but the job has 2"):
            dist.new_group(backend="hccl")

    (tmp_path / "other").mkdir()
    too_large = write_table(tmp_path / "other", 3)
    env = write_table(tmp_path, 2) | {"GLOO_SOCKET_IFNAME": "lo"}
    run_ranks(body, 2, backend="gloo", env=env)

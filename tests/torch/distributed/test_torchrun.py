# SPDX-License-Identifier: MIT
"""The example under torchrun, in network namespaces of the test's own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "libnpu/bindings/torch/examples/resume_after_fault.py"
HOSTS = ROOT / "tests/two-hosts.sh"
TORCHRUN = f"{Path(sys.executable).with_name('torchrun')} --master-addr 10.77.0.1"


def run(script, folder):
    environment = {**os.environ, "EXAMPLE": str(EXAMPLE), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [HOSTS, "sh", "-ec", script],
        cwd=folder,
        env=environment,
        text=True,
        capture_output=True,
        timeout=600,
        check=False,
    )
    if done.returncode == 77:
        pytest.skip("cannot create network namespaces")
    assert done.returncode == 0, done.stderr[-6000:]
    return done


def final_loss(done):
    return float(re.findall(r"^step 29: loss (\S+)$", done.stdout, re.MULTILINE)[-1])


@pytest.fixture(scope="module")
def single_device_loss(tmp_path_factory):
    alone = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500"
    script = f'{alone} {sys.executable} "$EXAMPLE"'
    return final_loss(run(script, tmp_path_factory.mktemp("single")))


def test_a_restart_resumes_from_the_checkpoint(tmp_path, single_device_loss):
    done = run(f'{TORCHRUN} --nproc-per-node 2 --max-restarts 1 "$EXAMPLE" --fault-at 15', tmp_path)
    assert "uncorrectable" in done.stderr
    assert "resuming at step 10" in done.stdout
    assert final_loss(done) == pytest.approx(single_device_loss, rel=1e-3)


def test_two_nodes(tmp_path, single_device_loss):
    node = f"{TORCHRUN} --nnodes 2 --nproc-per-node 2 --node-rank"
    done = run(
        f"""
        nsenter --target "$SECOND_HOST" --net {node} 1 "$EXAMPLE" &
        {node} 0 "$EXAMPLE"
        wait $!
        grep eth0 /proc/net/dev
        """,
        tmp_path,
    )
    assert final_loss(done) == pytest.approx(single_device_loss, rel=1e-3)
    # The model has over 16,000 parameters, whose gradients cross in each of the 30 steps.
    received = int(re.findall(r"eth0:\s*(\d+)", done.stdout)[0])
    assert received > 30 * 16_000 * 4

# SPDX-License-Identifier: MIT
"""torchtitan on two ranks by `npu-run --cuda`: FSDP2, flex attention, CUDA graphs, checkpoints."""

import json
import pickle
import random
import re

import pytest
import tokenizers
import torch
from harness import PROGRAMS, Project
from torch.cuda import _memory_viz
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

WORDS = ["<s>", "</s>", *(f"w{number}" for number in range(60))]


def write_assets(folder):
    """Gives the options that name a tokenizer and a data set."""
    (folder / "text").mkdir()
    rng = random.Random(0)
    texts = (" ".join(rng.choices(WORDS[2:], k=rng.randint(20, 90))) for _ in range(200))
    (folder / "text/train.json").write_text("\n".join(json.dumps({"text": t}) for t in texts))

    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<s>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    return [f"--hf_assets_path={folder}", f"--dataloader.dataset_path={folder / 'text'}"]


def steps(run):
    """Each step's loss and the norm of its gradient."""
    found = re.findall(r"step: +(\d+) +loss: +(\S+) +grad_norm: +(\S+)", run.output)
    return {int(step): (float(loss), float(norm)) for step, loss, norm in found}


def weights(run):
    dcp_to_torch_save(run.folder / "outputs/checkpoint/step-4", run.folder / "weights.pt")
    return run.load("weights.pt")


def test_training_goes_on_as_the_cpu_would_from_the_first_checkpoint(tmp_path):
    project = Project("torchtitan", tmp_path)
    launch = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = ["--module=titan_tiny", "--config=tiny", *write_assets(tmp_path)]
    run = project.on_npu(
        *launch,
        *["-m", "torchtitan.train", *job],
        *["--profiler.enable_memory_snapshot", "--profiler.memory_snapshot_freq=4"],
        options=["--cuda", "--devices=2"],
        PYTHONPATH=str(PROGRAMS),
    )
    first = run.folder / "outputs/checkpoint/step-1"
    reference = project.on_cpu(
        *launch,
        *[PROGRAMS / "titan_on_cpu.py", *job, f"--checkpoint.initial_load_path={first}"],
        TORCH_COMPILE_DISABLE="1",
    )

    assert "CUDA capacity" in run.output and "Recorded CUDA graph" in run.output
    assert run.devices == {0, 1}
    assert list(steps(reference)) == [2, 3, 4]
    for step, expected in steps(reference).items():
        assert steps(run)[step] == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(weights(run), weights(reference), atol=1e-4, rtol=1e-4)

    snapshots = sorted((run.folder / "outputs").rglob("*.pickle"))
    assert len(snapshots) == 2
    assert "cudaMalloc" in _memory_viz.trace(pickle.loads(snapshots[0].read_bytes()))

# SPDX-License-Identifier: MIT
"""DeepSpeed's ZeRO. Half way through, a new engine takes over from a checkpoint."""

import functools

import deepspeed
import regression
import torch
import torch.distributed as dist
from cases import run_cases


def make_engine(stage, dtype):
    config = {
        "train_batch_size": regression.BATCH,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": regression.MAX_NORM,
        "optimizer": {"type": "AdamW", "params": dict(regression.ADAMW)},
        "bf16": {"enabled": dtype == torch.bfloat16},
        "zero_optimization": {
            "stage": stage,
            "overlap_comm": True,
            # Small enough for several buckets, and for every parameter to be partitioned.
            "reduce_bucket_size": 1100,
            "stage3_param_persistence_threshold": 0,
        },
    }
    model = regression.network()
    return deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]


def train(stage, dtype=torch.float32):
    engine = make_engine(stage, dtype)
    losses = []
    for step, batch in enumerate(
        torch.utils.data.DataLoader(regression.dataset(), regression.BATCH)
    ):
        if step == regression.STEPS // 2:
            engine.save_checkpoint(f"{stage}-{dtype}")
            engine.destroy()
            engine = make_engine(stage, dtype)
            engine.load_checkpoint(f"{stage}-{dtype}")
        mine = [part.chunk(2)[dist.get_rank()].to(engine.device, dtype) for part in batch]
        total = torch.zeros((), device=engine.device)
        for inputs, targets in zip(*(part.chunk(2) for part in mine), strict=True):
            loss = torch.nn.functional.mse_loss(engine(inputs), targets)
            engine.backward(loss)
            engine.step()
            total += loss.detach() / 4
        dist.all_reduce(total)
        losses.append(total.item())

    whole = deepspeed.utils.safe_get_full_fp32_param
    return {
        "losses": losses,
        "weights": {name: whole(weight).cpu() for name, weight in engine.module.named_parameters()},
        "backend": dist.get_backend(),
        "kernel": engine.basic_optimizer.multi_tensor_adam.__qualname__,
    }


deepspeed.init_distributed()
run_cases(
    **{f"stage_{stage}": functools.partial(train, stage) for stage in (1, 2, 3)},
    bfloat16=functools.partial(train, 3, torch.bfloat16),
)
dist.destroy_process_group()

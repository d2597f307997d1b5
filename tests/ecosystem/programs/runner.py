# SPDX-License-Identifier: MIT
"""MMEngine's Runner, on the device that it picks, under torchrun."""

import mmengine.device
import mmengine.dist
import regression
import torch
from cases import run_cases
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.network = regression.network()
        self.losses = []

    def forward(self, inputs, targets, mode):
        loss = torch.nn.functional.mse_loss(self.network(inputs), targets)
        self.losses.append(loss.detach())
        return {"loss": loss}


def train(wrapper, optimizer):
    model = Model()
    Runner(
        model,
        work_dir=wrapper,
        launcher="pytorch",
        train_dataloader={
            "dataset": regression.dataset(),
            "batch_size": regression.BATCH // 2,
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "collate_fn": torch.utils.data.default_collate,
        },
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={
            "type": wrapper,
            "optimizer": {"type": optimizer, **regression.ADAMW},
            "clip_grad": {"max_norm": regression.MAX_NORM},
        },
    ).train()
    losses = torch.stack(model.losses)
    mmengine.dist.all_reduce(losses, "mean")
    return {
        "losses": losses.tolist(),
        "weights": dict(model.network.state_dict()),
        "device": mmengine.device.get_device(),
        "backend": mmengine.dist.get_backend(),
    }


run_cases(
    train=lambda: train("OptimWrapper", "NpuFusedAdamW"),
    mixed_precision=lambda: train("AmpOptimWrapper", "AdamW"),
)
torch.distributed.destroy_process_group()

# SPDX-License-Identifier: MIT
"""Usage: lightning_fit.py ACCELERATOR. Trains on two ranks in several ways, into result.pt."""

import sys

import lightning
import torch
from torch import nn

ACCELERATOR = sys.argv[1]
ON_GPU = ACCELERATOR != "cpu"


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3))
        self.seen = set()

    def loss(self, batch):
        logits = self.layers(batch[0])
        self.seen.add((self.device.type, str(logits.dtype)))
        return nn.functional.cross_entropy(logits, batch[1])

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("loss", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


def fit(name, epochs=2, resume=None, **options):
    model = Model()
    inputs = torch.randn(32, 8)
    data = torch.utils.data.TensorDataset(inputs, inputs[:, :3].argmax(1))
    loader = torch.utils.data.DataLoader(data, 4, pin_memory=ON_GPU)
    trainer = lightning.Trainer(
        accelerator=ACCELERATOR,
        devices=2,
        max_epochs=epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        **{"strategy": "ddp", **options},
    )
    trainer.fit(model, loader, loader, ckpt_path=resume)
    trainer.save_checkpoint(f"{name}.ckpt")
    trainer.strategy.barrier()
    return {
        "weights": dict(torch.load(f"{name}.ckpt", "cpu", weights_only=False)["state_dict"]),
        "loss": trainer.callback_metrics["loss"].item(),
        "seen": model.seen,
        "backend": torch.distributed.get_backend(),
    }


results = {"ddp": fit("ddp", gradient_clip_val=0.5)}
results["resumed"] = fit("resumed", 3, "ddp.ckpt")
results["bf16"] = fit("bf16", precision="bf16-mixed")
# Lightning has neither of these on the CPU.
results["fp16"] = fit("fp16", precision="16-mixed" if ON_GPU else "32-true")
results["fsdp"] = fit("fsdp", strategy="fsdp" if ON_GPU else "ddp")
if torch.distributed.get_rank() == 0:
    torch.save(results, "result.pt")

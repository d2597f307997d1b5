# SPDX-License-Identifier: MIT
"""A CUDA training script as people write them. Only its first import knows of the NPU."""

from torch_npu.contrib import transfer_to_npu  # noqa: F401  # isort: skip

import sys
from pathlib import Path

import torch
from torch import nn
from torch.cuda.amp import GradScaler, autocast
from torch.utils.data import DataLoader, TensorDataset


def build():
    return nn.Sequential(
        nn.Conv1d(2, 8, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1), nn.Linear(48, 2)
    )


assert torch.cuda.is_available(), "this script needs a GPU"
device = torch.device("cuda:0")
torch.backends.cudnn.benchmark = True
torch.manual_seed(0)
torch.cuda.manual_seed_all(0)

signals = torch.randn(64, 2, 8)
labels = (signals.sum((1, 2)) > 0).long()
loader = DataLoader(
    TensorDataset(signals, labels),
    16,
    True,
    num_workers=1,
    pin_memory=True,
    persistent_workers=True,
)

model = build().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
scaler = GradScaler()
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

start.record()
for epoch in range(8):
    with torch.cuda.nvtx.range(f"epoch {epoch}"):
        for x, y in loader:
            optimizer.zero_grad()
            with autocast():
                logits = model(x.cuda(non_blocking=True))
                loss = nn.functional.cross_entropy(logits, y.to("cuda"))
            assert logits.is_cuda and logits.dtype == torch.float16
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
end.record()
torch.cuda.synchronize()
assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated(device) > 0

checkpoint = Path(sys.argv[1]) / "cuda:0.pt"
torch.save({"model": model.state_dict(), "device": device, "note": "cuda"}, checkpoint)
saved = torch.load(checkpoint, map_location="cuda:0")
resumed = build().cuda()
resumed.load_state_dict(saved["model"])
assert saved["note"] == "cuda" and saved["device"] == device

with torch.no_grad():
    before, after = (
        nn.functional.cross_entropy(each.eval()(signals.cuda()), labels.cuda()).item()
        for each in (model, resumed)
    )
assert before == after < 0.3, (before, after)
print(f"resumed on {resumed[0].weight.device} with the same loss")

# SPDX-License-Identifier: MIT
"""diffusers: a UNet and a diffusion transformer, each for a gradient and a few denoising steps."""

import diffusers
import torch
from cases import run_cases

ON_NPU = diffusers.utils.is_torch_npu_available()
DEVICE = "npu" if ON_NPU else "cpu"


def exercise(model, scheduler, sample, predict):
    output = predict(sample, torch.tensor(500.0, device=DEVICE))
    (output.float() - sample.float()).square().sum().backward()
    gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    scheduler.set_timesteps(3, device=DEVICE)
    with torch.no_grad():
        for timestep in scheduler.timesteps:
            sample = scheduler.step(predict(sample, timestep), timestep, sample).prev_sample
    return {"output": output.detach(), "gradients": torch.cat(gradients), "sample": sample}


def unet(dtype):
    model = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=24,
        attention_head_dim=2,
    ).to(DEVICE, dtype)
    if ON_NPU:
        model.enable_npu_flash_attention()
    sample = torch.randn(2, 4, 8, 8).to(DEVICE, dtype)
    text = torch.randn(2, 5, 24).to(DEVICE, dtype)
    scheduler = diffusers.DDIMScheduler(beta_end=0.002)
    return exercise(model, scheduler, sample, lambda x, time: model(x, time, text).sample)


def dit():
    model = diffusers.PRXTransformer2DModel(
        in_channels=4, context_in_dim=24, hidden_size=64, num_heads=4, depth=2, axes_dim=[8, 8]
    )
    # They start at zero, which would shut the blocks off.
    for block in model.blocks:
        torch.nn.init.normal_(block.modulation.lin.weight, std=0.3)
    model.to(DEVICE)
    if ON_NPU:
        model.set_attention_backend("_native_npu")
    sample = torch.randn(2, 4, 8, 8).to(DEVICE)
    text = torch.randn(2, 5, 24).to(DEVICE)
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]], device=DEVICE)

    def predict(x, time):
        return model(x, time.expand(2) / 1000, text, mask).sample

    return exercise(model, diffusers.FlowMatchEulerDiscreteScheduler(), sample, predict)


run_cases(
    unet=lambda: unet(torch.float32),
    # Its attention takes Ascend's path only in 16 bits. The CPU's result stays the exact one.
    unet_half=lambda: unet(torch.float16 if ON_NPU else torch.float32),
    dit=dit,
)

# SPDX-License-Identifier: MIT
"""A configuration for torchtitan: its Qwen3 debug job, made smaller and in float32."""

import dataclasses

from torchtitan.models import qwen3
from torchtitan.models.qwen3.config_registry import qwen3_debugmodel


def tiny():
    config = qwen3_debugmodel()
    model = config.model_spec.model
    layers = qwen3._build_qwen3_layers(
        fuse_qkv=True,
        n_layers=2,
        dim=model.dim,
        n_heads=4,
        n_kv_heads=2,
        head_dim=16,
        hidden_dim=64,
        attn_backend="flex",
        rope=qwen3.CosSinRoPE.Config(dim=16, max_seq_len=128, theta=10000.0),
    )
    config.model_spec.model = dataclasses.replace(model, layers=layers)
    config.training.local_batch_size, config.training.seq_len, config.training.steps = 2, 128, 4
    config.training.mixed_precision_param = "float32"
    config.debug.seed = 0
    config.metrics.disable_color_printing = True
    config.checkpoint.enable = config.checkpoint.enable_first_step_checkpoint = True
    config.checkpoint.initial_load_model_only = False
    config.checkpoint.last_save_model_only = True
    return config

# SPDX-License-Identifier: MIT
"""PyTorch on the NPU. Importing this package, which `import torch` does, adds the device "npu"."""


# `import torch` below looks this up while the package is still loading, so it comes first.
def _autoload() -> None:
    """The entry point that PyTorch calls. Importing the package has done the work."""


import os

import torch

from torch_npu import _version

try:
    _version.check(torch.__version__)
except ImportError as _error:
    from torch_npu import _unusable

    _unusable.register(str(_error))
else:
    from torch_npu import (
        _C,
        _backend,
        _built_for,
        checker,
        contrib,
        distributed,
        npu,
        optim,
        profiler,
        utils,
    )
    from torch_npu._attention.fusion import (
        npu_fusion_attention,
        npu_fusion_attention_grad,
        npu_fusion_attention_v3,
    )
    from torch_npu._attention.inference import npu_fused_infer_attention_score
    from torch_npu._formats import (
        Format,
        empty_with_format,
        empty_with_swapped_memory,
        get_npu_format,
        get_npu_storage_sizes,
        npu_format_cast,
        npu_format_cast_,
    )
    from torch_npu._fused.activations import (
        fast_gelu,
        npu_fast_gelu,
        npu_fast_gelu_backward,
        npu_geglu,
        npu_geglu_grad,
        npu_gelu,
        npu_swiglu,
        npu_swiglu_backward,
    )
    from torch_npu._fused.grouped_matmul import npu_grouped_matmul
    from torch_npu._fused.losses import npu_cross_entropy_loss, npu_cross_entropy_loss_backward
    from torch_npu._fused.microscaling import (
        float4_e2m1fn_x2,
        float8_e4m3fn,
        float8_e5m2,
        npu_dynamic_mx_quant,
    )
    from torch_npu._fused.norms import npu_add_rms_norm, npu_rms_norm, npu_rms_norm_backward
    from torch_npu._fused.optimizers import (
        npu_apply_adam,
        npu_apply_adam_w,
        npu_sign_bits_pack,
        npu_sign_bits_unpack,
    )
    from torch_npu._fused.quantization import (
        npu_dynamic_quant,
        npu_quant_matmul,
        npu_quantize,
        npu_trans_quant_param,
        npu_weight_quant_batchmatmul,
    )
    from torch_npu._fused.rotary import npu_rotary_mul, npu_rotary_mul_backward
    from torch_npu._fused.routing import (
        npu_moe_init_routing_v2,
        npu_moe_token_permute,
        npu_moe_token_permute_grad,
        npu_moe_token_unpermute,
        npu_moe_token_unpermute_grad,
    )
    from torch_npu.distributed import is_hccl_available
    from torch_npu.npu import aclnn
    from torch_npu.npu.random import npu_dropout_gen_mask

    __version__: str = _built_for.TORCH
    _backend.register()
    if _target := os.environ.get("NPU_MIGRATE"):
        from torch_npu import _migration

        _migration.install_for(_target)

__all__ = [
    "Format",
    "aclnn",
    "checker",
    "contrib",
    "distributed",
    "empty_with_format",
    "empty_with_swapped_memory",
    "fast_gelu",
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e5m2",
    "get_npu_format",
    "get_npu_storage_sizes",
    "is_hccl_available",
    "npu",
    "npu_add_rms_norm",
    "npu_apply_adam",
    "npu_apply_adam_w",
    "npu_cross_entropy_loss",
    "npu_cross_entropy_loss_backward",
    "npu_dropout_gen_mask",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_fast_gelu",
    "npu_fast_gelu_backward",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fused_infer_attention_score",
    "npu_fusion_attention",
    "npu_fusion_attention_grad",
    "npu_fusion_attention_v3",
    "npu_geglu",
    "npu_geglu_grad",
    "npu_gelu",
    "npu_grouped_matmul",
    "npu_moe_init_routing_v2",
    "npu_moe_token_permute",
    "npu_moe_token_permute_grad",
    "npu_moe_token_unpermute",
    "npu_moe_token_unpermute_grad",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rms_norm_backward",
    "npu_rotary_mul",
    "npu_rotary_mul_backward",
    "npu_sign_bits_pack",
    "npu_sign_bits_unpack",
    "npu_swiglu",
    "npu_swiglu_backward",
    "npu_trans_quant_param",
    "npu_weight_quant_batchmatmul",
    "optim",
    "profiler",
    "utils",
]

# SPDX-License-Identifier: MIT
"""Ascend's calls for stopping, examining and restarting a device."""

import warnings

import torch

from torch_npu import _C
from torch_npu.npu import devices
from torch_npu.npu._utils import Device, _resolve

__all__ = ["check_uce_in_memory", "restart_device", "stop_device", "stress_detect"]

_NO_MEMORY_ERROR, _NEEDS_CHECKPOINT = 0, 3
_HEALTHY, _NOT_RUN, _WRONG = 0, 1, 2


def stop_device(device_id: Device) -> int:
    """Drops the device's work. Every wait and launch then raises "FORCE STOP". Returns 0."""
    _C.stop_device(_resolve(device_id))
    return 0


def restart_device(
    device_id: Device,
    rebuild_all_resources: bool = False,
    disable_tensor_unsafe_check: bool = False,
) -> None:
    """reset_device(), which always rebuilds the streams."""
    if rebuild_all_resources and not disable_tensor_unsafe_check:
        raise NotImplementedError(
            "Marking tensors as unsafe is not supported on npu, where they keep their contents: "
            "pass disable_tensor_unsafe_check=True"
        )
    devices.reset_device(device_id)


def check_uce_in_memory(device_id: Device) -> int:
    """3, for "load a checkpoint", from an uncorrectable memory error until the restart; else 0."""
    failure = _C.device_failure(_resolve(device_id))
    return _NEEDS_CHECKPOINT if "uncorrectable memory error" in failure else _NO_MEMORY_ERROR


def stress_detect(detect_type: str = "aic") -> int:
    """Tests the current device's engines ("aic") or its copies to each other device ("hccs").

    Returns 0 if the results are right, 2 if not, and 1, with a warning, if the test could not run.
    """
    if detect_type not in ("aic", "hccs"):
        raise ValueError(f"detect_type must be 'aic' or 'hccs', not {detect_type!r}")
    # Small whole numbers, whose products and sums are exact.
    sample = torch.arange(256 * 256, dtype=torch.float32, device="cpu").reshape(256, 256) % 13 - 6
    try:
        with torch.autocast("npu", enabled=False), torch.autocast("cpu", enabled=False):
            here = sample.to("npu")
            if detect_type == "aic":
                pairs = [((here @ here + here).sort().values, (sample @ sample + sample).sort()[0])]
            else:
                peers = set(range(devices.device_count())) - {devices.current_device()}
                if not peers:
                    raise RuntimeError("no other device is visible")
                pairs = [(here.to(f"npu:{peer}").to(here.device), sample) for peer in peers]
        return _HEALTHY if all(got.cpu().equal(wanted) for got, wanted in pairs) else _WRONG
    except RuntimeError as error:
        warnings.warn(f"stress_detect could not run: {error}", stacklevel=2)
        return _NOT_RUN

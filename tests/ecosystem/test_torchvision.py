# SPDX-License-Identifier: MIT
"""torchvision's operators run on the device, and give the values and gradients of the CPU."""

import torch
from harness import PROGRAMS, Project

MISTAKES = """
import pytest, torch
image, rois = torch.ones(1, 4, 5, 5, device="npu"), torch.zeros(1, 5, device="npu")
from torchvision import ops  # this time after the npu's first use

for message, call in {
    "same device": lambda: ops.roi_align(image, rois.cpu(), 2),
    "one type": lambda: ops.roi_pool(image.half(), rois, 2),
    "multiple of pooling": lambda: ops.ps_roi_pool(image, rois, 3),
    "boxes of": lambda: ops.nms(rois, rois[0], 0.5),
    "offset must": lambda: ops.deform_conv2d(image, image[:, :2], image[..., :1, :1], None, 2),
}.items():
    with pytest.raises(RuntimeError, match=message):
        call()
"""


def test_operators(tmp_path):
    project, program = Project("torchvision", tmp_path), PROGRAMS / "torchvision_operators.py"
    actual = project.on_npu("python", program, "npu").load("results.pt")
    expected = project.on_cpu("python", program, "cpu").load("results.pt")
    assert actual.keys() == expected.keys()
    for name in expected:
        tolerance = 2e-2 if "autocast" in name else 1e-4
        torch.testing.assert_close(
            {name: actual[name]},
            {name: expected[name]},
            atol=tolerance,
            rtol=tolerance,
            equal_nan=True,
        )


def test_mistakes_are_named(tmp_path):
    Project("torchvision", tmp_path).on_npu("python", "-c", MISTAKES)

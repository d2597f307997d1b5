# SPDX-License-Identifier: MIT
"""Saves what torchvision's operators give on a device, with their gradients, for seeded inputs."""

import sys

import torch
import torchvision
from torchvision import ops

device = sys.argv[1]
results = {}
torch.manual_seed(0)


def random_boxes(count, size):
    """Some reach beyond the image, and some are smaller than a pixel."""
    corners = torch.rand(count, 2) * (size + 4) - 3
    return torch.cat([corners, corners + torch.rand(count, 2) ** 2 * size], 1)


def record(name, function, *inputs, differentiable=1):
    inputs = [each.to(device, copy=True) for each in inputs]
    leaves = [each.requires_grad_() for each in inputs[:differentiable]]
    out = function(*inputs)
    weights = torch.randn(out.shape).to(out)
    results[name] = [out.detach(), *(torch.autograd.grad(out, leaves, weights) if leaves else ())]


def under_autocast(function):
    """The CPU does by hand what torchvision's autocast does on CUDA."""

    def by_hand(first, *others):
        out = function(first.float(), *(each.float() for each in others))
        return out.to(first.dtype) if out.is_floating_point() else out

    return by_hand if device == "cpu" else torch.autocast(device, torch.bfloat16)(function)


POOLS = {
    "roi_align": lambda x, rois: ops.roi_align(x, rois, (2, 3), 0.9, 2),
    "adaptive roi_align": lambda x, rois: ops.roi_align(x, rois, (3, 2), 1.1, aligned=True),
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, (2, 3), 0.9),
    "ps_roi_align": lambda x, rois: ops.ps_roi_align(x, rois, (2, 3), 0.9, 2),
    "adaptive ps_roi_align": lambda x, rois: ops.ps_roi_align(x, rois, (3, 2)),
    "ps_roi_pool": lambda x, rois: ops.ps_roi_pool(x, rois, (2, 3), 0.9),
}
image = torch.randn(2, 12, 9, 11)
rois = torch.cat([torch.randint(2, (40, 1)), random_boxes(40, 10)], 1)
rois[:10] = rois[:10].round()
for name, pool in POOLS.items():
    record(name, pool, image, rois)
    record(f"{name} in f64", pool, image.double(), rois.double())
    record(f"{name} of nothing", pool, image, rois[:0])
    record(f"{name} under autocast", under_autocast(pool), image.bfloat16(), rois)

for count in (0, 1, 60, 1200):
    boxes, scores = random_boxes(count, 30).round(), torch.rand(count).round(decimals=2)
    record(f"nms of {count}", lambda *x: ops.nms(*x, 0.3), boxes, scores, differentiable=0)
suppress = under_autocast(lambda *x: ops.nms(*x, 0.5))
record("nms under autocast", suppress, boxes, scores.bfloat16(), differentiable=0)
# Each box overlaps only the next, so whether one stays depends on all before it.
chain = torch.arange(30.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 2, 1])
record("nms of a chain", lambda *x: ops.nms(*x, 0.2), chain, -chain[:, 0], differentiable=0)


def deform(x, offset, weight, bias, mask):
    return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)


shapes = (2, 36, 5, 9), (4, 6, 3, 2), (4,), (2, 18, 5, 9)
others = [torch.randn(shape) for shape in shapes]
record("deform_conv2d", deform, image, *others, differentiable=5)
record(
    "deform_conv2d under autocast",
    under_autocast(deform),
    image.bfloat16(),
    *others,
    differentiable=5,
)
whole_steps = torch.randint(-2, 3, (2, 8, 8, 10)).float()
record(
    "plain deform_conv2d",
    ops.deform_conv2d,
    image,
    whole_steps,
    torch.randn(3, 12, 2, 2),
    differentiable=3,
)

backbone = torch.nn.Conv2d(3, 8, 8, 8)
backbone.out_channels = 8
detector = torchvision.models.detection.MaskRCNN(
    backbone,
    num_classes=3,
    min_size=64,
    max_size=64,
    rpn_anchor_generator=torchvision.models.detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),)),
    rpn_post_nms_top_n_test=8,
    box_detections_per_img=3,
)
with torch.no_grad():
    (found,) = detector.eval().to(device)([torch.rand(3, 64, 64).to(device)])
assert len(found["boxes"]) == 3
results["Mask R-CNN"] = list(found.values())
torch.save(results, "results.pt")

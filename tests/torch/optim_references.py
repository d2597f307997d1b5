# SPDX-License-Identifier: MIT
"""The optimizers that PyTorch lacks, a parameter at a time, straight from their formulas."""

import math
from types import SimpleNamespace
from typing import ClassVar

import torch


class Reference(torch.optim.Optimizer):
    START = 0  # of the square average

    def __init__(self, params, **options):
        super().__init__(params, self.DEFAULTS | options)

    @torch.no_grad()
    def step(self):
        live = [(g, p) for g in self.param_groups for p in g["params"] if p.grad is not None]
        norm = math.sqrt(sum(p.grad.square().sum() for _, p in live))
        for group, p in live:
            s = self.state[p].setdefault("s", SimpleNamespace(t=0, m=0, v=self.START, buffer=0))
            s.t += 1
            p.copy_(self.next_value(SimpleNamespace(**group), s, p, p.grad, norm))


def average(s, g, b1, b2):
    s.m = b1 * s.m + (1 - b1) * g
    s.v = b2 * s.v + (1 - b2) * g * g


class BertAdam(Reference):
    DEFAULTS: ClassVar = {
        "warmup": -1,
        "t_total": -1,
        "schedule": "warmup_linear",
        "max_grad_norm": -1,
    }

    def next_value(self, o, s, p, g, norm):
        if o.max_grad_norm > 0 and not norm <= o.max_grad_norm:
            g = g * o.max_grad_norm / (norm + 1e-6)
        average(s, g, 0.9, 0.99)
        x = (s.t - 1) / o.t_total
        if o.t_total == -1:
            factor = 1
        elif x < o.warmup:
            factor = x / o.warmup
        else:
            factor = {
                "warmup_constant": 1,
                "warmup_cosine": 0.5 * (1 + math.cos(math.pi * x)),
                "warmup_linear": max((x - 1) / (max(o.warmup, 0) - 1), 0),
                "warmup_poly": max(1 - x, 0) ** 0.5,
            }[o.schedule]
        return p - o.lr * factor * (s.m / (s.v.sqrt() + 1e-6) + 0.01 * p)


class Lamb(Reference):
    DEFAULTS: ClassVar = {
        "lr": 1e-3,
        "weight_decay": 0,
        "adam": False,
        "use_global_grad_norm": False,
    }

    def next_value(self, o, s, p, g, norm):
        average(s, g / max(norm, 1) if o.use_global_grad_norm else g, 0.9, 0.999)
        step = s.m / (s.v.sqrt() + 1e-6) + o.weight_decay * p
        unscaled = o.adam or p.norm() == 0 or step.norm() == 0
        return p - o.lr * step * (1 if unscaled else min(p.norm(), 10) / step.norm())


class AdamP(Reference):
    DEFAULTS: ClassVar = {
        "lr": 1e-3,
        "weight_decay": 0,
        "delta": 0.1,
        "wd_ratio": 0.1,
        "nesterov": False,
    }
    projections: ClassVar = set()

    def next_value(self, o, s, p, g, norm):
        average(s, g, 0.9, 0.999)
        step = 0.9 * s.m + 0.1 * g if o.nesterov else s.m
        step = step / (s.v.sqrt() / math.sqrt(1 - 0.999**s.t) + 1e-8)
        ratio = 1
        for rows in (len(p), 1) if p.dim() > 1 else ():
            w, d = p.reshape(rows, -1), step.reshape(rows, -1)
            cosine = torch.cosine_similarity(w.double(), g.reshape(rows, -1).double()).abs().max()
            if cosine < o.delta / math.sqrt(w.size(1)):
                unit = w / (w.norm(dim=1, keepdim=True) + 1e-8)
                step = (d - unit * (unit * d).sum(1, keepdim=True)).reshape(p.shape)
                ratio = o.wd_ratio
                self.projections.add("whole" if rows == 1 else "rows")
                break
        return p * (1 - o.lr * o.weight_decay * ratio) - o.lr / (1 - 0.9**s.t) * step


class RMSpropTF(Reference):
    DEFAULTS: ClassVar = {
        "lr": 1e-2,
        "weight_decay": 0,
        "momentum": 0,
        "centered": False,
        "decoupled_decay": False,
        "lr_in_momentum": True,
    }
    START = 1

    def next_value(self, o, s, p, g, norm):
        if o.decoupled_decay:
            p = p - o.weight_decay * p
        else:
            g = g + o.weight_decay * p
        average(s, g, 0.9, 0.9)
        step = g / (s.v - (s.m.double() ** 2 if o.centered else 0) + 1e-10).sqrt()
        s.buffer = o.momentum * s.buffer + step * (o.lr if o.lr_in_momentum else 1)
        return p - s.buffer * (1 if o.lr_in_momentum else o.lr)

# SPDX-License-Identifier: MIT
"""Liger-Kernel on "cuda", beside plain PyTorch on the CPU. Each case gives both sides' results."""

import copy
import functools

import torch
import torch.nn.functional as F
import transformers
from cases import run_cases
from liger_kernel.transformers import apply_liger_kernel_to_llama
from liger_kernel.transformers import functional as liger

ROWS, WIDTH, CLASSES = 37, 200, 1003


def outcome(function, inputs):
    """The results, then the gradients. Some kernels overwrite their input and its gradient."""
    leaves = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    results = function(*(each.clone() for each in leaves))
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    slopes = [torch.randn(each.shape, generator=generator) for each in results]
    sum(
        (each * slope.to(each.device)).sum() for each, slope in zip(results, slopes, strict=True)
    ).backward()
    tensors = [*results, *(each.grad for each in leaves if each.requires_grad)]
    return [each.detach().cpu().double() for each in tensors]


def compare(kernel, plain, *makers):
    """A maker is a tensor, or the shape of a random one."""

    def case():
        results = {}
        for dtype in (torch.float32, torch.bfloat16):
            inputs = [
                each if torch.is_tensor(each) else torch.randn(each).to(dtype) for each in makers
            ]
            exact = [each.double() if each.is_floating_point() else each for each in inputs]
            results[str(dtype)] = (
                outcome(kernel, [each.cuda() for each in inputs]),
                outcome(plain, exact),
            )
        return results

    return case


def rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def rotate(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def sparsemax(x):
    ranks = torch.arange(1, x.shape[-1] + 1)
    threshold = ((x.sort(descending=True).values.cumsum(-1) - 1) / ranks).amax(-1, keepdim=True)
    return (x - threshold).relu()


def jensen_shannon(log_q, log_p):
    log_mean = torch.logaddexp(log_p, log_q) - torch.tensor(2.0).log()
    parts = (
        F.kl_div(log_mean, each, reduction="batchmean", log_target=True) for each in (log_p, log_q)
    )
    return sum(parts) / 2


def kernels():
    matrix, logits = (ROWS, WIDTH), (ROWS, CLASSES)
    labels = torch.randint(CLASSES, (ROWS,)).index_fill_(0, torch.tensor([3, 20]), -100)
    angles = torch.randn(1, 19, 16).repeat(1, 1, 2)
    teacher = torch.randn(logits).log_softmax(1)
    smooth = {"label_smoothing": 0.1}

    def against_teacher(loss, shown=teacher):
        return lambda x: loss(x.float().log_softmax(1), shown.to(x.device))

    return {
        "rms_norm": (functools.partial(liger.liger_rms_norm, eps=1e-6), rms_norm, matrix, WIDTH),
        "add_rms_norm": (
            functools.partial(liger.liger_fused_add_rms_norm, eps=1e-6),
            lambda x, residual, weight: (rms_norm(x + residual, weight), x + residual),
            *(matrix, matrix, WIDTH),
        ),
        "layer_norm": (
            functools.partial(liger.liger_layer_norm, eps=1e-5),
            lambda x, weight, bias: F.layer_norm(x, [WIDTH], weight, bias),
            *(matrix, WIDTH, WIDTH),
        ),
        "group_norm": (
            lambda x, weight, bias: liger.liger_group_norm(x, weight, bias, 6, 3, 1e-5),
            lambda x, weight, bias: F.group_norm(x, 3, weight, bias),
            *((4, 6, 50), 6, 6),
        ),
        "dyt": (
            liger.liger_dyt,
            lambda x, alpha, gamma, beta: gamma * (alpha * x).tanh() + beta,
            *(matrix, 1, WIDTH, WIDTH),
        ),
        "swiglu": (liger.liger_swiglu, lambda a, b: F.silu(a) * b, matrix, matrix),
        "geglu": (
            liger.liger_geglu,
            lambda a, b: F.gelu(a, approximate="tanh") * b,
            matrix,
            matrix,
        ),
        "relu_squared": (liger.liger_relu_squared, lambda x: x.relu().square(), matrix),
        "rope": (
            lambda q, k: liger.liger_rope(q, k, angles.cos().to(q), angles.sin().to(q)),
            lambda q, k: (rotate(q, angles), rotate(k, angles)),
            *((2, 6, 19, 32), (2, 3, 19, 32)),
        ),
        "softmax": (liger.liger_softmax, lambda x: x.softmax(-1), logits),
        "sparsemax": (liger.liger_sparsemax, sparsemax, matrix),
        "cross_entropy": (
            functools.partial(liger.liger_cross_entropy, **smooth),
            functools.partial(F.cross_entropy, **smooth),
            *(logits, labels),
        ),
        "linear_cross_entropy": (
            liger.liger_fused_linear_cross_entropy,
            lambda x, weight, target: F.cross_entropy(x @ weight.T, target),
            *((ROWS, 4), (CLASSES, 4), labels),
        ),
        "kl_div": (
            against_teacher(
                functools.partial(liger.liger_kl_div, reduction="batchmean"), teacher.exp()
            ),
            against_teacher(functools.partial(F.kl_div, reduction="batchmean"), teacher.exp()),
            logits,
        ),
        "jsd": (against_teacher(liger.liger_jsd), against_teacher(jensen_shannon), logits),
        "tvd": (
            against_teacher(functools.partial(liger.liger_tvd, reduction="sum")),
            against_teacher(lambda p, q: (p - q).abs().sum() / 2),
            logits,
        ),
    }


def train(model, batches):
    optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
    for batch in batches.to(model.device):
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def llama():
    config = transformers.LlamaConfig(
        vocab_size=97,
        hidden_size=48,
        intermediate_size=100,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    plain = transformers.LlamaForCausalLM(config)
    patched = copy.deepcopy(plain).cuda()
    # Each sequence counts up, which is quick to learn.
    batches = (torch.randint(97, (30, 4, 1)) + torch.arange(24)) % 97
    expected = train(plain, batches)
    apply_liger_kernel_to_llama(model=patched)
    return train(patched, batches), expected


torch.manual_seed(0)
run_cases(**{name: compare(*parts) for name, parts in kernels().items()}, llama=llama)

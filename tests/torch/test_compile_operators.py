# SPDX-License-Identifier: MIT
"""PyTorch's samples for each operator, compiled and replayed, against the same in eager mode.

Dynamo would add only time here, so the graphs come straight from AOTAutograd.
"""

import pytest
import torch
from compiling import compile_directly
from torch.utils import _pytree

pytestmark = pytest.mark.full

SAMPLES = 3
# Their results are undefined, or differ from call to call in eager mode too.
UNREPEATABLE = ("empty", "new_empty", "resize", "as_strided", "jiterator")


def outcome(function, tensors):
    """The values, and then the tensors: while those live, the next call has other addresses."""
    torch.manual_seed(0)
    own = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
    results = [each for each in _pytree.tree_leaves(function(*own)) if torch.is_tensor(each)]
    outputs, inputs = ([each for each in group if each.requires_grad] for group in (results, own))
    slopes = [torch.rand(each.shape, device=each.device).to(each.dtype) for each in outputs]
    grads = torch.autograd.grad(outputs, inputs, slopes, allow_unused=True) if outputs else ()
    return (
        _pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, (own, results, grads)),
        own,
        results,
    )


def can_be_traced(function, tensors):
    from functorch.compile import aot_function, nop

    try:
        outcome(aot_function(function, nop), tensors)
    except Exception:
        return False
    return True


def compare(info, sample):
    """False if eager mode or tracing cannot take the sample."""
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [each for each in leaves if torch.is_tensor(each)]

    def function(*given):
        rest = iter(given)
        merged = [next(rest) if torch.is_tensor(each) else each for each in leaves]
        first, args, kwargs = _pytree.tree_unflatten(merged, structure)
        return info.op(first, *args, **kwargs)

    torch.npu.reset_compile_counts()
    try:
        expected = outcome(function, tensors)
    except (RuntimeError, NotImplementedError, TypeError):
        return False
    compiled = compile_directly(function)
    try:
        kept = [outcome(compiled, tensors) for _ in range(3)]
    except Exception:
        if can_be_traced(function, tensors):
            raise
        return False
    for actual in kept:
        torch.testing.assert_close(actual[0], expected[0], equal_nan=True)
    return True


def is_fusible(info):
    from torch_npu._compile.decompositions import DECOMPOSITIONS
    from torch_npu._compile.rules import RULES

    names = {target.__name__.partition(".")[0].strip("_") for target in (*RULES, *DECOMPOSITIONS)}
    return info.name.rpartition(".")[2] in names


@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "least"),
    [(torch.float32, 900), (torch.bfloat16, 300), (torch.int8, 200), (torch.bool, 150)],
    ids=str,
)
def test_compiled_operators_equal_eager_ones(dtype, least, monkeypatch):
    from torch.testing._internal import common_methods_invocations as samples_of

    # It seeds the generator inside the function, which a graph does not repeat.
    monkeypatch.setattr(samples_of, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k))
    compared, failures = 0, []
    for info in samples_of.op_db:
        if info.name.startswith(UNREPEATABLE) or dtype not in info.supported_dtypes("cpu"):
            continue
        if dtype != torch.float32 and not is_fusible(info):
            continue
        differentiates = dtype == torch.float32 and info.supports_autograd
        try:
            samples = list(info.sample_inputs("npu", dtype, requires_grad=differentiates))
        except (RuntimeError, NotImplementedError):
            continue
        for sample in samples[:: -(len(samples) // SAMPLES or 1)][:SAMPLES]:
            try:
                compared += compare(info, sample)
            except Exception as error:
                failures.append(f"{info.full_name}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)
    assert compared >= least

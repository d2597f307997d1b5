# SPDX-License-Identifier: MIT
"""Decides whether the NPU's results equal the CPU's. The same rules hold for every operator."""

import contextlib
import math
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .placement import Placement, flatten

# An element may differ from the reference r by TOLERANCE * (1 + |r|). Integers must be equal.
TOLERANCE = {
    torch.float64: 1e-7,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
    torch.complex64: 1e-4,
}
# Where rounding errors add up, the NPU may be this many times as far from float64 as the CPU is.
ERROR_RATIO = 4
DRAWS = 64
# The two-sample Kolmogorov-Smirnov bound for DRAWS each, at a significance of one in a million.
KS_BOUND = math.sqrt(-math.log(0.5e-6) / DRAWS)


class Mismatch(Exception):
    pass


class WrongSign(Mismatch):
    """The results are equal, but for the sign of a zero."""


class NoReference(Exception):
    """The CPU itself refuses the sample."""


def results(run, placement):
    values = flatten(run(placement))
    return [v.detach().cpu() if isinstance(v, torch.Tensor) else v for v in values]


def _real(tensor):
    tensor = tensor.resolve_conj().to_dense()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _errors(actual, expected, dtype):
    """Each element's error in units of the tolerance. A stray NaN or infinity is infinitely bad."""
    own = _real(actual).dtype
    tolerance = max(TOLERANCE[own], TOLERANCE.get(dtype, 0))
    rounded = _real(expected).to(own).double()
    a, e = _real(actual).double(), _real(expected).double()
    size = e.abs()
    same = (a == rounded) | (a.isnan() & e.isnan())
    if expected.is_complex():
        # Rounding follows the modulus. Which part of a product overflows, and whether to an
        # infinity or a NaN, depends on the order of its steps.
        size = size.nan_to_num(0, 0).norm(dim=-1, keepdim=True)
        same |= ~a.isfinite().all(-1, keepdim=True) & ~rounded.isfinite().all(-1, keepdim=True)
    errors = ((a - e).abs() / (tolerance * (1 + size))).nan_to_num(math.inf, math.inf)
    return errors.masked_fill(same, 0)


def _rounds(dtype):
    return dtype.is_floating_point or dtype.is_complex


def _inexact(value):
    return isinstance(value, torch.Tensor) and _rounds(value.dtype)


def _equal(actual, expected, dtype):
    if _inexact(expected):
        return torch.equal(_real(actual), _real(expected)) or bool(
            (_errors(actual, expected, dtype) <= 1).all()
        )
    if isinstance(expected, torch.Tensor):
        return torch.equal(actual.to_dense(), expected.to_dense())
    return repr(actual) == repr(expected)  # NaN equals itself here


def _check_metadata(actual, expected):
    def describe(v):
        return (v.dtype, tuple(v.shape)) if isinstance(v, torch.Tensor) else type(v)

    ours, theirs = [describe(v) for v in actual], [describe(v) for v in expected]
    if ours != theirs:
        raise Mismatch(f"results are {ours}, not {theirs}")


def _as_accurate(actual, expected, exact, dtype):
    if not _inexact(exact) or exact.shape != expected.shape or not _inexact(expected):
        return False
    ours, theirs = _errors(actual, exact, dtype), _errors(expected, exact, dtype)
    allowed = max(1.0, ERROR_RATIO * float(theirs.nan_to_num(posinf=0).max()))
    return bool(((ours <= allowed) | (_errors(actual, expected, dtype) <= 1)).all())


def _draws(run, device, gaps, count):
    """Results under different seeds. op_db's wrappers would set the same one each time."""
    seed = torch.manual_seed
    with mock.patch.object(torch, "manual_seed", lambda _: None):
        for draw in range(count):
            seed(draw)
            yield results(run, Placement(device, gaps=gaps))


def _statistics(values):
    flat = [_real(v).double().flatten() for v in values if isinstance(v, torch.Tensor)]
    return [float(s) for v in flat if v.numel() for s in (v[0], v[-1], v.mean(), v.square().mean())]


def _check_distribution(run, dtype, gaps):
    ours, theirs = (
        torch.tensor([_statistics(v) for v in _draws(run, device, gaps, DRAWS)]).nan_to_num(1e30)
        for device in ("npu", "cpu")
    )

    def lead(a, b):
        """How far a's distribution function runs ahead of b's, rounding apart."""
        reach = a + TOLERANCE.get(dtype, TOLERANCE[torch.float32]) * (1 + a.abs())
        return ((a <= a[:, None]).sum(1) - (b <= reach[:, None]).sum(1)).max() / DRAWS

    distance = float(max(lead(ours, theirs), lead(theirs, ours)))
    if distance > KS_BOUND:
        raise Mismatch(f"the distributions are {distance:.2f} apart")


class _SeedWatch(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen |= torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        return func(*args, **kwargs or {})


def _may_draw(run, dtype):
    """Asked in float64, because some of the CPU's kernels take seconds in the half types."""
    try:
        with _SeedWatch() as watch:
            run(Placement("cpu", widen=dtype if _rounds(dtype) else None))
    except Exception:
        return True
    return watch.seen


def _is_random(run, gaps):
    first, *others = _draws(run, "cpu", gaps, 16)
    return any(
        not _equal(a, b, None) for other in others for a, b in zip(first, other, strict=True)
    )


def _describe(position, actual, expected, dtype):
    if not isinstance(expected, torch.Tensor):
        return f"result {position} is {actual}, not {expected}"
    wrong = _errors(actual, expected, dtype) > 1 if _inexact(expected) else actual != expected
    return (
        f"result {position} {list(expected.shape)} has {int(wrong.sum())} wrong elements, first "
        f"{_real(actual)[wrong][0].item()} for {_real(expected)[wrong][0].item()}"
    )


def _check_signs(actual, expected):
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not _inexact(theirs):
            continue
        a, e = _real(ours), _real(theirs)
        wrong = (a == 0) & (e == 0) & (a.signbit() != e.signbit())
        if wrong.any():
            raise WrongSign(f"result {position} has {a[wrong][0].item()} for {e[wrong][0].item()}")


def check(run, dtype, gaps, signs=False):
    """Raises Mismatch unless run(placement) gives the same on both devices.

    With signs, 0.0 and -0.0 differ.
    """
    try:
        expected = results(run, Placement("cpu", gaps=gaps))
    except Exception as error:
        raise NoReference(str(error)) from error
    actual = results(run, Placement("npu", gaps=gaps))
    _check_metadata(actual, expected)
    wrong = [
        i for i, pair in enumerate(zip(actual, expected, strict=True)) if not _equal(*pair, dtype)
    ]
    if not wrong:
        if signs:
            _check_signs(actual, expected)
        return
    if _may_draw(run, dtype) and _is_random(run, gaps):
        _check_distribution(run, dtype, gaps)
        return
    exact = []
    if _rounds(dtype):
        with contextlib.suppress(Exception):
            exact = results(run, Placement("cpu", gaps=gaps, widen=dtype))
    for i in wrong:
        if len(exact) != len(actual) or not _as_accurate(actual[i], expected[i], exact[i], dtype):
            raise Mismatch(_describe(i, actual[i], expected[i], dtype))

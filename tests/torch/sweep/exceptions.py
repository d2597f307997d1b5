# SPDX-License-Identifier: MIT
"""The entries that are not compared in the ordinary way, each with the reason."""

import dataclasses
import math

import torch

from .placement import gradients

# These get no edge values, as their inputs' values decide how much memory the result takes.
SIZED_BY_VALUES = {"bincount", "nn.functional.one_hot"}

# The CPU dies of dividing the lowest integer by -1, so these get the one above it.
NO_LOWEST_INTEGER = {"gcd", "lcm"}

# The CPU takes a step for each degree, so these get the limits of int16 in the wider types.
LIMITS_OF_16_BITS = {"special.laguerre_polynomial_l", "special.legendre_polynomial_p"}

# Their first argument must stay sorted, so it gets no edge values.
ORDINARY_INPUT = {"searchsorted"}

# Only the first argument gets edge values. Boundaries must stay sorted, and the CPU's grid sampler
# reads out of bounds where a grid is not finite.
ORDINARY_ARGUMENTS = {
    "bucketize",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "nn.functional.grid_sample",
}

# Patterns for the entries in which the sign of a zero is left open.
UNSIGNED_ZEROS = [
    # It follows from how a sum of products is arranged.
    *(
        "add*mm*",
        "addmv",
        "addr",
        "baddbmm",
        "bmm*",
        "mm",
        "mv",
        "*matmul*",
        "dot",
        "vdot",
        "inner",
    ),
    *("einsum", "tensordot", "linalg.multi_dot", "*linear", "*conv*", "lerp"),
    *("fft.*fft", "fft.*fft[2n]", "*stft"),
    *("*_norm", "*batch_norm*", "*interpolate*", "*upsample*", "*grid_sample*"),
    # The elements of solutions and factors are such sums too.
    *("*lu_solve", "linalg.solve_triangular", "geqrf", "ormqr", "linalg.ldl_factor_ex"),
    # The CPU multiplies integers first, and those have only one zero.
    "native_dropout_backward",
    # These choose among equal elements, and the CPU's vector and scalar loops choose differently.
    *("clamp", "clamp_max", "clamp_min", "fmax", "fmin", "max.binary", "maximum"),
    *("min.binary", "minimum", "mode"),
]

# The same in complex types, where a product or a quotient is itself such a sum.
UNSIGNED_COMPLEX_ZEROS = [
    *("sgn", "*silu*", "*pow*", "*prod", "linalg.vander", "linalg.det", "linalg.eigh"),
    *("*cholesky*", "*ldl_*", "*lu_factor*", "lu", "linalg.lu"),
]

# These promise a shape, strides and a type, and no values.
UNDEFINED_VALUES = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}

# For the half types these return their saved statistics in float32, as on CUDA, while the CPU
# rounds them. They are compared after rounding.
WIDER_STATISTICS = {
    "_batch_norm_with_update",
    "_native_batch_norm_legit",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
}

# The CPU misreads concatenated targets that have gaps, so there is no reference for that layout.
CPU_NEEDS_DENSE = {"nn.CTCLoss"}

# PyTorch wants the tensors after the first on the CPU, whatever the device.
ARGUMENTS_ON_CPU = {"tensor_split"}

# The CPU may reorder equal elements unless it is told not to. The device never does, so the stable
# form is its reference.
STABLE_REFERENCES = {
    "argsort": lambda x, dim=-1, descending=False, stable=None: x.argsort(
        dim=dim, descending=descending, stable=True
    ),
    "msort": lambda x: x.sort(dim=0, stable=True).values,
    "sort": lambda x, dim=-1, descending=False, stable=None: x.sort(
        dim=dim, descending=descending, stable=True
    ),
}

# Left to choose, PyTorch sums these in float32 on the CPU, and in the input's type on devices other
# than CUDA. The CPU is given the device's choice, so that both run the same algorithm.
CHOSEN_BY_DEVICE = {"nn.functional.linear_cross_entropy.chunked_none", "nn.LinearCrossEntropyLoss"}


def device_choice(options, dtype):
    if options is None or options.acc_policy != "auto":
        return options
    return dataclasses.replace(options, acc_policy="compact", acc_dtype=options.acc_dtype or dtype)


def is_fourier_transform(name):
    return name.endswith("stft") or (name.startswith("fft.") and "shift" not in name)


def by_lines(name, output, args, kwargs):
    """Each transform's largest magnitude, and its elements in units that grow with a large one.

    Every input reaches every frequency, so rounding errors follow the largest. For the same reason
    a transform becomes NaN if it is not finite: which elements are infinite, which NaN, and which
    spared by a factor of exactly 0, depends on how the library splits the length.
    """
    if name == "stft":
        dims = -2 if output.is_complex() else (-3, -1)
    elif name == "istft":
        dims = -1
    elif (dims := kwargs.get("dim")) is None:
        lengths = kwargs.get("s") or args[0].shape
        dims = tuple(range(-{"t": 1, "2": 2, "n": len(lengths)}[name[-1]], 0))
    output = output.detach().cpu()
    peak = output.abs().amax(dims, keepdim=True).nan_to_num(math.nan, math.nan)
    return peak, output / (1 + peak / 100)


# These project on random vectors. Both devices get the same ones, so their results can be equal.
SAME_DRAWS = {"pca_lowrank", "svd_lowrank"}


def fixed_randn(*shape, dtype, device):
    wide = torch.empty(shape, dtype=torch.promote_types(dtype, torch.float64))
    return wide.normal_(generator=torch.Generator().manual_seed(0)).to(dtype).to(device)


# These may return the index of any of several equal elements. The value is where dim comes among
# the arguments.
ANY_OF_EQUALS = {"kthvalue": 2, "median": 1, "mode": 1, "nanmedian": 1, "topk": 2}


def choice_free(name, output, args, kwargs, leaves):
    """The values, the elements that the indices name, and the gradient summed along dim."""
    values, indices = output
    source, position = args[0], ANY_OF_EQUALS[name]
    dim = args[position] if len(args) > position else kwargs.get("dim", -1)
    named = source.gather(dim, indices.unsqueeze(dim) if indices.dim() < source.dim() else indices)
    return values, named, [g.sum(dim) for g in gradients(values, leaves)]

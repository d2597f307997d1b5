# SPDX-License-Identifier: MIT
"""Matrix products in groups, as for the experts of a layer."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torch_npu._fused import quantization
from torch_npu._fused.formulas import formula
from torch_npu._fused.library import (
    LIBRARY,
    check_choice,
    check_indices,
    check_shape,
    choose,
    operator,
    refuse,
)

_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_ENDS, _SIZES, _PAIRS = 0, 1, 2
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    0: lambda x: x,
    1: torch.relu,
    2: lambda x: functional.gelu(x, approximate="tanh"),
    4: lambda x: formula("fast_gelu", x),
    5: functional.silu,
}

# These arguments have a tensor for each weight.
_TERMS = ("bias", "scale", "offset", "antiquant_scale", "antiquant_offset")
Terms = dict[str, Tensor]


def _sizes(ends: list[int], total: int) -> list[int]:
    """Of the groups, and last of what follows them."""
    sizes = [end - start for start, end in itertools.pairwise([0, *ends, total])]
    if min(sizes) < 0:
        raise ValueError(
            f"group_list must give groups that end in order between 0 and {total}, "
            f"but they end at {ends}"
        )
    return sizes


def _new_result(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    shape = a.size(0), b.size(-1)
    dtype = a.dtype if a.is_floating_point() else torch.int32
    return a.new_empty(shape if b.dim() == 3 else (ends.size(0), *shape), dtype=dtype)


def _multiply_groups(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """[M, K] times [G, K, N] in groups of rows, or times [K, N] in groups along K.

    The host reads the ends, so to torch.compile this is one operator.
    """
    result, multiply = _new_result(a, b, ends), torch.mm if a.is_floating_point() else torch._int_mm
    if b.dim() == 3:
        sizes = _sizes(ends.tolist(), a.size(0))
        *parts, rest = result.split(sizes)
        rest.zero_()
        groups = zip(a.split(sizes), b.unbind(), parts, strict=False)
    else:
        sizes = _sizes(ends.tolist(), a.size(1))
        groups = zip(a.split(sizes, 1), b.split(sizes), result.unbind(), strict=False)
    for left, right, out in groups:
        if out.numel():
            multiply(left, right, out=out)
    return result


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> Any:
    a, b, ends = ctx.saved_tensors
    a_grad = b_grad = None
    if ctx.needs_input_grad[0]:
        a_grad = _grouped(grad, b.mT, ends) if b.dim() == 3 else _grouped(b, grad.mT, ends).T
    if ctx.needs_input_grad[1]:
        b_grad = _grouped(a.T, grad, ends)
    return a_grad, b_grad, None


LIBRARY.define("_grouped_product(Tensor a, Tensor b, Tensor ends) -> Tensor")
LIBRARY.impl("_grouped_product", _multiply_groups, "PrivateUse1")
LIBRARY.impl("_grouped_product", _new_result, "Meta")
_grouped = torch.ops.npu._grouped_product.default
torch.library.register_autograd(_grouped, _gradients, setup_context=_save, lib=LIBRARY)


def _dequantized(x: Tensor, weight: Tensor, terms: Terms) -> Tensor:
    if "antiquant_scale" not in terms:
        raise TypeError(f"A weight of {weight.dtype} needs antiquant_scale for an x of {x.dtype}")
    scale, offset = terms.pop("antiquant_scale"), terms.pop("antiquant_offset", None)
    *groups, depth, columns = weight.shape
    check_shape("antiquant_scale", scale, [*groups, columns], [*groups, None, columns])
    if offset is not None:
        check_shape("antiquant_offset", offset, scale.shape)
    if scale.dim() < weight.dim():
        scale, offset = scale.unsqueeze(-2), None if offset is None else offset.unsqueeze(-2)
    count = scale.size(-2)
    if not count or depth % count:
        raise ValueError(f"antiquant_scale's {count} groups must divide the weight's {depth} rows")
    size = depth // count if count > 1 else 0
    return quantization.dequantized_weight(weight, scale, offset, size, x.dtype)


def _product(
    x: Tensor, weight: Tensor, terms: Terms, ends: Tensor | None, act_type: int, code: Any
) -> Tensor:
    """One product, or with ends, one for each group of rows. It uses the terms up."""
    groups = [] if ends is None else [ends.size(0)]
    check_shape("weight", weight, [*groups, None, None])
    if x.dim() < 2 or ends is not None:
        check_shape("x", x, [None, None])
    is_float = x.is_floating_point() and x.dtype not in quantization.FLOAT8
    if not is_float:
        x = quantization.unpacked("x", x)
    if not weight.is_floating_point() or weight.dtype in quantization.FLOAT8:
        weight = quantization.unpacked("weight", weight, x.size(-1))
        if is_float:
            weight = _dequantized(x, weight, terms)
        else:
            x, weight = quantization.summable(x, weight)
    check_shape("weight", weight, [*groups, x.size(-1), None])
    if x.dtype != weight.dtype:
        raise TypeError(f"x and weight must have one type, but have {x.dtype} and {weight.dtype}")

    def for_rows(name: str) -> Tensor | None:
        if (term := terms.pop(name, None)) is None:
            return None
        check_shape(name, term, [*groups, weight.size(-1)])
        if ends is None:
            return term
        rows = torch.searchsorted(ends, torch.arange(x.size(0), device=x.device), right=True)
        return functional.pad(term, (0, 0, 0, 1)).index_select(0, rows)

    result = quantization.product(x, weight) if ends is None else _grouped(x, weight, ends)
    bias = for_rows("bias")
    if is_float:
        dtype = quantization.as_type("output_dtype", code, (x.dtype,))
        result = result if bias is None else result + bias
    else:
        dtype = quantization.as_type("output_dtype", code, quantization.PRODUCT_TYPES)
        refuse(act_type=dtype == torch.int32 and act_type)
        scales = for_rows("scale"), for_rows("offset"), terms.pop("per_token_scale", None)
        result = quantization.rescaled(result, *scales, bias, dtype)
    if terms:
        raise ValueError(f"{' and '.join(terms)} cannot be used with these types of x and weight")
    return quantization.narrowed(choose("act_type", act_type, _ACTIVATIONS)(result), dtype)


def _ends(group_list: Tensor, kind: int) -> Tensor:
    check_indices(group_list=group_list)
    check_shape("group_list", group_list, [None, 2] if kind == _PAIRS else [None])
    if kind == _ENDS:
        return group_list.long().contiguous()
    return (group_list[:, 1] if kind == _PAIRS else group_list).cumsum(0)


def _by_depth(x: Tensor, weight: Tensor, ends: Tensor, code: Any) -> Any:
    check_shape("x", x, [None, None])
    check_shape("weight", weight, [x.size(1), None])
    if not x.is_floating_point() or x.dtype != weight.dtype:
        raise TypeError(f"group_type=2 needs one float type, not {x.dtype} and {weight.dtype}")
    quantization.as_type("output_dtype", code, (x.dtype,))
    return _grouped(x, weight, ends)


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


def _separately(
    lists: dict[str, list[Tensor]], ends: list[int] | None, act_type: int, code: Any
) -> list[Tensor]:
    """The groups' sizes are known on the host."""
    if lists["weight"][0].dim() == 3 and len(lists["weight"]) == 1:
        lists |= {name: [*lists[name][0].unbind()] for name in ("weight", *_TERMS) if name in lists}
    if ends is not None:
        *sizes, rest = _sizes(ends, sum(each.size(0) for each in lists["x"]))
        if rest or (len(lists["x"]) > 1 and sizes != [each.size(0) for each in lists["x"]]):
            raise ValueError(f"group_list must end where the rows of x do, but is {ends}")
        for name in ("x", "per_token_scale"):
            if len(lists.get(name, ())) == 1:
                lists[name] = [*lists[name][0].split_with_sizes(sizes)]
    count = len(lists["weight"])
    for name, tensors in lists.items():
        if len(tensors) != count:
            raise ValueError(f"There are {count} weights, but {name} has {len(tensors)} groups")
    groups = [{name: tensors[i] for name, tensors in lists.items()} for i in range(count)]
    return [
        _product(each.pop("x"), each.pop("weight"), each, None, act_type, code) for each in groups
    ]


def _together(
    lists: dict[str, list[Tensor]], group_list: Tensor, kind: int, act_type: int, code: Any
) -> Tensor:
    """The groups' sizes are on the device."""
    ends, is_stacked = _ends(group_list, kind), lists["weight"][0].dim() == 3
    terms = {}
    for name, tensors in lists.items():
        if name in ("x", "per_token_scale"):
            terms[name] = _joined(tensors)
        else:
            stack = _joined(tensors) if is_stacked else torch.stack(tensors)
            terms[name] = stack.index_select(0, group_list[:, 0]) if kind == _PAIRS else stack
    return _product(terms.pop("x"), terms.pop("weight"), terms, ends, act_type, code)


def _grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    group_list: Tensor | list[int] | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    act_type: int | None,
    output_dtype: Any,
    **others: Any,
) -> list[Tensor]:
    terms = {name: given for name in (*_TERMS, "per_token_scale") if (given := others.pop(name))}
    refuse(**{name: given not in (None, []) for name, given in others.items()})
    kind, act_type = group_list_type or _ENDS, act_type or 0
    check_choice("group_list_type", kind, (_ENDS, _SIZES, _PAIRS))
    check_choice("group_type", group_type, (None, _UNGROUPED, _BY_ROWS, _BY_DEPTH))
    joins = choose("split_item", split_item or 0, {0: False, 1: False, 2: True, 3: True})
    if not x or not weight:
        raise ValueError("x and weight must each hold a tensor")
    if group_type == _UNGROUPED and group_list is not None:
        raise ValueError("group_type=-1 takes no group_list")
    lists = {"x": x, "weight": weight, **terms}

    if not isinstance(group_list, Tensor):
        if group_type == _BY_DEPTH or (kind == _PAIRS and group_list):
            raise ValueError("group_type=2 and group_list_type=2 need a tensor as group_list")
        ends = [*itertools.accumulate(group_list)] if group_list and kind == _SIZES else group_list
        results = _separately(lists, ends or None, act_type, output_dtype)
        return [_joined(results)] if joins else results
    if not joins:
        raise ValueError("With a tensor as group_list there is one result: pass split_item=2")
    if group_type != _BY_DEPTH:
        return [_together(lists, group_list, kind, act_type, output_dtype)]
    if terms or act_type or kind == _PAIRS or len(x) + len(weight) > 2:
        raise NotImplementedError(
            "On npu, group_type=2 takes one x, one weight and a 1-d group_list, "
            "and no bias, scale or activation"
        )
    return [_by_depth(x[0], weight[0], _ends(group_list, kind), output_dtype)]


def _autocast_type(output_dtype: Any = None, **others: Any) -> torch.dtype:
    """As in PyTorch, a type that the call names comes before autocast's."""
    if output_dtype is None:
        return torch.get_autocast_dtype("npu")
    named = quantization.as_type("output_dtype", output_dtype, quantization.PRODUCT_TYPES)
    return named if named.is_floating_point else torch.get_autocast_dtype("npu")


def _define(overload: str, group_list: str, last: str) -> Callable[..., Any]:
    return operator(
        f"npu_grouped_matmul{overload}(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None,"
        " Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None,"
        " Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None,"
        f" {group_list}? group_list=None, Tensor[]? activation_input=None,"
        " Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None,"
        " int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0,"
        f" {last}) -> Tensor[]",
        autocast=_autocast_type,
        casts=2,
    )(_grouped_matmul)


npu_grouped_matmul = _define(
    "",
    "Tensor",
    "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None,"
    " int? scale_dtype=None, int? per_token_scale_dtype=None",
)
_define(".List", "int[]", "ScalarType? output_dtype=None")

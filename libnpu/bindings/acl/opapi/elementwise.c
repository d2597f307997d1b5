// SPDX-License-Identifier: MIT
/* Operators that are libnpu's formulas, with the types and shapes worked out. */
#include <math.h>

#include "expressions.h"

const npu_formula *find_formula(struct formula *formula)
{
    if (!formula->found)
        formula->found = npu_formula_find(formula->name);
    return formula->found;
}

struct operand negated(operand number, operand out)
{
    struct operand result = *number;

    if (number->number.dtype == NPU_F64 ||
        (number->number.dtype == NPU_U64 && is_float(out->view.dtype)))
        result.number = npu_scalar_float(-(double)value_of(number));
    else
        result.number.value.i64 = (int64_t)(0 - (uint64_t)number->number.value.i64);
    return result;
}

static bool is_wide_unsigned(npu_dtype type)
{
    return type == NPU_U16 || type == NPU_U32 || type == NPU_U64;
}

/* The type that holds both, where any float holds any integer. */
static npu_dtype promoted(npu_dtype a, npu_dtype b)
{
    if (a == b || b == NPU_BOOL)
        return a;
    if (a == NPU_BOOL || is_float(a) != is_float(b))
        return is_float(a) ? a : b;
    if (is_wide_unsigned(a) || is_wide_unsigned(b))
        return a == NPU_U64 || b == NPU_U64 ? NPU_U64 : NPU_I64;
    if (npu_dtype_size(a) == npu_dtype_size(b))
        return is_float(a) ? NPU_F32 : NPU_I16;
    return npu_dtype_size(a) > npu_dtype_size(b) ? a : b;
}

/*
 * The type in which a number keeps its value beside tensors of type. Programs pass 1.0f as the
 * alpha of integers, so a float that is whole counts as an integer.
 */
static npu_dtype beside_number(npu_dtype type, operand number, bool is_predicate)
{
    if (is_float(type))
        return type;

    long double value = value_of(number);

    if (number->number.dtype == NPU_F64 && !(fabsl(value) < 0x1p63 && value == truncl(value)))
        return NPU_F32;
    /* Rounding keeps the signs, which decide such a comparison. */
    if (is_predicate && type == NPU_U64 && value < 0)
        return NPU_F32;
    if (number->number.dtype == NPU_U64 && is_unsigned(type))
        return NPU_U64;
    return type == NPU_U64 || holds(type, value) ? type : NPU_I64;
}

static npu_dtype type_for(const npu_formula *formula, bool is_predicate, operand out,
                          const operand *arguments)
{
    npu_dtype type = NPU_BOOL;

    for (const operand *each = arguments; *each; each++)
        type = (*each)->is_number ? type : promoted(type, (*each)->view.dtype);
    /* A result is not rounded on its way to a wider output. */
    if (!is_predicate && is_float(out->view.dtype))
        type = promoted(type, out->view.dtype);
    for (const operand *each = arguments; *each; each++)
        type = (*each)->is_number ? beside_number(type, *each, is_predicate) : type;
    /* Nor is a number in front, which libnpu takes as a tensor of the type. */
    if (arguments[0]->is_number && is_float(type))
        type = promoted(type, NPU_F32);
    return npu_formula_takes(formula, type) ? type : NPU_F32;
}

/* No type holds both negative integers and those from 2^63 on. Sums and products wrap anyway. */
static aclError check_numbers(const struct call *call, const npu_formula *formula, npu_dtype type,
                              const operand *arguments)
{
    if (is_float(type) || formula == FIND_FORMULA("add") || formula == FIND_FORMULA("mul"))
        return ACL_SUCCESS;
    for (const operand *each = arguments; *each; each++)
        REQUIRE(!(*each)->is_number || holds(type, value_of(*each)),
                "%s is %.20Lg, which is outside the range of the tensors' type", (*each)->name,
                value_of(*each));
    return ACL_SUCCESS;
}

/* out must have the shape that the tensors broadcast to, but for leading 1s. */
static aclError check_shapes(const struct call *call, operand out, const operand *arguments)
{
    int64_t sizes[NPU_MAX_DIMS]; /* from the last dimension on */
    npu_tensor all = {0};
    bool fits = true;

    for (const operand *each = arguments; *each; each++) {
        const npu_tensor *view = &(*each)->view;

        for (int back = 0; back < view->ndim; back++) {
            int64_t size = view->shape[view->ndim - 1 - back];

            if (back == all.ndim)
                sizes[all.ndim++] = 1;
            REQUIRE(size == 1 || sizes[back] == 1 || size == sizes[back],
                    "%s has the shape %s, which does not broadcast with the inputs before it",
                    (*each)->name, shape_text(view).text);
            sizes[back] = size == 1 ? sizes[back] : size;
        }
    }
    for (int back = 0; back < all.ndim || back < out->view.ndim; back++) {
        int64_t size = back < out->view.ndim ? out->view.shape[out->view.ndim - 1 - back] : 1;

        fits &= size == (back < all.ndim ? sizes[back] : 1);
    }
    for (int d = 0; d < all.ndim; d++)
        all.shape[d] = sizes[all.ndim - 1 - d];
    return fits ? ACL_SUCCESS : expect_shape_of(call, out, &all);
}

static npu_status launch(npu_stream *stream, const npu_formula *formula, npu_dtype type,
                         operand out, const operand *arguments)
{
    npu_tensor inputs[NPU_FORMULA_MAX_PARAMETERS];
    npu_scalar scalars[NPU_FORMULA_MAX_PARAMETERS];
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;
    uint32_t count = 0;

    /* The numbers after the last tensor are the launch's scalars. */
    for (; arguments[count]; count++)
        args.input_count = arguments[count]->is_number ? args.input_count : count + 1;
    for (uint32_t i = 0; i < args.input_count; i++)
        inputs[i] = arguments[i]->is_number ? npu_tensor_immediate(&arguments[i]->number)
                                            : arguments[i]->view;
    for (uint32_t i = args.input_count; i < count; i++)
        scalars[args.scalar_count++] = arguments[i]->number;
    args.inputs = inputs;
    args.scalars = scalars;
    args.outputs = &out->view;
    args.output_count = 1;
    return npu_formula_launch(stream, formula, type, &args);
}

aclError apply(struct call *call, const npu_formula *formula, bool is_predicate, operand out,
               const operand *arguments)
{
    npu_dtype type = type_for(formula, is_predicate, out, arguments);

    if (call->stream)
        return LAUNCH(launch, formula, type, out, arguments);
    ACL_TRY(check_shapes(call, out, arguments));
    ACL_TRY(check_numbers(call, formula, type, arguments));
    return is_predicate ? ACL_SUCCESS : expect_to_hold(call, out, type);
}

aclError gelu(struct call *call, operand y, operand x, int64_t approximate)
{
    EXPECT_RANGE(approximate, 0, 1);
    return approximate ? FORMULA("gelu_tanh", y, x) : FORMULA("gelu", y, x);
}

static aclError halve(const struct call *call, operand x, int64_t dim, struct operand *out_halves)
{
    int d;

    ACL_TRY(find_dim(call, "dim", dim, &x->view, &d));

    int64_t half = x->view.shape[d] / 2;

    for (int i = 0; i < 2; i++)
        out_halves[i] = with_view(x, narrowed(&x->view, d, i * half, half, 1));
    REQUIRE(x->view.shape[d] % 2 == 0, "%s has the shape %s, which is odd along dimension %d",
            x->name, shape_text(&x->view).text, d);
    return expect_float(call, x);
}

aclError swiglu(struct call *call, operand out, operand x, int64_t dim)
{
    struct operand halves[2];

    ACL_TRY(halve(call, x, dim, halves));
    return FORMULA("swiglu", out, &halves[0], &halves[1]);
}

aclError geglu(struct call *call, operand out, operand outGelu, operand self, int64_t dim,
               int64_t approximate, bool activateLeft)
{
    struct operand halves[2];
    operand gate = &halves[!activateLeft], other = &halves[activateLeft];

    ACL_TRY(halve(call, self, dim, halves));
    ACL_TRY(gelu(call, outGelu, gate, approximate));
    return approximate ? FORMULA("geglu_tanh", out, gate, other)
                       : FORMULA("geglu", out, gate, other);
}

aclError clamp(struct call *call, operand out, operand self, operand low, operand high)
{
    REQUIRE(low || high, "clipValueMin and clipValueMax are both NULL");
    if (low && high)
        return FORMULA("clamp", out, self, low, high);
    return low ? FORMULA("maximum", out, self, low) : FORMULA("minimum", out, self, high);
}

aclError where(struct call *call, operand out, operand condition, operand a, operand b)
{
    struct operand truths = *condition;

    if (condition->type != ACL_UINT8)
        ACL_TRY(expect_type(call, condition, ACL_BOOL));
    /* The condition takes no part in the result's type. */
    truths.view.dtype = NPU_BOOL;

    const npu_formula *formula = FIND_FORMULA("where");
    npu_dtype type = type_for(formula, false, out, (const operand[]){&truths, a, b, NULL});
    const operand arguments[] = {condition, a, b, NULL};

    ACL_TRY(check_shapes(call, out, arguments));
    ACL_TRY(expect_to_hold(call, out, type));
    return LAUNCH(launch, formula, type, out, arguments);
}

aclError masked_fill(struct call *call, operand self, operand mask, operand value)
{
    ACL_TRY(expect_to_store(call, self, value));
    return where(call, self, mask, value, self);
}

aclError sum_of_list(struct call *call, operand out, const struct list *tensors)
{
    const struct operand one = {.number = npu_scalar_int(1), .is_number = true};

    REQUIRE(tensors->count, "%s is empty", tensors->name);
    for (size_t i = 0; i < tensors->count; i++) {
        operand each = &tensors->tensors[i];

        ACL_TRY(expect_type(call, each, out->type));
        ACL_TRY(expect_broadcast(call, each, &out->view));
        ACL_TRY(i ? FORMULA("add", out, out, each, &one) : copy(call, out, each));
    }
    return ACL_SUCCESS;
}

/* The first or the second element of each pair of the last dimension. */
static npu_tensor member_of_pairs(const npu_tensor *tensor, int member, bool neighbours)
{
    int last = tensor->ndim - 1;
    int64_t pairs = tensor->shape[last] / 2;

    return narrowed(tensor, last, neighbours ? member : member * pairs, pairs, neighbours ? 2 : 1);
}

aclError rotary(struct call *call, operand out, operand x, operand cos, operand sin, int64_t mode)
{
    const operand tensors[] = {x, cos, sin, out};
    npu_tensor members[2 * COUNT_OF(tensors)];
    npu_dtype type = NPU_F32;

    if (mode != 0 && mode != 1)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                            "%s: mode is %" PRId64 ", but only 0 and 1 are implemented", call->name,
                            mode);
    ACL_TRY(expect_shape_of(call, out, &x->view));
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        const npu_tensor *view = &tensors[i]->view;

        ACL_TRY(expect_rank(call, tensors[i], 1, NPU_MAX_DIMS));
        ACL_TRY(expect_float(call, tensors[i]));
        ACL_TRY(expect_broadcast(call, tensors[i], &x->view));
        REQUIRE(view->shape[view->ndim - 1] % 2 == 0, "%s has the shape %s, whose last size is odd",
                tensors[i]->name, shape_text(view).text);
        members[2 * i] = member_of_pairs(view, 0, mode);
        members[2 * i + 1] = member_of_pairs(view, 1, mode);
        type = promoted(type, view->dtype);
    }
    return LAUNCH(npu_formula_launch, FIND_FORMULA("rotary_pair"), type,
                  &(npu_program_args){sizeof(npu_program_args), .inputs = members, .input_count = 6,
                                      .outputs = &members[6], .output_count = 2});
}

/* SPDX-License-Identifier: MIT */
#include <npu/ops/elementwise.h>
#include <string.h>

#include "ops/kernel.h"
#include "ops/program_ops.h"

/* For an immediate of i64, u32 or u64. */
static bool fits_i32(const npu_tensor *tensor)
{
    int64_t value = 0;

    if (tensor->data)
        memcpy(&value, tensor->data, npu_hw_type_size(tensor->dtype));
    return value <= INT32_MAX && value >= (tensor->dtype == NPU_I64 ? INT32_MIN : 0);
}

/*
 * Widens *type to suit a tensor. A description that is not valid changes nothing here, and is
 * reported by the launch.
 */
static inline void widen(npu_dtype *type, const npu_tensor *tensor)
{
    npu_dtype own;

    if (!tensor || (unsigned int)tensor->dtype >= NPU_DTYPE_COUNT)
        return;
    own = npu_vector_register_type(tensor->dtype);
    if (tensor->flags) {
        /* An immediate widens the arithmetic only if its value would not survive otherwise. */
        own = npu_dtype_is_float(own)              ? NPU_F32
              : own == NPU_I32 || fits_i32(tensor) ? NPU_I32
                                                   : own;
    }
    *type = npu_vector_wider(*type, own);
}

static inline npu_status begin(npu_stream *stream, const npu_tensor *output, const char *name)
{
    NPU_TRY(npu_check_stream(stream, name));
    return npu_likely(output) ? NPU_OK : npu_invalid("%s: output is NULL", name);
}

static void build_op(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value a = npu_recipe_input(p, recipe, 0);
    npu_op op = recipe->variant;

    npu_program_output(p, 0,
                       npu_op_is_unary(op)
                           ? npu_program_unary(p, op, a)
                           : npu_program_binary(p, op, a, npu_recipe_input(p, recipe, 1)));
}

static inline npu_status launch_op(npu_stream *stream, const struct npu_kernel *kernel, npu_op op,
                                   const npu_tensor *output, const npu_tensor *a,
                                   const npu_tensor *b)
{
    const struct npu_op_info *info = npu_op_info(op);
    struct npu_kernel_call call = {
        .name = info->name,
        .type = info->domain == NPU_DOMAIN_FLOAT ? NPU_F32 : NPU_I32,
        .variant = op,
        .inputs = {a, b},
        .outputs = {output},
    };

    widen(&call.type, a);
    widen(&call.type, b);
    if (npu_unlikely(info->domain == NPU_DOMAIN_INTEGER && npu_dtype_is_float(call.type)))
        return npu_invalid("%s: %s is a float, and op takes only integers", info->name,
                           kernel->inputs[!(a && npu_dtype_is_float(a->dtype))]);
    if (info->domain == NPU_DOMAIN_ANY || info->domain == NPU_DOMAIN_FLOAT ||
        (info->domain == NPU_DOMAIN_INTEGER && !npu_dtype_is_float(output->dtype)))
        widen(&call.type, output);

    /* The complement of a bool is its negation, not the true value -1 or -2. */
    if (op == NPU_OP_NOT && a && a->dtype == NPU_BOOL)
        call.variant = NPU_OP_LOGICAL_NOT;
    return npu_kernel_launch(stream, kernel, &call);
}

npu_status npu_unary(npu_stream *stream, npu_op op, const npu_tensor *output,
                     const npu_tensor *input)
{
    static const struct npu_kernel kernel = {.build = build_op, {"input"}, {"output"}};

    NPU_TRY(begin(stream, output, __func__));
    NPU_REQUIRE(npu_op_is_unary(op), "op is %#x, which is not a unary operation", op);
    return launch_op(stream, &kernel, op, output, input, NULL);
}

npu_status npu_binary(npu_stream *stream, npu_op op, const npu_tensor *output, const npu_tensor *a,
                      const npu_tensor *b)
{
    static const struct npu_kernel kernel = {.build = build_op, {"a", "b"}, {"output"}};

    NPU_TRY(begin(stream, output, __func__));
    NPU_REQUIRE(npu_op_is_binary(op), "op is %#x, which is not a binary operation", op);
    return launch_op(stream, &kernel, op, output, a, b);
}

/* Computes in a type that suits the output and the inputs from first on. */
static npu_status launch_three(npu_stream *stream, const struct npu_kernel *kernel,
                               const char *name, const npu_tensor *output, const npu_tensor *a,
                               const npu_tensor *b, const npu_tensor *c, int first)
{
    struct npu_kernel_call call = {
        .name = name, .type = NPU_I32, .inputs = {a, b, c}, .outputs = {output}};

    NPU_TRY(begin(stream, output, name));
    widen(&call.type, output);
    for (int i = first; i < 3; i++)
        widen(&call.type, call.inputs[i]);
    return npu_kernel_launch(stream, kernel, &call);
}

npu_status npu_add_scaled(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                          const npu_tensor *b, npu_scalar alpha)
{
    static const struct npu_kernel kernel = {"add", .inputs = {"a", "b", "alpha"}, {"output"}};
    npu_tensor immediate = npu_tensor_immediate(&alpha);

    NPU_TRY(npu_check_scalar(&alpha, __func__, "alpha"));
    return launch_three(stream, &kernel, __func__, output, a, b, &immediate, 0);
}

npu_status npu_select(npu_stream *stream, const npu_tensor *output, const npu_tensor *condition,
                      const npu_tensor *a, const npu_tensor *b)
{
    static const struct npu_kernel kernel = {
        "where", .inputs = {"condition", "a", "b"}, {"output"}};

    return launch_three(stream, &kernel, __func__, output, condition, a, b, 1);
}

npu_status npu_clamp(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                     const npu_tensor *low, const npu_tensor *high)
{
    static const struct npu_kernel kernel = {
        "min_of_max", .inputs = {"input", "low", "high"}, {"output"}};

    return launch_three(stream, &kernel, __func__, output, input, low, high, 0);
}

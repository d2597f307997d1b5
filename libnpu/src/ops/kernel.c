/* SPDX-License-Identifier: MIT */
#include "ops/kernel.h"

#include <math.h>
#include <stdatomic.h>

#include "ops/formula_text.h"

#define BUCKET_BITS 9

/* Entries are only ever added, at a list's head, so that readers need no lock. */
struct entry {
    struct entry *next;
    const void *owner;
    uint64_t key;
    npu_program *program;
};

static _Atomic(struct entry *) buckets[1 << BUCKET_BITS];

static _Atomic(struct entry *) *bucket_of(const void *owner, uint64_t key)
{
    return &buckets[(key ^ (uintptr_t)owner) * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

const npu_program *npu_cache_find(const void *owner, uint64_t key)
{
    struct entry *entry = atomic_load_explicit(bucket_of(owner, key), memory_order_acquire);

    while (entry && (entry->owner != owner || entry->key != key))
        entry = entry->next;
    return entry ? entry->program : NULL;
}

/* Two threads may both build one program; the copy that ends up second is never found. */
npu_status npu_cache_add(const void *owner, uint64_t key, npu_program *program,
                         const npu_program **out_program)
{
    _Atomic(struct entry *) *bucket = bucket_of(owner, key);
    npu_status status = npu_program_finish(program);
    struct entry *entry = status == NPU_OK ? malloc(sizeof(*entry)) : NULL;

    if (!entry) {
        npu_program_destroy(program);
        return status == NPU_OK ? npu_fail_no_memory() : status;
    }
    *entry = (struct entry){atomic_load(bucket), owner, key, program};
    while (!atomic_compare_exchange_weak(bucket, &entry->next, entry))
        continue;
    *out_program = program;
    return NPU_OK;
}

static void build_formula(npu_program *p, const struct npu_kernel *kernel,
                          const struct npu_recipe *recipe)
{
    const npu_formula *formula = npu_formula_lookup(npu_word_of(kernel->formula));
    npu_value values[NPU_FORMULA_MAX_PARAMETERS], results[NPU_FORMULA_MAX_RESULTS];
    int scalars = 0, count;

    if (!formula)
        return;
    for (int i = 0; i < (int)formula->parameter_count; i++) {
        npu_dtype type = formula->conversions[i] == NPU_CONVERT_BOOL ? NPU_BOOL : recipe->type;

        values[i] = kernel->inputs[i] ? npu_program_input(p, i, type)
                                      : npu_program_scalar(p, scalars++, type);
    }
    count = (int)npu_formula_expand(p, formula, recipe->type, values, NAN, results);
    for (int i = 0; i < count; i++)
        npu_recipe_output(p, recipe, i, results[i]);
}

npu_status npu_kernel_program(const struct npu_kernel *kernel, struct npu_recipe recipe,
                              const char *name, const npu_program **out_program)
{
    uint64_t key =
        (uint64_t)recipe.variant << 24 | recipe.type << 16 | recipe.inputs << 8 | recipe.outputs;
    npu_program *program;

    *out_program = npu_cache_find(kernel, key);
    if (npu_likely(*out_program))
        return NPU_OK;
    NPU_TRY(npu_program_create(name, &program));
    if (kernel->formula)
        build_formula(program, kernel, &recipe);
    else
        kernel->build(program, &recipe);
    return npu_cache_add(kernel, key, program, out_program);
}

npu_status npu_kernel_launch(npu_stream *stream, const struct npu_kernel *kernel,
                             const struct npu_kernel_call *call)
{
    struct npu_recipe recipe = {.type = call->type, .variant = call->variant};
    const npu_program *program;

#pragma GCC unroll 8
    for (int i = 0; i < NPU_KERNEL_MAX_INPUTS; i++)
        recipe.inputs |= (call->inputs[i] != NULL) << i;
#pragma GCC unroll 8
    for (int i = 0; i < NPU_KERNEL_MAX_OUTPUTS; i++)
        recipe.outputs |= (call->outputs[i] != NULL) << i;
    if (!recipe.outputs)
        return NPU_OK;

    NPU_TRY(npu_kernel_program(kernel, recipe, call->name, &program));
    return npu_program_run(stream, program,
                           &(struct npu_program_call){call->name, call->row_dims, call->inputs,
                                                      call->outputs, kernel->inputs,
                                                      kernel->outputs, call->scalars});
}

npu_value npu_recipe_scale(npu_program *p, const struct npu_recipe *recipe, npu_value value,
                           int input)
{
    if (!npu_recipe_has(recipe, input))
        return value;
    return npu_program_binary(p, NPU_OP_MUL, value, npu_recipe_input(p, recipe, input));
}

npu_status npu_check_float_like(const npu_tensor *tensor, const npu_tensor *like, const char *name,
                                const char *argument)
{
    NPU_TRY(npu_check_layout(tensor, name, argument));
    NPU_TRY(npu_check_float(tensor, name, argument));
    return like ? npu_check_shape(tensor, like->ndim, like->shape, name, argument) : NPU_OK;
}

npu_status npu_view_reduced(const npu_tensor *tensor, const npu_tensor *like, uint32_t dims,
                            const char *name, const char *argument, npu_tensor *out_view)
{
    int64_t shape[NPU_MAX_DIMS];
    int ndim = 0;

    NPU_TRY(npu_check_layout(tensor, name, argument));
    *out_view = *tensor;
    out_view->ndim = like->ndim;
    for (int d = 0; d < like->ndim; d++) {
        bool reduced = dims >> d & 1;

        out_view->shape[d] = reduced ? 1 : like->shape[d];
        out_view->strides[d] = reduced || ndim >= tensor->ndim ? 0 : tensor->strides[ndim];
        if (!reduced || tensor->ndim == like->ndim)
            shape[ndim++] = out_view->shape[d];
    }
    return npu_check_shape(tensor, ndim, shape, name, argument);
}

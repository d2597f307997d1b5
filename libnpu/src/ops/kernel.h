/* SPDX-License-Identifier: MIT */
/* The library's own vector programs, each built on first use for each form that it is called in. */
#ifndef NPU_OPS_KERNEL_H
#define NPU_OPS_KERNEL_H

#include "ops/program.h"

#define NPU_KERNEL_MAX_INPUTS  6
#define NPU_KERNEL_MAX_OUTPUTS 5

/* All that a program may depend on. */
struct npu_recipe {
    uint8_t type;    /* to compute in */
    uint8_t inputs;  /* a bit for each that is not NULL */
    uint8_t outputs; /* likewise */
    uint16_t variant;
};

struct npu_kernel {
    /* One of these two. A formula's parameters are the inputs, and then the scalars. */
    const char *formula;
    void (*build)(npu_program *p, const struct npu_recipe *recipe);
    const char *inputs[NPU_KERNEL_MAX_INPUTS]; /* the public parameters' names */
    const char *outputs[NPU_KERNEL_MAX_OUTPUTS];
};

struct npu_kernel_call {
    const char *name;
    npu_dtype type;
    uint16_t variant;
    uint16_t row_dims;
    const npu_tensor *inputs[NPU_KERNEL_MAX_INPUTS];
    const npu_tensor *outputs[NPU_KERNEL_MAX_OUTPUTS];
    const npu_scalar *scalars;
};

/* The programs that kernels and formulas have built. They live as long as the process. */
const npu_program *npu_cache_find(const void *owner, uint64_t key);
/* Finishes the program, and takes it over even if that fails. */
npu_status npu_cache_add(const void *owner, uint64_t key, npu_program *program,
                         const npu_program **out_program);

/* The kernel's program for this recipe. */
npu_status npu_kernel_program(const struct npu_kernel *kernel, struct npu_recipe recipe,
                              const char *name, const npu_program **out_program);

/* On a checked stream. The tensors are checked as a program's are. With no output, does nothing. */
npu_status npu_kernel_launch(npu_stream *stream, const struct npu_kernel *kernel,
                             const struct npu_kernel_call *call);

/* The same, with the call's fields as the last arguments. */
#define NPU_KERNEL(stream, kernel, ...)                                                            \
    npu_kernel_launch(stream, kernel, &(struct npu_kernel_call){__VA_ARGS__})

static inline bool npu_recipe_has(const struct npu_recipe *recipe, int input)
{
    return recipe->inputs >> input & 1;
}

static inline npu_value npu_recipe_input(npu_program *p, const struct npu_recipe *recipe, int input)
{
    return npu_program_input(p, input, recipe->type);
}

/* value times an input, if that was given. */
npu_value npu_recipe_scale(npu_program *p, const struct npu_recipe *recipe, npu_value value,
                           int input);

/* Stores value if that output was given. */
static inline void npu_recipe_output(npu_program *p, const struct npu_recipe *recipe, int output,
                                     npu_value value)
{
    if (recipe->outputs >> output & 1)
        npu_program_output(p, output, value);
}

/* The type that float operators compute in. */
static inline npu_dtype npu_float_type_for(const npu_tensor *tensor)
{
    return tensor->dtype == NPU_F64 ? NPU_F64 : NPU_F32;
}

/* A bit for each of the first ndim dimensions. */
static inline uint32_t npu_all_dims(int ndim)
{
    return (1U << ndim) - 1;
}

/* Checks the description of a float tensor, and that it has the shape of like, if that is given. */
npu_status npu_check_float_like(const npu_tensor *tensor, const npu_tensor *like, const char *name,
                                const char *argument);

/*
 * Checks that tensor has the shape of like without the dimensions in dims, or with 1 in their
 * place, and makes a view of the second kind.
 */
npu_status npu_view_reduced(const npu_tensor *tensor, const npu_tensor *like, uint32_t dims,
                            const char *name, const char *argument, npu_tensor *out_view);

#endif

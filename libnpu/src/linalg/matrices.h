/* SPDX-License-Identifier: MIT */
/*
 * Batches of real or complex matrices, and what the factorisations do with whole blocks of them.
 *
 * The factorisations halve their columns until LINALG_LEAF are left. Work between two halves is a
 * product on the cube engine. Within a leaf, each column takes a few steps (step.h), and a step
 * serves the whole batch. What is launched depends on the shapes alone, so nothing waits.
 */
#ifndef NPU_LINALG_MATRICES_H
#define NPU_LINALG_MATRICES_H

#include <npu/ops/linalg.h>

#include "ops/contraction.h"
#include "ops/copy.h"

#define LINALG_LEAF 16

/* One call of a public function. */
struct linalg {
    npu_stream *stream;
    const char *name;
    npu_dtype type;
    bool is_complex;
    int batch_ndim;
    int64_t batch[NPU_MAX_DIMS];
    bool empty; /* the batch is */
};

/* Has the call's batch, and then two dimensions. A vector is a column, and a number is 1 by 1. */
struct matrices {
    npu_tensor real;
    int64_t imaginary; /* elements from a real part to its imaginary part; 0 if there is none */
    bool conjugate;    /* for inputs: the imaginary parts are read negated */
};

static inline int64_t rows_of(struct matrices a)
{
    return a.real.shape[a.real.ndim - 2];
}

static inline int64_t columns_of(struct matrices a)
{
    return a.real.shape[a.real.ndim - 1];
}

static inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* How many of count columns are dealt with before the rest. */
static inline int64_t first_part(int64_t count)
{
    return count <= LINALG_LEAF ? 1 : (count / 2 + LINALG_LEAF - 1) / LINALG_LEAF * LINALG_LEAF;
}

/* Views. A range includes first, and not end. */
static inline struct matrices rows(struct matrices a, int64_t first, int64_t end)
{
    npu_narrow(&a.real, a.real.ndim - 2, first, end - first);
    return a;
}

static inline struct matrices columns(struct matrices a, int64_t first, int64_t end)
{
    npu_narrow(&a.real, a.real.ndim - 1, first, end - first);
    return a;
}

static inline struct matrices row(struct matrices a, int64_t i)
{
    return rows(a, i, i + 1);
}

static inline struct matrices column(struct matrices a, int64_t j)
{
    return columns(a, j, j + 1);
}

static inline struct matrices rows_from(struct matrices a, int64_t first)
{
    return rows(a, first, rows_of(a));
}

static inline struct matrices columns_from(struct matrices a, int64_t first)
{
    return columns(a, first, columns_of(a));
}

/* What lies below and right of the first count rows and columns. */
static inline struct matrices trailing(struct matrices a, int64_t count)
{
    return rows_from(columns_from(a, count), count);
}

static inline struct matrices transposed(struct matrices a)
{
    a.real = transposed_matrices(&a.real);
    return a;
}

static inline struct matrices conjugated(struct matrices a)
{
    a.conjugate = !a.conjugate;
    return a;
}

static inline struct matrices adjoint(struct matrices a)
{
    return conjugated(transposed(a));
}

static inline struct matrices transposed_if(bool wanted, struct matrices a)
{
    return wanted ? transposed(a) : a;
}

static inline struct matrices conjugated_if(bool wanted, struct matrices a)
{
    return wanted ? conjugated(a) : a;
}

static inline struct matrices diagonal(struct matrices a)
{
    int down = a.real.ndim - 2;

    a.real.shape[down] = least(rows_of(a), columns_of(a));
    a.real.strides[down] += a.real.strides[down + 1];
    a.real.shape[down + 1] = 1;
    return a;
}

static inline struct matrices real_parts(struct matrices a)
{
    a.imaginary = 0;
    return a;
}

/* The rows from the last to the first. */
static inline struct matrices upside_down(struct matrices a)
{
    int64_t count = rows_of(a);

    npu_narrow(&a.real, a.real.ndim - 2, count - 1, count);
    a.real.strides[a.real.ndim - 2] *= -1;
    return a;
}

static inline struct matrices upside_down_if(bool wanted, struct matrices a)
{
    return wanted ? upside_down(a) : a;
}

/* The real parts for part 0, and the imaginary ones as they are stored for part 1. */
static inline npu_tensor part_of(const struct matrices *a, int part)
{
    npu_tensor view = a->real;

    view.data = (void *)((uintptr_t)view.data + part * a->imaginary * npu_hw_type_size(view.dtype));
    return view;
}

/* What an operand or a scratch array holds. */
enum linalg_element {
    LINALG_NUMBERS, /* of the call's type, and complex if the call is */
    LINALG_REALS,
    LINALG_DOUBLES,
    LINALG_INDICES,   /* i32 */
    LINALG_POSITIONS, /* i64 */
};

#define ANY_SIZE (-1)

/* What the public function expects of a tensor. */
struct linalg_operand {
    const char *argument;
    enum {
        LINALG_INPUT,
        LINALG_OUTPUT,
        LINALG_OPTIONAL, /* an output; NULL gives matrices that are not given() */
    } use;
    enum linalg_element element;
    int ndim;         /* 2, 1 or 0 */
    int64_t shape[2]; /* or ANY_SIZE */
};

static inline bool given(struct matrices a)
{
    return a.real.ndim;
}

/* Starts a call. It checks the stream and the flags, and takes the type and batch from tensor. */
npu_status linalg_open(struct linalg *op, npu_stream *stream, const char *name, uint32_t flags,
                       uint32_t allowed, const npu_tensor *tensor, const char *argument);

/* The same for a tensor that is an output, which it checks and describes. */
npu_status linalg_begin(struct linalg *op, npu_stream *stream, const char *name, uint32_t flags,
                        uint32_t allowed, const npu_tensor *tensor, const char *argument,
                        struct matrices *out_matrices);

/* Checks a tensor, and describes it with the call's batch. */
npu_status linalg_check(const struct linalg *op, const npu_tensor *tensor,
                        struct linalg_operand wanted, struct matrices *out_matrices);

static inline npu_status linalg_input(const struct linalg *op, const npu_tensor *tensor,
                                      const char *argument, int64_t height, int64_t width,
                                      struct matrices *out_matrices)
{
    return linalg_check(
        op, tensor,
        (struct linalg_operand){argument, LINALG_INPUT, LINALG_NUMBERS, 2, {height, width}},
        out_matrices);
}

/* The same for a vector. The variable that holds it has the argument's name. */
#define LINALG_VECTOR(op, tensor, use, element, length, out_matrices)                              \
    linalg_check(op, tensor, (struct linalg_operand){#tensor, use, element, 1, {length}},          \
                 out_matrices)

static inline npu_status linalg_info(const struct linalg *op, const npu_tensor *info,
                                     struct matrices *out_matrices)
{
    return linalg_check(op, info,
                        (struct linalg_operand){"info", LINALG_OPTIONAL, LINALG_INDICES, 0, {0}},
                        out_matrices);
}

npu_status linalg_check_square(const struct linalg *op, struct matrices a, const char *argument);

static inline void linalg_free_(const struct matrices *a)
{
    npu_scratch_free(a->real.data);
}

/* Declares matrices whose scratch memory, if they get any, is freed at the end of the scope. */
#define LINALG_SCRATCH(variable)                                                                   \
    __attribute__((cleanup(linalg_free_))) struct matrices variable = {0}

/* Its columns are dense. */
npu_status linalg_scratch(const struct linalg *op, enum linalg_element element, int64_t height,
                          int64_t width, struct matrices *out_matrices);

/* Whatever is to write matrices that are not given() does nothing. So does a copy onto itself. */
npu_status linalg_copy(const struct linalg *op, struct matrices to, struct matrices from);

/* Sets the real parts to value, and the imaginary ones to 0. */
npu_status linalg_fill(const struct linalg *op, struct matrices to, int value);

/* Ones on the diagonal and zeros elsewhere, in any shape. */
npu_status linalg_identity(const struct linalg *op, struct matrices to);

/* What linalg_lower() puts on the diagonal and above it. */
enum linalg_above {
    LINALG_ZEROS_ABOVE,
    LINALG_UNIT_DIAGONAL, /* and zeros above */
    LINALG_SYMMETRIC,
    LINALG_HERMITIAN,
};

/* Copies the lower triangle. The last two kinds are for square matrices that do not overlap. */
npu_status linalg_lower(const struct linalg *op, struct matrices to, struct matrices from,
                        enum linalg_above above);

/* to[i] = from[indices[i]], and to[indices[i]] = from[i], for rows and a vector of indices. */
npu_status linalg_take_rows(const struct linalg *op, struct matrices to, struct matrices from,
                            struct matrices indices);
npu_status linalg_put_rows(const struct linalg *op, struct matrices to, struct matrices from,
                           struct matrices indices);

/* Exchanges the two rows that pair names. spare has two rows, at least as long as a's. */
npu_status linalg_swap_rows(const struct linalg *op, struct matrices a, struct matrices pair,
                            struct matrices spare);

/* c = a b, and c -= a b. */
npu_status linalg_product(const struct linalg *op, struct matrices c, struct matrices a,
                          struct matrices b);
npu_status linalg_subtract_product(const struct linalg *op, struct matrices c, struct matrices a,
                                   struct matrices b);

/* Sets info to the position from 1 of a vector's first zero, or to 0. */
npu_status linalg_find_zero(const struct linalg *op, struct matrices info, struct matrices vector);

#endif

/* SPDX-License-Identifier: MIT */
/* Matrices on the host, for checking the linear algebra by multiplying its results out. */
#ifndef NPU_TESTS_LIBNPU_MATRIX_H
#define NPU_TESTS_LIBNPU_MATRIX_H

#include <complex.h>

#include "sample.h"

/* Lasts until the next case. */
struct matrix {
    int64_t rows, columns;
    double complex *values;
};

#define AT(matrix, i, j) ((matrix).values[(i) * (matrix).columns + (j)])

#define FOR_ELEMENTS(matrix, i, j)                                                                 \
    for (int64_t i = 0; i < (matrix).rows; i++)                                                    \
        for (int64_t j = 0; j < (matrix).columns; j++)

/* What all the samples of a case share. */
struct matrix_case {
    npu_dtype dtype;
    uint32_t flags; /* NPU_LINALG_COMPLEX, or 0 */
    int batch_ndim;
    int64_t batch[2], count;
    int64_t largest; /* side; most cases are small, and some cross several blocks */
};

struct matrix_case matrix_case(int seed);

static inline int64_t random_side(const struct matrix_case *c)
{
    return ref_between(c->largest > 8 ? c->largest / 2 : 0, c->largest);
}

/* Samples with the case's batch. A size of -1 leaves that dimension out. */
struct sample *matrix_sample(const struct matrix_case *c, int64_t rows, int64_t columns);
struct sample *plain_sample(const struct matrix_case *c, npu_dtype dtype, int64_t length);

/* One of a sample's matrices, as the sample's values have it. */
struct matrix matrix_get(const struct matrix_case *c, const struct sample *sample, int64_t index);

/* Changes it. The test uploads the sample. */
void matrix_set(const struct matrix_case *c, struct sample *sample, int64_t index, struct matrix a);

struct matrix matrix_identity(int64_t rows, int64_t columns);
struct matrix matrix_product(struct matrix a, struct matrix b);

/* Takes TRANSPOSE and CONJUGATE. */
struct matrix matrix_turn(struct matrix a, uint32_t flags);

/* Takes UPPER and UNIT. */
struct matrix matrix_triangle(struct matrix a, uint32_t flags);

/* The top left part, padded with zeros. */
struct matrix matrix_resize(struct matrix a, int64_t rows, int64_t columns);

/* a x, or with RIGHT x a, after matrix_turn(). */
struct matrix matrix_apply(struct matrix a, struct matrix x, uint32_t flags);

/* Puts NaN in the triangle that must not be read. Takes UPPER and UNIT. */
struct matrix hide(struct matrix a, uint32_t flags);

/* Downloads a result, and checks that nothing around it was written. */
void receive(struct sample *sample);

void expect_all(struct sample *sample, double value);

#define ADJOINT (NPU_LINALG_TRANSPOSE | NPU_LINALG_CONJUGATE)

/* The largest magnitude, or 1 if that is more. */
double matrix_size(struct matrix a);

/* They must agree to within the rounding of sums whose terms are up to scale. */
#define MATRIX_CHECK(c, actual, expected, scale)                                                   \
    matrix_check(c, actual, expected, scale, #actual, __LINE__)
void matrix_check(const struct matrix_case *c, struct matrix actual, struct matrix expected,
                  double scale, const char *what, int line);

#endif

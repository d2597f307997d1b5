/* SPDX-License-Identifier: MIT */
#include "matrix.h"

static struct {
    double complex values[1 << 20];
    size_t used;
    int seed;
} heap;

static struct matrix zeros(int64_t rows, int64_t columns)
{
    struct matrix a = {rows, columns, heap.values + heap.used};

    heap.used += rows * columns;
    if (heap.used > COUNT_OF(heap.values))
        ck_abort_msg("the matrices of one case are too large");
    memset(a.values, 0, rows * columns * sizeof(*a.values));
    return a;
}

struct matrix_case matrix_case(int seed)
{
    /* A guest emulates the floating point that checks the results, so few cases are large. */
    int64_t largest = seed == 1 || seed == 2 ? 90 : seed % 5 ? 8 : 36;
    struct matrix_case c = {.dtype = seed & 1 ? NPU_F64 : NPU_F32,
                            .flags = seed & 2 ? NPU_LINALG_COMPLEX : 0,
                            .count = 1,
                            .largest = largest};

    sample_case(seed);
    heap.used = 0;
    heap.seed = seed;
    c.batch_ndim = largest > 36 ? 0 : (int)ref_between(0, largest > 8 ? 1 : 2);
    for (int d = 0; d < c.batch_ndim; d++)
        c.count *= c.batch[d] = ref_between(seed % 7 != 6, largest > 8 ? 2 : 3);
    return c;
}

static struct sample *batched(const struct matrix_case *c, npu_dtype dtype, int64_t rows,
                              int64_t columns, int64_t parts)
{
    int64_t shape[NPU_MAX_DIMS] = {c->batch[0], c->batch[1]}, own[] = {rows, columns, parts};
    int ndim = c->batch_ndim;

    for (size_t d = 0; d < COUNT_OF(own); d++) {
        if (own[d] >= 0)
            shape[ndim++] = own[d];
    }
    return sample_distinct(dtype, ndim, shape, dtype == NPU_I32 ? 7 : -1, dtype == NPU_I32 ? 9 : 1);
}

struct sample *matrix_sample(const struct matrix_case *c, int64_t rows, int64_t columns)
{
    return batched(c, c->dtype, rows, columns, c->flags ? 2 : -1);
}

struct sample *plain_sample(const struct matrix_case *c, npu_dtype dtype, int64_t length)
{
    return batched(c, dtype, length, -1, -1);
}

static double *element(const struct matrix_case *c, const struct sample *sample, int64_t index,
                       struct matrix a, int64_t i, int64_t j)
{
    return sample->values + ((index * a.rows + i) * a.columns + j) * (c->flags ? 2 : 1);
}

struct matrix matrix_get(const struct matrix_case *c, const struct sample *sample, int64_t index)
{
    const int64_t *shape = sample->tensor.shape + c->batch_ndim;
    bool is_vector = sample->tensor.ndim == c->batch_ndim + 1 + !!c->flags;
    struct matrix a = zeros(shape[0], is_vector ? 1 : shape[1]);

    FOR_ELEMENTS (a, i, j) {
        const double *value = element(c, sample, index, a, i, j);

        AT(a, i, j) = __builtin_complex(value[0], c->flags ? value[1] : 0.0);
    }
    return a;
}

void matrix_set(const struct matrix_case *c, struct sample *sample, int64_t index, struct matrix a)
{
    FOR_ELEMENTS (a, i, j)
        memcpy(element(c, sample, index, a, i, j), &AT(a, i, j), c->flags ? 16 : 8);
}

struct matrix matrix_identity(int64_t rows, int64_t columns)
{
    struct matrix a = zeros(rows, columns);

    FOR_ELEMENTS (a, i, j)
        AT(a, i, j) = i == j;
    return a;
}

struct matrix matrix_product(struct matrix a, struct matrix b)
{
    struct matrix c = zeros(a.rows, b.columns);

    FOR_ELEMENTS (a, i, k) {
        for (int64_t j = 0; AT(a, i, k) != 0 && j < b.columns; j++)
            AT(c, i, j) += AT(a, i, k) * AT(b, k, j);
    }
    return c;
}

struct matrix matrix_turn(struct matrix a, uint32_t flags)
{
    bool transpose = flags & NPU_LINALG_TRANSPOSE;
    struct matrix b = transpose ? zeros(a.columns, a.rows) : zeros(a.rows, a.columns);

    FOR_ELEMENTS (b, i, j) {
        double complex value = transpose ? AT(a, j, i) : AT(a, i, j);

        AT(b, i, j) = flags & NPU_LINALG_CONJUGATE ? conj(value) : value;
    }
    return b;
}

struct matrix matrix_triangle(struct matrix a, uint32_t flags)
{
    struct matrix b = zeros(a.rows, a.columns);

    FOR_ELEMENTS (a, i, j) {
        if (flags & NPU_LINALG_UPPER ? i <= j : i >= j)
            AT(b, i, j) = i == j && flags & NPU_LINALG_UNIT ? 1 : AT(a, i, j);
    }
    return b;
}

struct matrix matrix_resize(struct matrix a, int64_t rows, int64_t columns)
{
    struct matrix b = zeros(rows, columns);

    FOR_ELEMENTS (b, i, j)
        AT(b, i, j) = i < a.rows && j < a.columns ? AT(a, i, j) : 0;
    return b;
}

struct matrix matrix_apply(struct matrix a, struct matrix x, uint32_t flags)
{
    a = matrix_turn(a, flags);
    return flags & NPU_LINALG_RIGHT ? matrix_product(x, a) : matrix_product(a, x);
}

double matrix_size(struct matrix a)
{
    double size = 1;

    FOR_ELEMENTS (a, i, j)
        size = fmax(size, cabs(AT(a, i, j)));
    return size;
}

void matrix_check(const struct matrix_case *c, struct matrix actual, struct matrix expected,
                  double scale, const char *what, int line)
{
    double bound = 4 * (double)c->largest * ref_epsilon(c->dtype) * scale;

    ck_assert(actual.rows == expected.rows && actual.columns == expected.columns);
    FOR_ELEMENTS (actual, i, j) {
        double error = cabs(AT(actual, i, j) - AT(expected, i, j));

        if (!(error <= bound) || isinf(bound))
            ck_abort_msg("line %d, case %d: %s is off by %g at [%lld, %lld], and may be by %g",
                         line, heap.seed, what, error, (long long)i, (long long)j, bound);
    }
}

void receive(struct sample *sample)
{
    sample_download(sample);
    SAMPLE_CHECK(sample, 0);
}

void expect_all(struct sample *sample, double value)
{
    for (int64_t i = 0; i < sample->count; i++)
        sample->values[i] = value;
    SAMPLE_CHECK(sample, 0);
}

struct matrix hide(struct matrix a, uint32_t flags)
{
    struct matrix stored = matrix_turn(a, 0);

    FOR_ELEMENTS (a, i, j) {
        if (i == j ? flags & NPU_LINALG_UNIT : (i > j) == !!(flags & NPU_LINALG_UPPER))
            AT(stored, i, j) = NAN;
    }
    return stored;
}

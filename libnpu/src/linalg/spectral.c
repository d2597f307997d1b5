/* SPDX-License-Identifier: MIT */
/*
 * Reflections reduce a matrix to a real band, and rotations make that diagonal. The band's vectors
 * are then sorted, and the same reflections turn them into the matrix's.
 */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <npu/ops/sort.h>
#include <npu/ops/spectral.h>

#include "linalg/reflections.h"
#include "linalg/rotations.h"
#include "linalg/step.h"

/* Divides by a power of two near the largest element. That unit is NaN unless all are finite. */
static void build_normalise(const struct step *s)
{
    npu_program *p = s->p;
    struct number x = step_input(s, 0);
    npu_value size = UNARY(ABS, x.re);
    npu_value peak = REDUCE(MAX, x.im ? BINARY(MAX, size, UNARY(ABS, x.im)) : size);
    npu_value exponent = BINARY(AND, npu_program_bitcast(p, peak),
                                npu_program_bitcast(p, number_of(s, INFINITY).re));
    npu_value power = BINARY(MAX, npu_program_bitcast(p, exponent),
                             number_of(s, s->type == NPU_F64 ? DBL_MIN : FLT_MIN).re);
    struct number unit = {.re = SELECT(UNARY(ISFINITE, peak), power, REAL(NAN))};

    step_output(s, 0, number_divide(p, x, unit));
    step_output(s, 1, unit);
    step_output_real(s, 2,
                     SELECT(UNARY(ISNAN, peak), INT(NPU_SPECTRAL_HAS_NAN),
                            SELECT(UNARY(ISINF, peak), INT(NPU_SPECTRAL_HAS_INFINITY), INT(0))));
}

/* What a call keeps from start to end. */
struct spectrum {
    struct matrices a;            /* a copy, divided by unit; it ends up holding reflections */
    struct matrices unit, defect; /* defect is the info of a matrix that is not finite, or 0 */
    struct matrices values, info; /* the caller's */
};

static void spectrum_free(const struct spectrum *spectrum)
{
    linalg_free_(&spectrum->a);
    linalg_free_(&spectrum->unit);
    linalg_free_(&spectrum->defect);
}

#define SPECTRUM(variable) __attribute__((cleanup(spectrum_free))) struct spectrum variable = {0}

static npu_status check_results(const struct linalg *op, const npu_tensor *values,
                                const npu_tensor *info, int64_t count, struct spectrum *spectrum)
{
    NPU_TRY(LINALG_VECTOR(op, values, LINALG_OUTPUT, LINALG_REALS, count, &spectrum->values));
    if (count > NPU_SPECTRAL_MAX_VALUES)
        return npu_fail(NPU_ERROR_LIMIT, "%s: a has %" PRId64 " values, past the limit of %d",
                        op->name, count, NPU_SPECTRAL_MAX_VALUES);
    return linalg_info(op, info, &spectrum->info);
}

static npu_status normalise(const struct linalg *op, struct spectrum *spectrum)
{
    NPU_TRY(linalg_scratch(op, LINALG_REALS, 1, 1, &spectrum->unit));
    NPU_TRY(linalg_scratch(op, LINALG_INDICES, 1, 1, &spectrum->defect));
    return STEP(op, build_normalise, .along = STEP_DOWN | STEP_ACROSS, .in = {spectrum->a},
                .out = {spectrum->a, spectrum->unit, spectrum->defect});
}

/* The variant says that they are singular values. */
static void build_values(const struct step *s)
{
    npu_program *p = s->p;
    npu_value value = MUL(step_input(s, 0).re, step_input(s, 1).re);

    step_output_real(s, 0, s->variant ? UNARY(ABS, value) : value);
}

static void build_take_signs(const struct step *s)
{
    npu_program *p = s->p;
    npu_value x = step_input(s, 0).re;

    step_output_real(s, 0, SELECT(BINARY(LT, step_input(s, 1).re, INT(0)), UNARY(NEG, x), x));
}

static void build_info(const struct step *s)
{
    npu_program *p = s->p;

    step_output_real(s, 0, SELECT(step_integer(s, 0), step_integer(s, 0), step_integer(s, 1)));
}

/*
 * Finishes the values and info, from a band's two diagonals. The band's vectors go, in the values'
 * order, into the real parts of the first rows and columns of vectors.
 */
static npu_status solve_band(const struct linalg *op, const struct spectrum *spectrum,
                             enum band_kind kind, const struct matrices diagonals[2],
                             const struct matrices vectors[2])
{
    const npu_tensor *values = &spectrum->values.real;
    int64_t n = rows_of(spectrum->values);
    bool singular = kind != BAND_TRIDIAGONAL;
    LINALG_SCRATCH(order);
    BAND(band);

    NPU_TRY(band_create(op, kind, n, given(vectors[0]), &band));
    NPU_TRY(linalg_copy(op, band.diagonal, real_parts(diagonals[0])));
    NPU_TRY(linalg_copy(op, band.beside, real_parts(diagonals[1])));
    NPU_TRY(band_diagonalise(op, &band));
    NPU_TRY(STEP(op, build_info, .in = {spectrum->defect, band.failed}, .out = {spectrum->info}));
    NPU_TRY(STEP(op, build_values, .variant = singular, .in = {band.diagonal, spectrum->unit},
                 .out = {spectrum->values}));
    if (!given(vectors[0]))
        return npu_sort(op->stream, values, NULL, values, -2, singular);

    NPU_TRY(linalg_scratch(op, LINALG_POSITIONS, n, 1, &order));
    NPU_TRY(npu_sort(op->stream, values, &order.real, values, -2, singular));
    /* As in LAPACK, a negative value's sign goes into V, unless it is the only value. */
    if (singular)
        NPU_TRY(STEP(op, build_take_signs, .in = {band.vectors[n > 1], transposed(band.diagonal)},
                     .out = {band.vectors[n > 1]}));
    for (int i = 0; i <= singular; i++) {
        struct matrices corner = real_parts(rows(columns(vectors[i], 0, n), 0, n));

        NPU_TRY(linalg_take_rows(op, transposed(corner), transposed(band.vectors[i]), order));
    }
    return NPU_OK;
}

/* With p = a v, w is tau p - |tau|^2 (v^H p) v / 2. Then H^H a H is a - v w^H - w v^H. */
static void build_correction(const struct step *s)
{
    npu_program *p = s->p;
    struct number v = step_input(s, 0), product = step_input(s, 1), tau = step_input(s, 2);
    npu_value along = REDUCE(SUM, number_multiply(p, number_conjugate(p, v), product).re);
    struct number factor = {.re = MUL(MUL(number_square(p, tau), REAL(0.5)), along)};

    step_output(s, 0, number_less_product(p, number_multiply(p, tau, product), factor, v));
}

static void build_reflect_both_sides(const struct step *s)
{
    struct number a =
        number_less_product(s->p, step_input(s, 0), step_input(s, 1), step_input(s, 4));

    step_output(s, 0, number_less_product(s->p, a, step_input(s, 2), step_input(s, 3)));
}

/* a holds both triangles. It keeps the band in its lower one, and the reflections below that. */
static npu_status tridiagonalise(const struct linalg *op, struct matrices a, struct matrices tau)
{
    LINALG_SCRATCH(lines);

    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, rows_of(a), 2, &lines));
    for (int64_t j = 0; j < rows_of(tau); j++) {
        struct matrices stored = rows_from(column(a, j), j + 1), rest = trailing(a, j + 1);
        struct matrices v = rows_from(column(lines, 0), j + 1);
        struct matrices w = rows_from(column(lines, 1), j + 1);

        NPU_TRY(reflection_find(op, stored, row(tau, j)));
        NPU_TRY(linalg_lower(op, v, stored, LINALG_UNIT_DIAGONAL));
        NPU_TRY(linalg_product(op, w, rest, v));
        NPU_TRY(
            STEP(op, build_correction, .along = STEP_DOWN, .in = {v, w, row(tau, j)}, .out = {w}));
        NPU_TRY(STEP(op, build_reflect_both_sides, .in = {rest, v, w, adjoint(v), adjoint(w)},
                     .out = {rest}));
    }
    return NPU_OK;
}

npu_status npu_eigh(npu_stream *stream, const npu_tensor *values, const npu_tensor *vectors,
                    const npu_tensor *info, const npu_tensor *a, uint32_t flags)
{
    struct matrices from, z;
    struct linalg op;
    SPECTRUM(spectrum);
    LINALG_SCRATCH(tau);

    NPU_TRY(linalg_open(&op, stream, __func__, flags, NPU_LINALG_UPPER, a, "a"));
    NPU_TRY(linalg_input(&op, a, "a", ANY_SIZE, ANY_SIZE, &from));
    NPU_TRY(linalg_check_square(&op, from, "a"));

    int64_t n = rows_of(from);

    NPU_TRY(check_results(&op, values, info, n, &spectrum));
    NPU_TRY(linalg_check(
        &op, vectors,
        (struct linalg_operand){"vectors", LINALG_OPTIONAL, LINALG_NUMBERS, 2, {n, n}}, &z));
    if (!npu_count(a))
        return linalg_fill(&op, spectrum.info, 0);
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n, n, &spectrum.a));
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n - 1, 1, &tau));

    /* An upper triangle is the lower one of the matrix with its rows and columns reversed. */
    bool upper = flags & NPU_LINALG_UPPER;
    struct matrices below = rows_from(spectrum.a, 1);
    const struct matrices diagonals[] = {upside_down_if(upper, diagonal(spectrum.a)),
                                         upside_down_if(upper, diagonal(below))};

    from = transposed(upside_down_if(upper, transposed(upside_down_if(upper, from))));
    NPU_TRY(linalg_lower(&op, spectrum.a, from, LINALG_HERMITIAN));
    NPU_TRY(normalise(&op, &spectrum));
    NPU_TRY(tridiagonalise(&op, spectrum.a, tau));
    if (!given(z))
        return solve_band(&op, &spectrum, BAND_TRIDIAGONAL, diagonals, (struct matrices[2]){z});
    NPU_TRY(linalg_fill(&op, z, 0));
    NPU_TRY(solve_band(&op, &spectrum, BAND_TRIDIAGONAL, diagonals,
                       (struct matrices[2]){upside_down_if(upper, z)}));
    NPU_TRY(reflections_apply(&op, below, tau, rows_from(z, 1), false));
    if (!upper)
        return NPU_OK;
    NPU_TRY(linalg_copy(&op, spectrum.a, z));
    return linalg_copy(&op, z, upside_down(spectrum.a));
}

/*
 * Leaves a = Q B P^T, for an a that is not wide. Q's reflections lie below the band B, and P's to
 * its right.
 */
static npu_status bidiagonalise(const struct linalg *op, struct matrices a, struct matrices q_tau,
                                struct matrices p_tau)
{
    for (int64_t j = 0; j < columns_of(a); j++) {
        struct matrices rest = trailing(a, j), turned = transposed(columns_from(rest, 1));

        NPU_TRY(reflections_factorise(op, rest, row(q_tau, j)));
        if (rows_of(turned))
            NPU_TRY(reflections_factorise(op, turned, row(p_tau, j)));
    }
    return NPU_OK;
}

/*
 * Turns the identities in sides into the u and v of a = u diag(values) v^T. With turned, a is the
 * transpose of the caller's matrix, which makes no difference but to the vectors' signs.
 */
static npu_status decompose(const struct linalg *op, const struct spectrum *spectrum,
                            const struct matrices sides[2], bool turned)
{
    int64_t n = columns_of(spectrum->a);
    struct matrices right = transposed(columns_from(spectrum->a, 1));
    LINALG_SCRATCH(taus);

    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, n, 2, &taus));

    struct matrices q_tau = column(taus, 0), p_tau = rows(column(taus, 1), 0, n - 1);

    NPU_TRY(bidiagonalise(op, spectrum->a, q_tau, p_tau));
    NPU_TRY(solve_band(op, spectrum, turned ? BAND_LOWER : BAND_UPPER,
                       (struct matrices[]){diagonal(spectrum->a), diagonal(right)},
                       (struct matrices[]){sides[turned], sides[!turned]}));
    if (!given(sides[0]))
        return NPU_OK;
    NPU_TRY(reflections_apply(op, spectrum->a, q_tau, sides[0], false));
    return reflections_apply(op, right, p_tau, rows_from(sides[1], 1), false);
}

/* The same for a tall a. QR runs on the cube engine, and leaves only its square R to decompose. */
static npu_status decompose_tall(const struct linalg *op, const struct spectrum *spectrum,
                                 const struct matrices sides[2], bool turned)
{
    int64_t n = columns_of(spectrum->a);
    struct matrices u = sides[0], inner[2];
    struct spectrum square = *spectrum;
    LINALG_SCRATCH(work);

    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, n, n + 1, &work));
    square.a = columns(work, 0, n);
    inner[turned] = given(u) ? rows(columns(u, 0, n), 0, n) : u;
    inner[!turned] = sides[1];
    NPU_TRY(reflections_factorise(op, spectrum->a, column(work, n)));
    NPU_TRY(linalg_lower(op, transposed_if(!turned, square.a), transposed(rows(spectrum->a, 0, n)),
                         LINALG_ZEROS_ABOVE));
    NPU_TRY(decompose(op, &square, inner, false));
    return given(u) ? reflections_apply(op, spectrum->a, column(work, n), u, false) : NPU_OK;
}

/* Gives the vectors as columns. */
static npu_status check_vectors(const struct linalg *op, const npu_tensor *tensor,
                                const char *argument, bool as_rows, int64_t length, int64_t count,
                                struct matrices *out_vectors)
{
    struct linalg_operand wanted = {argument, LINALG_OPTIONAL, LINALG_NUMBERS, 2, {length, length}};

    wanted.shape[!as_rows] = ANY_SIZE;
    NPU_TRY(linalg_check(op, tensor, wanted, out_vectors));
    if (!tensor)
        return NPU_OK;
    *out_vectors = transposed_if(as_rows, *out_vectors);
    if (columns_of(*out_vectors) != count && columns_of(*out_vectors) != length)
        return npu_invalid("%s: %s holds %" PRId64 " vectors, not %" PRId64 " or %" PRId64,
                           op->name, argument, columns_of(*out_vectors), count, length);
    return NPU_OK;
}

npu_status npu_svd(npu_stream *stream, const npu_tensor *u, const npu_tensor *values,
                   const npu_tensor *vh, const npu_tensor *info, const npu_tensor *a,
                   uint32_t flags)
{
    struct matrices from, sides[2];
    struct linalg op;
    SPECTRUM(spectrum);

    NPU_TRY(linalg_open(&op, stream, __func__, flags, 0, a, "a"));
    NPU_TRY(linalg_input(&op, a, "a", ANY_SIZE, ANY_SIZE, &from));
    NPU_REQUIRE(!u == !vh, "only one of u and vh is given");

    int64_t count = least(rows_of(from), columns_of(from));
    /* The transpose of a wide matrix has the same vectors, on the other sides. */
    bool wide = rows_of(from) < columns_of(from);

    NPU_TRY(check_results(&op, values, info, count, &spectrum));
    NPU_TRY(check_vectors(&op, u, "u", false, rows_of(from), count, &sides[wide]));
    NPU_TRY(check_vectors(&op, vh, "vh", true, columns_of(from), count, &sides[!wide]));
    from = transposed_if(wide, from);
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, rows_of(from), count, &spectrum.a));
    NPU_TRY(linalg_copy(&op, spectrum.a, from));
    for (int i = 0; u && i < 2; i++)
        NPU_TRY(linalg_identity(&op, sides[i]));
    if (!npu_count(a))
        return linalg_fill(&op, spectrum.info, 0);
    NPU_TRY(normalise(&op, &spectrum));

    /* The choice shows in the vectors' signs. The bound is LAPACK's, and the exception MKL's. */
    bool tall =
        rows_of(from) >= count * 11 / 6 && !(wide && !op.is_complex && count <= LINALG_LEAF);

    return (tall ? decompose_tall : decompose)(&op, &spectrum, sides, wide);
}

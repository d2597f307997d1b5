/* SPDX-License-Identifier: MIT */
/*
 * A matrix's numbers are e[0..W], then d[0..W-1]; all are 0 past its order. d is the diagonal,
 * and e[k] joins rows k - 1 and k. Each sweep finds the last block that has no negligible
 * e, and chases a bulge from one of its ends to the other with plane rotations.
 *
 * The signs of the vectors follow from the direction of the sweeps, the shifts, the tolerances, and
 * the sign that each rotation gives its result. These are chosen as in LAPACK's steqr and bdsqr.
 *
 * In the kernels' text, @W is the tiles' width W, @T the vectors' type, @S its size and @E its
 * rounding error. A line that starts with ? is left out unless vectors are wanted.
 */
#include "linalg/rotations.h"

#include <inttypes.h>
#include <npu/module.h>
#include <stdatomic.h>
#include <stdio.h>

/* clang-format off */
#define EPSILON "0x1p-53"

/* sets is the number of matrices of vectors. */
#define BEGIN(name, sets)                                                                          \
    "npu-module 1\n"                                                                               \
    "kernel " name "(%numbers: ptr, %columns: ptr, %failures: ptr, %n: i64, %lower: i64)\n"        \
    "%id: i32 = program_id 0\n"                                                                    \
    "%matrix: i64 = cast %id\n"                                                                    \
    "%failed: ptr = addptr %failures, %matrix, 4\n"                                                \
    "store %failed, 0:i32\n"                                                                       \
    "%at: i64 = mul %matrix, @W\n"                                                                 \
    "%e0: ptr = addptr %numbers, %at, 16\n"                                                        \
    "%e0 = addptr %e0, %matrix, 8\n"                                                               \
    "%d0: ptr = addptr %e0, @W, 8\n"                                                               \
    "%lane: i64[@W] = iota 0\n"                                                                    \
    "%all_e: ptr[@W] = addptr %e0, %lane, 8\n"                                                     \
    "%all_above: ptr[@W] = addptr %d0, %lane, 8\n"                                                 \
    "%d0 = addptr %d0, 1, 8\n"                                                                     \
    "%all_d: ptr[@W] = addptr %d0, %lane, 8\n"                                                     \
    "?%area: i64 = mul %n, @W\n"                                                                   \
    "?%at = mul %matrix, %area\n"                                                                  \
    "?%at = mul %at, " sets "\n"                                                                   \
    "?%first_set: ptr = addptr %columns, %at, @S\n"                                                \
    "?%second_set: ptr = addptr %first_set, %area, @S\n"                                           \
    "?%u0: ptr = mov %first_set\n"                                                                 \
    "%sweeps: i64 = mul %n, 30\n"                                                                  \
    "%swept_from: i64 = mov %n\n"                                                                  \
    "%downwards: i1 = mov 1\n"

/* The magnitudes of each row's d, and of the one above it. */
#define LOAD_SIZES                                                                                 \
    "sweep:\n"                                                                                     \
    "%ds: f64[@W] = load %all_d\n"                                                                 \
    "%sizes: f64[@W] = abs %ds\n"                                                                  \
    "%above: f64[@W] = load %all_above\n"                                                          \
    "%above = abs %above\n"

/* Drops each e that is below %bound, and finds the rows %low to %high, or ends the kernel. */
#define FIND_BLOCK                                                                                 \
    "%above = add %above, %sizes\n"                                                                \
    "%above = fma %above, " EPSILON ", 0x1p-200\n"                                                 \
    "%bound = max %bound, %above\n"                                                                \
    "%es: f64[@W] = load %all_e\n"                                                                 \
    "%couplings: f64[@W] = abs %es\n"                                                              \
    "%live: i1[@W] = gt %couplings, %bound\n"                                                      \
    "%kept: f64[@W] = select %live, %es, 0\n"                                                      \
    "store %all_e, %kept\n"                                                                        \
    "%rows: i64[@W] = select %live, %lane, 0\n"                                                    \
    "%high: i64 = reduce.max %rows, 0\n"                                                           \
    "%test: i1 = eq %high, 0\n"                                                                    \
    "jump_if %test, done\n"                                                                        \
    "%inside: i1[@W] = le %lane, %high\n"                                                          \
    "%rows = select %inside, %lane, 0\n"                                                           \
    "%rows = select %live, 0, %rows\n"                                                             \
    "%low: i64 = reduce.max %rows, 0\n"                                                            \
    "%sweeps = sub %sweeps, 1\n"                                                                   \
    "%test = lt %sweeps, 0\n"                                                                      \
    "jump_if %test, give_up\n"

/*
 * Sets %step, which is 1 or -1. A new block is swept from its larger end, and a block of two rows
 * downwards. %top and %bottom are the magnitudes of its ends.
 */
#define CHOOSE_DIRECTION                                                                           \
    "%p: ptr = addptr %d0, %low, 8\n"                                                              \
    "%top: f64 = load %p\n"                                                                        \
    "%top = abs %top\n"                                                                            \
    "%p = addptr %d0, %high, 8\n"                                                                  \
    "%bottom: f64 = load %p\n"                                                                     \
    "%bottom = abs %bottom\n"                                                                      \
    "%test = lt %high, %swept_from\n"                                                              \
    "%top_leads: i1 = ge %top, %bottom\n"                                                          \
    "%downwards = select %test, %top_leads, %downwards\n"                                          \
    "%swept_from = mov %low\n"                                                                     \
    "%left: i64 = sub %high, %low\n"                                                               \
    "%pair: i1 = eq %left, 1\n"                                                                    \
    "%forwards: i1 = or %downwards, %pair\n"                                                       \
    "%step: i64 = select %forwards, 1, -1\n"                                                       \
    "%start: i64 = select %forwards, %low, %high\n"

/* Goes to row %start. %pd points at its d, and %pe at the e behind it. %b is the e ahead. */
#define START_ROWS                                                                                 \
    "%pd: ptr = addptr %d0, %start, 8\n"                                                           \
    "%at = shru %step, 63\n"                                                                       \
    "%at = add %at, %start\n"                                                                      \
    "%pe: ptr = addptr %e0, %at, 8\n"                                                              \
    "%behind: ptr = mov %pe\n"                                                                     \
    "%a: f64 = load %pd\n"                                                                         \
    "%p: ptr = addptr %pe, %step, 8\n"                                                             \
    "%b: f64 = load %p\n"                                                                          \
    "?%at = mul %start, @W\n"                                                                      \
    "?%column_step: i64 = mul %step, @W\n"

/* The corner where the sweep ends: %before and %last on the diagonal, and %beside between. */
#define LOAD_CORNER                                                                                \
    "%reach: i64 = mul %left, %step\n"                                                             \
    "%p = addptr %pe, %reach, 8\n"                                                                 \
    "%beside: f64 = load %p\n"                                                                     \
    "%p = addptr %pd, %reach, 8\n"                                                                 \
    "%last: f64 = load %p\n"                                                                       \
    "%reach = sub %reach, %step\n"                                                                 \
    "%p = addptr %pd, %reach, 8\n"                                                                 \
    "%before: f64 = load %p\n"

/* The column that is being rotated stays in a tile from one rotation to the next. */
#define START_VECTORS(z)                                                                           \
    "?%p = addptr %" z "0, %at, @S\n"                                                              \
    "?%" z "_at: ptr[@W] = addptr %p, %lane, @S\n"                                                 \
    "?%" z ": @T[@W] = load %" z "_at\n"

/* Loads the next row's d as %next, and the e beyond that as %later. */
#define LOOK_AHEAD                                                                                 \
    "%next_pd: ptr = addptr %pd, %step, 8\n"                                                       \
    "%next: f64 = load %next_pd\n"                                                                 \
    "%p = addptr %pe, %step, 16\n"                                                                 \
    "%later: f64 = load %p\n"

/* Finds %c and %s, which turn (%f, %g) into (%r, 0), for an %r with that sign. %minus is -%s. */
#define ROTATION(sign)                                                                             \
    "%r: f64 = hypot %f, %g\n"                                                                     \
    "%test: i1 = lt %r, 0x1p-1000\n"                                                               \
    "%r = copysign %r, " sign "\n"                                                                 \
    "%c: f64 = div %f, %r\n"                                                                       \
    "%c = select %test, 1, %c\n"                                                                   \
    "%s: f64 = div %g, %r\n"                                                                       \
    "%s = select %test, 0, %s\n"                                                                   \
    "%minus: f64 = neg %s\n"

/* Applies it to this column and the next of some vectors, and moves on to that one. */
#define ROTATE(z)                                                                                  \
    "?%cosine: @T = cast %c\n"                                                                     \
    "?%sine: @T = cast %s\n"                                                                       \
    "?%ahead: ptr[@W] = addptr %" z "_at, %column_step, @S\n"                                      \
    "?%other: @T[@W] = load %ahead\n"                                                              \
    "?%finished: @T[@W] = mul %other, %sine\n"                                                     \
    "?%finished = fma %" z ", %cosine, %finished\n"                                                \
    "?%sine = neg %sine\n"                                                                         \
    "?%" z " = mul %" z ", %sine\n"                                                                \
    "?%" z " = fma %other, %cosine, %" z "\n"                                                      \
    "?store %" z "_at, %finished\n"                                                                \
    "?%" z "_at = mov %ahead\n"

#define NEXT_ROW(label)                                                                            \
    "%pd = mov %next_pd\n"                                                                         \
    "%pe = addptr %pe, %step, 8\n"                                                                 \
    "%left = sub %left, 1\n"                                                                       \
    "%test = gt %left, 0\n"                                                                        \
    "jump_if %test, " label "\n"

/* The last row's d is in %a, and its e in %f. The first rotation has spoilt the zero %behind. */
#define FINISH_ROWS                                                                                \
    "store %pd, %a\n"                                                                              \
    "store %pe, %f\n"                                                                              \
    "store %behind, 0:f64\n"                                                                       \
    "?store %u_at, %u\n"

#define END                                                                                        \
    "give_up:\n"                                                                                   \
    "store %failed, 1:i32\n"                                                                       \
    "done:\n"                                                                                      \
    "return\n"

static const char tridiagonal[] =
    BEGIN("npu_eigh", "1")
    LOAD_SIZES
    "%bound: f64[@W] = mul %above, %sizes\n"
    "%bound = sqrt %bound\n"
    "%bound = mul %bound, @E\n"
    FIND_BLOCK
    CHOOSE_DIRECTION
    START_ROWS
    START_VECTORS("u")
    LOAD_CORNER
    /* Wilkinson's shift is the corner's eigenvalue that is nearer to %last. */
    "%half: f64 = sub %before, %last\n"
    "%half = mul %half, 0.5\n"
    "%gap: f64 = hypot %half, %beside\n"
    "%gap = copysign %gap, %half\n"
    "%gap = add %gap, %half\n"
    "%t: f64 = div %beside, %gap\n"
    "%f: f64 = sub %a, %last\n"
    "%f = fma %t, %beside, %f\n"
    "%g: f64 = mov %b\n"
    "%pair_sign: f64 = mov 1\n"
    "jump_unless %pair, chase\n"
    /* Two rows take one exact rotation, which puts the eigenvalue of greater magnitude first. */
    "%t = add %a, %last\n"
    "%test = lt %t, 0\n"
    "%stays: i1 = ge %half, 0\n"
    "%stays = xor %stays, %test\n"
    "%t = neg %b\n"
    "%f = select %stays, %gap, %t\n"
    "%g = select %stays, %b, %gap\n"
    "%test = ne %half, 0\n"
    "%test = and %test, %stays\n"
    "%t = neg %f\n"
    "%pair_sign = select %test, %t, %g\n"

    "chase:\n"
    LOOK_AHEAD
    "%t = abs %f\n"
    "%sign: f64 = abs %g\n"
    "%test = gt %t, %sign\n"
    "%sign = select %test, %f, 1\n"
    "%sign = select %pair, %pair_sign, %sign\n"
    ROTATION("%sign")
    ROTATE("u")
    "store %pe, %r\n"
    /* With t = s (next - a) + 2 c b, the rows' d become a + s t and next - s t, and b c t - b. */
    "%t = sub %next, %a\n"
    "%t = mul %t, %s\n"
    "%r = add %b, %b\n"
    "%t = fma %c, %r, %t\n"
    "%a = fma %s, %t, %a\n"
    "store %pd, %a\n"
    "%a = fma %minus, %t, %next\n"
    "%b = neg %b\n"
    "%f = fma %c, %t, %b\n"
    "%g = mul %s, %later\n"
    "%b = mul %c, %later\n"
    NEXT_ROW("chase")
    "%f = select %pair, 0, %f\n"
    FINISH_ROWS
    "jump sweep\n"
    END;

static const char bidiagonal[] =
    BEGIN("npu_svd", "2")
    "%tolerance: f64 = pow @E, -0.125\n"
    "%tolerance = max %tolerance, 10\n"
    "%tolerance = mul %tolerance, @E\n"
    /* Rotations from the left first make a lower matrix an upper one. */
    "%left: i64 = sub %n, 1\n"
    "%at = mul %left, %lower\n"
    "%test: i1 = eq %at, 0\n"
    "jump_if %test, sweep\n"
    "%start: i64 = mov 0\n"
    "%step: i64 = mov 1\n"
    START_ROWS
    START_VECTORS("u")
    "%f: f64 = mov 0\n"
    "turn:\n"
    LOOK_AHEAD
    "store %pe, %f\n"
    "%f = mov %a\n"
    "%g: f64 = mov %b\n"
    ROTATION("%f")
    ROTATE("u")
    "store %pd, %r\n"
    "%f = mul %s, %next\n"
    "%a = mul %c, %next\n"
    "%b = mov %later\n"
    NEXT_ROW("turn")
    FINISH_ROWS

    LOAD_SIZES
    "%bound: f64[@W] = min %above, %sizes\n"
    "%bound = mul %bound, %tolerance\n"
    FIND_BLOCK
    CHOOSE_DIRECTION
    /* Read from its end, the matrix is the transpose of an upper one. */
    "?%u0 = select %forwards, %first_set, %second_set\n"
    "?%v0: ptr = select %forwards, %second_set, %first_set\n"
    /* A d that is negligible beside the rest of its block would stop the bulge. */
    "%from_low: i1[@W] = ge %lane, %low\n"
    "%inside = and %inside, %from_low\n"
    "%bound = abs %kept\n"
    "%bound = max %bound, %sizes\n"
    "%bound = select %inside, %bound, 0\n"
    "%tiny: f64 = reduce.max %bound, 0\n"
    "%tiny = mul %tiny, " EPSILON "\n"
    "%sizes = select %inside, %sizes, inf\n"
    "%least: f64 = reduce.min %sizes, 0\n"
    "%test = le %least, %tiny\n"
    "jump_if %test, singular\n"

    START_ROWS
    START_VECTORS("u")
    START_VECTORS("v")
    LOAD_CORNER
    /* The shift is the corner's smaller singular value: its determinant over the larger one. */
    "%t: f64 = add %before, %last\n"
    "%larger: f64 = hypot %t, %beside\n"
    "%t = sub %before, %last\n"
    "%t = hypot %t, %beside\n"
    "%larger = add %larger, %t\n"
    "%shift: f64 = mul %before, %last\n"
    "%shift = div %shift, %larger\n"
    "%shift = add %shift, %shift\n"
    "%f = sub %a, %shift\n"
    "%t = add %a, %shift\n"
    "%t = div %t, %a\n"
    "%f = mul %f, %t\n"
    "%g = mov %b\n"
    /* Cosines are positive, but sines are where two rows change places. */
    "%exchange: i1 = gt %bottom, %top\n"
    "%exchange = and %exchange, %pair\n"
    "chase:\n"
    LOOK_AHEAD
    "%sign: f64 = select %exchange, %g, %f\n"
    ROTATION("%sign")
    ROTATE("v")
    "store %pe, %r\n"
    "%f = mul %c, %a\n"
    "%f = fma %s, %b, %f\n"
    "%b = mul %c, %b\n"
    "%b = fma %minus, %a, %b\n"
    "%g = mul %s, %next\n"
    "%next = mul %c, %next\n"
    "%sign = select %exchange, %g, %f\n"
    ROTATION("%sign")
    ROTATE("u")
    "store %pd, %r\n"
    "%f = mul %c, %b\n"
    "%f = fma %s, %next, %f\n"
    "%a = mul %c, %next\n"
    "%a = fma %minus, %b, %a\n"
    "%g = mul %s, %later\n"
    "%b = mul %c, %later\n"
    NEXT_ROW("chase")
    "finish:\n"
    FINISH_ROWS
    "?store %v_at, %v\n"
    "jump sweep\n"

    /* Demmel and Kahan's sweep without a shift takes an exact zero to the end, and frees it. */
    "singular:\n"
    "%live = le %sizes, %tiny\n"
    "%kept = select %live, 0, %ds\n"
    "store %all_d, %kept\n"
    START_ROWS
    START_VECTORS("u")
    START_VECTORS("v")
    "%u_cosine: f64 = mov 1\n"
    "%u_sine: f64 = mov 0\n"
    "unshifted:\n"
    LOOK_AHEAD
    "%f = mov %a\n"
    "%g = mov %b\n"
    ROTATION("%f")
    ROTATE("v")
    "%t = mul %u_sine, %r\n"
    "store %pe, %t\n"
    "%f = mul %u_cosine, %r\n"
    "%g = mul %s, %next\n"
    "%a = mul %c, %next\n"
    "%b = mov %later\n"
    ROTATION("%f")
    ROTATE("u")
    "store %pd, %r\n"
    "%u_cosine = mov %c\n"
    "%u_sine = mov %s\n"
    NEXT_ROW("unshifted")
    "%f = mul %a, %u_sine\n"
    "%a = mul %a, %u_cosine\n"
    "jump finish\n"
    END;
/* clang-format on */

static void write_text(FILE *file, const char *text, int64_t width, npu_dtype type, bool vectors)
{
    for (; *text; text++) {
        if (*text == '?') {
            if (!vectors)
                fputc('#', file);
        } else if (*text != '@') {
            fputc(*text, file);
        } else if (*++text == 'T') {
            fputs(npu_dtype_name(type), file);
        } else if (*text == 'E') {
            fputs(type == NPU_F64 ? EPSILON : "0x1p-24", file);
        } else {
            fprintf(file, "%" PRId64, *text == 'W' ? width : (int64_t)npu_dtype_size(type));
        }
    }
}

/* Widths have three significant bits, so that few modules serve all orders, and waste little. */
static int64_t width_for(int64_t order)
{
    int64_t unit = 1;

    while (order > 8 * unit)
        unit *= 2;
    return (order + unit - 1) / unit * unit;
}

/* They live as long as the process. */
struct loaded {
    struct loaded *next;
    uint64_t key;
    npu_module *module;
};

static _Atomic(struct loaded *) modules;

static npu_status load(const struct band *band, npu_dtype type, npu_module **out_module)
{
    NPU_AUTO_FREE char *text = NULL;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    NPU_TRY_ALLOC(file);
    write_text(file, band->kind == BAND_TRIDIAGONAL ? tridiagonal : bidiagonal, band->width, type,
               given(band->columns));
    return fclose(file) ? npu_fail_no_memory() : npu_module_load(text, size, out_module);
}

/* Two threads may both load one module; the copy that ends up second is never found. */
static npu_status find_module(const struct band *band, npu_dtype type, npu_module **out_module)
{
    uint64_t key = band->width << 16 | type << 8 | (band->kind == BAND_TRIDIAGONAL) << 1 |
                   given(band->columns);
    struct loaded *entry = atomic_load(&modules);

    while (entry && entry->key != key)
        entry = entry->next;
    if (!entry) {
        NPU_AUTO_FREE struct loaded *fresh = malloc(sizeof(*fresh));

        NPU_TRY_ALLOC(fresh);
        *fresh = (struct loaded){.next = atomic_load(&modules), .key = key};
        NPU_TRY(load(band, type, &fresh->module));
        entry = NPU_STEAL(fresh);
        while (!atomic_compare_exchange_weak(&modules, &entry->next, entry))
            continue;
    }
    *out_module = entry->module;
    return NPU_OK;
}

void band_free(const struct band *band)
{
    linalg_free_(&band->numbers);
    linalg_free_(&band->columns);
    linalg_free_(&band->failed);
}

npu_status band_create(const struct linalg *op, enum band_kind kind, int64_t order,
                       bool with_vectors, struct band *out_band)
{
    int64_t width = width_for(order), sets = !with_vectors ? 0 : kind == BAND_TRIDIAGONAL ? 1 : 2;

    out_band->kind = kind;
    out_band->width = width;
    NPU_TRY(linalg_scratch(op, LINALG_INDICES, 1, 1, &out_band->failed));
    NPU_TRY(linalg_scratch(op, LINALG_DOUBLES, 2 * width + 1, 1, &out_band->numbers));
    NPU_TRY(linalg_fill(op, out_band->numbers, 0));
    out_band->beside = rows(out_band->numbers, 1, order);
    out_band->diagonal = rows(out_band->numbers, width + 1, width + 1 + order);
    if (sets)
        NPU_TRY(linalg_scratch(op, LINALG_REALS, width, sets * order, &out_band->columns));
    for (int64_t i = 0; i < sets; i++) {
        struct matrices padded = columns(out_band->columns, i * order, (i + 1) * order);

        NPU_TRY(linalg_identity(op, padded));
        out_band->vectors[i] = rows(padded, 0, order);
    }
    return NPU_OK;
}

npu_status band_diagonalise(const struct linalg *op, const struct band *band)
{
    int64_t count = npu_count(&band->failed.real);
    const npu_argument arguments[] = {{band->numbers.real.data},
                                      {band->columns.real.data},
                                      {band->failed.real.data},
                                      {.integer = rows_of(band->diagonal)},
                                      {.integer = band->kind == BAND_LOWER}};
    npu_module *module;

    if (count > INT32_MAX)
        return npu_fail(NPU_ERROR_LIMIT, "%s: a batch holds at most 2^31 - 1 matrices", op->name);
    NPU_TRY(find_module(band, op->type, &module));
    return npu_module_launch(module, op->stream, (uint32_t[]){count, 1, 1}, arguments,
                             NPU_COUNT_OF(arguments), NULL);
}

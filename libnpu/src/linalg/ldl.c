/* SPDX-License-Identifier: MIT */
/*
 * Each matrix of a batch has its own blocks of D. So every column gets the same steps, and these do
 * nothing in a matrix where the column is the second of a block. In all of them the variant says
 * whether the matrices are Hermitian.
 */
#include <npu/ops/sort.h>

#include "linalg/pivots.h"
#include "linalg/triangular.h"

#define GROWTH 0.6403882032022076 /* (1 + sqrt(17)) / 8, with which the elements grow least */

/* What starts at a column: a block of that many rows, or one of these. */
#define SECOND   0
#define SINGULAR (-1)

static struct number mirror(const struct step *s, struct number x)
{
    return s->variant ? number_conjugate(s->p, x) : x;
}

static struct number on_diagonal(const struct step *s, struct number x)
{
    return s->variant ? (struct number){.re = x.re} : x;
}

/* One row of a block of D, and of the right-hand side. */
struct block_row {
    struct number diagonal, given;
};

/* own's unknown. off is own's other element of the block, and counts only where is_pair holds. */
static struct number solve_block(const struct step *s, npu_value is_pair, struct block_row own,
                                 struct block_row other, struct number off)
{
    npu_program *p = s->p;
    struct number one = number_of(s, 1);

    /* In a pair off is the largest element, so the quotients are small. */
    off = number_select(p, is_pair, off, one);

    struct number a = number_divide(p, own.diagonal, mirror(s, off));
    struct number b =
        number_divide(p, number_select(p, is_pair, other.diagonal, number_of(s, 0)), off);
    struct number divisor = number_multiply(p, mirror(s, off), number_less_product(p, one, a, b));

    return number_divide(
        p, number_select(p, is_pair, number_less_product(p, other.given, b, own.given), own.given),
        number_select(p, is_pair, divisor, own.diagonal));
}

/* The row of the largest element below the diagonal, or the diagonal's if there is none. */
static void build_search(const struct step *s)
{
    npu_program *p = s->p;
    npu_value size = SELECT(step_is_head(s), INT(-1), number_size(p, step_input(s, 0)));

    step_output_real(s, 0, ADD(step_number(s), REDUCE(ARGMAX, size)));
}

static npu_value largest_where(npu_program *p, npu_value condition, npu_value size)
{
    return REDUCE(MAX, SELECT(condition, size, INT(0)));
}

static void build_choose(const struct step *s)
{
    npu_program *p = s->p;
    struct number own = step_input(s, 0), rival = step_input(s, 1);
    npu_value k = step_number(s), candidate = step_integer(s, 2), is_head = step_is_head(s);
    npu_value is_second = BINARY(EQ, step_integer(s, 3), INT(2));
    npu_value at_candidate = BINARY(EQ, ADD(npu_program_row_index(p), k), candidate);
    npu_value diagonal = largest_where(p, is_head, number_size(p, on_diagonal(s, own)));
    npu_value below = largest_where(p, UNARY(LOGICAL_NOT, is_head), number_size(p, own));
    npu_value its_diagonal = largest_where(p, at_candidate, number_size(p, on_diagonal(s, rival)));
    npu_value beside = largest_where(p, UNARY(LOGICAL_NOT, at_candidate), number_size(p, rival));
    npu_value singular =
        BINARY(OR, UNARY(ISNAN, diagonal), BINARY(EQ, BINARY(MAX, diagonal, below), INT(0)));
    npu_value ratio = DIV(below, SELECT(BINARY(EQ, beside, INT(0)), INT(1), beside));
    npu_value bound = MUL(REAL(GROWTH), MUL(below, BINARY(FMIN, ratio, INT(1))));
    npu_value stays = BINARY(OR, BINARY(OR, is_second, singular), BINARY(GE, diagonal, bound));
    npu_value alone = BINARY(OR, stays, BINARY(GE, its_diagonal, MUL(REAL(GROWTH), beside)));
    npu_value other = SELECT(stays, k, candidate), pivot = ADD(other, INT(1));

    step_output_real(s, 0, SELECT(alone, k, ADD(k, INT(1))));
    step_output_real(s, 1, other);
    step_output_real(s, 2,
                     SELECT(is_second, INT(SECOND),
                            SELECT(singular, INT(SINGULAR), SELECT(alone, INT(1), INT(2)))));
    step_output_real(
        s, 3, SELECT(is_second, step_integer(s, 4), SELECT(alone, pivot, UNARY(NEG, pivot))));
}

/* Whether the element lies below the block, in its first and in its second column. */
static void find_below(const struct step *s, npu_value width, npu_value out_below[2])
{
    npu_program *p = s->p;

    out_below[1] = BINARY(AND, BINARY(EQ, width, INT(2)), BINARY(GT, step_row(s), INT(0)));
    out_below[0] = BINARY(OR, BINARY(EQ, width, INT(1)), out_below[1]);
}

/* Two columns of L, and the two that they come from. Those that the block lacks are 0. */
static void build_multipliers(const struct step *s)
{
    npu_program *p = s->p;
    npu_value width = step_integer(s, 5), is_pair = BINARY(EQ, width, INT(2)), below[2];
    struct number zero = number_of(s, 0), off = step_input(s, 4);
    struct block_row block[2];

    find_below(s, width, below);
    for (int i = 0; i < 2; i++) {
        block[i].given = number_select(p, below[i], step_input(s, i), zero);
        block[i].diagonal = number_select(p, BINARY(GT, width, INT(i)),
                                          on_diagonal(s, step_input(s, 2 + i)), number_of(s, 1));
    }
    for (int i = 0; i < 2; i++) {
        struct number l = solve_block(s, is_pair, block[i], block[!i], i ? mirror(s, off) : off);

        step_output(s, i, number_select(p, below[i], l, zero));
        step_output(s, 2 + i, block[i].given);
    }
}

static void build_store(const struct step *s)
{
    npu_value below[2];

    find_below(s, step_integer(s, 4), below);
    for (int i = 0; i < 2; i++)
        step_output(s, i, number_select(s->p, below[i], step_input(s, i), step_input(s, 2 + i)));
}

static void build_find_singular(const struct step *s)
{
    npu_program *p = s->p;

    step_output_real(s, 0, step_first(s, BINARY(EQ, step_integer(s, 0), INT(SINGULAR))));
}

struct ldl {
    struct matrices a;               /* both triangles */
    struct matrices widths, pivots;  /* entry k + 1 is for column k, and entry 0 is 0 */
    struct matrices pair, candidate; /* rows */
    struct matrices lines;           /* four columns */
    bool hermitian;
};

static npu_status choose_pivot(const struct linalg *op, const struct ldl *f, int64_t k)
{
    struct matrices rest = columns_from(f->a, k), own = rows_from(column(f->a, k), k);
    struct matrices rival = rows_from(column(f->lines, 0), k);
    struct matrices spare = transposed(columns(f->lines, 0, 2));

    NPU_TRY(STEP(op, build_search, .along = STEP_DOWN, .number = k, .in = {own},
                 .out = {f->candidate}));
    NPU_TRY(linalg_take_rows(op, transposed(rival), rest, f->candidate));
    NPU_TRY(STEP(
        op, build_choose, .along = STEP_DOWN, .variant = f->hermitian, .number = k,
        .in = {own, rival, f->candidate, row(f->widths, k), row(f->pivots, k)},
        .out = {row(f->pair, 0), row(f->pair, 1), row(f->widths, k + 1), row(f->pivots, k + 1)}));
    NPU_TRY(linalg_swap_rows(op, rest, f->pair, spare));
    return linalg_swap_rows(op, transposed(rows_from(f->a, k)), f->pair, spare);
}

static npu_status eliminate(const struct linalg *op, const struct ldl *f, int64_t k)
{
    struct matrices rest = trailing(f->a, k), lines = rows_from(f->lines, k + 1);
    struct matrices first = rows_from(column(rest, 0), 1), second = rows_from(column(rest, 1), 1);
    struct matrices width = row(f->widths, k + 1);

    NPU_TRY(
        STEP(op, build_multipliers, .variant = f->hermitian,
             .in = {first, second, row(diagonal(rest), 0), row(second, 0), row(first, 0), width},
             .out = {column(lines, 0), column(lines, 1), column(lines, 2), column(lines, 3)}));
    NPU_TRY(linalg_subtract_product(op, trailing(rest, 1), columns(lines, 0, 2),
                                    conjugated_if(f->hermitian, transposed(columns(lines, 2, 4)))));
    return STEP(op, build_store, .in = {column(lines, 0), column(lines, 1), first, second, width},
                .out = {first, second});
}

npu_status npu_ldl(npu_stream *stream, const npu_tensor *ld, const npu_tensor *pivots,
                   const npu_tensor *info, const npu_tensor *a, uint32_t flags)
{
    struct matrices to, from, chosen, status;
    struct linalg op;
    LINALG_SCRATCH(work);
    LINALG_SCRATCH(indices);

    NPU_TRY(linalg_begin(&op, stream, __func__, flags, NPU_LINALG_HERMITIAN, ld, "ld", &to));
    NPU_TRY(linalg_check_square(&op, to, "ld"));

    int64_t n = rows_of(to);

    NPU_TRY(linalg_input(&op, a, "a", n, n, &from));
    NPU_TRY(LINALG_VECTOR(&op, pivots, LINALG_OUTPUT, LINALG_INDICES, n, &chosen));
    NPU_TRY(linalg_info(&op, info, &status));
    if (!npu_count(ld))
        return linalg_fill(&op, status, 0);
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n, n + 4, &work));
    NPU_TRY(linalg_scratch(&op, LINALG_INDICES, 2 * n + 5, 1, &indices));

    const struct ldl f = {
        .a = columns(work, 0, n),
        .lines = columns_from(work, n),
        .pair = rows(indices, 0, 2),
        .candidate = row(indices, 2),
        .widths = rows(indices, 3, n + 4),
        .pivots = rows_from(indices, n + 4),
        .hermitian = op.is_complex && flags & NPU_LINALG_HERMITIAN,
    };

    NPU_TRY(linalg_fill(&op, indices, 0));
    NPU_TRY(linalg_lower(&op, f.a, from, f.hermitian ? LINALG_HERMITIAN : LINALG_SYMMETRIC));
    for (int64_t k = 0; k < n; k++) {
        NPU_TRY(choose_pivot(&op, &f, k));
        if (k + 1 < n)
            NPU_TRY(eliminate(&op, &f, k));
    }
    if (f.hermitian)
        NPU_TRY(linalg_copy(&op, diagonal(f.a), real_parts(diagonal(f.a))));
    NPU_TRY(linalg_lower(&op, to, f.a, LINALG_ZEROS_ABOVE));
    NPU_TRY(linalg_copy(&op, chosen, rows_from(f.pivots, 1)));
    return STEP(&op, build_find_singular, .along = STEP_DOWN, .in = {rows_from(f.widths, 1)},
                .out = {status});
}

/* What the pivots say about each row k. */
enum plan {
    PAIR,                /* two columns: the rows that are exchanged in L's first k columns */
    EXCHANGE = PAIR + 2, /* a pivot of the kind that LU has */
    PARTNER,             /* the block's other row, or k */
    PLAN_COLUMNS,
};

static void build_is_negative(const struct step *s)
{
    npu_program *p = s->p;

    step_output_real(s, 0, BINARY(LT, step_integer(s, 0), INT(0)));
}

/* A pair's first row is one that brings the count of negative pivots to an odd number. */
static void build_plan(const struct step *s)
{
    npu_program *p = s->p;
    npu_value pivot = step_integer(s, 0), k = step_row(s), next = ADD(k, INT(1));
    npu_value paired = BINARY(LT, pivot, INT(0));
    npu_value first = BINARY(AND, paired, BINARY(AND, step_integer(s, 1), INT(1)));
    npu_value second = BINARY(XOR, paired, first), named = UNARY(ABS, pivot);

    step_output_real(s, PAIR, SELECT(first, next, k));
    step_output_real(s, PAIR + 1, SELECT(second, k, SUB(named, INT(1))));
    step_output_real(s, EXCHANGE, SELECT(first, next, named));
    step_output_real(s, PARTNER, SUB(SELECT(first, next, k), second));
}

/* Moves what belongs to D out of the elements just below L's diagonal. */
static void build_separate(const struct step *s)
{
    npu_program *p = s->p;
    npu_value first = BINARY(GT, step_integer(s, 1), step_row(s));
    struct number x = step_input(s, 0);

    step_output(s, 0, number_select(p, first, number_of(s, 0), x));
    step_output(s, 1, x);
}

static void build_divide(const struct step *s)
{
    npu_program *p = s->p;
    npu_value partner = step_integer(s, 6), k = step_row(s);
    struct block_row own = {on_diagonal(s, step_input(s, 0)), step_input(s, 1)};
    struct block_row other = {on_diagonal(s, step_input(s, 2)), step_input(s, 3)};
    struct number off =
        number_select(p, BINARY(GT, partner, k), mirror(s, step_input(s, 4)), step_input(s, 5));

    step_output(s, 0, solve_block(s, BINARY(NE, partner, k), own, other, off));
}

/* Replaces y with D^-1 y. Row k of below holds element k + 1 of D's column k. */
static npu_status divide(const struct linalg *op, struct matrices ld, struct matrices below,
                         struct matrices partners, struct matrices y, bool hermitian)
{
    LINALG_SCRATCH(others);

    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, rows_of(y), 2 + columns_of(y), &others));
    NPU_TRY(linalg_take_rows(op, column(others, 0), diagonal(ld), partners));
    NPU_TRY(linalg_take_rows(op, column(others, 1), below, partners));
    NPU_TRY(linalg_take_rows(op, columns_from(others, 2), y, partners));
    return STEP(op, build_divide, .variant = hermitian,
                .in = {diagonal(ld), y, column(others, 0), columns_from(others, 2), below,
                       column(others, 1), partners},
                .out = {y});
}

/* Sets l to the triangular L of P L D L^T P^T. spare is as for linalg_swap_rows(). */
static npu_status unpack(const struct linalg *op, struct matrices l, struct matrices below,
                         struct matrices ld, struct matrices plan, struct matrices spare)
{
    int64_t n = rows_of(l);
    struct matrices stored = diagonal(rows_from(l, 1));

    NPU_TRY(linalg_lower(op, l, ld, LINALG_UNIT_DIAGONAL));
    NPU_TRY(linalg_fill(op, below, 0));
    NPU_TRY(STEP(op, build_separate, .in = {stored, rows(column(plan, PARTNER), 0, n - 1)},
                 .out = {stored, rows(below, 0, n - 1)}));
    for (int64_t k = 1; k < n; k++) {
        struct matrices pair = transposed(columns(row(plan, k), PAIR, PAIR + 2));

        NPU_TRY(linalg_swap_rows(op, columns(l, 0, k), pair, spare));
    }
    return NPU_OK;
}

npu_status npu_ldl_solve(npu_stream *stream, const npu_tensor *x, const npu_tensor *ld,
                         const npu_tensor *pivots, const npu_tensor *b, uint32_t flags)
{
    bool hermitian = flags & NPU_LINALG_HERMITIAN;
    struct linalg_system system;
    struct matrices chosen;
    struct linalg op;
    LINALG_SCRATCH(plan);
    LINALG_SCRATCH(work);

    NPU_TRY(linalg_begin_system(&op, stream, __func__, flags, NPU_LINALG_HERMITIAN, x, ld, "ld", b,
                                &system));

    int64_t n = rows_of(system.a);

    NPU_TRY(LINALG_VECTOR(&op, pivots, LINALG_INPUT, LINALG_INDICES, n, &chosen));
    if (!npu_count(x))
        return NPU_OK;
    NPU_TRY(linalg_scratch(&op, LINALG_INDICES, n, PLAN_COLUMNS + 1, &plan));
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n, n + 3 + columns_of(system.x), &work));

    struct matrices l = columns(work, 0, n), below = column(work, n), y = columns_from(work, n + 3);
    struct matrices counts = column(plan, PLAN_COLUMNS), places = counts;

    NPU_TRY(STEP(&op, build_is_negative, .in = {chosen}, .out = {counts}));
    NPU_TRY(npu_scan(stream, NPU_SCAN_SUM, &counts.real, NULL, &counts.real, -2));
    NPU_TRY(STEP(&op, build_plan, .in = {chosen, counts},
                 .out = {column(plan, 0), column(plan, 1), column(plan, 2), column(plan, 3)}));
    NPU_TRY(pivots_follow(&op, places, column(plan, EXCHANGE)));
    NPU_TRY(unpack(&op, l, below, system.a, plan, transposed(columns(work, n + 1, n + 3))));

    NPU_TRY(linalg_put_rows(&op, y, system.b, places));
    NPU_TRY(triangular_solve(&op, l, y, NPU_LINALG_UNIT));
    NPU_TRY(divide(&op, system.a, below, column(plan, PARTNER), y, hermitian));
    NPU_TRY(triangular_solve(&op, conjugated_if(hermitian, transposed(l)), y,
                             NPU_LINALG_UNIT | NPU_LINALG_UPPER));
    return linalg_take_rows(&op, system.x, y, places);
}

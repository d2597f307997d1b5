/* SPDX-License-Identifier: MIT */
/*
 * Steps: vector programs on matrices, written once for real and for complex numbers.
 *
 *     static void build_scale(const struct step *s)
 *     {
 *         step_output(s, 0, number_multiply(s->p, step_input(s, 0), step_input(s, 1)));
 *     }
 *
 *     STEP(op, build_scale, .in = {a, factors}, .out = {a});
 *
 * The operands broadcast. A program is built for each type, variant, and choice of complex and
 * conjugated operands that it meets, and lives as long as the process.
 */
#ifndef NPU_LINALG_STEP_H
#define NPU_LINALG_STEP_H

#include "linalg/matrices.h"
#include "ops/program_ops.h"

#define STEP_INPUTS  8
#define STEP_OUTPUTS 5

/* What a reduction runs over: each column, each row, or with both, each matrix. */
#define STEP_DOWN   1U
#define STEP_ACROSS 2U

struct step_call {
    unsigned int along;
    uint16_t variant;
    int64_t number; /* for step_number() */
    struct matrices in[STEP_INPUTS];
    struct matrices out[STEP_OUTPUTS];
};

struct step {
    npu_program *p;
    npu_dtype type;
    uint16_t variant;
    const struct step_call *call;
};

npu_status step_launch(const struct linalg *op, void (*build)(const struct step *),
                       const struct step_call *call);

#define STEP(op, build, ...) step_launch(op, build, &(struct step_call){__VA_ARGS__})

/* A real number has no im, and costs no more than its re. */
struct number {
    npu_value re, im;
};

struct number step_input(const struct step *s, int index);
npu_value step_integer(const struct step *s, int index); /* an input, as i32 */
npu_value step_number(const struct step *s);             /* the call's, as i32 */
void step_output(const struct step *s, int index, struct number x);

static inline void step_output_real(const struct step *s, int index, npu_value x)
{
    step_output(s, index, (struct number){.re = x});
}

/* The element's coordinates, as i64. */
npu_value step_row(const struct step *s);
npu_value step_column(const struct step *s);

/* Whether the element is the first of those that a reduction runs over. */
npu_value step_is_head(const struct step *s);

/* That first element's x, for all of them. */
struct number step_head(const struct step *s, struct number x);

/* The position, from 1, of the first of them where condition holds, or 0. */
npu_value step_first(const struct step *s, npu_value condition);

struct number number_of(const struct step *s, double value);
struct number number_conjugate(npu_program *p, struct number x);
struct number number_negate(npu_program *p, struct number x);
struct number number_subtract(npu_program *p, struct number x, struct number y);
struct number number_multiply(npu_program *p, struct number x, struct number y);
struct number number_less_product(npu_program *p, struct number z, struct number x,
                                  struct number y); /* z - x y */
struct number number_divide(npu_program *p, struct number x, struct number y);
struct number number_select(npu_program *p, npu_value condition, struct number x, struct number y);
struct number number_sum(npu_program *p, struct number x);
npu_value number_is_zero(npu_program *p, struct number x);
npu_value number_square(npu_program *p, struct number x); /* |x|^2 */
npu_value number_size(npu_program *p, struct number x);   /* |re| + |im|, which pivots go by */

#endif

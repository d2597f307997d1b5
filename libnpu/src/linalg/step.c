/* SPDX-License-Identifier: MIT */
#include "linalg/step.h"

#include "ops/kernel.h"

/* Operand i is the program's tensors 2 i and 2 i + 1. Returns bits that tell the programs apart. */
static uint64_t spread(const struct matrices *operands, int count, npu_tensor *imaginary,
                       const npu_tensor **tensors)
{
    uint64_t form = 0;

    for (int i = 0; i < count; i++) {
        tensors[2 * i] = &operands[i].real;
        tensors[2 * i + 1] = &imaginary[i];
        form <<= 2;
        if (operands[i].imaginary) {
            imaginary[i] = part_of(&operands[i], 1);
            form |= 1 + operands[i].conjugate;
        }
    }
    return form;
}

npu_status step_launch(const struct linalg *op, void (*build)(const struct step *),
                       const struct step_call *call)
{
    static const char *const names[2 * STEP_INPUTS] = {[0 ... 2 * STEP_INPUTS - 1] = "a block"};
    const npu_tensor *inputs[2 * STEP_INPUTS], *outputs[2 * STEP_OUTPUTS];
    npu_tensor imaginary[STEP_INPUTS + STEP_OUTPUTS];
    npu_scalar number = npu_scalar_int(call->number);
    uint64_t key = spread(call->in, STEP_INPUTS, imaginary, inputs) << 48 |
                   spread(call->out, STEP_OUTPUTS, imaginary + STEP_INPUTS, outputs) << 32 |
                   (uint64_t)call->variant << 8 | op->type;
    const npu_program *program = npu_cache_find(build, key);

    if (!given(call->out[0]))
        return NPU_OK;
    if (!program) {
        struct step step = {.type = op->type, .variant = call->variant, .call = call};

        NPU_TRY(npu_program_create(op->name, &step.p));
        build(&step);
        NPU_TRY(npu_cache_add(build, key, step.p, &program));
    }
    return npu_program_run(op->stream, program,
                           &(struct npu_program_call){op->name, call->along << op->batch_ndim,
                                                      inputs, outputs, names, names, &number});
}

struct number step_input(const struct step *s, int index)
{
    const struct matrices *input = &s->call->in[index];
    struct number x = {.re = npu_program_input(s->p, 2 * index, s->type)};

    if (input->imaginary)
        x.im = npu_program_input(s->p, 2 * index + 1, s->type);
    return input->conjugate ? number_conjugate(s->p, x) : x;
}

npu_value step_integer(const struct step *s, int index)
{
    return npu_program_input(s->p, 2 * index, NPU_I32);
}

npu_value step_number(const struct step *s)
{
    return npu_program_scalar(s->p, 0, NPU_I32);
}

static npu_value or_zero(npu_program *p, npu_value x)
{
    return x ? x : INT(0);
}

void step_output(const struct step *s, int index, struct number x)
{
    npu_program_output(s->p, 2 * index, x.re);
    if (s->call->out[index].imaginary)
        npu_program_output(s->p, 2 * index + 1, or_zero(s->p, x.im));
}

npu_value step_row(const struct step *s)
{
    return npu_program_coordinate(s->p, -2);
}

npu_value step_column(const struct step *s)
{
    return npu_program_coordinate(s->p, -1);
}

npu_value step_is_head(const struct step *s)
{
    npu_program *p = s->p;

    return BINARY(EQ, npu_program_row_index(p), INT(0));
}

struct number step_head(const struct step *s, struct number x)
{
    return number_sum(s->p, number_select(s->p, step_is_head(s), x, number_of(s, 0)));
}

npu_value step_first(const struct step *s, npu_value condition)
{
    npu_program *p = s->p;
    npu_value length = npu_program_row_length(p);
    npu_value first = REDUCE(MIN, SELECT(condition, npu_program_row_index(p), length));

    return SELECT(BINARY(LT, first, length), ADD(first, INT(1)), INT(0));
}

struct number number_of(const struct step *s, double value)
{
    npu_program *p = s->p;

    return (struct number){.re = CAST(REAL(value), s->type)};
}

static npu_value negative(npu_program *p, npu_value x)
{
    return x ? UNARY(NEG, x) : 0;
}

struct number number_conjugate(npu_program *p, struct number x)
{
    return (struct number){x.re, negative(p, x.im)};
}

struct number number_negate(npu_program *p, struct number x)
{
    return (struct number){negative(p, x.re), negative(p, x.im)};
}

struct number number_subtract(npu_program *p, struct number x, struct number y)
{
    return (struct number){SUB(x.re, y.re),
                           x.im && y.im ? SUB(x.im, y.im) : x.im | negative(p, y.im)};
}

/* x y + z, where any of them may be missing. */
static npu_value accumulate(npu_program *p, npu_value x, npu_value y, npu_value z)
{
    return !x || !y ? z : z ? MULADD(x, y, z) : MUL(x, y);
}

static struct number product_plus(npu_program *p, struct number x, struct number y, struct number z)
{
    return (struct number){
        accumulate(p, x.im, negative(p, y.im), accumulate(p, x.re, y.re, z.re)),
        accumulate(p, x.im, y.re, accumulate(p, x.re, y.im, z.im)),
    };
}

struct number number_multiply(npu_program *p, struct number x, struct number y)
{
    return product_plus(p, x, y, (struct number){0});
}

struct number number_less_product(npu_program *p, struct number z, struct number x, struct number y)
{
    return product_plus(p, x, number_negate(p, y), z);
}

struct number number_divide(npu_program *p, struct number x, struct number y)
{
    npu_value divisor = y.re;

    if (y.im) {
        /* Scaled, so that the square neither overflows nor underflows. */
        npu_value size = BINARY(MAX, UNARY(ABS, y.re), UNARY(ABS, y.im));
        struct number unit = {DIV(y.re, size), DIV(y.im, size)};
        npu_value square = number_square(p, unit);

        x = number_multiply(
            p, x, (struct number){DIV(unit.re, square), DIV(UNARY(NEG, unit.im), square)});
        divisor = size;
    }
    return (struct number){DIV(x.re, divisor), x.im ? DIV(x.im, divisor) : 0};
}

struct number number_select(npu_program *p, npu_value condition, struct number x, struct number y)
{
    return (struct number){
        SELECT(condition, x.re, y.re),
        x.im || y.im ? SELECT(condition, or_zero(p, x.im), or_zero(p, y.im)) : 0,
    };
}

struct number number_sum(npu_program *p, struct number x)
{
    return (struct number){REDUCE(SUM, x.re), x.im ? REDUCE(SUM, x.im) : 0};
}

npu_value number_is_zero(npu_program *p, struct number x)
{
    npu_value zero = BINARY(EQ, x.re, INT(0));

    return x.im ? BINARY(AND, zero, BINARY(EQ, x.im, INT(0))) : zero;
}

npu_value number_square(npu_program *p, struct number x)
{
    return accumulate(p, x.im, x.im, MUL(x.re, x.re));
}

npu_value number_size(npu_program *p, struct number x)
{
    return x.im ? ADD(UNARY(ABS, x.re), UNARY(ABS, x.im)) : UNARY(ABS, x.re);
}

/* SPDX-License-Identifier: MIT */
/*
 * The notation that the library's formulas are written in. formula_table.c holds them,
 * formula_text.c turns them into a program's values, and formula.c is the public interface.
 *
 *     mish_backward(grad, x) = t = tanh(log1pexp(x)); grad * (t + x * sigmoid(x) * (1 - t * t))
 *
 * After the parameters come any local names, and then the results, with commas between them. A
 * formula with nothing after its parameters is the operation or the reduction of its own name.
 *
 * Expressions are C's, with the operators ?: || && == != < <= > >= + - * / % and !. The quotient
 * of integers is a float, and % is Python's. Both sides of ?: are computed, so give each an
 * argument in its own range: a NaN or an infinity would set the overflow flag. Arithmetic on
 * constants is done at once, in f64, and a constant condition leaves the other side out. So a
 * formula can call itself, to unroll a series.
 *
 * A call is of an operation by its name in op_table.c, of another formula, or of:
 *
 *     sum prod amin amax mean any all argmin argmax logsumexp norm1 norm2    a row's reduction
 *     row_length() muladd(a, b, c) bitcast(x)    as in npu/program.h
 *     narrow(x)   x rounded to the element type
 *     real(x)     x in f32, or in f64 if that is the element type
 *     is(2)       constant: whether the last parameter is a number that is known to be 2
 *
 * The constants are pi, ln2, sqrt2, inf and nan; and of the element type, is_bool, is_float,
 * is_half (any float below f32), is_f64, and for a half type its epsilon, least and largest value.
 *
 * A word before a parameter says how an argument from outside is converted; see enum below.
 *
 * A value may be complex. complex(x, y) makes one, re(z) and im(z) take it apart, and the operators
 * + - * / == != and ?: take it. A call f(z, x) with any complex argument is one of complex_f, and
 * each argument fills two of its parameters. The heading may name these two as one, "complex z".
 * is(2) then asks about both. A complex result counts as two results.
 */
#ifndef NPU_OPS_FORMULA_TEXT_H
#define NPU_OPS_FORMULA_TEXT_H

#include <npu/formula.h>
#include <string.h>

#define NPU_FORMULA_MAX_CASES 8

enum npu_conversion {
    NPU_CONVERT_USUAL,  /* a tensor to the element type, and a number to f32 beside a half type */
    NPU_CONVERT_NARROW, /* "narrow": a number to the element type too */
    NPU_CONVERT_WIDE,   /* "wide": a tensor of one element as a number */
    NPU_CONVERT_F64,    /* "f64": a tensor to the element type, then either to f64 */
    NPU_CONVERT_BOOL,   /* "bool": to a truth */
};

#define NPU_TYPE_RANGE(first, last) ((2U << (last)) - (1U << (first)))
#define NPU_FLOAT_TYPES             (NPU_TYPE_RANGE(NPU_F16, NPU_F64) | NPU_TYPE_RANGE(NPU_F8E4M3, NPU_F8E5M2))

struct npu_formula_definition {
    uint16_t types; /* a bit for each npu_dtype; none if only other formulas call it */
    const char *text;
};

/* Each ends with an entry that has no text. */
extern const struct npu_formula_definition npu_formula_table[], npu_special_formula_table[],
    npu_complex_formula_table[];

struct npu_word {
    const char *start;
    int length;
};

static inline struct npu_word npu_word_of(const char *text)
{
    return (struct npu_word){text, (int)strlen(text)};
}

/* A definition, with all but its body taken apart. */
struct npu_formula {
    char name[32];
    uint16_t types;
    unsigned int parameter_count, case_count;
    struct npu_word parameters[NPU_FORMULA_MAX_PARAMETERS];
    uint8_t conversions[NPU_FORMULA_MAX_PARAMETERS];
    uint8_t imaginary;                   /* a bit for the second of each pair named "complex" */
    double cases[NPU_FORMULA_MAX_CASES]; /* the numbers that is() asks about */
    const char *body;                    /* or NULL */
};

/* In the tables' order, and then one with no name. NULL if the host is out of memory. */
const struct npu_formula *npu_formulas(void);

/* Those that only other formulas call are found too. */
const struct npu_formula *npu_formula_lookup(struct npu_word name);

/*
 * Adds a formula on values that are converted already, and returns the number of its results.
 * known is the last parameter's value, or NaN.
 */
unsigned int npu_formula_expand(npu_program *program, const struct npu_formula *formula,
                                npu_dtype type, const npu_value *arguments, double known,
                                npu_value out_results[NPU_FORMULA_MAX_RESULTS]);

/* For the library's own programs: the first result of the formula of this name. */
npu_value npu_formula_call(npu_program *program, const char *name, npu_dtype type,
                           const npu_value *arguments, unsigned int count);

#define FORMULA(name, type, ...)                                                                   \
    npu_formula_call(p, name, type, (const npu_value[]){__VA_ARGS__},                              \
                     sizeof((const npu_value[]){__VA_ARGS__}) / sizeof(npu_value))

#endif

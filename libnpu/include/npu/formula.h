/* SPDX-License-Identifier: MIT */
/*
 * The library's formulas: the arithmetic of frameworks' operators, such as "hardswish" or
 * "softmax". A binding launches one as it is, or splices it into a larger vector program. Both give
 * the same bits.
 *
 * A formula is used in an element type, and converts its arguments as PyTorch's CPU operators do.
 * A tensor is rounded or wrapped to that type. A number, and a tensor of one element, may keep
 * float32's precision beside the half types: each parameter has its own rule.
 *
 * A formula called "complex_NAME" is NAME on complex numbers, and is used in the type of their
 * parts. Each of NAME's parameters is two here, the real part and then the imaginary one, and so is
 * a result that is complex.
 *
 * Formulas live as long as the process, and any thread may use them. No call here blocks, except
 * that a launch may wait for room in its stream.
 */
#ifndef NPU_FORMULA_H
#define NPU_FORMULA_H

#include <npu/program.h>

#define NPU_FORMULA_MAX_PARAMETERS 8
#define NPU_FORMULA_MAX_RESULTS    2

typedef struct npu_formula npu_formula;

/* The formula of this name, or NULL if there is none. */
NPU_API const npu_formula *npu_formula_find(const char *name);

/* Lists the formulas: gives NULL once index is past the last one. */
NPU_API const npu_formula *npu_formula_at(uint32_t index);

/* These describe a formula. For NULL, they give "", false and 0. */
NPU_API const char *npu_formula_name(const npu_formula *formula);
NPU_API bool npu_formula_takes(const npu_formula *formula, npu_dtype type);
NPU_API uint32_t npu_formula_parameter_count(const npu_formula *formula);

/* Gives 0 for NULL, or if the host is out of memory. It reads the formula, so keep the answer. */
NPU_API uint32_t npu_formula_result_count(const npu_formula *formula);

/*
 * The type that a number is converted to as this parameter, when the formula is used in type. A
 * number that does not fit wraps, or becomes infinite; a binding may refuse it first. Gives type
 * itself if there is no such parameter.
 */
NPU_API npu_dtype npu_formula_number_type(const npu_formula *formula, uint32_t parameter,
                                          npu_dtype type);

/*
 * Queues the formula, as npu_program_launch() does a program. Its parameters are args->inputs and
 * then args->scalars, and there is an output for each of its results. Fails with
 * NPU_ERROR_NOT_SUPPORTED if it does not take type, and with NPU_ERROR_INVALID_ARGUMENT if a count
 * or a tensor is wrong.
 */
NPU_API npu_status npu_formula_launch(npu_stream *stream, const npu_formula *formula,
                                      npu_dtype type, const npu_program_args *args);

typedef enum npu_formula_source {
    NPU_FORMULA_TENSOR,
    NPU_FORMULA_ELEMENT, /* a tensor that is one element, broadcast or not */
    NPU_FORMULA_NUMBER,  /* as among a launch's scalars */
} npu_formula_source;

typedef struct npu_formula_argument {
    npu_value value;
    npu_formula_source source;
    npu_dtype dtype; /* the type that it has: no conversion to that is needed */
} npu_formula_argument;

/*
 * Adds the formula to a program that is being built, and gives its result of this index, not yet
 * rounded to type. A number that is a literal may select a cheaper form, as 2 does for "pow".
 * Mistakes are kept for npu_program_finish().
 */
NPU_API npu_value npu_program_formula(npu_program *program, const npu_formula *formula,
                                      npu_dtype type, const npu_formula_argument *arguments,
                                      uint32_t count, uint32_t result);

#endif

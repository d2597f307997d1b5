/* SPDX-License-Identifier: MIT */
/* Finds formulas, converts their arguments, and splices or launches them. */
#include <math.h>
#include <string.h>

#include "ops/formula_text.h"
#include "ops/kernel.h"

/* All that a launched formula's program depends on. */
union form {
    struct {
        uint8_t type;
        uint8_t input_count, output_count;
        uint8_t known;     /* which of the cases the last scalar is; case_count if none */
        uint8_t foreign;   /* a bit for each input of another type, but for bool */
        uint8_t elements;  /* a bit for each of those that is one element */
        uint8_t converted; /* a bit for each output of another type */
    };
    uint64_t key;
};

const npu_formula *npu_formula_find(const char *name)
{
    const npu_formula *found =
        name ? npu_formula_lookup((struct npu_word){name, (int)strnlen(name, 64)}) : NULL;

    return found && found->types ? found : NULL;
}

const npu_formula *npu_formula_at(uint32_t index)
{
    const npu_formula *all = npu_formulas();

    for (unsigned int i = 0; all && all[i].name[0]; i++) {
        if (all[i].types && !index--)
            return &all[i];
    }
    return NULL;
}

const char *npu_formula_name(const npu_formula *formula)
{
    return formula ? formula->name : "";
}

bool npu_formula_takes(const npu_formula *formula, npu_dtype type)
{
    return formula && (unsigned int)type < NPU_DTYPE_COUNT && formula->types >> type & 1;
}

uint32_t npu_formula_parameter_count(const npu_formula *formula)
{
    return formula ? formula->parameter_count : 0;
}

uint32_t npu_formula_result_count(const npu_formula *formula)
{
    npu_value values[NPU_FORMULA_MAX_PARAMETERS], results[NPU_FORMULA_MAX_RESULTS];
    npu_program *program;
    npu_dtype type;
    uint32_t count;

    /* Whether a result is complex shows only once the formulas that it calls have been read. */
    if (!formula || npu_program_create(formula->name, &program) != NPU_OK)
        return 0;
    type = __builtin_ctz(formula->types);
    for (int i = 0; i < (int)formula->parameter_count; i++)
        values[i] = npu_program_input(program, i, type);
    count = npu_formula_expand(program, formula, type, values, NAN, results);
    npu_program_destroy(program);
    return count;
}

/* What is() asks about, from the last two arguments. One that is not a known number is NaN. */
static double known_number(const npu_formula *formula, double before, double last)
{
    if (formula->imaginary >> (formula->parameter_count - 1))
        return last == 0 ? before : NAN;
    return last;
}

/* The type that an argument is rounded or wrapped to. */
static npu_dtype type_for(enum npu_conversion conversion, npu_formula_source source, npu_dtype type)
{
    bool as_number = source == NPU_FORMULA_NUMBER ||
                     (source == NPU_FORMULA_ELEMENT && conversion == NPU_CONVERT_WIDE);

    if (conversion == NPU_CONVERT_BOOL)
        return NPU_BOOL;
    if (!as_number || conversion == NPU_CONVERT_NARROW)
        return type;
    if (conversion == NPU_CONVERT_F64)
        return NPU_F64;
    return npu_dtype_is_float(type) ? npu_vector_register_type(type) : type;
}

npu_dtype npu_formula_number_type(const npu_formula *formula, uint32_t parameter, npu_dtype type)
{
    if (parameter >= npu_formula_parameter_count(formula))
        return type;
    return type_for(formula->conversions[parameter], NPU_FORMULA_NUMBER, type);
}

static npu_value convert(npu_program *program, enum npu_conversion conversion,
                         npu_formula_argument argument, npu_dtype type)
{
    npu_dtype wanted = type_for(conversion, argument.source, type);
    npu_value value = argument.value;

    /* As a load would, so that an f64 reaches a half type by way of f32 here too. */
    if (wanted != NPU_BOOL)
        value = npu_program_cast(program, value, npu_vector_register_type(wanted));
    if (wanted != argument.dtype && argument.dtype != NPU_BOOL)
        value = npu_program_cast(program, value, wanted);
    return conversion == NPU_CONVERT_F64 ? npu_program_cast(program, value, NPU_F64) : value;
}

npu_value npu_program_formula(npu_program *program, const npu_formula *formula, npu_dtype type,
                              const npu_formula_argument *arguments, uint32_t count,
                              uint32_t result)
{
    npu_value values[NPU_FORMULA_MAX_PARAMETERS], results[NPU_FORMULA_MAX_RESULTS];
    double before = NAN, last = NAN;

    if (!npu_program_ready(program, NULL, 0))
        return 0;
    if (!formula || !arguments)
        return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "%s is NULL",
                                   formula ? "arguments" : "formula");
    if (!npu_formula_takes(formula, type))
        return npu_program_mistake(program, NPU_ERROR_NOT_SUPPORTED, "%s does not take %s",
                                   formula->name, npu_dtype_name(type));
    if (count != formula->parameter_count)
        return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                                   "%s takes %u arguments, not %u", formula->name,
                                   formula->parameter_count, count);

    for (unsigned int i = 0; i < count; i++) {
        if ((unsigned int)arguments[i].source > NPU_FORMULA_NUMBER)
            return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                                       "argument %u of %s has an unknown source", i, formula->name);
        values[i] = convert(program, formula->conversions[i], arguments[i], type);
        before = last;
        last = arguments[i].source == NPU_FORMULA_NUMBER
                   ? npu_program_literal(program, arguments[i].value)
                   : NAN;
    }
    if (result >= npu_formula_expand(program, formula, type, values,
                                     known_number(formula, before, last), results))
        return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT, "%s has no result %u",
                                   formula->name, result);
    return results[result];
}

static void build(npu_program *program, const npu_formula *formula, union form form)
{
    npu_value values[NPU_FORMULA_MAX_PARAMETERS], results[NPU_FORMULA_MAX_RESULTS];
    double known = form.known < formula->case_count ? formula->cases[form.known] : NAN;
    unsigned int count;

    for (int i = 0; i < (int)formula->parameter_count; i++) {
        bool is_input = i < form.input_count;
        npu_formula_argument argument = {
            .source = !is_input                ? NPU_FORMULA_NUMBER
                      : form.elements >> i & 1 ? NPU_FORMULA_ELEMENT
                                               : NPU_FORMULA_TENSOR,
        };
        npu_dtype wanted = type_for(formula->conversions[i], argument.source, form.type);

        argument.value = is_input ? npu_program_input(program, i, wanted)
                                  : npu_program_scalar(program, i - form.input_count, wanted);
        argument.dtype = is_input && !(form.foreign >> i & 1) ? wanted : NPU_F64;
        values[i] = convert(program, formula->conversions[i], argument, form.type);
    }

    count = npu_formula_expand(program, formula, form.type, values, known, results);
    if (count != form.output_count)
        npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                            "output_count is %u, but it has %u results", form.output_count, count);
    for (int i = 0; i < (int)count; i++) {
        bool is_index = npu_program_type(program, results[i]) == NPU_I64 && form.type != NPU_U32;

        /* A result has the element type, whatever it is stored as. An index does not. */
        if (form.converted >> i & 1 && !is_index)
            results[i] = npu_program_cast(program, results[i], form.type);
        npu_program_output(program, i, results[i]);
    }
}

static bool is_one_element(const npu_tensor *tensor)
{
    for (int d = 0; d < tensor->ndim && d < NPU_MAX_DIMS; d++) {
        if (tensor->shape[d] != 1 && tensor->strides[d])
            return false;
    }
    return true;
}

/* The scalar that is this far from the end, where the last is 1. NaN if there are fewer. */
static double scalar_from_end(const npu_program_args *args, uint32_t back)
{
    const npu_scalar *scalar;

    if (args->scalar_count < back)
        return NAN;
    scalar = &args->scalars[args->scalar_count - back];
    if (scalar->dtype == NPU_U64)
        return (double)(uint64_t)scalar->value.i64;
    return scalar->dtype == NPU_F64 ? scalar->value.f64 : (double)scalar->value.i64;
}

static union form form_of(const npu_formula *formula, npu_dtype type, const npu_program_args *args)
{
    union form form = {.key = 0};

    form.type = type;
    form.input_count = args->input_count;
    form.output_count = args->output_count;
    form.known = formula->case_count;
    for (unsigned int i = 0; i < args->input_count; i++) {
        if (args->inputs[i].dtype != type && args->inputs[i].dtype != NPU_BOOL) {
            form.foreign |= 1U << i;
            form.elements |= is_one_element(&args->inputs[i]) << i;
        }
    }
    for (unsigned int i = 0; i < args->output_count; i++)
        form.converted |= (args->outputs[i].dtype != type && args->outputs[i].dtype != NPU_BOOL)
                          << i;
    if (formula->case_count) {
        double known = known_number(formula, scalar_from_end(args, 2), scalar_from_end(args, 1));

        for (form.known = 0; form.known < formula->case_count; form.known++) {
            if (formula->cases[form.known] == known)
                break;
        }
    }
    return form;
}

npu_status npu_formula_launch(npu_stream *stream, const npu_formula *formula, npu_dtype type,
                              const npu_program_args *args)
{
    const npu_program *program;
    union form form;

    NPU_REQUIRE_POINTER(formula);
    NPU_REQUIRE_POINTER(args);
    NPU_REQUIRE(args->struct_size >= sizeof(*args),
                "args has the struct_size %u; use NPU_PROGRAM_ARGS_INIT", args->struct_size);
    if (npu_unlikely(!npu_formula_takes(formula, type)))
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s does not take %s", formula->name,
                        npu_dtype_name(type));
    if (npu_unlikely((uint64_t)args->input_count + args->scalar_count != formula->parameter_count))
        return npu_invalid("%s takes %u inputs and scalars, not %u and %u", formula->name,
                           formula->parameter_count, args->input_count, args->scalar_count);
    if (npu_unlikely(args->output_count > NPU_FORMULA_MAX_RESULTS))
        return npu_invalid("%s: output_count is %u, which is more than its results", formula->name,
                           args->output_count);
    if (npu_unlikely((args->input_count && !args->inputs) ||
                     (args->scalar_count && !args->scalars) || !args->outputs))
        return npu_invalid("%s: inputs, scalars or outputs is NULL", formula->name);

    form = form_of(formula, type, args);
    program = npu_cache_find(formula, form.key);
    if (npu_unlikely(!program)) {
        npu_program *built;

        NPU_TRY(npu_program_create(formula->name, &built));
        build(built, formula, form);
        NPU_TRY(npu_cache_add(formula, form.key, built, &program));
    }
    return npu_program_launch(stream, program, args);
}

/* SPDX-License-Identifier: MIT */
/* Reads the formulas' notation by recursive descent, and builds their values as it goes. */
#include "ops/formula_text.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/program.h"
#include "ops/program_ops.h"

#define MAX_NAMES 24

#define LETTERS "abcdefghijklmnopqrstuvwxyz_0123456789"

/* A value of the program, or else a constant. */
struct term {
    npu_value value, imag;
    double number;
    bool constant, integer;
    bool is_complex; /* value is the real part; never constant */
};

/* One formula being read. */
struct reader {
    npu_program *program;
    const struct npu_formula *formula;
    npu_dtype type;
    double known;
    const char *at;
    bool skipping; /* in the side that a constant condition has left out */
    unsigned int name_count;
    struct npu_word names[MAX_NAMES];
    struct term terms[MAX_NAMES];
};

static struct npu_formula *formulas;
static locale_t c_locale;

static bool accept(const char **at, const char *token)
{
    *at += strspn(*at, " ");
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

static struct npu_word read_word(const char **at)
{
    struct npu_word word = {.start = *at + strspn(*at, " ")};

    word.length = (int)strspn(word.start, LETTERS);
    *at = word.start + word.length;
    return word;
}

static bool spells(struct npu_word word, const char *text)
{
    return !strncmp(word.start, text, word.length) && !text[word.length];
}

static int position_in(struct npu_word word, const char *const *texts, int count)
{
    while (count-- && !spells(word, texts[count]))
        continue;
    return count;
}

#define POSITION_IN(word, texts) position_in(word, texts, sizeof(texts) / sizeof(*(texts)))

static void read_heading(struct npu_formula *formula, const char *at)
{
    static const char *const conversions[] = {"", "narrow", "wide", "f64", "bool"};
    struct npu_word word = read_word(&at);

    snprintf(formula->name, sizeof(formula->name), "%.*s", word.length, word.start);
    accept(&at, "(");
    do {
        int conversion = POSITION_IN(word = read_word(&at), conversions);

        if (spells(word, "complex") && formula->parameter_count + 1 < NPU_FORMULA_MAX_PARAMETERS) {
            formula->parameters[formula->parameter_count++] = word = read_word(&at);
            formula->imaginary |= 1U << formula->parameter_count;
        } else if (conversion > 0) {
            formula->conversions[formula->parameter_count] = conversion;
            word = read_word(&at);
        }
        formula->parameters[formula->parameter_count++] = word;
    } while (accept(&at, ",") && formula->parameter_count < NPU_FORMULA_MAX_PARAMETERS);
    accept(&at, ")");
    formula->body = accept(&at, "=") ? at : NULL;

    for (; (at = strstr(at, " is(")) && formula->case_count < NPU_FORMULA_MAX_CASES; at++)
        formula->cases[formula->case_count++] = strtod_l(at + strlen(" is("), NULL, c_locale);
}

static void read_headings(void)
{
    const struct npu_formula_definition *tables[] = {npu_formula_table, npu_special_formula_table,
                                                     npu_complex_formula_table, NULL};
    struct npu_formula *next;
    size_t count = 0;

    for (int t = 0; tables[t]; t++) {
        for (int i = 0; tables[t][i].text; i++)
            count++;
    }
    c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    formulas = next = c_locale ? calloc(count + 1, sizeof(*formulas)) : NULL;
    for (int t = 0; next && tables[t]; t++) {
        for (int i = 0; tables[t][i].text; i++, next++) {
            next->types = tables[t][i].types;
            read_heading(next, tables[t][i].text);
        }
    }
}

const struct npu_formula *npu_formulas(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_headings);
    return formulas;
}

const struct npu_formula *npu_formula_lookup(struct npu_word name)
{
    const struct npu_formula *all = npu_formulas();

    for (unsigned int i = 0; all && all[i].name[0]; i++) {
        if (spells(name, all[i].name))
            return &all[i];
    }
    return NULL;
}

/* Ends the reading: nothing is accepted after this. */
static struct term mistake(struct reader *r, const char *what)
{
    npu_program_mistake(r->program, NPU_ERROR_INVALID_ARGUMENT,
                        "the formula %s has %s at \"%.20s\"", r->formula->name, what, r->at);
    r->at = "";
    return (struct term){0};
}

static void expect(struct reader *r, const char *token)
{
    if (!accept(&r->at, token))
        mistake(r, "a syntax error");
}

static struct term constant(double number, bool integer)
{
    return (struct term){.number = number, .constant = true, .integer = integer};
}

static struct term computed(npu_value value)
{
    return (struct term){.value = value};
}

/* Where values go. Every building call passes over a NULL program. */
static npu_program *target(const struct reader *r)
{
    return r->skipping ? NULL : r->program;
}

static npu_value value_of(const struct reader *r, struct term term)
{
    npu_program *p = target(r);

    if (term.is_complex && p)
        return npu_program_mistake(p, NPU_ERROR_INVALID_ARGUMENT,
                                   "the formula %s takes a complex value for a real one",
                                   r->formula->name);
    return !term.constant ? term.value
           : term.integer ? INT((int64_t)term.number)
                          : REAL(term.number);
}

static struct term real_part(struct term term)
{
    return term.is_complex ? computed(term.value) : term;
}

static struct term imaginary_part(struct term term)
{
    return term.is_complex ? computed(term.imag) : constant(0, false);
}

static struct term make_complex(const struct reader *r, struct term real, struct term imag)
{
    npu_value first = value_of(r, real);

    return (struct term){.value = first, .imag = value_of(r, imag), .is_complex = true};
}

static struct term negated(const struct reader *r, struct term term)
{
    npu_program *p = target(r);

    if (term.constant)
        return constant(-term.number, term.integer);
    term.value = UNARY(NEG, term.value);
    if (term.is_complex)
        term.imag = UNARY(NEG, term.imag);
    return term;
}

static struct term named(struct reader *r, struct npu_word name)
{
    static const struct {
        double epsilon, least, largest;
    } halves[NPU_DTYPE_COUNT] = {
        [NPU_F16] = {0x1p-10, 0x1p-24, 0x1.ffcp15},
        [NPU_BF16] = {0x1p-7, 0x1p-133, 0x1.fep127},
        [NPU_F8E4M3] = {0x1p-3, 0x1p-9, 448},
        [NPU_F8E5M2] = {0x1p-2, 0x1p-16, 57344},
    };
    const struct {
        const char *name;
        double number;
    } constants[] = {
        {"pi", M_PI},
        {"ln2", M_LN2},
        {"sqrt2", M_SQRT2},
        {"inf", INFINITY},
        {"nan", NAN},
        {"is_bool", r->type == NPU_BOOL},
        {"is_float", npu_dtype_is_float(r->type)},
        {"is_half", halves[r->type].epsilon != 0},
        {"is_f64", r->type == NPU_F64},
        {"epsilon", halves[r->type].epsilon},
        {"least", halves[r->type].least},
        {"largest", halves[r->type].largest},
    };

    for (unsigned int i = r->name_count; i--;) {
        if (r->names[i].length == name.length &&
            !strncmp(r->names[i].start, name.start, name.length))
            return r->terms[i];
    }
    for (size_t i = 0; i < NPU_COUNT_OF(constants); i++) {
        if (spells(name, constants[i].name))
            return constant(constants[i].number, false);
    }
    return mistake(r, "an unknown name");
}

static npu_op find_op(struct npu_word name, unsigned int count)
{
    npu_op op = count == 1 ? NPU_OP_NEG : NPU_OP_ADD;

    for (; count == 1 ? npu_op_is_unary(op) : count == 2 && npu_op_is_binary(op); op++) {
        if (spells(name, npu_op_info(op)->name))
            return op;
    }
    return 0;
}

static unsigned int read_body(struct reader *r, const struct term *arguments, struct term *results);

static struct term call_formula(struct reader *r, struct npu_word name,
                                const struct term *arguments, unsigned int count)
{
    struct term results[NPU_FORMULA_MAX_RESULTS] = {0};
    struct reader inner = {
        .program = target(r), .formula = npu_formula_lookup(name), .type = r->type, .known = NAN};

    if (!inner.formula || !inner.formula->body || inner.formula->parameter_count != count)
        return mistake(r, "an unknown call");
    if (npu_program_ready(inner.program, NULL, 0))
        read_body(&inner, arguments, results);
    return results[0];
}

static struct term call_complex(struct reader *r, struct npu_word name,
                                const struct term *arguments, unsigned int count)
{
    struct term parts[2 * NPU_FORMULA_MAX_PARAMETERS];
    char text[sizeof(r->formula->name)];

    for (size_t i = 0; i < count; i++) {
        parts[2 * i] = real_part(arguments[i]);
        parts[2 * i + 1] = imaginary_part(arguments[i]);
    }
    snprintf(text, sizeof(text), "complex_%.*s", name.length, name.start);
    return call_formula(r, npu_word_of(text), parts, 2 * count);
}

static struct term call(struct reader *r, struct npu_word name, const struct term *arguments,
                        unsigned int count)
{
    static const char *const reductions[] = {"sum",    "prod",      "amin",  "amax",
                                             "mean",   "any",       "all",   "argmin",
                                             "argmax", "logsumexp", "norm1", "norm2"};
    npu_program *p = target(r);
    npu_value v[NPU_FORMULA_MAX_PARAMETERS];
    int reduction = POSITION_IN(name, reductions);
    npu_op op = find_op(name, count);

    if (count == 1 && spells(name, "is"))
        return constant(r->known == arguments[0].number, true);
    if (count == 1 && spells(name, "re"))
        return real_part(arguments[0]);
    if (count == 1 && spells(name, "im"))
        return imaginary_part(arguments[0]);
    if (count == 2 && spells(name, "complex"))
        return make_complex(r, arguments[0], arguments[1]);
    for (unsigned int i = 0; i < count; i++) {
        if (arguments[i].is_complex)
            return call_complex(r, name, arguments, count);
        v[i] = value_of(r, arguments[i]);
    }

    if (op)
        return computed(count == 1 ? npu_program_unary(p, op, v[0])
                                   : npu_program_binary(p, op, v[0], v[1]));
    if (count == 1 && reduction >= 0)
        return computed(npu_program_reduce(p, reduction, v[0]));
    if (count == 0 && spells(name, "row_length"))
        return computed(npu_program_row_length(p));
    if (count == 3 && spells(name, "muladd"))
        return computed(MULADD(v[0], v[1], v[2]));
    if (count == 1 && spells(name, "bitcast"))
        return computed(npu_program_bitcast(p, v[0]));
    if (count == 1 && spells(name, "narrow"))
        return computed(CAST(v[0], r->type));
    if (count == 1 && spells(name, "real"))
        return computed(CAST(v[0], r->type == NPU_F64 ? NPU_F64 : NPU_F32));
    return call_formula(r, name, arguments, count);
}

static struct term read_expression(struct reader *r);

static struct term read_operand(struct reader *r)
{
    struct term terms[NPU_FORMULA_MAX_PARAMETERS], term;
    npu_program *p = target(r);
    unsigned int count = 0;
    struct npu_word name;

    if (accept(&r->at, "-"))
        return negated(r, read_operand(r));
    if (accept(&r->at, "!")) {
        term = read_operand(r);
        return term.constant ? constant(!term.number, true)
                             : computed(UNARY(LOGICAL_NOT, value_of(r, term)));
    }
    if (accept(&r->at, "(")) {
        term = read_expression(r);
        expect(r, ")");
        return term;
    }
    if (*r->at >= '0' && *r->at <= '9') {
        const char *start = r->at;
        char *end;
        double number = strtod_l(start, &end, c_locale);

        r->at = end;
        return constant(number,
                        !memchr(start, '.', end - start) && !memchr(start, 'e', end - start));
    }

    name = read_word(&r->at);
    if (!accept(&r->at, "("))
        return named(r, name);
    if (!accept(&r->at, ")")) {
        do
            terms[count++] = read_expression(r);
        while (count < NPU_FORMULA_MAX_PARAMETERS && accept(&r->at, ","));
        expect(r, ")");
    }
    return call(r, name, terms, count);
}

static struct term combine(struct reader *r, npu_op op, struct term a, struct term b);

/* A real operand stays real: an imaginary part of 0 would turn an infinity into NaN. */
static struct term combine_complex(struct reader *r, npu_op op, struct term a, struct term b)
{
    struct term imag;

    if (op == NPU_OP_ADD || op == NPU_OP_SUB)
        imag = !b.is_complex      ? imaginary_part(a)
               : a.is_complex     ? combine(r, op, imaginary_part(a), imaginary_part(b))
               : op == NPU_OP_ADD ? imaginary_part(b)
                                  : negated(r, imaginary_part(b));
    else if ((op == NPU_OP_MUL || op == NPU_OP_DIV) && !b.is_complex)
        imag = combine(r, op, imaginary_part(a), b);
    else if (op == NPU_OP_MUL && !a.is_complex)
        imag = combine(r, op, a, imaginary_part(b));
    else
        return call_complex(r, npu_word_of(npu_op_info(op)->name), (struct term[]){a, b}, 2);
    return make_complex(r, combine(r, op, real_part(a), real_part(b)), imag);
}

static struct term combine(struct reader *r, npu_op op, struct term a, struct term b)
{
    bool integer = a.integer && b.integer;
    npu_value left;

    if (a.is_complex || b.is_complex)
        return combine_complex(r, op, a, b);
    switch (a.constant && b.constant ? op : 0) {
    case NPU_OP_ADD:
        return constant(a.number + b.number, integer);
    case NPU_OP_SUB:
        return constant(a.number - b.number, integer);
    case NPU_OP_MUL:
        return constant(a.number * b.number, integer);
    case NPU_OP_DIV:
        return constant(a.number / b.number, false);
    case NPU_OP_EQ:
        return constant(a.number == b.number, true);
    case NPU_OP_LOGICAL_AND:
        return constant(a.number && b.number, true);
    default:
        left = value_of(r, a);
        return computed(npu_program_binary(target(r), op, left, value_of(r, b)));
    }
}

/* Reads operators that bind at least this tightly. */
static struct term read_operators(struct reader *r, int least)
{
    static const struct {
        const char *token;
        int precedence;
        npu_op op;
    } operators[] = {
        {"||", 0, NPU_OP_LOGICAL_OR}, {"&&", 1, NPU_OP_LOGICAL_AND}, {"==", 2, NPU_OP_EQ},
        {"!=", 2, NPU_OP_NE},         {"<=", 3, NPU_OP_LE},          {">=", 3, NPU_OP_GE},
        {"<", 3, NPU_OP_LT},          {">", 3, NPU_OP_GT},           {"+", 4, NPU_OP_ADD},
        {"-", 4, NPU_OP_SUB},         {"*", 5, NPU_OP_MUL},          {"/", 5, NPU_OP_DIV},
        {"%", 5, NPU_OP_REMAINDER},
    };
    struct term left = read_operand(r);

    for (size_t i = 0; i < NPU_COUNT_OF(operators);) {
        if (operators[i].precedence >= least && accept(&r->at, operators[i].token)) {
            left =
                combine(r, operators[i].op, left, read_operators(r, operators[i].precedence + 1));
            i = 0;
        } else {
            i++;
        }
    }
    return left;
}

static struct term read_side(struct reader *r, bool left_out)
{
    bool skipping = r->skipping;
    struct term term;

    r->skipping |= left_out;
    term = read_expression(r);
    r->skipping = skipping;
    return term;
}

static struct term choose(const struct reader *r, npu_value condition, struct term yes,
                          struct term no)
{
    npu_program *p = target(r);
    npu_value first;

    if (yes.is_complex || no.is_complex) {
        struct term real = choose(r, condition, real_part(yes), real_part(no));

        return make_complex(r, real, choose(r, condition, imaginary_part(yes), imaginary_part(no)));
    }
    first = value_of(r, yes);
    return computed(SELECT(condition, first, value_of(r, no)));
}

static struct term read_expression(struct reader *r)
{
    struct term condition = read_operators(r, 0), yes, no;

    if (!accept(&r->at, "?"))
        return condition;
    yes = read_side(r, condition.constant && !condition.number);
    expect(r, ":");
    no = read_side(r, condition.constant && condition.number);
    if (condition.constant)
        return condition.number ? yes : no;
    return choose(r, value_of(r, condition), yes, no);
}

static unsigned int read_body(struct reader *r, const struct term *arguments, struct term *results)
{
    const struct npu_formula *formula = r->formula;
    unsigned int count = 0;

    r->at = formula->body ? formula->body : "";
    if (!formula->body) {
        results[0] = call(r, npu_word_of(formula->name), arguments, formula->parameter_count);
        return 1;
    }
    r->name_count = formula->parameter_count;
    memcpy(r->names, formula->parameters, r->name_count * sizeof(*r->names));
    memcpy(r->terms, arguments, r->name_count * sizeof(*r->terms));
    for (unsigned int i = 1; i < r->name_count; i++) {
        if (formula->imaginary >> i & 1)
            r->terms[i] = make_complex(r, arguments[i - 1], arguments[i]);
    }

    while (strchr(r->at, ';') && r->name_count < MAX_NAMES) {
        struct npu_word name = read_word(&r->at);

        expect(r, "=");
        r->terms[r->name_count] = read_expression(r);
        r->names[r->name_count++] = name;
        expect(r, ";");
    }
    do
        results[count++] = read_expression(r);
    while (count < NPU_FORMULA_MAX_RESULTS && accept(&r->at, ","));
    if (*r->at)
        mistake(r, "a syntax error");
    return count;
}

unsigned int npu_formula_expand(npu_program *program, const struct npu_formula *formula,
                                npu_dtype type, const npu_value *arguments, double known,
                                npu_value out_results[NPU_FORMULA_MAX_RESULTS])
{
    struct reader reader = {.program = program, .formula = formula, .type = type, .known = known};
    struct term terms[NPU_FORMULA_MAX_PARAMETERS] = {0}, results[NPU_FORMULA_MAX_RESULTS];
    unsigned int count;

    for (unsigned int i = 0; i < formula->parameter_count; i++)
        terms[i] = computed(arguments[i]);
    count = read_body(&reader, terms, results);
    if (count == 1 && results[0].is_complex) {
        results[count++] = imaginary_part(results[0]);
        results[0] = real_part(results[0]);
    }
    for (unsigned int i = 0; i < count; i++)
        out_results[i] = value_of(&reader, results[i]);
    return count;
}

npu_value npu_formula_call(npu_program *program, const char *name, npu_dtype type,
                           const npu_value *arguments, unsigned int count)
{
    const struct npu_formula *formula = npu_formula_lookup(npu_word_of(name));
    npu_value results[NPU_FORMULA_MAX_RESULTS];

    if (!formula || formula->parameter_count != count)
        return npu_program_mistake(program, NPU_ERROR_INVALID_ARGUMENT,
                                   "there is no formula %s of %u parameters", name, count);
    npu_formula_expand(program, formula, type, arguments, NAN, results);
    return results[0];
}

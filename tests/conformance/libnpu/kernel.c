// SPDX-License-Identifier: MIT
#include "kernel.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

const unsigned int kernel_types[TYPE_COUNT] = {
    NPU_HW_BOOL, NPU_HW_I8,  NPU_HW_I16, NPU_HW_I32,    NPU_HW_I64,    NPU_HW_F16,
    NPU_HW_BF16, NPU_HW_F32, NPU_HW_F64, NPU_HW_F8E4M3, NPU_HW_F8E5M2, NPU_BC_PTR};

static FILE *source;
static char *text;
static size_t text_size;

void begin_kernel(const char *parameters)
{
    source = open_memstream(&text, &text_size);
    line("npu-module 1\nkernel test(%s)", parameters);
}

void line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vfprintf(source, format, arguments);
    va_end(arguments);
    fputc('\n', source);
}

npu_module *end_kernel(void)
{
    void *image, *again;
    size_t size, again_size;
    npu_module *module;
    char *listing;

    fclose(source);
    OK(npu_module_assemble(text, text_size, &image, &size));
    if (is_thorough()) {
        OK(npu_module_disassemble(image, size, &listing));
        OK(npu_module_assemble(listing, strlen(listing), &again, &again_size));
        CHECK(size == again_size && memcmp(image, again, size) == 0, "it differs:\n%.2000s",
              listing);
        free(listing);
        free(again);
    }
    OK(npu_module_load(image, size, &module));
    free(image);
    free(text);
    return module;
}

npu_module *new_kernel(const char *parameters, const char *code)
{
    begin_kernel(parameters);
    line("%s", code);
    return end_kernel();
}

npu_status run_kernel(npu_module *module, uint32_t instances, const npu_argument *arguments,
                      size_t count)
{
    npu_stream *stream;

    OK(npu_stream_get_default(0, &stream));

    npu_status status = npu_module_launch(module, stream, GRID(instances), arguments, count, NULL);

    return status == NPU_OK ? npu_stream_synchronize(stream) : status;
}

void choose_simd(int steps_down)
{
    if (steps_down == 2 || (steps_down == 1 && __builtin_cpu_supports("avx2")))
        setenv("NPU_SIMD", steps_down == 1 ? "avx2" : "baseline", 1);
}

bool is_thorough(void)
{
    return on_sim() && !under_stress();
}

int cases(int thorough_count)
{
    return is_thorough() ? thorough_count : 1;
}

int tile_count(struct tile tile)
{
    int count = 1;

    for (int d = 0; d < tile.rank; d++)
        count *= tile.dims[d];
    return count;
}

const char *tile_text(unsigned int type, struct tile tile)
{
    static char texts[8][80];
    static unsigned int next;
    char *out = texts[next++ % 8];
    int length = sprintf(out, "%s", npu_bc_type_name(type));

    for (int d = 0; d < tile.rank; d++)
        length += sprintf(out + length, "%s%d%s", d ? ", " : "[", tile.dims[d],
                          d + 1 == tile.rank ? "]" : "");
    return out;
}

int tile_source(struct tile small, struct tile large, int position)
{
    int index = 0;

    for (int d = small.rank - 1, stride = 1; d >= 0; stride *= small.dims[d--]) {
        index += position % large.dims[d] % small.dims[d] * stride;
        position /= large.dims[d];
    }
    return index;
}

struct tile tile_shrink(struct tile tile)
{
    if (ref_between(0, 5) == 0)
        return (struct tile){0};
    for (int d = 0; d < tile.rank; d++)
        tile.dims[d] = ref_between(0, 2) ? tile.dims[d] : 1;
    return tile;
}

/* Declares %NAME$p, the addresses of the tile's elements. */
static void point_at(const char *name, unsigned int type, struct tile tile, const char *pointer,
                     size_t offset)
{
    const char *pointers = tile_text(NPU_BC_PTR, tile), *indices = tile_text(NPU_HW_I32, tile);
    int stride = (int)npu_hw_type_size(type);

    line("%%%s$p: %s = addptr %%%s, %zu, 1", name, pointers, pointer, offset);
    for (int d = tile.rank - 1; d >= 0; stride *= tile.dims[d--]) {
        line("%%%s$i: %s = iota %d", name, indices, d);
        line("%%%s$p = addptr %%%s$p, %%%s$i, %d", name, name, name, stride);
    }
}

void load_tile(const char *name, unsigned int type, struct tile tile, const char *pointer,
               size_t offset)
{
    point_at(name, type, tile, pointer, offset);
    line("%%%s: %s = load %%%s$p", name, tile_text(type, tile), name);
}

void store_tile(const char *name, unsigned int type, struct tile tile, const char *pointer,
                size_t offset)
{
    point_at(name, type, tile, pointer, offset);
    line("store %%%s$p, %%%s", name, name);
}

int64_t wrap_to(unsigned int type, int64_t value)
{
    unsigned int spare = 64 - npu_bc_type_bits(type);

    return (int64_t)((uint64_t)value << spare) >> spare;
}

uint64_t without_sign(unsigned int type, int64_t value)
{
    return value & (UINT64_MAX >> (64 - npu_bc_type_bits(type)));
}

int64_t get_bits(const void *data, unsigned int type, int64_t index)
{
    int64_t bits = 0;

    memcpy(&bits, (const char *)data + index * npu_hw_type_size(type), npu_hw_type_size(type));
    return wrap_to(type, bits);
}

void set_bits(void *data, unsigned int type, int64_t index, int64_t bits)
{
    uint64_t own = without_sign(type, bits);

    memcpy((char *)data + index * npu_hw_type_size(type), &own, npu_hw_type_size(type));
}

void fill_varied(void *data, unsigned int type, int64_t count)
{
    static const double edges[] = {0, -0.0, 1, -1, 0.5, -2.5, 1.5, 2, INFINITY, -INFINITY, NAN};
    uint64_t lowest = 1ULL << (npu_bc_type_bits(type) - 1);

    for (int64_t i = 0; i < count; i++) {
        int64_t kind = ref_between(0, 7);

        if (!npu_hw_type_is_float(type))
            set_bits(data, type, i,
                     kind < 3   ? ref_between(-3, kind ? 9 : 70)
                     : kind < 4 ? (int64_t)(lowest + ref_between(-1, 1))
                                : (int64_t)ref_random() >> ref_between(0, 60));
        else if (kind == 0)
            ref_store(data, type, i, edges[ref_between(0, COUNT_OF(edges) - 1)]);
        else
            ref_store(data, type, i, ldexp(ref_uniform(-1, 1), kind < 4 ? 0 : ref_between(-8, 7)));
    }
}

void fill_small(void *data, unsigned int type, int64_t count, int low, int high)
{
    for (int64_t i = 0; i < count; i++) {
        if (npu_hw_type_is_float(type))
            ref_store(data, type, i, (double)ref_between(low, high));
        else
            set_bits(data, type, i, ref_between(low, high));
    }
}

/* Where order is negative, 0 or positive. */
static int64_t compare(unsigned int opcode, int order)
{
    const bool results[] = {order == 0, order != 0, order<0, order <= 0, order> 0, order >= 0};

    return -results[opcode < NPU_BC_LTU ? opcode - NPU_BC_EQ : opcode - NPU_BC_LTU + 2];
}

static __int128 exact_integer(unsigned int opcode, unsigned int type, __int128 a, __int128 b)
{
    const unsigned __int128 x = without_sign(type, (int64_t)a), y = without_sign(type, (int64_t)b);
    const unsigned int bits = npu_bc_type_bits(type), count = y < bits ? (unsigned int)y : bits;

    if (npu_bc_is_comparison(opcode))
        return compare(opcode, opcode < NPU_BC_LTU ? (a > b) - (a < b) : (x > y) - (x < y));
    /* clang-format off */
    switch (opcode) {
    case NPU_BC_MOV: return a;
    case NPU_BC_ADD: return a + b;
    case NPU_BC_SUB: return a - b;
    case NPU_BC_MUL: return a * b;
    case NPU_BC_DIV: return b ? a / b : 0;
    case NPU_BC_REM: return b ? a % b : 0;
    case NPU_BC_DIVU: return y ? x / y : 0;
    case NPU_BC_REMU: return y ? x % y : 0;
    case NPU_BC_MIN: return a < b ? a : b;
    case NPU_BC_MAX: return a > b ? a : b;
    case NPU_BC_MINU: return x < y ? x : y;
    case NPU_BC_MAXU: return x > y ? x : y;
    case NPU_BC_NEG: return -a;
    case NPU_BC_ABS: return a < 0 ? -a : a;
    case NPU_BC_AND: return a & b;
    case NPU_BC_OR: return a | b;
    case NPU_BC_XOR: return a ^ b;
    case NPU_BC_SHL: return x << count;
    case NPU_BC_SHR: return a >> count;
    case NPU_BC_SHRU: return x >> count;
    case NPU_BC_MULHI: return a * b >> bits;
    case NPU_BC_MULHIU: return x * y >> bits;
    case NPU_BC_CLZ: return x ? __builtin_clzll(x) - (64 - bits) : bits;
    case NPU_BC_POPCOUNT: return __builtin_popcountll(x);
    }
    /* clang-format on */
    ck_abort_msg("%s has no reference for integers", npu_bc_operation(opcode)->name);
    return 0;
}

int64_t integer_result(unsigned int opcode, unsigned int type, int64_t a, int64_t b)
{
    return wrap_to(type, (int64_t)exact_integer(opcode, type, a, b));
}

/* clang-format off */
static double (*const functions[NPU_BC_OPCODE_COUNT])(double) = {
    [NPU_BC_ABS] = fabs,      [NPU_BC_SQRT] = sqrt,     [NPU_BC_FLOOR] = floor,
    [NPU_BC_CEIL] = ceil,     [NPU_BC_TRUNC] = trunc,   [NPU_BC_RINT] = rint,
    [NPU_BC_ROUND] = round,   [NPU_BC_CBRT] = cbrt,     [NPU_BC_EXP] = exp,
    [NPU_BC_EXP2] = exp2,     [NPU_BC_EXPM1] = expm1,   [NPU_BC_LOG] = log,
    [NPU_BC_LOG2] = log2,     [NPU_BC_LOG10] = log10,   [NPU_BC_LOG1P] = log1p,
    [NPU_BC_SIN] = sin,       [NPU_BC_COS] = cos,       [NPU_BC_TAN] = tan,
    [NPU_BC_ASIN] = asin,     [NPU_BC_ACOS] = acos,     [NPU_BC_ATAN] = atan,
    [NPU_BC_SINH] = sinh,     [NPU_BC_COSH] = cosh,     [NPU_BC_TANH] = tanh,
    [NPU_BC_ASINH] = asinh,   [NPU_BC_ACOSH] = acosh,   [NPU_BC_ATANH] = atanh,
    [NPU_BC_ERF] = erf,       [NPU_BC_ERFC] = erfc,     [NPU_BC_LGAMMA] = lgamma,
    [NPU_BC_TGAMMA] = tgamma, [NPU_BC_J0] = j0,         [NPU_BC_J1] = j1,
    [NPU_BC_Y0] = y0,         [NPU_BC_Y1] = y1,
};

static double exact_real(unsigned int opcode, unsigned int type, double a, double b, double c)
{
    switch (opcode) {
    case NPU_BC_MOV: return a;
    case NPU_BC_ADD: return a + b;
    case NPU_BC_SUB: return a - b;
    case NPU_BC_MUL: return a * b;
    case NPU_BC_DIV: return a / b;
    case NPU_BC_REM: return fmod(a, b);
    case NPU_BC_MIN: return isunordered(a, b) ? NAN : fmin(a, b);
    case NPU_BC_MAX: return isunordered(a, b) ? NAN : fmax(a, b);
    case NPU_BC_MINNUM: return fmin(a, b);
    case NPU_BC_MAXNUM: return fmax(a, b);
    case NPU_BC_NEG: return -a;
    case NPU_BC_FMA: return fma(a, b, c);
    case NPU_BC_POW: return pow(a, b);
    case NPU_BC_ATAN2: return atan2(a, b);
    case NPU_BC_HYPOT: return hypot(a, b);
    case NPU_BC_COPYSIGN: return copysign(a, b);
    case NPU_BC_REMAINDER: return remainder(a, b);
    case NPU_BC_NEXTAFTER: return type == NPU_HW_F32 ? nextafterf(a, b) : nextafter(a, b);
    case NPU_BC_RSQRT: return 1 / sqrt(a);
    case NPU_BC_SIGMOID: return 1 / (1 + exp(-a));
    case NPU_BC_JN: return fabs(a) <= 1024 ? jn((int)a, b) : NAN;
    case NPU_BC_YN: return fabs(a) <= 1024 ? yn((int)a, b) : NAN;
    }
    CHECK(functions[opcode], "%s has no reference for floats", npu_bc_operation(opcode)->name);
    return functions[opcode](a);
}
/* clang-format on */

double real_result(unsigned int opcode, unsigned int type, double a, double b, double c)
{
    if (npu_bc_is_comparison(opcode))
        return isunordered(a, b) ? -(opcode == NPU_BC_NE)
                                 : (double)compare(opcode, (a > b) - (a < b));

    double exact = exact_real(opcode, type, a, b, c);

    return type == NPU_HW_F64 ? exact : ref_round(type, (float)exact);
}

int64_t combine_bits(unsigned int opcode, unsigned int type, int64_t a, int64_t b)
{
    int64_t bits = 0;

    if (!npu_hw_type_is_float(type))
        return integer_result(opcode, type, a, b);
    ref_store(&bits, type, 0,
              real_result(opcode, type, ref_load(&a, type, 0), ref_load(&b, type, 0), 0));
    return wrap_to(type, bits);
}

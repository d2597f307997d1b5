/* SPDX-License-Identifier: MIT */
/*
 * A module's image, which libnpu writes and the programmable engine runs. What the operations mean
 * is in Documentation/reference/bytecode.md. npu_bytecode_verify.h says which images are valid.
 *
 * Images may be stored, so opcodes and suffixes are only ever appended.
 */
#ifndef NPU_BYTECODE_H
#define NPU_BYTECODE_H

#include <stdbool.h>
#include <stddef.h>

#include "npu_packet_module.h"

#define NPU_BC_MAGIC   0x4d504e7f /* "\177NPM" */
#define NPU_BC_VERSION 1

#define NPU_BC_MAX_IMAGE        (4U << 20)
#define NPU_BC_MAX_INSTRUCTIONS 65535
#define NPU_BC_MAX_REGISTERS    32768
#define NPU_BC_MAX_RANK         20
#define NPU_BC_MAX_ELEMENTS     (1U << 20)
#define NPU_BC_MAX_TILE_BYTES   (32U << 20)
#define NPU_BC_MAX_STRING       1023
#define NPU_BC_MAX_BODY         256 /* instructions between body and yield */
#define NPU_BC_MAX_FOLDED       16  /* tiles in one fold or scan */
#define NPU_BC_MAX_SCALE        (1U << 20)
#define NPU_BC_BLOCK_RANK       4
#define NPU_BC_LANES            128 /* the elements that a body works on at once */
#define NPU_BC_ALIGNMENT        64  /* of a register in tile memory */

/*
 * It is followed by, with no gaps:
 *
 *   struct npu_bc_register registers[register_count]; the parameters come first
 *   struct npu_bc_instruction instructions[instruction_count]
 *   uint32_t dims[dim_count]
 *   uint16_t operands[operand_count]: each instruction's results and then its sources, in turn
 *   char strings[string_bytes]: each ends with a NUL, and is named by its offset
 */
struct npu_bc_header {
    uint32_t magic;
    uint32_t version;
    uint32_t name; /* a string */
    uint32_t tile_bytes;
    uint32_t parameter_count;
    uint32_t register_count;
    uint32_t instruction_count;
    uint32_t dim_count;
    uint32_t operand_count;
    uint32_t string_bytes;
};

/* Element types are those of enum npu_hw_type. Integers have no sign, so this one is free. */
#define NPU_BC_PTR NPU_HW_U64

/* Sets of types. */
#define NPU_BC_WORDS    (1U << NPU_HW_I32 | 1U << NPU_HW_I64)
#define NPU_BC_INTEGERS (NPU_BC_WORDS | 1U << NPU_HW_BOOL | 1U << NPU_HW_I8 | 1U << NPU_HW_I16)
#define NPU_BC_REALS    (1U << NPU_HW_F32 | 1U << NPU_HW_F64)
#define NPU_BC_HALVES   (1U << NPU_HW_F16 | 1U << NPU_HW_BF16)
#define NPU_BC_FLOATS   (NPU_BC_REALS | NPU_BC_HALVES | 1U << NPU_HW_F8E4M3 | 1U << NPU_HW_F8E5M2)
#define NPU_BC_NUMBERS  (NPU_BC_INTEGERS | NPU_BC_FLOATS)
#define NPU_BC_ANY      (NPU_BC_NUMBERS | 1U << NPU_BC_PTR)

enum npu_bc_kind {
    NPU_BC_PARAMETER,
    NPU_BC_LITERAL,
    NPU_BC_VARIABLE,
    NPU_BC_LANE, /* a body's scalar, which has room for NPU_BC_LANES elements */
    NPU_BC_KIND_COUNT,
};

struct npu_bc_register {
    uint64_t value; /* a literal's: an integer, or the bits of a double */
    uint32_t name;  /* a string */
    uint32_t dims;  /* the first of rank sizes */
    /*
     * Its place in tile memory, which it has to itself from the time first to the time last.
     * Instruction i reads at the time 2i, and writes at 2i + 1. The verifier does not check that
     * claim: a false one spoils only the kernel's own results.
     */
    uint32_t offset;
    uint32_t first, last;
    uint8_t type;
    uint8_t rank;
    uint8_t kind;
    uint8_t reserved;
};

struct npu_bc_instruction {
    uint8_t opcode;
    uint8_t suffix; /* an index into the operation's suffixes */
    uint8_t results;
    uint8_t sources;
    uint32_t operands;  /* the first of results + sources */
    uint32_t immediate; /* an axis, the index of an instruction, a string, or 0 */
    uint32_t file;      /* a string */
    uint32_t line;
};

/* Operations whose results and shapes follow the same rules. */
enum npu_bc_family {
    NPU_BC_MAP, /* elementwise */
    NPU_BC_SHAPING,
    NPU_BC_REDUCING,
    NPU_BC_MEMORY,
    NPU_BC_CONTROL,
};

enum npu_bc_immediate {
    NPU_BC_NOTHING,
    NPU_BC_AXIS,
    NPU_BC_LABEL,
    NPU_BC_TEXT,
};

/* Lists of suffixes, each with its dot. A list that starts with a dot does not allow none. */
#define NPU_BC_PLAIN     ""
#define NPU_BC_ROUNDINGS " .rz .ru .rd"
#define NPU_BC_DIRECTION " .reverse"
/* The index of a combiner is the opcode that does its work. */
#define NPU_BC_COMBINERS ".add .mul .min .max .minu .maxu .minnum .maxnum .and .or .xor .xchg"

enum npu_bc_rounding {
    NPU_BC_NEAREST,
    NPU_BC_TOWARDS_ZERO,
    NPU_BC_UP,
    NPU_BC_DOWN,
};

enum npu_bc_notation {
    NPU_BC_SIGNED,
    NPU_BC_UNSIGNED,
    NPU_BC_BITS,
};

/*
 * A signature has a letter for each source's element type:
 *
 *   r  the result's     s  one of the operation's types, the same for each s
 *   b  i1               i  any integer        k  an integer literal
 *   p  ptr              n  any number         v  anything
 *
 * The sources after a ? may be left out, and a * repeats the letter before it any number of times.
 * If there is no s, the operation's types are those of its results.
 */
/* clang-format off */
#define NPU_BC_MAP_OP(X, id, name, signature, types) \
    X(id, name, MAP, signature, types, NPU_BC_PLAIN, NOTHING)
#define NPU_BC_ROUNDED(X, id, name, signature, types) \
    X(id, name, MAP, signature, types, NPU_BC_ROUNDINGS, NOTHING)
#define NPU_BC_FUNCTION(X, id, name) NPU_BC_MAP_OP(X, id, name, "r", NPU_BC_FLOATS)

#define NPU_BC_OPERATIONS(X) \
    NPU_BC_ROUNDED(X, ADD, "add", "rr", NPU_BC_NUMBERS) \
    NPU_BC_ROUNDED(X, MUL, "mul", "rr", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, MIN, "min", "rr", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, MAX, "max", "rr", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, MINU, "minu", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, MAXU, "maxu", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, MINNUM, "minnum", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, MAXNUM, "maxnum", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, AND, "and", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, OR, "or", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, XOR, "xor", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, MOV, "mov", "r", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, SELECT, "select", "brr", NPU_BC_ANY) \
    NPU_BC_ROUNDED(X, SUB, "sub", "rr", NPU_BC_NUMBERS) \
    NPU_BC_ROUNDED(X, DIV, "div", "rr", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, REM, "rem", "rr", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, NEG, "neg", "r", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, ABS, "abs", "r", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, DIVU, "divu", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, REMU, "remu", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, SHL, "shl", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, SHR, "shr", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, SHRU, "shru", "rr", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, MULHI, "mulhi", "rr", NPU_BC_WORDS) \
    NPU_BC_MAP_OP(X, MULHIU, "mulhiu", "rr", NPU_BC_WORDS) \
    NPU_BC_MAP_OP(X, CLZ, "clz", "r", NPU_BC_WORDS) \
    NPU_BC_MAP_OP(X, POPCOUNT, "popcount", "r", NPU_BC_WORDS) \
    NPU_BC_ROUNDED(X, FMA, "fma", "rrr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, POW, "pow", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, ATAN2, "atan2", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, HYPOT, "hypot", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, COPYSIGN, "copysign", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, REMAINDER, "remainder", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, NEXTAFTER, "nextafter", "rr", NPU_BC_REALS) \
    NPU_BC_ROUNDED(X, SQRT, "sqrt", "r", NPU_BC_FLOATS) \
    NPU_BC_FUNCTION(X, FLOOR, "floor")   NPU_BC_FUNCTION(X, CEIL, "ceil") \
    NPU_BC_FUNCTION(X, TRUNC, "trunc")   NPU_BC_FUNCTION(X, RINT, "rint") \
    NPU_BC_FUNCTION(X, ROUND, "round")   NPU_BC_FUNCTION(X, RSQRT, "rsqrt") \
    NPU_BC_FUNCTION(X, CBRT, "cbrt")     NPU_BC_FUNCTION(X, EXP, "exp") \
    NPU_BC_FUNCTION(X, EXP2, "exp2")     NPU_BC_FUNCTION(X, EXPM1, "expm1") \
    NPU_BC_FUNCTION(X, LOG, "log")       NPU_BC_FUNCTION(X, LOG2, "log2") \
    NPU_BC_FUNCTION(X, LOG10, "log10")   NPU_BC_FUNCTION(X, LOG1P, "log1p") \
    NPU_BC_FUNCTION(X, SIN, "sin")       NPU_BC_FUNCTION(X, COS, "cos") \
    NPU_BC_FUNCTION(X, TAN, "tan")       NPU_BC_FUNCTION(X, ASIN, "asin") \
    NPU_BC_FUNCTION(X, ACOS, "acos")     NPU_BC_FUNCTION(X, ATAN, "atan") \
    NPU_BC_FUNCTION(X, SINH, "sinh")     NPU_BC_FUNCTION(X, COSH, "cosh") \
    NPU_BC_FUNCTION(X, TANH, "tanh")     NPU_BC_FUNCTION(X, ASINH, "asinh") \
    NPU_BC_FUNCTION(X, ACOSH, "acosh")   NPU_BC_FUNCTION(X, ATANH, "atanh") \
    NPU_BC_FUNCTION(X, ERF, "erf")       NPU_BC_FUNCTION(X, ERFC, "erfc") \
    NPU_BC_FUNCTION(X, LGAMMA, "lgamma") NPU_BC_FUNCTION(X, TGAMMA, "tgamma") \
    NPU_BC_FUNCTION(X, J0, "j0")         NPU_BC_FUNCTION(X, J1, "j1") \
    NPU_BC_FUNCTION(X, Y0, "y0")         NPU_BC_FUNCTION(X, Y1, "y1") \
    NPU_BC_MAP_OP(X, JN, "jn", "rr", NPU_BC_FLOATS) \
    NPU_BC_MAP_OP(X, YN, "yn", "rr", NPU_BC_FLOATS) \
    NPU_BC_FUNCTION(X, SIGMOID, "sigmoid") \
    NPU_BC_MAP_OP(X, EQ, "eq", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, NE, "ne", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, LT, "lt", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, LE, "le", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, GT, "gt", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, GE, "ge", "ss", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, LTU, "ltu", "ss", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, LEU, "leu", "ss", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, GTU, "gtu", "ss", NPU_BC_INTEGERS) \
    NPU_BC_MAP_OP(X, GEU, "geu", "ss", NPU_BC_INTEGERS) \
    NPU_BC_ROUNDED(X, CAST, "cast", "n", NPU_BC_NUMBERS) \
    NPU_BC_ROUNDED(X, CASTU, "castu", "n", NPU_BC_NUMBERS) \
    NPU_BC_MAP_OP(X, BITCAST, "bitcast", "v", NPU_BC_ANY) \
    NPU_BC_MAP_OP(X, ADDPTR, "addptr", "pik", 1U << NPU_BC_PTR) \
    X(PROGRAM_ID, "program_id", SHAPING, "", 1U << NPU_HW_I32, NPU_BC_PLAIN, AXIS) \
    X(PROGRAM_COUNT, "program_count", SHAPING, "", 1U << NPU_HW_I32, NPU_BC_PLAIN, AXIS) \
    X(IOTA, "iota", SHAPING, "", NPU_BC_WORDS, NPU_BC_PLAIN, AXIS) \
    X(RESHAPE, "reshape", SHAPING, "r", NPU_BC_ANY, NPU_BC_PLAIN, NOTHING) \
    X(PERMUTE, "permute", SHAPING, "rk*", NPU_BC_ANY, NPU_BC_PLAIN, NOTHING) \
    X(SLICE, "slice", SHAPING, "ri", NPU_BC_ANY, NPU_BC_PLAIN, AXIS) \
    X(CONCAT, "concat", SHAPING, "rr", NPU_BC_ANY, NPU_BC_PLAIN, AXIS) \
    X(GATHER, "gather", SHAPING, "ri", NPU_BC_ANY, NPU_BC_PLAIN, AXIS) \
    X(HISTOGRAM, "histogram", SHAPING, "i?b", 1U << NPU_HW_I32, NPU_BC_PLAIN, NOTHING) \
    X(REDUCE, "reduce", REDUCING, "r", NPU_BC_NUMBERS, NPU_BC_COMBINERS, AXIS) \
    X(CUMSUM, "cumsum", REDUCING, "r", NPU_BC_WORDS | NPU_BC_REALS, NPU_BC_DIRECTION, AXIS) \
    X(FOLD, "fold", REDUCING, "nn*", NPU_BC_NUMBERS, NPU_BC_PLAIN, AXIS) \
    X(SCAN, "scan", REDUCING, "nn*", NPU_BC_NUMBERS, NPU_BC_DIRECTION, AXIS) \
    X(BODY, "body", REDUCING, "", NPU_BC_NUMBERS, NPU_BC_PLAIN, NOTHING) \
    X(YIELD, "yield", REDUCING, "nn*", 0, NPU_BC_PLAIN, NOTHING) \
    X(DOT, "dot", REDUCING, "nnr", NPU_BC_WORDS | NPU_BC_REALS | NPU_BC_HALVES, NPU_BC_PLAIN, \
      NOTHING) \
    X(LOAD, "load", MEMORY, "p?br", NPU_BC_ANY, " .volatile", NOTHING) \
    X(STORE, "store", MEMORY, "pv?b", 0, NPU_BC_PLAIN, NOTHING) \
    X(LOAD_BLOCK, "load_block", MEMORY, "pri*", NPU_BC_ANY, NPU_BC_PLAIN, NOTHING) \
    X(STORE_BLOCK, "store_block", MEMORY, "pvi*", 0, NPU_BC_PLAIN, NOTHING) \
    X(ATOMIC, "atomic", MEMORY, "ps?b", NPU_BC_NUMBERS & ~1U, NPU_BC_COMBINERS, NOTHING) \
    X(CAS, "cas", MEMORY, "pss?b", NPU_BC_NUMBERS & ~1U, NPU_BC_PLAIN, NOTHING) \
    X(JUMP, "jump", CONTROL, "", 0, NPU_BC_PLAIN, LABEL) \
    X(JUMP_IF, "jump_if", CONTROL, "b", 0, NPU_BC_PLAIN, LABEL) \
    X(JUMP_UNLESS, "jump_unless", CONTROL, "b", 0, NPU_BC_PLAIN, LABEL) \
    X(RETURN, "return", CONTROL, "", 0, NPU_BC_PLAIN, NOTHING) \
    X(ASSERT, "assert", CONTROL, "b", 0, NPU_BC_PLAIN, TEXT) \
    X(PRINT, "print", CONTROL, "?v", 0, " .u .x", TEXT)

enum npu_bc_opcode {
#define NPU_BC_OPCODE(id, ...) NPU_BC_##id,
    NPU_BC_OPERATIONS(NPU_BC_OPCODE)
    NPU_BC_OPCODE_COUNT
};

struct npu_bc_operation {
    const char *name;
    const char *signature;
    const char *suffixes; /* with a space between them */
    uint16_t types;       /* 0 if it has no result */
    uint8_t family;
    uint8_t immediate;
};

static inline const struct npu_bc_operation *npu_bc_operation(unsigned int opcode)
{
#define NPU_BC_ENTRY(id, name, family, signature, types, suffixes, immediate) \
    {name, signature, suffixes, types, NPU_BC_##family, NPU_BC_##immediate},
    static const struct npu_bc_operation operations[] = {NPU_BC_OPERATIONS(NPU_BC_ENTRY)};

    return &operations[opcode];
}
/* clang-format on */

/* The letter for a source, or 0 if the signature has no such source. */
static inline char npu_bc_letter(const char *signature, unsigned int source)
{
    for (; *signature; signature++) {
        if (*signature != '?' && (signature[1] == '*' || !source--))
            break;
    }
    return *signature;
}

/* The suffix with this index, which ends at a space or a NUL; or NULL. */
static inline const char *npu_bc_suffix(const char *suffixes, unsigned int index)
{
    for (; index && *suffixes; suffixes++)
        index -= *suffixes == ' ';
    return index ? NULL : suffixes;
}

static inline bool npu_bc_is_in(unsigned int type, unsigned int set)
{
    return set >> type & 1;
}

static inline bool npu_bc_is_comparison(unsigned int opcode)
{
    return opcode >= NPU_BC_EQ && opcode <= NPU_BC_GEU;
}

/* NULL for a type that the bytecode does not have. */
static inline const char *npu_bc_type_name(unsigned int type)
{
    static const char *const names[NPU_HW_TYPE_COUNT] = {
        [NPU_HW_BOOL] = "i1",   [NPU_HW_I8] = "i8",         [NPU_HW_I16] = "i16",
        [NPU_HW_I32] = "i32",   [NPU_HW_I64] = "i64",       [NPU_HW_F16] = "f16",
        [NPU_HW_BF16] = "bf16", [NPU_HW_F32] = "f32",       [NPU_HW_F64] = "f64",
        [NPU_BC_PTR] = "ptr",   [NPU_HW_F8E4M3] = "f8e4m3", [NPU_HW_F8E5M2] = "f8e5m2",
    };

    return type < NPU_HW_TYPE_COUNT ? names[type] : NULL;
}

static inline unsigned int npu_bc_type_bits(unsigned int type)
{
    return type == NPU_HW_BOOL ? 1 : 8 * npu_hw_type_size(type);
}

/* An element's size in tile memory. An i1 is a 32-bit 0 or 1 there, as SIMD comparisons give it. */
static inline unsigned int npu_bc_held_size(unsigned int type)
{
    return type == NPU_HW_BOOL ? 4 : npu_hw_type_size(type);
}

/* The parts of an image. */
struct npu_bc_image {
    struct npu_bc_header header;
    const struct npu_bc_register *registers;
    const struct npu_bc_instruction *instructions;
    const uint32_t *dims;
    const uint16_t *operands;
    const char *strings;
};

static inline uint64_t npu_bc_image_size(const struct npu_bc_header *header)
{
    return sizeof(*header) + header->register_count * sizeof(struct npu_bc_register) +
           header->instruction_count * sizeof(struct npu_bc_instruction) +
           header->dim_count * sizeof(uint32_t) + header->operand_count * sizeof(uint16_t) +
           header->string_bytes;
}

/* Finds the parts in 8-byte aligned data. False unless it is of this version, and they fill it. */
static inline bool npu_bc_open(const void *data, size_t size, struct npu_bc_image *out_image)
{
    const struct npu_bc_header *header = data;

    if (size < sizeof(*header) || size > NPU_BC_MAX_IMAGE || header->magic != NPU_BC_MAGIC ||
        header->version != NPU_BC_VERSION || npu_bc_image_size(header) != size)
        return false;
    out_image->header = *header;
    out_image->registers = (const void *)(header + 1);
    out_image->instructions = (const void *)(out_image->registers + header->register_count);
    out_image->dims = (const void *)(out_image->instructions + header->instruction_count);
    out_image->operands = (const void *)(out_image->dims + header->dim_count);
    out_image->strings = (const void *)(out_image->operands + header->operand_count);
    return true;
}

/* The functions below need the registers and the instruction to be valid. */

static inline const struct npu_bc_register *
npu_bc_result(const struct npu_bc_image *image, const struct npu_bc_instruction *in, unsigned int i)
{
    return &image->registers[image->operands[in->operands + i]];
}

static inline const struct npu_bc_register *
npu_bc_source(const struct npu_bc_image *image, const struct npu_bc_instruction *in, unsigned int i)
{
    return npu_bc_result(image, in, in->results + i);
}

static inline uint32_t npu_bc_count(const struct npu_bc_image *image,
                                    const struct npu_bc_register *reg)
{
    uint32_t count = 1;

    for (unsigned int d = 0; d < reg->rank; d++)
        count *= image->dims[reg->dims + d];
    return count;
}

/* The tile memory that a register needs. One element needs none. */
static inline uint32_t npu_bc_bytes(const struct npu_bc_image *image,
                                    const struct npu_bc_register *reg)
{
    uint32_t count = reg->kind == NPU_BC_LANE ? NPU_BC_LANES : npu_bc_count(image, reg);

    return count == 1 ? 0
                      : (count * npu_bc_held_size(reg->type) + NPU_BC_ALIGNMENT - 1) &
                            -(uint32_t)NPU_BC_ALIGNMENT;
}

#endif

// SPDX-License-Identifier: MIT
#include "cpu.h"

#include <string.h>

/* GCC would otherwise merge the handlers' jumps into one. */
#ifndef __clang__
#pragma GCC optimize("no-gcse", "no-crossjumping")
#endif

/* Each row: name, mask and match of the encoding, and what it does with rs1 (a) and rs2 or imm (b).
 */
#define R_MASK 0xfe00707f
#define I_MASK 0x0000707f
#define S_MASK 0xfc00707f

#define REGISTER_OPS(X)                                                                            \
    X(ADD, R_MASK, 0x00000033, a + b)                                                              \
    X(SUB, R_MASK, 0x40000033, a - b)                                                              \
    X(SLL, R_MASK, 0x00001033, a << (b & 63))                                                      \
    X(SLT, R_MASK, 0x00002033, (int64_t)a < (int64_t)b)                                            \
    X(SLTU, R_MASK, 0x00003033, a < b)                                                             \
    X(XOR, R_MASK, 0x00004033, a ^ b)                                                              \
    X(SRL, R_MASK, 0x00005033, a >> (b & 63))                                                      \
    X(SRA, R_MASK, 0x40005033, (int64_t)a >> (b & 63))                                             \
    X(OR, R_MASK, 0x00006033, a | b)                                                               \
    X(AND, R_MASK, 0x00007033, (a & b))                                                            \
    X(ADDW, R_MASK, 0x0000003b, word(a + b))                                                       \
    X(SUBW, R_MASK, 0x4000003b, word(a - b))                                                       \
    X(SLLW, R_MASK, 0x0000103b, word(a << (b & 31)))                                               \
    X(SRLW, R_MASK, 0x0000503b, word((uint32_t)a >> (b & 31)))                                     \
    X(SRAW, R_MASK, 0x4000503b, word(a) >> (b & 31))                                               \
    X(MUL, R_MASK, 0x02000033, (a * b))                                                            \
    X(MULH, R_MASK, 0x02001033, (__int128)(int64_t)a *(int64_t)b >> 64)                            \
    X(MULHSU, R_MASK, 0x02002033, (__int128)(int64_t)a *(__int128)b >> 64)                         \
    X(MULHU, R_MASK, 0x02003033, (unsigned __int128)a *b >> 64)                                    \
    X(DIV, R_MASK, 0x02004033, divide(a, b))                                                       \
    X(DIVU, R_MASK, 0x02005033, b ? a / b : UINT64_MAX)                                            \
    X(REM, R_MASK, 0x02006033, a - divide(a, b) * b)                                               \
    X(REMU, R_MASK, 0x02007033, b ? a % b : a)                                                     \
    X(MULW, R_MASK, 0x0200003b, word(a *b))                                                        \
    X(DIVW, R_MASK, 0x0200403b, word(divide(word(a), word(b))))                                    \
    X(DIVUW, R_MASK, 0x0200503b, word((uint32_t)b ? (uint32_t)a / (uint32_t)b : UINT32_MAX))       \
    X(REMW, R_MASK, 0x0200603b, word(a - divide(word(a), word(b)) * b))                            \
    X(REMUW, R_MASK, 0x0200703b, word((uint32_t)b ? (uint32_t)a % (uint32_t)b : a))

#define IMMEDIATE_OPS(X)                                                                           \
    X(ADDI, I_MASK, 0x00000013, a + b)                                                             \
    X(SLTI, I_MASK, 0x00002013, (int64_t)a < (int64_t)b)                                           \
    X(SLTIU, I_MASK, 0x00003013, a < b)                                                            \
    X(XORI, I_MASK, 0x00004013, a ^ b)                                                             \
    X(ORI, I_MASK, 0x00006013, a | b)                                                              \
    X(ANDI, I_MASK, 0x00007013, (a & b))                                                           \
    X(SLLI, S_MASK, 0x00001013, a << (b & 63))                                                     \
    X(SRLI, S_MASK, 0x00005013, a >> (b & 63))                                                     \
    X(SRAI, S_MASK, 0x40005013, (int64_t)a >> (b & 63))                                            \
    X(ADDIW, I_MASK, 0x0000001b, word(a + b))                                                      \
    X(SLLIW, R_MASK, 0x0000101b, word(a << (b & 31)))                                              \
    X(SRLIW, R_MASK, 0x0000501b, word((uint32_t)a >> (b & 31)))                                    \
    X(SRAIW, R_MASK, 0x4000501b, word(a) >> (b & 31))

#define BRANCH_OPS(X)                                                                              \
    X(BEQ, I_MASK, 0x0063, a == b)                                                                 \
    X(BNE, I_MASK, 0x1063, a != b)                                                                 \
    X(BLT, I_MASK, 0x4063, (int64_t)a < (int64_t)b)                                                \
    X(BGE, I_MASK, 0x5063, (int64_t)a >= (int64_t)b)                                               \
    X(BLTU, I_MASK, 0x6063, a < b)                                                                 \
    X(BGEU, I_MASK, 0x7063, a >= b)

#define LOAD_OPS(X)                                                                                \
    X(LB, I_MASK, 0x0003, int8_t)                                                                  \
    X(LH, I_MASK, 0x1003, int16_t)                                                                 \
    X(LW, I_MASK, 0x2003, int32_t)                                                                 \
    X(LD, I_MASK, 0x3003, uint64_t)                                                                \
    X(LBU, I_MASK, 0x4003, uint8_t)                                                                \
    X(LHU, I_MASK, 0x5003, uint16_t)                                                               \
    X(LWU, I_MASK, 0x6003, uint32_t)

#define STORE_OPS(X)                                                                               \
    X(SB, I_MASK, 0x0023, uint8_t)                                                                 \
    X(SH, I_MASK, 0x1023, uint16_t)                                                                \
    X(SW, I_MASK, 0x2023, uint32_t)                                                                \
    X(SD, I_MASK, 0x3023, uint64_t)

#define OTHER_OPS(X)                                                                               \
    X(LUI, 0x7f, 0x37, )                                                                           \
    X(AUIPC, 0x7f, 0x17, )                                                                         \
    X(JAL, 0x7f, 0x6f, )                                                                           \
    X(JALR, I_MASK, 0x67, )                                                                        \
    X(FENCE, I_MASK, 0x000f, )                                                                     \
    X(FENCE_I, I_MASK, 0x100f, )                                                                   \
    X(ECALL, 0xffffffff, 0x00000073, )                                                             \
    X(EBREAK, 0xffffffff, 0x00100073, )                                                            \
    X(WFI, 0xffffffff, 0x10500073, )

#define ALL_OPS(X)                                                                                 \
    REGISTER_OPS(X) IMMEDIATE_OPS(X) BRANCH_OPS(X) LOAD_OPS(X) STORE_OPS(X) OTHER_OPS(X)

#define OP_NAME(name, mask, match, what)     OP_##name,
#define OP_ENCODING(name, mask, match, what) [OP_##name] = {mask, match},
#define OP_LABEL(name, mask, match, what)    [OP_##name] = &&do_##name,
#define OP_SIZE(name, mask, match, type)     [OP_##name] = sizeof(type),

enum op {
    OP_UNDECODED,
    ALL_OPS(OP_NAME) OP_COUNT
};

static int64_t word(uint64_t value)
{
    return (int32_t)value;
}

/* Signed division as RISC-V defines it, which never traps. */
static uint64_t divide(uint64_t a, uint64_t b)
{
    if (b == 0)
        return UINT64_MAX;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint32_t field(uint32_t bits, unsigned int from, unsigned int count, unsigned int to)
{
    return (bits >> from & ((1U << count) - 1)) << to;
}

static int32_t immediate(uint32_t bits)
{
    uint32_t sign = bits >> 31 ? UINT32_MAX : 0;

    switch (bits & 0x7f) {
    case 0x23: /* stores */
        return (int32_t)(sign << 12 | field(bits, 25, 7, 5) | field(bits, 7, 5, 0));
    case 0x63: /* branches */
        return (int32_t)(sign << 12 | field(bits, 7, 1, 11) | field(bits, 25, 6, 5) |
                         field(bits, 8, 4, 1));
    case 0x6f: /* JAL */
        return (int32_t)(sign << 20 | field(bits, 12, 8, 12) | field(bits, 20, 1, 11) |
                         field(bits, 21, 10, 1));
    case 0x17: /* AUIPC */
    case 0x37: /* LUI */
        return (int32_t)field(bits, 12, 20, 12);
    default:
        return (int32_t)(sign << 12 | field(bits, 20, 12, 0));
    }
}

static bool decode(uint32_t bits, struct npu_insn *insn)
{
    static const struct {
        uint32_t mask;
        uint32_t match;
    } encodings[OP_COUNT] = {ALL_OPS(OP_ENCODING)};
    unsigned int rd = field(bits, 7, 5, 0);

    for (unsigned int op = OP_UNDECODED + 1; op < OP_COUNT; op++) {
        if ((bits & encodings[op].mask) != encodings[op].match)
            continue;
        *insn = (struct npu_insn){op, rd ? rd : 32, field(bits, 15, 5, 0), field(bits, 20, 5, 0),
                                  immediate(bits)};
        return true;
    }
    return false;
}

static enum npu_cpu_exit trap(struct npu_cpu *cpu, uint64_t pc, enum npu_cpu_cause cause,
                              uint64_t value)
{
    cpu->pc = pc;
    cpu->cause = cause;
    cpu->trap_value = value;
    return NPU_CPU_TRAP;
}

static bool has_breakpoint(const struct npu_cpu *cpu, uint64_t pc)
{
    if (cpu->step_end)
        return pc == cpu->step_end;
    return cpu->breakpoints && cpu->breakpoints[pc / 4];
}

/*
 * Each handler ends in a jump of its own to the next, so that the host predicts each separately.
 * The formatter cannot parse labels that come from macros.
 */
// clang-format off
#define PC         ((uint64_t)(insn - cpu->code) * 4)
#define IMM        ((uint64_t)(int64_t)insn->imm)
#define DISPATCH() goto *labels[insn->op]
#define NEXT()     goto *labels[(++insn)->op]

/* Jumps, after any link has been written by the statement given. */
#define JUMP(to, link)                                                                             \
    target = (to);                                                                                 \
    if (target % 4)                                                                                \
        return trap(cpu, PC, NPU_CAUSE_FETCH_MISALIGNED, target);                                  \
    link;                                                                                          \
    if (target >= NPU_CORE_CODE_SIZE || --jumps == 0)                                              \
        goto leave;                                                                                \
    insn = &cpu->code[target / 4];                                                                 \
    DISPATCH()

#define DO_REGISTER(name, mask, match, result)                                                     \
do_##name:                                                                                         \
    a = x[insn->rs1];                                                                              \
    b = x[insn->rs2];                                                                              \
    x[insn->rd] = (uint64_t)(result);                                                              \
    NEXT();

#define DO_IMMEDIATE(name, mask, match, result)                                                    \
do_##name:                                                                                         \
    a = x[insn->rs1];                                                                              \
    b = IMM;                                                                                       \
    x[insn->rd] = (uint64_t)(result);                                                              \
    NEXT();

#define DO_BRANCH(name, mask, match, taken)                                                        \
do_##name:                                                                                         \
    a = x[insn->rs1];                                                                              \
    b = x[insn->rs2];                                                                              \
    if (!(taken))                                                                                  \
        NEXT();                                                                                    \
    JUMP(PC + IMM, );

#define DO_LOAD(name, mask, match, type)                                                           \
do_##name:                                                                                         \
    a = x[insn->rs1] + IMM;                                                                        \
    if (a <= NPU_CORE_RAM_SIZE - sizeof(type)) {                                                   \
        type value;                                                                                \
        memcpy(&value, &cpu->ram[a], sizeof(value));                                               \
        x[insn->rd] = (uint64_t)value;                                                             \
        NEXT();                                                                                    \
    }                                                                                              \
    if (!cpu->load(cpu->opaque, a, sizeof(type), &loaded))                                         \
        return trap(cpu, PC, NPU_CAUSE_LOAD_FAULT, a);                                             \
    x[insn->rd] = (uint64_t)(type)loaded;                                                          \
    NEXT();

#define DO_STORE(name, mask, match, type)                                                          \
do_##name:                                                                                         \
    a = x[insn->rs1] + IMM;                                                                        \
    if (a <= NPU_CORE_RAM_SIZE - sizeof(type))                                                     \
        memcpy(&cpu->ram[a], &x[insn->rs2], sizeof(type));                                         \
    else if (!cpu->store(cpu->opaque, a, sizeof(type), (type)x[insn->rs2]))                        \
        return trap(cpu, PC, NPU_CAUSE_STORE_FAULT, a);                                            \
    NEXT();

enum npu_cpu_exit npu_cpu_run(struct npu_cpu *cpu, unsigned int jumps)
{
    static const void *const labels[OP_COUNT] = {[OP_UNDECODED] = &&undecoded, ALL_OPS(OP_LABEL)};
    uint64_t *x = cpu->x;
    uint64_t a, b, loaded, target = cpu->pc;
    uint32_t bits;

    if (target >= NPU_CORE_CODE_SIZE)
        goto leave;

    struct npu_insn *insn = &cpu->code[target / 4];

    DISPATCH();

    REGISTER_OPS(DO_REGISTER)
    IMMEDIATE_OPS(DO_IMMEDIATE)
    BRANCH_OPS(DO_BRANCH)
    LOAD_OPS(DO_LOAD)
    STORE_OPS(DO_STORE)
do_LUI:
    x[insn->rd] = IMM;
    NEXT();
do_AUIPC:
    x[insn->rd] = PC + IMM;
    NEXT();
do_JAL:
    JUMP(PC + IMM, x[insn->rd] = PC + 4);
do_JALR:
    JUMP((x[insn->rs1] + IMM) & ~1ULL, x[insn->rd] = PC + 4);
do_FENCE: /* RAM is private, and every access beyond it is ordered already. */
    NEXT();
do_FENCE_I:
    memset(cpu->code, 0, sizeof(cpu->code));
    cpu->pc = PC + 4;
    return NPU_CPU_BUDGET;
do_ECALL:
    return trap(cpu, PC, NPU_CAUSE_ECALL, 0);
do_EBREAK:
    return trap(cpu, PC, NPU_CAUSE_BREAKPOINT, PC);
do_WFI:
    cpu->pc = PC + 4;
    return NPU_CPU_WFI;

undecoded:
    target = PC;
    if (target == NPU_CORE_CODE_SIZE)
        goto leave;
    if (has_breakpoint(cpu, target)) {
        cpu->pc = target;
        return NPU_CPU_BREAK;
    }
    memcpy(&bits, &cpu->ram[target], sizeof(bits));
    if (!decode(bits, insn))
        return trap(cpu, target, NPU_CAUSE_ILLEGAL, bits);
    DISPATCH();

leave:
    if (target >= NPU_CORE_CODE_SIZE)
        return trap(cpu, target, NPU_CAUSE_FETCH_FAULT, target);
    cpu->pc = target;
    return NPU_CPU_BUDGET;
}
// clang-format on

void npu_cpu_forget(struct npu_cpu *cpu, uint64_t address)
{
    if (address < NPU_CORE_CODE_SIZE)
        cpu->code[address / 4] = (struct npu_insn){0};
}

/* An instruction either jumps, which uses up the budget, or runs into the one after it. */
enum npu_cpu_exit npu_cpu_step(struct npu_cpu *cpu)
{
    uint64_t pc = cpu->pc;

    cpu->step_end = pc + 4;
    npu_cpu_forget(cpu, cpu->step_end);

    enum npu_cpu_exit exit = npu_cpu_run(cpu, 1);

    cpu->step_end = 0;
    npu_cpu_forget(cpu, pc);
    return exit == NPU_CPU_BREAK ? NPU_CPU_BUDGET : exit;
}

struct npu_cpu_access npu_cpu_next_access(const struct npu_cpu *cpu)
{
    static const uint8_t loads[OP_COUNT] = {LOAD_OPS(OP_SIZE)};
    static const uint8_t stores[OP_COUNT] = {STORE_OPS(OP_SIZE)};
    struct npu_insn insn = {0};
    uint32_t bits;

    if (cpu->pc < NPU_CORE_CODE_SIZE) {
        memcpy(&bits, &cpu->ram[cpu->pc], sizeof(bits));
        decode(bits, &insn);
    }
    return (struct npu_cpu_access){.address = cpu->x[insn.rs1] + (uint64_t)(int64_t)insn.imm,
                                   .size = loads[insn.op] + stores[insn.op],
                                   .write = stores[insn.op]};
}

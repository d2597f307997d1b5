/* SPDX-License-Identifier: MIT */
/*
 * Cases for cpu.c, encoded by the real assembler. Each is a struct cpu_case: its code runs at 0x100
 * with a0 and a1 set, and must stop at an ebreak with the result in a2.
 */
    .option norelax
    .macro case a, b, result, code:vararg
    .quad \a, \b, \result
    .irp line, \code
    \line
    .endr
    ebreak
    .balign 64, 0
    .endm

    .macro rr op, a, b, result
    case \a, \b, \result, "\op a2, a0, a1"
    .endm

    .macro ri op, a, b, result
    case \a, 0, \result, "\op a2, a0, \b"
    .endm

    .macro branch op, a, b, taken
    case \a, \b, \taken, "li a2, 1", "\op a0, a1, .+8", "li a2, 0"
    .endm

    .macro load op, offset, result
    case 0x1000, 0x8192a3b4c5d6e7f8, \result, "sd a1, -8(a0)", "\op a2, \offset(a0)"
    .endm

    .macro store op, offset, result
    case 0x1000, 0x8192a3b4c5d6e7f8, \result, "\op a1, \offset(a0)", "ld a2, 1368(a0)"
    .endm

#define MIN   0x8000000000000000
#define MAX   0x7fffffffffffffff
#define MIN32 0xffffffff80000000

    .data
    rr add, MAX, 1, MIN
    rr sub, 3, 5, -2
    rr sll, 3, 127, MIN
    rr slt, -1, 0, 1
    rr slt, 4, 4, 0
    rr sltu, -1, 0, 0
    rr sltu, 0, -1, 1
    rr xor, 12, 10, 6
    rr or, 12, 10, 14
    rr and, 12, 10, 8
    rr srl, MIN, 127, 1
    rr sra, MIN, 126, -2
    rr addw, 0x17fffffff, 1, MIN32
    rr subw, 0x100000000, 1, -1
    rr sllw, 1, 63, MIN32
    rr srlw, -1, 33, 0x7fffffff
    rr srlw, 0x80000000, 0, MIN32
    rr sraw, 0x80000000, 62, -2

    rr mul, 0x100000001, 0x100000003, 0x400000003
    rr mulh, MIN, MIN, 0x4000000000000000
    rr mulh, -1, 1, -1
    rr mulhsu, -1, -1, -1
    rr mulhsu, 2, -1, 1
    rr mulhu, -1, -1, -2
    rr mulw, 0x10000, 0x18000, MIN32
    rr div, -7, 2, -3
    rr div, 7, 0, -1
    rr div, MIN, -1, MIN
    rr divu, -2, 2, MAX
    rr divu, 7, 0, -1
    rr rem, -7, 2, -1
    rr rem, 7, 0, 7
    rr rem, MIN, -1, 0
    rr remu, -1, 10, 5
    rr remu, 7, 0, 7
    rr divw, 0xfffffff9, 2, -3
    rr divw, 7, 0x100000000, -1
    rr divw, 0x80000000, -1, MIN32
    rr divuw, -2, 2, 0x7fffffff
    rr divuw, 7, 0x100000000, -1
    rr remw, 0xfffffff9, 0x100000002, -1
    rr remw, 0x80000000, 0x100000000, MIN32
    rr remw, 0x80000000, -1, 0
    rr remuw, -1, 7, 3
    rr remuw, 0x80000000, 0, MIN32

    ri addi, 1, -2048, -2047
    ri addi, 1, 2047, 2048
    ri slti, -2, -1, 1
    ri slti, 0, -1, 0
    ri sltiu, 0, -1, 1
    ri sltiu, -1, 1, 0
    ri xori, 5, -1, -6
    ri ori, 5, -16, -11
    ri andi, -1, -16, -16
    ri slli, 1, 63, MIN
    ri srli, MIN, 63, 1
    ri srai, MIN, 63, -1
    ri addiw, 0x7fffffff, 1, MIN32
    ri slliw, 3, 31, MIN32
    ri srliw, -1, 31, 1
    ri sraiw, 0x80000000, 31, -1

    branch beq, 1, 1, 1
    branch beq, 1, 0x100000001, 0
    branch bne, 1, 2, 1
    branch bne, 1, 1, 0
    branch blt, -1, 0, 1
    branch blt, 0, 0, 0
    branch bge, 0, 0, 1
    branch bge, -1, 0, 0
    branch bltu, 0, -1, 1
    branch bltu, 0, 0, 0
    branch bgeu, 0, 0, 1
    branch bgeu, 0, -1, 0
    case 1000, 3, 3000, "add a2, a2, a1", "addi a0, a0, -1", "bnez a0, .-8"

    load lb, -8, -8
    load lbu, -8, 0xf8
    load lh, -6, 0xffffffffffffc5d6
    load lhu, -6, 0xc5d6
    load lw, -4, 0xffffffff8192a3b4
    load lwu, -4, 0x8192a3b4
    load ld, -8, 0x8192a3b4c5d6e7f8
    load lwu, -7, 0xb4c5d6e7
    store sb, 1369, 0xf800
    store sh, 1370, 0xe7f80000
    store sw, 1368, 0xc5d6e7f8
    store sd, 1368, 0x8192a3b4c5d6e7f8

    case 0, 0, 0xffffffff80001000, "lui a2, 0x80001"
    case 0, 0, -0xf00, "auipc a2, 0xfffff"
    case 0, 0, 0x104, "jal a2, .+8", "li a2, 0"
    case 0, 0, 0x10c, "j .+8", "ebreak", "jal a2, .-4", "li a2, 0"
    case 0x10d, 0, 0x104, "jalr a0, -4(a0)", "li a0, 0", "mv a2, a0"
    case 7, 0, 0, "addi zero, a0, 1", "mv a2, zero"
    case 7, 0, 7, "fence", "mv a2, a0"
    /* The first instruction runs, is overwritten by "addi a2, a2, 16", and runs again. */
    case 2, 0x01060613, 17, "addi a2, a2, 1", "sw a1, 0x100(zero)", ".word 0x100f", \
        "addi a0, a0, -1", "bnez a0, .-16"

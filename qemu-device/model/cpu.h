/* SPDX-License-Identifier: MIT */
/* An RV64IM interpreter, with Zifencei and WFI. It knows nothing of the device around it. */
#ifndef NPU_CPU_H
#define NPU_CPU_H

#include <stdbool.h>
#include <stdint.h>

#include "npu_core.h"

enum npu_cpu_exit {
    NPU_CPU_BUDGET,
    NPU_CPU_WFI,
    NPU_CPU_TRAP,
    NPU_CPU_BREAK, /* before an instruction that has one of the breakpoints */
};

/* RISC-V's exception codes. */
enum npu_cpu_cause {
    NPU_CAUSE_FETCH_MISALIGNED = 0,
    NPU_CAUSE_FETCH_FAULT = 1,
    NPU_CAUSE_ILLEGAL = 2,
    NPU_CAUSE_BREAKPOINT = 3,
    NPU_CAUSE_LOAD_FAULT = 5,
    NPU_CAUSE_STORE_FAULT = 7,
    NPU_CAUSE_ECALL = 11,
    NPU_CAUSE_HARDWARE_ERROR = 19,
};

/* An instruction, decoded when first executed. All zeros is one that has not been. */
struct npu_insn {
    uint8_t op;
    uint8_t rd; /* 32 in place of 0, so that no instruction need check */
    uint8_t rs1;
    uint8_t rs2;
    int32_t imm;
};

/* All zeros, but for the callbacks, is the state after reset. */
struct npu_cpu {
    uint64_t x[33];
    uint64_t pc;
    uint64_t cause; /* after NPU_CPU_TRAP, with pc at the instruction */
    uint64_t trap_value;

    /* Accesses beyond RAM. Returning false is an access fault. */
    bool (*load)(void *opaque, uint64_t address, unsigned int size, uint64_t *value);
    bool (*store)(void *opaque, uint64_t address, unsigned int size, uint64_t value);
    void *opaque;

    /*
     * A debugger's, one for each instruction; or NULL. They are looked at only as an instruction is
     * decoded, so they cost nothing, and setting one takes npu_cpu_forget().
     */
    const bool *breakpoints;
    uint64_t step_end; /* within npu_cpu_step(), the only breakpoint; else 0 */

    struct npu_insn code[NPU_CORE_CODE_SIZE / 4 + 1]; /* the last catches running off the end */
    uint8_t ram[NPU_CORE_RAM_SIZE];
};

struct npu_cpu_access {
    uint64_t address;
    unsigned int size; /* 0 for none */
    bool write;
};

/* Runs until WFI, a trap, a breakpoint, or the given number of jumps, which is at least 1. */
enum npu_cpu_exit npu_cpu_run(struct npu_cpu *cpu, unsigned int jumps);

/* Runs one instruction, even if it has a breakpoint. */
enum npu_cpu_exit npu_cpu_step(struct npu_cpu *cpu);

/* Has the instruction that holds this byte, if any does, decoded afresh. */
void npu_cpu_forget(struct npu_cpu *cpu, uint64_t address);

/* What the next instruction is going to load or store. */
struct npu_cpu_access npu_cpu_next_access(const struct npu_cpu *cpu);

#endif

// SPDX-License-Identifier: MIT
#include "cpu.h"

#include <stdio.h>

#include "packets.h"

#define START 0x100

struct cpu_case {
    uint64_t a, b, result;
    uint32_t code[10];
};

static struct npu_cpu cpu;
static uint64_t device_word;

/* The only thing beyond RAM is a word at NPU_CORE_IO. */
static bool load(void *opaque, uint64_t address, unsigned int size, uint64_t *value)
{
    (void)opaque;
    (void)size;
    *value = device_word;
    return address == NPU_CORE_IO;
}

static bool store(void *opaque, uint64_t address, unsigned int size, uint64_t value)
{
    (void)opaque;
    device_word = value + size;
    return address == NPU_CORE_IO;
}

static enum npu_cpu_exit execute(const void *code, size_t size, uint64_t a0, uint64_t a1)
{
    memset(&cpu, 0, offsetof(struct npu_cpu, ram) + 0x2000);
    memcpy(&cpu.ram[START], code, size);
    cpu.load = load;
    cpu.store = store;
    cpu.pc = START;
    cpu.x[10] = a0;
    cpu.x[11] = a1;

    enum npu_cpu_exit exit = NPU_CPU_BUDGET;

    for (int i = 0; i < 1000 && exit == NPU_CPU_BUDGET; i++)
        exit = npu_cpu_run(&cpu, 7);
    return exit;
}

TEST(every_instruction)
{
    FILE *file = fopen(CPU_CASES_FILE, "rb");
    struct cpu_case c;
    int count = 0;

    ck_assert_ptr_nonnull(file);
    for (; fread(&c, sizeof(c), 1, file) == 1; count++) {
        ck_assert_int_eq(execute(c.code, sizeof(c.code), c.a, c.b), NPU_CPU_TRAP);
        ck_assert_msg(cpu.cause == NPU_CAUSE_BREAKPOINT && cpu.x[12] == c.result,
                      "case %d (%08x): cause %lu, got %#lx, not %#lx", count, c.code[0], cpu.cause,
                      cpu.x[12], c.result);
    }
    fclose(file);
    ck_assert_int_gt(count, 90);
}

TEST(exceptions)
{
    static const struct {
        uint32_t code;
        uint64_t a0, cause, pc, value;
    } cases[] = {
        {0x00000000, 0, NPU_CAUSE_ILLEGAL, START, 0},
        {0x00b57653, 0, NPU_CAUSE_ILLEGAL, START, 0x00b57653}, /* fadd.s */
        {0x0205161b, 0, NPU_CAUSE_ILLEGAL, START, 0x0205161b}, /* slliw by 32 */
        {0x00000073, 0, NPU_CAUSE_ECALL, START, 0},
        /* ld a2, 0(a0) and sd a1, 0(a0) */
        {0x00053603, NPU_CORE_RAM_SIZE - 7, NPU_CAUSE_LOAD_FAULT, START, NPU_CORE_RAM_SIZE - 7},
        {0x00053603, -4ULL, NPU_CAUSE_LOAD_FAULT, START, -4ULL},
        {0x00b53023, NPU_CORE_RAM_SIZE - 7, NPU_CAUSE_STORE_FAULT, START, NPU_CORE_RAM_SIZE - 7},
        /* jr a0 */
        {0x00050067, 0x202, NPU_CAUSE_FETCH_MISALIGNED, START, 0x202},
        {0x00050067, 1ULL << 40, NPU_CAUSE_FETCH_FAULT, 1ULL << 40, 1ULL << 40},
    };

    for (int i = 0; i < COUNT(cases); i++) {
        ck_assert_int_eq(execute(&cases[i].code, 4, cases[i].a0, 0), NPU_CPU_TRAP);
        ck_assert_uint_eq(cpu.cause, cases[i].cause);
        ck_assert_uint_eq(cpu.pc, cases[i].pc);
        ck_assert_uint_eq(cpu.trap_value, cases[i].value);
    }
}

TEST(running_off_the_end_of_the_code_faults)
{
    const uint32_t jr_a0 = 0x00050067, nop = 0x00000013;

    memcpy(&cpu.ram[NPU_CORE_CODE_SIZE - 4], &nop, 4);
    memcpy(&cpu.ram[NPU_CORE_CODE_SIZE], &nop, 4);
    ck_assert_int_eq(execute(&jr_a0, 4, NPU_CORE_CODE_SIZE - 4, 0), NPU_CPU_TRAP);
    ck_assert_uint_eq(cpu.cause, NPU_CAUSE_FETCH_FAULT);
    ck_assert_uint_eq(cpu.pc, NPU_CORE_CODE_SIZE);
}

TEST(device_accesses_and_wfi)
{
    const uint32_t code[] = {0x00b51023 /* sh a1, 0(a0) */, 0x00051603 /* lh a2, 0(a0) */,
                             0x10500073 /* wfi */};

    ck_assert_int_eq(execute(code, sizeof(code), NPU_CORE_IO, 0x1fff0), NPU_CPU_WFI);
    ck_assert_uint_eq(device_word, 0xfff2);
    ck_assert_uint_eq(cpu.x[12], -14ULL);
    ck_assert_uint_eq(cpu.pc, START + sizeof(code));
}

TEST(an_endless_loop_gives_way)
{
    const uint32_t loop = 0x0000006f;

    ck_assert_int_eq(execute(&loop, 4, 0, 0), NPU_CPU_BUDGET);
}

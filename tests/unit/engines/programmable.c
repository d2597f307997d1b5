// SPDX-License-Identifier: MIT
/* The programmable engine's packet. What its kernels compute is tested through libnpu. */
#include "fixture.h"
#include "npu_bytecode.h"

/* kernel k(%p: ptr, %p: i64): stores its second argument through its first. */
static const struct __attribute__((packed)) {
    struct npu_bc_header header;
    struct npu_bc_register registers[2];
    struct npu_bc_instruction store;
    uint16_t operands[2];
    char strings[4];
} storing = {
    {NPU_BC_MAGIC, NPU_BC_VERSION, .name = 2, .parameter_count = 2, .register_count = 2,
     .instruction_count = 1, .operand_count = 2, .string_bytes = 4},
    {{.type = NPU_BC_PTR}, {.type = NPU_HW_I64}},
    {NPU_BC_STORE, .sources = 2, .file = 1, .line = 3},
    {0, 1},
    "p\0k",
};

struct launch {
    struct npu_packet_module head;
    struct npu_module_buffer buffer;
    uint64_t value;
};

static uint64_t *words;

static struct launch good_launch(void)
{
    void *image = memcpy(fixture_alloc(sizeof(storing)), &storing, sizeof(storing));

    words = fixture_alloc(9000);
    return (struct launch){
        .head = {.header = {NPU_PACKET_MODULE, .size = sizeof(struct launch)},
                 .image = fixture_address(image),
                 .report = fixture_address(fixture_alloc(NPU_MODULE_REPORT_SIZE)),
                 .image_size = sizeof(storing),
                 .register_count = 2,
                 .instruction_count = 1,
                 .grid = {2, 3, 4},
                 .buffer_count = 1,
                 .scalar_count = 1},
        .buffer = {fixture_address(words + 1000), 8000, 1000, .access = NPU_MODULE_WRITES},
        .value = 77,
    };
}

TEST_ENGINE(a_kernel_reaches_only_what_its_packet_grants)
{
    const struct launch good = good_launch();

    for (int i = 0; i < 3; i++) {
        struct launch packet = good;

        packet.buffer.access = (int[]){0, NPU_MODULE_READS, NPU_MODULE_WRITES}[i];
        packet.buffer.above = i == 2 ? 7 : 1000;

        struct fixture_result result = fixture_run(&packet);

        ck_assert_int_eq(result.fault, NPU_FAULT_PROGRAM);
        ck_assert_uint_eq(result.fault_address, good.head.report);
        ck_assert(strstr((const char *)(uintptr_t)good.head.report,
                         "kernel k, line 3, program (0, 0, 0)"));
        ck_assert_uint_eq(words[1000], 0);
    }
    fixture_run_ok(&good);
    ck_assert_uint_eq(words[1000], 77);
}

TEST(bad_packets_are_rejected)
{
    const struct launch good = good_launch();
    struct launch packet;

    EXPECT_REJECT(head.header.type++, head.header.type);
    EXPECT_REJECT(head.scalar_count = 0, head.header.size);
    EXPECT_REJECT(head.buffer_count = 65, head.buffer_count);
    EXPECT_REJECT(head.reserved[4] = 1, head.reserved);
    EXPECT_REJECT(head.image_size = NPU_BC_MAX_IMAGE + 1, head.image_size);
    EXPECT_REJECT(head.register_count = NPU_BC_MAX_REGISTERS + 1, head.register_count);
    EXPECT_REJECT(head.instruction_count = NPU_BC_MAX_INSTRUCTIONS + 1, head.instruction_count);
    EXPECT_REJECT(head.tile_bytes = 8, head.tile_bytes);
    EXPECT_REJECT(head.grid[2] = 1U << 31, head.grid);
    EXPECT_REJECT(head.log_size = 8, head.log_size);
    EXPECT_REJECT(head.shadow = 2, head.shadow);
    EXPECT_REJECT(head.shadow_count = 1, head.shadow_count);
    EXPECT_REJECT(head.shadow_shift = 4, head.shadow_shift);
    EXPECT_REJECT(buffer.access = 4, buffer);
    EXPECT_REJECT(buffer.below = UINT64_MAX, buffer);
    EXPECT_REJECT(buffer.above = 1ULL << 48, buffer);

    /* The image must be valid, and be the one that the packet describes. */
    EXPECT_REJECT(head.image_size--, head.image);
    EXPECT_REJECT(head.register_count = 1, head.image);
    EXPECT_REJECT(head.instruction_count = 0, head.image);
    EXPECT_REJECT(head.tile_bytes = 64, head.image);
    ((uint8_t *)(uintptr_t)good.head.image)[offsetof(__typeof__(storing), operands)] = 2;
    fixture_expect_reject(&good, &good.head.image);
    ck_assert_uint_eq(words[1000], 0);
}

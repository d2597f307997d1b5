/* SPDX-License-Identifier: MIT */
/* The firmware's packets in npu_packet_operands.h. The fixture checks those of the engines. */
#include "fixture.h"
#include "npu_packet_operands.h"

static void expect_bytes(const void *packet, const uint64_t *address, uint64_t size,
                         unsigned int access)
{
    struct npu_operands operands;
    const struct npu_operand *only = &operands.list[0];

    ck_assert(npu_packet_operands(packet, &operands));
    ck_assert_uint_eq(operands.count, 1);
    ck_assert_ptr_eq(only->address, address);
    ck_assert(only->type == NPU_HW_U8 && only->ndim == 1 && only->strides[0] == 1);
    ck_assert_uint_eq(only->shape[0], size);
    ck_assert_uint_eq(only->access, access);
}

TEST(the_firmwares_packets_are_described)
{
    const struct npu_packet_call call = {.header.type = NPU_PACKET_CALL, .size = 48};
    const struct npu_packet_word write = {.header.type = NPU_PACKET_WRITE, .width = 4};
    const struct npu_packet_word poll = {.header.type = NPU_PACKET_POLL, .width = 8};
    const struct npu_packet_semaphore wait = {.header.type = NPU_PACKET_WAIT};
    const struct npu_packet_report time = {.header.type = NPU_PACKET_TIMESTAMP};
    const struct npu_packet_report status = {.header.type = NPU_PACKET_STATUS};
    struct npu_packet_header other[64] = {{.type = NPU_PACKET_NOP}};
    struct npu_operands operands;

    expect_bytes(&call, &call.address, 48, NPU_OPERAND_READ);
    expect_bytes(&write, &write.address, 4, NPU_OPERAND_WRITTEN);
    expect_bytes(&poll, &poll.address, 8, NPU_OPERAND_READ);
    expect_bytes(&wait, &wait.address, 32, NPU_OPERAND_READ | NPU_OPERAND_WRITTEN);
    expect_bytes(&time, &time.address, 8, NPU_OPERAND_WRITTEN);
    expect_bytes(&status, &status.address, 32, NPU_OPERAND_WRITTEN);
    ck_assert(npu_packet_operands(other, &operands) && !operands.count);
    other->type = 0xff;
    ck_assert(!npu_packet_operands(other, &operands));
}

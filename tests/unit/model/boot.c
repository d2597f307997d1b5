// SPDX-License-Identifier: MIT
/* Registers, the boot ROM and the mailbox. */
#include "cpu.h"
#include "npu_image.h"
#include "packets.h"

static uint8_t file[NPU_IMAGE_MAX_SIZE];

TEST(registers)
{
    struct rig *rig = rig_create_device(3);

    ck_assert_uint_eq(rig_read(rig, NPU_REG_ID) >> 32, NPU_HW_MAGIC);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_MEMORY_SIZE), RIG_MEMORY_SIZE);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_UUID_LO), 1);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_UUID_HI), 2ULL << 56);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_THREADS), 3);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_OFF);
    ck_assert_uint_eq(rig->guest_errors, 0);

    rig_read(rig, 0xff8);
    rig_read(rig, NPU_REGS_SIZE);
    rig_write(rig, NPU_REG_ID, 0);
    rig_write(rig, NPU_REG_CONTROL, 99);
    rig_write(rig, NPU_REG_SHARED + 4, 0);
    npu_model_api.read(rig->model, NPU_REG_ID, 4);
    ck_assert_uint_eq(rig->guest_errors, 6);
    rig_destroy(rig);
}

TEST(zeroing_stays_inside_its_range)
{
    struct rig *rig = rig_create_device(1);

    memset(rig->memory, 1, 3 * NPU_PAGE_SIZE);
    rig_write(rig, NPU_REG_ZERO_ADDR, NPU_PAGE_SIZE);
    rig_write(rig, NPU_REG_ZERO_SIZE, RIG_MEMORY_SIZE);
    rig_write(rig, NPU_REG_ZERO_SIZE, 100);
    ck_assert_uint_eq(rig->guest_errors, 2);
    rig_write(rig, NPU_REG_ZERO_SIZE, NPU_PAGE_SIZE);
    for (unsigned int page = 0; page < 3; page++)
        ck_assert_uint_eq(rig->memory[page * NPU_PAGE_SIZE + 7], page != 1);
    rig_destroy(rig);
}

TEST(a_damaged_image_does_not_run)
{
    struct rig *rig = rig_create_device(1);
    size_t size;
    const uint8_t *good = rig_firmware(&size);

    for (size_t at = 0; at < size; at += at < sizeof(struct npu_image_header) ? 1 : 499) {
        memcpy(file, good, size);
        file[at] ^= 0x10;
        ck_assert_uint_eq(rig_load(rig, file, size), NPU_CORE_BAD_IMAGE);
    }
    ck_assert_uint_eq(rig_load(rig, good, size - 1), NPU_CORE_BAD_IMAGE);
    ck_assert_uint_eq(rig_load(rig, good, 0), NPU_CORE_BAD_IMAGE);
    ck_assert_uint_eq(rig_load(rig, good, size), NPU_CORE_READY);

    char log[128] = "";

    rig_read_shared(rig, SHARED_REG(log), log, sizeof(log) - 4);
    ck_assert_ptr_nonnull(strstr(log, " is up\n"));
    rig_destroy(rig);
}

TEST(misusing_a_register_crashes_the_core)
{
    /* lui a0, NPU_CORE_IO; ld a1, FETCH(a0), with no queue selected */
    const uint32_t code[] = {NPU_CORE_IO | 0x537, NPU_IO_FETCH * 8 << 20 | 0x53583};
    struct rig *rig = rig_create_device(1);

    ck_assert_uint_eq(rig_load(rig, file, rig_seal(file, code, sizeof(code))), NPU_CORE_CRASHED);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_CRASH_CAUSE), NPU_CAUSE_LOAD_FAULT);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_CRASH_PC), 4);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_CRASH_VALUE), NPU_CORE_IO + NPU_IO_FETCH * 8);
    RIG_AWAIT(rig->interrupts[NPU_IRQ_EVENT] == 1);
    rig_destroy(rig);
}

TEST(reset_stops_firmware_that_loops)
{
    const uint32_t loop = 0x0000006f;
    struct rig *rig = rig_create_device(1);

    rig_start(rig, file, rig_seal(file, &loop, sizeof(loop)));
    usleep(2000);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_BOOTING);
    npu_model_api.reset(rig->model);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_OFF);
    rig_destroy(rig);
}

TEST(bad_requests_are_refused)
{
    struct bench b = bench_create(1);
    struct npu_request requests[9];

    ck_assert_uint_eq(rig_command(b.rig, 99, 0), NPU_REPLY_UNKNOWN);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_CONTEXT_CREATE, 1), NPU_REPLY_INVALID);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_CONTEXT_CREATE, NPU_HW_CONTEXTS),
                      NPU_REPLY_INVALID);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_CONTEXT_DESTROY, 2), NPU_REPLY_INVALID);

    for (int i = 0; i < COUNT(requests); i++) {
        requests[i] = b.queue.request;
        requests[i].queue.id = 2;
    }
    requests[0].queue.id = 1;
    requests[1].queue.id = NPU_HW_QUEUES;
    requests[2].queue.rank = NPU_HW_PRIORITY_COUNT;
    requests[3].queue.level = NPU_HW_PRIORITY_COUNT;
    requests[4].queue.flags = 2;
    requests[5].queue.ring_size = 0x3000;
    requests[6].queue.control += 8;
    requests[7].queue.control = 0;
    /* Another context's queue. */
    requests[8] = (struct npu_request){.command = NPU_CMD_QUEUE_DESTROY, .queue.id = 1};
    for (int i = 0; i < COUNT(requests); i++)
        ck_assert_msg(rig_call(b.rig, requests[i]).status == NPU_REPLY_INVALID, "request %d", i);
    rig_destroy(b.rig);
}

TEST(a_context_starts_with_the_flags_given)
{
    struct rig *rig = rig_boot(1);
    struct npu_request request = {
        .command = NPU_CMD_CONTEXT_CREATE, .context = 5, .create.fp_flags = NPU_FP_DIVIDE};

    ck_assert_uint_eq(rig_call(rig, request).status, NPU_REPLY_OK);
    request.command = NPU_CMD_CONTEXT_QUERY;
    ck_assert_uint_eq(rig_call(rig, request).fp_flags, NPU_FP_DIVIDE);
    rig_destroy(rig);
}

// SPDX-License-Identifier: MIT
/* Bad packets, bad addresses and injected faults. */
#include "cpu.h"
#include "packets.h"

/* Submits a packet in a context of its own, which is then destroyed. */
static void expect_rejection(struct rig *rig, const void *packet, size_t size, size_t field)
{
    rig_context(rig, 2);

    struct rig_queue queue = rig_queue(rig, 2, 2);

    rig_put(&queue, packet, size);

    struct npu_fault_event event = expect_fault(&queue, NPU_FAULT_BAD_PACKET, field);

    ck_assert_uint_ge(event.packet_bytes, sizeof(struct npu_packet_header));
    ck_assert_mem_eq(event.packet, packet, event.packet_bytes);
    ck_assert_uint_eq(event.packet_address, VA(queue.ring));
    ck_assert_uint_eq(rig_command(rig, NPU_CMD_CONTEXT_DESTROY, 2), NPU_REPLY_OK);
}

#define EXPECT_REJECTION(good, field, bad)                                                         \
    do {                                                                                           \
        __auto_type packet = good;                                                                 \
                                                                                                   \
        packet.field = bad;                                                                        \
        expect_rejection(b.rig, &packet, sizeof(packet), offsetof(__typeof__(packet), field));     \
    } while (0)

TEST(each_bad_field_is_named)
{
    struct bench b = bench_create(1);

    EXPECT_REJECTION(WRITE(0, 0), header.type, 0);
    EXPECT_REJECTION(WRITE(0, 0), header.type, 15);
    EXPECT_REJECTION(WRITE(0, 0), header.type, NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_COUNT, 0));
    EXPECT_REJECTION(WRITE(0, 0), header.flags, 2);
    EXPECT_REJECTION(WRITE(0, 0), header.size, 0);
    EXPECT_REJECTION(WRITE(0, 0), header.size, 28);
    EXPECT_REJECTION(WRITE(0, 0), header.size, 24);
    EXPECT_REJECTION(WRITE(0, 0), header.size, 40);
    EXPECT_REJECTION(WRITE(0, 0), address, 4);
    EXPECT_REJECTION(WRITE(0, 0), width, 2);
    EXPECT_REJECTION(WRITE(0, 0), compare, 1);
    EXPECT_REJECTION(WRITE(0, 0), reserved, 1);
    EXPECT_REJECTION(WRITE(0, 0), skip, 8);
    EXPECT_REJECTION(PACKET(word, SKIP, .width = 4), skip, 8);
    EXPECT_REJECTION(PACKET(word, POLL, .width = 4), value, 1ULL << 32);
    EXPECT_REJECTION(PACKET(word, POLL, .width = 4), compare, NPU_HW_COMPARE_COUNT);
    EXPECT_REJECTION(CALL(0, 16, 0), address, -8ULL);
    EXPECT_REJECTION(CALL(0, 16, 0), size, 12);
    EXPECT_REJECTION(CALL(0, 16, 0), flags, 2);
    EXPECT_REJECTION(SEMAPHORE(SIGNAL, 0, 0, 0), address, 16);
    EXPECT_REJECTION(SEMAPHORE(SIGNAL, 0, 0, 0), mode, 3);
    EXPECT_REJECTION(SEMAPHORE(WAIT, 0, 0, 0), mode, 2);
    EXPECT_REJECTION(SEMAPHORE(WAIT, 0, 0, 0), reserved, 1);
    EXPECT_REJECTION(STAMP(0), address, 4);
    EXPECT_REJECTION(STAMP(0), flags, NPU_STATUS_CLEAR);
    EXPECT_REJECTION(PACKET(delay, DELAY, .nanoseconds = 0), nanoseconds, NPU_DELAY_MAX + 1);

    PUT(&b.queue, WRITE(b.words, 1));
    run(&b.queue);
    ck_assert_uint_eq(b.words[0], 1);
    rig_destroy(b.rig);
}

TEST(a_fault_stops_its_whole_context_and_no_other)
{
    struct bench b = bench_create(1);

    rig_context(b.rig, 2);

    struct rig_queue guilty = rig_queue(b.rig, 2, 2), sibling = rig_queue(b.rig, 2, 3);
    uint64_t *own = rig_buffer(b.rig, 2, NPU_PAGE_SIZE);

    PUT(&guilty, WRITE(own, 1));
    PUT(&guilty, FILL(b.words, 1, 8));
    PUT(&guilty, WRITE(own, 2));
    ck_assert_uint_eq(expect_fault(&guilty, NPU_FAULT_UNMAPPED, VA(b.words)).ring_position, 32);
    PUT(&sibling, WRITE(own, 3));
    rig_kick(&sibling);
    PUT(&b.queue, WRITE(&b.words[1], 4));
    run(&b.queue);
    settle(b.rig);
    ck_assert_uint_eq(own[0], 1);
    ck_assert_uint_eq(b.words[0], 0);
    ck_assert_uint_eq(b.words[1], 4);
    rig_destroy(b.rig);
}

TEST(a_read_only_page_stays_unwritten)
{
    struct bench b = bench_create(1);

    *rig_pte(b.rig, 1, VA(b.words), 0) &= ~NPU_PTE_WRITE;
    PUT(&b.queue, WRITE(&b.words[1], 1));
    expect_fault(&b.queue, NPU_FAULT_READ_ONLY, VA(&b.words[1]));
    ck_assert_uint_eq(b.words[1], 0);
    rig_destroy(b.rig);
}

TEST_LOOP(an_impossible_tail, 3)
{
    static const uint64_t tails[] = {4, RIG_RING_SIZE + 8, -8ULL};
    struct bench b = bench_create(1);

    b.queue.tail = tails[_i];
    expect_fault(&b.queue, NPU_FAULT_BAD_RING, tails[_i]);
    rig_destroy(b.rig);
}

TEST_LOOP(a_fenced_queue_cannot_wait_on_memory, 2)
{
    struct bench b = bench_create(1);
    struct rig_queue fenced =
        rig_queue_with(b.rig, 1, 2, (struct rig_queue_options){.flags = NPU_QUEUE_FENCED});
    uint8_t *buffer = rig_buffer(b.rig, 1, NPU_PAGE_SIZE), *end = buffer;

    EMIT(end, WRITE(b.words, 1));
    if (_i)
        EMIT(end, SEMAPHORE(WAIT, b.words, NPU_WAIT_REACH, 0));
    else
        EMIT(end, PACKET(word, POLL, .address = VA(b.words), .value = 1, .width = 8));
    PUT(&fenced, CALL(buffer, end - buffer, 0));
    expect_fault(&fenced, NPU_FAULT_FORBIDDEN, 0);
    ck_assert_uint_eq(b.words[0], 1);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_CONTEXT_DESTROY, 0), NPU_REPLY_OK);
    rig_destroy(b.rig);
}

TEST(unmapping_a_semaphore_faults_its_waiter)
{
    struct bench b = bench_create(1);

    PUT(&b.queue, SEMAPHORE(WAIT, b.words, NPU_WAIT_REACH, 1));
    rig_kick(&b.queue);
    settle(b.rig);
    *rig_pte(b.rig, 1, VA(b.words), 0) = 0;
    rig_call(b.rig, (struct npu_request){
                        .command = NPU_CMD_INVALIDATE, .context = 1, .range = {VA(b.words), 1}});
    expect_fault(&b.queue, NPU_FAULT_UNMAPPED, VA(b.words));
    rig_destroy(b.rig);
}

TEST(a_full_event_ring_loses_nothing)
{
    enum {
        CONTEXTS = NPU_EVENT_SLOTS + 10
    };
    struct rig *rig = rig_boot(1);
    struct npu_fault_event event;
    bool seen[CONTEXTS + 1] = {0};

    for (unsigned int i = 1; i <= CONTEXTS; i++) {
        rig_context(rig, i);

        struct rig_queue queue = rig_queue(rig, i, i);

        PUT(&queue, WRITE(8 * i, 0));
        rig_kick(&queue);
    }
    settle(rig);
    for (unsigned int i = 0; i < CONTEXTS; i++) {
        RIG_AWAIT(rig_event(rig, &event) || rig_command(rig, NPU_CMD_PING, 0) != NPU_REPLY_OK);
        ck_assert_uint_eq(event.address, 8 * event.context);
        ck_assert(!seen[event.context]);
        seen[event.context] = true;
    }
    rig_destroy(rig);
}

TEST_LOOP(an_injected_engine_fault_strikes_one_context_after_n_packets, 2)
{
    struct bench b = bench_create(2);

    rig_context(b.rig, 2);

    struct rig_queue other = rig_queue(b.rig, 2, 2);
    uint8_t *large = rig_buffer(b.rig, 2, 4 << 20);

    rig_inject(b.rig, _i ? NPU_HW_INJECT_ENGINE_HANG : NPU_HW_INJECT_MEMORY_ERROR, 1, 2, 0);
    for (int i = 0; i < 4; i++) {
        PUT(&b.queue, FILL(b.words, i + 1, 1));
        PUT(&other, FILL(large, i + 1, 4 << 20));
    }
    rig_kick(&other);
    if (_i)
        expect_fault(&b.queue, NPU_FAULT_ENGINE_HANG, NPU_ENGINE_DMA);
    else
        expect_fault(&b.queue, NPU_FAULT_MEMORY_ERROR, VA(b.words));
    ck_assert_uint_eq(b.words[0], 2);
    RIG_AWAIT(rig_is_idle(&other));
    ck_assert_uint_eq(large[(4 << 20) - 1], 4);
    rig_destroy(b.rig);
}

TEST(injected_slowness)
{
    struct bench b = bench_create(1);

    rig_inject(b.rig, NPU_HW_INJECT_SLOW, 0, 0, 5000);
    PUT(&b.queue, STAMP(&b.words[0]));
    PUT(&b.queue, FILL(&b.words[2], 1, 1));
    PUT(&b.queue, FILL(&b.words[2], 2, 1));
    PUT(&b.queue, STAMP(&b.words[1]));
    run(&b.queue);
    ck_assert_uint_ge(b.words[1] - b.words[0], 10000000);
    ck_assert_uint_eq(b.words[2], 2);

    rig_inject(b.rig, NPU_HW_INJECT_SLOW, 0, 0, UINT64_MAX);
    rig_inject(b.rig, NPU_HW_INJECT_CLEAR, 0, 0, 0);
    PUT(&b.queue, FILL(&b.words[2], 3, 1));
    run(&b.queue);
    rig_destroy(b.rig);
}

TEST(an_injected_crash_is_announced_and_a_boot_mends_it)
{
    struct bench b = bench_create(1);
    size_t size;
    const uint8_t *firmware = rig_firmware(&size);

    rig_inject(b.rig, NPU_HW_INJECT_CRASH, 0, 1, 0);
    PUT(&b.queue, WRITE(b.words, 1));
    PUT(&b.queue, WRITE(b.words, 2));
    rig_kick(&b.queue);
    RIG_AWAIT(b.rig->interrupts[NPU_IRQ_EVENT] == 2);
    ck_assert_uint_eq(rig_read(b.rig, NPU_REG_STATE), NPU_CORE_CRASHED);
    ck_assert_uint_eq(rig_read(b.rig, NPU_REG_CRASH_CAUSE), NPU_CAUSE_HARDWARE_ERROR);
    ck_assert_uint_eq(b.words[0], 1);

    rig_inject(b.rig, NPU_HW_INJECT_CRASH, 0, 0, 0);
    ck_assert_uint_eq(rig_load(b.rig, firmware, size), NPU_CORE_CRASHED);
    ck_assert_uint_eq(rig_load(b.rig, firmware, size), NPU_CORE_READY);
    rig_destroy(b.rig);
}

TEST(an_injected_lockup_is_silent)
{
    struct rig *rig = rig_boot(1);

    rig_inject(rig, NPU_HW_INJECT_LOCKUP | NPU_HW_INJECT_MAILBOX, 0, 1, 0);
    ck_assert_uint_eq(rig_command(rig, NPU_CMD_PING, 0), NPU_REPLY_OK);
    rig_post(rig, (struct npu_request){.command = NPU_CMD_PING});
    usleep(50000);
    ck_assert_uint_eq((uint32_t)rig_read(rig, SHARED_REG(reply)), rig->sequence - 1);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_READY);
    rig_destroy(rig);
}

TEST(injected_lost_interrupts)
{
    struct rig *rig = rig_boot(1);

    RIG_AWAIT(rig->interrupts[NPU_IRQ_MAILBOX] == 1);
    rig_inject(rig, NPU_HW_INJECT_LOST_IRQ, 0, 0, 2);
    for (int i = 0; i < 3; i++)
        rig_command(rig, NPU_CMD_PING, 0);
    RIG_AWAIT(rig->interrupts[NPU_IRQ_MAILBOX] > 1);
    npu_model_api.reset(rig->model);
    ck_assert_uint_eq(rig->interrupts[NPU_IRQ_MAILBOX], 2);
    rig_destroy(rig);
}

/* At once, or after one packet. */
TEST_LOOP(a_device_that_is_gone_holds_no_memory, 2)
{
    struct bench b = bench_create(1);

    *rig_pte(b.rig, 1, 0, 0) = RIG_BUS_BASE | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_BUS;
    rig_inject(b.rig, NPU_HW_INJECT_GONE, 0, _i, 0);
    PUT(&b.queue, WRITE(0, 1));
    PUT(&b.queue, WRITE(0, 2));
    rig_kick(&b.queue);
    RIG_AWAIT(rig_read(b.rig, NPU_REG_ID) == UINT64_MAX);
    ck_assert_int_eq(b.rig->mappings, 0);
    ck_assert_uint_eq(b.rig->bus[0], _i);
    rig_write(b.rig, NPU_REG_CONTROL, NPU_CONTROL_BOOT);
    ck_assert_uint_eq(rig_read(b.rig, NPU_REG_STATE), UINT64_MAX);
    rig_destroy(b.rig);
}

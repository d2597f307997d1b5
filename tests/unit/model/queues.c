// SPDX-License-Identifier: MIT
/* Rings, calls and the packets that the firmware runs itself. */
#include <stdlib.h>
#include <time.h>

#include "packets.h"

TEST(no_doorbell_is_lost_and_packets_wrap)
{
    struct bench b = bench_create(1);
    struct rig_queue other = rig_queue(b.rig, 1, 4095);
    uint8_t nop[40] = {NPU_PACKET_NOP, 0, sizeof(nop)};

    /* The pauses straddle the moment at which the core stops spinning. */
    for (uint64_t i = 1; i <= 3000; i++) {
        struct rig_queue *queue = i % 3 ? &b.queue : &other;

        rig_put(queue, nop, sizeof(nop));
        PUT(queue, WRITE(b.words, i));
        run(queue);
        ck_assert_uint_eq(b.words[0], i);
        for (uint64_t until = rig_now() + i % 80 * 1000; rig_now() < until;)
            ;
    }
    rig_destroy(b.rig);
}

/* The host's side of the protocol of NPU_WATCH_*. Returns whether it rang. */
static bool submit(struct rig_queue *queue)
{
    __atomic_store_n(&queue->control->tail, queue->tail, __ATOMIC_SEQ_CST);
    if (PEEK(queue->control->watch) == NPU_WATCH_ON)
        return false;
    __atomic_store_n(&queue->control->watch, NPU_WATCH_ON, __ATOMIC_SEQ_CST);
    npu_model_api.doorbell(queue->rig->model, queue->request.queue.id, NPU_DOORBELL_WORK);
    return true;
}

/* With more queues than the core polls, each launch races with the end of another's watch. */
TEST_LOOP(no_launch_is_lost_for_want_of_a_doorbell, 2)
{
    struct bench b = bench_create(1);
    struct rig_queue queues[6];
    unsigned int count = _i ? COUNT(queues) : 1, seed = 1;

    for (unsigned int i = 0; i < count; i++)
        queues[i] = rig_queue(b.rig, 1, 2 + i);
    for (uint64_t i = 1; i <= 4000; i++) {
        struct rig_queue *queue = &queues[rand_r(&seed) % count];

        PUT(queue, WRITE(b.words, i));
        submit(queue);
        RIG_AWAIT(rig_is_idle(queue));
        ck_assert_uint_eq(b.words[0], i);
        for (uint64_t until = rig_now() + (_i ? 0 : 45000 + i % 100 * 100); rig_now() < until;)
            ;
    }
    rig_destroy(b.rig);
}

TEST(a_queue_is_rung_once_until_it_has_run_dry)
{
    struct bench b = bench_create(1);

    for (uint64_t round = 1; round <= 2; round++) {
        settle(b.rig);
        RIG_AWAIT(PEEK(b.queue.control->watch) == NPU_WATCH_OFF);
        PUT(&b.queue, PACKET(word, POLL, .address = VA(b.words), .value = round, .width = 8));
        ck_assert(submit(&b.queue));
        settle(b.rig);
        /* A launch that comes just as the watch ends may find it ending once more. */
        PUT(&b.queue, WRITE(&b.words[1], 0));
        submit(&b.queue);
        for (uint64_t i = 1; i <= 5; i++) {
            settle(b.rig);
            PUT(&b.queue, WRITE(&b.words[1], i));
            ck_assert(!submit(&b.queue));
        }
        __atomic_store_n(b.words, round, __ATOMIC_SEQ_CST);
        RIG_AWAIT(rig_is_idle(&b.queue));
        ck_assert_uint_eq(b.words[1], 5);
    }
    rig_destroy(b.rig);
}

TEST(calls_nest_and_skips_pass_over_packets)
{
    struct bench b = bench_create(1);
    uint8_t *inner = rig_buffer(b.rig, 1, 2 * NPU_PAGE_SIZE), *outer = inner + NPU_PAGE_SIZE - 16;
    uint8_t *inner_end = inner, *outer_end = outer;
    struct npu_packet_word skip = PACKET(word, SKIP, .address = VA(b.words), .value = 1, .width = 4,
                                         .compare = NPU_HW_COMPARE_EQ, .skip = sizeof(skip));

    EMIT(inner_end, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_ADD, 1));
    EMIT(inner_end, skip);
    EMIT(inner_end, SEMAPHORE(SIGNAL, b.words + 4, NPU_SIGNAL_ADD, 10));
    EMIT(outer_end, CALL(inner, inner_end - inner, 0));
    EMIT(outer_end, CALL(inner, 0, 0));
    EMIT(outer_end, CALL(inner, inner_end - inner, 0));
    PUT(&b.queue, CALL(outer, outer_end - outer, 0));
    PUT(&b.queue, CALL(outer, outer_end - outer, 0));
    run(&b.queue);
    ck_assert_uint_eq(b.words[0], 4);
    ck_assert_uint_eq(b.words[4], 30);

    inner_end = inner;
    EMIT(inner_end, CALL(inner, sizeof(struct npu_packet_call), 0));
    PUT(&b.queue, CALL(inner, inner_end - inner, 0));
    ck_assert_uint_eq(expect_fault(&b.queue, NPU_FAULT_BAD_PACKET, 0).packet_address, VA(inner));
    rig_destroy(b.rig);
}

TEST(a_chain_runs_small_and_large_commands_in_order)
{
    enum {
        LARGE = 4 << 20,
        FILLS = 100
    };
    struct bench b = bench_create(2);
    uint8_t *data = rig_buffer(b.rig, 1, LARGE);
    uint8_t *chain = rig_buffer(b.rig, 1, NPU_PAGE_SIZE), *end = chain;

    for (int i = 0; i < FILLS; i++)
        EMIT(end, FILL(data + i, i, i % 40 == 3 ? LARGE - i : FILLS - i));
    PUT(&b.queue, CALL(chain, end - chain, NPU_CALL_CHAIN));
    run(&b.queue);
    for (int i = 0; i < FILLS; i++)
        ck_assert_uint_eq(data[i], i);
    ck_assert_uint_eq(data[LARGE - 1], 83);

    uint8_t *intruder = end;

    EMIT(end, WRITE(b.words, 1));
    PUT(&b.queue, CALL(chain, end - chain, NPU_CALL_CHAIN));
    ck_assert_uint_eq(expect_fault(&b.queue, NPU_FAULT_BAD_PACKET, 0).packet_address, VA(intruder));
    rig_destroy(b.rig);
}

TEST(a_blocked_queue_holds_up_no_other)
{
    struct bench b = bench_create(1);
    struct rig_queue other = rig_queue(b.rig, 1, 2);

    PUT(&b.queue, SEMAPHORE(WAIT, b.words, NPU_WAIT_TAKE, 5));
    rig_kick(&b.queue);
    PUT(&other, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_SET, 4));
    PUT(&other, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_MAX, 2));
    run(&other);
    settle(b.rig);
    ck_assert(!rig_is_idle(&b.queue));
    ck_assert_uint_eq(PEEK(b.words[0]), 4);
    PUT(&other, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_MAX, 7));
    run(&other);
    RIG_AWAIT(rig_is_idle(&b.queue));
    ck_assert_uint_eq(b.words[0], 2);
    rig_destroy(b.rig);
}

/* Past 127 semaphores, one sleep cannot wait for them all. */
TEST_LOOP(the_host_wakes_a_sleeping_device, 2)
{
    static struct rig_queue queues[200];
    struct bench b = bench_create(1);
    int count = _i ? COUNT(queues) : 2;
    struct npu_semaphore *semaphores = rig_buffer(b.rig, 1, count * sizeof(*semaphores));

    for (int i = 0; i < count; i++) {
        queues[i] = rig_queue(b.rig, 1, 2 + i);
        PUT(&queues[i], SEMAPHORE(WAIT, &semaphores[i], NPU_WAIT_REACH, 9));
        rig_kick(&queues[i]);
    }
    RIG_AWAIT(PEEK(semaphores[count - 1].sleepers) == (9 << 2 | NPU_SLEEPER_DEVICE));
    for (int i = 0; i < count; i++) {
        __atomic_store_n(&semaphores[i].value, 9, __ATOMIC_SEQ_CST);
        if (__atomic_exchange_n(&semaphores[i].sleepers, 0, __ATOMIC_SEQ_CST))
            npu_model_api.doorbell(b.rig->model, 0, NPU_DOORBELL_WAKE);
        RIG_AWAIT(rig_is_idle(&queues[i]));
    }
    rig_destroy(b.rig);
}

TEST(a_device_wakes_a_peer)
{
    struct bench a = bench_create(1), b = bench_create(1);
    const uint64_t at = 0x40000000;
    struct npu_semaphore *semaphore = (struct npu_semaphore *)a.rig->bus;
    uint8_t *own_bus = b.rig->bus;

    b.rig->bus = a.rig->bus;
    *rig_pte(a.rig, 1, at, 0) = *rig_pte(b.rig, 1, at, 0) =
        RIG_BUS_BASE | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_BUS;
    PUT(&a.queue, SEMAPHORE(WAIT, at, NPU_WAIT_REACH, 1));
    rig_kick(&a.queue);
    RIG_AWAIT(PEEK(semaphore->sleepers));
    usleep(2000);
    PUT(&b.queue, SEMAPHORE(SIGNAL, at, NPU_SIGNAL_ADD, 1));
    run(&b.queue);
    RIG_AWAIT(rig_is_idle(&a.queue));
    ck_assert_uint_eq(b.rig->interrupts[NPU_IRQ_PROGRESS], 0);
    npu_model_api.reset(b.rig->model);
    b.rig->bus = own_bus;
    rig_destroy(b.rig);
    rig_destroy(a.rig);
}

TEST(a_host_sleeper_gets_one_interrupt_at_its_target)
{
    struct bench b = bench_create(1);
    struct npu_packet_word packet = WRITE(b.words, 1);

    b.queue.control->head.sleepers = npu_sleepers_join(0, 10 * sizeof(packet), NPU_SLEEPER_HOST);
    for (unsigned int i = 1; i <= 12; i++) {
        packet.header.flags = i == 12 ? NPU_PACKET_INTERRUPT : 0;
        PUT(&b.queue, packet);
        run(&b.queue);
        settle(b.rig);
        ck_assert_uint_eq(b.rig->interrupts[NPU_IRQ_PROGRESS], (i >= 10) + (i == 12));
    }
    ck_assert_uint_eq(b.queue.control->head.epoch, 1);
    rig_destroy(b.rig);
}

TEST_LOOP(a_poll_needs_no_wake, NPU_HW_COMPARE_COUNT)
{
    static const uint64_t blocks[] = {5, 6, 5, 9}, releases[] = {6, 7, 6, 2};
    struct bench b = bench_create(1);

    b.words[0] = blocks[_i];
    PUT(&b.queue,
        PACKET(word, POLL, .address = VA(b.words), .value = 6, .width = 8, .compare = _i));
    rig_kick(&b.queue);
    settle(b.rig);
    ck_assert(!rig_is_idle(&b.queue));
    __atomic_store_n(b.words, releases[_i], __ATOMIC_SEQ_CST);
    RIG_AWAIT(rig_is_idle(&b.queue));
    rig_destroy(b.rig);
}

TEST(delays_timestamps_and_status)
{
    struct bench b = bench_create(1);
    struct npu_context_status *status = (struct npu_context_status *)&b.words[8];
    uint64_t before = rig_read(b.rig, NPU_REG_TIME);

    PUT(&b.queue, STAMP(&b.words[0]));
    PUT(&b.queue, PACKET(delay, DELAY, .nanoseconds = 3000000));
    PUT(&b.queue, PACKET(delay, DELAY, .nanoseconds = 3000000));
    PUT(&b.queue, STAMP(&b.words[1]));
    PUT(&b.queue, FILL(&b.words[2], 1, 8));
    PUT(&b.queue, PACKET(report, STATUS, .address = VA(status)));
    run(&b.queue);
    ck_assert_uint_ge(b.words[0], before);
    ck_assert_uint_ge(b.words[1], b.words[0] + 6000000);
    ck_assert_uint_le(b.words[1], rig_read(b.rig, NPU_REG_TIME));
    ck_assert_uint_eq(status->tlb_hits, 1);
    rig_destroy(b.rig);
}

TEST(an_idle_device_sleeps)
{
    struct bench b = bench_create(2);

    PUT(&b.queue, SEMAPHORE(WAIT, b.words, NPU_WAIT_REACH, 1));
    rig_kick(&b.queue);
    settle(b.rig);

    clock_t before = clock();

    usleep(300000);
    ck_assert_int_lt(clock() - before, CLOCKS_PER_SEC / 50);
    rig_destroy(b.rig);
}

TEST(a_paused_queue_resumes_after_a_reset)
{
    struct bench b = bench_create(1);
    uint8_t *buffer = rig_buffer(b.rig, 1, NPU_PAGE_SIZE), *end = buffer;
    size_t size;
    const uint8_t *firmware = rig_firmware(&size);

    EMIT(end, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_ADD, 1));
    EMIT(end, PACKET(word, POLL, .address = VA(&b.words[8]), .value = 1, .width = 8));
    PUT(&b.queue, CALL(buffer, end - buffer, 0));
    PUT(&b.queue, SEMAPHORE(SIGNAL, b.words, NPU_SIGNAL_ADD, 10));
    rig_kick(&b.queue);
    RIG_AWAIT(PEEK(b.words[0]) == 1);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_PAUSE, 0), NPU_REPLY_BUSY);
    __atomic_store_n(&b.words[8], 1, __ATOMIC_SEQ_CST);
    RIG_AWAIT(rig_command(b.rig, NPU_CMD_PAUSE, 0) == NPU_REPLY_OK);
    settle(b.rig);
    ck_assert_uint_eq(PEEK(b.words[0]), 1);

    ck_assert_uint_eq(rig_load(b.rig, firmware, size), NPU_CORE_READY);
    rig_context(b.rig, 1);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_PAUSE, 0), NPU_REPLY_OK);
    ck_assert_uint_eq(rig_call(b.rig, b.queue.request).status, NPU_REPLY_OK);
    settle(b.rig);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_RESUME, 0), NPU_REPLY_OK);
    RIG_AWAIT(rig_is_idle(&b.queue));
    ck_assert_uint_eq(b.words[0], 11);
    rig_destroy(b.rig);
}

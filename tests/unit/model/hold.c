// SPDX-License-Identifier: MIT
/* What the model owes its host: to give pointers back, to pause, and to tell what it wrote. */
#include "packets.h"

#define BUS_VA    0x40000000ULL
#define BUS_PAGES ((int)(RIG_BUS_SIZE / NPU_PAGE_SIZE))
#define AT(page)  (BUS_VA + (page)*NPU_PAGE_SIZE)

/* A bench whose context has all of the bus at BUS_VA. */
static struct bench bench_with_bus(unsigned int threads)
{
    struct bench b = bench_create(threads);

    for (int page = 0; page < BUS_PAGES; page++)
        *rig_pte(b.rig, 1, AT(page), 0) =
            (RIG_BUS_BASE + page * NPU_PAGE_SIZE) | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_BUS;
    return b;
}

static void revoke_page(struct rig *rig, uint64_t page)
{
    uint64_t first = RIG_BUS_BASE + page * NPU_PAGE_SIZE;

    npu_model_api.revoke(rig->model, first, first + NPU_PAGE_SIZE - 1);
}

TEST(only_the_pages_written_are_dirty)
{
    struct bench b = bench_with_bus(2);

    PUT(&b.queue, WRITE(AT(1), 1));
    PUT(&b.queue, SEMAPHORE(SIGNAL, AT(3), NPU_SIGNAL_ADD, 1));
    PUT(&b.queue, STAMP(AT(5)));
    PUT(&b.queue, PACKET(word, POLL, .address = AT(6), .width = 8));
    PUT(&b.queue, PACKET(dma_copy, DMA_COPY, .to = AT(7), .from = AT(8), .size = 64));
    PUT(&b.queue, FILL(AT(1000), 1, 1000 * NPU_PAGE_SIZE));
    run(&b.queue);
    /* Going to sleep on a semaphore writes to it. */
    PUT(&b.queue, SEMAPHORE(WAIT, AT(9), NPU_WAIT_REACH, 1));
    rig_kick(&b.queue);
    RIG_AWAIT(b.rig->dirty[9]);
    for (int page = 0; page < BUS_PAGES; page++)
        ck_assert_int_eq(b.rig->dirty[page], page < 10 ? page % 2 : page / 1000 == 1);
    rig_destroy(b.rig);
}

TEST(a_control_block_on_the_bus_is_dirty)
{
    struct bench b = bench_with_bus(1);
    struct rig_queue queue = b.queue;

    queue.control = (struct npu_queue_control *)b.rig->bus;
    queue.request.queue.control = AT(0);
    queue.request.queue.id = 2;
    ck_assert_uint_eq(rig_call(b.rig, queue.request).status, NPU_REPLY_OK);
    ck_assert(b.rig->dirty[0]);

    /* The queue does not run dry, so only its head is written. */
    PUT(&queue, PACKET(word, POLL, .address = VA(b.words), .value = 1, .width = 8));
    PUT(&queue, PACKET(delay, DELAY, .nanoseconds = NPU_DELAY_MAX));
    rig_kick(&queue);
    settle(b.rig);
    b.rig->dirty[0] = false;
    __atomic_store_n(b.words, 1, __ATOMIC_SEQ_CST);
    RIG_AWAIT(b.rig->dirty[0]);
    rig_destroy(b.rig);
}

TEST_LOOP(a_pause_leaves_nothing_running_and_nothing_untold, 2)
{
    static uint8_t seen[RIG_BUS_SIZE];
    struct bench b = bench_with_bus(1 + _i);

    for (int i = 1; i <= 200; i++)
        PUT(&b.queue, FILL(BUS_VA, i, RIG_BUS_SIZE));
    rig_kick(&b.queue);
    for (int round = 0; round < 20; round++) {
        usleep(300);
        npu_model_api.set_paused(b.rig->model, true);
        for (int page = 0; page < BUS_PAGES; page++) {
            size_t offset = page * NPU_PAGE_SIZE;

            if (!atomic_exchange(&b.rig->dirty[page], false))
                ck_assert_uint_eq(seen[offset], b.rig->bus[offset]);
        }
        memcpy(seen, b.rig->bus, RIG_BUS_SIZE);
        revoke_page(b.rig, round);
        usleep(1000);
        ck_assert_int_eq(memcmp(seen, b.rig->bus, RIG_BUS_SIZE), 0);
        npu_model_api.set_paused(b.rig->model, false);
    }
    RIG_AWAIT(rig_is_idle(&b.queue));
    memset(seen, 200, RIG_BUS_SIZE);
    ck_assert_int_eq(memcmp(seen, b.rig->bus, RIG_BUS_SIZE), 0);
    rig_destroy(b.rig);
}

TEST(the_clock_loses_a_pause_and_timers_follow_it)
{
    struct bench b = bench_create(1);

    npu_model_api.set_paused(b.rig->model, true);

    uint64_t stopped_at = rig_read(b.rig, NPU_REG_TIME);

    usleep(50000);
    ck_assert_uint_eq(rig_read(b.rig, NPU_REG_TIME), stopped_at);
    npu_model_api.set_paused(b.rig->model, false);
    PUT(&b.queue, PACKET(delay, DELAY, .nanoseconds = 2000000));
    PUT(&b.queue, STAMP(b.words));
    run(&b.queue);
    ck_assert_uint_ge(b.words[0], stopped_at + 2000000);
    ck_assert_uint_le(b.words[0], rig_now() - 50000000);
    rig_destroy(b.rig);
}

TEST(a_pause_outlasts_a_boot)
{
    struct rig *rig = rig_boot(1);
    size_t size;
    const uint8_t *firmware = rig_firmware(&size);

    npu_model_api.set_paused(rig->model, true);
    rig_start(rig, firmware, size);
    usleep(20000);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_BOOTING);
    npu_model_api.set_paused(rig->model, false);
    RIG_AWAIT(rig_read(rig, NPU_REG_STATE) == NPU_CORE_READY);
    npu_model_api.set_paused(rig->model, true);
    rig_destroy(rig);
}

TEST(a_revocation_takes_what_it_must_and_faults_a_sleeper)
{
    struct bench b = bench_with_bus(1);

    PUT(&b.queue, WRITE(AT(1), 1));
    PUT(&b.queue, WRITE(AT(600), 1));
    run(&b.queue);
    revoke_page(b.rig, 2);
    ck_assert_int_eq(b.rig->mappings, 2);
    revoke_page(b.rig, 1);
    ck_assert_int_eq(b.rig->mappings, 1);

    PUT(&b.queue, SEMAPHORE(WAIT, AT(600), NPU_WAIT_REACH, 2));
    rig_kick(&b.queue);
    settle(b.rig);
    b.rig->absent = 600 * NPU_PAGE_SIZE;
    revoke_page(b.rig, 600);
    ck_assert_int_eq(b.rig->mappings, 0);

    struct npu_fault_event event = next_fault(b.rig);

    ck_assert_uint_eq(event.reason, NPU_FAULT_BUS);
    ck_assert_uint_eq(event.address, AT(600));
    rig_destroy(b.rig);
}

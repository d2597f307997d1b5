// SPDX-License-Identifier: MIT
/* Large commands: priorities, time slices, and what happens to one in mid-run. Each runs with and
 * without workers. */
#include "packets.h"

#define ENDLESS_BASE (1ULL << 40)
#define ENDLESS_SIZE (1ULL << 37)
#define LARGE        (4 << 20)

/*
 * Starts fills that take seconds each: all of their huge pages are the one that is returned, and so
 * are their tables.
 */
static uint8_t *start_endless(struct rig_queue *queue)
{
    struct rig *rig = queue->rig;
    unsigned int context = queue->request.context;
    uint64_t page = rig_alloc(rig, NPU_HUGE_SIZE);
    uint64_t entry = page | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_HUGE;

    for (unsigned int level = 1; level <= 2; level++) {
        uint64_t *first = rig_pte(rig, context, ENDLESS_BASE, level);
        uint64_t count = ENDLESS_SIZE >> NPU_PT_SHIFT(level);

        for (uint64_t i = 0; i < count && i < NPU_PT_ENTRIES; i++)
            first[i] = level == 1 ? entry : first[0];
    }
    for (int i = 0; i < 100; i++)
        PUT(queue, FILL(ENDLESS_BASE, 7, ENDLESS_SIZE));
    rig_kick(queue);
    RIG_AWAIT(PEEK(rig->memory[page]) == 7);
    return rig->memory + page;
}

/* Fills pass over the page again and again, so a byte that is cleared soon comes back. */
static bool is_being_filled(struct rig *rig, uint8_t *page)
{
    __atomic_store_n(page, 0, __ATOMIC_SEQ_CST);
    settle(rig);
    usleep(20000);
    return PEEK(*page);
}

static void await_filling(uint8_t *page)
{
    __atomic_store_n(page, 0, __ATOMIC_SEQ_CST);
    RIG_AWAIT(PEEK(*page));
}

static void submit_large(struct rig_queue *queue)
{
    PUT(queue, FILL(rig_buffer(queue->rig, queue->request.context, LARGE), 1, LARGE));
    rig_kick(queue);
}

TEST_LOOP(contexts_of_one_level_take_turns, 2)
{
    struct bench b = bench_create(_i + 1);
    uint8_t *page = start_endless(&b.queue);

    rig_context(b.rig, 2);

    struct rig_queue other = rig_queue(b.rig, 2, 2);

    submit_large(&other);
    RIG_AWAIT(rig_is_idle(&other));
    await_filling(page);

    struct npu_request query = {.command = NPU_CMD_CONTEXT_QUERY, .context = 2};
    struct npu_reply usage = rig_call(b.rig, query);

    ck_assert_uint_gt(usage.engine_ns[NPU_ENGINE_DMA], 0);
    ck_assert_uint_eq(usage.engine_ns[NPU_ENGINE_CUBE], 0);
    ck_assert_uint_gt(rig_read(b.rig, NPU_REG_BUSY_TIME), usage.engine_ns[NPU_ENGINE_DMA]);
    rig_destroy(b.rig);
}

/* By level, and by rank. */
TEST_LOOP(a_higher_priority_preempts_and_a_lower_one_waits, 4)
{
    struct rig *rig = rig_boot(_i % 2 + 1);
    struct rig_queue queues[NPU_HW_PRIORITY_COUNT];

    rig_context(rig, 1);
    for (unsigned int i = 0; i < NPU_HW_PRIORITY_COUNT; i++)
        queues[i] = rig_queue_with(
            rig, 1, i, (struct rig_queue_options){.level = _i / 2 ? i : 0, .rank = _i / 2 ? 0 : i});
    start_endless(&queues[NPU_HW_PRIORITY_NORMAL]);
    submit_large(&queues[NPU_HW_PRIORITY_LOW]);
    submit_large(&queues[NPU_HW_PRIORITY_HIGH]);
    RIG_AWAIT(rig_is_idle(&queues[NPU_HW_PRIORITY_HIGH]));
    usleep(250000);
    ck_assert(!rig_is_idle(&queues[NPU_HW_PRIORITY_LOW]));

    struct npu_request destroy = queues[NPU_HW_PRIORITY_NORMAL].request;

    destroy.command = NPU_CMD_QUEUE_DESTROY;
    ck_assert_uint_eq(rig_call(rig, destroy).status, NPU_REPLY_OK);
    RIG_AWAIT(rig_is_idle(&queues[NPU_HW_PRIORITY_LOW]));
    rig_destroy(rig);
}

TEST(a_rank_gives_no_advantage_over_another_context)
{
    struct bench b = bench_create(2);

    rig_context(b.rig, 2);

    struct rig_queue greedy =
        rig_queue_with(b.rig, 2, 2, (struct rig_queue_options){.rank = NPU_HW_PRIORITY_HIGH});

    start_endless(&greedy);
    submit_large(&b.queue);
    RIG_AWAIT(rig_is_idle(&b.queue));
    ck_assert(!rig_is_idle(&greedy));
    rig_destroy(b.rig);
}

TEST_LOOP(a_command_outlives_the_unbinding_of_other_memory_only, 2)
{
    struct bench b = bench_create(_i + 1);
    uint8_t *page = start_endless(&b.queue);
    struct npu_request invalidate = {
        .command = NPU_CMD_INVALIDATE, .context = 1, .range = {0, UINT64_MAX}};

    ck_assert_uint_eq(rig_call(b.rig, invalidate).status, NPU_REPLY_OK);
    await_filling(page);

    *rig_pte(b.rig, 1, ENDLESS_BASE, NPU_PT_LEVELS - 1) = 0;
    ck_assert_uint_eq(rig_call(b.rig, invalidate).status, NPU_REPLY_OK);
    ck_assert(!is_being_filled(b.rig, page));
    expect_fault(&b.queue, NPU_FAULT_UNMAPPED, ENDLESS_BASE);
    rig_destroy(b.rig);
}

TEST_LOOP(a_stopped_context_touches_nothing_more, 2)
{
    struct bench b = bench_create(_i + 1);
    uint8_t *page = start_endless(&b.queue);
    struct npu_fault_event event;

    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_PAUSE, 0), NPU_REPLY_BUSY);
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_CONTEXT_STOP, 1), NPU_REPLY_OK);
    ck_assert(!is_being_filled(b.rig, page));
    ck_assert(!rig_event(b.rig, &event));
    ck_assert_uint_eq(rig_command(b.rig, NPU_CMD_PAUSE, 0), NPU_REPLY_OK);
    rig_destroy(b.rig);
}

TEST(without_workers_small_packets_do_not_starve_a_large_command)
{
    struct bench b = bench_create(1);
    struct rig_queue large = rig_queue(b.rig, 1, 2);
    struct npu_packet_header *nops = rig_buffer(b.rig, 1, LARGE);

    for (size_t i = 0; i < LARGE / sizeof(*nops); i++)
        nops[i] = (struct npu_packet_header){.type = NPU_PACKET_NOP, .size = sizeof(*nops)};
    for (int i = 0; i < 600; i++)
        PUT(&b.queue, CALL(nops, LARGE, 0));
    rig_kick(&b.queue);
    submit_large(&large);
    RIG_AWAIT(rig_is_idle(&large));
    ck_assert(!rig_is_idle(&b.queue));
    rig_destroy(b.rig);
}

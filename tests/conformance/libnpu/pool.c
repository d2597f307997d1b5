// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "common.h"

static npu_pool_stats stats_now(void)
{
    npu_pool_stats stats = NPU_POOL_STATS_INIT;

    OK(npu_pool_get_stats(0, &stats));
    return stats;
}

static uint64_t reserved(void)
{
    return stats_now().reserved_bytes[NPU_SIZE_ALL].current;
}

TEST(blocks_split_merge_and_come_back_without_a_wait)
{
    npu_stream *stream = new_stream(0);
    struct gate *gate = close_gate(stream);
    uint8_t *a = new_block(stream, 1), *b = new_block(stream, 513), *c = new_block(stream, 512);

    ck_assert_ptr_null(new_block(stream, 0));
    ck_assert(b == a + 512 && c == b + 1024);
    OK(npu_pool_free(a));
    OK(npu_pool_free(b));
    ck_assert_ptr_eq(new_block(stream, 1536), a);

    npu_pool_stats stats = stats_now();

    ck_assert_uint_eq(stats.allocations[NPU_SIZE_SMALL].current, 2);
    ck_assert_uint_eq(stats.allocations[NPU_SIZE_ALL].peak, 3);
    ck_assert_uint_eq(stats.requested_bytes[NPU_SIZE_ALL].added, 1 + 513 + 512 + 1536);
    ck_assert_uint_eq(stats.split_bytes[NPU_SIZE_ALL].current, 2 * MIB - 2048);
    ck_assert_uint_eq(stats.segments[NPU_SIZE_LARGE].added, 0);
    OK(npu_pool_reset_peaks(0));
    OK(npu_pool_reset_totals(0));
    ck_assert_uint_eq(stats_now().allocations[NPU_SIZE_ALL].peak, 2);
    ck_assert_uint_eq(stats_now().allocations[NPU_SIZE_ALL].removed, 0);
    open_gate(gate);
}

TEST(another_stream_gets_a_segment_only_once_it_is_idle)
{
    npu_stream *first = new_stream(0);
    struct gate *gate = close_gate(first);
    void *block = new_block(first, 16 * MIB);

    OK(npu_pool_free(block));
    ck_assert_ptr_ne(new_block(new_stream(0), 16 * MIB), block);
    open_gate(gate);
    OK(npu_stream_synchronize(first));
    ck_assert_ptr_eq(new_block(new_stream(0), 16 * MIB), block);
}

TEST(a_recorded_stream_holds_a_block_back)
{
    npu_stream *owner = new_stream(0), *other = new_stream(1);
    void *block = new_block(owner, 4096);
    struct gate *gate = close_gate(other);

    OK(npu_pool_record_stream(block, other));
    OK(npu_pool_free(block));
    ck_assert_uint_eq(stats_now().allocated_bytes[NPU_SIZE_ALL].current, 0);
    ck_assert_uint_eq(stats_now().active_bytes[NPU_SIZE_ALL].current, 4096);
    ck_assert_ptr_ne(new_block(owner, 4096), block);
    open_gate(gate);
    OK(npu_stream_synchronize(other));
    ck_assert_ptr_eq(new_block(owner, 4096), block);
}

TEST(trimming_gives_back_what_is_unused)
{
    npu_stream *stream = new_stream(0);
    void *blocks[] = {new_block(stream, 10 * MIB), new_block(stream, 12 * MIB),
                      new_block(stream, 1)};
    uint64_t before, after, total;

    OK(npu_stream_delay(stream, 20 * MS));
    OK(npu_fill_async(stream, blocks[0], 0, 1, 10 * MIB));
    OK(npu_pool_free(blocks[0]));
    OK(npu_pool_free(blocks[1]));
    OK(npu_device_get_memory(0, &before, &total));
    OK(npu_pool_trim(0, 20 * MIB));
    ck_assert_uint_eq(reserved(), 14 * MIB);
    OK(npu_pool_trim(0, 0));
    ck_assert_uint_eq(reserved(), 2 * MIB);
    OK(npu_device_get_memory(0, &after, &total));
    ck_assert_uint_ge(after, before + 22 * MIB);
    OK(npu_stream_synchronize(stream));
}

TEST(at_the_limit_the_cache_is_emptied_before_a_failure)
{
    npu_stream *first = new_stream(0), *second = new_stream(0);
    void *pointer;

    OK(npu_pool_set_limit(0, 32 * MIB));
    OK(npu_stream_delay(first, 30 * MS));
    OK(npu_pool_free(new_block(first, 20 * MIB)));
    new_block(second, 26 * MIB);
    new_block(second, 3 * MIB);
    ck_assert_uint_eq(reserved(), 30 * MIB);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "tried to allocate 4.50 MiB",
          npu_pool_alloc(NULL, second, 9 * MIB / 2, &pointer));
    ck_assert_ptr_nonnull(strstr(npu_last_error(), "limit is 32.00 MiB"));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "of 4.00 GiB", npu_pool_alloc(NULL, second, SIZE_MAX, &pointer));
    ck_assert_uint_eq(stats_now().retries, 2);
    ck_assert_uint_eq(stats_now().failures, 2);
    OK(npu_pool_set_limit(0, SIZE_MAX));
    new_block(second, 9 * MIB / 2);
}

TEST(a_private_pool_lasts_as_long_as_its_blocks)
{
    npu_stream *stream = new_stream(0);
    npu_pool *pool, *standard;
    void *block;

    OK(npu_pool_get_default(0, &standard));
    INVALID("default pool", npu_pool_destroy(standard));
    OK(npu_pool_create(0, &pool));
    ck_assert(npu_pool_id(pool) && !npu_pool_id(standard));
    INVALID("stream on device 1", npu_pool_alloc(pool, new_stream(1), 8, &block));
    OK(npu_pool_alloc(pool, stream, 8, &block));
    OK(npu_pool_destroy(pool));
    INVALID("destroyed", npu_pool_destroy(pool));
    write_device_pattern(block, 8, 1);
    ck_assert_uint_eq(reserved(), 2 * MIB);
    OK(npu_pool_free(block));
    ck_assert_uint_eq(reserved(), 0);
}

static char watched[16];

static void note_action(const npu_pool_event *event)
{
    watched[strlen(watched)] = "afr+-!s"[event->action];
}

TEST(a_watcher_sees_a_pool_that_does_not_split)
{
    npu_stream *stream = new_stream(0);
    npu_pool *pool;
    void *first, *second;

    OK(npu_pool_get_default(0, &pool));
    INVALID("default pool", npu_pool_set_flags(pool, NPU_POOL_LENDS));
    OK(npu_pool_create(0, &pool));
    INVALID("unknown bits", npu_pool_set_flags(pool, 4));
    OK(npu_pool_set_flags(pool, NPU_POOL_NO_SPLIT));

    npu_pool_watch(note_action);
    OK(npu_pool_alloc(pool, stream, 8, &first));
    OK(npu_pool_alloc(pool, stream, 8, &second));
    OK(npu_pool_free(first));
    OK(npu_pool_trim(0, 0));
    ck_assert_int_eq(npu_pool_alloc(pool, stream, SIZE_MAX, &first), NPU_ERROR_OUT_OF_MEMORY);
    npu_pool_watch(NULL);
    OK(npu_pool_free(second));
    ck_assert_str_eq(watched, "+a+afr-!");
}

TEST(stress_exposes_a_use_after_free)
{
    setenv("NPU_STRESS", "7", 1);

    npu_stream *stream = new_stream(0);
    uint64_t *block = new_block(stream, 8), *seen = new_pinned_memory(8);

    OK(npu_fill_async(stream, block, 1, 8, 1));
    OK(npu_pool_free(block));
    ck_assert_ptr_eq(new_block(stream, 8), block);
    OK(npu_copy_async(stream, seen, block, 8));
    OK(npu_stream_synchronize(stream));
    ck_assert_uint_eq(*seen, UINT64_MAX);
}

TEST(stress_delays_streams)
{
    setenv("NPU_STRESS", "7", 1);

    npu_stream *stream = new_stream(0);
    npu_event *start = new_event(NPU_EVENT_TIMING), *end = new_event(NPU_EVENT_TIMING);
    int64_t ns;

    /* The delays of this seed's first 400 launches add up to more than this. */
    OK(npu_event_record(start, stream));
    for (int i = 0; i < 400; i++)
        OK(npu_stream_delay(stream, 0));
    OK(npu_event_record(end, stream));
    OK(npu_event_synchronize(end));
    OK(npu_event_elapsed(start, end, &ns));
    ck_assert_int_ge(ns, 20 * MS);
}

/* The property test: random calls against a plain list of what is allocated. */

enum {
    LIVE = 48,
    STREAMS = 3
};

struct allocation {
    uint8_t *pointer;
    size_t size;
    npu_stream *stream;
    uint64_t stamp;
};

struct audit {
    const struct allocation *live;
    npu_block_info previous;
    npu_pool_stats sums;
};

static void audit_block(const npu_block_info *block, void *user)
{
    struct audit *audit = user;
    const npu_block_info *previous = &audit->previous;
    uint8_t *previous_end = (uint8_t *)previous->address + previous->size;
    bool first = block->address == block->segment, known = false;
    bool sound =
        (uintptr_t)block->address % NPU_POOL_ALIGNMENT == 0 && block->size >= block->requested;

    /* Blocks tile their segments, and no two free ones are neighbours. */
    if (first)
        sound &= previous_end == (uint8_t *)previous->segment + previous->segment_size;
    else
        sound &= block->address == previous_end &&
                 (block->state != NPU_BLOCK_FREE || previous->state != NPU_BLOCK_FREE);
    for (int i = 0; i < LIVE; i++)
        known |=
            audit->live[i].pointer == block->address && audit->live[i].size == block->requested;
    if (!sound || known != (block->state == NPU_BLOCK_ALLOCATED))
        ck_abort_msg("the block at %p is wrong", block->address);

    audit->sums.reserved_bytes[0].current += block->size;
    audit->sums.segments[0].current += first;
    audit->sums.allocations[0].current += known;
    audit->sums.allocated_bytes[0].current += known ? block->size : 0;
    if (block->state == NPU_BLOCK_FREE && block->size < block->segment_size)
        audit->sums.split_bytes[0].current += block->size;
    audit->previous = *block;
}

static void audit_pool(const struct allocation *live)
{
    struct audit audit = {.live = live};
    uint64_t count = 0;

    OK(npu_device_synchronize(0));
    OK(npu_pool_snapshot(0, audit_block, &audit));

    npu_pool_stats stats = stats_now();

    for (int i = 0; i < LIVE; i++)
        count += live[i].pointer != NULL;
    ck_assert_uint_eq(audit.sums.allocations[0].current, count);
    ck_assert_uint_eq(stats.allocations[0].current, count);
    ck_assert_uint_eq(stats.active[0].current, count);
    ck_assert_uint_eq(stats.segments[0].current, audit.sums.segments[0].current);
    ck_assert_uint_eq(stats.reserved_bytes[0].current, audit.sums.reserved_bytes[0].current);
    ck_assert_uint_eq(stats.allocated_bytes[0].current, audit.sums.allocated_bytes[0].current);
    ck_assert_uint_eq(stats.split_bytes[0].current, audit.sums.split_bytes[0].current);
    ck_assert_uint_eq(stats.allocated_bytes[0].added - stats.allocated_bytes[0].removed,
                      stats.allocated_bytes[NPU_SIZE_SMALL].current +
                          stats.allocated_bytes[NPU_SIZE_LARGE].current);
}

TEST_LOOP(random_use_never_shares_a_live_block, 3)
{
    const int steps = on_sim() && !under_stress() && !is_sanitized() ? 6000 : 600;
    npu_stream *streams[STREAMS] = {new_stream(0), new_stream(0), new_stream(0)};
    uint64_t state = (uint64_t)_i, *seen = new_pinned_memory(sizeof(uint64_t[2]) * (size_t)steps);
    uint64_t *expected = calloc((size_t)steps, sizeof(*expected));
    struct allocation live[LIVE] = {0};
    npu_event *event = new_event(0);

    for (int step = 0; step < steps; step++) {
        struct allocation *item = &live[next_random(&state) % LIVE];
        npu_stream *stream = streams[next_random(&state) % STREAMS];

        if (step % 16 == 0)
            OK(npu_stream_delay(stream, next_random(&state) % MS));
        if (!item->pointer) {
            size_t size = 16 + 8 * (next_random(&state) % (1U << next_random(&state) % 21));

            *item = (struct allocation){new_block(stream, size), size, stream, (uint64_t)step + 1};
            OK(npu_stream_write_value(stream, item->pointer, 8, item->stamp));
            OK(npu_stream_write_value(stream, item->pointer + size - 8, 8, item->stamp));
        } else {
            /* Read it late, on any stream, and free it at once. */
            OK(npu_event_record(event, item->stream));
            OK(npu_stream_wait_event(stream, event));
            OK(npu_pool_record_stream(item->pointer, stream));
            OK(npu_copy_async(stream, seen + 2L * step, item->pointer, 8));
            OK(npu_copy_async(stream, seen + 2L * step + 1, item->pointer + item->size - 8, 8));
            OK(npu_pool_free(item->pointer));
            expected[step] = item->stamp;
            item->pointer = NULL;
        }
        if (step % 199 == 0)
            audit_pool(live);
        if (step % 499 == 0)
            OK(npu_pool_trim(0, next_random(&state) % (64 * MIB)));
    }
    for (int i = 0; i < LIVE; i++)
        OK(npu_pool_free(live[i].pointer));
    OK(npu_pool_trim(0, 0));
    ck_assert_uint_eq(reserved(), 0);
    for (int i = 0; i < 2 * steps; i++)
        if (seen[i] != expected[i / 2])
            ck_abort_msg("the block that step %d freed had been overwritten", i / 2);
    free(expected);
}

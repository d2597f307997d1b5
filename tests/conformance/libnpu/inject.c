// SPDX-License-Identifier: MIT
/* Faults on demand. On drm, these tests run as an ordinary user and again as root. */
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

static bool may_reach_the_device(void)
{
    return on_sim() || geteuid() == 0;
}

static npu_status inject(int device, const char *text, int pid)
{
    npu_injection injection = NPU_INJECTION_INIT;

    injection.pid = pid;
    OK(npu_inject_parse(text, &injection));
    return npu_inject(device, &injection);
}

/* Fills one word after another, and returns how it ended. */
static npu_status fill_words(npu_stream *stream, uint64_t *words, int count)
{
    npu_status status = NPU_OK;

    for (int i = 0; i < count && status == NPU_OK; i++)
        status = npu_fill_async(stream, &words[i], 1, 8, 1);
    return status == NPU_OK ? npu_stream_synchronize(stream) : status;
}

TEST(text_is_parsed)
{
    npu_injection injection = NPU_INJECTION_INIT;

    OK(npu_inject_parse(" Lost_Interrupt, AFTER = 3,arg=2,pid=all\r\n", &injection));
    ck_assert(injection.kind == NPU_INJECT_LOST_INTERRUPT && injection.after == 3 &&
              injection.argument == 2 && injection.pid == NPU_INJECT_EVERYONE);
    INVALID("engine-hang", npu_inject_parse("", &injection));
    INVALID("\"meltdown\"", npu_inject_parse("meltdown", &injection));
    INVALID("\"when\"", npu_inject_parse("slow,when=1", &injection));
    INVALID("after needs a number", npu_inject_parse("slow,after", &injection));
    INVALID("after needs a number", npu_inject_parse("slow,after=-1", &injection));
    INVALID("pid needs a number", npu_inject_parse("slow,pid=4294967296", &injection));
    ck_assert_int_eq(injection.kind, NPU_INJECT_LOST_INTERRUPT);
    INVALID("takes no argument", inject(0, "engine-hang,arg=1", 0));
    INVALID("at most", inject(0, "slow,arg=99999999", 0));
    INVALID("pid 1 ", inject(0, "slow", 1));
    injection.kind = 99;
    INVALID("kind is 99", npu_inject(0, &injection));
}

static const struct {
    const char *text;
    bool device_wide;
    npu_status status;
    const char *message;
} faults[] = {
    {"engine-hang", false, NPU_ERROR_DEVICE_FAULT, "in npu_fill_async: its engine hung"},
    {"memory-error", false, NPU_ERROR_DEVICE_FAULT, "in npu_fill_async: uncorrectable memory"},
    {"firmware-crash", true, NPU_ERROR_DEVICE_RESET, "firmware crashed"},
    {"firmware-lockup", true, NPU_ERROR_DEVICE_RESET, "stopped answering"},
};

TEST_LOOP(each_fault_is_named_and_survived, COUNT_OF(faults))
{
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(64);
    void *kept = new_device_memory(0, 9000);

    write_device_pattern(kept, 9000, 1);
    if (faults[_i].device_wide && !may_reach_the_device()) {
        FAILS(NPU_ERROR_PERMISSION, "needs root", inject(0, faults[_i].text, 0));
    } else {
        OK(inject(0, faults[_i].text, 0));
        FAILS(faults[_i].status, faults[_i].message, fill_words(stream, words, 8));
        ck_assert_uint_eq(words[7], 0);
        check_device_works(1);
        OK(npu_device_reset(0));
    }
    OK(fill_words(stream, words, 8));
    ck_assert(has_device_pattern(kept, 9000, 1));
}

TEST(the_variable_picks_a_device_and_a_moment)
{
    setenv("NPU_INJECT", "slow,arg=1; MEMORY_ERROR,device=1,after=30", 1);

    uint64_t *words = new_pinned_memory(800);
    int done = 0;

    OK(fill_words(new_stream(0), words, 100));
    memset(words, 0, 800);
    FAILS(NPU_ERROR_DEVICE_FAULT, "device 1 faulted", fill_words(new_stream(1), words, 100));
    while (words[done])
        done++;
    /* Fenced jobs and stress add packets of their own. */
    ck_assert(is_fenced() || under_stress() ? done >= 5 && done <= 30 : done == 30);
    OK(npu_device_reset(1));
    check_device_works(1);
}

TEST(a_slow_device_is_slow_until_cleared)
{
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(80), start = now_ns();

    OK(inject(0, "slow,arg=10000", 0));
    OK(fill_words(stream, words, 10));
    ck_assert_uint_ge(now_ns() - start, 100 * MS);
    OK(inject(0, "slow,arg=10000000", 0));
    OK(inject(0, "clear", 0));
    OK(npu_fill_async(stream, words, 2, 8, 1));
    OK(npu_stream_wait(stream, 9 * SECOND));
}

TEST(lost_interrupts_only_delay)
{
    npu_stream *stream = new_stream(0);

    if (!may_reach_the_device()) {
        FAILS(NPU_ERROR_PERMISSION, "needs root", inject(0, "lost-interrupt", 0));
        return;
    }
    check_device_works(0);
    OK(inject(0, "lost-interrupt,arg=1000", 0));
    OK(npu_stream_delay(stream, 20 * MS));
    OK(npu_stream_synchronize(stream));
    queue_fault(stream);
    FAILS(NPU_ERROR_DEVICE_FAULT, "read-only", npu_stream_synchronize(stream));
    OK(npu_device_reset(0));
    OK(inject(0, "clear", on_sim() ? 0 : NPU_INJECT_EVERYONE));
}

static void be_the_victim(struct peer parent)
{
    npu_stream *stream = new_stream(0);
    uint64_t *word = new_pinned_memory(8);

    meet(parent);
    meet(parent);
    FAILS(may_reach_the_device() ? NPU_ERROR_DEVICE_FAULT : NPU_OK, NULL,
          fill_words(stream, word, 1));
}

TEST(another_process_can_be_the_target)
{
    struct peer peer = start_peer(be_the_victim);

    meet(peer);
    FAILS(may_reach_the_device() ? NPU_OK : NPU_ERROR_PERMISSION, NULL,
          inject(0, "memory-error", peer.pid));
    check_device_works(0);
    meet(peer);
    join_peer(peer);
}

/* Fills words with 1, and returns the index of the only one that then differs, or -1. */
static int find_flip(npu_stream *stream, npu_graph *graph, uint64_t *words, int count)
{
    int found = -1;

    OK(graph ? npu_graph_launch(graph, stream) : fill_words(stream, words, count));
    OK(npu_stream_synchronize(stream));
    for (int i = 0; i < count; i++) {
        ck_assert(words[i] == 1 || found < 0);
        found = words[i] == 1 ? found : i;
    }
    return found;
}

TEST(a_bit_flip_changes_one_bit_of_one_result_in_silence)
{
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(64);

    /* A fill's elements are bytes, so this is the second bit from the top of byte 2. */
    OK(inject(0, "bit-flip,after=5,arg=17", 0));
    ck_assert_int_eq(find_flip(new_stream(1), NULL, words, 8), -1);
    ck_assert_int_eq(find_flip(stream, NULL, words, 8), 5);
    ck_assert_uint_eq(words[5], 0x400001);
    ck_assert_int_eq(find_flip(stream, NULL, words, 8), -1);

    /* A launch with no result passes the fault on. */
    OK(inject(0, "bit-flip", 0));
    OK(npu_stream_delay(stream, 1));
    ck_assert_int_eq(find_flip(stream, NULL, words, 8), 0);
    ck_assert_uint_eq(words[0], 0x81);

    OK(inject(0, "bit-flip", 0));
    OK(inject(0, "clear", 0));
    ck_assert_int_eq(find_flip(stream, NULL, words, 8), -1);
    INVALID("other processes", inject(0, "bit-flip", NPU_INJECT_EVERYONE));
}

TEST(a_bit_flip_strikes_one_replay_and_not_the_capture)
{
    npu_stream *stream = new_stream(0);
    uint64_t *words = new_pinned_memory(64);
    npu_graph *graph;

    OK(inject(0, "bit-flip,after=11", 0));
    OK(npu_graph_begin_capture(stream, NULL));
    for (int i = 0; i < 8; i++)
        OK(npu_fill_async(stream, &words[i], 1, 8, 1));
    OK(npu_graph_end_capture(stream, &graph));
    ck_assert_int_eq(find_flip(stream, graph, words, 8), -1);
    ck_assert_int_eq(find_flip(stream, graph, words, 8), 3);
    ck_assert_int_eq(find_flip(stream, graph, words, 8), -1);
    OK(npu_graph_destroy(graph));
}

TEST(one_allocation_runs_out_of_memory)
{
    npu_stream *stream = new_stream(0);
    void *memory;

    OK(inject(0, "out-of-memory,after=2", 0));
    OK(inject(0, "out-of-memory,after=4", 0));
    new_device_memory(0, 64);
    new_device_memory(1, 64);
    new_block(stream, 64);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "injected", npu_pool_alloc(NULL, stream, 64, &memory));
    new_block(stream, 64);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "injected", npu_memory_alloc(0, 64, &memory));
    new_device_memory(0, 64);
    check_device_works(0);
}

TEST(a_fault_at_a_launch_spares_those_before_it_in_every_mode)
{
    setenv("NPU_INJECT", "memory-error,launch=30", 1);

    uint64_t *words = new_pinned_memory(800);

    FAILS(NPU_ERROR_DEVICE_FAULT, "uncorrectable", fill_words(new_stream(0), words, 100));
    ck_assert(words[29] == 1 && words[30] == 0);
}

TEST(a_launch_is_refused_where_it_makes_no_sense)
{
    void *memory;

    setenv("NPU_INJECT", "kill,launch=1,after=1", 1);
    INVALID("give one of them", npu_memory_alloc(0, 64, &memory));
    setenv("NPU_INJECT", "out-of-memory,launch=1", 1);
    INVALID("counts allocations", npu_memory_alloc(0, 64, &memory));
}

/* The last in this file: as root in a guest, it takes device 1 away for good. */
TEST(a_device_that_is_gone_stays_gone)
{
    npu_stream *stream = new_stream(1);
    void *memory = new_device_memory(1, 64), *block = new_block(stream, 64);
    uint64_t *words = new_pinned_memory(800);

    if (!may_reach_the_device()) {
        FAILS(NPU_ERROR_PERMISSION, "needs root", inject(1, "device-gone", 0));
        return;
    }
    OK(fill_words(new_stream(0), words, 1));
    OK(inject(1, "device-gone,after=20", 0));
    FAILS(NPU_ERROR_DEVICE_GONE, "device 1 is gone", fill_words(stream, words, 100));
    FAILS(NPU_ERROR_DEVICE_GONE, "device 1", npu_device_reset(1));
    FAILS(NPU_ERROR_DEVICE_GONE, "device 1", npu_copy(words, memory, 8));
    OK(npu_memory_free(memory));
    OK(npu_pool_free(block));
    OK(npu_stream_destroy(stream));
    OK(fill_words(new_stream(0), words, 100));
    ck_assert_uint_eq(words[99], 1);
}

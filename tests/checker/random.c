// SPDX-License-Identifier: MIT
/*
 * Random programs of streams, events, views and blocks, against an oracle that keeps the whole
 * graph of what comes before what, and every byte of every access.
 *
 * A round skips each operation that the oracle objects to, so it is full of near misses. Half of
 * the rounds end with one that it does object to.
 */
#include <stdlib.h>

#include "checked.h"

#define STREAMS   4
#define EVENTS    4
#define BLOCKS    5
#define MAX_NODES 128
#define USED      192 /* bytes at the end of each block */
#define ROUNDS    150

/* A set of nodes. */
typedef unsigned __int128 nodes;

enum verdict {
    CLEAN,
    UNINITIALIZED,
    RACE,
};

struct block {
    uint8_t *base;
    uint8_t *used;
    npu_dtype dtype;
    int home;
    unsigned int recorded; /* a set of streams */
    bool written[USED];
};

struct view {
    struct block *block;
    npu_tensor tensor;
    size_t count;
    size_t offsets[64]; /* of its elements, in bytes from the block's used */
};

struct access {
    int node;
    bool writes;
    bool excused;
    const uint8_t *used;
    bool bytes[USED];
};

static struct world {
    uint64_t seed;
    npu_stream *streams[STREAMS];
    npu_event *events[EVENTS];
    struct block blocks[BLOCKS];
    /* What comes before each one's next step. */
    nodes before_stream[STREAMS], before_event[EVENTS], before_host;
    int node_count;
    struct access accesses[2 * MAX_NODES];
    size_t access_count;
} world;

static unsigned int below(unsigned int limit)
{
    return next_random(&world.seed) % limit;
}

static void renew(struct block *block)
{
    static const npu_dtype dtypes[] = {NPU_I8, NPU_I16, NPU_I32};
    size_t size = USED + 512 * below(2);

    /* The pool holds the block back until the recorded streams have got this far. */
    for (int s = 0; s < STREAMS; s++)
        for (struct access *access = world.accesses; access < world.accesses + world.access_count;
             access++)
            access->excused |= block->recorded >> s & 1 && access->used >= block->base &&
                               access->used <= block->used &&
                               world.before_stream[s] >> access->node & 1;
    OK(npu_pool_free(block->base));
    *block = (struct block){.dtype = dtypes[below(3)],
                            .home = below(4) ? block->home : (int)below(STREAMS)};
    block->base = new_block(world.streams[block->home], size);
    block->used = block->base + size - USED;
}

/* False if it leaves its block, or has an element twice. */
static bool try_view(struct block *block, const npu_tensor *like, struct view *view)
{
    int64_t element = (int64_t)npu_dtype_size(block->dtype), start = below(USED / element);
    bool taken[USED] = {0};

    *view = (struct view){.block = block, .tensor = *like, .count = npu_tensor_count(like)};
    view->tensor.data = block->used + start * element;
    view->tensor.dtype = block->dtype;
    for (int d = 0; d < like->ndim; d++)
        view->tensor.strides[d] = below(3) ? (int64_t)below(25) - 12 : 1;
    for (size_t i = 0; i < view->count; i++) {
        int64_t at = start, rest = (int64_t)i;

        for (int d = 0; d < like->ndim; rest /= like->shape[d++])
            at += rest % like->shape[d] * view->tensor.strides[d];
        if (at < 0 || at * element >= USED || taken[at])
            return false;
        taken[at] = true;
        view->offsets[i] = at * element;
    }
    return true;
}

static struct access access_of(const struct view *view, bool writes)
{
    struct access access = {world.node_count, writes, false, view->block->used, {0}};

    for (size_t i = 0; i < view->count; i++)
        memset(access.bytes + view->offsets[i], true, npu_dtype_size(view->tensor.dtype));
    return access;
}

static bool races(const struct access *access, nodes before)
{
    for (const struct access *old = world.accesses; old < world.accesses + world.access_count;
         old++) {
        if (before >> old->node & 1 || old->excused || !(old->writes || access->writes))
            continue;
        for (size_t i = 0; i < USED; i++) {
            size_t other = (uintptr_t)(access->used + i) - (uintptr_t)old->used;

            if (access->bytes[i] && other < USED && old->bytes[other])
                return true;
        }
    }
    return false;
}

/* Queues a fill, a copy or arithmetic, unless the oracle objects and no mistake is wanted. */
static enum verdict try_operator(bool wants_mistake)
{
    enum {
        FILLS,
        COPIES,
        COMPUTES
    } kind = below(3);
    int s = (int)below(STREAMS), first = (int)below(BLOCKS);
    npu_tensor like = {.ndim = 1 + (int)below(3),
                       .shape = {1 + below(4), 1 + below(3), 1 + below(2)}};
    nodes before = world.before_stream[s] | world.before_host;
    enum verdict verdict = CLEAN;
    struct view to, from;

    if (kind == FILLS && below(3) == 0)
        like = (npu_tensor){.ndim = 1, .shape = {16 + below(24)}};
    while (!try_view(&world.blocks[first], &like, &to))
        ;
    first = (first + 1 + (int)below(BLOCKS - 1)) % BLOCKS;
    while (!try_view(&world.blocks[first], &like, &from))
        ;

    const struct access write = access_of(&to, true), read = access_of(&from, false);

    for (size_t i = 0; kind == COMPUTES && i < from.count; i++)
        if (!from.block->written[from.offsets[i]])
            verdict = UNINITIALIZED;
    if (races(&write, before) || (kind != FILLS && races(&read, before)))
        verdict = RACE;
    if (verdict != CLEAN && !wants_mistake)
        return CLEAN;

    if (kind == FILLS)
        OK(npu_fill(world.streams[s], &to.tensor, npu_scalar_int(1)));
    else if (kind == COPIES)
        OK(npu_copy_tensor(world.streams[s], &to.tensor, &from.tensor));
    else
        NEGATE(world.streams[s], to.tensor, from.tensor);
    for (size_t i = 0; i < to.count; i++)
        to.block->written[to.offsets[i]] = kind != COPIES || from.block->written[from.offsets[i]];
    world.accesses[world.access_count++] = write;
    if (kind != FILLS)
        world.accesses[world.access_count++] = read;
    world.before_stream[s] = before | (nodes)1 << world.node_count++;
    return verdict;
}

static void order_something(bool host_may_wait)
{
    unsigned int choice = below(host_may_wait ? 20 : 18), s = below(STREAMS), e = below(EVENTS);
    struct block *block = &world.blocks[below(BLOCKS)];

    if (choice < 7) {
        OK(npu_event_record(world.events[e], world.streams[s]));
        world.before_event[e] = world.before_stream[s];
    } else if (choice < 14) {
        OK(npu_stream_wait_event(world.streams[s], world.events[e]));
        world.before_stream[s] |= world.before_event[e];
    } else if (choice < 16) {
        OK(npu_pool_record_stream(block->base, world.streams[s]));
        block->recorded |= ((int)s != block->home) << s;
    } else if (choice < 18) {
        renew(block);
    } else if (choice < 19) {
        OK(npu_stream_synchronize(world.streams[s]));
        world.before_host |= world.before_stream[s];
    } else {
        OK(npu_event_synchronize(world.events[e]));
        world.before_host |= world.before_event[e];
    }
}

static enum verdict verdict_of_checker(void)
{
    enum verdict verdict = CLEAN;

    for (size_t i = 0; i < npu_checker_count(); i++) {
        npu_finding finding = NPU_FINDING_INIT;

        OK(npu_checker_get_finding(i, &finding));
        if (strcmp(finding.kind, "race") == 0 || strcmp(finding.kind, "reuse") == 0)
            verdict = RACE;
        else if (strcmp(finding.kind, "uninitialized") != 0)
            ck_abort_msg("%s", finding.text);
        else if (verdict == CLEAN)
            verdict = UNINITIALIZED;
    }
    return verdict;
}

/* With a gate, some streams are held up until the end, and their work is checked late. */
static enum verdict play_round(uint64_t *gate)
{
    int mistakes_from = below(2) ? (int)below(MAX_NODES / 4) : MAX_NODES;
    enum verdict verdict = CLEAN;

    for (int s = 0; gate && s < STREAMS; s++)
        if (below(2))
            OK(npu_stream_wait_value(world.streams[s], gate, 8, NPU_UNTIL_EQUAL, *gate + 1));
    for (int step = 0; step < 250 && world.node_count < MAX_NODES && verdict == CLEAN; step++) {
        if (below(2))
            verdict = try_operator(world.node_count >= mistakes_from);
        else
            order_something(!gate);
    }
    if (gate)
        __atomic_fetch_add(gate, 1, __ATOMIC_RELEASE);
    /* One wait for all: a wait for one stream would come before the work that is still held up. */
    for (int s = 1; s < STREAMS; s++)
        follow(world.streams[0], world.streams[s]);
    OK(npu_stream_synchronize(world.streams[0]));
    return verdict;
}

TEST_LOOP(the_checker_agrees_with_the_oracle, 4)
{
    size_t verdicts[3] = {0};

    check_quietly();
    world.seed = 1 + _i;
    OK(npu_device_enable_peer(0, 1));
    OK(npu_device_enable_peer(1, 0));
    for (int s = 0; s < STREAMS; s++) {
        world.streams[s] = new_stream(s == 0);
        /* So that its segment never passes to another stream. */
        new_block(world.streams[s], 1);
    }
    for (int e = 0; e < EVENTS; e++)
        world.events[e] = new_event(0);

    uint64_t *gate = new_pinned_memory(sizeof(*gate));

    for (int round = 0; round < ROUNDS; round++) {
        for (int b = 0; b < BLOCKS; b++)
            renew(&world.blocks[b]);

        enum verdict expected = play_round(round % 3 ? NULL : gate), found = verdict_of_checker();
        npu_finding first = {sizeof(first), .text = ""};

        npu_checker_get_finding(0, &first);
        ck_assert_msg(found == expected,
                      "round %d: the oracle says %d, and the checker %d\n%.3000s", round, expected,
                      found, first.text);
        verdicts[expected]++;
        npu_checker_clear();
        memset(world.before_stream, 0, sizeof(world.before_stream));
        memset(world.before_event, 0, sizeof(world.before_event));
        world.before_host = world.node_count = world.access_count = 0;
    }
    for (int verdict = CLEAN; verdict <= RACE; verdict++)
        ck_assert_uint_ge(verdicts[verdict], ROUNDS / 20);
}

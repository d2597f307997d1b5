// SPDX-License-Identifier: MIT
/* Fenced mode has no collectives, so there each way of joining must be refused, with the reason. */
#include <hccl/hccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "conformance/ccl/job.h"

#define PART 5 /* elements */
#define ROOM (4 * 2 * PART)
#define GAP  (-1)
#define I32  HCCL_DATA_TYPE_INT32
#define SUM  HCCL_REDUCE_SUM

#define GIVES(wanted, text, call) expect_result(__LINE__, call, wanted, text)
#define GOOD(call)                GIVES(HCCL_SUCCESS, "", (HcclResult)(call))
#define BAD(text, call)           GIVES(HCCL_E_PARA, text, call)

static void expect_result(int line, HcclResult result, HcclResult wanted, const char *text)
{
    if (result != wanted || !strstr(aclGetRecentErrMsg(), text))
        rank_fail(__FILE__, line, "wanted %d \"%s\", got %d \"%s\"", wanted, text, result,
                  aclGetRecentErrMsg());
}

static bool has_joined(HcclResult result)
{
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;
    bool direct =
        !npu_device_get_properties(0, &properties) && properties.submit_mode == NPU_SUBMIT_DIRECT;

    GIVES(direct ? HCCL_SUCCESS : HCCL_E_NOT_SUPPORT, direct ? "" : "fenced", result);
    return direct;
}

/* NULL in fenced mode. */
static HcclComm join(const struct rank *rank)
{
    HcclRootInfo *info = (HcclRootInfo *)job_info();
    HcclComm comm = NULL;

    GOOD(aclrtSetDevice(rank->device));
    if (!rank->rank)
        GOOD(HcclGetRootInfo(info));
    job_meet(rank->count);
    if (!has_joined(HcclCommInitRootInfo(rank->count, info, rank->rank, &comm)))
        job_meet(rank->count);
    return comm;
}

static void run(int ranks, void (*body)(struct rank *rank))
{
    job_run(&(struct job){.ranks = ranks, .run = body, .unjoined = true});
}

static void expect_place(HcclComm comm, uint32_t rank, uint32_t size, const char *name)
{
    char its_name[COMM_NAME_MAX_LENGTH];
    uint32_t its_rank, its_size;

    GOOD(HcclGetRankId(comm, &its_rank));
    GOOD(HcclGetRankSize(comm, &its_size));
    GOOD(HcclGetCommName(comm, its_name));
    REQUIRE(its_rank == rank && its_size == size && !strcmp(its_name, name),
            "it is rank %u of %u in %s", its_rank, its_size, its_name);
}

static int32_t held_by(int rank, int index)
{
    return 100 * (rank + 1) + index;
}

static int32_t sum_of(int ranks, int index)
{
    return 100 * ranks * (ranks + 1) / 2 + ranks * index;
}

/* On the current device: what a rank holds, or gaps if it is -1. */
static int32_t *new_buffer(int rank)
{
    int32_t values[ROOM];
    void *buffer;

    for (int i = 0; i < ROOM; i++)
        values[i] = rank < 0 ? GAP : held_by(rank, i);
    GOOD(aclrtMalloc(&buffer, sizeof(values), ACL_MEM_MALLOC_HUGE_FIRST));
    GOOD(aclrtMemcpy(buffer, sizeof(values), values, sizeof(values), ACL_MEMCPY_HOST_TO_DEVICE));
    return buffer;
}

/* Each element i of the buffer must equal the expression. The buffer then holds gaps again. */
#define TAKE(buffer, stream, expression)                                                           \
    do {                                                                                           \
        int32_t got[ROOM];                                                                         \
                                                                                                   \
        GOOD(aclrtSynchronizeStream(stream));                                                      \
        GOOD(aclrtMemcpy(got, sizeof(got), buffer, sizeof(got), ACL_MEMCPY_DEVICE_TO_HOST));       \
        for (int i = 0; i < ROOM; i++)                                                             \
            REQUIRE(got[i] == (expression), "element %d is %d, not %d", i, got[i], expression);    \
        GOOD(aclrtMemset(buffer, sizeof(got), 0xff, sizeof(got)));                                 \
    } while (0)

static void equal_parts(const struct rank *rank, HcclComm comm)
{
    int32_t *in = new_buffer(rank->rank), *out = new_buffer(-1), *own = new_buffer(rank->rank);
    int me = rank->rank, ranks = rank->count, root = ranks - 1;
    aclrtStream stream = rank->stream;

    GOOD(HcclAllReduce(in, out, PART, I32, SUM, comm, stream));
    TAKE(out, stream, i < PART ? sum_of(ranks, i) : GAP);
    GOOD(HcclAllReduce(in, out, 1, I32, HCCL_REDUCE_MIN, comm, NULL));
    GOOD(HcclAllReduce(in, out + 1, 1, I32, HCCL_REDUCE_PROD, comm, NULL));
    TAKE(out, NULL, i == 0 ? 100 : i > 1 ? GAP : ranks == 2 ? 20000 : (int32_t)2400000000U);
    GOOD(HcclReduce(in, me == root ? out : NULL, PART, I32, HCCL_REDUCE_MAX, root, comm, stream));
    TAKE(out, stream, i < PART && me == root ? held_by(root, i) : GAP);
    GOOD(HcclBroadcast(own, PART, I32, root, comm, stream));
    TAKE(own, stream, held_by(i < PART ? root : me, i));
    GOOD(HcclScatter(me == root ? in : NULL, out, PART, I32, root, comm, stream));
    TAKE(out, stream, i < PART ? held_by(root, me * PART + i) : GAP);
    GOOD(HcclAllGather(in, out, PART, I32, comm, stream));
    TAKE(out, stream, i < ranks * PART ? held_by(i / PART, i % PART) : GAP);
    GOOD(HcclReduceScatter(in, out, PART, I32, SUM, comm, stream));
    TAKE(out, stream, i < PART ? sum_of(ranks, me * PART + i) : GAP);
    GOOD(HcclAlltoAll(in, PART, I32, out, PART, I32, comm, stream));
    TAKE(out, stream, i < ranks * PART ? held_by(i / PART, me * PART + i % PART) : GAP);
}

/* Rank r's part has r + 1 elements, and starts at r * PART. */
static void unequal_parts(const struct rank *rank, HcclComm comm)
{
    const uint64_t counts[] = {1, 2, 3, 4}, offsets[] = {0, PART, 2UL * PART, 3UL * PART};
    int32_t *in = new_buffer(rank->rank), *out = new_buffer(-1);
    int me = rank->rank, ranks = rank->count;
    const uint64_t mine[] = {counts[me], counts[me], counts[me], counts[me]};
    aclrtStream stream = rank->stream;

    GOOD(HcclAllGatherV(in, counts[me], out, counts, offsets, I32, comm, stream));
    TAKE(out, stream, i < ranks * PART && i % PART <= i / PART ? held_by(i / PART, i % PART) : GAP);
    GOOD(HcclReduceScatterV(in, counts, offsets, out, counts[me], I32, SUM, comm, stream));
    TAKE(out, stream, i <= me ? sum_of(ranks, me * PART + i) : GAP);
    GOOD(HcclAlltoAllV(in, counts, offsets, I32, out, mine, offsets, I32, comm, stream));
    TAKE(out, stream,
         i < ranks * PART && i % PART <= me ? held_by(i / PART, me * PART + i % PART) : GAP);
}

static void messages(const struct rank *rank, HcclComm comm)
{
    int32_t *in = new_buffer(rank->rank), *out = new_buffer(-1);
    int me = rank->rank, before = (me + rank->count - 1) % rank->count;
    const HcclSendRecvItem ring[] = {{HCCL_RECV, out, PART, I32, before},
                                     {HCCL_SEND, in, PART, I32, (me + 1) % rank->count}};

    GOOD(me % 2 ? HcclRecv(out, PART, I32, me - 1, comm, rank->stream)
                : HcclSend(in, PART, I32, me + 1, comm, rank->stream));
    TAKE(out, rank->stream, i < PART && me % 2 ? held_by(me - 1, i) : GAP);
    GOOD(HcclBatchSendRecv(ring, 2, comm, rank->stream));
    TAKE(out, rank->stream, i < PART ? held_by(before, i) : GAP);
}

static void barrier(const struct rank *rank, HcclComm comm)
{
    if (!rank->rank) {
        usleep(30000);
        *job_word() = 1;
    }
    GOOD(HcclBarrier(comm, rank->stream));
    GOOD(aclrtSynchronizeStream(rank->stream));
    REQUIRE(*job_word() == 1, "it passed the barrier before rank 0 came");
}

static void every_call(struct rank *rank)
{
    HcclComm comm = join(rank);

    if (!comm)
        return;
    expect_place(comm, rank->rank, rank->count, "hccl");
    equal_parts(rank, comm);
    unequal_parts(rank, comm);
    messages(rank, comm);
    barrier(rank, comm);
    GOOD(HcclCommDestroy(comm));
}

TEST_LOOP(every_call_on_two_and_four_ranks, 2)
{
    run(2 << _i, every_call);
}

/* The results show each type's size, its signedness, and where its exponent lies. */
static void every_type(struct rank *rank)
{
    static const struct {
        size_t size;
        HcclReduceOp op;
        uint64_t given[2], result;
    } cases[HCCL_DATA_TYPE_RESERVED] = {
        [HCCL_DATA_TYPE_INT8] = {1, HCCL_REDUCE_MAX, {1, 0xff}, 1},
        [HCCL_DATA_TYPE_UINT8] = {1, HCCL_REDUCE_MAX, {1, 0x81}, 0x81},
        [HCCL_DATA_TYPE_INT16] = {2, HCCL_REDUCE_MAX, {1, 0xffff}, 1},
        [HCCL_DATA_TYPE_UINT16] = {2, HCCL_REDUCE_MAX, {1, 0x8001}, 0x8001},
        [HCCL_DATA_TYPE_INT32] = {4, HCCL_REDUCE_MAX, {1, UINT32_MAX}, 1},
        [HCCL_DATA_TYPE_UINT32] = {4, HCCL_REDUCE_MAX, {1, 1U << 31}, 1U << 31},
        [HCCL_DATA_TYPE_INT64] = {8, HCCL_REDUCE_MAX, {1, UINT64_MAX}, 1},
        [HCCL_DATA_TYPE_UINT64] = {8, HCCL_REDUCE_MAX, {1, 1ULL << 63}, 1ULL << 63},
        [HCCL_DATA_TYPE_FP8E4M3] = {1, SUM, {0x38, 0x38}, 0x40},
        [HCCL_DATA_TYPE_FP8E5M2] = {1, SUM, {0x3c, 0x3c}, 0x40},
        [HCCL_DATA_TYPE_FP16] = {2, SUM, {0x3c00, 0x3c00}, 0x4000},
        [HCCL_DATA_TYPE_BFP16] = {2, SUM, {0x3f80, 0x3f80}, 0x4000},
        [HCCL_DATA_TYPE_FP32] = {4, SUM, {0x3f800000, 0x3f800000}, 1U << 30},
        [HCCL_DATA_TYPE_FP64] = {8, SUM, {0x3ffULL << 52, 0x3ffULL << 52}, 1ULL << 62},
    };
    HcclComm comm = join(rank);
    uint64_t *words;

    if (!comm)
        return;
    GOOD(aclrtMallocHost((void **)&words, 2 * sizeof(*words)));
    for (int type = 0; type < HCCL_DATA_TYPE_RESERVED; type++) {
        uint64_t untouched = cases[type].size < 8 ? UINT64_MAX << 8 * cases[type].size : 0;

        words[0] = cases[type].given[rank->rank];
        words[1] = UINT64_MAX;
        GOOD(HcclAllReduce(&words[0], &words[1], 1, type, cases[type].op, comm, NULL));
        GOOD(aclrtSynchronizeStream(NULL));
        REQUIRE(words[1] == (cases[type].result | untouched), "type %d gives %#lx", type, words[1]);
    }
    GOOD(HcclCommDestroy(comm));
}

TEST(every_type_is_the_one_that_it_names)
{
    run(2, every_type);
}

static void join_by_table(struct rank *rank)
{
    int fd = memfd_create("table", 0);
    HcclCommConfig config;
    HcclComm comm;
    char path[32];

    dprintf(fd, "{\"server_list\": [{\"device\": [{\"device_id\": 1, \"rank_id\": 0},"
                "{\"device_id\": 0, \"rank_id\": 1}]}]}");
    sprintf(path, "/proc/self/fd/%d", fd);
    HcclCommConfigInit(&config);
    strcpy(config.hcclCommName, "table");
    GOOD(aclrtSetDevice(!rank->rank));
    BAD("/missing", HcclCommInitClusterInfo("/missing", rank->rank, &comm));
    if (!has_joined(HcclCommInitClusterInfoConfig(path, rank->rank, &config, &comm)))
        return job_meet(rank->count);

    int32_t *buffer = new_buffer(rank->rank);

    expect_place(comm, rank->rank, 2, "table");
    GOOD(HcclAllReduce(buffer, buffer, ROOM, I32, SUM, comm, NULL));
    TAKE(buffer, NULL, sum_of(2, i));
    GOOD(HcclCommDestroy(comm));
}

TEST(a_rank_table_gives_each_rank_its_device)
{
    char secret[32];

    sprintf(secret, "hccl-%016d", getpid());
    setenv("NPU_CCL_SECRET", secret, 1);
    run(2, join_by_table);
}

TEST_LOOP(one_thread_drives_all_devices, 2)
{
    const int32_t devices[] = {1, 0, 1, 0};
    int ranks = 2 << _i;
    aclrtStream streams[4];
    int32_t *buffers[4];
    HcclComm comms[4];

    if (!has_joined(HcclCommInitAll(ranks, devices, comms)))
        return;
    for (int rank = 0; rank < ranks; rank++) {
        GOOD(aclrtSetDevice(devices[rank]));
        GOOD(aclrtCreateStream(&streams[rank]));
        buffers[rank] = new_buffer(rank);
    }
    for (int rank = 0; rank < ranks; rank++)
        GOOD(HcclAllReduce(buffers[rank], buffers[rank], ROOM, I32, SUM, comms[rank],
                           streams[rank]));
    for (int rank = 0; rank < ranks; rank++) {
        expect_place(comms[rank], rank, ranks, "hccl");
        TAKE(buffers[rank], streams[rank], sum_of(ranks, i));
    }
    for (int rank = 0; rank < ranks; rank++)
        GOOD(HcclCommDestroy(comms[rank]));
}

/* The lists overlap, and no rank makes a call for one that it is not in. */
static void join_subsets(struct rank *rank)
{
    static const uint32_t lists[][2] = {{3, 1}, {0, 1}, {2, 3}, {3, 0}};
    HcclComm comm = join(rank), subset;
    HcclCommConfig config;

    if (!comm)
        return;
    HcclCommConfigInit(&config);

    int32_t *in = new_buffer(rank->rank), *out = new_buffer(-1);

    for (size_t n = 0; n < ARRAY_SIZE(lists); n++) {
        uint32_t place = lists[n][1] == (uint32_t)rank->rank;

        if (lists[n][place] != (uint32_t)rank->rank)
            continue;
        GOOD(HcclCreateSubCommConfig(&comm, 2, lists[n], 7, place, &config, &subset));
        expect_place(subset, place, 2, "hccl-7");
        GOOD(HcclAllGather(in, out, 1, I32, subset, rank->stream));
        TAKE(out, rank->stream, i < 2 ? held_by((int)lists[n][i], 0) : GAP);
        GOOD(HcclCommDestroy(subset));
    }

    const uint32_t pair[] = {rank->rank, rank->rank ^ 1};

    BAD("different lists", HcclCreateSubCommConfig(&comm, 2, pair, 0, 0, &config, &subset));
    BAD("subCommRankId is 1", HcclCreateSubCommConfig(&comm, 2, pair, 0, 1, &config, &subset));
    BAD("rankIds[1] is 4",
        HcclCreateSubCommConfig(&comm, 2, (uint32_t[]){0, 4}, 0, 0, &config, &subset));
    GOOD(HcclCreateSubCommConfig(&comm, 1, pair + 1, 0, 0, &config, &subset));
    REQUIRE(!subset, "a rank that is not listed got a communicator");
    barrier(rank, comm);
    GOOD(HcclCommDestroy(comm));
}

TEST(only_its_own_ranks_make_a_sub_communicator)
{
    run(4, join_subsets);
}

static void disagree(struct rank *rank)
{
    HcclComm comm = join(rank);
    HcclResult error;

    if (!comm)
        return;

    int32_t *buffer = new_buffer(0);

    GOOD(HcclGetCommAsyncError(comm, &error));
    GOOD(error);
    job_meet(rank->count);
    GOOD(HcclAllReduce(buffer, buffer, 1 + rank->rank, I32, SUM, comm, rank->stream));
    REQUIRE(aclrtSynchronizeStream(rank->stream), "the stream reports nothing");
    GOOD(HcclGetCommAsyncError(comm, &error));
    BAD("count=2", error);
    BAD("count=2", HcclBarrier(comm, rank->stream));
    GOOD(HcclCommDestroy(comm));
}

TEST(ranks_that_disagree_all_hear_of_it)
{
    run(2, disagree);
}

TEST(bad_arguments_for_joining_are_named)
{
    HcclCommConfig config = {0};
    HcclRootInfo info = {0};
    HcclComm comm;

    GIVES(HCCL_E_PTR, "rootInfo is NULL", HcclGetRootInfo(NULL));
    GIVES(HCCL_E_PTR, "comm is NULL", HcclCommInitRootInfo(2, &info, 0, NULL));
    GIVES(HCCL_E_PTR, "config is NULL", HcclCommInitRootInfoConfig(2, &info, 0, NULL, &comm));
    GIVES(HCCL_E_PTR, "clusterInfo is NULL", HcclCommInitClusterInfo(NULL, 0, &comm));
    GIVES(HCCL_E_PTR, "devices is NULL", HcclCommInitAll(1, NULL, &comm));
    GIVES(HCCL_E_UNAVAIL, "aclrtSetDevice", HcclCommInitRootInfo(2, &info, 0, &comm));
    GIVES(HCCL_E_UNAVAIL, "99", HcclCommInitAll(1, (int32_t[]){99}, &comm));
    BAD("nRanks is 0", HcclCommInitRootInfo(0, &info, 0, &comm));
    BAD("rank is 2", HcclCommInitRootInfo(2, &info, 2, &comm));
    BAD("ndev is 17", HcclCommInitAll(17, (int32_t[17]){0}, &comm));
    BAD("HcclCommConfigInit", HcclCommInitRootInfoConfig(2, &info, 0, &config, &comm));
    HcclCommConfigInit(&config);
    memset(config.hcclCommName, 'x', sizeof(config.hcclCommName));
    BAD("hcclCommName", HcclCommInitRootInfoConfig(2, &info, 0, &config, &comm));
    GOOD(aclrtSetDevice(0));
    BAD("info", HcclCommInitRootInfo(2, &info, 0, &comm));
    ck_assert_str_eq(HcclGetErrorString(HCCL_E_TIMEOUT), "a rank is late");
    ck_assert_str_eq(HcclGetErrorString(-1), "an unknown error");
}

TEST(bad_arguments_for_calls_are_named_and_leave_the_communicator_usable)
{
    const uint64_t one = 1, far = ROOM;
    int32_t ordinary;
    HcclComm comm;

    if (!has_joined(HcclCommInitAll(1, (int32_t[]){0}, &comm)))
        return;
    GIVES(HCCL_E_UNAVAIL, "aclrtSetDevice", HcclBarrier(comm, NULL));
    GOOD(aclrtSetDevice(0));

    int32_t *in = new_buffer(0), *out = new_buffer(-1);
    const HcclSendRecvItem items[] = {{HCCL_SEND, in, 1, I32, 0}, {HCCL_RECV, out, 1, I32, 5}};

    GIVES(HCCL_E_PTR, "HcclBarrier: comm is NULL", HcclBarrier(NULL, NULL));
    GIVES(HCCL_E_PTR, "sendBuf is NULL", HcclAllReduce(NULL, out, 1, I32, SUM, comm, NULL));
    GIVES(HCCL_E_PTR, "recvDispls is NULL",
          HcclAllGatherV(in, 1, out, &one, NULL, I32, comm, NULL));
    GIVES(HCCL_E_PTR, "rankSize is NULL", HcclGetRankSize(comm, NULL));
    BAD("dataType is 99", HcclAllReduce(in, out, 1, 99, SUM, comm, NULL));
    BAD("op is 4", HcclAllReduce(in, out, 1, I32, HCCL_REDUCE_RESERVED, comm, NULL));
    BAD("recvBuf has room for 156", HcclAllGather(in, out + 1, ROOM, I32, comm, NULL));
    BAD("recvBuf has room", HcclAllGatherV(in, 1, out, &one, &far, I32, comm, NULL));
    BAD("sendCount is 2", HcclAllGatherV(in, 2, out, &one, &one, I32, comm, NULL));
    BAD("recvCount is 18446744073709551615", HcclScatter(in, out, -1, I32, 0, comm, NULL));
    BAD("is not device or pinned", HcclBroadcast(&ordinary, 1, I32, 0, comm, NULL));
    BAD("is not aligned", HcclBroadcast((char *)in + 1, 1, I32, 0, comm, NULL));
    BAD("root is 1", HcclReduce(in, out, 1, I32, SUM, 1, comm, NULL));
    BAD("overlap", HcclAllReduce(in, in + 1, 2, I32, SUM, comm, NULL));
    BAD("recvType", HcclAlltoAll(in, 1, I32, out, 1, HCCL_DATA_TYPE_FP32, comm, NULL));
    BAD("recvCount is 2", HcclAlltoAll(in, 1, I32, out, 2, I32, comm, NULL));
    BAD("destRank is this rank", HcclSend(in, 1, I32, 0, comm, NULL));
    BAD("srcRank is 1", HcclRecv(out, 1, I32, 1, comm, NULL));
    BAD("sendRecvInfo[1]: remoteRank is 5", HcclBatchSendRecv(items, 2, comm, NULL));
    GOOD(aclrtSetDevice(1));
    BAD("stream is on device 1", HcclBarrier(comm, NULL));
    GOOD(aclrtSetDevice(0));

    GOOD(HcclAllReduce(in, out, 1, I32, SUM, comm, NULL));
    TAKE(out, NULL, i ? GAP : held_by(0, 0));
    GOOD(HcclCommDestroy(comm));
    BAD("comm is not valid, or has been destroyed", HcclCommDestroy(comm));
    BAD("comm is not valid, or has been destroyed", HcclBarrier(comm, NULL));
}

// SPDX-License-Identifier: MIT
/*
 * Collectives and messages. libnpu checks its arguments too, but under its own names for them, and
 * a buffer only against its segment.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm.h"

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "arrays of counts are passed on as they are");
_Static_assert((int)HCCL_REDUCE_SUM == (int)NPU_CCL_SUM &&
                   (int)HCCL_REDUCE_PROD == (int)NPU_CCL_PROD &&
                   (int)HCCL_REDUCE_MIN == (int)NPU_CCL_MIN &&
                   (int)HCCL_REDUCE_MAX == (int)NPU_CCL_MAX,
               "operations keep their numbers");

struct call {
    const char *name;
    npu_stream *stream;
    npu_ccl_comm *ccl;
    uint32_t rank, size;
    npu_dtype dtype;
};

static HcclResult begin(const char *name, HcclComm comm, aclrtStream stream, struct call *out_call)
{
    struct hccl_comm *found;

    HCCL_TRY(hccl_find(name, comm, &found));
    *out_call = (struct call){name, NULL, found->ccl, found->rank, found->size, NPU_U8};
    return npu_acl_stream(name, stream, &out_call->stream) ? HCCL_E_UNAVAIL : HCCL_SUCCESS;
}

static HcclResult take_type(struct call *call, const char *argument, HcclDataType type)
{
    static const npu_dtype dtypes[HCCL_DATA_TYPE_RESERVED] = {
        [HCCL_DATA_TYPE_INT8] = NPU_I8,        [HCCL_DATA_TYPE_UINT8] = NPU_U8,
        [HCCL_DATA_TYPE_INT16] = NPU_I16,      [HCCL_DATA_TYPE_UINT16] = NPU_U16,
        [HCCL_DATA_TYPE_INT32] = NPU_I32,      [HCCL_DATA_TYPE_UINT32] = NPU_U32,
        [HCCL_DATA_TYPE_INT64] = NPU_I64,      [HCCL_DATA_TYPE_UINT64] = NPU_U64,
        [HCCL_DATA_TYPE_FP8E4M3] = NPU_F8E4M3, [HCCL_DATA_TYPE_FP8E5M2] = NPU_F8E5M2,
        [HCCL_DATA_TYPE_FP16] = NPU_F16,       [HCCL_DATA_TYPE_BFP16] = NPU_BF16,
        [HCCL_DATA_TYPE_FP32] = NPU_F32,       [HCCL_DATA_TYPE_FP64] = NPU_F64,
    };

    HCCL_REQUIRE(call->name, (unsigned int)type < COUNT_OF(dtypes), "%s is %d, which is no type",
                 argument, type);
    call->dtype = dtypes[type];
    return HCCL_SUCCESS;
}

static HcclResult check_op(const struct call *call, HcclReduceOp op)
{
    HCCL_REQUIRE(call->name, (unsigned int)op < HCCL_REDUCE_RESERVED,
                 "op is %d, which is no operation", op);
    return HCCL_SUCCESS;
}

static HcclResult check_rank(const struct call *call, const char *argument, uint32_t rank)
{
    HCCL_REQUIRE(call->name, rank < call->size, "%s is %u, not 0 to %u", argument, rank,
                 call->size - 1);
    return HCCL_SUCCESS;
}

static HcclResult check_count(const struct call *call, const char *argument, uint64_t count)
{
    HCCL_REQUIRE(call->name, count <= NPU_CCL_MAX_COUNT, "%s is %" PRIu64 ", above 2^40 - 1",
                 argument, count);
    return HCCL_SUCCESS;
}

/* count is far below 2^61. */
static HcclResult check_buffer(const struct call *call, const char *argument, const void *buffer,
                               uint64_t count)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;
    uint64_t size = count * npu_dtype_size(call->dtype);

    if (!count)
        return HCCL_SUCCESS;
    if (!buffer)
        return hccl_fail(HCCL_E_PTR, call->name, "%s is NULL", argument);
    HCCL_TRY(hccl_status(call->name, npu_memory_query(buffer, &info)));
    HCCL_REQUIRE(call->name, info.kind != NPU_MEMORY_UNKNOWN,
                 "%s (%p) is not device or pinned memory, or has been freed", argument, buffer);
    HCCL_REQUIRE(call->name, (uintptr_t)buffer % npu_dtype_size(call->dtype) == 0,
                 "%s (%p) is not aligned to its type", argument, buffer);

    size_t room = info.size - ((uintptr_t)buffer - (uintptr_t)info.base);

    HCCL_REQUIRE(call->name, size <= room, "%s has room for %zu bytes, but the call needs %" PRIu64,
                 argument, room, size);
    return HCCL_SUCCESS;
}

/* A buffer with unequal parts. names are its own and those of its two arrays. */
static HcclResult check_parts(const struct call *call, const char *const names[3],
                              const void *buffer, const uint64_t *counts, const uint64_t *offsets)
{
    uint64_t end = 0;

    if (!counts || !offsets)
        return hccl_fail(HCCL_E_PTR, call->name, "%s is NULL", names[counts ? 2 : 1]);
    for (uint32_t rank = 0; rank < call->size; rank++) {
        if (!counts[rank])
            continue;
        HCCL_REQUIRE(call->name,
                     counts[rank] <= NPU_CCL_MAX_COUNT && offsets[rank] <= NPU_CCL_MAX_COUNT,
                     "%s[%u] or %s[%u] is above 2^40 - 1", names[1], rank, names[2], rank);
        if (offsets[rank] + counts[rank] > end)
            end = offsets[rank] + counts[rank];
    }
    return check_buffer(call, names[0], buffer, end);
}

static HcclResult check_own_part(const struct call *call, const char *argument, uint64_t count,
                                 const char *array, const uint64_t *counts)
{
    HCCL_REQUIRE(call->name, count == counts[call->rank],
                 "%s is %" PRIu64 ", but %s[%u] is %" PRIu64, argument, count, array, call->rank,
                 counts[call->rank]);
    return HCCL_SUCCESS;
}

/* These take the names of a public function and of its arguments from the source. */
#define BEGIN(type)                                                                                \
    struct call call;                                                                              \
    HCCL_TRY(begin(__func__, comm, stream, &call));                                                \
    HCCL_TRY(take_type(&call, #type, type))
#define CHECK_RANK(rank) HCCL_TRY(check_rank(&call, #rank, rank))
#define CHECK_BUFFER(buffer, count, parts)                                                         \
    HCCL_TRY(check_count(&call, #count, count));                                                   \
    HCCL_TRY(check_buffer(&call, #buffer, buffer, (count) * (parts)))
#define CHECK_PARTS(buffer, counts, offsets)                                                       \
    HCCL_TRY(                                                                                      \
        check_parts(&call, (const char *[]){#buffer, #counts, #offsets}, buffer, counts, offsets))
#define QUEUE(function, ...) hccl_status(__func__, function(call.stream, call.ccl, __VA_ARGS__))

HcclResult HcclAllReduce(const void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    HCCL_TRY(check_op(&call, op));
    CHECK_BUFFER(sendBuf, count, 1);
    CHECK_BUFFER(recvBuf, count, 1);
    return QUEUE(npu_ccl_all_reduce, sendBuf, recvBuf, count, call.dtype, (npu_ccl_op)op);
}

HcclResult HcclReduce(const void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                      HcclReduceOp op, uint32_t root, HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    HCCL_TRY(check_op(&call, op));
    CHECK_RANK(root);
    CHECK_BUFFER(sendBuf, count, 1);
    CHECK_BUFFER(recvBuf, count, call.rank == root);
    return QUEUE(npu_ccl_reduce, sendBuf, recvBuf, count, call.dtype, (npu_ccl_op)op, (int)root);
}

HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType, uint32_t root,
                         HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_RANK(root);
    CHECK_BUFFER(buf, count, 1);
    return QUEUE(npu_ccl_broadcast, buf, buf, count, call.dtype, (int)root);
}

HcclResult HcclScatter(const void *sendBuf, void *recvBuf, uint64_t recvCount,
                       HcclDataType dataType, uint32_t root, HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_RANK(root);
    CHECK_BUFFER(sendBuf, recvCount, call.rank == root ? call.size : 0);
    CHECK_BUFFER(recvBuf, recvCount, 1);
    return QUEUE(npu_ccl_scatter, sendBuf, recvBuf, recvCount, call.dtype, (int)root);
}

HcclResult HcclAllGather(const void *sendBuf, void *recvBuf, uint64_t sendCount,
                         HcclDataType dataType, HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_BUFFER(sendBuf, sendCount, 1);
    CHECK_BUFFER(recvBuf, sendCount, call.size);
    return QUEUE(npu_ccl_all_gather, sendBuf, recvBuf, sendCount, call.dtype);
}

HcclResult HcclAllGatherV(const void *sendBuf, uint64_t sendCount, void *recvBuf,
                          const void *recvCounts, const void *recvDispls, HcclDataType dataType,
                          HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_BUFFER(sendBuf, sendCount, 1);
    CHECK_PARTS(recvBuf, recvCounts, recvDispls);
    HCCL_TRY(check_own_part(&call, "sendCount", sendCount, "recvCounts", recvCounts));
    return QUEUE(npu_ccl_all_gather_v, sendBuf, recvBuf, recvCounts, recvDispls, call.dtype);
}

HcclResult HcclReduceScatter(const void *sendBuf, void *recvBuf, uint64_t recvCount,
                             HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream)
{
    BEGIN(dataType);
    HCCL_TRY(check_op(&call, op));
    CHECK_BUFFER(sendBuf, recvCount, call.size);
    CHECK_BUFFER(recvBuf, recvCount, 1);
    return QUEUE(npu_ccl_reduce_scatter, sendBuf, recvBuf, recvCount, call.dtype, (npu_ccl_op)op);
}

HcclResult HcclReduceScatterV(const void *sendBuf, const void *sendCounts, const void *sendDispls,
                              void *recvBuf, uint64_t recvCount, HcclDataType dataType,
                              HcclReduceOp op, HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    HCCL_TRY(check_op(&call, op));
    CHECK_PARTS(sendBuf, sendCounts, sendDispls);
    CHECK_BUFFER(recvBuf, recvCount, 1);
    HCCL_TRY(check_own_part(&call, "recvCount", recvCount, "sendCounts", sendCounts));
    return QUEUE(npu_ccl_reduce_scatter_v, sendBuf, recvBuf, sendCounts, sendDispls, call.dtype,
                 (npu_ccl_op)op);
}

HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount, HcclDataType sendType,
                        const void *recvBuf, uint64_t recvCount, HcclDataType recvType,
                        HcclComm comm, aclrtStream stream)
{
    BEGIN(sendType);
    HCCL_REQUIRE(__func__, recvType == sendType, "recvType differs from sendType");
    HCCL_REQUIRE(__func__, recvCount == sendCount,
                 "recvCount is %" PRIu64 ", but sendCount is %" PRIu64, recvCount, sendCount);
    CHECK_BUFFER(sendBuf, sendCount, call.size);
    CHECK_BUFFER(recvBuf, recvCount, call.size);
    return QUEUE(npu_ccl_all_to_all, sendBuf, (void *)recvBuf, sendCount, call.dtype);
}

HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts, const void *sdispls,
                         HcclDataType sendType, const void *recvBuf, const void *recvCounts,
                         const void *rdispls, HcclDataType recvType, HcclComm comm,
                         aclrtStream stream)
{
    BEGIN(sendType);
    HCCL_REQUIRE(__func__, recvType == sendType, "recvType differs from sendType");
    CHECK_PARTS(sendBuf, sendCounts, sdispls);
    CHECK_PARTS(recvBuf, recvCounts, rdispls);
    return QUEUE(npu_ccl_all_to_all_v, sendBuf, sendCounts, sdispls, (void *)recvBuf, recvCounts,
                 rdispls, call.dtype);
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream)
{
    struct call call;

    HCCL_TRY(begin(__func__, comm, stream, &call));
    return hccl_status(__func__, npu_ccl_barrier(call.stream, call.ccl));
}

HcclResult HcclSend(const void *sendBuf, uint64_t count, HcclDataType dataType, uint32_t destRank,
                    HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_RANK(destRank);
    HCCL_REQUIRE(__func__, destRank != call.rank, "destRank is this rank; use HcclBatchSendRecv");
    CHECK_BUFFER(sendBuf, count, 1);
    return QUEUE(npu_ccl_send, sendBuf, count, call.dtype, (int)destRank);
}

HcclResult HcclRecv(void *recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank,
                    HcclComm comm, aclrtStream stream)
{
    BEGIN(dataType);
    CHECK_RANK(srcRank);
    HCCL_REQUIRE(__func__, srcRank != call.rank, "srcRank is this rank; use HcclBatchSendRecv");
    CHECK_BUFFER(recvBuf, count, 1);
    return QUEUE(npu_ccl_receive, recvBuf, count, call.dtype, (int)srcRank);
}

static HcclResult take_item(struct call call, const HcclSendRecvItem *item, uint32_t index,
                            npu_ccl_transfer *out_transfer)
{
    char name[64];

    snprintf(name, sizeof(name), "%s: sendRecvInfo[%u]", call.name, index);
    call.name = name;
    HCCL_REQUIRE(name, (unsigned int)item->sendRecvType < HCCL_SEND_RECV_RESERVED,
                 "sendRecvType is %d, not HCCL_SEND or HCCL_RECV", item->sendRecvType);
    HCCL_TRY(take_type(&call, "dataType", item->dataType));
    HCCL_TRY(check_rank(&call, "remoteRank", item->remoteRank));
    HCCL_TRY(check_count(&call, "count", item->count));
    HCCL_TRY(check_buffer(&call, "buf", item->buf, item->count));
    *out_transfer = (npu_ccl_transfer){item->buf, item->count, call.dtype, (int)item->remoteRank,
                                       item->sendRecvType == HCCL_SEND};
    return HCCL_SUCCESS;
}

HcclResult HcclBatchSendRecv(const HcclSendRecvItem *sendRecvInfo, uint32_t itemNum, HcclComm comm,
                             aclrtStream stream)
{
    HcclResult result = HCCL_SUCCESS;
    struct call call;

    HCCL_TRY(begin(__func__, comm, stream, &call));
    if (!itemNum)
        return HCCL_SUCCESS;
    HCCL_REQUIRE_POINTER(__func__, sendRecvInfo);

    npu_ccl_transfer *transfers = calloc(itemNum, sizeof(*transfers));

    if (!transfers)
        return hccl_fail(HCCL_E_MEMORY, __func__, "no memory for an itemNum of %u", itemNum);
    for (uint32_t i = 0; i < itemNum && !result; i++)
        result = take_item(call, &sendRecvInfo[i], i, &transfers[i]);
    if (!result)
        result = QUEUE(npu_ccl_batch, transfers, itemNum);
    free(transfers);
    return result;
}

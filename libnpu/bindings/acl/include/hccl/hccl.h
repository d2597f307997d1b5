/* SPDX-License-Identifier: MIT */
/*
 * HCCL's interface over libnpu's collectives, whose header, npu/ccl.h, has the rules of order,
 * overlap and failure. This library is independent of Huawei, and compatible in source only.
 *
 * Every function is thread-safe, but none may run on a communicator that is being destroyed. It
 * keeps no pointer, except to the buffers of queued calls. A failure leaves a message in
 * aclGetRecentErrMsg(). A call that is refused for an argument queues nothing, and leaves the
 * communicator usable.
 */
#ifndef HCCL_HCCL_H
#define HCCL_HCCL_H

#include <acl/acl.h>
#include <hccl/hccl_types.h>

/* What a code means, as a static string. */
ACL_API const char *HcclGetErrorString(HcclResult code);

/*
 * Communicators. The caller owns each one that it gets, and ends it with HcclCommDestroy(). Making
 * one blocks until its other ranks have made the same call, or for HCCL_CONNECT_TIMEOUT.
 */

/* Sets the defaults. It does nothing for NULL. */
ACL_API void HcclCommConfigInit(HcclCommConfig *config);
ACL_API uint32_t HcclGetCommConfigCapability(void);

/*
 * Starts a thread at which the ranks of one communicator meet. This process must live until they
 * have. For several hosts, set NPU_CCL_ADDRESS.
 */
ACL_API HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo);

/* Joins the ranks that have the same rootInfo, on the thread's current device. */
ACL_API HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo,
                                        uint32_t rank, HcclComm *comm);
ACL_API HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo *rootInfo,
                                              uint32_t rank, const HcclCommConfig *config,
                                              HcclComm *comm);

/* clusterInfo is the path of a rank table, which gives the rank's device. */
ACL_API HcclResult HcclCommInitClusterInfo(const char *clusterInfo, uint32_t rank, HcclComm *comm);
ACL_API HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo, uint32_t rank,
                                                 const HcclCommConfig *config, HcclComm *comm);

/* Makes all ndev ranks in this process. Rank i is on devices[i], and goes to comms[i]. */
ACL_API HcclResult HcclCommInitAll(uint32_t ndev, const int32_t *devices, HcclComm *comms);

/*
 * Makes a communicator of the ranks of *comm that rankIds lists, in that order. Only they need to
 * call it, and subCommRankId is the caller's place in the list. subCommId names the communicator
 * unless the config does. A rank of *comm that is not listed gets NULL, at once.
 */
ACL_API HcclResult HcclCreateSubCommConfig(const HcclComm *comm, uint32_t rankNum,
                                           const uint32_t *rankIds, uint64_t subCommId,
                                           uint32_t subCommRankId, const HcclCommConfig *config,
                                           HcclComm *subComm);

/*
 * Blocks until this rank's queued calls have ended, then frees the communicator. It gives a failure
 * of those calls that no function of this header has reported yet.
 */
ACL_API HcclResult HcclCommDestroy(HcclComm comm);

/* These do not block, and work after a failure too. commName has room for COMM_NAME_MAX_LENGTH. */
ACL_API HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);
ACL_API HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize);
ACL_API HcclResult HcclGetCommName(HcclComm comm, char *commName);

/* Stores HCCL_SUCCESS, or the communicator's first failure, whose cause becomes the message. */
ACL_API HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError);

/*
 * Collectives. Every rank makes the same calls in the same order. Each queues work on a stream of
 * the communicator's device, or with NULL on the thread's default one, and blocks only while that
 * is full. Buffers must be valid until the stream has passed the call. One that a rank does not use
 * may be NULL there. Counts and displacements are in elements, and an array of them has a uint64_t
 * for each rank.
 */

/* Combines all ranks' sendBuf, into the recvBuf of every rank or of root. */
ACL_API HcclResult HcclAllReduce(const void *sendBuf, void *recvBuf, uint64_t count,
                                 HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                 aclrtStream stream);
ACL_API HcclResult HcclReduce(const void *sendBuf, void *recvBuf, uint64_t count,
                              HcclDataType dataType, HcclReduceOp op, uint32_t root, HcclComm comm,
                              aclrtStream stream);

/* Copies root's buf into every other rank's. */
ACL_API HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType, uint32_t root,
                                 HcclComm comm, aclrtStream stream);

/* root's sendBuf has a part of recvCount elements for each rank. */
ACL_API HcclResult HcclScatter(const void *sendBuf, void *recvBuf, uint64_t recvCount,
                               HcclDataType dataType, uint32_t root, HcclComm comm,
                               aclrtStream stream);

/* recvBuf gets each rank's sendBuf, as equal parts in rank order or as the arrays say. */
ACL_API HcclResult HcclAllGather(const void *sendBuf, void *recvBuf, uint64_t sendCount,
                                 HcclDataType dataType, HcclComm comm, aclrtStream stream);
ACL_API HcclResult HcclAllGatherV(const void *sendBuf, uint64_t sendCount, void *recvBuf,
                                  const void *recvCounts, const void *recvDispls,
                                  HcclDataType dataType, HcclComm comm, aclrtStream stream);

/* sendBuf has a part for each rank. Rank i gets all ranks' part i, combined. */
ACL_API HcclResult HcclReduceScatter(const void *sendBuf, void *recvBuf, uint64_t recvCount,
                                     HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                     aclrtStream stream);
ACL_API HcclResult HcclReduceScatterV(const void *sendBuf, const void *sendCounts,
                                      const void *sendDispls, void *recvBuf, uint64_t recvCount,
                                      HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                      aclrtStream stream);

/*
 * Part j of rank i's sendBuf becomes part i of rank j's recvBuf. A count is that of one part, and
 * the two types are equal. recvBuf is written: it is const because programs declare it so.
 */
ACL_API HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount, HcclDataType sendType,
                                const void *recvBuf, uint64_t recvCount, HcclDataType recvType,
                                HcclComm comm, aclrtStream stream);
ACL_API HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts, const void *sdispls,
                                 HcclDataType sendType, const void *recvBuf, const void *recvCounts,
                                 const void *rdispls, HcclDataType recvType, HcclComm comm,
                                 aclrtStream stream);

/* Holds the stream, not the host, until every rank's stream has come this far. */
ACL_API HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

/*
 * Messages, which queue as collectives do, and arrive in order. A send may hold its stream until
 * the peer receives, so put transfers that depend on each other in one batch, where they run side
 * by side. A rank sends to itself only there.
 */
ACL_API HcclResult HcclSend(const void *sendBuf, uint64_t count, HcclDataType dataType,
                            uint32_t destRank, HcclComm comm, aclrtStream stream);
ACL_API HcclResult HcclRecv(void *recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank,
                            HcclComm comm, aclrtStream stream);
ACL_API HcclResult HcclBatchSendRecv(const HcclSendRecvItem *sendRecvInfo, uint32_t itemNum,
                                     HcclComm comm, aclrtStream stream);

#endif

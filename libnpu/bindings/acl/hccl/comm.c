// SPDX-License-Identifier: MIT
/* Making communicators, asking about them, and ending them. */
#include "comm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(HcclRootInfo) == sizeof(npu_ccl_root_info), "a root info is libnpu's");

/* Declares a variable that holds the communicator which an argument stands for. */
#define HCCL_COMM(variable, argument)                                                              \
    struct hccl_comm *variable;                                                                    \
    HCCL_TRY(hccl_find(__func__, argument, &variable))

static const HcclCommConfig defaults = {.structSize = sizeof(HcclCommConfig)};

HcclResult hccl_find(const char *call, HcclComm comm, struct hccl_comm **out_comm)
{
    *out_comm = npu_acl_handle_find(ACL_KIND_COMM, comm);
    if (*out_comm)
        return HCCL_SUCCESS;
    npu_acl_bad_handle(call, "comm", comm);
    return comm ? HCCL_E_PARA : HCCL_E_PTR;
}

void HcclCommConfigInit(HcclCommConfig *config)
{
    if (config)
        *config = defaults;
}

uint32_t HcclGetCommConfigCapability(void)
{
    return HCCL_COMM_CONFIG_RESERVED;
}

/* The result points into config. */
static HcclResult read_config(const char *call, const HcclCommConfig *config,
                              npu_ccl_config *out_config)
{
    HCCL_REQUIRE_POINTER(call, config);
    HCCL_REQUIRE(call, config->structSize == sizeof(*config),
                 "config was not set up by HcclCommConfigInit()");
    HCCL_REQUIRE(call, config->hcclDeterministic <= 2,
                 "config->hcclDeterministic is %u, not 0 to 2", config->hcclDeterministic);
    HCCL_REQUIRE(call, memchr(config->hcclCommName, 0, sizeof(config->hcclCommName)),
                 "config->hcclCommName has no end");
    *out_config = (npu_ccl_config){
        .struct_size = sizeof(*out_config),
        .name = config->hcclCommName[0] ? config->hcclCommName : "hccl",
    };
    return HCCL_SUCCESS;
}

/* Takes over ccl, also if it fails. */
static HcclResult wrap(const char *call, npu_ccl_comm *ccl, const char *name, HcclComm *out_comm)
{
    npu_ccl_info info = NPU_CCL_INFO_INIT;

    npu_ccl_comm_info(ccl, &info);

    struct hccl_comm comm = {.ccl = ccl, .rank = info.rank, .size = info.rank_count};

    snprintf(comm.name, sizeof(comm.name), "%s", name);
    *out_comm = npu_acl_handle_copy(call, ACL_KIND_COMM, &comm, sizeof(comm));
    if (*out_comm)
        return HCCL_SUCCESS;
    npu_ccl_comm_destroy(ccl);
    return HCCL_E_MEMORY;
}

HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo)
{
    npu_ccl_root_info info;

    HCCL_REQUIRE_POINTER(__func__, rootInfo);
    HCCL_TRY(hccl_status(__func__, npu_ccl_root_info_create(NULL, &info)));
    memcpy(rootInfo, &info, sizeof(info));
    return HCCL_SUCCESS;
}

static HcclResult join_root(const char *call, uint32_t nRanks, const HcclRootInfo *rootInfo,
                            uint32_t rank, const HcclCommConfig *config, HcclComm *comm)
{
    npu_ccl_config settings;
    npu_ccl_root_info info;
    npu_ccl_comm *ccl;
    int32_t device;

    HCCL_REQUIRE_POINTER(call, rootInfo);
    HCCL_REQUIRE_POINTER(call, comm);
    HCCL_REQUIRE(call, nRanks && nRanks <= NPU_CCL_MAX_RANKS, "nRanks is %u, not 1 to %d", nRanks,
                 NPU_CCL_MAX_RANKS);
    HCCL_REQUIRE(call, rank < nRanks, "rank is %u, not 0 to %u", rank, nRanks - 1);
    HCCL_TRY(read_config(call, config, &settings));
    if (aclrtGetDevice(&device))
        return hccl_fail(HCCL_E_UNAVAIL, call, "%s", aclGetRecentErrMsg());
    memcpy(&info, rootInfo, sizeof(info));
    HCCL_TRY(hccl_status(
        call, npu_ccl_comm_create(&info, (int)nRanks, (int)rank, device, &settings, &ccl)));
    return wrap(call, ccl, settings.name, comm);
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank,
                                HcclComm *comm)
{
    return join_root(__func__, nRanks, rootInfo, rank, &defaults, comm);
}

HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank,
                                      const HcclCommConfig *config, HcclComm *comm)
{
    return join_root(__func__, nRanks, rootInfo, rank, config, comm);
}

static HcclResult join_table(const char *call, const char *clusterInfo, uint32_t rank,
                             const HcclCommConfig *config, HcclComm *comm)
{
    npu_ccl_config settings;
    npu_ccl_comm *ccl;

    HCCL_REQUIRE_POINTER(call, clusterInfo);
    HCCL_REQUIRE_POINTER(call, comm);
    HCCL_REQUIRE(call, rank < NPU_CCL_MAX_RANKS, "rank is %u, not 0 to %d", rank,
                 NPU_CCL_MAX_RANKS - 1);
    HCCL_TRY(read_config(call, config, &settings));
    HCCL_TRY(
        hccl_status(call, npu_ccl_comm_create_from_table(clusterInfo, (int)rank, &settings, &ccl)));
    return wrap(call, ccl, settings.name, comm);
}

HcclResult HcclCommInitClusterInfo(const char *clusterInfo, uint32_t rank, HcclComm *comm)
{
    return join_table(__func__, clusterInfo, rank, &defaults, comm);
}

HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo, uint32_t rank,
                                         const HcclCommConfig *config, HcclComm *comm)
{
    return join_table(__func__, clusterInfo, rank, config, comm);
}

HcclResult HcclCommInitAll(uint32_t ndev, const int32_t *devices, HcclComm *comms)
{
    npu_ccl_comm *made[NPU_CCL_MAX_LOCAL_RANKS] = {0};
    HcclComm handles[NPU_CCL_MAX_LOCAL_RANKS] = {0};
    npu_ccl_config settings;

    HCCL_REQUIRE(__func__, ndev && ndev <= COUNT_OF(made), "ndev is %u, not 1 to %zu", ndev,
                 COUNT_OF(made));
    HCCL_REQUIRE_POINTER(__func__, devices);
    HCCL_REQUIRE_POINTER(__func__, comms);
    HCCL_TRY(read_config(__func__, &defaults, &settings));

    HcclResult result =
        hccl_status(__func__, npu_ccl_comm_create_all((int)ndev, devices, &settings, made));

    for (uint32_t rank = 0; rank < ndev; rank++) {
        if (result)
            npu_ccl_comm_destroy(made[rank]);
        else
            result = wrap(__func__, made[rank], settings.name, &handles[rank]);
    }
    for (uint32_t rank = 0; rank < ndev; rank++) {
        if (!result)
            comms[rank] = handles[rank];
        else if (handles[rank])
            HcclCommDestroy(handles[rank]);
    }
    return result;
}

HcclResult HcclCreateSubCommConfig(const HcclComm *comm, uint32_t rankNum, const uint32_t *rankIds,
                                   uint64_t subCommId, uint32_t subCommRankId,
                                   const HcclCommConfig *config, HcclComm *subComm)
{
    const char *call = __func__;
    bool listed[NPU_CCL_MAX_RANKS] = {0};
    int ranks[NPU_CCL_MAX_RANKS];
    struct hccl_comm *parent;
    npu_ccl_config settings;
    npu_ccl_comm *ccl;
    char name[32];

    HCCL_REQUIRE_POINTER(call, comm);
    HCCL_TRY(hccl_find(call, *comm, &parent));
    HCCL_REQUIRE(call, rankNum && rankNum <= parent->size, "rankNum is %u, not 1 to %u", rankNum,
                 parent->size);
    HCCL_REQUIRE_POINTER(call, rankIds);
    HCCL_REQUIRE_POINTER(call, subComm);
    HCCL_TRY(read_config(call, config, &settings));
    for (uint32_t i = 0; i < rankNum; i++) {
        HCCL_REQUIRE(call, rankIds[i] < parent->size && !listed[rankIds[i]],
                     "rankIds[%u] is %u, which is repeated or not 0 to %u", i, rankIds[i],
                     parent->size - 1);
        HCCL_REQUIRE(call, rankIds[i] != parent->rank || i == subCommRankId,
                     "subCommRankId is %u, but this rank is rankIds[%u]", subCommRankId, i);
        listed[rankIds[i]] = true;
        ranks[i] = (int)rankIds[i];
    }
    if (!listed[parent->rank]) {
        *subComm = NULL;
        return HCCL_SUCCESS;
    }
    snprintf(name, sizeof(name), "hccl-%" PRIu64, subCommId);
    settings.name = config->hcclCommName[0] ? settings.name : name;
    HCCL_TRY(
        hccl_status(call, npu_ccl_comm_subset(parent->ccl, ranks, (int)rankNum, &settings, &ccl)));
    return wrap(call, ccl, settings.name, subComm);
}

HcclResult HcclCommDestroy(HcclComm comm)
{
    HCCL_COMM(found, comm);

    npu_status status = npu_ccl_comm_destroy(found->ccl);

    if (status != NPU_ERROR_INTERRUPTED)
        free(npu_acl_handle_take(ACL_KIND_COMM, comm));
    return hccl_status(__func__, status);
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank)
{
    HCCL_COMM(found, comm);
    HCCL_REQUIRE_POINTER(__func__, rank);
    *rank = found->rank;
    return HCCL_SUCCESS;
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize)
{
    HCCL_COMM(found, comm);
    HCCL_REQUIRE_POINTER(__func__, rankSize);
    *rankSize = found->size;
    return HCCL_SUCCESS;
}

HcclResult HcclGetCommName(HcclComm comm, char *commName)
{
    HCCL_COMM(found, comm);
    HCCL_REQUIRE_POINTER(__func__, commName);
    memcpy(commName, found->name, strlen(found->name) + 1);
    return HCCL_SUCCESS;
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError)
{
    HCCL_COMM(found, comm);
    HCCL_REQUIRE_POINTER(__func__, asyncError);
    *asyncError = hccl_status(__func__, npu_ccl_comm_query(found->ccl));
    return HCCL_SUCCESS;
}

// SPDX-License-Identifier: MIT
/* Communicators whose ranks meet at a root. */
#include <stdio.h>
#include <stdlib.h>

#include "base/environment.h"
#include "create.h"
#include "rank_table.h"

struct joining {
    struct ccl_creation creation;
    struct ccl_join join;
};

static npu_status limit_by(enum npu_env variable, uint64_t timeout_ms, uint64_t *out_ms)
{
    uint64_t seconds = 0;

    NPU_TRY(npu_env_number(variable, &seconds));

    uint64_t limit = seconds ? seconds * 1000 : NPU_FOREVER;

    if (timeout_ms && timeout_ms != NPU_CCL_DEFAULT_TIMEOUT_MS)
        *out_ms = npu_min(timeout_ms, limit);
    else
        *out_ms = npu_env(variable) ? limit : NPU_CCL_DEFAULT_TIMEOUT_MS;
    return NPU_OK;
}

npu_status npu_ccl_get_timeouts(uint64_t timeout_ms, uint64_t *out_join_ms, uint64_t *out_wait_ms)
{
    uint64_t join_ms;

    if (!out_join_ms || !out_wait_ms)
        return npu_invalid("out_join_ms or out_wait_ms is NULL");
    NPU_TRY(limit_by(NPU_ENV_HCCL_CONNECT_TIMEOUT, timeout_ms, &join_ms));
    NPU_TRY(limit_by(NPU_ENV_HCCL_EXEC_TIMEOUT, timeout_ms, out_wait_ms));
    *out_join_ms = join_ms;
    return NPU_OK;
}

npu_status ccl_creation_new(size_t size, npu_status (*run)(struct ccl_task *),
                            const npu_ccl_config *config, uint64_t default_timeout_ms,
                            npu_ccl_comm **out_comm, struct ccl_creation **out_creation)
{
    if (!out_comm)
        return npu_invalid("out_comm is NULL");
    *out_comm = NULL;
    if (config && config->struct_size < sizeof(*config))
        return npu_invalid("config was not set to NPU_CCL_CONFIG_INIT");

    uint64_t given_ms = config && config->timeout_ms ? config->timeout_ms : default_timeout_ms;
    uint64_t join_ms, wait_ms;

    NPU_TRY(npu_ccl_get_timeouts(given_ms, &join_ms, &wait_ms));

    struct ccl_creation *creation = calloc(1, size);

    NPU_TRY_ALLOC(creation);
    creation->task.run = run;
    creation->out_comm = out_comm;
    creation->plan.given_timeout_ms = given_ms;
    creation->plan.timeout_ms = join_ms;
    creation->plan.wait_timeout_ms = wait_ms;
    snprintf(creation->plan.name, sizeof(creation->plan.name), "%s",
             config && config->name ? config->name : "ccl");
    *out_creation = creation;
    return NPU_OK;
}

static npu_status check_member(const struct ccl_plan *plan)
{
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;

    if (plan->rank_count < 1 || plan->rank_count > NPU_CCL_MAX_RANKS)
        return npu_fail(plan->rank_count < 1 ? NPU_ERROR_INVALID_ARGUMENT : NPU_ERROR_LIMIT,
                        "rank_count is %d, not 1 to %d", plan->rank_count, NPU_CCL_MAX_RANKS);
    if (plan->rank < 0 || plan->rank >= plan->rank_count)
        return npu_invalid("rank is %d, not 0 to %d", plan->rank, plan->rank_count - 1);
    NPU_TRY(npu_device_get_properties(plan->device, &properties));
    if (properties.submit_mode != NPU_SUBMIT_DIRECT)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "collectives wait on memory, which fenced mode forbids: use "
                        "NPU_SUBMIT=direct");
    return npu_device_check(plan->device);
}

static npu_status run_join(struct ccl_task *task)
{
    struct ccl_creation *creation = (struct ccl_creation *)task;
    struct ccl_plan *plan = &creation->plan;
    struct ccl_join *join = &((struct joining *)task)->join;

    /* A rank that cannot take part still goes to the root, to say why. */
    ccl_error_catch(&join->error, check_member(plan));
    if (join->from_table && join->rank == 0) {
        npu_status status = ccl_root_serve(&join->root);

        /* If another rank 0 serves it already, both are told so there. */
        if (status && status != NPU_ERROR_INVALID_STATE)
            return status;
    }
    NPU_TRY(ccl_rendezvous(join, &plan->listener, plan->peers));
    return ccl_comm_build(plan, creation->out_comm);
}

static npu_status join_root(const struct ccl_join *join, int device, const npu_ccl_config *config,
                            npu_ccl_comm **out_comm)
{
    struct ccl_creation *creation;

    NPU_TRY(ccl_creation_new(sizeof(struct joining), run_join, config, NPU_CCL_DEFAULT_TIMEOUT_MS,
                             out_comm, &creation));
    struct joining *joining = (struct joining *)creation;

    joining->join = *join;
    joining->join.timeout_ms = creation->plan.timeout_ms;
    creation->plan.rank = join->rank;
    creation->plan.rank_count = join->rank_count;
    creation->plan.device = device;
    return ccl_group_add_task(&creation->task);
}

npu_status npu_ccl_comm_create(const npu_ccl_root_info *info, int rank_count, int rank, int device,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    struct ccl_join join = {.rank = rank, .rank_count = rank_count};
    npu_status status = ccl_root_parse(info, &join.root);

    if (!status)
        status = join_root(&join, device, config, out_comm);
    return ccl_group_note(status);
}

npu_status npu_ccl_comm_create_from_table(const char *path, int rank, const npu_ccl_config *config,
                                          npu_ccl_comm **out_comm)
{
    struct ccl_rank_table table;
    npu_status status = ccl_rank_table_read(path, rank, &table);

    if (!status) {
        struct ccl_join join = {.root = table.root,
                                .rank = rank,
                                .rank_count = table.rank_count,
                                .from_table = true,
                                .hint = table.hint};

        status = join_root(&join, table.devices[rank], config, out_comm);
    }
    return ccl_group_note(status);
}

npu_status npu_ccl_comm_create_all(int count, const int *devices, const npu_ccl_config *config,
                                   npu_ccl_comm **out_comms)
{
    npu_ccl_root_info info;

    if (count < 1 || count > NPU_CCL_MAX_LOCAL_RANKS)
        return npu_fail(count < 1 ? NPU_ERROR_INVALID_ARGUMENT : NPU_ERROR_LIMIT,
                        "count is %d, not 1 to %d", count, NPU_CCL_MAX_LOCAL_RANKS);
    NPU_REQUIRE_POINTER(out_comms);
    for (int rank = 0; rank < count; rank++)
        NPU_TRY(check_member(
            &(struct ccl_plan){.rank_count = count, .device = devices ? devices[rank] : rank}));
    NPU_TRY(npu_ccl_root_info_create("", &info));
    npu_ccl_group_start();
    for (int rank = 0; rank < count; rank++)
        npu_ccl_comm_create(&info, count, rank, devices ? devices[rank] : rank, config,
                            &out_comms[rank]);
    return npu_ccl_group_end();
}

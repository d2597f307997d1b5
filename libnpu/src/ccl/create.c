// SPDX-License-Identifier: MIT
/* The ways in which the ranks of a new communicator find each other. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "group.h"
#include "mesh.h"
#include "rank_table.h"

#define invalid(...) npu_fail(NPU_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

struct creation {
    struct ccl_task task;
    npu_ccl_comm **out_comm;
    struct ccl_plan plan;

    struct ccl_join join;
    bool serve;

    npu_ccl_comm *parent;
    struct ccl_message proposal;
    bool excluded[NPU_CCL_MAX_RANKS];
};

static npu_status creation_new(npu_status (*run)(struct ccl_task *), const npu_ccl_config *config,
                               npu_ccl_comm *parent, npu_ccl_comm **out_comm,
                               struct creation **out_creation)
{
    if (!out_comm)
        return invalid("out_comm is NULL");
    *out_comm = NULL;
    if (config && config->struct_size < sizeof(*config))
        return invalid("config was not set to NPU_CCL_CONFIG_INIT");

    struct creation *creation = calloc(1, sizeof(*creation));

    if (!creation)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a communicator");
    creation->task.run = run;
    creation->out_comm = out_comm;
    creation->parent = parent;
    creation->plan.timeout_ms = parent ? parent->timeout_ms : NPU_CCL_DEFAULT_TIMEOUT_MS;
    if (config && config->timeout_ms)
        creation->plan.timeout_ms = config->timeout_ms;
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
        return invalid("rank is %d, not 0 to %d", plan->rank, plan->rank_count - 1);
    NPU_TRY(npu_device_get_properties(plan->device, &properties));
    if (properties.submit_mode != NPU_SUBMIT_DIRECT)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "collectives wait on memory, which fenced mode forbids: use "
                        "NPU_SUBMIT=direct");
    return npu_device_check(plan->device);
}

static npu_status run_join(struct ccl_task *task)
{
    struct creation *creation = (struct creation *)task;
    struct ccl_plan *plan = &creation->plan;
    struct ccl_join *join = &creation->join;

    join->rank = plan->rank;
    join->rank_count = plan->rank_count;
    join->timeout_ms = plan->timeout_ms;
    /* A rank that cannot take part still goes to the meeting, to say why. */
    ccl_error_catch(&join->error, check_member(plan));
    if (creation->serve) {
        npu_status status = ccl_root_serve(&join->root);

        /* If another rank 0 serves it already, both are told so there. */
        if (status && status != NPU_ERROR_INVALID_STATE)
            return status;
    }
    NPU_TRY(ccl_rendezvous(join, &plan->gate, plan->cards));
    return ccl_comm_build(plan, creation->out_comm);
}

static npu_status join_root(const struct ccl_root *root, bool from_table, int rank_count, int rank,
                            int device, const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    struct creation *creation;

    NPU_TRY(creation_new(run_join, config, NULL, out_comm, &creation));
    creation->join.root = *root;
    creation->join.patient = from_table;
    creation->serve = from_table && rank == 0;
    creation->plan.rank = rank;
    creation->plan.rank_count = rank_count;
    creation->plan.device = device;
    return ccl_group_add_task(&creation->task);
}

npu_status npu_ccl_comm_create(const npu_ccl_root_info *info, int rank_count, int rank, int device,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    struct ccl_root root;
    npu_status status = ccl_root_parse(info, &root);

    if (!status)
        status = join_root(&root, false, rank_count, rank, device, config, out_comm);
    return ccl_group_note(status);
}

npu_status npu_ccl_comm_create_from_table(const char *path, int rank, const npu_ccl_config *config,
                                          npu_ccl_comm **out_comm)
{
    struct ccl_rank_table table;
    npu_status status = ccl_rank_table_read(path, &table);

    if (!status && (rank < 0 || rank >= table.rank_count))
        status = invalid("rank is %d, but %s has ranks 0 to %d", rank, path, table.rank_count - 1);
    if (!status)
        status = join_root(&table.root, true, table.rank_count, rank, table.devices[rank], config,
                           out_comm);
    return ccl_group_note(status);
}

npu_status npu_ccl_comm_create_all(int count, const int *devices, const npu_ccl_config *config,
                                   npu_ccl_comm **out_comms)
{
    npu_ccl_root_info info;

    if (count < 1 || count > NPU_CCL_MAX_LOCAL_RANKS)
        return npu_fail(count < 1 ? NPU_ERROR_INVALID_ARGUMENT : NPU_ERROR_LIMIT,
                        "count is %d, not 1 to %d", count, NPU_CCL_MAX_LOCAL_RANKS);
    if (!out_comms)
        return invalid("out_comms is NULL");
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

/* Called with the parent's lock held. */
static npu_status await_proposal(struct creation *creation, int rank, uint64_t deadline,
                                 struct ccl_message *out_proposal)
{
    npu_ccl_comm *parent = creation->parent;
    struct ccl_peer *peer = &parent->peers[rank];
    struct timespec until = {deadline / 1000, deadline % 1000 * 1000000};
    bool split = creation->proposal.type == CCL_SPLIT;

    for (;;) {
        struct ccl_message *first = peer->proposals;

        /* A shrink passes over a split that the failure cut short. */
        if (first && (!split || first->type == CCL_SPLIT)) {
            *out_proposal = *first;
            peer->proposals = first->next;
            free(first);
            if (out_proposal->type == creation->proposal.type)
                return NPU_OK;
            continue;
        }
        if (split && parent->failed)
            return ccl_error_raise(&parent->error);
        if (first)
            return npu_fail(NPU_ERROR_MISMATCH, "rank %d splits, but rank %d shrinks", parent->rank,
                            rank);
        if (peer->fd < 0)
            return npu_fail(NPU_ERROR_REMOTE, "rank %d is gone%s", rank,
                            split ? "" : ", but is not among the excluded");
        if (pthread_cond_clockwait(&parent->changed, &parent->lock, CLOCK_MONOTONIC, &until))
            return npu_fail(NPU_ERROR_TIMEOUT, "timed out: rank %d never joined the %s", rank,
                            split ? "split" : "shrink");
    }
}

/* Hears everyone out, even after one's error: a proposal left behind would spoil the next split. */
static npu_status collect_members(struct creation *creation)
{
    const struct ccl_message *mine = &creation->proposal;
    npu_ccl_comm *parent = creation->parent;
    struct ccl_plan *plan = &creation->plan;
    uint64_t deadline = ccl_deadline(plan->timeout_ms);
    struct ccl_error error = mine->error;
    int keys[NPU_CCL_MAX_RANKS];

    for (int rank = 0; rank < parent->rank_count; rank++) {
        struct ccl_message theirs = *mine;

        if (creation->excluded[rank])
            continue;
        if (rank != parent->rank)
            NPU_TRY(await_proposal(creation, rank, deadline, &theirs));
        if (theirs.error.status && !error.status)
            ccl_error_set(&error, NPU_ERROR_REMOTE, "rank %d cannot join: %.300s", rank,
                          theirs.error.text);
        if (theirs.color != mine->color) {
            if (mine->type == CCL_SHRINK)
                ccl_error_set(&error, NPU_ERROR_MISMATCH, "ranks %d and %d exclude different ranks",
                              parent->rank, rank);
            continue;
        }
        int at = plan->rank_count++;

        for (; at > 0 && keys[at - 1] > theirs.key; at--) {
            keys[at] = keys[at - 1];
            plan->cards[at] = plan->cards[at - 1];
        }
        keys[at] = theirs.key;
        plan->cards[at] = theirs.card;
        plan->rank += theirs.key < mine->key || (theirs.key == mine->key && rank < parent->rank);
    }
    return ccl_error_raise(&error);
}

static npu_status run_derive(struct ccl_task *task)
{
    struct creation *creation = (struct creation *)task;
    struct ccl_message *mine = &creation->proposal;
    npu_ccl_comm *parent = creation->parent;
    struct ccl_plan *plan = &creation->plan;
    union ccl_address address = parent->address;

    plan->device = parent->device;
    if (parent->host_count > 1)
        ccl_address_set_port(&address, 0);
    else
        address = (union ccl_address){0};
    ccl_error_catch(&mine->error, ccl_gate_open(&plan->gate, 0, &address, parent->secret));
    mine->card = (struct ccl_card){plan->gate.endpoint, getpid()};

    pthread_mutex_lock(&parent->lock);
    ccl_mesh_broadcast(parent, mine, NULL);
    npu_status status = collect_members(creation);

    pthread_mutex_unlock(&parent->lock);
    /* The late rank's proposal may still come, and would be taken for its next one. */
    if (status == NPU_ERROR_TIMEOUT)
        ccl_comm_fail(parent, status, "%s", npu_last_error());
    if (status || mine->color == NPU_CCL_NO_COLOR) {
        ccl_gate_close(&plan->gate);
        return status;
    }
    return ccl_comm_build(plan, creation->out_comm);
}

static npu_status split(npu_ccl_comm *comm, int color, int key, const npu_ccl_config *config,
                        npu_ccl_comm **out_comm)
{
    struct creation *creation;

    NPU_TRY(npu_ccl_comm_query(comm));
    if (color < 0 && color != NPU_CCL_NO_COLOR)
        return invalid("color is %d: negative, and not NPU_CCL_NO_COLOR", color);
    NPU_TRY(creation_new(run_derive, config, comm, out_comm, &creation));
    creation->proposal = (struct ccl_message){.type = CCL_SPLIT, .color = color, .key = key};
    return ccl_group_add_task(&creation->task);
}

npu_status npu_ccl_comm_split(npu_ccl_comm *comm, int color, int key, const npu_ccl_config *config,
                              npu_ccl_comm **out_comm)
{
    return ccl_group_note(split(comm, color, key, config, out_comm));
}

static npu_status shrink(npu_ccl_comm *comm, const int *excluded, int count,
                         const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    struct creation *creation;

    NPU_TRY(ccl_comm_check(comm));
    if (count < 0 || (count && !excluded))
        return invalid("excluded is NULL, or excluded_count is negative");
    for (int i = 0; i < count; i++)
        if (excluded[i] < 0 || excluded[i] >= comm->rank_count || excluded[i] == comm->rank)
            return invalid("excluded[%d] is %d, which is not another of the %d ranks", i,
                           excluded[i], comm->rank_count);
    NPU_TRY(creation_new(run_derive, config, comm, out_comm, &creation));
    for (int i = 0; i < count; i++)
        creation->excluded[excluded[i]] = true;
    creation->proposal.type = CCL_SHRINK;
    creation->proposal.color = (int64_t)(ccl_hash(0, creation->excluded, comm->rank_count) >> 1);
    return ccl_group_add_task(&creation->task);
}

npu_status npu_ccl_comm_shrink(npu_ccl_comm *comm, const int *excluded, int excluded_count,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    return ccl_group_note(shrink(comm, excluded, excluded_count, config, out_comm));
}

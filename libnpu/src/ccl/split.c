// SPDX-License-Identifier: MIT
/*
 * Splitting and shrinking. The ranks of the new communicator find each other over the parent's
 * mesh: each sends the others a proposal, which says how to reach it. A subset is a split that
 * excludes some ranks, and tells them nothing.
 */
#include <stdlib.h>
#include <unistd.h>

#include "create.h"
#include "mesh.h"

struct split {
    struct ccl_creation creation;
    npu_ccl_comm *parent;
    struct ccl_message proposal;
    bool counted_on[NPU_CCL_MAX_RANKS]; /* some rank has not excluded it */
    int places[NPU_CCL_MAX_RANKS]; /* 1 + its place in a subset's list, which is its key; or 0 */
};

/* Called with the parent's lock held. */
static npu_status await_proposal(const struct split *split, int rank, uint64_t deadline,
                                 struct ccl_message *out_proposal)
{
    const struct ccl_message *mine = &split->proposal;
    npu_ccl_comm *parent = split->parent;
    struct ccl_peer *peer = &parent->peers[rank];
    bool shrinks = mine->type == CCL_SHRINK;

    for (;;) {
        struct ccl_proposal *first = peer->proposals;

        /* A shrink passes over what is left of earlier shrinks, and of splits that were cut short.
         */
        if (first && (shrinks || first->message.type == CCL_SPLIT ||
                      first->message.attempt <= parent->shrinks)) {
            *out_proposal = first->message;
            peer->proposals = first->next;
            free(first);
            if (out_proposal->type == mine->type && out_proposal->attempt >= mine->attempt)
                return NPU_OK;
            continue;
        }
        if (!shrinks && parent->failed)
            return ccl_error_raise(&parent->error);
        if (first)
            return npu_fail(NPU_ERROR_MISMATCH, "rank %d splits, but rank %d shrinks", parent->rank,
                            rank);
        if (peer->fd < 0 || (peer->lost && peer->said_alive))
            return npu_fail(NPU_ERROR_REMOTE, "rank %d is gone", rank);
        if (npu_now() >= deadline)
            return npu_fail(NPU_ERROR_TIMEOUT, "timed out: rank %d never joined the %s", rank,
                            shrinks ? "shrink" : "split");
        NPU_TRY(ccl_comm_wait(parent, deadline));
    }
}

/* Hears everyone out, even after one's error: a proposal left behind would spoil the next split. */
static npu_status exchange_proposals(struct split *split)
{
    struct ccl_message *mine = &split->proposal;
    npu_ccl_comm *parent = split->parent;
    struct ccl_plan *plan = &split->creation.plan;
    uint64_t deadline = npu_deadline_ms(plan->timeout_ms);
    struct ccl_error error = mine->error;
    int keys[NPU_CCL_MAX_RANKS];

    NPU_GUARD(&parent->lock);
    if (mine->type == CCL_SHRINK)
        mine->attempt = ++parent->shrinks;
    for (int rank = 0; rank < parent->rank_count; rank++)
        if (rank != parent->rank && (mine->type == CCL_SHRINK || !mine->excluded[rank]))
            ccl_mesh_send(parent, rank, mine, NULL);
    for (int rank = 0; rank < parent->rank_count; rank++) {
        struct ccl_message theirs = *mine;

        if (mine->excluded[rank])
            continue;
        if (rank != parent->rank)
            NPU_TRY(await_proposal(split, rank, deadline, &theirs));
        if (theirs.error.status && !error.status)
            ccl_error_catch(&error, ccl_cannot_join(rank, &theirs.error));
        for (int other = 0; other < parent->rank_count; other++) {
            split->counted_on[other] |= !theirs.excluded[other];
            if (theirs.excluded[other] != mine->excluded[other])
                ccl_error_set(
                    &error, NPU_ERROR_MISMATCH,
                    "ranks %d and %d exclude different ranks: only one of them excludes %d",
                    parent->rank, rank, other);
        }
        if (split->places[rank] && theirs.key != split->places[rank])
            ccl_error_set(&error, NPU_ERROR_MISMATCH,
                          "ranks %d and %d have different lists of ranks", parent->rank, rank);
        if (theirs.color != mine->color)
            continue;
        int at = plan->rank_count++;

        for (; at > 0 && keys[at - 1] > theirs.key; at--) {
            keys[at] = keys[at - 1];
            plan->peers[at] = plan->peers[at - 1];
        }
        keys[at] = theirs.key;
        plan->peers[at] = theirs.info;
        plan->rank += theirs.key < mine->key || (theirs.key == mine->key && rank < parent->rank);
    }
    return ccl_error_raise(&error);
}

static npu_status run_split(struct ccl_task *task)
{
    struct split *split = (struct split *)task;
    struct ccl_message *mine = &split->proposal;
    npu_ccl_comm *parent = split->parent;
    struct ccl_plan *plan = &split->creation.plan;
    union ccl_address address = {0};

    plan->device = parent->device;
    if (parent->host_count > 1) {
        address = parent->address;
        ccl_address_set_port(&address, 0);
    }
    ccl_error_catch(&mine->error, ccl_listener_open(&plan->listener, 0, &address, &parent->secret));
    mine->info = (struct ccl_peer_info){plan->listener.endpoint, getpid()};

    npu_status status = exchange_proposals(split);

    /* The late rank's proposal may still come, and would be taken for its next one. */
    if (status == NPU_ERROR_TIMEOUT)
        ccl_comm_fail(parent, status, "%s", npu_last_error());
    if (status == NPU_ERROR_INTERRUPTED)
        ccl_comm_fail(parent, NPU_ERROR_ABORTED, "rank %d was interrupted in a split or a shrink",
                      parent->rank);
    if (status || mine->color == NPU_CCL_NO_COLOR) {
        ccl_listener_close(&plan->listener);
        return status;
    }
    return ccl_comm_build(plan, split->creation.out_comm);
}

/* A rank that the shrink counted on but that is lost, or else one that has left; or -1. */
static npu_status find_missed_loss(const struct split *split, bool or_left, int *out_rank)
{
    npu_ccl_comm *parent = split->parent;

    NPU_GUARD(&parent->lock);
    NPU_TRY(ccl_comm_await_losses(parent));
    for (int rank = 0; rank < parent->rank_count; rank++) {
        struct ccl_peer *peer = &parent->peers[rank];

        if (rank == parent->rank || !split->counted_on[rank])
            continue;
        if (peer->lost || (or_left && peer->fd < 0))
            *out_rank = rank;
        if (peer->lost)
            break;
    }
    return NPU_OK;
}

/*
 * When a rank dies during a shrink, the survivors see each other give up. The parent's mesh knows
 * who was the cause.
 */
static npu_status run_shrink(struct ccl_task *task)
{
    struct split *split = (struct split *)task;
    npu_ccl_comm *parent = split->parent;
    struct ccl_error error = {0};
    int rank = -1;

    ccl_error_catch(&error, run_split(task));
    if (error.status == NPU_ERROR_REMOTE || error.status == NPU_ERROR_MISMATCH)
        NPU_TRY(find_missed_loss(split, error.status == NPU_ERROR_REMOTE, &rank));
    if (rank >= 0) {
        parent->peers[rank].lost = true;
        ccl_error_set(
            &error, NPU_ERROR_REMOTE,
            "rank %d is lost, but not every rank has excluded it: ask for the lost ranks again",
            rank);
        ccl_comm_fail(parent, NPU_ERROR_REMOTE, "%s", error.text);
    }
    ccl_comm_report(parent);
    return ccl_error_raise(&error);
}

static npu_status split_new(npu_status (*run)(struct ccl_task *), npu_ccl_comm *parent,
                            const npu_ccl_config *config, npu_ccl_comm **out_comm,
                            struct split **out_split)
{
    struct ccl_creation *creation;

    NPU_TRY(ccl_creation_new(sizeof(**out_split), run, config, parent->given_timeout_ms, out_comm,
                             &creation));
    *out_split = (struct split *)creation;
    (*out_split)->parent = parent;
    return NPU_OK;
}

static npu_status start_split(npu_ccl_comm *comm, int color, int key, const npu_ccl_config *config,
                              npu_ccl_comm **out_comm)
{
    struct split *split;

    NPU_TRY(npu_ccl_comm_query(comm));
    if (color < 0 && color != NPU_CCL_NO_COLOR)
        return npu_invalid("color is %d: negative, and not NPU_CCL_NO_COLOR", color);
    NPU_TRY(split_new(run_split, comm, config, out_comm, &split));
    split->proposal.type = CCL_SPLIT;
    split->proposal.color = color;
    split->proposal.key = key;
    return ccl_group_add_task(&split->creation.task);
}

npu_status npu_ccl_comm_split(npu_ccl_comm *comm, int color, int key, const npu_ccl_config *config,
                              npu_ccl_comm **out_comm)
{
    return ccl_group_note(start_split(comm, color, key, config, out_comm));
}

static npu_status start_subset(npu_ccl_comm *comm, const int *ranks, int count,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    int places[NPU_CCL_MAX_RANKS] = {0};
    struct split *split;

    NPU_TRY(npu_ccl_comm_query(comm));
    if (!ranks)
        return npu_invalid("ranks is NULL");
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= comm->rank_count || places[ranks[i]])
            return npu_invalid("ranks[%d] is %d, which is repeated or not 0 to %d", i, ranks[i],
                               comm->rank_count - 1);
        places[ranks[i]] = i + 1;
    }
    if (!places[comm->rank])
        return npu_invalid("ranks does not list this rank, %d", comm->rank);
    NPU_TRY(split_new(run_split, comm, config, out_comm, &split));
    for (int rank = 0; rank < comm->rank_count; rank++) {
        split->places[rank] = places[rank];
        split->proposal.excluded[rank] = !places[rank];
    }
    split->proposal.type = CCL_SPLIT;
    split->proposal.key = places[comm->rank];
    return ccl_group_add_task(&split->creation.task);
}

npu_status npu_ccl_comm_subset(npu_ccl_comm *comm, const int *ranks, int count,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    return ccl_group_note(start_subset(comm, ranks, count, config, out_comm));
}

static npu_status start_shrink(npu_ccl_comm *comm, const int *excluded, int count,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    struct split *split;

    NPU_TRY(ccl_comm_check(comm));
    if (count < 0 || (count && !excluded))
        return npu_invalid("excluded is NULL, or excluded_count is negative");
    for (int i = 0; i < count; i++)
        if (excluded[i] < 0 || excluded[i] >= comm->rank_count || excluded[i] == comm->rank)
            return npu_invalid("excluded[%d] is %d, which is not another of the %d ranks", i,
                               excluded[i], comm->rank_count);
    NPU_TRY(split_new(run_shrink, comm, config, out_comm, &split));
    for (int i = 0; i < count; i++)
        split->proposal.excluded[excluded[i]] = true;
    for (int rank = 0; rank < comm->rank_count; rank++)
        split->counted_on[rank] = !split->proposal.excluded[rank];
    split->proposal.type = CCL_SHRINK;
    return ccl_group_add_task(&split->creation.task);
}

npu_status npu_ccl_comm_shrink(npu_ccl_comm *comm, const int *excluded, int excluded_count,
                               const npu_ccl_config *config, npu_ccl_comm **out_comm)
{
    return ccl_group_note(start_shrink(comm, excluded, excluded_count, config, out_comm));
}

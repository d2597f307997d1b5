// SPDX-License-Identifier: MIT
#include "checked.h"

_Static_assert(CHECKER_PATH_SIZE <= sizeof(((struct ccl_error *)0)->text),
               "a probe's path travels in the place of an error");

struct checker_link *ccl_checked_links(struct ccl_builder *builder, const struct ccl_flow *flows,
                                       size_t count)
{
    const npu_ccl_comm *comm = builder->comm;
    struct checker_link *links = calloc(count, sizeof(*links));

    if (!links && !builder->packets.status)
        builder->packets.status = npu_fail_no_memory();
    for (size_t i = 0; links && i < count; i++) {
        links[i].peer = flows[i].peer;
        if (flows[i].direction == CCL_IN)
            links[i].kind = CHECKER_RECEIVE;
        else if (comm->peers[flows[i].peer].host != comm->host)
            links[i].kind = CHECKER_REMOTE_SEND;
        else if (flows[i].size <= CCL_SLOTS * CCL_SLOT_SIZE)
            links[i].kind = CHECKER_BUFFERED_SEND;
        else
            links[i].kind = CHECKER_SEND;
    }
    builder->packets.links = links;
    builder->packets.link_count = count;
    return links;
}

/* Replaces the call with a copy that lasts as long as the stream's graph. */
static npu_status keep_for_graph(npu_stream *stream, const struct checker_call **call)
{
    size_t links_size = (*call)->link_count * sizeof(*(*call)->links);
    NPU_AUTO_FREE struct checker_call *copy = malloc(sizeof(*copy) + (*call)->size + links_size);

    NPU_TRY_ALLOC(copy);
    *copy = **call;
    copy->packets = memcpy(copy + 1, copy->packets, copy->size);
    copy->links = memcpy((uint8_t *)(copy + 1) + copy->size, copy->links, links_size);
    NPU_TRY(npu_capture_on_release(stream, free, copy));
    *call = NPU_STEAL(copy);
    return NPU_OK;
}

npu_status ccl_checked_launch(const struct ccl_packet_list *list, npu_ccl_comm *comm,
                              npu_stream *stream, const char *name, const void *packets,
                              size_t size)
{
    static const struct checker_link everyone = {CHECKER_COLLECTIVE, 0};
    const struct checker_call *call =
        &(struct checker_call){comm->member, list->links ? list->links : &everyone,
                               list->links ? list->link_count : 1, list->data, list->size};

    if (npu_stream_is_captured(stream))
        NPU_TRY(keep_for_graph(stream, &call));
    return npu_launch_noted(stream, name, packets, size, &(struct npu_cost){.bytes = list->bytes},
                            (struct checker_note){.call = call});
}

void ccl_send_probes(npu_ccl_comm *comm)
{
    for (struct checker_letter letter; checker_take_letter(comm->member, &letter);) {
        struct ccl_message message = {.type = CCL_PROBE, .probe = letter.probe};

        memcpy(message.error.text, letter.path, sizeof(letter.path));
        NPU_GUARD(&comm->lock);
        ccl_mesh_send(comm, letter.rank, &message, NULL);
    }
}

void ccl_receive_probe(npu_ccl_comm *comm, int rank, const struct ccl_message *message)
{
    struct checker_letter letter = {.rank = rank, .probe = message->probe};

    memcpy(letter.path, message->error.text, sizeof(letter.path));
    if (checker_deliver(comm->member, &letter))
        ccl_comm_fail(comm, NPU_ERROR_MISMATCH, "deadlock: %s", letter.path);
    else
        ccl_send_probes(comm);
}

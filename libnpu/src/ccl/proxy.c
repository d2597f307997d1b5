// SPDX-License-Identifier: MIT
/*
 * DOC: Flow control between hosts
 *
 * All of two ranks' pipes share one connection of libfabric's. A message for which no receive has
 * been posted may stall that connection, and with it the other pipes. So none is ever sent:
 *
 * 1. The sender posts a receive for each slot's grant, then asks over the mesh to open the pipe.
 * 2. Whenever a slot is free, the receiver posts a receive into it and then sends a grant.
 * 3. The sender answers each grant with one frame, after it has posted a receive for the next.
 */
#include "proxy.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "frame.h"
#include "mesh.h"

/* A peer's death or goodbye breaks its connections too, and is the better explanation. */
#define EXPLANATION_MS 1000
#define RETRY_MS       1
#define IDLE_MS        100

struct frame {
    _Alignas(64) struct ccl_frame_header header;
    uint8_t payload[CCL_SLOT_SIZE];
};

_Static_assert(sizeof(struct ccl_frame_header) <= CCL_FABRIC_INJECT_SIZE, "a grant is injected");
_Static_assert(2 * CCL_TRAFFICS * CCL_SLOTS <= CCL_CHANNELS, "a slot needs two channels");

/* In pinned memory. */
struct link_memory {
    struct ccl_token device_waits[CCL_SLOTS];
    struct ccl_token proxy_waits[CCL_SLOTS];
    struct frame frames[CCL_SLOTS];
};

/* A slot's frames, or its grants. One at a time is in flight, so none overtakes another. */
struct transfer {
    struct ccl_fabric_request request;
    struct slot *slot;
    struct ccl_channel channel;
    bool posted;
};

struct slot {
    struct link *link;
    struct ccl_token *device_token;
    struct ccl_token *proxy_token; /* raised while the slot is the proxy's */
    struct frame *frame;
    struct ccl_frame_header grant;
    struct transfer frames;
    struct transfer grants;
};

/* The proxy's end of a pipe. */
struct link {
    struct link *next;
    struct link_memory *memory;
    int rank;
    enum ccl_traffic traffic;
    enum ccl_direction direction;
    atomic_bool open; /* the sender has asked for grants */
    struct slot slots[CCL_SLOTS];
    struct ccl_error error;
    _Atomic uint64_t failed_at;
};

struct ccl_proxy {
    npu_ccl_comm *comm;
    struct ccl_fabric *fabric;
    struct link *_Atomic links;
    int wake; /* an eventfd */
    pthread_t threads[2];
    int thread_count;
    atomic_bool stopping;
    bool warned; /* of a stranger */
    _Atomic uint64_t bytes[CCL_DIRECTIONS];
};

static uint64_t proxy_token(const struct slot *slot)
{
    return __atomic_load_n(&slot->proxy_token->semaphore.value, __ATOMIC_SEQ_CST);
}

static bool is_granted(const struct slot *slot)
{
    return slot->grants.channel.frames > slot->frames.channel.frames;
}

/*
 * A rank that leaves must know that its frames have arrived. A collective's are taken at once, so
 * the next grant tells it. A message may wait for its receive, so libfabric has to confirm it.
 */
static bool needs_confirmation(const struct link *link)
{
    return link->traffic == CCL_TRAFFIC_USER;
}

static void link_fail(struct link *link, const char *cause)
{
    if (link->failed_at)
        return;
    ccl_error_set(&link->error, NPU_ERROR_REMOTE, "%s", cause);
    link->failed_at = npu_now();
}

static npu_status post_receive(struct ccl_proxy *proxy, struct transfer *transfer, void *data,
                               size_t size)
{
    if (!transfer->posted)
        NPU_TRY(ccl_fabric_receive(proxy->fabric, transfer->channel.tag, data, size,
                                   &transfer->request));
    transfer->posted = true;
    return NPU_OK;
}

static npu_status serve_outgoing(struct ccl_proxy *proxy, struct slot *slot)
{
    struct transfer *frames = &slot->frames;
    uint64_t signature = proxy_token(slot);

    NPU_TRY(post_receive(proxy, &slot->grants, &slot->grant, sizeof(slot->grant)));
    /* After a failure, whatever the device stages is garbage. */
    if (!signature || frames->posted || !is_granted(slot) || ccl_comm_status(proxy->comm))
        return NPU_OK;

    uint64_t envelope = slot->proxy_token->envelope;

    ccl_frame_seal(&frames->channel, signature, envelope, &slot->frame->header);
    NPU_TRY(ccl_fabric_send(proxy->fabric, slot->link->rank, frames->channel.tag, slot->frame,
                            sizeof(slot->frame->header) + ccl_envelope_size(envelope),
                            needs_confirmation(slot->link), &frames->request));
    frames->posted = true;
    frames->channel.frames++;
    return NPU_OK;
}

static npu_status serve_incoming(struct ccl_proxy *proxy, struct slot *slot)
{
    struct ccl_channel *grants = &slot->grants.channel;
    struct link *link = slot->link;

    if (!link->open || !proxy_token(slot))
        return NPU_OK;
    NPU_TRY(post_receive(proxy, &slot->frames, slot->frame, sizeof(*slot->frame)));
    if (is_granted(slot) || proxy->comm->peers[link->rank].left)
        return NPU_OK;
    ccl_frame_seal(grants, CCL_SIGNATURE_CREDIT, 0, &slot->grant);
    NPU_TRY(ccl_fabric_inject(proxy->fabric, link->rank, grants->tag, &slot->grant,
                              sizeof(slot->grant)));
    grants->frames++;
    return NPU_OK;
}

/* NPU_NOT_READY if the fabric wants another try. */
static npu_status serve_link(struct ccl_proxy *proxy, struct link *link)
{
    bool outgoing = link->direction == CCL_OUT;

    if (link->failed_at || proxy->comm->failed)
        return NPU_OK;
    for (struct slot *slot = link->slots; slot < link->slots + CCL_SLOTS; slot++)
        NPU_TRY(outgoing ? serve_outgoing(proxy, slot) : serve_incoming(proxy, slot));
    if (outgoing && !link->open) {
        struct ccl_message message = {.type = CCL_OPEN_PIPE};

        message.traffic = link->traffic;
        NPU_GUARD(&proxy->comm->lock);
        ccl_mesh_send(proxy->comm, link->rank, &message, NULL);
        link->open = true;
    }
    return NPU_OK;
}

/* A stranger's message is dropped, and the receive that it used up is posted again. */
static bool accept_frame(struct ccl_proxy *proxy, struct transfer *transfer,
                         const struct ccl_frame_header *header, size_t max_payload)
{
    enum ccl_frame_verdict verdict =
        ccl_frame_accept(&transfer->channel, header, transfer->request.received, max_payload);

    if (verdict == CCL_FRAME_BAD_LENGTH)
        link_fail(transfer->slot->link, "a frame has the wrong length");
    if (verdict == CCL_FRAME_FOREIGN && !proxy->warned) {
        npu_log(NPU_LOG_WARN, "%s: rank %d is dropping data that no rank sent", proxy->comm->name,
                proxy->comm->rank);
        proxy->warned = true;
    }
    return verdict == CCL_FRAME_GOOD;
}

static void complete(struct ccl_proxy *proxy, struct transfer *transfer)
{
    struct slot *slot = transfer->slot;
    struct ccl_frame_header *header = &slot->frame->header;
    bool sent = slot->link->direction == CCL_OUT;

    transfer->posted = false;
    if (transfer->request.error) {
        link_fail(slot->link, transfer->request.error);
        return;
    }
    if (transfer == &slot->grants) {
        accept_frame(proxy, transfer, &slot->grant, 0);
        return;
    }
    if (!sent && !accept_frame(proxy, transfer, header, CCL_SLOT_SIZE))
        return;
    proxy->bytes[slot->link->direction] += ccl_envelope_size(header->envelope);
    slot->device_token->envelope = header->envelope;
    __atomic_store_n(&slot->proxy_token->semaphore.value, 0, __ATOMIC_SEQ_CST);
    npu_semaphore_signal(proxy->comm->device, &slot->device_token->semaphore, NPU_SIGNAL_MAX,
                         sent ? CCL_SIGNATURE_CREDIT : header->signature);
}

static void *proxy_run(void *data)
{
    struct ccl_proxy *proxy = data;

    while (!proxy->stopping) {
        struct ccl_fabric_request *request;
        bool settled = true, progressed = false;
        eventfd_t count;

        eventfd_read(proxy->wake, &count);
        for (struct link *link = proxy->links; link; link = link->next) {
            npu_status status = serve_link(proxy, link);

            if (status == NPU_NOT_READY)
                settled = false;
            else if (status)
                link_fail(link, npu_last_error());
        }
        while ((request = ccl_fabric_reap(proxy->fabric))) {
            complete(proxy, (struct transfer *)request);
            progressed = true;
        }
        if (!progressed && !proxy->stopping)
            ccl_fabric_wait(proxy->fabric, proxy->wake, settled ? IDLE_MS : RETRY_MS);
    }
    return NULL;
}

/* A thread cannot sleep on a semaphore and a descriptor at once; this one turns one into the other.
 */
static void *relay_run(void *data)
{
    struct ccl_proxy *proxy = data;
    struct npu_semaphore *kick = &ccl_comm_control(proxy->comm)->proxy_kick;

    for (;;) {
        uint64_t seen = __atomic_load_n(&kick->value, __ATOMIC_SEQ_CST);

        eventfd_write(proxy->wake, 1);
        if (proxy->stopping || npu_semaphore_wait(proxy->comm->device, kick, seen + 1, NPU_FOREVER))
            return NULL;
    }
}

npu_status ccl_proxy_create(npu_ccl_comm *comm, struct ccl_fabric_name *out_name)
{
    struct ccl_proxy *proxy = calloc(1, sizeof(*proxy));

    NPU_TRY_ALLOC(proxy);
    comm->proxy = proxy;
    proxy->comm = comm;
    proxy->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (proxy->wake < 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot create an eventfd: %m");
    return ccl_fabric_open(&comm->address, comm->rank_count, &proxy->fabric, out_name);
}

npu_status ccl_proxy_add_peer(struct ccl_proxy *proxy, int rank, const struct ccl_fabric_name *name)
{
    return ccl_fabric_add_peer(proxy->fabric, rank, name);
}

npu_status ccl_proxy_start(struct ccl_proxy *proxy)
{
    NPU_TRY(npu_thread_start("npu-ccl-proxy", proxy_run, proxy, &proxy->threads[0]));
    proxy->thread_count++;
    NPU_TRY(npu_thread_start("npu-ccl-relay", relay_run, proxy, &proxy->threads[1]));
    proxy->thread_count++;
    return NPU_OK;
}

static bool is_sending(struct ccl_proxy *proxy)
{
    for (struct link *link = proxy->links; link; link = link->next) {
        if (link->direction != CCL_OUT || link->failed_at || proxy->comm->peers[link->rank].left)
            continue;
        for (struct slot *slot = link->slots; slot < link->slots + CCL_SLOTS; slot++)
            if (proxy_token(slot) || (!needs_confirmation(link) && !is_granted(slot)))
                return true;
    }
    return false;
}

npu_status ccl_proxy_flush(struct ccl_proxy *proxy, uint64_t deadline)
{
    while (proxy->fabric && is_sending(proxy) && !proxy->comm->failed && npu_now() < deadline) {
        NPU_TRY(npu_check_interrupt());
        usleep(1000);
    }
    return NPU_OK;
}

void ccl_proxy_stop(struct ccl_proxy *proxy)
{
    proxy->stopping = true;
    if (proxy->thread_count) {
        npu_semaphore_signal(proxy->comm->device, &ccl_comm_control(proxy->comm)->proxy_kick,
                             NPU_SIGNAL_ADD, 1);
        eventfd_write(proxy->wake, 1);
    }
    while (proxy->thread_count)
        pthread_join(proxy->threads[--proxy->thread_count], NULL);
    ccl_fabric_close(proxy->fabric);
    proxy->fabric = NULL;
}

void ccl_proxy_destroy(struct ccl_proxy *proxy)
{
    if (!proxy)
        return;
    for (struct link *next, *link = proxy->links; link; link = next) {
        next = link->next;
        npu_memory_free_idle(link->memory);
        free(link);
    }
    npu_close(&proxy->wake);
    free(proxy);
}

static npu_status alloc_link_memory(int device, struct link_memory **out_memory)
{
    npu_stream *stream;

    NPU_TRY(npu_stream_get_default(device, &stream));
    checker_is_internal = true;
    npu_status status = npu_memory_alloc_host(sizeof(**out_memory), 0, (void **)out_memory);

    checker_is_internal = false;
    NPU_TRY(status);
    status = npu_check_range(stream, *out_memory, sizeof(**out_memory), "ccl", "a pipe");

    if (status)
        npu_memory_free_idle(*out_memory);
    return status;
}

static void slot_init(const npu_ccl_comm *comm, struct link *link, int index)
{
    struct slot *slot = &link->slots[index];
    bool outgoing = link->direction == CCL_OUT;
    int sender = outgoing ? comm->rank : link->rank, receiver = outgoing ? link->rank : comm->rank;
    int channel = 2 * ((int)link->traffic * CCL_SLOTS + index);

    slot->link = link;
    slot->device_token = &link->memory->device_waits[index];
    slot->proxy_token = &link->memory->proxy_waits[index];
    slot->frame = &link->memory->frames[index];
    slot->frames.slot = slot->grants.slot = slot;
    ccl_channel_init(&slot->frames.channel, &comm->session_key, sender, receiver, channel);
    ccl_channel_init(&slot->grants.channel, &comm->session_key, receiver, sender, channel + 1);
    (outgoing ? slot->device_token : slot->proxy_token)->semaphore.value = CCL_SIGNATURE_CREDIT;
}

npu_status ccl_proxy_attach(struct ccl_proxy *proxy, struct ccl_pipe *pipe, int rank,
                            enum ccl_traffic traffic, enum ccl_direction direction)
{
    struct link_memory *memory;

    NPU_TRY(alloc_link_memory(proxy->comm->device, &memory));
    struct link *link = malloc(sizeof(*link));

    if (!link) {
        npu_memory_free_idle(memory);
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a pipe");
    }
    *link = (struct link){.next = proxy->links,
                          .memory = memory,
                          .rank = rank,
                          .traffic = traffic,
                          .direction = direction};
    pipe->mine = memory->device_waits;
    pipe->theirs = memory->proxy_waits;
    pipe->remote = true;
    for (int slot = 0; slot < CCL_SLOTS; slot++) {
        slot_init(proxy->comm, link, slot);
        pipe->slots[slot] = memory->frames[slot].payload;
    }
    proxy->links = link;
    eventfd_write(proxy->wake, 1);
    return NPU_OK;
}

npu_status ccl_proxy_open_pipe(struct ccl_proxy *proxy, int rank, enum ccl_traffic traffic)
{
    struct ccl_pipe *pipe;

    NPU_TRY(ccl_pipe_get(proxy->comm, rank, traffic, CCL_IN, &pipe));
    for (struct link *link = proxy->links; link; link = link->next)
        if (link->rank == rank && link->traffic == traffic && link->direction == CCL_IN)
            link->open = true;
    eventfd_write(proxy->wake, 1);
    return NPU_OK;
}

void ccl_proxy_check(struct ccl_proxy *proxy)
{
    npu_ccl_comm *comm = proxy->comm;

    for (struct link *link = proxy->links; link; link = link->next)
        if (link->failed_at && npu_now() >= link->failed_at + EXPLANATION_MS * NPU_MS &&
            !comm->peers[link->rank].left)
            ccl_comm_fail(comm, NPU_ERROR_REMOTE, "the network failed between ranks %d and %d: %s",
                          comm->rank, link->rank, link->error.text);
}

uint64_t ccl_proxy_bytes(struct ccl_proxy *proxy, enum ccl_direction direction)
{
    return proxy->bytes[direction];
}

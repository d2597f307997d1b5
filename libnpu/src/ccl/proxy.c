// SPDX-License-Identifier: MIT
#include "proxy.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A peer's death or goodbye breaks its connections too, and is the better explanation. */
#define EXPLANATION_MS 1000
#define RETRY_MS       1
#define IDLE_MS        100

/* What crosses the network for one slot: the token's value, then the payload. */
struct frame {
    uint64_t signature;
    _Alignas(64) uint8_t payload[CCL_SLOT_SIZE];
};

#define FRAME_HEADER_SIZE offsetof(struct frame, payload)

/* In pinned memory. */
struct link_memory {
    struct ccl_token device_waits[CCL_SLOTS];
    struct ccl_token proxy_waits[CCL_SLOTS];
    uint64_t sizes[CCL_SLOTS];
    struct frame frames[CCL_SLOTS];
};

/* A slot has its own tag and one frame in flight, so frames cannot overtake each other. */
struct transfer {
    struct ccl_fabric_request request;
    struct link *link;
    int slot;
    atomic_bool posted;
};

struct link {
    struct link *next;
    struct link_memory *memory;
    int rank;
    enum ccl_traffic traffic;
    enum ccl_direction direction;
    struct transfer transfers[CCL_SLOTS];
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
    _Atomic uint64_t bytes[CCL_DIRECTIONS];
};

static uint64_t *proxy_token(struct link *link, int slot)
{
    return &link->memory->proxy_waits[slot].semaphore.value;
}

static void link_fail(struct link *link, const char *cause)
{
    if (link->failed_at)
        return;
    ccl_error_set(&link->error, NPU_ERROR_REMOTE, "%s", cause);
    link->failed_at = ccl_now();
}

/* Returns false if the fabric wants another try. */
static bool post(struct ccl_proxy *proxy, struct link *link, int slot)
{
    struct transfer *transfer = &link->transfers[slot];
    struct frame *frame = &link->memory->frames[slot];
    uint64_t token = __atomic_load_n(proxy_token(link, slot), __ATOMIC_SEQ_CST);
    int sender = link->direction == CCL_OUT ? proxy->comm->rank : link->rank;
    uint64_t tag = (sender * CCL_TRAFFICS + link->traffic) * CCL_SLOTS + slot;
    npu_status status;

    /* After a failure, whatever the device stages is garbage. */
    if (!token || transfer->posted || link->failed_at || ccl_comm_status(proxy->comm))
        return true;
    if (link->direction == CCL_OUT) {
        frame->signature = token;
        status = ccl_fabric_send(proxy->fabric, link->rank, tag, frame,
                                 FRAME_HEADER_SIZE + link->memory->sizes[slot], &transfer->request);
    } else {
        status = ccl_fabric_receive(proxy->fabric, tag, frame, sizeof(*frame), &transfer->request);
    }
    if (status == NPU_OK)
        transfer->posted = true;
    else if (status != NPU_NOT_READY)
        link_fail(link, npu_last_error());
    return status != NPU_NOT_READY;
}

static void complete(struct ccl_proxy *proxy, struct transfer *transfer)
{
    struct link *link = transfer->link;
    struct link_memory *memory = link->memory;
    int slot = transfer->slot;
    bool sent = link->direction == CCL_OUT;

    if (transfer->request.error) {
        link_fail(link, transfer->request.error);
        return;
    }
    proxy->bytes[link->direction] +=
        sent ? memory->sizes[slot] : transfer->request.received - FRAME_HEADER_SIZE;
    __atomic_store_n(proxy_token(link, slot), 0, __ATOMIC_SEQ_CST);
    transfer->posted = false;
    npu_semaphore_signal(proxy->comm->device, &memory->device_waits[slot].semaphore, NPU_SIGNAL_MAX,
                         sent ? CCL_SIGNATURE_CREDIT : memory->frames[slot].signature);
}

static void *proxy_run(void *data)
{
    struct ccl_proxy *proxy = data;

    while (!proxy->stopping) {
        struct ccl_fabric_request *request;
        bool settled = true, progressed = false;
        eventfd_t count;

        eventfd_read(proxy->wake, &count);
        for (struct link *link = proxy->links; link; link = link->next)
            for (int slot = 0; slot < CCL_SLOTS; slot++)
                settled &= post(proxy, link, slot);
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

    if (!proxy)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a proxy");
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
    NPU_TRY(ccl_thread_start(&proxy->threads[0], "npu-ccl-proxy", proxy_run, proxy));
    proxy->thread_count++;
    NPU_TRY(ccl_thread_start(&proxy->threads[1], "npu-ccl-relay", relay_run, proxy));
    proxy->thread_count++;
    return NPU_OK;
}

static bool is_sending(struct ccl_proxy *proxy)
{
    for (struct link *link = proxy->links; link; link = link->next) {
        if (link->direction != CCL_OUT || link->failed_at || proxy->comm->peers[link->rank].left)
            continue;
        for (int slot = 0; slot < CCL_SLOTS; slot++)
            if (__atomic_load_n(proxy_token(link, slot), __ATOMIC_SEQ_CST))
                return true;
    }
    return false;
}

void ccl_proxy_flush(struct ccl_proxy *proxy, uint64_t deadline)
{
    while (proxy->fabric && is_sending(proxy) && !proxy->comm->failed && ccl_now() < deadline)
        usleep(1000);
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
    if (proxy->wake >= 0)
        close(proxy->wake);
    free(proxy);
}

static npu_status alloc_link_memory(int device, struct link_memory **out_memory)
{
    npu_stream *stream;

    NPU_TRY(npu_stream_get_default(device, &stream));
    NPU_TRY(npu_memory_alloc_host(sizeof(**out_memory), 0, (void **)out_memory));
    npu_status status = npu_check_range(stream, *out_memory, sizeof(**out_memory), "ccl", "a pipe");

    if (status)
        npu_memory_free_idle(*out_memory);
    return status;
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
    pipe->sizes = memory->sizes;
    for (int slot = 0; slot < CCL_SLOTS; slot++) {
        link->transfers[slot].link = link;
        link->transfers[slot].slot = slot;
        pipe->slots[slot] = memory->frames[slot].payload;
        (direction == CCL_OUT ? pipe->mine : pipe->theirs)[slot].semaphore.value =
            CCL_SIGNATURE_CREDIT;
    }
    proxy->links = link;
    eventfd_write(proxy->wake, 1);
    return NPU_OK;
}

void ccl_proxy_check(struct ccl_proxy *proxy)
{
    npu_ccl_comm *comm = proxy->comm;

    for (struct link *link = proxy->links; link; link = link->next)
        if (link->failed_at && ccl_now() >= link->failed_at + EXPLANATION_MS &&
            !comm->peers[link->rank].left)
            ccl_comm_fail(comm, NPU_ERROR_REMOTE, "the network failed between ranks %d and %d: %s",
                          comm->rank, link->rank, link->error.text);
}

uint64_t ccl_proxy_bytes(struct ccl_proxy *proxy, enum ccl_direction direction)
{
    return proxy->bytes[direction];
}

// SPDX-License-Identifier: MIT
#include "fabric.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/support.h"

#define LIBRARY     "libfabric.so.1"
#define API_VERSION FI_VERSION(1, 11)
/* A rank has few messages in flight, and providers size their buffer pools by this. */
#define QUEUE_SIZE 64

struct ccl_fabric {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *peers;
    struct fid_cq *completions;
    struct fid_ep *endpoint;
    int wait_fd; /* -1 if the provider has none */
    fi_addr_t addresses[];
};

/* The rest of the interface is inline, and calls through the objects. */
static struct {
    typeof(fi_getinfo) *getinfo;
    typeof(fi_dupinfo) *dupinfo;
    typeof(fi_freeinfo) *freeinfo;
    typeof(fi_fabric) *fabric;
    typeof(fi_strerror) *strerror;
    typeof(fi_version) *version;
    char error[256];
} library;

static void load_library(void)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
    struct sigaction saved[NPU_COUNT_OF(signals)];

    /* The PSM libraries that it links take these signals over as they load. */
    for (size_t i = 0; i < NPU_COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &saved[i]);
    void *handle = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

    for (size_t i = 0; i < NPU_COUNT_OF(signals); i++)
        sigaction(signals[i], &saved[i], NULL);
    if (!handle || !(library.getinfo = dlsym(handle, "fi_getinfo")) ||
        !(library.dupinfo = dlsym(handle, "fi_dupinfo")) ||
        !(library.freeinfo = dlsym(handle, "fi_freeinfo")) ||
        !(library.fabric = dlsym(handle, "fi_fabric")) ||
        !(library.version = dlsym(handle, "fi_version")) ||
        !(library.strerror = dlsym(handle, "fi_strerror")))
        snprintf(library.error, sizeof(library.error), "%s", dlerror());
}

static npu_status check(const char *call, ssize_t result)
{
    if (result >= 0)
        return NPU_OK;
    return npu_fail(NPU_ERROR_SYSTEM, "libfabric: %s: %s", call, library.strerror((int)-result));
}

static npu_status find_provider(const union ccl_address *address, struct fi_info **out_info)
{
    struct fi_info *hints = library.dupinfo(NULL);
    union ccl_address source = *address;

    if (!hints)
        return check("fi_dupinfo", -FI_ENOMEM);
    ccl_address_set_port(&source, 0);
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->addr_format = source.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    hints->src_addr = &source;
    hints->src_addrlen = ccl_address_size(&source);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->tx_attr->size = QUEUE_SIZE;
    hints->tx_attr->inject_size = CCL_FABRIC_INJECT_SIZE;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

    int result = library.getinfo(API_VERSION, NULL, NULL, 0, hints, out_info);

    hints->src_addr = NULL;
    library.freeinfo(hints);
    return check("no provider of tagged messages for this address", result);
}

static npu_status open_endpoint(struct ccl_fabric *fabric, struct ccl_fabric_name *out_name)
{
    struct fi_av_attr peers = {.type = FI_AV_TABLE};
    struct fi_cq_attr completions = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    size_t size = sizeof(*out_name);

    NPU_TRY(check("fi_fabric", library.fabric(fabric->info->fabric_attr, &fabric->fabric, NULL)));
    NPU_TRY(check("fi_domain", fi_domain(fabric->fabric, fabric->info, &fabric->domain, NULL)));
    NPU_TRY(check("fi_av_open", fi_av_open(fabric->domain, &peers, &fabric->peers, NULL)));
    if (fi_cq_open(fabric->domain, &completions, &fabric->completions, NULL) == 0) {
        NPU_TRY(check("fi_control",
                      fi_control(&fabric->completions->fid, FI_GETWAIT, &fabric->wait_fd)));
    } else {
        completions.wait_obj = FI_WAIT_NONE;
        NPU_TRY(check("fi_cq_open",
                      fi_cq_open(fabric->domain, &completions, &fabric->completions, NULL)));
    }
    NPU_TRY(
        check("fi_endpoint", fi_endpoint(fabric->domain, fabric->info, &fabric->endpoint, NULL)));
    NPU_TRY(check("fi_ep_bind", fi_ep_bind(fabric->endpoint, &fabric->peers->fid, 0)));
    NPU_TRY(check("fi_ep_bind",
                  fi_ep_bind(fabric->endpoint, &fabric->completions->fid, FI_TRANSMIT | FI_RECV)));
    NPU_TRY(check("fi_enable", fi_enable(fabric->endpoint)));
    return check("fi_getname", fi_getname(&fabric->endpoint->fid, out_name, &size));
}

npu_status ccl_fabric_open(const union ccl_address *address, int rank_count,
                           struct ccl_fabric **out_fabric, struct ccl_fabric_name *out_name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_library);
    if (library.error[0])
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "ranks on several hosts need libfabric: %s",
                        library.error);

    struct ccl_fabric *fabric = calloc(1, sizeof(*fabric) + rank_count * sizeof(fi_addr_t));

    NPU_TRY_ALLOC(fabric);
    fabric->wait_fd = -1;
    npu_status status = find_provider(address, &fabric->info);

    if (!status)
        status = open_endpoint(fabric, out_name);
    if (status) {
        ccl_fabric_close(fabric);
        return status;
    }
    npu_log(NPU_LOG_INFO, "ccl: reaching other hosts through libfabric %u.%u's %s on %s",
            FI_MAJOR(library.version()), FI_MINOR(library.version()),
            fabric->info->fabric_attr->prov_name, fabric->info->domain_attr->name);
    *out_fabric = fabric;
    return NPU_OK;
}

void ccl_fabric_close(struct ccl_fabric *fabric)
{
    if (!fabric)
        return;
    /* Each object begins with its fid. */
    void *objects[] = {fabric->endpoint, fabric->completions, fabric->peers, fabric->domain,
                       fabric->fabric};

    for (size_t i = 0; i < NPU_COUNT_OF(objects); i++)
        if (objects[i])
            fi_close(objects[i]);
    library.freeinfo(fabric->info);
    free(fabric);
}

npu_status ccl_fabric_add_peer(struct ccl_fabric *fabric, int rank,
                               const struct ccl_fabric_name *name)
{
    int added = fi_av_insert(fabric->peers, name, 1, &fabric->addresses[rank], 0, NULL);

    return check("fi_av_insert", added ? added : -FI_EINVAL);
}

static npu_status check_post(const char *call, ssize_t result)
{
    return result == -FI_EAGAIN ? NPU_NOT_READY : check(call, result);
}

npu_status ccl_fabric_send(struct ccl_fabric *fabric, int rank, uint64_t tag, const void *data,
                           size_t size, bool confirmed, struct ccl_fabric_request *request)
{
    struct iovec piece = {(void *)data, size};
    struct fi_msg_tagged message = {.msg_iov = &piece,
                                    .iov_count = 1,
                                    .addr = fabric->addresses[rank],
                                    .tag = tag,
                                    .context = request};
    uint64_t flags = FI_COMPLETION | (confirmed ? FI_TRANSMIT_COMPLETE : FI_INJECT_COMPLETE);

    return check_post("fi_tsendmsg", fi_tsendmsg(fabric->endpoint, &message, flags));
}

npu_status ccl_fabric_inject(struct ccl_fabric *fabric, int rank, uint64_t tag, const void *data,
                             size_t size)
{
    return check_post("fi_tinject",
                      fi_tinject(fabric->endpoint, data, size, fabric->addresses[rank], tag));
}

npu_status ccl_fabric_receive(struct ccl_fabric *fabric, uint64_t tag, void *data, size_t size,
                              struct ccl_fabric_request *request)
{
    return check_post(
        "fi_trecv", fi_trecv(fabric->endpoint, data, size, NULL, FI_ADDR_UNSPEC, tag, 0, request));
}

struct ccl_fabric_request *ccl_fabric_reap(struct ccl_fabric *fabric)
{
    struct ccl_fabric_request *request = NULL;
    struct fi_cq_err_entry failure = {0};
    struct fi_cq_msg_entry entry;
    ssize_t result = fi_cq_read(fabric->completions, &entry, 1);

    if (result == 1) {
        request = entry.op_context;
        request->received = entry.len;
        request->error = NULL;
    } else if (result == -FI_EAVAIL && fi_cq_readerr(fabric->completions, &failure, 0) == 1) {
        request = failure.op_context;
        if (request) {
            request->received = SIZE_MAX;
            request->error =
                abs(failure.err) == FI_ETRUNC ? NULL : library.strerror(abs(failure.err));
        }
    }
    return request;
}

void ccl_fabric_wait(struct ccl_fabric *fabric, int fd, int timeout_ms)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {fabric->wait_fd, POLLIN, 0}};
    struct fid *waited = &fabric->completions->fid;

    if (fabric->wait_fd < 0)
        poll(fds, 1, 1);
    else if (fi_trywait(fabric->fabric, &waited, 1) == FI_SUCCESS)
        poll(fds, 2, timeout_ms);
}

// SPDX-License-Identifier: MIT
/* What only the debug kernel can do: fail allocations, and run the driver's KUnit tests. */
#include "admin.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEBUG "/sys/kernel/debug/"

static const char *const kunit_suites[] = {"npu_vram", "npu_pgtable"};

TEST_LOOP(kunit, COUNT(kunit_suites))
{
    const char *results = read_text(text(DEBUG "kunit/%s/results", kunit_suites[_i]));

    ck_assert_msg(strstr(results, text("\nok 1 %s", kunit_suites[_i])) &&
                      strstr(results, "fail:0 skip:0"),
                  "%s", results);
}

/* What the operations below work on. Each undoes itself if it succeeds. */
struct fixture {
    struct client client;
    struct queue queue;
    struct buffer buffer;
    uint32_t timeline;
    uint64_t point;
    int peer_dmabufs[2];
    void *memory;
    int fail_nth;
    int nth;
    bool failed;
};

/* Makes the call with its nth allocation or user copy failing. */
static int failing(struct fixture *f, int fd, unsigned long request, void *argument)
{
    char number[16];
    int length = snprintf(number, sizeof(number), "%d", f->nth);

    if (pwrite(f->fail_nth, number, length, 0) != length)
        abort();
    int error = call(fd, request, argument);

    /* Reading it back copies to user space too, and may take the failure that was left. */
    f->failed = pread(f->fail_nth, number, sizeof(number), 0) > 0 && number[0] == '0';
    while (pwrite(f->fail_nth, "0", 1, 0) != 1)
        ;
    return error;
}

static int create_context(struct fixture *f)
{
    int fd = device_open(0);
    int error = failing(f, fd, DRM_IOCTL_NPU_CONTEXT_CREATE, &(struct drm_npu_context_create){0});

    OK(close(fd));
    return error;
}

/* The handle is the next in line even if copying it out is what failed. */
static int close_new_handle(struct fixture *f, int error)
{
    int closed = handle_close(f->client.fd, f->buffer.handle + 1);

    if (error != EFAULT)
        EXPECT(error ? EINVAL : 0, closed);
    return error;
}

static int create_object(struct fixture *f, uint32_t placement, uint64_t size)
{
    struct drm_npu_bo_create create = {.size = size, .placement = placement};

    return close_new_handle(f, failing(f, f->client.fd, DRM_IOCTL_NPU_BO_CREATE, &create));
}

static int create_device_object(struct fixture *f)
{
    return create_object(f, DEVICE, 5 * MIB + PAGE);
}

static int create_host_object(struct fixture *f)
{
    return create_object(f, HOST, 2 * MIB + 2 * PAGE);
}

static int register_memory(struct fixture *f)
{
    struct drm_npu_bo_userptr userptr = {.pointer = (uintptr_t)f->memory, .size = 4 * PAGE};

    return close_new_handle(f, failing(f, f->client.fd, DRM_IOCTL_NPU_BO_USERPTR, &userptr));
}

static int import(struct fixture *f, uint32_t placement)
{
    struct drm_prime_handle prime = {.fd = f->peer_dmabufs[placement]};

    return close_new_handle(f, failing(f, f->client.fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime));
}

static int import_device_memory(struct fixture *f)
{
    return import(f, DEVICE);
}

static int import_host_memory(struct fixture *f)
{
    return import(f, HOST);
}

/* Across a boundary of the top table, so that it fails with some tables made and filled. */
static int bind_object(struct fixture *f)
{
    struct drm_npu_vm_bind bind = {
        .handle = f->buffer.handle, .address = UNBOUND - PAGE, .size = f->buffer.size};
    int error = failing(f, f->client.fd, DRM_IOCTL_NPU_VM_BIND, &bind);

    if (!error)
        OK(client_unbind(&f->client, bind.address, bind.size));
    return error;
}

static int create_queue(struct fixture *f)
{
    struct drm_npu_queue_create create = {0};

    if (f->client.mode == DIRECT)
        create = (struct drm_npu_queue_create){
            .ring = f->buffer.address, .ring_size = PAGE, .control = f->buffer.address + PAGE};
    int error = failing(f, f->client.fd, DRM_IOCTL_NPU_QUEUE_CREATE, &create);

    if (!error)
        OK(NPU(f->client.fd, QUEUE_DESTROY, queue_destroy, .id = create.id));
    for (uint32_t id = f->queue.id + 1; device_usage(f->client.fd).file_queues > 1; id++) {
        EXPECT(EFAULT, error);
        NPU(f->client.fd, QUEUE_DESTROY, queue_destroy, .id = id);
    }
    return error;
}

static int submit_job(struct fixture *f)
{
    struct drm_npu_sync syncs[] = {{.handle = f->queue.syncobj},
                                   {f->timeline, DRM_NPU_SYNC_SIGNAL, ++f->point},
                                   {f->queue.syncobj, DRM_NPU_SYNC_SIGNAL, 0}};
    struct drm_npu_submit submit = {.queue = f->queue.id,
                                    .syncs = (uintptr_t)syncs,
                                    .sync_count = COUNT(syncs),
                                    .sync_stride = sizeof(syncs[0])};
    int error = failing(f, f->client.fd, DRM_IOCTL_NPU_SUBMIT, &submit);

    OK(queue_finish(&f->queue));
    return error;
}

static const struct {
    int (*operation)(struct fixture *f);
    uint32_t mode;
} operations[] = {
    {create_context, FENCED},  {create_device_object, FENCED}, {create_host_object, FENCED},
    {register_memory, FENCED}, {import_device_memory, FENCED}, {import_host_memory, FENCED},
    {bind_object, FENCED},     {create_queue, FENCED},         {create_queue, DIRECT},
    {submit_job, FENCED},
};

static int allow_failures(void)
{
    OK(write_text(DEBUG "failslab/ignore-gfp-wait", "0"));
    OK(write_text(DEBUG "failslab/verbose", "0"));
    OK(write_text(DEBUG "fail_page_alloc/ignore-gfp-wait", "0"));
    OK(write_text(DEBUG "fail_page_alloc/ignore-gfp-highmem", "0"));
    OK(write_text(DEBUG "fail_page_alloc/min-order", "0"));
    OK(write_text(DEBUG "fail_page_alloc/verbose", "0"));
    OK(write_text(DEBUG "fail_usercopy/verbose", "0"));
    return open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC);
}

TEST_LOOP(each_allocation_fails_in_turn, COUNT(operations))
{
    struct fixture f = {.client = client_open(0, operations[_i].mode),
                        .fail_nth = allow_failures()};
    struct client peer = client_open(1, DIRECT);
    int refusals = 0;

    f.queue = queue_create(&f.client, DRM_NPU_PRIORITY_NORMAL);
    f.buffer = buffer_create(&f.client, DEVICE, 2 * PAGE);
    f.timeline = syncobj_create(f.client.fd);
    f.memory = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (uint32_t placement = DEVICE; placement <= HOST; placement++)
        f.peer_dmabufs[placement] =
            handle_export(peer.fd, buffer_create(&peer, placement, 4 * PAGE).handle);
    queue_delay(&f.queue, 0);
    OK(queue_finish(&f.queue));
    struct counters counters = counters_read(0);
    struct drm_npu_usage usage = device_usage(f.client.fd);

    do {
        f.nth++;
        int error = operations[_i].operation(&f);

        ck_assert_msg(!error || (f.failed && (error == ENOMEM || error == EFAULT)),
                      "failure %d gave error %d", f.nth, error);
        refusals += error == ENOMEM;
        counters_expect(0, &counters);
        EXPECT(usage.file_memory, device_usage(f.client.fd).file_memory);
        EXPECT(usage.file_pinned, device_usage(f.client.fd).file_pinned);
    } while (f.failed);

    ck_assert_int_ge(refusals, 3);
    EXPECT(0, proc_value("/proc/self/status", "VmPin"));
    client_check_works(&f.client);
}

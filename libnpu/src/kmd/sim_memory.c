// SPDX-License-Identifier: MIT
/*
 * The in-process device's memory.
 *
 * Device memory is anonymous, because only that kind gets huge pages on a stock kernel and the
 * engines are much faster on them. An object moves into a memfd, in place, when it is first
 * exported.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kmd/sim.h"
#include "npu_pagetable.h"

/* From Linux 5.14. A wheel is built with older headers. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ  22
#define MADV_POPULATE_WRITE 23
#endif

#define SPAN_FACTOR 4
#define ANONYMOUS   (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static bool map_anonymous(void *address, size_t size)
{
    if (mmap(address, size, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        return false;
    madvise(address, size, MADV_HUGEPAGE);
    return true;
}

/* A child cannot use the device, and sharing with it would make each later write copy a page. */
static bool map_heap(void *address, size_t size)
{
    return map_anonymous(address, size) && !madvise(address, size, MADV_DONTFORK);
}

static npu_status fail_to_reserve(const struct npu_sim *sim)
{
    return npu_fail_errno(
        "a device of %" PRIu64
        " MiB needs %zu MiB of address space (set NPU_SIM_MEMORY lower for a smaller one)",
        sim->base.properties.memory_size >> 20, sim->memory_span >> 20);
}

npu_status npu_sim_heap_init(struct npu_sim *sim)
{
    sim->memory_span = npu_align_up(SPAN_FACTOR * sim->base.properties.memory_size, NPU_HUGE_SIZE);

    uint8_t *start = mmap(NULL, sim->memory_span + NPU_HUGE_SIZE, PROT_NONE, ANONYMOUS, -1, 0);

    if (start == MAP_FAILED)
        return fail_to_reserve(sim);

    size_t lead = -(uintptr_t)start % NPU_HUGE_SIZE;

    sim->memory = start + lead;
    if (lead)
        munmap(start, lead);
    munmap(sim->memory + sim->memory_span, NPU_HUGE_SIZE - lead);
    if (!map_heap(sim->memory, sim->memory_span))
        return fail_to_reserve(sim);
    NPU_TRY_ALLOC(npu_extents_init(&sim->heap, NPU_PAGE_SIZE, sim->memory_span - NPU_PAGE_SIZE));
    NPU_TRY_ALLOC(npu_extents_take(&sim->heap, NPU_PAGE_SIZE, NPU_PAGE_SIZE, &sim->root));
    return NPU_OK;
}

void npu_sim_heap_fini(struct npu_sim *sim)
{
    if (sim->memory)
        munmap(sim->memory, sim->memory_span);
    npu_extents_fini(&sim->heap);
}

static npu_status take_from_heap(struct sim_memory *memory)
{
    struct npu_sim *sim = npu_sim_of(memory->base.owner);
    size_t size = memory->base.size;
    uint64_t offset;

    NPU_GUARD(&sim->lock);
    if (size > sim->base.properties.memory_size - sim->memory_used ||
        !npu_extents_take(&sim->heap, size, size >= NPU_HUGE_SIZE ? NPU_HUGE_SIZE : NPU_PAGE_SIZE,
                          &offset))
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "out of device memory");
    sim->memory_used += size;
    memory->data = sim->memory + offset;
    memory->in_heap = true;
    return NPU_OK;
}

static void give_to_heap(struct sim_memory *memory)
{
    struct npu_sim *sim = npu_sim_of(memory->base.owner);
    uint64_t offset = (uint64_t)(memory->data - sim->memory);
    /* Importers keep the memfd's pages. A range that cannot be replaced is never used again. */
    bool reusable = memory->fd < 0 || map_heap(memory->data, memory->base.size);

    NPU_GUARD(&sim->lock);
    if (reusable) {
        sim->api->write(sim->model, NPU_REG_ZERO_ADDR, offset, 8);
        sim->api->write(sim->model, NPU_REG_ZERO_SIZE, memory->base.size, 8);
        npu_extents_give(&sim->heap, offset, memory->base.size);
    }
    sim->memory_used -= memory->base.size;
}

/* Sealed, since a file that shrank would crash every process that has it mapped. */
static int create_memfd(size_t size)
{
    NPU_AUTO_CLOSE int fd = memfd_create("npu", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, (off_t)size) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return -1;
    return NPU_STEAL_FD(fd);
}

/* Maps the object's file at an address, or anywhere for NULL. */
static npu_status map_file(struct sim_memory *memory, void *address)
{
    void *data = memory->fd < 0 ? MAP_FAILED
                                : mmap(address, memory->base.size, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | (address ? MAP_FIXED : 0), memory->fd, 0);

    if (data == MAP_FAILED)
        return npu_fail_errno("cannot map %zu bytes of shared memory", memory->base.size);
    madvise(data, memory->base.size, MADV_HUGEPAGE);
    memory->data = data;
    return NPU_OK;
}

/* The device gets a mapping of its own. */
static npu_status map_twice(struct sim_memory *memory)
{
    memory->fd = create_memfd(memory->base.size);
    NPU_TRY(map_file(memory, memory->base.address));
    NPU_TRY(map_file(memory, NULL));
    npu_close(&memory->fd);
    return NPU_OK;
}

/* The model would crash the process where a driver refuses to pin. */
static npu_status check_user_pages(const struct npu_kmd_memory *range)
{
    bool write = range->kind == NPU_KMD_USER;

    /* Kernels before 5.14 do not know this advice, and refuse even an empty range. */
    if (madvise(range->address, 0, MADV_POPULATE_READ) ||
        !madvise(range->address, range->size, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return NPU_OK;
    return npu_invalid("the memory at %p is not all %s", range->address,
                       write ? "writable" : "readable");
}

npu_status npu_sim_memory_create(struct npu_kmd_memory *range, int fd)
{
    struct sim_memory *memory = (struct sim_memory *)range;

    memory->data = range->address;
    memory->fd = -1;
    if (fd >= 0) {
        int seals = fcntl(fd, F_GET_SEALS);

        if (seals < 0 || !(seals & F_SEAL_SHRINK))
            return npu_invalid("fd is not a memfd that is sealed against shrinking");
        memory->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        return map_file(memory, range->kind == NPU_KMD_DEVICE ? NULL : range->address);
    }

    switch (range->kind) {
    case NPU_KMD_DEVICE:
        return take_from_heap(memory);
    case NPU_KMD_HOST:
        if (range->size / NPU_PAGE_SIZE > (size_t)sysconf(_SC_PHYS_PAGES))
            return npu_fail_no_memory();
        if (range->is_guarded)
            return map_twice(memory);
        return map_anonymous(range->address, range->size) ? NPU_OK : npu_fail_no_memory();
    case NPU_KMD_HOST_SHAREABLE:
        memory->fd = create_memfd(range->size);
        return map_file(memory, range->address);
    default:
        return check_user_pages(range);
    }
}

void npu_sim_memory_destroy(struct npu_kmd_memory *base)
{
    struct sim_memory *memory = (struct sim_memory *)base;

    if (memory->in_heap)
        give_to_heap(memory);
    else if (memory->data != base->address)
        munmap(memory->data, base->size);
    npu_close(&memory->fd);
}

npu_status npu_sim_memory_bind(struct npu_kmd *kmd, struct npu_kmd_memory *base)
{
    struct sim_memory *memory = (struct sim_memory *)base;
    struct npu_sim *sim = npu_sim_of(kmd);
    bool local = memory->in_heap && base->owner == kmd;
    uint64_t target = (uintptr_t)memory->data - (local ? (uintptr_t)sim->memory : 0);
    uint64_t flags =
        (local ? 0 : NPU_PTE_BUS) | (base->kind == NPU_KMD_USER_READ_ONLY ? 0 : NPU_PTE_WRITE);

    NPU_GUARD(&sim->lock);
    NPU_TRY(npu_sim_map(sim, (uintptr_t)base->address, base->size, target, flags));
    memory->bound |= 1U << kmd->properties.index;
    return NPU_OK;
}

void npu_sim_memory_unbind(struct npu_kmd *kmd, struct npu_kmd_memory *base)
{
    struct npu_sim *sim = npu_sim_of(kmd);

    NPU_GUARD(&sim->lock);
    npu_sim_unmap(sim, (uintptr_t)base->address, base->size);
    ((struct sim_memory *)base)->bound &= ~(1U << kmd->properties.index);
}

/* Sends a command to each device in a set, again and again while it is busy. */
static void command_all(uint32_t devices, enum npu_command command)
{
    for (; devices; devices &= devices - 1) {
        struct npu_sim *sim = npu_sim_find((unsigned int)__builtin_ctz(devices));

        for (bool busy = true; busy;) {
            struct npu_request request = {.command = command};

            pthread_mutex_lock(&sim->lock);
            busy = !npu_sim_request(sim, request) && sim->reply.status == NPU_REPLY_BUSY;
            pthread_mutex_unlock(&sim->lock);
            if (busy)
                usleep(200);
        }
    }
}

/* Leaves holes for zeros, so that memory which was never touched still costs nothing. */
static bool write_sparse(int fd, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t piece = npu_min(size - done, 16 * NPU_PAGE_SIZE);
        ssize_t written = (ssize_t)piece;

        if (data[done] || memcmp(data + done, data + done + 1, piece - 1) != 0)
            written = TEMP_FAILURE_RETRY(pwrite(fd, data + done, piece, (off_t)done));
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

static npu_status move_to_memfd(struct sim_memory *memory)
{
    /* Pauses do not nest. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    memory->fd = create_memfd(memory->base.size);
    if (memory->fd < 0)
        return npu_fail_errno("cannot create a memfd");

    pthread_mutex_lock(&lock);
    command_all(memory->bound, NPU_CMD_PAUSE);
    npu_status status = write_sparse(memory->fd, memory->data, memory->base.size)
                            ? map_file(memory, memory->data)
                            : npu_fail_errno("cannot fill a memfd");

    command_all(memory->bound, NPU_CMD_RESUME);
    pthread_mutex_unlock(&lock);

    if (status != NPU_OK)
        npu_close(&memory->fd);
    return status;
}

npu_status npu_sim_memory_export(struct npu_kmd_memory *base, int *out_fd)
{
    struct sim_memory *memory = (struct sim_memory *)base;

    if (memory->fd < 0)
        NPU_TRY(move_to_memfd(memory));
    *out_fd = fcntl(memory->fd, F_DUPFD_CLOEXEC, 0);
    return *out_fd < 0 ? npu_fail_errno("cannot export memory") : NPU_OK;
}

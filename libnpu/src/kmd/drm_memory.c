// SPDX-License-Identifier: MIT
/*
 * The drm back end's memory: GEM objects. Only the owner's file keeps a handle. Another device
 * imports the object just long enough to bind it, since a binding keeps it alive.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "kmd/drm_device.h"

/* The caller holds the lock. Closes the handle if it cannot be counted. */
static npu_status count_handle(struct npu_drm *drm, uint32_t handle, uint32_t *out_handle)
{
    size_t known = drm->handle_capacity;

    if (!npu_array_grow(&drm->handle_users, &drm->handle_capacity, handle, sizeof(uint32_t))) {
        drmCloseBufferHandle(drm->fd, handle);
        return npu_fail_no_memory();
    }
    memset(drm->handle_users + known, 0, (drm->handle_capacity - known) * sizeof(uint32_t));
    drm->handle_users[handle]++;
    *out_handle = handle;
    return NPU_OK;
}

static npu_status keep_handle(struct npu_drm *drm, uint32_t handle, uint32_t *out_handle)
{
    NPU_GUARD(&drm->handles_lock);
    return count_handle(drm, handle, out_handle);
}

static npu_status import_handle(struct npu_drm *drm, int fd, uint32_t *out_handle)
{
    uint32_t handle;

    /* Held throughout, or another thread could close the very handle that the kernel returns. */
    NPU_GUARD(&drm->handles_lock);
    if (!drmPrimeFDToHandle(drm->fd, fd, &handle))
        return count_handle(drm, handle, out_handle);
    if (errno == EINVAL)
        return npu_invalid("fd is not a dma-buf that the device can use");
    return npu_fail_errno("cannot import memory into %s", drm->base.properties.node);
}

static void put_handle(struct npu_drm *drm, uint32_t handle)
{
    NPU_GUARD(&drm->handles_lock);
    if (--drm->handle_users[handle] == 0)
        drmCloseBufferHandle(drm->fd, handle);
}

/* For the caller, a limit on memory is as good as its end. */
static npu_status fail_memory(const char *what, size_t size)
{
    bool exhausted = errno == ENOSPC || errno == EDQUOT || errno == ENOMEM;
    npu_status status = npu_fail_errno("cannot %s %zu bytes", what, size);

    return exhausted ? NPU_ERROR_OUT_OF_MEMORY : status;
}

static bool is_user(const struct npu_kmd_memory *memory)
{
    return memory->kind == NPU_KMD_USER || memory->kind == NPU_KMD_USER_READ_ONLY;
}

static npu_status pin(struct npu_drm *drm, const struct npu_kmd_memory *range, uint32_t *out_handle)
{
    struct drm_npu_bo_userptr arguments = {
        .pointer = (uintptr_t)range->address,
        .size = range->size,
        .flags = range->kind == NPU_KMD_USER_READ_ONLY ? DRM_NPU_BO_READ_ONLY : 0,
    };

    if (!drmIoctl(drm->fd, DRM_IOCTL_NPU_BO_USERPTR, &arguments))
        return keep_handle(drm, arguments.handle, out_handle);
    if (errno == ENOMEM)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "cannot pin %zu bytes; see ulimit -l",
                        range->size);
    return fail_memory("pin", range->size);
}

static npu_status map_for_cpu(const struct npu_kmd_memory *range, int fd, uint64_t offset)
{
    if (range->kind != NPU_KMD_DEVICE &&
        mmap(range->address, range->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
             (off_t)offset) == MAP_FAILED)
        return fail_memory("map", range->size);
    return NPU_OK;
}

npu_status npu_drm_memory_create(struct npu_kmd_memory *range, int fd)
{
    struct drm_memory *memory = (struct drm_memory *)range;
    struct npu_drm *drm = npu_drm_of(range->owner);
    struct drm_npu_bo_create arguments = {
        .size = range->size,
        .placement =
            range->kind == NPU_KMD_DEVICE ? DRM_NPU_PLACEMENT_DEVICE : DRM_NPU_PLACEMENT_HOST,
    };

    if (is_user(range))
        return pin(drm, range, &memory->handle);
    if (fd >= 0) {
        NPU_TRY(import_handle(drm, fd, &memory->handle));
        return map_for_cpu(range, fd, 0);
    }
    if (range->kind == NPU_KMD_DEVICE && range->size > drm->base.properties.memory_size)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "out of device memory");
    if (drmIoctl(drm->fd, DRM_IOCTL_NPU_BO_CREATE, &arguments))
        return fail_memory("allocate", range->size);
    NPU_TRY(keep_handle(drm, arguments.handle, &memory->handle));
    return map_for_cpu(range, drm->fd, arguments.mmap_offset);
}

void npu_drm_memory_destroy(struct npu_kmd_memory *base)
{
    struct drm_memory *memory = (struct drm_memory *)base;

    if (memory->handle)
        put_handle(npu_drm_of(base->owner), memory->handle);
}

npu_status npu_drm_memory_export(struct npu_kmd_memory *base, int *out_fd)
{
    if (drmPrimeHandleToFD(npu_drm_of(base->owner)->fd, ((struct drm_memory *)base)->handle,
                           DRM_CLOEXEC | DRM_RDWR, out_fd))
        return npu_fail_errno("cannot export memory from %s", base->owner->properties.node);
    return NPU_OK;
}

static npu_status borrow_handle(struct npu_drm *drm, struct npu_kmd_memory *memory,
                                uint32_t *out_handle)
{
    NPU_AUTO_CLOSE int fd = -1;

    if (is_user(memory))
        return pin(drm, memory, out_handle);
    NPU_TRY(npu_drm_memory_export(memory, &fd));
    return import_handle(drm, fd, out_handle);
}

npu_status npu_drm_memory_bind(struct npu_kmd *kmd, struct npu_kmd_memory *base)
{
    struct npu_drm *drm = npu_drm_of(kmd);
    struct drm_npu_vm_bind bind = {
        .op = DRM_NPU_BIND_MAP,
        .flags = base->kind == NPU_KMD_USER_READ_ONLY ? DRM_NPU_BIND_READ_ONLY : 0,
        .handle = ((struct drm_memory *)base)->handle,
        .address = (uintptr_t)base->address,
        .size = base->size,
    };

    if (kmd != base->owner)
        NPU_TRY(borrow_handle(drm, base, &bind.handle));

    npu_status status =
        drmIoctl(drm->fd, DRM_IOCTL_NPU_VM_BIND, &bind) ? fail_memory("bind", base->size) : NPU_OK;

    if (kmd != base->owner)
        put_handle(drm, bind.handle);
    return status;
}

void npu_drm_memory_unbind(struct npu_kmd *kmd, struct npu_kmd_memory *base)
{
    struct drm_npu_vm_bind bind = {
        .op = DRM_NPU_BIND_UNMAP, .address = (uintptr_t)base->address, .size = base->size};

    if (drmIoctl(npu_drm_of(kmd)->fd, DRM_IOCTL_NPU_VM_BIND, &bind) && errno != ENODEV)
        npu_log(NPU_LOG_WARN, "cannot unbind %p from %s: %m", base->address, kmd->properties.node);
}

// SPDX-License-Identifier: MIT
/* Memory straight from the back end, what a pointer is, and sharing between processes. */
#include <inttypes.h>

#include "runtime/countdown.h"
#include "runtime/pool.h"
#include "runtime/region.h"

/* For the references of allocations and imports, and the list of imports. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, npu_region) imports;

npu_status npu_memory_create(struct npu_device *device, enum npu_region_use use, size_t size,
                             const char *name, struct npu_region **out_region)
{
    bool injected = npu_allocation_is_to_fail(device, size);
    npu_status status = injected ? NPU_ERROR_OUT_OF_MEMORY
                                 : npu_region_create(device, NPU_KMD_DEVICE, use, size, out_region);
    struct npu_kmd_usage usage;

    if (status == NPU_ERROR_OUT_OF_MEMORY && !injected && npu_pool_release_idle(device))
        status = npu_region_create(device, NPU_KMD_DEVICE, use, size, out_region);
    if (status == NPU_ERROR_OUT_OF_MEMORY &&
        !npu_settings.ops->get_usage(device->kmd, false, &usage))
        return npu_fail(status,
                        "%s: out of memory: size is %zu, and device %d has %" PRIu64 " of %" PRIu64
                        " bytes free%s",
                        name, size, device->ordinal, usage.memory_free,
                        device->kmd->properties.memory_size,
                        injected ? NPU_INJECTED_ADVICE : npu_address_space_advice());
    return status;
}

npu_status npu_memory_alloc(int device, size_t size, void **out_pointer)
{
    struct npu_region *region;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_pointer);
    NPU_DEVICE(self, device);
    if (!size) {
        *out_pointer = NULL;
        return NPU_OK;
    }
    NPU_TRY(npu_memory_create(self, NPU_REGION_ALLOCATION, size, __func__, &region));
    *out_pointer = region->base;
    return NPU_OK;
}

npu_status npu_memory_alloc_host(size_t size, unsigned int flags, void **out_pointer)
{
    struct npu_device *device;
    struct npu_region *region;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_pointer);
    NPU_REQUIRE_FLAGS(flags, NPU_HOST_SHAREABLE);
    if (!size) {
        *out_pointer = NULL;
        return NPU_OK;
    }
    NPU_TRY(npu_device_any(__func__, &device));
    NPU_TRY_AS(npu_region_create(device, flags ? NPU_KMD_HOST_SHAREABLE : NPU_KMD_HOST,
                                 NPU_REGION_ALLOCATION, size, &region),
               "%s: size is %zu", __func__, size);
    *out_pointer = region->base;
    return NPU_OK;
}

npu_status npu_memory_quiesce(uint32_t devices)
{
    for (; devices; devices &= devices - 1) {
        npu_status status = npu_device_drain(npu_devices[__builtin_ctz(devices)], NPU_FOREVER);

        if (status == NPU_ERROR_INVALID_STATE || status == NPU_ERROR_INTERRUPTED)
            return status;
    }
    return NPU_OK;
}

/* The caller holds the lock. */
static npu_status find_freeable(const void *pointer, struct npu_region **out_region)
{
    struct npu_region *region = npu_region_find(pointer);
    const char *problem = NULL;

    if (region && region->use == NPU_REGION_SEGMENT)
        problem = "belongs to a pool; use npu_pool_free()";
    else if (region && region->use == NPU_REGION_MAPPING)
        problem = "is mapped in a reservation; use npu_address_unmap()";
    else if (!region || region->use == NPU_REGION_INTERNAL || !region->references)
        problem = "was not allocated by libnpu, or has been freed";
    else if (region->use == NPU_REGION_ALLOCATION && pointer != region->base)
        problem = "is not the start of its allocation";
    if (problem)
        return npu_invalid("npu_memory_free: pointer %p %s", pointer, problem);
    *out_region = region;
    return NPU_OK;
}

npu_status npu_memory_free_idle(void *pointer)
{
    struct npu_region *region;

    if (!pointer)
        return NPU_OK;
    {
        NPU_GUARD(&lock);
        NPU_TRY(find_freeable(pointer, &region));
        if (--region->references)
            return NPU_OK;
        if (region->import_link.le_prev)
            LIST_REMOVE(region, import_link);
    }
    npu_region_destroy(region);
    return NPU_OK;
}

npu_status npu_memory_free(void *pointer)
{
    struct npu_region *region;
    uint32_t devices;

    NPU_API_ENTER();
    if (!pointer)
        return NPU_OK;
    {
        NPU_GUARD(&lock);
        NPU_TRY(find_freeable(pointer, &region));
        devices = region->bound;
    }
    NPU_TRY(npu_memory_quiesce(devices));
    return npu_memory_free_idle(pointer);
}

void npu_memory_describe(const void *pointer, npu_pointer_info *out_info)
{
    const struct npu_region *region = npu_region_find(pointer);
    npu_pointer_info info = {.device = -1};
    struct npu_registered registered;

    *out_info = info;
    if (region) {
        info.kind = region->device < 0 ? NPU_MEMORY_HOST : NPU_MEMORY_DEVICE;
        info.device = region->device;
        info.base = region->base;
        info.size = region->size;
        if (region->use == NPU_REGION_MAPPING)
            npu_mapping_extent(region, &info.base, &info.size);
        info.pooled = region->use == NPU_REGION_SEGMENT;
        info.imported = region->use == NPU_REGION_IMPORT;
        if (info.pooled && !npu_pool_find(region, pointer, &info.base, &info.size))
            return;
    } else if (npu_registry_find(pointer, &registered)) {
        info.kind = NPU_MEMORY_REGISTERED;
        info.base = registered.base;
        info.size = registered.size;
    }
    if ((uintptr_t)pointer - (uintptr_t)info.base < info.size)
        *out_info = info;
}

npu_status npu_memory_query(const void *pointer, npu_pointer_info *out_info)
{
    npu_pointer_info info = {.device = -1};

    NPU_REQUIRE_STRUCT(out_info);
    /* Nothing that a child has inherited is of any use to a device. */
    if (!npu_forked)
        npu_memory_describe(pointer, &info);
    npu_struct_store(out_info, &info, sizeof(info));
    return NPU_OK;
}

static npu_status fail_range(const char *name, const char *argument, const void *pointer,
                             size_t size, const char *problem)
{
    if (!pointer)
        return npu_invalid("%s: %s is NULL", name, argument);
    return npu_invalid("%s: %s (%zu bytes at %p) %s", name, argument, size, pointer, problem);
}

static bool lies_in(const void *pointer, size_t size, const void *base, size_t capacity)
{
    size_t offset = (uintptr_t)pointer - (uintptr_t)base;

    return offset <= capacity && size <= capacity - offset;
}

/* Binds the regions under a range that starts in the first, if they reach to its end. */
static npu_status bind_range(struct npu_region *region, struct npu_device *device,
                             const void *pointer, size_t size, const char *name,
                             const char *argument)
{
    for (const uint8_t *base = region->base; region; region = npu_region_neighbour(region, true)) {
        NPU_TRY(npu_region_bind(region, device));
        if (lies_in(pointer, size, base, (size_t)(region->base - base) + region->size))
            return NPU_OK;
    }
    return fail_range(name, argument, pointer, size, "runs past the end of its allocation");
}

static npu_status check_unusual_range(struct npu_device *device, const void *pointer, size_t size,
                                      const char *name, const char *argument)
{
    struct npu_region *region = npu_region_find(pointer);
    bool registered;

    if (!size)
        return NPU_OK;
    if (!npu_arena_holds(pointer)) {
        NPU_TRY(npu_registry_bind(device, pointer, size, &registered));
        return registered ? NPU_OK
                          : fail_range(name, argument, pointer, size,
                                       "is not device, pinned or registered memory");
    }
    if (!region)
        return fail_range(name, argument, pointer, size, "is not allocated, or has been freed");
    if (region->device >= 0 && !((device->peers | device->bit) & 1U << region->device))
        return npu_invalid("%s: %s is on device %d, and the stream on device %d has no peer access",
                           name, argument, region->device, device->ordinal);
    return bind_range(region, device, pointer, size, name, argument);
}

npu_status npu_check_range(const npu_stream *stream, const void *pointer, size_t size,
                           const char *name, const char *argument)
{
    const struct npu_region *region = npu_region_find(pointer);

    if (npu_likely(region && region->device == stream->device->ordinal &&
                   lies_in(pointer, size, region->base, region->size)))
        return NPU_OK;
    return check_unusual_range(stream->device, pointer, size, name, argument);
}

npu_status npu_memory_resolve(struct npu_device *device, const void *pointer, size_t size,
                              const char *name, const char *argument, bool *out_ordinary)
{
    npu_pointer_info info;
    bool registered;

    if (!pointer || size > PTRDIFF_MAX || (uintptr_t)pointer + size < size)
        return fail_range(name, argument, pointer, size, "overflows the address space");
    if (!npu_arena_holds(pointer)) {
        NPU_TRY(npu_registry_bind(device, pointer, size, &registered));
        *out_ordinary = !registered;
        return NPU_OK;
    }
    npu_memory_describe(pointer, &info);
    if (info.kind == NPU_MEMORY_UNKNOWN)
        return fail_range(name, argument, pointer, size, "is not allocated, or has been freed");
    if (!lies_in(pointer, size, info.base, info.size))
        return fail_range(name, argument, pointer, size, "runs past the end of its allocation");
    *out_ordinary = false;
    return bind_range(npu_region_find(pointer), device, pointer, size, name, argument);
}

static npu_status find_exportable(const void *pointer, const char *name,
                                  struct npu_region **out_region)
{
    npu_pointer_info info;

    npu_memory_describe(pointer, &info);
    *out_region = npu_region_find(pointer);
    if (info.kind == NPU_MEMORY_UNKNOWN || !*out_region ||
        (*out_region)->memory->kind == NPU_KMD_HOST)
        return npu_invalid("%s: pointer %p is neither device memory nor NPU_HOST_SHAREABLE memory",
                           name, pointer);
    if ((*out_region)->use == NPU_REGION_MAPPING)
        return npu_invalid("%s: pointer %p is mapped in a reservation, and cannot be exported",
                           name, pointer);
    return NPU_OK;
}

npu_status npu_memory_export_fd(const void *pointer, int *out_fd, size_t *out_offset)
{
    struct npu_region *region;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_fd);
    NPU_REQUIRE_POINTER(out_offset);
    NPU_TRY(find_exportable(pointer, __func__, &region));
    NPU_TRY(npu_region_export(region, out_fd));
    if (checker_on)
        checker_export(pointer);
    *out_offset = (size_t)((const uint8_t *)pointer - region->base);
    return NPU_OK;
}

npu_status npu_memory_export(const void *pointer, npu_ipc_handle *out_handle)
{
    struct npu_region *region;
    int fd;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_handle);
    NPU_TRY(find_exportable(pointer, __func__, &region));

    NPU_GUARD(&region->lock);
    if (!region->export) {
        NPU_TRY(npu_settings.ops->memory_export(region->memory, &fd));
        NPU_TRY(npu_export_create(region->device < 0 ? NPU_EXPORT_HOST_MEMORY : NPU_EXPORT_MEMORY,
                                  fd, &region->export));
    }
    if (checker_on)
        npu_export_set_log(region->export, checker_export(pointer));
    npu_export_get_handle(region->export, (size_t)((const uint8_t *)pointer - region->base),
                          out_handle);
    return NPU_OK;
}

npu_status npu_memory_import_fd(int device, int fd, unsigned int flags, void **out_pointer,
                                size_t *out_size)
{
    struct npu_region *region;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_pointer);
    NPU_REQUIRE_POINTER(out_size);
    NPU_REQUIRE_FLAGS(flags, NPU_IMPORT_HOST);
    NPU_DEVICE(self, device);
    NPU_TRY_AS(npu_region_import(self, flags ? NPU_KMD_HOST_SHAREABLE : NPU_KMD_DEVICE,
                                 NPU_REGION_IMPORT, fd, &region),
               "%s", __func__);
    *out_pointer = region->base;
    *out_size = region->size;
    return NPU_OK;
}

/* The many tensors in one segment share one mapping, and so one descriptor. */
static struct npu_region *reuse_import(const struct npu_handle *handle, int device)
{
    struct npu_region *region;

    NPU_GUARD(&lock);
    LIST_FOREACH (region, &imports, import_link) {
        if ((region->device < 0 || region->device == device) &&
            memcmp(region->secret, handle->secret, sizeof(region->secret)) == 0) {
            region->references++;
            return region;
        }
    }
    return NULL;
}

/* An exporter that is not being checked has no log. */
static void fetch_log(struct npu_handle handle, const struct npu_region *region)
{
    NPU_AUTO_CLOSE int fd = -1;

    handle.kind = NPU_EXPORT_CHECKER_LOG;
    if (npu_handle_fetch(&handle, "npu_memory_import", &fd) == NPU_OK)
        checker_import(region->base, fd);
}

static npu_status fetch_import(const struct npu_handle *handle, struct npu_device *device,
                               struct npu_region **out_region)
{
    NPU_AUTO_CLOSE int fd = -1;

    NPU_TRY(npu_handle_fetch(handle, "npu_memory_import", &fd));
    NPU_TRY(npu_region_import(
        device, handle->kind == NPU_EXPORT_MEMORY ? NPU_KMD_DEVICE : NPU_KMD_HOST_SHAREABLE,
        NPU_REGION_IMPORT, fd, out_region));
    if (checker_on)
        fetch_log(*handle, *out_region);

    NPU_GUARD(&lock);
    memcpy((*out_region)->secret, handle->secret, sizeof(handle->secret));
    LIST_INSERT_HEAD(&imports, *out_region, import_link);
    return NPU_OK;
}

npu_status npu_memory_import(int device, const npu_ipc_handle *handle, void **out_pointer)
{
    struct npu_handle parsed;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(handle);
    NPU_REQUIRE_POINTER(out_pointer);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_handle_parse(handle, __func__, &parsed));
    NPU_REQUIRE(npu_handle_is_memory(&parsed), "handle names an event, not memory");

    struct npu_region *region = reuse_import(&parsed, device);

    if (!region)
        NPU_TRY(fetch_import(&parsed, self, &region));
    if (parsed.offset >= region->size) {
        npu_memory_free_idle(region->base);
        return npu_invalid("%s: handle is damaged", __func__);
    }
    *out_pointer = region->base + parsed.offset;
    return NPU_OK;
}

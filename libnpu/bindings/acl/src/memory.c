// SPDX-License-Identifier: MIT
/* Allocations, copies and fills. */
#include <string.h>

#include "runtime.h"

static npu_pointer_info describe(const void *pointer)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    npu_memory_query(pointer, &info);
    return info;
}

static aclError allocate(const char *call, void **devPtr, size_t size, aclrtMemMallocPolicy policy)
{
    int device;

    ACL_REQUIRE_IN(call, devPtr, "devPtr is NULL");
    ACL_REQUIRE_IN(call, size, "size is 0");
    ACL_REQUIRE_IN(call, (unsigned int)policy <= ACL_MEM_MALLOC_NORMAL_ONLY_P2P,
                   "policy %d is unknown", policy);
    ACL_TRY(acl_current_device(call, &device));
    return npu_acl_status(call, npu_memory_alloc(device, size, devPtr));
}

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy)
{
    return allocate(__func__, devPtr, size, policy);
}

aclError aclrtMallocAlign32(void **devPtr, size_t size, aclrtMemMallocPolicy policy)
{
    return allocate(__func__, devPtr, size > SIZE_MAX - 31 ? size : (size + 31) / 32 * 32, policy);
}

aclError aclrtMallocHost(void **hostPtr, size_t size)
{
    ACL_REQUIRE_POINTER(hostPtr);
    ACL_REQUIRE(size, "size is 0");
    return ACL_STATUS(npu_memory_alloc_host(size, 0, hostPtr));
}

aclError aclrtFree(void *devPtr)
{
    ACL_REQUIRE_POINTER(devPtr);
    ACL_REQUIRE(describe(devPtr).kind == NPU_MEMORY_DEVICE,
                "devPtr (%p) is not from aclrtMalloc, or has been freed", devPtr);
    return ACL_STATUS(npu_memory_free(devPtr));
}

aclError aclrtFreeHost(void *hostPtr)
{
    ACL_REQUIRE_POINTER(hostPtr);
    ACL_REQUIRE(describe(hostPtr).kind == NPU_MEMORY_HOST,
                "hostPtr (%p) is not from aclrtMallocHost, or has been freed", hostPtr);
    return ACL_STATUS(npu_memory_free(hostPtr));
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t *free, size_t *total)
{
    int device;

    ACL_REQUIRE((unsigned int)attr <= ACL_HBM_MEM_NORMAL, "attr %d is unknown", attr);
    ACL_REQUIRE_POINTER(free);
    ACL_REQUIRE_POINTER(total);
    ACL_TRY(acl_current_device(__func__, &device));
    return ACL_STATUS(npu_device_get_memory(device, free, total));
}

enum place {
    ANYWHERE,
    ON_HOST,
    ON_DEVICE,
};

static aclError check_range(const char *call, const char *argument, const void *pointer,
                            size_t size, enum place place)
{
    npu_pointer_info info = describe(pointer);
    bool on_device = info.kind == NPU_MEMORY_DEVICE;

    ACL_REQUIRE_IN(call, pointer, "%s is NULL", argument);
    ACL_REQUIRE_IN(call, place != ON_HOST || !on_device,
                   "%s (%p) is device memory, but kind says host memory", argument, pointer);
    ACL_REQUIRE_IN(call, place != ON_DEVICE || on_device,
                   "%s (%p) is not device memory, as kind says, or has been freed", argument,
                   pointer);
    ACL_REQUIRE_IN(call,
                   info.kind == NPU_MEMORY_UNKNOWN ||
                       size <= info.size - ((uintptr_t)pointer - (uintptr_t)info.base),
                   "%s (%zu bytes at %p) runs past the end of its allocation", argument, size,
                   pointer);
    return ACL_SUCCESS;
}

/* The sizes reach from each side's first byte to its last. */
static aclError check_sides(const char *call, const void *dst, size_t dst_size, const void *src,
                            size_t src_size, aclrtMemcpyKind kind)
{
    static const struct {
        enum place from, to;
    } kinds[] = {
        [ACL_MEMCPY_HOST_TO_HOST] = {ON_HOST, ON_HOST},
        [ACL_MEMCPY_HOST_TO_DEVICE] = {ON_HOST, ON_DEVICE},
        [ACL_MEMCPY_DEVICE_TO_HOST] = {ON_DEVICE, ON_HOST},
        [ACL_MEMCPY_DEVICE_TO_DEVICE] = {ON_DEVICE, ON_DEVICE},
        [ACL_MEMCPY_DEFAULT] = {ANYWHERE, ANYWHERE},
    };

    ACL_REQUIRE_IN(call, (unsigned int)kind < COUNT_OF(kinds), "kind %d is unknown", kind);
    if (!dst_size)
        return ACL_SUCCESS;
    ACL_TRY(check_range(call, "dst", dst, dst_size, kinds[kind].to));
    return check_range(call, "src", src, src_size, kinds[kind].from);
}

static aclError check_copy(const char *call, const void *dst, size_t destMax, const void *src,
                           size_t count, aclrtMemcpyKind kind)
{
    ACL_REQUIRE_IN(call, count <= destMax, "count is %zu, but destMax is %zu", count, destMax);
    return check_sides(call, dst, count, src, count, kind);
}

/* A graph's allocator may put a result where its source is, and then copies it onto itself. */
aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind)
{
    ACL_TRY(check_copy(__func__, dst, destMax, src, count, kind));
    return ACL_STATUS(npu_copy(dst, src, dst == src ? 0 : count));
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream)
{
    ACL_TRY(check_copy(__func__, dst, destMax, src, count, kind));
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_copy_async(queue, dst, src, dst == src ? 0 : count));
}

static aclError check_rows(const char *call, const void *dst, const void *src,
                           const npu_copy_shape *shape, aclrtMemcpyKind kind)
{
    size_t width = shape->width, dpitch = shape->to_row_pitch, spitch = shape->from_row_pitch;
    size_t gaps = shape->height - 1, size;

    ACL_REQUIRE_IN(call, width <= dpitch && width <= spitch, "width is %zu, more than %s", width,
                   width > dpitch ? "dpitch" : "spitch");
    ACL_REQUIRE_IN(call,
                   !__builtin_mul_overflow(shape->height, dpitch > spitch ? dpitch : spitch, &size),
                   "height is %zu, which overflows", shape->height);
    if (!width || !shape->height)
        return check_sides(call, dst, 0, src, 0, kind);
    return check_sides(call, dst, gaps * dpitch + width, src, gaps * spitch + width, kind);
}

static npu_copy_shape rows_of(size_t dpitch, size_t spitch, size_t width, size_t height)
{
    return (npu_copy_shape){sizeof(npu_copy_shape),  width, height, 1, .to_row_pitch = dpitch,
                            .from_row_pitch = spitch};
}

/* Waits for the work that may be using memory. */
static aclError wait_for_users(const char *call, const void *pointer)
{
    npu_pointer_info info = describe(pointer);

    for (int device = 0; info.kind != NPU_MEMORY_UNKNOWN && device < NPU_MAX_DEVICES; device++) {
        if (info.kind == NPU_MEMORY_DEVICE ? device == info.device : npu_device_is_open(device))
            ACL_TRY(npu_acl_status(call, npu_device_synchronize(device)));
    }
    return ACL_SUCCESS;
}

/* Waits for a stream of our own, unless queueing on it has failed, and destroys it. */
static aclError finish(const char *call, npu_stream *stream, npu_status queued)
{
    aclError error = npu_acl_status(call, queued ? queued : npu_stream_synchronize(stream));

    npu_stream_destroy(stream);
    return error;
}

aclError aclrtMemcpy2d(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                       size_t height, aclrtMemcpyKind kind)
{
    const npu_copy_shape shape = rows_of(dpitch, spitch, width, height);
    npu_stream *stream;
    int device;

    ACL_TRY(check_rows(__func__, dst, src, &shape, kind));
    ACL_TRY(acl_current_device(__func__, &device));
    ACL_TRY(wait_for_users(__func__, dst));
    ACL_TRY(wait_for_users(__func__, src));
    ACL_TRY(ACL_STATUS(npu_stream_create(device, NPU_PRIORITY_NORMAL, &stream)));
    return finish(__func__, stream, npu_copy_strided_async(stream, dst, src, &shape));
}

aclError aclrtMemcpy2dAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                            size_t height, aclrtMemcpyKind kind, aclrtStream stream)
{
    const npu_copy_shape shape = rows_of(dpitch, spitch, width, height);

    ACL_TRY(check_rows(__func__, dst, src, &shape, kind));
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_copy_strided_async(queue, dst, src, &shape));
}

static aclError check_fill(const char *call, const void *devPtr, size_t maxCount, size_t count)
{
    ACL_REQUIRE_IN(call, count <= maxCount, "count is %zu, but maxCount is %zu", count, maxCount);
    return count ? check_range(call, "devPtr", devPtr, count, ANYWHERE) : ACL_SUCCESS;
}

/* By copies, which take the host's memory of any kind, and refuse what has been freed. */
static aclError fill_by_copying(const char *call, uint8_t *to, uint8_t value, size_t count)
{
    uint8_t bytes[16384];

    memset(bytes, value, sizeof(bytes));
    for (size_t done = 0; done < count; done += sizeof(bytes)) {
        size_t size = count - done < sizeof(bytes) ? count - done : sizeof(bytes);

        ACL_TRY(npu_acl_status(call, npu_copy(to + done, bytes, size)));
    }
    return ACL_SUCCESS;
}

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count)
{
    npu_pointer_info info = describe(devPtr);
    npu_stream *stream;

    ACL_TRY(check_fill(__func__, devPtr, maxCount, count));
    if (info.kind != NPU_MEMORY_DEVICE || count <= 4096)
        return fill_by_copying(__func__, devPtr, value, count);
    ACL_TRY(wait_for_users(__func__, devPtr));
    ACL_TRY(ACL_STATUS(npu_stream_create(info.device, NPU_PRIORITY_NORMAL, &stream)));
    return finish(__func__, stream, npu_fill_async(stream, devPtr, (uint8_t)value, 1, count));
}

aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream)
{
    ACL_TRY(check_fill(__func__, devPtr, maxCount, count));
    ACL_REQUIRE(!count || describe(devPtr).kind != NPU_MEMORY_UNKNOWN,
                "devPtr (%p) is not device or pinned memory, or has been freed", devPtr);
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_fill_async(queue, devPtr, (uint8_t)value, 1, count));
}

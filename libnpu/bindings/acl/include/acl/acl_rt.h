/* SPDX-License-Identifier: MIT */
/* Devices, streams, events and memory. acl.h has the rules that hold for every function. */
#ifndef ACL_ACL_RT_H
#define ACL_ACL_RT_H

#include "acl_base.h"

/* Devices and contexts. A context is a device and a default stream. */

typedef enum aclrtRunMode {
    ACL_DEVICE,
    ACL_HOST,
} aclrtRunMode;

/* Opens no device. */
ACL_API aclError aclrtGetDeviceCount(uint32_t *count);

/* Always ACL_HOST. */
ACL_API aclError aclrtGetRunMode(aclrtRunMode *runMode);

/* Opens the device, and makes its default context this thread's current one. */
ACL_API aclError aclrtSetDevice(int32_t deviceId);

/* The current device. */
ACL_API aclError aclrtGetDevice(int32_t *deviceId);

/*
 * Waits for the device, and clears its failure if it has one. Its memory, streams, events and
 * contexts stay valid, and it stays current.
 */
ACL_API aclError aclrtResetDevice(int32_t deviceId);

/* Waits for all that the process has queued on the current device. */
ACL_API aclError aclrtSynchronizeDevice(void);

/* Makes the new context current. The caller destroys it. */
ACL_API aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId);

/* Its queued work still runs. A device's default context cannot be destroyed. */
ACL_API aclError aclrtDestroyContext(aclrtContext context);

/* Any number of threads may have the same current context. */
ACL_API aclError aclrtSetCurrentContext(aclrtContext context);
ACL_API aclError aclrtGetCurrentContext(aclrtContext *context);

/* The stream that NULL stands for. It is the context's. */
ACL_API aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream);

/* 1 for two different devices. */
ACL_API aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId,
                                          int32_t peerDeviceId);

/*
 * Lets the current device's operators use the peer's memory, or stops them. Copies need neither.
 * Both may be repeated, and may name the current device. flags is 0.
 */
ACL_API aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags);
ACL_API aclError aclrtDeviceDisablePeerAccess(int32_t peerDeviceId);

/* Streams. A time-out is in milliseconds, and -1 means none. */

/* Every stream has both properties. */
#define ACL_STREAM_FAST_LAUNCH (1U << 0)
#define ACL_STREAM_FAST_SYNC   (1U << 1)

typedef enum aclrtStreamStatus {
    ACL_STREAM_STATUS_COMPLETE,
    ACL_STREAM_STATUS_NOT_READY,
    ACL_STREAM_STATUS_RESERVED, /* never given; for initialising a variable */
} aclrtStreamStatus;

/* On the current device. The caller destroys the stream. Priority 0 is normal, 1 to 7 are low. */
ACL_API aclError aclrtCreateStream(aclrtStream *stream);
ACL_API aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag);

/* Its queued work still runs. The first form waits for that, and ignores its failure. */
ACL_API aclError aclrtDestroyStream(aclrtStream stream);
ACL_API aclError aclrtDestroyStreamForce(aclrtStream stream);

/* These wait for the stream. After ACL_ERROR_RT_STREAM_SYNC_TIMEOUT its work goes on. */
ACL_API aclError aclrtSynchronizeStream(aclrtStream stream);
ACL_API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);

/* Whether all of its work is done. */
ACL_API aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status);

/* Queues a wait for the event's current record, on any device. With no record it waits for none. */
ACL_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);

/* Events. */

#define ACL_EVENT_SYNC                    (1U << 0) /* every event has these two properties */
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS (1U << 1)
#define ACL_EVENT_TIME_LINE               (1U << 2) /* records store the device's clock */

typedef enum aclrtEventRecordedStatus {
    ACL_EVENT_RECORDED_STATUS_NOT_READY,
    ACL_EVENT_RECORDED_STATUS_COMPLETE,
} aclrtEventRecordedStatus;

/* The caller destroys the event. The first form has ACL_EVENT_TIME_LINE. */
ACL_API aclError aclrtCreateEvent(aclrtEvent *event);
ACL_API aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag);
ACL_API aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag);

/* Records and waits that are queued still hold. */
ACL_API aclError aclrtDestroyEvent(aclrtEvent event);

/* Queues a record, which replaces the last one. */
ACL_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);

/* Forgets the record. Waits that are queued still hold. */
ACL_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);

/* An event with no record is complete. */
ACL_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);

/* These wait for the record. The second can give ACL_ERROR_RT_EVENT_SYNC_TIMEOUT. */
ACL_API aclError aclrtSynchronizeEvent(aclrtEvent event);
ACL_API aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout);

/* Between two records on one device. Gives ACL_ERROR_RT_EVENT_NOT_COMPLETE until both are done. */
ACL_API aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent);

/*
 * Callbacks. One runs after the stream's earlier work, unless that has failed, and must not wait
 * for its own stream. Its argument must stay valid until then. None can be captured.
 */

typedef void (*aclrtCallback)(void *userData);
typedef void (*aclrtHostFunc)(void *args);

typedef enum aclrtCallbackBlockType {
    ACL_CALLBACK_NO_BLOCK,
    ACL_CALLBACK_BLOCK, /* the stream's later work waits for the callback */
} aclrtCallbackBlockType;

/* Queues a call on a thread of the library. The stream's later work waits for it. */
ACL_API aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void *args);

/*
 * Chooses the one thread, by its pthread_t, that runs the stream's callbacks. Unsubscribing fails
 * while any of them has not been taken.
 */
ACL_API aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream);
ACL_API aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream);

/* Queues a call for the stream's subscriber, and fails if there is none. */
ACL_API aclError aclrtLaunchCallback(aclrtCallback fn, void *userData,
                                     aclrtCallbackBlockType blockType, aclrtStream stream);

/* Waits for a callback of this thread's, and runs it; or gives ACL_ERROR_RT_REPORT_TIMEOUT. */
ACL_API aclError aclrtProcessReport(int32_t timeout);

/* Memory. */

/* The device has one kind of page and one kind of memory, which serve every choice here. */
typedef enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST,
    ACL_MEM_MALLOC_HUGE_ONLY,
    ACL_MEM_MALLOC_NORMAL_ONLY,
    ACL_MEM_MALLOC_HUGE_FIRST_P2P,
    ACL_MEM_MALLOC_HUGE_ONLY_P2P,
    ACL_MEM_MALLOC_NORMAL_ONLY_P2P,
} aclrtMemMallocPolicy;

typedef enum aclrtMemAttr {
    ACL_DDR_MEM,
    ACL_HBM_MEM,
    ACL_HBM_MEM_HUGE,
    ACL_HBM_MEM_NORMAL,
} aclrtMemAttr;

/* A copy is refused if its pointers are not what its kind says. */
typedef enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT, /* the pointers tell */
} aclrtMemcpyKind;

/*
 * Zeroed memory of the current device, which the caller frees with aclrtFree(). size is not 0.
 * Gives ACL_ERROR_RT_MEMORY_ALLOCATION if there is no room.
 */
ACL_API aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy);
ACL_API aclError aclrtMallocAlign32(void **devPtr, size_t size, aclrtMemMallocPolicy policy);

/* The same for pinned host memory, which the caller frees with aclrtFreeHost(). */
ACL_API aclError aclrtMallocHost(void **hostPtr, size_t size);

/* These wait for the devices that have used the memory. NULL is refused. */
ACL_API aclError aclrtFree(void *devPtr);
ACL_API aclError aclrtFreeHost(void *hostPtr);

/* Of the current device, in bytes. */
ACL_API aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t *free, size_t *total);

/*
 * These wait for the devices that have used the memory, and then for their own work. count is at
 * most destMax or maxCount. The two sides of a copy must not overlap.
 */
ACL_API aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count,
                             aclrtMemcpyKind kind);
ACL_API aclError aclrtMemcpy2d(void *dst, size_t dpitch, const void *src, size_t spitch,
                               size_t width, size_t height, aclrtMemcpyKind kind);
ACL_API aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count);

/*
 * These queue their work. Device and pinned memory must stay until the stream has passed it.
 * Pageable memory is read at once, and a copy into it waits for the stream; it cannot be set.
 */
ACL_API aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                                  aclrtMemcpyKind kind, aclrtStream stream);
ACL_API aclError aclrtMemcpy2dAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                                    size_t width, size_t height, aclrtMemcpyKind kind,
                                    aclrtStream stream);
ACL_API aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count,
                                  aclrtStream stream);

/* Addresses and memory, taken separately. Every flags is 0, unless its comment says otherwise. */

typedef void *aclrtDrvMemHandle;

typedef enum aclrtMemHandleType {
    ACL_MEM_HANDLE_TYPE_NONE,
} aclrtMemHandleType;

typedef enum aclrtMemAllocationType {
    ACL_MEM_ALLOCATION_TYPE_PINNED,
} aclrtMemAllocationType;

typedef enum aclrtMemLocationType {
    ACL_MEM_LOCATION_TYPE_DEVICE = 1,
} aclrtMemLocationType;

typedef struct aclrtMemLocation {
    uint32_t id;
    aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtPhysicalMemProp {
    aclrtMemHandleType handleType;
    aclrtMemAllocationType allocationType;
    aclrtMemAttr memAttr;
    aclrtMemLocation location;
    uint64_t reserve; /* 0 */
} aclrtPhysicalMemProp;

typedef enum aclrtMemGranularityOptions {
    ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM,
    ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
} aclrtMemGranularityOptions;

/* The sizes below are rounded up to a multiple of it, and mapped addresses must be one. */
ACL_API aclError aclrtMemGetAllocationGranularity(const aclrtPhysicalMemProp *prop,
                                                  aclrtMemGranularityOptions option,
                                                  size_t *granularity);

/*
 * The caller releases the addresses, once nothing is mapped in them. alignment is 0 or divides the
 * granularity, and expectPtr is NULL. flags is 0, or 1 for huge pages, which it gets either way.
 */
ACL_API aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment,
                                        void *expectPtr, uint64_t flags);
ACL_API aclError aclrtReleaseMemAddress(void *virPtr);

/* Zeroed memory, which the caller frees. What is mapped by then stays until it is unmapped. */
ACL_API aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size,
                                     const aclrtPhysicalMemProp *prop, uint64_t flags);
ACL_API aclError aclrtFreePhysical(aclrtDrvMemHandle handle);

/* Maps the whole of the memory, at one address at a time. offset is 0. */
ACL_API aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                             uint64_t flags);

/* Takes the start of a mapping. Waits for the devices that have used it. */
ACL_API aclError aclrtUnmapMem(void *virPtr);

#endif

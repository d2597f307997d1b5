// SPDX-License-Identifier: MIT
/* Devices, contexts, and each thread's current one. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "runtime.h"

struct context {
    int device;
    npu_stream *stream;
    bool is_default;
    LIST_ENTRY(context) link; /* in created_contexts, unless it is a default one */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static aclrtContext default_contexts[NPU_MAX_DEVICES];
static LIST_HEAD(, context) created_contexts;
static _Thread_local aclrtContext current;

static aclError find_current(const char *call, const struct context **out_context)
{
    *out_context = npu_acl_handle_find(ACL_KIND_CONTEXT, current);
    if (*out_context)
        return ACL_SUCCESS;
    return npu_acl_fail(ACL_ERROR_RT_CONTEXT_NULL, "%s: %s", call,
                        current ? "this thread's context has been destroyed"
                                : "this thread has no current device; call aclrtSetDevice first");
}

aclError acl_current_device(const char *call, int *out_device)
{
    const struct context *context;

    ACL_TRY(find_current(call, &context));
    *out_device = context->device;
    return ACL_SUCCESS;
}

aclError npu_acl_stream(const char *call, aclrtStream stream, npu_stream **out_stream)
{
    const struct context *context = NULL;

    if (!stream)
        ACL_TRY(find_current(call, &context));
    *out_stream = stream ? stream : context->stream;
    return ACL_SUCCESS;
}

aclError acl_check_own_stream(const char *call, const npu_stream *stream)
{
    pthread_mutex_lock(&lock);
    const struct context *owner = LIST_FIRST(&created_contexts);

    while (owner && owner->stream != stream)
        owner = LIST_NEXT(owner, link);
    pthread_mutex_unlock(&lock);
    ACL_REQUIRE_IN(call, !owner, "stream is the default one of a context, and ends with that");
    return ACL_SUCCESS;
}

static aclError check_device(const char *call, const char *argument, int32_t device)
{
    int count;

    ACL_TRY(npu_acl_status(call, npu_device_count(&count)));
    if (device < 0 || device >= count)
        return npu_acl_fail(ACL_ERROR_RT_INVALID_DEVICEID, "%s: %s is %d, but there are %d devices",
                            call, argument, device, count);
    return ACL_SUCCESS;
}

static aclrtContext new_context(const char *call, struct context content)
{
    return npu_acl_handle_copy(call, ACL_KIND_CONTEXT, &content, sizeof(content));
}

aclError aclrtGetDeviceCount(uint32_t *count)
{
    int found;

    ACL_REQUIRE_POINTER(count);
    ACL_TRY(ACL_STATUS(npu_device_count(&found)));
    *count = found;
    return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t deviceId)
{
    npu_stream *stream;

    ACL_TRY(check_device(__func__, "deviceId", deviceId));
    ACL_TRY(ACL_STATUS(npu_stream_get_default(deviceId, &stream)));

    pthread_mutex_lock(&lock);
    if (!default_contexts[deviceId])
        default_contexts[deviceId] =
            new_context(__func__, (struct context){deviceId, stream, .is_default = true});
    aclrtContext context = default_contexts[deviceId];
    pthread_mutex_unlock(&lock);

    if (!context)
        return ACL_ERROR_BAD_ALLOC;
    current = context;
    return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t *deviceId)
{
    ACL_REQUIRE_POINTER(deviceId);
    return acl_current_device(__func__, deviceId);
}

/* Programs go on to destroy streams and free memory after this call, so it must end nothing. */
aclError aclrtResetDevice(int32_t deviceId)
{
    ACL_TRY(check_device(__func__, "deviceId", deviceId));
    if (!npu_device_is_open(deviceId))
        return ACL_SUCCESS;

    npu_status status = npu_device_synchronize(deviceId);

    return ACL_STATUS(npu_device_check(deviceId) == NPU_OK ? status : npu_device_reset(deviceId));
}

aclError aclrtSynchronizeDevice(void)
{
    int device;

    ACL_TRY(acl_current_device(__func__, &device));
    return ACL_STATUS(npu_device_synchronize(device));
}

aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId)
{
    npu_stream *stream;

    ACL_REQUIRE_POINTER(context);
    ACL_TRY(check_device(__func__, "deviceId", deviceId));
    ACL_TRY(ACL_STATUS(npu_stream_create(deviceId, NPU_PRIORITY_NORMAL, &stream)));

    aclrtContext created =
        new_context(__func__, (struct context){deviceId, stream, .is_default = false});

    if (!created) {
        npu_stream_destroy(stream);
        return ACL_ERROR_BAD_ALLOC;
    }

    struct context *self = npu_acl_handle_find(ACL_KIND_CONTEXT, created);

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&created_contexts, self, link);
    pthread_mutex_unlock(&lock);
    *context = current = created;
    return ACL_SUCCESS;
}

aclError aclrtDestroyContext(aclrtContext context)
{
    ACL_OBJECT(struct context, self, ACL_KIND_CONTEXT, context);
    ACL_REQUIRE(!self->is_default, "context is the default one of device %d", self->device);
    ACL_TRY(ACL_STATUS(npu_stream_destroy(self->stream)));
    acl_forget_subscriber(self->stream);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(self, link);
    /* The device's default context takes over, if aclrtSetDevice() has made one. */
    if (current == context)
        current = default_contexts[self->device];
    pthread_mutex_unlock(&lock);
    free(npu_acl_handle_take(ACL_KIND_CONTEXT, context));
    return ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext context)
{
    ACL_OBJECT(const struct context, self, ACL_KIND_CONTEXT, context);
    current = context;
    return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext *context)
{
    const struct context *self;

    ACL_REQUIRE_POINTER(context);
    ACL_TRY(find_current(__func__, &self));
    *context = current;
    return ACL_SUCCESS;
}

aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream)
{
    ACL_REQUIRE_POINTER(stream);
    ACL_STREAM(found, NULL);
    *stream = found;
    return ACL_SUCCESS;
}

aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId, int32_t peerDeviceId)
{
    bool can;

    ACL_REQUIRE_POINTER(canAccessPeer);
    ACL_TRY(check_device(__func__, "deviceId", deviceId));
    ACL_TRY(check_device(__func__, "peerDeviceId", peerDeviceId));
    ACL_TRY(ACL_STATUS(npu_device_can_access_peer(deviceId, peerDeviceId, &can)));
    *canAccessPeer = can;
    return ACL_SUCCESS;
}

static aclError change_peer(const char *call, int32_t peer, npu_status (*change)(int, int))
{
    int device;

    ACL_TRY(acl_current_device(call, &device));
    ACL_TRY(check_device(call, "peerDeviceId", peer));
    return peer == device ? ACL_SUCCESS : npu_acl_status(call, change(device, peer));
}

aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags)
{
    ACL_REQUIRE(!flags, "flags is %#x, not 0", flags);
    return change_peer(__func__, peerDeviceId, npu_device_enable_peer);
}

aclError aclrtDeviceDisablePeerAccess(int32_t peerDeviceId)
{
    return change_peer(__func__, peerDeviceId, npu_device_disable_peer);
}

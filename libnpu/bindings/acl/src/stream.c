// SPDX-License-Identifier: MIT
#include "runtime.h"

#define LOWEST_PRIORITY 7

static aclError create(const char *call, aclrtStream *stream, int priority)
{
    npu_stream *created;
    int device;

    ACL_REQUIRE_IN(call, stream, "stream is NULL");
    ACL_TRY(acl_current_device(call, &device));
    ACL_TRY(npu_acl_status(call, npu_stream_create(device, priority, &created)));
    *stream = created;
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream *stream)
{
    return create(__func__, stream, NPU_PRIORITY_NORMAL);
}

aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag)
{
    ACL_REQUIRE(priority <= LOWEST_PRIORITY, "priority is %u, not 0 to %d", priority,
                LOWEST_PRIORITY);
    ACL_REQUIRE(!(flag & ~(ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC)),
                "flag is %#x, which has unknown bits", flag);
    return create(__func__, stream, priority ? NPU_PRIORITY_LOW : NPU_PRIORITY_NORMAL);
}

static aclError destroy(const char *call, npu_stream *stream)
{
    ACL_TRY(npu_acl_status(call, npu_stream_destroy(stream)));
    acl_forget_subscriber(stream);
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream stream)
{
    uint64_t capture;

    ACL_TRY(acl_check_own_stream(__func__, stream));
    ACL_TRY(ACL_STATUS(npu_graph_get_capture_id(stream, &capture)));
    ACL_REQUIRE(!capture, "stream is being captured");
    /* A program that cleans up after a failure must be able to. */
    npu_stream_synchronize(stream);
    return destroy(__func__, stream);
}

aclError aclrtDestroyStreamForce(aclrtStream stream)
{
    ACL_TRY(acl_check_own_stream(__func__, stream));
    return destroy(__func__, stream);
}

aclError aclrtSynchronizeStream(aclrtStream stream)
{
    ACL_STREAM(self, stream);
    return ACL_STATUS(npu_stream_synchronize(self));
}

aclError acl_timeout(const char *call, int32_t timeout, uint64_t *out_ns)
{
    *out_ns = timeout < 0 ? NPU_FOREVER : timeout * UINT64_C(1000000);
    ACL_REQUIRE_IN(call, timeout >= -1, "timeout is %d, not -1 or a number of milliseconds",
                   timeout);
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout)
{
    uint64_t ns;

    ACL_STREAM(self, stream);
    ACL_TRY(acl_timeout(__func__, timeout, &ns));

    npu_status status = npu_stream_wait(self, ns);
    aclError error = ACL_STATUS(status);

    return status == NPU_ERROR_TIMEOUT ? ACL_ERROR_RT_STREAM_SYNC_TIMEOUT : error;
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status)
{
    ACL_REQUIRE_POINTER(status);
    ACL_STREAM(self, stream);

    npu_status answer = npu_stream_query(self);

    if (answer != NPU_NOT_READY)
        ACL_TRY(ACL_STATUS(answer));
    *status = answer == NPU_OK ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
    return ACL_SUCCESS;
}

// SPDX-License-Identifier: MIT
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime.h"

/* libnpu's events cannot forget a record, so aclrtResetEvent() puts a new one in its place. */
struct event {
    npu_event *_Atomic inner;
    unsigned int flags;
};

#define ACL_EVENT(variable, argument) ACL_OBJECT(struct event, variable, ACL_KIND_EVENT, argument)

static aclError create(const char *call, aclrtEvent *event, uint32_t flag)
{
    const uint32_t known = ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE;
    unsigned int flags = flag & ACL_EVENT_TIME_LINE ? NPU_EVENT_TIMING : 0;
    npu_event *inner;

    ACL_REQUIRE_IN(call, event, "event is NULL");
    ACL_REQUIRE_IN(call, !(flag & ~known), "flag is %#x, which has unknown bits", flag);
    ACL_TRY(npu_acl_status(call, npu_event_create(flags, &inner)));

    const struct event self = {inner, flags};
    aclrtEvent created = npu_acl_handle_copy(call, ACL_KIND_EVENT, &self, sizeof(self));

    if (!created) {
        npu_event_destroy(inner);
        return ACL_ERROR_BAD_ALLOC;
    }
    *event = created;
    return ACL_SUCCESS;
}

aclError aclrtCreateEvent(aclrtEvent *event)
{
    return create(__func__, event, ACL_EVENT_TIME_LINE);
}

aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag)
{
    return create(__func__, event, flag);
}

aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag)
{
    return create(__func__, event, flag);
}

aclError aclrtDestroyEvent(aclrtEvent event)
{
    struct event *self = npu_acl_handle_take(ACL_KIND_EVENT, event);

    if (!self)
        return npu_acl_bad_handle(__func__, "event", event);

    npu_status status = npu_event_destroy(self->inner);

    free(self);
    return ACL_STATUS(status);
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream)
{
    ACL_EVENT(self, event);
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_event_record(self->inner, queue));
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream)
{
    npu_event *fresh;
    int device;

    ACL_EVENT(self, event);
    ACL_STREAM(queue, stream);
    /* A wait holds the record that it was queued for, so the reset needs no place in the stream. */
    ACL_TRY(ACL_STATUS(npu_stream_get_device(queue, &device)));
    ACL_TRY(ACL_STATUS(npu_event_create(self->flags, &fresh)));
    return ACL_STATUS(npu_event_destroy(atomic_exchange(&self->inner, fresh)));
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event)
{
    ACL_EVENT(self, event);
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_stream_wait_event(queue, self->inner));
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status)
{
    ACL_EVENT(self, event);
    ACL_REQUIRE_POINTER(status);

    npu_status answer = npu_event_query(self->inner);

    if (answer != NPU_NOT_READY)
        ACL_TRY(ACL_STATUS(answer));
    *status =
        answer == NPU_OK ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeEvent(aclrtEvent event)
{
    ACL_EVENT(self, event);
    return ACL_STATUS(npu_event_synchronize(self->inner));
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout)
{
    uint64_t ns;

    ACL_EVENT(self, event);
    ACL_TRY(acl_timeout(__func__, timeout, &ns));

    npu_status status = npu_event_wait(self->inner, ns);
    aclError error = ACL_STATUS(status);

    return status == NPU_ERROR_TIMEOUT ? ACL_ERROR_RT_EVENT_SYNC_TIMEOUT : error;
}

aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent)
{
    int64_t ns;

    ACL_REQUIRE_POINTER(ms);
    ACL_EVENT(start, startEvent);
    ACL_EVENT(end, endEvent);
    ACL_REQUIRE(start->flags && end->flags, "%s was created without ACL_EVENT_TIME_LINE",
                start->flags ? "endEvent" : "startEvent");

    npu_status status = npu_event_elapsed(start->inner, end->inner, &ns);

    if (status == NPU_NOT_READY)
        return npu_acl_fail(ACL_ERROR_RT_EVENT_NOT_COMPLETE,
                            "%s: startEvent or endEvent is not complete yet", __func__);
    ACL_TRY(ACL_STATUS(status));
    *ms = (float)((double)ns / 1e6);
    return ACL_SUCCESS;
}

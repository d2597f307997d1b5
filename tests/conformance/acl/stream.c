// SPDX-License-Identifier: MIT
/* Streams, events, callbacks and graphs. */
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_tril.h>
#include <pthread.h>

#include "common.h"

static bool is_complete(aclrtStream stream)
{
    aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;

    OK(aclrtStreamQuery(stream, &status));
    return status == ACL_STREAM_STATUS_COMPLETE;
}

static bool has_happened(aclrtEvent event)
{
    aclrtEventRecordedStatus status;

    OK(aclrtQueryEventStatus(event, &status));
    return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

TEST(an_event_orders_two_devices)
{
    aclrtStream first = the_stream(), second;
    aclrtEvent start, end, plain;
    float ms = -1;

    OK(aclrtCreateEvent(&start));
    OK(aclrtCreateEventExWithFlag(&end, ACL_EVENT_TIME_LINE));
    OK(aclrtCreateEventWithFlag(&plain, ACL_EVENT_SYNC));
    OK(aclrtSetDevice(1));
    OK(aclrtCreateStreamWithConfig(&second, 3, ACL_STREAM_FAST_LAUNCH));

    OK(aclrtRecordEvent(start, first));
    close_gate(first);
    OK(aclrtRecordEvent(end, first));
    OK(aclrtStreamWaitEvent(second, end));
    FAILS(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "", aclrtSynchronizeStreamWithTimeout(second, 20));
    FAILS(ACL_ERROR_RT_EVENT_SYNC_TIMEOUT, "", aclrtSynchronizeEventWithTimeout(end, 0));
    FAILS(ACL_ERROR_RT_EVENT_NOT_COMPLETE, "endEvent", aclrtEventElapsedTime(&ms, start, end));
    ck_assert(!is_complete(second) && !has_happened(end));

    OK(aclrtRecordEvent(plain, first));
    OK(aclrtResetEvent(plain, first));
    ck_assert(has_happened(plain));

    open_gate();
    OK(aclrtSynchronizeStreamWithTimeout(second, -1));
    OK(aclrtSynchronizeEvent(end));
    ck_assert(is_complete(second) && has_happened(end));
    OK(aclrtEventElapsedTime(&ms, start, end));
    ck_assert_float_gt(ms, 0);
    INVALID("endEvent was created without", aclrtEventElapsedTime(&ms, start, plain));

    OK(aclrtDestroyEvent(end));
    OK(aclrtDestroyStreamForce(second));
    INVALID("event is not valid", aclrtRecordEvent(end, first));
    INVALID("event is not valid", aclrtDestroyEvent(end));
    INVALID("stream is not valid", aclrtSynchronizeStream(second));
    INVALID("stream is NULL", aclrtDestroyStream(NULL));
    INVALID("timeout is -2", aclrtSynchronizeStreamWithTimeout(first, -2));
    INVALID("priority is 8", aclrtCreateStreamWithConfig(&second, 8, 0));
    INVALID("flag", aclrtCreateEventWithFlag(&end, 1U << 20));
}

static void note_thread(void *thread)
{
    *(pthread_t *)thread = pthread_self();
}

TEST(a_callback_runs_on_the_subscriber)
{
    aclrtStream stream = the_stream();
    pthread_t self = pthread_self(), ran[2] = {0};

    INVALID("no subscriber", aclrtLaunchCallback(note_thread, ran, ACL_CALLBACK_BLOCK, stream));
    OK(aclrtSubscribeReport(self, stream));
    INVALID("already", aclrtSubscribeReport(self, stream));
    INVALID("fn is NULL", aclrtLaunchCallback(NULL, ran, ACL_CALLBACK_BLOCK, stream));
    FAILS(ACL_ERROR_RT_REPORT_TIMEOUT, "1 ms", aclrtProcessReport(1));

    OK(aclrtLaunchCallback(note_thread, &ran[0], ACL_CALLBACK_NO_BLOCK, stream));
    OK(aclrtSynchronizeStream(stream));
    OK(aclrtLaunchCallback(note_thread, &ran[1], ACL_CALLBACK_BLOCK, stream));
    FAILS(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "", aclrtSynchronizeStreamWithTimeout(stream, 20));
    INVALID("2 callbacks", aclrtUnSubscribeReport(self, stream));
    OK(aclrtProcessReport(-1));
    ck_assert(ran[0] == self && !ran[1]);
    OK(aclrtProcessReport(-1));
    OK(aclrtSynchronizeStream(stream));
    ck_assert(ran[1] == self);
    INVALID("threadId", aclrtUnSubscribeReport(self + 1, stream));
    OK(aclrtUnSubscribeReport(self, stream));

    OK(aclrtLaunchHostFunc(stream, note_thread, &ran[0]));
    OK(aclrtSynchronizeStream(stream));
    ck_assert(ran[0] != self);
}

TEST(a_callback_outlives_its_stream)
{
    pthread_t ran = 0;

    OK(aclrtSubscribeReport(pthread_self(), the_stream()));
    OK(aclrtLaunchCallback(note_thread, &ran, ACL_CALLBACK_NO_BLOCK, the_stream()));
    OK(aclrtDestroyStream(the_stream()));
    OK(aclrtProcessReport(-1));
    ck_assert(ran == pthread_self());
}

TEST(a_graph_replays_operators)
{
    aclTensor *x = FLOATS(SHAPE(2, 2), 1, 2, 3, 4), *y = FLOATS(SHAPE(2, 2), 0, 0, 0, 0);
    aclrtStream stream = the_stream();
    aclmdlRICaptureStatus status;
    aclmdlRI graph;

    INVALID("mode 3", aclmdlRICaptureBegin(stream, 3));
    OK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    RUN(InplaceAdds, x, NUMBER(10), NUMBER(1));
    RUN(Tril, x, 0, y);
    OK(aclmdlRICaptureGetInfo(stream, &status, NULL));
    ck_assert_int_eq(status, ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE);
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "captured",
          aclrtLaunchHostFunc(stream, note_thread, NULL));
    INVALID("captured", aclrtDestroyStream(stream));
    OK(aclmdlRICaptureEnd(stream, &graph));
    OK(aclmdlRICaptureGetInfo(stream, &status, NULL));
    ck_assert_int_eq(status, ACL_MODEL_RI_CAPTURE_STATUS_NONE);
    HOLDS(x, 1, 2, 3, 4);

    OK(aclmdlRIExecuteAsync(graph, stream));
    OK(aclmdlRIExecuteAsync(graph, stream));
    OK(aclmdlRIDestroy(graph));
    HOLDS(y, 21, 0, 23, 24);
    INVALID("not valid", aclmdlRIExecuteAsync(graph, stream));
    INVALID("modelRI is NULL", aclmdlRIDestroy(NULL));
    FAILS(ACL_ERROR_FAILURE, "aclmdlRICaptureEnd", aclmdlRICaptureEnd(stream, &graph));
}

// SPDX-License-Identifier: MIT
/*
 * Callbacks. libnpu calls us on its own thread when the stream has reached one. A host function
 * runs there; a report is handed on to the thread that has subscribed to the stream.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>

#include "runtime.h"

struct subscription {
    LIST_ENTRY(subscription) link;
    npu_stream *stream;
    uint64_t thread;
    size_t pending; /* reports that have not been taken */
};

struct report {
    TAILQ_ENTRY(report) link;
    aclrtCallback function;
    void *argument;
    struct subscription *subscription;
    bool blocks; /* then libnpu's thread waits until it is done, and frees it */
    bool done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, subscription) subscriptions;
static TAILQ_HEAD(, report) due = TAILQ_HEAD_INITIALIZER(due);

static void unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

#define LOCK_UNTIL_RETURN()                                                                        \
    __attribute__((cleanup(unlock))) pthread_mutex_t *held = &lock;                                \
    pthread_mutex_lock(held)

static struct subscription *subscription_of(const npu_stream *stream)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &subscriptions, link) {
        if (subscription->stream == stream)
            break;
    }
    return subscription;
}

/* One that has ended is in no list and has no stream. Its last report frees it. */
static void end_subscription(struct subscription *subscription)
{
    LIST_REMOVE(subscription, link);
    subscription->stream = NULL;
    if (!subscription->pending)
        free(subscription);
}

static void settle(struct subscription *subscription)
{
    if (!--subscription->pending && !subscription->stream)
        free(subscription);
}

void acl_forget_subscriber(npu_stream *stream)
{
    LOCK_UNTIL_RETURN();
    struct subscription *subscription = subscription_of(stream);

    if (subscription)
        end_subscription(subscription);
}

aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream)
{
    int device;

    ACL_STREAM(queue, stream);
    ACL_TRY(ACL_STATUS(npu_stream_get_device(queue, &device)));
    LOCK_UNTIL_RETURN();
    ACL_REQUIRE(!subscription_of(queue), "stream has a subscriber already");

    struct subscription *subscription = malloc(sizeof(*subscription));

    if (!subscription)
        return npu_acl_fail(ACL_ERROR_BAD_ALLOC, "%s: out of host memory", __func__);
    *subscription = (struct subscription){.stream = queue, .thread = threadId};
    LIST_INSERT_HEAD(&subscriptions, subscription, link);
    return ACL_SUCCESS;
}

aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream)
{
    ACL_STREAM(queue, stream);
    LOCK_UNTIL_RETURN();
    struct subscription *subscription = subscription_of(queue);

    ACL_REQUIRE(subscription && subscription->thread == threadId,
                "threadId is not the subscriber of stream");
    ACL_REQUIRE(!subscription->pending, "stream has %zu callbacks that have not been run",
                subscription->pending);
    end_subscription(subscription);
    return ACL_SUCCESS;
}

static void reached(npu_status status, void *user)
{
    struct report *report = user;

    if (!report->subscription) {
        if (status == NPU_OK)
            report->function(report->argument);
        free(report);
        return;
    }

    LOCK_UNTIL_RETURN();
    if (status != NPU_OK) {
        settle(report->subscription);
        free(report);
        return;
    }
    TAILQ_INSERT_TAIL(&due, report, link);
    pthread_cond_broadcast(&changed);
    if (report->blocks) {
        while (!report->done)
            pthread_cond_wait(&changed, &lock);
        free(report);
    }
}

static aclError queue_report(const char *call, npu_stream *stream, struct report content)
{
    uint64_t capture;

    ACL_REQUIRE_IN(call, content.function, "fn is NULL");
    ACL_TRY(npu_acl_status(call, npu_graph_get_capture_id(stream, &capture)));
    if (capture)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                            "%s: stream is being captured, and a callback cannot be", call);

    struct report *report = malloc(sizeof(*report));

    if (!report)
        return npu_acl_fail(ACL_ERROR_BAD_ALLOC, "%s: out of host memory", call);
    *report = content;

    npu_status status = npu_stream_add_callback(stream, reached, report);

    if (status != NPU_OK)
        free(report);
    return npu_acl_status(call, status);
}

aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void *args)
{
    ACL_STREAM(queue, stream);
    return queue_report(__func__, queue, (struct report){.function = fn, .argument = args});
}

aclError aclrtLaunchCallback(aclrtCallback fn, void *userData, aclrtCallbackBlockType blockType,
                             aclrtStream stream)
{
    struct report report = {
        .function = fn, .argument = userData, .blocks = blockType == ACL_CALLBACK_BLOCK};

    ACL_REQUIRE((unsigned int)blockType <= ACL_CALLBACK_BLOCK, "blockType %d is unknown",
                blockType);
    ACL_STREAM(queue, stream);
    {
        LOCK_UNTIL_RETURN();
        report.subscription = subscription_of(queue);
        ACL_REQUIRE(report.subscription, "stream has no subscriber; call aclrtSubscribeReport");
        report.subscription->pending++;
    }

    aclError error = queue_report(__func__, queue, report);

    if (error) {
        LOCK_UNTIL_RETURN();
        settle(report.subscription);
    }
    return error;
}

/* This thread's oldest report, or NULL if none is due in time. */
static struct report *take_report(uint64_t timeout_ns)
{
    struct timespec deadline;
    struct report *report;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += timeout_ns % 1000000000;
    deadline.tv_sec += timeout_ns / 1000000000 + deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;

    LOCK_UNTIL_RETURN();
    do {
        TAILQ_FOREACH (report, &due, link) {
            if (report->subscription->thread == (uint64_t)pthread_self()) {
                TAILQ_REMOVE(&due, report, link);
                settle(report->subscription);
                return report;
            }
        }
    } while (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) != ETIMEDOUT);
    return NULL;
}

aclError aclrtProcessReport(int32_t timeout)
{
    uint64_t ns;

    ACL_TRY(acl_timeout(__func__, timeout, &ns));

    struct report *report = take_report(ns);

    if (!report)
        return npu_acl_fail(ACL_ERROR_RT_REPORT_TIMEOUT, "%s: no callback came in %d ms", __func__,
                            timeout);
    report->function(report->argument);

    LOCK_UNTIL_RETURN();
    report->done = true;
    if (report->blocks)
        pthread_cond_broadcast(&changed);
    else
        free(report);
    return ACL_SUCCESS;
}

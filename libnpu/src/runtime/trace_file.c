// SPDX-License-Identifier: MIT
/* NPU_TRACE: a subscriber that writes the Trace Event format, which Perfetto opens. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/file.h>

#include "base/environment.h"
#include "base/json_string.h"
#include "runtime/tally.h"
#include "runtime/trace.h"

#define FORMAT_VERSION 1
/* Devices appear as processes and streams as threads, under ids above any that Linux gives out. */
#define FIRST_FAKE_ID (1 << 24)
#define KNOWN_STREAMS 4096

static struct {
    npu_subscriber *_Atomic subscriber;
    char pattern[PATH_MAX];
    char path[PATH_MAX + 32];
    FILE *file;
    bool failed;
    pid_t pid;
    uint64_t flushed_ns;
    uint64_t named_streams[KNOWN_STREAMS];
} trace;

/* In microseconds, and without floating point, whose decimal mark follows the locale. */
static void put_time(const char *key, uint64_t ns)
{
    fprintf(trace.file, ",\"%s\":%" PRIu64 ".%03u", key, ns / 1000, (unsigned int)(ns % 1000));
}

struct track {
    int64_t process;
    int64_t thread;
};

/* Leaves the event open for more members. */
static void begin_event(char phase, const char *category, const char *name, struct track track,
                        uint64_t ns)
{
    fprintf(trace.file,
            ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"pid\":%" PRId64 ",\"tid\":%" PRId64 ",\"name\":",
            phase, category, track.process, track.thread);
    npu_json_put_string(trace.file, name, SIZE_MAX);
    put_time("ts", ns);
}

static void name_track(const char *what, struct track track, const char *prefix, uint64_t number)
{
    begin_event('M', "", what, track, 0);
    fprintf(trace.file, ",\"args\":{\"name\":\"%s %" PRIu64 "\"}}", prefix, number);
}

static struct track device_track(const npu_trace_record *record)
{
    struct track track = {FIRST_FAKE_ID + record->device,
                          FIRST_FAKE_ID + NPU_MAX_DEVICES + (int64_t)record->stream_id};
    uint64_t *named = &trace.named_streams[record->stream_id % KNOWN_STREAMS];

    if (*named != record->stream_id) {
        name_track("process_name", track, "NPU", (uint64_t)record->device);
        name_track("thread_name", track, "stream", record->stream_id);
        *named = record->stream_id;
    }
    return track;
}

static void put_slice(const npu_trace_record *record, const char *category, struct track track)
{
    begin_event('X', category, record->name, track, record->start_ns);
    put_time("dur", record->end_ns - record->start_ns);
    fprintf(trace.file, ",\"args\":{\"correlation\":%" PRIu64, record->correlation);
    if (record->label) {
        fputs(",\"label\":", trace.file);
        npu_json_put_string(trace.file, record->label, SIZE_MAX);
    }
    if (record->engine)
        fprintf(trace.file, ",\"engine\":\"%s\",\"bytes\":%" PRIu64 ",\"flops\":%" PRIu64,
                record->engine, record->bytes, record->flops);
    fputs("}}", trace.file);

    /* One end of the arrow from a launch to its execution. */
    if (record->correlation) {
        begin_event(record->engine ? 'f' : 's', "launch", "launch", track, record->start_ns);
        fprintf(trace.file, ",\"id\":%" PRIu64 ",\"bp\":\"e\"}", record->correlation);
    }
}

static void put_range(const npu_trace_record *record, struct track track)
{
    if (record->range_id) {
        begin_event('b', "range", record->name, track, record->start_ns);
        fprintf(trace.file, ",\"id\":%" PRIu64 "}", record->range_id);
        begin_event('e', "range", record->name, track, record->end_ns);
        fprintf(trace.file, ",\"id\":%" PRIu64 "}", record->range_id);
    } else if (record->start_ns == record->end_ns) {
        begin_event('i', "range", record->name, track, record->start_ns);
        fputc('}', trace.file);
    } else {
        put_slice(record, "range", track);
    }
}

/* -1, with EWOULDBLOCK, if another process is writing that file. */
static int claim(const char *path)
{
    NPU_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

    /* What cannot be truncated, such as a pipe, needs no truncating. */
    if (fd < 0 || (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) ||
        (ftruncate(fd, 0) && errno != EINVAL))
        return -1;
    return NPU_STEAL_FD(fd);
}

static bool open_file(void)
{
    const char *pattern = trace.pattern, *mark = strstr(pattern, "%p");

    trace.pid = getpid();
    if (mark)
        snprintf(trace.path, sizeof(trace.path), "%.*s%d%s", (int)(mark - pattern), pattern,
                 trace.pid, mark + 2);
    else
        snprintf(trace.path, sizeof(trace.path), "%s", pattern);

    /* Under npu-run, a process that has ended keeps its file too. */
    bool taken = !mark && npu_tally_trace_is_taken(pattern);
    int fd = taken ? -1 : claim(trace.path);

    if (taken || (fd < 0 && errno == EWOULDBLOCK)) {
        const char *dot = strrchr(basename(pattern), '.');

        dot = dot ? dot : strchr(pattern, '\0');
        snprintf(trace.path, sizeof(trace.path), "%.*s.%d%s", (int)(dot - pattern), pattern,
                 trace.pid, dot);
        fd = claim(trace.path);
    }
    trace.file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!trace.file) {
        npu_log(NPU_LOG_ERROR, "NPU_TRACE: cannot write %s: %m", trace.path);
        trace.failed = true;
        return false;
    }
    fprintf(trace.file,
            "{\"npuTraceVersion\":%d,\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
            "{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":",
            FORMAT_VERSION, trace.pid);
    npu_json_put_string(trace.file, program_invocation_short_name, SIZE_MAX);
    fputs("}}", trace.file);
    return true;
}

static void put_record(const npu_trace_record *record, void *unused)
{
    (void)unused;
    if (trace.failed || (!trace.file && (npu_forked || !open_file())))
        return;

    struct track host = {trace.pid, record->thread};

    if (record->kind == NPU_TRACE_API) {
        put_slice(record, "api", host);
    } else if (record->kind == NPU_TRACE_DEVICE) {
        put_slice(record, "device", device_track(record));
    } else if (record->kind == NPU_TRACE_RANGE) {
        put_range(record, host);
    } else {
        begin_event('C', "memory", "pool", device_track(record), record->start_ns);
        fprintf(trace.file, ",\"args\":{\"allocated\":%" PRIu64 ",\"reserved\":%" PRIu64 "}}",
                record->allocated_bytes, record->reserved_bytes);
    }
    /* So that a program which is killed leaves most of its trace. */
    if (record->end_ns > trace.flushed_ns + 100 * NPU_MS) {
        fflush(trace.file);
        trace.flushed_ns = record->end_ns;
    }
}

/* The parent's file and what is buffered for it stay the parent's. */
static void forget_in_child(void)
{
    if (trace.file) {
        __fpurge(trace.file);
        fclose(trace.file);
    }
    trace.file = NULL;
}

__attribute__((constructor)) static void start_trace(void)
{
    const char *pattern = npu_env(NPU_ENV_TRACE);
    npu_subscriber *subscriber = NULL;

    if (!pattern)
        return;
    if (snprintf(trace.pattern, sizeof(trace.pattern), "%s", pattern) >= PATH_MAX) {
        npu_log(NPU_LOG_ERROR, "NPU_TRACE: the path is too long");
        return;
    }
    pthread_atfork(NULL, NULL, forget_in_child);
    npu_trace_subscribe(NPU_TRACE_API | NPU_TRACE_DEVICE | NPU_TRACE_RANGE | NPU_TRACE_MEMORY,
                        put_record, NULL, &subscriber);
    trace.subscriber = subscriber;
}

__attribute__((destructor)) void npu_trace_close_file(void)
{
    uint64_t deadline = npu_deadline(2000 * NPU_MS);
    npu_subscriber *subscriber = npu_forked ? NULL : atomic_exchange(&trace.subscriber, NULL);

    if (!subscriber)
        return;
    npu_for_each_device (device)
        npu_device_drain(device, deadline);
    npu_trace_unsubscribe(subscriber);
    if (!trace.file)
        return;
    fputs("\n]}\n", trace.file);

    bool failed = ferror(trace.file);

    if (fclose(trace.file) || failed)
        npu_log(NPU_LOG_ERROR, "NPU_TRACE: %s is incomplete: %m", trace.path);
    trace.file = NULL;
}

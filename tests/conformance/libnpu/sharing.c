// SPDX-License-Identifier: MIT
/* Memory and events between processes. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

static void *import_from(struct peer peer, int device)
{
    npu_ipc_handle handle;
    void *pointer;

    receive_bytes(peer, &handle, sizeof(handle));
    OK(npu_memory_import(device, &handle, &pointer));
    return pointer;
}

static void export_to(struct peer peer, const void *pointer)
{
    npu_ipc_handle handle;

    OK(npu_memory_export(pointer, &handle));
    send_bytes(peer, &handle, sizeof(handle));
}

static void export_blocks(struct peer parent)
{
    npu_stream *stream = new_stream(0);
    uint8_t *first = new_block(stream, 5000), *second = new_block(stream, 5000);
    void *pinned;

    OK(npu_memory_alloc_host(100, NPU_HOST_SHAREABLE, &pinned));
    write_pattern(pinned, 100, 3);
    write_device_pattern(first + 7, 4000, 1);
    export_to(parent, first + 7);
    export_to(parent, second);
    export_to(parent, pinned);
    meet(parent);
    ck_assert(has_device_pattern(second, 5000, 2));
    ck_assert(has_pattern(pinned, 100, 4));
}

TEST_LOOP(memory_is_shared_and_outlives_its_exporter, 2)
{
    struct peer peer = start_peer(export_blocks);
    uint8_t *first = import_from(peer, _i), *second = import_from(peer, _i);
    uint8_t *pinned = import_from(peer, _i);
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    OK(npu_memory_query(first, &info));
    ck_assert(info.imported && info.device == _i);
    ck_assert(has_pattern(pinned, 100, 3));
    write_device_pattern(second, 5000, 2);
    write_device_pattern(pinned, 100, 4);
    meet(peer);
    join_peer(peer);
    OK(npu_memory_free(second));
    ck_assert(has_device_pattern(first, 4000, 1));
    OK(npu_memory_free(first));
    OK(npu_memory_free(pinned));
    INVALID("freed", npu_memory_free(first));
}

TEST(an_export_loses_no_write_that_is_in_flight)
{
    enum {
        PIECES = 200,
        PIECE = 128 << 10
    };
    npu_stream *stream = new_stream(0);
    uint8_t *memory = new_device_memory(0, (size_t)PIECES * PIECE);
    npu_ipc_handle handle;
    void *imported;

    for (size_t i = 0; i < PIECES; i++) {
        OK(npu_stream_delay(stream, 20000));
        OK(npu_fill_async(stream, memory + i * PIECE, i + 1, 8, PIECE / 8));
    }
    OK(npu_memory_export(memory, &handle));
    OK(npu_memory_import(0, &handle, &imported));
    OK(npu_stream_synchronize(stream));
    for (size_t i = 0; i < PIECES; i++)
        if (read_word((uint8_t *)imported + (i + 1) * PIECE - 8) != i + 1)
            ck_abort_msg("piece %zu was lost", i);
}

TEST(descriptors_keep_memory_and_none_leaks)
{
    check_device_works(0);
    check_device_works(1);

    int descriptors = count_descriptors();

    for (int device = 0; device < 2; device++) {
        uint8_t *memory = new_device_memory(0, 10000);
        void *imports[2];
        size_t offset, size;
        int fd;

        write_device_pattern(memory, 10000, 5);
        OK(npu_memory_export_fd(memory + 9, &fd, &offset));
        ck_assert_uint_eq(offset, 9);
        OK(npu_memory_import_fd(device, fd, 0, &imports[0], &size));
        OK(npu_memory_import_fd(device, fd, 0, &imports[1], &size));
        ck_assert_uint_eq(size, 12288);
        close(fd);
        OK(npu_memory_free(memory));
        OK(npu_memory_free(imports[0]));
        memory = new_device_memory(0, 10000);
        ck_assert_uint_eq(read_word(memory), 0);
        write_device_pattern(memory, 10000, 6);
        ck_assert(has_device_pattern(imports[1], 10000, 5));
        OK(npu_memory_free(imports[1]));
        OK(npu_memory_free(memory));
    }
    ck_assert_int_eq(count_descriptors(), descriptors);
}

static void export_and_end(struct peer parent)
{
    export_to(parent, new_device_memory(0, 1));
}

TEST(bad_handles_are_refused)
{
    struct peer peer = start_peer(export_and_end);
    void *memory = new_device_memory(0, 1), *pointer;
    npu_ipc_handle handle = {{0}};
    npu_event *event;
    size_t size;
    int pipes[2];

    INVALID("not exported by libnpu", npu_memory_import(0, &handle, &pointer));
    receive_bytes(peer, &handle, sizeof(handle));
    join_peer(peer);
    INVALID("has ended", npu_memory_import(0, &handle, &pointer));
    OK(npu_memory_export(memory, &handle));
    INVALID("names no event", npu_event_import(0, &handle, &event));
    OK(npu_memory_free(memory));
    INVALID("has freed", npu_memory_import(0, &handle, &pointer));
    INVALID("pointer", npu_memory_export(memory, &handle));
    INVALID("NPU_HOST_SHAREABLE", npu_memory_export(new_pinned_memory(1), &handle));
    INVALID("NPU_EVENT_IPC", npu_event_export(new_event(0), &handle));
    OK(npu_event_export(new_event(NPU_EVENT_IPC), &handle));
    INVALID("names an event", npu_memory_import(0, &handle, &pointer));
    ck_assert_int_eq(pipe(pipes), 0);
    INVALID("fd", npu_memory_import_fd(0, pipes[0], 0, &pointer, &size));
    INVALID("fd", npu_memory_import_fd(0, -1, 0, &pointer, &size));
}

static npu_event *export_event(struct peer peer)
{
    npu_event *event = new_event(NPU_EVENT_IPC);
    npu_ipc_handle handle;

    OK(npu_event_export(event, &handle));
    send_bytes(peer, &handle, sizeof(handle));
    return event;
}

static npu_event *import_event(struct peer peer, int device)
{
    npu_ipc_handle handle;
    npu_event *event;

    receive_bytes(peer, &handle, sizeof(handle));
    OK(npu_event_import(device, &handle, &event));
    return event;
}

enum {
    ROUNDS = 70
};

/* The two sides take turns to record one event. */
static void take_turns(struct peer peer, npu_stream *stream, npu_event *event, uint64_t *word,
                       int side)
{
    uint64_t *seen = new_pinned_memory(8);

    for (int round = 0; round < ROUNDS; round++) {
        if (round % 2 == side) {
            OK(npu_stream_delay(stream, round < 4 ? 30 * MS : MS));
            OK(npu_stream_write_value(stream, word, 8, round + 1));
            OK(npu_event_record(event, stream));
            meet(peer);
            continue;
        }
        meet(peer);
        if (round / 2 % 2)
            OK(npu_event_synchronize(event));
        else
            OK(npu_stream_wait_event(stream, event));
        OK(npu_copy_async(stream, seen, word, 8));
        OK(npu_stream_synchronize(stream));
        ck_assert_uint_eq(*seen, round + 1);
        OK(npu_event_query(event));
    }
    meet(peer);
    OK(npu_event_destroy(event));
}

static void take_first_turn(struct peer parent)
{
    uint64_t *word = new_device_memory(0, 8);

    export_to(parent, word);
    take_turns(parent, new_stream(0), export_event(parent), word, 0);
}

TEST_LOOP(events_order_work_across_processes, 2)
{
    struct peer peer = start_peer(take_first_turn);
    uint64_t *word = import_from(peer, _i);

    take_turns(peer, new_stream(_i), import_event(peer, _i), word, 1);
    join_peer(peer);
}

static npu_event *reimport(npu_event *event)
{
    npu_ipc_handle handle;
    npu_event *imported;

    OK(npu_event_export(event, &handle));
    OK(npu_event_import(0, &handle, &imported));
    return imported;
}

TEST(no_later_record_ends_an_earlier_wait)
{
    npu_stream *slow = new_stream(0), *waiter = new_stream(0), *fast[3];
    npu_event *event = new_event(NPU_EVENT_IPC), *imported = reimport(event);

    for (size_t i = 0; i < COUNT_OF(fast); i++)
        fast[i] = new_stream(0);
    OK(npu_stream_delay(slow, 600 * SECOND));
    OK(npu_event_record(event, slow));
    OK(npu_stream_wait_event(waiter, imported));
    for (size_t i = 0; i < 300; i++)
        OK(npu_event_record(i % 2 ? event : imported, fast[i % COUNT_OF(fast)]));
    for (size_t i = 0; i < COUNT_OF(fast); i++)
        OK(npu_stream_synchronize(fast[i]));
    OK(npu_event_synchronize(imported));
    ck_assert(stays_busy(waiter));
}

TEST(streams_with_unfinished_records_are_limited)
{
    npu_event *event = new_event(NPU_EVENT_IPC);
    npu_stream *stream = NULL;

    for (int i = 0; i < 128; i++) {
        stream = new_stream(0);
        OK(npu_stream_delay(stream, 600 * SECOND));
        OK(npu_event_record(event, stream));
    }
    OK(npu_event_record(event, stream));
    FAILS(is_fenced() ? NPU_OK : NPU_ERROR_LIMIT, NULL, npu_event_record(event, new_stream(0)));
}

static void record_far_ahead(struct peer parent)
{
    npu_event *event = export_event(parent);
    npu_stream *stream = new_stream(0);

    OK(npu_stream_delay(stream, 50 * SECOND));
    OK(npu_event_record(event, stream));
    meet(parent);
    meet(parent);
    OK(npu_device_reset(0));
    meet(parent);
}

static void note_status(npu_status status, void *seen)
{
    *(npu_status *)seen = status;
}

#define LOST(call) FAILS(NPU_ERROR_REMOTE, NULL, call)

/* The recorder dies, and is not waited for; or it lives, and drops its work. */
TEST_LOOP(a_lost_record_fails_all_that_waited_for_it, 2)
{
    struct peer peer = start_peer(record_far_ahead);
    npu_event *event = import_event(peer, 0), *before = new_event(0), *after = new_event(0);
    npu_stream *waiter = new_stream(0), *second = new_stream(1), *late = new_stream(0);
    npu_stream *bystander = new_stream(0);
    void *word = new_block(waiter, 8);
    npu_status seen = NPU_OK;
    uint64_t value = 7;

    meet(peer);
    OK(npu_fill_async(waiter, word, 1, 8, 1));
    OK(npu_event_record(before, waiter));
    OK(npu_stream_wait_event(waiter, event));
    OK(npu_event_record(after, waiter));
    OK(npu_stream_wait_event(second, after));
    OK(npu_stream_add_callback(second, note_status, &seen));
    NOT_READY(npu_event_query(event));
    NOT_READY(npu_stream_query(second));
    if (_i)
        meet(peer);
    else
        kill(peer.pid, SIGKILL);

    LOST(npu_event_synchronize(after));
    LOST(npu_event_synchronize(event));
    LOST(npu_event_query(after));
    OK(npu_event_query(before));
    OK(npu_stream_delay(bystander, 0));
    OK(npu_stream_synchronize(bystander));
    OK(npu_event_destroy(event));
    OK(npu_stream_wait_event(late, after));
    LOST(npu_copy_async(late, &value, word, 8));
    ck_assert_uint_eq(value, 7);
    LOST(npu_stream_synchronize(second));
    ck_assert_int_eq(seen, NPU_ERROR_REMOTE);
    LOST(npu_stream_query(waiter));
    LOST(npu_device_synchronize(0));

    /* The program has been told, so new work is good. */
    OK(npu_copy_async(waiter, &value, word, 8));
    ck_assert_uint_eq(value, 1);
    OK(npu_stream_synchronize(waiter));
    OK(npu_device_synchronize(0));
}

TEST(a_record_behind_a_lost_one_is_lost_too)
{
    struct peer peer = start_peer(record_far_ahead);
    npu_event *first = import_event(peer, 0), *second = new_event(NPU_EVENT_IPC);
    npu_event *imported = reimport(second);
    npu_stream *stream = new_stream(0);

    meet(peer);
    OK(npu_stream_wait_event(stream, first));
    OK(npu_event_record(second, stream));
    kill_peer(peer);
    /* Only the kernel can put an error into a fence. */
    FAILS(is_fenced() ? NPU_OK : NPU_ERROR_REMOTE, NULL, npu_event_synchronize(imported));
    LOST(npu_stream_synchronize(stream));
    OK(npu_stream_delay(stream, 0));
    OK(npu_event_record(second, stream));
    OK(npu_event_synchronize(imported));
}

#define NOBODY 65534

/* With a disguise, the importer takes the socket for its own user's, and only the exporter knows.
 */
static bool disguised;

static void export_as_root(struct peer parent)
{
    void *memory = new_device_memory(0, 8);
    npu_ipc_handle handle;

    ck_assert_int_eq(seteuid(disguised ? NOBODY : 0), 0);
    OK(npu_memory_export(memory, &handle));
    ck_assert_int_eq(seteuid(0), 0);
    send_bytes(parent, &handle, sizeof(handle));
    meet(parent);
}

TEST_LOOP(root_exports_to_no_other_user, 2)
{
    npu_ipc_handle handle;
    void *pointer;

    if (geteuid() != 0)
        SKIP("only root can be two users");
    disguised = _i;

    struct peer peer = start_peer(export_as_root);

    OK(npu_device_check(0));
    receive_bytes(peer, &handle, sizeof(handle));
    ck_assert_int_eq(seteuid(NOBODY), 0);

    npu_status status = npu_memory_import(0, &handle, &pointer);

    ck_assert_int_eq(seteuid(0), 0);
    FAILS(disguised ? NPU_ERROR_SYSTEM : NPU_ERROR_PERMISSION, "cannot reach", status);
    meet(peer);
    join_peer(peer);
}

TEST(events_become_sync_files_in_fenced_mode)
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(1);
    uint64_t *words = new_pinned_memory(16);
    npu_event *event = new_event(0), *imported;
    int fd;

    if (!is_fenced()) {
        FAILS(NPU_ERROR_NOT_SUPPORTED, "fenced", npu_event_export_sync_file(event, &fd));
        FAILS(NPU_ERROR_NOT_SUPPORTED, "fenced", npu_event_import_sync_file(0, 0, &imported));
        return;
    }
    INVALID("not a sync_file", npu_event_import_sync_file(0, STDERR_FILENO, &imported));
    OK(npu_event_export_sync_file(event, &fd));
    ck_assert_int_eq(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0), 1);
    close(fd);

    OK(npu_stream_delay(producer, 200 * MS));
    OK(npu_stream_write_value(producer, &words[0], 8, 8));
    OK(npu_event_record(event, producer));
    OK(npu_event_export_sync_file(event, &fd));
    OK(npu_event_import_sync_file(1, fd, &imported));

    struct gate *gate = close_gate(consumer);

    OK(npu_stream_wait_event(consumer, imported));
    OK(npu_copy_async(consumer, &words[1], &words[0], 8));
    open_gate(gate);
    OK(npu_stream_synchronize(consumer));
    ck_assert_uint_eq(words[1], 8);
    ck_assert_int_eq(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0), 1);
    OK(npu_event_query(imported));
}

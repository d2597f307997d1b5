// SPDX-License-Identifier: MIT
/* Collectives, and processes that share memory. */
#include <npu/ccl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gallery.h"

struct rank {
    int number;
    struct peer other;
    npu_stream *stream;
};

/* Returns twice. Each process opens the device of its number. */
static struct rank fork_ranks(void)
{
    int sockets[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    int pid = fork();

    close(sockets[!!pid]);
    return (struct rank){!pid, {pid, sockets[!pid]}, new_stream(!pid)};
}

/* The first process passes the second's findings on, as a launcher would. */
static void join_ranks(struct rank rank)
{
    int status;

    meet(rank.other);
    if (rank.number)
        exit(0);
    ck_assert_int_eq(waitpid(rank.other.pid, &status, 0), rank.other.pid);
    ck_assert(WIFEXITED(status));
    if (WEXITSTATUS(status))
        exit(WEXITSTATUS(status));
}

static npu_ccl_comm *connect_ranks(struct rank rank)
{
    npu_ccl_root_info info;
    npu_ccl_comm *comm;

    if (rank.number) {
        receive_bytes(rank.other, &info, sizeof(info));
    } else {
        OK(npu_ccl_root_info_create(NULL, &info));
        send_bytes(rank.other, &info, sizeof(info));
    }
    OK(npu_ccl_comm_create(&info, 2, rank.number, rank.number, NULL, &comm));
    return comm;
}

/* The time-out is half an hour, so a deadlock that is not found fails the test. */
#define ENDS(mended, call)                                                                         \
    FAILS((mended) ? NPU_OK : NPU_ERROR_MISMATCH, (mended) ? NULL : "deadlock", call)

EXAMPLE(a_bucket_is_refilled_during_its_reduction, "race", "by all_reduce")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    npu_stream *reducer = new_stream(rank.number);
    /* So large that the call's packets lie outside the ring. */
    npu_tensor bucket =
        npu_tensor_dense(new_block(rank.stream, 32 * MIB), NPU_F32, 1, (int64_t[]){8 * MIB});

    FILL(rank.stream, bucket);
    follow(reducer, rank.stream);
    OK(npu_ccl_all_reduce(reducer, comm, bucket.data, bucket.data, 8 * MIB, NPU_F32, NPU_CCL_SUM));
    if (mended)
        follow(rank.stream, reducer);
    FILL(rank.stream, bucket);
    OK(npu_ccl_comm_destroy(comm));
    join_ranks(rank);
}

/* One thread drives both ranks. The reader is queued before the write that it comes after. */
EXAMPLE(a_barrier_comes_before_the_write, "race", "on stream 2 of device 1")
{
    npu_stream *reader = new_stream(0), *writer = new_stream(1);
    npu_tensor x = empty(writer), y = empty(reader);
    npu_ccl_comm *comms[2];

    OK(npu_ccl_comm_create_all(2, (int[]){0, 1}, NULL, comms));
    OK(npu_ccl_barrier(reader, comms[0]));
    OK(npu_copy_async(reader, y.data, x.data, BYTES));
    if (mended)
        FILL(writer, x);
    OK(npu_ccl_barrier(writer, comms[1]));
    if (!mended)
        FILL(writer, x);
    OK(npu_stream_synchronize(reader));
}

/* The probe finds the second message only once the first has been received. */
EXAMPLE(a_probe_is_taken_for_a_wait, "race", "by receive")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    npu_stream *reader = new_stream(rank.number);
    npu_tensor x = zeros(rank.stream), y = zeros(reader), z = zeros(rank.stream);
    int peer;

    if (rank.number) {
        for (int i = 0; i < 2; i++)
            OK(npu_ccl_send(rank.stream, comm, x.data, ELEMENTS, NPU_F32, 0));
    } else {
        OK(npu_ccl_receive(rank.stream, comm, x.data, ELEMENTS, NPU_F32, 1));
        while (npu_ccl_probe(comm, &peer) == NPU_NOT_READY)
            usleep(1000);
        if (mended)
            follow(reader, rank.stream);
        NEGATE(reader, y, x);
        OK(npu_ccl_receive(rank.stream, comm, z.data, ELEMENTS, NPU_F32, 1));
    }
    OK(npu_ccl_comm_destroy(comm));
    join_ranks(rank);
}

EXAMPLE(ranks_both_receive_first, "deadlock", "rank 1 waits for rank 0 in receive")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    npu_tensor in = empty(rank.stream), out = zeros(rank.stream);

    if (mended)
        OK(npu_ccl_group_start());
    OK(npu_ccl_receive(rank.stream, comm, in.data, ELEMENTS, NPU_F32, !rank.number));
    OK(npu_ccl_send(rank.stream, comm, out.data, ELEMENTS, NPU_F32, !rank.number));
    if (mended)
        OK(npu_ccl_group_end());
    ENDS(mended, npu_stream_synchronize(rank.stream));
    join_ranks(rank);
}

/* A small message has a buffer to wait in. */
EXAMPLE(ranks_both_send_much_first, "deadlock", "rank 0 waits for rank 1 in send")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    size_t size = mended ? BYTES : MIB;
    void *in = new_block(rank.stream, size), *out = new_device_memory(rank.number, size);

    OK(npu_ccl_send(rank.stream, comm, out, size, NPU_U8, !rank.number));
    OK(npu_ccl_receive(rank.stream, comm, in, size, NPU_U8, !rank.number));
    ENDS(mended, npu_stream_synchronize(rank.stream));
    join_ranks(rank);
}

EXAMPLE(ranks_use_two_groups_in_opposite_orders, "deadlock", "Work that is held up by barrier")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *first = connect_ranks(rank), *second = connect_ranks(rank);
    bool swaps = rank.number && !mended;

    /* A late rank is no deadlock. */
    if (mended && rank.number)
        OK(npu_stream_delay(rank.stream, 500 * MS));
    OK(npu_ccl_barrier(rank.stream, swaps ? second : first));
    OK(npu_ccl_barrier(rank.stream, swaps ? first : second));
    ENDS(mended, npu_stream_synchronize(rank.stream));
    join_ranks(rank);
}

EXAMPLE(hosts_wait_for_messages_that_they_have_yet_to_send, "deadlock", "Wait on the host")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    npu_tensor in = empty(rank.stream), out = zeros(rank.stream);

    if (mended && rank.number) {
        usleep(500000);
        OK(npu_ccl_send(rank.stream, comm, out.data, ELEMENTS, NPU_F32, 0));
    }
    OK(npu_ccl_receive(rank.stream, comm, in.data, ELEMENTS, NPU_F32, !rank.number));
    ENDS(mended, npu_stream_synchronize(rank.stream));
    if (mended && !rank.number)
        OK(npu_ccl_send(rank.stream, comm, out.data, ELEMENTS, NPU_F32, 1));
    join_ranks(rank);
}

/* Gives both processes a block of the first's. */
static npu_tensor share_block(struct rank rank)
{
    npu_ipc_handle handle;
    void *data;

    if (rank.number) {
        receive_bytes(rank.other, &handle, sizeof(handle));
        OK(npu_memory_import(1, &handle, &data));
    } else {
        data = new_block(rank.stream, BYTES);
        OK(npu_memory_export(data, &handle));
        send_bytes(rank.other, &handle, sizeof(handle));
    }
    return vector_at(data);
}

/* The writer records its event too early. */
EXAMPLE(two_processes_share_a_buffer, "race", "of device 0 in process")
{
    struct rank rank = fork_ranks();
    npu_tensor x = share_block(rank), y = empty(rank.stream);
    npu_ipc_handle handle;
    npu_event *written;

    if (rank.number) {
        receive_bytes(rank.other, &handle, sizeof(handle));
        OK(npu_event_import(1, &handle, &written));
        OK(npu_stream_wait_event(rank.stream, written));
        NEGATE(rank.stream, y, x);
    } else {
        written = new_event(NPU_EVENT_IPC);
        OK(npu_event_record(written, rank.stream));
        FILL(rank.stream, x);
        if (mended)
            OK(npu_event_record(written, rank.stream));
        OK(npu_event_export(written, &handle));
        send_bytes(rank.other, &handle, sizeof(handle));
    }
    join_ranks(rank);
}

EXAMPLE(an_importer_is_done_too_early, "race", "of device 1 in process")
{
    struct rank rank = fork_ranks();
    npu_tensor x = share_block(rank), y = empty(rank.stream);

    if (rank.number)
        NEGATE(rank.stream, y, x);
    if (rank.number && mended)
        OK(npu_stream_synchronize(rank.stream));
    meet(rank.other);
    if (!rank.number) {
        OK(npu_pool_free(x.data));
        ck_assert_ptr_eq(zeros(rank.stream).data, x.data);
    }
    join_ranks(rank);
}

EXAMPLE(processes_skip_their_barrier, "race", "two processes")
{
    struct rank rank = fork_ranks();
    npu_ccl_comm *comm = connect_ranks(rank);
    npu_tensor x = share_block(rank), y = empty(rank.stream);

    if (!rank.number)
        meet(rank.other);
    if (!rank.number)
        FILL(rank.stream, x);
    if (mended)
        OK(npu_ccl_barrier(rank.stream, comm));
    if (rank.number) {
        NEGATE(rank.stream, y, x);
        meet(rank.other);
    }
    meet(rank.other);
    OK(npu_ccl_comm_destroy(comm));
    join_ranks(rank);
}

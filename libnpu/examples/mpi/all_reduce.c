// SPDX-License-Identifier: MIT
/*
 * An all-reduce in a job that MPI launches. MPI only hands the root info round.
 *
 *     mpicc all_reduce.c $(pkg-config --cflags --libs libnpu) -o all_reduce
 *     mpirun -n 4 --host first:2,second:2 ./all_reduce
 */
#include <mpi.h>
#include <npu/ccl.h>
#include <npu/npu.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 100000

static void check(npu_status status)
{
    if (status == NPU_OK)
        return;
    fprintf(stderr, "%s\n", npu_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static npu_ccl_comm *join(int rank, int ranks, int *out_device)
{
    int local_rank, local_ranks, devices;
    npu_ccl_root_info info;
    npu_ccl_comm *comm;
    MPI_Comm host;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    MPI_Comm_size(host, &local_ranks);
    check(npu_device_count(&devices));
    *out_device = devices ? local_rank % devices : 0;

    /* Only a job on several hosts listens on the network. */
    if (rank == 0)
        check(npu_ccl_root_info_create(
            local_ranks < ranks && !getenv("NPU_CCL_ADDRESS") ? "auto" : NULL, &info));
    MPI_Bcast(&info, sizeof(info), MPI_BYTE, 0, MPI_COMM_WORLD);
    check(npu_ccl_comm_create(&info, ranks, rank, *out_device, NULL, &comm));
    return comm;
}

int main(int argc, char **argv)
{
    static int32_t values[COUNT];
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    int rank, ranks, device, wrong = 0;
    npu_stream *stream;
    void *data;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    npu_ccl_comm *comm = join(rank, ranks, &device);

    for (int i = 0; i < COUNT; i++)
        values[i] = i * (rank + 1);
    check(npu_stream_get_default(device, &stream));
    check(npu_memory_alloc(device, sizeof(values), &data));
    check(npu_copy_async(stream, data, values, sizeof(values)));
    check(npu_ccl_all_reduce(stream, comm, data, data, COUNT, NPU_I32, NPU_CCL_SUM));
    check(npu_copy_async(stream, values, data, sizeof(values)));
    check(npu_ccl_synchronize(stream, comm));

    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != i * (ranks * (ranks + 1) / 2);
    check(npu_ccl_comm_info(comm, &info));
    printf("rank %d of %d: %d wrong, %d hosts, %llu bytes from the network\n", rank, ranks, wrong,
           info.host_count, (unsigned long long)info.network_bytes_received);
    check(npu_ccl_comm_destroy(comm));
    check(npu_memory_free(data));
    MPI_Finalize();
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

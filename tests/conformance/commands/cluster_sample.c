// SPDX-License-Identifier: MIT
/* One rank for each of npu-vm's nodes. They meet by the file ROOT, and reduce until that fails. */
#include <npu/ccl.h>
#include <npu/npu.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT 100000

static void check(npu_status status)
{
    if (status == NPU_OK)
        return;
    printf("failed: %s\n", npu_last_error());
    exit(3);
}

static npu_ccl_comm *join(int rank, int ranks)
{
    npu_ccl_root_info info;
    npu_ccl_comm *comm;
    FILE *file;

    if (rank == 0) {
        check(npu_ccl_root_info_create(getenv("NPU_VM_FIRST_ADDRESS"), &info));
        file = fopen("ROOT.new", "we");
        if (!file || !fwrite(&info, sizeof(info), 1, file) || fclose(file) ||
            rename("ROOT.new", "ROOT"))
            abort();
    }
    while (!(file = fopen("ROOT", "re")))
        usleep(100000);
    if (!fread(&info, sizeof(info), 1, file) || fclose(file))
        abort();
    check(npu_ccl_comm_create(&info, ranks, rank, 0, NULL, &comm));
    return comm;
}

int main(void)
{
    static int32_t values[COUNT];
    int rank = (int)strtol(getenv("NPU_VM_NODE"), NULL, 10);
    int ranks = (int)strtol(getenv("NPU_VM_NODES"), NULL, 10);
    npu_ccl_comm *comm = join(rank, ranks);
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    npu_stream *stream;
    void *data;

    check(npu_stream_get_default(0, &stream));
    check(npu_memory_alloc(0, sizeof(values), &data));
    for (int round = 0;; round++) {
        for (int i = 0; i < COUNT; i++)
            values[i] = i * (rank + 1);
        check(npu_copy_async(stream, data, values, sizeof(values)));
        check(npu_ccl_all_reduce(stream, comm, data, data, COUNT, NPU_I32, NPU_CCL_SUM));
        check(npu_copy_async(stream, values, data, sizeof(values)));
        check(npu_ccl_synchronize(stream, comm));
        for (int i = 0; i < COUNT; i++)
            if (values[i] != i * (ranks * (ranks + 1) / 2))
                abort();
        if (round == 1) {
            check(npu_ccl_comm_info(comm, &info));
            printf("reduced on %d hosts\n", info.host_count);
            fflush(stdout);
        }
        usleep(500000);
    }
}

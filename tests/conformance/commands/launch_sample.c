// SPDX-License-Identifier: MIT
/*
 * usage: launch-sample free|blocked|delayed COUNT
 * Launches small commands on a stream that is free, that waits for this program, or
 * that is busy for a second. Fails unless they all take effect.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <npu/npu.h>

static void check(npu_status status)
{
    if (status != NPU_OK) {
        fprintf(stderr, "launch-sample: %s\n", npu_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;

    size_t count = strtoul(argv[2], NULL, 10);
    npu_stream *stream;
    uint64_t *words;

    check(npu_stream_create(0, NPU_PRIORITY_NORMAL, &stream));
    check(npu_memory_alloc_host((count + 1) * sizeof(*words), 0, (void **)&words));
    memset(words, 0, (count + 1) * sizeof(*words));
    if (strcmp(argv[1], "blocked") == 0)
        check(npu_stream_wait_value(stream, &words[count], 8, NPU_UNTIL_EQUAL, 1));
    else if (strcmp(argv[1], "delayed") == 0)
        check(npu_stream_delay(stream, 1000000000));
    for (size_t i = 0; i < count; i++)
        check(npu_fill_async(stream, &words[i], i + 1, sizeof(*words), 1));
    __atomic_store_n(&words[count], 1, __ATOMIC_SEQ_CST);
    check(npu_stream_synchronize(stream));
    for (size_t i = 0; i < count; i++)
        if (words[i] != i + 1)
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

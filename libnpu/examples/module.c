// SPDX-License-Identifier: MIT
/*
 * A kernel for the programmable engine: counts the steps that the Collatz rule takes to bring each
 * number down to 1. It needs a loop whose length depends on the data, which no formula has.
 * The second launch is told of too many numbers, and shows what an access out of bounds reports.
 */
#include <stdio.h>
#include <stdlib.h>

#include <npu/npu.h>

#define COUNT 10
#define BLOCK 4

static const char source[] = "npu-module 1\n"
                             "kernel collatz(%numbers: ptr, %steps: ptr, %count: i32)\n"
                             "    %id: i32 = program_id 0\n"
                             "    %start: i32 = mul %id, 4\n"
                             "    %index: i32[4] = iota 0\n"
                             "    %index = add %index, %start\n"
                             "    %inside: i1[4] = lt %index, %count\n"
                             "    %at: ptr[4] = addptr %numbers, %index, 4\n"
                             "    %n: i32[4] = load %at, %inside, 1\n"
                             "    %taken: i32[4] = mov 0\n"
                             "again:\n"
                             "    %busy: i1[4] = gt %n, 1\n"
                             "    %any: i1 = reduce.or %busy, 0\n"
                             "    jump_unless %any, done\n"
                             "    %odd: i1[4] = cast %n\n"
                             "    %up: i32[4] = mul %n, 3\n"
                             "    %up = add %up, 1\n"
                             "    %next: i32[4] = shr %n, 1\n"
                             "    %next = select %odd, %up, %next\n"
                             "    %n = select %busy, %next, %n\n"
                             "    %one: i32[4] = castu %busy\n"
                             "    %taken = add %taken, %one\n"
                             "    jump again\n"
                             "done:\n"
                             "    %at = addptr %steps, %index, 4\n"
                             "    store %at, %taken, %inside\n";

static void check(npu_status status)
{
    if (status != NPU_OK) {
        fprintf(stderr, "module: %s\n", npu_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    static const int32_t numbers[COUNT] = {1, 2, 3, 6, 7, 9, 18, 25, 27, 97};
    const uint32_t grid[3] = {(COUNT + BLOCK - 1) / BLOCK, 1, 1};
    int32_t steps[COUNT];
    npu_module *module;
    npu_stream *stream;
    void *in, *out;

    check(npu_module_load(source, sizeof(source) - 1, &module));
    check(npu_stream_get_default(0, &stream));
    check(npu_pool_alloc(NULL, stream, sizeof(numbers), &in));
    check(npu_pool_alloc(NULL, stream, sizeof(steps), &out));

    npu_argument arguments[] = {{.pointer = in}, {.pointer = out}, {.integer = COUNT}};

    check(npu_copy_async(stream, in, numbers, sizeof(numbers)));
    check(npu_module_launch(module, stream, grid, arguments, 3, NULL));
    check(npu_copy_async(stream, steps, out, sizeof(steps)));
    check(npu_stream_synchronize(stream));
    for (int i = 0; i < COUNT; i++)
        printf("%d%s", steps[i], i + 1 < COUNT ? " " : "\n");

    arguments[2].integer = COUNT + 1;

    npu_status status = npu_module_launch(module, stream, grid, arguments, 3, NULL);

    if (status == NPU_OK)
        status = npu_stream_synchronize(stream);
    puts(npu_last_error());
    check(npu_device_reset(0));

    check(npu_pool_free(out));
    check(npu_pool_free(in));
    check(npu_module_unload(module));
    return status == NPU_ERROR_DEVICE_FAULT ? EXIT_SUCCESS : EXIT_FAILURE;
}

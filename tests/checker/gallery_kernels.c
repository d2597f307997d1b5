// SPDX-License-Identifier: MIT
/* Programmable kernels. */
#include <npu/module.h>
#include <unistd.h>

#include "gallery.h"

/* Each of four instances stores its number, at that many bytes times the number. */
static void store_numbers(npu_stream *stream, void *to, int step)
{
    static const char text[] = "npu-module 1\n"
                               "kernel number(%to: ptr, %step: i32)\n"
                               "%id: i32 = program_id 0\n"
                               "%offset: i32 = mul %id, %step\n"
                               "%at: ptr = addptr %to, %offset, 1\n"
                               "store %at, %id\n";
    const npu_argument arguments[] = {{.pointer = to}, {.integer = step}};
    npu_module *module;

    OK(npu_module_load(text, sizeof(text) - 1, &module));
    OK(npu_module_launch(module, stream, (uint32_t[]){4, 1, 1}, arguments, 2, NULL));
}

EXAMPLE(instances_store_to_one_address, "kernel-race", "kernel number")
{
    npu_stream *stream = new_stream(0);

    store_numbers(stream, empty(stream).data, mended ? 4 : 0);
    OK(npu_stream_synchronize(stream));
}

/* Only the mended twin runs the kernel, which follows a link to its output. */
EXAMPLE(an_output_is_not_computed, "uninitialized", "never written")
{
    static const char text[] = "npu-module 1\n"
                               "kernel indirect(%table: ptr)\n"
                               "%to: ptr = mov %table\n"
                               "%address: i64 = load %to\n"
                               "%to = bitcast %address\n"
                               "store %to, %address\n";
    npu_stream *stream = new_stream(0);
    npu_tensor x = npu_tensor_dense(new_block(stream, 8), NPU_I64, 0, NULL);
    const npu_argument table = {.pointer = new_block(stream, 8)};
    npu_module *module;

    OK(npu_copy_async(stream, (void *)table.pointer, &x.data, 8));
    OK(npu_module_load(text, sizeof(text) - 1, &module));
    OK(npu_module_launch(module, stream, (uint32_t[]){mended, 1, 1}, &table, 1, NULL));
    NEGATE(stream, x, x);
    OK(npu_stream_synchronize(stream));
}

EXAMPLE(a_kernels_result_is_read_on_another_stream, "race", "by number")
{
    npu_stream *producer = new_stream(0), *consumer = new_stream(0);
    npu_tensor x = zeros(producer), y = empty(consumer);

    follow(consumer, producer);
    store_numbers(producer, x.data, 4);
    usleep(20000);
    if (mended)
        follow(consumer, producer);
    NEGATE(consumer, y, x);
}

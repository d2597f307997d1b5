// SPDX-License-Identifier: MIT
/* Programmable kernels. */
#include <npu/graph.h>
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

/* Each instance follows the link in the table to its output. */
static void store_indirectly(npu_stream *stream, const void *table, uint32_t instances)
{
    static const char text[] = "npu-module 1\n"
                               "kernel indirect(%table: ptr)\n"
                               "%to: ptr = mov %table\n"
                               "%address: i64 = load %to\n"
                               "%to = bitcast %address\n"
                               "store %to, %address\n";
    const npu_argument argument = {.pointer = table};
    npu_module *module;

    OK(npu_module_load(text, sizeof(text) - 1, &module));
    OK(npu_module_launch(module, stream, (uint32_t[]){instances, 1, 1}, &argument, 1, NULL));
}

EXAMPLE(an_output_is_not_computed, "uninitialized", "never written")
{
    npu_stream *stream = new_stream(0);
    npu_tensor x = npu_tensor_dense(new_block(stream, 8), NPU_I64, 0, NULL);
    void *table = new_block(stream, 8);

    OK(npu_copy_async(stream, table, &x.data, 8));
    store_indirectly(stream, table, mended);
    NEGATE(stream, x, x);
    OK(npu_stream_synchronize(stream));
}

EXAMPLE(the_graph_that_computes_an_output_is_not_replayed, "uninitialized", "never written")
{
    npu_stream *stream = new_stream(0);
    void *table = new_block(stream, 8);
    npu_graph *graph;

    OK(npu_graph_begin_capture(stream, NULL));
    store_indirectly(stream, table, 1);
    OK(npu_graph_end_capture(stream, &graph));

    npu_tensor x = npu_tensor_dense(new_block(stream, 8), NPU_I64, 0, NULL);

    OK(npu_copy_async(stream, table, &x.data, 8));
    if (mended)
        OK(npu_graph_launch(graph, stream));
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

// SPDX-License-Identifier: MIT
/*
 * A custom kernel: quantises each row of a matrix to i8, with a scale of its own. The reduction,
 * the arithmetic and both outputs are one vector program, and so one packet.
 */
#include <stdio.h>
#include <stdlib.h>

#include <npu/npu.h>
#include <npu/ops.h>

#define ROWS    2
#define COLUMNS 4

static void check(npu_status status)
{
    if (status != NPU_OK) {
        fprintf(stderr, "custom_kernel: %s\n", npu_last_error());
        exit(EXIT_FAILURE);
    }
}

static npu_program *build_quantise(void)
{
    npu_program *p;

    check(npu_program_create("quantise", &p));

    npu_value x = npu_program_input(p, 0, NPU_F32);
    npu_value levels = npu_program_scalar(p, 0, NPU_F32);
    npu_value peak = npu_program_reduce(p, NPU_REDUCE_MAX, npu_program_unary(p, NPU_OP_ABS, x));
    npu_value step = npu_program_binary(p, NPU_OP_DIV, peak, levels);
    /* A row of zeros must not be divided by zero. */
    npu_value scale = npu_program_select(p, step, step, npu_program_int(p, 1));
    npu_value scaled = npu_program_binary(p, NPU_OP_DIV, x, scale);

    npu_program_output(p, 0, npu_program_unary(p, NPU_OP_ROUND, scaled));
    npu_program_output(p, 1, scale);
    check(npu_program_finish(p));
    return p;
}

static npu_tensor new_matrix(npu_dtype dtype, int64_t rows, int64_t columns)
{
    void *data;

    check(npu_memory_alloc(0, rows * columns * npu_dtype_size(dtype), &data));
    return npu_tensor_dense(data, dtype, 2, (int64_t[]){rows, columns});
}

int main(void)
{
    static const float values[ROWS][COLUMNS] = {{0.5F, -1.27F, 0.03F, 1}, {254, 10, -100, 0}};
    npu_tensor input = new_matrix(NPU_F32, ROWS, COLUMNS);
    npu_tensor outputs[] = {new_matrix(NPU_I8, ROWS, COLUMNS), new_matrix(NPU_F32, ROWS, 1)};
    npu_scalar levels = npu_scalar_int(127);
    npu_program *program = build_quantise();
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;
    int8_t quantised[ROWS][COLUMNS];
    float scales[ROWS];
    npu_stream *stream;

    args.row_dims = 1U << 1;
    args.inputs = &input;
    args.input_count = 1;
    args.outputs = outputs;
    args.output_count = 2;
    args.scalars = &levels;
    args.scalar_count = 1;

    check(npu_stream_get_default(0, &stream));
    check(npu_copy_async(stream, input.data, values, sizeof(values)));
    check(npu_program_launch(stream, program, &args));
    check(npu_copy_async(stream, quantised, outputs[0].data, sizeof(quantised)));
    check(npu_copy_async(stream, scales, outputs[1].data, sizeof(scales)));
    check(npu_stream_synchronize(stream));

    for (int row = 0; row < ROWS; row++) {
        printf("%g *", scales[row]);
        for (int column = 0; column < COLUMNS; column++)
            printf(" %d", quantised[row][column]);
        printf("\n");
    }

    npu_program_destroy(program);
    check(npu_memory_free(outputs[1].data));
    check(npu_memory_free(outputs[0].data));
    check(npu_memory_free(input.data));
    return EXIT_SUCCESS;
}

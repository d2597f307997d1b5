/* SPDX-License-Identifier: MIT */
#include <pthread.h>

#include "sample.h"

static npu_program *new_program(void)
{
    npu_program *program;

    OK(npu_program_create("custom", &program));
    return program;
}

static npu_program_args args_for(const npu_tensor *inputs, uint32_t input_count,
                                 const npu_tensor *outputs, uint32_t output_count)
{
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;

    args.inputs = inputs;
    args.input_count = input_count;
    args.outputs = outputs;
    args.output_count = output_count;
    return args;
}

TEST(one_program_swaps_in_place_in_any_type_with_new_scalars)
{
    npu_program *p = new_program();
    npu_value x = npu_program_input(p, 0, NPU_F64), y = npu_program_input(p, 1, NPU_F64);

    npu_program_output(p, 0, npu_program_muladd(p, y, npu_program_scalar(p, 0, NPU_F64), x));
    npu_program_output(p, 1, x);
    OK(npu_program_finish(p));

    for (int i = 0; i < 30; i++) {
        npu_scalar factor = i % 2 ? npu_scalar_int(i) : npu_scalar_float(i);
        int64_t shape[NPU_MAX_DIMS];
        struct sample *a, *b;
        npu_tensor both[2];
        npu_program_args args = args_for(both, 2, both, 2);
        int ndim;

        sample_case(i);
        ndim = ref_random_shape(shape, 3, 2000);
        a = sample_distinct(i % 3 ? NPU_F64 : random_dtype(), ndim, shape, 0, 9);
        b = sample_distinct(NPU_I16, ndim, shape, 0, 9);
        for (int64_t at = 0; at < a->count; at++) {
            double old = a->values[at];

            a->values[at] += i * b->values[at];
            b->values[at] = old;
        }
        both[0] = a->tensor;
        both[1] = b->tensor;
        args.scalars = &factor;
        args.scalar_count = 1;
        OK(npu_program_launch(sample_stream(), p, &args));
        SAMPLE_CHECK(a, 0);
        SAMPLE_CHECK(b, 0);
    }
    npu_program_destroy(p);
}

TEST(positions_are_values)
{
    npu_program *p = new_program();
    npu_value values[] = {npu_program_index(p), npu_program_row_index(p),
                          npu_program_coordinate(p, -2), npu_program_row_length(p)};
    struct sample *outs[4];
    npu_tensor tensors[4];
    npu_program_args args = args_for(NULL, 0, tensors, 4);

    for (int i = 0; i < 4; i++) {
        npu_program_output(p, i, values[i]);
        outs[i] = sample_output(NPU_I32, 3, (int64_t[]){3, 4, 5});
        tensors[i] = outs[i]->tensor;
    }
    for (int at = 0; at < 60; at++) {
        int expected[] = {at, at / 20 * 5 + at % 5, at / 5 % 4, 15};

        for (int i = 0; i < 4; i++)
            outs[i]->values[at] = expected[i];
    }
    args.row_dims = 5;
    OK(npu_program_finish(p));
    OK(npu_program_launch(sample_stream(), p, &args));
    npu_program_destroy(p);
    for (int i = 0; i < 4; i++)
        SAMPLE_CHECK(outs[i], 0);
}

TEST(a_stride_of_zero_marks_the_dimensions_to_reduce)
{
    struct sample *in = sample_input(NPU_I16, 2, (int64_t[]){40, 3}, -99, 99);
    struct sample *sums = SAMPLE_OF(NPU_I64, 0, 0, 0);
    npu_tensor output = {sums->tensor.data, NPU_I64, 2, {40, 3}, {0, 1}, 0};
    npu_program_args args = args_for(&in->tensor, 1, &output, 1);
    npu_program *p = new_program();

    npu_program_output(p, 0,
                       npu_program_reduce(p, NPU_REDUCE_SUM, npu_program_input(p, 0, NPU_I64)));
    OK(npu_program_finish(p));
    for (int at = 0; at < 120; at++)
        sums->values[at % 3] += in->values[at];
    OK(npu_program_launch(sample_stream(), p, &args));
    SAMPLE_CHECK(sums, 0);
    npu_program_destroy(p);
}

TEST(literals_take_their_partners_type_and_casts_round)
{
    npu_program *p = new_program();
    npu_value whole = npu_program_input(p, 0, NPU_I8), wide = npu_program_input(p, 0, NPU_F64);
    npu_value tenth = npu_program_float(p, 0.1),
              product = npu_program_binary(p, NPU_OP_MUL, wide, tenth);
    npu_value large = npu_program_binary(p, NPU_OP_ADD, whole, npu_program_int(p, 1LL << 40));
    npu_value values[] = {product,
                          npu_program_cast(p, product, NPU_BF16),
                          tenth,
                          large,
                          npu_program_cast(p, npu_program_int(p, 300), NPU_U8),
                          npu_program_bitcast(p, npu_program_cast(p, whole, NPU_F32))};
    double expected[] = {3 * 0.1, ref_round(NPU_BF16, 0.3), 0.1, 0x1p40 + 3, 44, 0x40400000};
    struct sample *in = SAMPLE_OF(NPU_I8, 3), *outs[COUNT_OF(values)];
    npu_tensor tensors[COUNT_OF(values)];
    npu_program_args args = args_for(&in->tensor, 1, tensors, COUNT_OF(values));

    ck_assert_int_eq(npu_program_type(p, whole), NPU_I32);
    ck_assert_int_eq(npu_program_type(p, large), NPU_I64);
    ck_assert_int_eq(npu_program_type(p, npu_program_binary(p, NPU_OP_ADD, whole, tenth)), NPU_F32);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        npu_program_output(p, (int)i, values[i]);
        outs[i] = sample_like(NPU_F64, in);
        outs[i]->values[0] = expected[i];
        tensors[i] = outs[i]->tensor;
    }
    OK(npu_program_finish(p));
    OK(npu_program_launch(sample_stream(), p, &args));
    for (size_t i = 0; i < COUNT_OF(values); i++)
        SAMPLE_CHECK(outs[i], 0);
    npu_program_destroy(p);
}

TEST(a_lookup_reads_its_table_and_faults_outside_it)
{
    struct sample *offsets = SAMPLE_OF(NPU_I32, 2, 0), *out = sample_like(NPU_F32, offsets);
    npu_tensor inputs[] = {offsets->tensor, SAMPLE_OF(NPU_F16, 5, 6, 7)->tensor};
    npu_program_args args = args_for(inputs, 2, &out->tensor, 1);
    npu_program *p = new_program();

    npu_program_output(p, 0, npu_program_lookup(p, 1, npu_program_input(p, 0, NPU_I32), NPU_F32));
    OK(npu_program_finish(p));
    OK(npu_program_launch(sample_stream(), p, &args));
    out->values[0] = 7;
    out->values[1] = 5;
    SAMPLE_CHECK(out, 0);

    inputs[1].shape[0] = 2;
    OK(npu_program_launch(sample_stream(), p, &args));
    npu_program_destroy(p);
    FAILS(NPU_ERROR_DEVICE_FAULT, "custom", npu_stream_synchronize(sample_stream()));
}

TEST(a_program_at_every_limit_runs)
{
    const int64_t shape[NPU_MAX_DIMS] = {2, 1, 2, 2, 1, 2, 2, 3};
    const int inputs = NPU_PROGRAM_MAX_TENSORS - 1;
    struct sample *in = sample_input(NPU_I32, NPU_MAX_DIMS, shape, 0, 99),
                  *out = sample_like(NPU_I32, in);
    npu_tensor tensors[NPU_PROGRAM_MAX_TENSORS];
    npu_scalar scalars[NPU_PROGRAM_MAX_SCALARS];
    npu_program_args args = args_for(tensors, inputs, &out->tensor, 1);
    npu_program *p = new_program();
    npu_value sum = npu_program_input(p, 0, NPU_I32);
    int added = 0, used = 2;

    tensors[0] = in->tensor;
    for (int i = 1; i < inputs; i++, used += 2) {
        tensors[i] = in->tensor;
        sum = npu_program_binary(p, NPU_OP_ADD, sum, npu_program_input(p, i, NPU_I32));
    }
    for (int i = 0; i < NPU_PROGRAM_MAX_SCALARS; added += i++, used += 2) {
        scalars[i] = npu_scalar_int(i);
        sum = npu_program_binary(p, NPU_OP_ADD, sum, npu_program_scalar(p, i, NPU_I32));
    }
    for (int i = 0; i < NPU_PROGRAM_MAX_CONSTANTS; added += i++, used += 2)
        sum = npu_program_binary(p, NPU_OP_ADD, sum, npu_program_int(p, i));
    for (; used < NPU_PROGRAM_MAX_INSTRUCTIONS; used++)
        sum = npu_program_unary(p, NPU_OP_ABS, sum);
    npu_program_output(p, 0, sum);
    OK(npu_program_finish(p));

    args.scalars = scalars;
    args.scalar_count = NPU_PROGRAM_MAX_SCALARS;
    for (int64_t at = 0; at < in->count; at++)
        out->values[at] = inputs * in->values[at] + added;
    OK(npu_program_launch(sample_stream(), p, &args));
    SAMPLE_CHECK(out, 0);
    npu_program_destroy(p);
}

/* x is a valid value of p in the statement. */
#define MISTAKE(status, text, ...)                                                                 \
    do {                                                                                           \
        npu_program *p = new_program();                                                            \
        npu_value x = npu_program_input(p, 0, NPU_F32);                                            \
                                                                                                   \
        __VA_ARGS__;                                                                               \
        npu_program_output(p, 0, x);                                                               \
        FAILS(NPU_ERROR_##status, text, npu_program_finish(p));                                    \
        npu_program_destroy(p);                                                                    \
    } while (0)

TEST(finishing_reports_the_first_mistake)
{
    npu_program *empty = new_program(), *none;

    MISTAKE(INVALID_ARGUMENT, "99 is not one of its values", npu_program_cast(p, 99, NPU_F32));
    MISTAKE(INVALID_ARGUMENT, "0 is not one", npu_program_select(p, 0, x, x));
    MISTAKE(INVALID_ARGUMENT, "index is 24", npu_program_input(p, 24, NPU_F32));
    MISTAKE(INVALID_ARGUMENT, "index is -1", npu_program_scalar(p, -1, NPU_F32));
    MISTAKE(INVALID_ARGUMENT, "type 99", npu_program_cast(p, x, 99));
    MISTAKE(INVALID_ARGUMENT, "dim is 8", npu_program_coordinate(p, 8));
    MISTAKE(INVALID_ARGUMENT, "not unary", npu_program_unary(p, NPU_OP_ADD, x));
    MISTAKE(INVALID_ARGUMENT, "takes no floats", npu_program_binary(p, NPU_OP_XOR, x, x));
    MISTAKE(INVALID_ARGUMENT, "reduction 50", npu_program_reduce(p, 50, x));
    MISTAKE(INVALID_ARGUMENT, "offset is a float", npu_program_lookup(p, 1, x, NPU_F32));
    MISTAKE(INVALID_ARGUMENT, "stored twice", npu_program_output(p, 0, x));
    MISTAKE(INVALID_ARGUMENT, "both as a table",
            x = npu_program_lookup(p, 0, npu_program_cast(p, x, NPU_I64), NPU_F32));
    MISTAKE(LIMIT, "255 instructions",
            for (int i = 0; i < 254; i++) x = npu_program_unary(p, NPU_OP_SIN, x));
    MISTAKE(LIMIT, "7 reductions",
            for (int i = 0; i < 8; i++) x = npu_program_reduce(p, NPU_REDUCE_SUM, x));
    MISTAKE(LIMIT, "24 tensors", for (int i = 1; i < 24; i++) npu_program_output(p, i, x));
    MISTAKE(LIMIT, "64 constants",
            for (int i = 0; i < 65; i++) x =
                npu_program_binary(p, NPU_OP_ADD, x, npu_program_int(p, i)));

    INVALID("no output", npu_program_finish(empty));
    npu_program_destroy(empty);
    INVALID("name is NULL", npu_program_create(NULL, &none));
    ck_assert_uint_eq(npu_program_unary(none, NPU_OP_NEG, npu_program_index(none)), 0);
    npu_program_output(none, 0, npu_program_muladd(none, 1, 1, npu_program_bitcast(none, 1)));
    INVALID("program is NULL", npu_program_finish(none));
}

TEST(bad_launches_are_refused)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *in = &sample_distinct(NPU_F32, 2, (int64_t[]){3, 4}, 0, 1)->tensor;
    const npu_tensor *rows = &sample_output(NPU_F32, 2, (int64_t[]){3, 1})->tensor;
    npu_scalar one = npu_scalar_int(1);
    npu_program_args args, good = args_for(in, 1, in, 1);
    npu_program *p = new_program();
    npu_value x = npu_program_input(p, 0, NPU_F32);

    npu_program_output(p, 0,
                       npu_program_muladd(p, x, npu_program_scalar(p, 0, NPU_F32),
                                          npu_program_reduce(p, NPU_REDUCE_MAX, x)));
    good.scalars = &one;
    good.scalar_count = 1;
    good.row_dims = 2;
    FAILS(NPU_ERROR_INVALID_STATE, "not finished", npu_program_launch(stream, p, &good));
    OK(npu_program_finish(p));
    FAILS(NPU_ERROR_INVALID_STATE, "already", npu_program_finish(p));
    ck_assert_uint_eq(npu_program_index(p), 0);
    OK(npu_program_launch(stream, p, &good));

#define REFUSED(text, change)                                                                      \
    INVALID(text, (args = good, args.change, npu_program_launch(stream, p, &args)))
    REFUSED("struct_size", struct_size = 0);
    REFUSED("flags", flags = 1);
    REFUSED("input_count is 0", input_count = 0);
    REFUSED("outputs is NULL", outputs = NULL);
    REFUSED("scalars[0]", scalars = &(npu_scalar){0});
    REFUSED("row_dims", row_dims = 4);
    REFUSED("outputs[0] has one element for each row", outputs = rows);
    INVALID("args is NULL", npu_program_launch(stream, p, NULL));
    INVALID("program is NULL", npu_program_launch(stream, NULL, &good));
    OK(npu_stream_synchronize(stream));
    npu_program_destroy(p);
}

static void *count_up(void *counter)
{
    npu_scalar one = npu_scalar_int(1);
    npu_tensor tensor = npu_tensor_dense(counter, NPU_I64, 0, NULL),
               step = npu_tensor_immediate(&one);
    npu_stream *stream = new_stream(0);

    for (int i = 0; i < 200; i++)
        OK(npu_binary(stream, i % 4 ? NPU_OP_ADD : NPU_OP_SUB, &tensor, &tensor, &step));
    OK(npu_stream_synchronize(stream));
    OK(npu_stream_destroy(stream));
    return NULL;
}

TEST(threads_share_the_operators_programs)
{
    int64_t *counters = memset(new_pinned_memory(64), 0, 64);
    pthread_t threads[4];

    for (int i = 0; i < 4; i++)
        ck_assert(!pthread_create(&threads[i], NULL, count_up, &counters[i]));
    for (int i = 0; i < 4; i++) {
        ck_assert(!pthread_join(threads[i], NULL));
        ck_assert_int_eq(counters[i], 100);
    }
}

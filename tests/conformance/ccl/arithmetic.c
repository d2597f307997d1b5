// SPDX-License-Identifier: MIT
/* Operations and types. The values are small enough for every type to hold each result exactly. */
#include <math.h>
#include <npu/tensor.h>
#include <stdlib.h>
#include <sys/param.h>

#include "job.h"

#define COUNT 67

static int64_t sample(npu_dtype dtype, npu_ccl_op op, int rank, int index, int ranks)
{
    int64_t mixed = pattern(rank, index) >> 20;

    if (dtype == NPU_BOOL)
        return index >> (rank % 6) & 1;
    if (op == NPU_CCL_PROD)
        return rank < 4 ? mixed % 3 + 1 : 1;
    if (op == NPU_CCL_AVG && dtype > NPU_I64)
        return mixed % 4 * ranks;
    /* Beyond what a double holds. */
    if (dtype == NPU_I64)
        return (1LL << 58) + mixed;
    return mixed % 15 - (dtype == NPU_U8 ? 0 : 7);
}

static int64_t combine(npu_ccl_op op, int64_t a, int64_t b)
{
    switch (op) {
    case NPU_CCL_PROD:
        return a * b;
    case NPU_CCL_MIN:
        return a < b ? a : b;
    case NPU_CCL_MAX:
        return a > b ? a : b;
    case NPU_CCL_BAND:
        return a & b;
    case NPU_CCL_BOR:
        return a | b;
    case NPU_CCL_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

/* An integer's bits in a type. */
static uint64_t encode(npu_dtype dtype, int64_t value)
{
    union {
        float f32;
        double f64;
        uint64_t bits;
    } number = {.bits = 0};

    if (dtype <= NPU_I64)
        return dtype == NPU_BOOL ? value != 0 : value;
    if (dtype == NPU_F64) {
        number.f64 = (double)value;
        return number.bits;
    }
    number.f32 = (float)value;
    if (dtype == NPU_F16 && value)
        return (number.bits >> 16 & 0x8000) | (((number.bits & 0x7fffffff) >> 13) - (112 << 10));
    return dtype == NPU_F32 ? number.bits : number.bits >> 16;
}

/* The buffer repeats COUNT elements until it has at least this many bytes. */
static void check_operation(struct rank *rank, void *device, size_t bytes, npu_dtype dtype,
                            npu_ccl_op op)
{
    size_t size = npu_dtype_size(dtype), period = COUNT * size, total = roundup(bytes, period);
    uint8_t *host = malloc(total);

    REQUIRE(host, "no memory");
    for (int i = 0; i < COUNT; i++)
        memcpy(host + i * size,
               &(uint64_t){encode(dtype, sample(dtype, op, rank->rank, i, rank->count))}, size);
    for (size_t done = period; done < total; done *= 2)
        memcpy(host + done, host, MIN(done, total - done));
    OK(npu_copy_async(rank->stream, device, host, total));
    npu_status status =
        npu_ccl_all_reduce(rank->stream, rank->comm, device, device, total / size, dtype, op);

    if ((op >= NPU_CCL_BAND && dtype > NPU_I64) || (op == NPU_CCL_AVG && dtype == NPU_BOOL)) {
        EXPECT(status, NPU_ERROR_INVALID_ARGUMENT, npu_dtype_name(dtype));
        free(host);
        return;
    }
    OK(status);
    OK(npu_copy_async(rank->stream, host, device, total));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    for (int i = 0; i < COUNT; i++) {
        int64_t wanted = sample(dtype, op, 0, i, rank->count);

        for (int other = 1; other < rank->count; other++)
            wanted = combine(op, wanted, sample(dtype, op, other, i, rank->count));
        if (op == NPU_CCL_AVG)
            wanted /= rank->count;
        REQUIRE(memcmp(host + i * size, &(uint64_t){encode(dtype, wanted)}, size) == 0,
                "operation %d on %s: element %d is not %lld", op, npu_dtype_name(dtype), i,
                (long long)wanted);
    }
    REQUIRE(memcmp(host, host + period, total - period) == 0,
            "operation %d on %s: later elements differ from the first", op, npu_dtype_name(dtype));
    free(host);
}

void check_arithmetic(struct rank *rank)
{
    void *device = device_pattern(rank, 0, 2UL * COUNT);

    for (int dtype = 0; dtype <= NPU_F64; dtype++)
        for (int op = 0; op <= NPU_CCL_BXOR; op++)
            check_operation(rank, device, 1, dtype, op);
}

TEST_LOOP(every_operation_on_every_type, 3)
{
    job_run(&(struct job){(int[]){1, 3, 8}[_i], check_arithmetic});
}

static void large_arithmetic(struct rank *rank)
{
    const size_t bytes = 8UL << 20;
    char *device = (char *)device_pattern(rank, 0, bytes / sizeof(uint32_t) + 4UL * COUNT);

    /* The operations in turn, on buffers that are aligned only to their type. */
    check_operation(rank, device, bytes, NPU_F32, NPU_CCL_SUM);
    for (int dtype = 0; dtype <= NPU_F64; dtype++)
        check_operation(rank, device + npu_dtype_size(dtype), bytes, dtype,
                        (dtype + rank->count) % NPU_CCL_BAND);
}

TEST_LOOP(every_type_in_a_result_that_bypasses_the_cache, 2)
{
    job_run(&(struct job){2 + _i, large_arithmetic});
}

static float inexact(int rank, size_t index)
{
    return (float)(int32_t)pattern(rank, index) * (rank % 2 ? 1e-3F : 1);
}

static void sum_in_rank_order(struct rank *rank)
{
    enum {
        LARGE = 20001
    };
    static float host[LARGE], result[LARGE];
    void *send = device_pattern(rank, 0, LARGE), *receive = device_pattern(rank, 0, LARGE);

    for (size_t i = 0; i < LARGE; i++)
        host[i] = inexact(rank->rank, i);
    OK(npu_copy_async(rank->stream, send, host, sizeof(host)));
    for (size_t i = 0; i < LARGE; i++) {
        host[i] = inexact(0, i);
        for (int other = 1; other < rank->count; other++)
            host[i] += inexact(other, i);
    }
    /* One size for each algorithm. */
    for (int run = 0; run < 6; run++) {
        size_t count = run % 2 ? LARGE : 1000;

        OK(npu_ccl_all_reduce(rank->stream, rank->comm, send, receive, count, NPU_F32,
                              NPU_CCL_SUM));
        OK(npu_copy_async(rank->stream, result, receive, sizeof(result)));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
        for (size_t i = 0; i < count; i++)
            REQUIRE(result[i] == host[i], "element %zu of %zu was summed in another order", i,
                    count);
    }
}

TEST(all_ranks_get_the_same_bits_in_every_run)
{
    job_run(&(struct job){4, sum_in_rank_order});
}

static void reduce_extremes(struct rank *rank)
{
    uint16_t half = 0x7b53; /* 60000: the sum of two overflows f16 */
    float value = rank->rank == 1 ? NAN : 1;
    char *device = (char *)device_pattern(rank, 0, 2);

    OK(npu_copy_async(rank->stream, device, &value, sizeof(value)));
    OK(npu_copy_async(rank->stream, device + 4, &half, sizeof(half)));
    OK(npu_ccl_all_reduce(rank->stream, rank->comm, device, device, 1, NPU_F32, NPU_CCL_MAX));
    OK(npu_ccl_all_reduce(rank->stream, rank->comm, device + 4, device + 4, 1, NPU_F16,
                          NPU_CCL_AVG));
    OK(npu_copy_async(rank->stream, &value, device, sizeof(value)));
    OK(npu_copy_async(rank->stream, &half, device + 4, sizeof(half)));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));
    REQUIRE(isnan(value) && half == 0x7b53, "got %g and %#x", value, half);
}

TEST(nan_spreads_and_a_half_average_does_not_overflow)
{
    job_run(&(struct job){2, reduce_extremes});
}

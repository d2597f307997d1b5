// SPDX-License-Identifier: MIT
#include "common.h"

#include <npu/tensor.h>
#include <semaphore.h>
#include <stdlib.h>

void expect_code(aclError actual, aclError expected, const char *text, const char *call,
                 const char *file, int line)
{
    const char *message = actual ? aclGetRecentErrMsg() : "";

    if (actual != expected || !strstr(message, text))
        ck_abort_msg("%s:%d: %s gave %d \"%s\", not %d \"%s\"", file, line, call, actual, message,
                     expected, text);
}

aclrtStream the_stream(void)
{
    static aclrtStream stream;

    if (!stream) {
        OK(aclrtSetDevice(0));
        OK(aclrtCreateStream(&stream));
    }
    return stream;
}

void *device_memory(size_t size)
{
    void *memory = NULL;

    the_stream();
    if (size)
        OK(aclrtMalloc(&memory, size, ACL_MEM_MALLOC_HUGE_FIRST));
    return memory;
}

static sem_t gate;

static void wait_at(void *semaphore)
{
    while (sem_wait(semaphore))
        continue;
}

void close_gate(aclrtStream stream)
{
    sem_init(&gate, 0, 0);
    OK(aclrtLaunchHostFunc(stream, wait_at, &gate));
}

void open_gate(void)
{
    sem_post(&gate);
}

struct record {
    const aclTensor *tensor;
    npu_dtype dtype;
    struct ref_layout layout;
    void *memory;
    size_t size;
};

static struct record records[1024];
static size_t record_count;

static npu_dtype dtype_of(aclDataType type)
{
    static const npu_dtype dtypes[] = {
        [ACL_FLOAT] = NPU_F32,  [ACL_FLOAT16] = NPU_F16, [ACL_BF16] = NPU_BF16,
        [ACL_DOUBLE] = NPU_F64, [ACL_BOOL] = NPU_BOOL,   [ACL_UINT8] = NPU_U8,
        [ACL_INT8] = NPU_I8,    [ACL_INT16] = NPU_I16,   [ACL_INT32] = NPU_I32,
        [ACL_INT64] = NPU_I64,  [ACL_UINT16] = NPU_U16,  [ACL_UINT32] = NPU_U32,
        [ACL_UINT64] = NPU_U64};

    return dtypes[type];
}

/* A part of one allocation, since a guest is slow to make many. */
static void *take_memory(size_t size)
{
    static const size_t capacity = 8 << 20;
    static char *memory;
    static size_t used;

    if (!memory)
        memory = device_memory(capacity);
    used += (size + 63) / 64 * 64;
    ck_assert_uint_le(used, capacity);
    return memory + used - (size + 63) / 64 * 64;
}

static double random_value(aclDataType type)
{
    if (type == ACL_FLOAT || type == ACL_FLOAT16 || type == ACL_BF16 || type == ACL_DOUBLE)
        return ref_uniform(-1, 1);
    return (double)(type == ACL_BOOL ? ref_between(0, 1) : ref_between(0, 9));
}

aclTensor *tensor_of(aclDataType type, struct shape shape, const double *values, size_t count)
{
    ck_assert_uint_lt(record_count, COUNT_OF(records));

    struct record *record = &records[record_count++];
    const struct ref_layout layout = ref_random_layout((int)shape.ndim, shape.sizes, false);
    size_t size = (layout.length + 1) * aclDataTypeSize(type);
    void *host = calloc(size, 1);

    ck_assert(!values || count == (size_t)layout.count);
    *record = (struct record){NULL, dtype_of(type), layout, take_memory(size), size};
    for (int64_t i = 0; i < layout.count; i++)
        ref_store(host, record->dtype, ref_offset(&layout, i),
                  values ? values[i] : random_value(type));
    OK(aclrtMemcpyAsync(record->memory, size, host, size, ACL_MEMCPY_HOST_TO_DEVICE, the_stream()));
    free(host);

    aclTensor *tensor =
        aclCreateTensor(shape.sizes, shape.ndim, type, layout.strides, layout.origin, ACL_FORMAT_ND,
                        &layout.length, 1, record->memory);

    ck_assert_msg(tensor, "%s", aclGetRecentErrMsg());
    record->tensor = tensor;
    return tensor;
}

aclTensor *random_tensor(aclDataType type, struct shape shape)
{
    return tensor_of(type, shape, NULL, 0);
}

static const struct record *record_of(const aclTensor *tensor)
{
    size_t i = 0;

    while (i < record_count && records[i].tensor != tensor)
        i++;
    ck_assert_uint_lt(i, record_count);
    return &records[i];
}

const double *values_of(const aclTensor *tensor)
{
    const struct record *record = record_of(tensor);
    double *values = malloc((record->layout.count + 1) * sizeof(*values));
    void *host = malloc(record->size);

    OK(aclrtMemcpy(host, record->size, record->memory, record->size, ACL_MEMCPY_DEVICE_TO_HOST));
    for (int64_t i = 0; i < record->layout.count; i++)
        values[i] = ref_load(host, record->dtype, ref_offset(&record->layout, i));
    free(host);
    return values;
}

void expect_values(const aclTensor *tensor, const double *expected, size_t count, double tolerance,
                   const char *file, int line)
{
    const double *values = values_of(tensor);

    ck_assert_msg(count == (size_t)record_of(tensor)->layout.count, "%s:%d: wrong count", file,
                  line);
    for (size_t i = 0; i < count; i++) {
        if (!ref_close(values[i], expected[i], tolerance))
            ck_abort_msg("%s:%d: element %zu is %.9g, not %.9g", file, line, i, values[i],
                         expected[i]);
    }
}

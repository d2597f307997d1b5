// SPDX-License-Identifier: MIT
/* What all operators share: their objects, their two phases, and overlapping memory. */
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_add_rms_norm.h>
#include <aclnnop/aclnn_cat.h>
#include <aclnnop/aclnn_copy.h>
#include <aclnnop/aclnn_geglu.h>
#include <aclnnop/aclnn_index_copy.h>
#include <aclnnop/aclnn_mm.h>
#include <aclnnop/aclnn_neg.h>
#include <aclnnop/aclnn_triu.h>
#include <pthread.h>

#include "common.h"

static aclTensor *view(void *data, aclDataType type, struct shape shape, const int64_t *strides,
                       int64_t offset)
{
    return aclCreateTensor(shape.sizes, shape.ndim, type, strides, offset, ACL_FORMAT_ND, NULL, 0,
                           data);
}

#define NOT_CREATED(text, call) INVALID(text, (call) ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM)

TEST(a_bad_description_is_refused)
{
    const int64_t sizes[9] = {2, 2, 2, 2};

    NOT_CREATED("viewDimsNum is 9", view(NULL, ACL_FLOAT, (struct shape){9, sizes}, NULL, 0));
    NOT_CREATED("viewDims is NULL", view(NULL, ACL_FLOAT, (struct shape){1, NULL}, NULL, 0));
    NOT_CREATED("viewDims[1] is -3", view(NULL, ACL_FLOAT, SHAPE(2, -3), NULL, 0));
    NOT_CREATED("2^40", view(NULL, ACL_FLOAT, SHAPE(INT64_MAX, INT64_MAX), NULL, 0));
    NOT_CREATED("2^40", view(NULL, ACL_FLOAT, SHAPE(2), &(int64_t){INT64_MIN}, 0));
    NOT_CREATED("dataType -1", view(NULL, ACL_DT_UNDEFINED, SHAPE(2), NULL, 0));
    NOT_CREATED("offset is -1", view(NULL, ACL_FLOAT, SHAPE(2), NULL, -1));
    NOT_CREATED("inside a byte", view(NULL, ACL_INT4, SHAPE(2), NULL, 3));
    NOT_CREATED("format 3", aclCreateTensor(sizes, 2, ACL_FLOAT, NULL, 0, 3, NULL, 0, NULL));
    NOT_CREATED("storageDims", aclCreateTensor(sizes, 2, ACL_FLOAT, NULL, 0, ACL_FORMAT_FRACTAL_NZ,
                                               sizes, 4, NULL));
    NOT_CREATED("value is NULL", aclCreateScalar(NULL, ACL_FLOAT));
    NOT_CREATED("dataType", aclCreateScalar(sizes, ACL_INT4));
    NOT_CREATED("value is NULL", aclCreateIntArray(NULL, 1));
    NOT_CREATED("limit", aclCreateIntArray(sizes, UINT64_MAX));
    NOT_CREATED("a tensor in value is NULL", LIST(NULL));
}

TEST(a_destroyed_object_is_found_out)
{
    aclTensor *x = ANY(2), *listed = ANY(2), *gone = ANY(2);
    aclTensorList *list = LIST(listed, listed, gone);
    aclDataType type;
    uint64_t size;

    OK(aclGetTensorListSize(list, &size));
    ck_assert_uint_eq(size, 3);
    OK(aclDestroyTensor(gone));
    /* Whatever takes its place must not bring it back. */
    OK(aclGetDataType(random_tensor(ACL_BF16, SHAPE(2)), &type));
    ck_assert_int_eq(type, ACL_BF16);
    INVALID("self is not valid, or has been destroyed", PLAN(Neg, gone, x));
    INVALID("a tensor in tensors has been destroyed", PLAN(Cat, list, 0, ANY(6)));
    INVALID("tensor is not valid", aclDestroyTensor(gone));
    INVALID("other is not valid", PLAN(Add, x, (aclTensor *)NUMBER(1), NUMBER(1), x));
    INVALID("out is not valid", PLAN(Neg, x, (aclTensor *)&size));
    OK(aclDestroyTensorList(list));
    INVALID("tensor is not valid", aclGetDataType(listed, &type));
    OK(aclDestroyTensor(NULL));
}

TEST(an_executor_runs_once_with_its_workspace)
{
    aclTensor *x = FLOATS(SHAPE(2, 2), 1, 2, 3, 4), *y = ANY(2, 2);
    aclrtStream stream = the_stream();
    aclOpExecutor *executor;
    uint64_t size;

    INVALID("workspaceSize is NULL", aclnnTriuGetWorkspaceSize(x, 0, y, NULL, &executor));
    INVALID("executor is NULL", aclnnTriuGetWorkspaceSize(x, 0, y, &size, NULL));
    OK(aclnnTriuGetWorkspaceSize(x, 0, y, &size, &executor));
    OK(aclDestroyTensor(x));

    char *workspace = device_memory(size);

    INVALID("workspaceSize is", aclnnTriu(workspace, size - 1, executor, stream));
    INVALID("workspace is NULL", aclnnTriu(NULL, size, executor, stream));
    INVALID("workspace (", aclnnTriu(workspace + 8, size, executor, stream));
    INVALID("is not device memory", aclnnTriu(&size, size, executor, stream));
    INVALID("made by aclnnTriuGetWorkspaceSize", aclnnNeg(workspace, size, executor, stream));
    INVALID("executor is NULL", aclnnTriu(workspace, size, NULL, stream));
    OK(aclnnTriu(workspace, size, executor, stream));
    INVALID("executor has been used", aclnnTriu(workspace, size, executor, stream));
    HOLDS(y, 1, 2, 0, 4);

    OK(aclnnInplaceAddsGetWorkspaceSize(y, NUMBER(1), NUMBER(2), &size, &executor));
    OK(aclSetAclOpExecutorRepeatable(executor));
    for (int i = 0; i < 3; i++)
        OK(aclnnInplaceAdds(NULL, 0, executor, stream));
    OK(aclDestroyAclOpExecutor(executor));
    INVALID("executor", aclnnInplaceAdds(NULL, 0, executor, stream));
    HOLDS(y, 7, 8, 6, 10);
}

static aclError negate(aclTensor *self, aclTensor *out)
{
    aclOpExecutor *executor;
    uint64_t size;
    aclError error = aclnnNegGetWorkspaceSize(self, out, &size, &executor);

    return error ? error : aclnnNeg(device_memory(size), size, executor, the_stream());
}

TEST(bad_memory_is_named)
{
    char *memory = device_memory(16), *freed = device_memory(16);
    const int64_t four = 4;
    aclTensor *good = ANY(4);
    float host[4];

    OK(aclrtFree(freed));
    INVALID("self has NULL data", negate(view(NULL, ACL_FLOAT, SHAPE(4), NULL, 1), good));
    INVALID("not aligned", negate(view(memory + 2, ACL_FLOAT, SHAPE(4), NULL, 0), good));
    INVALID("out is an output", negate(good, view(memory, ACL_FLOAT, SHAPE(4), &(int64_t){0}, 0)));
    INVALID("self is ACL_INT4", negate(view(memory, ACL_INT4, SHAPE(4), NULL, 0), good));
    INVALID("self is in ACL_FORMAT_FRACTAL_NZ",
            negate(aclCreateTensor(&four, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_FRACTAL_NZ, NULL, 0,
                                   memory),
                   good));
    INVALID("aclnnNeg: self (", negate(view(host, ACL_FLOAT, SHAPE(4), NULL, 0), good));
    INVALID("aclnnNeg: out (", negate(good, view(freed, ACL_FLOAT, SHAPE(4), NULL, 0)));
    INVALID("out (16 bytes", negate(good, view(memory, ACL_FLOAT, SHAPE(4), NULL, 1)));
    OK(negate(view(NULL, ACL_FLOAT, SHAPE(0), NULL, 0), view(NULL, ACL_FLOAT, SHAPE(0), NULL, 0)));
}

/* Three random views of one buffer. The result is as if the inputs had been read first. */
TEST(an_output_may_overlap_its_inputs)
{
    enum {
        ORDER = 24,
        LENGTH = 64 * ORDER * ORDER
    };
    static float before[LENGTH], after[LENGTH];
    const struct shape shape = SHAPE(ORDER, ORDER);
    void *memory = device_memory(sizeof(before));
    aclTensor *rows = TENSOR(ACL_INT32, SHAPE(ORDER), 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13,
                             12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);

    for (size_t i = 0; i < LENGTH; i++)
        before[i] = (float)ref_between(-8, 8);
    for (int round = 0; round < 24; round++) {
        struct ref_layout at[3];
        aclTensor *views[3];
        int kind = round % 4;

        for (int i = 0; i < 3; i++) {
            bool same = i && !ref_between(0, 2);

            at[i] = same ? at[0] : ref_random_layout(2, shape.sizes, false);
            at[i].origin += same ? 0 : ref_between(0, 3);
            ck_assert_int_le(at[i].length + 3, LENGTH);
            views[i] = view(memory, ACL_FLOAT, shape, at[i].strides, at[i].origin);
        }
        OK(aclrtMemcpy(memory, sizeof(before), before, sizeof(before), ACL_MEMCPY_DEFAULT));
        if (kind == 0)
            RUN(Add, views[1], views[2], NUMBER(2), views[0]);
        else if (kind == 1)
            RUN(Mm, views[1], views[2], views[0], 0);
        else if (kind == 2)
            RUN(InplaceCopy, views[0], views[1]);
        else
            RUN(InplaceIndexCopy, views[0], 0, rows, views[1]);
        OK(aclrtMemcpy(after, sizeof(after), memory, sizeof(after), ACL_MEMCPY_DEFAULT));

        for (int p = 0; p < ORDER * ORDER; p++) {
            int row = p / ORDER, column = p % ORDER;
            float expected =
                before[ref_offset(&at[1], kind == 3 ? (ORDER - 1 - row) * ORDER + column : p)];

            if (kind == 0)
                expected += 2 * before[ref_offset(&at[2], p)];
            for (int k = 0; kind == 1 && k < ORDER; k++)
                expected = (k ? expected : 0) + before[ref_offset(&at[1], row * ORDER + k)] *
                                                    before[ref_offset(&at[2], k * ORDER + column)];
            if (after[ref_offset(&at[0], p)] != expected)
                ck_abort_msg("round %d differs at %d", round, p);
        }
    }
}

TEST(a_fused_norm_may_overwrite_its_operands)
{
    aclTensor *x = FLOATS(SHAPE(2), 1, -7), *gamma = FLOATS(SHAPE(2), 5, 10);

    GIVES(ANY(2), RUN(AddRmsNorm, x, x, gamma, 0, out, NULL, gamma), 1, -14);
    HOLDS(gamma, 2, -14);
    RUN(AddRmsNorm, x, x, FLOATS(SHAPE(2), 5, 10), 0, x, NULL, x);
    HOLDS(x, 1, -14);
}

TEST(outputs_may_not_clash)
{
    void *memory = device_memory(1024);
    aclTensor *y = ANY(2), *x = ANY(2, 1), *z = ANY(2, 1);

    INVALID("out overlaps outGelu", PLAN(GeGluV3, ANY(4), 0, 0, true, y, y));
    INVALID("rstdOut overlaps xOut", PLAN(AddRmsNorm, x, x, ANY(1), 0, x, z, z));
    INVALID("elements overlap",
            PLAN(Neg, ANY(2, 2), view(memory, ACL_FLOAT, SHAPE(2, 2), (int64_t[]){1, 1}, 0)));
    INVALID("elements overlap",
            PLAN(Neg, ANY(2, 2, 2),
                 view(memory, ACL_FLOAT, SHAPE(2, 2, 2), (int64_t[]){1, 99, -1}, 1)));
    RUN(GeGluV3, ANY(4), 0, 0, true, view(memory, ACL_FLOAT, SHAPE(2), &(int64_t){2}, 0),
        view(memory, ACL_FLOAT, SHAPE(2), &(int64_t){2}, 1));
}

TEST(the_workspace_may_not_overlap_a_tensor)
{
    char *memory = device_memory(4096);
    aclOpExecutor *executor;
    uint64_t size;

    OK(aclnnTriuGetWorkspaceSize(view(memory, ACL_FLOAT, SHAPE(2, 2), NULL, 0), 0,
                                 view(memory + 2048, ACL_FLOAT, SHAPE(2, 2), NULL, 0), &size,
                                 &executor));
    INVALID("workspace overlaps self", aclnnTriu(memory + 8, size, executor, the_stream()));
    INVALID("workspace overlaps out",
            aclnnTriu(memory + 2056 - size, size, executor, the_stream()));
    OK(aclnnTriu(memory + 16, size, executor, the_stream()));
}

static void *churn(void *unused)
{
    for (int64_t i = 0; i < 5000; i++) {
        aclIntArray *array = aclCreateIntArray((int64_t[]){1, 2, 3}, i % 4);
        uint64_t size;

        OK(aclGetIntArraySize(array, &size));
        if (size != (uint64_t)i % 4)
            ck_abort_msg("another thread's array came back");
        /* Some stay, so that the table of handles grows meanwhile. */
        if (i % 2)
            OK(aclDestroyIntArray(array));
    }
    return unused;
}

TEST(threads_share_the_handles)
{
    pthread_t threads[4];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert(!pthread_create(&threads[i], NULL, churn, NULL));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert(!pthread_join(threads[i], NULL));
}

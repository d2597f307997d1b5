// SPDX-License-Identifier: MIT
/* The library's start, devices, contexts and peers. */
#include <aclnnop/aclnn_embedding.h>
#include <aclnnop/aclnn_fill_scalar.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

static aclError init_with(const char *text)
{
    int fd = memfd_create("acl.json", 0);
    char path[32];

    ck_assert_int_eq(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return aclInit(path);
}

TEST(init_takes_only_an_empty_configuration)
{
    FAILS(ACL_ERROR_REPEAT_FINALIZE, "no aclInit", aclFinalize());
    FAILS(ACL_ERROR_INVALID_FILE, "configPath /no/such.json", aclInit("/no/such.json"));
    FAILS(ACL_ERROR_INVALID_FILE, "directory", aclInit("/"));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "configPath", init_with("{\"dump\": {}}"));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "configPath", init_with("{} {"));
    OK(init_with("\xef\xbb\xbf{\r\n}\r\n"));
    FAILS(ACL_ERROR_REPEAT_INITIALIZE, "already", aclInit(NULL));
    OK(aclFinalize());
    OK(aclInit(""));
    ck_assert_str_eq(aclrtGetSocName(), "Ascend910B3");
}

static void *use_no_device(void *context)
{
    int32_t device;
    void *memory;

    FAILS(ACL_ERROR_RT_CONTEXT_NULL, "aclrtSetDevice", aclrtGetDevice(&device));
    FAILS(ACL_ERROR_RT_CONTEXT_NULL, "aclrtMalloc", aclrtMalloc(&memory, 8, 0));
    FAILS(ACL_ERROR_RT_CONTEXT_NULL, "no current device", aclrtSynchronizeStream(NULL));
    OK(aclrtSetCurrentContext(context));
    OK(aclrtGetDevice(&device));
    ck_assert_int_eq(device, 1);
    return NULL;
}

TEST(each_thread_has_its_own_context)
{
    aclrtContext first, own, current;
    aclrtStream usual, other;
    pthread_t thread;
    uint32_t count;
    int32_t device;

    OK(aclrtGetDeviceCount(&count));
    ck_assert_uint_eq(count, 2);
    FAILS(ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is 2", aclrtSetDevice(2));
    FAILS(ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is -1", aclrtCreateContext(&own, -1));
    OK(aclrtSetDevice(1));
    OK(aclrtGetCurrentContext(&first));
    OK(aclrtCtxGetCurrentDefaultStream(&usual));
    INVALID("default", aclrtDestroyContext(first));

    OK(aclrtCreateContext(&own, 1));
    OK(aclrtCtxGetCurrentDefaultStream(&other));
    ck_assert_ptr_ne(usual, other);
    OK(aclrtSetDevice(0));
    ck_assert(!pthread_create(&thread, NULL, use_no_device, own) && !pthread_join(thread, NULL));
    OK(aclrtGetDevice(&device));
    ck_assert_int_eq(device, 0);

    OK(aclrtSetCurrentContext(own));
    INVALID("default one of a context", aclrtDestroyStream(other));
    INVALID("default one of a context", aclrtDestroyStreamForce(other));
    OK(aclrtSynchronizeStream(NULL));
    OK(aclrtDestroyContext(own));
    OK(aclrtGetCurrentContext(&current));
    ck_assert_ptr_eq(current, first);
    INVALID("context is not valid", aclrtSetCurrentContext(own));
    INVALID("context is NULL", aclrtDestroyContext(NULL));
}

TEST(a_reset_clears_a_fault_and_keeps_memory)
{
    aclTensor *table = FLOATS(SHAPE(2, 1), 5, 6);

    RUN(Embedding, table, TENSOR(ACL_INT32, SHAPE(1), 2), ANY(1, 1));
    FAILS(ACL_ERROR_RT_AICORE_EXCEPTION, "index", aclrtSynchronizeStream(the_stream()));
    FAILS(ACL_ERROR_RT_AICORE_EXCEPTION, "", aclrtSynchronizeDevice());
    OK(aclrtResetDevice(0));
    GIVES(ANY(1, 1), RUN(Embedding, table, TENSOR(ACL_INT32, SHAPE(1), 1), out), 6);
    OK(aclrtResetDevice(0));
    OK(aclrtDestroyStream(the_stream()));
}

TEST(an_operator_uses_a_peer_only_while_that_is_enabled)
{
    aclTensor *there = FLOATS(SHAPE(2), 1, 2);
    aclOpExecutor *executor;
    uint64_t size;
    int32_t can;

    OK(aclrtSynchronizeDevice());
    OK(aclrtSetDevice(1));
    OK(aclrtDeviceCanAccessPeer(&can, 1, 0));
    ck_assert_int_eq(can, 1);
    OK(aclnnInplaceFillScalarGetWorkspaceSize(there, NUMBER(7), &size, &executor));
    OK(aclSetAclOpExecutorRepeatable(executor));
    INVALID("selfRef is on device 0, and stream on 1",
            aclnnInplaceFillScalar(NULL, 0, executor, NULL));

    INVALID("flags", aclrtDeviceEnablePeerAccess(0, 1));
    OK(aclrtDeviceEnablePeerAccess(1, 0));
    OK(aclrtDeviceEnablePeerAccess(0, 0));
    OK(aclnnInplaceFillScalar(NULL, 0, executor, NULL));
    OK(aclrtSynchronizeStream(NULL));
    HOLDS(there, 7, 7);
    OK(aclrtDeviceDisablePeerAccess(0));
    INVALID("selfRef", aclnnInplaceFillScalar(NULL, 0, executor, NULL));
}

TEST(halves_convert_as_the_reference_does)
{
    for (unsigned int bits = 0; bits < 65536; bits += 7) {
        const aclFloat16 half = bits;
        float value = aclFloat16ToFloat(half);

        if (!ref_close(value, ref_load(&half, NPU_HW_F16, 0), 0))
            ck_abort_msg("%#x gives %g", bits, value);
        /* Ties, and what lies round them, for the normal and the subnormal spacing. */
        const float nearby[] = {value, value * (1 + 0x1p-11F), value + 0x1p-25F, value * 1.0003F};

        for (size_t i = 0; i < COUNT_OF(nearby); i++) {
            if (!ref_close(aclFloat16ToFloat(aclFloatToFloat16(nearby[i])),
                           ref_round(NPU_HW_F16, nearby[i]), 0))
                ck_abort_msg("%a rounds to %#x", nearby[i], aclFloatToFloat16(nearby[i]));
        }
    }
    ck_assert_uint_eq(aclFloatToFloat16(65520), 0x7c00);
}

// SPDX-License-Identifier: MIT
/* Allocations, copies, fills and mappings. */
#include <stdlib.h>

#include "common.h"

TEST(allocations_are_counted_and_checked)
{
    size_t before, after, total;
    void *device, *host;

    the_stream();
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total));
    OK(aclrtMallocAlign32(&device, (64 << 20) - 31, ACL_MEM_MALLOC_HUGE_ONLY));
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &after, &total));
    ck_assert(before <= total && before - after >= 64 << 20);
    OK(aclrtMemset((char *)device + (64 << 20) - 1, 1, 0, 1));
    OK(aclrtMallocHost(&host, 100));

    FAILS(ACL_ERROR_RT_MEMORY_ALLOCATION, "out of memory", aclrtMalloc(&device, 2 * total, 0));
    INVALID("size is 0", aclrtMalloc(&device, 0, 0));
    INVALID("policy 99", aclrtMalloc(&device, 8, 99));
    INVALID("devPtr is NULL", aclrtMalloc(NULL, 8, 0));
    INVALID("devPtr", aclrtFree(host));
    INVALID("hostPtr", aclrtFreeHost(device));
    OK(aclrtFree(device));
    OK(aclrtFreeHost(host));
    INVALID("has been freed", aclrtFree(device));
    INVALID("has been freed", aclrtMemset(device, 8, 0, 8));
    INVALID("devPtr is NULL", aclrtFree(NULL));
}

TEST(copies_go_every_way)
{
    char *first = device_memory(16), *second, *pinned, back[16] = "";

    OK(aclrtSetDevice(1));
    OK(aclrtMalloc((void **)&second, 16, 0));
    OK(aclrtMallocHost((void **)&pinned, 16));
    OK(aclrtMemcpy(pinned, 16, "abcdefghijklmno", 16, ACL_MEMCPY_HOST_TO_HOST));
    OK(aclrtMemcpyAsync(first, 16, pinned, 16, ACL_MEMCPY_HOST_TO_DEVICE, the_stream()));
    OK(aclrtMemsetAsync(first + 1, 15, 256 + '-', 2, the_stream()));
    OK(aclrtMemcpyAsync(first, 16, first, 16, ACL_MEMCPY_DEVICE_TO_DEVICE, the_stream()));
    OK(aclrtMemcpy(second, 16, first, 16, ACL_MEMCPY_DEVICE_TO_DEVICE));
    OK(aclrtMemcpy(back, 16, second, 16, ACL_MEMCPY_DEFAULT));
    ck_assert_str_eq(back, "a--defghijklmno");

    OK(aclrtMemcpy2dAsync(second, 4, "XYxy", 2, 2, 2, ACL_MEMCPY_HOST_TO_DEVICE, NULL));
    OK(aclrtMemset(back, 16, 0, 16));
    OK(aclrtMemcpy2d(back, 3, second, 4, 3, 3, ACL_MEMCPY_DEVICE_TO_HOST));
    ck_assert_str_eq(back, "XY-xygijk");

    INVALID("count is 9, but destMax is 8", aclrtMemcpy(first, 8, back, 9, ACL_MEMCPY_DEFAULT));
    INVALID("dst (16 bytes", aclrtMemcpy(first + 1, 16, back, 16, ACL_MEMCPY_HOST_TO_DEVICE));
    INVALID("dst", aclrtMemcpy(back, 16, first, 16, ACL_MEMCPY_HOST_TO_DEVICE));
    INVALID("src", aclrtMemcpy(back, 16, first, 16, ACL_MEMCPY_HOST_TO_HOST));
    INVALID("src is NULL", aclrtMemcpyAsync(first, 16, NULL, 16, ACL_MEMCPY_DEFAULT, NULL));
    INVALID("kind 9", aclrtMemcpy(first, 16, back, 16, 9));
    INVALID("more than spitch", aclrtMemcpy2d(back, 4, first, 2, 3, 2, ACL_MEMCPY_DEFAULT));
    INVALID("overflows", aclrtMemcpy2d(back, 4, first, 4, 3, SIZE_MAX / 2, ACL_MEMCPY_DEFAULT));
    INVALID("maxCount is 4", aclrtMemset(first, 4, 0, 5));
    INVALID("devPtr", aclrtMemsetAsync(back, 16, 0, 16, NULL));
}

TEST(a_fill_comes_after_queued_work)
{
    const size_t size = 100000;
    char *memory = device_memory(size), *back = malloc(size);

    OK(aclrtMemsetAsync(memory, size, 1, size, the_stream()));
    OK(aclrtMemset(memory + 1, size, 2, size - 2));
    OK(aclrtMemcpy(back, size, memory, size, ACL_MEMCPY_DEVICE_TO_HOST));
    ck_assert(back[0] == 1 && back[1] == 2 && back[size - 2] == 2 && back[size - 1] == 1);
    OK(aclrtMemset(back, size, 3, size - 1));
    ck_assert(back[0] == 3 && back[size - 2] == 3 && back[size - 1] == 1);
}

TEST(a_buffer_grows_by_mappings)
{
    aclrtPhysicalMemProp prop = {.memAttr = ACL_HBM_MEM_HUGE,
                                 .location = {0, ACL_MEM_LOCATION_TYPE_DEVICE}};
    aclrtDrvMemHandle parts[2];
    char *base, back[6];
    size_t unit;

    the_stream();
    OK(aclrtMemGetAllocationGranularity(&prop, ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED, &unit));
    OK(aclrtReserveMemAddress((void **)&base, 3 * unit + 1, 0, NULL, 1));
    for (size_t i = 0; i < 2; i++) {
        OK(aclrtMallocPhysical(&parts[i], unit, &prop, 0));
        OK(aclrtMapMem(base + i * unit, unit, 0, parts[i], 0));
    }
    OK(aclrtMemcpy(base + unit - 3, 6, "seams", 6, ACL_MEMCPY_HOST_TO_DEVICE));
    OK(aclrtMemcpy(back, 6, base + unit - 3, 6, ACL_MEMCPY_DEVICE_TO_HOST));
    ck_assert_str_eq(back, "seams");

    OK(aclrtUnmapMem(base + unit));
    INVALID("past the end", aclrtMemcpy(back, 6, base + unit - 3, 6, ACL_MEMCPY_DEVICE_TO_HOST));
    OK(aclrtMapMem(base + 3 * unit, unit, 0, parts[1], 0));
    OK(aclrtMemcpy(back, 6, base + 3 * unit, 3, ACL_MEMCPY_DEVICE_TO_HOST));
    ck_assert_str_eq(back, "ms");

    INVALID("offset is 1", aclrtMapMem(base + unit, unit, 1, parts[1], 0));
    INVALID("expectPtr", aclrtReserveMemAddress((void **)&base, unit, 0, base, 0));
    FAILS(ACL_ERROR_FAILURE, "mapped", aclrtReleaseMemAddress(base));
    prop.location.id = 2;
    INVALID("prop->location.id is 2", aclrtMallocPhysical(&parts[0], unit, &prop, 0));
    prop.reserve = 1;
    INVALID("prop->reserve", aclrtMallocPhysical(&parts[0], unit, &prop, 0));
    for (size_t i = 0; i < 2; i++) {
        OK(aclrtUnmapMem(base + 3 * i * unit));
        OK(aclrtFreePhysical(parts[i]));
    }
    OK(aclrtReleaseMemAddress(base));
}

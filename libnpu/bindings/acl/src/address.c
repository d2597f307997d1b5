// SPDX-License-Identifier: MIT
/* Reserved addresses, and the memory that is mapped in them. */
#include <inttypes.h>

#include "internal.h"

/* A size that would overflow stays as it is, for libnpu to refuse. */
static size_t whole(size_t size)
{
    size_t rounded = (size + NPU_MAP_GRANULARITY - 1) / NPU_MAP_GRANULARITY * NPU_MAP_GRANULARITY;

    return rounded < size ? size : rounded;
}

static aclError check_properties(const char *call, const aclrtPhysicalMemProp *prop)
{
    int count;

    ACL_REQUIRE_IN(call, prop, "prop is NULL");

    const char *field = prop->handleType != ACL_MEM_HANDLE_TYPE_NONE             ? "handleType"
                        : prop->allocationType != ACL_MEM_ALLOCATION_TYPE_PINNED ? "allocationType"
                        : (unsigned int)prop->memAttr > ACL_HBM_MEM_NORMAL       ? "memAttr"
                        : prop->location.type != ACL_MEM_LOCATION_TYPE_DEVICE    ? "location.type"
                        : prop->reserve                                          ? "reserve"
                                                                                 : NULL;

    ACL_REQUIRE_IN(call, !field, "prop->%s has an unknown value", field);
    ACL_TRY(npu_acl_status(call, npu_device_count(&count)));
    ACL_REQUIRE_IN(call, prop->location.id < (unsigned int)count,
                   "prop->location.id is %u, but there are %d devices", prop->location.id, count);
    return ACL_SUCCESS;
}

aclError aclrtMemGetAllocationGranularity(const aclrtPhysicalMemProp *prop,
                                          aclrtMemGranularityOptions option, size_t *granularity)
{
    ACL_TRY(check_properties(__func__, prop));
    ACL_REQUIRE((unsigned int)option <= ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
                "option %d is unknown", option);
    ACL_REQUIRE_POINTER(granularity);
    *granularity = NPU_MAP_GRANULARITY;
    return ACL_SUCCESS;
}

aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment, void *expectPtr,
                                uint64_t flags)
{
    ACL_REQUIRE_POINTER(virPtr);
    ACL_REQUIRE(size, "size is 0");
    ACL_REQUIRE(!alignment || NPU_MAP_GRANULARITY % alignment == 0,
                "alignment is %zu, which does not divide the granularity", alignment);
    ACL_REQUIRE(!expectPtr, "expectPtr is not NULL");
    ACL_REQUIRE(flags <= 1, "flags is %#" PRIx64 ", not 0 or 1", flags);
    return ACL_STATUS(npu_address_reserve(whole(size), virPtr));
}

aclError aclrtReleaseMemAddress(void *virPtr)
{
    ACL_REQUIRE_POINTER(virPtr);
    return ACL_STATUS(npu_address_free(virPtr));
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size,
                             const aclrtPhysicalMemProp *prop, uint64_t flags)
{
    npu_physical *physical;

    ACL_REQUIRE_POINTER(handle);
    ACL_REQUIRE(size, "size is 0");
    ACL_TRY(check_properties(__func__, prop));
    ACL_REQUIRE(!flags, "flags is %#" PRIx64 ", not 0", flags);
    ACL_TRY(ACL_STATUS(npu_physical_create(prop->location.id, whole(size), &physical)));
    *handle = physical;
    return ACL_SUCCESS;
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle)
{
    ACL_REQUIRE_POINTER(handle);
    return ACL_STATUS(npu_physical_destroy(handle));
}

aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t flags)
{
    ACL_REQUIRE_POINTER(virPtr);
    ACL_REQUIRE(!offset, "offset is %zu, not 0", offset);
    ACL_REQUIRE_POINTER(handle);
    ACL_REQUIRE(!flags, "flags is %#" PRIx64 ", not 0", flags);
    return ACL_STATUS(npu_address_map(virPtr, whole(size), handle));
}

aclError aclrtUnmapMem(void *virPtr)
{
    ACL_REQUIRE_POINTER(virPtr);
    return ACL_STATUS(npu_address_unmap(virPtr, 0));
}

// SPDX-License-Identifier: MIT
/*
 * Reserved addresses, and the physical memory that is mapped at them. Such memory is a region whose
 * base is set while it is mapped. Its handle and its mapping each hold a reference.
 */
#include <npu/address.h>

#include "runtime/region.h"

_Static_assert(NPU_MAP_GRANULARITY == NPU_HUGE_SIZE, "no two regions share a huge page");

struct npu_physical {
    struct npu_object object;
    struct npu_region *region;
};

struct reservation {
    uint8_t *base;
    size_t size;
    size_t mappings;
    LIST_ENTRY(reservation) link;
};

static struct npu_class physical_class = NPU_CLASS(struct npu_physical);

/* For the reservations, and for the places and references of physical memory. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, reservation) reservations;

#define REQUIRE_GRANULES(size)                                                                     \
    NPU_REQUIRE((size) && (size) % NPU_MAP_GRANULARITY == 0,                                       \
                "size is %zu, not a positive multiple of %zu", size, NPU_MAP_GRANULARITY)

/* The caller holds the lock. */
static struct reservation *find_reservation(const void *address)
{
    struct reservation *reservation;

    LIST_FOREACH (reservation, &reservations, link) {
        if ((uintptr_t)address - (uintptr_t)reservation->base < reservation->size)
            break;
    }
    return reservation;
}

npu_status npu_address_reserve(size_t size, void **out_address)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_address);
    REQUIRE_GRANULES(size);

    NPU_AUTO_FREE struct reservation *unlisted = calloc(1, sizeof(*unlisted));

    NPU_TRY_ALLOC(unlisted);
    NPU_TRY_AS(npu_arena_take(size, &unlisted->base), "%s", __func__);

    struct reservation *reservation = NPU_STEAL(unlisted);

    reservation->size = size;
    *out_address = reservation->base;

    NPU_GUARD(&lock);
    LIST_INSERT_HEAD(&reservations, reservation, link);
    return NPU_OK;
}

npu_status npu_address_free(void *address)
{
    NPU_API_ENTER();
    if (!address)
        return NPU_OK;

    NPU_GUARD(&lock);
    struct reservation *reservation = find_reservation(address);

    NPU_REQUIRE(reservation && reservation->base == address,
                "address %p is not the start of a reservation", address);
    if (reservation->mappings)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: memory is still mapped in the range at %p",
                        __func__, address);
    LIST_REMOVE(reservation, link);
    npu_arena_give(reservation->base, reservation->size);
    free(reservation);
    return NPU_OK;
}

npu_status npu_physical_create(int device, size_t size, npu_physical **out_physical)
{
    struct npu_region *region;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_physical);
    REQUIRE_GRANULES(size);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_memory_create(self, NPU_REGION_MAPPING, size, __func__, &region));

    npu_physical *physical = npu_object_create(&physical_class);

    if (!physical) {
        npu_region_destroy(region);
        return npu_fail_no_memory();
    }
    physical->region = region;
    *out_physical = physical;
    return NPU_OK;
}

/* The caller holds the lock. */
static void release(struct npu_region *region)
{
    if (!--region->references)
        npu_region_destroy(region);
}

npu_status npu_physical_destroy(npu_physical *physical)
{
    NPU_API_ENTER();
    if (!physical)
        return NPU_OK;

    NPU_GUARD(&lock);
    NPU_REQUIRE_OBJECT(physical, &physical_class);
    release(physical->region);
    npu_object_recycle(&physical_class, &physical->object);
    return NPU_OK;
}

npu_status npu_address_map(void *address, size_t size, npu_physical *physical)
{
    uint8_t *base = address;

    NPU_API_ENTER();
    NPU_GUARD(&lock);
    NPU_REQUIRE_OBJECT(physical, &physical_class);

    struct reservation *reservation = find_reservation(address);
    struct npu_region *region = physical->region;

    NPU_REQUIRE(size == region->size, "size is %zu, but physical has %zu bytes", size,
                region->size);
    NPU_REQUIRE(reservation, "address %p is not reserved", address);
    NPU_REQUIRE((uintptr_t)address % NPU_MAP_GRANULARITY == 0,
                "address %p is not a multiple of %zu", address, NPU_MAP_GRANULARITY);
    NPU_REQUIRE(size <= reservation->size - (size_t)(base - reservation->base),
                "%zu bytes at address %p run past the end of their reservation", size, address);
    for (size_t offset = 0; offset < size; offset += NPU_MAP_GRANULARITY)
        NPU_REQUIRE(!npu_region_find(base + offset), "address %p is mapped already", base + offset);
    if (region->base)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: physical is mapped at %p already", __func__,
                        region->base);
    NPU_TRY_AS(npu_region_map(region, base), "%s", __func__);
    region->references++;
    reservation->mappings++;
    return NPU_OK;
}

static const struct npu_region *outermost(const struct npu_region *region, bool forwards)
{
    for (const struct npu_region *next; (next = npu_region_neighbour(region, forwards));)
        region = next;
    return region;
}

void npu_mapping_extent(const struct npu_region *region, void **out_base, size_t *out_size)
{
    /* Another thread may be unmapping a neighbour. */
    NPU_GUARD(&lock);
    const struct npu_region *first = outermost(region, false), *last = outermost(region, true);

    *out_base = first->base;
    *out_size = (uintptr_t)last->base + last->size - (uintptr_t)first->base;
}

/* Checks that whole mappings fill a range, and tells who has them bound. Under the lock. */
static npu_status find_mappings(uint8_t *base, size_t size, size_t *out_size, uint32_t *out_devices)
{
    size_t offset = 0;

    *out_devices = 0;
    do {
        const struct npu_region *region = npu_region_find(base + offset);

        if (!region || region->use != NPU_REGION_MAPPING || region->base != base + offset)
            return npu_invalid("npu_address_unmap: no mapping starts at address %p", base + offset);
        *out_devices |= region->bound;
        offset += region->size;
    } while (offset < size);
    if (size && offset != size)
        return npu_invalid("npu_address_unmap: size is %zu, which ends inside a mapping", size);
    *out_size = offset;
    return NPU_OK;
}

npu_status npu_address_unmap(void *address, size_t size)
{
    uint32_t devices;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(address);
    {
        NPU_GUARD(&lock);
        NPU_TRY(find_mappings(address, size, &size, &devices));
    }
    NPU_TRY(npu_memory_quiesce(devices));

    NPU_GUARD(&lock);
    NPU_TRY(find_mappings(address, size, &size, &devices));

    struct reservation *reservation = find_reservation(address);

    for (size_t offset = 0; offset < size; reservation->mappings--) {
        struct npu_region *region = npu_region_find((uint8_t *)address + offset);

        offset += region->size;
        npu_region_unmap(region);
        release(region);
    }
    return NPU_OK;
}

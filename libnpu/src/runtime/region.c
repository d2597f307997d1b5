// SPDX-License-Identifier: MIT
#include "runtime/region.h"

#include <sys/mman.h>

#include "base/extents.h"

/* ThreadSanitizer leaves a program less address space. */
#ifdef __SANITIZE_THREAD__
#define ARENA_MAX_SIZE (1ULL << 36)
#else
#define ARENA_MAX_SIZE (1ULL << 40)
#endif
#define ARENA_MIN_SIZE (1ULL << 30)
#define RESTING_RANGES 64
#define RESERVED       (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static struct npu_class region_class = NPU_CLASS(struct npu_region);

static pthread_mutex_t arena_lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_extents arena;
static _Atomic uintptr_t arena_start;
static _Atomic size_t arena_size;

/* The ranges freed last stay unused, so that a stale pointer faults and does not hit a new owner.
 */
static struct npu_extent resting[RESTING_RANGES];
static size_t next_resting;

/* No two regions share a huge page, so one look finds a pointer's. */
static struct npu_region *_Atomic owners[ARENA_MAX_SIZE >> NPU_HUGE_SHIFT];

bool npu_arena_holds(const void *pointer)
{
    size_t size = arena_size;

    return (uintptr_t)pointer - arena_start < size;
}

struct npu_region *npu_region_find(const void *pointer)
{
    if (!npu_arena_holds(pointer))
        return NULL;
    return owners[((uintptr_t)pointer - arena_start) >> NPU_HUGE_SHIFT];
}

static npu_status reserve_arena(void)
{
    for (size_t size = ARENA_MAX_SIZE; size >= ARENA_MIN_SIZE; size /= 2) {
        void *start = mmap(NULL, size + NPU_HUGE_SIZE, PROT_NONE, RESERVED, -1, 0);

        if (start == MAP_FAILED)
            continue;
        arena_start = npu_align_up((uintptr_t)start, NPU_HUGE_SIZE);
        if (!npu_extents_init(&arena, arena_start, size)) {
            munmap(start, size + NPU_HUGE_SIZE);
            return npu_fail_no_memory();
        }
        arena_size = size;
        return NPU_OK;
    }
    return npu_fail_errno("cannot reserve address space for device pointers");
}

/* With at least a page that stays unmapped, so that running off a region's end faults. */
static size_t footprint(size_t size)
{
    return npu_align_up(npu_align_up(size, NPU_PAGE_SIZE) + 1, NPU_HUGE_SIZE);
}

/* Puts a range, which may be empty, in the place of the one that has rested longest. */
static void rest(struct npu_extent range)
{
    struct npu_extent *oldest = &resting[next_resting++ % RESTING_RANGES];

    if (oldest->end)
        npu_extents_give(&arena, oldest->start, oldest->end - oldest->start);
    *oldest = range;
}

npu_status npu_arena_take(size_t size, uint8_t **out_base)
{
    NPU_GUARD(&arena_lock);
    uint64_t start;

    if (!arena_size)
        NPU_TRY(reserve_arena());
    for (int tries = 0; size < arena_size && tries <= RESTING_RANGES; tries++) {
        if (npu_extents_take(&arena, footprint(size), NPU_HUGE_SIZE, &start)) {
            *out_base = (uint8_t *)(uintptr_t)start;
            return NPU_OK;
        }
        rest((struct npu_extent){0});
    }
    return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no address space is left for %zu bytes%s", size,
                    npu_address_space_advice());
}

void npu_arena_give(const uint8_t *base, size_t size)
{
    NPU_GUARD(&arena_lock);
    rest((struct npu_extent){(uintptr_t)base, (uintptr_t)base + footprint(size)});
}

static void give_addresses(const struct npu_region *region)
{
    /* Mapping over the CPU's view removes it without ever leaving a hole in the arena. */
    if (region->device < 0 && mmap(region->base, npu_align_up(region->size, NPU_PAGE_SIZE),
                                   PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
        return;
    npu_arena_give(region->base, region->size);
}

static void set_owner(const struct npu_region *region, struct npu_region *owner)
{
    size_t first = ((uintptr_t)region->base - arena_start) >> NPU_HUGE_SHIFT;

    for (size_t i = 0; i << NPU_HUGE_SHIFT < region->size; i++)
        owners[first + i] = owner;
}

static void unbind(struct npu_region *region)
{
    for (uint32_t devices = region->bound; devices; devices &= devices - 1)
        npu_settings.ops->memory_unbind(npu_devices[__builtin_ctz(devices)]->kmd, region->memory);
    region->bound = 0;
}

npu_status npu_region_map(struct npu_region *region, uint8_t *base)
{
    region->memory->address = base;
    NPU_TRY(npu_region_bind(region, npu_devices[region->device]));
    region->base = base;
    set_owner(region, region);
    if (checker_on)
        checker_add_area(base, region->size, region->device, CHECKER_BORROWED);
    return NPU_OK;
}

void npu_region_unmap(struct npu_region *region)
{
    NPU_GUARD(&region->lock);
    set_owner(region, NULL);
    if (checker_on)
        checker_remove_area(region->base);
    unbind(region);
    region->base = NULL;
}

/* A gap follows each reservation, so mappings that touch are in the same one. */
struct npu_region *npu_region_neighbour(const struct npu_region *region, bool forwards)
{
    uintptr_t base = (uintptr_t)region->base;
    struct npu_region *next =
        region->use == NPU_REGION_MAPPING
            ? npu_region_find((const void *)(forwards ? base + region->size : base - 1))
            : NULL;

    return next && next->use == NPU_REGION_MAPPING && next->device == region->device ? next : NULL;
}

void npu_region_destroy(struct npu_region *region)
{
    bool in_arena = region->base && region->use != NPU_REGION_REGISTERED;

    if (in_arena)
        set_owner(region, NULL);
    if (region->export)
        npu_export_destroy(region->export);
    if (in_arena && checker_on)
        checker_remove_area(region->base);
    unbind(region);
    if (region->memory)
        npu_settings.ops->memory_destroy(region->memory);
    free(region->memory);
    if (in_arena)
        give_addresses(region);
    pthread_mutex_destroy(&region->lock);
    npu_object_recycle(&region_class, &region->object);
}

static npu_status build(struct npu_region *region, struct npu_device *device,
                        enum npu_kmd_memory_kind kind, int fd)
{
    bool in_arena = region->use != NPU_REGION_REGISTERED && region->use != NPU_REGION_MAPPING;
    bool is_checked = checker_on && !checker_is_internal;
    bool is_guarded = is_checked && region->use == NPU_REGION_ALLOCATION && kind == NPU_KMD_HOST;

    if (in_arena)
        NPU_TRY(npu_arena_take(region->size, &region->base));
    region->memory = calloc(1, npu_settings.ops->memory_struct_size);
    NPU_TRY_ALLOC(region->memory);
    *region->memory = (struct npu_kmd_memory){
        device->kmd, kind, region->base, npu_align_up(region->size, NPU_PAGE_SIZE), is_guarded};
    NPU_TRY(npu_settings.ops->memory_create(region->memory, fd));
    if (region->base)
        NPU_TRY(npu_region_bind(region, device));
    if (in_arena)
        set_owner(region, region);
    if (is_checked && region->use == NPU_REGION_ALLOCATION)
        checker_add_area(region->base, region->size, region->device,
                         is_guarded ? CHECKER_GUARDED : CHECKER_ALLOCATION);
    else if (is_checked && region->use == NPU_REGION_IMPORT)
        checker_add_area(region->base, region->size, region->device, CHECKER_BORROWED);
    return NPU_OK;
}

static npu_status create(struct npu_device *device, enum npu_kmd_memory_kind kind,
                         enum npu_region_use use, void *base, size_t size, int fd,
                         struct npu_region **out_region)
{
    struct npu_region *region = npu_object_create(&region_class);

    NPU_TRY_ALLOC(region);
    region->base = base;
    region->size = size;
    region->device = kind == NPU_KMD_DEVICE ? device->ordinal : -1;
    region->use = use;
    region->references = 1;
    pthread_mutex_init(&region->lock, NULL);

    npu_status status = build(region, device, kind, fd);

    if (status == NPU_OK)
        *out_region = region;
    else
        npu_region_destroy(region);
    return status;
}

npu_status npu_region_create(struct npu_device *device, enum npu_kmd_memory_kind kind,
                             enum npu_region_use use, size_t size, struct npu_region **out_region)
{
    return create(device, kind, use, NULL, size, -1, out_region);
}

npu_status npu_region_import(struct npu_device *device, enum npu_kmd_memory_kind kind,
                             enum npu_region_use use, int fd, struct npu_region **out_region)
{
    off_t size = lseek(fd, 0, SEEK_END);

    if (size <= 0 || size % (off_t)NPU_PAGE_SIZE)
        return npu_invalid("fd %d is not exported memory", fd);
    return create(device, kind, use, NULL, (size_t)size, fd, out_region);
}

npu_status npu_region_pin(struct npu_device *device, enum npu_kmd_memory_kind kind, void *pages,
                          size_t size, struct npu_region **out_region)
{
    return create(device, kind, NPU_REGION_REGISTERED, pages, size, -1, out_region);
}

npu_status npu_region_bind(struct npu_region *region, struct npu_device *device)
{
    if (region->bound & device->bit)
        return NPU_OK;

    NPU_GUARD(&region->lock);
    if (!(region->bound & device->bit))
        NPU_TRY(npu_settings.ops->memory_bind(device->kmd, region->memory));
    region->bound |= device->bit;
    return NPU_OK;
}

npu_status npu_region_export(struct npu_region *region, int *out_fd)
{
    NPU_GUARD(&region->lock);
    return npu_settings.ops->memory_export(region->memory, out_fd);
}

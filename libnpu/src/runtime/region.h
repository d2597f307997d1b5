/* SPDX-License-Identifier: MIT */
/*
 * Regions: pieces of memory from the back end, each with one address on the CPU and all devices.
 * Addresses come from an arena that is reserved in the process, so no other pointer equals them.
 */
#ifndef NPU_RUNTIME_REGION_H
#define NPU_RUNTIME_REGION_H

#include "npu_pagetable.h"
#include "runtime/device.h"
#include "runtime/ipc.h"

enum npu_region_use {
    NPU_REGION_ALLOCATION,
    NPU_REGION_IMPORT,
    NPU_REGION_SEGMENT,    /* of a pool */
    NPU_REGION_REGISTERED, /* outside the arena */
    NPU_REGION_MAPPING, /* physical memory; its base is NULL unless it is mapped in a reservation */
    NPU_REGION_INTERNAL,
};

struct npu_region {
    struct npu_object object;
    uint8_t *base;
    size_t size; /* as asked for; the memory goes on to the end of the page */
    int device;  /* the one whose memory it counts as, or -1 for host memory */
    enum npu_region_use use;
    _Atomic uint32_t bound; /* the devices that have it in their page tables */
    struct npu_segment *segment;

    pthread_mutex_t lock; /* for bound, memory and export */
    struct npu_kmd_memory *memory;
    struct npu_export *export; /* once it has been exported with a handle */

    size_t references;                  /* under the lock of the file that makes this use of it */
    uint8_t secret[NPU_SECRET_SIZE];    /* of the handle that it was imported by */
    LIST_ENTRY(npu_region) import_link; /* zeros unless it was imported by a handle */
};

/* Zeroed memory of a kind, bound on the device unless it is for mapping. */
npu_status npu_region_create(struct npu_device *device, enum npu_kmd_memory_kind kind,
                             enum npu_region_use use, size_t size, struct npu_region **out_region);

/* The same for all of an exported descriptor. */
npu_status npu_region_import(struct npu_device *device, enum npu_kmd_memory_kind kind,
                             enum npu_region_use use, int fd, struct npu_region **out_region);

/* The same for whole pages that the program has mapped. */
npu_status npu_region_pin(struct npu_device *device, enum npu_kmd_memory_kind kind, void *pages,
                          size_t size, struct npu_region **out_region);

/* At once: work that still uses it faults. */
void npu_region_destroy(struct npu_region *region);

npu_status npu_region_bind(struct npu_region *region, struct npu_device *device);
npu_status npu_region_export(struct npu_region *region, int *out_fd);

/* Gives physical memory an address from npu_arena_take(), and binds it on its own device. */
npu_status npu_region_map(struct npu_region *region, uint8_t *base);

/* Takes that address away, at once. */
void npu_region_unmap(struct npu_region *region);

/* The mapping that continues this region as one allocation, forwards or backwards; or NULL. */
struct npu_region *npu_region_neighbour(const struct npu_region *region, bool forwards);

/* Addresses that start at a huge page, and are followed by a gap. */
npu_status npu_arena_take(size_t size, uint8_t **out_base);
void npu_arena_give(const uint8_t *base, size_t size);

bool npu_arena_holds(const void *pointer);

/* The arena's region that holds the pointer, or NULL. Takes no lock. */
struct npu_region *npu_region_find(const void *pointer);

/* memory.c */

/* A region of device memory for the public function name, which makes room in the pools. */
npu_status npu_memory_create(struct npu_device *device, enum npu_region_use use, size_t size,
                             const char *name, struct npu_region **out_region);

/* Waits for a set of devices before their memory goes. One that has failed has nothing to wait for.
 */
npu_status npu_memory_quiesce(uint32_t devices);

/*
 * For copies: makes a range reachable from the device, whichever device owns it, after checking it
 * against its allocation. *out_ordinary tells that it is host memory that no device can reach.
 */
npu_status npu_memory_resolve(struct npu_device *device, const void *pointer, size_t size,
                              const char *name, const char *argument, bool *out_ordinary);

void npu_memory_describe(const void *pointer, npu_pointer_info *out_info);

/* address.c */

/* The range of all the mappings that are one allocation with this one. */
void npu_mapping_extent(const struct npu_region *region, void **out_base, size_t *out_size);

/* registry.c */

struct npu_registered {
    void *base;
    size_t size;
    bool read_only;
};

/* The registration that holds the pointer. */
bool npu_registry_find(const void *pointer, struct npu_registered *out_registered);

/* Binds the registration that holds all of the range, if *out_found says that there is one. */
npu_status npu_registry_bind(struct npu_device *device, const void *pointer, size_t size,
                             bool *out_found);

#endif

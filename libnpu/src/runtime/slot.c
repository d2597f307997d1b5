// SPDX-License-Identifier: MIT
/* Slots, where devices store timestamps and status. Their number follows the peak demand. */
#include <stdlib.h>

#include "runtime/region.h"
#include "runtime/stream.h"

#define SLOTS_AT_ONCE 512
#define TRIES         8

/* A queue, so that the slot which has had the longest to fall idle comes first. */
static struct shelf {
    pthread_mutex_t lock;
    struct npu_slot *first;
    struct npu_slot *last;
} shelves[NPU_MAX_DEVICES] = {[0 ... NPU_MAX_DEVICES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

static void put_last(struct shelf *shelf, struct npu_slot *slot)
{
    slot->next = NULL;
    if (shelf->first)
        shelf->last->next = slot;
    else
        shelf->first = slot;
    shelf->last = slot;
}

static npu_status restock(struct npu_device *device, struct shelf *shelf)
{
    struct npu_slot *slots = calloc(SLOTS_AT_ONCE, sizeof(*slots));
    struct npu_region *region;

    if (!slots)
        return npu_fail_no_memory();

    npu_status status = npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                                          sizeof(uint64_t[SLOTS_AT_ONCE][NPU_SLOT_WORDS]), &region);

    if (status != NPU_OK) {
        free(slots);
        return status;
    }
    if (!shelf->first)
        shelf->last = &slots[SLOTS_AT_ONCE - 1];
    for (size_t i = SLOTS_AT_ONCE; i--;) {
        slots[i] = (struct npu_slot){.next = shelf->first,
                                     .device = device,
                                     .words = (uint64_t *)region->base + i * NPU_SLOT_WORDS};
        shelf->first = &slots[i];
    }
    return NPU_OK;
}

npu_status npu_slot_take(struct npu_device *device, struct npu_slot **out_slot)
{
    struct shelf *shelf = &shelves[device->ordinal];

    NPU_GUARD(&shelf->lock);
    for (int tries = 0;; tries++) {
        if (!shelf->first || tries == TRIES)
            NPU_TRY(restock(device, shelf));

        struct npu_slot *slot = shelf->first;

        shelf->first = slot->next;
        if (npu_point_reached(slot->last_use)) {
            memset(slot->words, 0, sizeof(uint64_t[NPU_SLOT_WORDS]));
            *out_slot = slot;
            return NPU_OK;
        }
        put_last(shelf, slot);
    }
}

void npu_slot_give(struct npu_slot *slot, struct npu_point last_use)
{
    struct shelf *shelf = &shelves[slot->device->ordinal];

    NPU_GUARD(&shelf->lock);
    slot->last_use = last_use;
    put_last(shelf, slot);
}

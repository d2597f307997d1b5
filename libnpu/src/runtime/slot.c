// SPDX-License-Identifier: MIT
/* Slots, where devices store timestamps and status. Their number follows the peak demand. */
#include "runtime/region.h"
#include "runtime/stream.h"

#define SLOTS_AT_ONCE 512
#define TRIES         8

static npu_status restock(struct npu_device *device)
{
    NPU_AUTO_FREE struct npu_slot *slots = calloc(SLOTS_AT_ONCE, sizeof(*slots));
    struct npu_region *region;

    NPU_TRY_ALLOC(slots);
    NPU_TRY(npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                              sizeof(uint64_t[SLOTS_AT_ONCE][NPU_SLOT_WORDS]), &region));
    for (size_t i = SLOTS_AT_ONCE; i--;) {
        slots[i].device = device;
        slots[i].words = (uint64_t *)region->base + i * NPU_SLOT_WORDS;
        STAILQ_INSERT_HEAD(&device->slots, &slots[i], link);
    }
    slots = NULL; /* they last as long as the device */
    return NPU_OK;
}

npu_status npu_slot_take(struct npu_device *device, struct npu_slot **out_slot)
{
    NPU_GUARD(&device->slots_lock);
    for (int tries = 0;; tries++) {
        if (STAILQ_EMPTY(&device->slots) || tries == TRIES)
            NPU_TRY(restock(device));

        struct npu_slot *slot = STAILQ_FIRST(&device->slots);

        STAILQ_REMOVE_HEAD(&device->slots, link);
        if (npu_point_reached(slot->last_use)) {
            memset(slot->words, 0, sizeof(uint64_t[NPU_SLOT_WORDS]));
            *out_slot = slot;
            return NPU_OK;
        }
        STAILQ_INSERT_TAIL(&device->slots, slot, link);
    }
}

void npu_slot_give(struct npu_slot *slot, struct npu_point last_use)
{
    NPU_GUARD(&slot->device->slots_lock);
    slot->last_use = last_use;
    STAILQ_INSERT_TAIL(&slot->device->slots, slot, link);
}

// SPDX-License-Identifier: MIT
/* A handle holds, from its top bit down, a slot's generation, the kind, and the slot's index. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define INDEX_BITS 24
#define KIND_BITS  4
#define MAX_SLOTS  (1U << INDEX_BITS)
#define PAGE_SLOTS 4096U
#define NO_SLOT    UINT32_MAX

struct slot {
    _Atomic uintptr_t handle; /* the last one, with a kind of 0 once it has ended */
    union {
        void *object;
        uint32_t next_free;
    };
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot *_Atomic pages[MAX_SLOTS / PAGE_SLOTS];
static uint32_t slot_count, first_free = NO_SLOT;

static const uintptr_t kind_mask = ((1U << KIND_BITS) - 1) << INDEX_BITS;

static struct slot *slot_at(uint32_t index)
{
    struct slot *page = pages[index / PAGE_SLOTS];

    return page ? &page[index % PAGE_SLOTS] : NULL;
}

static uint32_t take_slot(void)
{
    uint32_t index = first_free;

    if (index != NO_SLOT) {
        first_free = slot_at(index)->next_free;
        return index;
    }
    if (slot_count == MAX_SLOTS)
        return NO_SLOT;
    if (!slot_at(slot_count))
        pages[slot_count / PAGE_SLOTS] = calloc(PAGE_SLOTS, sizeof(struct slot));
    return slot_at(slot_count) ? slot_count++ : NO_SLOT;
}

void *npu_acl_handle_create(const char *call, enum acl_kind kind, void *object)
{
    if (!object) {
        npu_acl_fail(ACL_ERROR_BAD_ALLOC, "%s: out of host memory", call);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    uint32_t index = take_slot();
    pthread_mutex_unlock(&lock);

    if (index == NO_SLOT) {
        free(object);
        npu_acl_fail(ACL_ERROR_BAD_ALLOC, "%s: no room for another object; the limit is %u", call,
                     MAX_SLOTS);
        return NULL;
    }

    struct slot *slot = slot_at(index);
    uintptr_t generation = (slot->handle >> (INDEX_BITS + KIND_BITS)) + 1;
    uintptr_t handle = (generation << KIND_BITS | kind) << INDEX_BITS | index;

    slot->object = object;
    atomic_store_explicit(&slot->handle, handle, memory_order_release);
    return (void *)handle;
}

void *npu_acl_handle_copy(const char *call, enum acl_kind kind, const void *object, size_t size)
{
    void *copy = malloc(size);

    return npu_acl_handle_create(call, kind, copy ? memcpy(copy, object, size) : NULL);
}

static struct slot *find_slot(enum acl_kind kind, uintptr_t handle)
{
    struct slot *slot = slot_at(handle % MAX_SLOTS);

    return slot && (handle & kind_mask) >> INDEX_BITS == kind && slot->handle == handle ? slot
                                                                                        : NULL;
}

void *npu_acl_handle_find(enum acl_kind kind, const void *handle)
{
    const struct slot *slot = find_slot(kind, (uintptr_t)handle);

    return slot ? slot->object : NULL;
}

void *npu_acl_handle_take(enum acl_kind kind, const void *handle)
{
    void *object = NULL;

    pthread_mutex_lock(&lock);
    struct slot *slot = find_slot(kind, (uintptr_t)handle);

    if (slot) {
        object = slot->object;
        atomic_store_explicit(&slot->handle, (uintptr_t)handle & ~kind_mask, memory_order_release);
        slot->next_free = first_free;
        first_free = (uintptr_t)handle % MAX_SLOTS;
    }
    pthread_mutex_unlock(&lock);
    return object;
}

aclError npu_acl_bad_handle(const char *call, const char *argument, const void *handle)
{
    return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: %s %s", call, argument,
                        handle ? "is not valid, or has been destroyed" : "is NULL");
}

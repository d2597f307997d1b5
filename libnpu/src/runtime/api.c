// SPDX-License-Identifier: MIT
#include "runtime/api.h"

/* How many objects stay dead before one is used again. */
#define QUARANTINE 64

bool npu_forked;

bool npu_is_forked(void)
{
    return npu_forked;
}

npu_status npu_fail_forked(const char *name)
{
    return npu_fail(NPU_ERROR_FORKED,
                    "%s: this process was forked from one that had opened a device; fork before "
                    "the first use, or start the child with exec or spawn",
                    name);
}

static size_t size_of(const void *theirs)
{
    return *(const size_t *)theirs;
}

bool npu_struct_is_known(const void *theirs, size_t our_size)
{
    for (size_t i = our_size; i < size_of(theirs); i++)
        if (((const uint8_t *)theirs)[i])
            return false;
    return true;
}

void npu_struct_store(void *theirs, const void *ours, size_t our_size)
{
    size_t their_size = size_of(theirs);

    memset(theirs, 0, their_size);
    memcpy(theirs, ours, npu_min(their_size, our_size));
    *(size_t *)theirs = their_size;
}

static struct npu_object *take_dead(struct npu_class *class)
{
    NPU_GUARD(&class->lock);
    struct npu_object *object = class->oldest;

    if (class->dead <= QUARANTINE)
        return NULL;
    class->oldest = object->next;
    class->dead--;
    return object;
}

void *npu_object_create(struct npu_class *class)
{
    struct npu_object *object = take_dead(class);

    if (object)
        memset(object + 1, 0, class->size - sizeof(*object));
    else
        object = calloc(1, class->size);
    if (object)
        object->class = class;
    return object;
}

bool npu_object_kill(struct npu_object *object)
{
    return atomic_exchange(&object->class, NULL) != NULL;
}

void npu_object_recycle(struct npu_class *class, struct npu_object *object)
{
    NPU_GUARD(&class->lock);
    npu_object_kill(object);
    object->next = NULL;
    if (class->dead++)
        class->newest->next = object;
    else
        class->oldest = object;
    class->newest = object;
}

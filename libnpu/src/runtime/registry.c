// SPDX-License-Identifier: MIT
/*
 * Registered memory: the program's own pages, pinned at the address that they already have.
 *
 * Two ranges that do not overlap can still meet in a page, and a page can be bound only once. So
 * the pages that a range only partly covers are regions of their own, which neighbours share.
 */
#include "runtime/region.h"

enum {
    FIRST_PAGE,
    WHOLE_PAGES,
    LAST_PAGE,
    PIECES
};

struct registration {
    uintptr_t start;
    uintptr_t end;
    bool read_only;
    struct npu_region *pieces[PIECES]; /* each may be NULL */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct registration *table; /* sorted */
static _Atomic size_t count;
static size_t capacity;

/* The first registration that ends beyond the address, or count. */
static size_t search(uintptr_t address)
{
    size_t low = 0;

    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;

        if (table[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct registration *find(const void *pointer)
{
    size_t index = search((uintptr_t)pointer);

    return index < count && table[index].start <= (uintptr_t)pointer ? &table[index] : NULL;
}

bool npu_registry_find(const void *pointer, struct npu_registered *out_registered)
{
    if (!count)
        return false;

    NPU_GUARD(&lock);
    const struct registration *entry = find(pointer);

    if (entry)
        *out_registered = (struct npu_registered){(void *)entry->start, entry->end - entry->start,
                                                  entry->read_only};
    return entry != NULL;
}

npu_status npu_registry_bind(struct npu_device *device, const void *pointer, size_t size,
                             bool *out_found)
{
    *out_found = false;
    if (!count)
        return NPU_OK;

    NPU_GUARD(&lock);
    const struct registration *entry = find(pointer);

    if (!entry || size > entry->end - (uintptr_t)pointer)
        return NPU_OK;
    for (int i = 0; i < PIECES; i++)
        if (entry->pieces[i])
            NPU_TRY(npu_region_bind(entry->pieces[i], device));
    *out_found = true;
    return NPU_OK;
}

static void drop_pieces(const struct registration *entry)
{
    for (int i = 0; i < PIECES; i++)
        if (entry->pieces[i] && !--entry->pieces[i]->references)
            npu_region_destroy(entry->pieces[i]);
}

/* A neighbour's region for the page, if the new entry at index shares it. */
static struct npu_region *find_shared_page(size_t index, uintptr_t page)
{
    for (size_t i = index ? index - 1 : 0; i <= index && i < count; i++)
        for (int piece = 0; piece < PIECES; piece++)
            if (table[i].pieces[piece] && (uintptr_t)table[i].pieces[piece]->base == page)
                return table[i].pieces[piece];
    return NULL;
}

static npu_status pin_pieces(struct npu_device *device, struct registration *entry, size_t index)
{
    enum npu_kmd_memory_kind kind = entry->read_only ? NPU_KMD_USER_READ_ONLY : NPU_KMD_USER;
    uintptr_t edges[PIECES + 1] = {
        entry->start & ~(NPU_PAGE_SIZE - 1), npu_align_up(entry->start, NPU_PAGE_SIZE),
        entry->end & ~(NPU_PAGE_SIZE - 1), npu_align_up(entry->end, NPU_PAGE_SIZE)};

    if (edges[LAST_PAGE] < edges[WHOLE_PAGES]) /* it lies inside one page */
        edges[LAST_PAGE] = edges[WHOLE_PAGES];
    for (int i = 0; i < PIECES; i++) {
        if (edges[i] == edges[i + 1])
            continue;

        struct npu_region *shared = find_shared_page(index, edges[i]);

        if (!shared) {
            NPU_TRY(npu_region_pin(device, kind, (void *)edges[i], edges[i + 1] - edges[i],
                                   &entry->pieces[i]));
        } else if (shared->memory->kind == kind || entry->read_only) {
            shared->references++;
            entry->pieces[i] = shared;
        } else {
            return npu_invalid("it shares a page with a read-only range");
        }
    }
    return NPU_OK;
}

npu_status npu_memory_register(void *pointer, size_t size, unsigned int flags)
{
    const uintptr_t limit = 1ULL << NPU_VA_BITS;
    struct npu_device *device;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(pointer);
    NPU_REQUIRE_FLAGS(flags, NPU_REGISTER_READ_ONLY);
    NPU_REQUIRE(size && size < limit && (uintptr_t)pointer < limit - size,
                "size is %zu, which is no range at %p", size, pointer);
    NPU_REQUIRE(!npu_arena_holds(pointer), "pointer %p is libnpu's own memory", pointer);
    NPU_TRY(npu_device_any(__func__, &device));

    struct registration entry = {(uintptr_t)pointer, (uintptr_t)pointer + size, flags != 0, {0}};

    NPU_GUARD(&lock);
    size_t index = search(entry.start);

    NPU_REQUIRE(index == count || table[index].start >= entry.end,
                "pointer %p overlaps the range that is registered at %p", pointer,
                (void *)table[index].start);
    NPU_TRY_GROW(table, capacity, count);

    npu_status status = pin_pieces(device, &entry, index);

    if (status != NPU_OK) {
        drop_pieces(&entry);
        return npu_fail(status, "%s: pointer %p: %s", __func__, pointer, npu_last_error());
    }
    memmove(&table[index + 1], &table[index], (count - index) * sizeof(*table));
    table[index] = entry;
    count++;
    if (checker_on)
        checker_add_area(pointer, size, -1, CHECKER_BORROWED);
    return NPU_OK;
}

/* The caller holds the lock. */
static npu_status find_exactly(const void *pointer, struct registration **out_entry)
{
    *out_entry = find(pointer);
    if (!*out_entry || (*out_entry)->start != (uintptr_t)pointer)
        return npu_invalid("npu_memory_unregister: pointer %p does not start a registered range",
                           pointer);
    return NPU_OK;
}

npu_status npu_memory_unregister(void *pointer)
{
    struct registration *entry;
    uint32_t devices = 0;

    NPU_API_ENTER();
    {
        NPU_GUARD(&lock);
        NPU_TRY(find_exactly(pointer, &entry));
        for (int i = 0; i < PIECES; i++)
            devices |= entry->pieces[i] ? entry->pieces[i]->bound : 0;
    }
    NPU_TRY(npu_memory_quiesce(devices));

    NPU_GUARD(&lock);
    NPU_TRY(find_exactly(pointer, &entry));
    if (checker_on)
        checker_remove_area(pointer);
    drop_pieces(entry);
    count--;
    memmove(entry, entry + 1, (size_t)(table + count - entry) * sizeof(*table));
    return NPU_OK;
}

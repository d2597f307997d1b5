// SPDX-License-Identifier: MIT
/*
 * Loads and stores. Strided pointers under a box are a rectangle, which is checked once and copied
 * whole. Anything else goes element by element, as does a rectangle that fails its check: that
 * finds the first element at fault.
 */
#include "programmable/access.h"

#define MAX_RECTANGLE (1U << 18)   /* elements: even if all miss the cache, it is short */
#define MAX_STRIDE    (1ULL << 40) /* bytes, so that no extent overflows */
#define MIN_AHEAD     512          /* bytes of a run that is worth fetching ahead */
#define MAX_AHEAD     65536

static const struct pe_value zero;

/* A load or a store, whichever instruction it came from. */
struct transfer {
    const struct pe_value *pointer, *mask;
    const struct pe_value *value; /* to store, or to give where the mask is false */
    const struct pe_register *type;
    struct pe_range all;
    struct pe_access access;
};

/* The axes that have more than one element come last. Strides are in bytes. */
struct rectangle {
    uint8_t *memory;
    size_t tile_offset;
    uint32_t sizes[PE_RANK];
    int64_t strides[PE_RANK], tile_strides[PE_RANK];
    bool is_contiguous;
};

/* Whether no two elements can share an address, so that the order of stores does not matter. */
static bool is_disjoint(const struct rectangle *rectangle)
{
    for (int i = 0; i < PE_RANK; i++) {
        uint64_t stride = npu_magnitude(rectangle->strides[i]);

        for (int j = 0; rectangle->sizes[i] > 1 && j < i; j++) {
            uint64_t other = npu_magnitude(rectangle->strides[j]);

            if (rectangle->sizes[j] > 1 && stride < other * rectangle->sizes[j] &&
                other < stride * rectangle->sizes[i])
                return false;
        }
        if (rectangle->sizes[i] > 1 && !stride)
            return false;
    }
    return true;
}

/* tile_varying has the axes along which the tile in the frame is dense. */
static bool find_rectangle(struct pe_machine *m, struct transfer *transfer, uint32_t tile_varying,
                           struct rectangle *out)
{
    const struct pe_value *pointer = transfer->pointer, *mask = transfer->mask;
    struct pe_access *access = &transfer->access;
    uint64_t first = pointer->base, below = 0, above = 0, bits = 0, dense = access->size;
    int next = PE_RANK;

    if (pointer->form != PE_STRIDED || mask->form == PE_DENSE || transfer->all.varying >> PE_RANK ||
        transfer->all.count > MAX_RECTANGLE || transfer->type->type == NPU_HW_BOOL)
        return false;

    *out = (struct rectangle){.sizes = {1, 1, 1, 1}, .is_contiguous = true};
    for (uint32_t axes = transfer->all.varying; axes;) {
        int d = 31 - __builtin_clz(axes);
        uint32_t size = transfer->all.shape->dims[d];
        uint32_t low = mask->varying >> d & 1 ? mask->low[d] : 0;
        uint32_t count = (mask->varying >> d & 1 ? mask->high[d] : size) - low;
        int64_t stride = pointer->strides[d], tile_stride = tile_varying >> d & 1 ? dense : 0;

        axes ^= 1U << d;
        first += (uint64_t)stride * low;
        out->tile_offset += tile_stride * low;
        out->is_contiguous &= stride == tile_stride && count == size;
        dense *= tile_varying >> d & 1 ? size : 1;
        if (count == 1)
            continue;
        if (npu_magnitude(stride) >= MAX_STRIDE)
            return false;
        *(stride < 0 ? &below : &above) += npu_magnitude(stride) * (count - 1);
        bits |= stride;
        out->sizes[--next] = count;
        out->strides[next] = stride;
        out->tile_strides[next] = tile_stride;
    }
    if ((bits | first) & (access->size - 1) || !npu_pe_find_window(m, access, first - below) ||
        first - below - access->start + below + above >= access->limit)
        return false;
    out->memory = access->data + (first - access->start);
    return true;
}

static void copy_rectangle(const struct rectangle *r, uint8_t *tile, size_t size, bool to_memory)
{
    for (int64_t i = 0; i < r->sizes[0]; i++) {
        for (int64_t j = 0; j < r->sizes[1]; j++) {
            struct npu_plane memory = {r->memory + i * r->strides[0] + j * r->strides[1],
                                       r->strides[2], r->strides[3]};
            struct npu_plane own = {tile + r->tile_offset + i * r->tile_strides[0] +
                                        j * r->tile_strides[1],
                                    r->tile_strides[2], r->tile_strides[3]};

            npu_plane_copy(to_memory ? memory : own, to_memory ? own : memory, r->sizes[2],
                           r->sizes[3], size);
        }
    }
}

/* Moves the wanted elements between memory and consecutive ones. False after a fault. */
NPU_INLINE bool move_elements(struct pe_machine *m, struct pe_access *access,
                              const struct pe_targets *targets, uint32_t count, uint8_t *elements,
                              size_t size)
{
    bool is_watched = access->write && m->launch->packet->shadow_count;

    for (uint32_t i = 0; i < count; i++, elements += size) {
        if (!targets->wanted[i])
            continue;

        uint8_t *memory = pe_reach(m, access, targets->addresses[i]);

        if (!memory)
            return false;
        if (is_watched)
            npu_pe_check_race(m, access, targets->addresses[i], elements);
        memmove(access->write ? memory : elements, access->write ? elements : memory, size);
    }
    return true;
}

static bool move_strip(struct pe_machine *m, struct transfer *transfer,
                       const struct pe_range *strip, void *elements)
{
    struct pe_access *access = &transfer->access;
    struct pe_targets targets;

    pe_find_targets(transfer->pointer, transfer->mask, strip, &targets);
    switch (access->size) {
    case 1:
        return move_elements(m, access, &targets, strip->count, elements, 1);
    case 2:
        return move_elements(m, access, &targets, strip->count, elements, 2);
    case 4:
        return move_elements(m, access, &targets, strip->count, elements, 4);
    default:
        return move_elements(m, access, &targets, strip->count, elements, 8);
    }
}

/* Runs the next part. out is where a load's result goes. */
static enum pe_outcome move_singly(struct pe_machine *m, struct transfer *transfer, uint8_t *out)
{
    const struct pe_register *type = transfer->type;
    struct pe_range strip = transfer->all;
    uint32_t end = NPU_MIN(strip.count, m->frame->progress + PE_PART);

    for (strip.first = m->frame->progress; strip.first < end; strip.first += PE_STRIP) {
        uint64_t buffer[PE_STRIP];
        uint8_t bytes[PE_STRIP];
        void *elements = out ? out + (size_t)strip.first * type->size : (void *)buffer;

        strip.count = NPU_MIN(end - strip.first, PE_STRIP);
        npu_pe_expand(transfer->value, type->size, &strip, elements);
        if (type->type == NPU_HW_BOOL)
            npu_convert(bytes, NPU_HW_BOOL, elements, NPU_HW_I32, strip.count);
        if (!move_strip(m, transfer, &strip, type->type == NPU_HW_BOOL ? bytes : elements))
            return PE_FAULT;
        if (type->type == NPU_HW_BOOL && out)
            npu_convert(elements, NPU_HW_I32, bytes, NPU_HW_BOOL, strip.count);
    }
    return pe_has_more(m, end, transfer->all.count) ? PE_AGAIN : PE_NEXT;
}

static inline void copy_element(void *to, const void *from, size_t size)
{
    if (size == sizeof(uint32_t))
        memcpy(to, from, sizeof(uint32_t));
    else
        memcpy(to, from, size);
}

/* A step that has moved by the same distance twice will probably do so again. */
static void expect_next(struct pe_machine *m, const struct pe_step *step, const uint8_t *memory,
                        size_t bytes)
{
    struct pe_stream *stream = m->streams;

    while (stream->step && stream->step != step)
        if (++stream == m->streams + PE_STREAMS)
            return;

    uintptr_t distance = (uintptr_t)memory - stream->last;

    if (!distance)
        return;
    stream->step = step;
    stream->last = (uintptr_t)memory;
    if (distance == stream->distance) {
        stream->next = stream->last + distance;
        stream->end = stream->next + bytes;
        m->expected |= 1U << (stream - m->streams);
    }
    stream->distance = distance;
}

/*
 * The commonest case, without the cost of a rectangle: every element is wanted, and they are
 * consecutive in one argument. NULL if that is not so, or if they are out of reach.
 */
static inline uint8_t *find_run(struct pe_machine *m, const struct pe_step *step,
                                const struct pe_value *pointer, const struct pe_register *type,
                                bool write)
{
    const struct pe_register *shape = &m->registers[step->result];
    uint64_t bytes = type->size;

    if (pointer->form != PE_STRIDED || pointer->varying != shape->full || !pointer->origins ||
        pointer->base & (bytes - 1) || type->type == NPU_HW_BOOL || m->frame->progress)
        return NULL;
    for (int d = pointer->varying ? shape->rank : 0; d--; bytes *= shape->dims[d]) {
        if (shape->reach[d] && (uint64_t)pointer->strides[d] != bytes)
            return NULL;
    }

    const struct npu_span *span = &m->job->spans[__builtin_ctzll(pointer->origins)];
    uint64_t offset = pointer->base - span->address;

    if (!span->data || offset >= span->size || span->size - offset < bytes || write > span->write)
        return NULL;
    if (bytes >= MIN_AHEAD && bytes <= MAX_AHEAD && !m->registers[step->sources[0]].is_invariant)
        expect_next(m, step, span->data + offset, bytes);
    return span->data + offset;
}

static void open_transfer(struct transfer *transfer, const struct pe_register *shape, bool write)
{
    uint32_t varying =
        transfer->pointer->varying | transfer->mask->varying | transfer->value->varying;

    transfer->all = (struct pe_range){shape, varying, 0, pe_count(shape, varying)};
    transfer->access = (struct pe_access){.what = write ? "a store" : "a load",
                                          .origins = transfer->pointer->origins,
                                          .size = npu_hw_type_size(transfer->type->type),
                                          .write = write};
}

static enum pe_outcome load(struct pe_machine *m, const struct pe_step *step,
                            const struct pe_value *mask, const struct pe_value *pointer,
                            const struct pe_value *other)
{
    const struct pe_register *shape = &m->registers[step->result];
    struct rectangle rectangle;
    struct transfer transfer;

    if (!mask->varying && !mask->base)
        return npu_pe_assign(m, step->result, other);

    const uint8_t *run =
        mask->varying || step->ordered ? NULL : find_run(m, step, pointer, shape, false);

    if (run && shape->full)
        return npu_pe_borrow(m, step->result, run, shape->full);
    if (run) {
        copy_element(&m->cell, run, shape->size);
        return pe_commit(m, step->result, 0, 0);
    }
    transfer.pointer = pointer;
    transfer.mask = mask;
    transfer.value = mask->varying ? other : &zero;
    transfer.type = shape;
    open_transfer(&transfer, shape, false);

    uint32_t varying = transfer.all.varying;
    uint8_t *out = pe_target(m, step->result, varying);

    if (m->frame->progress || !find_rectangle(m, &transfer, varying, &rectangle)) {
        enum pe_outcome outcome = move_singly(m, &transfer, out);

        if (outcome != PE_NEXT)
            return outcome;
    } else if (varying && rectangle.is_contiguous && !step->ordered) {
        return npu_pe_borrow(m, step->result, rectangle.memory, varying);
    } else {
        if (mask->varying)
            npu_pe_expand(other, shape->size, &transfer.all, out);
        copy_rectangle(&rectangle, out, shape->size, false);
    }
    return pe_commit(m, step->result, varying, 0);
}

/* The run that a store overwrites, from which nothing is borrowed any more; or NULL. */
static inline uint8_t *open_run(struct pe_machine *m, const struct pe_step *step,
                                const struct pe_value *mask, const struct pe_value *pointer)
{
    const struct pe_register *type = &m->registers[step->sources[1]];
    bool is_plain = !mask->varying && mask->base && !m->launch->packet->shadow_count;
    uint8_t *run = is_plain ? find_run(m, step, pointer, type, true) : NULL;

    if (run)
        npu_pe_release_range(m, run, (size_t)m->registers[step->result].count * type->size);
    return run;
}

static enum pe_outcome store(struct pe_machine *m, const struct pe_step *step,
                             const struct pe_value *mask, const struct pe_value *pointer)
{
    unsigned int reg = step->sources[1];
    uint32_t varying = m->values[reg].varying;
    struct rectangle rectangle;
    struct transfer transfer;

    if (!mask->varying && !mask->base)
        return PE_NEXT;

    const struct pe_register *shape = &m->registers[step->result], *type = &m->registers[reg];
    uint8_t *run = varying == shape->full ? open_run(m, step, mask, pointer) : NULL;

    if (run) {
        if (varying)
            memmove(run, npu_pe_spread(m, reg, varying), (size_t)shape->count * type->size);
        else
            copy_element(run, &m->values[reg].base, type->size);
        return PE_NEXT;
    }
    npu_pe_release(m);
    transfer.pointer = pointer;
    transfer.mask = mask;
    transfer.value = &m->values[reg];
    transfer.type = type;
    open_transfer(&transfer, shape, true);
    if (m->frame->progress || m->launch->packet->shadow_count ||
        !find_rectangle(m, &transfer, varying, &rectangle) || !is_disjoint(&rectangle))
        return move_singly(m, &transfer, NULL);
    copy_rectangle(&rectangle, (uint8_t *)npu_pe_spread(m, reg, varying), transfer.type->size,
                   true);
    return PE_NEXT;
}

static const struct pe_value *optional(const struct pe_machine *m, const struct pe_step *step,
                                       unsigned int source, const struct pe_value *otherwise)
{
    return source < step->in->sources ? &m->values[step->sources[source]] : otherwise;
}

enum pe_outcome npu_pe_load(struct pe_machine *m, const struct pe_step *step)
{
    enum pe_outcome outcome = load(m, step, optional(m, step, 1, &pe_everything),
                                   &m->values[step->sources[0]], optional(m, step, 2, &zero));

    if (step->ordered && outcome == PE_NEXT) {
        atomic_thread_fence(memory_order_acquire);
        pe_note_idle(m);
    }
    return outcome;
}

uint8_t *npu_pe_store_early(struct pe_machine *m, const struct pe_step *store)
{
    return open_run(m, store, optional(m, store, 2, &pe_everything), &m->values[store->sources[0]]);
}

enum pe_outcome npu_pe_store(struct pe_machine *m, const struct pe_step *step)
{
    return store(m, step, optional(m, step, 2, &pe_everything), &m->values[step->sources[0]]);
}

/* The pointers and the mask that a block's operands stand for. */
static void describe_block(const struct pe_machine *m, const struct pe_step *step, size_t size,
                           struct pe_value *out_pointer, struct pe_value *out_mask)
{
    const struct pe_register *shape = &m->registers[step->result];

    *out_pointer = m->values[step->sources[0]];
    *out_mask = (struct pe_value){.form = PE_BOX};
    for (unsigned int d = 0; d < shape->rank; d++) {
        int64_t stride = pe_integer(m, pe_source(step, 2 + 3 * d));
        int64_t low = NPU_MAX(pe_integer(m, pe_source(step, 3 + 3 * d)), 0);
        int64_t high = NPU_MIN(pe_integer(m, pe_source(step, 4 + 3 * d)), shape->dims[d]);

        if (low >= high) {
            *out_mask = zero;
            return;
        }
        out_pointer->strides[d] = shape->dims[d] > 1 ? (int64_t)(stride * size) : 0;
        out_pointer->varying |= (out_pointer->strides[d] != 0) << d;
        out_mask->low[d] = low;
        out_mask->high[d] = high;
        out_mask->varying |= (high - low < shape->dims[d]) << d;
    }
    if (!out_mask->varying)
        *out_mask = pe_everything;
}

enum pe_outcome npu_pe_load_block(struct pe_machine *m, const struct pe_step *step)
{
    struct pe_value pointer, mask;

    describe_block(m, step, npu_hw_type_size(m->registers[step->result].type), &pointer, &mask);
    return load(m, step, &mask, &pointer, &m->values[step->sources[1]]);
}

enum pe_outcome npu_pe_store_block(struct pe_machine *m, const struct pe_step *step)
{
    struct pe_value pointer, mask;

    describe_block(m, step, npu_hw_type_size(m->registers[step->sources[1]].type), &pointer, &mask);
    return store(m, step, &mask, &pointer);
}

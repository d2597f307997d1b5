// SPDX-License-Identifier: MIT
/* Writing values out, copying them, and borrowing them from the guest's memory. */
#include "programmable/programmable.h"

void npu_pe_walk_add(struct pe_walk *walk, uint32_t size, int64_t stride)
{
    unsigned int last = walk->count - 1;

    if (walk->count && (uint64_t)stride == (uint64_t)walk->strides[last] * walk->sizes[last]) {
        walk->sizes[last] *= size;
    } else {
        walk->sizes[walk->count] = size;
        walk->strides[walk->count++] = stride;
    }
}

/* Whole lines of a walk, or a piece of one. */
struct block {
    uint64_t offset;
    uint64_t stride, line_stride;
    uint32_t lines, length;
};

/* The largest block of at most count elements that starts at a position. */
static inline struct block block_at(const struct pe_walk *walk, uint32_t position, uint32_t count)
{
    struct block block = {.lines = 1, .length = count};

    for (unsigned int d = 0; d < walk->count; d++) {
        uint32_t index = position % walk->sizes[d], left = walk->sizes[d] - index;

        position /= walk->sizes[d];
        block.offset += (uint64_t)walk->strides[d] * index;
        if (d == 0) {
            block.stride = walk->strides[0];
            block.length = NPU_MIN(count, left);
        } else if (d == 1 && block.length == walk->sizes[0]) {
            block.line_stride = walk->strides[1];
            block.lines = NPU_MIN(count / block.length, left);
        }
    }
    return block;
}

void npu_pe_walk_copy(const struct pe_walk *walk, const uint8_t *data, unsigned int size,
                      uint32_t first, uint32_t count, void *out)
{
    for (uint32_t done = 0; done < count;) {
        struct block block = block_at(walk, first + done, count - done);

        npu_plane_copy(
            (struct npu_plane){(uint8_t *)out + (size_t)done * size, block.length * size, size},
            (struct npu_plane){(uint8_t *)data + block.offset * size, block.line_stride * size,
                               block.stride * size},
            block.lines, block.length, size);
        done += block.lines * block.length;
    }
}

static void expand_strided(const struct pe_walk *walk, uint64_t base, unsigned int size,
                           const struct pe_range *range, uint8_t *out)
{
    for (uint32_t done = 0; done < range->count;) {
        struct block block = block_at(walk, range->first + done, range->count - done);

        for (uint32_t line = 0; line < block.lines; line++, done += block.length)
            NPU_SIMD_PICK(npu_pe_kernels)
                ->ramp(out + (size_t)done * size, base + block.offset + line * block.line_stride,
                       block.stride, block.length, size);
    }
}

static void expand_box(const struct pe_value *box, const struct pe_range *range, int32_t *out)
{
    const uint32_t *dims = range->shape->dims;
    int inner = 31 - __builtin_clz(range->varying);
    bool is_cut = box->varying >> inner & 1;

    memset(out, 0, range->count * sizeof(*out));
    for (uint32_t done = 0; done < range->count;) {
        uint32_t start = (range->first + done) % dims[inner];
        uint32_t line = (range->first + done) / dims[inner];
        uint32_t end = NPU_MIN(dims[inner], start + range->count - done);
        uint32_t low = is_cut ? NPU_MAX(start, box->low[inner]) : start;
        uint32_t high = is_cut ? NPU_MIN(end, box->high[inner]) : end;

        for (int d = inner - 1; d >= 0; d--) {
            if (!(range->varying >> d & 1))
                continue;
            if (box->varying >> d & 1 &&
                (line % dims[d] < box->low[d] || line % dims[d] >= box->high[d]))
                high = 0;
            line /= dims[d];
        }
        if (low < high)
            npu_repeat(out + done + (low - start), &(int32_t){1}, high - low, sizeof(*out));
        done += end - start;
    }
}

void npu_pe_expand(const struct pe_value *value, unsigned int size, const struct pe_range *range,
                   void *out)
{
    struct pe_walk walk;
    int64_t dense_stride = 1;

    if (!value->varying)
        return npu_repeat(out, &value->base, range->count, size);
    if (value->form == PE_BOX)
        return expand_box(value, range, out);

    walk.count = 0;
    for (int d = range->shape->rank - 1; d >= 0; d--) {
        uint32_t length = range->shape->dims[d];

        if (value->varying >> d & 1) {
            npu_pe_walk_add(&walk, length,
                            value->form == PE_DENSE ? dense_stride : value->strides[d]);
            dense_stride *= length;
        } else if (range->varying >> d & 1) {
            npu_pe_walk_add(&walk, length, 0);
        }
    }
    if (value->form == PE_DENSE)
        npu_pe_walk_copy(&walk, value->data, size, range->first, range->count, out);
    else
        expand_strided(&walk, value->base, size, range, out);
}

const uint8_t *npu_pe_spread(struct pe_machine *m, unsigned int reg, uint32_t varying)
{
    const struct pe_register *shape = &m->registers[reg];
    struct pe_value *value = &m->values[reg];
    struct pe_range range = {shape, varying, 0, pe_count(shape, varying)};
    uint8_t *slot = pe_slot(m, reg);

    if (!varying)
        return (const uint8_t *)&value->base;
    if (pe_is_dense(value, varying))
        return value->data;
    if (value->form != PE_DENSE || value->borrowed) {
        npu_pe_expand(value, shape->size, &range, slot);
    } else {
        /* No element moves towards the start, so this can go backwards in place. */
        for (range.first = range.count; range.first;) {
            uint64_t strip[PE_STRIP];

            range.count = NPU_MIN(range.first, PE_STRIP);
            range.first -= range.count;
            npu_pe_expand(value, shape->size, &range, strip);
            memcpy(slot + (size_t)range.first * shape->size, strip, range.count * shape->size);
        }
    }
    pe_commit(m, reg, varying, value->origins);
    return slot;
}

/* Gives a register its own copy of the dense value that it has. */
static void take_copy(struct pe_machine *m, unsigned int reg)
{
    const struct pe_register *shape = &m->registers[reg];
    struct pe_value *value = &m->values[reg];
    uint8_t *slot = pe_slot(m, reg);

    if (value->data != slot)
        memmove(slot, value->data, (size_t)pe_count(shape, value->varying) * shape->size);
    value->data = slot;
    value->borrowed = false;
}

static bool is_needed(const struct pe_machine *m, unsigned int reg)
{
    const struct npu_bc_register *declared = &m->launch->image.registers[reg];
    uint32_t now = 2 * m->frame->pc;

    return declared->first <= now && now <= declared->last;
}

static void give_back(struct pe_machine *m, unsigned int reg)
{
    if (m->values[reg].borrowed && is_needed(m, reg))
        take_copy(m, reg);
    else if (m->values[reg].borrowed)
        pe_set_uniform(m, reg, 0);
}

void npu_pe_release(struct pe_machine *m)
{
    while (m->borrow_count)
        give_back(m, m->borrowers[--m->borrow_count]);
}

void npu_pe_release_range(struct pe_machine *m, const uint8_t *memory, size_t bytes)
{
    for (unsigned int i = 0; i < m->borrow_count; i++) {
        const struct pe_register *shape = &m->registers[m->borrowers[i]];
        uintptr_t start = (uintptr_t)m->values[m->borrowers[i]].data;

        if (start < (uintptr_t)memory + bytes &&
            (uintptr_t)memory < start + (size_t)shape->count * shape->size)
            give_back(m, m->borrowers[i]);
    }
}

/* Lists a register as a borrower, in the place of one that has finished. False if none has. */
static bool add_borrower(struct pe_machine *m, unsigned int reg)
{
    unsigned int i;

    for (i = 0; i < m->borrow_count && m->borrowers[i] != reg; i++) {
        unsigned int other = m->borrowers[i];

        if (m->values[other].borrowed && !is_needed(m, other))
            pe_set_uniform(m, other, 0);
        if (!m->values[other].borrowed)
            break;
    }
    if (i == PE_MAX_BORROW)
        return false;
    m->borrowers[i] = reg;
    m->borrow_count += i == m->borrow_count;
    return true;
}

enum pe_outcome npu_pe_borrow(struct pe_machine *m, unsigned int reg, const uint8_t *memory,
                              uint32_t varying)
{
    m->values[reg] = (struct pe_value){varying, PE_DENSE, true, .data = memory};
    if (!add_borrower(m, reg))
        take_copy(m, reg);
    return PE_NEXT;
}

enum pe_outcome npu_pe_assign(struct pe_machine *m, unsigned int reg, const struct pe_value *value)
{
    struct pe_value *own = &m->values[reg];

    *own = *value;
    if (own->form == PE_DENSE && !(own->borrowed && add_borrower(m, reg)))
        take_copy(m, reg);
    return PE_NEXT;
}

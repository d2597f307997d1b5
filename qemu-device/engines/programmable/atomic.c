// SPDX-License-Identifier: MIT
/*
 * Atomic operations. The scheduler gives them their order. They are atomic on the host as well, for
 * memory that the CPU or another device shares.
 */
#include "programmable/access.h"

#define ORDER __ATOMIC_SEQ_CST

static uint64_t read_element(const void *memory, unsigned int size)
{
    switch (size) {
    case 1:
        return __atomic_load_n((const uint8_t *)memory, ORDER);
    case 2:
        return __atomic_load_n((const uint16_t *)memory, ORDER);
    case 4:
        return __atomic_load_n((const uint32_t *)memory, ORDER);
    default:
        return __atomic_load_n((const uint64_t *)memory, ORDER);
    }
}

/* Stores new if memory holds old. Returns what it held. */
static uint64_t swap_element(void *memory, uint64_t old, uint64_t new, unsigned int size)
{
    switch (size) {
    case 1:
        return __sync_val_compare_and_swap((uint8_t *)memory, old, new);
    case 2:
        return __sync_val_compare_and_swap((uint16_t *)memory, old, new);
    case 4:
        return __sync_val_compare_and_swap((uint32_t *)memory, old, new);
    default:
        return __sync_val_compare_and_swap((uint64_t *)memory, old, new);
    }
}

static void write_element(uint8_t *elements, uint32_t index, uint64_t bits, unsigned int size)
{
    if (size == sizeof(uint32_t))
        memcpy(elements + index * sizeof(uint32_t), &bits, sizeof(uint32_t));
    else
        memcpy(elements + (size_t)index * size, &bits, size);
}

struct update {
    uint8_t *memory[PE_STRIP]; /* NULL where the mask is false */
    _Alignas(64) uint8_t old[8 * PE_STRIP];
    _Alignas(64) uint8_t new[8 * PE_STRIP];
    _Alignas(64) uint8_t operand[8 * PE_STRIP];
};

/* The operand comes first, where the combiner of an exchange takes its only one. */
static void combine(const struct pe_step *step, struct update *update, size_t offset, size_t count)
{
    npu_pe_apply(&step->map, update->new + offset,
                 (const void *[3]){update->operand + offset, update->old + offset}, count);
}

/*
 * Combines all the elements at once, and again singly wherever memory has changed meanwhile, as it
 * has if an address repeats. Returns whether that changed memory.
 */
static bool apply_all(const struct pe_step *step, struct update *update, uint32_t count,
                      unsigned int size)
{
    bool is_cas = step->in->opcode == NPU_BC_CAS, changed = false;

    for (uint32_t i = 0; !is_cas && i < count; i++)
        write_element(update->old, i, update->memory[i] ? read_element(update->memory[i], size) : 0,
                      size);
    combine(step, update, 0, count);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t found = 0;

        while (update->memory[i]) {
            uint64_t old = read_element(update->old + i * size, size);
            uint64_t new = read_element(update->new + i *size, size);

            found = swap_element(update->memory[i], old, new, size);
            changed |= found == old && new != old;
            if (found == old || is_cas)
                break;
            write_element(update->old, i, found, size);
            combine(step, update, i * size, 1);
        }
        write_element(update->old, i, found, size);
    }
    return changed;
}

enum pe_outcome npu_pe_atomic(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    const struct pe_value *pointer = &m->values[step->sources[0]];
    unsigned int last = step->in->opcode == NPU_BC_CAS ? 2 : 1;
    const struct pe_value *mask =
        last + 1 < step->in->sources ? &m->values[pe_source(step, last + 1)] : &pe_everything;
    struct pe_access access = {.what = "an atomic operation",
                               .origins = pointer->origins,
                               .size = m->registers[step->sources[1]].size,
                               .write = true};
    struct pe_range strip = {shape, shape->full, m->frame->progress, 0};
    uint32_t end = NPU_MIN(shape->count, strip.first + PE_PART);
    bool changed = strip.first;

    for (; strip.first < end; strip.first += PE_STRIP) {
        struct pe_targets targets;
        struct update update;

        strip.count = NPU_MIN(end - strip.first, PE_STRIP);
        pe_find_targets(pointer, mask, &strip, &targets);
        for (uint32_t i = 0; i < strip.count; i++) {
            update.memory[i] =
                targets.wanted[i] ? pe_reach(m, &access, targets.addresses[i]) : NULL;
            if (targets.wanted[i] && !update.memory[i])
                return PE_FAULT;
        }
        npu_pe_expand(&m->values[step->sources[last]], access.size, &strip, update.operand);
        if (step->in->opcode == NPU_BC_CAS)
            npu_pe_expand(&m->values[step->sources[1]], access.size, &strip, update.old);
        changed |= apply_all(step, &update, strip.count, access.size);
        if (step->in->results)
            memcpy(pe_target(m, step->result, shape->full) + (size_t)strip.first * access.size,
                   update.old, strip.count * access.size);
    }
    if (pe_has_more(m, end, shape->count))
        return PE_AGAIN;
    if (!changed)
        pe_note_idle(m);
    return step->in->results ? pe_commit(m, step->result, shape->full, 0) : PE_NEXT;
}

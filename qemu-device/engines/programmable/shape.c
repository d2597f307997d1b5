// SPDX-License-Identifier: MIT
/* Operations that move elements within tiles. */
#include <inttypes.h>

#include "programmable/programmable.h"

enum pe_outcome npu_pe_iota(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    unsigned int axis = step->in->immediate;
    uint32_t varying = shape->full & 1U << axis;

    if (!varying)
        return pe_set_uniform(m, step->result, 0);
    if (shape->rank > PE_RANK) {
        NPU_SIMD_PICK(npu_pe_kernels)
            ->ramp(pe_slot(m, step->result), 0, 1, shape->dims[axis], shape->size);
        return pe_commit(m, step->result, varying, 0);
    }
    m->values[step->result] = (struct pe_value){.varying = varying};
    m->values[step->result].strides[axis] = 1;
    return PE_NEXT;
}

/* Copies what a value says of one axis to an axis of another, which starts with none. */
static void move_axis(const struct pe_value *from, unsigned int old, struct pe_value *to,
                      unsigned int new)
{
    if (!(from->varying >> old & 1))
        return;
    to->varying |= 1U << new;
    if (from->form == PE_STRIDED) {
        to->strides[new] = from->strides[old];
    } else if (from->form == PE_BOX) {
        to->low[new] = from->low[old];
        to->high[new] = from->high[old];
    }
}

static struct pe_value without_axes(const struct pe_value *value)
{
    return (struct pe_value){.form = value->form,
                             .borrowed = value->borrowed,
                             .base = value->base,
                             .origins = value->origins};
}

/* A value keeps its form if the two shapes differ only in axes of size 1. */
enum pe_outcome npu_pe_reshape(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *to = &m->registers[step->result];
    const struct pe_register *from = &m->registers[step->sources[0]];
    const struct pe_value *value = &m->values[step->sources[0]];
    struct pe_value result = without_axes(value);
    uint32_t old = from->full, new = to->full;

    for (; old && (to->rank <= PE_RANK || value->form == PE_DENSE) &&
           from->dims[__builtin_ctz(old)] == to->dims[__builtin_ctz(new)];
         old &= old - 1, new &= new - 1)
        move_axis(value, __builtin_ctz(old), &result, __builtin_ctz(new));
    if (old & value->varying) {
        pe_whole(m, step->sources[0]);
        result = *value;
        result.varying = to->full;
    }
    return npu_pe_assign(m, step->result, &result);
}

enum pe_outcome npu_pe_permute(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *to = &m->registers[step->result];
    const struct pe_register *from = &m->registers[step->sources[0]];
    const struct pe_value *value = &m->values[step->sources[0]];
    struct pe_value result = without_axes(value);
    struct pe_walk walk;

    walk.count = 0;
    for (int d = to->rank - 1; d >= 0; d--) {
        unsigned int axis = m->values[pe_source(step, 1 + d)].base;

        move_axis(value, axis, &result, d);
        if (value->varying >> axis & 1)
            npu_pe_walk_add(&walk, to->dims[d], pe_count(from, value->varying & -(2U << axis)));
    }
    if (value->form != PE_DENSE)
        return npu_pe_assign(m, step->result, &result);
    npu_pe_walk_copy(&walk, value->data, to->size, 0, pe_count(to, result.varying),
                     pe_slot(m, step->result));
    return pe_commit(m, step->result, result.varying, result.origins);
}

/* Copies length places along the axis, between two tiles that are split there. */
static void copy_along(uint8_t *to, struct pe_split to_split, const uint8_t *from,
                       struct pe_split from_split, uint32_t length, unsigned int size)
{
    int64_t place = (int64_t)to_split.inner * size;

    npu_plane_copy((struct npu_plane){to, to_split.length * place, size},
                   (struct npu_plane){(uint8_t *)from, from_split.length * place, size},
                   to_split.outer, length * to_split.inner, size);
}

enum pe_outcome npu_pe_slice(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    struct pe_split to = pe_split_at(shape, step->in->immediate);
    struct pe_split from = pe_split_at(&m->registers[step->sources[0]], step->in->immediate);
    int64_t start = pe_integer(m, step->sources[1]);

    if ((uint64_t)start > from.length - to.length)
        return npu_pe_fail(m, "a slice of %u from %" PRId64 " leaves an axis of size %u", to.length,
                           start, from.length);
    copy_along(pe_target(m, step->result, shape->full), to,
               pe_whole(m, step->sources[0]) + start * from.inner * shape->size, from, to.length,
               shape->size);
    return pe_commit(m, step->result, shape->full, m->values[step->sources[0]].origins);
}

enum pe_outcome npu_pe_concat(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    uint64_t origins = pe_join_origins(&m->values[step->sources[0]], &m->values[step->sources[1]]);
    struct pe_split to = pe_split_at(shape, step->in->immediate);
    uint8_t *out = pe_slot(m, step->result);

    for (int i = 0; i < 2; i++) {
        struct pe_split from = pe_split_at(&m->registers[step->sources[i]], step->in->immediate);

        copy_along(out, to, pe_whole(m, step->sources[i]), from, from.length, shape->size);
        out += (size_t)from.length * from.inner * shape->size;
    }
    return pe_commit(m, step->result, shape->full, origins);
}

/* A private copy of some of a register's integers. */
static void read_indices(struct pe_machine *m, unsigned int reg, const struct pe_range *strip,
                         int64_t out_indices[PE_STRIP])
{
    const struct pe_register *from = &m->registers[reg];
    int64_t held[PE_STRIP];

    npu_pe_expand(&m->values[reg], from->size, strip, from->size == 8 ? out_indices : held);
    npu_pe_widen(out_indices, NPU_HW_I64, held, from->type, false, strip->count);
}

enum pe_outcome npu_pe_gather(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *shape = &m->registers[step->result];
    struct pe_split to = pe_split_at(shape, step->in->immediate);
    uint32_t length = m->registers[step->sources[0]].dims[step->in->immediate];
    const uint8_t *table = pe_whole(m, step->sources[0]);
    uint8_t *out = pe_target(m, step->result, shape->full);
    struct pe_range strip = {shape, shape->full, m->frame->progress, 0};
    uint32_t end = NPU_MIN(shape->count, strip.first + PE_PART);

    for (; strip.first < end; strip.first += PE_STRIP) {
        int64_t indices[PE_STRIP];

        strip.count = NPU_MIN(end - strip.first, PE_STRIP);
        read_indices(m, step->sources[1], &strip, indices);
        for (uint32_t i = 0, at = strip.first; i < strip.count; i++, at++) {
            if ((uint64_t)indices[i] >= length)
                return npu_pe_fail(m, "the index %" PRId64 " of a gather leaves an axis of size %u",
                                   indices[i], length);

            size_t line = (size_t)(at / to.inner / to.length) * length + indices[i];

            memmove(out + (size_t)at * shape->size,
                    table + (line * to.inner + at % to.inner) * shape->size, shape->size);
        }
    }
    if (pe_has_more(m, end, shape->count))
        return PE_AGAIN;
    return pe_commit(m, step->result, shape->full, m->values[step->sources[0]].origins);
}

enum pe_outcome npu_pe_histogram(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_register *bins = &m->registers[step->result];
    const struct pe_register *shape = &m->registers[step->sources[0]];
    const struct pe_value *mask =
        step->in->sources > 1 ? &m->values[step->sources[1]] : &pe_everything;
    uint32_t *counts = (uint32_t *)pe_target(m, step->result, bins->full);
    struct pe_range strip = {shape, shape->full, 0, 0};

    memset(counts, 0, bins->count * sizeof(*counts));
    for (; strip.first < shape->count; strip.first += PE_STRIP) {
        int64_t indices[PE_STRIP];
        int32_t wanted[PE_STRIP];

        strip.count = NPU_MIN(shape->count - strip.first, PE_STRIP);
        read_indices(m, step->sources[0], &strip, indices);
        npu_pe_expand(mask, sizeof(*wanted), &strip, wanted);
        for (uint32_t i = 0; i < strip.count; i++) {
            if (wanted[i] && (uint64_t)indices[i] < bins->count)
                counts[indices[i]]++;
        }
    }
    return pe_commit(m, step->result, bins->full, 0);
}

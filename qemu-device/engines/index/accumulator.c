/* SPDX-License-Identifier: MIT */
#include "index/accumulator.h"

static bool is_inside(const struct accumulator *window, int64_t offset)
{
    return accumulator_meets(window, offset, offset);
}

/* Whether a run lies inside the window, and is all held or all not. */
static bool is_uniform(const struct accumulator *window, int64_t offset, size_t count, bool held)
{
    return is_inside(window, offset) && is_inside(window, offset + (int64_t)count - 1) &&
           !memchr(window->held + (offset - window->first), !held, count);
}

static void hold_run(const struct accumulator *window, int64_t offset, size_t count)
{
    uint16_t halves[INDEX_CHUNK];
    int64_t at = offset - window->first;

    npu_span_read(window->table->span, offset * sizeof(*halves), halves, count * sizeof(*halves));
    npu_convert(window->values + at, NPU_HW_F32, halves, window->table->type, count);
    memset(window->held + at, true, count);
}

static void hold_each(const struct accumulator *window, const int64_t *offsets, size_t count)
{
    int64_t places[INDEX_CHUNK];
    uint16_t halves[INDEX_CHUNK];
    float values[INDEX_CHUNK];
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        if (!is_inside(window, offsets[i]) || window->held[offsets[i] - window->first])
            continue;
        places[found] = offsets[i] - window->first;
        halves[found++] = index_get(window->table, offsets[i]);
    }
    if (!found)
        return;
    npu_convert(values, NPU_HW_F32, halves, window->table->type, found);
    for (size_t i = 0; i < found; i++) {
        window->values[places[i]] = values[i];
        window->held[places[i]] = true;
    }
}

void npu_accumulator_combine(const struct accumulator *window, enum npu_index_combine how,
                             const int64_t *offsets, const uint16_t *halves, size_t count,
                             bool adjacent)
{
    float terms[INDEX_CHUNK];

    npu_convert(terms, NPU_HW_F32, halves, window->table->type, count);
    if (adjacent && is_uniform(window, offsets[0], count, false))
        hold_run(window, offsets[0], count);
    if (adjacent && how == NPU_COMBINE_ADD && is_uniform(window, offsets[0], count, true)) {
        float *values = window->values + (offsets[0] - window->first);

        for (size_t i = 0; i < count; i++)
            values[i] += terms[i];
        return;
    }

    hold_each(window, offsets, count);
    for (size_t i = 0; i < count; i++) {
        if (!is_inside(window, offsets[i]))
            continue;

        float *value = &window->values[offsets[i] - window->first];

        *value = how == NPU_COMBINE_ADD ? *value + terms[i] : *value * terms[i];
    }
}

static void store_run(const struct accumulator *window, int64_t offset, size_t count)
{
    uint16_t halves[INDEX_CHUNK];
    int64_t at = offset - window->first;

    npu_convert(halves, window->table->type, window->values + at, NPU_HW_F32, count);
    npu_span_write(window->table->span, offset * sizeof(*halves), halves, count * sizeof(*halves));
    memset(window->held + at, false, count);
}

static void store_each(const struct accumulator *window, const int64_t *offsets, size_t count)
{
    int64_t targets[INDEX_CHUNK];
    uint16_t halves[INDEX_CHUNK];
    float values[INDEX_CHUNK];
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        int64_t at = offsets[i] - window->first;

        if (!is_inside(window, offsets[i]) || !window->held[at])
            continue;
        window->held[at] = false;
        targets[found] = offsets[i];
        values[found++] = window->values[at];
    }
    if (!found)
        return;
    npu_convert(halves, window->table->type, values, NPU_HW_F32, found);
    for (size_t i = 0; i < found; i++)
        index_set(window->table, targets[i], halves[i]);
}

void npu_accumulator_store(const struct accumulator *window, const int64_t *offsets, size_t count,
                           bool adjacent)
{
    if (adjacent && is_uniform(window, offsets[0], count, true))
        store_run(window, offsets[0], count);
    else if (!adjacent || !is_uniform(window, offsets[0], count, false))
        store_each(window, offsets, count);
}

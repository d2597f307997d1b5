/* SPDX-License-Identifier: MIT */
/*
 * Running f32 values for the elements of an f16 or bf16 table, so that a scatter rounds each once.
 *
 * They live in the job's workspace, which has room for one window of the table's span. An element
 * is read from the table when it is first written to, and is then held until it is stored. Elements
 * that nothing is written to are never touched.
 */
#ifndef NPU_INDEX_ACCUMULATOR_H
#define NPU_INDEX_ACCUMULATOR_H

#include "index/index.h"

#define ACCUMULATOR_WINDOW       (8 << 20) /* elements, at most */
#define ACCUMULATOR_ELEMENT_SIZE (sizeof(float) + sizeof(bool))

struct accumulator {
    const struct index_operand *table;
    int64_t first, count; /* the window, in the table's offsets */
    float *values;
    bool *held; /* all false before a window's first write */
};

static inline struct accumulator accumulator_in(void *workspace, const struct index_operand *table,
                                                int64_t first, int64_t count)
{
    return (struct accumulator){table, first, count, workspace,
                                (bool *)((float *)workspace + count)};
}

/* Whether the window has any of the offsets from low to high, inclusive. */
static inline bool accumulator_meets(const struct accumulator *window, int64_t low, int64_t high)
{
    return high >= window->first && low < window->first + window->count;
}

/*
 * Both take up to INDEX_CHUNK offsets, and pass over those outside the window. adjacent promises
 * that each offset is one more than the last.
 */
void npu_accumulator_combine(const struct accumulator *window, enum npu_index_combine how,
                             const int64_t *offsets, const uint16_t *halves, size_t count,
                             bool adjacent);
void npu_accumulator_store(const struct accumulator *window, const int64_t *offsets, size_t count,
                           bool adjacent);

#endif

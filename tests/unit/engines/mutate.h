/* SPDX-License-Identifier: MIT */
/* Damages good packets at random. Whatever comes of it, an engine must stay inside its spans. */
#ifndef NPU_TESTS_ENGINES_MUTATE_H
#define NPU_TESTS_ENGINES_MUTATE_H

#include "fixture.h"

/* Runs a copy of packet with a few fields changed. Returns whether the engine accepted it. */
static inline bool run_mutated(const void *packet)
{
    static const int64_t extremes[] = {
        0, 1, -1, 2, 255, INT32_MAX, 1 << 30, INT32_MIN, 1LL << 44, INT64_MAX, INT64_MIN};
    size_t size = ((const struct npu_packet_header *)packet)->size;
    _Alignas(64) uint8_t copy[NPU_PACKET_MAX_SIZE];

    memcpy(copy, packet, size);
    for (int64_t changes = ref_between(1, 2); changes; changes--) {
        int64_t width = 1 << ref_between(0, 3), value = 0;
        uint8_t *field = copy + ref_between(8 / width, (int64_t)size / width - 1) * width;

        memcpy(&value, field, width);
        if (ref_between(0, 1))
            value = extremes[ref_random() % (sizeof(extremes) / sizeof(extremes[0]))];
        else
            value = (int64_t)((uint64_t)value + ref_between(-3, 3));
        memcpy(field, &value, width);
    }
    fixture_tile_limit = 2;

    enum npu_fault_reason fault = fixture_run(copy).fault;

    fixture_tile_limit = 0;
    return fault == NPU_FAULT_NONE || fault == NPU_FAULT_INDEX;
}

#endif

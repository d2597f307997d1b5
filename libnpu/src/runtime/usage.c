// SPDX-License-Identifier: MIT
/* Keeping things alive for as long as queued work uses them, without waiting for it. */
#include "runtime/stream.h"

npu_status npu_usage_add(struct npu_usage *usage, npu_stream *stream)
{
    for (size_t i = 0; i < usage->count; i++)
        if (usage->points[i].stream == stream)
            return NPU_OK;
    NPU_TRY_GROW(usage->points, usage->capacity, usage->count);
    usage->points[usage->count++] = (struct npu_point){.stream = stream};
    return NPU_OK;
}

void npu_usage_seal(struct npu_usage *usage)
{
    for (size_t i = 0; i < usage->count; i++)
        usage->points[i] = npu_stream_end(usage->points[i].stream);
}

bool npu_usage_is_over(const struct npu_usage *usage)
{
    for (size_t i = 0; i < usage->count; i++)
        if (!npu_point_reached(usage->points[i]))
            return false;
    return true;
}

/* SPDX-License-Identifier: MIT */
/* Copying and filling ranges of bytes. */
#include <emmintrin.h>

#include "common/patch.h"
#include "dma/dma.h"

#define TILE_BYTES (512ULL << 10)

_Static_assert(sizeof(struct npu_packet_dma_copy) == sizeof(struct npu_packet_dma_fill),
               "a fill is read as a copy with a pattern for its source");

static bool add_range(struct npu_job *job, const uint64_t *address, uint64_t size, bool write)
{
    NPU_REJECT_IF(job, *address > NPU_EXTENT_LIMIT - size, address);
    npu_job_add_span(job, *address, size, write);
    return true;
}

bool npu_dma_linear_prepare(struct npu_job *job)
{
    const struct npu_packet_dma_copy *packet = (const void *)job->packet;

    if (!npu_job_expect_size(job, sizeof(*packet)))
        return false;
    NPU_REJECT_IF(job, packet->size > NPU_EXTENT_LIMIT, &packet->size);
    job->tiles = npu_divide_up(packet->size, TILE_BYTES);
    job->cost = packet->size / NPU_DMA_BYTES_PER_NS;
    return add_range(job, &packet->to, packet->size, true) &&
           (packet->header.type == NPU_PACKET_DMA_FILL ||
            add_range(job, &packet->from, packet->size, false));
}

/* The pattern as it is seen from this many bytes in. */
static uint64_t rotate(uint64_t pattern, uint64_t bytes)
{
    return pattern >> (8 * bytes & 63) | pattern << (-8 * bytes & 63);
}

static void fill(uint8_t *to, uint64_t pattern, size_t size, bool streaming)
{
    size_t done = 0;

    if (!streaming && pattern == rotate(pattern, 1)) {
        memset(to, (uint8_t)pattern, size);
        return;
    }
    for (; done < size && (uintptr_t)(to + done) % 16; done++)
        to[done] = (uint8_t)rotate(pattern, done);

    __m128i vector = _mm_set1_epi64x((int64_t)rotate(pattern, done));

    for (; streaming && done + 16 <= size; done += 16)
        _mm_stream_si128((__m128i *)(to + done), vector);
#pragma GCC unroll 4
    for (; done + 16 <= size; done += 16)
        _mm_store_si128((__m128i *)(to + done), vector);
    for (; done < size; done++)
        to[done] = (uint8_t)rotate(pattern, done);
}

void npu_dma_linear_run(struct npu_job *job, uint64_t tile)
{
    const struct npu_packet_dma_copy *packet = (const void *)job->packet;
    uint64_t offset = tile * TILE_BYTES, end = NPU_MIN(offset + TILE_BYTES, packet->size);
    bool streaming =
        packet->size >= NPU_STREAMING_BYTES || packet->header.type == NPU_PACKET_DMA_STREAM;

    while (offset < end) {
        uint64_t size, readable;
        uint8_t *to = npu_span_at(&job->spans[0], offset, &size);

        size = NPU_MIN(size, end - offset);
        if (packet->header.type == NPU_PACKET_DMA_FILL) {
            fill(to, rotate(packet->from, offset), size, streaming);
        } else {
            const uint8_t *from = npu_span_at(&job->spans[1], offset, &readable);

            size = NPU_MIN(size, readable);
            if (streaming)
                npu_copy_streaming(to, from, size);
            else
                memmove(to, from, size);
        }
        offset += size;
    }
    /* Streaming stores are not ordered by the release that ends the tile. */
    if (streaming)
        _mm_sfence();
}

// SPDX-License-Identifier: MIT
/*
 * Runs one packet straight on its engine. Whatever spans it declares are granted, as blocks of
 * exactly their size, so every address is good and every stray access is seen.
 */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#include "common/simd.h"
#include "engine.h"
#include "fuzz.h"
#include "npu_pagetable.h"

/* Beyond these a job is only prepared, or only begun, to keep the fuzzer quick. */
#define MAX_BYTES (2 << 20)
#define MAX_TILES 12
#define MAX_COST  100000

/* The packet's tag means nothing to an engine, so it chooses the circumstances. */
struct circumstances {
    uint8_t simd;
    uint8_t fragmented;
    uint8_t threads;
    uint8_t contents;
};

static void *blocks[1 + 2 * NPU_JOB_MAX_SPANS + MAX_BYTES / NPU_PAGE_SIZE + NPU_JOB_MAX_SPANS];
static size_t block_count;

static uint8_t *grant(size_t lead, size_t size)
{
    void *block;

    if (posix_memalign(&block, NPU_PAGE_SIZE, lead + size))
        abort();
    ASAN_POISON_MEMORY_REGION(block, lead);
    blocks[block_count++] = block;
    return (uint8_t *)block + lead;
}

/* Zeros, small numbers that pass for indices, or noise. */
static __attribute__((no_sanitize("address", "undefined", "coverage"))) void
soil(uint8_t *data, size_t size, uint64_t address, unsigned int contents)
{
    uint64_t state = contents;

    memset(data, 0, size);
    for (size_t i = 0; contents % 4 && i < size && i < 8192; i++) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        if (contents % 4 == 3)
            data[i] = state >> 56;
        else if ((address + i) % 8 == 0)
            data[i] = state >> (contents % 4 == 1 ? 63 : 61);
    }
}

static void grant_span(struct npu_span *span, struct circumstances how)
{
    size_t most = span->size / NPU_PAGE_SIZE + 3;
    struct npu_run *runs = (struct npu_run *)grant(0, most * sizeof(*runs));
    size_t count = 0;

    for (uint64_t offset = 0; offset < span->size;) {
        size_t lead = (span->address + offset) % NPU_PAGE_SIZE;
        size_t size = span->size - offset;

        if (how.fragmented % 2 && size > NPU_PAGE_SIZE - lead)
            size = NPU_PAGE_SIZE - lead;
        runs[count] = (struct npu_run){offset, grant(lead, size)};
        soil(runs[count++].data, size, span->address + offset, how.contents);
        offset += size;
    }
    runs[count] = (struct npu_run){span->size, NULL};
    span->data = count == 1 ? runs[0].data : NULL;
    span->runs = count > 1 ? runs : NULL;
    span->run_count = count > 1 ? count : 0;
}

static bool is_small(const struct npu_job *job)
{
    uint64_t total = 0;

    for (unsigned int i = 0; i < job->span_count; i++) {
        const struct npu_span *span = &job->spans[i];

        if (span->size > MAX_BYTES || (span->size && span->address >> NPU_VA_BITS))
            return false;
        total += span->size;
    }
    return total <= MAX_BYTES && job->cost <= MAX_COST && job->workspace_size <= 4 * MAX_BYTES;
}

static void run_tiles(const struct npu_engine *engine, struct npu_job *job)
{
    static void *scratch;
    unsigned int budget = MAX_TILES;

    if (!scratch)
        scratch = aligned_alloc(NPU_PAGE_SIZE, NPU_TILE_SCRATCH_SIZE);
    do {
        for (uint64_t i = 0; i < job->tiles && !job->fault; i++) {
            if (!budget--)
                return;
            engine->run(job, i % 2 ? job->tiles - 1 - i / 2 : i / 2, scratch);
        }
    } while (!job->fault && engine->advance && engine->advance(job));
}

void fuzz_job(const uint8_t *data, size_t size, int engine)
{
    static struct npu_job job;
    struct circumstances how;

    size &= ~7UL;
    if (size < sizeof(struct npu_packet_header) || size > NPU_PACKET_MAX_SIZE)
        return;

    static _Alignas(64) uint8_t packet[NPU_PACKET_MAX_SIZE];
    struct npu_packet_header *header = (struct npu_packet_header *)packet;

    ASAN_UNPOISON_MEMORY_REGION(packet, sizeof(packet));
    memcpy(packet, data, size);
    ASAN_POISON_MEMORY_REGION(packet + size, sizeof(packet) - size);
    header->size = size;
    if (engine >= 0)
        header->type = NPU_PACKET_ENGINE_TYPE(engine, header->type % 16);

    unsigned int id = NPU_PACKET_ENGINE(header->type);

    if (id >= NPU_ENGINE_COUNT)
        return;
    memcpy(&how, &header->tag, sizeof(how));
    if (!npu_simd_select(how.simd % NPU_SIMD_COUNT))
        npu_simd_select(NPU_SIMD_BASELINE);
    memset(&job, 0, offsetof(struct npu_job, spans));
    job.packet = header;
    job.threads = 1 + how.threads % 8;
    if (npu_engine_of(id)->prepare(&job) != !job.fault || job.span_count > NPU_JOB_MAX_SPANS)
        abort();
    if (job.fault || !is_small(&job))
        return;

    for (unsigned int i = 0; i < job.span_count; i++)
        grant_span(&job.spans[i], how);
    if (job.workspace_size)
        job.workspace = grant(0, job.workspace_size);
    run_tiles(npu_engine_of(id), &job);
    while (block_count)
        free(blocks[--block_count]);
}

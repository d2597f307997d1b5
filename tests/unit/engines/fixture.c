/* SPDX-License-Identifier: MIT */
#include "fixture.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>

#include "npu_packet_operands.h"
#include "npu_pagetable.h"

#define GARBAGE 0xa5

/* Only this much scratch is soiled before each job; all of it would dominate the tests' time. */
#define SOILED_SCRATCH (64 << 10)

struct allocation {
    struct allocation *next;
    uint8_t *base, *data;
    size_t size;
};

/* A span's private copy. Spans with the same range share one, as an in-place operator needs. */
struct mirror {
    struct npu_run *runs;
    uint8_t **blocks;
    size_t count;
};

enum fixture_memory fixture_memory;
unsigned int fixture_threads = 2;
uint64_t fixture_tile_limit;

static struct allocation *allocations;

int fixture_config_count(void)
{
    enum npu_simd_level chosen = npu_simd_level;
    int levels = 0;

    while (levels < NPU_SIMD_COUNT && npu_simd_select(levels))
        levels++;
    npu_simd_level = chosen;
    return 2 * levels;
}

void fixture_configure(int config)
{
    ck_assert(npu_simd_select(config / 2));
    fixture_memory = config % 2;
}

void *fixture_alloc(size_t size)
{
    static uint64_t state;
    struct allocation *allocation = malloc(sizeof(*allocation));
    size_t offset = ref_mix(++state) % NPU_PAGE_SIZE & ~7ULL;
    void *base;

    if (!allocation || posix_memalign(&base, NPU_PAGE_SIZE, offset + size + 1))
        abort();
    *allocation = (struct allocation){allocations, base, (uint8_t *)base + offset, size};
    allocations = allocation;
    return memset(allocation->data, 0, size);
}

void fixture_free_all(void)
{
    while (allocations) {
        struct allocation *next = allocations->next;

        free(allocations->base);
        free(allocations);
        allocations = next;
    }
}

static struct fixture_array make_array(struct ref_layout layout, unsigned int type)
{
    size_t size = npu_hw_type_size(type);
    uint8_t *buffer = fixture_alloc(layout.length * size);

    return (struct fixture_array){layout, type, buffer,
                                  fixture_address(buffer + layout.origin * size)};
}

struct fixture_array fixture_array(struct ref_layout layout, unsigned int type, double low,
                                   double high)
{
    struct fixture_array array = make_array(layout, type);

    /* Negative numbers would wrap to more than a half type, or a double's fraction, holds. */
    if (type >= NPU_HW_U16 && type <= NPU_HW_U64 && low < 0)
        low = 0;
    for (int64_t i = 0; i < layout.length; i++)
        ref_store(array.buffer, type, i,
                  type == NPU_HW_BOOL ? (double)ref_between(0, 1) : ref_uniform(low, high));
    return array;
}

struct fixture_array fixture_clone(const struct fixture_array *array)
{
    struct fixture_array clone = make_array(array->layout, array->type);

    memcpy(clone.buffer, array->buffer, array->layout.length * npu_hw_type_size(array->type));
    return clone;
}

void fixture_expect_close(const struct fixture_array *actual, const struct fixture_array *expected,
                          double tolerance, const char *what)
{
    for (int64_t i = 0; i < actual->layout.length; i++) {
        double got = ref_load(actual->buffer, actual->type, i);
        double wanted = ref_load(expected->buffer, expected->type, i);

        if (!ref_close(got, wanted, tolerance))
            ck_abort_msg("%s: slot %lld of type %u is %.17g, not %.17g", what, (long long)i,
                         actual->type, got, wanted);
    }
}

static uint8_t *find_memory(const struct npu_span *span)
{
    for (const struct allocation *at = allocations; at; at = at->next) {
        uint64_t offset = span->address - (uintptr_t)at->data;

        if (offset <= at->size && span->size <= at->size - offset)
            return at->data + offset;
    }
    return NULL;
}

static void make_mirror(struct mirror *mirror, const struct npu_span *span)
{
    size_t most = span->size / NPU_PAGE_SIZE + 3;
    const uint8_t *memory = find_memory(span);

    mirror->runs = calloc(most, sizeof(*mirror->runs));
    mirror->blocks = calloc(most, sizeof(*mirror->blocks));
    for (uint64_t offset = 0; offset < span->size; mirror->count++) {
        size_t lead = (span->address + offset) % NPU_PAGE_SIZE, size = span->size - offset;
        void *block;

        if (fixture_memory == FIXTURE_FRAGMENTED && size > NPU_PAGE_SIZE - lead)
            size = NPU_PAGE_SIZE - lead;
        if (posix_memalign(&block, NPU_PAGE_SIZE, lead + size))
            abort();
        mirror->blocks[mirror->count] = block;
        mirror->runs[mirror->count] = (struct npu_run){offset, (uint8_t *)block + lead};
        memcpy((uint8_t *)block + lead, memory + offset, size);
        ASAN_POISON_MEMORY_REGION(block, lead);
        offset += size;
    }
    mirror->runs[mirror->count].offset = span->size;
}

static void map_spans(struct npu_job *job, struct mirror *mirrors)
{
    for (unsigned int i = 0; i < job->span_count; i++) {
        struct npu_span *span = &job->spans[i];
        unsigned int first = 0;

        if (!span->size)
            continue;
        while (job->spans[first].address != span->address || job->spans[first].size != span->size)
            first++;
        if (first == i)
            make_mirror(&mirrors[i], span);
        if (mirrors[first].count == 1) {
            span->data = mirrors[first].runs[0].data;
        } else {
            span->runs = mirrors[first].runs;
            span->run_count = mirrors[first].count;
        }
    }
}

/* Copies back only what changed, since spans may interleave. */
static void unmap_spans(const struct npu_job *job, struct mirror *mirrors)
{
    uint8_t *before[NPU_JOB_MAX_SPANS] = {0};

    for (unsigned int i = 0; i < job->span_count; i++) {
        const struct npu_span *span = &job->spans[i];

        if (span->write && span->size)
            before[i] = memcpy(malloc(span->size), find_memory(span), span->size);
    }
    for (unsigned int i = 0; i < job->span_count; i++) {
        const struct npu_span *span = &job->spans[i];
        uint8_t *memory = find_memory(span), *after;

        if (!before[i])
            continue;
        after = malloc(span->size);
        npu_span_read(span, 0, after, span->size);
        if (!memcmp(memory, before[i], span->size)) {
            memcpy(memory, after, span->size);
        } else {
            for (size_t at = 0; at < span->size; at++)
                memory[at] = after[at] != before[i][at] ? after[at] : memory[at];
        }
        free(after);
        free(before[i]);
    }
    for (unsigned int i = 0; i < job->span_count; i++) {
        for (size_t run = 0; run < mirrors[i].count; run++)
            free(mirrors[i].blocks[run]);
        free(mirrors[i].blocks);
        free(mirrors[i].runs);
    }
}

static void run_phases(const struct npu_engine *engine, struct npu_job *job,
                       struct fixture_result *result)
{
    static void *scratch;

    if (!scratch)
        scratch = memset(aligned_alloc(NPU_PAGE_SIZE, NPU_TILE_SCRATCH_SIZE), GARBAGE,
                         NPU_TILE_SCRATCH_SIZE);
    memset(scratch, GARBAGE, SOILED_SCRATCH);
    do {
        result->phases++;
        /* From both ends towards the middle. */
        for (uint64_t i = 0; i < job->tiles; i++) {
            if (job->fault || (fixture_tile_limit && result->tiles >= fixture_tile_limit))
                return;
            engine->run(job, i % 2 ? i / 2 : job->tiles - 1 - i / 2, scratch);
            result->tiles++;
        }
    } while (!job->fault && engine->advance && engine->advance(job));
}

static const struct npu_engine *engine_for(const struct npu_packet_header *header)
{
    unsigned int id = NPU_PACKET_ENGINE(header->type);

    if (id >= NPU_ENGINE_COUNT)
        ck_abort_msg("no engine runs packets of type %#x", header->type);
    return npu_engine_of(id);
}

/* With NPU_TEST_SEEDS set to a folder, leaves a bounded sample of packets there for the fuzzers. */
static void keep_seed(const struct npu_packet_header *header)
{
    const char *folder = getenv("NPU_TEST_SEEDS");
    uint64_t hash = 0;
    char path[4096];

    if (!folder)
        return;
    for (size_t i = 0; i < header->size; i++)
        hash = ref_mix(hash + ((const uint8_t *)header)[i]);
    snprintf(path, sizeof(path), "%s/%02x-%u", folder, header->type, (unsigned int)(hash % 200));

    FILE *file = fopen(path, "wb");

    if (!file || fwrite(header, header->size, 1, file) != 1 || fclose(file))
        ck_abort_msg("cannot write %s", path);
}

static bool is_span_of(const struct npu_span *span, const struct npu_operand *operand)
{
    uint64_t element = npu_hw_type_size(operand->type), start = *operand->address, size = element;
    bool empty = false;

    for (unsigned int d = 0; d < operand->ndim; d++) {
        uint64_t reach = (operand->shape[d] - 1) * (uint64_t)operand->strides[d] * element;

        empty |= !operand->shape[d];
        start += operand->strides[d] < 0 ? reach : 0;
        size += operand->strides[d] < 0 ? -reach : reach;
    }
    return span->write == !!(operand->access & NPU_OPERAND_WRITTEN) &&
           span->address == (empty ? *operand->address : start) && span->size == (empty ? 0 : size);
}

/* An engine reaches memory only through its spans, so each must be one described operand. */
static void check_description(const struct npu_job *job)
{
    struct npu_operands operands;

    if (!npu_packet_operands(job->packet, &operands) || operands.count != job->span_count)
        ck_abort_msg("npu_packet_operands.h has %u operands for type %#x, and the engine has %u",
                     operands.count, job->packet->type, job->span_count);
    for (unsigned int i = 0; i < job->span_count; i++) {
        unsigned int found = 0;

        while (found < operands.count && !is_span_of(&job->spans[i], &operands.list[found]))
            found++;
        if (found == operands.count)
            ck_abort_msg("npu_packet_operands.h does not describe span %u of type %#x", i,
                         job->packet->type);
        operands.list[found] = operands.list[--operands.count];
    }
}

struct fixture_result fixture_run(const void *packet)
{
    const struct npu_packet_header *header = packet;
    const struct npu_engine *engine = engine_for(header);
    struct npu_job *job = aligned_alloc(64, sizeof(*job));
    struct mirror mirrors[NPU_JOB_MAX_SPANS] = {0};
    struct fixture_result result = {0};
    void *copy, *workspace = NULL;

    if (!job || posix_memalign(&copy, 64, header->size))
        abort();
    memset(job, 0, offsetof(struct npu_job, state));
    memset(job->state, GARBAGE, sizeof(job->state));
    job->packet = memcpy(copy, packet, header->size);
    job->threads = fixture_threads;

    if (engine->prepare(job) != !job->fault || job->workspace_size > NPU_JOB_MAX_WORKSPACE)
        ck_abort_msg("prepare() broke its contract");
    if (!job->fault)
        check_description(job);
    for (unsigned int i = 0; i < job->span_count && !job->fault; i++) {
        if (job->spans[i].size && !find_memory(&job->spans[i]))
            npu_job_fault(job, NPU_FAULT_UNMAPPED, job->spans[i].address);
    }
    if (!job->fault) {
        if (job->workspace_size && posix_memalign(&workspace, 64, job->workspace_size))
            abort();
        if (workspace)
            job->workspace = memset(workspace, GARBAGE, job->workspace_size);
        map_spans(job, mirrors);
        run_phases(engine, job, &result);
        unmap_spans(job, mirrors);
        keep_seed(header);
    }

    result.fault = job->fault;
    result.fault_address = job->fault_address;
    result.fp_flags = job->fp_flags;
    free(workspace);
    free(copy);
    free(job);
    return result;
}

unsigned int fixture_run_ok(const void *packet)
{
    struct fixture_result result = fixture_run(packet);

    if (result.fault)
        ck_abort_msg("fault %d at %#llx", result.fault, (unsigned long long)result.fault_address);
    return result.fp_flags;
}

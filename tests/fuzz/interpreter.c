// SPDX-License-Identifier: MIT
/*
 * A module on the programmable engine, which gets an image just as the fuzzer made it.
 *
 * Each runs twice, with different leftovers in the workspace, and must leave the same memory: else
 * it has seen another context's data. One that came from text is also preempted at other places the
 * second time, and its memory is fragmented.
 */
#include <stdlib.h>
#include <time.h>

#include <npu/module.h>

#include "common/simd.h"
#include "engine.h"
#include "fuzz.h"
#include "npu_bytecode.h"
#include "npu_pagetable.h"

#define BUFFER_SIZE    (2 * NPU_PAGE_SIZE)
#define MAX_PHASES     40 /* fewer than it takes for a stalled launch to start more instances */
#define MAX_TILE_BYTES (1 << 19)
#define SOILED_SCRATCH (1 << 14)

/* The clock leaps at each look while a tile runs. */
static uint64_t fake_ns, leap_ns;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!leap_ns)
        return __real_clock_gettime(clock, now);
    fake_ns += leap_ns;
    *now = (struct timespec){(time_t)(fake_ns / 1000000000), (long)(fake_ns % 1000000000)};
    return 0;
}

static struct npu_job job;
static struct npu_run runs[NPU_JOB_MAX_SPANS][3];

static __attribute__((no_sanitize("address", "undefined", "coverage"))) uint64_t digest_spans(void)
{
    uint64_t digest = job.fault;

    for (unsigned int i = 0; i < job.span_count; i++)
        for (const struct npu_run *run = runs[i]; run->data; run++)
            for (uint64_t at = 0; at + 8 <= run[1].offset - run->offset; at += 8)
                digest = digest * 1000003 + *(const uint64_t *)(run->data + at);
    return digest;
}

/* Small numbers, which pass for indices. */
static void grant(unsigned int index, bool fragmented)
{
    struct npu_span *span = &job.spans[index];
    size_t count = !span->size ? 0 : fragmented && span->size == BUFFER_SIZE ? 2 : 1;

    for (size_t i = 0; i < count; i++) {
        size_t size = span->size / count;
        void *data;

        if (posix_memalign(&data, NPU_PAGE_SIZE, size))
            abort();
        runs[index][i] = (struct npu_run){i * size, memset(data, 0, size)};
        for (size_t at = 0; !i && span->size == BUFFER_SIZE && at < 512; at += 4)
            runs[index][i].data[at] = at / 4 % 5;
    }
    runs[index][count] = (struct npu_run){span->size, NULL};
    span->data = count == 1 ? runs[index][0].data : NULL;
    span->runs = runs[index];
    span->run_count = count;
}

/* Loaded pointers can reach the first page of the first span, at any address below it too. */
static bool look_up(struct npu_job *self, uint64_t address, bool write, struct npu_span *out_page)
{
    if (address >= 2 * BUFFER_SIZE || self->spans[0].size != BUFFER_SIZE)
        return false;
    *out_page =
        (struct npu_span){address & -NPU_PAGE_SIZE, NPU_PAGE_SIZE, write, .data = runs[0][0].data};
    return true;
}

static const struct npu_packet_header *make_packet(const struct npu_bc_image *image, size_t size)
{
    static _Alignas(64) uint8_t bytes[2 * NPU_PACKET_MAX_SIZE];
    struct npu_packet_module *packet = (void *)bytes;
    struct npu_module_buffer *buffers = (void *)(packet + 1);
    const struct npu_bc_header *header = &image->header;
    bool looks_for_races = size / 4 % 4 == 0;

    *packet = (struct npu_packet_module){
        .header.type = NPU_PACKET_MODULE,
        .shadow_count = looks_for_races ? 1000 : 0,
        .shadow_shift = size % 4,
        .log_size = 2000,
        .image_size = size,
        .register_count = header->register_count,
        .instruction_count = header->instruction_count,
        .tile_bytes = header->tile_bytes,
        .grid = {1 + size % 3, 1, 1},
    };
    for (uint32_t i = 0; i < header->parameter_count && i < header->register_count && i < 8; i++) {
        if (image->registers[i].type != NPU_BC_PTR)
            packet->scalar_count++;
        else
            buffers[packet->buffer_count++] =
                (struct npu_module_buffer){(i + 1) * BUFFER_SIZE + 64, 64, BUFFER_SIZE - 64, 16,
                                           NPU_MODULE_READS | NPU_MODULE_WRITES};
    }
    for (unsigned int i = 0; i < packet->scalar_count; i++)
        ((uint64_t *)(buffers + packet->buffer_count))[i] = 5 + i;
    packet->header.size = npu_module_packet_size(packet->buffer_count, packet->scalar_count);
    return &packet->header;
}

/* Returns whether the launch came to an end. */
static bool run_phases(uint64_t leap, uint8_t leftovers)
{
    static void *scratch;
    bool more = true;

    if (!scratch)
        scratch = aligned_alloc(NPU_PAGE_SIZE, NPU_TILE_SCRATCH_SIZE);
    memset(scratch, leftovers, SOILED_SCRATCH);
    job.workspace = memset(aligned_alloc(64, job.workspace_size), leftovers, job.workspace_size);
    leap_ns = leap;
    for (int phase = 0; more && phase < MAX_PHASES; phase++) {
        for (uint64_t tile = 0; tile < job.tiles; tile++)
            npu_programmable_engine.run(&job, tile, scratch);
        more = !job.fault && npu_programmable_engine.advance(&job);
    }
    leap_ns = 0;
    free(job.workspace);
    return !more;
}

/* A digest of the memory that the launch leaves, or 0 if it does not end. */
static uint64_t launch(const void *data, size_t size, uint8_t leftovers, bool is_disturbed)
{
    struct npu_bc_image image;

    if (!npu_bc_open(data, size, &image) || image.header.tile_bytes > MAX_TILE_BYTES)
        return 0;
    memset(&job, 0, offsetof(struct npu_job, spans));
    job.packet = make_packet(&image, size);
    job.threads = 1;
    job.look_up = look_up;
    if (!npu_programmable_engine.prepare(&job))
        return 0;
    for (unsigned int i = 0; i < job.span_count; i++)
        grant(i, is_disturbed);
    npu_span_write(&job.spans[job.span_count - NPU_MODULE_SPANS], 0, data, size);

    uint64_t digest = run_phases(is_disturbed ? 400000 : 150000, leftovers) ? digest_spans() : 0;

    for (unsigned int i = 0; i < job.span_count; i++)
        for (const struct npu_run *run = runs[i]; run->data; run++)
            free(run->data);
    return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool is_text = !fuzz_is_image(data, size);
    void *image;

    if (!is_text)
        image = memcpy(malloc(size), data, size);
    else if (npu_module_assemble((const char *)data, size, &image, &size) != NPU_OK)
        return 0;
    if (!npu_simd_select(size / 2 % NPU_SIMD_COUNT))
        npu_simd_select(NPU_SIMD_BASELINE);

    uint64_t first = launch(image, size, 0, false);
    uint64_t second = first ? launch(image, size, 0xa5, is_text) : 0;

    if (second && second != first)
        abort();
    free(image);
    return 0;
}

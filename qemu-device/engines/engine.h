/* SPDX-License-Identifier: MIT */
/*
 * What the model asks of an engine.
 *
 * A job is one packet being run. prepare() validates the packet, which is a private copy, declares
 * the address ranges that the job touches, and divides the work into tiles. The model translates
 * the ranges, then runs the tiles: on any threads, in any order, with pauses between them. A job
 * with several phases has a barrier after each, where advance() sets up the next.
 *
 * A tile should take 20 to 500 microseconds, and never more than a few milliseconds, whatever the
 * packet says: preemption, unbinding and reset all wait for it. Results must depend on the packet
 * alone, never on the number of threads or on how memory is fragmented. Work that may have no end
 * keeps its place in the workspace, and goes on in the next phase.
 *
 * The guest can change operands while a job runs. Read an index once, then check it, then use it.
 */
#ifndef NPU_ENGINE_H
#define NPU_ENGINE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "npu_packet.h"

#define NPU_JOB_MAX_SPANS     68
#define NPU_JOB_STATE_SIZE    (12 << 10)
#define NPU_JOB_MAX_WORKSPACE (64 << 20)
#define NPU_TILE_SCRATCH_SIZE (4 << 20)

/* A piece of a span that is contiguous in the host. It ends where the next one starts. */
struct npu_run {
    uint64_t offset;
    uint8_t *data;
};

/*
 * An operand's extent. Its pointers are not set in prepare(), and can change between tiles: keep
 * offsets, never pointers. Addresses and pointers agree modulo the page size.
 */
struct npu_span {
    uint64_t address;
    uint64_t size;
    bool write;
    uint8_t *data;              /* all of it; NULL if it is fragmented, or empty */
    const struct npu_run *runs; /* if fragmented: run_count runs, then one with offset == size */
    size_t run_count;
};

struct npu_job {
    /* Set by the model. */
    const struct npu_packet_header *packet; /* header.size bytes, 64-byte aligned */
    unsigned int threads;                   /* a hint for dividing the work */
    void *workspace; /* from the first tile on: workspace_size bytes, 64-byte aligned, not zeroed */
    /*
     * For a tile that learns an address only as it runs: gives the page round it as a span, which
     * lasts until the tile ends. False if it cannot be accessed so. May be NULL.
     */
    bool (*look_up)(struct npu_job *job, uint64_t address, bool write, struct npu_span *out_page);

    /* Set by the engine; all 0 on entry to prepare(). */
    uint64_t tiles;        /* in the current phase */
    uint64_t cost;         /* rough ns on one core, all phases; a cheap job runs inline */
    bool unshared;         /* other threads would gain little: inline up to a long tile's cost */
    size_t workspace_size; /* shared by the tiles; at most NPU_JOB_MAX_WORKSPACE */
    unsigned int span_count;
    atomic_uint fp_flags; /* see npu_job_raise() */
    atomic_uint fault;    /* see npu_job_fault() */
    uint64_t fault_address;

    struct npu_span spans[NPU_JOB_MAX_SPANS];
    _Alignas(64) uint8_t state[NPU_JOB_STATE_SIZE]; /* the engine's own; not zeroed */
};

struct npu_engine {
    /* Returns false after npu_job_fault(). Owns nothing afterwards: a job can vanish at any time.
     */
    bool (*prepare)(struct npu_job *job);
    /* scratch is NPU_TILE_SCRATCH_SIZE bytes, page-aligned, and this thread's until it returns. */
    void (*run)(struct npu_job *job, uint64_t tile, void *scratch);
    /* Optional. Runs alone after a phase's last tile; sets job->tiles and returns true for more. */
    bool (*advance)(struct npu_job *job);
};

extern const struct npu_engine npu_dma_engine;
extern const struct npu_engine npu_cube_engine;
extern const struct npu_engine npu_vector_engine;
extern const struct npu_engine npu_index_engine;
extern const struct npu_engine npu_random_engine;
extern const struct npu_engine npu_programmable_engine;

/* NULL if there is no such engine. */
static inline const struct npu_engine *npu_engine_of(unsigned int id)
{
    static const struct npu_engine *const engines[NPU_ENGINE_COUNT] = {
        [NPU_ENGINE_DMA] = &npu_dma_engine,
        [NPU_ENGINE_CUBE] = &npu_cube_engine,
        [NPU_ENGINE_VECTOR] = &npu_vector_engine,
        [NPU_ENGINE_INDEX] = &npu_index_engine,
        [NPU_ENGINE_RANDOM] = &npu_random_engine,
        [NPU_ENGINE_PROGRAMMABLE] = &npu_programmable_engine,
    };

    return id < NPU_ENGINE_COUNT ? engines[id] : NULL;
}

/* Fails the job, unless it has failed already; no further tile starts. Returns false. */
static inline bool npu_job_fault(struct npu_job *job, enum npu_fault_reason reason,
                                 uint64_t address)
{
    unsigned int none = NPU_FAULT_NONE;

    if (atomic_compare_exchange_strong(&job->fault, &none, reason))
        job->fault_address = address;
    return false;
}

/* Fails the job for a field of its packet. Returns false. */
static inline bool npu_job_reject(struct npu_job *job, const void *field)
{
    return npu_job_fault(job, NPU_FAULT_BAD_PACKET,
                         (const uint8_t *)field - (const uint8_t *)job->packet);
}

/* If the condition holds, rejects the field, and returns false from the caller. */
#define NPU_REJECT_IF(job, condition, field)                                                       \
    do {                                                                                           \
        if (condition)                                                                             \
            return npu_job_reject(job, field);                                                     \
    } while (0)

/* Records NPU_FP_* flags. */
static inline void npu_job_raise(struct npu_job *job, unsigned int flags)
{
    if (flags)
        atomic_fetch_or_explicit(&job->fp_flags, flags, memory_order_relaxed);
}

/* Declares a range and returns its index. The caller keeps within NPU_JOB_MAX_SPANS. */
static inline unsigned int npu_job_add_span(struct npu_job *job, uint64_t address, uint64_t size,
                                            bool write)
{
    job->spans[job->span_count] =
        (struct npu_span){.address = address, .size = size, .write = write};
    return job->span_count++;
}

/* The byte at offset, which lies inside the span. *size becomes what is contiguous from there. */
static inline uint8_t *npu_span_at(const struct npu_span *span, uint64_t offset, uint64_t *size)
{
    if (span->data) {
        *size = span->size - offset;
        return span->data + offset;
    }

    const struct npu_run *run = span->runs;

    for (size_t count = span->run_count; count > 1;) {
        size_t half = count / 2;

        run += run[half].offset <= offset ? half : 0;
        count -= half;
    }
    *size = run[1].offset - offset;
    return run->data + (offset - run->offset);
}

static inline void npu_span_read(const struct npu_span *span, uint64_t offset, void *to,
                                 size_t size)
{
    for (size_t done = 0; done < size;) {
        uint64_t piece;
        const uint8_t *from = npu_span_at(span, offset + done, &piece);

        piece = piece < size - done ? piece : size - done;
        memmove((uint8_t *)to + done, from, piece);
        done += piece;
    }
}

static inline void npu_span_write(const struct npu_span *span, uint64_t offset, const void *from,
                                  size_t size)
{
    for (size_t done = 0; done < size;) {
        uint64_t piece;
        uint8_t *to = npu_span_at(span, offset + done, &piece);

        piece = piece < size - done ? piece : size - done;
        memmove(to, (const uint8_t *)from + done, piece);
        done += piece;
    }
}

#endif

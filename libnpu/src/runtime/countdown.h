/* SPDX-License-Identifier: MIT */
/*
 * Faults that wait for a step of the program: a launch, an allocation or a collective.
 *
 * The device counts packets in the order in which it happens to run them. These count in the order
 * of the program's calls, so the same number names the same place in every run.
 */
#ifndef NPU_RUNTIME_COUNTDOWN_H
#define NPU_RUNTIME_COUNTDOWN_H

#include "runtime/tally.h"

struct npu_countdown {
    npu_injection injection;
    enum npu_step step;
    uint64_t steps; /* that pass unharmed first */
    uint64_t key;   /* for npu_tally_claim_fault() */
};

/* One bit of a launch's result. */
struct npu_flip {
    uint64_t address;
    uint8_t mask;
};

/* countdown.c */

/* How many are waiting. While it is 0, nobody needs to report a step. */
extern _Atomic size_t npu_countdowns;

npu_status npu_countdown_start(const struct npu_device *device, struct npu_countdown countdown);
void npu_countdown_clear(const struct npu_device *device);

/* Call these before each step, with no stream locked. The first two may kill the process. */
npu_status npu_countdown_launch(struct npu_device *device, const char *name);
npu_status npu_countdown_collective(struct npu_device *device, const char *name);
/* True if the allocation is to fail. */
bool npu_countdown_allocation(const struct npu_device *device, size_t size);

/* For the open launch, of size bytes: true if a bit is to be flipped after it. */
bool npu_countdown_result(const npu_stream *stream, size_t size, struct npu_flip *out_flip);

/* Counts an allocation for npu-run too. */
static inline bool npu_allocation_is_to_fail(const struct npu_device *device, size_t size)
{
    if (npu_unlikely(npu_tally))
        npu_tally_steps(device, NPU_STEP_ALLOCATION, 1);
    return npu_unlikely(npu_countdowns) && npu_countdown_allocation(device, size);
}

#define NPU_INJECTED_ADVICE "; this is an injected fault"

/* bit_flip.c */

#define NPU_FLIP_TEXT_SIZE 80

/*
 * Finds bit number of the packets' result, counting from the highest of its first element, and
 * says in words where it lies. False if the packets have no result that is certain to be written.
 */
bool npu_flip_aim(const uint8_t *packets, size_t size, uint64_t number, struct npu_flip *out_flip,
                  char out_text[NPU_FLIP_TEXT_SIZE]);
/* The stream is not locked. */
npu_status npu_flip_queue(npu_stream *stream, struct npu_flip flip);

/* inject.c */

const char *npu_inject_name(npu_inject_kind kind);
/* Arms one of the faults that the device makes. */
npu_status npu_inject_into_device(struct npu_device *device, npu_injection injection);

#endif

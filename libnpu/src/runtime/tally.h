/* SPDX-License-Identifier: MIT */
/*
 * What a process tells npu-run. It counts in a mapped file of its own in NPU_RUN_DIR, so the
 * numbers are there however it ends. tools/run/npu_run/tally.py reads the files.
 */
#ifndef NPU_RUNTIME_TALLY_H
#define NPU_RUNTIME_TALLY_H

#include "runtime/stream.h"

#define NPU_TALLY_VERSION 2
#define NPU_TALLY_NAMES   503

/* What a fault campaign can aim at. */
enum npu_step {
    NPU_STEP_LAUNCH,
    NPU_STEP_ALLOCATION,
    NPU_STEP_COLLECTIVE,
    NPU_STEP_KINDS,
};

struct npu_tally {
    uint64_t version;
    uint64_t unnamed_fallbacks;       /* those for which the table had no room */
    _Atomic uint64_t device_failures; /* of the kinds that can be injected */
    uint64_t reserved[13];
    struct npu_tally_device {
        _Atomic uint64_t steps[NPU_STEP_KINDS];
        uint64_t steps_without_rank[NPU_STEP_KINDS]; /* those before its first collective */
        uint64_t rank;                               /* in that collective */
        uint64_t ordinal;
    } devices[NPU_MAX_DEVICES]; /* by index, not by ordinal */
    struct npu_tally_fallback {
        uint64_t count;
        char name[120];
    } fallbacks[NPU_TALLY_NAMES];
};

/* NULL outside npu-run, and until npu_tally_start(). */
extern struct npu_tally *_Atomic npu_tally;

/* May be repeated. A failure is logged, and costs only the counts. */
void npu_tally_start(void);

/* npu_tally_start(), for a device that has just been opened. */
void npu_tally_add_device(int ordinal);

/* These two only while npu_tally is set. */
static inline void npu_tally_steps(const struct npu_device *device, enum npu_step step,
                                   size_t count)
{
    npu_tally->devices[npu_settings.indices[device->ordinal]].steps[step] += count;
}

void npu_tally_collective(const struct npu_device *device, int rank);

/*
 * Tells the job that a fault of NPU_INJECT strikes, in the file "fault-KEY". False if one of its
 * processes has done so before. Always true outside npu-run, and for a key of 0.
 */
bool npu_tally_claim_fault(uint64_t key, const char *text);
/* It could not be armed after all. */
void npu_tally_withdraw_fault(uint64_t key);

/*
 * Whether the file is the run's trace, which the link "trace" in NPU_RUN_DIR names, and another
 * process has already asked this.
 */
bool npu_tally_trace_is_taken(const char *file);

#endif

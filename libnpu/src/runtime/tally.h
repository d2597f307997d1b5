/* SPDX-License-Identifier: MIT */
/*
 * What a process tells npu-run. It counts in a mapped file of its own in NPU_RUN_DIR, so the
 * numbers are there however it ends. tools/run/npu_run/tally.py reads the files.
 */
#ifndef NPU_RUNTIME_TALLY_H
#define NPU_RUNTIME_TALLY_H

#include "runtime/stream.h"

#define NPU_TALLY_VERSION 1
#define NPU_TALLY_NAMES   510

struct npu_tally {
    uint64_t version;
    uint64_t unnamed_fallbacks; /* those for which the table had no room */
    uint64_t reserved[14];
    _Atomic uint64_t launches[NPU_MAX_DEVICES]; /* by a device's index, not its ordinal */
    struct npu_tally_fallback {
        uint64_t count;
        char name[120];
    } fallbacks[NPU_TALLY_NAMES];
};

/* NULL outside npu-run, and until npu_tally_start(). */
extern struct npu_tally *_Atomic npu_tally;

/* May be repeated. A failure is logged, and costs only the counts. */
void npu_tally_start(void);

/* Only while npu_tally is set. */
static inline void npu_tally_launches(const npu_stream *stream, size_t count)
{
    npu_tally->launches[npu_settings.indices[stream->device->ordinal]] += count;
}

/*
 * Whether the file is the run's trace, which the link "trace" in NPU_RUN_DIR names, and another
 * process has already asked this.
 */
bool npu_tally_trace_is_taken(const char *file);

#endif

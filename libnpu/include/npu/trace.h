/* SPDX-License-Identifier: MIT */
/* Tracing: API calls, execution on the device, named ranges and pool activity. */
#ifndef NPU_TRACE_H
#define NPU_TRACE_H

#include <npu/base.h>

typedef enum npu_trace_kind {
    NPU_TRACE_API = 1 << 0,     /* a runtime call or an operator's launch, on the host */
    NPU_TRACE_DEVICE = 1 << 1,  /* a launch's execution, timed by the device */
    NPU_TRACE_RANGE = 1 << 2,   /* a named range; a mark has end_ns == start_ns */
    NPU_TRACE_MEMORY = 1 << 3,  /* an allocation or a free in a pool */
    NPU_TRACE_COUNTERS = 1 << 4 /* no record of its own: fills in the TLB counters */
} npu_trace_kind;

typedef struct npu_trace_record {
    size_t struct_size;
    npu_trace_kind kind;
    int device;        /* or -1 */
    const char *name;  /* lasts for the call, as do label and engine */
    const char *label; /* from npu_trace_set_label(), or NULL */
    uint64_t start_ns; /* CLOCK_MONOTONIC; the device's times are converted */
    uint64_t end_ns;
    uint64_t correlation; /* the same in a launch's API and DEVICE records; otherwise 0 */
    uint64_t external_id; /* from npu_trace_set_external_id() */
    uint64_t stream_id;   /* or 0 */
    int32_t thread;       /* the id of the calling thread */

    /* NPU_TRACE_DEVICE */
    /* The main one: "dma", "cube", "vector", "index", "random", "programmable" or "firmware". */
    const char *engine;
    uint64_t bytes; /* read and written */
    uint64_t flops;
    uint64_t tlb_hits; /* of this process on the device, while the launch ran */
    uint64_t tlb_misses;

    /* NPU_TRACE_MEMORY */
    const void *address;
    int64_t size;             /* negative for a free */
    uint64_t allocated_bytes; /* the device's totals afterwards */
    uint64_t reserved_bytes;

    /* NPU_TRACE_RANGE */
    uint64_t range_id; /* from npu_trace_range_start(); 0 for a nested range or a mark */
} npu_trace_record;

/*
 * Called on any thread, one record at a time. It must not call into libnpu. DEVICE records come
 * late and in batches; the rest come on the calling thread as they end.
 */
typedef void (*npu_trace_fn)(const npu_trace_record *record, void *user);

typedef struct npu_subscriber npu_subscriber;

/*
 * kinds is a set of npu_trace_kind. The caller ends the subscription, and user must stay valid
 * until then. Opens no device, and does not block. A ninth subscriber gives NPU_ERROR_LIMIT.
 */
NPU_API npu_status npu_trace_subscribe(unsigned int kinds, npu_trace_fn function, void *user,
                                       npu_subscriber **out_subscriber);

/*
 * Flushes, and frees the subscriber. Blocks while its function runs, which is not called once this
 * has returned.
 */
NPU_API npu_status npu_trace_unsubscribe(npu_subscriber *subscriber);

/*
 * Delivers the DEVICE records of all finished work. It does not wait for the device, so synchronize
 * first to get every record.
 */
NPU_API npu_status npu_trace_flush(void);

/*
 * Completes NPU_TRACE's file, as exit() does, for a process that will leave by _exit(). Blocks for
 * up to 2 s while work is unfinished. Later work is not in the file. A failure is logged.
 */
NPU_API void npu_trace_close_file(void);

/*
 * Opens a range, which nests within this thread. The name is copied. out_depth counts from 0, and
 * may be NULL. Ranges and marks open no device, and block only while a subscriber's function runs.
 */
NPU_API npu_status npu_trace_range_push(const char *name, int *out_depth);

/* Closes this thread's innermost range, or gives NPU_ERROR_INVALID_STATE if it has none. */
NPU_API npu_status npu_trace_range_pop(int *out_depth);

/* Opens a range that may overlap others and end on another thread. The name is copied. */
NPU_API npu_status npu_trace_range_start(const char *name, uint64_t *out_id);

/* Closes such a range, or gives NPU_ERROR_INVALID_ARGUMENT if id names no open one. */
NPU_API npu_status npu_trace_range_end(uint64_t id);

/* A range of no length. The name is not kept. */
NPU_API npu_status npu_trace_mark(const char *name);

/*
 * Counts one call of a framework's operator that ran on the CPU in place of the device, for
 * npu-run's summary. Up to 119 bytes of the name are copied. Opens no device, and does not block.
 */
NPU_API npu_status npu_trace_count_fallback(const char *name);

/*
 * A framework's name for this thread's next launches, shown in traces and in fault messages, or
 * NULL. The text is kept, and must last as long as the process. Returns the previous one. Costs one
 * store.
 */
NPU_API const char *npu_trace_set_label(const char *label);

/* A framework's number for this thread's next records. Returns the previous one. */
NPU_API uint64_t npu_trace_set_external_id(uint64_t id);

#endif

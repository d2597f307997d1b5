/* SPDX-License-Identifier: MIT */
/* Runs a function on each rank of a job. The test's own process opens no device, so it can fork. */
#ifndef NPU_TESTS_CCL_JOB_H
#define NPU_TESTS_CCL_JOB_H

#include <npu/ccl.h>
#include <npu/npu.h>
#include <string.h>

#include "harness.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_RANKS         16

struct rank {
    const struct job *job;
    int rank;
    int count;
    int device;
    npu_stream *stream;
    npu_ccl_comm *comm; /* destroyed afterwards */
    npu_ccl_root_info info;
};

struct job {
    int ranks;
    void (*run)(struct rank *rank);
    int variant;         /* for run() */
    const char *text;    /* for run() */
    bool threads;        /* in place of processes */
    bool unjoined;       /* run() creates the communicator */
    const char *hosts;   /* a digit for each rank: its network namespace */
    uint64_t timeout_ms; /* 0 for the default */
    unsigned int killed; /* a bit for each rank that is to die by SIGKILL */
};

void job_run(const struct job *job);
/* Returns once count ranks have called it. Each call needs the same count. */
void job_meet(int count);
/* A word that the ranks share; 0 at first. */
_Atomic uint64_t *job_word(void);
/* Room for a root info that the ranks share. */
npu_ccl_root_info *job_info(void);
uint64_t now_ms(void);

/* network.c. Puts the test in a namespace with a switch, and gives each host one on 10.77.0.0/24.
 */
bool network_create(int hosts);
void network_enter(int host);
uint64_t network_bytes_sent(void);

/* Check's assertions write to a file each, which ranks would garble. These end the rank. */
__attribute__((noreturn, format(printf, 3, 4))) void rank_fail(const char *file, int line,
                                                               const char *format, ...);
void rank_expect(const char *file, int line, npu_status status, npu_status wanted,
                 const char *text);

#define REQUIRE(condition, ...)    ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT(call, wanted, text) rank_expect(__FILE__, __LINE__, call, wanted, text)
#define OK(call)                   EXPECT(call, NPU_OK, NULL)
#define MENTIONS(text)                                                                             \
    REQUIRE(strstr(npu_last_error(), text), "no \"%s\" in \"%s\"", text, npu_last_error())

/* checks.c */
enum collective {
    ALL_REDUCE,
    REDUCE,
    BROADCAST,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    ALL_GATHER_V,
    REDUCE_SCATTER_V,
    ALL_TO_ALL_V,
    RING, /* a batch of one send and one receive */
    COLLECTIVES,
};

/* What a rank holds at an index. */
static inline uint32_t pattern(int rank, size_t index)
{
    return (uint32_t)index * (2654435761U + 2 * rank) + rank + 1;
}

/* Device memory with the pattern of owner, and its check. */
uint32_t *device_pattern(struct rank *rank, int owner, size_t count);
void require_pattern(const uint32_t *device, int owner, size_t count);
/* That each element is the sum of the patterns of ranks 0 to ranks - 1. */
void require_sum(const uint32_t *device, int ranks, size_t count);

/* One collective, whose larger buffer has about total elements; checks each, and the gaps. */
void check_collective(struct rank *rank, enum collective collective, size_t total, bool in_place);
void check_all_collectives(struct rank *rank, size_t total, bool in_place);
/* Every operation on every type that it fits. */
void check_arithmetic(struct rank *rank);
/* That rank->comm can be captured in a graph, and that replays mix with plain calls. */
void check_graph(struct rank *rank);

#endif

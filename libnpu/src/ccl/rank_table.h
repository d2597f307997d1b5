/* SPDX-License-Identifier: MIT */
#ifndef NPU_CCL_RANK_TABLE_H
#define NPU_CCL_RANK_TABLE_H

#include "rendezvous.h"

struct ccl_rank_table {
    struct ccl_root root; /* rank 0 serves it */
    const char *hint;     /* for struct ccl_join; may be NULL */
    int rank_count;
    int devices[NPU_CCL_MAX_RANKS];
};

/* Fails if the table has no such rank. A NULL path takes RANK_TABLE_FILE. */
npu_status ccl_rank_table_read(const char *path, int rank, struct ccl_rank_table *out_table);

#endif

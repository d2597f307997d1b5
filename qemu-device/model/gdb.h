/* SPDX-License-Identifier: MIT */
/*
 * A stub for gdb's remote protocol, which debugs the device's core. It has a thread of its own.
 * Whenever it has the core stopped, the device's clock stands still and the host is told to hold.
 */
#ifndef NPU_GDB_H
#define NPU_GDB_H

#include "cpu.h"

struct npu_gdb;
struct npu_model;

/* See npu_model_api.debug. NULL, with errno set, on failure. The core must be off for these two. */
struct npu_gdb *npu_gdb_create(struct npu_model *model, const char *path, bool wait);
/* Takes NULL too. Joins the thread, lets the host go on, and removes the socket. */
void npu_gdb_destroy(struct npu_gdb *gdb);

/*
 * The rest is for the core's thread. These two keep gdb away while the core is loaded or cleaned
 * up, and say whether it runs afterwards. They take NULL too.
 */
void npu_gdb_begin_change(struct npu_gdb *gdb);
void npu_gdb_end_change(struct npu_gdb *gdb, bool running);

/*
 * In place of npu_cpu_run(). While gdb has the core stopped, this sleeps until something needs the
 * core's attention, and returns NPU_CPU_BUDGET.
 */
enum npu_cpu_exit npu_gdb_run(struct npu_gdb *gdb, unsigned int jumps);

#endif

/* SPDX-License-Identifier: MIT */
/* The core as gdb controls it. Whoever calls these holds the stub's lock. */
#ifndef NPU_GDB_TARGET_H
#define NPU_GDB_TARGET_H

#include "device.h"

#define NPU_GDB_WATCHPOINTS 16

/* In gdb's own numbering. */
enum npu_gdb_signal {
    NPU_GDB_SIGINT = 2,
    NPU_GDB_SIGILL = 4,
    NPU_GDB_SIGTRAP = 5,
    NPU_GDB_SIGABRT = 6,
    NPU_GDB_SIGBUS = 10,
    NPU_GDB_SIGSEGV = 11,
    NPU_GDB_SIGSYS = 12,
};

/* The types of the Z packet. */
enum npu_gdb_point {
    NPU_GDB_BREAK,
    NPU_GDB_HARDWARE_BREAK,
    NPU_GDB_WATCH_WRITE,
    NPU_GDB_WATCH_READ,
    NPU_GDB_WATCH_ACCESS,
};

struct npu_gdb_watchpoint {
    enum npu_gdb_point type;
    uint64_t address;
    uint64_t size;
};

enum npu_gdb_mode {
    NPU_GDB_RUNNING,
    NPU_GDB_STEPPING,
    NPU_GDB_STOPPED,
};

struct npu_gdb_target {
    struct npu_model *model;
    enum npu_gdb_mode mode;
    bool attached;
    bool waits; /* to execute anything, until gdb first lets it go */
    bool core_is_on;
    bool holding; /* the clock and the host */

    /* Why it stopped. */
    enum npu_gdb_signal signal;
    struct npu_gdb_watchpoint hit; /* its size is 0 if none was */
    bool trapped;
    bool crashing; /* gdb has passed that trap on */

    unsigned int watchpoint_count;
    struct npu_gdb_watchpoint watchpoints[NPU_GDB_WATCHPOINTS];
    bool breakpoints[NPU_CORE_CODE_SIZE / 4];
    uint8_t breakpoint_types[NPU_CORE_CODE_SIZE / 4]; /* a bit for each */
};

/* gdb_target.c */
void npu_gdb_target_stop(struct npu_gdb_target *target, enum npu_gdb_signal signal);
/* With pass_trap, an exception that stopped the core crashes it. Without, it tries again. */
void npu_gdb_target_resume(struct npu_gdb_target *target, enum npu_gdb_mode mode, bool pass_trap);
/* Removes all breakpoints and watchpoints, and lets the core run. */
void npu_gdb_target_detach(struct npu_gdb_target *target);
void npu_gdb_target_switch(struct npu_gdb_target *target, bool on);
/* False if there can be no such point, or no more. */
bool npu_gdb_target_set_point(struct npu_gdb_target *target, struct npu_gdb_watchpoint point,
                              bool present);
/* RAM, the shared window and, for reading, the packet. Not registers, since reading those acts. */
bool npu_gdb_target_read(struct npu_gdb_target *target, uint64_t address, uint8_t *out_byte);
bool npu_gdb_target_write(struct npu_gdb_target *target, uint64_t address, uint8_t byte);
/* For the core's thread: runs as far as gdb allows, and at most as far as npu_cpu_run() would. */
enum npu_cpu_exit npu_gdb_target_run(struct npu_gdb_target *target, unsigned int jumps);

/* gdb_commands.c: a reply is text of up to NPU_GDB_PACKET_SIZE characters. */

/* Carries out a packet on a stopped core. Returns false if no reply is due, or none yet. */
bool npu_gdb_execute(struct npu_gdb_target *target, const char *packet, char *out_reply);
void npu_gdb_describe_stop(const struct npu_gdb_target *target, char *out_reply);

#endif

/* SPDX-License-Identifier: MIT */
#ifndef NPU_SMI_H
#define NPU_SMI_H

#include <npu/npu.h>

#define ALL_DEVICES    (-1)
#define EXIT_USAGE     2
#define SAMPLE_SECONDS 0.2

struct process {
    npu_process_info info;
    unsigned int utilization;
};

struct device {
    int ordinal;
    char error[256]; /* empty if all of the rest is known */
    npu_device_properties properties;
    uint64_t memory_used;
    uint64_t busy_ns;
    uint64_t now_ns;
    unsigned int utilization;
    struct process *processes;
    size_t process_count;
};

struct snapshot {
    struct device devices[NPU_MAX_DEVICES];
    int count;
};

/* main.c */

/* Exits unless an option's text is a number in the range. */
long parse_integer(const char *option, const char *text, long low, long high);
void pause_for(double seconds);

/* snapshot.c */

/* Utilisations cover the time since `previous`, which may be NULL. */
void snapshot_take(struct snapshot *snapshot, int device, const struct snapshot *previous);
void snapshot_release(struct snapshot *snapshot);

/* report.c */

void report_table(const struct snapshot *snapshot);
void report_json(const struct snapshot *snapshot);
uint64_t mebibytes(uint64_t bytes);

/* Prints at most size bytes of someone else's text, with '?' for what a terminal could act on. */
int print_text(const char *text, size_t size);

/* info.c */

/* `npu-smi info`, whose name is argv[0]. Returns the exit status. */
int info_main(int argc, char **argv);

/* dump.c */

/* Prints a core dump of the driver's; with no path, each one that the kernel holds. */
void dump_decode(const char *path);

#endif

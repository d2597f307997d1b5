/* SPDX-License-Identifier: MIT */
/* The process that started this one, which the ranks of one job on a host have in common. */
#ifndef NPU_CCL_LAUNCHER_H
#define NPU_CCL_LAUNCHER_H

#include <stdint.h>

struct ccl_launcher {
    uint64_t pid_namespace;
    uint64_t pid;
    uint64_t session; /* tells jobs apart whose launchers have exited, and left them to init */
};

struct ccl_launcher ccl_find_launcher(void);

#endif

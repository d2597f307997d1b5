/* SPDX-License-Identifier: MIT */
/* Finds the kernel's reports of its own bugs. The guest's init and the test harness both do. */
#ifndef NPU_VM_KERNEL_LOG_H
#define NPU_VM_KERNEL_LOG_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Returns a descriptor that reads what is logged from now on, or -1. */
static inline int kernel_log_open(void)
{
    int fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd >= 0)
        lseek(fd, 0, SEEK_END);
    return fd;
}

/* Reads the log to its end. If there was a report, copies the first one's heading to `line`. */
static inline bool kernel_log_find_report(int fd, char *line, size_t size)
{
    static const char *const headings[] = {
        "WARNING:", "BUG:", "UBSAN:", "Oops:", "kernel BUG", "INFO: task", "watchdog: BUG:",
    };
    bool found = false;
    char record[8192];
    ssize_t length;

    /* EPIPE says that records were overwritten; the next read goes on. */
    while ((length = read(fd, record, sizeof(record) - 1)) > 0 || (length < 0 && errno == EPIPE)) {
        if (length < 0 || found)
            continue;
        record[length] = '\0';
        const char *text = strchr(record, ';');

        for (size_t i = 0; text && i < sizeof(headings) / sizeof(headings[0]); i++)
            found |= strncmp(text + 1, headings[i], strlen(headings[i])) == 0;
        if (found)
            snprintf(line, size, "%.*s", (int)strcspn(text + 1, "\n"), text + 1);
    }
    return found;
}

#endif

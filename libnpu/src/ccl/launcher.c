// SPDX-License-Identifier: MIT
#include "launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"

/* One of a process's files under /proc. It is empty if it cannot be read. */
struct text {
    char *bytes;
    size_t size;
};

static struct text read_text(pid_t pid, const char *name)
{
    struct text text = {0};
    char path[64], piece[4096];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    FILE *from = fopen(path, "re"), *to = open_memstream(&text.bytes, &text.size);

    for (size_t size; from && to && (size = fread(piece, 1, sizeof(piece), from));)
        fwrite(piece, 1, size, to);
    if (from)
        fclose(from);
    if (to)
        fclose(to);
    return text;
}

static pid_t parent_of(pid_t pid)
{
    struct text status = read_text(pid, "status");
    const char *line = status.size ? strstr(status.bytes, "\nPPid:") : NULL;
    pid_t parent = line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;

    free(status.bytes);
    return parent;
}

/* torchrun and mpirun look like wrappers, but give each rank a variable that they do not have. */
static bool is_part_of_a_rank(pid_t pid)
{
    struct text all = read_text(pid, "environ");
    bool found = false;

    for (size_t at = 0; at < all.size; at += strlen(all.bytes + at) + 1) {
        size_t length = strcspn(all.bytes + at, "=");

        for (int i = NPU_ENV_TORCHRUN_RANKS; i <= NPU_ENV_MPICH_RANKS; i++)
            found |= length == strlen(npu_env_variables[i].name) &&
                     memcmp(all.bytes + at, npu_env_variables[i].name, length) == 0;
    }
    free(all.bytes);
    return found;
}

/* The command line of a program such as timeout or strace ends with its child's. */
static bool wraps(pid_t parent, pid_t child)
{
    struct text outer = read_text(parent, "cmdline"), inner = read_text(child, "cmdline");
    bool wrapped = inner.size && outer.size > inner.size &&
                   memcmp(outer.bytes + outer.size - inner.size, inner.bytes, inner.size) == 0;

    free(outer.bytes);
    free(inner.bytes);
    return wrapped;
}

/* When in doubt it stops early: ranks then fail to meet, which is better than meeting strangers. */
static bool is_launcher(pid_t parent, pid_t child)
{
    return !wraps(parent, child) || (is_part_of_a_rank(child) && !is_part_of_a_rank(parent));
}

struct ccl_launcher ccl_find_launcher(void)
{
    pid_t child = getpid(), parent = getppid();
    struct stat space;

    while (parent > 1 && !is_launcher(parent, child)) {
        child = parent;
        parent = parent_of(child);
    }
    /* A launcher may put each rank in a session of its own. */
    return (struct ccl_launcher){stat("/proc/self/ns/pid", &space) ? 0 : space.st_ino, parent,
                                 getsid(getsid(child) == child ? parent : child)};
}

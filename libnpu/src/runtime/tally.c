// SPDX-License-Identifier: MIT
#include "runtime/tally.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/environment.h"

_Static_assert(sizeof(struct npu_tally) == 65536, "tally.py has the same layout");

struct npu_tally *_Atomic npu_tally;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started;

/* A child counts in a file of its own. */
static void in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    if (npu_tally)
        munmap(npu_tally, sizeof(*npu_tally));
    npu_tally = NULL;
    started = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

/* A campaign compares lines, so no rank's may be cut by another's, or die in its buffer. */
__attribute__((constructor)) static void buffer_lines(void)
{
    if (npu_env_find_choice(NPU_ENV_LINE_BUFFERED) == 1)
        setvbuf(stdout, NULL, _IOLBF, 0);
}

static bool make_path(const char *name, char path[PATH_MAX])
{
    const char *folder = npu_env(NPU_ENV_RUN_DIR);

    return folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

void npu_tally_start(void)
{
    static const struct npu_tally empty = {.version = NPU_TALLY_VERSION};
    char path[PATH_MAX];

    NPU_GUARD(&lock);
    if (started || !make_path("tally-XXXXXX", path))
        return;
    started = true;

    NPU_AUTO_CLOSE int fd = mkostemp(path, O_CLOEXEC);
    /* With no hole in the file, a full disk cannot turn a count into SIGBUS. */
    void *mapping = fd >= 0 && write(fd, &empty, sizeof(empty)) == sizeof(empty)
                        ? mmap(NULL, sizeof(empty), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                        : MAP_FAILED;

    if (mapping == MAP_FAILED)
        npu_log(NPU_LOG_WARN, "npu-run will not count this process: cannot write %s: %m", path);
    else
        npu_tally = mapping;
}

void npu_tally_add_device(int ordinal)
{
    npu_tally_start();
    if (npu_tally)
        npu_tally->devices[npu_settings.indices[ordinal]].ordinal = (uint64_t)ordinal;
}

void npu_tally_collective(const struct npu_device *device, int rank)
{
    struct npu_tally_device *entry = &npu_tally->devices[npu_settings.indices[device->ordinal]];

    if (entry->steps[NPU_STEP_COLLECTIVE]++)
        return;
    entry->rank = (uint64_t)rank;
    entry->steps_without_rank[NPU_STEP_LAUNCH] = entry->steps[NPU_STEP_LAUNCH];
    entry->steps_without_rank[NPU_STEP_ALLOCATION] = entry->steps[NPU_STEP_ALLOCATION];
}

static bool make_fault_path(uint64_t key, char path[PATH_MAX])
{
    char name[32];

    snprintf(name, sizeof(name), "fault-%016" PRIx64, key);
    return key && make_path(name, path);
}

bool npu_tally_claim_fault(uint64_t key, const char *text)
{
    char path[PATH_MAX];

    if (!make_fault_path(key, path))
        return true;

    NPU_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0 && errno == EEXIST)
        return false;
    if (fd < 0 || dprintf(fd, "%s", text) < 0)
        npu_log(NPU_LOG_WARN, "a fault may strike the job again: cannot write %s: %m", path);
    return true;
}

void npu_tally_withdraw_fault(uint64_t key)
{
    char path[PATH_MAX];

    if (make_fault_path(key, path))
        unlink(path);
}

bool npu_tally_trace_is_taken(const char *file)
{
    char path[PATH_MAX], target[PATH_MAX] = "";

    if (!make_path("trace", path) || readlink(path, target, sizeof(target) - 1) < 0 ||
        strcmp(target, file) != 0)
        return false;
    return make_path("trace-taken", path) && mkdir(path, 0700) && errno == EEXIST;
}

npu_status npu_trace_count_fallback(const char *name)
{
    NPU_REQUIRE_POINTER(name);
    npu_tally_start();

    struct npu_tally *tally = npu_tally;

    if (!tally)
        return NPU_OK;

    NPU_GUARD(&lock);
    for (size_t i = 0; i < NPU_TALLY_NAMES; i++) {
        struct npu_tally_fallback *entry = &tally->fallbacks[i];

        if (!entry->count)
            snprintf(entry->name, sizeof(entry->name), "%s", name);
        if (strncmp(entry->name, name, sizeof(entry->name) - 1) == 0) {
            entry->count++;
            return NPU_OK;
        }
    }
    tally->unnamed_fallbacks++;
    return NPU_OK;
}

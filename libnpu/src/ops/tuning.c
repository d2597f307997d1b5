/* SPDX-License-Identifier: MIT */
/* The problems that a process has met, for recording them once and for their plans. */
#include "ops/tuning.h"

#include <string.h>

/* Beyond this many problems, new ones keep the generic plan. */
#define MAX_PROBLEMS 8192
#define SLOTS        ((size_t)2 * MAX_PROBLEMS)

/* Only the hash is kept: two problems that shared one would share a tiling, which is harmless. */
struct entry {
    uint64_t hash; /* 0 in a free slot */
    npu_tiling tiling;
};

_Atomic bool tuning_active;

static struct {
    pthread_mutex_t lock;
    char *folder;
    bool planning;
    uint64_t count, tuned;
    struct entry entries[SLOTS];
} tuning = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Call it with the lock held, after a change of the settings. */
static void restart(void)
{
    if (tuning.count)
        memset(tuning.entries, 0, sizeof(tuning.entries));
    tuning.count = tuning.tuned = 0;
    tuning_active = tuning.folder || tuning.planning;
}

npu_status npu_tuning_record(const char *folder)
{
    char *resolved = NULL;

    if (folder) {
        NPU_TRY(tuning_make_folder(folder));
        resolved = realpath(folder, NULL);
        if (!resolved)
            return npu_fail_errno("cannot resolve the folder '%s'", folder);
    }
    NPU_GUARD(&tuning.lock);
    free(tuning.folder);
    tuning.folder = resolved;
    restart();
    return NPU_OK;
}

void npu_tuning_use_plans(bool on)
{
    NPU_GUARD(&tuning.lock);
    tuning.planning = on;
    restart();
}

void npu_tuning_count_plans(uint64_t *out_plans, uint64_t *out_tuned)
{
    NPU_GUARD(&tuning.lock);
    if (out_plans)
        *out_plans = tuning.planning ? tuning.count : 0;
    if (out_tuned)
        *out_tuned = tuning.tuned;
}

/* Rounding to HF32 hardly changes the work, so a tiling that was tuned either way serves both. */
static bool find_stored(struct problem problem, char out_path[PATH_MAX])
{
    char folder[PATH_MAX];

    if (tuning_store_folder(folder) != NPU_OK)
        return false;
    for (int tries = problem.kind == PROBLEM_MATMUL ? 1 : 2; tries; tries--) {
        if (problem_path(&problem, folder, out_path) == NPU_OK && !access(out_path, F_OK))
            return true;
        problem.conv.hf32 = !problem.conv.hf32;
    }
    return false;
}

/* The operator can do without these files, so trouble with them is only a warning. */
static npu_tiling meet(const struct problem *problem)
{
    char path[PATH_MAX];
    npu_tiling tiling = {0};
    struct problem stored;

    if (tuning.folder && problem_write(problem, NULL, tuning.folder) != NPU_OK)
        npu_log(NPU_LOG_WARN, "a problem is not recorded: %s", npu_last_error());
    if (!tuning.planning || !find_stored(*problem, path))
        return tiling;
    if (problem_read(path, &stored, &tiling) == NPU_OK)
        tuning.tuned++;
    else
        npu_log(NPU_LOG_WARN, "a stored tiling is not used: %s", npu_last_error());
    return tiling;
}

npu_tiling tuning_consult(const struct problem *problem)
{
    uint64_t hash = problem_hash(problem) | 1ULL << 63;
    size_t slot = hash % SLOTS;

    NPU_GUARD(&tuning.lock);
    while (tuning.entries[slot].hash && tuning.entries[slot].hash != hash)
        slot = (slot + 1) % SLOTS;
    if (!tuning.entries[slot].hash && tuning.count < MAX_PROBLEMS) {
        tuning.entries[slot] = (struct entry){hash, meet(problem)};
        if (++tuning.count == MAX_PROBLEMS)
            npu_log(NPU_LOG_WARN, "problems after the first %d are not recorded or planned",
                    MAX_PROBLEMS);
    }
    return tuning.entries[slot].tiling;
}

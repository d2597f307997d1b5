// SPDX-License-Identifier: MIT
/* `npu-bench tune FOLDER`: finds the best tiling of each problem that was recorded there. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench.h"

static int is_problem(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');

    return ending && strcasecmp(ending, ".json") == 0;
}

static bool tune_file(const char *folder, const char *name)
{
    npu_tuning_result result = NPU_TUNING_RESULT_INIT;
    char *path, tiling[32] = "default";

    if (asprintf(&path, "%s/%s", folder, name) < 0)
        bench_fail("out of memory");
    npu_status status = npu_tuning_tune(bench_stream(), path, &result);

    free(path);
    if (status != NPU_OK) {
        fprintf(stderr, "npu-bench: %s\n", npu_last_error());
        return false;
    }
    if (result.tiling.rows)
        snprintf(tiling, sizeof(tiling), "%u x %u", result.tiling.rows, result.tiling.columns);
    printf("%-40s %10.1f %10.1f  %s\n", name, (double)result.default_ns / 1e3,
           (double)result.best_ns / 1e3, tiling);
    fflush(stdout);
    return true;
}

BENCH_COMMAND(tune, "FOLDER: time the tilings of the problems recorded there, and store the best")
{
    struct dirent **entries;
    bool all_tuned = true;

    if (argc != 2)
        bench_fail("usage: npu-bench tune FOLDER");
    int count = scandir(argv[1], &entries, is_problem, alphasort);

    if (count < 0)
        bench_fail("cannot read the folder '%s': %s", argv[1], strerror(errno));
    if (count == 0)
        bench_fail("'%s' holds no recorded problem", argv[1]);

    printf("%-40s %10s %10s  %s\n", "problem", "default us", "best us", "tiling");
    for (int i = 0; i < count; i++) {
        all_tuned &= tune_file(argv[1], entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return all_tuned ? EXIT_SUCCESS : EXIT_FAILURE;
}

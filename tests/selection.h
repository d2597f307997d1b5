/* SPDX-License-Identifier: MIT */
/* How the test programs and npu-conformance choose tests by name. */
#ifndef NPU_TESTS_SELECTION_H
#define NPU_TESTS_SELECTION_H

#include <fnmatch.h>
#include <stdbool.h>

static inline bool pattern_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern + (pattern[0] == '-'), name, 0) == 0;
}

/* The list ends with NULL. The last pattern that matches decides, and after a "-" it leaves out. */
static inline bool selected(const char *name, char *const *patterns)
{
    bool chosen = !patterns[0] || patterns[0][0] == '-';

    for (; *patterns; patterns++)
        if (pattern_matches(*patterns, name))
            chosen = **patterns != '-';
    return chosen;
}

#endif

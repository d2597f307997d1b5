/* SPDX-License-Identifier: MIT */
/* Small programs with a bug each. With mended set, each is its own correct twin. */
#ifndef NPU_TESTS_GALLERY_H
#define NPU_TESTS_GALLERY_H

#include "checked.h"

struct example {
    const char *name;
    void (*run)(bool mended);
    const char *kind;
    const char *says; /* a part of the report */
};

void gallery_add(const struct example *example);

#define EXAMPLE(function, kind, says)                                                              \
    static void function(bool mended);                                                             \
    __attribute__((constructor)) static void function##_add(void)                                  \
    {                                                                                              \
        static const struct example example = {#function, function, kind, says};                   \
        gallery_add(&example);                                                                     \
    }                                                                                              \
    static void function(bool mended)

#endif

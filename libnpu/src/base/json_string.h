/* SPDX-License-Identifier: MIT */
/* It needs nothing else of libnpu, so that the tools can link it too. */
#ifndef NPU_JSON_STRING_H
#define NPU_JSON_STRING_H

#include <stdio.h>

/*
 * Writes text as a JSON string, up to its NUL or max_size bytes. A byte that is not valid UTF-8
 * becomes U+FFFD. Control characters are escaped, so the result is also safe on a terminal.
 */
void npu_json_put_string(FILE *file, const char *text, size_t max_size);

#endif

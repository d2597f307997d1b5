/* SPDX-License-Identifier: MIT */
/* JSON files as people and their tools write them. Messages leave the file's name to the caller. */
#ifndef NPU_JSON_H
#define NPU_JSON_H

#include <jansson.h>

#include "base/support.h"

/* Reads an object in UTF-8, with any BOM. The caller drops *out_top, even after a failure. */
npu_status npu_json_load(const char *path, size_t max_size, json_t **out_top);

/* The key may be in any case. NULL if it is absent or null, or if object is no object. */
json_t *npu_json_member(json_t *object, const char *key);

/* Whether value is this word, in any case and with any blanks round it. */
bool npu_json_is_word(const json_t *value, const char *word);

/* Reads a whole number, bare or in a string. A message calls it prefix and name, joined. */
npu_status npu_json_integer(const json_t *value, const char *prefix, const char *name, int64_t low,
                            int64_t high, int64_t *out_number);

#endif

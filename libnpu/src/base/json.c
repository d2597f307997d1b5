// SPDX-License-Identifier: MIT
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t\r\n"

npu_status npu_json_load(const char *path, size_t max_size, json_t **out_top)
{
    NPU_AUTO_FREE char *text = NULL;
    json_error_t error;
    size_t size;

    *out_top = NULL;
    NPU_TRY(npu_read_text(path, max_size, &text, &size));
    *out_top = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (!*out_top)
        return npu_invalid(
            "line %d, column %d: %s (the file must be JSON in UTF-8, with or without a BOM)",
            error.line, error.column, error.text);
    return json_is_object(*out_top) ? NPU_OK : npu_invalid("the top level must be an object");
}

json_t *npu_json_member(json_t *object, const char *key)
{
    const char *found;
    json_t *value;

    json_object_foreach (object, found, value) {
        if (strcasecmp(found, key) == 0 && !json_is_null(value))
            return value;
    }
    return NULL;
}

bool npu_json_is_word(const json_t *value, const char *word)
{
    const char *text = json_string_value(value);
    size_t length = strlen(word);

    if (!text)
        return false;
    text += strspn(text, BLANKS);
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, BLANKS)];
}

static bool as_integer(const json_t *value, int64_t *out_number)
{
    const char *text = json_string_value(value);
    double real = json_real_value(value);
    char *end;

    if (!text) {
        if (!json_is_number(value) || fabs(real) > 0x1p53 || real != trunc(real))
            return false;
        *out_number = json_is_real(value) ? (int64_t)real : json_integer_value(value);
        return true;
    }
    errno = 0;
    *out_number = strtoll(text, &end, 10);
    if (end == text || errno)
        return false;
    if (*end == '.')
        end += 1 + strspn(end + 1, "0");
    return !end[strspn(end, BLANKS)];
}

npu_status npu_json_integer(const json_t *value, const char *prefix, const char *name, int64_t low,
                            int64_t high, int64_t *out_number)
{
    char text[48] = "", range[64] = "";

    if (!value)
        return npu_invalid("%s%s is missing", prefix, name);
    if (as_integer(value, out_number) && *out_number >= low && *out_number <= high)
        return NPU_OK;
    json_dumpb(value, text, sizeof(text) - 1, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    if (low != INT64_MIN || high != INT64_MAX)
        sprintf(range, " from %" PRId64 " to %" PRId64, low, high);
    return npu_invalid("%s%s must be a whole number%s, not %s", prefix, name, range,
                       *text ? text : "that");
}

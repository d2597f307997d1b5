// SPDX-License-Identifier: MIT
#include "base/json_string.h"

#include <stdint.h>
#include <string.h>

#define REPLACEMENT 0xfffd

/* Returns the length of the UTF-8 character at text. A malformed one is REPLACEMENT, of 1 byte. */
static size_t decode(const uint8_t *text, size_t size, uint32_t *out_code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = __builtin_clz(~((uint32_t)text[0] << 24)); /* its leading ones */
    uint32_t code = text[0] & 0x7fU >> length;

    *out_code = length ? REPLACEMENT : code;
    if (length < 2 || length > 4 || length > size)
        return 1;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 1;
        code = code << 6 | (text[i] & 0x3fU);
    }
    if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        return 1;
    *out_code = code;
    return length;
}

void npu_json_put_string(FILE *file, const char *text, size_t max_size)
{
    const char *end = text + strnlen(text, max_size);

    fputc('"', file);
    while (text < end) {
        uint32_t code;
        size_t length = decode((const uint8_t *)text, end - text, &code);

        if (code < ' ' || code == '"' || code == '\\' || (code >= 0x7f && code < 0xa0) ||
            code == REPLACEMENT)
            fprintf(file, "\\u%04x", code);
        else
            fwrite(text, 1, length, file);
        text += length;
    }
    fputc('"', file);
}

// SPDX-License-Identifier: MIT
#include "module/token.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The program's locale has no say in any of this. */
static char lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

static int digit_value(char c)
{
    return c >= '0' && c <= '9' ? c - '0' : lower(c) >= 'a' && lower(c) <= 'z' ? lower(c) - 87 : 99;
}

static bool is_in_word(char c, bool signs)
{
    return digit_value(c) < 36 || c == '_' || c == '.' || c == '$' ||
           (signs && (c == '-' || c == '+'));
}

char npu_peek(struct npu_cursor *cursor)
{
    while (cursor->at < cursor->end &&
           (*cursor->at == ' ' || *cursor->at == '\t' || *cursor->at == '\f'))
        cursor->at++;
    return cursor->at == cursor->end || *cursor->at == '#' ? 0 : *cursor->at;
}

bool npu_accept(struct npu_cursor *cursor, char wanted)
{
    bool found = npu_peek(cursor) == wanted;

    cursor->at += found;
    return found;
}

npu_status npu_unexpected(struct npu_cursor *cursor, const char *what)
{
    unsigned char next = npu_peek(cursor);
    struct npu_word word = {cursor->at, 1};

    if (!next)
        return npu_invalid("expected %s, but the line ends", what);
    if (next < ' ' || next > '~')
        return npu_invalid("expected %s, but found the byte 0x%02x, which is not printable ASCII",
                           what, next);
    while (word.text + word.length < cursor->end && is_in_word(word.text[word.length], false))
        word.length++;
    return npu_invalid("expected %s, but found \"%.*s\"", what, NPU_SHOWN(word));
}

npu_status npu_expect(struct npu_cursor *cursor, char wanted)
{
    return npu_accept(cursor, wanted) ? NPU_OK
                                      : npu_unexpected(cursor, (char[]){'"', wanted, '"', 0});
}

bool npu_word_is(struct npu_word word, const char *keyword)
{
    bool same = strcspn(keyword, " ") == (size_t)word.length;

    for (int i = 0; same && i < word.length; i++)
        same = lower(word.text[i]) == keyword[i];
    return same;
}

npu_status npu_read_word(struct npu_cursor *cursor, bool signs, const char *what,
                         struct npu_word *out_word)
{
    if (!is_in_word(npu_peek(cursor), signs))
        return npu_unexpected(cursor, what);
    out_word->text = cursor->at;
    while (cursor->at < cursor->end && is_in_word(*cursor->at, signs))
        cursor->at++;
    out_word->length = (int)(cursor->at - out_word->text);
    if (out_word->length > NPU_BC_MAX_STRING)
        return npu_fail(NPU_ERROR_LIMIT, "a name or number is longer than %d bytes",
                        NPU_BC_MAX_STRING);
    return NPU_OK;
}

/* The cursor is after a backslash. Gives 0 for an escape that does not exist. */
static char read_escape(struct npu_cursor *cursor)
{
    char c = cursor->at < cursor->end ? *cursor->at++ : 0;

    if (c == 'x' && cursor->end - cursor->at >= 2 && digit_value(cursor->at[0]) < 16 &&
        digit_value(cursor->at[1]) < 16) {
        cursor->at += 2;
        return (char)(16 * digit_value(cursor->at[-2]) + digit_value(cursor->at[-1]));
    }
    return c == 'n' ? '\n' : c == 't' ? '\t' : c == '\\' || c == '"' ? c : 0;
}

npu_status npu_read_string(struct npu_cursor *cursor, char out_text[NPU_BC_MAX_STRING + 1])
{
    if (!npu_accept(cursor, '"'))
        return npu_unexpected(cursor, "a string");
    for (size_t length = 0; cursor->at < cursor->end; length++) {
        char c = *cursor->at++;

        if (c == '"') {
            out_text[length] = 0;
            return NPU_OK;
        }
        if (length == NPU_BC_MAX_STRING)
            return npu_fail(NPU_ERROR_LIMIT, "a string is longer than %d bytes", NPU_BC_MAX_STRING);
        if (!(out_text[length] = c == '\\' ? read_escape(cursor) : c))
            return npu_invalid("a string has an unknown escape, or \\x00; a backslash is \\\\");
    }
    return npu_invalid("a string has no closing quote");
}

/* Decimal, or hexadecimal after 0x, with no sign. */
static bool parse_magnitude(struct npu_word word, uint64_t *out_value)
{
    bool is_hex = word.length > 2 && word.text[0] == '0' && lower(word.text[1]) == 'x';
    int base = is_hex ? 16 : 10;

    *out_value = 0;
    for (int i = is_hex ? 2 : 0; i < word.length; i++) {
        if (digit_value(word.text[i]) >= base ||
            __builtin_mul_overflow(*out_value, base, out_value) ||
            __builtin_add_overflow(*out_value, digit_value(word.text[i]), out_value))
            return false;
    }
    return word.length > 0;
}

npu_status npu_parse_count(struct npu_word word, uint32_t most, const char *what,
                           uint32_t *out_count)
{
    uint64_t value;

    if (!parse_magnitude(word, &value) || value > most)
        return npu_invalid("%s is \"%.*s\", not a number from 0 to %u", what, NPU_SHOWN(word),
                           most);
    *out_count = (uint32_t)value;
    return NPU_OK;
}

static npu_status read_dims(struct npu_cursor *cursor, struct npu_shape *shape)
{
    uint64_t count = 1;

    do {
        struct npu_word word;
        uint32_t size;

        NPU_TRY(npu_read_word(cursor, true, "a size", &word));
        NPU_TRY(npu_parse_count(word, UINT32_MAX, "a size", &size));
        if (!size)
            return npu_invalid("a tile cannot have the size 0");
        if (shape->rank == NPU_BC_MAX_RANK || (count *= size) > NPU_BC_MAX_ELEMENTS)
            return npu_fail(NPU_ERROR_LIMIT, "a tile has at most %d axes and %u elements",
                            NPU_BC_MAX_RANK, NPU_BC_MAX_ELEMENTS);
        shape->dims[shape->rank++] = size;
    } while (npu_accept(cursor, ','));
    return npu_expect(cursor, ']');
}

npu_status npu_read_shape(struct npu_cursor *cursor, struct npu_shape *out_shape)
{
    struct npu_word word;

    NPU_TRY(npu_read_word(cursor, false, "a type", &word));
    for (unsigned int type = 0; type < NPU_HW_TYPE_COUNT; type++) {
        if (!npu_bc_type_name(type) || !npu_word_is(word, npu_bc_type_name(type)))
            continue;
        out_shape->type = type;
        out_shape->rank = 0;
        return npu_accept(cursor, '[') ? read_dims(cursor, out_shape) : NPU_OK;
    }
    return npu_invalid("there is no type \"%.*s\"", NPU_SHOWN(word));
}

static bool parse_real(struct npu_word word, uint64_t *out_value)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char text[NPU_BC_MAX_STRING + 1], *end;

    snprintf(text, sizeof(text), "%.*s", word.length, word.text);
    errno = 0;

    double value = strtod_l(text, &end, plain);
    bool is_good = !*end && !(errno == ERANGE && isinf(value));

    freelocale(plain);
    memcpy(out_value, &value, sizeof(value));
    return is_good;
}

static bool parse_integer(struct npu_word word, unsigned int type, uint64_t *out_value)
{
    bool is_negative = word.text[0] == '-', has_sign = is_negative || word.text[0] == '+';
    unsigned int spare = 64 - npu_bc_type_bits(type);
    uint64_t magnitude;

    if (!parse_magnitude((struct npu_word){word.text + has_sign, word.length - has_sign},
                         &magnitude) ||
        magnitude > (is_negative ? 1ULL << 63 : UINT64_MAX) >> spare)
        return false;
    *out_value = is_negative ? -magnitude : magnitude;
    *out_value =
        type == NPU_HW_BOOL ? magnitude : (uint64_t)((int64_t)(*out_value << spare) >> spare);
    return true;
}

npu_status npu_parse_literal(struct npu_word word, unsigned int type, uint64_t *out_value)
{
    if (npu_hw_type_is_float(type) ? parse_real(word, out_value)
                                   : parse_integer(word, type, out_value))
        return NPU_OK;
    return npu_invalid("\"%.*s\" is not a number that fits %s; a register starts with %%",
                       NPU_SHOWN(word), npu_bc_type_name(type));
}

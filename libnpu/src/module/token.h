/* SPDX-License-Identifier: MIT */
/* The words of one line of a module's text. A failure's message does not name the line. */
#ifndef NPU_MODULE_TOKEN_H
#define NPU_MODULE_TOKEN_H

#include "base/support.h"
#include "npu_bytecode.h"

/* What is left of a line. */
struct npu_cursor {
    const char *at, *end;
};

/* A part of the text. */
struct npu_word {
    const char *text;
    int length;
};

/* For "%.*s" in a message. */
#define NPU_SHOWN(word) (word).length < 64 ? (word).length : 64, (word).text

struct npu_shape {
    unsigned int type, rank;
    uint32_t dims[NPU_BC_MAX_RANK];
};

/* The next character after blanks, or 0 at a comment or the end. */
char npu_peek(struct npu_cursor *cursor);
/* Passes over the character, if it comes next. */
bool npu_accept(struct npu_cursor *cursor, char wanted);
/* Fails with "expected WHAT, but found ...". */
npu_status npu_unexpected(struct npu_cursor *cursor, const char *what);
npu_status npu_expect(struct npu_cursor *cursor, char wanted);

/* Whether a word is this keyword, which ends at a space or a NUL, in any letter case. */
bool npu_word_is(struct npu_word word, const char *keyword);

/* A name; or, with signs, also a number. what says what is missing, if it is. */
npu_status npu_read_word(struct npu_cursor *cursor, bool signs, const char *what,
                         struct npu_word *out_word);
npu_status npu_read_string(struct npu_cursor *cursor, char out_text[NPU_BC_MAX_STRING + 1]);
npu_status npu_read_shape(struct npu_cursor *cursor, struct npu_shape *out_shape);

/* A whole number from 0 to most. */
npu_status npu_parse_count(struct npu_word word, uint32_t most, const char *what,
                           uint32_t *out_count);
/* The value of a literal register of this type. */
npu_status npu_parse_literal(struct npu_word word, unsigned int type, uint64_t *out_value);

#endif

// SPDX-License-Identifier: MIT
/* The output. Whatever a test prints becomes a comment, so it cannot upset the TAP. */
#include <ctype.h>
#include <err.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "conformance.h"

static int totals[SKIPPED + 1];

static void print_line(const char *start, const char *text)
{
    size_t length = strlen(text);

    fputs(start, stdout);
    for (size_t i = 0; i < length - (length && text[length - 1] == '\n'); i++)
        putchar(iscntrl((unsigned char)text[i]) ? ' ' : text[i]);
    putchar('\n');
}

__attribute__((format(printf, 2, 0))) static void print_formatted(const char *start,
                                                                  const char *format, va_list args)
{
    char text[8192];

    vsnprintf(text, sizeof(text), format, args);
    print_line(start, text);
}

void tap_comment(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_formatted("# ", format, args);
    va_end(args);
}

void tap_result(const char *name, enum outcome outcome, const char *reason)
{
    totals[outcome]++;
    printf("%s %d - %s", outcome == FAILED ? "not ok" : "ok",
           totals[PASSED] + totals[FAILED] + totals[SKIPPED], name);
    if (outcome == SKIPPED)
        print_line(" # SKIP ", reason);
    else
        putchar('\n');
}

int tap_finish(void)
{
    if (!totals[PASSED] && !totals[FAILED])
        tap_bail_out("every test was skipped, so nothing was judged");
    tap_comment("%d passed, %d failed, %d skipped", totals[PASSED], totals[FAILED],
                totals[SKIPPED]);
    if (ferror(stdout))
        errx(EXIT_BAILED_OUT, "cannot write the results");
    return totals[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}

void tap_bail_out(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_formatted("Bail out! ", format, args);
    va_end(args);
    exit(EXIT_BAILED_OUT);
}

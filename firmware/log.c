// SPDX-License-Identifier: MIT
/* Lines of text in the shared window's log ring, each stamped with the time in microseconds. */
#include <stdarg.h>

#include "firmware.h"

static uint32_t position;

static void put_char(char c)
{
    SHARED->log[position++ % NPU_LOG_SIZE] = c;
}

static void put_string(const char *string)
{
    while (*string)
        put_char(*string++);
}

static void put_number(uint64_t number, unsigned int base)
{
    char digits[20];
    unsigned int count = 0;

    do {
        digits[count++] = "0123456789abcdef"[number % base];
        number /= base;
    } while (number);
    while (count)
        put_char(digits[--count]);
}

void log_line(const char *format, ...)
{
    va_list args;

    put_char('[');
    put_number(io_read(NPU_IO_TIME) / 1000, 10);
    put_string("] ");
    va_start(args, format);
    for (; *format; format++) {
        if (*format != '%')
            put_char(*format);
        else if (*++format == 's')
            put_string(va_arg(args, const char *));
        else
            put_number(va_arg(args, uint64_t), *++format == 'x' ? 16 : 10);
    }
    va_end(args);
    put_char('\n');
    SHARED->log_write = position;
}

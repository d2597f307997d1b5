// SPDX-License-Identifier: MIT
#include "init.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include "kernel_log.h"

static char **records;
static size_t record_count;

void die(const char *format, ...)
{
    const char *reason = strerror(errno);
    va_list args;

    va_start(args, format);
    fputs("init: ", stderr);
    vfprintf(stderr, format, args);
    fprintf(stderr, ": %s\n", reason);
    va_end(args);
    tcdrain(STDERR_FILENO);
    /* QEMU exits instead of rebooting. */
    reboot(RB_AUTOBOOT);
    _exit(EXIT_FAILURE);
}

/* The file holds records of the form key=value, each ended by a zero byte. */
static void read_settings(void)
{
    FILE *file = fopen("/settings", "re");

    if (!file)
        die("open /settings");
    for (;;) {
        char *record = NULL;
        size_t size = 0;

        if (getdelim(&record, &size, '\0', file) < 0) {
            free(record);
            break;
        }
        records = reallocarray(records, record_count + 1, sizeof(*records));
        if (!records)
            die("read /settings");
        records[record_count++] = record;
    }
    fclose(file);
}

static char *value_of(char *record, const char *key)
{
    size_t length = strlen(key);

    return strncmp(record, key, length) == 0 && record[length] == '=' ? record + length + 1 : NULL;
}

char **setting_list(const char *key)
{
    char **values = calloc(record_count + 1, sizeof(*values));
    size_t count = 0;

    if (!values)
        die("list %s", key);
    for (size_t i = 0; i < record_count; i++)
        if ((values[count] = value_of(records[i], key)))
            count++;
    return values;
}

const char *setting(const char *key)
{
    for (size_t i = 0; i < record_count; i++)
        if (value_of(records[i], key))
            return value_of(records[i], key);
    return NULL;
}

int main(void)
{
    char report[256];

    if (getpid() != 1) {
        fputs("This is the first process of npu-vm's guest, and of no use elsewhere.\n", stderr);
        return EXIT_FAILURE;
    }
    read_settings();
    system_load_boot_modules();
    mounts_set_up();
    int channel = channel_open();
    int log = kernel_log_open();

    channel_send(FRAME_HELLO, NULL, 0);
    system_configure();
    system_load_driver();
    mounts_seal();

    uint8_t status = command_run(channel);

    sync();
    if (setting("leak-check") && !command_was_stopped())
        system_report_leaks();
    if (kernel_log_find_report(log, report, sizeof(report)))
        channel_send(FRAME_KERNEL_REPORT, report, strlen(report));
    channel_send(FRAME_EXIT, &status, sizeof(status));
    for (;;)
        pause();
}

// SPDX-License-Identifier: MIT
#include "init.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include "kernel_log.h"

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

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--tsc-khz") == 0)
        return printf("%lu\n", tsc_measure_khz()) < 0;
    if (getpid() != 1) {
        fputs("This is the first process of npu-vm's guest, and of no use elsewhere.\n", stderr);
        return EXIT_FAILURE;
    }
    settings_read();
    system_load_modules("boot-module");
    mounts_set_up();
    int channel = channel_open();
    int log = kernel_log_open();

    channel_send(FRAME_HELLO, 0, NULL, 0);
    system_configure();
    network_start();
    system_load_driver();
    mounts_seal();
    server_run(channel, log);
    channel_send(FRAME_DONE, 0, NULL, 0);
    for (;;)
        pause();
}

/* SPDX-License-Identifier: MIT */
/* The guest's first process: it sets the system up, runs one command and talks to npu-vm. */
#ifndef NPU_VM_INIT_H
#define NPU_VM_INIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* init.c */

/* Prints the message and errno's text on the console, and ends the guest. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* npu-vm's settings. A key can have many values; the list ends with NULL. */
char **setting_list(const char *key);
const char *setting(const char *key);

/* mounts.c */

/* Switches from the initramfs to the guest's root. */
void mounts_set_up(void);
/* Hides the host's udev rules and settings. */
void mounts_prepare_udev(void);
/* Makes the root read-only, unless the user has asked for one in RAM. */
void mounts_seal(void);

/* system.c */

void system_load_module(const char *path, const char *parameters);
void system_load_boot_modules(void);
void system_configure(void);
void system_load_driver(void);
void system_report_leaks(void);

/* channel.c: frames on a virtio port. npu_vm/channel.py is the other end. */

enum frame_type {
    /* To the host */
    FRAME_HELLO = 'h',
    FRAME_STDOUT = '1',
    FRAME_STDERR = '2',
    FRAME_WANT_STDIN = 'w', /* the host may send one more FRAME_STDIN */
    FRAME_REQUEST = 'q',    /* a line from npu-vm-ctl */
    FRAME_KERNEL_REPORT = 'k',
    FRAME_EXIT = 'x', /* one byte, the status */
    /* To the guest */
    FRAME_STDIN = '0', /* empty at the end of input */
    FRAME_REPLY = 'r',
    FRAME_WINDOW = 's', /* struct winsize */
    FRAME_STOP = 'c',   /* kill the command, and end as usual */
};

#define FRAME_MAX 32000

struct frame {
    uint16_t type;
    uint16_t size;
    char data[FRAME_MAX];
};

/* Returns a descriptor to poll for frames. */
int channel_open(void);
void channel_send(enum frame_type type, const void *data, size_t size);
/* False if nothing had arrived after all. */
bool channel_receive(struct frame *out_frame);

/* command.c */

/* Runs the command, relaying its streams, then ends all processes. Returns the exit status. */
int command_run(int channel);
/* True if it was npu-vm that ended the command. */
bool command_was_stopped(void);

#endif

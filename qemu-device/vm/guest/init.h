/* SPDX-License-Identifier: MIT */
/* The guest's first process: it sets the system up, and runs the commands that npu-vm sends. */
#ifndef NPU_VM_INIT_H
#define NPU_VM_INIT_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* init.c */

/* Prints the message and errno's text on the console, and ends the guest. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* settings.c */

/* Records of the form key=value, each ended by a zero byte. A key can have many values. */
struct settings {
    char *text;
    size_t size;
};

/* The first value, or NULL. */
const char *settings_find(const struct settings *settings, const char *key);
/* All values, and then NULL. The caller frees the list, and not the values. */
char **settings_list(const struct settings *settings, const char *key);

/* Reads the settings of the whole guest, which the next two functions look in. */
void settings_read(void);
const char *setting(const char *key);
char **setting_list(const char *key);

/* mounts.c */

/* Switches from the initramfs to the guest's root. */
void mounts_set_up(void);
/* Hides the host's udev rules and settings. */
void mounts_prepare_udev(void);
/* Makes the root read-only, unless the user has asked for one in RAM. */
void mounts_seal(void);

/* network.c */

/* Sets the host name, and starts the loopback interface and a node's own. */
void network_start(void);

/* system.c */

void system_write_file(const char *path, const char *text);
void system_load_module(const char *path, const char *parameters);
void system_load_modules(const char *key);
void system_configure(void);
void system_load_driver(void);
void system_report_leaks(void);

/* tsc.c */

/* The rate of this CPU's time stamp counter. Blocks for 10 ms. */
unsigned long tsc_measure_khz(void);

/* debugger.c */

/* Does what --gdb needs before the driver is loaded. Can block until gdb has attached. */
void debugger_prepare(void);

/* channel.c: frames on a virtio port. npu_vm/channel.py is the other end. */

enum frame_type {
    /* To the host, about the guest */
    FRAME_HELLO = 'h',
    FRAME_SYMBOLS = 'y', /* a piece of /proc/kallsyms; empty at the end */
    FRAME_READY = 'a',   /* commands may come */
    FRAME_REQUEST = 'q', /* a line from npu-vm-ctl */
    FRAME_KERNEL_REPORT = 'k',
    FRAME_DONE = 'd', /* QEMU may be killed */
    /* To the host, about a command */
    FRAME_STDOUT = '1',
    FRAME_STDERR = '2',     /* also about the guest */
    FRAME_WANT_STDIN = 'w', /* the host may send one more FRAME_STDIN */
    FRAME_EXIT = 'x',       /* one byte, the status */
    /* To the guest, about itself */
    FRAME_GO = 'g', /* load the driver */
    FRAME_REPLY = 'r',
    FRAME_SHUT_DOWN = 'c', /* one byte, which is 0 to leave out the leak check */
    /* To the guest, about a command */
    FRAME_START = 'n',   /* its settings */
    FRAME_STDIN = '0',   /* empty at the end of input */
    FRAME_WRITTEN = 'o', /* another OUTPUT_STEP bytes of its output have been written */
    FRAME_WINDOW = 's',  /* struct winsize */
    FRAME_SIGNAL = 'i',  /* one byte, the number */
    FRAME_ABANDON = 'b', /* nobody listens any more: kill it and its descendants */
};

/* A command waits while two steps of its output are on their way, and so holds up no other. */
#define OUTPUT_STEP (128L * 1024)
/* The most data in a frame to the host. */
#define FRAME_MAX 32000

struct frame {
    uint32_t type;
    uint32_t command; /* the host's number for it; 0 is the guest */
    uint32_t size;
    char data[]; /* a zero byte follows it in a received frame */
};

/* Returns a descriptor to poll for frames. */
int channel_open(void);
void channel_send(enum frame_type type, uint32_t command, const void *data, size_t size);
/* Sends a file as frames about the guest. False if it is empty. */
bool channel_send_file(enum frame_type type, const char *path);
/* The caller frees the frame. NULL if nothing had arrived after all. */
struct frame *channel_receive(void);

/* process.c */

/*
 * Starts a command in a session of its own, and gives our ends of its descriptors 0 to 2. The last
 * is -1 if it shares the one before. Returns -1, with errno, if the guest is short of something.
 */
pid_t process_start(const struct settings *settings, int out_streams[3]);
void process_kill_with_descendants(pid_t pid);

/* command.c: the running commands */

#define COMMAND_MAX     64
#define COMMAND_WATCHES (3 * COMMAND_MAX)

/* Takes the frame over. */
void commands_handle(struct frame *frame);
/* Fills in COMMAND_WATCHES entries to poll, and relays the streams that poll() found ready. */
void commands_watch(struct pollfd *out_watches);
void commands_relay(const struct pollfd *watches);
bool commands_include(pid_t pid);
/* Sends the last output and the status of the command with this process, or with -1 of each. */
void commands_finish(pid_t pid, uint8_t status);

/* server.c */

/* Serves npu-vm and npu-vm-ctl until told to shut down, and then ends all other processes. */
void server_run(int channel, int kernel_log);

#endif

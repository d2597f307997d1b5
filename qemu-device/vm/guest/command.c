// SPDX-License-Identifier: MIT
/* Relays the streams of the running commands. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "init.h"

/* No pipe holds more. What comes after it is from processes that the command has left behind. */
#define LAST_OUTPUT_MAX (1024L * 1024)

enum {
    INPUT,
    OUTPUT,
    ERRORS
};

static struct command {
    uint32_t number; /* 0 in a free entry */
    pid_t pid;
    int streams[3];
    struct frame *input; /* what the command has not taken yet */
    size_t input_done;
    ssize_t output_under_way;
} commands[COMMAND_MAX];

static void close_stream(struct command *command, int stream)
{
    close(command->streams[stream]);
    command->streams[stream] = -1;
}

static struct command *find(uint32_t number)
{
    for (struct command *command = commands; command < commands + COMMAND_MAX; command++)
        if (command->number == number)
            return command;
    return NULL;
}

static void start(struct frame *frame)
{
    struct settings settings = {frame->data, frame->size};
    struct command *command = find(0);
    char text[128];
    int length;

    if (!command) {
        length = snprintf(text, sizeof(text), "npu-vm: a guest runs up to %d commands at once\n",
                          COMMAND_MAX);
    } else if ((command->pid = process_start(&settings, command->streams)) < 0) {
        length = snprintf(text, sizeof(text), "npu-vm: cannot start a process: %m\n");
    } else {
        command->number = frame->command;
        channel_send(FRAME_WANT_STDIN, command->number, NULL, 0);
        return;
    }
    channel_send(FRAME_STDERR, frame->command, text, length);
    channel_send(FRAME_EXIT, frame->command, &(uint8_t){126}, 1);
}

void commands_handle(struct frame *frame)
{
    struct command *command = find(frame->command);

    if (frame->type == FRAME_START) {
        start(frame);
    } else if (!command) {
        /* It has ended meanwhile. */
    } else if (frame->type == FRAME_STDIN && frame->size == 0) {
        close_stream(command, INPUT);
    } else if (frame->type == FRAME_STDIN && !command->input) {
        command->input = frame;
        command->input_done = 0;
        return;
    } else if (frame->type == FRAME_WRITTEN) {
        command->output_under_way -= OUTPUT_STEP;
    } else if (frame->type == FRAME_WINDOW) {
        ioctl(command->streams[OUTPUT], TIOCSWINSZ, frame->data);
    } else if (frame->type == FRAME_SIGNAL) {
        /* A very young process has no group yet. */
        if (kill(-command->pid, frame->data[0]))
            kill(command->pid, frame->data[0]);
    } else if (frame->type == FRAME_ABANDON) {
        process_kill_with_descendants(command->pid);
        for (int stream = INPUT; stream <= ERRORS; stream++)
            close_stream(command, stream);
    }
    free(frame);
}

/* False once there is nothing to read. */
static bool relay_output(struct command *command, int stream)
{
    static char data[FRAME_MAX];
    int fd = command->streams[stream];
    ssize_t size = fd < 0 ? 0 : read(fd, data, sizeof(data));

    if (size > 0) {
        channel_send(stream == OUTPUT ? FRAME_STDOUT : FRAME_STDERR, command->number, data, size);
        command->output_under_way += size;
    } else if (size == 0 || errno != EAGAIN) {
        close_stream(command, stream);
    }
    return size > 0;
}

static void relay_input(struct command *command)
{
    struct frame *input = command->input;
    ssize_t size = write(command->streams[INPUT], input->data + command->input_done,
                         input->size - command->input_done);

    if (size < 0 && errno != EAGAIN) {
        close_stream(command, INPUT);
    } else if (size > 0 && (command->input_done += size) == input->size) {
        free(input);
        command->input = NULL;
        channel_send(FRAME_WANT_STDIN, command->number, NULL, 0);
    }
}

void commands_watch(struct pollfd *out_watches)
{
    for (int i = 0; i < COMMAND_WATCHES; i++) {
        const struct command *command = &commands[i / 3];
        int stream = i % 3;
        bool wanted =
            stream == INPUT ? command->input != NULL : command->output_under_way < 2 * OUTPUT_STEP;

        out_watches[i].fd = command->number && wanted ? command->streams[stream] : -1;
        out_watches[i].events = stream == INPUT ? POLLOUT : POLLIN;
    }
}

void commands_relay(const struct pollfd *watches)
{
    for (int i = 0; i < COMMAND_WATCHES; i++) {
        if (watches[i].revents && i % 3 == INPUT)
            relay_input(&commands[i / 3]);
        else if (watches[i].revents)
            relay_output(&commands[i / 3], i % 3);
    }
}

bool commands_include(pid_t pid)
{
    for (struct command *command = commands; command < commands + COMMAND_MAX; command++)
        if (command->number && command->pid == pid)
            return true;
    return false;
}

void commands_finish(pid_t pid, uint8_t status)
{
    for (struct command *command = commands; command < commands + COMMAND_MAX; command++) {
        if (!command->number || (pid != -1 && pid != command->pid))
            continue;
        for (int stream = OUTPUT; stream <= ERRORS; stream++) {
            command->output_under_way = 0;
            while (command->output_under_way < LAST_OUTPUT_MAX && relay_output(command, stream))
                continue;
        }
        for (int stream = INPUT; stream <= ERRORS; stream++)
            close_stream(command, stream);
        channel_send(FRAME_EXIT, command->number, &status, sizeof(status));
        free(command->input);
        *command = (struct command){0};
    }
}

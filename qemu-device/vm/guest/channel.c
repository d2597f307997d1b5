// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "init.h"

#define DRIVER         "/sys/bus/virtio/drivers/virtio_console/"
#define NAP_US         2000
#define POLL_MS        100
#define RECONNECT_NAPS 250

static int port = -1;
/* Since the port last carried something. Before its first use it has all the time it needs. */
static long naps = LONG_MIN;

static int open_port(void)
{
    int fd = -1;

    /* The port appears some time after its driver has loaded. */
    while (fd < 0) {
        glob_t found;

        if (glob("/dev/vport*", 0, NULL, &found) == 0)
            fd = open(found.gl_pathv[0], O_RDWR | O_NONBLOCK | O_CLOEXEC);
        globfree(&found);
        if (fd < 0)
            usleep(NAP_US);
    }
    return fd;
}

int channel_open(void)
{
    if (port < 0)
        port = open_port();
    return port;
}

/*
 * On waking from a suspend, Linux 7.3 asks whether the port is connected before it has a buffer for
 * the answer, which QEMU then drops. Binding the driver anew makes it ask again.
 */
static void reconnect(void)
{
    glob_t found;

    if (glob(DRIVER "virtio[0-9]*", 0, NULL, &found) != 0)
        die("find the channel in " DRIVER);
    system_write_file(DRIVER "unbind", found.gl_pathv[0] + strlen(DRIVER));
    system_write_file(DRIVER "bind", found.gl_pathv[0] + strlen(DRIVER));
    globfree(&found);

    int fd = open_port();

    if (dup3(fd, port, O_CLOEXEC) < 0)
        die("reopen the channel");
    close(fd);
    naps = 0;
}

/* Waits until it is worth trying again. The port is disconnected for a while after a suspend. */
static void await(short event)
{
    struct pollfd watch = {.fd = port, .events = event};

    if (poll(&watch, 1, POLL_MS) < 0 || !(watch.revents & POLLHUP))
        return;
    usleep(NAP_US);
    if (++naps == RECONNECT_NAPS)
        reconnect();
}

/* The bytes that a read or a write has moved. If there are none, waits for the event. */
static size_t moved(ssize_t count, short event)
{
    if (count > 0) {
        naps = 0;
        return count;
    }
    if (count < 0 && errno != EINTR && errno != EAGAIN)
        die("%s the host", event == POLLIN ? "read from" : "write to");
    await(event);
    return 0;
}

void channel_send(enum frame_type type, uint32_t command, const void *data, size_t size)
{
    static char buffer[sizeof(struct frame) + FRAME_MAX];
    struct frame header = {type, command, size};

    memcpy(buffer, &header, sizeof(header));
    if (size)
        memcpy(buffer + sizeof(header), data, size);
    for (size_t done = 0; done < sizeof(header) + size;)
        done += moved(write(port, buffer + done, sizeof(header) + size - done), POLLOUT);
}

bool channel_send_file(enum frame_type type, const char *path)
{
    static char data[FRAME_MAX];
    FILE *file = fopen(path, "re");
    bool sent = false;

    if (!file)
        die("open %s", path);
    while (!feof(file) && !ferror(file)) {
        size_t size = fread(data, 1, sizeof(data), file);

        if (size)
            channel_send(type, 0, data, size);
        sent |= size > 0;
    }
    fclose(file);
    return sent;
}

/* The port reads as ended while it is disconnected. */
static bool receive(void *data, size_t size, bool may_be_absent)
{
    for (size_t done = 0; done < size;) {
        done += moved(read(port, (char *)data + done, size - done), POLLIN);
        if (may_be_absent && !done)
            return false;
    }
    return true;
}

struct frame *channel_receive(void)
{
    struct frame header, *frame;

    if (!receive(&header, sizeof(header), true))
        return NULL;
    frame = calloc(1, sizeof(header) + header.size + 1);
    if (!frame)
        die("read from the host");
    *frame = header;
    receive(frame->data, header.size, false);
    return frame;
}

// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "init.h"

static int port = -1;

int channel_open(void)
{
    /* The port appears some time after its driver has loaded. */
    while (port < 0) {
        glob_t found;

        if (glob("/dev/vport*", 0, NULL, &found) == 0)
            port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
        globfree(&found);
        if (port < 0)
            usleep(2000);
    }
    return port;
}

void channel_send(enum frame_type type, uint32_t command, const void *data, size_t size)
{
    static char buffer[sizeof(struct frame) + FRAME_MAX];
    struct frame header = {type, command, size};

    memcpy(buffer, &header, sizeof(header));
    if (size)
        memcpy(buffer + sizeof(header), data, size);
    for (size_t done = 0; done < sizeof(header) + size;) {
        ssize_t count = write(port, buffer + done, sizeof(header) + size - done);

        if (count < 0 && errno != EINTR)
            die("write to the host");
        done += count < 0 ? 0 : count;
    }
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

/* The port reads as ended while it is disconnected, as it briefly is after a suspend. */
static bool receive(void *data, size_t size, bool may_be_absent)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = read(port, (char *)data + done, size - done);

        if (count > 0) {
            done += count;
            continue;
        }
        if (count < 0 && errno != EINTR)
            die("read from the host");
        usleep(2000);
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

// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "init.h"

#define HEADER_SIZE offsetof(struct frame, data)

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

void channel_send(enum frame_type type, const void *data, size_t size)
{
    static struct frame frame;

    frame.type = type;
    frame.size = size;
    if (size)
        memcpy(frame.data, data, size);
    for (size_t done = 0; done < HEADER_SIZE + size;) {
        ssize_t count = write(port, (char *)&frame + done, HEADER_SIZE + size - done);

        if (count < 0 && errno != EINTR)
            die("write to the host");
        done += count < 0 ? 0 : count;
    }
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

bool channel_receive(struct frame *out_frame)
{
    if (!receive(out_frame, HEADER_SIZE, true))
        return false;
    if (out_frame->size > FRAME_MAX) {
        errno = EMSGSIZE;
        die("read from the host");
    }
    return receive(out_frame->data, out_frame->size, false);
}

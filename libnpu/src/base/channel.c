// SPDX-License-Identifier: MIT
#include "base/channel.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PATIENCE_SECONDS 5

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static int give_up(int channel)
{
    int saved = errno;

    close(channel);
    errno = saved;
    return -1;
}

static void limit_patience(int channel)
{
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

    setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
}

static int check_peer(int channel)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return give_up(channel);
    if (peer.uid != geteuid()) {
        errno = EPERM;
        return give_up(channel);
    }
    return channel;
}

static int open_socket(const char *name, struct sockaddr_un *out_address)
{
    *out_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(name) >= sizeof(out_address->sun_path)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(out_address->sun_path, name, strlen(name));
    if (name[0] == '@')
        out_address->sun_path[0] = '\0';
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

int npu_channel_listen(const char *name)
{
    struct sockaddr_un address;
    int listener = open_socket(name, &address);

    if (listener < 0)
        return -1;
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 64))
        return give_up(listener);
    return listener;
}

int npu_channel_accept(int listener)
{
    int channel = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (channel < 0)
        return -1;
    limit_patience(channel);
    return check_peer(channel);
}

int npu_channel_connect(const char *name)
{
    struct sockaddr_un address;
    int channel = open_socket(name, &address);

    if (channel < 0)
        return -1;
    limit_patience(channel);
    if (TEMP_FAILURE_RETRY(connect(channel, (struct sockaddr *)&address, sizeof(address))))
        return give_up(channel);
    return check_peer(channel);
}

bool npu_channel_send(int channel, const void *message, size_t size, int fd)
{
    struct iovec data = {(void *)message, size};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    union rights rights = {.bytes = {0}};

    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
        header.msg_control = &rights;
        header.msg_controllen = sizeof(rights);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &header, MSG_NOSIGNAL)) == (ssize_t)size;
}

bool npu_channel_receive(int channel, void *message, size_t size, int *out_fd)
{
    struct iovec data = {message, size};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    union rights rights;
    int fd = -1;

    if (out_fd) {
        header.msg_control = &rights;
        header.msg_controllen = CMSG_LEN(sizeof(fd));
    }

    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(channel, &header, MSG_CMSG_CLOEXEC));

    if (received < 0)
        return false;
    if (CMSG_FIRSTHDR(&header) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
    if ((size_t)received != size || header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        if (fd >= 0)
            close(fd);
        errno = header.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
        return false;
    }
    if (out_fd)
        *out_fd = fd;
    return true;
}

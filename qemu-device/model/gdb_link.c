// SPDX-License-Identifier: MIT
#include "gdb_link.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define FLAGS       (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define CONTROL_C   3
#define BYTES_A_GO  (2 * NPU_GDB_PACKET_SIZE)
#define END_UNKNOWN SIZE_MAX

/* Returns 0 once nothing is in the way. */
static int remove_stale(const struct sockaddr_un *address)
{
    struct stat status;

    if (lstat(address->sun_path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode) || status.st_uid != geteuid())
        return EEXIST;

    int probe = socket(AF_UNIX, SOCK_STREAM | FLAGS, 0);

    if (probe < 0)
        return errno;

    bool stale =
        connect(probe, (const struct sockaddr *)address, sizeof(*address)) && errno == ECONNREFUSED;

    close(probe);
    if (!stale)
        return EADDRINUSE;
    return unlink(address->sun_path) ? errno : 0;
}

int npu_gdb_link_open(struct npu_gdb_link *link, const char *path)
{
    struct sockaddr_un *address = &link->address;

    /* An empty name would be an abstract socket, which has no permissions. */
    if (!*path)
        return ENOENT;
    if (strlen(path) >= sizeof(address->sun_path))
        return ENAMETOOLONG;
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, path, strlen(path) + 1);
    link->client = -1;

    int error = remove_stale(address);

    if (error)
        return error;
    link->listener = socket(AF_UNIX, SOCK_STREAM | FLAGS, 0);
    if (link->listener < 0)
        return errno;
    /* The file gets the mode that the socket has when it is bound. */
    if (fchmod(link->listener, 0600) ||
        bind(link->listener, (const struct sockaddr *)address, sizeof(*address)) ||
        listen(link->listener, SOMAXCONN)) {
        error = errno;
        close(link->listener);
    }
    return error;
}

void npu_gdb_link_close(struct npu_gdb_link *link)
{
    npu_gdb_link_hang_up(link);
    unlink(link->address.sun_path);
    close(link->listener);
}

void npu_gdb_link_hang_up(struct npu_gdb_link *link)
{
    if (link->client < 0)
        return;
    /* A child of the program may have the descriptor too. */
    shutdown(link->client, SHUT_RDWR);
    close(link->client);
    link->client = -1;
}

bool npu_gdb_link_accept(struct npu_gdb_link *link, bool may_replace)
{
    int client = accept4(link->listener, NULL, NULL, FLAGS);
    struct ucred peer;

    if (client < 0)
        return false;
    if (!may_replace ||
        getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
        (peer.uid != geteuid() && peer.uid != 0)) {
        close(client);
        return true;
    }
    npu_gdb_link_hang_up(link);
    link->client = client;
    link->in_packet = false;
    link->sent[0] = '\0';
    return true;
}

/* gdb waits for each reply, so a client that lets the socket fill up is none. */
static void put(struct npu_gdb_link *link, const char *text)
{
    size_t size = strlen(text);

    if (send(link->client, text, size, MSG_NOSIGNAL) != (ssize_t)size)
        shutdown(link->client, SHUT_RDWR);
}

static unsigned int checksum(const char *text)
{
    uint8_t sum = 0;

    while (*text)
        sum += (uint8_t)*text++;
    return sum;
}

void npu_gdb_link_send(struct npu_gdb_link *link, const char *text)
{
    snprintf(link->sent, sizeof(link->sent), "$%s#%02x", text, checksum(text));
    put(link, link->sent);
}

static bool is_intact(struct npu_gdb_link *link)
{
    char expected[3];

    if (link->end > NPU_GDB_PACKET_SIZE)
        return false;
    link->packet[link->end] = link->packet[link->length] = '\0';
    snprintf(expected, sizeof(expected), "%02x", checksum(link->packet));
    return strcasecmp(&link->packet[link->end + 1], expected) == 0;
}

/* No packet that we support is binary, so a '$' always starts a new one. */
static enum npu_gdb_input take(struct npu_gdb_link *link, char byte)
{
    if (byte == '$') {
        link->in_packet = true;
        link->length = 0;
        link->end = END_UNKNOWN;
        return NPU_GDB_NOTHING;
    }
    if (!link->in_packet) {
        if (byte == '-')
            put(link, link->sent);
        return byte == CONTROL_C ? NPU_GDB_INTERRUPT : NPU_GDB_NOTHING;
    }
    if (byte == '#' && link->end == END_UNKNOWN)
        link->end = link->length;
    if (link->length < sizeof(link->packet))
        link->packet[link->length] = byte;
    link->length++;
    if (link->end == END_UNKNOWN || link->length < link->end + strlen("#00"))
        return NPU_GDB_NOTHING;

    bool intact = is_intact(link);

    link->in_packet = false;
    put(link, intact ? "+" : "-");
    return intact ? NPU_GDB_PACKET : NPU_GDB_NOTHING;
}

/* A byte at a time, so that what has not been dealt with is still in the socket for poll(). */
enum npu_gdb_input npu_gdb_link_receive(struct npu_gdb_link *link)
{
    enum npu_gdb_input input = NPU_GDB_NOTHING;

    for (int i = 0; i < BYTES_A_GO && input == NPU_GDB_NOTHING; i++) {
        char byte;
        ssize_t count = recv(link->client, &byte, 1, 0);

        if (count <= 0)
            return count && errno == EAGAIN ? NPU_GDB_NOTHING : NPU_GDB_HANGUP;
        input = take(link, byte);
    }
    return input;
}

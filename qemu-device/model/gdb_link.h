/* SPDX-License-Identifier: MIT */
/* The stub's socket, and the framing of the remote protocol's packets. Nothing here blocks. */
#ifndef NPU_GDB_LINK_H
#define NPU_GDB_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/un.h>

#define NPU_GDB_PACKET_SIZE 0x1000

enum npu_gdb_input {
    NPU_GDB_NOTHING,
    NPU_GDB_PACKET,
    NPU_GDB_INTERRUPT,
    NPU_GDB_HANGUP,
};

struct npu_gdb_link {
    struct sockaddr_un address;
    int listener;
    int client; /* or -1 */

    /* What has come since a '$', and where its '#' is. Both count on past the buffer's end. */
    bool in_packet;
    size_t length;
    size_t end;
    char packet[NPU_GDB_PACKET_SIZE + sizeof("#00")];
    char sent[NPU_GDB_PACKET_SIZE + sizeof("$#00")]; /* for gdb to ask for again */
};

/*
 * Makes a socket that only this user can connect to. It takes the place of one that nobody listens
 * on, but of no other file. Returns errno.
 */
int npu_gdb_link_open(struct npu_gdb_link *link, const char *path);
void npu_gdb_link_close(struct npu_gdb_link *link);

/* Takes a connection, which is dropped unless it may replace the client. False if that fails. */
bool npu_gdb_link_accept(struct npu_gdb_link *link, bool may_replace);
void npu_gdb_link_hang_up(struct npu_gdb_link *link);

/* Reads up to the next thing of note. A packet is then a string in link->packet. */
enum npu_gdb_input npu_gdb_link_receive(struct npu_gdb_link *link);
/* A failure shows as a later NPU_GDB_HANGUP. */
void npu_gdb_link_send(struct npu_gdb_link *link, const char *text);

#endif

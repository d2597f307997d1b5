/* SPDX-License-Identifier: MIT */
/*
 * Handles that are plain bytes. Only a socket can carry a descriptor to another process, so the
 * exporter offers it on one, and the handle is a ticket: where to ask, and a secret to show.
 */
#ifndef NPU_RUNTIME_IPC_H
#define NPU_RUNTIME_IPC_H

#include "runtime/api.h"

#define NPU_SECRET_SIZE 16

enum npu_offer_kind {
    NPU_OFFER_MEMORY = 1,
    NPU_OFFER_HOST_MEMORY,
    NPU_OFFER_DIRECT_EVENT,
    NPU_OFFER_FENCED_EVENT,
};

/* The contents of an npu_ipc_handle. */
struct npu_ticket {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint64_t counter; /* names the exporter's socket */
    uint8_t secret[NPU_SECRET_SIZE];
    uint64_t offset;
    int32_t pid; /* for messages */
    uint32_t reserved[5];
};

struct npu_offer;

/* Takes fd over, even if it fails. */
npu_status npu_offer_create(enum npu_offer_kind kind, int fd, struct npu_offer **out_offer);
void npu_offer_withdraw(struct npu_offer *offer);
void npu_offer_describe(const struct npu_offer *offer, size_t offset, npu_ipc_handle *out_handle);

npu_status npu_ticket_read(const npu_ipc_handle *handle, const char *name,
                           struct npu_ticket *out_ticket);
npu_status npu_ticket_redeem(const struct npu_ticket *ticket, const char *name, int *out_fd);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * Handles that are plain bytes. Only a socket can carry a descriptor to another process, so the
 * exporter listens on one. A handle says where to ask, and holds a secret to show there.
 */
#ifndef NPU_RUNTIME_IPC_H
#define NPU_RUNTIME_IPC_H

#include "runtime/api.h"

#define NPU_SECRET_SIZE 16

/* When the layout of something shared changes, it gets a new number. */
enum npu_export_kind {
    NPU_EXPORT_MEMORY = 1,
    NPU_EXPORT_HOST_MEMORY = 2,
    NPU_EXPORT_FENCED_EVENT = 4,
    NPU_EXPORT_DIRECT_EVENT = 5,
    NPU_EXPORT_CHECKER_LOG = 6, /* asked for with the secret of its memory */
};

/* The contents of an npu_ipc_handle. */
struct npu_handle {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint64_t process; /* names the exporter's socket */
    uint8_t secret[NPU_SECRET_SIZE];
    uint64_t offset;
    int32_t pid; /* for messages */
    uint32_t reserved[5];
};

static inline bool npu_handle_is_memory(const struct npu_handle *handle)
{
    return handle->kind == NPU_EXPORT_MEMORY || handle->kind == NPU_EXPORT_HOST_MEMORY;
}

struct npu_export;

/* Takes fd over, even if it fails. */
npu_status npu_export_create(enum npu_export_kind kind, int fd, struct npu_export **out_export);
void npu_export_destroy(struct npu_export *export);
/* fd may be -1. It stays the caller's, and must stay open as long as the export. */
void npu_export_set_log(struct npu_export *export, int fd);
void npu_export_get_handle(const struct npu_export *export, size_t offset,
                           npu_ipc_handle *out_handle);

npu_status npu_handle_parse(const npu_ipc_handle *bytes, const char *name,
                            struct npu_handle *out_handle);
/* Asks the exporter for the descriptor, which the caller closes. */
npu_status npu_handle_fetch(const struct npu_handle *handle, const char *name, int *out_fd);

/*
 * A number by which other processes can tell whether this one lives. A pid would not do: it is
 * reused, it differs between namespaces, and it stays in use until the parent has waited.
 */
npu_status npu_ipc_get_process(uint64_t *out_process);
bool npu_ipc_process_has_ended(uint64_t process);

#endif

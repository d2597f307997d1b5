/* SPDX-License-Identifier: MIT */
/*
 * The device model's interface to its host: QEMU, or libnpu's in-process back end. The library
 * exports one symbol, so that a host can load it with dlopen() and check its version.
 */
#ifndef NPU_MODEL_H
#define NPU_MODEL_H

#include <stdbool.h>
#include <stdint.h>

#define NPU_MODEL_LIBRARY "libnpu-model.so.1"
#define NPU_MODEL_ABI     2

struct npu_model;

/* Callbacks come from the model's threads and from inside its entry points. None may block. */
struct npu_model_host {
    /*
     * Returns the memory at a bus address and shortens *size to what is contiguous there, or
     * returns NULL if it is not RAM. The memory must stay valid until unmap() of that pointer.
     */
    void *(*map)(void *opaque, uint64_t address, uint64_t *size, bool write);
    void (*unmap)(void *opaque, void *pointer);
    /*
     * Optional: the device has written to memory from map(), or from several that are adjacent. It
     * says so before the head passes the packet, before it unmaps, and before a pause returns.
     */
    void (*wrote)(void *opaque, void *pointer, uint64_t size);
    /* Makes a range of device memory read as zero, giving its pages back if it can. */
    void (*discard)(void *opaque, uint64_t offset, uint64_t size);
    void (*interrupt)(void *opaque, unsigned int vector);
    /* Optional: a thread calls the first three only between these two, and one at a time. */
    void (*thread_start)(void *opaque);
    void (*thread_stop)(void *opaque);
    /* Optional: the driver made a mistake, such as an access to a register that does not exist. */
    void (*guest_error)(void *opaque, const char *message);
    /* Optional: gdb has stopped the core, or let it go on. No time-out should run meanwhile. */
    void (*hold)(void *opaque, bool hold);
};

struct npu_model_config {
    const struct npu_model_host *host;
    void *opaque;
    void *memory; /* device memory: page-aligned, zeroed, the host's to free */
    uint64_t memory_size;
    uint8_t uuid[16];
    /* Tiles that run at once; 0 for one per CPU. The first device's value sizes the shared pool. */
    unsigned int threads;
};

/* Thread-safe, but for destroy(). */
struct npu_model_api {
    unsigned int abi;
    /* NULL, with errno set, on failure. */
    struct npu_model *(*create)(const struct npu_model_config *config);
    void (*destroy)(struct npu_model *model);
    /* The register BAR; size is 4 or 8. */
    uint64_t (*read)(struct npu_model *model, uint64_t offset, unsigned int size);
    void (*write)(struct npu_model *model, uint64_t offset, uint64_t value, unsigned int size);
    void (*doorbell)(struct npu_model *model, unsigned int queue, uint32_t value);
    /* A function or bus reset; the same as NPU_CONTROL_RESET. */
    void (*reset)(struct npu_model *model);
    /* Surprise removal: a reset, after which registers read ~0 and writes do nothing. */
    void (*unplug)(struct npu_model *model);
    /*
     * The bus addresses from first to last, inclusive, have changed their meaning. Waits for the
     * tiles that are executing, if it must, and unmaps what map() gave for them. Work goes on with
     * new translations, and faults if there are none.
     */
    void (*revoke)(struct npu_model *model, uint64_t first, uint64_t last);
    /*
     * Pausing waits for the tiles that are executing. From then on the device writes no memory, and
     * its clock stands still, even across a reset. Doorbells and requests wait. Calls do not nest.
     */
    void (*set_paused)(struct npu_model *model, bool paused);
    /*
     * Before the first boot: serves gdb, for this user alone, on a new Unix socket that lasts until
     * unplug(). With wait, the core executes nothing until gdb lets it. Returns 0 or an errno.
     */
    int (*debug)(struct npu_model *model, const char *socket_path, bool wait);
};

extern __attribute__((visibility("default"))) const struct npu_model_api npu_model_api;

#endif

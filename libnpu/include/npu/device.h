/* SPDX-License-Identifier: MIT */
/* Devices. A device is an ordinal, after NPU_VISIBLE_DEVICES, and is opened on first use. */
#ifndef NPU_DEVICE_H
#define NPU_DEVICE_H

#include <npu/base.h>

#define NPU_MAX_DEVICES 16

/*
 * Opens nothing and starts no thread, so the process may still fork. Fails if an environment
 * variable has a bad value, or with NPU_ERROR_NO_DEVICE if a device has no driver.
 */
NPU_API npu_status npu_device_count(int *out_count);

/*
 * For a process that stands in for CUDA: from now on CUDA_VISIBLE_DEVICES chooses among the devices
 * too. Returns false, and changes nothing, if a device has been opened before. Does not block.
 */
NPU_API bool npu_device_follow_cuda(void);

/* Whether this process has opened the device. False for a bad ordinal. */
NPU_API bool npu_device_is_open(int device);

typedef enum npu_submit_mode {
    NPU_SUBMIT_DIRECT, /* the process owns its rings */
    NPU_SUBMIT_FENCED, /* the kernel schedules; no waits on memory, but sync_files */
} npu_submit_mode;

typedef struct npu_device_properties {
    size_t struct_size;
    char name[64];
    char backend[8];  /* "drm" or "sim" */
    char node[64];    /* such as "/dev/accel/accel0"; empty on sim */
    char pci_bus[16]; /* such as "0000:01:00.0"; empty on sim */
    char firmware[32];
    uint8_t uuid[16];
    uint64_t memory_size;
    uint32_t index; /* the ordinal that it has without NPU_VISIBLE_DEVICES */
    uint32_t compute_units;
    uint32_t max_streams;
    npu_submit_mode submit_mode;
} npu_device_properties;
#define NPU_DEVICE_PROPERTIES_INIT NPU_STRUCT_INIT(npu_device_properties)

/*
 * Leaves the device closed, so the process may still fork. Does not block. Gives
 * NPU_ERROR_PERMISSION if the user may not use the device.
 */
NPU_API npu_status npu_device_get_properties(int device, npu_device_properties *out_properties);

/*
 * What the pools cache counts as used. On sim, each process has the whole capacity to itself. Does
 * not block. Gives NPU_ERROR_DEVICE_GONE once the device is removed.
 */
NPU_API npu_status npu_device_get_memory(int device, uint64_t *out_free, uint64_t *out_total);

/*
 * A clock, and for how much of it the device has run commands for any process. On sim it blocks
 * while it asks the user's other processes. Fails as npu_device_get_memory() does.
 */
NPU_API npu_status npu_device_get_busy_time(int device, uint64_t *out_busy_ns,
                                            uint64_t *out_now_ns);

/*
 * The busy share of the next 100 ms, from 0 to 100. Blocks for that long. Fails as
 * npu_device_get_memory() does.
 */
NPU_API npu_status npu_device_get_utilization(int device, unsigned int *out_percent);

typedef struct npu_process_info {
    size_t struct_size;
    int32_t pid;
    char name[20];
    uint64_t memory_bytes; /* of device memory */
    uint64_t busy_ns;      /* engine time so far */
} npu_process_info;
#define NPU_PROCESS_INFO_INIT NPU_STRUCT_INIT(npu_process_info)

/* A list's visitor. The item lasts for the call. It may call into libnpu. */
typedef void (*npu_process_fn)(const npu_process_info *process, void *user);

/*
 * Visits, before it returns, each process that has the device open and that the caller may see, the
 * caller included. On sim it blocks while it asks them. One that does not answer is left out.
 */
NPU_API npu_status npu_device_list_processes(int device, npu_process_fn visit, void *user);

/*
 * Waits for all that this process has queued on the device so far. In a callback of one of its
 * streams, it gives NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_device_synchronize(int device);

/*
 * Opens the device. Gives NPU_OK, or the failure that stopped this process's work on it. Does not
 * block.
 */
NPU_API npu_status npu_device_check(int device);

/*
 * Drops this process's unfinished work on the device and clears its failure. Other processes are
 * not touched. Pointers, streams, events and graphs stay valid, and events count as complete.
 * Memory keeps its contents, but whatever the dropped work was to write is undefined.
 *
 * Blocks until the pending callbacks have returned, so in a callback it gives
 * NPU_ERROR_INVALID_STATE. A device that was removed gives NPU_ERROR_DEVICE_GONE.
 */
NPU_API npu_status npu_device_reset(int device);

/*
 * The first half of npu_device_reset(), which blocks and fails in the same way: drops the work, and
 * leaves the device failed with NPU_ERROR_ABORTED, or with its earlier failure, until that call.
 */
NPU_API npu_status npu_device_stop(int device);

/* Whether device can address peer's memory. Opens neither, and does not block. */
NPU_API npu_status npu_device_can_access_peer(int device, int peer, bool *out_can);

/*
 * Lets operators on device use the memory of peer, which is another device. Copies need no such
 * call. It may be repeated, and does not block.
 */
NPU_API npu_status npu_device_enable_peer(int device, int peer);

/* Undoes npu_device_enable_peer() for later launches. It may be repeated, and does not block. */
NPU_API npu_status npu_device_disable_peer(int device, int peer);

#endif

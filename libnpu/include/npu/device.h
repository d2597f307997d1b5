/* SPDX-License-Identifier: MIT */
/* Devices. A device is an ordinal, after NPU_VISIBLE_DEVICES, and is opened on first use. */
#ifndef NPU_DEVICE_H
#define NPU_DEVICE_H

#include <npu/base.h>

#define NPU_MAX_DEVICES 16

/* Opens nothing and starts no thread, so the process may still fork. */
NPU_API npu_status npu_device_count(int *out_count);

/* Whether this process has opened the device. */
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

NPU_API npu_status npu_device_get_properties(int device, npu_device_properties *out_properties);

/* What the pools cache counts as used. On sim, each process has the whole capacity to itself. */
NPU_API npu_status npu_device_get_memory(int device, uint64_t *out_free, uint64_t *out_total);

/* A clock, and for how much of it the device has run commands for any process. */
NPU_API npu_status npu_device_get_busy_time(int device, uint64_t *out_busy_ns,
                                            uint64_t *out_now_ns);

/* The busy share of the next 100 ms, 0 to 100. Blocks for that long. */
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

/* Visits each process that has the device open and that the caller may see, itself included. */
NPU_API npu_status npu_device_list_processes(int device, npu_process_fn visit, void *user);

/* Waits for all that this process has queued on the device so far. */
NPU_API npu_status npu_device_synchronize(int device);

/* NPU_OK, or the failure that stopped this process's work on the device. Does not wait. */
NPU_API npu_status npu_device_check(int device);

/*
 * Drops this process's unfinished work on the device and clears its failure. Other processes are
 * not touched. Pointers, streams, events and graphs stay valid, and events count as complete.
 * Memory keeps its contents, but whatever the dropped work was to write is undefined.
 */
NPU_API npu_status npu_device_reset(int device);

/* Whether device can address peer's memory. */
NPU_API npu_status npu_device_can_access_peer(int device, int peer, bool *out_can);

/* Lets operators on device use peer's memory. Copies need no such call. Both may be repeated. */
NPU_API npu_status npu_device_enable_peer(int device, int peer);
NPU_API npu_status npu_device_disable_peer(int device, int peer);

#endif

/* SPDX-License-Identifier: MIT */
/* An open device, and its health. */
#ifndef NPU_RUNTIME_DEVICE_H
#define NPU_RUNTIME_DEVICE_H

#include "kmd/kmd.h"
#include "runtime/api.h"

/* The library's own: the default stream, and one for synchronous copies. */
enum npu_own_stream {
    NPU_STREAM_DEFAULT,
    NPU_STREAM_COPY,
    NPU_OWN_STREAMS
};

/* Never closed, so that objects can be destroyed in any order while the process exits. */
struct npu_device {
    int ordinal;
    uint32_t bit; /* its bit in a set of devices */
    struct npu_kmd *kmd;
    _Atomic uint32_t peers;           /* whose memory its operators may use */
    _Atomic uint32_t awaits;          /* whose streams its own have waited for */
    _Atomic unsigned int spin_misses; /* waits in a row that polling did not see end */

    _Atomic npu_status failure;
    _Atomic unsigned int generation;
    pthread_mutex_t failure_lock; /* to change failure, and for message */
    char message[NPU_MESSAGE_SIZE];
    pthread_mutex_t reset_lock;

    pthread_mutex_t streams_lock; /* to create, destroy and retire streams */
    npu_stream *_Atomic own_streams[NPU_OWN_STREAMS];
    _Atomic unsigned int stream_count;
    npu_stream *streams[NPU_MAX_STREAMS + NPU_OWN_STREAMS]; /* only ever appended to */
    unsigned int user_streams;  /* those that count against the limit: all but own and spare ones */
    npu_stream *ending_streams; /* destroyed, with work left */
    npu_stream *first_spare, *last_spare; /* a queue, so that a stale handle long stays stale */
    struct npu_stream_control *spare_controls;
    unsigned int spare_control_count;

    pthread_mutex_t slots_lock;
    STAILQ_HEAD(, npu_slot) slots; /* the one that has had the longest to fall idle comes first */
};

/* From the environment; fixed once a device is open. */
struct npu_settings {
    const struct npu_kmd_ops *ops;
    int device_count;
    int indices[NPU_MAX_DEVICES];
    npu_submit_mode mode;
    const struct npu_submit_ops *submit;
    bool launch_blocking;
    bool stress;
    uint64_t stress_seed;
};

extern struct npu_settings npu_settings;

/* By ordinal; NULL until it is opened. */
extern struct npu_device *_Atomic npu_devices[NPU_MAX_DEVICES];

#define npu_for_each_device(device)                                                                \
    for (struct npu_device *device = npu_device_after(-1); device;                                 \
         device = npu_device_after(device->ordinal))

struct npu_device *npu_device_after(int ordinal);

/* Opens it if need be. The message of a bad ordinal names the function and its argument. */
npu_status npu_device_get(int ordinal, const char *name, const char *argument,
                          struct npu_device **out_device);

/* Declares a variable for the device that an argument of the calling function names. */
#define NPU_DEVICE(variable, ordinal)                                                              \
    struct npu_device *variable;                                                                   \
    NPU_TRY(npu_device_get(ordinal, __func__, #ordinal, &(variable)))

/* For what belongs to no device in particular: one that is open and well, or else the first. */
npu_status npu_device_any(const char *name, struct npu_device **out_device);

/* health.c */

npu_status npu_device_diagnose(struct npu_device *device);

/* False if it takes npu_device_diagnose() to tell. */
static inline bool npu_device_is_plainly_well(const struct npu_device *device)
{
    return !(device->failure | *device->kmd->trouble | device->awaits);
}

/* NPU_OK, or the failure that has stopped the device's work, with its message. */
static inline npu_status npu_device_health(struct npu_device *device)
{
    return npu_likely(npu_device_is_plainly_well(device)) ? NPU_OK : npu_device_diagnose(device);
}

/* Fails if the device has been reset since it had that generation, which drops work unfinished. */
static inline npu_status npu_device_check_generation(const struct npu_device *device,
                                                     unsigned int generation)
{
    if (npu_likely(device->generation == generation))
        return NPU_OK;
    return npu_fail(NPU_ERROR_ABORTED, "npu_device_reset() dropped the work of device %d",
                    device->ordinal);
}

/* For a call into the back end that failed: the device's failure, if any, explains it better. */
npu_status npu_device_explain(struct npu_device *device, npu_status status);

/* A packet's tag for a launch. It leads a fault report back to both names; label may be NULL. */
uint32_t npu_tag(const char *name, const char *label);

/* inject.c */

/* Checks NPU_INJECT, before the first device is opened. */
npu_status npu_inject_load(int device_count);

/* Arms its entries for a device that has just been opened. */
npu_status npu_inject_at_open(struct npu_device *device);

#endif

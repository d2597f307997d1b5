/* SPDX-License-Identifier: MIT */
/* Faults on demand. NPU_INJECT holds the same text that npu_inject_parse() takes. */
#ifndef NPU_INJECT_H
#define NPU_INJECT_H

#include <npu/base.h>

typedef enum npu_inject_kind {
    NPU_INJECT_CLEAR,           /* "clear": disarm, and end any slowness */
    NPU_INJECT_ENGINE_HANG,     /* "engine-hang" */
    NPU_INJECT_MEMORY_ERROR,    /* "memory-error" */
    NPU_INJECT_SLOW,            /* "slow": argument microseconds a command; 1,000 if 0 */
    NPU_INJECT_FIRMWARE_CRASH,  /* "firmware-crash"; it and the next three hit the whole device */
    NPU_INJECT_FIRMWARE_LOCKUP, /* "firmware-lockup" */
    NPU_INJECT_LOST_INTERRUPT,  /* "lost-interrupt": argument interrupts, at least 1 */
    NPU_INJECT_DEVICE_GONE,     /* "device-gone" */
    /*
     * libnpu makes these itself, in the calling process alone. For them, after counts the device's
     * launches, allocations and collectives in turn, and not its packets.
     */
    NPU_INJECT_BIT_FLIP,      /* "bit-flip": bit argument of a result, from its highest */
    NPU_INJECT_OUT_OF_MEMORY, /* "out-of-memory": one allocation fails */
    NPU_INJECT_KILL,          /* "kill": the process gets SIGKILL as it calls a collective */
} npu_inject_kind;

#define NPU_INJECT_SELF     0
#define NPU_INJECT_EVERYONE (-1)

typedef struct npu_injection {
    size_t struct_size;
    npu_inject_kind kind;
    int32_t pid;    /* whose packets it aims at: a process, or one of the two above */
    uint64_t after; /* how many packets pass before it strikes */
    uint64_t argument;
} npu_injection;
#define NPU_INJECTION_INIT NPU_STRUCT_INIT(npu_injection)

/*
 * Reads "KIND[,after=N][,arg=N][,pid=N|all]", in any letter case and with _ or -. Fields that the
 * text does not name keep their values. Opens no device. Any other text gives
 * NPU_ERROR_INVALID_ARGUMENT.
 */
NPU_API npu_status npu_inject_parse(const char *text, npu_injection *out_injection);

/*
 * Arms a fault, without waiting for it to strike. On drm, whatever reaches beyond the caller's own
 * work needs root, or gives NPU_ERROR_PERMISSION. On sim, the user's other processes can be
 * reached, and the call blocks until they answer. The last three kinds need no privilege, and give
 * NPU_ERROR_INVALID_ARGUMENT if they aim at anyone but the caller.
 */
NPU_API npu_status npu_inject(int device, const npu_injection *injection);

#endif

// SPDX-License-Identifier: MIT
/* Decodes the driver's devcoredump. The file may come from anywhere, so none of it is trusted. */
#include <drm/npu_coredump.h>
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "npu_packet.h"
#include "npu_regs.h"
#include "smi.h"

#define MAX_DUMP_SIZE (1 << 20)
#define KERNEL_DUMPS  "/sys/class/devcoredump/devcd*/data"

#define COUNT(array)       (sizeof(array) / sizeof((array)[0]))
#define NAME(table, value) ((value) < COUNT(table) && (table)[value] ? (table)[value] : "unknown")

static const char *const causes[] = {
    [DRM_NPU_CAUSE_NONE] = "none",
    [DRM_NPU_CAUSE_FAULT] = "fault",
    [DRM_NPU_CAUSE_JOB_TIMEOUT] = "job time-out",
    [DRM_NPU_CAUSE_FIRMWARE_CRASH] = "firmware crash",
    [DRM_NPU_CAUSE_FIRMWARE_HANG] = "firmware hang",
    [DRM_NPU_CAUSE_BUS_ERROR] = "PCIe error",
    [DRM_NPU_CAUSE_REQUESTED] = "reset on request",
    [DRM_NPU_CAUSE_REMOVED] = "device removed",
    [DRM_NPU_CAUSE_SUSPEND] = "system suspend",
};

static const char *const outcomes[] = {
    [DRM_NPU_STATE_OK] = "none",
    [DRM_NPU_STATE_QUEUE_LOST] = "queue stopped",
    [DRM_NPU_STATE_FAULTED] = "context stopped",
    [DRM_NPU_STATE_DEVICE_RESET] = "device reset",
    [DRM_NPU_STATE_GONE] = "device gone",
};

/* Each reads on into the fault's number. */
static const char *const reasons[] = {
    [NPU_FAULT_UNMAPPED] = "access to the unmapped address",
    [NPU_FAULT_READ_ONLY] = "write to the read-only address",
    [NPU_FAULT_BUS] = "no memory behind the address",
    [NPU_FAULT_BAD_RING] = "bad ring tail",
    [NPU_FAULT_BAD_PACKET] = "bad packet field at offset",
    [NPU_FAULT_FORBIDDEN] = "wait on memory in a fenced queue, detail",
    [NPU_FAULT_INDEX] = "out-of-range index",
    [NPU_FAULT_NO_WORKSPACE] = "no workspace of size",
    [NPU_FAULT_MEMORY_ERROR] = "uncorrectable memory error at",
    [NPU_FAULT_ENGINE_HANG] = "hang of engine",
    [NPU_FAULT_PROGRAM] = "failure of a module's kernel, with its report at",
};

static const char *const core_states[] = {
    [NPU_CORE_OFF] = "off",         [NPU_CORE_BOOTING] = "booting",
    [NPU_CORE_READY] = "ready",     [NPU_CORE_BAD_IMAGE] = "bad image",
    [NPU_CORE_CRASHED] = "crashed",
};

/* RISC-V's exception codes. */
static const char *const exceptions[] = {
    [0] = "misaligned fetch", [1] = "fetch fault",     [2] = "illegal instruction",
    [3] = "breakpoint",       [4] = "misaligned load", [5] = "load fault",
    [6] = "misaligned store", [7] = "store fault",     [11] = "environment call",
    [19] = "hardware error",
};

static const char *const firmware_packets[] = {
    [NPU_PACKET_NOP] = "nop",       [NPU_PACKET_CALL] = "call",
    [NPU_PACKET_SKIP] = "skip",     [NPU_PACKET_SIGNAL] = "signal",
    [NPU_PACKET_WAIT] = "wait",     [NPU_PACKET_WRITE] = "write",
    [NPU_PACKET_POLL] = "poll",     [NPU_PACKET_TIMESTAMP] = "timestamp",
    [NPU_PACKET_STATUS] = "status", [NPU_PACKET_DELAY] = "delay",
};

static const char *const engines[] = {
    [NPU_ENGINE_DMA] = "dma",       [NPU_ENGINE_CUBE] = "cube",
    [NPU_ENGINE_VECTOR] = "vector", [NPU_ENGINE_INDEX] = "index",
    [NPU_ENGINE_RANDOM] = "random", [NPU_ENGINE_PROGRAMMABLE] = "programmable",
};

static void print_field(const char *label, const char *text, size_t size)
{
    printf("%-10s", label);
    print_text(text, size);
    putchar('\n');
}

static void print_summary(const struct drm_npu_coredump *dump)
{
    const struct drm_npu_context_info *fault = &dump->fault;
    time_t seconds = (time_t)(dump->realtime_ns / 1000000000);
    char date[32];
    struct tm parts;

    strftime(date, sizeof(date), "%F %T UTC", gmtime_r(&seconds, &parts));
    print_field("device:", dump->pci_address, sizeof(dump->pci_address));
    print_field("firmware:", dump->firmware_version, sizeof(dump->firmware_version));
    printf("time:     %s\n", date);
    printf("cause:    %s\n", NAME(causes, fault->cause));
    if (fault->cause == DRM_NPU_CAUSE_FAULT)
        printf("fault:    %s 0x%llx\n", NAME(reasons, fault->reason), fault->address);
    printf("recovery: %s\n", NAME(outcomes, fault->state));
    if (!dump->context_id)
        return;
    printf("process:  ");
    print_text(dump->process, sizeof(dump->process));
    printf(" (pid %u), context %u (%s), queue %u\n", dump->pid, dump->context_id,
           fault->mode == DRM_NPU_MODE_DIRECT ? "direct" : "fenced", fault->queue);
}

static void print_registers(const struct drm_npu_coredump *dump)
{
    puts("\nregisters:");
    printf("  ID           0x%016llx\n", dump->reg_id);
    printf("  STATE        0x%016llx  %s\n", dump->reg_state, NAME(core_states, dump->reg_state));
    printf("  TIME         0x%016llx\n", dump->reg_time);
    printf("  BUSY_TIME    0x%016llx\n", dump->reg_busy_time);
    if (dump->reg_state != NPU_CORE_CRASHED)
        return;
    printf("  CRASH_CAUSE  0x%016llx  %s\n", dump->reg_crash_cause,
           NAME(exceptions, dump->reg_crash_cause));
    printf("  CRASH_PC     0x%016llx\n", dump->reg_crash_pc);
    printf("  CRASH_VALUE  0x%016llx\n", dump->reg_crash_value);
}

static void print_packet(const struct drm_npu_context_info *fault)
{
    struct npu_packet_header header;

    if (fault->packet_bytes < sizeof(header))
        return;
    memcpy(&header, fault->packet, sizeof(header));
    printf("\npacket at 0x%llx, ring position %llu:\n  ", fault->packet_address,
           fault->ring_position);
    if (NPU_PACKET_ENGINE(header.type) < 0)
        printf("%s", NAME(firmware_packets, header.type));
    else
        printf("%s engine", NAME(engines, (size_t)NPU_PACKET_ENGINE(header.type)));
    printf(", type 0x%02x, flags 0x%02x, %u bytes, tag 0x%x", header.type, header.flags,
           header.size, header.tag);
    for (uint32_t at = 0; at < fault->packet_bytes; at++) {
        if (at % 16 == 0)
            printf("\n  %03x:", at);
        printf(" %02x", fault->packet[at]);
    }
    putchar('\n');
}

static void print_log(const char *log, size_t size)
{
    puts("\nfirmware log:");
    for (size_t at = 0; at < size;) {
        const char *end = memchr(log + at, '\n', size - at);
        size_t length = end ? (size_t)(end - log) - at : size - at;

        printf("  ");
        print_text(log + at, length);
        putchar('\n');
        at += length + 1;
    }
}

/* False if the file is not a dump of ours at all. */
static bool decode(const char *path)
{
    static char data[MAX_DUMP_SIZE];
    struct drm_npu_coredump dump = {0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    size_t size = file ? fread(data, 1, sizeof(data), file) : 0;

    if (!file || ferror(file))
        err(EXIT_FAILURE, "%s", path);
    fclose(file);
    memcpy(&dump, data, size < sizeof(dump) ? size : sizeof(dump));
    if (dump.magic != DRM_NPU_COREDUMP_MAGIC)
        return false;
    if (size >= sizeof(dump) && dump.version != DRM_NPU_COREDUMP_VERSION)
        errx(EXIT_FAILURE, "%s: the dump has version %u, and this program reads version %d", path,
             dump.version, DRM_NPU_COREDUMP_VERSION);
    if (dump.header_size < sizeof(dump) || dump.header_size > size ||
        dump.log_size > size - dump.header_size ||
        dump.fault.packet_bytes > sizeof(dump.fault.packet))
        errx(EXIT_FAILURE, "%s: the dump is cut short or damaged", path);

    print_field("file:", path, strlen(path));
    print_summary(&dump);
    print_registers(&dump);
    print_packet(&dump.fault);
    print_log(data + dump.header_size, dump.log_size);
    return true;
}

void dump_decode(const char *path)
{
    bool found = false;
    glob_t dumps;

    if (path) {
        if (!decode(path))
            errx(EXIT_FAILURE, "%s: not a core dump of the npu driver", path);
        return;
    }
    if (glob(KERNEL_DUMPS, 0, NULL, &dumps) == 0)
        for (size_t i = 0; i < dumps.gl_pathc; i++)
            found |= decode(dumps.gl_pathv[i]);
    globfree(&dumps);
    if (!found)
        errx(EXIT_FAILURE, "the kernel holds no core dump of an NPU");
}

// SPDX-License-Identifier: MIT
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "smi.h"

static void add_process(const npu_process_info *info, void *user)
{
    struct device *device = user;

    if (info->pid == getpid())
        return;
    device->processes =
        reallocarray(device->processes, device->process_count + 1, sizeof(*device->processes));
    if (!device->processes)
        err(EXIT_FAILURE, "cannot list the processes");
    device->processes[device->process_count++] = (struct process){.info = *info};
}

static void read_device(struct device *device, int ordinal)
{
    uint64_t free_bytes, total;

    *device = (struct device){.ordinal = ordinal, .properties = NPU_DEVICE_PROPERTIES_INIT};
    if (npu_device_get_properties(ordinal, &device->properties) != NPU_OK ||
        npu_device_get_memory(ordinal, &free_bytes, &total) != NPU_OK ||
        npu_device_get_busy_time(ordinal, &device->busy_ns, &device->now_ns) != NPU_OK ||
        npu_device_list_processes(ordinal, add_process, device) != NPU_OK) {
        snprintf(device->error, sizeof(device->error), "%s", npu_last_error());
        return;
    }
    /* In process, every program has a device of its own, and ours says nothing about theirs. */
    if (strcmp(device->properties.backend, "sim") == 0)
        for (size_t i = 0; i < device->process_count; i++)
            device->memory_used += device->processes[i].info.memory_bytes;
    else
        device->memory_used = total - free_bytes;
}

/* A counter starts again when the device is reset, or when a process leaves. */
static unsigned int percent(uint64_t busy_before, uint64_t busy_after, uint64_t elapsed)
{
    uint64_t busy = busy_after > busy_before ? busy_after - busy_before : 0;

    return busy >= elapsed ? 100 : (100 * busy + elapsed / 2) / elapsed;
}

static void compare(struct device *device, const struct device *before)
{
    if (device->error[0] || before->error[0] || device->now_ns <= before->now_ns)
        return;
    uint64_t elapsed = device->now_ns - before->now_ns;

    device->utilization = percent(before->busy_ns, device->busy_ns, elapsed);
    for (size_t i = 0; i < device->process_count; i++) {
        struct process *process = &device->processes[i];

        for (size_t j = 0; j < before->process_count; j++)
            if (before->processes[j].info.pid == process->info.pid)
                process->utilization =
                    percent(before->processes[j].info.busy_ns, process->info.busy_ns, elapsed);
    }
}

void snapshot_take(struct snapshot *snapshot, int device, const struct snapshot *previous)
{
    int count;

    if (npu_device_count(&count) != NPU_OK)
        errx(EXIT_FAILURE, "%s", npu_last_error());
    if (device >= count)
        errx(EXIT_FAILURE, "there is no device %d: the count is %d", device, count);
    snapshot->count = device == ALL_DEVICES ? count : 1;
    for (int i = 0; i < snapshot->count; i++) {
        read_device(&snapshot->devices[i], device == ALL_DEVICES ? i : device);
        if (previous && i < previous->count)
            compare(&snapshot->devices[i], &previous->devices[i]);
    }
}

void snapshot_release(struct snapshot *snapshot)
{
    for (int i = 0; i < snapshot->count; i++)
        free(snapshot->devices[i].processes);
    snapshot->count = 0;
}

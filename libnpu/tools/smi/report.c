// SPDX-License-Identifier: MIT
/* The table and the JSON. A process chooses its own name, so names are never printed as they are.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/json_string.h"
#include "smi.h"

#define JSON_VERSION 1
#define REPLACEMENT  0xfffd

/* Takes one character from text that need not be valid: the kernel cuts names at any byte. */
static wchar_t next_character(const char **text, const char *end)
{
    mbstate_t state = {0};
    wchar_t character;
    size_t length = mbrtowc(&character, *text, end - *text, &state);
    bool valid = length > 0 && length <= (size_t)(end - *text) && character <= 0x10ffff;

    *text += valid ? length : 1;
    return valid ? character : REPLACEMENT;
}

int print_text(const char *text, size_t size)
{
    const char *end = text + strnlen(text, size);
    int columns = 0;

    while (text < end) {
        wchar_t character = next_character(&text, end);

        if (character == REPLACEMENT || !iswprint(character))
            character = '?';
        printf("%lc", character);
        columns += wcwidth(character);
    }
    return columns;
}

uint64_t mebibytes(uint64_t bytes)
{
    return (bytes + (1 << 20) - 1) >> 20;
}

static void print_device_row(const struct device *device)
{
    const npu_device_properties *p = &device->properties;

    printf("%3d  ", device->ordinal);
    if (device->error[0]) {
        printf("error: %s\n", device->error);
        return;
    }
    printf("%-24s  %-12s  %-10s  %7" PRIu64 " / %5" PRIu64 "  %3u%%\n", p->name,
           p->pci_bus[0] ? p->pci_bus : "-", p->firmware, mebibytes(device->memory_used),
           mebibytes(p->memory_size), device->utilization);
}

void report_table(const struct snapshot *snapshot)
{
    size_t listed = 0;

    if (!snapshot->count) {
        puts("No devices.");
        return;
    }
    printf("%3s  %-24s  %-12s  %-10s  %15s  %4s\n", "NPU", "Name", "Bus", "Firmware",
           "Memory (MiB)", "Busy");
    for (int i = 0; i < snapshot->count; i++)
        print_device_row(&snapshot->devices[i]);

    for (int i = 0; i < snapshot->count; i++) {
        const struct device *device = &snapshot->devices[i];

        for (size_t j = 0; j < device->process_count; j++) {
            const struct process *process = &device->processes[j];

            if (!listed++)
                printf("\n%3s  %8s  %-40s  %15s  %4s\n", "NPU", "PID", "Process", "Memory (MiB)",
                       "Busy");
            printf("%3d  %8d  ", device->ordinal, process->info.pid);
            int columns = print_text(process->info.name, sizeof(process->info.name));

            printf("%*s  %15" PRIu64 "  %3u%%\n", 40 - columns, "",
                   mebibytes(process->info.memory_bytes), process->utilization);
        }
    }
    if (!listed)
        puts("\nNo processes.");
}

static void json_string(const char *key, const char *text, size_t size)
{
    printf(", \"%s\": ", key);
    npu_json_put_string(stdout, text, size);
}

#define JSON_FIELD(object, field) json_string(#field, (object)->field, sizeof((object)->field))

static void json_processes(const struct device *device)
{
    printf(", \"processes\": [");
    for (size_t i = 0; i < device->process_count; i++) {
        const struct process *process = &device->processes[i];

        printf("%s{\"pid\": %d", i ? ", " : "", process->info.pid);
        JSON_FIELD(&process->info, name);
        printf(", \"memory_used\": %" PRIu64 ", \"busy_ns\": %" PRIu64 ", \"utilization\": %u}",
               process->info.memory_bytes, process->info.busy_ns, process->utilization);
    }
    putchar(']');
}

static void json_device(const struct device *device)
{
    const npu_device_properties *p = &device->properties;

    printf("{\"index\": %d", device->ordinal);
    if (device->error[0]) {
        JSON_FIELD(device, error);
        putchar('}');
        return;
    }
    JSON_FIELD(p, name);
    JSON_FIELD(p, backend);
    JSON_FIELD(p, node);
    JSON_FIELD(p, pci_bus);
    JSON_FIELD(p, firmware);
    printf(", \"uuid\": \"");
    for (size_t i = 0; i < sizeof(p->uuid); i++)
        printf("%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", p->uuid[i]);
    printf("\", \"compute_units\": %u, \"memory_total\": %" PRIu64 ", \"memory_used\": %" PRIu64
           ", \"utilization\": %u",
           p->compute_units, p->memory_size, device->memory_used, device->utilization);
    json_processes(device);
    putchar('}');
}

void report_json(const struct snapshot *snapshot)
{
    printf("{\"version\": %d, \"libnpu\": \"%s\", \"devices\": [", JSON_VERSION, npu_version());
    for (int i = 0; i < snapshot->count; i++) {
        printf("%s", i ? ", " : "");
        json_device(&snapshot->devices[i]);
    }
    puts("]}");
}

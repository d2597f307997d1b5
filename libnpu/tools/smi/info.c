// SPDX-License-Identifier: MIT
/*
 * `npu-smi info`, for build scripts that ask which Ascend chip there is. They pick words by their
 * place, so the first chip must stay the third word of the seventh line.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "smi.h"

#define RULE "+---------------+--------------+------------------------------+"

static const char *bus_of(const struct device *device)
{
    return device->properties.pci_bus[0] ? device->properties.pci_bus : "NA";
}

static void print_table(const struct snapshot *snapshot)
{
    printf("%s\n| npu-smi %-51s |\n%s\n", RULE, npu_version(), RULE);
    printf("| %-4s %-8s | %-12s | %-28s |\n", "NPU", "Name", "Health", "Firmware");
    printf("| %-13s | %-12s | %-9s %18s |\n", "Chip", "Bus-Id", "AICore(%)", "HBM-Usage(MB)");
    puts(RULE);
    for (int i = 0; i < snapshot->count; i++) {
        const struct device *device = &snapshot->devices[i];

        printf("| %-4d %-8s | %-12s | %-28s |\n", device->ordinal, ASCEND_CHIP,
               device->error[0] ? "Critical" : "OK", device->properties.firmware);
        printf("| %-13d | %-12s | %-9u %9" PRIu64 " / %6" PRIu64 " |\n%s\n", 0, bus_of(device),
               device->utilization, mebibytes(device->memory_used),
               mebibytes(device->properties.memory_size), RULE);
    }
}

#define FIELD(name, format, value) printf("\t%-18s: " format "\n", name, value)

static void print_list(const struct snapshot *snapshot)
{
    FIELD("Total Count", "%d", snapshot->count);
    for (int i = 0; i < snapshot->count; i++) {
        putchar('\n');
        FIELD("NPU ID", "%d", snapshot->devices[i].ordinal);
        FIELD("Chip Count", "%d", 1);
    }
}

static void print_board(const struct device *device)
{
    FIELD("NPU ID", "%d", device->ordinal);
    FIELD("Chip ID", "%d", 0);
    FIELD("Chip Type", "%s", "Ascend");
    FIELD("Chip Name", "%s", ASCEND_CHIP);
    FIELD("Product Name", "%s", device->properties.name);
    FIELD("PCIe Bus Info", "%s", bus_of(device));
    FIELD("Firmware Version", "%s", device->properties.firmware);
}

int info_main(int argc, char **argv)
{
    static struct snapshot before, now;
    int device = ALL_DEVICES, status = EXIT_SUCCESS;
    bool list = false, board = false;

    for (int option; (option = getopt(argc, argv, "lt:i:c:")) != -1;) {
        if (option == 'l')
            list = true;
        else if (option == 't' && strcasecmp(optarg, "board") == 0)
            board = true;
        else if (option == 'i')
            device = (int)parse_integer("-i", optarg, 0, NPU_MAX_DEVICES - 1);
        else if (option == 'c')
            parse_integer("-c", optarg, 0, 0);
        else
            errx(EXIT_USAGE, "'info' takes only -l, -t board, -i N and -c 0");
    }
    if (optind < argc || (list && board))
        errx(EXIT_USAGE, "'info' takes -l or -t board, and no operand");

    snapshot_take(&before, board && device == ALL_DEVICES ? 0 : device, NULL);
    if (!before.count)
        errx(EXIT_FAILURE, "there is no device");
    if (list) {
        print_list(&before);
    } else if (board) {
        print_board(&before.devices[0]);
    } else {
        pause_for(SAMPLE_SECONDS);
        snapshot_take(&now, device, &before);
        print_table(&now);
    }
    if (fflush(stdout))
        err(EXIT_FAILURE, "standard output");
    for (int i = 0; i < before.count; i++) {
        if (before.devices[i].error[0]) {
            warnx("device %d: %s", before.devices[i].ordinal, before.devices[i].error);
            status = EXIT_FAILURE;
        }
    }
    snapshot_release(&before);
    snapshot_release(&now);
    return status;
}

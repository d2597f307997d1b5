// SPDX-License-Identifier: MIT
/* Tells a machine that cannot be judged from a driver that fails. It asks only the PCI core. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "conformance.h"
#include "npu_regs.h"

#define HOW_TO_START "npu-vm --npus 2 --root -- npu-conformance"
#define MEMORY_SIZE  (4LL << 30)
#define NOBODY       65534

/* The result lasts until the next call. */
static const char *within(const char *device, const char *name)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", device, name);
    return path;
}

static unsigned long read_id(const char *device, const char *name)
{
    FILE *file = fopen(within(device, name), "re");
    char text[16];
    bool has_text = file && fgets(text, sizeof(text), file);

    if (file)
        fclose(file);
    return has_text ? strtoul(text, NULL, 16) : 0;
}

static bool has_usual_memory(const char *device)
{
    char name[16];
    struct stat bar;

    snprintf(name, sizeof(name), "resource%d", NPU_BAR_MEMORY);
    return stat(within(device, name), &bar) == 0 && bar.st_size == MEMORY_SIZE;
}

/* Returns the group that owns the device's node. */
static gid_t check_device(const char *device)
{
    const char *address = basename(device);
    char driver[PATH_MAX], node[PATH_MAX];
    struct stat status;
    glob_t found;

    if (!has_usual_memory(device))
        tap_bail_out("the tests need devices with 4G of memory, the default, unlike %s", address);
    if (!realpath(within(device, "driver"), driver))
        tap_bail_out("the NPU at %s has no driver: load one, or see dmesg for why its probe failed",
                     address);
    if (glob(within(device, "accel/accel*"), 0, NULL, &found))
        tap_bail_out("the driver %s has registered no accel node for the NPU at %s",
                     basename(driver), address);
    snprintf(node, sizeof(node), "/dev/accel/%s", basename(found.gl_pathv[0]));
    globfree(&found);

    if (stat(node, &status) || access(node, R_OK | W_OK))
        tap_bail_out("cannot use %s: %m", node);
    if (geteuid() == 0 && (status.st_mode & 0060) != 0060)
        tap_bail_out("most tests run as an ordinary user, so %s must be open to its group", node);
    tap_comment("%s: %s, driver %s", address, node, basename(driver));
    return status.st_gid;
}

struct user devices_check(void)
{
    struct user user = {.uid = NOBODY, .gid = NOBODY};
    struct utsname system;
    struct stat program;
    glob_t all = {0};
    int count = 0;

    if (uname(&system) == 0)
        tap_comment("Linux %s", system.release);
    glob("/sys/bus/pci/devices/*", 0, NULL, &all);
    for (size_t i = 0; i < all.gl_pathc && count < DEVICE_COUNT; i++)
        if (read_id(all.gl_pathv[i], "vendor") == NPU_PCI_VENDOR &&
            read_id(all.gl_pathv[i], "device") == NPU_PCI_DEVICE)
            user.groups[count++] = check_device(all.gl_pathv[i]);
    globfree(&all);
    if (count < DEVICE_COUNT)
        tap_bail_out("the tests need %d NPUs, and this machine has %s: run " HOW_TO_START,
                     DEVICE_COUNT, count ? "one" : "none");

    /* The programs may be in a home that only its owner can enter. */
    if (stat("/proc/self/exe", &program) == 0 && program.st_uid != 0) {
        user.uid = program.st_uid;
        user.gid = program.st_gid ? program.st_gid : NOBODY;
    }
    return user;
}

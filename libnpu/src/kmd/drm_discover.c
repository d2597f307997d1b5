// SPDX-License-Identifier: MIT
/* Finding the devices through udev, and their users through fdinfo. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <libudev.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kmd/drm_device.h"
#include "npu_regs.h"

#define MAX_CLIENTS 32 /* of one process on one device */

#define DRIVER_FOLDER "/sys/bus/pci/drivers/npu"

/* clang-format off */
#define UDEV_FUNCTIONS(X) \
    X(device_get_devnode) \
    X(device_get_parent) \
    X(device_get_sysattr_value) \
    X(device_get_sysname) \
    X(device_new_from_syspath) \
    X(device_unref) \
    X(enumerate_add_match_subsystem) \
    X(enumerate_get_list_entry) \
    X(enumerate_new) \
    X(enumerate_scan_devices) \
    X(enumerate_unref) \
    X(list_entry_get_name) \
    X(list_entry_get_next) \
    X(new) \
    X(unref)
/* clang-format on */

/* Loaded at run time: a wheel cannot carry LGPL code, and must run on a host that lacks it. */
static struct {
#define DECLARE(name) typeof(udev_##name) *(name);
    UDEV_FUNCTIONS(DECLARE)
} libudev;

static bool load_libudev(void)
{
    void *library = dlopen("libudev.so.1", RTLD_NOW | RTLD_LOCAL);

#define AND_FOUND(name) &&(libudev.name = dlsym(library, "udev_" #name))
    return library UDEV_FUNCTIONS(AND_FOUND);
}

/* Without libudev we see no device, which is only right where the driver is not loaded either. */
static npu_status enumerate_without_libudev(int *out_count)
{
    const char *cause = dlerror();

    *out_count = 0;
    if (access(DRIVER_FOLDER, F_OK) == 0)
        return npu_fail(NPU_ERROR_NO_DEVICE,
                        "finding the driver's devices needs libudev (%s): install it (on Debian, "
                        "libudev1), or set NPU_BACKEND=sim",
                        cause);
    npu_log(NPU_LOG_INFO, "not looking for PCI devices: %s", cause);
    return NPU_OK;
}

/* In the order of their PCI addresses. */
static struct found {
    char bus[16];
    char node[64];
} found[NPU_MAX_DEVICES];

static int compare_buses(const void *a, const void *b)
{
    return strcmp(((const struct found *)a)->bus, ((const struct found *)b)->bus);
}

static bool has_attribute(struct udev_device *device, const char *name, unsigned long value)
{
    const char *text = libudev.device_get_sysattr_value(device, name);

    return text && strtoul(text, NULL, 16) == value;
}

/* Adds the NPUs among a subsystem's devices to the list; those of "accel" have a node. */
static npu_status scan(struct udev *udev, const char *subsystem, struct found *list, int *out_count)
{
    struct udev_enumerate *search = libudev.enumerate_new(udev);
    struct udev_list_entry *entry;

    NPU_TRY_ALLOC(search);
    *out_count = 0;
    libudev.enumerate_add_match_subsystem(search, subsystem);
    libudev.enumerate_scan_devices(search);
    for (entry = libudev.enumerate_get_list_entry(search); entry;
         entry = libudev.list_entry_get_next(entry)) {
        struct udev_device *device =
            libudev.device_new_from_syspath(udev, libudev.list_entry_get_name(entry));
        const char *node = device ? libudev.device_get_devnode(device) : NULL;
        struct udev_device *pci = node ? libudev.device_get_parent(device) : device;

        if (pci && *out_count < NPU_MAX_DEVICES && has_attribute(pci, "vendor", NPU_PCI_VENDOR) &&
            has_attribute(pci, "device", NPU_PCI_DEVICE) &&
            has_attribute(pci, "class", NPU_PCI_CLASS << 8)) {
            struct found *npu = &list[(*out_count)++];

            snprintf(npu->bus, sizeof(npu->bus), "%s", libudev.device_get_sysname(pci));
            snprintf(npu->node, sizeof(npu->node), "%s", node ? node : "");
        }
        libudev.device_unref(device);
    }
    libudev.enumerate_unref(search);
    return NPU_OK;
}

npu_status npu_drm_enumerate(int *out_count)
{
    if (!load_libudev())
        return enumerate_without_libudev(out_count);

    struct found driverless[NPU_MAX_DEVICES];
    struct udev *udev = libudev.new();
    int driverless_count = 0;

    NPU_TRY_ALLOC(udev);

    npu_status status = scan(udev, "accel", found, out_count);

    if (status == NPU_OK && !*out_count)
        status = scan(udev, "pci", driverless, &driverless_count);
    libudev.unref(udev);
    NPU_TRY(status);
    if (driverless_count)
        return npu_fail(
            NPU_ERROR_NO_DEVICE,
            "the NPU at %s has no driver: load the module npu and see the kernel's log, "
            "or set NPU_BACKEND=sim",
            driverless[0].bus);
    qsort(found, (size_t)*out_count, sizeof(found[0]), compare_buses);
    return NPU_OK;
}

const char *npu_drm_node(int index)
{
    return found[index].node;
}

/* What one process has open of a device. Several descriptors can lead to one client. */
struct clients {
    uint64_t ids[MAX_CLIENTS];
    size_t count;
    uint64_t with_context; /* one of the ids, or 0 */
    npu_process_info totals;
};

static FILE *open_text(int folder, const char *path)
{
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

    if (fd >= 0 && !file)
        close(fd);
    return file;
}

static void read_fdinfo(FILE *file, struct clients *clients)
{
    uint64_t id = 0, memory = 0, busy = 0;
    bool has_context = false;
    char line[128];

    while (fgets(line, sizeof(line), file)) {
        char *text = line, *unit;
        const char *key = strsep(&text, ":");

        if (!text)
            continue;

        uint64_t value = strtoull(text, &unit, 10);

        if (strcmp(key, "drm-client-id") == 0) {
            id = value;
        } else if (strcmp(key, "drm-total-vram") == 0) {
            memory = value << (strstr(unit, "MiB") ? 20 : strstr(unit, "KiB") ? 10 : 0);
        } else if (strncmp(key, "drm-engine-", strlen("drm-engine-")) == 0) {
            busy += value;
            has_context = true;
        }
    }
    for (size_t i = 0; i < clients->count; i++)
        if (clients->ids[i] == id)
            return;
    if (clients->count < MAX_CLIENTS)
        clients->ids[clients->count++] = id;
    if (has_context && !clients->with_context)
        clients->with_context = id;
    clients->totals.memory_bytes += memory;
    clients->totals.busy_ns += busy;
}

/* Finds none where the process may not be looked into. */
static void find_clients(const struct npu_kmd *kmd, int pid, struct clients *out_clients)
{
    char path[NAME_MAX + 32];

    *out_clients =
        (struct clients){.totals = {.struct_size = sizeof(npu_process_info), .pid = pid}};
    snprintf(path, sizeof(path), "/proc/%d/fd", pid);

    DIR *descriptors = opendir(path);

    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        char target[sizeof(kmd->properties.node)] = "";

        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target) - 1) < 0 ||
            strcmp(target, kmd->properties.node) != 0)
            continue;
        snprintf(path, sizeof(path), "../fdinfo/%s", entry->d_name);

        FILE *file = open_text(dirfd(descriptors), path);

        if (file) {
            read_fdinfo(file, out_clients);
            fclose(file);
        }
    }

    FILE *file = out_clients->count ? open_text(dirfd(descriptors), "../comm") : NULL;
    char *name = out_clients->totals.name;

    if (file && fgets(name, sizeof(out_clients->totals.name), file))
        name[strcspn(name, "\n")] = '\0';
    if (file)
        fclose(file);
    closedir(descriptors);
}

npu_status npu_drm_list_processes(struct npu_kmd *kmd, npu_process_fn visit, void *user)
{
    DIR *processes = opendir("/proc");

    if (!processes)
        return npu_fail_errno("cannot list /proc");
    for (const struct dirent *entry; (entry = readdir(processes));) {
        struct clients clients;
        uint64_t pid;

        if (!npu_parse_number(entry->d_name, &pid))
            continue;
        find_clients(kmd, (int)pid, &clients);
        if (clients.count)
            visit(&clients.totals, user);
    }
    closedir(processes);
    return NPU_OK;
}

npu_status npu_drm_find_client(const struct npu_kmd *kmd, int pid, uint64_t *out_client)
{
    struct clients clients;

    find_clients(kmd, pid, &clients);
    if (!clients.with_context)
        return npu_invalid(
            "pid %d is no process that this user can see and that has the device open", pid);
    *out_client = clients.with_context;
    return NPU_OK;
}

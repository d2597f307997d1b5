// SPDX-License-Identifier: MIT
/* Devices, contexts and processes. */
#include "client.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "npu_regs.h"

#define MAX_DEVICES 8

static char pci_addresses[MAX_DEVICES][16];
static int device_count;

int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

void nap(int64_t ns)
{
    nanosleep(&(struct timespec){ns / (1000 * MS), ns % (1000 * MS)}, NULL);
}

uint64_t setting(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    char *end;

    if (!text || !*text)
        return fallback;
    uint64_t value = strtoull(text, &end, 0);

    ck_assert_msg(!*end && *text != '-', "%s: '%s' is not a number", name, text);
    return value;
}

int64_t slowness(void)
{
    const char *text = getenv("CK_TIMEOUT_MULTIPLIER");
    long factor = text ? strtol(text, NULL, 10) : 1;

    return factor > 1 ? factor : 1;
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;

    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

int call(int fd, unsigned long request, void *argument)
{
    return ioctl(fd, request, argument) ? errno : 0;
}

static bool is_npu(const char *config_path)
{
    int fd = open(config_path, O_RDONLY | O_CLOEXEC);
    uint16_t ids[2] = {0};

    if (fd < 0)
        return false;
    bool complete = read(fd, ids, sizeof(ids)) == sizeof(ids);

    close(fd);
    return complete && ids[0] == NPU_PCI_VENDOR && ids[1] == NPU_PCI_DEVICE;
}

/* Before any test has had the chance to unplug one. */
__attribute__((constructor)) static void find_devices(void)
{
    glob_t found;

    if (glob("/sys/bus/pci/devices/*/config", 0, NULL, &found))
        return;
    for (size_t i = 0; i < found.gl_pathc && device_count < MAX_DEVICES; i++)
        if (is_npu(found.gl_pathv[i]))
            sscanf(found.gl_pathv[i], "/sys/bus/pci/devices/%15[^/]",
                   pci_addresses[device_count++]);
    globfree(&found);
}

const char *device_pci_address(int device)
{
    if (device >= device_count)
        ck_abort_msg("this test needs %d NPUs", device + 1);
    return pci_addresses[device];
}

int device_minor(int device)
{
    char pattern[96];
    glob_t found;

    snprintf(pattern, sizeof(pattern), "/sys/bus/pci/devices/%s/accel/accel*",
             device_pci_address(device));
    if (glob(pattern, 0, NULL, &found))
        return -1;
    int minor = (int)strtol(strrchr(found.gl_pathv[0], '/') + strlen("/accel"), NULL, 10);

    globfree(&found);
    return minor;
}

int device_open(int device)
{
    char path[32];

    snprintf(path, sizeof(path), "/dev/accel/accel%d", device_minor(device));
    int fd = open(path, O_RDWR | O_CLOEXEC);

    ck_assert_msg(fd >= 0, "%s: %s", path, strerror(errno));
    return fd;
}

static void query(int fd, uint32_t type, void *result, uint32_t size)
{
    OK(NPU(fd, QUERY, query, .type = type, .size = size, .pointer = (uintptr_t)result));
}

struct drm_npu_device_info device_info(int fd)
{
    struct drm_npu_device_info info = {0};

    query(fd, DRM_NPU_QUERY_DEVICE, &info, sizeof(info));
    return info;
}

struct drm_npu_usage device_usage(int fd)
{
    struct drm_npu_usage usage = {0};

    query(fd, DRM_NPU_QUERY_USAGE, &usage, sizeof(usage));
    return usage;
}

struct drm_npu_context_info client_info(const struct client *client)
{
    struct drm_npu_context_info info = {0};

    query(client->fd, DRM_NPU_QUERY_CONTEXT, &info, sizeof(info));
    return info;
}

struct client client_open(int device, uint32_t mode)
{
    struct client client = {.fd = device_open(device), .mode = mode, .next_address = 1ULL << 32};
    struct drm_npu_context_create create = {.mode = mode};

    OK(call(client.fd, DRM_IOCTL_NPU_CONTEXT_CREATE, &create));
    client.status_offset = create.status_offset;
    client.status = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, client.fd, (off_t)create.status_offset);
    ck_assert(client.status != MAP_FAILED);
    return client;
}

/* The context lasts until the client's buffers and queues are unmapped too. */
void client_close(struct client *client)
{
    OK(munmap((void *)client->status, PAGE));
    OK(close(client->fd));
}

/* Leaves a hole after the range, so that running off its end faults. */
uint64_t client_reserve(struct client *client, uint64_t size)
{
    return __atomic_fetch_add(&client->next_address, (size / (2 * MIB) + 2) * 2 * MIB,
                              __ATOMIC_RELAXED);
}

int client_bind(const struct client *client, uint32_t handle, uint64_t address, uint64_t size,
                uint32_t flags)
{
    return NPU(client->fd, VM_BIND, vm_bind, .op = DRM_NPU_BIND_MAP, .flags = flags,
               .handle = handle, .address = address, .size = size);
}

int client_unbind(const struct client *client, uint64_t address, uint64_t size)
{
    return NPU(client->fd, VM_BIND, vm_bind, .op = DRM_NPU_BIND_UNMAP, .address = address,
               .size = size);
}

int client_inject(const struct client *client, uint32_t kind, uint64_t after, uint64_t arg)
{
    return NPU(client->fd, INJECT, inject, .kind = kind, .after = after, .arg = arg);
}

void client_check_works(struct client *client)
{
    struct buffer host = buffer_create(client, HOST, 2 * PAGE);
    struct buffer device = buffer_create(client, DEVICE, PAGE);
    struct queue queue = queue_create(client, DRM_NPU_PRIORITY_NORMAL);
    uint64_t seed = now();

    pattern_write(host.words, PAGE, seed);
    queue_copy(&queue, device.address, host.address, PAGE);
    queue_copy(&queue, host.address + PAGE, device.address, PAGE);
    OK(queue_finish(&queue));
    pattern_check(host.words + PAGE / 8, PAGE, seed);
    queue_destroy(&queue);
    buffer_destroy(client, &device);
    buffer_destroy(client, &host);
}

uint64_t proc_value(const char *path, const char *key)
{
    size_t length = strlen(key);
    char line[128];
    char *unit;

    FILE *file = fopen(path, "re");

    ck_assert_ptr_nonnull(file);
    do
        ck_assert_msg(fgets(line, sizeof(line), file), "%s has no %s", path, key);
    while (strncmp(line, key, length) != 0 || line[length] != ':');
    fclose(file);

    uint64_t value = strtoull(line + length + 1, &unit, 10);

    return strstr(unit, "MiB") ? value << 20 : strpbrk(unit, "Kk") ? value << 10 : value;
}

uint64_t fdinfo_value(int fd, const char *key)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
    return proc_value(path, key);
}

pid_t child_start(void (*function)(void *argument), void *argument)
{
    pid_t pid = fork();

    ck_assert_int_ge(pid, 0);
    if (!pid) {
        function(argument);
        _exit(0);
    }
    return pid;
}

void child_join(pid_t pid)
{
    int status;

    EXPECT(pid, waitpid(pid, &status, 0));
    OK(status);
}

void child_kill(pid_t pid)
{
    int status;

    OK(kill(pid, SIGKILL));
    EXPECT(pid, waitpid(pid, &status, 0));
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

// SPDX-License-Identifier: MIT
#include "admin.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT_SIZE 0x8000

static char *next_text(void)
{
    static char texts[8][TEXT_SIZE];
    static unsigned int next;

    return texts[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED) % COUNT(texts)];
}

const char *text(const char *format, ...)
{
    char *result = next_text();
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result, TEXT_SIZE, format, arguments);
    va_end(arguments);
    return result;
}

const char *sysfs(int device, const char *name)
{
    return text("/sys/bus/pci/devices/%s/%s", device_pci_address(device), name);
}

const char *debugfs(int device, const char *name)
{
    return text("/sys/kernel/debug/accel/%s/%s", device_pci_address(device), name);
}

const char *read_text(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *result = next_text();
    size_t size = 0;
    ssize_t part;

    while (fd >= 0 && (part = read(fd, result + size, TEXT_SIZE - 1 - size)) > 0)
        size += part;
    if (fd >= 0)
        close(fd);
    result[size && result[size - 1] == '\n' ? size - 1 : size] = '\0';
    return result;
}

uint64_t read_number(const char *path)
{
    const char *contents = read_text(path);

    ck_assert_msg(*contents, "cannot read %s", path);
    return strtoull(contents, NULL, 0);
}

int write_text(const char *path, const char *contents)
{
    int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);

    ck_assert_msg(fd >= 0, "%s: %s", path, strerror(errno));
    int error = write(fd, contents, strlen(contents)) < 0 ? errno : 0;

    close(fd);
    return error;
}

int run(const char *program, ...)
{
    const char *words[8] = {program};
    va_list arguments;
    int status;
    pid_t pid;

    va_start(arguments, program);
    for (size_t i = 1; i < COUNT(words) - 1 && words[i - 1]; i++)
        words[i] = va_arg(arguments, const char *);
    va_end(arguments);
    OK(posix_spawnp(&pid, program, NULL, NULL, (char **)words, environ));
    EXPECT(pid, waitpid(pid, &status, 0));
    ck_assert(WIFEXITED(status));
    return WEXITSTATUS(status);
}

int kernel_log_count(int log, const char *wanted)
{
    char record[8192];
    ssize_t size;
    int count = 0;

    while ((size = read(log, record, sizeof(record) - 1)) > 0) {
        record[size] = '\0';
        record[strcspn(record, "\n")] = '\0';
        count += strstr(record, wanted) != NULL;
    }
    return count;
}

int driver_bind(int device)
{
    return write_text("/sys/bus/pci/drivers/npu/bind", device_pci_address(device));
}

void driver_unbind(int device)
{
    OK(write_text("/sys/bus/pci/drivers/npu/unbind", device_pci_address(device)));
}

/* The attributes appear once the probe has succeeded. */
void device_await(int device)
{
    EVENTUALLY(access(sysfs(device, "state"), R_OK) == 0 && device_minor(device) >= 0);
}

bool device_is_asleep(int device)
{
    return strcmp(read_text(sysfs(device, "power/runtime_status")), "suspended") == 0;
}

static struct counters counters_now(int device)
{
    struct counters counters;

    snprintf(counters.text, sizeof(counters.text), "%s", read_text(debugfs(device, "counters")));
    ck_assert_ptr_nonnull(strstr(counters.text, "pm_usage"));
    return counters;
}

/* Finished jobs are freed by a worker, so it takes two readings that agree. */
struct counters counters_read(int device)
{
    struct counters last;
    struct counters counters = counters_now(device);

    do {
        last = counters;
        nap(20 * MS);
        counters = counters_now(device);
    } while (strcmp(last.text, counters.text) != 0);
    return counters;
}

void counters_expect(int device, const struct counters *expected)
{
    int64_t deadline = now() + PATIENCE;

    while (strcmp(counters_now(device).text, expected->text) != 0 && now() < deadline)
        nap(2 * MS);
    struct counters counters = counters_now(device);

    ck_assert_str_eq(counters.text, expected->text);
}

struct queue queue_with_timeout(struct client *client, int device, const char *milliseconds)
{
    char *usual = strdup(read_text(sysfs(device, "job_timeout_ms")));

    OK(write_text(sysfs(device, "job_timeout_ms"), milliseconds));
    struct queue queue = queue_create(client, DRM_NPU_PRIORITY_NORMAL);

    OK(write_text(sysfs(device, "job_timeout_ms"), usual));
    free(usual);
    return queue;
}

static void *wait_for_blocked(void *argument)
{
    struct workload *workload = argument;

    workload->result = workload->client.mode == FENCED ? sync_file_result(workload->fence)
                                                       : queue_finish(&workload->blocked);
    return NULL;
}

void workload_start(struct workload *workload, int device, uint32_t mode)
{
    struct client *client = &workload->client;

    *workload = (struct workload){.client = client_open(device, mode), .fence = -1};
    workload->device = buffer_create(client, DEVICE, 4 * PAGE);
    workload->host = buffer_create(client, HOST, 4 * PAGE);
    workload->scratch = buffer_create(client, DEVICE, 4 * MIB);
    /* A slow guest can take longer than the usual time-out to reach its fault. */
    workload->busy = queue_with_timeout(client, device, "3600000");
    workload->blocked = queue_with_timeout(client, device, "3600000");
    pattern_write(workload->device.words, workload->device.size, 1);
    pattern_write(workload->host.words, workload->host.size, 2);

    /* In fenced mode, more jobs than the ring holds: some are still in the scheduler. */
    for (int i = 0; i < 200; i++)
        queue_delay(&workload->blocked, NPU_DELAY_MAX);
    if (mode == FENCED)
        workload->fence = syncobj_to_sync_file(client->fd, workload->blocked.syncobj);
    OK(pthread_create(&workload->waiter, NULL, wait_for_blocked, workload));
    queue_keep_busy(&workload->busy, &workload->scratch);
}

int workload_join(struct workload *workload)
{
    OK(pthread_join(workload->waiter, NULL));
    return workload->result;
}

void workload_close(struct workload *workload)
{
    const struct buffer *buffers[] = {&workload->device, &workload->host, &workload->scratch,
                                      &workload->busy.packets, &workload->blocked.packets};

    for (size_t i = 0; i < COUNT(buffers); i++)
        OK(munmap((void *)buffers[i]->words, buffers[i]->size));
    if (workload->client.mode == DIRECT) {
        OK(munmap((void *)workload->busy.doorbell, PAGE));
        OK(munmap((void *)workload->blocked.doorbell, PAGE));
    } else {
        OK(close(workload->fence));
    }
    client_close(&workload->client);
}

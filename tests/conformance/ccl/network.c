// SPDX-License-Identifier: MIT
/* Hosts made of network namespaces. They have no way out, and vanish with the test. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "job.h"

static int namespaces[MAX_RANKS];

static bool write_file(const char *path, const char *format, unsigned int id)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    fprintf(file, format, id);
    return fclose(file) == 0;
}

static bool become_root(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();

    return user == 0 ||
           (unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny", 0) &&
            write_file("/proc/self/uid_map", "0 %u 1", user) &&
            write_file("/proc/self/gid_map", "0 %u 1", group));
}

__attribute__((format(printf, 1, 2))) static void ip(const char *format, ...)
{
    FILE *commands = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w"); // NOLINT(cert-env33-c)
    va_list arguments;

    ck_assert_ptr_nonnull(commands);
    va_start(arguments, format);
    vfprintf(commands, format, arguments);
    va_end(arguments);
    ck_assert_int_eq(pclose(commands), 0);
}

static int new_namespace(void)
{
    return unshare(CLONE_NEWNET) ? -1 : open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
}

bool network_create(int hosts)
{
    int hub = become_root() ? new_namespace() : -1;

    if (hub < 0)
        return false;
    ip("link add name hub up type bridge\n");
    for (int host = 0; host < hosts; host++) {
        namespaces[host] = new_namespace();
        ck_assert_int_ge(namespaces[host], 0);
        ip("link set lo up\n"
           "link add name eth0 up type veth peer name port%d netns /proc/%d/fd/%d\n"
           "address add 10.77.0.%d/24 dev eth0\n",
           host, getpid(), hub, host + 1);
        ck_assert_int_eq(setns(hub, CLONE_NEWNET), 0);
        ip("link set port%d up master hub\n", host);
    }
    return true;
}

void network_enter(int host)
{
    if (setns(namespaces[host], CLONE_NEWNET))
        abort();
}

uint64_t network_bytes_sent(void)
{
    FILE *file = fopen("/proc/self/net/dev", "re");
    uint64_t bytes = 0;
    char line[256];

    REQUIRE(file, "cannot open the interfaces' counters: %m");
    while (fgets(line, sizeof(line), file))
        if (sscanf(line, " eth0: %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64, &bytes) == 1)
            break;
    fclose(file);
    return bytes;
}

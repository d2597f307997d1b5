// SPDX-License-Identifier: MIT
#include "address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <npu/ccl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/support.h"
#include "digest.h"

npu_status npu_ccl_host_id(uint64_t *out_id)
{
    static const char boot_path[] = "/proc/sys/kernel/random/boot_id";
    struct stat network;
    char boot[64];

    NPU_REQUIRE_POINTER(out_id);
    NPU_AUTO_CLOSE int fd = open(boot_path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot open %s: %m", boot_path);
    ssize_t size = read(fd, boot, sizeof(boot));

    if (size <= 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot read %s", boot_path);
    /* A kernel without network namespaces has no such file. */
    if (stat("/proc/thread-self/ns/net", &network))
        network.st_ino = 0;
    *out_id = (ccl_sha256(boot, size).words[0] + 2 * network.st_ino) | 1;
    return NPU_OK;
}

socklen_t ccl_address_size(const union ccl_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

void ccl_address_set_port(union ccl_address *address, unsigned int port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

static void address_copy(union ccl_address *to, const struct sockaddr *from)
{
    *to = (union ccl_address){.v6.sin6_family = from->sa_family};
    memcpy(to, from, ccl_address_size(to));
}

npu_status ccl_address_resolve(const char *text, union ccl_address *out_address)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    struct in_addr v4;

    /* getaddrinfo() would take a name such as "1" for the address 0.0.0.1. */
    if (inet_aton(text, &v4) && !inet_pton(AF_INET, text, &v4))
        return npu_invalid("\"%s\" is not a whole IP address", text);
    int error = getaddrinfo(text, NULL, &hints, &found);

    if (error)
        return npu_invalid("cannot resolve the address \"%s\": %s", text, gai_strerror(error));
    address_copy(out_address, found->ai_addr);
    freeaddrinfo(found);
    return NPU_OK;
}

static bool interface_matches(const struct ifaddrs *interface, const char *text, int family)
{
    const struct sockaddr *address = interface->ifa_addr;

    if (!address || address->sa_family != family || !(interface->ifa_flags & IFF_UP))
        return false;
    if (family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr))
        return false;
    if (strcasecmp(text, "auto") == 0)
        return !(interface->ifa_flags & IFF_LOOPBACK);
    return strcmp(text, interface->ifa_name) == 0;
}

npu_status ccl_address_choose(const char *text, union ccl_address *out_address)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *interfaces;
    bool found = false;

    if (strcasecmp(text, "auto") != 0 && !if_nametoindex(text))
        return ccl_address_resolve(text, out_address);
    if (getifaddrs(&interfaces))
        return npu_fail(NPU_ERROR_SYSTEM, "cannot list the network interfaces: %m");
    for (int i = 0; i < 2; i++) {
        for (struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
            found = interface_matches(each, text, families[i]);
            if (found)
                address_copy(out_address, each->ifa_addr);
        }
    }
    freeifaddrs(interfaces);
    if (!found)
        return npu_invalid("no interface for \"%s\" is up and has an address", text);
    return NPU_OK;
}

// SPDX-License-Identifier: MIT
/* The guest's name and interfaces. npu_vm/network.py has the switch between a cluster's nodes. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "init.h"

/* Jumbo frames: an emulated CPU pays for each packet. */
#define MTU 9000

static void configure(int fd, const char *interface, unsigned long what, struct ifreq request)
{
    strncpy(request.ifr_name, interface, sizeof(request.ifr_name) - 1);
    if (ioctl(fd, what, &request))
        die("configure %s", interface);
}

static struct ifreq address_request(const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)};
    struct ifreq request = {0};

    memcpy(&request.ifr_addr, &address, sizeof(address));
    return request;
}

void network_start(void)
{
    /* Nodes share an initramfs, so these come on the kernel's command line. */
    const char *name = getenv("NPU_VM_HOSTNAME") ?: "npu-vm";
    const char *address = getenv("NPU_VM_ADDRESS");
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (sethostname(name, strlen(name)))
        die("set the host name");
    configure(fd, "lo", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    if (address) {
        configure(fd, "eth0", SIOCSIFMTU, (struct ifreq){.ifr_mtu = MTU});
        configure(fd, "eth0", SIOCSIFADDR, address_request(address));
        configure(fd, "eth0", SIOCSIFNETMASK, address_request("255.255.255.0"));
        configure(fd, "eth0", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP | IFF_MULTICAST});
    }
    close(fd);
}

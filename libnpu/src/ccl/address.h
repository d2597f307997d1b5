/* SPDX-License-Identifier: MIT */
/* IP addresses, as users name them. */
#ifndef NPU_CCL_ADDRESS_H
#define NPU_CCL_ADDRESS_H

#include <netinet/in.h>
#include <npu/base.h>

union ccl_address {
    struct sockaddr_in6 v6; /* the largest comes first, so that an initialiser clears all */
    struct sockaddr_in v4;
    struct sockaddr any; /* AF_UNSPEC for none */
};

/* An IP address, or a host's name. */
npu_status ccl_address_resolve(const char *text, union ccl_address *out_address);
/* The same, or an interface's name, or "auto". */
npu_status ccl_address_choose(const char *text, union ccl_address *out_address);
void ccl_address_set_port(union ccl_address *address, unsigned int port);
socklen_t ccl_address_size(const union ccl_address *address);

#endif

// SPDX-License-Identifier: MIT
/* The driver in NPU_MODULE, which was built without fault injection, in place of the usual one. */
#include "admin.h"

#include <stdlib.h>
#include <unistd.h>

TEST(the_driver_works_and_offers_no_fault)
{
    OK(run("/sbin/rmmod", "npu", NULL));
    OK(run("/sbin/insmod", getenv("NPU_MODULE"), NULL));
    device_await(0);
    struct client client = client_open(0, FENCED);

    EXPECT(EOPNOTSUPP, client_inject(&client, DRM_NPU_INJECT_MEMORY_ERROR, 0, 0));
    client_check_works(&client);
    OK(access(debugfs(0, "counters"), F_OK));
    EXPECT(-1, access(debugfs(0, "inject"), F_OK));
    EXPECT(-1, access(debugfs(0, "shared"), F_OK));
    EXPECT(-1, access(PARAMETERS "crash_boots", F_OK));
}

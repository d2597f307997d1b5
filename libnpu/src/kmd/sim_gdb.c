// SPDX-License-Identifier: MIT
/* NPU_GDB_FIRMWARE: the first device that the process opens waits for gdb. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/environment.h"
#include "kmd/sim.h"

static char socket_path[PATH_MAX];
static pid_t owner;

/* Devices stay open until the process ends, so the model never removes it. */
__attribute__((destructor)) static void remove_socket(void)
{
    if (owner == getpid())
        unlink(socket_path);
}

npu_status npu_sim_gdb_listen(struct npu_sim *sim)
{
    const char *path = npu_env(NPU_ENV_GDB_FIRMWARE);

    if (!path || owner)
        return NPU_OK;
    errno = sim->api->debug(sim->model, path, true);
    if (errno || !realpath(path, socket_path))
        return npu_fail_errno("NPU_GDB_FIRMWARE: cannot listen on %s", path);
    owner = getpid();
    npu_log(NPU_LOG_WARN, "the firmware of device %u waits for gdb: target remote %s",
            sim->base.properties.index, socket_path);
    return NPU_OK;
}

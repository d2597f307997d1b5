/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The NPU's gdb stub: what QEMU does while the firmware is stopped
 *
 * The whole machine stops with it. The guest's clocks then stand still, so no
 * time-out runs out there, whoever wrote the driver.
 */

#include "qemu/osdep.h"
#include "qapi/error.h"
#include "npu.h"

/*
 * QEMU's own stub tells its gdb of a stop in any other state, and that gdb
 * would not learn that the machine has gone on.
 */
#define NPU_GDB_RUN_STATE RUN_STATE_SAVE_VM

static void npu_gdb_update(void *opaque)
{
    NpuState *s = opaque;
    bool hold = qatomic_read(&s->gdb_hold);

    if (hold && runstate_is_running()) {
        s->gdb_stopped_vm = true;
        vm_stop(NPU_GDB_RUN_STATE);
    } else if (!hold && s->gdb_stopped_vm) {
        vm_start();
    }
}

void npu_gdb_host_hold(void *opaque, bool hold)
{
    NpuState *s = opaque;

    qatomic_set(&s->gdb_hold, hold);
    qemu_bh_schedule(s->gdb_bh);
}

bool npu_gdb_vm_state_changed(NpuState *s, bool running)
{
    if (running && s->gdb_bh) {
        /* If someone else has started the machine, it may have to stop again. */
        s->gdb_stopped_vm = false;
        qemu_bh_schedule(s->gdb_bh);
    }
    return s->gdb_stopped_vm;
}

bool npu_gdb_init(NpuState *s, Error **errp)
{
    int error;

    if (!s->gdb) {
        if (s->gdb_wait) {
            error_setg(errp, "gdb-wait needs gdb, the path of a socket");
        }
        return !s->gdb_wait;
    }

    s->gdb_bh = qemu_bh_new(npu_gdb_update, s);
    error = s->api->debug(s->model, s->gdb, s->gdb_wait);
    if (error) {
        error_setg_errno(errp, error, "cannot listen for gdb on %s", s->gdb);
    }
    return !error;
}

/* The model has been destroyed, and has let go of its hold. */
void npu_gdb_finalize(NpuState *s)
{
    if (s->gdb_bh) {
        g_clear_pointer(&s->gdb_bh, qemu_bh_delete);
        npu_gdb_update(s);
    }
}

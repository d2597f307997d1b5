/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The NPU's doorbells
 *
 * Under KVM, a write that QEMU handles is an exit to user space and takes the
 * BQL. With an ioeventfd it ends in the host's kernel, and an I/O thread rings
 * the model. An eventfd cannot say which doorbell it stands for, so each needs
 * its own, and gets it when it is first rung.
 *
 * Under TCG the write is a function call either way, and the thread only adds
 * to the latency. So "auto" means with KVM.
 */

#include "qemu/osdep.h"
#include "npu.h"
#include "trace.h"

static void npu_doorbell_notified(EventNotifier *notifier)
{
    NpuDoorbell *doorbell = container_of(notifier, NpuDoorbell, notifier);
    NpuState *s = doorbell->npu;
    unsigned int queue = doorbell - s->doorbells;

    if (event_notifier_test_and_clear(notifier)) {
        trace_npu_ioeventfd(s, queue);
        s->api->doorbell(s->model, queue, NPU_DOORBELL_WORK);
    }
}

/* A doorbell that cannot have one goes on working without. */
static void npu_doorbell_add_ioeventfd(NpuState *s, unsigned int queue)
{
    NpuDoorbell *doorbell = &s->doorbells[queue];

    if (doorbell->npu || event_notifier_init(&doorbell->notifier, 0) < 0) {
        return;
    }
    doorbell->npu = s;
    aio_set_event_notifier(iothread_get_aio_context(s->iothread),
                           &doorbell->notifier, npu_doorbell_notified,
                           NULL, NULL);
    memory_region_add_eventfd(&s->doorbell_bar, queue * NPU_DOORBELL_STRIDE, 4,
                              true, NPU_DOORBELL_WORK, &doorbell->notifier);
}

static uint64_t npu_doorbell_read(void *opaque, hwaddr offset, unsigned size)
{
    NpuState *s = opaque;

    return s->removed ? UINT64_MAX : 0;
}

static void npu_doorbell_write(void *opaque, hwaddr offset, uint64_t value,
                               unsigned size)
{
    NpuState *s = opaque;
    unsigned int queue = offset / NPU_DOORBELL_STRIDE;

    if (offset % NPU_DOORBELL_STRIDE) {
        npu_guest_error(s, "write beside a doorbell");
        return;
    }
    trace_npu_doorbell(s, queue, value);
    s->api->doorbell(s->model, queue, value);
    if (s->iothread && queue < NPU_IOEVENTFDS) {
        npu_doorbell_add_ioeventfd(s, queue);
    }
}

static const MemoryRegionOps npu_doorbell_ops = {
    .read = npu_doorbell_read,
    .write = npu_doorbell_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = { .min_access_size = 4, .max_access_size = 4 },
};

bool npu_doorbells_init(NpuState *s, Error **errp)
{
    if (s->ioeventfd == ON_OFF_AUTO_ON ||
        (s->ioeventfd == ON_OFF_AUTO_AUTO && kvm_enabled())) {
        g_autofree char *id = g_strdup_printf("npu-%p", s);

        s->iothread = iothread_create(id, errp);
        if (!s->iothread) {
            return false;
        }
    }
    memory_region_init_io(&s->doorbell_bar, OBJECT(s), &npu_doorbell_ops, s,
                          "npu-doorbells", NPU_DOORBELL_SIZE);
    return true;
}

void npu_doorbells_exit(NpuState *s)
{
    if (!s->iothread) {
        return;
    }
    for (int queue = 0; queue < NPU_IOEVENTFDS; queue++) {
        NpuDoorbell *doorbell = &s->doorbells[queue];

        if (doorbell->npu) {
            memory_region_del_eventfd(&s->doorbell_bar,
                                      queue * NPU_DOORBELL_STRIDE, 4, true,
                                      NPU_DOORBELL_WORK, &doorbell->notifier);
            aio_set_event_notifier(iothread_get_aio_context(s->iothread),
                                   &doorbell->notifier, NULL, NULL, NULL);
        }
    }
    /* This joins the thread, which may be in a handler until then. */
    iothread_destroy(s->iothread);
    s->iothread = NULL;
    for (int queue = 0; queue < NPU_IOEVENTFDS; queue++) {
        if (s->doorbells[queue].npu) {
            event_notifier_cleanup(&s->doorbells[queue].notifier);
        }
    }
}

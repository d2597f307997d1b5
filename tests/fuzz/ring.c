// SPDX-License-Identifier: MIT
/*
 * The fetch unit and the firmware's packet decoder. The input fills the rings of two queues, and is
 * also the memory at address 0, where calls find it. No packet may crash the firmware.
 */
#include <stdlib.h>

#include "fuzz.h"
#include "rig.h"

static struct rig *rig;
static struct rig_queue queues[2];
static uint8_t *memory;

static void set_up(void)
{
    rig = rig_boot(1);
    rig_context(rig, 1);
    queues[0] = rig_queue(rig, 1, 1);
    queues[1] = rig_queue_with(rig, 1, 2, (struct rig_queue_options){.flags = NPU_QUEUE_FENCED});

    uint64_t offset = rig_alloc(rig, NPU_HUGE_SIZE);

    memory = rig->memory + offset;
    *rig_pte(rig, 1, 0, 1) = offset | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_HUGE;
    *rig_pte(rig, 1, NPU_HUGE_SIZE, 0) = RIG_BUS_BASE | NPU_PTE_VALID | NPU_PTE_BUS;
    rig_command(rig, NPU_CMD_CONTEXT_DESTROY, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct npu_fault_event event;

    if (!size || size > RIG_RING_SIZE)
        return 0;
    if (!rig)
        set_up();

    /* An odd last byte picks the queue, and how near the ring's end it starts. */
    uint8_t choice = size % 2 ? data[--size] : 0;
    struct rig_queue *queue = &queues[choice % 2];

    memcpy(memory, data, size);
    queue->tail = RIG_RING_SIZE - choice / 2 * 8;
    *queue->control = (struct npu_queue_control){.tail = queue->tail, .head.value = queue->tail};
    rig_put(queue, data, size);
    queue->control->tail = queue->tail;

    rig_context(rig, 1);
    if (rig_call(rig, queue->request).status != NPU_REPLY_OK)
        abort();
    /* A queue may block for ever, so it gets a bounded number of turns. */
    for (int i = 0; i < 3 && !rig_is_idle(queue) && !rig_event(rig, &event); i++)
        rig_command(rig, NPU_CMD_PING, 0);
    if (rig_command(rig, NPU_CMD_CONTEXT_DESTROY, 1) != NPU_REPLY_OK)
        abort();
    while (rig_event(rig, &event))
        ;
    return 0;
}

// SPDX-License-Identifier: MIT
/* Gives each ready queue a turn of a few packets. */
#include "firmware.h"

#define PACKETS_PER_TURN 16

static bool paused;

/* The queue may have work, or may no longer be blocked. */
void frontend_notice(struct queue *queue)
{
    if (queue->state == QUEUE_ASLEEP)
        runlist_add(FRONT_END, queue, false);
}

static void take_turn(struct queue *queue)
{
    uint64_t header = queue->header;

    io_write(NPU_IO_QUEUE, queue->id);
    queue->state = QUEUE_ASLEEP;
    for (unsigned int i = 0; i < PACKETS_PER_TURN; i++, header = 0) {
        /* A call has to finish: the head cannot record a place inside one. */
        if (paused && !io_read(NPU_IO_DEPTH))
            return;
        if (!header)
            header = io_read(NPU_IO_FETCH);
        if (!header) {
            fault_check(queue);
            return;
        }

        enum outcome outcome = packet_run(queue, header);

        if (outcome == OUTCOME_BLOCKED) {
            queue->header = header;
            return;
        }
        queue->header = 0;
        queue->since = 0;
        if (outcome == OUTCOME_ENGINE)
            engine_submit(queue);
        if (outcome != OUTCOME_NEXT)
            return;
    }
    runlist_add(FRONT_END, queue, false);
}

/* Returns false if no queue was ready. */
bool frontend_run(void)
{
    struct queue *queue = runlist_take(FRONT_END);

    if (queue)
        take_turn(queue);
    return queue;
}

void frontend_pause(bool pause)
{
    if (paused && !pause)
        for (unsigned int i = 0; i < NPU_HW_QUEUES; i++)
            frontend_notice(&queues[i]);
    paused = pause;
}

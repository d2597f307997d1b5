// SPDX-License-Identifier: MIT
/* Who goes next: the highest level; within it contexts in turn; within one, the highest rank. */
#include "firmware.h"

static struct fifo runlists[RUNLIST_COUNT][NPU_HW_PRIORITY_COUNT];

/* With first, the queue goes ahead of its own context's others of that rank. */
void runlist_add(unsigned int runlist, struct queue *queue, bool first)
{
    struct share *share = &queue->shares[runlist];

    if (first)
        fifo_prepend(&share->ranks[queue->rank], &queue->link);
    else
        fifo_append(&share->ranks[queue->rank], &queue->link);
    if (share->waiting++ == 0)
        fifo_append(&runlists[runlist][queue->level], &share->link);
    queue->runlist = runlist;
    queue->state = QUEUE_WAITING;
}

void runlist_remove(struct queue *queue)
{
    struct share *share = &queue->shares[queue->runlist];

    fifo_remove(&share->ranks[queue->rank], &queue->link);
    if (--share->waiting == 0)
        fifo_remove(&runlists[queue->runlist][queue->level], &share->link);
}

/* The highest of NPU_HW_PRIORITY_COUNT lists that is not empty, or NULL. */
static struct fifo *highest(struct fifo *lists)
{
    for (int i = NPU_HW_PRIORITY_COUNT - 1; i >= 0; i--)
        if (lists[i].first)
            return &lists[i];
    return NULL;
}

struct queue *runlist_take(unsigned int runlist)
{
    struct fifo *level = highest(runlists[runlist]);

    if (!level)
        return NULL;

    struct share *share = fifo_pop(level);

    if (--share->waiting)
        fifo_append(level, &share->link);
    return fifo_pop(highest(share->ranks));
}

/* The best claim that a waiting queue has against one that is running. */
enum rivalry runlist_rival(unsigned int runlist, const struct queue *queue)
{
    struct fifo *own_level = &runlists[runlist][queue->level];
    struct fifo *level = highest(runlists[runlist]);
    struct share *share = &queue->shares[runlist];

    if (!level || level < own_level)
        return RIVAL_NONE;
    if (level > own_level)
        return RIVAL_ABOVE;
    if (share->waiting && highest(share->ranks) > &share->ranks[queue->rank])
        return RIVAL_ABOVE;
    return level->first == &share->link && !share->link.next ? RIVAL_NONE : RIVAL_EQUAL;
}

/* SPDX-License-Identifier: MIT */
/* An intrusive list that is empty when zeroed. A member's link is its first field. */
#ifndef FIRMWARE_FIFO_H
#define FIRMWARE_FIFO_H

#include <stddef.h>

struct link {
    struct link *next;
};

struct fifo {
    struct link *first;
    struct link *last; /* stale while the list is empty */
};

static inline void fifo_append(struct fifo *fifo, struct link *link)
{
    link->next = NULL;
    if (fifo->first)
        fifo->last->next = link;
    else
        fifo->first = link;
    fifo->last = link;
}

static inline void fifo_prepend(struct fifo *fifo, struct link *link)
{
    link->next = fifo->first;
    if (!fifo->first)
        fifo->last = link;
    fifo->first = link;
}

/* The list must not be empty. */
static inline void *fifo_pop(struct fifo *fifo)
{
    struct link *link = fifo->first;

    fifo->first = link->next;
    return link;
}

/* Does nothing if link is no member. */
static inline void fifo_remove(struct fifo *fifo, struct link *link)
{
    struct link *before = NULL;

    for (struct link **at = &fifo->first; *at; before = *at, at = &before->next) {
        if (*at != link)
            continue;
        *at = link->next;
        if (fifo->last == link)
            fifo->last = before;
        return;
    }
}

#endif

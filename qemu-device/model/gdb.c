// SPDX-License-Identifier: MIT
/* The stub's thread, and how it takes turns with the core's. */
#include "gdb.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gdb_link.h"
#include "gdb_target.h"

enum {
    CLIENT,
    NEWS,
    LISTENER,
    POLLED,
};

struct npu_gdb {
    pthread_t thread;
    int news; /* an eventfd: the core has stopped, or quit is set */
    atomic_bool quit;

    /* For the target, the CPU and the selected packet. The core holds it while it executes. */
    pthread_mutex_t lock;
    atomic_bool lock_wanted; /* or a busy core would never let the stub have it */
    struct npu_gdb_target target;

    /* The stub's thread's own. */
    struct npu_gdb_link link;
    bool stop_awaited;
    char reply[NPU_GDB_PACKET_SIZE + 1];
};

/* A client is attached from its first packet on, so a probe of the socket changes nothing. */
static void handle(struct npu_gdb *gdb, enum npu_gdb_input input)
{
    struct npu_gdb_target *target = &gdb->target;

    if (input == NPU_GDB_PACKET) {
        target->attached = true;
        npu_gdb_target_stop(target, NPU_GDB_SIGTRAP);
        gdb->stop_awaited = !npu_gdb_execute(target, gdb->link.packet, gdb->reply);
        if (!gdb->stop_awaited)
            npu_gdb_link_send(&gdb->link, gdb->reply);
    } else if (input == NPU_GDB_HANGUP) {
        npu_gdb_link_hang_up(&gdb->link);
        if (target->attached)
            npu_gdb_target_detach(target);
    } else if (input == NPU_GDB_INTERRUPT && target->attached) {
        npu_gdb_target_stop(target, NPU_GDB_SIGINT);
    }
    if (target->attached && gdb->stop_awaited && target->mode == NPU_GDB_STOPPED) {
        gdb->stop_awaited = false;
        npu_gdb_describe_stop(target, gdb->reply);
        npu_gdb_link_send(&gdb->link, gdb->reply);
    }
}

static void *serve(void *argument)
{
    struct npu_gdb *gdb = argument;

    while (!gdb->quit) {
        struct pollfd fds[POLLED] = {
            [CLIENT] = {.fd = gdb->link.client, .events = POLLIN},
            [NEWS] = {.fd = gdb->news, .events = POLLIN},
            [LISTENER] = {.fd = gdb->link.listener, .events = POLLIN},
        };

        poll(fds, POLLED, -1);
        eventfd_read(gdb->news, &(eventfd_t){0});

        enum npu_gdb_input input =
            fds[CLIENT].revents ? npu_gdb_link_receive(&gdb->link) : NPU_GDB_NOTHING;

        gdb->lock_wanted = true;
        pthread_mutex_lock(&gdb->lock);
        gdb->lock_wanted = false;
        handle(gdb, input);
        pthread_mutex_unlock(&gdb->lock);
        /* The old client comes first: it may be about to make room. */
        if (fds[LISTENER].revents && input == NPU_GDB_NOTHING &&
            !npu_gdb_link_accept(&gdb->link, !gdb->target.attached))
            poll(NULL, 0, 100); /* out of descriptors, most likely */
    }
    return NULL;
}

static int start(struct npu_gdb *gdb, const char *path)
{
    int error = npu_gdb_link_open(&gdb->link, path);

    if (error)
        return error;
    error = npu_thread_start(&gdb->thread, "npu-gdb", serve, gdb);
    if (error)
        npu_gdb_link_close(&gdb->link);
    return error;
}

struct npu_gdb *npu_gdb_create(struct npu_model *model, const char *path, bool wait)
{
    struct npu_gdb *gdb = calloc(1, sizeof(*gdb));

    if (!gdb)
        return NULL;
    gdb->target.model = model;
    gdb->target.waits = wait;
    pthread_mutex_init(&gdb->lock, NULL);
    gdb->news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    int error = gdb->news < 0 ? errno : start(gdb, path);

    if (!error)
        return gdb;
    if (gdb->news >= 0)
        close(gdb->news);
    free(gdb);
    errno = error;
    return NULL;
}

void npu_gdb_destroy(struct npu_gdb *gdb)
{
    if (!gdb)
        return;
    gdb->quit = true;
    eventfd_write(gdb->news, 1);
    pthread_join(gdb->thread, NULL);
    npu_gdb_target_detach(&gdb->target);
    gdb->target.model->cpu->breakpoints = NULL;
    npu_gdb_link_close(&gdb->link);
    close(gdb->news);
    free(gdb);
}

void npu_gdb_begin_change(struct npu_gdb *gdb)
{
    if (gdb)
        pthread_mutex_lock(&gdb->lock);
}

void npu_gdb_end_change(struct npu_gdb *gdb, bool running)
{
    if (!gdb)
        return;
    npu_gdb_target_switch(&gdb->target, running);
    pthread_mutex_unlock(&gdb->lock);
}

/* A request in the mailbox has to wait. */
static void park(struct npu_model *model)
{
    struct futex_waitv asleep = {.val = 1, .uaddr = (uintptr_t)&model->asleep, .flags = FUTEX_32};

    __atomic_exchange_n(&model->asleep, 1, __ATOMIC_SEQ_CST);
    if (!(model->attention & ~NPU_ATTENTION_MAILBOX))
        npu_futex_wait(&asleep, 1, NPU_NEVER);
    __atomic_store_n(&model->asleep, 0, __ATOMIC_RELAXED);
}

enum npu_cpu_exit npu_gdb_run(struct npu_gdb *gdb, unsigned int jumps)
{
    struct npu_gdb_target *target = &gdb->target;

    while (gdb->lock_wanted)
        sched_yield();
    pthread_mutex_lock(&gdb->lock);
    target->model->attention &= ~NPU_ATTENTION_DEBUG;

    bool was_stopped = target->mode == NPU_GDB_STOPPED;
    enum npu_cpu_exit exit = npu_gdb_target_run(target, jumps);
    bool stopped = target->mode == NPU_GDB_STOPPED;

    pthread_mutex_unlock(&gdb->lock);
    if (was_stopped)
        park(target->model);
    else if (stopped)
        eventfd_write(gdb->news, 1);
    return exit;
}

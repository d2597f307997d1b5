// SPDX-License-Identifier: MIT
/*
 * Races between processes. Those that share memory also share a log of the accesses that their
 * hosts have not waited for. A pipe or a socket cannot be seen from here, so an access that its
 * host has waited for counts as coming before all later work of any process.
 *
 * Clocks do not cross processes. An entry notes the time at which its process queued the first
 * signal after it, and a clock the time of its latest wait for another process. The entry comes
 * first if that wait was the later of the two.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "check/state.h"

#define LOG_VERSION 1
#define MAX_ENTRIES 256

struct entry {
    uint64_t process;
    int32_t pid;
    uint32_t flags;
    uint64_t timeline; /* its index in that process */
    uint64_t position;
    uint64_t signalled_at; /* or 0 */
    uint64_t stream_id;
    int32_t device;
    uint32_t is_default_stream;
    struct box box; /* from the start of the area */
    char name[64];
    char stack[1024];
};

struct log {
    uint64_t version;
    pthread_mutex_t lock;
    uint64_t count;
    struct entry entries[MAX_ENTRIES]; /* in no order */
};

struct share {
    LIST_ENTRY(share) link;
    struct log *log;
    int fd;
    /* What other processes have handles to. A handle maps a block's neighbours as well. */
    uint64_t low;
    uint64_t high;
};

static LIST_HEAD(, share) shares;

static pthread_mutex_t *lock_log(struct log *log)
{
    /* At worst its owner has left half an entry, and each is checked before it is used. */
    if (pthread_mutex_lock(&log->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&log->lock);
    log->count = npu_min(log->count, MAX_ENTRIES);
    return &log->lock;
}

#define LOG_GUARD(log)                                                                             \
    __attribute__((cleanup(npu_unlock_), unused)) pthread_mutex_t *const log_guard_ = lock_log(log)

/* From the last, so that the body may drop the entry. */
#define for_each_entry(entry, log)                                                                 \
    for (struct entry *entry = (log)->entries + (log)->count; entry != (log)->entries && entry--;)

static void drop(struct log *log, struct entry *entry)
{
    *entry = log->entries[--log->count];
}

/* No timeline if the entry is another process's. */
static struct checker_moment moment_of(const struct entry *entry)
{
    bool is_own = entry->process == checker_process && entry->timeline != CLOCK_OUTSIDE;

    return (struct checker_moment){is_own ? checker_timeline_at(entry->timeline) : NULL,
                                   entry->position};
}

static bool is_well_formed(const struct box *box)
{
    for (size_t d = 0; d < npu_min(box->ndim, BOX_MAX_DIMS); d++)
        if (!box->dims[d].stride)
            return false;
    return box->ndim <= BOX_MAX_DIMS;
}

/* False if it is suppressed. */
static bool report(const struct access *access, struct access *earlier, struct entry *entry)
{
    struct finding finding = {.kind = FINDING_RACE};

    entry->name[sizeof(entry->name) - 1] = '\0';
    earlier->origin =
        (struct origin){.name = npu_intern(entry->name),
                        .stack = checker_stack_unpack(entry->stack, sizeof(entry->stack)),
                        .stream = {entry->stream_id, entry->device, entry->is_default_stream},
                        .pid = entry->pid};
    FINDING_SAY(finding.summary,
                "nothing orders two processes' uses of the memory that they share");
    FINDING_SAY(finding.mend,
                "have process %d wait for its stream, with %s, before it tells this one to go on; "
                "or wait here for an interprocess event that it records",
                entry->pid, checker_language.synchronize);
    finding_add_access(&finding, access, false);
    finding_add_access(&finding, earlier, true);
    finding_add_allocation(&finding, access->allocation);
    return checker_report(&finding);
}

/* Returns whether the entry is spent. */
static bool meet(const struct area *area, const struct access *access, struct entry *entry)
{
    struct access earlier = {.flags = entry->flags, .moment = moment_of(entry), .box = entry->box};
    uint64_t waited_at = clock_get(clock_now(access->moment.timeline), CLOCK_OUTSIDE);

    earlier.box.low += area->start;
    earlier.box.high += area->start;
    if (!is_well_formed(&earlier.box))
        return true;
    if (earlier.moment.timeline)
        return checker_precedes(earlier.moment, access->moment.timeline) &&
               checker_supersedes(access, &earlier, 0, UINT64_MAX);
    if ((entry->signalled_at && entry->signalled_at <= waited_at) ||
        !checker_conflicts(access, &earlier))
        return false;
    return kill(entry->pid, 0) || report(access, &earlier, entry);
}

static void add_entry(const struct area *area, const struct access *access, uint64_t signalled_at)
{
    struct log *log = area->share->log;
    const struct origin *origin = &access->origin;
    struct entry *entry =
        &log->entries[log->count < MAX_ENTRIES
                          ? log->count++
                          : checker_mix(0, access->moment.position) % MAX_ENTRIES];

    *entry = (struct entry){.process = checker_process,
                            .pid = getpid(),
                            .flags = access->flags,
                            .timeline = access->moment.timeline->index,
                            .position = access->moment.position,
                            .signalled_at = signalled_at,
                            .stream_id = origin->stream.id,
                            .device = origin->stream.device,
                            .is_default_stream = origin->stream.is_default,
                            .box = {access->box.low - area->start, access->box.high - area->start,
                                    access->box.run, access->box.ndim}};
    memcpy(entry->box.dims, access->box.dims, access->box.ndim * sizeof(struct box_dim));
    snprintf(entry->name, sizeof(entry->name), "%s", origin->label ? origin->label : origin->name);
    checker_stack_pack(origin->stack, entry->stack, sizeof(entry->stack));
}

/* Whether the timeline may come after work that another process has not even queued yet. */
static bool is_behind_gate(const struct checker_timeline *timeline)
{
    checker_for_each_timeline (other)
        if (other->last_gate > other->known &&
            (other == timeline || clock_get(clock_now(timeline), other->index) > other->known))
            return true;
    return false;
}

static bool is_worth_logging(const struct share *share, const struct access *access)
{
    return access->box.low < share->high && share->low < access->box.high &&
           !(access->flags & ACCESS_WORD) && !is_behind_gate(access->moment.timeline);
}

void checker_share_access(struct area *area, const struct access *access)
{
    struct log *log = area->share->log;

    if (!is_worth_logging(area->share, access))
        return;
    LOG_GUARD(log);
    for_each_entry (entry, log)
        if (meet(area, access, entry))
            drop(log, entry);
    add_entry(area, access, 0);
}

void checker_share_signal(struct checker_moment moment, bool unseen)
{
    NPU_AUTO_FREE struct clock *before = NULL;
    const struct share *share;

    if (LIST_EMPTY(&shares) || moment.timeline->capture_id)
        return;

    /* What a deferred wait will bring in is not known yet. */
    bool covers_all = !checker_has_run(moment);
    uint64_t now = npu_now();

    clock_include(&before, moment);
    LIST_FOREACH (share, &shares, link) {
        LOG_GUARD(share->log);
        for_each_entry (entry, share->log) {
            if (!moment_of(entry).timeline ||
                !(covers_all || entry->position <= clock_get(before, entry->timeline)))
                continue;
            if (unseen)
                drop(share->log, entry);
            else if (!entry->signalled_at)
                entry->signalled_at = now;
        }
    }
}

void checker_share_retire(uint64_t time)
{
    const struct share *share;

    LIST_FOREACH (share, &shares, link) {
        LOG_GUARD(share->log);
        for_each_entry (entry, share->log) {
            struct checker_moment moment = moment_of(entry);

            if (moment.timeline ? checker_is_known(moment)
                                : entry->signalled_at && entry->signalled_at <= time)
                drop(share->log, entry);
        }
    }
}

/* Takes fd over. */
static void attach(struct area *area, int fd)
{
    NPU_AUTO_CLOSE int owned = fd;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || status.st_size != sizeof(struct log))
        return;

    struct log *log = mmap(NULL, sizeof(*log), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (log == MAP_FAILED)
        return;
    area->share = checker_require(malloc(sizeof(*area->share)));
    *area->share = (struct share){.log = log, .fd = NPU_STEAL_FD(owned), .low = UINT64_MAX};
    LIST_INSERT_HEAD(&shares, area->share, link);
}

void checker_share_close(struct area *area)
{
    LIST_REMOVE(area->share, link);
    munmap(area->share->log, sizeof(struct log));
    close(area->share->fd);
    free(NPU_STEAL(area->share));
}

static void create_log(struct area *area)
{
    NPU_AUTO_CLOSE int fd = memfd_create("npu-checker", MFD_CLOEXEC);
    pthread_mutexattr_t attributes;

    if (fd >= 0 && !ftruncate(fd, sizeof(struct log)))
        attach(area, NPU_STEAL_FD(fd));
    if (!area->share) {
        npu_log(NPU_LOG_WARN, "the checker cannot follow shared memory into other processes: %m");
        return;
    }
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&area->share->log->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    area->share->log->version = LOG_VERSION;
}

/* Logs what was queued before the export. Which signals have followed it is no longer known. */
static void log_history(const struct area *area, const struct plot *plot)
{
    uint64_t signalled_at = 0;

    checker_for_each_timeline (timeline)
        if (timeline->last_signal > timeline->known || timeline->last_gate > timeline->known)
            signalled_at = 1;
    LOG_GUARD(area->share->log);
    for (size_t i = 0; i < plot->count; i++) {
        const struct access *access = plot->accesses[i];

        if (!checker_is_known(access->moment) && !access->moment.timeline->capture_id &&
            is_worth_logging(area->share, access))
            add_entry(area, access, signalled_at);
    }
}

int checker_export(const void *pointer)
{
    CHECKER_ENTER();
    const struct plot_walk at = checker_find_plot((uintptr_t)pointer);

    if (!at.plot)
        return -1;
    if (at.plot->tenant)
        checker_make_opaque(at.plot->tenant);
    if (!at.area->share)
        create_log(at.area);

    struct share *share = at.area->share;

    if (share && (at.plot->start < share->low || at.plot->end > share->high)) {
        share->low = npu_min(share->low, at.plot->start);
        share->high = at.plot->end > share->high ? at.plot->end : share->high;
        log_history(at.area, at.plot);
    }
    return share ? share->fd : -1;
}

void checker_import(const void *base, int fd)
{
    CHECKER_ENTER();
    struct area *area = checker_find_plot((uintptr_t)base).area;

    attach(area, fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (area->share && area->share->log->version != LOG_VERSION)
        checker_share_close(area);
    if (area->share) {
        area->share->low = area->start;
        area->share->high = area->end;
    }
}

// SPDX-License-Identifier: MIT
/*
 * The host's accesses to pinned memory: those that a binding announces, and those that a trap
 * catches.
 *
 * A trap takes away the CPU's right to pages that queued work uses, until the host has waited for
 * that work. A system call fails on such a page without a signal. So that this never befalls a
 * correct program, a page has a trap only if the work uses all that the allocation has of it.
 */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "check/state.h"

#define MAX_TRAPS 256
/* Another thread may undo a retry. Past this many, the faulting code itself is on a signal stack.
 */
#define MAX_RETRIES 100

static struct trap {
    uint64_t low;
    uint64_t high;
    int protection;
    struct checker_moment moment;
} traps[MAX_TRAPS]; /* oldest first */
static size_t trap_count;

static struct sigaction displaced;

static void protect(uint64_t low, uint64_t high, int protection)
{
    /* This fails only at the limit of mappings, and then a trap is merely missing. */
    mprotect((void *)(uintptr_t)low, high - low, protection);
}

/* Gives a range what the traps ask for, given that it now has at least as many rights. */
static void apply_traps(uint64_t low, uint64_t high)
{
    static const int protections[] = {PROT_READ, PROT_NONE};

    for (size_t pass = 0; pass < 2; pass++)
        for (const struct trap *trap = traps; trap < traps + trap_count; trap++)
            if (trap->protection == protections[pass] && trap->low < high && low < trap->high)
                protect(trap->low > low ? trap->low : low, npu_min(trap->high, high),
                        trap->protection);
}

static void lift(size_t index)
{
    const struct trap trap = traps[index];

    memmove(&traps[index], &traps[index + 1], (--trap_count - index) * sizeof(trap));
    protect(trap.low, trap.high, PROT_READ | PROT_WRITE);
    apply_traps(trap.low, trap.high);
}

void checker_lift_traps(uint64_t low, uint64_t high)
{
    for (size_t i = trap_count; i--;)
        if (traps[i].low < high && low < traps[i].high)
            lift(i);
}

void checker_lift_passed_traps(void)
{
    for (size_t i = trap_count; i--;)
        if (checker_is_known(traps[i].moment))
            lift(i);
}

void checker_lift_traps_in_child(void)
{
    for (; trap_count; trap_count--)
        protect(traps[trap_count - 1].low, traps[trap_count - 1].high, PROT_READ | PROT_WRITE);
}

static bool is_write(const ucontext_t *context, uint64_t address)
{
#ifdef __x86_64__
    (void)address;
    return context->uc_mcontext.gregs[REG_ERR] & 2;
#else
    (void)context;
    for (const struct trap *trap = traps; trap < traps + trap_count; trap++)
        if (trap->protection == PROT_NONE && trap->low <= address && address < trap->high)
            return false;
    return true;
#endif
}

/*
 * Whether the address may have had a trap, which another thread may have lifted since. It needs
 * little stack, since the fault may be an overflow, even one under the lock.
 */
static bool is_guarded(uint64_t address)
{
    if (pthread_mutex_lock(&checker_lock))
        return false;

    const struct area *area = checker_find_plot(address & -(uint64_t)getpagesize()).area;
    bool guarded = area && area->kind == CHECKER_GUARDED;

    pthread_mutex_unlock(&checker_lock);
    return guarded;
}

static __attribute__((noinline)) void spring(const ucontext_t *context, uint64_t address)
{
    struct access access = {.box = box_of_range(address, address + 1)};

    CHECKER_ENTER();
    access.flags = is_write(context, address) ? ACCESS_WRITES : ACCESS_READS;
    access.origin.stack = checker_stack_interrupted();
    checker_check_host(&access);
    checker_lift_traps(address, address + 1);
}

static void on_fault(int number, siginfo_t *info, void *context);

/* The program may have set a handler of its own since the last time. */
static void catch_faults(int flags)
{
    const struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | flags};
    struct sigaction before;

    if (!sigaction(SIGSEGV, &ours, &before) && before.sa_sigaction != on_fault)
        displaced = before;
}

static bool is_on_alternate_stack(void)
{
    stack_t stack;

    return !sigaltstack(NULL, &stack) && stack.ss_flags & SS_ONSTACK;
}

/*
 * It starts on the thread's alternate stack, if there is one, so that an overflow reaches the
 * program's handler. That stack is too small for a report, so a trap is made to recur off it.
 */
static void on_fault(int number, siginfo_t *info, void *context)
{
    static _Thread_local unsigned int retries;
    int saved = errno;

    if (!checker_on || info->si_code != SEGV_ACCERR || !is_guarded((uintptr_t)info->si_addr)) {
        /* The fault recurs, and goes where it would have. That handler may pass it back here. */
        sigaction(number, &displaced, NULL);
        displaced = (struct sigaction){.sa_handler = SIG_DFL};
        if (info->si_code <= 0)
            raise(number);
    } else if (is_on_alternate_stack() && retries++ < MAX_RETRIES) {
        catch_faults(0);
    } else {
        retries = 0;
        spring(context, (uintptr_t)info->si_addr);
        catch_faults(SA_ONSTACK);
    }
    errno = saved;
}

void checker_allow_traps(void)
{
    sigset_t faults;

    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

void checker_set_trap(const struct area *area, const struct access *access)
{
    const struct box *box = &access->box;
    uint64_t page = (uint64_t)getpagesize(), used = area->start + area->plots[0]->tenant->size;
    const struct trap new = {
        .low = npu_align_up(box->low, page),
        .high = box->high >= used ? npu_align_up(box->high, page) : box->high & -page,
        .protection = access->flags & ACCESS_WRITES ? PROT_NONE : PROT_READ,
        .moment = access->moment,
    };

    if (box->ndim || access->flags & ACCESS_PARTLY || new.low >= new.high ||
        checker_is_known(new.moment))
        return;
    for (struct trap *trap = traps; trap < traps + trap_count; trap++) {
        if (trap->low == new.low && trap->high == new.high && trap->protection == new.protection &&
            trap->moment.timeline == new.moment.timeline) {
            *trap = new;
            return;
        }
    }
    if (trap_count == MAX_TRAPS)
        lift(0);
    traps[trap_count++] = new;
    catch_faults(SA_ONSTACK);
    apply_traps(new.low, new.high);
}

void checker_host_access(const npu_host_access *host)
{
    struct access access = {.origin.label = host->name};

    CHECKER_ENTER();
    const struct area *area = checker_find_plot((uintptr_t)host->data).area;

    if (!area || area->device >= 0)
        return;

    enum box_fit fit = box_of_array((uintptr_t)host->data, host->element_size, host->ndim,
                                    (const uint64_t *)host->shape, host->strides, &access.box);

    if (fit == BOX_EMPTY)
        return;
    access.flags = (host->flags & NPU_HOST_ACCESS_WRITES ? ACCESS_WRITES : ACCESS_READS) |
                   (host->flags & NPU_HOST_ACCESS_PARTLY || fit == BOX_LOOSE ? ACCESS_PARTLY : 0);
    access.origin.stack = checker_stack_here();
    /* The access itself is to follow, and needs no second report. */
    if (checker_check_host(&access))
        checker_lift_traps(access.box.low, access.box.high);
}

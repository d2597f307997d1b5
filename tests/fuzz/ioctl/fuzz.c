// SPDX-License-Identifier: MIT
/*
 * Threads of an ordinary user make random calls on a few shared files. Arguments are plausible, so
 * that they reach deep, and then sometimes damaged. Whatever they do, the kernel must report no
 * bug, no device may be reset, a bystander must keep its data, and all memory must come back.
 *
 * NPU_FUZZ_SEED fixes each thread's choices, and NPU_FUZZ_SECONDS says for how long they go on.
 */
#include "client.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS 4
#define FILES   4
#define SHARES  6
#define HANDLES 6
#define SLOTS   4

/* Objects begin with packets, and their second page serves as a control block. */
#define SLOT_SIZE    (4 * MIB)
#define PACKET_COUNT 16
#define PACKET_SIZE  32UL
#define SCRATCH_SIZE (64 * PAGE)

static int files[FILES];
static uint32_t last_queue[FILES];
static int shares[SHARES]; /* dma-bufs and sync_files */
static char *scratch;
static bool stop;

static __thread uint64_t state;

static uint32_t below(uint32_t limit)
{
    return random_next(&state) % limit;
}

static uint32_t any_handle(void)
{
    return 1 + below(HANDLES);
}

static uint64_t any_address(void)
{
    return (1ULL << 39) - 2 * SLOT_SIZE + below(SLOTS) * SLOT_SIZE;
}

static uint64_t any_size(void)
{
    return below(8) ? (2 + below(6)) * PAGE : 2 * MIB + below(3) * PAGE;
}

static uint32_t any_queue(int file)
{
    return __atomic_load_n(&last_queue[file], __ATOMIC_RELAXED) - (below(4) ? 0 : below(4));
}

/* One time in six, changes an aligned field of 32 or 64 bits. */
static void damage(void *data, size_t size)
{
    static const uint64_t edges[] = {
        0, 1, 2, 8, PAGE, 1ULL << 31, UINT32_MAX, 1ULL << 32, 1ULL << 48, 1ULL << 63, -PAGE, -1ULL,
    };
    size_t width = below(2) ? 4 : 8;
    char *field = (char *)data + below(size / width) * width;
    uint64_t value = 0;

    if (below(6))
        return;
    memcpy(&value, field, width);
    value = below(2) ? edges[below(COUNT(edges))] : value ^ 1ULL << below(8 * width);
    memcpy(field, &value, width);
}

/* A damaged pointer may be bad, but must not lead the kernel to the fuzzer's own data. */
static uint64_t harmless(uint64_t pointer)
{
    bool unmappable = pointer < 16 * PAGE || pointer >> 47;

    return unmappable || pointer - (uintptr_t)scratch < SCRATCH_SIZE ? pointer : (uintptr_t)scratch;
}

static int query(int file)
{
    struct drm_npu_query args = {below(3), below(400), (uintptr_t)scratch + below(64)};

    damage(&args, sizeof(args));
    args.pointer = harmless(args.pointer);
    return call(files[file], DRM_IOCTL_NPU_QUERY, &args);
}

/* Calls an ioctl whose argument holds no pointer. */
#define DAMAGED(NAME, args) (damage(&(args), sizeof(args)), call(files[file], NAME, &(args)))

static int reopen(int file)
{
    int fd = device_open(file % 2);
    struct drm_npu_context_create args = {.mode = file / 2};

    for (int i = 0; i < HANDLES; i++)
        OK(call(fd, DRM_IOCTL_SYNCOBJ_CREATE,
                &(struct drm_syncobj_create){.flags = i ? DRM_SYNCOBJ_CREATE_SIGNALED : 0}));
    EXPECT(files[file], dup2(fd, files[file]));
    close(fd);
    return DAMAGED(DRM_IOCTL_NPU_CONTEXT_CREATE, args);
}

static int reset(int file)
{
    struct drm_npu_context_reset args = {0};

    NPU(files[file], CONTEXT_CREATE, context_create, .mode = file / 2);
    return DAMAGED(DRM_IOCTL_NPU_CONTEXT_RESET, args);
}

static int create_object(int file)
{
    struct drm_npu_bo_create args = {.size = any_size(), .placement = below(2)};

    damage(&args, sizeof(args));
    /* Within the file's limit, but enough to exhaust the guest. */
    if (args.placement == HOST && args.size > SLOT_SIZE && args.size < 1ULL << 32)
        args.size = PAGE;
    int error = call(files[file], DRM_IOCTL_NPU_BO_CREATE, &args);

    if (!error && args.handle > HANDLES)
        handle_close(files[file], args.handle);
    return error;
}

static int register_memory(int file)
{
    struct drm_npu_bo_userptr args = {(uintptr_t)scratch + below(SCRATCH_SIZE / PAGE) * PAGE,
                                      any_size(), below(2), 0};

    damage(&args, sizeof(args));
    args.pointer = harmless(args.pointer);
    int error = call(files[file], DRM_IOCTL_NPU_BO_USERPTR, &args);

    if (!error && args.handle > HANDLES)
        handle_close(files[file], args.handle);
    return error;
}

static int close_object(int file)
{
    return handle_close(files[file], any_handle());
}

static void write_packet(void *to)
{
    union {
        struct npu_packet_header header;
        struct npu_packet_dma_fill fill;
        struct npu_packet_dma_copy copy;
        struct npu_packet_semaphore semaphore;
    } packet = {.header = {.type = NPU_PACKET_NOP, .size = PACKET_SIZE}};
    uint64_t target = any_address() + PAGE + 256;
    uint32_t choice = below(32);

    if (choice < 2)
        packet.fill = fill_packet(target, random_next(&state), below(2048));
    else if (choice < 3)
        packet.copy = (struct npu_packet_dma_copy){HEADER(NPU_PACKET_DMA_COPY, packet.copy), target,
                                                   any_address(), below(2048)};
    else if (choice < 4)
        packet.semaphore = (struct npu_packet_semaphore){
            HEADER(below(4) ? NPU_PACKET_SIGNAL : NPU_PACKET_WAIT, packet.semaphore),
            .address = target, .value = below(8)};
    if (!below(8))
        damage(&packet, sizeof(packet));
    memcpy(to, &packet, sizeof(packet));
}

static int write_packets(int file)
{
    struct drm_npu_bo_info info = {.handle = any_handle()};
    int error = DAMAGED(DRM_IOCTL_NPU_BO_INFO, info);

    if (error)
        return error;
    char *memory = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, files[file],
                        (off_t)info.mmap_offset);

    if (memory == MAP_FAILED)
        return errno;
    for (size_t i = 0; i < PACKET_COUNT; i++)
        write_packet(memory + i * PACKET_SIZE);
    *(struct npu_queue_control *)(memory + PAGE) =
        (struct npu_queue_control){.tail = below(PACKET_COUNT + 1) * PACKET_SIZE};
    return munmap(memory, 2 * PAGE);
}

static int bind(int file)
{
    struct drm_npu_vm_bind args = {.flags = !below(16),
                                   .handle = any_handle(),
                                   .address = any_address(),
                                   .size = below(2) ? 2 * PAGE : any_size()};

    return DAMAGED(DRM_IOCTL_NPU_VM_BIND, args);
}

static int unbind(int file)
{
    struct drm_npu_vm_bind args = {
        .op = DRM_NPU_BIND_UNMAP, .address = any_address(), .size = (1 + !below(8)) * SLOT_SIZE};

    return DAMAGED(DRM_IOCTL_NPU_VM_BIND, args);
}

static int create_queue(int file)
{
    struct drm_npu_queue_create args = {.priority = below(3)};

    if (file / 2 == DIRECT) {
        args.ring = any_address();
        args.ring_size = PAGE;
        args.control = args.ring + PAGE;
    }
    int error = DAMAGED(DRM_IOCTL_NPU_QUEUE_CREATE, args);

    if (error)
        return error;
    __atomic_store_n(&last_queue[file], args.id, __ATOMIC_RELAXED);
    volatile uint32_t *doorbell =
        mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, files[file], (off_t)args.doorbell_offset);

    if (doorbell != MAP_FAILED) {
        *doorbell = below(3);
        munmap((void *)doorbell, PAGE);
    }
    return 0;
}

static int destroy_queue(int file)
{
    struct drm_npu_queue_destroy args = {.id = any_queue(file)};

    return DAMAGED(DRM_IOCTL_NPU_QUEUE_DESTROY, args);
}

static int submit(int file)
{
    /* Mostly to the fenced files, which come first. */
    file = below(16) ? file % 2 : file;
    struct drm_npu_sync syncs[4];
    struct drm_npu_submit args = {.queue = any_queue(file),
                                  .flags = !below(16),
                                  .syncs = (uintptr_t)syncs,
                                  .sync_count = below(COUNT(syncs)),
                                  .sync_stride = sizeof(syncs[0])};

    if (!below(3)) {
        args.address = any_address();
        args.size = (1 + below(PACKET_COUNT)) * PACKET_SIZE;
    }
    for (size_t i = 0; i < COUNT(syncs); i++)
        syncs[i] = (struct drm_npu_sync){any_handle(), below(3) != 0, below(4) ? 0 : below(8)};
    damage(syncs, sizeof(syncs));
    int error = DAMAGED(DRM_IOCTL_NPU_SUBMIT, args);

    /* A file that stayed broken would test little. */
    if (error == ECANCELED && !below(3))
        reset(file);
    else if (error == ENOENT && !below(2))
        create_queue(file);
    return error;
}

static int wait(int file)
{
    struct drm_npu_wait args = {.address = any_address() + PAGE + 256, .value = below(4)};

    damage(&args, sizeof(args));
    if (args.deadline_ns >= 0)
        args.deadline_ns = now() + below(2 * MS);
    return call(files[file], DRM_IOCTL_NPU_WAIT, &args);
}

static int wake(int file)
{
    struct drm_npu_wake args = {.flags = below(4)};

    return DAMAGED(DRM_IOCTL_NPU_WAKE, args);
}

static int inject(int file)
{
    struct drm_npu_inject args = {.kind = below(5), .after = below(8)};

    args.arg = args.kind == DRM_NPU_INJECT_SLOW ? below(2000) : 0;
    return DAMAGED(DRM_IOCTL_NPU_INJECT, args);
}

static int share(int file)
{
    struct drm_prime_handle object = {.handle = any_handle(), .flags = DRM_RDWR};
    struct drm_syncobj_handle fence = {.handle = any_handle(),
                                       .flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE};
    bool is_fence = below(2);
    int error = is_fence ? call(files[file], DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &fence)
                         : call(files[file], DRM_IOCTL_PRIME_HANDLE_TO_FD, &object);

    if (!error) {
        dup2(is_fence ? fence.fd : object.fd, shares[below(SHARES)]);
        close(is_fence ? fence.fd : object.fd);
    }
    return error;
}

static int import(int file)
{
    struct drm_syncobj_handle fence = {.handle = any_handle(),
                                       .flags = DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE,
                                       .fd = shares[below(SHARES)]};
    uint32_t handle;

    if (!call(files[file], DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, &fence))
        return 0;
    int error = handle_import(files[file], fence.fd, &handle);

    if (!error && handle > HANDLES)
        handle_close(files[file], handle);
    return error;
}

static int read_fdinfo(int file)
{
    fdinfo_value(files[file], "drm-total-vram");
    return 0;
}

/* clang-format off */
#define OPERATION(function, weight) {#function, function, weight, 0, 0}
/* clang-format on */

static struct operation {
    const char *name;
    int (*run)(int file);
    uint32_t weight;
    uint64_t calls;
    uint64_t successes;
} operations[] = {
    OPERATION(reopen, 1),          OPERATION(reset, 10),
    OPERATION(query, 8),           OPERATION(create_object, 20),
    OPERATION(register_memory, 4), OPERATION(close_object, 10),
    OPERATION(write_packets, 24),  OPERATION(bind, 30),
    OPERATION(unbind, 6),          OPERATION(create_queue, 24),
    OPERATION(destroy_queue, 8),   OPERATION(submit, 70),
    OPERATION(wait, 10),           OPERATION(wake, 3),
    OPERATION(inject, 3),          OPERATION(share, 10),
    OPERATION(import, 10),         OPERATION(read_fdinfo, 2),
};

static bool is_documented(int error)
{
    static const int errors[] = {0,      EINVAL, ENOENT, EFAULT, ENXIO, EOPNOTSUPP, EDQUOT, ENOSPC,
                                 ENOMEM, EEXIST, EACCES, EPERM,  ETIME, ECANCELED,  EINTR};

    for (size_t i = 0; i < COUNT(errors); i++)
        if (error == errors[i])
            return true;
    return false;
}

static void *fuzz(void *seed)
{
    uint32_t total = 0;

    state = *(uint64_t *)seed;
    for (size_t i = 0; i < COUNT(operations); i++)
        total += operations[i].weight;

    while (!__atomic_load_n(&stop, __ATOMIC_RELAXED)) {
        struct operation *operation = operations;

        for (uint32_t pick = below(total); pick >= operation->weight; operation++)
            pick -= operation->weight;
        int error = operation->run((int)below(FILES));

        if (!is_documented(error))
            ck_abort_msg("%s: %s", operation->name, strerror(error));
        __atomic_fetch_add(&operation->calls, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&operation->successes, !error, __ATOMIC_RELAXED);
    }
    return NULL;
}

static bool all_have_succeeded(void)
{
    for (size_t i = 0; i < COUNT(operations); i++)
        if (!__atomic_load_n(&operations[i].successes, __ATOMIC_RELAXED))
            return false;
    return true;
}

static void interrupt(int number)
{
    (void)number;
}

static void run_threads(uint64_t seed, int64_t seconds)
{
    int64_t end = now() + seconds * 1000 * MS;
    pthread_t threads[THREADS];
    uint64_t seeds[THREADS];

    state = seed;
    for (int i = 0; i < FILES; i++) {
        files[i] = open("/dev/null", O_RDONLY);
        reopen(i);
    }
    for (int i = 0; i < SHARES; i++)
        shares[i] = open("/dev/null", O_RDONLY);
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt}, NULL));
    for (int i = 0; i < THREADS; i++) {
        seeds[i] = random_next(&state);
        OK(pthread_create(&threads[i], NULL, fuzz, &seeds[i]));
    }

    while (now() < end)
        nap(100 * MS);
    EVENTUALLY(all_have_succeeded());
    __atomic_store_n(&stop, true, __ATOMIC_RELAXED);
    /* A thread may be asleep on a full queue. */
    for (int i = 0; i < THREADS; i++) {
        while (pthread_tryjoin_np(threads[i], NULL)) {
            pthread_kill(threads[i], SIGUSR1);
            nap(20 * MS);
        }
    }

    for (int i = 0; i < FILES; i++)
        OK(close(files[i]));
    for (int i = 0; i < SHARES; i++)
        OK(close(shares[i]));
}

TEST_FULL(random_calls_harm_nobody, 1, 86400)
{
    uint64_t seed = setting("NPU_FUZZ_SEED", 1);
    int64_t seconds = (int64_t)setting("NPU_FUZZ_SECONDS", 5);
    struct drm_npu_usage before[2];
    struct client bystanders[2];
    struct buffer kept[2];

    /* The time limit, which depends on the setting. */
    signal(SIGALRM, SIG_DFL);
    alarm(seconds + 300 * slowness());
    printf("seed %lu\n", seed);
    fflush(stdout);
    /* Ranges that start in the scratch area end in it, or in the inaccessible part after it. */
    scratch = mmap(NULL, 1ULL << 33, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    OK(mprotect(scratch, SCRATCH_SIZE, PROT_READ | PROT_WRITE));
    for (int i = 0; i < 2; i++) {
        bystanders[i] = client_open(i, i);
        kept[i] = buffer_create(&bystanders[i], DEVICE, MIB);
        pattern_write(kept[i].words, MIB, seed);
        before[i] = device_usage(bystanders[i].fd);
    }

    run_threads(seed, seconds);

    for (size_t i = 0; i < COUNT(operations); i++)
        printf("%-16s %9lu calls %9lu succeeded\n", operations[i].name, operations[i].calls,
               operations[i].successes);
    fflush(stdout);
    for (int i = 0; i < 2; i++) {
        EVENTUALLY(device_usage(bystanders[i].fd).memory_free == before[i].memory_free);
        struct drm_npu_usage after = device_usage(bystanders[i].fd);

        EXPECT(before[i].resets, after.resets);
        EXPECT(before[i].contexts, after.contexts);
        EXPECT(before[i].queues, after.queues);
        pattern_check(kept[i].words, MIB, seed);
        client_check_works(&bystanders[i]);
    }
}

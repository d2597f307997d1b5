// SPDX-License-Identifier: MIT
#include "common.h"

#include <dirent.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <npu/ops.h>

void expect_status(npu_status actual, npu_status expected, const char *text, const char *call,
                   const char *file, int line)
{
    if (actual != expected)
        ck_abort_msg("%s:%d: %s gave %s, not %s: %s", file, line, call, npu_status_name(actual),
                     npu_status_name(expected), actual > NPU_NOT_READY ? npu_last_error() : "");
    if (text && !strstr(npu_last_error(), text))
        ck_abort_msg("%s:%d: %s said \"%s\", without \"%s\"", file, line, call, npu_last_error(),
                     text);
}

static bool setting_is(const char *name, const char *value)
{
    const char *actual = getenv(name);

    return actual && strcmp(actual, value) == 0;
}

bool on_sim(void)
{
    return !setting_is("NPU_BACKEND", "drm");
}

bool is_fenced(void)
{
    return setting_is("NPU_SUBMIT", "fenced");
}

bool under_stress(void)
{
    return getenv("NPU_STRESS") != NULL;
}

npu_stream *new_stream(int device)
{
    npu_stream *stream;

    OK(npu_stream_create(device, NPU_PRIORITY_NORMAL, &stream));
    return stream;
}

npu_event *new_event(unsigned int flags)
{
    npu_event *event;

    OK(npu_event_create(flags, &event));
    return event;
}

void *new_device_memory(int device, size_t size)
{
    void *pointer;

    OK(npu_memory_alloc(device, size, &pointer));
    return pointer;
}

void *new_pinned_memory(size_t size)
{
    void *pointer;

    OK(npu_memory_alloc_host(size, 0, &pointer));
    return pointer;
}

void *new_block(npu_stream *stream, size_t size)
{
    void *pointer;

    OK(npu_pool_alloc(NULL, stream, size, &pointer));
    return pointer;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ULL >> 16;
}

static uint64_t pattern_word(size_t offset, uint64_t seed)
{
    return (offset + (seed << 40) + seed + 1) * 0x9e3779b97f4a7c15ULL;
}

void write_pattern(void *to, size_t size, uint64_t seed)
{
    for (size_t offset = 0; offset < size; offset += 8) {
        uint64_t word = pattern_word(offset, seed);

        if (size - offset >= 8)
            memcpy((uint8_t *)to + offset, &word, 8);
        else
            memcpy((uint8_t *)to + offset, &word, size - offset);
    }
}

bool has_pattern(const void *data, size_t size, uint64_t seed)
{
    size_t offset = 0;
    uint64_t word;

    for (; size - offset >= 8; offset += 8) {
        memcpy(&word, (const uint8_t *)data + offset, 8);
        if (word != pattern_word(offset, seed))
            return false;
    }
    word = pattern_word(offset, seed);
    return memcmp((const uint8_t *)data + offset, &word, size - offset) == 0;
}

void write_device_pattern(void *to, size_t size, uint64_t seed)
{
    void *bytes = malloc(size);

    write_pattern(bytes, size, seed);
    OK(npu_copy(to, bytes, size));
    free(bytes);
}

bool has_device_pattern(const void *data, size_t size, uint64_t seed)
{
    void *bytes = malloc(size);

    OK(npu_copy(bytes, data, size));

    bool has = has_pattern(bytes, size, seed);

    free(bytes);
    return has;
}

uint64_t read_word(const void *address)
{
    uint64_t word;

    OK(npu_copy(&word, address, sizeof(word)));
    return word;
}

struct gate {
    sem_t opened;
};

static void wait_at_gate(npu_status status, void *user)
{
    struct gate *gate = user;

    while (status == NPU_OK && sem_wait(&gate->opened))
        ;
}

struct gate *close_gate(npu_stream *stream)
{
    static struct gate gates[64];
    static _Atomic size_t used;
    struct gate *gate = &gates[used++ % COUNT_OF(gates)];

    sem_init(&gate->opened, 0, 0);
    OK(npu_stream_add_callback(stream, wait_at_gate, gate));
    return gate;
}

void open_gate(struct gate *gate)
{
    sem_post(&gate->opened);
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

bool stays_busy(npu_stream *stream)
{
    return npu_stream_wait(stream, 30 * MS) == NPU_ERROR_TIMEOUT;
}

void *queue_fault(npu_stream *stream)
{
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    OK(npu_memory_register(page, 4096, NPU_REGISTER_READ_ONLY));
    OK(npu_stream_write_value(stream, page, 8, 1));
    return page;
}

void queue_sum(npu_stream *stream, int64_t elements)
{
    const int64_t row = 1 << 16;
    const npu_tensor output = npu_tensor_dense(new_block(stream, 4), NPU_F32, 0, NULL);
    int device;

    OK(npu_stream_get_device(stream, &device));
    npu_tensor input = npu_tensor_dense(new_device_memory(device, 4 * row), NPU_F32, 2,
                                        (int64_t[]){elements / row, row});

    input.strides[0] = 0;
    OK(npu_reduce(stream, NPU_REDUCE_SUM, &output, &input, 3));
}

void check_device_works(int device)
{
    npu_stream *stream = new_stream(device);
    void *word = new_block(stream, 8);
    uint64_t value = 0;

    OK(npu_fill_async(stream, word, 0x600d, 8, 1));
    OK(npu_copy_async(stream, &value, word, 8));
    ck_assert_uint_eq(value, 0x600d);
    OK(npu_pool_free(word));
    OK(npu_stream_destroy(stream));
}

struct peer start_peer(void (*body)(struct peer parent))
{
    int sockets[2], parent = getpid();

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);

    int pid = fork();

    ck_assert_int_ge(pid, 0);
    close(sockets[pid == 0]);
    if (pid)
        return (struct peer){pid, sockets[1]};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body((struct peer){parent, sockets[0]});
    exit(EXIT_SUCCESS);
}

void join_peer(struct peer peer)
{
    int status;

    ck_assert_int_eq(waitpid(peer.pid, &status, 0), peer.pid);
    ck_assert_int_eq(status, 0);
}

void kill_peer(struct peer peer)
{
    kill(peer.pid, SIGKILL);
    ck_assert_int_eq(waitpid(peer.pid, NULL, 0), peer.pid);
}

void send_bytes(struct peer peer, const void *bytes, size_t size)
{
    ck_assert_int_eq(send(peer.socket, bytes, size, MSG_NOSIGNAL), size);
}

void receive_bytes(struct peer peer, void *bytes, size_t size)
{
    /* If the peer has failed, its own message says more than one from here would. */
    if (recv(peer.socket, bytes, size, MSG_WAITALL) != (ssize_t)size)
        _exit(EXIT_FAILURE);
}

void meet(struct peer peer)
{
    char byte = 0;

    send_bytes(peer, &byte, 1);
    receive_bytes(peer, &byte, 1);
}

int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    ck_assert_ptr_nonnull(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

size_t resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128];

    ck_assert(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(strchr(line, ' '), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

bool is_sanitized(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return true;
#else
    return false;
#endif
}

/* SPDX-License-Identifier: MIT */
/*
 * A small user of the driver's ioctls, for its tests. Functions that return an int give 0 or an
 * errno; the others fail the test.
 */
#ifndef NPU_TESTS_CLIENT_H
#define NPU_TESTS_CLIENT_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <drm/npu_accel.h>

#include "harness.h"
#include "npu_packet_dma.h"

#define PAGE 4096UL
#define MIB  (1UL << 20)
#define MS   1000000LL

/* Long enough for anything that ends by itself, on a loaded machine. */
#define PATIENCE (30000 * MS * slowness())

#define FENCED DRM_NPU_MODE_FENCED
#define DIRECT DRM_NPU_MODE_DIRECT
#define DEVICE DRM_NPU_PLACEMENT_DEVICE
#define HOST   DRM_NPU_PLACEMENT_HOST

/* A test that runs with _i as each enum drm_npu_mode. */
#define TEST_MODES(name) TEST_LOOP(name, 2)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* NPU(fd, BO_INFO, bo_info, .handle = 1), for calls whose results are not wanted. */
#define NPU(fd, NAME, name, ...)                                                                   \
    call(fd, DRM_IOCTL_NPU_##NAME, &(struct drm_npu_##name){__VA_ARGS__})

#define EXPECT(error, expression) ck_assert_int_eq(expression, error)
#define OK(expression)            EXPECT(0, expression)

/* Waits for a condition that another thread, process or the kernel will bring about. */
#define EVENTUALLY(condition)                                                                      \
    for (int64_t give_up = now() + PATIENCE; !(condition); nap(2 * MS))                            \
    ck_assert_msg(now() < give_up, "never came true: %s", #condition)

/* No client's allocator hands out addresses this high. */
#define UNBOUND 0x700000000000ULL

struct client {
    int fd;
    uint32_t mode;
    const volatile struct drm_npu_status *status;
    uint64_t status_offset;
    uint64_t next_address;
};

struct buffer {
    uint32_t handle;
    uint64_t address;
    uint64_t size;
    uint64_t mmap_offset;
    volatile uint64_t *words;
};

/* A queue of either mode. */
struct queue {
    struct client *client;
    uint32_t id;
    struct buffer packets; /* the ring, or the jobs' buffers; then a page for the control block */
    uint64_t tail;
    struct npu_queue_control *control;
    volatile uint32_t *doorbell;
    uint64_t doorbell_offset;
    uint32_t syncobj; /* has the last job's fence */
};

/* Check's CK_TIMEOUT_MULTIPLIER, which is raised for the debug kernel. */
int64_t slowness(void);
int64_t now(void);
void nap(int64_t ns);
/* A number from the environment. */
uint64_t setting(const char *name, uint64_t fallback);
/* The next of a repeatable series, from any starting state. */
uint64_t random_next(uint64_t *state);
int call(int fd, unsigned long request, void *argument);

/* Devices count in the order of their PCI addresses, which a rebind does not change. */
const char *device_pci_address(int device);
int device_minor(int device); /* -1 while it has no node */
int device_open(int device);
struct drm_npu_device_info device_info(int fd);
struct drm_npu_usage device_usage(int fd);

struct client client_open(int device, uint32_t mode);
void client_close(struct client *client);
struct drm_npu_context_info client_info(const struct client *client);
uint64_t client_reserve(struct client *client, uint64_t size);
int client_bind(const struct client *client, uint32_t handle, uint64_t address, uint64_t size,
                uint32_t flags);
int client_unbind(const struct client *client, uint64_t address, uint64_t size);
int client_inject(const struct client *client, uint32_t kind, uint64_t after, uint64_t arg);
/* Makes a queue, copies through device memory and checks the result. */
void client_check_works(struct client *client);
/* The number on a "key: value" line, in bytes or nanoseconds. */
uint64_t proc_value(const char *path, const char *key);
uint64_t fdinfo_value(int fd, const char *key);

int handle_close(int fd, uint32_t handle);
int handle_export(int fd, uint32_t handle);
int handle_import(int fd, int dmabuf, uint32_t *out_handle);
void *map_shared(int fd, uint64_t offset, uint64_t size);

/* Bound and mapped. */
struct buffer buffer_create(struct client *client, uint32_t placement, uint64_t size);
/* Bound, but not mapped. */
struct buffer buffer_import(struct client *client, int dmabuf);
void buffer_destroy(struct client *client, struct buffer *buffer);
/* Position-dependent contents. */
void pattern_write(volatile uint64_t *words, uint64_t size, uint64_t seed);
void pattern_check(const volatile uint64_t *words, uint64_t size, uint64_t seed);
bool all_words_are(const volatile uint64_t *words, uint64_t size, uint64_t value);

uint32_t syncobj_create(int fd);
/* The status of its fence, once that has signalled: 0, or the error. */
int syncobj_result(int fd, uint32_t syncobj);
int syncobj_to_sync_file(int fd, uint32_t syncobj);
int sync_file_result(int sync_file);

struct queue queue_create(struct client *client, uint32_t priority);
void queue_destroy(struct queue *queue);
int queue_push(struct queue *queue, const void *packets, size_t size);
/* Waits for all that was pushed. */
int queue_finish(struct queue *queue);
void queue_copy(struct queue *queue, uint64_t to, uint64_t from, uint64_t size);
void queue_fill(struct queue *queue, uint64_t to, uint64_t pattern, uint64_t size);
void queue_delay(struct queue *queue, int64_t ns);
void queue_semaphore(struct queue *queue, uint8_t type, uint64_t address, uint64_t value);
/* Fills the buffer over and over, for far longer than any test. Returns once that has begun. */
void queue_keep_busy(struct queue *queue, const struct buffer *buffer);

int semaphore_wait(const struct client *client, volatile void *semaphore, uint64_t address,
                   uint64_t value, int64_t timeout);

/* Runs a function in a child, which exits when it returns. */
pid_t child_start(void (*function)(void *argument), void *argument);
void child_join(pid_t pid);
void child_kill(pid_t pid);

#define HEADER(packet_type, structure) .header = {.type = (packet_type), .size = sizeof(structure)}

static inline struct npu_packet_dma_fill fill_packet(uint64_t to, uint64_t pattern, uint64_t size)
{
    return (struct npu_packet_dma_fill){
        HEADER(NPU_PACKET_DMA_FILL, struct npu_packet_dma_fill),
        .to = to,
        .pattern = pattern,
        .size = size,
    };
}

#endif

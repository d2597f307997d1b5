/* SPDX-License-Identifier: MIT */
/*
 * A host for the model: some bus memory, and the least of a driver. The fuzzers use it too, so it
 * aborts where a test would fail.
 */
#ifndef NPU_TESTS_RIG_H
#define NPU_TESTS_RIG_H

#include <stdatomic.h>
#include <stddef.h>

#include "npu_mailbox.h"
#include "npu_model.h"
#include "npu_pagetable.h"
#include "npu_regs.h"

#define RIG_MEMORY_SIZE (256ULL << 20)
#define RIG_BUS_BASE    0x100000000ULL
#define RIG_BUS_SIZE    (8ULL << 20)
#define RIG_RING_SIZE   0x4000
#define RIG_CONTEXTS    128

#define SHARED_REG(field) (NPU_REG_SHARED + offsetof(struct npu_shared, field))

struct rig {
    struct npu_model_config config;
    struct npu_model *model;
    uint8_t *memory;
    uint8_t *bus;
    uint64_t used;           /* of memory */
    uint64_t map_granule;    /* the most that one map() covers; 0 for no limit */
    _Atomic uint64_t absent; /* an offset in bus at which map() finds nothing, unless it is 0 */
    atomic_bool dirty[RIG_BUS_SIZE / NPU_PAGE_SIZE];
    uint64_t roots[RIG_CONTEXTS];
    uint32_t sequence;
    atomic_int mappings;
    atomic_uint interrupts[NPU_IRQ_COUNT];
    atomic_uint guest_errors;
};

struct rig_queue {
    struct rig *rig;
    struct npu_request request; /* that created it */
    struct npu_queue_control *control;
    uint8_t *ring;
    uint64_t tail;
};

/* Spins until the condition holds, and aborts if that takes far too long. */
#define RIG_AWAIT(condition)                                                                       \
    for (uint64_t rig_start = rig_now(); !(condition);)                                            \
    rig_patience(rig_start, #condition, __FILE__, __LINE__)

uint64_t rig_now(void);
void rig_patience(uint64_t start, const char *condition, const char *file, int line);

/* Memory alone, with no model. */
struct rig *rig_create(void);
/* With a model that has this many threads, not yet booted. */
struct rig *rig_create_device(unsigned int threads);
/* The same, running the firmware, with context 0. */
struct rig *rig_boot(unsigned int threads);
void rig_destroy(struct rig *rig);

uint64_t rig_read(struct rig *rig, uint64_t reg);
void rig_write(struct rig *rig, uint64_t reg, uint64_t value);
void rig_read_shared(struct rig *rig, uint64_t reg, void *to, size_t size);

/* The built firmware file, in a static buffer. */
const uint8_t *rig_firmware(size_t *out_size);
/* Makes a valid firmware file of a payload, and returns its size. */
size_t rig_seal(uint8_t *file, const void *payload, size_t size);
/* Starts the core on a file, and returns the state that follows NPU_CORE_BOOTING. */
enum npu_core_state rig_load(struct rig *rig, const void *file, size_t size);
void rig_start(struct rig *rig, const void *file, size_t size);

void rig_post(struct rig *rig, struct npu_request request);
struct npu_reply rig_call(struct rig *rig, struct npu_request request);
enum npu_reply_status rig_command(struct rig *rig, enum npu_command command, unsigned int context);
void rig_inject(struct rig *rig, unsigned int kind, unsigned int context, uint64_t after,
                uint64_t arg);
/* Takes the next event, if there is one. */
bool rig_event(struct rig *rig, struct npu_fault_event *out_event);

/* Zeroed device memory; returns its offset. */
uint64_t rig_alloc(struct rig *rig, uint64_t size);
/* The entry of that level for an address, with the tables above it made. */
uint64_t *rig_pte(struct rig *rig, unsigned int context, uint64_t address, unsigned int level);
/* Maps device memory, writable, at the address that is its host pointer. */
void rig_map(struct rig *rig, unsigned int context, const void *pointer, uint64_t size);
void *rig_buffer(struct rig *rig, unsigned int context, uint64_t size);
/* Creates the context in the firmware; its cookie is 1000 + context. */
void rig_context(struct rig *rig, unsigned int context);

struct rig_queue_options {
    unsigned int level;
    unsigned int rank;
    unsigned int flags;
};

struct rig_queue rig_queue_with(struct rig *rig, unsigned int context, unsigned int id,
                                struct rig_queue_options options);
struct rig_queue rig_queue(struct rig *rig, unsigned int context, unsigned int id);
/* Puts bytes in the ring. rig_kick() submits them. */
void rig_put(struct rig_queue *queue, const void *packet, size_t size);
void rig_kick(struct rig_queue *queue);
bool rig_is_idle(const struct rig_queue *queue);

#endif

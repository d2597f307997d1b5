/* SPDX-License-Identifier: MIT */
/*
 * Runs engine packets without the model.
 *
 * Addresses in a packet are pointers into memory from fixture_alloc(). For each run every span is
 * copied to heap blocks of exactly its size, so that AddressSanitizer catches a stray access, and
 * the written ones are copied back. Tiles run out of order, and scratch starts as garbage. The
 * spans must also agree with npu_packet_operands.h.
 */
#ifndef NPU_TESTS_ENGINES_FIXTURE_H
#define NPU_TESTS_ENGINES_FIXTURE_H

#include "common/simd.h"
#include "engine.h"
#include "harness.h"
#include "reference.h"

enum fixture_memory {
    FIXTURE_CONTIGUOUS,
    FIXTURE_FRAGMENTED, /* a run for every page */
};

struct fixture_result {
    enum npu_fault_reason fault; /* NPU_FAULT_UNMAPPED for a span outside the allocations */
    uint64_t fault_address;
    unsigned int fp_flags;
    uint64_t tiles; /* in all phases */
    unsigned int phases;
};

/* Each SIMD variant that the host can run, with each kind of memory. */
int fixture_config_count(void);
void fixture_configure(int config);

/* A test that runs once in each configuration. */
#define TEST_ENGINE(name)                                                                          \
    static void name##_configured(void);                                                           \
    TEST_LOOP(name, fixture_config_count())                                                        \
    {                                                                                              \
        fixture_configure(_i);                                                                     \
        name##_configured();                                                                       \
    }                                                                                              \
    static void name##_configured(void)

extern enum fixture_memory fixture_memory;
extern unsigned int fixture_threads; /* the job's hint */
extern uint64_t fixture_tile_limit;  /* a job is dropped after this many tiles; 0 for never */

/* Zeroed and 8-byte aligned, at a random place in a page. It lasts until fixture_free_all(). */
void *fixture_alloc(size_t size);
void fixture_free_all(void);

static inline uint64_t fixture_address(const void *pointer)
{
    return (uintptr_t)pointer;
}

/* An operand and the buffer around it. */
struct fixture_array {
    struct ref_layout layout;
    unsigned int type;
    uint8_t *buffer;
    uint64_t address; /* of the element whose coordinates are 0 */
};

/* Fills the whole buffer with random numbers from low to high. */
struct fixture_array fixture_array(struct ref_layout layout, unsigned int type, double low,
                                   double high);

/* The element at a row-major position. */
static inline double fixture_get(const struct fixture_array *array, int64_t position)
{
    return ref_load(array->buffer, array->type, ref_offset(&array->layout, position));
}

static inline void fixture_set(const struct fixture_array *array, int64_t position, double value)
{
    ref_store(array->buffer, array->type, ref_offset(&array->layout, position), value);
}

/* A second array with the same layout and contents, for the expected result. */
struct fixture_array fixture_clone(const struct fixture_array *array);

/* Compares whole buffers, gaps included, with ref_close(). */
void fixture_expect_close(const struct fixture_array *actual, const struct fixture_array *expected,
                          double tolerance, const char *what);

/* The packet's type picks the engine. */
struct fixture_result fixture_run(const void *packet);

/* The same, and the job must not fault. Returns its NPU_FP_* flags. */
unsigned int fixture_run_ok(const void *packet);

/* The packet must be rejected for this field of it. */
#define fixture_expect_reject(packet, field)                                                       \
    do {                                                                                           \
        struct fixture_result result_ = fixture_run(packet);                                       \
        ck_assert_int_eq(result_.fault, NPU_FAULT_BAD_PACKET);                                     \
        ck_assert_uint_eq(result_.fault_address, (const char *)(field) - (const char *)(packet));  \
    } while (0)

/* With locals named packet and good: after this change to a good packet, field is rejected. */
#define EXPECT_REJECT(change, field)                                                               \
    do {                                                                                           \
        packet = good;                                                                             \
        packet.change;                                                                             \
        fixture_expect_reject(&packet, &packet.field);                                             \
    } while (0)

#endif

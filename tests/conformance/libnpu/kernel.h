/* SPDX-License-Identifier: MIT */
/* What the tests of modules share: writing and running kernels, and what each operation gives. */
#ifndef NPU_TESTS_LIBNPU_KERNEL_H
#define NPU_TESTS_LIBNPU_KERNEL_H

#include <stdio.h>

#include "common.h"
#include "npu_bytecode.h"
#include "reference.h"

/* A kernel named "test" is written a line at a time. Its first instruction is on line 3. */
void begin_kernel(const char *parameters);
__attribute__((format(printf, 1, 2))) void line(const char *format, ...);
/* Also checks that its image survives disassembly. */
npu_module *end_kernel(void);
npu_module *new_kernel(const char *parameters, const char *code);

#define P(address) ((npu_argument){.pointer = (address)})
#define N(number)  ((npu_argument){.integer = (int64_t)(number)})
#define R(number)  ((npu_argument){.real = (number)})
#define ARGUMENTS(...)                                                                             \
    (npu_argument[]){__VA_ARGS__}, sizeof((npu_argument[]){__VA_ARGS__}) / sizeof(npu_argument)
#define GRID(count) ((const uint32_t[3]){count, 1, 1})

/* Launches on the default stream of device 0, and waits. */
npu_status run_kernel(npu_module *module, uint32_t instances, const npu_argument *arguments,
                      size_t count);
#define RUN(module, instances, ...) run_kernel(module, instances, ARGUMENTS(__VA_ARGS__))

/* The launch must fault with this text. Resets the device. */
#define FAULTS(text, call)                                                                         \
    do {                                                                                           \
        FAILS(NPU_ERROR_DEVICE_FAULT, text, call);                                                 \
        OK(npu_device_reset(0));                                                                   \
    } while (0)

/* Unlike Check's own assertions, this makes no system call when it passes. */
#define CHECK(condition, ...)                                                                      \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg(__VA_ARGS__);                                                             \
    } while (0)

#define TYPE_COUNT 12
extern const unsigned int kernel_types[TYPE_COUNT];

/*
 * A test for each type. On sim it also runs with each SIMD variant up to the host's.
 */
#define TEST_TYPES(name)                                                                           \
    static void name##_in(unsigned int type);                                                      \
    TEST_LOOP(name, cases(3))                                                                      \
    {                                                                                              \
        choose_simd(_i);                                                                           \
        for (int t = 0; t < TYPE_COUNT; t++) {                                                     \
            ref_seed(_i *TYPE_COUNT + t);                                                          \
            name##_in(kernel_types[t]);                                                            \
        }                                                                                          \
    }                                                                                              \
    static void name##_in(unsigned int type)

void choose_simd(int steps_down);

/* False in a guest, where the references are slow, and under stress. cases() is then 1. */
bool is_thorough(void);
int cases(int thorough_count);

/* A row-major shape. */
struct tile {
    int rank;
    int dims[6];
};

int tile_count(struct tile tile);
/* Such as "f32[2, 3]". The text lasts for the next few calls. */
const char *tile_text(unsigned int type, struct tile tile);
/* The place in a tile of the element that is repeated to a position of a larger one. */
int tile_source(struct tile small, struct tile large, int position);
/* A scalar, or the tile with some of its sizes set to 1. */
struct tile tile_shrink(struct tile tile);

/* Lines that load or store a register, at a byte offset from a pointer. */
void load_tile(const char *name, unsigned int type, struct tile tile, const char *pointer,
               size_t offset);
void store_tile(const char *name, unsigned int type, struct tile tile, const char *pointer,
                size_t offset);

/* An element's bits, sign-extended. A true i1 is -1. */
int64_t get_bits(const void *data, unsigned int type, int64_t index);
void set_bits(void *data, unsigned int type, int64_t index, int64_t bits);
int64_t wrap_to(unsigned int type, int64_t value);
uint64_t without_sign(unsigned int type, int64_t value);

/* Values of every kind, with many at the edges of the type. */
void fill_varied(void *data, unsigned int type, int64_t count);
/* Whole numbers from low to high. */
void fill_small(void *data, unsigned int type, int64_t count, int low, int high);

/* What an elementwise operation of one type gives. A comparison gives -1 or 0. */
int64_t integer_result(unsigned int opcode, unsigned int type, int64_t a, int64_t b);
double real_result(unsigned int opcode, unsigned int type, double a, double b, double c);
/* The same on the bits of either kind of type, for an operation with two operands. */
int64_t combine_bits(unsigned int opcode, unsigned int type, int64_t a, int64_t b);

#endif

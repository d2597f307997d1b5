/* SPDX-License-Identifier: MIT */
/* Plain references and seeded random data for tests. A type is an npu_dtype or an npu_hw_type. */
#ifndef NPU_TESTS_REFERENCE_H
#define NPU_TESTS_REFERENCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "npu_packet.h"

/* One generator for the process, seeded with 0 until ref_seed(). */
uint64_t ref_mix(uint64_t value);
void ref_seed(uint64_t seed);
uint64_t ref_random(void);
int64_t ref_between(int64_t low, int64_t high); /* both included */
double ref_uniform(double low, double high);

/* Element index of an array. Stores round to nearest even, or truncate and wrap. */
double ref_load(const void *data, unsigned int type, int64_t index);
void ref_store(void *data, unsigned int type, int64_t index, double value);

/* What a store and a load make of value. */
double ref_round(unsigned int type, double value);

/* The spacing of the type's values at 1; 0 for integers. */
double ref_epsilon(unsigned int type);

/* Within tolerance * max(1, |expected|), or the same infinity, or both NaN. */
bool ref_close(double actual, double expected, double tolerance);

/* A strided array's place in a buffer, all in elements. */
struct ref_layout {
    int ndim;
    int64_t shape[NPU_HW_MAX_DIMS];
    int64_t strides[NPU_HW_MAX_DIMS];
    int64_t origin; /* of the element whose coordinates are 0 */
    int64_t length; /* of the buffer */
    int64_t count;
};

struct ref_layout ref_dense_layout(int ndim, const int64_t *shape);

/* Dense, permuted, with gaps or reversed; with repeats, some strides may also be 0. */
struct ref_layout ref_random_layout(int ndim, const int64_t *shape, bool repeats);

/* A shape of 0 to max_ndim dimensions and at most max_count elements. Returns its ndim. */
int ref_random_shape(int64_t *shape, int max_ndim, int64_t max_count);

/* The place in the buffer of the element at a row-major position. */
int64_t ref_offset(const struct ref_layout *layout, int64_t position);

#endif

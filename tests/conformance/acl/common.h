/* SPDX-License-Identifier: MIT */
/* What the tests of the AscendCL binding share. Each runs in a process of its own. */
#ifndef NPU_TESTS_ACL_COMMON_H
#define NPU_TESTS_ACL_COMMON_H

#include <acl/acl.h>
#include <aclnn/aclnn_base.h>
#include <math.h>
#include <string.h>

#include "harness.h"
#include "reference.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The call must give that code, and its message must contain the text. */
#define FAILS(code, text, call) expect_code((call), (code), (text), #call, __FILE__, __LINE__)
#define OK(call)                FAILS(ACL_SUCCESS, "", call)
#define INVALID(text, call)     FAILS(ACL_ERROR_INVALID_PARAM, text, call)

void expect_code(aclError actual, aclError expected, const char *text, const char *call,
                 const char *file, int line);

/* A stream of device 0, which becomes current. */
aclrtStream the_stream(void);

/* NULL for a size of 0. */
void *device_memory(size_t size);

/* Holds a stream's later work back until open_gate(). */
void close_gate(aclrtStream stream);
void open_gate(void);

struct shape {
    size_t ndim;
    const int64_t *sizes;
};

#define LENGTH(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SHAPE(...)        ((struct shape){LENGTH(int64_t, __VA_ARGS__), (int64_t[]){__VA_ARGS__}})
#define INTS(...)         aclCreateIntArray((int64_t[]){__VA_ARGS__}, LENGTH(int64_t, __VA_ARGS__))
#define LIST(...)                                                                                  \
    aclCreateTensorList((const aclTensor *[]){__VA_ARGS__}, LENGTH(const aclTensor *, __VA_ARGS__))
#define NUMBER(value) aclCreateScalar(&(double){value}, ACL_DOUBLE)

/*
 * Tensors on device 0, each with random strides. The first holds the values, in row-major order;
 * the second random ones from -1 to 1, or for integers small ones.
 */
#define TENSOR(type, shape, ...)                                                                   \
    tensor_of(type, shape, (double[]){__VA_ARGS__}, LENGTH(double, __VA_ARGS__))
#define FLOATS(shape, ...) TENSOR(ACL_FLOAT, shape, __VA_ARGS__)
#define ANY(...)           random_tensor(ACL_FLOAT, SHAPE(__VA_ARGS__))

aclTensor *tensor_of(aclDataType type, struct shape shape, const double *values, size_t count);
aclTensor *random_tensor(aclDataType type, struct shape shape);

/* Waits, and gives the elements of such a tensor in row-major order. */
const double *values_of(const aclTensor *tensor);

#define HOLDS(tensor, ...)                                                                         \
    expect_values(tensor, (double[]){__VA_ARGS__}, LENGTH(double, __VA_ARGS__), 1e-5, __FILE__,    \
                  __LINE__)
#define HOLDS_ARRAY(tensor, array, count, tolerance)                                               \
    expect_values(tensor, array, count, tolerance, __FILE__, __LINE__)

void expect_values(const aclTensor *tensor, const double *expected, size_t count, double tolerance,
                   const char *file, int line);

/* Both phases of an operator, with a workspace of just the size that it asks for. */
#define RUN(name, ...)                                                                             \
    do {                                                                                           \
        uint64_t size_;                                                                            \
        aclOpExecutor *executor_;                                                                  \
        OK(aclnn##name##GetWorkspaceSize(__VA_ARGS__, &size_, &executor_));                        \
        OK(aclnn##name(device_memory(size_), size_, executor_, the_stream()));                     \
    } while (0)

/* Runs an operator whose arguments name its output out, which must then hold the values. */
#define GIVES(output, run, ...)                                                                    \
    do {                                                                                           \
        aclTensor *out = output;                                                                   \
        run;                                                                                       \
        HOLDS(out, __VA_ARGS__);                                                                   \
    } while (0)

/* The first phase alone, for a test of what it refuses. */
#define PLAN(name, ...)                                                                            \
    aclnn##name##GetWorkspaceSize(__VA_ARGS__, &(uint64_t){0}, &(aclOpExecutor *){NULL})

#endif

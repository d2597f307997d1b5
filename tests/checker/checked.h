/* SPDX-License-Identifier: MIT */
/* What the checker's tests share. */
#ifndef NPU_TESTS_CHECKED_H
#define NPU_TESTS_CHECKED_H

#include <npu/ops.h>

#include "conformance/libnpu/common.h"

#define ELEMENTS 1024
#define BYTES    (ELEMENTS * sizeof(float))

npu_tensor vector_at(void *data);
/* A vector in a new block of the stream's, with zeros queued or with nothing. */
npu_tensor zeros(npu_stream *stream);
npu_tensor empty(npu_stream *stream);
/* What is queued on waiter from now on comes after what other has now. */
void follow(npu_stream *waiter, npu_stream *other);

#define FILL(stream, tensor)          OK(npu_fill(stream, &(tensor), npu_scalar_float(1)))
#define NEGATE(stream, output, input) OK(npu_unary(stream, NPU_OP_NEG, &(output), &(input)))

struct outcome {
    int status;   /* of the exit, or 128 plus the signal */
    char *errors; /* its standard error, which is never freed */
};

/* Runs the function as the main() of a child process, with NPU_CHECK=1 unless that is set. */
struct outcome run_checked(void (*function)(bool), bool argument);
size_t count_occurrences(const char *text, const char *part);
/* For a test that looks at its own findings: they go to no standard error, and leaks do not count.
 */
void check_quietly(void);

#endif

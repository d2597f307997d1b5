/* SPDX-License-Identifier: MIT */
/*
 * How an operator runs. Its expression in operators.txt is evaluated twice with the same arguments.
 * The first phase has no stream, so it only checks them and adds up the workspace. The second phase
 * takes the same path, and launches.
 */
#ifndef ACL_OPERATOR_H
#define ACL_OPERATOR_H

#include <inttypes.h>
#include <npu/ops.h>

#include "objects.h"

struct ints {
    const char *name;
    size_t count;
    const int64_t *values;
};

struct list {
    const char *name;
    size_t count;
    const struct operand *tensors;
};

union argument {
    const void *pointer;
    int64_t integer;
    double real;
};

struct call {
    const char *name;
    const union argument *arguments;
    npu_stream *stream; /* NULL in the first phase */
    uintptr_t workspace;
    uint64_t workspace_used;
};

enum role {
    INPUT,
    WEIGHT,
    OUTPUT,
    SCALAR,
    LIST,
    INTS,
    TEXT,
    INTEGER,
    REAL,
};

struct parameter {
    const char *name;
    enum role role;
    enum {
        REQUIRED,
        OPTIONAL,
        UNSUPPORTED,
    } need;
};

struct operator_entry {
    const char *name, *first_name; /* of its two functions */
    aclError (*run)(struct call *call);
    int sharing_count; /* so many of its first operands may be the very same view as an output */
    bool replaces;     /* its first output may be the very same view as its last operand */
    size_t parameter_count;
    const struct parameter *parameters;
};

/* executor.c: the two phases. */

aclError prepare(const struct operator_entry *op, const union argument *given,
                 uint64_t *workspaceSize, aclOpExecutor **executor);
aclError execute(const struct operator_entry *op, void *workspace, uint64_t workspaceSize,
                 aclOpExecutor *executor, aclrtStream stream);

/* A dense tensor in the workspace. */
npu_tensor temporary(struct call *call, npu_dtype dtype, int ndim, const int64_t *shape);

/* These need the variable call. LAUNCH() calls libnpu on the stream, in the second phase only. */
#define LAUNCH(function, ...)                                                                      \
    (call->stream ? npu_acl_status(call->name, function(call->stream, __VA_ARGS__)) : ACL_SUCCESS)
#define REQUIRE(condition, ...) ACL_REQUIRE_IN(call->name, condition, __VA_ARGS__)

/* check.c. Each fails with a message that names the argument. An absent operand passes. */

aclError expect_rank(const struct call *call, const struct operand *tensor, int low, int high);
aclError expect_shape(const struct call *call, const struct operand *tensor, int ndim,
                      const int64_t *shape);
aclError expect_shape_of(const struct call *call, const struct operand *tensor,
                         const npu_tensor *like);
aclError expect_broadcast(const struct call *call, const struct operand *tensor,
                          const npu_tensor *to);
aclError expect_type(const struct call *call, const struct operand *tensor, aclDataType type);
aclError expect_float(const struct call *call, const struct operand *tensor);
aclError expect_indices(const struct call *call, const struct operand *tensor);
/* Floats cannot be stored as integers, nor integers as truths. */
aclError expect_to_hold(const struct call *call, const struct operand *out, npu_dtype result);
/* As in PyTorch, a fraction is cut off, and a negative integer may wrap to an unsigned one. */
aclError expect_to_store(const struct call *call, const struct operand *out,
                         const struct operand *scalar);
aclError expect_count(const struct call *call, const struct ints *ints, size_t low, size_t high);
aclError expect_range(const struct call *call, const char *name, int64_t value, int64_t low,
                      int64_t high);

#define EXPECT_RANGE(value, low, high) ACL_TRY(expect_range(call, #value, value, low, high))

/* A dimension of tensor, which may count from the end. */
aclError find_dim(const struct call *call, const char *name, int64_t dim, const npu_tensor *tensor,
                  int *out_dim);

long double value_of(const struct operand *scalar);

/* Whether value lies in the range of a type of integers. */
bool holds(npu_dtype integers, long double value);

/* A shape as "[2, 3]", for a message: shape_text(&tensor).text. */
struct shape_text {
    char text[NPU_MAX_DIMS * 22 + 3];
};

struct shape_text shape_text(const npu_tensor *tensor);

/* view.c: other views of the same memory. */

bool is_float(npu_dtype dtype);
bool is_unsigned(npu_dtype dtype); /* which truths are too */
bool is_same_view(const npu_tensor *a, const npu_tensor *b);

/* Whether two elements are sure to share an address. The tensor is not empty. */
bool overlaps_itself(const npu_tensor *tensor);

/* NULL for an absent operand. */
const npu_tensor *view_of(const struct operand *tensor);

/* length elements along dim, from start on, step apart. */
npu_tensor narrowed(const npu_tensor *tensor, int dim, int64_t start, int64_t length, int64_t step);

/* With a new dimension of size 1 at dim. The tensor has fewer than NPU_MAX_DIMS. */
npu_tensor unsqueezed(const npu_tensor *tensor, int dim);

/* A tensor of no dimensions as a vector of one element, and any other as it is. */
npu_tensor with_a_dim(const npu_tensor *tensor);

/* With dim split into [outer, inner], likewise. */
npu_tensor split_dim(const npu_tensor *tensor, int dim, int64_t outer, int64_t inner);

npu_tensor transposed(const npu_tensor *tensor, int first, int second);

/* tensor with another view, under the same name. */
struct operand with_view(const struct operand *tensor, npu_tensor view);

#endif

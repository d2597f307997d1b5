/* SPDX-License-Identifier: MIT */
/* What the expressions in operators.txt call. Outputs come first, as in libnpu. */
#ifndef ACL_EXPRESSIONS_H
#define ACL_EXPRESSIONS_H

#include "operator.h"

typedef const struct operand *operand;
typedef const struct ints *ints;

#define AS_INTS(value) (&(struct ints){#value, 1, &(value)})

/* elementwise.c */

/* One of libnpu's formulas, which is looked up when it is first used. */
struct formula {
    const char *name;
    const npu_formula *_Atomic found;
};

#define FIND_FORMULA(text)                                                                         \
    ({                                                                                             \
        static struct formula formula_ = {.name = text};                                           \
        find_formula(&formula_);                                                                   \
    })

const npu_formula *find_formula(struct formula *formula);

/*
 * out = formula(arguments), with PyTorch's broadcasting and promotion of types. Each argument is a
 * tensor or a number. A predicate's truths may be stored as any type.
 */
#define FORMULA(text, out, ...)                                                                    \
    apply(call, FIND_FORMULA(text), false, out, (const operand[]){__VA_ARGS__, NULL})
#define PREDICATE(text, out, ...)                                                                  \
    apply(call, FIND_FORMULA(text), true, out, (const operand[]){__VA_ARGS__, NULL})
#define NEGATED(number, out) ((const struct operand[]){negated(number, out)})

aclError apply(struct call *call, const npu_formula *formula, bool is_predicate, operand out,
               const operand *arguments);
struct operand negated(operand number, operand out);
aclError gelu(struct call *call, operand y, operand x, int64_t approximate);
aclError swiglu(struct call *call, operand out, operand x, int64_t dim);
aclError geglu(struct call *call, operand out, operand outGelu, operand self, int64_t dim,
               int64_t approximate, bool activateLeft);
aclError clamp(struct call *call, operand out, operand self, operand low, operand high);
aclError where(struct call *call, operand out, operand condition, operand a, operand b);
aclError masked_fill(struct call *call, operand self, operand mask, operand value);
aclError sum_of_list(struct call *call, operand out, const struct list *tensors);
aclError rotary(struct call *call, operand out, operand x, operand cos, operand sin, int64_t mode);

/* copy.c */

aclError cast(struct call *call, operand out, operand self, aclDataType dtype);
aclError copy(struct call *call, operand out, operand self);
aclError fill(struct call *call, operand out, npu_scalar value);
aclError fill_with(struct call *call, operand out, operand value);
aclError arange(struct call *call, operand out, operand start, operand end, operand step);
aclError concatenate(struct call *call, operand out, const struct list *tensors, int64_t dim);
aclError permute(struct call *call, operand out, operand self, ints dims);
aclError slice(struct call *call, operand out, operand self, int64_t dim, int64_t start,
               int64_t end, int64_t step);
aclError repeat(struct call *call, operand out, operand self, ints repeats);
aclError repeat_interleave(struct call *call, operand out, operand self, int64_t repeats,
                           int64_t dim, int64_t outputSize);
aclError roll(struct call *call, operand out, operand self, ints shifts, ints dims);
aclError pad_constant(struct call *call, operand out, operand self, ints pad, operand value);
aclError reflect_1d(struct call *call, operand out, operand self, ints padding);
aclError triangle(struct call *call, operand out, operand self, int64_t diagonal, bool upper);

/* index.c */

aclError select_slices(struct call *call, operand out, operand self, int64_t dim, operand index);
aclError index_select(struct call *call, operand out, operand self, int64_t dim, operand index);
aclError gather(struct call *call, operand out, operand self, int64_t dim, operand index);
aclError scatter(struct call *call, operand out, operand self, int64_t dim, operand index,
                 operand src, int64_t reduce);
aclError index_copy(struct call *call, operand out, operand self, int64_t dim, operand index,
                    operand source);
aclError index_fill(struct call *call, operand out, operand self, int64_t dim, ints index,
                    operand value);

/* reduce.c */

aclError reduce(struct call *call, npu_reduction reduction, operand out, operand self, ints dims,
                bool keep, aclDataType dtype);
aclError norm(struct call *call, operand out, operand self, operand p, ints dims, bool keep);
aclError cumsum(struct call *call, operand out, operand self, int64_t dim, aclDataType dtype);
aclError argsort(struct call *call, operand out, operand self, int64_t dim, bool descending);

/* norm.c */

aclError softmax(struct call *call, __typeof__(npu_softmax) *function, operand out, operand self,
                 int64_t dim);
aclError cross_entropy(struct call *call, operand loss, operand backprop, operand features,
                       operand labels);
aclError layer_norm(struct call *call, operand out, operand mean, operand rstd, operand input,
                    ints shape, operand weight, operand bias, double eps);
aclError rms_norm(struct call *call, operand out, operand rstd, operand x, operand gamma,
                  double eps);
aclError add_rms_norm(struct call *call, operand out, operand rstd, operand sum, operand x1,
                      operand x2, operand gamma, double eps);
/* sizes holds N, C and HxW. */
aclError group_norm(struct call *call, operand out, operand mean, operand rstd, operand self,
                    operand gamma, operand beta, const int64_t *sizes, int64_t group, double eps);

/* product.c */

#define MAX_CUBE_MATH_TYPE 3

/* rank is that of both factors, or 0 for any. */
aclError matmul(struct call *call, operand out, operand self, operand mat2, int rank,
                int8_t cubeMathType);
aclError mv(struct call *call, operand out, operand self, operand vec, int8_t cubeMathType);
aclError outer(struct call *call, operand out, operand self, operand vec2);
aclError quantized_matmul(struct call *call, operand y, operand x, operand weight, operand scale,
                          operand offset, operand bias, int64_t antiquantGroupSize);
aclError solve_triangular(struct call *call, operand x, operand copy_of_a, operand b, operand a,
                          uint32_t flags);
aclError prepare_weight(struct call *call, operand weight);

/* window.c */

/* Each has one entry, or one for each spatial dimension. NULL stands for the usual values. */
struct window {
    ints kernel, stride, padding, dilation;
};

aclError convolution(struct call *call, operand output, operand input, operand weight, operand bias,
                     const struct window *window, bool is_transposed, ints outputPadding,
                     int64_t groups, int8_t cubeMathType);
aclError average_pool(struct call *call, operand out, operand self, const struct window *window,
                      bool ceilMode, bool countIncludePad, int64_t divisorOverride,
                      int8_t cubeMathType);
aclError max_pool(struct call *call, operand out, operand self, const struct window *window,
                  int64_t ceilMode);
aclError im2col(struct call *call, operand out, operand self, const struct window *window);
aclError upsample_nearest(struct call *call, operand out, operand self, ints outputSize);

/* attention.c */

struct attention {
    operand out, query;
    const struct list *key, *value;
    operand bias, mask;
    ints query_lengths, key_lengths;
    int64_t heads, key_heads;
    double scale;
    int64_t before, after; /* how far a query sees */
    const char *layout;
    int64_t sparse_mode, precision;
};

aclError attend(struct call *call, const struct attention *given);

#endif

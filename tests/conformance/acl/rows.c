// SPDX-License-Identifier: MIT
/* Reductions, softmax and the norms. */
#include <aclnnop/aclnn_add_rms_norm.h>
#include <aclnnop/aclnn_amax.h>
#include <aclnnop/aclnn_amin.h>
#include <aclnnop/aclnn_argmax.h>
#include <aclnnop/aclnn_argmin.h>
#include <aclnnop/aclnn_argsort.h>
#include <aclnnop/aclnn_cumsum.h>
#include <aclnnop/aclnn_group_norm.h>
#include <aclnnop/aclnn_layer_norm.h>
#include <aclnnop/aclnn_logsoftmax.h>
#include <aclnnop/aclnn_mean.h>
#include <aclnnop/aclnn_norm.h>
#include <aclnnop/aclnn_reduce_sum.h>
#include <aclnnop/aclnn_rms_norm.h>
#include <aclnnop/aclnn_softmax.h>
#include <aclnnop/aclnn_softmax_cross_entropy_with_logits.h>

#include "common.h"

TEST(reductions)
{
    aclTensor *x = FLOATS(SHAPE(2, 3), 3, -4, 0, 1, 2, 2);
    aclTensor *places = random_tensor(ACL_INT32, SHAPE(2));

    GIVES(ANY(3), RUN(ReduceSum, x, INTS(0), false, ACL_FLOAT, out), 4, -2, 2);
    GIVES(ANY(1), RUN(ReduceSum, x, aclCreateIntArray(NULL, 0), false, ACL_FLOAT, out), 4);
    GIVES(ANY(1, 1), RUN(Mean, x, NULL, true, ACL_FLOAT, out), 4.0 / 6);
    GIVES(ANY(2, 1), RUN(Amax, x, INTS(-1), true, out), 3, 2);
    GIVES(ANY(2), RUN(Amin, x, INTS(1), false, out), -4, 1);
    GIVES(places, RUN(ArgMax, x, 1, false, out), 0, 1);
    GIVES(places, RUN(ArgMin, x, -1, false, out), 1, 0);
    GIVES(ANY(2), RUN(Norm, x, NUMBER(2), INTS(1), false, out), 5, 3);
    GIVES(ANY(2, 1), RUN(Norm, x, NUMBER(3), INTS(1), true, out), cbrt(91), cbrt(17));
    GIVES(ANY(2, 3), RUN(Cumsum, x, 1, ACL_FLOAT, out), 3, -1, -1, 1, 3, 5);
    GIVES(random_tensor(ACL_INT64, SHAPE(2, 3)), RUN(Argsort, x, -1, true, out), 0, 2, 1, 1, 2, 0);

    INVALID("out has the shape [3], not [1, 3]",
            PLAN(ReduceSum, x, INTS(0), true, ACL_FLOAT, ANY(3)));
    INVALID("dims names dimension 0 twice", PLAN(ReduceSum, x, INTS(0, -2), false, ACL_FLOAT, x));
    INVALID("out is ACL_FLOAT, not ACL_DOUBLE", PLAN(Mean, x, INTS(0), false, ACL_DOUBLE, ANY(3)));
    INVALID("out is ACL_FLOAT", PLAN(ArgMax, x, 1, false, ANY(2)));
    INVALID("self is empty", PLAN(ArgMax, ANY(2, 0), 1, false, places));
    INVALID("out is ACL_FLOAT, not ACL_INT64", PLAN(Argsort, x, 0, false, x));
}

TEST(softmax)
{
    aclTensor *x = FLOATS(SHAPE(2, 2), 0, log(3), 5, 5), *slope = ANY(2, 2);
    aclTensor *labels = FLOATS(SHAPE(2, 2), 1, 0, 0.25, 0.75);

    GIVES(ANY(2, 2), RUN(Softmax, x, -1, out), 0.25, 0.75, 0.5, 0.5);
    GIVES(ANY(2), RUN(SoftmaxCrossEntropyWithLogits, x, labels, out, slope), log(4), log(2));
    HOLDS(slope, -0.75, 0.75, 0.25, -0.25);
    GIVES(x, RUN(LogSoftmax, x, 1, out), log(0.25), log(0.75), log(0.5), log(0.5));
    INVALID("self is ACL_INT32", PLAN(Softmax, random_tensor(ACL_INT32, SHAPE(2, 2)), 0, x));
    INVALID("loss has the shape [3]", PLAN(SoftmaxCrossEntropyWithLogits, x, x, ANY(3), slope));
}

TEST(norms)
{
    aclTensor *x = FLOATS(SHAPE(2, 2), 1, 7, -2, 2), *mean = ANY(2, 1), *rstd = ANY(2);
    aclTensor *gamma = FLOATS(SHAPE(2), 5, 10), *beta = FLOATS(SHAPE(2), 1, 2), *sum = ANY(2, 2);

    GIVES(ANY(2, 2), RUN(LayerNorm, x, INTS(2), gamma, beta, 0, out, mean, rstd), -4, 12, -4, 12);
    HOLDS(mean, 4, 0);
    HOLDS(rstd, 1.0 / 3, 0.5);
    GIVES(ANY(2, 2), RUN(RmsNorm, x, gamma, 0, out, rstd), 1, 14, -5, 10);
    HOLDS(rstd, 0.2, 0.5);
    GIVES(ANY(2, 2), RUN(AddRmsNorm, x, x, gamma, 0, out, NULL, sum), 1, 14, -5, 10);
    HOLDS(sum, 2, 14, -4, 4);
    GIVES(ANY(2, 2), RUN(GroupNorm, x, gamma, NULL, 2, 2, 1, 1, 16, out, mean, NULL), -3, 6,
          -sqrt(5), 2 * sqrt(5));

    INVALID("normalizedShape", PLAN(LayerNorm, x, INTS(3), NULL, NULL, 0, x, NULL, NULL));
    INVALID("gamma has the shape [3]", PLAN(RmsNorm, x, ANY(3), 0, x, NULL));
    INVALID("rstdOut has the shape [3]", PLAN(RmsNorm, x, gamma, 0, x, ANY(3)));
    INVALID("HxW", PLAN(GroupNorm, x, NULL, NULL, 2, 2, 2, 1, 0, sum, NULL, NULL));
    INVALID("group is 0", PLAN(GroupNorm, x, NULL, NULL, 2, 2, 1, 0, 0, sum, NULL, NULL));
}

TEST(a_tensor_of_no_dimensions_is_one_row)
{
    const struct shape none = {0, (int64_t[]){0}};
    aclTensor *x = FLOATS(none, -3);

    for (int64_t dim = -1; dim <= 0; dim++) {
        GIVES(FLOATS(none, 9), RUN(Softmax, x, dim, out), 1);
        GIVES(FLOATS(none, 9), RUN(Cumsum, x, dim, ACL_FLOAT, out), -3);
        GIVES(FLOATS(none, 9), RUN(ReduceSum, x, INTS(dim), dim, ACL_FLOAT, out), -3);
        GIVES(FLOATS(none, 9), RUN(Norm, x, NUMBER(2), INTS(dim), false, out), 3);
        GIVES(TENSOR(ACL_INT64, none, 9), RUN(ArgMax, x, dim, false, out), 0);
        GIVES(TENSOR(ACL_INT64, none, 9), RUN(Argsort, x, dim, false, out), 0);
    }
    INVALID("dim has the value 1, which is not from -1 to 0", PLAN(Softmax, x, 1, x));
}

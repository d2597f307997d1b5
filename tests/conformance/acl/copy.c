// SPDX-License-Identifier: MIT
/* Operators that move elements, or find them by index. */
#include <aclnnop/aclnn_arange.h>
#include <aclnnop/aclnn_cast.h>
#include <aclnnop/aclnn_cat.h>
#include <aclnnop/aclnn_constant_pad_nd.h>
#include <aclnnop/aclnn_copy.h>
#include <aclnnop/aclnn_embedding.h>
#include <aclnnop/aclnn_fill_scalar.h>
#include <aclnnop/aclnn_gather.h>
#include <aclnnop/aclnn_gather_v2.h>
#include <aclnnop/aclnn_index_copy.h>
#include <aclnnop/aclnn_index_fill_tensor.h>
#include <aclnnop/aclnn_index_select.h>
#include <aclnnop/aclnn_ones.h>
#include <aclnnop/aclnn_permute.h>
#include <aclnnop/aclnn_reflection_pad1d.h>
#include <aclnnop/aclnn_repeat.h>
#include <aclnnop/aclnn_repeat_interleave.h>
#include <aclnnop/aclnn_roll.h>
#include <aclnnop/aclnn_scatter.h>
#include <aclnnop/aclnn_slice.h>
#include <aclnnop/aclnn_tril.h>
#include <aclnnop/aclnn_triu.h>
#include <aclnnop/aclnn_zero.h>

#include "common.h"

#define MATRIX() FLOATS(SHAPE(2, 3), 1, 2, 3, 4, 5, 6)

TEST(fills_and_casts)
{
    aclTensor *whole = random_tensor(ACL_INT16, SHAPE(2));

    GIVES(ANY(2), RUN(InplaceZero, out), 0, 0);
    GIVES(ANY(2), RUN(InplaceOne, out), 1, 1);
    GIVES(ANY(2), RUN(InplaceFillScalar, out, NUMBER(2.5)), 2.5, 2.5);
    GIVES(ANY(2, 2), RUN(InplaceCopy, out, TENSOR(ACL_INT8, SHAPE(2), -1, 7)), -1, 7, -1, 7);
    GIVES(whole, RUN(Cast, FLOATS(SHAPE(2), -1.75, 300), ACL_INT16, out), -1, 300);
    GIVES(ANY(3), RUN(Arange, NUMBER(1), NUMBER(-0.25), NUMBER(-0.5), out), 1, 0.5, 0);
    INVALID("out is ACL_INT16, not ACL_INT32", PLAN(Cast, ANY(2), ACL_INT32, whole));
    INVALID("dtype 77", PLAN(Cast, ANY(2), 77, whole));
    INVALID("src has the shape [3]", PLAN(InplaceCopy, whole, ANY(3)));
    INVALID("step is 0", PLAN(Arange, NUMBER(0), NUMBER(2), NUMBER(0), whole));
    INVALID("out has 2 elements", PLAN(Arange, NUMBER(0), NUMBER(3), NUMBER(1), whole));
}

TEST(rearrangements)
{
    aclTensor *x = MATRIX();

    GIVES(ANY(2, 4), RUN(Cat, LIST(x, ANY(2, 0), FLOATS(SHAPE(2, 1), 7, 8)), -1, out), 1, 2, 3, 7,
          4, 5, 6, 8);
    GIVES(ANY(3, 2), RUN(Permute, x, INTS(-1, 0), out), 1, 4, 2, 5, 3, 6);
    GIVES(ANY(2, 2), RUN(Slice, x, 1, -3, INT64_MAX, 2, out), 1, 3, 4, 6);
    GIVES(ANY(1, 3), RUN(Slice, x, 0, 1, 2, INT64_MAX, out), 4, 5, 6);
    GIVES(ANY(2, 4), RUN(Repeat, FLOATS(SHAPE(2), 1, 2), INTS(2, 2), out), 1, 2, 1, 2, 1, 2, 1, 2);
    GIVES(ANY(4, 3), RUN(RepeatInterleaveIntWithDim, x, 2, 0, 4, out), 1, 2, 3, 1, 2, 3, 4, 5, 6, 4,
          5, 6);
    GIVES(ANY(2, 3), RUN(Roll, x, INTS(1, -4), INTS(0, 1), out), 5, 6, 4, 2, 3, 1);
    GIVES(ANY(3, 3), RUN(ConstantPadNd, x, INTS(1, -1, 0, 1), NUMBER(9), out), 9, 1, 2, 9, 4, 5, 9,
          9, 9);
    GIVES(ANY(2, 6), RUN(ReflectionPad1d, x, INTS(2, 1), out), 3, 2, 1, 2, 3, 2, 6, 5, 4, 5, 6, 5);
    GIVES(ANY(2, 3), RUN(Tril, x, -1, out), 0, 0, 0, 4, 0, 0);
    GIVES(ANY(2, 3), RUN(Tril, x, INT64_MAX, out), 1, 2, 3, 4, 5, 6);
    GIVES(ANY(2, 3), RUN(Triu, x, INT64_MIN, out), 1, 2, 3, 4, 5, 6);
    GIVES(MATRIX(), RUN(InplaceTriu, out, 1), 0, 2, 3, 0, 0, 6);

    INVALID("out has the shape [2, 7], not [2, 6]", PLAN(Cat, LIST(x, x), 1, ANY(2, 7)));
    INVALID("tensors has the shape [3, 3]", PLAN(Cat, LIST(x, ANY(3, 3)), 1, ANY(2, 6)));
    INVALID("has no dimensions",
            PLAN(Slice, FLOATS(((struct shape){0, (int64_t[]){0}}), 1), 0, 0, 1, 1, x));
    INVALID("dim has the value 2", PLAN(Cat, LIST(x), 2, x));
    INVALID("dims names dimension 1 twice", PLAN(Permute, x, INTS(1, 1), x));
    INVALID("step has the value 0", PLAN(Slice, x, 0, 0, 2, 0, x));
    INVALID("repeats has the value -1", PLAN(Repeat, x, INTS(1, -1), x));
    INVALID("outputSize", PLAN(RepeatInterleaveIntWithDim, x, 2, 0, 5, ANY(4, 3)));
    INVALID("dims has 2 entries, not 1", PLAN(Roll, x, INTS(1), INTS(0, 1), x));
    INVALID("pad has 3 entries", PLAN(ConstantPadNd, x, INTS(0, 0, 0), NUMBER(0), x));
    INVALID("padding has the value 3", PLAN(ReflectionPad1d, x, INTS(3, 0), ANY(2, 6)));
    INVALID("self has 1 dimensions", PLAN(Tril, ANY(3), 0, ANY(3)));
}

TEST(indexing)
{
    aclTensor *x = MATRIX(), *pair = TENSOR(ACL_INT64, SHAPE(2), 2, 0);
    aclTensor *column = TENSOR(ACL_INT32, SHAPE(2, 1), 1, 0),
              *source = FLOATS(SHAPE(2, 2), 7, 8, 9, 10);

    GIVES(ANY(2, 2), RUN(IndexSelect, x, 1, pair, out), 3, 1, 6, 4);
    GIVES(ANY(2, 2, 1), RUN(GatherV2, x, -1, column, out), 2, 1, 5, 4);
    GIVES(ANY(2, 1, 3), RUN(Embedding, x, column, out), 4, 5, 6, 1, 2, 3);
    GIVES(ANY(2, 1), RUN(Gather, x, 1, column, out), 2, 4);
    GIVES(ANY(2, 3), RUN(Scatter, x, 1, column, source, 0, out), 1, 7, 3, 9, 5, 6);
    GIVES(MATRIX(), RUN(InplaceScatter, out, 1, column, source, 1), 1, 9, 3, 13, 5, 6);
    GIVES(MATRIX(), RUN(InplaceScatter, out, 1, column, source, 2), 1, 14, 3, 36, 5, 6);
    GIVES(ANY(2, 3), RUN(IndexCopy, x, 1, pair, source, out), 8, 2, 7, 10, 5, 9);
    GIVES(MATRIX(), RUN(InplaceIndexFillTensor, out, 1, INTS(-1, 0), NUMBER(0)), 0, 2, 0, 0, 5, 0);

    INVALID("index is ACL_FLOAT", PLAN(IndexSelect, x, 0, ANY(2), x));
    INVALID("index has 2 dimensions", PLAN(IndexSelect, x, 0, column, x));
    INVALID("source has the shape [2, 3], not [2, 2]",
            PLAN(InplaceIndexCopy, x, 1, pair, ANY(2, 3)));
    INVALID("larger than self", PLAN(Gather, ANY(1, 3), 1, column, ANY(2, 1)));
    INVALID("reduce has the value 3", PLAN(InplaceScatter, x, 1, column, source, 3));
    INVALID("index has the value 3", PLAN(InplaceIndexFillTensor, x, 1, INTS(3), NUMBER(0)));
}

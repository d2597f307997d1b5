// SPDX-License-Identifier: MIT
/* Scalars at the edges of their types. */
#include <aclnnop/aclnn_arange.h>
#include <aclnnop/aclnn_clamp.h>
#include <aclnnop/aclnn_constant_pad_nd.h>
#include <aclnnop/aclnn_eq_scalar.h>
#include <aclnnop/aclnn_fill_scalar.h>
#include <aclnnop/aclnn_gt_scalar.h>
#include <aclnnop/aclnn_index_fill_tensor.h>
#include <aclnnop/aclnn_masked_fill_scalar.h>
#include <aclnnop/aclnn_sub.h>

#include "common.h"

#define SIGNED(value) aclCreateScalar(&(int64_t){value}, ACL_INT64)
#define SINGLE(value) aclCreateScalar(&(float){value}, ACL_FLOAT)
#define TRUTHS()      random_tensor(ACL_BOOL, SHAPE(2))

/* 2^63 + offset */
static aclScalar *large(uint64_t offset)
{
    return aclCreateScalar(&(uint64_t){(UINT64_C(1) << 63) + offset}, ACL_UINT64);
}

TEST(a_range_has_an_element_for_each_step)
{
    INVALID("out has 11 elements", PLAN(Arange, SIGNED(0), SIGNED(10), SIGNED(1), ANY(11)));
    INVALID("out has 11 elements", PLAN(Arange, SINGLE(0), SINGLE(10), SINGLE(1), ANY(11)));
    INVALID("out has 5 elements", PLAN(Arange, NUMBER(0), NUMBER(1), NUMBER(0.25), ANY(5)));
    GIVES(ANY(3), RUN(Arange, SINGLE(0), SINGLE(0.3F), SINGLE(0.1F), out), 0, 0.1, 0.2);
    /* In floats, the distance loses its 1. */
    OK(PLAN(Arange, SINGLE(-1), SINGLE(0x1p26F), SINGLE(0x1p25F), ANY(2)));
}

TEST(an_unsigned_scalar_keeps_its_bits)
{
    aclTensor *x = random_tensor(ACL_UINT64, SHAPE(2));

    RUN(Arange, large(1), large(3), SIGNED(1), x);
    GIVES(TRUTHS(), RUN(EqScalar, x, large(1), out), 1, 0);
    GIVES(TRUTHS(), RUN(GtScalar, x, SIGNED(-1), out), 1, 1);
    GIVES(TRUTHS(), RUN(GtScalar, TENSOR(ACL_UINT8, SHAPE(2), 0, 9), large(1), out), 0, 0);
    RUN(InplaceFillScalar, x, large(5));
    RUN(InplaceSubs, x, large(2), SIGNED(1));
    HOLDS(x, 3, 3);
    GIVES(ANY(1), RUN(Subs, FLOATS(SHAPE(1), 0), SIGNED(1), large(0), out), -0x1p63);
    INVALID("clipValueMin is -1", PLAN(InplaceClampMin, x, SIGNED(-1)));
    INVALID("other is 9223372036854775809",
            PLAN(EqScalar, random_tensor(ACL_INT64, SHAPE(2)), large(1), TRUTHS()));
}

TEST(a_fill_refuses_what_its_tensor_cannot_hold)
{
    static const char text[] = "value is 300, which ACL_INT8 cannot hold";
    aclTensor *x = random_tensor(ACL_INT8, SHAPE(2));

    INVALID(text, PLAN(InplaceFillScalar, x, SIGNED(300)));
    INVALID(text, PLAN(InplaceIndexFillTensor, x, 0, INTS(0), SIGNED(300)));
    INVALID(text, PLAN(InplaceMaskedFillScalar, x, TRUTHS(), SIGNED(300)));
    INVALID(text, PLAN(ConstantPadNd, x, INTS(1, -1), NUMBER(300), x));
    INVALID("value is nan", PLAN(InplaceFillScalar, x, NUMBER(NAN)));
    GIVES(x, RUN(InplaceFillScalar, out, SIGNED(-128)), -128, -128);
    GIVES(random_tensor(ACL_UINT8, SHAPE(1)), RUN(InplaceFillScalar, out, SIGNED(-1)), 255);
}

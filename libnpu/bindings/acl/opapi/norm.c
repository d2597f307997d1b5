// SPDX-License-Identifier: MIT
/* Softmax and the norms. */
#include "expressions.h"

/* Floats, in the shape of the given dimensions of like. */
static aclError expect_floats(const struct call *call, operand tensor, const npu_tensor *like,
                              int first, int end)
{
    ACL_TRY(expect_float(call, tensor));
    return expect_shape(call, tensor, end - first, like->shape + first);
}

static aclError expect_alike(const struct call *call, operand out, operand input)
{
    ACL_TRY(expect_float(call, input));
    return expect_floats(call, out, &input->view, 0, input->view.ndim);
}

/* A value for each row, where the first kept dimensions count the rows; 1s may follow those. */
static aclError expect_statistic(const struct call *call, operand tensor, const npu_tensor *input,
                                 int kept)
{
    npu_tensor rows = *input;

    for (int d = kept; d < rows.ndim; d++)
        rows.shape[d] = 1;
    return expect_floats(call, tensor, &rows, 0,
                         tensor && tensor->view.ndim == kept ? kept : rows.ndim);
}

aclError softmax(struct call *call, __typeof__(npu_softmax) *function, operand out, operand self,
                 int64_t dim)
{
    const npu_tensor to = with_a_dim(&out->view), from = with_a_dim(&self->view);
    int along;

    ACL_TRY(find_dim(call, "dim", dim, &from, &along));
    ACL_TRY(expect_alike(call, out, self));
    return LAUNCH(function, &to, &from, along);
}

aclError cross_entropy(struct call *call, operand loss, operand backprop, operand features,
                       operand labels)
{
    ACL_TRY(expect_rank(call, features, 2, 2));
    ACL_TRY(expect_alike(call, labels, features));
    ACL_TRY(expect_alike(call, backprop, features));
    ACL_TRY(expect_floats(call, loss, &features->view, 0, 1));

    const npu_tensor inputs[] = {features->view, labels->view};
    const npu_tensor outputs[] = {unsqueezed(&loss->view, 1), backprop->view};

    return LAUNCH(npu_formula_launch, FIND_FORMULA("softmax_cross_entropy"),
                  features->type == ACL_DOUBLE ? NPU_F64 : NPU_F32,
                  &(npu_program_args){sizeof(npu_program_args), 1U << 1, inputs, outputs,
                                      .input_count = 2, .output_count = 2});
}

aclError layer_norm(struct call *call, operand out, operand mean, operand rstd, operand input,
                    ints shape, operand weight, operand bias, double eps)
{
    const npu_tensor *view = &input->view;

    ACL_TRY(expect_alike(call, out, input));
    ACL_TRY(expect_count(call, shape, 1, view->ndim));

    int kept = view->ndim - (int)shape->count;

    for (int d = kept; d < view->ndim; d++)
        REQUIRE(shape->values[d - kept] == view->shape[d], "%s is not the end of input's shape %s",
                shape->name, shape_text(view).text);
    ACL_TRY(expect_floats(call, weight, view, kept, view->ndim));
    ACL_TRY(expect_floats(call, bias, view, kept, view->ndim));
    ACL_TRY(expect_statistic(call, mean, view, kept));
    ACL_TRY(expect_statistic(call, rstd, view, kept));
    return LAUNCH(npu_layer_norm, &out->view, view_of(mean), view_of(rstd), view, view_of(weight),
                  view_of(bias), (int)shape->count, eps);
}

aclError rms_norm(struct call *call, operand out, operand rstd, operand x, operand gamma,
                  double eps)
{
    int kept = x->view.ndim - gamma->view.ndim;

    ACL_TRY(expect_alike(call, out, x));
    ACL_TRY(expect_rank(call, gamma, 1, x->view.ndim));
    ACL_TRY(expect_floats(call, gamma, &x->view, kept, x->view.ndim));
    ACL_TRY(expect_statistic(call, rstd, &x->view, kept));
    return LAUNCH(npu_rms_norm, &out->view, view_of(rstd), &x->view, &gamma->view, gamma->view.ndim,
                  eps);
}

aclError add_rms_norm(struct call *call, operand out, operand rstd, operand sum, operand x1,
                      operand x2, operand gamma, double eps)
{
    const struct operand one = {.number = npu_scalar_int(1), .is_number = true};

    ACL_TRY(expect_alike(call, x2, x1));
    ACL_TRY(FORMULA("add", sum, x1, x2, &one));
    return rms_norm(call, out, rstd, sum, gamma, eps);
}

aclError group_norm(struct call *call, operand out, operand mean, operand rstd, operand self,
                    operand gamma, operand beta, const int64_t *sizes, int64_t group, double eps)
{
    const npu_tensor *view = &self->view;
    const npu_tensor groups = {.shape = {sizes[0], group}};
    int64_t area = 1;

    ACL_TRY(expect_rank(call, self, 2, NPU_MAX_DIMS - 1));
    ACL_TRY(expect_alike(call, out, self));
    for (int d = 2; d < view->ndim; d++)
        area *= view->shape[d];
    REQUIRE(sizes[0] == view->shape[0] && sizes[1] == view->shape[1] && sizes[2] == area,
            "N, C and HxW are %" PRId64 ", %" PRId64 " and %" PRId64 ", but self has the shape %s",
            sizes[0], sizes[1], sizes[2], shape_text(view).text);
    REQUIRE(group > 0 && sizes[1] % group == 0, "group is %" PRId64 ", which does not divide C",
            group);
    ACL_TRY(expect_floats(call, gamma, view, 1, 2));
    ACL_TRY(expect_floats(call, beta, view, 1, 2));
    ACL_TRY(expect_floats(call, mean, &groups, 0, 2));
    ACL_TRY(expect_floats(call, rstd, &groups, 0, 2));
    return LAUNCH(npu_group_norm, &out->view, view_of(mean), view_of(rstd), view, view_of(gamma),
                  view_of(beta), group, eps);
}

// SPDX-License-Identifier: MIT
// Autocast treats each operator as it does on CUDA, by PyTorch's own lists.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

namespace at::autocast
{
namespace
{

Tensor refuse_binary_cross_entropy(const Tensor &, const Tensor &, const std::optional<Tensor> &,
                                   int64_t)
{
    TORCH_CHECK(false, "binary_cross_entropy and BCELoss are unsafe to autocast. Drop the sigmoid "
                       "and use binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

} // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFallthrough());
}

#define IN_LOW_PRECISION(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define IN_FP32(...)          KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define WITH_FP32_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define IN_WIDEST_TYPE(...)   KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m)
{
    AT_FORALL_LOWER_PRECISION_FP(IN_LOW_PRECISION)
    AT_FORALL_FP32(IN_FP32)
    AT_FORALL_FP32_SET_OPT_DTYPE(WITH_FP32_RESULT)
    AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
    AT_FORALL_PROMOTE(IN_WIDEST_TYPE)
    m.impl("binary_cross_entropy", TORCH_FN(refuse_binary_cross_entropy));
}

} // namespace at::autocast

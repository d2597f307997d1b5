// SPDX-License-Identifier: MIT
// The _foreach operators that optimizers use most. Inside run_in_chains(), a tensor's share goes
// straight to its chain, which costs far less than dispatching an operator for it. Everything else,
// and every error, is left to ATen's loops.
#include <ATen/ops/_foreach_add_native.h>
#include <ATen/ops/_foreach_addcdiv_native.h>
#include <ATen/ops/_foreach_addcmul_native.h>
#include <ATen/ops/_foreach_div_native.h>
#include <ATen/ops/_foreach_lerp_native.h>
#include <ATen/ops/_foreach_mul_native.h>
#include <ATen/ops/_foreach_sqrt_native.h>

#include "core/HeldWork.h"
#include "ops/chains.h"
#include "ops/direct.h"
#include "ops/formulas.h"

namespace torch_npu::ops
{
namespace
{

const Formula kAdd("add"), kMul("mul"), kDiv("div"), kLerp("lerp"), kSqrt("sqrt");
const Formula kAddcmul("addcmul"), kAddcdiv("addcdiv");

// One tensor's share of an operator. Its arguments are added in the order of the formula's.
class Share
{
public:
    Share(const Formula &formula, const Tensor &self) : formula_(formula), self_(self)
    {
        is_simple_ = self.defined() && is_common_float(self.scalar_type());
        add(self);
    }

    void add(const Tensor &tensor)
    {
        is_simple_ = is_simple_ && tensor.defined() && tensor.is_privateuseone() &&
                     tensor.dtype() == self_.dtype() && tensor.sizes() == self_.sizes() &&
                     is_row_major(*tensor.unsafeGetTensorImpl());
        operands_.push_back({&tensor});
    }

    // Where the second argument is a number, ATen wraps it as a tensor.
    void add(const Scalar &number)
    {
        is_simple_ = is_simple_ && (number.type() == at::kDouble || number.type() == at::kLong);
        if (!is_simple_)
            return;
        if (operands_.size() == 2) {
            // mul_() puts it first, where it is rounded to a half type.
            operands_.insert(operands_.end() - (&formula_ == &kMul), {nullptr, Number(number)});
        } else {
            formula_.check_fits(number, operands_.size() - 1, self_.scalar_type());
            numbers_.push_back(Number(number));
        }
    }

    bool is_simple() const { return is_simple_; }

    bool hold(const Tensor &result)
    {
        // An add of a number has no alpha, but its formula does.
        if (operands_.size() - 1 + numbers_.size() < npu_formula_parameter_count(formula_.handle))
            numbers_.push_back(Number(1));
        operands_[0] = {&result};
        return hold_in_chain(formula_.handle, self_.scalar_type(), operands_, numbers_);
    }

private:
    const Formula &formula_;
    const Tensor &self_;
    c10::SmallVector<ChainOperand, 4> operands_{{nullptr}}; // the result's place is kept free
    c10::SmallVector<npu_scalar, 1> numbers_;
    bool is_simple_;
};

// An argument is either a list with an item for each tensor, or one number for all.
template <typename Item>
bool has_length(at::ArrayRef<Item> list, size_t length)
{
    return list.size() == length;
}

template <typename Item>
const Item &item(at::ArrayRef<Item> list, size_t index)
{
    return list[index];
}

template <typename Item>
at::ArrayRef<Item> only(at::ArrayRef<Item> list, size_t index)
{
    return list.slice(index, 1);
}

bool has_length(const Scalar &, size_t)
{
    return true;
}

const Scalar &item(const Scalar &number, size_t)
{
    return number;
}

const Scalar &only(const Scalar &number, size_t)
{
    return number;
}

template <const Formula &formula, auto loop, typename... Args>
void in_place(TensorList self, Args... args)
{
    if (!c10_npu::held_work || self.empty() || !(has_length(args, self.size()) && ...))
        return loop(self, args...);
    for (size_t i = 0; i < self.size(); i++) {
        Share share(formula, self[i]);

        (share.add(item(args, i)), ...);
        if (share.is_simple() && !self[i].is_inference() && share.hold(self[i]))
            self[i].unsafeGetTensorImpl()->bump_version();
        else
            loop(only(self, i), only(args, i)...);
    }
}

template <const Formula &formula, auto loop, typename... Args>
std::vector<Tensor> out_of_place(TensorList self, Args... args)
{
    if (!c10_npu::held_work || self.empty() || !(has_length(args, self.size()) && ...))
        return loop(self, args...);

    std::vector<Tensor> results(self.size());

    for (size_t i = 0; i < self.size(); i++) {
        Share share(formula, self[i]);

        (share.add(item(args, i)), ...);
        if (share.is_simple()) {
            results[i] =
                at_npu::native::empty_npu(self[i].sizes(), self[i].scalar_type(), self[i].device());
            if (share.hold(results[i]))
                continue;
            results[i].reset();
        }
        results[i] = loop(only(self, i), only(args, i)...)[0];
    }
    return results;
}

// Gives a kernel the signature of ATen's loop.
template <const Formula &formula, auto loop, typename Result, typename... Args>
auto kernel_like(Result (*)(TensorList, Args...))
{
    if constexpr (std::is_void_v<Result>)
        return in_place<formula, loop, Args...>;
    else
        return out_of_place<formula, loop, Args...>;
}

} // namespace

// Not by NPU_OPERATORS, since the operators that ATen's loops call would then count as nested.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library)
{
#define FOREACH(name, formula, loop)                                                               \
    library.impl("_foreach_" name, kernel_like<formula, at::native::loop>(at::native::loop))
    FOREACH("add.List", kAdd, foreach_tensor_add_list_kernel_slow);
    FOREACH("add_.List", kAdd, foreach_tensor_add_list_kernel_slow_);
    FOREACH("add_.Scalar", kAdd, foreach_tensor_add_scalar_kernel_slow_);
    FOREACH("mul_.Scalar", kMul, foreach_tensor_mul_scalar_kernel_slow_);
    FOREACH("div_.ScalarList", kDiv, foreach_tensor_div_scalarlist_kernel_slow_);
    FOREACH("lerp_.Scalar", kLerp, foreach_tensor_lerp_list_kernel_slow_);
    FOREACH("sqrt", kSqrt, foreach_tensor_sqrt_slow);
    FOREACH("addcmul_.Scalar", kAddcmul, foreach_tensor_addcmul_scalar_slow_);
    FOREACH("addcdiv_.Scalar", kAddcdiv, foreach_tensor_addcdiv_scalar_slow_);
    FOREACH("addcdiv_.ScalarList", kAddcdiv, foreach_tensor_addcdiv_scalarlist_slow_);
#undef FOREACH
}

} // namespace torch_npu::ops

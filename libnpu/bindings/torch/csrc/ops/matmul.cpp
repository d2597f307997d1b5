// SPDX-License-Identifier: MIT
// Matrix products. The cube engine reads any strides, so no operand is ever made contiguous.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/addr_native.h>
#include <ATen/ops/result_type.h>

#include "ops/complex.h"
#include "structured/_addmm_activation.h"
#include "structured/addmm.h"
#include "structured/addmv.h"
#include "structured/baddbmm.h"
#include "structured/bmm.h"
#include "structured/mm.h"

namespace torch_npu::ops
{

// What is done to a product before it is stored.
struct Epilogue {
    const Tensor *addend = nullptr;
    Scalar beta = 1, alpha = 1;
    npu_activation activation = NPU_ACTIVATION_NONE;
};

// Whether an alpha of 0 hides the factors' infinities and NaNs. It does wherever the CPU calls
// BLAS, which is not for the half types, nor for a batch of tiny matrices.
static bool zero_alpha_hides_factors(const Tensor &a, const Tensor &b)
{
    constexpr int64_t kTinyProduct = 400;

    return a.scalar_type() == math_type(a.scalar_type()) &&
           (a.dim() == 2 || a.size(1) * a.size(2) * b.size(2) >= kTinyProduct);
}

// The engine takes its factors as doubles.
static double factor(const Scalar &value, ScalarType type)
{
    check_fits(value, math_type(type));
    if (at::isFloatingType(type))
        return value.toDouble();
    if (std::abs(value.toDouble()) >= 0x1p53)
        unsupported("a factor of more than 53 bits");
    return value.toLong();
}

// PyTorch leaves the conjugate bits of a product's tensors for its kernel to deal with.
static void multiply_complex(const Tensor &out, const Tensor &a, const Tensor &b,
                             const Epilogue &epilogue)
{
    npu_complex_matmul_options options = NPU_COMPLEX_MATMUL_OPTIONS_INIT;
    Operand left = pairs(a.is_conj() ? a.conj() : a), right = pairs(b.is_conj() ? b.conj() : b);
    std::optional<Operand> addend;
    Tensor resolved;

    check_takes(epilogue.activation == NPU_ACTIVATION_NONE, "addmm_activation", a.scalar_type());
    options.conjugate_a = a.is_conj();
    options.conjugate_b = b.is_conj();
    if (epilogue.addend) {
        resolved = epilogue.addend->resolve_conj();
        if (resolved.is_cpu() && resolved.dim() == 0)
            resolved = full({}, resolved.item(), out.scalar_type());
        options.addend = addend.emplace(pairs(resolved));
        for (int which : {0, 1}) {
            const ScalarType type = c10::toRealValueType(out.scalar_type());
            options.alpha[which] = factor(part(epilogue.alpha, which), type);
            options.beta[which] = factor(part(epilogue.beta, which), type);
        }
        if (epilogue.alpha.equal(0) && zero_alpha_hides_factors(a, b))
            left.shape[left.ndim - 2] = right.shape[right.ndim - 3] = 0;
    }
    enqueue(npu_complex_matmul, pairs(out), left, right, &options);
}

static void multiply(const Tensor &out, const Tensor &a, const Tensor &b,
                     const Epilogue &epilogue = {})
{
    TORCH_CHECK(a.scalar_type() == b.scalar_type(),
                "expected mat1 and mat2 to have the same dtype, but got: ", a.dtype(),
                " != ", b.dtype());
    check_takes(a.scalar_type() != at::kBool, "addmm", at::kBool);
    if (C10_UNLIKELY(out.is_conj() ||
                     (out.numel() && (out.is_alias_of(a) || out.is_alias_of(b))))) {
        Tensor apart = empty(out.sizes(), out.scalar_type());
        multiply(apart, a, b, epilogue);
        return copy(out, apart);
    }
    if (C10_UNLIKELY(a.is_complex()))
        return multiply_complex(out, a, b, epilogue);

    Operand result(out), left(a), right(b);
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
    std::optional<Operand> addend;
    Tensor moved;

    if (epilogue.addend) {
        if (epilogue.addend->is_cpu() && epilogue.addend->dim() == 0)
            moved = full({}, epilogue.addend->item(), out.scalar_type());
        options.addend = addend.emplace(moved.defined() ? moved : *epilogue.addend);
        options.alpha = factor(epilogue.alpha, out.scalar_type());
        options.beta = factor(epilogue.beta, out.scalar_type());
        options.activation = epilogue.activation;
        if (options.alpha == 0 && zero_alpha_hides_factors(a, b))
            left.shape[left.ndim - 1] = right.shape[right.ndim - 2] = 0;
    }
    enqueue(npu_matmul, result, left, right, &options);
}

void structured::mm::impl(const Tensor &a, const Tensor &b, const Tensor &out)
{
    multiply(out, a, b);
}

void structured::bmm::impl(const Tensor &a, const Tensor &b, const Tensor &out)
{
    multiply(out, a, b);
}

void structured::addmm::impl(const Tensor &self, const Tensor &a, const Tensor &b,
                             const Scalar &beta, const Scalar &alpha, const Tensor &out)
{
    multiply(out, a, b, {&self, beta, alpha});
}

void structured::baddbmm::impl(const Tensor &self, const Tensor &a, const Tensor &b,
                               const Scalar &beta, const Scalar &alpha, const Tensor &out)
{
    multiply(out, a, b, {&self, beta, alpha});
}

void structured::_addmm_activation::impl(const Tensor &self, const Tensor &a, const Tensor &b,
                                         const Scalar &beta, const Scalar &alpha, bool use_gelu,
                                         const Tensor &out)
{
    if (!use_gelu && !out.is_floating_point()) {
        multiply(out, a, b, {&self, beta, alpha});
        out.relu_();
        return;
    }
    multiply(out, a, b, {&self, beta, alpha, use_gelu ? NPU_ACTIVATION_GELU : NPU_ACTIVATION_RELU});
}

void structured::addmv::impl(const Tensor &self, const Tensor &matrix, const Tensor &vector,
                             const Scalar &beta, const Scalar &alpha, const Tensor &out)
{
    TORCH_CHECK(self.scalar_type() == matrix.scalar_type(),
                "addmv input tensors must have the same dtype, but got ", self.scalar_type(),
                " and ", matrix.scalar_type());
    for (const Scalar &number : {beta, alpha})
        check_fits(number, out.scalar_type());
    multiply(out.unsqueeze(0), vector.unsqueeze(0), matrix.t(), {&self, beta, alpha});
}

static Tensor dot(const Tensor &a, const Tensor &b)
{
    TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ",
                b.dim(), "D tensors");
    TORCH_CHECK(a.scalar_type() == b.scalar_type(),
                "dot : expected both vectors to have same dtype, but found ", a.scalar_type(),
                " and ", b.scalar_type());
    TORCH_CHECK(a.numel() == b.numel(), "inconsistent tensor size, expected tensor [", a.numel(),
                "] and src [", b.numel(), "] to have the same number of elements");
    Tensor out = empty({}, a.scalar_type());

    multiply(out.view({1, 1}), a.unsqueeze(0), b.unsqueeze(1));
    return out;
}

static Tensor conjugate_dot(const Tensor &a, const Tensor &b)
{
    return dot(a.conj(), b);
}

// The shape of a x b, for operators that have no meta() to work it out.
static at::DimVector product_sizes(const Tensor &a, const Tensor &b, int64_t rank)
{
    TORCH_CHECK(a.dim() == rank && b.dim() == rank, "expected ", rank, "D tensors, but got ",
                a.dim(), "D and ", b.dim(), "D");
    TORCH_CHECK(a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0)),
                "mat1 and mat2 shapes cannot be multiplied (", a.sizes(), " and ", b.sizes(), ")");
    at::DimVector sizes(a.sizes());
    sizes.back() = b.size(-1);
    return sizes;
}

// The batches side by side are one deeper product.
static Tensor &addbmm_out(const Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                          const Scalar &alpha, Tensor &out)
{
    at::DimVector sizes = product_sizes(a, b, 3);
    Tensor addend = *at::expand_size(self, {sizes[1], sizes[2]}, "addbmm");

    TORCH_CHECK(self.scalar_type() == a.scalar_type(),
                "expected self and batch1 to have the same dtype, but got: ", self.dtype(),
                " != ", a.dtype());
    prepare_out(out, addend.sizes(), self.scalar_type());
    multiply(out, a.transpose(0, 1).flatten(1), b.flatten(0, 1), {&addend, beta, alpha});
    return out;
}

static Tensor addbmm(const Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                     const Scalar &alpha)
{
    Tensor out = empty({0}, self.scalar_type());
    return addbmm_out(self, a, b, beta, alpha, out);
}

static Tensor &addbmm_(Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                       const Scalar &alpha)
{
    at::DimVector sizes = product_sizes(a, b, 3);

    TORCH_CHECK(self.sizes() == IntArrayRef(sizes).slice(1), "self has the shape ", self.sizes(),
                ", which is not the product's");
    return addbmm_out(self, a, b, beta, alpha, self);
}

// ATen's version for other devices would let a factor wrap.
static Tensor addr(const Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                   const Scalar &alpha)
{
    ScalarType type = at::promoteTypes(self.scalar_type(), at::result_type(a, b));

    for (const Scalar &number : {beta, alpha})
        check_fits(number, type);
    if (type == at::kBool && beta.isIntegral(true) && alpha.isIntegral(true))
        return at::native::math_addr(self, a, b, beta.toBool(), alpha.toBool());
    return at::native::math_addr(self, a, b, beta, alpha);
}

static Tensor int_mm(const Tensor &a, const Tensor &b)
{
    TORCH_CHECK(a.scalar_type() == at::kChar || a.scalar_type() == at::kByte,
                "Expected self dtype to be int8 or uint8 but got ", a.dtype());
    TORCH_CHECK(b.scalar_type() == at::kChar, "Expected mat2 dtype to be int8 but got ", b.dtype());
    Tensor out = empty(product_sizes(a, b, 2), at::kInt);

    enqueue(npu_matmul, out, a, b, nullptr);
    return out;
}

// The forms that can keep a half type's sums in f32.
static Tensor multiply_as(ScalarType type, const Tensor &a, const Tensor &b, int64_t rank,
                          const Epilogue &epilogue = {})
{
    TORCH_CHECK(type == a.scalar_type() || type == math_type(a.scalar_type()),
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs");
    Tensor out = empty(product_sizes(a, b, rank), type);

    multiply(out, a, b, epilogue);
    return out;
}

template <int64_t kRank>
static Tensor product_as(const Tensor &a, const Tensor &b, ScalarType type)
{
    return multiply_as(type, a, b, kRank);
}

template <int64_t kRank>
static Tensor add_product_as(const Tensor &self, const Tensor &a, const Tensor &b, ScalarType type,
                             const Scalar &beta, const Scalar &alpha)
{
    return multiply_as(type, a, b, kRank, {&self, beta, alpha});
}

NPU_OPERATORS(m)
{
    m.add("dot", dot);
    m.add("vdot", conjugate_dot);
    m.add("addbmm", addbmm);
    m.add("addbmm_", addbmm_);
    m.add("addbmm.out", addbmm_out);
    m.add("addr", addr, "out");
    m.add("_int_mm", int_mm, "out");
    m.add("mm.dtype", product_as<2>, "dtype_out");
    m.add("bmm.dtype", product_as<3>, "dtype_out");
    m.add("addmm.dtype", add_product_as<2>, "dtype_out");
    m.add("baddbmm.dtype", add_product_as<3>, "dtype_out");
}

} // namespace torch_npu::ops

// SPDX-License-Identifier: MIT
// Sparse tensors: their indices, sums and masks. sparse_products.cpp has the matrix products.
#include "ops/sparse.h"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/_validate_compressed_sparse_indices.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mul_native.h>
#include <ATen/ops/searchsorted.h>

#include "ops/layouts.h"
#include "structured/_convert_indices_from_coo_to_csr.h"
#include "structured/_convert_indices_from_csr_to_coo.h"

// PyTorch exports this stub, but does not install the header that declares it.
namespace at::native
{
using flatten_indices_fn = Tensor (*)(const Tensor &indices, IntArrayRef sizes);
DECLARE_DISPATCH(flatten_indices_fn, flatten_indices_stub)
} // namespace at::native

namespace torch_npu::ops
{

Tensor make_coo(const Tensor &indices, const Tensor &values, IntArrayRef sizes, bool coalesced)
{
    return at::_sparse_coo_tensor_unsafe(indices, values, sizes,
                                         values.options().layout(at::kSparse), coalesced);
}

ScalarType index_type_of(const Tensor &sparse)
{
    return sparse.is_sparse() ? at::kLong : at::sparse_csr::getIndexDtype(sparse);
}

Tensor &assign_sparse(Tensor &out, const Tensor &source, ScalarType index_type)
{
    const bool has_blocks = out.layout() == at::kSparseBsr || out.layout() == at::kSparseBsc;
    Tensor from = source;

    if (source.layout() != out.layout()) {
        from = has_blocks ? source.to_sparse(out.layout(), at::sparse_csr::getBlockSize(out))
                          : source.to_sparse(out.layout());
    }
    if (out.is_sparse()) {
        at::SparseTensorImpl *impl = at::sparse::get_sparse_impl(out);

        impl->raw_resize_(from.sparse_dim(), from.dense_dim(), from.sizes());
        impl->set_indices_and_values_unsafe(from._indices(), from._values().to(out.dtype()));
        return out._coalesced_(from.is_coalesced());
    }
    const auto [compressed, plain] = at::sparse_csr::getCompressedPlainIndices(from);

    at::sparse_csr::get_sparse_csr_impl(out)->set_member_tensors(
        compressed.to(index_type), plain.to(index_type), from.values().to(out.dtype()),
        from.sizes());
    return out;
}

// The CPU fallback hands results back with this.
static Tensor copy_from_and_resize(const Tensor &source, const Tensor &to)
{
    Tensor out = to;
    return assign_sparse(out, source.to(to.device()), index_type_of(source));
}

static Tensor flatten_indices(const Tensor &indices, IntArrayRef sizes)
{
    Tensor keys = indices[0].to(at::kLong, false, /*copy=*/true);

    for (size_t dim = 1; dim < sizes.size(); dim++)
        keys.mul_(sizes[dim]).add_(indices[dim]);
    return keys;
}

// Each entry's place in row-major order.
static Tensor keys_of(const Tensor &coo)
{
    return at::sparse::flatten_indices(coo._indices(), coo.sizes()).contiguous();
}

// The row, or other compressed index, of each of count entries.
static Tensor expand_compressed(const Tensor &compressed, int64_t count)
{
    at::DimVector sizes(compressed.sizes());

    sizes.back() = count;
    return at::searchsorted(compressed.slice(-1, 1).to(at::kLong).contiguous(),
                            arange(count).expand(sizes).contiguous(), false, /*right=*/true);
}

void structured::_convert_indices_from_coo_to_csr::impl(const Tensor &self, int64_t size, bool,
                                                        const Tensor &out)
{
    copy(out, at::searchsorted(self.to(at::kLong).reshape(-1).contiguous(), arange(size + 1)));
}

void structured::_convert_indices_from_csr_to_coo::impl(const Tensor &compressed,
                                                        const Tensor &plain, bool, bool transpose,
                                                        const Tensor &out)
{
    const int64_t batch_dims = plain.dim() - 1, count = plain.size(-1);

    if (out.numel() == 0)
        return;
    if (batch_dims) {
        copy(out.narrow(0, 0, batch_dims),
             at::sparse::full_coo_indices(plain.sizes().slice(0, batch_dims), plain.options())
                 .repeat_interleave(count, 1));
    }
    copy(out[batch_dims + transpose], expand_compressed(compressed, count).reshape(-1));
    copy(out[batch_dims + !transpose], plain.reshape(-1));
}

// It waits for the answer. The CPU's check then finds the words for what is wrong.
static void validate_compressed(bool by_row, const Tensor &compressed, const Tensor &plain,
                                int64_t compressed_size, int64_t plain_size, int64_t count)
{
    const Tensor keys = expand_compressed(compressed, count).mul_(plain_size).add_(plain);
    Tensor valid = compressed.select(-1, 0).eq(0).all();

    for (const Tensor &holds : {compressed.select(-1, -1).eq(count), compressed.diff().ge(0),
                                plain.ge(0), plain.lt(plain_size), keys.diff().gt(0)})
        valid.logical_and_(holds.all());
    if (!valid.item<bool>()) {
        at::_validate_compressed_sparse_indices(by_row, compressed.cpu(), plain.cpu(),
                                                compressed_size, plain_size, count);
    }
}

static Tensor coalesce(const Tensor &self)
{
    const Tensor indices = self._indices(), values = self._values();

    if (self._nnz() < 2)
        return make_coo(indices.clone(), values.clone(), self.sizes(), true);
    const auto [keys, places, unused] = at::_unique2(keys_of(self), true, /*return_inverse=*/true);
    const ScalarType type = math_type(values.scalar_type());
    at::DimVector sizes(values.sizes());

    sizes[0] = keys.numel();
    // Entries that share a place write the same indices to it.
    return make_coo(empty({indices.size(0), sizes[0]}, at::kLong).index_copy_(1, places, indices),
                    full(sizes, 0, type).index_add_(0, places, values.to(type)).to(values.dtype()),
                    self.sizes(), true);
}

static c10::List<OptionalTensor> as_subscripts(const Tensor &indices)
{
    c10::List<OptionalTensor> subscripts;

    for (const Tensor &row : indices.unbind(0))
        subscripts.push_back(row);
    return subscripts;
}

static Tensor scaled(const Tensor &tensor, const Scalar &alpha, ScalarType type)
{
    return alpha.equal(1) ? tensor.to(type) : tensor.to(type).mul(alpha).to(type);
}

static void accumulate(const Tensor &dense, const Tensor &coo, const Scalar &alpha)
{
    const Tensor values = scaled(coo._values(), alpha, dense.scalar_type());

    if (coo.sparse_dim() == 0)
        dense.add_(values.sum(0, false, dense.scalar_type()));
    else if (values.numel())
        dense.index_put_(as_subscripts(coo._indices()), values, /*accumulate=*/true);
}

static Tensor sum_of_coo(const Tensor &a, const Tensor &b, const Scalar &alpha, ScalarType type)
{
    const Tensor a_values = a._values().to(type), b_values = scaled(b._values(), alpha, type);

    if (b._nnz() == 0)
        return make_coo(a._indices().clone(), a_values.clone(), a.sizes(), a.is_coalesced());
    if (a._nnz() == 0)
        return make_coo(b._indices().clone(), b_values.clone(), b.sizes(), b.is_coalesced());
    TORCH_CHECK(a.sparse_dim() == b.sparse_dim(),
                "add: expected 'self' and 'other' to have same density, but 'self' has ",
                a.sparse_dim(), " sparse dimensions while 'other' has ", b.sparse_dim());
    // Without coalescing, a momentum buffer would grow with every step.
    return coalesce(make_coo(at::cat({a._indices(), b._indices()}, 1),
                             at::cat({a_values, b_values}), a.sizes(), false));
}

static Tensor &add_out(const Tensor &self, const Tensor &other, const Scalar &alpha, Tensor &out)
{
    const ScalarType type = c10::promoteTypes(self.scalar_type(), other.scalar_type());

    TORCH_CHECK(!self.is_sparse() || other.is_sparse(),
                "add(sparse, dense) is not supported. Use add(dense, sparse) instead.");
    TORCH_CHECK(self.sizes() == other.sizes(),
                "add: expected 'self' and 'other' to have same size, but self has size ",
                self.sizes(), " while other has size ", other.sizes());
    TORCH_CHECK(c10::canCast(type, out.scalar_type()), "Can't convert result type ", type,
                " to output ", out.scalar_type(), " in add operation");
    TORCH_CHECK(is_dense(out) == (is_dense(self) || is_dense(other)), "add: the sum of a ",
                self.layout(), " and a ", other.layout(), " tensor cannot be ", out.layout());
    check_same_device({self, other, out});
    if (!is_dense(out)) {
        TORCH_CHECK_NOT_IMPLEMENTED(
            out.is_sparse() || self.sparse_dim() + self.dense_dim() == self.dim(),
            "A sum of two batches of compressed matrices is not supported on npu");
        return assign_sparse(out, sum_of_coo(self.to_sparse(), other.to_sparse(), alpha, type),
                             index_type_of(self));
    }
    if (out.is_same(self) && out.scalar_type() == type) {
        accumulate(out, other.to_sparse(), alpha);
        return out;
    }
    const Tensor sum = is_dense(self) ? self.to(type, false, true) : other.to(type).mul(alpha);

    accumulate(sum, (is_dense(self) ? other : self).to_sparse(), is_dense(self) ? alpha : 1);
    at::native::resize_output(out, sum.sizes());
    return out.copy_(sum);
}

// For each entry of wanted, whether a coalesced tensor has one at its indices, and its value or 0.
static Tensors2 look_up(const Tensor &coalesced, const Tensor &wanted)
{
    TORCH_CHECK(coalesced.sparse_dim() == wanted.sparse_dim(),
                "expected two tensors with the same number of sparse dimensions, but got ",
                coalesced.sparse_dim(), " and ", wanted.sparse_dim());
    if (coalesced._nnz() == 0) {
        return {full({wanted._nnz()}, false, at::kBool),
                full(wanted._values().sizes(), 0, coalesced.scalar_type())};
    }
    const Tensor known = keys_of(coalesced), keys = keys_of(wanted);
    const Tensor places = at::searchsorted(known, keys).clamp_max_(known.numel() - 1);
    const Tensor found = known.index_select(0, places).eq(keys);
    const Tensor values = coalesced._values().index_select(0, places);

    values.movedim(0, -1).masked_fill_(found.logical_not(), 0);
    return {found, values};
}

static void check_mask(const Tensor &self, const Tensor &mask)
{
    TORCH_CHECK(mask.is_sparse(), "sparse_mask(): the mask must be sparse, not ", mask.layout());
    TORCH_CHECK(self.sizes() == mask.sizes(),
                "sparse_mask(): operands have incompatible sizes; self has size ", self.sizes(),
                " but mask has size ", mask.sizes());
    check_same_device({self, mask});
}

static Tensor sparse_mask(const Tensor &self, const Tensor &mask)
{
    check_mask(self, mask);
    if (self.is_same(mask))
        return self;
    Tensor values;

    if (mask._values().numel() == 0)
        values = empty(mask._values().sizes(), self.scalar_type());
    else if (self.is_sparse())
        values = std::get<1>(look_up(self.coalesce(), mask));
    else if (mask.sparse_dim() == 0)
        values = self.expand_as(mask._values()).clone();
    else
        values = self.index(as_subscripts(mask._indices()));
    return make_coo(mask._indices().clone(), values, mask.sizes(), mask.is_coalesced());
}

// Keeps self's entries, each times the number of the mask's that are at its indices, or 1 for any.
static Tensor mask_projection(const Tensor &self, const Tensor &mask, bool count_matches)
{
    check_mask(self, mask);
    const Tensor ones = full({mask._nnz()}, 1, at::kLong);
    const IntArrayRef sizes = mask.sizes().slice(0, mask.sparse_dim());
    const auto [found, matches] =
        look_up(coalesce(make_coo(mask._indices(), ones, sizes, false)),
                make_coo(self._indices(), empty({self._nnz()}, at::kLong),
                         self.sizes().slice(0, self.sparse_dim()), false));
    const Tensor values = self._values().clone();

    values.movedim(0, -1).mul_((count_matches ? matches : found).to(values.dtype()));
    return make_coo(self._indices().clone(), values, self.sizes(), self.is_coalesced());
}

static Tensor &mul_out(const Tensor &self, const Tensor &other, Tensor &out)
{
    // For a dense factor, the CPU's kernel is made of dense operators.
    if (is_dense(self) || is_dense(other))
        return at::native::mul_out_sparse_cpu(self, other, out);
    if (self.sizes() != other.sizes() || self.sparse_dim() != other.sparse_dim())
        unsupported("a product of sparse tensors of different shapes");
    const ScalarType type = c10::promoteTypes(self.scalar_type(), other.scalar_type());

    TORCH_CHECK(c10::canCast(type, out.scalar_type()), "Can't convert result type ", type,
                " to output ", out.scalar_type(), " in mul operation");
    TORCH_CHECK(out.is_sparse(), "mul: a product of sparse tensors cannot be ", out.layout());
    check_same_device({self, other, out});
    const Tensor left = self.coalesce();
    const auto [found, right] = look_up(other.coalesce(), left);
    const Tensor both = found.nonzero().squeeze(1);

    return assign_sparse(out, make_coo(left._indices().index_select(1, both),
                                       left._values().mul(right).index_select(0, both),
                                       left.sizes(), true));
}

NPU_STUB(flatten_indices_stub, flatten_indices);

// For both kinds of layout. Conversions to block layouts are missing: ATen does those on the host.
constexpr std::string_view kShared = R"(
    abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf isnan
    isneginf isposinf log1p neg rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh
    threshold_backward trunc

    add mm mul sum clone copy empty empty_like resize_as_sparse zero is_pinned _pin_memory
    dense_dim sparse_dim _nnz values _to_dense _to_sparse _to_sparse_csc _to_sparse_csr)";

constexpr std::string_view kSharedCoo = R"(
    any div floor_divide linalg_vector_norm mv nan_to_num native_norm norm pow sub
    cat narrow_copy permute unsqueeze view_as_complex view_as_real _sparse_broadcast_to
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors copy_sparse_to_sparse
    sparse_resize sparse_resize_and_clear zeros _coalesced is_coalesced indices _indices _values
    _dimI _dimV)";

constexpr std::string_view kSharedCompressed = R"(
    angle _conj_physical fill normal resize select select_copy sparse_mask
    ccol_indices col_indices crow_indices row_indices)";

static void complete(torch::Library &library, c10::DispatchKey key, c10::DispatchKey cpu_key,
                     std::string_view also_shared)
{
    Registry m(library);

    m.add("add.out", add_out);
    m.add("_copy_from_and_resize", copy_from_and_resize);
    share_kernels(library, key, cpu_key, std::string(kShared).append(also_shared));
    fall_back_otherwise(library, key, cpu_key);
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, library)
{
    Registry m(library);

    m.add("_coalesce", coalesce);
    m.add("mul.out", mul_out);
    m.add("sparse_mask", sparse_mask);
    m.add("_sparse_mask_projection", mask_projection);
    add_coo_products(m);
    complete(library, c10::DispatchKey::SparsePrivateUse1, c10::DispatchKey::SparseCPU, kSharedCoo);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, library)
{
    Registry m(library);

    add_compressed_products(m);
    complete(library, c10::DispatchKey::SparseCsrPrivateUse1, c10::DispatchKey::SparseCsrCPU,
             kSharedCompressed);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library)
{
    Registry(library).add("_validate_compressed_sparse_indices", validate_compressed);
    share_kernels(library, c10::DispatchKey::PrivateUse1, c10::DispatchKey::CPU,
                  "_to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr");
}

} // namespace torch_npu::ops

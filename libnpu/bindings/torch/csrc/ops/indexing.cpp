// SPDX-License-Identifier: MIT
// Operators whose positions are data: indices and masks.
#include "ops/indexing.h"

#include <ATen/native/IndexKernel.h>
#include <ATen/native/IndexingUtils.h>
#include <ATen/native/ReductionType.h>
#include <ATen/native/TensorAdvancedIndexing.h>
#include <ATen/ops/searchsorted.h>

#include "ops/complex.h"
#include "ops/formulas.h"
#include "ops/kernel.h"
#include "ops/pieces.h"
#include "structured/index_add.h"
#include "structured/index_reduce.h"

namespace torch_npu::ops
{

using at::native::ReductionType;

void check_index_type(const Tensor &indices, const char *name)
{
    TORCH_CHECK(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt, name,
                "(): Expected dtype int32 or int64 for index, but got ", indices.scalar_type());
}

static npu_tensor operand(const TensorIteratorBase &iter, int index, int which = 0)
{
    npu_tensor result;

    if (c10::isComplexType(iter.dtype(index)))
        return part(iter, index, which);
    describe(iter, index, result);
    return result;
}

// The other operations treat each part of a complex number on its own.
static void check_combines(npu_scatter_op op, const Tensor &table)
{
    if (table.is_complex() && op != NPU_SCATTER_SET && op != NPU_SCATTER_ADD)
        unsupported("a scatter that multiplies or compares complex numbers");
}

namespace
{

// A table and its indices, in the shape of the slices that are read or written.
struct Slices {
    Slices(const Tensor &whole, int64_t dim, const Tensor &positions)
        : table(Operand(whole).at_least_1d()),
          indices(Operand(positions).along(dim, table.ndim)), index{&indices, table.shape[dim],
                                                                    table.strides[dim], false}
    {
        table.shape[dim] = positions.numel();
        table.strides[dim] = 0;
    }

    Operand table, indices;
    npu_index index;
};

// The same for an iterator whose last operands are indices, and for one part of its numbers.
struct Indexed {
    Indexed(const TensorIteratorBase &iter, IntArrayRef sizes, IntArrayRef byte_strides, int which)
        : count(sizes.size())
    {
        if (count > NPU_MAX_INDICES)
            unsupported(c10::str("indexing with ", count, " tensors"));
        for (int i = 0; i < count + 2; i++)
            operands[i] = operand(iter, i, i < 2 ? which : 0);
        const int64_t size = npu_dtype_size(operands[0].dtype);
        for (int i = 0; i < count; i++)
            indices[i] = {&operands[i + 2], sizes[i], byte_strides[i] / size, true};
    }

    int count;
    npu_tensor operands[NPU_MAX_INDICES + 2];
    npu_index indices[NPU_MAX_INDICES];
};

} // namespace

void take_slices(const Tensor &out, const Tensor &table, int64_t dim, const Tensor &indices)
{
    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            Slices slices(from, dim, indices);
            enqueue(npu_take, Operand(to).at_least_1d(), slices.table, &slices.index, 1);
        },
        out, table);
}

void put_slices(npu_scatter_op op, const Tensor &table, int64_t dim, const Tensor &indices,
                const Tensor &source)
{
    check_combines(op, table);
    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            Slices slices(to, dim, indices);
            enqueue(npu_put, op, slices.table, Operand(from).at_least_1d(), &slices.index, 1);
        },
        table, source);
}

// That part of tensor's first element, everywhere in shape.
static npu_tensor repeated(const TensorBase &tensor, int which, const npu_tensor &shape)
{
    static constexpr int64_t kNoStrides[NPU_MAX_DIMS] = {};
    return Operand(tensor.is_complex() ? part(Tensor(tensor), which) : tensor,
                   {shape.shape, static_cast<size_t>(shape.ndim)}, kNoStrides);
}

NPU_STUB(index_stub, [](TensorIteratorBase &iter, IntArrayRef sizes, IntArrayRef strides) {
    for (int which = 0; which < part_count(iter.dtype()); which++) {
        Indexed x(iter, sizes, strides, which);
        enqueue(npu_take, &x.operands[0], &x.operands[1], x.indices, x.count);
    }
});

NPU_STUB(index_put_stub,
         [](TensorIterator &iter, IntArrayRef sizes, IntArrayRef strides, bool add) {
             for (int which = 0; which < part_count(iter.dtype()); which++) {
                 Indexed x(iter, sizes, strides, which);
                 enqueue(npu_put, add ? NPU_SCATTER_ADD : NPU_SCATTER_SET, &x.operands[0],
                         &x.operands[1], x.indices, x.count);
             }
         });

// ATen comes here to accumulate, or to be deterministic. The index engine needs no sort for either.
NPU_STUB(index_put_with_sort_stub, [](Tensor &self, const c10::List<OptionalTensor> &given_indices,
                                      const Tensor &value, bool add, bool) {
    at::native::checkIndexTensorTypes(given_indices, true);
    std::vector<Tensor> positions =
        at::expand_outplace(at::native::expandTensors(self, given_indices, true));
    Tensor target = self;
    positions.resize(self.dim());
    if (!at::native::hasContiguousSubspace(positions))
        std::tie(target, positions) = at::native::transposeToFront(self, positions);

    // The indices' common shape takes the place of the dimensions that they index.
    int64_t first = std::ranges::find_if(positions, &Tensor::defined) - positions.begin();
    int64_t count = std::ranges::count_if(positions, &Tensor::defined);
    TORCH_CHECK_INDEX(count > 0, "at least one index must be provided");
    at::DimVector sizes(target.sizes().slice(0, first)), strides(target.strides().slice(0, first));
    for (int64_t size : positions[first].sizes()) {
        sizes.push_back(size);
        strides.push_back(0);
    }
    for (int64_t dim = first + count; dim < target.dim(); dim++) {
        sizes.push_back(target.size(dim));
        strides.push_back(target.stride(dim));
        for (Tensor &position : positions)
            position = position.defined() ? position.unsqueeze(-1) : position;
    }
    TORCH_CHECK(at::is_expandable_to(value.sizes(), sizes),
                "shape mismatch: value tensor of shape ", value.sizes(),
                " cannot be broadcast to indexing result of shape ", IntArrayRef(sizes));
    TORCH_CHECK(value.scalar_type() == self.scalar_type(),
                "Index put requires the source and destination dtypes match, got ",
                self.scalar_type(), " for the destination and ", value.scalar_type(),
                " for the source.");

    std::vector<Operand> operands(positions.begin() + first, positions.begin() + first + count);
    for (int64_t &stride : strides)
        stride *= part_count(self.scalar_type());
    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            std::vector<npu_index> indices;
            for (int64_t i = 0; i < count; i++)
                indices.push_back({operands[i], to.size(first + i), to.stride(first + i), true});
            enqueue(npu_put, add ? NPU_SCATTER_ADD : NPU_SCATTER_SET, Operand(to, sizes, strides),
                    from.expand(sizes), indices.data(), count);
        },
        target, value);
});

NPU_STUB(index_fill_stub, [](TensorIterator &iter, int64_t, int64_t size, int64_t stride,
                             const Scalar &value) {
    check_fits(value, iter.dtype());
    Tensor element = full({}, value, iter.dtype());
    npu_tensor indices = operand(iter, 1);
    npu_index index{&indices, size, stride * part_count(iter.dtype()), true};
    for (int which = 0; which < part_count(iter.dtype()); which++) {
        npu_tensor table = operand(iter, 0, which), source = repeated(element, which, table);
        enqueue(npu_put, NPU_SCATTER_SET, &table, &source, &index, 1);
    }
});

NPU_STUB(index_copy_stub, [](TensorIterator &iter, int64_t, int64_t size, int64_t stride) {
    npu_tensor indices = operand(iter, 1);
    npu_index index{&indices, size, stride * part_count(iter.dtype()), false};
    for (int which = 0; which < part_count(iter.dtype()); which++) {
        npu_tensor table = operand(iter, 0, which), source = operand(iter, 2, which);
        enqueue(npu_put, NPU_SCATTER_SET, &table, &source, &index, 1);
    }
});

NPU_STUB(take_stub, [](TensorIterator &iter, const TensorBase &self) {
    TensorBase flat = self.contiguous();
    npu_tensor indices = operand(iter, 1);
    npu_index index{&indices, flat.numel(), part_count(flat.scalar_type()), true};
    for (int which = 0; which < part_count(flat.scalar_type()); which++) {
        npu_tensor out = operand(iter, 0, which), table = repeated(flat, which, out);
        enqueue(npu_take, &out, &table, &index, 1);
    }
});

NPU_STUB(put_stub, [](TensorIterator &iter, const TensorBase &self, bool add) {
    TensorBase flat = self.contiguous();
    npu_tensor indices = operand(iter, 1);
    npu_index index{&indices, flat.numel(), part_count(flat.scalar_type()), true};
    for (int which = 0; which < part_count(flat.scalar_type()); which++) {
        npu_tensor source = operand(iter, 0, which), table = repeated(flat, which, source);
        enqueue(npu_put, add ? NPU_SCATTER_ADD : NPU_SCATTER_SET, &table, &source, &index, 1);
    }
    if (!flat.is_same(self))
        copy(self, flat);
});

NPU_STUB(gather_stub,
         [](const Tensor &out, const Tensor &self, int64_t dim, const Tensor &indices) {
             for_each_part(
                 [&](const Tensor &to, const Tensor &from) {
                     enqueue(npu_gather, Operand(to).at_least_1d(), Operand(from).at_least_1d(),
                             dim, Operand(indices).at_least_1d());
                 },
                 out, self);
         });

// A mean is a sum, which the caller divides.
static npu_scatter_op scatter_op(ReductionType reduction)
{
    switch (reduction) {
    case ReductionType::PROD:
        return NPU_SCATTER_MUL;
    case ReductionType::MIN:
        return NPU_SCATTER_MIN;
    case ReductionType::MAX:
        return NPU_SCATTER_MAX;
    default:
        return NPU_SCATTER_ADD;
    }
}

static void scatter(npu_scatter_op op, const Tensor &self, int64_t dim, const Tensor &indices,
                    const Tensor &source)
{
    check_combines(op, self);
    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            enqueue(npu_scatter, op, Operand(to).at_least_1d(), Operand(from).at_least_1d(),
                    at::maybe_wrap_dim(dim, self.dim()), Operand(indices).at_least_1d());
        },
        self, source);
}

static void scatter(npu_scatter_op op, const Tensor &self, int64_t dim, const Tensor &indices,
                    const Scalar &value)
{
    check_fits(value, self.scalar_type());
    scatter(op, self, dim, indices, full({}, value, self.scalar_type()).expand(indices.sizes()));
}

template <npu_scatter_op op, typename Source>
static void scatter_with(const Tensor &self, int64_t dim, const Tensor &indices,
                         const Source &source)
{
    scatter(op, self, dim, indices, source);
}

template <typename Source>
static void scatter_reduce(const Tensor &self, int64_t dim, const Tensor &indices,
                           const Source &source, const ReductionType &reduction)
{
    scatter(scatter_op(reduction), self, dim, indices, source);
}

NPU_STUB(scatter_stub, scatter_with<NPU_SCATTER_SET, Tensor>);
NPU_STUB(scatter_fill_stub, scatter_with<NPU_SCATTER_SET, Scalar>);
NPU_STUB(scatter_add_stub, scatter_with<NPU_SCATTER_ADD, Tensor>);
NPU_STUB(scatter_reduce_stub, scatter_reduce<Tensor>);
NPU_STUB(scatter_reduce_two_stub, scatter_reduce<Tensor>);
NPU_STUB(scatter_scalar_reduce_stub, scatter_reduce<Scalar>);

static Tensor index_select(const Tensor &self, int64_t dim, const Tensor &indices)
{
    dim = at::maybe_wrap_dim(dim, self.dim());
    TORCH_CHECK_INDEX(indices.dim() <= 1, "index_select(): Index is supposed to be a vector");
    TORCH_CHECK_INDEX(self.dim() > 0 || indices.numel() == 1,
                      "index_select(): Index to scalar can have only 1 value, got ",
                      indices.numel(), " value(s)");
    check_index_type(indices, "index_select");
    at::DimVector sizes(self.sizes());
    if (self.dim() > 0) {
        TORCH_CHECK(sizes[dim] > 0 || indices.numel() == 0,
                    "index_select(): self indexing axis dim should be positive");
        sizes[dim] = indices.numel();
    }
    Tensor result = empty(sizes, self.scalar_type());
    take_slices(result, self, dim, indices);
    return result;
}

void structured::index_add::impl(const Tensor &self, int64_t dim, const Tensor &indices,
                                 const Tensor &source, const Scalar &alpha, const Tensor &out)
{
    check_fits(alpha, self.scalar_type());
    if (!out.is_same(self))
        out.copy_(self);
    put_slices(NPU_SCATTER_ADD, out, dim, indices,
               alpha.equal(1) ? source : source.mul(alpha).to(source.scalar_type()));
}

void structured::index_reduce::impl(const Tensor &self, int64_t dim, const Tensor &indices,
                                    const Tensor &source, std::string_view name, bool include_self,
                                    const Tensor &out)
{
    ReductionType reduction = at::native::get_reduction_enum(name);
    npu_scatter_op op = scatter_op(reduction);

    check_takes(!self.is_complex(), "index_reduce", self.scalar_type());
    if (!out.is_same(self))
        out.copy_(self);
    // An extreme may start from any of its candidates.
    if (!include_self && (op == NPU_SCATTER_MIN || op == NPU_SCATTER_MAX))
        put_slices(NPU_SCATTER_SET, out, dim, indices, source);
    else if (!include_self)
        out.index_fill_(dim, indices.to(at::kLong), op == NPU_SCATTER_MUL ? 1 : 0);
    put_slices(op, out, dim, indices, source);
    if (reduction != ReductionType::MEAN)
        return;

    static Kernel divide("index_mean", kNumbers, [](Value total, Value count) {
        return is_floating() ? total / max(count, 1) : floor_div(total, max(count, 1));
    });
    Tensor counts = full({out.dim() ? out.size(dim) : 1}, include_self, at::kLong);
    put_slices(NPU_SCATTER_ADD, counts, 0, indices, full({indices.numel()}, 1, at::kLong));
    Operand totals = Operand(out).at_least_1d();
    divide(out.scalar_type(), {totals}, {totals, Operand(counts).along(dim, totals.ndim)});
}

static void fill_where(const Tensor &self, const Tensor &mask, Operand value)
{
    static const Formula formula("where");

    TORCH_CHECK(mask.scalar_type() == at::kBool,
                "masked_fill_ only supports boolean masks, but got mask with dtype ", mask.dtype());
    if (at::has_internal_overlap(self) == at::MemOverlap::Yes)
        unsupported("masked_fill_ of an expanded tensor");
    at::assert_no_partial_overlap(self, mask);
    formula(self.scalar_type(), {self},
            {*at::expand_inplace(self, mask, "masked_fill_"), value, self});
}

static Tensor &masked_fill_scalar(Tensor &self, const Tensor &mask, const Scalar &value)
{
    check_fits(value, self.scalar_type());
    if (self.is_complex()) {
        for (int which : {0, 1})
            fill_where(part(self, which), mask, Operand(Number(part(value, which))));
        return self;
    }
    fill_where(self, mask,
               Operand(Number(self.scalar_type() == at::kBool ? value.toBool() : value)));
    return self;
}

static Tensor &masked_fill_tensor(Tensor &self, const Tensor &mask, const Tensor &value)
{
    TORCH_CHECK(value.dim() == 0,
                "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with ",
                value.dim(), " dimension(s).");
    if (value.is_cpu())
        return masked_fill_scalar(self, mask, value.item());
    for_each_part([&](const Tensor &to, const Tensor &from) { fill_where(to, mask, from); }, self,
                  value.to(self.scalar_type(), false, self.is_alias_of(value)));
    return self;
}

static Tensor &masked_scatter(Tensor &self, const Tensor &mask, const Tensor &source)
{
    static Kernel kernel("masked_scatter", kAnyType,
                         [](Value x, Flag mask, Integer count, Table source) {
                             return select(mask, source[select(mask, count - 1, 0)], x);
                         });
    at::assert_no_internal_overlap(self);
    TORCH_CHECK(self.scalar_type() == source.scalar_type(),
                "masked_scatter: expected self and source to have same dtypes but got ",
                self.scalar_type(), " and ", source.scalar_type());
    TORCH_CHECK(mask.scalar_type() == at::kBool,
                "masked_scatter_ only supports boolean masks, but got mask with dtype ",
                mask.dtype());
    Tensor chosen = *at::expand_inplace(self, mask, "masked_scatter_");

    if (self.is_complex()) {
        for_each_part([&](Tensor to, const Tensor &from) { masked_scatter(to, mask, from); }, self,
                      source);
        return self;
    }
    if (source.numel() == 0) {
        assert_on_device(chosen.logical_not());
        return self;
    }
    Tensor values = source.contiguous(), used;

    for (const Piece &piece : pieces(self.sizes(), 3 * sizeof(int64_t))) {
        Tensor part = piece.of(self), counts = piece.of(chosen).reshape(-1).cumsum(0);

        if (used.defined())
            counts.add_(used);
        used = counts[-1];
        kernel(self.scalar_type(), {part},
               {part, piece.of(chosen), counts.view(piece.sizes), values});
    }
    return self;
}

// Waits for the device, as the size of a result depends on it.
static int64_t count_set(const Tensor &self)
{
    Tensor count = empty({}, at::kLong);
    enqueue(npu_nonzero, nullptr, count, self);
    return count.item<int64_t>();
}

static Tensor masked_select(const Tensor &self, const Tensor &mask)
{
    TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask");
    auto [values, chosen] = at::expand_outplace(self, mask);
    Tensor result = empty({count_set(*chosen)}, self.scalar_type());
    const Operand flags(*chosen);

    const auto pick = [&](const Tensor &to, const Tensor &from) {
        enqueue(npu_masked_select, to, nullptr, from, flags);
    };
    for_each_part(pick, result, *values);
    return result;
}

static Tensor find_set(const Tensor &self, Tensor coordinates)
{
    if (coordinates.numel())
        enqueue(npu_nonzero, coordinates, nullptr, self);
    return coordinates;
}

static Tensor nonzero(const Tensor &self)
{
    if (self.is_complex())
        return self.ne(0).nonzero();
    return find_set(self, empty({count_set(self), self.dim()}, at::kLong));
}

static Tensor nonzero_static(const Tensor &self, int64_t size, int64_t filler)
{
    TORCH_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer");
    return find_set(self.is_complex() ? self.ne(0) : self,
                    full({size, self.dim()}, filler, at::kLong));
}

static Tensor repeat_interleave(const Tensor &repeats, std::optional<int64_t> size)
{
    TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
    check_index_type(repeats, "repeat_interleave");
    if (repeats.numel() == 0)
        return empty_like(repeats);
    Tensor ends = repeats.cumsum(0), valid = repeats.ge(0).all();

    if (size)
        assert_on_device(valid.logical_and(ends[-1].eq(*size)));
    else
        TORCH_CHECK(valid.item<bool>(), "repeats can not be negative");
    return at::searchsorted(ends, arange(size ? *size : ends[-1].item<int64_t>()),
                            repeats.scalar_type() == at::kInt, true);
}

NPU_OPERATORS(m)
{
    m.add("index_select", index_select, "out");
    m.add("masked_fill_.Scalar", masked_fill_scalar);
    m.add("masked_fill_.Tensor", masked_fill_tensor);
    m.add("masked_scatter_", masked_scatter);
    m.add("masked_select", masked_select, "out");
    m.add("nonzero", nonzero, "out");
    m.add("nonzero_static", nonzero_static, "out");
    m.add("repeat_interleave.Tensor", repeat_interleave);
}

} // namespace torch_npu::ops

// SPDX-License-Identifier: MIT
// Fourier transforms. ATen builds all of torch.fft, stft and istft on these three.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/SpectralOpsUtils.h>

#include "ops/complex.h"
#include "ops/registry.h"

namespace torch_npu::ops
{

using at::native::fft_norm_mode;

static uint32_t dim_bits(const Tensor &self, IntArrayRef dims)
{
    return dims.empty() ? 0 : at::dim_list_to_bitset(dims, self.dim()).to_ullong();
}

// signal is the tensor whose sizes are the transform's lengths.
static double scale_for(const Tensor &signal, IntArrayRef dims, int64_t normalization)
{
    double count = 1;

    for (int64_t dim : dims)
        count *= signal.size(dim);
    switch (static_cast<fft_norm_mode>(normalization)) {
    case fft_norm_mode::none:
        return 1;
    case fft_norm_mode::by_root_n:
        return 1 / std::sqrt(count);
    case fft_norm_mode::by_n:
        return 1 / count;
    }
    TORCH_CHECK(false, "Unsupported normalization type ", normalization);
}

static void check_transform(const Tensor &self, IntArrayRef dims, bool is_complex)
{
    const ScalarType type = c10::toRealValueType(self.scalar_type());

    check_takes(self.is_complex() == is_complex && (type == at::kFloat || type == at::kDouble),
                "fft", self.scalar_type());
    TORCH_CHECK(!dims.empty(), "a real FFT must transform at least one dimension");
}

static Tensor complex_to_complex(const Tensor &self, IntArrayRef dims, int64_t normalization,
                                 bool forward)
{
    if (dims.empty())
        return self.clone();
    check_transform(self, dims, true);
    Tensor out = empty(self.sizes(), self.scalar_type());

    enqueue(npu_fft, pairs(out), pairs(self), dim_bits(self, dims),
            forward ? NPU_FFT_FORWARD : NPU_FFT_INVERSE, scale_for(self, dims, normalization));
    return out;
}

static Tensor real_to_complex(const Tensor &self, IntArrayRef dims, int64_t normalization,
                              bool onesided)
{
    check_transform(self, dims, false);
    const int64_t halved = at::maybe_wrap_dim(dims.back(), self.dim(), false);
    at::DimVector sizes(self.sizes());

    if (onesided)
        sizes[halved] = sizes[halved] / 2 + 1;
    Tensor out = empty(sizes, c10::toComplexType(self.scalar_type()));

    enqueue(npu_fft_from_real, pairs(out), self, dim_bits(self, dims), halved,
            scale_for(self, dims, normalization));
    return out;
}

static Tensor complex_to_real(const Tensor &self, IntArrayRef dims, int64_t normalization,
                              int64_t length)
{
    check_transform(self, dims, true);
    const int64_t halved = at::maybe_wrap_dim(dims.back(), self.dim(), false);
    at::DimVector sizes(self.sizes());

    sizes[halved] = length;
    Tensor out = empty(sizes, c10::toRealValueType(self.scalar_type()));

    enqueue(npu_fft_to_real, out, pairs(self.narrow(halved, 0, length / 2 + 1)),
            dim_bits(self, dims), halved, scale_for(out, dims, normalization));
    return out;
}

NPU_OPERATORS(m)
{
    m.add("_fft_c2c", complex_to_complex, "out");
    m.add("_fft_r2c", real_to_complex, "out");
    m.add("_fft_c2r", complex_to_real, "out");
}

} // namespace torch_npu::ops

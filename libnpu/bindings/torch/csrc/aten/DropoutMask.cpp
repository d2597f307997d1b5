// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/aten/CustomFunctions.h>

#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

at::Tensor empty_mask(at::IntArrayRef size, double p, c10::Device device)
{
    constexpr size_t kBlockBits = 128;

    TORCH_CHECK(device.type() == kNPU, "Expected an npu device, but got ", device);
    TORCH_CHECK_VALUE(p >= 0 && p <= 1, "dropout probability has to be between 0 and 1, but got ",
                      p);
    at::detail::check_size_nonnegative(size);

    const size_t bits = at::detail::computeStorageNbytesContiguous(size, 1);
    const size_t blocks = (bits + kBlockBits - 1) / kBlockBits;
    return empty_npu({static_cast<int64_t>(blocks * kBlockBits / 8)}, at::kByte, device);
}

void fill_mask(const at::Tensor &mask, double p, npu_generator generator)
{
    const OpScope scope("npu::npu_dropout_gen_mask", mask.device());
    const npu_tensor bits = describe(mask);

    NPU_CHECK(npu_dropout_mask(current_stream(), &bits, &generator, p));
}

} // namespace

at::Tensor npu_dropout_gen_mask(const at::Tensor &self, at::IntArrayRef size, double p,
                                int64_t seed, int64_t offset, std::optional<bool>,
                                std::optional<bool> sync)
{
    at::Tensor mask = empty_mask(size, p, self.device());

    fill_mask(mask, p, {static_cast<uint64_t>(seed), static_cast<uint64_t>(offset), nullptr});
    if (sync.value_or(false))
        c10_npu::stream_synchronize(current_stream(mask.device().index()));
    return mask;
}

at::Tensor npu_dropout_gen_mask(at::IntArrayRef size, double p, c10::Device device)
{
    at::Tensor mask = empty_mask(size, p, device);

    fill_mask(mask, p, reserve_random(std::nullopt, mask.device().index()));
    return mask;
}

} // namespace at_npu::native

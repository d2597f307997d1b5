// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>

#include <ATen/EmptyTensor.h>
#include <npu/device.h>
#include <torch_npu/csrc/core/npu/NPUGraph.h>

#include "aten/Kernel.h"

namespace at_npu
{

using c10_npu::kNPU;

NPUGeneratorImpl::NPUGeneratorImpl(c10::DeviceIndex device)
    : GeneratorImpl(c10::Device(kNPU, device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1))
{
}

NPUGeneratorImpl *NPUGeneratorImpl::clone_impl() const
{
    auto *copy = new NPUGeneratorImpl(device_.index());

    copy->set_current_seed(current_seed());
    copy->set_offset(get_offset());
    return copy;
}

std::shared_ptr<NPUGeneratorImpl> NPUGeneratorImpl::clone() const
{
    return std::shared_ptr<NPUGeneratorImpl>(clone_impl());
}

void NPUGeneratorImpl::set_current_seed(uint64_t seed)
{
    state_->seed = seed;
    state_->offset = 0;
}

uint64_t NPUGeneratorImpl::seed()
{
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return current_seed();
}

void NPUGeneratorImpl::set_offset(uint64_t offset)
{
    TORCH_CHECK(offset % NPU_RANDOM_STEP == 0, "offset must be a multiple of ", NPU_RANDOM_STEP);
    state_->offset = offset;
}

std::pair<uint64_t, uint64_t> NPUGeneratorImpl::philox_engine_inputs(uint64_t increment)
{
    const uint64_t steps = (increment + NPU_RANDOM_STEP - 1) / NPU_RANDOM_STEP;

    return {state_->seed, state_->offset.fetch_add(steps * NPU_RANDOM_STEP)};
}

void NPUGeneratorImpl::set_state(const c10::TensorImpl &state)
{
    uint64_t words[2];

    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(words), "RNG state is wrong size: expected ", sizeof(words),
                " bytes, but got ", state.numel());
    std::memcpy(words, state.data(), sizeof(words));
    set_offset(words[1]);
    state_->seed = words[0];
}

c10::intrusive_ptr<c10::TensorImpl> NPUGeneratorImpl::get_state() const
{
    const uint64_t words[2] = {current_seed(), get_offset()};
    const at::TensorBase state = at::detail::empty_cpu({sizeof(words)}, at::kByte);

    std::memcpy(state.mutable_data_ptr(), words, sizeof(words));
    return state.getIntrusivePtr();
}

void NPUGeneratorImpl::graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl> &other)
{
    const auto *source = dynamic_cast<const NPUGeneratorImpl *>(other.get());

    TORCH_CHECK(source, "Expected an npu generator, but got one for ", other->device());
    state_ = source->state_;
}

c10::intrusive_ptr<c10::GeneratorImpl> NPUGeneratorImpl::graphsafe_get_state() const
{
    auto sharer = c10::make_intrusive<NPUGeneratorImpl>(device_.index());

    sharer->state_ = state_;
    return sharer;
}

const at::Generator &detail::getDefaultNPUGenerator(c10::DeviceIndex device)
{
    static const auto *generators = [] {
        auto *all = new std::array<at::Generator, NPU_MAX_DEVICES>;

        for (c10::DeviceIndex index = 0; index < NPU_MAX_DEVICES; index++) {
            (*all)[index] = at::make_generator<NPUGeneratorImpl>(index);
            (*all)[index].seed();
        }
        return all;
    }();

    return (*generators)[c10_npu::resolve_device(device)];
}

at::Generator detail::createNPUGenerator(c10::DeviceIndex device)
{
    return at::make_generator<NPUGeneratorImpl>(c10_npu::resolve_device(device));
}

npu_generator native::reserve_random(const std::optional<at::Generator> &generator,
                                     c10::DeviceIndex device)
{
    auto *source = at::get_generator_or_default<NPUGeneratorImpl>(
        generator, detail::getDefaultNPUGenerator(device));
    const std::lock_guard lock(source->mutex_);

    if (c10_npu::NPUGraph *graph = c10_npu::NPUGraph::capturing(current_stream(device)))
        return graph->reserve_random(*source, NPU_RANDOM_STEP);

    const auto [seed, offset] = source->philox_engine_inputs(NPU_RANDOM_STEP);
    return {seed, offset, nullptr};
}

} // namespace at_npu

// SPDX-License-Identifier: MIT
// Random number generators. The state is a seed and an offset into Philox's sequence.
#pragma once

#include <ATen/core/Generator.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

namespace at_npu
{

// As with PyTorch's other generators, a caller that shares one between threads holds its mutex_.
class TORCH_NPU_API NPUGeneratorImpl : public c10::GeneratorImpl
{
public:
    explicit NPUGeneratorImpl(c10::DeviceIndex device = -1);

    static c10::DeviceType device_type() { return c10_npu::kNPU; }
    std::shared_ptr<NPUGeneratorImpl> clone() const;

    // Both start the sequence again. seed() picks an unpredictable seed, and returns it.
    void set_current_seed(uint64_t seed) override;
    uint64_t seed() override;
    uint64_t current_seed() const override { return state_->seed; }

    // A multiple of 4.
    void set_offset(uint64_t offset) override;
    uint64_t get_offset() const override { return state_->offset; }
    void set_philox_offset_per_thread(uint64_t offset) { set_offset(offset); }
    uint64_t philox_offset_per_thread() const { return get_offset(); }

    // Returns the seed and the offset, which then advances by increment, rounded up to 4.
    std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t increment);

    // 16 bytes on the CPU: the seed, then the offset.
    void set_state(const c10::TensorImpl &state) override;
    c10::intrusive_ptr<c10::TensorImpl> get_state() const override;

    // These share the state rather than copy it, so they work while a graph is captured.
    void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl> &other) override;
    c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override;

    struct State {
        std::atomic<uint64_t> seed = c10::default_rng_seed_val;
        std::atomic<uint64_t> offset = 0;
    };

    const std::shared_ptr<State> &state() const { return state_; }

private:
    NPUGeneratorImpl *clone_impl() const override;

    std::shared_ptr<State> state_ = std::make_shared<State>();
};

namespace detail
{

// -1 is the current device. A default generator starts from an unpredictable seed.
TORCH_NPU_API const at::Generator &getDefaultNPUGenerator(c10::DeviceIndex device = -1);
TORCH_NPU_API at::Generator createNPUGenerator(c10::DeviceIndex device = -1);

} // namespace detail
} // namespace at_npu

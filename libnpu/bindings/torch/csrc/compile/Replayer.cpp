// SPDX-License-Identifier: MIT
#include "compile/Replayer.h"

#include <c10/util/FbcodeMaps.h>
#include <npu/device.h>
#include <npu/stream.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUGraph.h>
#include <torch_npu/csrc/core/npu/NPUGuard.h>

#include "aten/Fallback.h"
#include "aten/Format.h"
#include "compile/MemoryPlan.h"

namespace torch_npu::compile
{
namespace
{

using Values = Replayer::Values;
using Storages = c10::FastMap<const c10::StorageImpl *, size_t>;

constexpr size_t kMaxPlans = 64;
constexpr unsigned int kMaxFailures = 3;

// How to make one of the function's results without calling it.
struct Result {
    enum Source {
        kConstant,
        kEarlierResult,
        kInput, // the very tensor, whose version autograd may be watching
        kViewOfInput,
        kBuffer,
        kEmpty
    };

    Source source = kConstant;
    size_t index = 0;
    c10::IValue constant = {};
    caffe2::TypeMeta type = {};
    at::DimVector sizes = {}, strides = {};
    int64_t offset = 0; // in bytes, from the buffer's start or the input's first element
    bool is_conj = false;
};

// Recognises a call's inputs afterwards, without keeping their memory.
class Identities
{
public:
    explicit Identities(const Values &inputs)
    {
        for (size_t i = 0; i < inputs.size(); i++) {
            if (!inputs[i].isTensor())
                continue;
            pins_.emplace_back(inputs[i].toTensor().getIntrusivePtr());
            positions_.emplace(inputs[i].unsafeToTensorImpl(), i);
        }
    }

    std::optional<size_t> find(const at::Tensor &tensor) const
    {
        const auto found = positions_.find(tensor.unsafeGetTensorImpl());
        return found == positions_.end() ? std::nullopt : std::optional(found->second);
    }

private:
    std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> pins_;
    c10::FastMap<const c10::TensorImpl *, size_t> positions_;
};

bool is_plain(const at::Tensor &tensor)
{
    return tensor.has_storage() && !at_npu::native::is_blocked(tensor) && !tensor.is_neg();
}

bool is_on_npu(const c10::IValue &value)
{
    return value.isTensor() && value.toTensor().is_privateuseone();
}

const c10::StorageImpl *storage_of(const at::Tensor &tensor)
{
    return tensor.storage().unsafeGetStorageImpl();
}

int64_t bits_of(const at::Scalar &number)
{
    return number.isFloatingPoint() ? std::bit_cast<int64_t>(number.toDouble()) : number.toLong();
}

// The bytes from a tensor's first element to the end of its last.
size_t extent_of(const at::Tensor &tensor)
{
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

int64_t byte_offset(const at::Tensor &tensor)
{
    return tensor.storage_offset() * tensor.element_size();
}

// Gives the results, and the blocks that they have taken over from the tenancy.
std::pair<Values, Storages> run_in(Tenancy &tenancy, const Replayer::Function &function,
                                   Values inputs)
{
    Values results;
    Storages blocks;
    {
        const Tenancy::Scope scope(&tenancy);
        results = function(std::move(inputs));
    }
    for (const c10::IValue &result : results) {
        if (!is_on_npu(result))
            continue;
        if (const auto block = tenancy.hand_over(result.toTensor().storage()))
            blocks[storage_of(result.toTensor())] = *block;
    }
    return {std::move(results), std::move(blocks)};
}

// The caller's stream is not captured, because other threads may be using it. It is null while
// another thread captures.
class CaptureStream
{
public:
    explicit CaptureStream(c10::DeviceIndex device) : lock_(mutex_, std::try_to_lock)
    {
        static npu_stream *streams[NPU_MAX_DEVICES];

        if (!lock_)
            return;
        if (!streams[device])
            NPU_CHECK(npu_stream_create(device, NPU_PRIORITY_NORMAL, &streams[device]));
        stream = c10_npu::getStreamFromExternal(streams[device], device);
    }

    std::optional<c10_npu::NPUStream> stream;

private:
    static inline std::mutex mutex_;
    std::unique_lock<std::mutex> lock_;
};

} // namespace

struct Replayer::Call {
    // False if the call cannot be replayed.
    bool describe(const Values &inputs, c10_npu::NPUStream stream, bool reads_storages);

    std::vector<npu_graph_buffer> with(const MemoryPlan &memory,
                                       const std::vector<c10::DataPtr> &buffers) const;

    // All that decides the work, but for the addresses.
    std::vector<int64_t> signature;

    // What the inputs cover of each of their storages, and the first input in it.
    struct Span {
        size_t input;
        int64_t input_offset;
        char *begin, *end;
    };
    std::vector<Span> spans;
    Storages span_of;
};

bool Replayer::Call::describe(const Values &inputs, c10_npu::NPUStream stream, bool reads_storages)
{
    signature = {stream.id(), c10_npu::options().allow_hf32, c10_npu::options().jit_compile,
                 at::globalContext().deterministicAlgorithms()};

    for (size_t i = 0; i < inputs.size(); i++) {
        if (!inputs[i].isTensor()) {
            signature.push_back(inputs[i].isNone() ? 0 : bits_of(inputs[i].toScalar()));
            continue;
        }
        const at::Tensor &tensor = inputs[i].toTensor();
        if (tensor.is_cpu() && tensor.dim() == 0 && !tensor.is_complex()) {
            signature.push_back(bits_of(tensor.item()));
            continue;
        }
        if (tensor.device() != stream.device() || !is_plain(tensor))
            return false;

        const int64_t offset = byte_offset(tensor);
        const auto size = static_cast<int64_t>(tensor.storage().nbytes());
        const auto extent = static_cast<int64_t>(extent_of(tensor));
        if (extent && offset + extent > size)
            return false;

        char *base = static_cast<char *>(tensor.storage().mutable_data());
        char *begin = reads_storages ? base : base + offset;
        const auto [found, is_new] = span_of.emplace(storage_of(tensor), spans.size());
        Span &span = is_new ? spans.emplace_back(i, offset, begin, begin) : spans[found->second];

        span.begin = std::min(span.begin, begin);
        span.end = std::max(span.end, reads_storages ? base + size : begin + extent);
        if (reads_storages)
            signature.insert(signature.end(), {offset, size});
        signature.insert(signature.end(),
                         {static_cast<int64_t>(span.input), offset - span.input_offset,
                          reinterpret_cast<intptr_t>(begin) % NPU_GRAPH_MOVE_ALIGNMENT,
                          static_cast<int64_t>(tensor.scalar_type()), tensor.is_conj(),
                          tensor.dim()});
        signature.insert(signature.end(), tensor.sizes().begin(), tensor.sizes().end());
        signature.insert(signature.end(), tensor.strides().begin(), tensor.strides().end());
    }
    return true;
}

// All the memory that the call's work uses.
std::vector<npu_graph_buffer> Replayer::Call::with(const MemoryPlan &memory,
                                                   const std::vector<c10::DataPtr> &buffers) const
{
    std::vector<npu_graph_buffer> all;

    for (const Span &span : spans)
        all.push_back({span.begin, static_cast<size_t>(span.end - span.begin)});
    for (size_t i = 0; i < buffers.size(); i++)
        all.push_back({buffers[i].get(), memory.buffers[i]});
    return all;
}

struct Replayer::Plan {
    bool describe(const Values &values, const Call &call, const Identities &inputs,
                  const Storages &blocks);
    Values make_results(const Values &inputs, std::vector<c10::DataPtr> buffers) const;

    std::vector<int64_t> signature;
    MemoryPlan memory;
    std::vector<Result> results;
    std::unique_ptr<c10_npu::NPUGraph> graph;
};

// False if a result is none that a replay could give.
bool Replayer::Plan::describe(const Values &values, const Call &call, const Identities &inputs,
                              const Storages &blocks)
{
    c10::FastMap<const c10::TensorImpl *, size_t> earlier;

    for (const c10::IValue &value : values) {
        if (!value.isTensor()) {
            results.push_back({.constant = value});
            continue;
        }
        const at::Tensor &tensor = value.toTensor();
        if (!tensor.is_privateuseone() || !is_plain(tensor))
            return false;
        const auto [first, is_new] = earlier.emplace(tensor.unsafeGetTensorImpl(), results.size());
        Result result{.type = tensor.dtype(),
                      .sizes = at::DimVector(tensor.sizes()),
                      .strides = at::DimVector(tensor.strides()),
                      .offset = byte_offset(tensor),
                      .is_conj = tensor.is_conj()};

        if (!is_new) {
            result.source = Result::kEarlierResult;
            result.index = first->second;
        } else if (const std::optional<size_t> input = inputs.find(tensor)) {
            result.source = Result::kInput;
            result.index = *input;
        } else if (const auto block = blocks.find(storage_of(tensor)); block != blocks.end()) {
            result.source = Result::kBuffer;
            result.index = memory.blocks[block->second].buffer;
        } else if (!tensor.storage().nbytes()) {
            result.source = Result::kEmpty;
        } else if (const auto span = call.span_of.find(storage_of(tensor));
                   span != call.span_of.end()) {
            result.source = Result::kViewOfInput;
            result.index = call.spans[span->second].input;
            result.offset -= call.spans[span->second].input_offset;
        } else {
            return false;
        }
        results.push_back(std::move(result));
    }
    return true;
}

Values Replayer::Plan::make_results(const Values &inputs, std::vector<c10::DataPtr> buffers) const
{
    const auto make_storage = [](size_t size, c10::DataPtr data) {
        return c10::Storage(c10::Storage::use_byte_size_t(), size, std::move(data),
                            c10_npu::NPUCachingAllocator::get(), /*resizable=*/true);
    };
    const c10::Device device = buffers.back().device();
    std::vector<c10::Storage> storages;
    Values values;

    for (size_t i = 0; i + 1 < buffers.size(); i++)
        storages.push_back(make_storage(memory.buffers[i], std::move(buffers[i])));
    for (const Result &result : results) {
        c10::Storage storage;
        int64_t offset = result.offset;

        switch (result.source) {
        case Result::kConstant:
            values.push_back(result.constant);
            continue;
        case Result::kEarlierResult:
            values.push_back(values[result.index]);
            continue;
        case Result::kInput:
            values.push_back(inputs[result.index]);
            continue;
        case Result::kViewOfInput:
            storage = inputs[result.index].toTensor().storage();
            offset += byte_offset(inputs[result.index].toTensor());
            break;
        case Result::kBuffer:
            storage = storages[result.index];
            break;
        case Result::kEmpty:
            storage = make_storage(0, c10_npu::NPUCachingAllocator::allocate(device.index(), 0));
        }
        at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
            std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), result.type);

        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(result.sizes, result.strides,
                                                            offset / tensor.element_size());
        if (result.is_conj)
            tensor._set_conj(true);
        values.emplace_back(std::move(tensor));
    }
    return values;
}

Replayer::Counts Replayer::counts;

Replayer::Replayer(c10::DeviceIndex device, bool reads_storages)
    : device_(device), reads_storages_(reads_storages)
{
}

Replayer::~Replayer() = default;

Values Replayer::run(const Function &function, Values inputs)
{
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const c10_npu::NPUStream stream = c10_npu::getCurrentNPUStream(device_);
    Call call;

    if (!lock || failures_ == kMaxFailures || stream.is_capturing() ||
        !at_npu::native::products_in_nd() || !call.describe(inputs, stream, reads_storages_))
        return function(std::move(inputs));

    const auto plan = std::ranges::find(plans_, call.signature, &Plan::signature);
    if (plan == plans_.end())
        return watch(call, function, std::move(inputs));
    plans_.splice(plans_.begin(), plans_, plan);

    std::vector<c10::DataPtr> buffers;
    try {
        for (const size_t size : plan->memory.buffers)
            buffers.push_back(c10_npu::NPUCachingAllocator::allocate(device_, size));
    } catch (const c10::OutOfMemoryError &) {
        // Operator by operator, the inputs' memory comes free on the way.
        buffers.clear();
        return function(std::move(inputs));
    }
    if (!plan->graph) {
        std::optional<Values> results = capture(*plan, call, function, inputs, std::move(buffers));

        if (results)
            return std::move(*results);
        plans_.erase(plan);
        return function(std::move(inputs));
    }

    std::vector<void *> bases;
    for (const npu_graph_buffer &buffer : call.with(plan->memory, buffers))
        bases.push_back(buffer.base);
    plan->graph->replay_moved(bases);
    counts.replays++;
    return plan->make_results(inputs, std::move(buffers));
}

Values Replayer::watch(const Call &call, const Function &function, Values inputs)
{
    const auto tenancy = std::make_shared<Tenancy>();
    const Identities identities(inputs);
    const auto fallbacks = at_npu::native::fallback_counts();
    auto [results, blocks] = run_in(*tenancy, function, std::move(inputs));
    Plan plan{call.signature, tenancy->take_record(), {}, {}};

    plan.memory.arrange();
    // An operator that has kept a tensor for its later calls will not do so again.
    const bool only_results_live = plan.memory.buffers.size() == blocks.size() + 1;
    if (!only_results_live || fallbacks != at_npu::native::fallback_counts() ||
        !plan.describe(results, call, identities, blocks)) {
        failures_++;
        return std::move(results);
    }
    plans_.push_front(std::move(plan));
    if (plans_.size() > kMaxPlans)
        plans_.pop_back();
    counts.plans++;
    return std::move(results);
}

// Nothing runs during a capture, so one that fails can be dropped. Unless the cause was that an
// operator has to wait for the device, it arises again in the plain run.
std::optional<Values> Replayer::capture(Plan &plan, const Call &call, const Function &function,
                                        const Values &inputs, std::vector<c10::DataPtr> buffers)
{
    const std::vector<npu_graph_buffer> movable = call.with(plan.memory, buffers);
    const auto tenancy = std::make_shared<Tenancy>(plan.memory, std::move(buffers));
    const c10::StreamId stream = c10_npu::getCurrentNPUStream(device_).id();
    const CaptureStream side(device_);
    auto graph = std::make_unique<c10_npu::NPUGraph>();
    Values results;

    if (!side.stream)
        return std::nullopt;
    try {
        const c10_npu::NPUStreamGuard guard(*side.stream);

        graph->capture_begin(
            scratch_.try_emplace(stream, c10_npu::graph_pool_handle()).first->second);
        results = run_in(*tenancy, function, inputs).first;
        graph->capture_end();
        graph->set_movable(movable);
        TORCH_CHECK(tenancy->followed_plan(), "The operators have allocated otherwise than before");
    } catch (const std::exception &) {
        failures_++;
        return std::nullopt;
    }
    plan.graph = std::move(graph);
    plan.graph->replay();
    counts.captures++;
    counts.replays++;
    return results;
}

} // namespace torch_npu::compile

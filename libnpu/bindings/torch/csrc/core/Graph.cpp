// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/core/npu/NPUGraph.h>

#include <ATen/core/CachingHostAllocator.h>
#include <npu/npu.h>

#include <fstream>
#include <map>

#include "core/Internal.h"
#include "core/Pools.h"

namespace c10_npu
{
namespace
{

struct Registry {
    std::mutex mutex;
    std::map<uint64_t, NPUGraph *> captures;
};

Registry &registry = *new Registry;

// Not from the capture's pool, where the graph's earlier temporaries would overwrite it.
std::shared_ptr<uint64_t> allocate_random_state(c10::DeviceIndex device)
{
    npu_pool *pool = result_of<npu_pool *>(npu_pool_get_default, device);
    void *words =
        result_of<void *>(npu_pool_alloc, pool, getDefaultNPUStream(device), 2 * sizeof(uint64_t));

    return {static_cast<uint64_t *>(words), npu_pool_free};
}

} // namespace

c10::MempoolId_t graph_pool_handle()
{
    static std::atomic<c10::CaptureId_t> last = 0;
    return {0, ++last};
}

NPUGraph::~NPUGraph()
{
    NPUGraph::reset();
}

void NPUGraph::capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode)
{
    TORCH_CHECK(!graph_ && !capture_id_, "This graph already owns a capture. To capture another, "
                                         "create a new graph or call reset()");
    const NPUStream stream = getCurrentNPUStream();

    pool_id_ = pool == c10::MempoolId_t{0, 0} ? graph_pool_handle() : pool;
    pool_ = find_or_create_pool(pool_id_, stream.device_index());
    NPU_CHECK(npu_graph_begin_capture(stream, pool_.get()));
    stream_ = stream;
    capture_id_ = capture_id_of(stream);

    const std::lock_guard lock(registry.mutex);
    registry.captures[capture_id_] = this;
}

void NPUGraph::leave_capture()
{
    const std::lock_guard lock(registry.mutex);
    registry.captures.erase(std::exchange(capture_id_, 0));
}

void NPUGraph::capture_end()
{
    TORCH_CHECK(capture_id_, "capture_end() was called without capture_begin()");
    TORCH_CHECK(*stream_ == getCurrentNPUStream(stream_->device_index()),
                "Capture must end on the same stream it began on");
    leave_capture();
    try {
        NPU_CHECK(npu_graph_end_capture(*stream_, &graph_));
    } catch (const c10::Error &) {
        reset();
        throw;
    }
}

void NPUGraph::check_captured(const char *action) const
{
    TORCH_CHECK(graph_, "Called ", action, " on a graph without a preceding successful capture");
}

void NPUGraph::instantiate()
{
    check_captured("instantiate()");
}

// Gives the stream, on which it has queued the replay's random state.
npu_stream *NPUGraph::begin_replay()
{
    check_captured("replay()");
    npu_stream *stream = current_stream(stream_->device_index());

    TORCH_CHECK(random_sources_.empty() || !capture_id_of(stream),
                "A graph that draws random numbers cannot be replayed inside another capture");
    for (const RandomSource &source : random_sources_) {
        uint64_t *words = source.on_device.get();
        const uint64_t offset = source.state->offset.fetch_add(source.increment);

        NPU_CHECK(npu_stream_write_value(stream, words, sizeof(*words), source.state->seed));
        NPU_CHECK(npu_stream_write_value(stream, words + 1, sizeof(*words), offset));
        NPU_CHECK(npu_pool_record_stream(words, stream));
    }
    for (const std::shared_ptr<c10::DataPtr> &block : pinned_) {
        at::getHostAllocator(kNPU)->record_event(block->get(), block->get_context(),
                                                 getCurrentNPUStream(stream_->device_index()));
        keep_pinned(stream, block);
    }
    return stream;
}

void NPUGraph::replay()
{
    NPU_CHECK(npu_graph_launch(graph_, begin_replay()));
}

void NPUGraph::set_movable(c10::ArrayRef<npu_graph_buffer> buffers)
{
    check_captured("set_movable()");
    NPU_CHECK(npu_graph_set_movable(graph_, buffers.data(), buffers.size()));
}

void NPUGraph::replay_moved(c10::ArrayRef<void *> bases)
{
    NPU_CHECK(npu_graph_launch_moved(graph_, begin_replay(), bases.data(), bases.size()));
}

void NPUGraph::reset()
{
    // An abandoned capture would leave its stream unusable.
    if (capture_id_) {
        leave_capture();
        npu_graph_end_capture(*stream_, &graph_);
    }
    if (graph_)
        npu_graph_destroy(std::exchange(graph_, nullptr));
    pinned_.clear();
    random_sources_.clear();
    pool_.reset();
}

c10::MempoolId_t NPUGraph::pool() const
{
    check_captured("pool()");
    return pool_id_;
}

void NPUGraph::debug_dump(const std::string &path)
{
    check_captured("debug_dump()");
    const size_t count = result_of<size_t>(npu_graph_get_node_count, graph_);

    std::ofstream file(path);
    file << "digraph npu {\n";
    for (size_t node = 0; node < count; node++) {
        const char *name = result_of<const char *>(npu_graph_get_node_name, graph_, node);

        file << "  " << node << " [label=" << std::quoted(name) << "];\n";
        if (node > 0)
            file << "  " << node - 1 << " -> " << node << ";\n";
    }
    file << "}\n" << std::flush;
    TORCH_CHECK(file, "Cannot write ", path, ": ", std::strerror(errno));
}

NPUGraph *NPUGraph::capturing(npu_stream *stream)
{
    const uint64_t id = capture_id_of(stream);

    if (!id)
        return nullptr;

    const std::lock_guard lock(registry.mutex);
    const auto found = registry.captures.find(id);
    TORCH_CHECK(found != registry.captures.end(), "The capture was not begun by an NPUGraph");
    return found->second;
}

void NPUGraph::keep_pinned(npu_stream *stream, std::shared_ptr<c10::DataPtr> block)
{
    const uint64_t id = capture_id_of(stream);
    const std::lock_guard lock(registry.mutex);

    if (const auto found = registry.captures.find(id); found != registry.captures.end())
        found->second->pinned_.push_back(std::move(block));
}

npu_generator NPUGraph::reserve_random(const at_npu::NPUGeneratorImpl &source, uint64_t increment)
{
    // The backward pass joins a capture from its own thread.
    const std::lock_guard lock(registry.mutex);
    auto found = std::ranges::find(random_sources_, source.state(), &RandomSource::state);

    if (found == random_sources_.end()) {
        found = random_sources_.insert(
            found, {source.state(), allocate_random_state(stream_->device_index())});
    }
    return {0, std::exchange(found->increment, found->increment + increment),
            found->on_device.get()};
}

} // namespace c10_npu

namespace at
{
REGISTER_GRAPH_IMPL(NPU, c10_npu::NPUGraph)
} // namespace at

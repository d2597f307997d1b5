// SPDX-License-Identifier: MIT
// Work that is captured once, and replayed by one submission.
#pragma once

#include <ATen/core/GraphImplInterface.h>
#include <npu/graph.h>
#include <npu/ops/random.h>
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

namespace c10_npu
{

// A new name for a pool. Graphs that are captured with the same one share their memory.
TORCH_NPU_API c10::MempoolId_t graph_pool_handle();

class TORCH_NPU_API NPUGraph : public at::GraphImplInterface
{
public:
    explicit NPUGraph(const at::GraphImplArgs & = {}) {}
    NPUGraph(const NPUGraph &) = delete;
    ~NPUGraph() override;

    // On the current stream. Capture concerns only the streams in it, so all modes are alike.
    void capture_begin(c10::MempoolId_t pool = {0, 0},
                       at::GraphCaptureMode mode = at::GraphCaptureMode::Default) override;
    void capture_end() override;
    void replay() override;
    void reset() override;
    c10::MempoolId_t pool() const override;

    // Replays at other addresses; see npu/graph.h.
    void set_movable(c10::ArrayRef<npu_graph_buffer> buffers);
    void replay_moved(c10::ArrayRef<void *> bases);

    // A captured graph is ready to run and can be listed, so these two have nothing to prepare.
    void instantiate() override;
    void enable_debug_mode() override {}

    // Writes the launches as a Graphviz file.
    void debug_dump(const std::string &path) override;

    // The graph that the stream is captured into, or null.
    static NPUGraph *capturing(npu_stream *stream);

    // During capture: a generator that gives each replay the next numbers of source.
    npu_generator reserve_random(const at_npu::NPUGeneratorImpl &source, uint64_t increment);

    // Has the graph that is capturing stream, if there is one, keep a block of pinned memory.
    static void keep_pinned(npu_stream *stream, std::shared_ptr<c10::DataPtr> block);

private:
    struct RandomSource {
        std::shared_ptr<at_npu::NPUGeneratorImpl::State> state;
        std::shared_ptr<uint64_t> on_device; // the seed and the offset of the current replay
        uint64_t increment = 0;
    };

    void check_captured(const char *action) const;
    void leave_capture();
    npu_stream *begin_replay();

    npu_graph *graph_ = nullptr;
    std::optional<NPUStream> stream_;
    uint64_t capture_id_ = 0;
    c10::MempoolId_t pool_id_{0, 0};
    std::shared_ptr<npu_pool> pool_;
    std::vector<std::shared_ptr<c10::DataPtr>> pinned_;
    std::vector<RandomSource> random_sources_;
};

} // namespace c10_npu

// SPDX-License-Identifier: MIT
// The pools' history and snapshots, with stacks, in the terms of PyTorch's viewer.
//
// libnpu reports each event under its lock, where taking the GIL could deadlock. So a thread
// gathers its stack before it calls the pools, and the watcher only picks that up.
#include <c10/util/ApproximateClock.h>
#include <npu/device.h>
#include <pthread.h>
#include <pybind11/stl.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <bitset>
#include <deque>

#include "core/Pools.h"
#include "python/Bindings.h"

namespace
{

using namespace c10_npu;
using namespace py::literals;
using Stack = std::shared_ptr<torch::CapturedTraceback>;
using Stacks = std::unordered_map<void *, Stack>;

// By npu_pool_action, and then our own.
constexpr std::array<std::string_view, 8> kActions = {
    "alloc", "free_requested", "free_completed", "segment_alloc", "segment_free",
    "oom",   "snapshot",       "annotate"};
constexpr size_t kAnnotate = 7;

struct Options {
    std::bitset<kActions.size()> actions;
    size_t limit = 0;
    bool block_stacks = false;
    bool alloc_stacks = false;
    bool free_stacks = false;
    bool cpp_stacks = false;
};

struct Entry {
    size_t action;
    npu_pool_event event;
    int64_t time_us;
    Stack stack;
    std::string metadata;
};

struct History {
    std::deque<Entry> entries;
    Stacks blocks;
    Stacks segments;
};

struct ThisThread {
    Stack stack;
    std::string metadata;
    std::optional<npu_pool_event> exhaustion;
    History *copy = nullptr; // to fill at the moment of a snapshot
    bool copies_entries = false;
};

// Tensors are still freed after a thread's destructors have run, so this has none.
ThisThread &this_thread()
{
    static const pthread_key_t key = [] {
        pthread_key_t created = 0;
        pthread_key_create(&created, [](void *data) { delete static_cast<ThisThread *>(data); });
        return created;
    }();

    if (!pthread_getspecific(key))
        pthread_setspecific(key, new ThisThread);
    return *static_cast<ThisThread *>(pthread_getspecific(key));
}

class Recorder final : public PoolCallHooks
{
public:
    void configure(const Options &options, bool clear)
    {
        const std::lock_guard lock(mutex_);

        options_ = options;
        for (History &history : histories_) {
            if (!options.block_stacks) {
                history.blocks.clear();
                history.segments.clear();
            }
            while (history.entries.size() > (clear ? 0 : options.limit))
                history.entries.pop_front();
        }
        attach();
    }

    // With the GIL, which also guards the list.
    void observe(py::function observer)
    {
        const std::lock_guard lock(mutex_);

        observers_.push_back(std::move(observer));
        attach();
    }

    void before(bool is_free) noexcept override
    {
        std::unique_lock lock(mutex_);
        const Options options = options_;

        lock.unlock();
        this_thread().exhaustion.reset();
        if (is_free ? !options.free_stacks : !options.block_stacks)
            return;
        try {
            this_thread().stack = torch::CapturedTraceback::gather(true, true, options.cpp_stacks);
        } catch (const std::exception &error) {
            TORCH_WARN_ONCE("The memory history lacks a stack: ", error.what());
        }
    }

    void after() override
    {
        const auto event = std::exchange(this_thread().exhaustion, std::nullopt);
        uint64_t free = 0;
        uint64_t total = 0;

        this_thread().stack.reset();
        if (!event || !Py_IsInitialized())
            return;

        const py::gil_scoped_acquire gil;
        NPU_CHECK(npu_device_get_memory(event->device, &free, &total));
        for (const py::function &observer : std::vector(observers_))
            observer(event->device, event->size, total, event->free_bytes);
    }

    void record(size_t action, const npu_pool_event &event, const std::string &metadata)
    {
        const std::lock_guard lock(mutex_);
        ThisThread &thread = this_thread();
        History &history = histories_.at(event.device);

        if (action == NPU_POOL_ALLOCATED && thread.stack)
            history.blocks[event.address] = thread.stack;
        else if (action == NPU_POOL_SEGMENT_ADDED && thread.stack)
            history.segments[event.address] = thread.stack;
        else if (action == NPU_POOL_RECYCLED)
            history.blocks.erase(event.address);
        else if (action == NPU_POOL_SEGMENT_REMOVED)
            history.segments.erase(event.address);
        else if (action == NPU_POOL_EXHAUSTED)
            thread.exhaustion = event;

        if (action == NPU_POOL_SNAPSHOT && thread.copy) {
            *thread.copy = {thread.copies_entries ? history.entries : std::deque<Entry>(),
                            history.blocks, history.segments};
        }
        if (!options_.actions[action])
            return;
        history.entries.push_back({action, event, c10::getTime() / 1000,
                                   options_.alloc_stacks ? thread.stack : nullptr, metadata});
        if (history.entries.size() > options_.limit)
            history.entries.pop_front();
    }

    Stack stack_of(void *address)
    {
        const std::lock_guard lock(mutex_);

        for (const History &history : histories_) {
            if (const auto found = history.blocks.find(address); found != history.blocks.end())
                return found->second;
        }
        return nullptr;
    }

private:
    void attach();

    std::mutex mutex_;
    Options options_;
    std::array<History, NPU_MAX_DEVICES> histories_;
    std::vector<py::function> observers_;
};

// Never destroyed: tensors with static lifetime may outlive this file's objects.
Recorder &recorder = *new Recorder;

void watch(const npu_pool_event *event) noexcept
{
    recorder.record(event->action, *event, this_thread().metadata);
}

void Recorder::attach()
{
    const bool is_needed = options_.actions.any() || options_.block_stacks || !observers_.empty();

    npu_pool_watch(is_needed ? watch : nullptr);
    pool_call_hooks = is_needed ? this : nullptr;
}

// Naming C++ frames is slow, so each stack gets an empty list, and fill() names them all at once.
class Frames
{
public:
    py::list of(const Stack &stack) { return stack ? lists_[stack.get()] : py::list(); }

    py::list of(const Stacks &stacks, void *address)
    {
        const auto found = stacks.find(address);
        return of(found == stacks.end() ? nullptr : found->second);
    }

    void fill()
    {
        std::vector<torch::CapturedTraceback *> stacks;
        std::vector<py::dict> frames;

        for (const auto &[stack, list] : lists_)
            stacks.push_back(stack);
        if (stacks.empty())
            return;
        const torch::SymbolizedTracebacks named = torch::symbolize(stacks);
        for (const torch::unwind::Frame &frame : named.all_frames) {
            frames.emplace_back("filename"_a = frame.filename, "line"_a = frame.lineno,
                                "name"_a = frame.funcname);
        }
        for (size_t i = 0; i < stacks.size(); i++) {
            for (const uint64_t frame : named.tracebacks[i])
                lists_[stacks[i]].append(frames[frame]);
        }
    }

private:
    std::unordered_map<torch::CapturedTraceback *, py::list> lists_;
};

uintptr_t number(const void *address)
{
    return reinterpret_cast<uintptr_t>(address);
}

py::dict describe(const npu_block_info &block, const History &history, Frames &frames)
{
    static const char *const states[] = {"inactive", "active_allocated", "active_pending_free"};

    return py::dict("address"_a = number(block.address), "size"_a = block.size,
                    "requested_size"_a = block.requested, "state"_a = states[block.state],
                    "frames"_a = frames.of(history.blocks, block.address));
}

py::dict describe(const Entry &entry, Frames &frames)
{
    const npu_pool_event &event = entry.event;
    py::dict result("action"_a = kActions[entry.action], "size"_a = event.size,
                    "stream"_a = event.stream_id, "pool_id"_a = pool_name(event.pool_id),
                    "time_us"_a = entry.time_us, "user_metadata"_a = entry.metadata,
                    "frames"_a = frames.of(entry.stack));

    if (entry.action == NPU_POOL_EXHAUSTED)
        result["device_free"] = event.free_bytes;
    else
        result["addr"] = number(event.address);
    return result;
}

// The device's segments, and the events that have led to them.
py::tuple snapshot(int device, bool with_entries)
{
    std::vector<npu_block_info> blocks;
    History history;
    Frames frames;
    py::list segments;
    py::list entries;

    this_thread().copy = &history;
    this_thread().copies_entries = with_entries;
    const npu_status status = npu_pool_snapshot(device, torch_npu::collect, &blocks);
    this_thread().copy = nullptr;
    NPU_CHECK(status);

    py::list of_segment;
    for (const npu_block_info &block : blocks) {
        if (block.address == block.segment) {
            of_segment = py::list();
            segments.append(py::dict(
                "device"_a = device, "address"_a = number(block.segment),
                "total_size"_a = block.segment_size, "stream"_a = block.stream_id,
                "segment_type"_a = block.size_class == NPU_SIZE_LARGE ? "large" : "small",
                "segment_pool_id"_a = pool_name(block.pool_id), "is_expandable"_a = false,
                "frames"_a = frames.of(history.segments, block.segment), "blocks"_a = of_segment));
        }
        of_segment.append(describe(block, history, frames));
    }
    for (const Entry &entry : history.entries)
        entries.append(describe(entry, frames));
    frames.fill();
    return py::make_tuple(segments, entries);
}

void record_history(const std::vector<std::string> &actions, size_t limit, bool block_stacks,
                    bool alloc_stacks, bool free_stacks, bool cpp_stacks, bool clear)
{
    Options options{{}, limit, block_stacks, alloc_stacks, free_stacks, cpp_stacks};

    for (size_t action = 0; action < kActions.size(); action++)
        options.actions[action] = std::ranges::count(actions, kActions[action]);
    recorder.configure(options, clear);
}

py::object allocation_stack(uintptr_t address)
{
    const Stack stack = recorder.stack_of(reinterpret_cast<void *>(address));
    Frames frames;
    const py::list result = frames.of(stack);

    frames.fill();
    return stack ? py::object(result) : py::none();
}

void annotate_block(int device, uintptr_t address, size_t size, const std::string &text)
{
    npu_pool_event event = {};

    event.device = device;
    event.address = reinterpret_cast<void *>(address);
    event.size = size;
    recorder.before(false);
    recorder.record(kAnnotate, event, text);
    recorder.after();
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.def("record_history", record_history, py::kw_only(), "actions"_a, "limit"_a,
               "block_stacks"_a, "alloc_stacks"_a, "free_stacks"_a, "cpp_stacks"_a, "clear"_a);
    module.def("memory_snapshot", snapshot);
    module.def("allocation_stack", allocation_stack);
    module.def("annotate_block", annotate_block);
    module.def("memory_metadata", [] { return this_thread().metadata; });
    module.def("set_memory_metadata",
               [](const std::string &text) { this_thread().metadata = text; });
    module.def("observe_out_of_memory",
               [](py::function observer) { recorder.observe(std::move(observer)); });
}

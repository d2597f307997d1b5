// SPDX-License-Identifier: MIT
// A group's connections, streams and work objects. Collectives.cpp turns each call into an
// Operation.
#include <npu/device.h>
#include <npu/stream.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUGuard.h>

#include <numeric>
#include <set>
#include <thread>

#include "aten/Kernel.h"
#include "core/Internal.h"
#include "distributed/Config.h"
#include "distributed/Operation.h"
#include "distributed/StoreRendezvous.h"
#include "distributed/Timing.h"

namespace c10d_npu
{
namespace
{

using c10_npu::NPUStream;
using std::chrono::milliseconds;

constexpr int kEveryone = Step::kEveryone;
// A group's streams: these two, and one for each peer and direction.
constexpr int kCollectiveChannel = -1;
constexpr int kBatchChannel = -2;
constexpr int kShrinkAbort = 1;

// Not PyTorch's pool, whose streams are shared: a receive would block whoever got the same one.
// Tensors and futures may still name a stream after its group has gone, so it is reused, not freed.
class StreamSupply
{
public:
    static StreamSupply &get()
    {
        static auto *const supply = new StreamSupply;
        return *supply;
    }

    NPUStream take(c10::DeviceIndex device, int priority)
    {
        const std::lock_guard lock(mutex_);
        npu_stream *created;

        for (auto each = spare_.begin(); each != spare_.end(); ++each) {
            const NPUStream stream = *each;

            if (stream.device_index() == device && stream.priority() == priority &&
                npu_stream_query(stream) == NPU_OK) {
                spare_.erase(each);
                return stream;
            }
        }
        NPU_CHECK(npu_stream_create(device, priority, &created));
        return c10_npu::getStreamFromExternal(created, device);
    }

    void give(NPUStream stream)
    {
        const std::lock_guard lock(mutex_);
        spare_.push_back(stream);
    }

private:
    std::mutex mutex_;
    std::vector<NPUStream> spare_;
};

class WorkHCCL final : public c10d::Work
{
public:
    WorkHCCL(int rank, const Operation &operation, uint64_t sequence, milliseconds timeout)
        : Work(rank, operation.type, operation.title, operation.used), used_(operation.used),
          results_(operation.results), sequence_(sequence), timeout_(timeout),
          source_(operation.type == c10d::OpType::RECV ? operation.steps[0].peer : -1)
    {
    }

    // Called with the stream current. As with NCCL, the future is complete at once, and makes the
    // streams of those who use it wait.
    void queued(const NPUStream &stream, std::vector<std::shared_ptr<Communicator>> communicators,
                std::shared_ptr<const TimedCall> timed)
    {
        timed_ = std::move(timed);
        communicators_ = std::move(communicators);
        event_.record(stream);
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                           std::vector{stream.device()});
        future_->markCompleted(results_);
        if (const auto end_profile = std::exchange(recordFunctionEndCallback_, nullptr))
            end_profile();
    }

    // Throws if the call has failed.
    bool isCompleted() override { return c10_npu::is_ready(npu_event_query(event_)); }
    bool isSuccess() const override { return !exception(); }
    std::vector<at::Tensor> result() override { return results_; }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
    uint64_t getSequencenumber() const override { return sequence_; }
    milliseconds getTimeout() const override { return timeout_; }
    void blockCurrentStream() override { synchronize(); }

    int sourceRank() const override { return source_ < 0 ? Work::sourceRank() : source_; }

    // In milliseconds.
    float getDuration() const override
    {
        TORCH_CHECK(timed_, "hccl: this call was not timed. Call the group's "
                            "_enable_collectives_timing() first, and do not capture the call");
        check();
        TORCH_CHECK(timed_->end.query(), "hccl: a call has no duration until it has ended");
        return timed_->start.elapsed_time(timed_->end);
    }

    std::exception_ptr exception() const override
    {
        try {
            check();
            c10_npu::is_ready(npu_event_query(event_));
        } catch (const c10::Error &) {
            return std::current_exception();
        }
        return nullptr;
    }

    void synchronize() override
    {
        event_.block(c10_npu::getCurrentNPUStream(event_.device_index()));
        Work::synchronize();
    }

    // The host waits only for a barrier, or when it is given a time-out.
    bool wait(milliseconds timeout) override
    {
        const bool capturing = c10_npu::getCurrentNPUStream(event_.device_index()).is_capturing();
        npu_status status = NPU_OK;

        if (timeout > kNoTimeout)
            status = npu_event_wait(event_, std::chrono::nanoseconds(timeout).count());
        else if (opType_ == c10d::OpType::BARRIER && !capturing)
            status = npu_event_synchronize(event_);
        if (status != NPU_ERROR_INTERRUPTED)
            check();
        TORCH_CHECK_WITH(DistBackendError, status != NPU_ERROR_TIMEOUT,
                         "hccl: timed out: ", c10d::opTypeToString(opType_),
                         " did not finish within ", timeout.count(), " ms");
        NPU_CHECK(status);
        synchronize();
        return true;
    }

    void abort() override
    {
        for (const auto &communicator : communicators_)
            communicator->abort();
    }

private:
    void check() const
    {
        for (const auto &communicator : communicators_)
            communicator->check();
    }

    const std::vector<at::Tensor> used_;
    const std::vector<at::Tensor> results_;
    const uint64_t sequence_;
    const milliseconds timeout_;
    const int source_;
    std::vector<std::shared_ptr<Communicator>> communicators_;
    std::shared_ptr<const TimedCall> timed_;
    c10_npu::NPUEvent event_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// Another thread may hold it for as long as it waits for a peer.
std::unique_lock<std::recursive_timed_mutex> lock_interruptibly(std::recursive_timed_mutex &mutex)
{
    std::unique_lock lock(mutex, std::try_to_lock);

    while (!lock && !lock.try_lock_for(milliseconds(100)))
        NPU_CHECK(npu_check_interrupt());
    return lock;
}

ProcessGroupHCCL::WorkPtr finished_work()
{
    const auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());

    future->markCompleted(std::vector<at::Tensor>());
    return c10d::Work::create_from_future(future);
}

std::vector<int> all_ranks(int size)
{
    std::vector<int> ranks(size);

    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

npu_ccl_config make_config(const std::string &name, milliseconds timeout)
{
    npu_ccl_config config = NPU_CCL_CONFIG_INIT;

    config.name = name.c_str();
    config.timeout_ms = std::max<int64_t>(timeout.count(), 0);
    return config;
}

int channel_of(const Operation &operation)
{
    if (operation.type == c10d::OpType::SEND || operation.type == c10d::OpType::RECV)
        return 2 * operation.steps[0].peer + (operation.type == c10d::OpType::SEND);
    return operation.steps[0].peer == kEveryone ? kCollectiveChannel : kBatchChannel;
}

c10::intrusive_ptr<ProcessGroupHCCL::Options>
derive_options(const ProcessGroupHCCL::Options &parent,
               const c10::intrusive_ptr<c10d::Backend::Options> &given)
{
    auto options = c10::make_intrusive<ProcessGroupHCCL::Options>(parent);

    if (const auto *own = dynamic_cast<const ProcessGroupHCCL::Options *>(given.get())) {
        options->is_high_priority_stream = own->is_high_priority_stream;
        options->hccl_config = own->hccl_config;
    }
    // Two groups do not share a name.
    const auto name = options->hccl_config.find("group_name");

    if (name != options->hccl_config.end() && std::ranges::count(parent.hccl_config, *name))
        options->hccl_config.erase(name);
    if (given) {
        options->timeout = given->timeout;
        options->group_name = given->group_name;
    }
    return options;
}

} // namespace

ProcessGroupHCCL::ProcessGroupHCCL(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                                   c10::intrusive_ptr<Options> options)
    : Backend(rank, size), store_(std::move(store)),
      options_(options ? c10::make_intrusive<Options>(*options) : Options::create())
{
    TORCH_CHECK_VALUE(store_, "hccl: the store is missing");
    TORCH_CHECK_VALUE(size >= 1 && size <= NPU_CCL_MAX_RANKS, "hccl: a group has 1 to ",
                      NPU_CCL_MAX_RANKS, " ranks, not ", size);
    TORCH_CHECK_VALUE(rank >= 0 && rank < size, "hccl: rank ", rank, " is not among ", size);
    check_config(options_->hccl_config);
    init();
}

ProcessGroupHCCL::~ProcessGroupHCCL()
{
    for (const auto &[channel, stream] : streams_)
        StreamSupply::get().give(stream);
}

std::string ProcessGroupHCCL::name() const
{
    if (const auto given = configured<std::string>(options_->hccl_config, "group_name"))
        return "hccl group " + *given;
    return options_->group_name.empty() ? "hccl"
                                        : "hccl group " + options_->group_name.substr(0, 8);
}

std::vector<ProcessGroupHCCL::CommunicatorPtr> ProcessGroupHCCL::communicators()
{
    const std::lock_guard lock(communicators_mutex_);
    std::vector<CommunicatorPtr> all;

    for (const auto &[peer, communicator] : communicators_)
        all.push_back(communicator);
    return all;
}

const ProcessGroupHCCL::CommunicatorPtr &ProcessGroupHCCL::communicatorFor(int peer) const
{
    const auto pair = communicators_.find(peer);
    return pair != communicators_.end() ? pair->second : communicators_.at(kEveryone);
}

void ProcessGroupHCCL::useDevice(c10::Device device)
{
    TORCH_CHECK_WITH(DistBackendError, !closed_, name(), " has been aborted or destroyed");
    if (device_ < 0)
        device_ = bound_device_id_.value_or(device).index();
    TORCH_CHECK_VALUE(device == c10::Device(c10_npu::kNPU, device_), name(),
                      " works on npu:", static_cast<int>(device_),
                      " in this process, but got a tensor on ", device,
                      ". Call torch.npu.set_device() before the group's first collective");
}

// As in HCCL, 0 stands for no limit.
void ProcessGroupHCCL::limitWaits(const Communicator &communicator) const
{
    const auto seconds = configured<int64_t>(options_->hccl_config, "hccl_exec_timeout");

    if (seconds) {
        const int64_t limit = *seconds && *seconds < INT32_MAX ? *seconds : INT32_MAX;
        check_ccl(npu_ccl_comm_set_timeout(communicator.handle(), limit * 1000));
    }
}

// Connecting waits for every member, so a message that comes before the first collective connects
// just its two ranks. Both see the same communicators, and so choose alike.
void ProcessGroupHCCL::connect(const Operation &operation)
{
    struct Joining {
        std::vector<int> ranks;
        std::optional<StoreRendezvous> rendezvous;
        std::string name;
        npu_ccl_root_info info;
        npu_ccl_comm *handle = nullptr;
    };
    std::map<int, Joining> missing;

    if (communicators_.contains(kEveryone))
        return;
    for (const Step &step : operation.steps) {
        if (communicators_.contains(step.peer) || missing.contains(step.peer))
            continue;
        Joining &joining = missing[step.peer];
        const std::set<int> pair{rank_, step.peer};

        joining.name = name();
        joining.ranks = all_ranks(size_);
        if (step.peer != kEveryone) {
            joining.ranks.assign(pair.begin(), pair.end());
            joining.name += c10::str(", numbering ranks ", c10::Join(" and ", pair), " from 0");
        }
        joining.rendezvous.emplace(*store_, joining.ranks, rank_, options_->timeout);
    }
    // Answer before waiting for an answer.
    for (auto each = missing.rbegin(); each != missing.rend(); ++each)
        each->second.info = each->second.rendezvous->shareRootInfo();

    npu_ccl_group_start();
    for (auto &[peer, joining] : missing) {
        const npu_ccl_config config = make_config(joining.name, options_->timeout);
        const auto position = std::ranges::find(joining.ranks, rank_) - joining.ranks.begin();

        npu_ccl_comm_create(&joining.info, static_cast<int>(joining.ranks.size()),
                            static_cast<int>(position), device_, &config, &joining.handle);
    }
    const npu_status status = npu_ccl_group_end();
    const std::lock_guard lock(communicators_mutex_);

    for (const auto &[peer, joining] : missing) {
        if (joining.handle)
            communicators_[peer] = std::make_shared<Communicator>(joining.handle);
    }
    check_ccl(status);
    for (const auto &[peer, joining] : missing)
        limitWaits(*communicators_.at(peer));
}

NPUStream ProcessGroupHCCL::streamFor(int channel)
{
    const int priority =
        options_->is_high_priority_stream ? NPU_PRIORITY_HIGH : NPU_PRIORITY_NORMAL;

    if (!streams_.contains(channel))
        streams_.emplace(channel, StreamSupply::get().take(device_, priority));
    return streams_.at(channel);
}

ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::launch(Operation &operation)
{
    std::vector<CommunicatorPtr> involved;

    if (operation.steps.empty())
        return finished_work();
    useDevice(*operation.device);
    connect(operation);
    for (const Step &step : operation.steps) {
        if (std::ranges::find(involved, communicatorFor(step.peer)) == involved.end()) {
            involved.push_back(communicatorFor(step.peer));
            involved.back()->check();
        }
    }

    const auto work =
        c10::make_intrusive<WorkHCCL>(rank_, operation, ++sequence_, options_->timeout);
    const NPUStream current = c10_npu::getCurrentNPUStream(device_);
    const NPUStream stream = operation.asynchronous ? streamFor(channel_of(operation)) : current;
    const c10_npu::NPUStreamGuard guard(stream);
    const at_npu::native::OpScope scope(operation.title, stream.device());

    if (operation.asynchronous) {
        c10_npu::NPUEvent ready;

        ready.record(current);
        ready.block(stream);
        // The work object holds the tensors, but it may be dropped before the call has run.
        for (const at::Tensor &tensor : operation.used)
            c10_npu::NPUCachingAllocator::recordStream(tensor.storage().data_ptr(), stream);
    }
    std::shared_ptr<TimedCall> timed;

    if (timed_ && !stream.is_capturing()) {
        timed = std::make_shared<TimedCall>(TimedCall{operation.type, sequence_});
        timed->start.record(stream);
    }
    npu_ccl_group_start();
    for (const Step &step : operation.steps) {
        const int peer = communicators_.contains(step.peer) ? step.peer > rank_ : step.peer;

        // The group's end returns a step's error.
        if (step.call(stream, communicatorFor(step.peer)->handle(), peer) != NPU_OK)
            break;
    }
    try {
        check_ccl(npu_ccl_group_end());
    } catch (...) {
        for (const auto &communicator : involved)
            communicator->acknowledge();
        throw;
    }
    for (const auto &communicator : involved)
        communicator->track(stream);
    for (const auto &[to, from] : operation.copies) {
        const at::AutoDispatchBelowADInplaceOrView below_autograd;
        to.copy_(from);
    }
    if (timed)
        timed->end.record(stream);
    if (const auto hook = timed ? completionHook() : nullptr)
        report_completion(timed, hook);
    work->queued(stream, std::move(involved), std::move(timed));
    return work;
}

ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::submit(Operation operation)
{
    const auto lock = lock_interruptibly(mutex_);

    if (!coalesced_ || operation.steps.empty())
        return launch(operation);

    const auto append = [](auto &to, auto &from) {
        std::ranges::move(from, std::back_inserter(to));
    };

    useDevice(*operation.device);
    coalesced_->device = operation.device;
    append(coalesced_->steps, operation.steps);
    append(coalesced_->used, operation.used);
    append(coalesced_->results, operation.results);
    append(coalesced_->copies, operation.copies);
    return nullptr;
}

void ProcessGroupHCCL::startCoalescing()
{
    const auto lock = lock_interruptibly(mutex_);

    coalesced_ = std::make_unique<Operation>(c10d::OpType::COALESCED, "hccl:coalesced", true);
}

ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::endCoalescing()
{
    const auto lock = lock_interruptibly(mutex_);
    const std::unique_ptr<Operation> operation = std::move(coalesced_);

    TORCH_CHECK(operation, "hccl: endCoalescing() without startCoalescing()");
    return launch(*operation);
}

ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::barrier(const c10d::BarrierOptions &options)
{
    const auto lock = lock_interruptibly(mutex_);
    Operation operation(c10d::OpType::BARRIER, "hccl:barrier", options.asyncOp);

    // A barrier has no tensor to say which device the group is to use, and a guess would stick.
    if (!communicators_.contains(kEveryone)) {
        TORCH_CHECK_WITH(DistBackendError, !closed_, name(), " has been aborted or destroyed");
        if (npu_device_is_open(c10_npu::current_device()))
            c10_npu::getCurrentNPUStream().synchronize();
        StoreRendezvous(*store_, all_ranks(size_), rank_, options_->timeout).barrier();
        return finished_work();
    }
    operation.device.emplace(c10_npu::kNPU, device_);
    operation.steps.push_back({[](npu_stream *stream, npu_ccl_comm *comm, int) {
        return npu_ccl_barrier(stream, comm);
    }});
    return submit(std::move(operation));
}

// Each has keys of its own, so one that timed out leaves nothing for the next to find.
void ProcessGroupHCCL::monitoredBarrier(const c10d::BarrierOptions &options, bool)
{
    const milliseconds own =
        options_->timeout == kNoTimeout ? milliseconds::max() : options_->timeout;
    const milliseconds timeout = options.timeout == c10d::kUnsetTimeout ? own : options.timeout;
    c10d::PrefixStore store(c10::str("monitored barrier ", ++monitored_barriers_), store_);

    TORCH_CHECK_WITH(DistBackendError, !closed_, name(), " has been aborted or destroyed");
    StoreRendezvous(store, all_ranks(size_), rank_, timeout).barrier(timeout);
}

ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::recvAnysource(Tensors &tensors, int tag)
{
    const auto deadline = std::chrono::steady_clock::now() + options_->timeout;

    if (size_ == 2)
        return recv(tensors, 1 - rank_, tag);
    for (;; std::this_thread::sleep_for(milliseconds(1))) {
        NPU_CHECK(npu_check_interrupt());
        const auto lock = lock_interruptibly(mutex_);
        std::string found;

        TORCH_CHECK(communicators_.contains(kEveryone),
                    "hccl: to receive from any rank, the group must be connected: run a collective "
                    "first, or give init_process_group() a device_id");
        for (const auto &[pair, communicator] : communicators_) {
            int peer;

            communicator->check();
            if (npu_ccl_probe_tagged(communicator->handle(), tag, &peer) == NPU_OK)
                return recv(tensors, pair == kEveryone ? peer : pair, tag);
            if (pair == kEveryone)
                found = npu_last_error();
        }
        TORCH_CHECK_WITH(DistBackendError,
                         options_->timeout == kNoTimeout ||
                             std::chrono::steady_clock::now() < deadline,
                         name(), ": timed out: ", found);
    }
}

void ProcessGroupHCCL::eagerConnectSingleDevice(at::Device device)
{
    const auto lock = lock_interruptibly(mutex_);
    Operation operation(c10d::OpType::UNKNOWN, nullptr, false);

    operation.steps.emplace_back();
    useDevice(device);
    connect(operation);
}

c10::intrusive_ptr<c10d::Backend>
ProcessGroupHCCL::split(const c10::intrusive_ptr<c10d::Store> &store, const std::vector<int> &ranks,
                        const c10::intrusive_ptr<c10d::Backend::Options> &options)
{
    const auto position = std::ranges::find(ranks, rank_);

    if (position == ranks.end())
        return nullptr;
    auto group = c10::make_intrusive<ProcessGroupHCCL>(
        store, position - ranks.begin(), ranks.size(), derive_options(*options_, options));

    if (bound_device_id_)
        group->eagerConnectSingleDevice(*bound_device_id_);
    return group;
}

// It needs no store, which may have been in a lost rank's process.
c10::intrusive_ptr<c10d::Backend>
ProcessGroupHCCL::shrink(const std::vector<int64_t> &excluded, int flags,
                         const c10::intrusive_ptr<c10d::Backend::Options> &given)
{
    const auto lock = lock_interruptibly(mutex_);
    const std::vector<int> ranks(excluded.begin(), excluded.end());
    const auto options = derive_options(*options_, given);
    const std::string label = name() + ", shrunk";
    const npu_ccl_config config = make_config(label, options->timeout);
    npu_ccl_info info = NPU_CCL_INFO_INIT;
    npu_ccl_comm *handle;

    TORCH_CHECK(communicators_.contains(kEveryone), "hccl: only a connected group can shrink");
    if (flags & kShrinkAbort) {
        for (const auto &communicator : communicators())
            communicator->abort();
    }
    // Whoever shrinks a group knows what has become of it.
    communicatorFor(kEveryone)->acknowledge();
    check_ccl(npu_ccl_comm_shrink(communicatorFor(kEveryone)->handle(), ranks.data(),
                                  static_cast<int>(ranks.size()), &config, &handle));
    auto communicator = std::make_shared<Communicator>(handle);

    check_ccl(npu_ccl_comm_info(handle, &info));
    auto group = c10::make_intrusive<ProcessGroupHCCL>(store_, info.rank, info.rank_count, options);

    group->device_ = device_;
    group->limitWaits(*communicator);
    group->communicators_[kEveryone] = std::move(communicator);
    return group;
}

void ProcessGroupHCCL::setTimeout(milliseconds timeout)
{
    options_->timeout = timeout;
    for (const auto &communicator : communicators())
        check_ccl(npu_ccl_comm_set_timeout(communicator->handle(),
                                           std::max<int64_t>(timeout.count(), 0)));
}

c10d::ErrorType ProcessGroupHCCL::getError()
{
    for (const auto &communicator : communicators()) {
        const npu_status status = communicator->acknowledge();

        if (status == NPU_ERROR_TIMEOUT)
            return c10d::ErrorType::TIMEOUT;
        if (status == NPU_ERROR_REMOTE)
            return c10d::ErrorType::REMOTE_ERROR;
        if (status != NPU_OK)
            return c10d::ErrorType::COMM_ERROR;
    }
    return c10d::ErrorType::SUCCESS;
}

std::vector<int> ProcessGroupHCCL::lostRanks()
{
    std::vector<int> ranks(size_);
    CommunicatorPtr everyone;
    int count = 0;
    {
        const std::lock_guard lock(communicators_mutex_);

        if (communicators_.contains(kEveryone))
            everyone = communicatorFor(kEveryone);
    }
    if (everyone)
        check_ccl(npu_ccl_comm_lost_ranks(everyone->handle(), ranks.data(), &count));
    ranks.resize(count);
    return ranks;
}

std::string ProcessGroupHCCL::getHcclCommName(int rank, bool init_comm)
{
    const auto lock = lock_interruptibly(mutex_);

    TORCH_CHECK_VALUE(rank >= 0, "hccl: there is no rank ", rank);
    if (!communicators_.contains(kEveryone)) {
        if (!init_comm)
            return "";
        eagerConnectSingleDevice(bound_device_id_.value_or(
            c10::Device(c10_npu::kNPU, device_ < 0 ? c10_npu::current_device() : device_)));
    }
    return configured<std::string>(options_->hccl_config, "group_name")
        .value_or("group_name_" + options_->group_name);
}

// The base class's copy is what tells destroy_process_group() to wait for the hook. The shared one
// can be passed round without Python's lock.
void ProcessGroupHCCL::registerOnCompletionHook(CompletionHook &&hook)
{
    const std::lock_guard lock(communicators_mutex_);

    TORCH_CHECK_VALUE(!hook_, name(), " already has a completion hook");
    hook_ = std::make_shared<CompletionHook>(std::move(hook));
    onCompletionHook_ = [shared = hook_](auto info) { (*shared)(std::move(info)); };
    timed_ = true;
}

std::shared_ptr<CompletionHook> ProcessGroupHCCL::completionHook()
{
    const std::lock_guard lock(communicators_mutex_);
    return hook_;
}

void ProcessGroupHCCL::waitForPendingWorks()
{
    for (const auto &communicator : communicators()) {
        if (communicator->drain() != NPU_OK)
            communicator->check();
    }
    if (const auto hook = completionHook())
        await_completions(hook.get());
}

void ProcessGroupHCCL::abort()
{
    closed_ = true;
    for (const auto &communicator : communicators())
        communicator->abort();
}

void ProcessGroupHCCL::shutdown()
{
    const auto lock = lock_interruptibly(mutex_);
    const std::vector<CommunicatorPtr> last = communicators();
    CommunicatorPtr untold;

    closed_ = true;
    for (const auto &communicator : last) {
        const npu_status status = communicator->drain();

        if (!communicator->reported() &&
            (status == NPU_ERROR_REMOTE || status == NPU_ERROR_MISMATCH))
            untold = communicator;
    }
    {
        const std::lock_guard change(communicators_mutex_);
        communicators_.clear();
    }
    // Once the communicator has gone, nothing would stop the program from reading spoilt results.
    if (untold)
        untold->check();
    for (const auto &communicator : last) {
        const npu_status status = communicator.use_count() == 1 ? communicator->destroy() : NPU_OK;

        // A device's own failure is the device's to report.
        if (status != NPU_ERROR_DEVICE_FAULT && status != NPU_ERROR_DEVICE_RESET)
            check_ccl(status);
    }
}

} // namespace c10d_npu

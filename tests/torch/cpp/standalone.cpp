// SPDX-License-Identifier: MIT
// The C++ API from a program with no Python in it. Prints "ok NAME" for each part that holds.
#include <ATen/ATen.h>
#include <npu/npu.h>
#include <torch_npu/torch_npu.h>

#include <iostream>
#include <set>

using namespace at_npu::native;
using namespace c10_npu;

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": ", #condition)

namespace
{

template <typename Function>
bool throws(const std::string &text, Function function)
{
    try {
        function();
    } catch (const c10::Error &error) {
        return error.msg().find(text) != std::string::npos;
    }
    return false;
}

at::Tensor on_npu(const at::Tensor &tensor)
{
    return tensor.to(at::Device("npu"));
}

void devices()
{
    int32_t device = -1;

    EXPECT(device_count() == 2 && !npu_device_is_open(1));
    torch_npu::init_npu("npu:1");
    EXPECT(npu_device_is_open(1) && c10::npu::current_device() == 1);
    EXPECT(on_npu(at::ones(1)).device() == at::Device("npu:1"));
    EXPECT(SetDevice(0) == ACL_SUCCESS && GetDevice(&device) == ACL_SUCCESS && device == 0);
    EXPECT(SetDevice(9) != ACL_SUCCESS && current_device() == 0);
    EXPECT(std::string(c10_npu_get_error_message()).starts_with("invalid device ordinal 9"));
    EXPECT(throws("invalid device ordinal", [] { set_device(2); }));
    EXPECT(throws("Expected an npu device", [] { torch_npu::init_npu("cpu"); }));
    {
        const NPUGuard guard(1);
        EXPECT(current_device() == 1 && guard.original_device().index() == 0);
    }
    EXPECT(current_device() == 0);
}

void streams()
{
    const NPUStream first = getNPUStreamFromPool(0);
    const NPUStream second = getStreamFromPool(/*isHighPriority=*/true, 1);

    EXPECT(getCurrentNPUStream() == getDefaultNPUStream() && first != getDefaultNPUStream());
    EXPECT(second.priority() == NPU_PRIORITY_HIGH && second.device_index() == 1);
    {
        NPUStreamGuard guard(first);
        EXPECT(guard.current_stream() == first && getCurrentNPUStream() == first);
        EXPECT(guard.original_stream() == getDefaultNPUStream(0));
        guard.reset_stream(second);
        EXPECT(guard.current_device().index() == 1 && guard.original_device().index() == 0);
        EXPECT(getCurrentNPUStream() == second && getCurrentNPUStream(0) != first);
    }
    setCurrentNPUStream(second);
    EXPECT(current_device() == 0 && getCurrentNPUStream(1) == second);
    setCurrentNPUStream(getDefaultNPUStream(1));

    NPU_CHECK(npu_stream_delay(first, 20'000'000));
    stream_synchronize(first);
    EXPECT(first.query());
    NPU_CHECK(npu_stream_delay(second, 20'000'000));
    torch::npu::synchronize(1);
    EXPECT(second.query());
}

void events()
{
    const NPUStream producer = getNPUStreamFromPool();
    NPUEvent start(ACL_EVENT_TIME_LINE);
    NPUEvent end(ACL_EVENT_TIME_LINE);

    EXPECT(!start.isCreated() && start.query());
    start.record(producer);
    NPU_CHECK(npu_stream_delay(producer, 30'000'000));
    end.record(producer);
    end.block(getCurrentNPUStream());
    getCurrentNPUStream().synchronize();
    EXPECT(end.query() && start.elapsed_time(end) >= 29 && end.device()->index() == 0);
}

void sync_warnings()
{
    warning_state().set_sync_debug_mode(SyncDebugMode::L_ERROR);
    EXPECT(throws("synchronizing", warn_or_error_on_sync));
    warning_state().set_sync_debug_mode(SyncDebugMode::L_DISABLED);
    EXPECT(!throws("synchronizing", warn_or_error_on_sync));
}

void generators()
{
    at::Generator own = at_npu::detail::createNPUGenerator();
    at::Generator shared = at_npu::detail::getDefaultNPUGenerator();
    auto *impl = own.get<at_npu::NPUGeneratorImpl>();

    own.set_current_seed(11);
    shared.set_current_seed(11);
    EXPECT(at::rand({9}, own, kNPU).equal(at::rand({9}, kNPU)));
    EXPECT(impl->philox_engine_inputs(5) == std::make_pair(uint64_t{11}, shared.get_offset()));
    EXPECT(impl->clone()->philox_offset_per_thread() == shared.get_offset() + 8);
}

void hooks()
{
    const NPUHooksInterface hooks;
    const at::Tensor second = at::ones(4, at::Device("npu:1"));

    static_assert(std::is_base_of_v<at::PrivateUse1HooksArgs, NPUHooksArgs>);
    EXPECT(&at::detail::getPrivateUse1Hooks() == get_npu_hooks());
    EXPECT(hooks.getDeviceFromPtr(second.data_ptr()) == second.device());
    EXPECT(hooks.hasPrimaryContext(1) && hooks.getDefaultGenerator(1).device() == second.device());
    EXPECT(hooks.isPinnedPtr(at::ones(4).pin_memory().data_ptr()));
}

void formats()
{
    const at::Tensor plain = at::randn({2, 17, 3, 3});
    const at::Tensor blocked = npu_format_cast(on_npu(plain), ACL_FORMAT_NC1HWC0);
    const at::Tensor weight = empty_with_format({20, 40}, at::device(kNPU), ACL_FORMAT_FRACTAL_NZ);

    EXPECT(get_npu_format(blocked) == 3 && blocked.cpu().equal(plain));
    EXPECT(get_npu_storage_sizes(blocked) == (std::vector<int64_t>{2, 2, 3, 3, 16}));
    EXPECT(get_npu_storage_sizes(weight) == (std::vector<int64_t>{3, 2, 16, 16}));

    const at::Tensor swapped = empty_with_swapped_memory({8}, at::kInt, at::Device("npu:0"));
    swapped.fill_(5);
    torch::npu::synchronize();
    EXPECT(swapped.device().type() == kNPU && swapped.const_data_ptr<int>()[7] == 5);
}

void dropout_masks()
{
    const at::Tensor self = on_npu(at::ones(1));
    const at::Tensor mask = npu_dropout_gen_mask(self, {3, 100}, 0.5, 1, 0);

    EXPECT(mask.numel() == 48 && mask.scalar_type() == at::kByte);
    EXPECT(mask.equal(npu_dropout_gen_mask(self, {3, 100}, 0.5, 1, 0, true, true)));
    EXPECT(!mask.equal(npu_dropout_gen_mask(self, {3, 100}, 0.5, 2, 0)));
}

// Runs the command, which has its name and inputs, and compares it with the CPU's result.
void check_command(std::set<std::string> &untested, const std::string &name, OpCommand command,
                   const at::Tensor &expected)
{
    const at::Tensor output = at::empty(expected.sizes(), expected.options().device(kNPU));

    command.Name(name).Output(output).Run();
    TORCH_CHECK(output.cpu().to(at::kDouble).allclose(expected.to(at::kDouble), 1e-4, 1e-5), name);
    untested.erase(name);
}

void op_commands()
{
    const std::vector<std::string> names = OpCommand::Names();
    std::set<std::string> untested(names.begin(), names.end());
    const auto check = [&](auto... arguments) { check_command(untested, arguments...); };
    const at::Tensor x = at::rand({4, 4}) + 0.5, y = at::rand({4, 4}) + 0.5, z = x - y;
    const auto with = [](const auto &...inputs) {
        OpCommand command;
        (command.Input(on_npu(inputs)), ...);
        return command;
    };
    using Results = std::map<std::string, at::Tensor>;

    for (const auto &[name, result] :
         Results{{"Log", x.log()}, {"Sqrt", x.sqrt()}, {"Rsqrt", x.rsqrt()}, {"Reciprocal", 1 / x}})
        check(name, with(x), result);
    for (const auto &[name, result] : Results{{"Abs", z.abs()},
                                              {"Cos", z.cos()},
                                              {"Sin", z.sin()},
                                              {"Erf", z.erf()},
                                              {"Exp", z.exp()},
                                              {"Gelu", at::gelu(z)},
                                              {"Identity", z},
                                              {"Neg", -z},
                                              {"Relu", z.relu()},
                                              {"Sigmoid", z.sigmoid()},
                                              {"Square", z * z},
                                              {"Swish", at::silu(z)},
                                              {"Tanh", z.tanh()},
                                              {"Cast", z.to(at::kHalf)},
                                              {"SoftmaxV2", z.softmax(1)},
                                              {"LogSoftmaxV2", z.log_softmax(1)}})
        check(name, with(z), result);
    for (const auto &[name, result] : Results{{"Add", x + y},
                                              {"Sub", z},
                                              {"Mul", x * y},
                                              {"Div", x / y},
                                              {"RealDiv", x / y},
                                              {"Pow", x.pow(y)},
                                              {"Equal", x == y},
                                              {"Greater", x > y},
                                              {"Less", x < y},
                                              {"Maximum", x.maximum(y)},
                                              {"Minimum", x.minimum(y)}})
        check(name, with(x, y), result);
    for (const auto &[name, result] : Results{{"ReduceSum", x.sum(1, true)},
                                              {"ReduceMean", x.mean(1, true)},
                                              {"ReduceMax", x.amax(1, true)},
                                              {"ReduceMin", x.amin(1, true)}})
        check(name, with(x).Input({1}).Attr("keep_dims", true), result);

    check("Add", with(x).Input(at::Scalar(2), at::kFloat), x + 2);
    check("Adds", with(x).Attr("value", 1.5F), x + 1.5);
    check("Muls", with(x).Attr("value", 3), x * 3);
    check("LeakyRelu", with(z).Attr("negative_slope", 0.25), at::leaky_relu(z, 0.25));
    check("Select", with(z > 0, x, y), x.maximum(y));
    check("Transpose", with(x).Input({1, 0}), x.t());
    check("MatMul", with(x, y, z[0]).Attr("transpose_x2", true), x.mm(y.t()) + z[0]);
    check("BatchMatMul", with(x.view({2, 2, 4}), y.view({2, 2, 4})).Attr("adj_x1", true),
          x.view({2, 2, 4}).mT().bmm(y.view({2, 2, 4})));
    check("ConcatD", with(x, y, z).Attr("concat_dim", 1), at::cat({x, y, z}, 1));
    check("Conv2D",
          with(x.view({1, 1, 4, 4}), y.view({4, 1, 2, 2}))
              .Attr("strides", std::vector<int64_t>{1, 1, 2, 1}),
          at::conv2d(x.view({1, 1, 4, 4}), y.view({4, 1, 2, 2}), {}, {2, 1}));
    EXPECT(untested.empty());

    const at::Tensor out = on_npu(x);
    EXPECT(throws("knows no operator 'add'", [&] { with(x, y).Name("add").Output(out).Run(); }));
    EXPECT(throws("cannot take 1 inputs", [&] { with(x).Name("Add").Output(out).Run(); }));
    EXPECT(throws("no attribute 'axis'",
                  [&] { with(x).Name("Abs").Attr("axis", 1).Output(out).Run(); }));
    EXPECT(throws("has shape", [&] { with(x).Name("Abs").Output(out[0]).Run(); }));
    EXPECT(throws("cannot be a String", [&] {
        with(x, y).Name("MatMul").Attr("transpose_x1", "yes").Output(out).Run();
    }));
}

void finalize()
{
    const auto reserved = [] {
        return NPUCachingAllocator::get()->getDeviceStats(0).reserved_bytes[0].current;
    };

    EXPECT(reserved() > 0);
    torch_npu::finalize_npu();
    EXPECT(reserved() == 0);
}

// Freed after main() has returned.
at::Tensor survivor;

} // namespace

int main()
{
#define RUN(part) (part(), std::cout << "ok " #part << std::endl)
    RUN(devices);
    RUN(streams);
    RUN(events);
    RUN(sync_warnings);
    RUN(generators);
    RUN(hooks);
    RUN(formats);
    RUN(dropout_masks);
    RUN(op_commands);
    RUN(finalize);
    survivor = on_npu(at::ones(4)) + 1;
}

// SPDX-License-Identifier: MIT
// Registers ATen operators:
//
//     NPU_OPERATORS(m)
//     {
//         m.add("trace", trace);
//     }
//
// The function has the operator's C++ signature, with int64_t for SymInt. It is entered with its
// tensors' device current and its launches labelled, and may throw Unsupported.
#pragma once

#include <torch/library.h>

#include "aten/Kernel.h"
#include "ops/support.h"

namespace torch_npu::ops
{

// Finds the first npu device among an operator's arguments.
struct DeviceFinder {
    c10::Device found = at::kCPU;

    bool operator()(const Tensor &tensor)
    {
        if (!tensor.defined() || !tensor.is_privateuseone())
            return false;
        found = tensor.device();
        return true;
    }
    bool operator()(const OptionalTensor &tensor) { return tensor && (*this)(*tensor); }
    bool operator()(const at::ITensorListRef &tensors);
    bool operator()(TensorList tensors);
    bool operator()(const std::optional<at::Device> &device);
    template <typename T>
    bool operator()(const T &)
    {
        return false;
    }
};

c10::OperatorHandle find_operator(const char *name);
const c10::BoxedKernel &fallback_kernel();

// A template of the signature alone, so that the many operators that share one share its code.
template <typename Result, typename... Args>
class Entry
{
public:
    Entry(const char *name, Result (*function)(Args...)) : name_(name), function_(function) {}

    Result operator()(Args... args)
    {
        DeviceFinder device;
        (void)(device(std::as_const(args)) || ...);
        at_npu::native::OpScope scope(name_, device.found);
        try {
            return function_(args...);
        } catch (const Unsupported &) {
            return c10::impl::BoxedKernelWrapper<Result(Args...)>::call(
                fallback_kernel(), find_operator(name_), {}, std::forward<Args>(args)...);
        }
    }

private:
    const char *name_;
    Result (*function_)(Args...);
};

class Registry
{
public:
    explicit Registry(torch::Library &library) : library_(library) {}

    template <typename Result, typename... Args>
    void add(const char *name, Result (*function)(Args...))
    {
        add(name, torch::CppFunction(Entry<Result, Args...>(qualify(name), function)));
    }

    // The same, and an out= overload of this name, which calls it and copies its results.
    template <typename Result, typename... Args>
    void add(const char *name, Result (*function)(Args...), const char *out_overload)
    {
        add(name, function);
        add_out(
            c10::str(std::string_view(name, std::strcspn(name, ".")), ".", out_overload).c_str(),
            name);
    }

    // Such an overload alone, for a functional operator that has another name or is not ours.
    void add_out(const char *name, const char *functional);

private:
    static const char *qualify(const char *name); // "aten::" + name, never freed
    void add(const char *name, torch::CppFunction &&function);

    torch::Library &library_;
};

} // namespace torch_npu::ops

#define NPU_OPERATORS(m) NPU_OPERATORS_NAMED(m, C10_CONCATENATE(register_operators_, __COUNTER__))
#define NPU_OPERATORS_NAMED(m, function)                                                           \
    static void function(::torch_npu::ops::Registry &);                                            \
    TORCH_LIBRARY_IMPL(aten, PrivateUse1, library)                                                 \
    {                                                                                              \
        ::torch_npu::ops::Registry registry(library);                                              \
        function(registry);                                                                        \
    }                                                                                              \
    static void function(::torch_npu::ops::Registry &m)

// Gives one of ATen's dispatch stubs its kernel.
#define NPU_STUB(stub, ...)                                                                        \
    [[maybe_unused]] static const bool stub##_registered =                                         \
        (at::native::stub.set_privateuse1_dispatch_ptr(__VA_ARGS__), true)

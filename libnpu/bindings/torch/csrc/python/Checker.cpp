// SPDX-License-Identifier: MIT
// Teaches libnpu's checker Python's stacks and PyTorch's words, and hands its findings to Python.
#include <npu/checker.h>
#include <torch/csrc/autograd/function.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include "python/Bindings.h"
#include "python/Frames.h"
#include "python/Threads.h"

namespace
{

using torch_npu::PythonFrame;

constexpr size_t kDepth = 64;

void mix(uint64_t &hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
}

// Autograd's threads run no Python. Node::name() may take the GIL, so a node goes by its type.
const std::type_info *autograd_node()
{
    const auto node = torch::autograd::get_current_node();
    const torch::autograd::Node *plain = node.get();

    return plain ? &typeid(*plain) : nullptr;
}

uint64_t identify_stack() noexcept
{
    PythonFrame frames[kDepth];
    uint64_t hash = 0;

    torch_npu::note_this_thread();
    // A code object's address is used again once it is freed.
    for (const PythonFrame &frame : torch_npu::read_python_frames(frames)) {
        mix(hash,
            reinterpret_cast<uintptr_t>(frame.code->co_filename) + frame.code->co_firstlineno);
        mix(hash, reinterpret_cast<uintptr_t>(frame.code->co_qualname) + frame.offset);
    }
    if (const std::type_info *node = autograd_node())
        mix(hash, reinterpret_cast<uintptr_t>(node));
    return hash;
}

void describe_stack(npu_frame_fn add, void *user) noexcept
{
    PythonFrame frames[kDepth];

    for (const auto &[code, offset] : torch_npu::read_python_frames(frames)) {
        const std::string file = torch_npu::to_utf8(code->co_filename);

        // The migration's wrappers only pass a CUDA program's calls on.
        if (file.find("/torch_npu/_migration/") == std::string::npos)
            add(torch_npu::to_utf8(code->co_qualname).c_str(), file.c_str(),
                PyCode_Addr2Line(code, offset), user);
    }
    if (const std::type_info *node = autograd_node())
        add(c10::demangle(node->name()).c_str(), nullptr, 0, user);
}

py::list findings()
{
    py::list all;

    for (size_t i = 0; i < npu_checker_count(); i++) {
        npu_finding finding = NPU_FINDING_INIT;

        NPU_CHECK(npu_checker_get_finding(i, &finding));
        all.append(py::make_tuple(py::bytes(finding.text), py::bytes(finding.json)));
    }
    return all;
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    npu_checker_language language = NPU_CHECKER_LANGUAGE_INIT;

    language.identify_stack = identify_stack;
    language.describe_stack = describe_stack;
    language.count_threads = torch_npu::count_threads;
    language.wait_stream = "Stream.wait_stream() or Stream.wait_event()";
    language.wait_collective = "Work.wait() or Stream.wait_stream()";
    language.record_stream = "Tensor.record_stream()";
    language.synchronize = "Stream.synchronize() or Event.synchronize()";
    language.fill = "torch.zeros() in place of torch.empty()";
    NPU_CHECK(npu_checker_set_language(&language));

    module.def("checker_is_on", npu_checker_is_on);
    module.def("checker_findings", findings);
    module.def("checker_clear", npu_checker_clear);
}

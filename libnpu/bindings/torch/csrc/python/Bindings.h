// SPDX-License-Identifier: MIT
// Lets each file of this folder add its own functions to torch_npu._C.
#pragma once

#include <npu/base.h>
#include <pybind11/pybind11.h>

#include <vector>

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;

namespace torch_npu
{

struct Bindings {
    explicit Bindings(void (*define)(py::module_ &));
};

py::bytes to_bytes(const npu_ipc_handle &handle);
npu_ipc_handle to_ipc_handle(const py::bytes &bytes);

// A visitor for libnpu's lists. Python objects are made afterwards: nothing may throw through C.
template <typename Item>
void collect(const Item *item, void *items)
{
    static_cast<std::vector<Item> *>(items)->push_back(*item);
}

} // namespace torch_npu

#define TORCH_NPU_BINDINGS(module)                                                                 \
    static void define_bindings(py::module_ &);                                                    \
    static const ::torch_npu::Bindings bindings(define_bindings);                                  \
    static void define_bindings(py::module_ &module)

// SPDX-License-Identifier: MIT
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "python/Bindings.h"

TORCH_NPU_BINDINGS(module)
{
    using Group = c10d_npu::ProcessGroupHCCL;
    using Options = Group::Options;
    using Store = c10::intrusive_ptr<c10d::Store>;
    using WithoutGil = py::call_guard<py::gil_scoped_release>;

    // It registers the base classes.
    py::module_::import("torch.distributed");

    py::class_<Group, c10d::Backend, c10::intrusive_ptr<Group>> group(module, "ProcessGroupHCCL");

    py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(group, "Options")
        .def(py::init(&Options::create), py::arg("is_high_priority_stream") = false)
        .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream);

    group
        .def(py::init([](const Store &store, int rank, int size,
                         const c10::intrusive_ptr<Options> &options) {
                 return c10::make_intrusive<Group>(store, rank, size, options);
             }),
             py::arg("store"), py::arg("rank"), py::arg("size"), py::arg("options"))
        .def(
            py::init([](const Store &store, int rank, int size, std::chrono::milliseconds timeout) {
                const auto options = Options::create();

                options->timeout = timeout;
                return c10::make_intrusive<Group>(store, rank, size, options);
            }),
            py::arg("store"), py::arg("rank"), py::arg("size"),
            py::arg("timeout") = kBackendDefaultTimeout)
        .def("batch_isend_irecv", &Group::batch_isend_irecv, WithoutGil())
        .def("lost_ranks", &Group::lostRanks, WithoutGil())
        .def("get_error", &Group::getError)
        // new_group() calls this on the ranks that it leaves out. Here a subgroup's members meet
        // alone.
        .def("perform_nocolor_split", [](Group &, const py::object &) {});
}

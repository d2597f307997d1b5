// SPDX-License-Identifier: MIT
#include <pybind11/chrono.h>
#include <pybind11/stl_bind.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "distributed/Timing.h"
#include "python/Bindings.h"

// Converting it to a dict would make an assignment to one key change only a copy.
PYBIND11_MAKE_OPAQUE(c10d_npu::ProcessGroupHCCL::Config)

TORCH_NPU_BINDINGS(module)
{
    using Group = c10d_npu::ProcessGroupHCCL;
    using Options = Group::Options;
    using Store = c10::intrusive_ptr<c10d::Store>;

    // It registers the base classes.
    py::module_::import("torch.distributed");

    py::module_ ascend = module.def_submodule("_distributed_c10d");
    py::class_<Group, c10d::Backend, c10::intrusive_ptr<Group>> group(ascend, "ProcessGroupHCCL");

    module.attr("ProcessGroupHCCL") = group;
    module.def(
        "await_completion_hooks", [] { c10d_npu::await_completions(nullptr); }, WithoutGil());

    py::bind_map<Group::Config>(group, "Config").def(py::init([](const py::dict &given) {
        Group::Config config;

        for (const auto &[key, value] : given) {
            TORCH_CHECK_TYPE(py::isinstance<py::int_>(value) || py::isinstance<py::str>(value),
                             "hccl_config's values are integers or strings");
            config[key.cast<std::string>()] = value.cast<Group::Config::mapped_type>();
        }
        return config;
    }));
    py::implicitly_convertible<py::dict, Group::Config>();

    py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(group, "Options")
        .def(py::init(&Options::create), py::arg("is_high_priority_stream") = false)
        .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream)
        .def_readwrite("hccl_config", &Options::hccl_config);

    group
        .def(py::init(torch::wrap_pybind_function([](const Store &store, int rank, int size,
                                                     const c10::intrusive_ptr<Options> &options) {
                 return c10::make_intrusive<Group>(store, rank, size, options);
             })),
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
        .def("get_hccl_comm_name", &Group::getHcclCommName, py::arg("rankid"),
             py::arg("init_comm") = true, WithoutGil())
        .def("lost_ranks", &Group::lostRanks, WithoutGil())
        .def("get_error", &Group::getError)
        // new_group() calls this on the ranks that it leaves out. Here a subgroup's members meet
        // alone.
        .def("perform_nocolor_split", [](Group &, const py::object &) {});
}

// SPDX-License-Identifier: MIT
// Modules of the programmable engine, which Triton's back end loads and launches.
#include <npu/module.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "aten/Format.h"
#include "aten/Kernel.h"
#include "python/Bindings.h"

namespace
{

using c10_npu::kNPU;

py::bytes assemble(std::string_view text)
{
    void *image;
    size_t size;
    const npu_status status = npu_module_assemble(text.data(), text.size(), &image, &size);

    if (status == NPU_ERROR_LIMIT)
        throw std::overflow_error(npu_last_error());
    NPU_CHECK(status);

    const std::unique_ptr<void, void (*)(void *)> owner(image, std::free);

    return {static_cast<const char *>(image), size};
}

// A whole number of 64 bits, with or without a sign.
int64_t to_integer(const py::handle &value)
{
    const auto whole = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
    int overflow;

    if (!whole)
        throw py::error_already_set();

    int64_t bits = PyLong_AsLongLongAndOverflow(whole.ptr(), &overflow);

    if (overflow)
        bits = static_cast<int64_t>(PyLong_AsUnsignedLongLong(whole.ptr()));
    if (PyErr_Occurred())
        throw py::error_already_set();
    return bits;
}

const void *to_pointer(const py::handle &value, const std::string &name)
{
    if (value.is_none())
        return nullptr;
    if (!THPVariable_Check(value.ptr())) {
        const bool is_wrapper = py::hasattr(value, "data_ptr");

        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return reinterpret_cast<void *>(to_integer(is_wrapper ? value.attr("data_ptr")() : value));
    }

    const at::Tensor &tensor = THPVariable_Unpack(value.ptr());

    TORCH_CHECK_VALUE(tensor.device().type() == kNPU || !tensor.numel() || tensor.is_pinned(),
                      "The kernel's argument ", name, " is a tensor on ", tensor.device(),
                      ", which the npu cannot reach. Move it to the npu, or pin it");
    TORCH_CHECK_VALUE(!at_npu::native::is_blocked(tensor), "The kernel's argument ", name,
                      " is in a blocked format, so its strides do not describe its memory. "
                      "Convert it with torch_npu.npu_format_cast(tensor, torch_npu.Format.ND)");
    return tensor.data_ptr();
}

// A kernel's parameters: the name of each, and its type in the text form.
struct Parameters {
    std::vector<std::pair<std::string, std::string>> list;

    c10::SmallVector<npu_argument, 32> convert(const py::tuple &values) const
    {
        c10::SmallVector<npu_argument, 32> arguments(list.size());

        TORCH_CHECK_TYPE(values.size() == list.size(), "The kernel takes ", list.size(),
                         " arguments, but got ", values.size());
        for (size_t i = 0; i < list.size(); i++) {
            const auto &[name, type] = list[i];

            if (type[0] == 'p')
                arguments[i].pointer = to_pointer(values[i], name);
            else if (type[0] == 'i')
                arguments[i].integer = to_integer(values[i]);
            else
                arguments[i].real = py::float_(py::object(values[i]));
        }
        return arguments;
    }
};

class Module
{
public:
    explicit Module(std::string_view image)
    {
        NPU_CHECK(npu_module_load(image.data(), image.size(), &handle_));
        NPU_CHECK(npu_module_get_info(handle_, &info_));
    }

    Module(const Module &) = delete;

    ~Module()
    {
        // It waits for the device, whose streams may hold callbacks into Python.
        const py::gil_scoped_release released;

        npu_module_unload(handle_);
    }

    size_t tile_bytes() const { return info_.tile_bytes; }

    void launch(uintptr_t stream, const py::tuple &sizes, const Parameters &parameters,
                const py::tuple &values)
    {
        const auto arguments = parameters.convert(values);
        uint32_t grid[3];

        for (size_t axis = 0; axis < 3; axis++) {
            const int64_t size = to_integer(sizes[axis]);

            TORCH_CHECK_VALUE(size >= 0 && size <= INT32_MAX, "A grid's sizes are from 0 to ",
                              INT32_MAX, ", but axis ", axis, " has ", size);
            grid[axis] = size;
        }

        const py::gil_scoped_release released;
        const at_npu::native::OpScope scope(info_.name, kNPU);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        npu_stream *handle = stream ? reinterpret_cast<npu_stream *>(stream)
                                    : c10_npu::getDefaultNPUStream().stream();

        NPU_CHECK(
            npu_module_launch(handle_, handle, grid, arguments.data(), arguments.size(), nullptr));
    }

private:
    npu_module *handle_ = nullptr;
    npu_module_info info_ = NPU_MODULE_INFO_INIT;
};

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.def("assemble_module", assemble);
    module.def("current_stream_handle", [](c10::DeviceIndex device) {
        return reinterpret_cast<uintptr_t>(c10_npu::current_stream(device));
    });
    py::class_<Parameters>(module, "Parameters").def(py::init<decltype(Parameters::list)>());
    py::class_<Module>(module, "Module")
        .def(py::init<std::string_view>())
        .def_property_readonly("tile_bytes", &Module::tile_bytes)
        .def("launch", &Module::launch);
}

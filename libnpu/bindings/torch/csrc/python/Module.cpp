// SPDX-License-Identifier: MIT
#include <torch/csrc/Exceptions.h>

#include <vector>

#include "python/Bindings.h"

namespace torch_npu
{
namespace
{

std::vector<void (*)(py::module_ &)> &definitions()
{
    static std::vector<void (*)(py::module_ &)> definitions;
    return definitions;
}

} // namespace

Bindings::Bindings(void (*define)(py::module_ &))
{
    definitions().push_back(define);
}

py::bytes to_bytes(const npu_ipc_handle &handle)
{
    return {reinterpret_cast<const char *>(handle.opaque), sizeof(handle.opaque)};
}

npu_ipc_handle to_ipc_handle(const py::bytes &bytes)
{
    const std::string_view text = bytes;
    npu_ipc_handle handle;

    TORCH_CHECK_VALUE(text.size() == sizeof(handle.opaque), "An IPC handle has ",
                      sizeof(handle.opaque), " bytes, but this has ", text.size());
    std::memcpy(handle.opaque, text.data(), text.size());
    return handle;
}

} // namespace torch_npu

PYBIND11_MODULE(_C, module)
{
    // First of all, because the package may go on to try a module built with another pybind11.
    if (!py::detail::get_type_info(typeid(c10::DispatchKeySet)))
        throw py::import_error("PyTorch's pybind11 does not share its types with version " +
                               std::to_string(PYBIND11_VERSION_MAJOR) + "." +
                               std::to_string(PYBIND11_VERSION_MINOR));

    // PyTorch's own translation gives torch.OutOfMemoryError, torch.AcceleratorError and the rest.
    py::register_local_exception_translator([](std::exception_ptr error) {
        try {
            std::rethrow_exception(error);
        } catch (const c10::Error &) {
            torch::translate_exception_to_python(error);
        }
    });
    for (const auto define : torch_npu::definitions())
        define(module);
}

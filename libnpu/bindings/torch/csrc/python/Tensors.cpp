// SPDX-License-Identifier: MIT
// The functions that take or give PyTorch's own objects.
#include <fcntl.h>
#include <npu/memory.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch_npu/csrc/aten/CustomFunctions.h>
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <unistd.h>

#include "aten/Format.h"
#include "aten/Storage.h"
#include "core/Internal.h"
#include "python/Bindings.h"

namespace
{

using namespace at_npu::native;

// Another process's memory. That process keeps it from reuse until the lease is closed.
struct Import {
    void *pointer = nullptr;
    int lease = -1;

    ~Import()
    {
        npu_memory_free(pointer);
        if (lease >= 0)
            close(lease);
    }
};

py::bytes export_storage(const c10::Storage &storage)
{
    return torch_npu::to_bytes(
        c10_npu::result_of<npu_ipc_handle>(npu_memory_export, storage.data()));
}

// Takes over the descriptor lease, even if it fails.
c10::Storage import_storage(c10::DeviceIndex device, const py::bytes &bytes, size_t size, int lease)
{
    auto import = std::make_unique<Import>(nullptr, lease);
    const npu_ipc_handle handle = torch_npu::to_ipc_handle(bytes);

    fcntl(lease, F_SETFD, FD_CLOEXEC);
    NPU_CHECK(npu_memory_import(device, &handle, &import->pointer));

    void *pointer = import->pointer;
    c10::DataPtr data(
        pointer, import.release(), [](void *owner) { delete static_cast<Import *>(owner); },
        c10::Device(c10_npu::kNPU, device));
    return {c10::Storage::use_byte_size_t(), size, std::move(data),
            c10_npu::NPUCachingAllocator::get()};
}

at::Tensor empty_in_format(at::IntArrayRef sizes, at::ScalarType type, c10::Device device,
                           int64_t format)
{
    return empty_with_format(sizes, at::dtype(type).device(device), format);
}

void add_place(std::vector<int64_t> &words, const at::Tensor &tensor)
{
    if (!tensor.defined() || !tensor.has_storage()) {
        words.push_back(tensor.defined() ? -2 : -1);
        return;
    }
    words.insert(words.end(),
                 {tensor.dim(), reinterpret_cast<intptr_t>(tensor.storage().data()),
                  tensor.storage_offset(), static_cast<int64_t>(tensor.scalar_type())});
    words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
    words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
}

// Bytes that change whenever one of the parameters or gradients is replaced or moved.
py::bytes describe_parameters(const std::vector<at::Tensor> &parameters)
{
    std::vector<int64_t> words;

    for (const at::Tensor &parameter : parameters) {
        words.push_back(reinterpret_cast<intptr_t>(parameter.unsafeGetTensorImpl()));
        add_place(words, parameter);
        add_place(words, parameter.grad());
    }
    return {reinterpret_cast<const char *>(words.data()), words.size() * sizeof(int64_t)};
}

// Blocked tensors also come from C++ extensions, so only the library knows of the first.
void patch_for_blocked_tensors()
{
    const py::gil_scoped_acquire gil;

    py::module_::import("torch_npu._patches.blocked").attr("apply")();
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.def("default_generator", [](c10::DeviceIndex device) {
        return at_npu::detail::getDefaultNPUGenerator(device);
    });
    module.def("dropout_mask", [](at::IntArrayRef size, double p, c10::Device device) {
        return npu_dropout_gen_mask(size, p, device);
    });

    // The wrapper turns these two's warnings into Python's.
    module.def("format_cast", torch::wrap_pybind_function(npu_format_cast));
    module.def("empty_with_format", torch::wrap_pybind_function(empty_in_format));
    module.def("empty_with_swapped_memory", empty_with_swapped_memory);
    module.def("get_format", get_npu_format);
    module.def("storage_sizes", get_npu_storage_sizes);
    module.def("is_blocked", [](const at::Tensor &tensor) { return is_blocked(tensor); });
    module.def("blocked_base", blocked_base);
    module.def("adopt_format", adopt_format);
    module.def("unpack", unpack);
    before_first_blocked(patch_for_blocked_tensors);

    module.def("place_storage", place_storage);
    module.def("describe_parameters", describe_parameters);
    module.def("export_storage", export_storage);
    module.def("import_storage", import_storage);
}

// SPDX-License-Identifier: MIT
// What the torch.compile back end builds its graphs from, and the fusing of eager operators.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "aten/Kernel.h"
#include "compile/Launches.h"
#include "compile/Replayer.h"
#include "ops/chains.h"
#include "ops/formulas.h"
#include "python/Bindings.h"

namespace
{

using namespace torch_npu::compile;
using at_npu::native::to_dtype;
using torch_npu::ops::Formula;
using Values = Replayer::Values;

const std::map<std::string_view, npu_activation> kActivations = {
    {"none", NPU_ACTIVATION_NONE},           {"relu", NPU_ACTIVATION_RELU},
    {"gelu", NPU_ACTIVATION_GELU},           {"silu", NPU_ACTIVATION_SILU},
    {"gelu_tanh", NPU_ACTIVATION_GELU_TANH}, {"tanh", NPU_ACTIVATION_TANH},
    {"sigmoid", NPU_ACTIVATION_SIGMOID},
};

// Binds an npu_program_* function whose arguments need no conversion.
template <typename Result, typename... Args>
auto building(Result (*function)(npu_program *, Args...))
{
    return [function](Program &self, Args... args) { return function(self.handle(), args...); };
}

void define_formula(py::module_ &module)
{
    py::class_<Formula>(module, "Formula")
        .def(py::init<const char *>())
        .def("takes",
             [](const Formula &self, at::ScalarType type, size_t count) {
                 return npu_formula_takes(self.handle, to_dtype(type)) &&
                        npu_formula_parameter_count(self.handle) == count;
             })
        .def("fits", [](const Formula &self, Program::Number number, uint32_t parameter,
                        at::ScalarType type) {
            try {
                std::visit([&](auto value) { self.check_fits(value, parameter, type); }, number);
                return true;
            } catch (const std::exception &) {
                return false;
            }
        });
    module.attr("ELEMENTWISE") = torch_npu::ops::kElementwise;
    module.attr("FORMULA_TENSOR") = int{NPU_FORMULA_TENSOR};
    module.attr("FORMULA_ELEMENT") = int{NPU_FORMULA_ELEMENT};
    module.attr("FORMULA_NUMBER") = int{NPU_FORMULA_NUMBER};
}

void define_program(py::module_ &module)
{
    py::class_<Program>(module, "Program")
        .def(py::init<const std::string &, c10::DeviceIndex, uint32_t>())
        .def("load", &Program::load)
        .def("store", &Program::store)
        .def("real", building(npu_program_float))
        .def("integer", building(npu_program_int))
        .def("coordinate", building(npu_program_coordinate))
        .def("scalar",
             [](Program &self, int index, at::ScalarType type) {
                 return npu_program_scalar(self.handle(), index, to_dtype(type));
             })
        .def("cast",
             [](Program &self, npu_value value, at::ScalarType type) {
                 return npu_program_cast(self.handle(), value, to_dtype(type));
             })
        .def("formula",
             [](Program &self, const Formula &formula, at::ScalarType type,
                const std::vector<std::tuple<npu_value, int, at::ScalarType>> &given) {
                 std::vector<npu_formula_argument> arguments;

                 for (const auto &[value, source, own] : given)
                     arguments.push_back({value, npu_formula_source(source), to_dtype(own)});
                 return npu_program_formula(self.handle(), formula.handle, to_dtype(type),
                                            arguments.data(), arguments.size(), 0);
             })
        .def("finish",
             [](Program &self) {
                 const npu_status status = npu_program_finish(self.handle());

                 if (status != NPU_ERROR_LIMIT)
                     NPU_CHECK(status);
                 return status == NPU_OK;
             })
        .def("launch", &Program::launch, WithoutGil());
    module.attr("PROGRAM_MAX_DIMS") = NPU_MAX_DIMS;
    module.attr("PROGRAM_MAX_TENSORS") = NPU_PROGRAM_MAX_TENSORS;
    module.attr("PROGRAM_MAX_SCALARS") = NPU_PROGRAM_MAX_SCALARS;
}

Values from_python(const py::handle &objects)
{
    Values values;

    for (const py::handle object : objects) {
        if (THPVariable_Check(object.ptr()))
            values.emplace_back(THPVariable_Unpack(object.ptr()));
        else if (object.is_none())
            values.emplace_back();
        else if (py::isinstance<py::bool_>(object))
            values.emplace_back(object.cast<bool>());
        else if (py::isinstance<py::int_>(object))
            values.emplace_back(object.cast<int64_t>());
        else
            values.emplace_back(object.cast<double>());
    }
    return values;
}

py::list to_python(Values values)
{
    py::list objects;

    for (const c10::IValue &value : values) {
        objects.append(value.isTensor()   ? py::cast(value.toTensor())
                       : value.isNone()   ? py::none()
                       : value.isDouble() ? py::cast(value.toDouble())
                       : value.isBool()   ? py::cast(value.toBool())
                                          : py::cast(value.toInt()));
    }
    return objects;
}

// Carries a KeyboardInterrupt past the replayer, which would take it for a failed capture.
struct Interruption {
    std::exception_ptr cause;
};

// Autograd and autocast have done their part while the graph was traced. The function takes a list,
// and empties it so that each argument is freed after its last use.
py::object run_compiled(Replayer *replayer, const py::object &function, const py::list &arguments)
{
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

    if (!replayer)
        return function(arguments);

    const auto call = [&](Values inputs) {
        const py::gil_scoped_acquire gil;
        const py::list objects = to_python(std::move(inputs));

        try {
            return from_python(function(objects));
        } catch (const py::error_already_set &error) {
            if (error.matches(PyExc_Exception))
                throw;
            throw Interruption{std::current_exception()};
        }
    };
    Values values = from_python(arguments);

    arguments.attr("clear")();
    try {
        const py::gil_scoped_release released;
        values = replayer->run(call, std::move(values));
    } catch (const Interruption &interruption) {
        std::rethrow_exception(interruption.cause);
    }
    return to_python(std::move(values));
}

void run_in_chains(const py::object &body)
{
    const py::gil_scoped_release released;

    torch_npu::ops::run_in_chains([&] {
        const py::gil_scoped_acquire gil;
        body();
    });
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    define_formula(module);
    define_program(module);
    module.def(
        "product",
        [](const at::Tensor &a, const at::Tensor &b, const std::optional<at::Tensor> &addend,
           double alpha, double beta, std::string_view activation) {
            return product(a, b, addend, alpha, beta, kActivations.at(activation));
        },
        WithoutGil());
    module.def("laid_out", laid_out, WithoutGil());

    py::class_<Replayer>(module, "Replayer").def(py::init<c10::DeviceIndex, bool>());
    module.def("run_compiled", torch::wrap_pybind_function(run_compiled));
    module.def("run_in_chains", torch::wrap_pybind_function(run_in_chains));
    module.def("replay_counts", [](bool reset) {
        const auto read = [&](std::atomic<uint64_t> &count) {
            return reset ? count.exchange(0) : count.load();
        };
        Replayer::Counts &counts = Replayer::counts;

        return py::dict(py::arg("plans") = read(counts.plans),
                        py::arg("captures") = read(counts.captures),
                        py::arg("replays") = read(counts.replays));
    });
}

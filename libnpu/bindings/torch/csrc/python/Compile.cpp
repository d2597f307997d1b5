// SPDX-License-Identifier: MIT
// What the torch.compile back end builds its graphs from.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "aten/Kernel.h"
#include "compile/Launches.h"
#include "compile/Replayer.h"
#include "python/Bindings.h"

namespace
{

using namespace torch_npu::compile;
using at_npu::native::to_dtype;
using Values = Replayer::Values;

// clang-format off
#define FOR_EACH_OP(X)                                                                             \
    X(NEG) X(ABS) X(SIGN) X(SQUARE) X(RELU) X(FLOOR) X(CEIL) X(TRUNC) X(ROUND) X(NOT)              \
    X(LOGICAL_NOT) X(ISNAN) X(ISINF) X(ISFINITE) X(SIGNBIT) X(FRAC) X(RECIPROCAL) X(SQRT) X(RSQRT) \
    X(CBRT) X(EXP) X(EXP2) X(EXPM1) X(LOG) X(LOG2) X(LOG10) X(LOG1P) X(SIN) X(COS) X(TAN) X(ASIN)  \
    X(ACOS) X(ATAN) X(SINH) X(COSH) X(TANH) X(ASINH) X(ACOSH) X(ATANH) X(ERF) X(ERFC) X(LGAMMA)    \
    X(SIGMOID) X(SILU) X(GELU) X(GELU_TANH) X(ADD) X(SUB) X(MUL) X(TRUNC_DIV) X(FLOOR_DIV) X(FMOD) \
    X(REMAINDER) X(POW) X(MIN) X(MAX) X(FMIN) X(FMAX) X(AND) X(OR) X(XOR) X(SHL) X(SHR) X(GCD)     \
    X(EQ) X(NE) X(LT) X(LE) X(GT) X(GE) X(LOGICAL_AND) X(LOGICAL_OR) X(LOGICAL_XOR) X(DIV)         \
    X(ATAN2) X(HYPOT) X(COPYSIGN) X(NEXTAFTER) X(RELU_BACKWARD) X(SIGMOID_BACKWARD)                \
    X(TANH_BACKWARD) X(SILU_BACKWARD) X(GELU_BACKWARD) X(GELU_TANH_BACKWARD)
#define FOR_EACH_REDUCTION(X)                                                                      \
    X(SUM) X(PROD) X(MIN) X(MAX) X(MEAN) X(ANY) X(ALL) X(ARGMIN) X(ARGMAX) X(LOGSUMEXP) X(NORM1)   \
    X(NORM2)
#define FOR_EACH_ACTIVATION(X) X(NONE) X(RELU) X(GELU) X(GELU_TANH) X(SILU) X(SIGMOID) X(TANH)
// clang-format on

#define OP(name)         {#name, NPU_OP_##name},
#define REDUCTION(name)  {#name, NPU_REDUCE_##name},
#define ACTIVATION(name) {#name, NPU_ACTIVATION_##name},

template <typename Enum>
using Names = std::initializer_list<std::pair<std::string_view, Enum>>;

const Names<npu_op> kOps = {FOR_EACH_OP(OP)};
const Names<npu_reduction> kReductions = {FOR_EACH_REDUCTION(REDUCTION)};
const Names<npu_activation> kActivations = {FOR_EACH_ACTIVATION(ACTIVATION)};

template <typename Enum>
Enum named(Names<Enum> names, std::string_view name)
{
    const auto found = std::ranges::find(names, name, &Names<Enum>::value_type::first);

    TORCH_CHECK_VALUE(found != names.end(), "libnpu has nothing called ", name);
    return found->second;
}

// Binds an npu_program_* function whose arguments need no conversion.
template <typename Result, typename... Args>
auto building(Result (*function)(npu_program *, Args...))
{
    return [function](Program &self, Args... args) { return function(self.handle(), args...); };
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
        .def("row_length", building(npu_program_row_length))
        .def("muladd", building(npu_program_muladd))
        .def("select", building(npu_program_select))
        .def("scalar",
             [](Program &self, int index, at::ScalarType type) {
                 return npu_program_scalar(self.handle(), index, to_dtype(type));
             })
        .def("cast",
             [](Program &self, npu_value value, at::ScalarType type) {
                 return npu_program_cast(self.handle(), value, to_dtype(type));
             })
        .def("unary",
             [](Program &self, std::string_view op, npu_value a) {
                 return npu_program_unary(self.handle(), named(kOps, op), a);
             })
        .def("binary",
             [](Program &self, std::string_view op, npu_value a, npu_value b) {
                 return npu_program_binary(self.handle(), named(kOps, op), a, b);
             })
        .def("reduce",
             [](Program &self, std::string_view reduction, npu_value value) {
                 return npu_program_reduce(self.handle(), named(kReductions, reduction), value);
             })
        .def("finish",
             [](Program &self) {
                 const npu_status status = npu_program_finish(self.handle());

                 if (status != NPU_ERROR_LIMIT)
                     NPU_CHECK(status);
                 return status == NPU_OK;
             })
        .def("launch", &Program::launch, py::call_guard<py::gil_scoped_release>());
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

} // namespace

TORCH_NPU_BINDINGS(module)
{
    define_program(module);
    module.def(
        "product",
        [](const at::Tensor &a, const at::Tensor &b, const std::optional<at::Tensor> &addend,
           double alpha, double beta, std::string_view activation) {
            return product(a, b, addend, alpha, beta, named(kActivations, activation));
        },
        py::call_guard<py::gil_scoped_release>());
    module.def("laid_out", laid_out, py::call_guard<py::gil_scoped_release>());

    py::class_<Replayer>(module, "Replayer").def(py::init<c10::DeviceIndex, bool>());
    module.def("run_compiled", torch::wrap_pybind_function(run_compiled));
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

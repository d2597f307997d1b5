// SPDX-License-Identifier: MIT
// What the migration cannot do from Python: changing PyTorch's built-in functions and classes in
// place. They keep their identity and their hash, so every reference to one sees the change, and
// the tables that Dynamo, TorchScript and __torch_function__ handlers key on them stay right.
#include <torch/csrc/Device.h>

#include <map>

#include "core/Internal.h"
#include "python/Bindings.h"

namespace
{

// Python's functions. They are never released, since a device may be used while Python shuts down.
py::handle translate;
py::handle show;

template <typename Function>
PyObject *from_python(Function function) noexcept
{
    try {
        return function().release().ptr();
    } catch (py::error_already_set &error) {
        error.restore();
    } catch (const std::exception &error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
}

const c10::Device &device_of(py::handle device)
{
    return reinterpret_cast<THPDevice *>(device.ptr())->device;
}

py::object translated(py::handle value)
{
    if (PyUnicode_Check(value.ptr()) ||
        (THPDevice_Check(value.ptr()) && device_of(value).is_cuda()))
        return translate(value);
    return py::reinterpret_borrow<py::object>(value);
}

py::tuple translated(PyObject *const *values, Py_ssize_t count)
{
    py::tuple result(count);

    for (Py_ssize_t i = 0; i < count; i++)
        result[i] = translated(values[i]);
    return result;
}

py::object checked(PyObject *result)
{
    if (!result)
        throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
}

PyObject *call_translated(PyObject *function, PyObject *const *values, size_t flags,
                          PyObject *names)
{
    return from_python([&] {
        const Py_ssize_t count = PyVectorcall_NARGS(flags);
        py::object keywords = names ? py::dict() : py::object();

        for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++)
            keywords[py::handle(PyTuple_GET_ITEM(names, i))] = translated(values[count + i]);
        return checked(
            PyCFunction_Type.tp_call(function, translated(values, count).ptr(), keywords.ptr()));
    });
}

// A function that takes a tuple leaves its vectorcall slot empty, and Python prefers that slot.
void translate_calls(py::handle function)
{
    TORCH_CHECK_TYPE(
        PyCFunction_Check(function.ptr()) && (PyCFunction_GET_FLAGS(function.ptr()) & METH_VARARGS),
        "Not a built-in function that takes a tuple: ", std::string(py::repr(function)));
    reinterpret_cast<PyCFunctionObject *>(function.ptr())->vectorcall = call_translated;
}

std::map<PyTypeObject *, newfunc> &constructors = *new std::map<PyTypeObject *, newfunc>;

PyObject *construct_translated(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    return from_python([&] {
        const py::tuple values =
            translated(PySequence_Fast_ITEMS(arguments), PyTuple_GET_SIZE(arguments));
        py::object named = keywords ? py::dict() : py::object();
        PyTypeObject *base = type;

        if (keywords) {
            for (const auto &[name, value] : py::reinterpret_borrow<py::dict>(keywords))
                named[name] = translated(value);
        }
        while (!constructors.contains(base))
            base = base->tp_base;
        return checked(constructors[base](type, values.ptr(), named.ptr()));
    });
}

void translate_construction(const py::type &cls)
{
    auto *type = reinterpret_cast<PyTypeObject *>(cls.ptr());
    const newfunc original = type->tp_new;

    if (original == construct_translated)
        return;
    constructors[type] = std::exchange(type->tp_new, construct_translated);
    for (const py::handle subclass : py::type::of(cls).attr("__subclasses__")(cls)) {
        if (reinterpret_cast<PyTypeObject *>(subclass.ptr())->tp_new == original)
            translate_construction(py::reinterpret_borrow<py::type>(subclass));
    }
}

PyObject *shown(PyObject *device, PyObject *text)
{
    if (!text || !device_of(device).is_privateuseone())
        return text;
    return from_python([&] { return show(py::reinterpret_steal<py::object>(text)); });
}

template <typename Descriptor>
Descriptor &device_attribute(const char *name, PyTypeObject &kind)
{
    PyObject *descriptor = PyDict_GetItemString(THPDeviceType.tp_dict, name);

    TORCH_CHECK_TYPE(descriptor && Py_IS_TYPE(descriptor, &kind), "torch.device.", name,
                     " is not a ", kind.tp_name);
    return *reinterpret_cast<Descriptor *>(descriptor);
}

template <reprfunc PyTypeObject::*slot>
void show_text(const char *name)
{
    static const reprfunc original = THPDeviceType.*slot;

    THPDeviceType.*slot = [](PyObject *device) { return shown(device, original(device)); };
    device_attribute<PyWrapperDescrObject>(name, PyWrapperDescr_Type).d_wrapped =
        reinterpret_cast<void *>(THPDeviceType.*slot);
}

void show_type()
{
    auto &descriptor = device_attribute<PyGetSetDescrObject>("type", PyGetSetDescr_Type);
    static PyGetSetDef definition = *descriptor.d_getset;
    static const getter original = definition.get;

    definition.get = [](PyObject *device, void *closure) {
        return shown(device, original(device, closure));
    };
    descriptor.d_getset = &definition;
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.def("rename_devices", [](py::function to_npu, py::function from_npu) {
        translate = to_npu.release();
        show = from_npu.release();
        show_type();
        show_text<&PyTypeObject::tp_str>("__str__");
        show_text<&PyTypeObject::tp_repr>("__repr__");
    });
    module.def("follow_cuda_visible_devices", c10_npu::follow_cuda_visible_devices);
    module.def("translate_calls", translate_calls);
    module.def("translate_construction", translate_construction);
}

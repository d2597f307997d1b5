// SPDX-License-Identifier: MIT
// Ctrl-C, and Python's other signal handlers, while a thread waits in libnpu.
#include <pthread.h>
#include <torch/csrc/autograd/graph_task.h>

#include <csignal>

#include "core/Internal.h"
#include "python/Bindings.h"

namespace
{

// The only thread on which Python runs signal handlers.
std::atomic<unsigned long> main_thread;

// What has interrupted this thread, until it is thrown.
thread_local std::exception_ptr raised;

void throw_raised()
{
    if (raised)
        std::rethrow_exception(std::exchange(raised, nullptr));
}

// A destructor cannot throw. What interrupted its wait is raised at Python's next instruction.
int raise_if_dropped(void *)
{
    try {
        throw_raised();
    } catch (py::error_already_set &error) {
        error.restore();
        return -1;
    }
    return 0;
}

bool run_signal_handlers()
{
    const py::gil_scoped_acquire gil;

    if (!raised && PyErr_CheckSignals()) {
        raised = std::make_exception_ptr(py::error_already_set());
        Py_AddPendingCall(raise_if_dropped, nullptr);
    }
    return raised != nullptr;
}

// During backward() autograd's threads do the waiting, while the main thread sleeps where it
// handles no signal. So SIGINT is taken away from Python until the main thread is back.
namespace backward
{

struct sigaction pythons_action;
std::atomic<bool> has_sigint;
std::atomic<bool> got_sigint;
std::atomic<bool> raised_sigint;

int give_sigint_back(void *)
{
    sigaction(SIGINT, &pythons_action, nullptr);
    has_sigint = false;
    const bool got = got_sigint.exchange(false);
    if (!raised_sigint.exchange(false) && got)
        PyErr_SetInterrupt();
    return 0;
}

// Any other handler than the default one might not raise, and then the work has to go on.
bool would_ctrl_c_end_it()
{
    const py::module_ signal = py::module_::import("_signal");
    const py::object frames = py::module_::import("sys").attr("_current_frames")();
    const py::object frame = frames.attr("get")(main_thread.load());

    return signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler")) &&
           !frame.is_none() &&
           frame.attr("f_code").attr("co_name").cast<std::string>() == "_engine_run_backward";
}

bool check()
{
    if (has_sigint && !got_sigint)
        return false;

    const py::gil_scoped_acquire gil;
    if (got_sigint) {
        PyErr_SetNone(PyExc_KeyboardInterrupt);
        raised = std::make_exception_ptr(py::error_already_set());
        return raised_sigint = true;
    }
    if (!has_sigint && would_ctrl_c_end_it() && !Py_AddPendingCall(give_sigint_back, nullptr)) {
        struct sigaction action = {};

        action.sa_handler = [](int) { got_sigint = true; };
        sigaction(SIGINT, &action, &pythons_action);
        has_sigint = true;
    }
    return false;
}

} // namespace backward

bool is_interrupted() noexcept
{
    bool interrupted = false;

    // A program that ends on an interruption leaves work unfinished, and must not wait for it.
    if (!Py_IsInitialized())
        return c10_npu::gave_up_waiting && PyThread_get_thread_ident() == main_thread;
    try {
        if (PyThread_get_thread_ident() == main_thread)
            interrupted = run_signal_handlers();
        else if (torch::autograd::get_current_graph_task_id() != -1)
            interrupted = backward::check();
        else
            return false;
    } catch (const py::error_already_set &) {
        raised = std::current_exception();
        interrupted = true;
    }
    c10_npu::gave_up_waiting = interrupted;
    return interrupted;
}

void note_uncaught_interrupt()
{
    PyObject *type = PySys_GetObject("last_type");

    if (type && PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt))
        c10_npu::gave_up_waiting = true;
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    main_thread =
        py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
    pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
    py::module_::import("atexit").attr("register")(py::cpp_function(note_uncaught_interrupt));
    c10_npu::on_interrupt = throw_raised;
    npu_set_interrupt_handler(is_interrupted);
}

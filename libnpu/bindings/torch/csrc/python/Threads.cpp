// SPDX-License-Identifier: MIT
#include "python/Threads.h"

#include <Python.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <torch/csrc/distributed/rpc/rpc_agent.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <set>

#include "python/Bindings.h"

namespace torch_npu
{
namespace
{

// glibc 2.28, which the wheel is built for, has no gettid().
pid_t thread_id()
{
    return static_cast<pid_t>(syscall(SYS_gettid));
}

// A key, since registering the destructor of a thread_local takes the dynamic loader's lock.
struct Noted {
    std::mutex mutex;
    std::set<pid_t> ids;
    pthread_key_t key{};

    Noted() { pthread_key_create(&key, forget); }

    static void forget(void *pointer)
    {
        Noted &self = *static_cast<Noted *>(pointer);
        const std::lock_guard lock(self.mutex);

        self.ids.erase(thread_id());
    }
};

Noted &noted = *new Noted;

// A state may be freed at any moment. So the kernel copies it, which fails where a load would
// crash. False if the list has changed meanwhile, or a thread is only just starting.
bool add_python_threads(std::set<pid_t> &ids)
{
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    PyThreadState *const head = PyInterpreterState_ThreadHead(interpreter);
    PyThreadState copy{};

    for (PyThreadState *at = head, *previous = nullptr; at; previous = at, at = copy.next) {
        const iovec to{&copy, sizeof(copy)}, from{at, sizeof(copy)};

        if (process_vm_readv(thread_id(), &to, 1, &from, 1, 0) != sizeof(copy) ||
            copy.prev != previous || copy.interp != interpreter || !copy.native_thread_id)
            return false;
        ids.insert(static_cast<pid_t>(copy.native_thread_id));
    }
    return head == PyInterpreterState_ThreadHead(interpreter);
}

// Autograd's threads work only for another, which waits meanwhile, and libnpu's only for a stream.
// A thread that one of them starts inherits its name, and the main one is named after the script.
bool is_programs(pid_t id)
{
    std::string name;

    std::ifstream("/proc/self/task/" + std::to_string(id) + "/comm") >> name;
    return id == getpid() || !(name.starts_with("pt_autograd_") || name.starts_with("npu-"));
}

// threading's table of the threads that it has started, whatever their names.
PyObject *started;

} // namespace

void note_this_thread() noexcept
{
    if (pthread_getspecific(noted.key))
        return;

    const std::lock_guard lock(noted.mutex);

    noted.ids.insert(thread_id());
    pthread_setspecific(noted.key, &noted);
}

size_t count_threads() noexcept
{
    // A request may wake one of RPC's idle threads at any time.
    if (torch::distributed::rpc::RpcAgent::isCurrentRpcAgentSet())
        return SIZE_MAX;

    std::unique_lock lock(noted.mutex);
    std::set<pid_t> ids = noted.ids;

    lock.unlock();
    if (!Py_IsInitialized())
        return std::ranges::count_if(ids, is_programs);
    if (!add_python_threads(ids))
        return SIZE_MAX;
    return std::max(std::ranges::count_if(ids, is_programs), PyDict_GET_SIZE(started));
}

} // namespace torch_npu

TORCH_NPU_BINDINGS(module)
{
    (void)module;
    torch_npu::started = py::dict(py::module_::import("threading").attr("_active")).release().ptr();
}

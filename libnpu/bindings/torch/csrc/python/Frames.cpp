// SPDX-License-Identifier: MIT
// Python's public way to a frame makes an object, which needs the GIL. So this reads the
// interpreter's own structs, as faulthandler does.
#include "python/Frames.h"

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif

namespace torch_npu
{
namespace
{

const _PyInterpreterFrame *innermost(const PyThreadState &thread)
{
#if PY_VERSION_HEX >= 0x030d0000
    return thread.current_frame;
#else
    return thread.cframe->current_frame;
#endif
}

// Null for the frames that the interpreter puts between those of the program.
PyCodeObject *code_of(const _PyInterpreterFrame &frame)
{
    if (frame.owner > FRAME_OWNED_BY_FRAME_OBJECT)
        return nullptr;
#if PY_VERSION_HEX >= 0x030e0000
    // The low bits are a tag.
    return reinterpret_cast<PyCodeObject *>(frame.f_executable.bits & ~uintptr_t{3});
#elif PY_VERSION_HEX >= 0x030d0000
    return reinterpret_cast<PyCodeObject *>(frame.f_executable);
#else
    return frame.f_code;
#endif
}

const char *instruction_of(const _PyInterpreterFrame &frame)
{
#if PY_VERSION_HEX >= 0x030d0000
    return reinterpret_cast<const char *>(frame.instr_ptr);
#else
    return reinterpret_cast<const char *>(frame.prev_instr);
#endif
}

} // namespace

std::span<PythonFrame> read_python_frames(std::span<PythonFrame> frames)
{
    const PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : nullptr;
    size_t count = 0;

    for (const _PyInterpreterFrame *frame = thread ? innermost(*thread) : nullptr;
         frame && count < frames.size(); frame = frame->previous) {
        PyCodeObject *code = code_of(*frame);
        const int offset = code ? instruction_of(*frame) - code->co_code_adaptive : 0;

        // One that has not got that far is still being set up, or only calls an __init__().
        if (code && offset >= 2 * code->_co_firsttraceable)
            frames[count++] = {code, offset};
    }
    return frames.first(count);
}

std::string to_utf8(PyObject *text)
{
    std::string bytes;

    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); i++) {
        const Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
        const bool is_byte = code < 0x80 || (code >= 0xdc80 && code <= 0xdcff);
        int more = is_byte ? 0 : 1 + (code >= 0x800) + (code >= 0x10000);

        bytes += static_cast<char>(is_byte ? code : 0xff80 >> more | code >> 6 * more);
        while (more--)
            bytes += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
    }
    return bytes;
}

} // namespace torch_npu

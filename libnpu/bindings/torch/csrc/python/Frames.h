// SPDX-License-Identifier: MIT
// The calling thread's Python frames, without the GIL. A launch may hold locks that the GIL's owner
// is waiting for, and a thread's own frames stay as they are while it runs C++.
#pragma once

#include <Python.h>

#include <span>
#include <string>

namespace torch_npu
{

struct PythonFrame {
    PyCodeObject *code;
    int offset; // of the current instruction, in bytes
};

// Fills in frames from the innermost, and returns those that it has filled.
std::span<PythonFrame> read_python_frames(std::span<PythonFrame> frames);

// For the strings of a frame's code. A file name's undecodable bytes come back as they were.
std::string to_utf8(PyObject *text);

} // namespace torch_npu

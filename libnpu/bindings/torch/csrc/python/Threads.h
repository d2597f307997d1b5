// SPDX-License-Identifier: MIT
// The threads that may still end a wait, for the checker's search for deadlocks. These functions
// need no GIL, and may run under libnpu's locks.
#pragma once

#include <cstddef>

namespace torch_npu
{

// The calling thread uses a device, and so counts until it ends, even if Python does not know it.
void note_this_thread() noexcept;

// Those that were noted or have a Python thread state. SIZE_MAX if the number cannot be known.
size_t count_threads() noexcept;

} // namespace torch_npu

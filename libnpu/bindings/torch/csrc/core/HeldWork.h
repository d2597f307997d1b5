// SPDX-License-Identifier: MIT
// Lets one thread hold launches back, for as long as nothing could tell.
#pragma once

#include <torch_npu/csrc/core/npu/NPUStream.h>

namespace c10_npu
{

class HeldWork
{
public:
    // Called before the thread gets a stream's handle, or waits for a device.
    virtual void launch() = 0;

    // Called before the thread gives a block back to the pool.
    virtual void before_free(void *block) noexcept = 0;

protected:
    ~HeldWork() = default;
};

extern thread_local constinit HeldWork *held_work;

// As current_stream(), for a device that is known to exist, and without launching held work.
npu_stream *peek_current_stream(c10::DeviceIndex device);

// Whether one operator has called another. The outer one may have a stream's handle already.
bool is_operator_nested();

} // namespace c10_npu

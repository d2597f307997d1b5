// SPDX-License-Identifier: MIT
// TensorPipe carries only CPU and CUDA memory. So an RPC message travels with its npu tensors in
// host memory, and with a trailer on its payload that says where each belongs.
#pragma once

#include <torch/csrc/distributed/rpc/message.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

namespace torch_npu::rpc
{

using torch::distributed::rpc::Message;

// The message to send in place of this one, whose payload it takes. targets has a device for each
// tensor, or is empty if all stay on the CPU. Waits for the work on streams. If that fails, the
// result carries the error, and restore() throws it on the other side.
TORCH_NPU_API c10::intrusive_ptr<Message> stage(const c10::intrusive_ptr<Message> &message,
                                                c10::ArrayRef<c10::Device> targets,
                                                c10::ArrayRef<c10::Stream> streams);

// Undoes stage(), in the order of streams. A message that was not staged stays as it is.
TORCH_NPU_API void restore(Message &message, c10::ArrayRef<c10::Stream> streams);

} // namespace torch_npu::rpc

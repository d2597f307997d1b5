// SPDX-License-Identifier: MIT
// The binding's C++ API. Linking libtorch_npu.so adds the device "npu" to PyTorch.
#pragma once

#include <torch_npu/csrc/aten/CustomFunctions.h>
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>
#include <torch_npu/csrc/core/npu/NPUFormat.h>
#include <torch_npu/csrc/core/npu/NPUGraph.h>
#include <torch_npu/csrc/core/npu/NPUGuard.h>
#include <torch_npu/csrc/core/npu/NPUHooksInterface.h>
#include <torch_npu/csrc/framework/OpCommand.h>
#include <torch_npu/csrc/libs/init_npu.h>

# SPDX-License-Identifier: MIT
# find_package(TorchNPU) defines the target TorchNPU::torch_npu, which brings libtorch and libnpu.
# Add torch.utils.cmake_prefix_path and torch_npu.utils.cmake_prefix_path to CMAKE_PREFIX_PATH.

# PyTorch's own package only shows where its files are: in PyPI's build it demands a CUDA toolkit.
find_path(TorchNPU_TORCH_DIR TorchConfig.cmake HINTS "${Torch_DIR}" PATH_SUFFIXES Torch)
if(NOT TorchNPU_TORCH_DIR)
  set(TorchNPU_FOUND FALSE)
  set(TorchNPU_NOT_FOUND_MESSAGE "add torch.utils.cmake_prefix_path to CMAKE_PREFIX_PATH")
  return()
endif()

if(NOT TARGET TorchNPU::torch_npu)
  # conda's package links to files that are elsewhere.
  get_filename_component(_torch_root "${TorchNPU_TORCH_DIR}" REALPATH)
  get_filename_component(_torch_root "${_torch_root}/../../.." ABSOLUTE)
  get_filename_component(_torch_npu_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

  # The library registers the device as it loads, so it must stay even if no symbol is used.
  add_library(TorchNPU::torch_npu INTERFACE IMPORTED)
  set_target_properties(TorchNPU::torch_npu PROPERTIES
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES
      "${_torch_npu_root}/include;${_torch_root}/include;${_torch_root}/include/torch/csrc/api/include"
    INTERFACE_LINK_DIRECTORIES "${_torch_npu_root}/lib;${_torch_root}/lib"
    INTERFACE_LINK_LIBRARIES
      "-Wl,--push-state,--no-as-needed,-ltorch_npu,-ltorch_cpu,-lc10,--pop-state;-lnpu")
  unset(_torch_root)
  unset(_torch_npu_root)
endif()

# SPDX-License-Identifier: MIT
# find_package(TorchNPU) defines the target TorchNPU::torch_npu, which brings libtorch and libnpu.
# Add torch.utils.cmake_prefix_path and torch_npu.utils.cmake_prefix_path to CMAKE_PREFIX_PATH.

# conda's PyTorch needs protobuf and a newer libstdc++ from the environment that holds its files.
find_path(TorchNPU_TORCH_DIR TorchConfig.cmake HINTS "${Torch_DIR}" PATH_SUFFIXES Torch)
if(TorchNPU_TORCH_DIR)
  get_filename_component(_torch_dir "${TorchNPU_TORCH_DIR}" REALPATH)
  get_filename_component(_torch_prefix "${_torch_dir}/../../.." ABSOLUTE)
  list(APPEND CMAKE_PREFIX_PATH "${_torch_prefix}")
  set(_torch_libraries "${_torch_prefix}/lib")
endif()

include(CMakeFindDependencyMacro)
find_dependency(Torch)

if(NOT TARGET TorchNPU::torch_npu)
  get_filename_component(_torch_npu_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

  # The library registers the device as it loads, so it must stay even if no symbol is used.
  add_library(TorchNPU::torch_npu INTERFACE IMPORTED)
  set_target_properties(TorchNPU::torch_npu PROPERTIES
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_torch_npu_root}/include"
    INTERFACE_LINK_DIRECTORIES "${_torch_npu_root}/lib;${_torch_libraries}"
    INTERFACE_LINK_LIBRARIES
      "-Wl,--push-state,--no-as-needed,-ltorch_npu,--pop-state;-lnpu;${TORCH_LIBRARIES}")
  unset(_torch_npu_root)
endif()

# SPDX-License-Identifier: MIT
cmake_minimum_required(VERSION 3.18)
project(standalone CXX)

find_package(TorchNPU REQUIRED)
add_executable(standalone standalone.cpp)
target_link_libraries(standalone PRIVATE TorchNPU::torch_npu)

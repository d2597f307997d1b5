# SPDX-License-Identifier: MIT
# Shortens llama.cpp's build by optimising less where nothing that we time is computed.
cmake_language(DEFER CALL target_compile_options ggml-cpu PRIVATE -O1)
cmake_language(DEFER CALL target_compile_options cpp-httplib PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options llama-common PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options llama-bench-impl PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options llama PRIVATE -O1)
cmake_language(DEFER CALL target_compile_options test-backend-ops PRIVATE -O1)

# SPDX-License-Identifier: MIT
"""Builds the example operators: python setup.py build_ext --inplace"""

from setuptools import setup

from torch_npu.utils.cpp_extension import BuildExtension, NpuExtension

setup(
    name="custom_op",
    ext_modules=[NpuExtension("custom_op", ["custom_op.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)

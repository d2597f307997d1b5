# SPDX-License-Identifier: MIT
# shellcheck shell=sh disable=SC2034
# What the build uses unless it is told otherwise.
default_torch=2.14.1
default_python=3.13

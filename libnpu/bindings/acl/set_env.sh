# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Source this in bash or zsh, to build and run programs on this toolkit without npu-run.

ASCEND_HOME_PATH=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" >/dev/null && pwd)
export ASCEND_HOME_PATH
export ASCEND_TOOLKIT_HOME=$ASCEND_HOME_PATH
export LD_LIBRARY_PATH=$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PATH=$PATH:${ASCEND_HOME_PATH%/*}/bin

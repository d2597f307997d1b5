#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: describe-abi.sh LIBRARY
# Prints libnpu's exported functions and public types, for abidiff. It names no path of the host.
set -eu

abidw --suppressions "$(dirname "$0")/private-types.suppr" --exported-interfaces-only \
    --no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs --no-parameter-names "$1"

#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: lock.sh NAME [OPTION]...
#
# Resolves pins/NAME.in into pins/NAME.txt, with uv. Versions that are there already stay, unless
# an option such as --upgrade says otherwise.
set -eu
cd "$(dirname "$0")/pins"
name=$1
shift
uv pip compile --quiet --python-version 3.13 --python-platform x86_64-manylinux_2_28 \
    --excludes excluded --no-annotate --custom-compile-command "tests/ecosystem/lock.sh $name" \
    --output-file "$name.txt" "$@" "$name.in"

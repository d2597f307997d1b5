#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: list-symbols.sh HEADER...
# Prints a version script that exports exactly the functions that the headers mark with NPU_API.
set -eu

text=$(printf '#include "%s"\n' "$@" | ${CC:-cc} -E -P -I. -Ilibnpu/include -x c -)

echo 'LIBNPU_0.1 {'
echo 'global:'
printf '%s\n' "$text" | tr '\n;' ' \n' |
	sed -n 's/.*visibility("default")))[^(]*[ *]\(npu_[a-z0-9_]*\) *(.*/    \1;/p' | sort -u
echo 'local:'
echo '    *;'
echo '};'

#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: under.sh SUPPRESSIONS COMMAND...
#
# Runs a suite under the checker. A finding in any of its processes fails it, also one whose exit
# status nobody looks at.
set -u
NPU_CHECK_SUPPRESSIONS=$(realpath "$1")
NPU_CHECK_JSON=$(mktemp /tmp/npu-findings-XXXXXX)
export NPU_CHECK=1 NPU_CHECK_JSON NPU_CHECK_SUPPRESSIONS
shift
"$@"
status=$?
count=$(wc -l <"$NPU_CHECK_JSON")
if [ "$count" = 0 ]; then
    rm "$NPU_CHECK_JSON"
    exit $status
fi
echo "The checker's findings are in $NPU_CHECK_JSON:"
grep -o '"kind":"[^"]*","summary":"[^"]*"' "$NPU_CHECK_JSON" | sort | uniq -c
echo "0 passed, $count failed, 0 skipped"
exit 1

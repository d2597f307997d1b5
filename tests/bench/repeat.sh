#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: repeat.sh COMMAND...
#
# Runs the command, and again for each line of input. A guest then boots once for all rounds.
set -e

"$@" </dev/null
while read -r _; do
    "$@" </dev/null
done

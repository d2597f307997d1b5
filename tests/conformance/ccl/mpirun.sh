#!/bin/sh
# SPDX-License-Identifier: MIT
# Launches the MPI example on one host, and on two.
set -eu

# This script is also mpirun's remote shell.
if [ "$1" = 10.77.0.2 ]; then
    shift
    exec nsenter --target "$SECOND_HOST" --net --uts sh -c "$*"
fi

self=$(realpath "$0")
example=$(realpath "$1")
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
passed=0
failed=0
skipped=0

# check HOSTS RANKS_ON_EACH REPORT: all four ranks end their line with REPORT.
# Open MPI 5 gives the local host a slot for each core, whatever --host says.
check() {
    status=0
    output=$("${self%/*}/../../two-hosts.sh" timeout 120 mpirun --allow-run-as-root -n 4 \
        --host "$1" --map-by "ppr:$2:node" --oversubscribe --bind-to none \
        --mca plm_rsh_agent "$self" --mca pml ob1 --mca btl self,tcp \
        --mca mpi_yield_when_idle 1 "$example") || status=$?
    if [ "$status" = 77 ]; then
        skipped=$((skipped + 1))
    elif [ "$status" = 0 ] && [ "$(echo "$output" | grep -c " of 4: $3\$")" = 4 ]; then
        passed=$((passed + 1))
    else
        printf 'on %s, wanted "%s":\n%s\n' "$1" "$3" "$output"
        failed=$((failed + 1))
    fi
}

check 10.77.0.1:4 4 "0 wrong, 1 hosts, 0 bytes from the network"
check 10.77.0.1:2,10.77.0.2:2 2 "0 wrong, 2 hosts, 200000 bytes from the network"
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ]

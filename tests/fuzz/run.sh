#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: run.sh FOLDER SECONDS TARGET...
# Runs the fuzzers FOLDER/TARGET in turn. Each keeps its corpus, log and findings beside itself.
set -uo pipefail

folder=$1 seconds=$2
shift 2
passed=0 failed=0

for target in "$@"; do
    seeds=()
    case $target in engines | vector) seeds=("$folder/seeds") ;; esac
    mkdir -p "$folder/$target.corpus"
    if "$folder/$target" -max_total_time="$seconds" -max_len=4096 -timeout=60 -seed=1 \
        -artifact_prefix="$folder/$target-" "$folder/$target.corpus" "${seeds[@]}" \
        >"$folder/$target.log" 2>&1; then
        echo "$target: $(tail -n 1 "$folder/$target.log")"
        ((passed += 1))
    else
        tail -n 60 "$folder/$target.log"
        ((failed += 1))
    fi
done

echo "$passed passed, $failed failed, 0 skipped"
((!failed))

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
    case $target in
    engines | vector) seeds=("$folder/seeds") ;;
    verifier | interpreter) seeds=("$(dirname "$0")/modules") ;;
    esac
    # A short run and a long one may be side by side.
    log=$folder/$target.$seconds.log
    mkdir -p "$folder/$target.corpus"
    if "$folder/$target" -max_total_time="$seconds" -max_len=4096 -timeout=60 -seed=1 \
        -artifact_prefix="$folder/$target-" "$folder/$target.corpus" "${seeds[@]}" \
        >"$log" 2>&1; then
        echo "$target: $(tail -n 1 "$log")"
        ((passed += 1))
    else
        tail -n 60 "$log"
        ((failed += 1))
    fi
done

echo "$passed passed, $failed failed, 0 skipped"
((!failed))

#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: run-suites.sh LOG_FOLDER NAME:SECONDS...
# Runs `make suite-NAME` for each, and adds up their last lines. A suite that does not build, dies,
# hangs, runs nothing or fails without saying so counts as one failure.
set -uo pipefail

logs=$1
shift
mkdir -p "$logs"
pattern='^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$'
total_passed=0 total_failed=0 total_skipped=0
summary=()

# timeout gives the suite a process group of its own, which Ctrl-C does not reach.
suite_pid=
trap 'kill "$suite_pid" 2>/dev/null; wait; exit 130' INT TERM HUP

for suite in "$@"; do
    name=${suite%:*} limit=${suite##*:} start=$SECONDS
    passed=0 failed=0 skipped=0 problem=
    echo "== $name"

    exec {output}> >(tee "$logs/$name.log")
    tee_pid=$!
    timeout --kill-after=10 "$limit" "${MAKE:-make}" "suite-$name" </dev/null >&"$output" {output}>&- &
    suite_pid=$!
    exec {output}>&-
    wait "$suite_pid"
    status=$?
    # Whatever the suite left running would keep the log open.
    kill -KILL -- "-$suite_pid" 2>/dev/null
    wait "$tee_pid"

    if [[ $(tail -n 1 "$logs/$name.log") =~ $pattern ]]; then
        passed=$((10#${BASH_REMATCH[1]})) failed=$((10#${BASH_REMATCH[2]}))
        skipped=$((10#${BASH_REMATCH[3]}))
        ((passed + failed + skipped)) || problem='ran no test'
        ((status && !failed)) && problem='failed outside its tests'
    else
        problem='ended without a result'
    fi
    ((status == 124 || status == 137)) && problem="timed out after $limit s"
    [[ $problem ]] && ((failed += 1))

    ((total_passed += passed, total_failed += failed, total_skipped += skipped))
    verdict=ok
    ((failed)) && verdict=FAILED
    summary+=("$(printf '%-28s %6d %6d %7d %7d  %s' "$name" "$passed" "$failed" "$skipped" \
        $((SECONDS - start)) "$verdict${problem:+: $problem}")")
done

printf '\n%-28s %6s %6s %7s %7s\n' suite passed failed skipped seconds
printf '%s\n' "${summary[@]}"
echo "$total_passed passed, $total_failed failed, $total_skipped skipped"
((total_passed && !total_failed))

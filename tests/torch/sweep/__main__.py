# SPDX-License-Identifier: MIT
"""Compares the NPU with the CPU on PyTorch's op_db and module_db."""

import argparse
import collections
import fnmatch
import json
import pathlib
import random
import sys
import time

from . import entries, runner, table

FORMAT = 2
DETAILS_SHOWN = 3
SAVE_INTERVAL = 10  # seconds


def parse_arguments():
    parser = argparse.ArgumentParser(prog="sweep", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        help="entries, or patterns such as 'masked.*' and 'module_db:*'",
    )
    add("--types", nargs="+", choices=runner.DTYPES, default=list(runner.DTYPES))
    add(
        "--slice",
        type=int,
        metavar="N",
        help="only N pairs of entry and type, drawn by the seed",
    )
    add("--seed", type=int, default=0)
    add("--runs", type=int, metavar="N", help="at most N comparisons for each pair")
    add("--labels", default="*", metavar="PATTERN", help="the first run and these, as in '*NaN*'")
    add("--results", type=pathlib.Path, metavar="FILE", help="JSON file to update")
    add(
        "--only",
        nargs="+",
        choices=[*table.STATUSES, "new"],
        help="by last status in --results",
    )
    add("--table", type=pathlib.Path, metavar="FILE", help="write the coverage page")
    add("--verbose", action="store_true", help="also list fallbacks and expected failures")
    return parser.parse_args()


def load_results(path):
    if not path or not path.exists():
        return {}
    stored = json.loads(path.read_text(encoding="utf-8-sig"))
    if stored.get("format") != FORMAT:
        print(f"{path} is not of format {FORMAT}, so the sweep starts afresh", file=sys.stderr)
        return {}
    return stored["results"]


def save_results(path, results):
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.write_text(json.dumps({"format": FORMAT, "results": results}))
    temporary.replace(path)


def choose(options, known, results):
    def matches(key, pattern):
        return any(fnmatch.fnmatchcase(name, pattern) for name in (key, key.partition(":")[2]))

    for pattern in options.names:
        if not any(matches(key, pattern) for key in known):
            sys.exit(f"no entry is named {pattern}")
    jobs = [
        (key, type_name)
        for key in known
        if any(matches(key, pattern) for pattern in options.names or ["*"])
        for type_name in options.types
        if not options.only
        or results.get(key, {}).get(type_name, {"status": "new"})["status"] in options.only
    ]
    if options.slice:
        jobs = [job for job in jobs if known[job[0]].supports(runner.DTYPES[job[1]])]
        jobs = sorted(random.Random(options.seed).sample(jobs, min(options.slice, len(jobs))))
    return jobs


def main():
    options = parse_arguments()
    known = entries.load()
    results = load_results(options.results)
    n = collections.Counter()
    jobs = choose(options, known, results)
    saved_at = time.monotonic()
    choice = runner.Choice(options.runs, options.labels)
    for (key, type_name), verdict in runner.sweep(known, jobs, choice):
        status = verdict["status"]
        n[status] += 1
        n["refused"] += verdict.get("refused", 0)
        results.setdefault(key, {})[type_name] = verdict
        if status == "failed" or (options.verbose and status in ("fallback", "expected")):
            for detail in verdict["details"][:DETAILS_SHOWN]:
                print(f"{status.upper()} {key} {type_name}: {detail}", flush=True)
        if options.results and time.monotonic() > saved_at + SAVE_INTERVAL:
            save_results(options.results, results)
            saved_at = time.monotonic()
    if options.results:
        save_results(options.results, results)
    if options.table:
        options.table.write_text(table.render({key: results.get(key, {}) for key in known}))
    print(f"{n['device']} on the device alone, {n['fallback']} with the CPU fallback")
    print(f"{n['expected']} failed as expected; the CPU refused {n['refused']} runs")
    print(f"{n['device'] + n['fallback']} passed, {n['failed']} failed, 0 skipped")
    return 1 if n["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

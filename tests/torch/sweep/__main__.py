# SPDX-License-Identifier: MIT
"""Compares the NPU with the CPU on PyTorch's op_db and module_db."""

import argparse
import collections
import fnmatch
import json
import pathlib
import random
import sys

from . import entries, runner, table

FORMAT = 1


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
    add("--results", type=pathlib.Path, metavar="FILE", help="JSON file to update")
    add(
        "--only",
        nargs="+",
        choices=[*table.MARKS, "new"],
        help="by last status in --results",
    )
    add("--table", type=pathlib.Path, metavar="FILE", help="write the coverage page")
    add("--verbose", action="store_true", help="also list what falls back")
    return parser.parse_args()


def load_results(path):
    if not path or not path.exists():
        return {}
    stored = json.loads(path.read_text(encoding="utf-8-sig"))
    if stored.get("format") != FORMAT:
        sys.exit(f"{path} is not of format {FORMAT}")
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
    for (key, type_name), verdict in runner.sweep(known, jobs, options.runs):
        status = verdict["status"]
        n[status] += 1
        results.setdefault(key, {})[type_name] = verdict
        if status in ("failed", "skipped") or (options.verbose and status == "fallback"):
            print(f"{status.upper()} {key} {type_name}: {verdict['detail']}", flush=True)
        if options.results and n.total() % 50 == 0:
            save_results(options.results, results)
    if options.results:
        save_results(options.results, results)
    if options.table:
        options.table.write_text(table.render({key: results.get(key, {}) for key in known}))
    print(f"{n['device']} on the device alone, {n['fallback']} with the CPU fallback")
    print(f"{n['device'] + n['fallback']} passed, {n['failed']} failed, {n['skipped']} skipped")
    return 1 if n["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

# SPDX-License-Identifier: MIT
"""The runners behind `make test` and `make bench`, and the set-up's check, on made-up input."""

import json
import os
import re
import signal
import subprocess

from support import ROOT, TestCase, environment, is_running, run, wait_for

RUNNER = ROOT / "tests/run-suites.py"
PASS = "echo 1 passed, 0 failed, 0 skipped"


class Runner(TestCase):
    def project(self, rules):
        folder = self.folder()
        text = "".join(f"{target}:\n\t@{command}\n" for target, command in rules.items())
        (folder / "Makefile").write_text(text)
        return folder


class Suites(Runner):
    def total(self, *commands, limit=100):
        folder = self.project({f"suite-{i}": command for i, command in enumerate(commands)})
        suites = [f"{i}:{limit}:1:1" for i in range(len(commands))]
        result = run(RUNNER, "logs", *suites, cwd=folder)
        return result.returncode, result.stdout.splitlines()[-1]

    def test_totals_add_up(self):
        result = self.total(
            "echo 2 passed, 0 failed, 1 skipped", "echo 8 passed, 0 failed, 0 skipped"
        )
        self.assertEqual(result, (0, "10 passed, 0 failed, 1 skipped"))

    def test_reported_failures_count_once(self):
        result = self.total("echo 2 passed, 3 failed, 0 skipped; false")
        self.assertEqual(result, (1, "2 passed, 3 failed, 0 skipped"))

    def test_a_broken_suite_fails_and_the_next_runs(self):
        for command in [
            "kill -KILL $$$$",
            "true",
            "echo 0 passed, 0 failed, 0 skipped",
            "echo 0 passed, 0 failed, 0 skipped; false",
            "echo 5 passed, 0 failed, 0 skipped; echo crashed",
        ]:
            with self.subTest(command):
                result = self.total(command, "echo 1 passed, 0 failed, 0 skipped")
                self.assertEqual(result, (1, "1 passed, 1 failed, 0 skipped"))

    def test_a_failure_after_the_tests_counts(self):
        result = self.total("echo 2 passed, 0 failed, 0 skipped; false")
        self.assertEqual(result, (1, "2 passed, 1 failed, 0 skipped"))

    def test_a_hang_fails(self):
        self.assertEqual(self.total("sleep 1000", limit=1), (1, "0 passed, 1 failed, 0 skipped"))

    def test_leftover_processes_do_not_block(self):
        result = self.total("sleep 1000 & echo 1 passed, 0 failed, 0 skipped")
        self.assertEqual(result, (0, "1 passed, 0 failed, 0 skipped"))


class SideBySide(Runner):
    def events(self, cores, **suites):
        """Each suite has CORES:SECONDS and a command. Returns their starts and ends, in order."""
        rules = {
            f"suite-{name}": f"echo +{name} >>events; {command}; echo -{name} >>events; {PASS}"
            for name, (_, command) in suites.items()
        }
        folder = self.project(rules)
        entries = [f"{name}:100:{plan}" for name, (plan, _) in suites.items()]
        self.output = self.succeeds(run(RUNNER, "--cores", cores, "logs", *entries, cwd=folder))
        return " ".join((folder / "events").read_text().split())

    def test_two_run_at_once_with_their_output_kept_apart(self):
        def meet(me, other):
            return (
                f"echo {me}1; touch {me}; until [ -e {other} ]; do sleep 0.01; done; echo {me}2; "
                "echo $$XDG_RUNTIME_DIR >&2"
            )

        self.events("2", a=("1:1", meet("a", "b")), b=("1:1", meet("b", "a")))
        folders = [re.search(f"== {n}\n(/.+)\n{n}1\n{n}2\n", self.output)[1] for n in "ab"]
        self.assertNotEqual(*folders)

    def test_heavy_suites_run_alone_and_first(self):
        nap = "sleep 0.1"
        events = self.events("2", a=("1:9", nap), b=("all:1", nap), c=("2:5", nap), d=("8:3", nap))
        self.assertEqual(events, "+c -c +d -d +b -b +a -a")

    def test_one_core_runs_one_at_a_time_and_the_longest_first(self):
        events = self.events(
            "1", a=("0.5:1", "true"), b=("0.5:9", "sleep 0.1"), c=("0.5:5", "true")
        )
        self.assertEqual(events, "+b -b +c -c +a -a")

    def test_an_interruption_ends_every_suite_and_starts_no_more(self):
        folder = self.project({f"suite-{n}": f"sleep 1000 & echo $$! >{n}; wait" for n in "abc"})
        command = [RUNNER, "--cores", "2", "logs", "a:100:1:3", "b:100:1:2", "c:100:1:1"]
        with subprocess.Popen(
            ["env", "--default-signal", *command],
            cwd=folder,
            env=environment(),
            stdout=subprocess.DEVNULL,
        ) as runner:
            files = [folder / name for name in "ab"]
            pids = [wait_for(lambda f=f: f.exists() and f.read_text().strip(), f) for f in files]
            runner.send_signal(signal.SIGINT)
            self.assertEqual(runner.wait(100), 130)
        wait_for(lambda: not any(map(is_running, pids)), "the suites to end")
        self.assertFalse((folder / "c").exists())


class Resuming(Runner):
    def setUp(self):
        self.tree = self.project({"suite-good": PASS, "suite-flaky": f"test -e logs/ok && {PASS}"})
        (self.tree / ".gitignore").write_text("logs\n")
        self.succeeds(run("git", "init", self.tree))
        self.commit()
        self.assertEqual(self.started(), ["good", "flaky"])

    def commit(self):
        git = "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false"
        script = f"git add . && {git} commit --no-verify --allow-empty -m change"
        self.succeeds(run("sh", "-c", script, cwd=self.tree))

    def started(self, options=("--resume",), **variables):
        suites = ["good:100:1:2", "flaky:100:1:1"]
        self.result = run(RUNNER, *options, "logs", *suites, cwd=self.tree, env=variables)
        return re.findall("-- started (.*)", self.result.stdout)

    def test_only_what_has_not_passed_runs_again(self):
        self.assertEqual((self.started(), self.result.returncode), (["flaky"], 1))
        (self.tree / "logs/ok").touch()
        self.assertEqual((self.started(), self.started()), (["flaky"], []))
        self.assertTrue(self.succeeds(self.result).endswith("\n2 passed, 0 failed, 0 skipped\n"))
        self.assertEqual(self.started(options=()), ["good", "flaky"])

    def test_another_commit_or_setting_starts_afresh(self):
        self.commit()
        self.assertEqual(self.started(), ["good", "flaky"])
        self.assertEqual(self.started(TESTS="a.*"), ["good", "flaky"])

    def test_a_changed_tree_neither_resumes_nor_is_remembered(self):
        (self.tree / "edit").touch()
        (self.tree / "logs/ok").touch()
        self.assertEqual(self.started(), ["good", "flaky"])
        (self.tree / "edit").unlink()
        self.assertEqual(self.started(), ["flaky"])


class Benchmarks(Runner):
    def bench(self, results, *rows, options=(), rounds=1):
        """A result is a value and a unit, or else a whole command."""
        command = """echo noise; echo '[{"value": %s, "unit": "%s"}]'"""
        commands = {n: r if isinstance(r, str) else command % r for n, r in results.items()}
        folder = self.project({f"measure-{name}": text for name, text in commands.items()})
        (folder / "out").write_text('[{"name": "earlier"}]')
        arguments = [*options, *(word for row in rows for word in ("--row", *row.split()))]
        script = ROOT / "tests/bench/run.py"
        result = run(script, "--rounds", str(rounds), "--output", "out", *arguments, cwd=folder)
        return result.returncode, json.loads((folder / "out").read_text())

    def test_ratio_is_above_one_where_we_beat_the_best_peer(self):
        rates = {"rate": (8, "GB/s"), "slow": (1, "GB/s"), "fast": (4, "GB/s")}
        times = {"time": (2, "us"), "long": (10, "us"), "short": (1, "us")}
        status, rows = self.bench(
            rates | times, "rate slow=S fast=F", "time long=L short=S", "time"
        )
        self.assertEqual(status, 0)
        self.assertEqual(
            [tuple(row.values())[:6] for row in rows],
            [
                ("rate", "GB/s", 8, 4, "F", 2),
                ("time", "us", 2, 1, "S", 0.5),
                ("time", "us", 2, None, None, None),
            ],
        )
        self.assertEqual(list(rows[0])[:6], ["name", "unit", "ours", "peer", "peer_name", "ratio"])

    def test_a_bad_measurement_fails_only_its_row(self):
        results = {"a": (1, "us"), "b": (1, "ms"), "zero": (0, "us"), "text": ("x", "us")}
        status, rows = self.bench(results, "a b=B", "zero", "text", "absent", "b")
        self.assertEqual((status, [row["name"] for row in rows]), (1, ["b"]))

    def test_a_command_that_stays_is_asked_again_and_one_that_ends_is_started_again(self):
        count = """echo "[{\\"value\\": $$n, \\"unit\\": \\"us\\"}]\""""
        results = {
            "stays": f"n=1; while {count} && read _; do n=$$((n + 1)); done",
            "ends": f"echo >>starts; n=$$(wc -l <starts)0; {count}",
            "fails_late": f"n=1; while {count} && read _; do :; done; false",
        }
        status, rows = self.bench(results, "stays ends=E", "fails_late", rounds=3)
        self.assertEqual((status, [(row["ours"], row["peer"]) for row in rows]), (1, [(2, 20)]))

    def test_the_figure_is_the_median_and_the_spread_is_the_quartiles_of_the_rounds(self):
        result = """echo "[{\\"value\\": $$n, \\"unit\\": \\"us\\"}]\""""
        turns = f"for n in %s; do {result}; read _ || break; done"
        results = {"ours": turns % "1 2 4 8 100", "peer": turns % "5 2 12 32 200"}
        results["slow"] = turns % "40 0"
        _, [row] = self.bench(
            results, "ours peer=P slow=S", options=["--role", "slow", "baseline"], rounds=5
        )
        self.assertEqual((row["ours"], row["ratio"], row["spread"]), (4, 3, [2, 4]))
        self.assertEqual(row["peers"][1]["ratio"], 10)

    def test_results_are_written_as_they_come_and_earlier_ones_can_be_kept(self):
        reads = """grep -q '"first"' out && echo '[{"value": 1, "unit": "us"}]'"""
        results = {"first": (1, "us"), "second": reads, "peer": (1, "us")}
        status, rows = self.bench(results, "first", "second peer=P", options=["--keep"])
        self.assertEqual([row["name"] for row in rows], ["earlier", "first", "second"])
        self.assertEqual(status, 0)

    def test_the_page_names_limits_absent_peers_and_rows_against_ourselves(self):
        results = dict.fromkeys(("sim.a", "sim.b", "sim.blocks_time_10x"), (2, "us"))
        results |= {"peer": (4200, "us"), "inline": (1, "us"), "us": (3, "us")}
        results["absent"] = """echo '[{"unavailable": "no such build"}]'"""
        _, rows = self.bench(
            results,
            "sim.a peer=P inline=I absent=A",
            "sim.b peer=P us=U",
            "sim.blocks_time_10x us=U",
            options=["--role", "inline", "limit", "--role", "us", "ourselves"],
        )
        folder = self.folder()
        (folder / "results").write_text(json.dumps(rows))
        heading = "| Row | Work | Ours | Peer | Its figure | Ratio | Spread |\n|---|\n"
        scaling = "\n| Unit | Time, `guest` | Time, `sim` |\n|---|\n| blocks | | %s |\n"
        stale = "".join(f"| `sim.{name}` | w | 9 | 9 | 9 | 9 |\n" for name in "abc")
        (folder / "page.md").write_text(heading + stale + scaling % "9")
        result = run(ROOT / "tests/bench/publish.py", "results", "page.md", cwd=folder)

        fresh = (
            "| `sim.a` | w | 2 µs | P; the limit is 1 µs, on I; not measured: A"
            " | 4,200 µs | 2100.00 | 2100.00 to 2100.00 |\n"
            "| `sim.b` | w | 2 µs | ourselves: U | 3 µs | 1.50 | 1.50 to 1.50 |\n"
            "| `sim.c` | w | not measured | | | | |\n"
        )
        self.assertEqual((folder / "page.md").read_text(), heading + fresh + scaling % "1.50")
        self.assertEqual((result.returncode, result.stderr), (1, "sim.c is not in results\n"))
        self.assertEqual(re.findall(r"sim\.\w+", (folder / "page.svg").read_text()), ["sim.a"])


class Flags(TestCase):
    def setUp(self):
        self.build = self.folder()

    def remade(self, targets, *settings):
        """The names of the files that make compiles on the way to the targets."""
        command = ["make", f"B={self.build}", *settings, *(self.build / t for t in targets)]
        output = self.succeeds(run(*command, cwd=ROOT))
        return [line.rpartition("/")[2] for line in output.splitlines() if line.startswith("  ")]

    def test_c_is_compiled_again_when_its_own_flags_change(self):
        targets = [f"obj/release/libnpu/src/base/{name}.o" for name in ("error", "extents")]
        targets.append("firmware/header.elf")
        odd = "CPPFLAGS=-DODD='\"a, #b%\"'"
        for settings, remade in [
            ([], ["error.o", "extents.o", "header.elf"]),
            ([], []),
            ([odd], ["error.o", "extents.o"]),
            ([odd], []),
            ([odd, "VERSION=9"], ["error.o", "header.elf"]),
            (["VERSION=9"], ["error.o", "extents.o"]),
        ]:
            self.assertEqual(self.remade(targets, *settings), remade, settings)

    def test_cxx_is_compiled_again_when_its_own_flags_change(self):
        """With a compiler that only makes its output, since PyTorch's headers take a minute."""
        compiler = self.build / "compiler"
        compiler.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\ntouch "$2"\n')
        compiler.chmod(0o755)
        (self.build / "torch").mkdir()
        for name in ("configured", "cxxflags"):
            (self.build / "torch" / name).touch()
        fake = [f"CXX={compiler}", "TORCH_CCACHE=", "TORCH_PYTHON=true"]
        core = "obj/torch/libnpu/bindings/torch/csrc/core"
        targets = [f"{core}/Event.o", f"{core}/Stream.o"]
        for settings, remade in [
            ([], ["pch.h.gch", "Event.o", "Stream.o"]),
            ([], []),
            (["TORCH_HOT="], ["Stream.o"]),
            (["CXXFLAGS=-g"], ["pch.h.gch", "Event.o", "Stream.o"]),
            (["CXXFLAGS=-g"], []),
        ]:
            self.assertEqual(self.remade(targets, *fake, *settings), remade, settings)


class SetUp(TestCase):
    def test_only_absent_packages_are_missing(self):
        result = run(ROOT / ".ci/packages.sh", "missing", "dpkg", "dpk", "awk", "no-such-package")
        self.assertEqual(self.succeeds(result).split(), ["dpk", "no-such-package"])

    def installed_by(self, *arguments):
        """What make asks apt-get for, on a system that has no package at all."""
        folder = self.folder()
        fakes = {"dpkg-query": "", "sudo": 'exec "$@"', "apt-get": f'echo "$@" >>{folder}/asked'}
        for name, script in fakes.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        (folder / "asked").touch()
        # `make SETUP=no test` passes its setting down.
        env = {"PATH": f"{folder}:{os.environ['PATH']}", "SETUP": ""}
        self.succeeds(run("make", f"B={folder}/build", *arguments, cwd=ROOT, env=env))
        return (folder / "asked").read_text().split()

    def test_make_installs_what_is_missing(self):
        for options in [], ["-j2"], ["-k", "V=1"], ["--no-print-directory"]:
            with self.subTest(options):
                self.assertIn("gcc-riscv64-unknown-elf", self.installed_by(*options, "setup"))

    def test_each_goal_of_the_manual_installs_its_packages(self):
        goals = {"host": "gcc", "vm": "kmod", "triton-env": "g++", "suite-ioctl": "check"}
        for goal, package in goals.items():
            with self.subTest(goal):
                # An old goal has nothing to build.
                self.assertIn(package, self.installed_by("--assume-old", goal, goal))

    def test_make_can_be_told_to_install_nothing(self):
        self.assertEqual(self.installed_by("-n", "setup"), [])
        self.assertEqual(self.installed_by("SETUP=no", "setup"), [])

    def test_only_a_python_on_the_command_line_gets_the_binding(self):
        python = "/nowhere/python"
        command = ["make", "-n", f"B={self.folder()}", "python-env"]
        named = self.succeeds(run(*command, f"PYTHON={python}", cwd=ROOT))
        self.assertIn(f"{python} -m pip install -q --no-build-isolation", named)
        self.assertNotIn(python, self.succeeds(run(*command, cwd=ROOT, env={"PYTHON": python})))

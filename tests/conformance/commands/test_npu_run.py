# SPDX-License-Identifier: MIT
"""npu-run, with C programs and shells. tests/torch/test_npu_run.py has PyTorch's part."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys

from support import BIN, LIMIT, ROOT, TestCase, environment, is_running, run, wait_for

NPU_RUN = BIN / "npu-run"
SAMPLE = ROOT / "build/tests/run-sample"
NONE = "no fallbacks to the CPU"


def device_records(path):
    return sum(
        event.get("cat") == "device" for event in json.loads(path.read_text())["traceEvents"]
    )


class Summary(TestCase):
    def says(self, line, *arguments, status=0):
        result = run(NPU_RUN, *arguments)
        self.assertEqual((result.returncode, result.stderr), (status, f"npu-run: {line}\n"))

    def test_a_command_that_uses_no_device(self):
        self.says(f"nothing ran on the device; {NONE}", "true")

    def test_processes_add_up_however_they_end(self):
        script = '"$0" fill=1; "$0" device=1 fill=20 _exit; "$0" fill=300 fallback=a kill'
        result = run(NPU_RUN, "sh", "-c", f"{script}; exit 0", SAMPLE)
        self.assertEqual(
            result.stderr.splitlines()[-1],
            "npu-run: 321 launches on devices 0, 1 from 3 processes; 1 fallback to the CPU (a 1)",
        )

    def test_a_forked_child_counts_only_its_own(self):
        self.says(
            "4 launches on device 0 from 2 processes; 3 fallbacks to the CPU (b 2, a 1)",
            *(SAMPLE, "fallback=a", "fork", "fill=2", "fallback=b", "_exit"),
        )

    def test_a_graph_counts_at_each_replay_traced_or_not(self):
        trace = self.folder() / "trace.json"
        for options in ([], ["--trace", trace]):
            self.says(
                f"12 launches on device 0 from 1 process; {NONE}", *options, SAMPLE, "replay=4"
            )
        self.assertEqual(device_records(trace), 12)

    def test_a_device_goes_by_its_place_in_the_machine(self):
        command = ("env", "ASCEND_RT_VISIBLE_DEVICES=1", SAMPLE, "fill=1")
        self.says(f"1 launch on device 1 from 1 process; {NONE}", *command)

    def test_no_fallback_is_lost_and_names_stay_on_the_line(self):
        steps = ["fallback=a\nb"] * 2 + [f"fallback=op{i:03}" for i in range(600)]
        self.says(
            "nothing ran on the device; 602 fallbacks to the CPU "
            "(a\\nb 2, op000 1, op001 1, op002 1, op003 1, others 596)",
            *(SAMPLE, *steps),
        )

    def test_an_outer_run_counts_an_inner_one(self):
        lines = run(NPU_RUN, NPU_RUN, SAMPLE, "fill=2").stderr.splitlines()
        self.assertEqual(lines, [f"npu-run: 2 launches on device 0 from 1 process; {NONE}"] * 2)

    def test_counts_of_another_version_are_not_guessed_at(self):
        self.says(
            f"nothing ran on the device; {NONE}; the counts of 1 process are unreadable",
            *("sh", "-c", 'head -c 65536 /dev/zero >"$NPU_RUN_DIR/tally-x"'),
        )


class Command(TestCase):
    def start(self, script, **options):
        process = subprocess.Popen(
            [NPU_RUN, "sh", "-c", script],
            env=environment({"TMPDIR": str(self.folder())}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self.addCleanup(process.communicate, timeout=LIMIT)
        self.addCleanup(process.kill)
        return process, process.stdout.readline()

    def test_arguments_and_input_stay_text(self):
        words = ["--cuda", "--", "a b", "$(false)", "'", "", "*", "\udcff"]
        script = 'cat; printf "%s|" "$@"'
        result = run(
            NPU_RUN, "--", "sh", "-c", script, "sh", *words, input="in|", errors="surrogateescape"
        )
        self.assertEqual(self.succeeds(result), "|".join(["in", *words, ""]))

    def test_the_command_starts_as_it_would_have(self):
        script = "grep '^Sig[BI]' /proc/self/status; echo ${LC_CTYPE-unset}"
        locale = {"LANG": "C", "LC_ALL": ""}
        direct = run("sh", "-c", script, env=locale)
        self.assertEqual(run(NPU_RUN, "sh", "-c", script, env=locale).stdout, direct.stdout)

    def test_exit_statuses(self):
        self.fails(run(NPU_RUN, SAMPLE, "_exit=7"), 7, "nothing ran")
        self.fails(run(NPU_RUN, SAMPLE, "kill"), -signal.SIGKILL, "nothing ran")
        self.fails(run(NPU_RUN, "sh", "-c", "kill -INT $$"), -signal.SIGINT, "nothing ran")
        self.fails(run(NPU_RUN, "no-such-program"), 127, "cannot run 'no-such-program'")
        self.fails(run(NPU_RUN, ROOT / "README.md"), 126, "Permission denied")
        self.assertEqual(run("sh", "-c", '"$0" true 2>&-', NPU_RUN).stdout, "")

    def test_signals_reach_the_command(self):
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            script = f"trap 'exit 9' {number:d}; echo; while sleep 0.05; do :; done"
            process, _ = self.start(script)
            process.send_signal(number)
            self.assertEqual(process.wait(LIMIT), 9)
            self.assertIn("nothing ran", process.stderr.read())

    def test_the_command_does_not_outlive_a_killed_run(self):
        process, pid = self.start("echo $$; exec sleep 600")
        process.kill()
        wait_for(lambda: not is_running(int(pid)), "the command's end")

    def test_ctrl_c_arrives_once(self):
        program = (
            "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, {2}); print('up', flush=True)\n"
            "print('codes', s.sigwaitinfo({2}).si_code, s.sigtimedwait({2}, 0.3))"
        )
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        process = subprocess.Popen(
            [NPU_RUN, sys.executable, "-c", program],
            preexec_fn=lambda: os.login_tty(theirs),
            env=environment(),
        )
        output = os.read(ours, 100)
        os.write(ours, b"\x03")
        self.assertEqual(process.wait(LIMIT), 0)
        while b"npu-run" not in output:
            output += os.read(ours, 1000)
        self.assertIn(b"codes 128 None", output)

    def test_it_leaves_no_file(self):
        folder = self.folder()
        self.succeeds(run(NPU_RUN, SAMPLE, "fill=1", env={"TMPDIR": str(folder)}))
        self.assertEqual(list(folder.iterdir()), [])


class Options(TestCase):
    def test_the_machine(self):
        result = run(NPU_RUN, "--devices", "3", "--memory", "1G", SAMPLE, "describe")
        self.assertEqual(self.succeeds(result).split(), [f"sim:{i}:1024" for i in range(3)])
        self.assertEqual(self.succeeds(run(NPU_RUN, "--devices=0", SAMPLE, "describe")), "")

    def test_variables(self):
        script = 'echo "$NPU_MIGRATE,$ASCEND_HOME_PATH"; test -d "$ASCEND_HOME_PATH"'
        for options, given, expected in (
            (["--cuda"], "", f"cuda,{ROOT}/build/ascend"),
            ([], "/usr", ",/usr"),
        ):
            result = run(NPU_RUN, *options, "sh", "-c", script, env={"ASCEND_HOME_PATH": given})
            self.assertEqual(self.succeeds(result).strip(), expected)

    def test_faults(self):
        faults = ("--inject", "slow,arg=1", "--inject", "memory-error,after=2")
        self.succeeds(run(NPU_RUN, *faults, SAMPLE, "fill=2"))
        self.fails(run(NPU_RUN, *faults, SAMPLE, "fill=3"), 1, "memory")

    def test_each_process_keeps_its_trace(self):
        folder = self.folder()
        (folder / "t.json").write_text("from an earlier run")
        script = 'cd /; "$0" fill=1; "$0" fill=2; "$0" fill=3 & "$0" fill=4; wait'
        self.succeeds(run(NPU_RUN, "--trace", "t.json", "sh", "-c", script, SAMPLE, cwd=folder))
        self.assertEqual(device_records(folder / "t.json"), 1)
        self.assertEqual(sorted(map(device_records, folder.glob("t.*.json"))), [2, 3, 4])

    def test_a_trace_that_the_command_names_keeps_its_name(self):
        script = '"$0" fill=1; NPU_TRACE=a.json "$0" fill=2; NPU_TRACE=b.json "$0" fill=3'
        for options, expected in (([], {}), (["--trace=t.json"], {"t.json": 1})):
            folder = self.folder()
            self.succeeds(run(NPU_RUN, *options, "sh", "-c", script, SAMPLE, cwd=folder))
            found = {path.name: device_records(path) for path in folder.iterdir()}
            self.assertEqual(found, expected | {"a.json": 2, "b.json": 3})

    def test_bad_options(self):
        for *arguments, message in (
            ("--cuda", "no command"),
            ("--devices=17", "true", "'17' is not a number from 0 to 16"),
            ("--memory=512", "true", "'512' is not a size from 16M to 256G"),
            ("--trace=/no/such/t.json", "true", "cannot write '/no/such/t.json'"),
            ("--trace=/tmp", "true", "is a folder"),
            ("--vm-arg=--root", "true", "--vm-arg needs --vm"),
        ):
            self.fails(run(NPU_RUN, *arguments), 2, message)
        result = run(NPU_RUN, "--devices=1", "true", env={"NPU_BACKEND": "drm"})
        self.fails(result, 125, "NPU_BACKEND is drm")

    def test_vm_without_npu_vm(self):
        site = self.folder()
        shutil.copytree(ROOT / "libnpu/tools/run/npu_run", site / "npu_run")
        program = "import sys, npu_run; sys.exit(npu_run.main())"
        result = run(sys.executable, "-c", program, "--vm", "true", cwd=site, env={"PATH": "/bin"})
        self.fails(result, 125, "--vm needs npu-vm")

    def test_a_guest(self):
        trace = self.folder() / "t.json"
        script = 'echo "$MINE"; "$0" describe fill=2; "$0" device=1 fill=3 fallback=a _exit=5'
        result = run(
            *(NPU_RUN, "--vm", "--memory=64M", "--trace", trace, "--vm-arg=--memory=512M"),
            *("sh", "-c", script, SAMPLE),
            env={"MINE": "a 'b", "NPU_BACKEND": "sim"},
        )
        line = "5 launches on devices 0, 1 from 2 processes; 1 fallback to the CPU (a 1)"
        self.fails(result, 5, line)
        mine, *devices = result.stdout.splitlines()
        self.assertEqual((mine, devices), ("a 'b", ["drm:0:64", "drm:1:64"]))
        self.assertEqual(device_records(trace), 2)


class AscendVariables(TestCase):
    def visible(self, ascend, **variables):
        variables |= {"ASCEND_RT_VISIBLE_DEVICES": ascend, "NPU_SIM_DEVICES": "4"}
        return run(SAMPLE, "describe", env=variables | {"NPU_BACKEND": "sim"})

    def indices(self, result):
        return [int(line.split(":")[1]) for line in self.succeeds(result).split()]

    def test_visible_devices(self):
        for text, expected in (("", []), ("-1", []), ("2", [2]), ("3, 1", [3, 1])):
            self.assertEqual(self.indices(self.visible(text)), expected)
        self.assertEqual(self.indices(self.visible("1", NPU_VISIBLE_DEVICES="2,3")), [3])
        self.fails(self.visible("x"), 1, 'ASCEND_RT_VISIBLE_DEVICES names "x"')
        self.fails(self.visible("1,1"), 1, "names device 1 twice")

    def test_the_list_ends_at_an_absent_device(self):
        result = self.visible("2,3,4,0")
        self.assertEqual(self.indices(result), [2, 3])
        self.assertEqual(result.stderr.count("names device 4, but there are 4"), 1)

    def test_launch_blocking(self):
        for value, expected in (("0", "pending\n"), ("1", "ended\n")):
            result = run(SAMPLE, "blocking", env={"ASCEND_LAUNCH_BLOCKING": value})
            self.assertEqual(self.succeeds(result), expected)

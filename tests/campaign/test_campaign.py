# SPDX-License-Identifier: MIT
"""npu-run --faults, over jobs in C and shell scripts."""

import os
import signal
import subprocess
from xml.etree import ElementTree

from campaigns import JOB, NPU_RUN, SAMPLE, CampaignCase, rows_of
from support import LIMIT, environment, is_running, run, wait_for

FAULT = "--inject=memory-error,launch=0"


def script(text, *arguments):
    """A job in which `work` is two launches, and fails if a fault strikes them."""
    return ("sh", "-c", f'work() {{ "$0" fill=2; }}; {text}', SAMPLE, *arguments)


class Outcomes(CampaignCase):
    def outcome(self, *arguments, status):
        (row,) = self.campaign(*arguments, status=status)
        return row.outcome

    def test_a_fault_strikes_a_job_once_so_that_its_restart_recovers(self):
        rows = self.campaign("--fault-runs=10", JOB, "sturdy", status=0)
        self.assertEqual([row.outcome for row in rows], ["recovered"] * 10)
        kinds = ["bit-flip", "out-of-memory", "kill", "memory-error", "engine-hang"]
        self.assertEqual([row.kind for row in rows], kinds * 2)
        self.assertIn("48 launches, 18 allocations and 16 collective calls", self.said)
        self.assertIn("run 10 of 10: engine-hang,", self.said)
        self.assertIn("recovered: kill at all_reduce on device", self.said)

    def test_every_rank_is_killed_at_every_collective_and_no_point_is_repeated(self):
        rows = self.campaign("--fault-kinds= KILL", "--fault-runs=99", JOB, "plain", status=0)
        self.assertEqual({row.outcome for row in rows}, {"failed cleanly"})
        self.assertCountEqual(
            [row.fault for row in rows],
            [f"kill,rank={r},device={r},after={n}" for r in range(2) for n in range(4)],
        )

    def test_a_hang_and_a_corruption_are_found_and_their_commands_repeat_them(self):
        faults = ["--inject=out-of-memory,rank=1,after=1", "--inject=bit-flip,rank=0,after=2"]
        hang, flip = self.campaign(*faults, "--fault-timeout=5", JOB, "fragile", status=1)
        self.assertEqual((hang.outcome, flip.outcome), ("hung", "different result"))
        self.assertIn("2 runs: 1 hung, 1 different result", self.said)
        # 2 * 16 * (1 + 2 + 3 + 4) is 320. The flip adds 128 to one rank's share of one sum.
        lines = self.succeeds(run("sh", "-c", flip.command)).splitlines()
        self.assertCountEqual(lines, ["rank 0 has 448", "rank 1 has 448"])

    def test_the_seed_decides_and_a_longer_campaign_extends_a_shorter_one(self):
        def faults(*options):
            rows = self.campaign(*options, "--fault-kinds=kill", SAMPLE, "fill=500", status=0)
            return [row.fault for row in rows]

        longer = faults("--fault-runs=3")
        self.assertRegex(longer[0], r"^kill,device=0,launch=\d+$")
        self.assertEqual(faults("--fault-runs=2"), longer[:2])
        self.assertNotEqual(faults("--fault-runs=2", "--fault-seed=0"), longer[:2])
        self.assertEqual(faults("--fault-minutes=.00001"), longer[:1])

    def test_a_recovery_may_print_more_but_not_less(self):
        retry = 'echo a; work || { echo "again"; echo a; }; echo b'
        self.assertEqual(self.outcome(FAULT, *script(retry), status=0), "recovered")
        lose = "echo a; work && echo a; true"
        self.assertEqual(self.outcome(FAULT, *script(lose), status=1), "different result")

    def test_a_killed_process_loses_no_line_in_its_buffer(self):
        job = script('"$0" print=7 fill=2 || work')
        self.assertEqual(self.outcome("--inject=kill,launch=1", *job, status=0), "recovered")

    def test_clean_runs_that_differ_are_noticed_and_a_pattern_mends_that(self):
        job = script('work; echo "process $$: loss $?"')
        self.assertEqual(self.outcome(FAULT, *job, status=0), "not compared")
        self.assertIn("two clean runs differ (the output lacks 'process ", self.said)
        outcome = self.outcome(FAULT, "--fault-match=loss .*", *job, status=1)
        self.assertEqual(outcome, "different result")

    def test_a_named_file_is_compared_and_an_old_one_does_not_count(self):
        for text, status, message in (
            ("echo $$; work; echo same >file", 0, "recovered"),
            ("work; echo $? >file", 1, "'file' differs"),
            ("work && echo same >file; true", 1, "'file' was not written"),
        ):
            self.campaign(FAULT, "--fault-result=file", *script(text), status=status)
            self.assertIn(message, self.said)

    def test_a_fault_that_does_not_strike_is_no_recovery(self):
        rows = self.campaign("--inject=kill", "--inject=meteor", SAMPLE, "fill=1", status=1)
        self.assertEqual([row.outcome for row in rows], ["not reached", "error"])
        self.assertIn('"meteor" is not one of', self.said)

    def test_nor_is_one_that_is_armed_and_finds_no_command_to_hit(self):
        faults = [
            "--inject=memory-error,rank=0,collective=4,launch=0",
            "--inject=engine-hang,rank=1,collective=4,launch=0",
            "--inject=firmware-crash,after=100000",
            "--inject=memory-error,rank=0,collective=3,launch=0",
            "--inject=slow,arg=1",
        ]
        rows = self.campaign(*faults, JOB, "parting", status=0)
        self.assertEqual(
            [row.outcome for row in rows], ["not reached"] * 3 + ["failed cleanly", "recovered"]
        )
        self.assertIn("barrier on device 0; no device failed", self.said)


class Refusals(CampaignCase):
    def test_jobs_that_allow_no_campaign(self):
        resumes = script("test -e done || work; touch done")
        for arguments, message in (
            (["true"], "nothing ran on the device"),
            (["no-such-program"], "cannot run 'no-such-program': No such file"),
            (script("echo why >&2; exit 3"), "| why\nnpu-run: clean run 1 gave exit status 3"),
            (resumes, "remove it with --fault-prepare"),
            (["--fault-prepare=false", *resumes], "--fault-prepare gave exit status 1"),
            (["--fault-result=absent", *resumes], "clean run 1 did not write 'absent'"),
            (["--fault-match=x", *script("work")], "matches nothing"),
            (["--inject=kill", *script("work")], "no run reached its fault"),
        ):
            self.campaign(*arguments, status=125)
            self.assertIn(message, self.said)
        (row,) = self.campaign(FAULT, "--fault-prepare=rm -f done", *resumes, status=0)
        self.assertTrue(row.command.startswith("sh -c 'rm -f done' && "), row.command)

    def test_bad_options(self):
        self.fails(run(NPU_RUN, "--fault-seed=0", "true"), 2, "--fault-seed needs --faults")
        for options, message in (
            (["--fault-runs=0"], "at least one"),
            (["--fault-minutes=nan"], "not a number above 0"),
            (["--fault-kinds=kill,"], "'' is not one of: bit-flip"),
            (["--fault-match=("], "no regular expression"),
            (["--fault-junit=/no/folder/file"], "cannot write"),
            (["--check"], "--check does not go with --faults"),
            (["--inject=kill", "--fault-runs=2"], "nothing to choose"),
        ):
            self.fails(run(NPU_RUN, "--faults", *options, "true"), 2, message)


class Reports(CampaignCase):
    def test_any_text_survives_the_command_and_the_xml(self):
        words = [b"", b"a b", b"it's $HOME `x` \\", b"two\nlines\n", b"\xff\x01\x1b7", "é".encode()]
        folder = self.folder()
        job = script(
            'printf "%s|" "$@" >words; work; printf "$?]]><a>&\\0\\33\\377\\357\\277\\276"', *words
        )
        (row,) = self.campaign(FAULT, "--fault-junit=j.xml", *job, status=1, cwd=folder)

        (folder / "words").unlink()
        again = run("bash", "-c", row.command, cwd=folder, text=False)
        self.assertTrue(again.stdout.startswith(b"1]]>"), again)
        self.assertEqual((folder / "words").read_bytes(), b"|".join(words) + b"|")

        suite = ElementTree.parse(folder / "j.xml").find("testsuite")
        self.assertEqual([suite.get(name) for name in ("tests", "failures", "errors")], list("110"))
        failure = suite.find("testcase[@name='memory-error,launch=0']/failure")
        self.assertEqual(failure.get("type"), "different result")
        self.assertIn(row.command, failure.text)
        self.assertIn(r"1]]><a>&\x00\x1b\xff\ufffe", suite.find("testcase/system-out").text)
        self.assertIn("uncorrectable", suite.find("testcase/system-err").text)


class Processes(CampaignCase):
    # After a fault it leaves an orphan that ignores SIGTERM, in a session of its own.
    ORPHAN = """work || (setsid sh -c 'trap "" TERM; echo $$ >new; mv new pid; exec sleep 999' &)"""

    def start(self, then):
        folder = self.folder()
        process = subprocess.Popen(
            [
                NPU_RUN,
                "--faults",
                FAULT,
                "--fault-junit=j.xml",
                "--fault-timeout=999",
                *script(f"{self.ORPHAN}; {then}"),
            ],
            cwd=folder,
            env=environment({"TMPDIR": str(folder)}),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(process.stdout.close)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        wait_for((folder / "pid").exists, "the orphan")
        return process, folder, int((folder / "pid").read_text())

    def test_a_process_that_outlives_the_job_is_a_hang_and_is_ended(self):
        process, _, orphan = self.start("true")
        self.assertEqual(process.wait(LIMIT), 1)
        self.assertEqual(rows_of(process.stdout.read())[0].outcome, "hung")
        self.assertFalse(is_running(orphan))

    def test_a_process_is_asked_to_end_even_if_its_parent_was_there_at_first(self):
        folder = self.folder()
        child = """sh -c 'trap "touch asked; exit" TERM; touch ready; sleep 999 & wait'"""
        job = script(f"work || {{ ({child}; true) & until test -e ready; do sleep 0.1; done; }}")
        (row,) = self.campaign(FAULT, *job, status=1, cwd=folder)
        self.assertEqual(row.outcome, "hung")
        self.assertTrue((folder / "asked").exists())

    def test_ctrl_c_ends_every_process_and_leaves_a_report(self):
        process, folder, orphan = self.start('test -z "$NPU_INJECT" || sleep 999')
        os.killpg(process.pid, signal.SIGINT)
        self.assertEqual(process.wait(LIMIT), -signal.SIGINT)
        self.assertFalse(is_running(orphan))
        self.assertIn("interrupted", ElementTree.parse(folder / "j.xml").find(".//error").text)
        self.assertEqual(list(folder.glob("npu-run-*")), [])

    def test_so_does_killing_npu_run(self):
        process, _, orphan = self.start('test -z "$NPU_INJECT" || sleep 999')
        os.killpg(process.pid, signal.SIGKILL)
        wait_for(lambda: not is_running(orphan), "the orphan to end")

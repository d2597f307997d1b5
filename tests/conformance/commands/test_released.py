# SPDX-License-Identifier: MIT
"""What each release left in tests/released: libnpu's ABI, and the files that C wrote."""

import json
import re

from support import BIN, NPU_VM, ROOT, TestCase, run, temporary_folder

RELEASED = ROOT / "tests/released"
RELEASES = sorted(path for path in RELEASED.iterdir() if path.is_dir())
EXAMPLE = ROOT / "build/examples/custom_kernel"
SIM = {"NPU_BACKEND": "sim"}
ABI_CHANGED = 4  # a bit of abidiff's exit status


class Abi(TestCase):
    @classmethod
    def setUpClass(cls):
        described = run(RELEASED / "describe-abi.sh", ROOT / "build/lib/libnpu.so")
        assert described.returncode == 0, described.stderr
        assert "name='npu_tensor'" in described.stdout, "libnpu has no debug information: use -g"
        cls.today = described.stdout
        cls.changed = temporary_folder(cls.addClassCleanup) / "today.abi"

    def compare(self, release, description):
        self.changed.write_text(description)
        return run("abidiff", "--no-added-syms", release / "libnpu.abi", self.changed)

    def test_it_has_only_grown(self):
        self.assertTrue(RELEASES)
        for release in RELEASES:
            with self.subTest(release.name):
                self.succeeds(self.compare(release, self.today))

    def test_a_released_version_gains_no_function(self):
        """Otherwise the loader would take that release for good enough to run a newer program."""

        def symbols(description):
            return set(re.findall(r"<elf-symbol name='(\w+)' version='([^']+)'", description))

        for release in RELEASES:
            old = symbols((release / "libnpu.abi").read_text())
            versions = {version for _, version in old}
            self.assertTrue(old)
            self.assertEqual({pair for pair in symbols(self.today) if pair[1] in versions}, old)

    def test_each_kind_of_break_is_noticed(self):
        long = re.search(r"<type-decl name='long int' [^>]*id='([^']*)'", self.today)[1]
        for culprit, pattern, replacement in [
            ("npu_stream_query", r"\bnpu_stream_query\b", "npu_stream_ask"),
            ("LIBNPU_0.1", r"LIBNPU_0\.1", "LIBNPU_9"),
            ("NPU_BF16", r"(name='NPU_BF16' value=')\d+", r"\g<1>99"),
            (
                "device_state",
                r"(offset-in-bits=')128('>\s*<var-decl name='device_state)",
                r"\g<1>96\2",
            ),
            (
                "npu_pool_trim",
                r"(decl name='npu_pool_trim'.*\s*<parameter type-id=')[^']*",
                rf"\1{long}",
            ),
        ]:
            with self.subTest(culprit):
                result = self.compare(RELEASES[0], re.sub(pattern, replacement, self.today))
                self.assertTrue(result.returncode & ABI_CHANGED, result.stdout + result.stderr)
                self.assertIn(culprit, result.stdout)


class Files(TestCase):
    def test_a_core_dump_is_decoded(self):
        for release in RELEASES:
            decoded = self.succeeds(run(BIN / "npu-smi", "dump", release / "core-dump"))
            for line in [
                r"device: +0000:01:00.0",
                rf"firmware: +{release.name}",
                r"fault: +uncorrectable memory error at 0x",
                r"process: +custom_kernel \(pid \d+\), context 1 \(direct\), queue 1",
                r"ID +0x3055504e00000001",
                r"dma engine, type 0x10, flags 0x00, 32 bytes",
                rf"firmware {release.name} is up",
            ]:
                self.assertRegex(decoded, line)

    def test_what_reads_an_old_trace_reads_a_new_one(self):
        """Only other programs read traces, so the format may only have grown."""

        def read(path):
            trace = json.loads(path.read_text())
            events = trace["traceEvents"]
            work = [event for event in events if event.get("cat") == "device"]
            self.assertEqual(trace["npuTraceVersion"], 1)
            self.assertEqual(
                [(e["args"]["engine"], e["args"]["bytes"]) for e in work],
                [("dma", 64), ("vector", 48), ("dma", 16), ("dma", 16)],
            )
            return {
                (e["ph"], e.get("cat"), key) for e in events for key in [*e, *e.get("args", ())]
            }

        path = self.folder() / "trace.json"
        self.succeeds(run(EXAMPLE, env=SIM | {"NPU_TRACE": str(path)}))
        for release in RELEASES:
            self.assertLessEqual(read(release / "trace.json"), read(path))

    def test_an_old_firmware_runs_a_program(self):
        expected = self.succeeds(run(EXAMPLE, env=SIM))
        for release in RELEASES:
            image = release / "npu-fw.bin"
            in_process = run(EXAMPLE, env=SIM | {"NPU_FIRMWARE": str(image)})
            self.assertEqual(self.succeeds(in_process), expected)
            in_guest = run(NPU_VM, "--firmware", image, "--", EXAMPLE)
            self.assertEqual(self.succeeds(in_guest), expected)

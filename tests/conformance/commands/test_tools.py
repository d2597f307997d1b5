# SPDX-License-Identifier: MIT
"""npu-smi and npu-bench."""

import json
import os
import struct
import subprocess

from support import BIN, ROOT, TestCase, environment, run, temporary_folder, wait_for

SMI = BIN / "npu-smi"
BENCH = BIN / "npu-bench"
EXAMPLE = ROOT / "build/examples/fashion_mnist"
SIM = {"NPU_BACKEND": "sim"}
TRAINING_SET_BYTES = 60000 * 784


class InProcess(TestCase):
    def smi(self, *arguments, **variables):
        return run(SMI, *arguments, env=SIM | variables)

    def test_table_and_json_list_the_devices(self):
        devices = json.loads(self.succeeds(self.smi("--json", NPU_SIM_DEVICES="3")))["devices"]
        self.assertEqual([device["index"] for device in devices], [0, 1, 2])
        self.assertEqual(len({device["uuid"] for device in devices}), 3)
        self.assertEqual(devices[0]["memory_total"], 4 << 30)
        self.assertEqual(self.succeeds(self.smi(NPU_SIM_DEVICES="3")).count(devices[0]["name"]), 3)

    def test_watch_prints_a_line_of_json_a_round(self):
        output = self.succeeds(self.smi("watch", "--json", "-d", "1", "-n", "0.01", "-c", "3"))
        rounds = [json.loads(line)["devices"] for line in output.splitlines()]
        self.assertEqual([[device["index"] for device in found] for found in rounds], [[1]] * 3)

    def test_a_process_is_listed_safely_and_can_be_made_to_fail(self):
        program = os.fsencode(self.folder()) + b'/a"\\\x1b[2J\xc3\xa9\xff'
        os.symlink(EXAMPLE, program)
        with subprocess.Popen(
            [program, "--epochs", "1000"],
            env=environment(SIM),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as trainer:
            try:

                def busy():
                    device = json.loads(self.succeeds(self.smi("--json")))["devices"][0]
                    ours = [p for p in device["processes"] if p["pid"] == trainer.pid]
                    return ours and ours[0]["utilization"] and ours[0]

                process = wait_for(busy, "the process to show as busy")
                self.assertRegex(process["name"], r'^a"\\.\[2J')
                table = self.succeeds(self.smi())
                self.assertRegex(table, rf'{trainer.pid} +a"\\\?\[2J')
                self.succeeds(self.smi("inject", f"Memory_Error,pid={trainer.pid}"))
                self.assertIn("memory", trainer.communicate(timeout=100)[1])
                self.assertEqual(trainer.returncode, 1)
            finally:
                trainer.kill()

    def test_bad_arguments_are_named(self):
        for *arguments, status, message in [
            ("--device", "7", 1, "no device 7"),
            ("--device", "x", 2, "'x'"),
            ("watch", "--interval", "0", 2, "--interval"),
            ("--count", "2", 2, "for 'watch'"),
            ("frobnicate", 2, "frobnicate"),
            ("inject", 2, "usage"),
            ("inject", "earthquake", 2, "earthquake"),
        ]:
            with self.subTest(arguments):
                self.fails(self.smi(*arguments), status, message)

    def test_bench_measures_what_is_named(self):
        output = self.succeeds(run(BENCH, "--json", "launch_sync", "Copy_H2D", env=SIM))
        rows = [(row["name"], row["unit"], row["value"] > 0) for row in json.loads(output)]
        self.assertEqual(rows, [("launch_sync", "us", True), ("copy_h2d", "GB/s", True)])
        self.fails(run(BENCH, "frobnicate", env=SIM), 1, "frobnicate")

    def test_bench_prints_a_collectives_table(self):
        options = ["--ranks", "2", "--min", "1K", "--max", "4K", "reduce_scatter"]
        title, _, *lines = self.succeeds(run(BENCH, "ccl", *options, env=SIM)).splitlines()
        self.assertIn("reduce_scatter of f32 on 2 ranks", title)
        rows = [line.split() for line in lines]
        self.assertEqual((rows[0][0], rows[-1][0]), ("1024", "4096"))
        self.assertEqual({row[-1] for row in rows}, {"0"})
        self.fails(run(BENCH, "ccl", "--min", "2K", "--max", "1K", env=SIM), 1, "--min is above")

    def test_bench_gives_no_figure_for_work_that_failed(self):
        result = run(
            BENCH, "--json", "launch_sync", env=SIM | {"NPU_INJECT": "memory-error,after=9"}
        )
        self.fails(result, 1, "launch_sync")
        self.assertEqual(json.loads(result.stdout), [])


def dump(version=1, extra=b"", log=b"first\nsecond \x1b[2J\n", packet_bytes=16, log_size=None):
    packet = struct.pack("<BBHIQ", 0x21, 0, 16, 0xABC, 0x1122)
    body = struct.pack("<Q16s32s16s2I", 86400 * 10**9, b"0000:01:00.0", b"1.2", b"x" * 16, 42, 7)
    body += struct.pack("<7Q", 1, 4, 0, 0, 2, 0x8000, 0)
    body += struct.pack("<6I3Q208s", 1, 2, 1, 1, 5, packet_bytes, 0xDEAD000, 64, 0x1040, packet)
    size = len(log) if log_size is None else log_size
    header = struct.pack("<4I", 0x504D444E, version, 16 + len(body) + len(extra), size)
    return header + body + extra + log


class Dumps(TestCase):
    def decode(self, data):
        path = self.folder() / "data"
        path.write_bytes(data)
        return run(SMI, "dump", path)

    def test_every_part_is_decoded(self):
        output = self.succeeds(self.decode(dump(extra=b"a later field")))
        for text in [
            "1970-01-02 00:00:00 UTC",
            "access to the unmapped address 0xdead000",
            "xxxxxxxxxxxxxxxx (pid 42), context 7 (direct), queue 5",
            "illegal instruction",
            "cube engine, type 0x21, flags 0x00, 16 bytes, tag 0xabc",
            "000: 21 00 10 00 bc 0a 00 00 22 11",
            "firmware log:\n  first\n  second ?[2J\n",
        ]:
            self.assertIn(text, output)

    def test_bad_dumps_are_refused(self):
        for data, message in [
            (b"", "not a core dump"),
            (b"text" * 200, "not a core dump"),
            (dump(version=2), "version 2"),
            (dump()[:100], "cut short"),
            (dump()[:-1], "cut short"),
            (dump(log_size=2**32 - 1), "damaged"),
            (dump(packet_bytes=209), "damaged"),
        ]:
            with self.subTest(message):
                self.fails(self.decode(data), 1, message)
        self.fails(run(SMI, "dump", "/no/such/dump"), 1, "/no/such/dump")


class Guest(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot("--npus", "2", "--root", cwd=temporary_folder(cls.addClassCleanup))

    def devices(self):
        return json.loads(self.sh("npu-smi --json"))["devices"]

    def test_a_running_process_shows_until_the_firmware_crashes(self):
        pid = int(self.sh(f"NPU_VISIBLE_DEVICES=1 {EXAMPLE} --epochs 1000 >log 2>&1 & echo $!"))
        self.sh.wait_for("grep epoch log")
        wait_for(lambda: self.devices()[1]["utilization"], "the device to show as busy")
        idle, busy = self.devices()
        self.assertEqual((idle["pci_bus"], idle["processes"]), ("0000:01:00.0", []))
        [process] = busy["processes"]
        self.assertEqual((process["pid"], process["name"]), (pid, "fashion_mnist"))
        self.assertGreater(process["memory_used"], TRAINING_SET_BYTES)
        self.assertGreaterEqual(busy["memory_used"], process["memory_used"])

        self.sh("npu-smi --device 1 inject firmware-crash")
        self.sh.wait_for("grep '^fashion_mnist: .*reset' log")
        self.sh.wait_for("npu-smi dump")
        decoded = self.sh("npu-smi dump")
        self.assertRegex(decoded, r"device: +0000:02:00.0")
        self.assertRegex(decoded, r"cause: +firmware crash")
        self.assertRegex(decoded, r"CRASH_CAUSE +0x0+13 +hardware error")

    def test_an_ordinary_user_cannot_crash_the_device(self):
        command = "setpriv --reuid 1000 --regid render --clear-groups npu-smi inject firmware-crash"
        if os.geteuid() != 0:
            command = command.replace("1000", str(os.geteuid()))
        status, output = self.sh.run(command)
        self.assertEqual(status, 1)
        self.assertRegex(output, "root|permi")

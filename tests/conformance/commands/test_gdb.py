# SPDX-License-Identifier: MIT
"""gdb on the firmware, on sim and in a guest. tests/unit/model/gdb.c covers the protocol."""

import os
import re
import signal
import subprocess
import time

from support import BIN, LIMIT, NPU_VM, ROOT, TestCase, environment, run, wait_for

SAMPLE = ROOT / "build/tests/gdb-sample"
ELF = ROOT / "build/lib/firmware/npu/npu-fw.elf"
# The sample's own time-out. The firmware's are 3 s, on sim and in the driver.
PATIENCE_MS = 4000
STOP_MS = 6000
LONG_STOP = f"shell sleep {STOP_MS // 1000}"
SHARED = "((struct npu_shared *)0x10000000)"
DELAY = "((struct npu_packet_delay *)0x20000000)"


def batch(*commands):
    return ["-nx", "-batch", *(word for command in commands for word in ("-ex", command))]


class Process:
    def __init__(self, test, *command, env=None):
        self._log = test.folder() / "output"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                command, env=environment(env), stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        test.addCleanup(self.popen.communicate)
        test.addCleanup(self.popen.terminate)

    def await_text(self, text):
        wait_for(lambda: self.popen.poll() is not None or text in self._log.read_text(), text)
        assert text in self._log.read_text(), self._log.read_text()

    def finish(self):
        self.popen.communicate(timeout=LIMIT)
        assert self.popen.returncode == 0, self._log.read_text()
        return self._log.read_text()


class Debugging(TestCase):
    def times(self, program):
        """How long the sample's work took by the device's clock and by its own."""
        output = program.finish()
        self.assertTrue(match := re.search(r"result 42 device (\d+) host (\d+)", output), output)
        return int(match[1]), int(match[2])


class Sim(Debugging):
    def setUp(self):
        self.socket = self.folder() / "gdb socket"
        self.variables = {"NPU_BACKEND": "sim", "NPU_GDB_FIRMWARE": str(self.socket)}

    def start(self):
        program = Process(self, SAMPLE, env=self.variables)
        program.await_text(f"waits for gdb: target remote {self.socket}")
        return program

    def gdb(self, *commands):
        attach = f"target remote {self.socket}"
        return Process(self, "gdb-multiarch", ELF, *batch(attach, *commands))

    def test_a_session_at_the_level_of_the_source(self):
        program = self.start()
        output = self.gdb(
            "stepi",
            'printf "pc %d, sp %#x\\n", $pc, $sp',
            f"watch -location {SHARED}->log_write",
            "continue",
            "delete",
            "break run_delay",
            "continue",
            "backtrace",
            f'printf "delay %d\\n", {DELAY}->nanoseconds',
            "call put_number(4711, 10)",
            f'printf "log %s", {SHARED}->log',
            "x/gx 0x30000000",
            "delete",
            "next",
            "finish",
            "set var $t6 = 0x1234",
            "set var queues[4000].since = 77",
            "maintenance flush register-cache",
            'printf "written %#x %d\\n", $t6, queues[4000].since',
        ).finish()
        for pattern in (
            "pc 4, sp 0x400000",
            r"Hardware watchpoint 1: .*log_write\s+Old value = 0\s+New value = [1-9]",
            r"Breakpoint 2, run_delay \(queue=.*\) at firmware/packet.c:\d+",
            r"#\d .* main \(\) at firmware/main.c",
            "delay 12345",
            r"log \[\d+\] firmware \S+ is up\n4711",
            "Cannot access memory at address 0x30000000",
            "Value returned is .* OUTCOME_",
            "written 0x1234 77",
            "detached",
        ):
            self.assertRegex(output, pattern)
        self.times(program)
        self.assertFalse(self.socket.exists())

    def test_no_time_out_runs_during_a_long_stop(self):
        program = self.start()
        self.gdb("break run_delay", "continue", LONG_STOP).finish()
        device, host = self.times(program)
        self.assertLess(device, host - STOP_MS / 2)

    def test_a_gdb_that_dies_is_a_detach_and_the_next_can_interrupt(self):
        program = self.start()
        self.gdb("break run_delay", "continue", "python import os; os._exit(0)").finish()
        program.await_text("result 42")
        gdb = self.gdb("set debug remote 1", "continue", "set debug remote 0", "backtrace")
        gdb.await_text("Sending packet: $c#")
        gdb.popen.send_signal(signal.SIGINT)
        self.assertRegex(gdb.finish(), r"(?s)received signal SIGINT.*#0 .*main \(\)")
        self.times(program)

    def test_a_file_in_the_way_is_named_and_kept(self):
        self.socket.write_text("notes")
        message = f"NPU_GDB_FIRMWARE: cannot listen on {self.socket}: File exists"
        self.fails(run(SAMPLE, env=self.variables), 1, message)
        self.assertEqual(self.socket.read_text(), "notes")


class Guest(Debugging):
    def test_no_time_out_runs_while_either_gdb_has_it_stopped(self):
        name = f"gdb-test-{os.getpid()}"
        script = f'echo {PATIENCE_MS} > /sys/class/accel/accel0/device/job_timeout_ms && "$0"'
        guest = Process(
            self,
            *(NPU_VM, "--name", name, "--root", "--gdb", "--gdb-firmware"),
            *("--memory", "512M", "--npu-memory", "64M", "--cpus", "2"),
            *("--", "sh", "-c", script, SAMPLE),
            env={"NPU_SUBMIT": "fenced"},
        )
        control = (BIN / "npu-vm-ctl", "--vm", name)
        guest.await_text("the kernel waits for gdb")
        self.assertIn("the kernel waits too", run(*control, "gdb-firmware").stderr)
        start = time.monotonic()

        # The third job follows the first time stamp and a fill, and holds the DELAY packet.
        stop = ("break *npu_ioctl_submit", "ignore $bpnum 2", "continue", LONG_STOP, "delete")
        # It stays attached through the firmware's stop, and must hear nothing of that.
        stay = ("break *npu_context_destroy", "continue")
        kernel = Process(self, *control, "gdb", *batch(*stop, *stay))
        kernel.await_text("The driver has not run yet")

        stop = ("break run_delay", "continue", "next", LONG_STOP, "print queue->fenced")
        firmware = Process(self, *control, "gdb-firmware", *batch(*stop))
        self.assertRegex(firmware.finish(), r"(?s)Breakpoint 1, run_delay .*\$1 = true")
        guest.popen.stdin.write(b"\n")
        guest.popen.stdin.flush()
        output = kernel.finish()
        self.assertRegex(output, r"(?s), npu_ioctl_submit \(.*, npu_context_destroy \(")
        self.assertNotIn("received signal", output)
        # Both clocks have left both stops out.
        self.assertLess(max(self.times(guest)), 1000 * (time.monotonic() - start) - 2 * STOP_MS)

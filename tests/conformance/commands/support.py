# SPDX-License-Identifier: MIT
import contextlib
import os
import pty
import shutil
import subprocess
import tempfile
import termios
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN = ROOT / "build/bin"
NPU_VM = BIN / "npu-vm"
NPU_VM_CTL = BIN / "npu-vm-ctl"
LIMIT = 300
BARE = ["--npus", "0", "--no-driver"]


def run(*command, env=None, **options):
    """env adds to our own environment, less the variables that steer libnpu, the tests and make."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("text", True)
    options.setdefault("timeout", LIMIT)
    return subprocess.run(
        command, env=environment(env), capture_output=True, check=False, **options
    )


def environment(extra=None):
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("NPU_", "CK_", "MAKE"))}
    return ours | (extra or {})


def wait_for(condition, what):
    deadline = time.monotonic() + LIMIT / 3
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


def gdb(*commands):
    """npu-vm-ctl's words to run these in gdb, which then detaches."""
    return ["gdb", "-nx", "-batch", *(f"-ex={command}" for command in commands)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def qemu_of(pid):
    """The process id of this npu-vm's QEMU, once that runs."""
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if "qemu" in Path(f"/proc/{child}/comm").read_text():
                return int(child)
    return None


def temporary_folder(cleanup, parent=None):
    folder = Path(tempfile.mkdtemp(prefix="npu-test-", dir=parent))
    cleanup(shutil.rmtree, folder)
    return folder


class Shell:
    """A guest that stays up for many commands: a boot costs seconds."""

    def __init__(self, *options, **popen):
        self.process = subprocess.Popen(
            [NPU_VM, "--timeout", str(2 * LIMIT), *options, "--", "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **({"env": environment()} | popen),
        )
        self("true")

    def run(self, script):
        self.process.stdin.write(f"({script}\n) 2>&1 </dev/null; printf '\\n@@ %d\\n' $?\n")
        self.process.stdin.flush()
        lines = []
        for line in self.process.stdout:
            if line.startswith("@@ "):
                return int(line[3:]), "".join(lines).strip()
            lines.append(line)
        raise AssertionError(f"the guest ended during {script!r}")

    def __call__(self, script):
        status, output = self.run(script)
        assert status == 0, f"{script!r} gave status {status}: {output}"
        return output

    def wait_for(self, script):
        wait_for(lambda: self.run(script)[0] == 0, script)

    def qemu_pid(self):
        return qemu_of(self.process.pid)

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()
        return self.process.wait(LIMIT)


class Kept:
    """A guest that --keep has left running. Calling it runs npu-vm-ctl."""

    def __init__(self, cleanup, *options, **popen):
        result = run(NPU_VM, "--keep", "--timeout", str(4 * LIMIT), *options, **popen)
        assert result.returncode == 0, result.stderr
        self.name, self.messages = result.stdout.strip(), result.stderr
        self.control = [NPU_VM_CTL, "--vm", self.name]
        cleanup(self, "stop")

    def __call__(self, *words, **options):
        return run(*self.control, *words, **options)

    def sh(self, script, node=0):
        result = self("--node", str(node), "exec", "sh", "-c", script)
        assert result.returncode == 0, f"{script!r}: {result}"
        return result.stdout.strip()

    @contextlib.contextmanager
    def start(self, *words):
        """npu-vm-ctl in the background, with pipes. It is killed at the end of the block."""
        with subprocess.Popen(
            ["env", "--default-signal", *self.control, *words],
            env=environment(),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        ) as process:
            try:
                yield process
            finally:
                process.kill()


class TestCase(unittest.TestCase):
    @classmethod
    def boot(cls, *options, **popen):
        """Gives the class's tests one guest, whose kernel must have nothing to report."""
        cls.sh = Shell(*options, **popen)

        def finish():
            assert cls.sh.close() == 0, "npu-vm failed"

        cls.addClassCleanup(finish)

    def folder(self):
        return temporary_folder(self.addCleanup)

    def succeeds(self, result):
        self.assertEqual(result.returncode, 0, f"{result.stdout}{result.stderr}")
        return result.stdout

    def fails(self, result, status, message):
        self.assertEqual(result.returncode, status, f"{result.stdout}{result.stderr}")
        self.assertIn(message, result.stderr)
        self.assertNotIn("Traceback", result.stderr)

    def check_shell_on_terminal(self, *command):
        """The command's shell gets a terminal, and ours is left as it was."""
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        self.addCleanup(os.close, slave)
        termios.tcsetwinsize(slave, (33, 99))
        before = termios.tcgetattr(slave)
        process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            env=environment({"SHELL": "/bin/sh"}),
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
        )
        os.set_blocking(master, False)
        seen = bytearray()

        def expect(text):
            def arrived():
                with contextlib.suppress(BlockingIOError):
                    seen.extend(os.read(master, 4096))
                return text in seen

            wait_for(arrived, text)
            del seen[: seen.index(text) + len(text)]

        expect(b"$ ")
        os.write(master, b"sh -c 'stty size; exec sleep 1000'\n")
        expect(b"33 99")
        os.write(master, b"\x03")  # ends the sleep, and not the guest
        expect(b"$ ")
        os.write(master, b"exit 5\n")
        self.assertEqual(process.wait(100), 5)
        self.assertEqual(termios.tcgetattr(slave), before)

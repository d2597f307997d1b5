# SPDX-License-Identifier: MIT
"""What becomes of the guest's writes, and what it sees of the host's."""

import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import support
from support import NPU_VM, Shell, TestCase, environment, run, temporary_folder, wait_for

OPERATIONS = Path(__file__).with_name("file_operations.py")
PYTHON = "/usr/bin/python3 -IS"
KERNEL = ["--kernel", os.environ["GUEST_KERNEL"]] if "GUEST_KERNEL" in os.environ else []
BARE = [*KERNEL, *support.BARE]


def unshared_folder(cleanup):
    return temporary_folder(cleanup, "/var/tmp")


def special_files(folder):
    modes = {path.name: path.lstat().st_mode for path in folder.iterdir()}
    return sorted(
        name
        for name, mode in modes.items()
        if mode & (stat.S_ISUID | stat.S_ISGID) or stat.S_ISCHR(mode) or stat.S_ISBLK(mode)
    )


class User(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.outside = unshared_folder(cls.addClassCleanup)
        cls.tmp = temporary_folder(cls.addClassCleanup, "/tmp")
        cls.work, cls.share, cls.home = (cls.outside / name for name in ("a, b", "share", "home"))
        for folder in cls.work, cls.share, cls.home, cls.home / "inner":
            folder.mkdir()
        cls.boot(
            *KERNEL,
            *("--share", cls.share, "--share", cls.home / "inner"),
            cwd=cls.work,
            env=environment({"HOME": str(cls.home)}),
        )

    def test_shared_folders_reach_the_host(self):
        self.assertEqual(self.sh("pwd"), str(self.work))
        for folder in self.work, self.share, self.home, self.tmp:
            self.sh(f"echo one >'{folder}/new'")
            self.assertEqual((folder / "new").read_text(), "one\n")
            made = (folder / "new").stat()
            self.assertEqual((made.st_uid, made.st_gid), (os.geteuid(), os.getegid()))

    def test_a_share_inside_another_is_one_file_system_with_it(self):
        self.sh("echo x >~/inner/file && ln ~/inner/file ~/link")

    def test_other_writes_fail_at_once(self):
        (self.outside / "old").write_text("old")
        (self.outside / "old").chmod(0o600)
        for command in "echo x >../old", "echo x >../new", "mkdir ../new", "rm ../old":
            self.assertIn("Read-only file system", self.sh.run(f"export LC_ALL=C; {command}")[1])
        self.assertEqual(self.sh("cat ../old"), "old")

    def test_private_folders_are_writable_and_not_the_hosts(self):
        made = self.sh("mktemp; for d in /run /dev/shm $XDG_RUNTIME_DIR; do mktemp -p $d; done")
        self.assertEqual([os.path.exists(path) for path in made.split()], [False] * 4)

    def test_the_hosts_changes_are_seen_at_once(self):
        for folder in self.share, self.outside:
            path, other = folder / "changing", folder / "other"

            def seen(path=path):
                return self.sh.run(f"LC_ALL=C cat {path}; stat -c ' %s' {path}")[1]

            self.assertIn("No such file", seen())
            for text in "first", "again", "much longer", "x":
                path.write_text(text)
                self.assertEqual(seen(), f"{text} {len(text)}")
            other.write_text("renamed")
            other.rename(path)
            self.assertEqual(seen(), "renamed 7")
            path.unlink()
            self.assertIn("No such file", seen())

    def test_a_changed_program_is_the_one_that_runs(self):
        for folder in self.share, self.outside:
            program = folder / "program"
            shutil.copyfile("/bin/true", program)
            self.assertEqual(self.sh.run(program)[0], 126)
            program.chmod(0o755)
            self.assertEqual(self.sh.run(program)[0], 0)
            for source, status in ("/bin/false", 1), ("/bin/ls", 0), ("/bin/false", 1):
                shutil.copyfile(source, program)
                self.assertEqual(self.sh.run(program)[0], status)

    def test_a_folder_that_the_host_replaced_is_followed(self):
        for folder in self.share, self.outside:
            path, moved = folder / "folder", folder / "moved"
            path.mkdir()
            (path / "file").write_text("old")
            self.assertEqual(self.sh(f"cat {path}/file"), "old")
            path.rename(moved)
            path.mkdir()
            (path / "file").write_text("new")
            self.assertEqual(self.sh(f"cat {path}/file"), "new")
            shutil.rmtree(path)
            path.symlink_to(moved)
            self.assertEqual(self.sh(f"cat {path}/file"), "old")

    def test_an_open_log_is_shared_with_the_host(self):
        log = self.work / "both"
        self.sh("mkfifo $TMPDIR/go; { echo one; read x <$TMPDIR/go; echo three; } >>both 2>&1 &")
        self.sh.wait_for("grep one both")
        with log.open("a") as stream:
            stream.write("two\n")
        self.sh("echo >$TMPDIR/go")
        self.sh.wait_for("grep three both")
        self.assertEqual(log.read_text(), "one\ntwo\nthree\n")

    def test_ordinary_file_operations(self):
        self.sh(f"cd {self.tmp} && {PYTHON} {OPERATIONS}")
        self.assertTrue((self.tmp / "mixed").read_bytes() == (self.tmp / "expected").read_bytes())


class Root(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.outside = unshared_folder(cls.addClassCleanup)
        cls.work = cls.outside / "work"
        cls.work.mkdir()
        cls.boot(*BARE, "--root", cwd=cls.work)

    def test_other_writes_fail_at_once(self):
        for path in "../new", "/etc/new", "/new":
            self.assertIn("Read-only file system", self.sh.run(f"LC_ALL=C touch {path}")[1])

    def test_set_id_bits_and_device_nodes_are_refused(self):
        folder = self.work / "refused"
        (folder / "folder").mkdir(parents=True)
        for name in "plain", "privileged":
            (folder / name).write_text("text")
        (folder / "privileged").chmod(0o4700)
        for command in [
            "chmod u+s plain",
            "chmod g+s plain",
            "chmod g+s folder",
            "chmod o+x privileged",
            "ln privileged link",
            "mknod null c 1 3",
            "mknod whiteout c 0 0",
            "mknod disk b 7 0",
            "perl -e 'sysopen(F, \"created\", 0101, 04755) or die $!'",
        ]:
            with self.subTest(command):
                output = self.sh.run(f"cd refused; LC_ALL=C {command}")[1]
                self.assertIn("Operation not permitted", output)
        self.assertEqual(special_files(folder), ["privileged"])
        self.sh("echo more >>refused/privileged")
        self.assertEqual(special_files(folder), [])

    def test_a_group_folder_stays_one(self):
        (self.work / "group").mkdir()
        (self.work / "group").chmod(0o2775)
        self.sh("mkdir group/inner && chmod o-rx group/inner")
        self.assertEqual(stat.S_IMODE((self.work / "group/inner").stat().st_mode) & 0o7007, 0o2000)


class Ephemeral(TestCase):
    def test_writes_succeed_and_stay_in_the_guest(self):
        work = self.folder()
        (work / "old").write_text("old")
        script = "echo new >>old && cat old && rm old && mkdir made ~/also && ls"
        result = run(
            NPU_VM, *BARE, "--ephemeral", "sh", "-c", script, cwd=work, env={"HOME": str(work)}
        )
        self.assertEqual(self.succeeds(result).split(), ["oldnew", "also", "made"])
        self.assertEqual(
            [(path.name, path.read_text()) for path in work.iterdir()], [("old", "old")]
        )


class Endings(TestCase):
    def test_a_panic_keeps_what_was_written_and_shows_the_log(self):
        work = self.folder()
        script = "exec 3>log; echo last words >&3; echo c >/proc/sysrq-trigger"
        result = run(NPU_VM, *BARE, "--root", "sh", "-c", script, cwd=work)
        self.fails(result, 125, "kernel panicked")
        self.assertIn("sysrq triggered crash", result.stderr)
        self.assertEqual((work / "log").read_text(), "last words\n")

    def test_an_interruption_keeps_writes_and_stores_to_mapped_files(self):
        program = (
            "import mmap, os, time; fd = os.open('data', os.O_RDWR | os.O_CREAT); "
            "os.write(fd, b'written, ......'); view = mmap.mmap(fd, 0); view[9:] = b'mapped'; "
            "os.write(1, b'ready'); time.sleep(1000)"
        )
        # SIGALRM is how --timeout ends a guest.
        for number, status in (signal.SIGINT, -signal.SIGINT), (signal.SIGALRM, 124):
            work = self.folder()
            command = [NPU_VM, *BARE, "--timeout", "200", *PYTHON.split(), "-c", program]
            with (
                self.subTest(number),
                subprocess.Popen(
                    ["env", "--default-signal", *command],
                    cwd=work,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                ) as process,
            ):
                self.assertEqual(process.stdout.read(5), b"ready")
                process.send_signal(number)
                self.assertNotIn(b"cut off", process.communicate()[1])
                self.assertEqual(process.returncode, status)
                self.assertEqual((work / "data").read_text(), "written, mapped")

    def test_a_second_interruption_does_not_wait_for_a_stuck_guest(self):
        shell = Shell(*BARE, stderr=subprocess.PIPE)
        os.kill(shell.qemu_pid(), signal.SIGSTOP)
        wait_for(lambda: shell.process.terminate() or shell.process.poll(), "npu-vm to end")
        with shell.process.stderr as errors:
            self.assertIn("may be lost", errors.read())
        self.assertEqual(shell.close(), -signal.SIGTERM)

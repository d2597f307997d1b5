# SPDX-License-Identifier: MIT
"""Kept guests, npu-vm-ctl exec, and a cluster's network. One cluster of two serves them all."""

import json
import os
import random
import signal
import unittest

from support import NPU_VM, NPU_VM_CTL, Kept, TestCase, is_running, run, wait_for

FIRST, SECOND = "192.0.2.1", "192.0.2.2"


def setUpModule():
    global vm
    options = ["--nodes", "2", "--npu-memory", "64M", "--env", "BOTH=kept", "--env", "ONE=kept"]
    vm = Kept(unittest.addModuleCleanup, *options, env={"NPU_OLD": "1"})


class Exec(TestCase):
    def test_arguments_streams_and_status_pass_unchanged(self):
        data = random.Random(2).randbytes(1 << 20)
        words = [b"two words", b"", b"'\"$HOME*", b"new\nline", b"\xff", b"--root", b"x" * 100000]
        script = 'cat; printf "[%s]" "$@" >&2; exit 42'
        result = vm("exec", "--", "sh", "-c", script, "sh", *words, input=data, text=False)
        self.assertEqual(result.returncode, 42)
        self.assertTrue(result.stderr == b"".join(b"[%b]" % word for word in words))
        self.assertTrue(result.stdout == data)

    def test_the_caller_gives_the_folder_and_variables(self):
        work = self.folder()
        script = 'echo "$BOTH|$ONE|$NPU_NEW|$NPU_OLD|$SECRET|$(umask)|$(id -u)" >out'
        command = ["exec", "--root", "--env", "BOTH=exec", "sh", "-c", script]
        self.succeeds(vm(*command, cwd=work, env={"NPU_NEW": "1", "SECRET": "1"}, umask=0o27))
        self.assertEqual((work / "out").read_text(), "exec|kept|1|||0027|0\n")

    def test_files_and_background_processes_stay(self):
        pid = vm.sh("echo here >$TMPDIR/note; sleep 1000 & echo $!")
        self.assertEqual(vm.sh(f"kill {pid} && cat $TMPDIR/note"), "here")

    def test_unread_output_holds_up_no_other_command(self):
        size = 3 << 20
        with vm.start("exec", "sh", "-c", f"head -c {size} /dev/zero; touch $TMPDIR/all") as slow:
            self.assertEqual(slow.stdout.read(1), "\0")
            with vm.start("exec", "cat") as other:
                self.assertEqual(other.communicate("hello")[0], "hello")
            vm.sh("test ! -e $TMPDIR/all")
            self.assertEqual((len(slow.stdout.read()), slow.wait(100)), (size - 1, 0))

    def test_signals_reach_the_command(self):
        script = "trap 'echo caught' USR1; echo ready; while :; do sleep 1000 & wait; done"
        with vm.start("exec", "sh", "-c", script) as client:
            self.assertEqual(client.stdout.readline(), "ready\n")
            client.send_signal(signal.SIGUSR1)
            self.assertEqual(client.stdout.readline(), "caught\n")
            client.terminate()
            self.assertEqual(client.wait(100), -signal.SIGTERM)

    def test_a_vanished_client_takes_its_processes_along(self):
        script = (
            "trap '' HUP TERM; (sleep 1000 & echo $!); "
            "setsid sh -c 'echo $$; exec sleep 1000' & echo $$; wait"
        )
        with vm.start("exec", "sh", "-c", script) as client:
            pids = " ".join(client.stdout.readline().strip() for _ in range(3))
            self.assertEqual(vm.sh(f"cd /proc; ls -d {pids} | wc -l"), "3")
        wait_for(lambda: vm.sh(f"cd /proc; ls -d {pids} | wc -l") == "0", "them to end")

    def test_a_closed_pipe_ends_the_command(self):
        with vm.start("exec", "yes") as client:
            client.stdout.close()
            self.assertEqual((client.wait(100), client.stderr.read()), (128 + signal.SIGPIPE, ""))
        wait_for(lambda: "node 0: running 0 commands" in vm("status").stdout, "it to end")

    def test_shell_gets_a_terminal(self):
        self.check_shell_on_terminal(*vm.control, "exec")

    def test_bad_requests_are_named(self):
        self.fails(vm("exec", "no-such-program"), 127, "no-such-program")
        self.fails(vm("exec", "--npus", "2"), 2, "--npus")
        self.fails(vm("--node", "2", "exec", "true"), 125, "no node '2'")
        self.fails(vm("--node", "1", "cut", "0"), 1, "takes no --node")
        self.fails(vm("gdb"), 1, "without --gdb")
        self.fails(vm("exec", "npu-vm-ctl", "exec"), 1, "only on the host")
        self.fails(run(NPU_VM_CTL, "--vm", f"{vm.name}-x", "exec", "true"), 125, "cannot reach")
        self.fails(run(NPU_VM, "--keep", "--name", vm.name), 125, "already running")

    @unittest.skipIf(os.geteuid(), "only root can become another user")
    def test_another_user_is_refused(self):
        program = (
            "import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); "
            f"s.connect('\\0npu-vm.0.{vm.name}'); print(s.recvmsg(99, 99)[:2], s.recv(9))"
        )
        result = run("/usr/bin/python3", "-Sc", program, user=65534, cwd="/")
        self.assertEqual(self.succeeds(result), "(b\"this is another user's guest\", []) b''\n")


class Network(TestCase):
    def test_each_node_knows_its_place(self):
        script = (
            "printf '%s ' $NPU_VM_NODE $NPU_VM_NODES $NPU_VM_FIRST_ADDRESS $(hostname); "
            "sleep 0.2; hostname -i"
        )
        self.assertEqual(
            sorted(vm.sh(script, "all").splitlines()),
            [f"0 2 {FIRST} npu-vm-0 {FIRST}", f"1 2 {FIRST} npu-vm-1 {SECOND}"],
        )

    def test_the_first_node_gets_the_input_and_any_can_fail(self):
        script = 'echo "$NPU_VM_NODE:$(cat)"; exit $((3 * NPU_VM_NODE))'
        result = vm("--node", "all", "exec", "sh", "-c", script, input="text")
        self.fails(result, 3, "node 1: the command ended with status 3")
        self.assertEqual(sorted(result.stdout.split()), ["0:text", "1:"])

    def test_nodes_have_devices_of_their_own(self):
        uuids = [json.loads(vm.sh("npu-smi --json", k))["devices"][0]["uuid"] for k in (0, 1)]
        self.assertNotEqual(*uuids)

    def test_the_only_route_is_to_the_other_nodes(self):
        route = f"192.0.2.0/24 dev eth0 scope link src {FIRST}"
        self.assertEqual(vm.sh("busybox ip route").split(), route.split())

    def test_data_crosses_unchanged(self):
        work, data = self.folder(), random.Random(3).randbytes(1 << 20)
        (work / "sent").write_bytes(data)
        script = (
            'if [ "$NPU_VM_NODE" = 1 ]; then busybox nc -l -p 5000 -e sh -c "cat >received"; '
            "else until busybox nc npu-vm-1 5000 <sent; do sleep 0.1; done; fi"
        )
        self.succeeds(vm("--node", "all", "exec", "sh", "-c", script, cwd=work))
        self.assertTrue((work / "received").read_bytes() == data)

    def test_a_link_is_cut_and_restored(self):
        def reaches(node, address):
            ping = ["busybox", "ping", "-c1", "-W1", address]
            return vm("--node", node, "exec", "--root", *ping).returncode == 0

        wait_for(lambda: reaches("0", SECOND), "an answer")
        vm.sh("npu-vm-ctl cut 1")
        self.assertIn(f"{SECOND}, link cut", vm("status").stdout)
        self.assertFalse(reaches("0", SECOND) or reaches("1", FIRST))
        self.assertEqual(vm.sh("cat /sys/class/net/eth0/carrier", 1), "0")
        self.succeeds(vm("restore", "1"))
        wait_for(lambda: reaches("1", FIRST), "an answer")


class Shutdown(TestCase):
    """Classes run in the order of their names, and this one uses the cluster up."""

    def test_losses_are_told_and_stop_leaves_nothing(self):
        with vm.start("--node", "1", "exec", "sh", "-c", "echo up; sleep 1000") as client:
            self.assertEqual(client.stdout.readline(), "up\n")
            self.succeeds(vm("power-off", "1"))
            self.assertIn("node 1: the guest was powered off", client.stderr.read())
            self.assertEqual(client.wait(100), 125)
        self.assertEqual(vm.sh("echo $NPU_VM_NODE", "all"), "0")
        self.fails(vm("cut", "1"), 1, "node 1: the guest has ended")

        warn = "echo '<4>WARNING: on purpose' >/dev/kmsg"
        self.fails(vm("exec", "--root", "sh", "-c", warn), 125, "bug: WARNING: on purpose")
        vm.sh("true")
        self.fails(vm("exec", "--root", "sh", "-c", "echo c >/proc/sysrq-trigger"), 125, "panicked")
        self.fails(vm("exec", "true"), 125, "sysrq triggered crash")
        self.assertIn("node 0: failed\nnode 1: powered off\n", self.succeeds(vm("status")))

        self.assertIn(vm.name, run(NPU_VM_CTL, "list").stdout.split())
        self.fails(vm("stop"), 1, "bug: WARNING: on purpose")
        self.assertNotIn(vm.name, run(NPU_VM_CTL, "list").stdout.split())
        wait_for(lambda: not is_running(vm.name), "npu-vm to end")

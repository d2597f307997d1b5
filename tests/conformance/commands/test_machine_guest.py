# SPDX-License-Identifier: MIT
"""What test_machine.py cannot show: Linux's IOMMU driver, and the doorbells of real launches."""

from pathlib import Path

from support import ROOT, TestCase, temporary_folder

DEVICE = "0000:02:00.0"


class Guest(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.log = temporary_folder(cls.addClassCleanup) / "log"
        trace = [f"--qemu-arg={word}" for word in ("-trace", "npu_doorbell", "-D", cls.log)]
        cls.boot(
            "--npus", "2", "--npu-memory", "64m", "--iommu", "--root", "--accel", "tcg", *trace
        )

    def traps(self, mode, how, launches):
        before = self.log.read_text().count("npu_doorbell ")
        self.sh(f"NPU_SUBMIT={mode} {ROOT}/build/tests/launch-sample {how} {launches}")
        traps = self.log.read_text().count("npu_doorbell ") - before
        print(f"{mode}, {how}: {traps} doorbells for {launches} launches")
        return traps

    def test_launches_behind_unfinished_work_ring_once(self):
        self.assertEqual(self.traps("direct", "blocked", 1000), 1)
        self.assertLess(self.traps("fenced", "delayed", 50), 25)

    def test_a_run_of_launches_seldom_rings(self):
        self.assertLess(self.traps("direct", "free", 20000), 2000)

    def test_dma_after_an_unmap_faults_and_linux_reports_it(self):
        self.sh(
            f"modprobe vfio-pci && cd /sys/bus/pci/devices/{DEVICE} && echo {DEVICE} >driver/unbind"
            f" && echo vfio-pci >driver_override && echo {DEVICE} >/sys/bus/pci/drivers_probe"
        )
        script = Path(__file__).with_name("bare_driver.py")
        firmware = ROOT / "build/lib/firmware/npu/npu-fw.bin"
        output = self.sh(f"/usr/bin/python3 -BS {script} {DEVICE} {firmware}")
        self.assertEqual(output.splitlines(), ["None 1", f"(3, {0x5000}) 1"])
        self.sh.wait_for("dmesg | grep 'DMA Write.*device .02:00.0. fault addr 0x5000 '")

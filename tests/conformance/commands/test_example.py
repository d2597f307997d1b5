# SPDX-License-Identifier: MIT
"""The classifier that `make run` trains, and the two kinds of custom kernel."""

import gzip
import re
import struct

from support import NPU_VM, ROOT, TestCase, run

EXAMPLE = ROOT / "build/examples/fashion_mnist"
SIM = {"NPU_BACKEND": "sim"}


def accuracy(output):
    return float(re.fullmatch(r"test accuracy: (\d+\.\d)%", output.splitlines()[-1])[1])


def images(count, side=28):
    """Image i is lit in row i % 10."""
    rows = (bytes([255 * (row == i % 10)]) * side for i in range(count) for row in range(side))
    return struct.pack(">4I", 0x803, count, side, side) + b"".join(rows)


def labels(count, classes=10):
    return struct.pack(">2I", 0x801, count) + bytes(i % classes for i in range(count))


class Training(TestCase):
    def test_reaches_85_percent_in_the_guest(self):
        output = self.succeeds(run(NPU_VM, "--", EXAMPLE, "--epochs", "3"))
        self.assertIn("drm back end", output)
        self.assertIn("60000 images to train on, 10000 to test", output)
        self.assertGreaterEqual(accuracy(output), 85)

    def train_on(self, changes):
        files = {
            "train-images-idx3-ubyte": images(1030),
            "train-labels-idx1-ubyte": labels(1030),
            "t10k-images-idx3-ubyte.gz": gzip.compress(images(210)),
            "t10k-labels-idx1-ubyte": labels(210),
        }
        folder = self.folder()
        for name, data in (files | changes).items():
            if data is not None:
                (folder / name).write_bytes(data)
        return run(EXAMPLE, "--data", folder, env=SIM | {"NPU_CHECK": "1"})

    def test_other_data_with_a_short_last_batch(self):
        self.assertEqual(accuracy(self.succeeds(self.train_on({}))), 100)

    def test_accuracy_counts_wrong_answers(self):
        half_wrong = {"t10k-labels-idx1-ubyte": labels(210, classes=5)}
        self.assertEqual(accuracy(self.succeeds(self.train_on(half_wrong))), 50)

    def test_bad_files_are_named(self):
        packed = gzip.compress(images(210))
        for name, data, message in [
            ("train-images-idx3-ubyte", None, "No such file"),
            ("train-images-idx3-ubyte", b"", "cut short"),
            ("train-images-idx3-ubyte", b"<html>" * 9, "not an IDX file"),
            ("train-images-idx3-ubyte", images(1030)[:-1], "damaged"),
            ("train-images-idx3-ubyte", images(1030) + b"x", "damaged"),
            ("train-images-idx3-ubyte", images(1030, side=27), "729 bytes, not 784"),
            ("train-images-idx3-ubyte", images(0), "0 items"),
            ("train-labels-idx1-ubyte", labels(1029), "1029 labels for 1030 images"),
            ("train-labels-idx1-ubyte", labels(1030, classes=11), "label 10 is 10"),
            ("t10k-images-idx3-ubyte.gz", packed[:-8] + bytes(4) + packed[-4:], "t10k-images"),
        ]:
            with self.subTest(message):
                result = self.train_on({name: data})
                self.fails(result, 1, message)
                self.assertIn(name, result.stderr)

    def test_bad_options(self):
        for value in ("0", "x", "3x", ""):
            self.fails(run(EXAMPLE, "--epochs", value), 2, "--epochs")


class CustomKernel(TestCase):
    def test_prints_what_the_manual_shows(self):
        output = self.succeeds(run(ROOT / "build/examples/custom_kernel", env=SIM))
        self.assertEqual(output, "0.01 * 50 -127 3 100\n2 * 127 5 -50 0\n")
        self.assertIn(output, (ROOT / "Documentation/guide/kernels.md").read_text())


class Module(TestCase):
    def test_prints_what_the_manual_shows(self):
        output = self.succeeds(run(ROOT / "build/examples/module", env=SIM))
        self.assertEqual(output.splitlines()[0], "0 1 7 8 16 19 20 23 111 118")
        self.assertIn(output, (ROOT / "Documentation/guide/modules.md").read_text())

    def test_is_refused_under_a_firmware_that_lacks_its_engine(self):
        firmware = {"NPU_FIRMWARE": str(ROOT / "tests/released/0.1.0/npu-fw.bin")}
        result = run(ROOT / "build/examples/module", env=SIM | firmware)
        self.fails(result, 1, "faulted in collatz: its packet has a bad field at offset 0")

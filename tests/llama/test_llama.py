# SPDX-License-Identifier: MIT
"""llama.cpp's unedited CANN back end, against its CPU back end."""

import csv
import functools
import re

from faults import FAULTS
from support import BIN, ROOT, TestCase, run

LLAMA = ROOT / "build/llama"
NATIVE = {"LD_LIBRARY_PATH": str(LLAMA / "native")}
BACKEND = {
    "GGML_BACKEND_PATH": str(LLAMA / "ggml/bin/libggml-cann.so"),
    "GGML_CANN_ACL_GRAPH": "off",
    "GGML_NO_BACKTRACE": "1",
    "NPU_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
TYPES = ("F16", "Q8_0", "Q4_0")
# Half of each chunk is scored. With fewer tokens, the CPU's own rounding comes near 1%.
TEXT = ("--ctx-size", "256", "--batch-size", "256", "--chunks", "4")
HOUR = 3600
PASSING = 7518


def backend_ops(*arguments, backend="CANN0"):
    command = (LLAMA / "bin/test-backend-ops", *arguments, "-b", backend)
    return run(*command, env=NATIVE | BACKEND | {"NPU_BACKEND": "sim"}, timeout=HOUR)


def listed(mode, pattern, backend):
    """The parameters of the cases that match, and whether each is supported."""
    listing = backend_ops(mode, "--output", "csv", "-p", pattern, backend=backend).stdout
    rows = csv.DictReader(listing.splitlines())
    return {row["op_params"]: row["supported"] == "1" for row in rows}


def outputs_alone(pattern):
    """What each supported case that matches prints, in a process of its own."""
    # `support` leaves out the cases of several operators, so a run on the CPU names those.
    cases = listed("test", pattern, "CPU") | listed("support", pattern, "CANN0")
    for case in filter(cases.get, cases):
        exactly = re.sub(r"[][.]", r"\\\g<0>", case)
        result = backend_ops("test", "-p", f"^{exactly}$")
        if "no test case ran" not in result.stdout:
            yield case, result.stdout + result.stderr


class Operators(TestCase):
    def test_every_supported_case(self):
        others = "|".join(f".*(?:{fault.parameters})" for fault in FAULTS)
        result = backend_ops("test", "-p", f"^(?!{others})")
        lines = [line for line in result.stdout.splitlines() if "not supported" not in line]
        self.assertEqual(result.returncode, 0, "\n".join([*lines[-40:], result.stderr[-2000:]]))
        passed = int(re.search(r"(\d+)/\1 tests passed", result.stdout)[1])
        print(f"\n{passed} cases passed")
        self.assertGreaterEqual(passed, PASSING)

    def test_the_faults_of_llama_cpp(self):
        for fault in FAULTS:
            with self.subTest(fault.operator):
                outputs = dict(outputs_alone(fault.parameters))
                for case, output in outputs.items():
                    self.assertRegex(output, fault.outcome, case)
                self.assertEqual(len(outputs), fault.count)


def run_perplexity(front, model, options, variables):
    program = (LLAMA / "bin/llama-perplexity", "--model", LLAMA / f"models/{model}.gguf")
    common = ("--file", ROOT / "LICENSES/GPL-2.0.txt", "--threads", "1", "--verbosity", "4")
    result = run(*front, *program, *common, "--fit", "off", *options, env=variables, timeout=HOUR)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output[-4000:]
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output)[1]), output


@functools.cache
def on_the_cpu(model, options):
    return run_perplexity((), model, ("--device", "none", *options), NATIVE)[0]


class Perplexity(TestCase):
    def check(self, model, devices, npu_run=(), options=TEXT, **variables):
        names = ",".join(f"CANN{index}" for index in range(devices))
        split = ("--device", names, "--gpu-layers", "99", "--tensor-split", ",".join("1" * devices))
        front = (BIN / "npu-run", f"--devices={devices}", *npu_run, "--")
        ours, output = run_perplexity(front, model, (*split, *options), BACKEND | variables)
        theirs = on_the_cpu(model, options)
        print(f"\n{self.id()}: {model} on {names}: {ours}, and on the CPU {theirs}", end="")
        self.assertAlmostEqual(ours / theirs, 1, delta=0.01)

        self.assertIn("offloaded 31/31 layers", output)
        # Only the lookup of the tokens' embeddings is the CPU's, as with any back end.
        self.assertEqual(set(re.findall(r"splits = (\d+)", output)), {str(1 + devices)})
        self.assertRegex(output, f"launches on device{' 0' if devices == 1 else 's 0, 1'} ")
        return output

    def check_all(self, *npu_run):
        for model in TYPES:
            for devices in (1, 2):
                with self.subTest(model=model, devices=devices):
                    self.check(model, devices, npu_run)

    def test_in_process(self):
        self.check_all()

    def test_through_the_driver(self):
        self.check_all("--vm")

    def test_under_the_checker(self):
        self.check_all("--check")
        self.check("Q8_0", 2, ("--check", "--vm"))

    def test_without_fused_attention(self):
        self.check("Q8_0", 1, options=(*TEXT, "--flash-attn", "off"))

    def test_decoding_by_graphs(self):
        options = (
            "--ctx-size",
            "256",
            "--batch-size",
            "256",
            "--ubatch-size",
            "1",
            "--chunks",
            "1",
        )
        variables = {"GGML_CANN_ACL_GRAPH": "on", "GGML_CANN_OPERATOR_FUSION": "on"}
        self.assertIn("mode is GRAPH", self.check("F16", 2, options=options, **variables))

#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Runs llama-bench on the model in Q8_0. `make suite-llama` checks what that model computes."""

import argparse
import json
import os
import subprocess
from pathlib import Path

LLAMA = Path(__file__).resolve().parents[2] / "build/llama"
WORK = {"prompt": ["-p", "512", "-n", "0"], "decode": ["-p", "0", "-n", "128"]}
THREADS = int(os.environ.get("NPU_THREADS") or 0) or len(os.sched_getaffinity(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("side", choices=["npu", "cpu"])
    parser.add_argument("flash_attention", choices=["on", "off"])
    options = parser.parse_args()

    command = [str(LLAMA / "bin/llama-bench"), "-m", str(LLAMA / "models/Q8_0.gguf")]
    command += [*WORK[options.work], "-fa", options.flash_attention, "-r", "1", "-o", "json"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(LLAMA / "native")}
    environment.pop("GGML_BACKEND_PATH", None)
    if options.side == "npu":
        # The device has the threads. Graph mode is off, as in llama.cpp's default build.
        command += ["-dev", "CANN0", "-ngl", "99", "-t", "1"]
        environment["GGML_BACKEND_PATH"] = str(LLAMA / "ggml/bin/libggml-cann.so")
        environment["GGML_CANN_ACL_GRAPH"] = "off"
    else:
        command += ["-t", str(THREADS)]

    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    (result,) = json.loads(done.stdout)
    (rate,) = result["samples_ts"]
    print(json.dumps([{"name": f"llama_{options.work}", "unit": "tokens/s", "value": rate}]))


if __name__ == "__main__":
    main()

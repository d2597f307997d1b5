# SPDX-License-Identifier: MIT
"""Runs several cases in one process, since importing a project takes longer than any of them."""

import os
import sys
import time
import traceback

import torch


def run_cases(**cases):
    """Saves each one's result or error as NAME.pt. The command line may name the ones to run."""
    for name in [word for word in sys.argv[1:] if not word.startswith("-")] or cases:
        torch.manual_seed(0)
        record = {"start": time.monotonic()}
        try:
            record["result"] = cases[name]()
        except Exception:
            # The other ranks would wait for this one.
            if "RANK" in os.environ:
                raise
            record["error"] = traceback.format_exc()
            print(record["error"])
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        if os.environ.get("RANK", "0") == "0":
            torch.save(record | {"end": time.monotonic()}, f"{name}.pt")

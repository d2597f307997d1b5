# SPDX-License-Identifier: MIT
"""Runs a command among a project's pinned packages: through npu-run, or where there is no NPU."""

import collections
import dataclasses
import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PROGRAMS = HERE / "programs"


@dataclasses.dataclass
class Run:
    """A command that has succeeded."""

    folder: Path  # where it ran
    output: str  # stdout and stderr
    # What the devices ran, by the operator's name without its namespace and overload.
    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    devices: set = dataclasses.field(default_factory=set)  # as each process numbers them

    def load(self, name):
        """What the command wrote with torch.save()."""
        return torch.load(self.folder / name, map_location="cpu")

    def assert_launched(self, *operators):
        missing = [name for name in operators if not self.launches[name]]
        assert not missing, f"the device never ran {missing}, only {sorted(self.launches)}"

    def read_trace(self, path):
        # One event on each line. A worker that ends by _exit() leaves its file unclosed.
        names = {}
        for line in path.read_text().splitlines():
            if '"cat":"device"' in line and line.endswith(("},", "}}")):
                event = json.loads(line.rstrip(","))
                self.launches[event["name"].split("::")[-1].split(".")[0]] += 1
                self.devices.add(int(names[event["pid"]].removeprefix("NPU ")))
            elif '"name":"process_name"' in line:
                event = json.loads(line.rstrip(","))
                names[event["pid"]] = event["args"]["name"]


class Project:
    """The packages of pins/NAME.txt. Each command runs in a new folder under `scratch`."""

    def __init__(self, name, scratch):
        self.environments = BUILD / "ecosystem" / name
        self.packages = self.environments / "packages/site"
        self.scratch = scratch

    def on_cpu(self, *command, **variables):
        return self._run("cpu", command, {"NPU_VISIBLE_DEVICES": "", **variables})

    def on_npu(self, *command, options=(), **variables):
        """`options` are npu-run's. An operator that falls back to the CPU fails the command."""
        front = [BUILD / "bin/npu-run", "--trace", "npu-trace.%p.json", *options, "--"]
        run = self._run("npu", [*front, *command], {"NPU_FALLBACK": "error", **variables})
        for path in run.folder.glob("npu-trace.*.json"):
            run.read_trace(path)
            path.unlink()
        return run

    def _run(self, kind, command, variables):
        folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=self.scratch))
        defaults = {
            "PATH": f"{self.environments / kind / 'bin'}:{os.environ['PATH']}",
            "HF_HOME": str(folder / "huggingface"),
            "MODELSCOPE_CACHE": str(folder / "modelscope"),
            "TRITON_HOME": str(folder),
            "NPU_THREADS": "1",
            "OMP_NUM_THREADS": "1",
        }
        done = subprocess.run(
            [HERE / "offline.sh", *map(str, command)],
            cwd=folder,
            env=os.environ | defaults | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        (folder / "output.log").write_text(done.stdout)
        assert done.returncode == 0, f"{done.stdout[-8000:]}\nThe whole output is in {folder}"
        return Run(folder, done.stdout)

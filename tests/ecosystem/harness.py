# SPDX-License-Identifier: MIT
"""Runs a command among a project's pinned packages: through npu-run, or where there is no NPU."""

import collections
import dataclasses
import json
import os
import re
import subprocess
import tempfile
import typing
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PROGRAMS = HERE / "programs"
# A device's name, a launch, or the range round the launches of a fused operator.
WANTED = re.compile(r'("name":"NPU \d+"|"cat":"device".*}|"cat":"range".*"name":"npu::.*)}+,?$')


class Launch(typing.NamedTuple):
    names: set[str]  # libnpu's, and PyTorch's without its overload, such as npu::npu_swiglu
    device: int | None  # as the process numbers it; None for a range
    seconds: float  # by time.monotonic()


def read_trace(path):
    # Each line is an event. A worker that ends by _exit() leaves its file unclosed.
    devices = {}
    for line in path.read_text().splitlines():
        if not WANTED.search(line):
            continue
        event = json.loads(line.rstrip(","))
        if event["ph"] == "M":
            devices[event["pid"]] = int(event["args"]["name"].removeprefix("NPU "))
        else:
            names = {event["name"], event.get("args", {}).get("label", event["name"])}
            yield Launch(
                {name.split(".")[0] for name in names}, devices.get(event["pid"]), event["ts"] / 1e6
            )


@dataclasses.dataclass
class Run:
    """A command that has succeeded, or one of its cases."""

    folder: Path  # where it ran
    output: str = dataclasses.field(repr=False)  # stdout and stderr
    trace: list[Launch] = dataclasses.field(default_factory=list, repr=False)
    result: typing.Any = None  # what the case returned

    @property
    def launches(self):
        return collections.Counter(name for launch in self.trace for name in launch.names)

    @property
    def devices(self):
        return {launch.device for launch in self.trace} - {None}

    def assert_launched(self, *operators):
        missing = [name for name in operators if not self.launches[name]]
        assert not missing, f"the device never ran {missing}, only {sorted(self.launches)}"

    def load(self, name):
        """What the command wrote with torch.save()."""
        return torch.load(self.folder / name, map_location="cpu")

    def case(self, name):
        """The part of a program that uses programs/cases.py."""
        record = self.load(f"{name}.pt")
        assert "error" not in record, record["error"]
        trace = [one for one in self.trace if record["start"] <= one.seconds <= record["end"]]
        return dataclasses.replace(self, trace=trace, result=record["result"])


class Project:
    """The packages of pins/NAME.txt. Each command runs in a new folder under `scratch`."""

    def __init__(self, name, scratch):
        self.environments = BUILD / "ecosystem" / name
        self.packages = self.environments / "packages/site-packages"
        self.scratch = scratch

    def on_cpu(self, *command, **variables):
        return self._run("cpu", command, {"NPU_VISIBLE_DEVICES": "", **variables})

    def on_npu(self, *command, options=(), **variables):
        """`options` are npu-run's. conftest makes a fallback to the CPU an error."""
        front = [BUILD / "bin/npu-run", "--trace", "npu-trace.%p.json", *options, "--"]
        run = self._run("npu", [*front, *command], variables)
        for path in run.folder.glob("npu-trace.*.json"):
            run.trace += read_trace(path)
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

# SPDX-License-Identifier: MIT
"""Turns the options into a command line and its environment."""

import argparse
import os
import shutil
from pathlib import Path

# npu-vm gives the guest its own.
GUEST_VARIABLES = {"TMPDIR", "XDG_RUNTIME_DIR", "USER", "LOGNAME", "PATH"}
# npu-vm's default is one device, but a command should find the same machine with and without it.
DEFAULT_DEVICES = 2


class CommandError(Exception):
    pass


def _given_environment() -> dict[str, str]:
    """os.environ is not quite that: in the C locale, Python adds LC_CTYPE."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _in_guest(options: argparse.Namespace, environment: dict[str, str], prefix: Path) -> list[str]:
    program = shutil.which(prefix / "bin/npu-vm") or shutil.which("npu-vm")
    if not program:
        raise CommandError(
            "--vm needs npu-vm, which is not on PATH. The wheel has none: "
            "`make` in libnpu's source tree builds it, and `make install` installs it"
        )
    environment["NPU_BACKEND"] = "drm"
    devices = environment.get("NPU_SIM_DEVICES") or DEFAULT_DEVICES
    arguments = [program, f"--npus={devices}", f"--share={environment['NPU_RUN_DIR']}"]
    if memory := environment.get("NPU_SIM_MEMORY"):
        arguments.append(f"--npu-memory={memory}M")
    files = filter(None, (options.trace, options.check_json, options.check_suppressions))
    arguments += [f"--share={folder}" for folder in sorted({path.parent for path in files})]
    arguments += [f"--env={name}" for name in environment if name not in GUEST_VARIABLES]
    return [*arguments, *options.vm_arg, "--", *options.command]


def prepare(
    options: argparse.Namespace, prefix: Path, folder: Path
) -> tuple[list[str], dict[str, str]]:
    environment = _given_environment()
    toolkit = prefix / "ascend"
    checks = options.check or options.check_json or options.check_suppressions
    settings = {
        "ASCEND_HOME_PATH": environment.get("ASCEND_HOME_PATH") or toolkit,
        "ASCEND_TOOLKIT_HOME": environment.get("ASCEND_TOOLKIT_HOME") or toolkit,
        "NPU_CHECK": "stop" if options.check_stop else "1" if checks else None,
        "NPU_CHECK_JSON": options.check_json,
        "NPU_CHECK_SUPPRESSIONS": options.check_suppressions,
        "NPU_INJECT": ";".join(options.inject) or None,
        "NPU_MIGRATE": "cuda" if options.cuda else None,
        "NPU_RUN_DIR": folder,
        "NPU_SIM_DEVICES": options.devices,
        "NPU_SIM_MEMORY": options.memory,
        "NPU_TRACE": options.trace,
    }
    environment |= {name: str(value) for name, value in settings.items() if value is not None}
    if trace := environment.get("NPU_TRACE"):
        # So libnpu can tell it from a file that the command names for one of its processes.
        (folder / "trace").symlink_to(trace)
    if options.check_json:
        # Each process appends.
        options.check_json.write_bytes(b"")
    if (prefix / "bin").is_dir():
        environment["PATH"] = f"{environment.get('PATH', os.defpath)}:{prefix / 'bin'}"
    if (toolkit / "lib64").is_dir():
        folders = [environment.get("LD_LIBRARY_PATH"), str(toolkit / "lib64")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))

    if options.vm:
        return _in_guest(options, environment, prefix), environment
    if options.devices is not None or options.memory is not None:
        if environment.get("NPU_BACKEND", "").lower() == "drm":
            raise CommandError(
                "--devices and --memory cannot change the driver's devices, and NPU_BACKEND is "
                "drm: unset it, or add --vm"
            )
        environment["NPU_BACKEND"] = "sim"
    return options.command, environment

# SPDX-License-Identifier: MIT
"""A command for the guest: its arguments, user and environment."""

import argparse
import dataclasses
import grp
import json
import os
import pwd
import re
import shlex
from typing import Self

from . import VmError, network, terminal
from .layout import Layout

PASSED_VARIABLES = re.compile(
    "(NPU|ASCEND|HCCL|CK|LC)_.*|RANK_TABLE_FILE|CUDA_VISIBLE_DEVICES"
    "|LANG|TERM|TZ|HOME|PATH|XDG_CACHE_HOME"
)
# Who the guest's user is when root starts npu-vm; see qemu/patches/9p-owner-under-root.patch.
STAND_IN_ID = 1000
# The sockets of the guest's programs must not meet the host's, in /tmp.
TEMPORARY_FOLDER = "/run/tmp"


class User:
    """Who runs a command in the guest."""

    def __init__(self, root: bool) -> None:
        self.uid, self.gid, self.groups = os.geteuid(), os.getegid(), os.getgroups()
        if root:
            self.uid, self.gid, self.groups = 0, 0, []
        elif self.uid == 0:
            self.uid, self.gid, self.groups = STAND_IN_ID, STAND_IN_ID, []
        # The udev rule gives the devices to this group, which a host without udev lacks.
        known = {group.gr_name: group.gr_gid for group in grp.getgrall()}
        self.render = known.get("render") or min(set(range(100, 1 << 16)) - {*known.values()})
        self.groups.append(self.render)
        try:
            self.name = pwd.getpwuid(self.uid).pw_name
        except KeyError:
            self.name = "npu"
        self.home = os.environ.get("HOME", "/tmp")
        self.runtime_folder = f"/run/user/{self.uid}"


def _given_variables(variables: list[str]) -> dict[str, str]:
    """What these values of --env set."""
    given = {}
    for variable in variables:
        name, has_value, value = variable.partition("=")
        if not name:
            raise VmError(f"--env {shlex.quote(variable)} names no variable")
        if has_value or name in os.environ:
            given[name] = value if has_value else os.environ[name]
    return given


@dataclasses.dataclass
class Command:
    """What the process that starts a command knows of it. That may be npu-vm-ctl's."""

    arguments: list[str]  # none for a shell
    shell: str
    root: bool
    directory: str
    umask: int
    passed: dict[str, str]
    given: dict[str, str]
    window: tuple[int, int] | None  # rows and columns, if it gets a terminal
    merge_stderr: bool

    @classmethod
    def here(cls, options: argparse.Namespace, on_terminal: bool) -> Self:
        """From this process's state, and the options `command`, `root` and `env`."""
        umask = os.umask(0o077)
        os.umask(umask)
        return cls(
            arguments=options.command,
            shell=os.environ.get("SHELL") or "/bin/sh",
            root=options.root,
            directory=os.getcwd(),
            umask=umask,
            passed={k: v for k, v in os.environ.items() if PASSED_VARIABLES.fullmatch(k)},
            given=_given_variables(options.env),
            window=terminal.rows_and_columns() if on_terminal else None,
            merge_stderr=os.path.sameopenfile(1, 2),
        )

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(**json.loads(data))

    def settings(self, options: argparse.Namespace, layout: Layout, node: int) -> bytes:
        """For guest/process.c, in a guest with these options."""
        usual = User(options.root or options.standalone)
        user = User(root=True) if self.root else usual
        shell = "/bin/sh" if options.standalone else self.shell
        environment = {"HOME": user.home, "NPU_BACKEND": "drm"} | self.passed
        environment |= {
            "PATH": f"{layout.bin}:{self.passed.get('PATH', os.defpath)}:/usr/sbin:/sbin",
            "USER": user.name,
            "LOGNAME": user.name,
            "SHELL": shell,
            "TMPDIR": TEMPORARY_FOLDER,
            "NPU_VM": "1",
        }
        if user.uid == usual.uid:
            environment["XDG_RUNTIME_DIR"] = user.runtime_folder
        if options.nodes:
            environment |= network.variables(node, options.nodes)
        environment |= _given_variables(options.env) | self.given

        records: list[tuple[str, object]] = [("uid", user.uid), ("gid", user.gid)]
        records += [("group", group) for group in user.groups]
        records += [("directory", self.directory), ("umask", self.umask)]
        records += [("argument", argument) for argument in self.arguments or [shell]]
        records += [("environment", "=".join(item)) for item in environment.items()]
        if self.window:
            records += zip(("rows", "columns"), self.window, strict=True)
        if self.merge_stderr:
            records.append(("merge-stderr", 1))
        return os.fsencode("".join(f"{key}={value}\0" for key, value in records))

# SPDX-License-Identifier: MIT
"""Writes the archive format of an initramfs ("newc")."""

import os
import stat
from pathlib import PurePosixPath


class Archive:
    """Entries belong to root, and get their parent folders as they need them."""

    def __init__(self) -> None:
        self._entries: dict[PurePosixPath, tuple[int, bytes]] = {}

    def _add(self, path: PurePosixPath, mode: int, data: bytes) -> None:
        for parent in reversed(path.parents[:-1]):
            self._entries.setdefault(parent, (stat.S_IFDIR | 0o755, b""))
        self._entries[path] = (mode, data)

    def add_folder(self, path: str, mode: int = 0o755) -> None:
        self._add(PurePosixPath(path), stat.S_IFDIR | mode, b"")

    def add_file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._add(PurePosixPath(path), stat.S_IFREG | mode, data)

    def add_link(self, path: str, target: str) -> None:
        self._add(PurePosixPath(path), stat.S_IFLNK | 0o777, os.fsencode(target))

    def to_bytes(self) -> bytes:
        entries = [(os.fsencode(path)[1:], *entry) for path, entry in self._entries.items()]
        out = bytearray()
        for inode, (name, mode, data) in enumerate([*entries, (b"TRAILER!!!", 0, b"")], 1):
            fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
            header = b"070701" + b"".join(b"%08x" % field for field in fields)
            for part in (header + name + b"\0", data):
                out += part
                out += bytes(-len(out) % 4)
        return bytes(out)

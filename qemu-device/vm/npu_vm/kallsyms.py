# SPDX-License-Identifier: MIT
"""Turns a running kernel's /proc/kallsyms into an ELF file, from which gdb reads the names."""

import itertools
import struct

KERNEL_SPACE = 1 << 63
_FILE = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
ET_EXEC, EM_X86_64 = 2, 62
SHT_SYMTAB, SHT_STRTAB, SHT_NOBITS = 2, 3, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
GLOBAL_OBJECT, GLOBAL_FUNCTION = 0x11, 0x12
# The last symbol of a run has no known size. A module's code ends with its page.
PAGE_SIZE = 4096


def _parse(text: bytes) -> list[tuple[int, bytes, bool, bytes]]:
    """Each symbol's address, module, whether it is code, and name, in the order of addresses."""
    symbols = []
    for line in text.splitlines():
        address, kind, name, *module = line.split()
        is_code = kind in b"tTW"
        # A module's data is scattered, and a section for it could cover a later module.
        if int(address, 16) >= KERNEL_SPACE and (is_code or not module):
            symbols.append((int(address, 16), b"".join(module), is_code, name))
    return sorted(symbols)


def to_elf(text: bytes) -> bytes:
    """Each run of one module's code, or of data, becomes a section with no contents."""
    runs = [list(run) for _, run in itertools.groupby(_parse(text), key=lambda each: each[1:3])]
    strings = bytearray(b"\0")
    symbols = bytearray(_SYMBOL.size)
    sections = [bytes(_SECTION.size)]

    def add_string(string: bytes) -> int:
        strings.extend(string + b"\0")
        return len(strings) - len(string) - 1

    def add_section(name: bytes, kind: int, flags: int, start: int, size: int, offset: int) -> None:
        # The table of symbols names that of strings, which follows it, and its first global entry.
        table = (len(sections) + 1, 1, 1, _SYMBOL.size) if kind == SHT_SYMTAB else (0, 0, 1, 0)
        sections.append(_SECTION.pack(add_string(name), kind, flags, start, offset, size, *table))

    limits = [run[0][0] for run in runs[1:]] + [1 << 64]
    for run, limit in zip(runs, limits, strict=True):
        start, _, is_code, _ = run[0]
        kind = GLOBAL_FUNCTION if is_code else GLOBAL_OBJECT
        for address, _, _, name in run:
            symbols += _SYMBOL.pack(add_string(name), kind, 0, len(sections), address, 0)
        end = min(limit, (run[-1][0] | (PAGE_SIZE - 1)) + 1)
        flags = SHF_ALLOC | (SHF_EXECINSTR if is_code else SHF_WRITE)
        add_section(b".text" if is_code else b".data", SHT_NOBITS, flags, start, end - start, 0)
    add_section(b".symtab", SHT_SYMTAB, 0, 0, len(symbols), _FILE.size)
    # Its own name is the last string.
    size = len(strings) + len(b".strtab\0")
    add_section(b".strtab", SHT_STRTAB, 0, 0, size, _FILE.size + len(symbols))

    body = bytes(symbols + strings)
    body += bytes(-len(body) % 8)
    identity = (b"\x7fELF\x02\x01\x01", ET_EXEC, EM_X86_64, 1, 0, 0, _FILE.size + len(body), 0)
    sizes = (_FILE.size, 0, 0, _SECTION.size, len(sections), len(sections) - 1)
    return _FILE.pack(*identity, *sizes) + body + b"".join(sections)

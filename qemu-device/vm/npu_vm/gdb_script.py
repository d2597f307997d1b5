# SPDX-License-Identifier: MIT
"""Runs inside gdb. It attaches to the guest, and gives the driver its symbols at each load.

The kernel's own lx-symbols needs a kernel with debug information. This needs only the module's.
"""

import collections
import re
import struct
import tempfile
from pathlib import Path
from typing import Any

import gdb  # type: ignore

SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
SHT_SYMTAB = 2
SHF_ALLOC = 2


def quoted(path: str) -> str:
    return re.sub(r"""([\s\\'"])""", r"\\\1", path)


def string_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(0, offset)].decode()


def named_symbols(table: bytes, strings: bytes) -> dict[str, tuple[int, int]]:
    """The section and value of each symbol whose name no other has."""
    found = collections.defaultdict(list)
    for name, _, _, section, value, _ in SYMBOL.iter_unpack(table):
        found[string_at(strings, name)].append((section, value))
    return {name: places[0] for name, places in found.items() if name and len(places) == 1}


def section_headers(data: bytes) -> range:
    """Where they are in the file."""
    start, count = struct.unpack_from("<Q12xH", data, 40)
    return range(start, start + count * SECTION.size, SECTION.size)


def without_addresses(data: bytes) -> bytes:
    """The linker gives some of a module's sections an address, and gdb then misplaces variables."""
    copy = bytearray(data)
    for header in section_headers(data):
        copy[header + 16 : header + 24] = bytes(8)
    return bytes(copy)


def places_in_file(data: bytes) -> dict[str, tuple[str, int]]:
    """The section's name and the offset, for each of a module's symbols that gets loaded."""
    sections = [SECTION.unpack_from(data, header) for header in section_headers(data)]
    (names,) = struct.unpack_from("<H", data, 62)
    contents = [data[offset : offset + size] for _, _, _, _, offset, size, *_ in sections]
    table = next(i for i, section in enumerate(sections) if section[1] == SHT_SYMTAB)
    symbols = named_symbols(contents[table], contents[sections[table][6]])
    return {
        name: (string_at(contents[names], sections[index][0]), offset)
        for name, (index, offset) in symbols.items()
        if index < len(sections) and sections[index][2] & SHF_ALLOC
    }


def read(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def read_word(address: int, size: int = 8) -> int:
    return int.from_bytes(read(address, size), "little")


def read_string(address: int) -> str:
    return str(gdb.Value(address).cast(gdb.lookup_type("char").pointer()).string())


class Driver:
    def __init__(self, path: str, folder: Path) -> None:
        """npu-vm removes the folder, with the copies of the module that gdb reads."""
        self.path = path
        self.folder = folder
        self.copy: str | None = None
        name = re.search(rb"\0name=(\w+)\0", Path(path).read_bytes())
        self.name = name[1].decode() if name else Path(path).stem
        # Its debug information also has the layout of the kernel's structures.
        gdb.execute(f"symbol-file {quoted(path)}", to_string=True)
        self.offsets = {
            field.name: field.bitpos // 8
            for kind in ("mod_kallsyms", "module")
            for field in gdb.lookup_type(f"struct {kind}").fields()
        }

    def is_at(self, module: int) -> bool:
        return read_string(module + self.offsets["name"]) == self.name

    def find(self) -> int | None:
        """Its struct module, if it is in the kernel's list."""
        head = link = int(gdb.parse_and_eval("(unsigned long)&modules"))
        while (link := read_word(link)) != head:
            if self.is_at(link - self.offsets["list"]):
                return int(link - self.offsets["list"])
        return None

    def _addresses(self, module: int) -> dict[str, tuple[int, int]]:
        symbols = read_word(module + self.offsets["kallsyms"])
        count = read_word(symbols + self.offsets["num_symtab"], 4)
        table = read(read_word(symbols + self.offsets["symtab"]), count * SYMBOL.size)
        strings = read_word(symbols + self.offsets["strtab"])
        last = max(name for name, *_ in SYMBOL.iter_unpack(table))
        return named_symbols(table, read(strings, last + len(read_string(strings + last)) + 1))

    def load_symbols(self, module: int) -> None:
        """Where each section lies follows from the addresses of its symbols."""
        if self.copy:
            gdb.execute(f"remove-symbol-file {quoted(self.copy)}", to_string=True)
            self.copy = None
        data = Path(self.path).read_bytes()
        places = places_in_file(data)
        starts = collections.defaultdict(set)
        for name, (_, address) in self._addresses(module).items():
            if name in places:
                starts[places[name][0]].add(address - places[name][1])
        if not starts or any(len(found) > 1 for found in starts.values()):
            print(f"The guest's module is another build than {self.path}, so it gets no symbols.")
            return
        sections = " ".join(f"-s {name} {found.pop():#x}" for name, found in starts.items())
        self.copy = f"{tempfile.mkdtemp(dir=self.folder)}/{self.name}.ko"
        Path(self.copy).write_bytes(without_addresses(data))
        gdb.execute(f"add-symbol-file {quoted(self.copy)} {sections}", to_string=True)
        print(f"Loaded the symbols of {self.path}.")


class ModuleLoads(gdb.Breakpoint):  # type: ignore
    """The kernel has placed a module, and is about to run its init function."""

    def __init__(self, driver: Driver, stop_once: bool) -> None:
        super().__init__("*do_init_module", internal=True)
        self.silent = True
        self.driver = driver
        self.stop_once = stop_once

    def stop(self) -> bool:
        module = int(gdb.parse_and_eval("(unsigned long)$rdi"))
        if not self.driver.is_at(module):
            return False
        self.driver.load_symbols(module)
        stop, self.stop_once = self.stop_once, False
        return stop


def attach(socket: str, kernel: str, module: str, run_to_driver: bool) -> None:
    settings: dict[str, Any] = {name: gdb.parameter(name) for name in ("confirm", "pagination")}
    for name in settings:
        gdb.execute(f"set {name} off")
    try:
        driver = Driver(module, Path(socket).parent)
    except (gdb.error, OSError) as error:
        print(f"The driver gets no symbols; {module} needs debug information. {error}")
        driver = None
    gdb.execute(f"file {quoted(kernel)}", to_string=True)
    # A stop of many seconds is a busy host, not a lost guest.
    gdb.execute("set remotetimeout 60")
    gdb.execute("set breakpoint pending on")
    gdb.execute(f"target remote {socket}")
    # Otherwise a panic would end the guest before anyone could look.
    gdb.execute("break *panic", to_string=True)
    if driver:
        ModuleLoads(driver, run_to_driver)
        if run_to_driver:
            gdb.execute("continue")
            print("The driver has not run yet. Set breakpoints, then continue.")
        elif address := driver.find():
            driver.load_symbols(address)
    for name, value in settings.items():
        gdb.execute(f"set {name} {'on' if value else 'off'}")

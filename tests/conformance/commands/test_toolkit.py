# SPDX-License-Identifier: MIT
"""build/ascend, as a program for AscendCL and its build scripts find it."""

import ctypes
import re

from support import BIN, ROOT, TestCase, run

TOOLKIT = ROOT / "build/ascend"
HEADERS = sorted(TOOLKIT.glob("include/*/*.h"))
SIM = {"NPU_BACKEND": "sim", "ASCEND_HOME_PATH": "", "ASCEND_TOOLKIT_HOME": ""}


def declarations():
    """The parameters of each function."""
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in HEADERS), flags=re.S)
    found = re.findall(r"^\w+_API [\w *]*?(\w+)\(([^;]*)\);", text, re.M)
    return {name: " ".join(parameters.split()).split(", ") for name, parameters in found}


class Toolkit(TestCase):
    def test_the_headers_are_c_and_cxx(self):
        text = "".join(f'#include "{path}"\n' for path in HEADERS)
        for language in (["gcc", "-xc", "-std=c99"], ["g++", "-xc++", "-std=c++11"]):
            flags = ("-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{TOOLKIT}/include")
            self.succeeds(run(*language, *flags, "-fsyntax-only", "-", input=text))

    def test_the_libraries_define_what_is_declared(self):
        symbols = self.succeeds(run("nm", "-Dj", "--defined-only", *TOOLKIT.glob("lib64/*.so")))
        exported = set(re.findall(r"^(?!npu_acl_)\w+$", symbols, re.M))
        self.assertEqual(exported, set(declarations()))

    def test_every_operator_names_a_missing_argument(self):
        library = ctypes.CDLL(TOOLKIT / "lib64/libopapi.so")
        library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        operators = {k: v for k, v in declarations().items() if "aclOpExecutor *" in "".join(v)}
        self.assertGreater(len(operators), 250)
        for name, parameters in operators.items():
            if not name.startswith("aclnn"):
                continue
            zeros = [ctypes.c_double() if "double " in each else None for each in parameters]
            first = re.findall(r"\w+", parameters[0])[-1]
            missing = "executor" if first == "workspace" else first
            self.assertNotEqual(library[name](*zeros), 0)
            self.assertEqual(library.aclGetRecentErrMsg().decode(), f"{name}: {missing} is NULL")

    def test_the_reference_lists_every_function(self):
        page = (ROOT / "Documentation/reference/ascendcl.md").read_text(encoding="utf-8")
        listed = set(re.findall(r"`(\w+)`", page))
        in_place = {f"Inplace{name}" for name in re.findall(r"`(\w+)`†", page)}
        names = {re.sub(r"^aclnn|GetWorkspaceSize$", "", name) for name in declarations()}
        missing = {name for name in names - listed - in_place if not name.startswith("Hccl")}
        self.assertEqual((missing, in_place - names), (set(), set()))

    def test_the_guides_program_builds_and_runs(self):
        page = (ROOT / "Documentation/guide/ascendcl.md").read_text(encoding="utf-8")
        program, script = re.search(r"```c\n(.*?)```.*?```sh\n(.*?)```", page, re.S).groups()
        folder = self.folder()
        (folder / "add.c").write_text(program)
        (folder / "build").symlink_to(ROOT / "build")
        result = run("bash", "-ec", script, cwd=folder, env=SIM)
        self.assertEqual(self.succeeds(result), "11 22 33 14 25 36\n")

    def test_npu_run_names_it(self):
        script = 'echo "$ASCEND_HOME_PATH" "$ASCEND_TOOLKIT_HOME" "$LD_LIBRARY_PATH"'
        result = run(BIN / "npu-run", "sh", "-c", script, env=SIM | {"LD_LIBRARY_PATH": "/opt"})
        self.assertEqual(self.succeeds(result), f"{TOOLKIT} {TOOLKIT} /opt:{TOOLKIT}/lib64\n")

    def test_npu_smi_names_the_chip(self):
        def info(*options, **variables):
            return run(BIN / "npu-smi", "info", *options, env=SIM | variables)

        self.assertEqual(self.succeeds(info()).splitlines()[6].split()[:3], ["|", "0", "910B3"])
        self.assertEqual(re.findall(r"NPU ID *: (\d)", self.succeeds(info("-l"))), ["0", "1"])
        self.assertRegex(self.succeeds(info("-t", "board", "-i", "1", "-c", "0")), "Name *: 910B3")
        self.fails(info("-t", "power"), 2, "-t board")
        self.fails(info("-i", "2"), 1, "no device 2")
        self.fails(info(NPU_SIM_DEVICES="0"), 1, "no device")

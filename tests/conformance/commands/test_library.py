# SPDX-License-Identifier: MIT
"""libnpu from outside: its headers, its symbols, and the file that NPU_TRACE writes."""

import json
import re

from support import ROOT, TestCase, run, temporary_folder

INCLUDE = ROOT / "libnpu/include"
LIB = ROOT / "build/lib"
HEADERS = sorted(INCLUDE.rglob("*.h"))
STRICT = ("-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}")

# Marks a range named by its argument. With a second one, it runs that command meanwhile.
PROGRAM = r"""
#include <npu/npu.h>
#include <stdlib.h>
int main(int argc, char **argv)
{
    npu_stream *stream;
    uint64_t range;
    void *block;

    return npu_trace_range_push(argv[1], NULL) || npu_trace_range_start("apart", &range) ||
           npu_stream_create(1, 0, &stream) || (argc > 2 && system(argv[2])) ||
           npu_pool_alloc(NULL, stream, 1000, &block) || npu_stream_delay(stream, 20000000) ||
           npu_fill_async(stream, block, 0, 1, 1000) || npu_trace_mark("here") ||
           npu_trace_range_pop(NULL) || npu_trace_range_end(range);
}
"""


class Headers(TestCase):
    def test_each_compiles_alone_as_c11(self):
        self.succeeds(run("cc", "-std=c11", *STRICT, "-xc", *HEADERS))

    def test_each_compiles_alone_as_cxx(self):
        self.succeeds(run("c++", "-std=c++11", *STRICT, "-xc++", *HEADERS))

    def test_initialisers_work_in_both_languages(self):
        text = "".join(header.read_text() for header in HEADERS)
        pairs = re.findall(r"#define (\w+_INIT)\s+NPU_STRUCT_INIT\((\w+)\)", text)
        self.assertGreater(len(pairs), 5)
        source = "".join(f'#include "{header}"\n' for header in HEADERS)
        source += "".join(f"{kind} value_of_{kind} = {macro};\n" for macro, kind in pairs)
        self.succeeds(run("cc", "-std=c11", *STRICT, "-xc", "-", input=source))
        self.succeeds(run("c++", "-std=c++11", *STRICT, "-xc++", "-", input=source))

    def test_the_library_exports_what_they_declare_and_nothing_else(self):
        text = "".join(header.read_text() for header in HEADERS)
        declared = set(re.findall(r"^NPU_API [^(;]*?(\w+)\(", text, re.MULTILINE))
        listing = self.succeeds(run("nm", "-D", "--defined-only", LIB / "libnpu.so"))
        exported = {line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"}
        script = (ROOT / "libnpu/libnpu.map").read_text()
        listed = [
            (name, node)
            for node, names in re.findall(r"^(LIBNPU_\S+) \{(.*?)\}", script, re.M | re.S)
            for name in re.findall(r"(\w+);", names)
        ]
        self.assertCountEqual([name for name, _ in listed], declared, "see libnpu/libnpu.map")
        self.assertEqual(exported, {f"{name}@@{node}" for name, node in listed})
        self.assertIn("[libnpu.so.0]", self.succeeds(run("readelf", "-d", LIB / "libnpu.so")))


class TraceFile(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.program = temporary_folder(cls.addClassCleanup) / "program"
        flags = (f"-I{INCLUDE}", f"-L{LIB}", "-lnpu", f"-Wl,-rpath,{LIB}")
        result = run("cc", "-xc", "-", "-o", cls.program, *flags, input=PROGRAM)
        assert result.returncode == 0, result.stderr

    def trace(self, path, *arguments):
        result = run(self.program, *arguments, env={"NPU_BACKEND": "sim", "NPU_TRACE": str(path)})
        self.succeeds(result)
        return result

    def events(self, path, phase):
        events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
        return [event for event in events if event["ph"] == phase]

    def test_work_that_is_pending_at_exit_is_tied_to_its_launch(self):
        path = self.folder() / "trace.json"
        path.write_text("an older and longer trace" * 1000)
        self.trace(path, "step")
        slices = {(event["cat"], event["name"]): event for event in self.events(path, "X")}
        call, work = slices["api", "npu_fill_async"], slices["device", "npu_fill_async"]
        self.assertGreaterEqual(slices["device", "npu_stream_delay"]["dur"], 20000)
        self.assertGreaterEqual(work["ts"], call["ts"])
        self.assertEqual((work["args"]["engine"], work["args"]["bytes"]), ("dma", 1000))
        for phase, end in (("s", call), ("f", work)):
            arrows = [(e["id"], e["tid"], e["ts"]) for e in self.events(path, phase)]
            self.assertIn((call["args"]["correlation"], end["tid"], end["ts"]), arrows)
        names = {(e["pid"], e["args"]["name"]) for e in self.events(path, "M")}
        self.assertLessEqual({(work["pid"], "NPU 1"), (work["pid"], "stream 1")}, names)
        self.assertIn(("range", "step"), slices)
        self.assertEqual([self.events(path, p)[0]["name"] for p in "bei"], ["apart"] * 2 + ["here"])
        self.assertEqual(self.events(path, "C")[0]["args"]["allocated"], 1024)

    def test_names_stay_text(self):
        path = self.folder() / "trace.json"
        name = '"},\\\n\t=é\U0001f600%s'
        self.trace(path, name.encode() + b"\xff\xc0\x80\xed\xa0\x80\xe2")
        ranges = [event["name"] for event in self.events(path, "X") if event["cat"] == "range"]
        self.assertEqual(ranges, [name + "\ufffd" * 7])

    def test_each_process_gets_a_file(self):
        for pattern in ("trace.json", "trace.%p.json"):
            folder = self.folder()
            self.trace(folder / pattern, "parent", f"'{self.program}' child")
            events = [e for path in folder.glob("trace*.json") for e in self.events(path, "X")]
            ranges = sorted(event["name"] for event in events if event["cat"] == "range")
            self.assertEqual(ranges, ["child", "parent"])

    def test_a_file_that_cannot_be_written_is_reported(self):
        path = self.folder() / "missing/trace.json"
        self.assertIn(f"cannot write {path}", self.trace(path, "step").stderr)
        self.assertIn("/dev/full is incomplete", self.trace("/dev/full", "step").stderr)

# SPDX-License-Identifier: MIT
"""Seeded random kernels, with and without the optimisations, against NumPy running the same text.

They compute in i32, which is exact. Their variables are scalars, rows, columns and matrices that
loops and branches swap and update, and that serve as addresses and masks too.
"""

import importlib.util
import random
import types

import numpy as np
import pytest
import torch

SIZE, MEMORY = 8, 256
PROGRAMS = 40  # all do the same, but a thread's later ones reuse what does not change
SHAPES = {"s": "()", "r": f"(1, {SIZE})", "c": f"({SIZE}, 1)", "m": f"({SIZE}, {SIZE})"}
NAMES = [f"{kind}{number}" for kind in SHAPES for number in range(3)]
PARTS = {"s": "s", "r": "sr", "c": "sc", "m": "srcm"}

HEAD = f"""
import triton
import triton.language as tl

@triton.jit
def kernel(memory, out, n):
    row, column = tl.arange(0, {SIZE})[None, :], tl.arange(0, {SIZE})[:, None]
    out = out + tl.program_id(0) * {len(NAMES) * SIZE * SIZE}
    s0, s1, s2 = n, n + 2, tl.load(memory)
    r0, r1, r2 = row, row * n + 1, tl.load(memory + row)
    c0, c1, c2 = column, n - column, tl.load(memory + 9 + column)
    m0, m1, m2 = row + column * {SIZE}, r1 * c1, tl.load(memory + row * n + column)
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = 0

    def variable(self, kind):
        return f"{kind}{self.random.randrange(3)}"

    def part(self, kind, depth):
        """A value that broadcasts to the kind."""
        if self.random.random() < 0.2:
            return str(self.random.randrange(1, 9))
        return self.value(self.random.choice(PARTS[kind]), depth)

    def value(self, kind, depth):
        if not depth:
            return self.variable(kind)
        a, choose = self.value(kind, depth - 1), self.random.choice
        b, c = self.part(kind, depth - 1), self.part(kind, 0)
        forms = [
            a,
            f"({a} {choose('+-*&^')} {b})",
            f"({b} {choose('+-*')} {a})",
            f"tl.{choose(['minimum', 'maximum'])}({a}, {b})",
            f"tl.where({a} {choose(['<', '>=', '=='])} {b}, {self.variable(kind)}, {c})",
            f"(({a} & 63) % {choose(['n', '11', '64'])})",
            f"tl.load(memory + {a}, ({a} >= 0) & ({a} < {choose([5, 40, MEMORY])}), {c})",
        ]
        matrix, other = self.variable("m"), self.variable("m")
        reduce = choose(["sum", "max", "min"])
        forms += {
            "s": [f"tl.{reduce}({matrix})"],
            "r": [f"tl.{reduce}({matrix}, 0)[None, :]", f"tl.trans({self.variable('c')})"],
            "c": [f"tl.argmax({matrix}, 1)[:, None]", f"tl.{reduce}({matrix}, 1)[:, None]"],
            "m": [
                f"tl.trans({a})",
                f"tl.cumsum({a}, {choose('01')})",
                f"tl.broadcast_to({self.variable(choose('rc'))}, {SHAPES['m']})",
                f"({self.variable('r')} + {self.variable('c')})",
                f"tl.dot({matrix}.to(tl.int8), {other}.to(tl.int8), {a}, out_dtype=tl.int32)",
            ],
        }[kind]
        return choose(forms)

    def statement(self, depth):
        kind, luck = self.random.choice("srcmm"), self.random.random()
        if depth and luck < 0.15:
            return [f"for _ in range(n % {self.random.randrange(2, 5)} + 1):", *self.block(depth)]
        if depth and luck < 0.25:
            self.counters += 1
            counter = f"i{self.counters}"
            head = [f"{counter} = {self.variable('s')} & 3", f"while {counter} > 0:"]
            return [*head, f"    {counter} -= 1", f"    s0 += {counter}", *self.block(depth)]
        if depth and luck < 0.4:
            otherwise = ["else:", *self.block(depth)] if luck < 0.35 else []
            return [f"if {self.value('s', 1)} & 1 == 1:", *self.block(depth), *otherwise]
        a, b = self.random.sample([f"{kind}{number}" for number in range(3)], 2)
        # Triton's front end takes a variable for unchanged if a loop's first pass gives it back
        # its value. Adding 0 makes a new value there, and is folded away before the back end.
        if luck < 0.6:
            return [f"{a}, {b} = {self.value(kind, self.random.randrange(2))} + 0, {a} + 0"]
        return [f"{a} = {self.value(kind, 2)} + 0"]

    def block(self, depth, length=3):
        return [f"    {line}" for _ in range(length) for line in self.statement(depth - 1)]

    def source(self):
        stores = [
            f"    tl.store(out + {index * SIZE * SIZE} + row + column * {SIZE}, {name})"
            for index, name in enumerate(NAMES)
        ]
        return HEAD + "\n".join([*self.block(4, 6), *stores]) + "\n"


class Tile(np.ndarray):
    def to(self, dtype):
        return self.astype(dtype)


def run_in_numpy(source, memory, n):
    """A pointer is an index, and the output lies behind the memory."""
    cells = np.concatenate([memory, np.zeros(len(NAMES) * SIZE * SIZE, np.int32)])

    def tiled(function):
        return lambda *a, **k: np.asarray(function(*a, **k)).astype(np.int32).view(Tile)

    functions = {
        "arange": np.arange,
        "argmax": np.argmax,
        "broadcast_to": np.broadcast_to,
        "cumsum": np.cumsum,
        "dot": lambda a, b, c, out_dtype: a.astype(out_dtype) @ b.astype(out_dtype) + c,
        "load": lambda at, mask=True, other=0: np.where(mask, cells[np.where(mask, at, 0)], other),
        "max": np.max,
        "maximum": np.maximum,
        "min": np.min,
        "minimum": np.minimum,
        "sum": np.sum,
        "trans": np.transpose,
        "where": np.where,
    }
    language = types.SimpleNamespace(
        **{name: tiled(function) for name, function in functions.items()},
        program_id=lambda axis: 0,
        store=cells.__setitem__,
        int8=np.int8,
        int32=np.int32,
    )
    # NumPy's += would change the variables that share the array.
    text = source[source.index("def ") :].replace("s0 += ", "s0 = s0 + ")
    names = {"tl": language}
    exec(text, names)
    with np.errstate(over="ignore"):
        names["kernel"](0, MEMORY, np.int32(n))
    return cells[MEMORY:]


def check(seed, folder):
    source = Writer(seed).source()
    (path := folder / f"generated{seed}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    memory = np.random.default_rng(seed).integers(-20, 60, MEMORY, np.int32)
    for n in (3, 6, 7):
        expected = np.tile(run_in_numpy(source, memory, n), (PROGRAMS, 1))
        for optimize in (True, False):
            out = torch.zeros(expected.shape, dtype=torch.int32, device="npu")
            module.kernel[(PROGRAMS,)](
                torch.from_numpy(memory).npu(), out, n, npu_optimize=optimize
            )
            np.testing.assert_array_equal(out.cpu().numpy(), expected, f"{n=}, {optimize=}, {path}")


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 150))]
)
def test_a_random_kernel_equals_numpy(seed, tmp_path):
    check(seed, tmp_path)

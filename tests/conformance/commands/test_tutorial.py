# SPDX-License-Identifier: MIT
"""Follows Documentation/guide/tutorial.md: applies its patches, and types its commands."""

import re
import shlex
import shutil
import subprocess

from support import LIMIT, ROOT, TestCase, environment, run, wait_for

PAGE = ROOT / "Documentation/guide/tutorial.md"
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)
# What the tutorial builds on. Without these, the copy would only take longer to build.
BUILT = ("bin", "driver", "firmware", "gen", "generated", "lib", "obj/release", "vm")


def commands(transcript):
    """Each shell command, what is typed into it, and the output that the page shows."""
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, *lines = step.splitlines()
        typed = [line.removeprefix("(gdb) ") for line in lines if line.startswith("(gdb) ")]
        yield command, typed, [line for line in lines if not line.startswith("(gdb) ")]


def first_missing(shown, output):
    """The lines must come in this order, and `...` matches anything within one."""
    # gdb wraps long lines, and aligns with tabs.
    output = re.sub(r" *\n {2,}|\t", " ", output)
    position = 0
    for line in shown:
        pattern = re.compile(".*".join(map(re.escape, line.split("..."))) + "$", re.MULTILINE)
        if not (match := pattern.search(output, position)):
            return line
        position = match.end()
    return None


class Reader(TestCase):
    def apply(self, patch, tree):
        self.succeeds(run("git", "apply", cwd=tree, input=patch))


class Patches(Reader):
    def test_they_apply_in_order(self):
        tree = self.folder()
        patches = [text for kind, text in BLOCKS if kind == "diff"]
        self.assertTrue(patches)
        for name in set(re.findall(r"^--- a/(.*)", "".join(patches), re.MULTILINE)):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tree / name)
        for patch in patches:
            self.apply(patch, tree)

    def test_the_page_has_no_block_that_is_not_followed(self):
        self.assertEqual({kind for kind, _ in BLOCKS}, {"diff", "console"})


class Steps(Reader):
    def setUp(self):
        self.tree = self.folder()
        self.log = self.folder() / "background"
        self.variables = {}
        self.background = None
        sources = [path.name for path in ROOT.iterdir() if path.name not in ("build", ".git")]
        built = [f"build/{name}" for name in BUILT if (ROOT / "build" / name).exists()]
        self.succeeds(run("cp", "-a", "--parents", *sources, *built, self.tree, cwd=ROOT))

    def check(self, command, shown, status, output):
        story = f"\n$ {command}\n{output}"
        self.assertIsNone(first_missing(shown, output), story)
        should_fail = any(re.search("crashed|[1-9] failed", line) for line in shown)
        self.assertEqual(status != 0, should_fail, story)

    def popen(self, command, **streams):
        process = subprocess.Popen(
            ["env", *shlex.split(command)],
            cwd=self.tree,
            env=environment(self.variables),
            stderr=subprocess.STDOUT,
            text=True,
            **streams,
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return process

    def start(self, command, shown):
        with self.log.open("w") as log:
            self.background = self.popen(command, stdin=subprocess.DEVNULL, stdout=log)

        def has_shown_them():
            self.assertIsNone(self.background.poll(), self.log.read_text())
            return not first_missing(shown, self.log.read_text())

        wait_for(has_shown_them, shown)

    def type(self, command, typed, shown):
        if command.startswith("export "):
            self.variables.update([command.removeprefix("export ").split("=", 1)])
        elif command.endswith(" &"):
            self.start(command.removesuffix(" &"), shown)
        elif command == "wait":
            self.check(command, shown, self.background.wait(LIMIT), self.log.read_text())
        else:
            process = self.popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            output, _ = process.communicate("".join(f"{line}\n" for line in typed), 3 * LIMIT)
            self.check(command, shown, process.returncode, output)

    def test_each_does_what_the_page_shows(self):
        for kind, text in BLOCKS:
            if kind == "diff":
                self.apply(text, self.tree)
            else:
                for step in commands(text):
                    self.type(*step)

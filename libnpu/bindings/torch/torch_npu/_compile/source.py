# SPDX-License-Identifier: MIT
"""Turns a graph into a Python function."""

import linecache
import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node


class Source:
    """The function takes a list and empties it, and may drop each value after its last use."""

    def __init__(self, graph: Graph, attributes: object, frees_early: bool) -> None:
        self._globals: dict[str, Any] = {}
        last_users = {used: node for node in graph.nodes for used in node.all_input_nodes}
        inputs = [node.name for node in graph.nodes if node.op == "placeholder"]
        lines = [f"[{', '.join(inputs)}] = _arguments", "_arguments.clear()"]

        for node in graph.nodes:
            if node.op == "output":
                lines.append(f"return {self._text(node.args[0])}")
                break
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(attributes)
                lines.append(f"{node.name} = {self._name(value, node.name)}")
            elif node.op != "placeholder":
                lines.append(f"{node.name} = {self._call(node)}")
            done = [used.name for used in node.all_input_nodes if last_users[used] is node]
            done += [] if node.users else [node.name]
            if done and frees_early:
                lines.append(f"del {', '.join(done)}")
        self.text = "\n    ".join(["def run(_arguments):", *lines]) + "\n"

    def _name(self, value: Any, hint: str) -> str:
        name = f"_{len(self._globals)}_{hint}"
        self._globals[name] = value
        return name

    def _call(self, node: Node) -> str:
        arguments = [self._text(each) for each in node.args]
        if node.target is operator.getitem:
            return f"{arguments[0]}[{arguments[1]}]"
        if node.op == "call_method":
            function = f"{arguments.pop(0)}.{node.target}"
        else:
            function = self._name(node.target, node.name)
        arguments += [f"{key}={self._text(each)}" for key, each in node.kwargs.items()]
        return f"{function}({', '.join(arguments)})"

    def _text(self, value: Any) -> str:
        if isinstance(value, Node):
            return value.name
        if isinstance(value, list):
            return f"[{', '.join(map(self._text, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self._text(each)}, ' for each in value)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key!r}: {self._text(each)}' for key, each in value.items())}}}"
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        return self._name(value, type(value).__name__)

    def function(self, name: str) -> Callable[[list[Any]], Any]:
        """name stands for a file in tracebacks."""
        linecache.cache[name] = (len(self.text), None, self.text.splitlines(True), name)
        exec(compile(self.text, name, "exec"), self._globals)
        function: Callable[[list[Any]], Any] = self._globals.pop("run")
        return function

# SPDX-License-Identifier: MIT
"""Reads the file that says what to dump. It has the form of the acl.json of Ascend devices."""

import dataclasses
import difflib
import json
import os
import warnings
from pathlib import Path
from typing import Any

from torch_npu.dump import STATS

MAX_BYTES = 1 << 20
_KEYS = {
    "dump_data",
    "dump_debug",
    "dump_level",
    "dump_list",
    "dump_mode",
    "dump_op_switch",
    "dump_path",
    "dump_scene",
    "dump_stats",
}
# Ascend's scenes differ in what they tell of its own cores, beside the failed operator's inputs.
_FAILURE_SCENES = (
    "lite_exception",
    "aic_err_brief_dump",
    "aic_err_norm_dump",
    "aic_err_detail_dump",
)


@dataclasses.dataclass
class Config:
    path: str
    inputs: bool
    outputs: bool
    models: list[tuple[str, set[str]]]  # each with its operators; none stands for all
    stats: tuple[str, ...] = ()  # if any, these are dumped in place of the values
    # If any, an operator is dumped only on one of these: "overflow" or "failure".
    occasions: frozenset[str] = frozenset()

    def model_of(self, name: str, overload: str) -> str | None:
        """The model under which an operator such as "aten::add_" is dumped, if it is."""
        spellings = {name, f"{name}.{overload}", name.rstrip("_")}
        spellings = {s.lower() for full in spellings for s in (full, full.partition("::")[2])}
        return next((model for model, ops in self.models if not ops or ops & spellings), None)


def _object(value: Any, what: str, keys: set[str], ignored: list[str]) -> dict[str, Any]:
    """Refuses a key that looks like a misspelling of one of keys, and ignores any other."""
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be an object, but is {json.dumps(value)[:60]}")
    fields = {key.strip().lower(): item for key, item in value.items() if item is not None}
    for key in (key for key in value if key.strip().lower() not in keys):
        if meant := difflib.get_close_matches(key.lower(), keys, n=1, cutoff=0.85):
            raise ValueError(f'{what} has the unknown key "{key}"; did you mean "{meant[0]}"?')
        ignored.append(json.dumps(key))
    return fields


def _choice(key: str, value: Any, choices: tuple[str, ...]) -> str:
    choice = str(value).strip().lower()
    if choice not in choices:
        raise ValueError(f'"{key}" must be one of {list(choices)}, but is {json.dumps(value)}')
    return choice


def _setting(fields: dict[str, Any], key: str, *choices: str) -> str:
    """The first choice is the default."""
    return _choice(key, fields.get(key, choices[0]), choices)


def _list(fields: dict[str, Any], key: str) -> list[Any]:
    items = fields.get(key, [])
    if not isinstance(items, list):
        raise ValueError(f'"{key}" must be a list, but is {json.dumps(items)}')
    return items


def _model(entry: Any, ignored: list[str]) -> tuple[str, set[str]]:
    fields = _object(entry, 'an entry of "dump_list"', {"model_name", "layer"}, ignored)
    name, layers = fields.get("model_name", ""), _list(fields, "layer")
    if not isinstance(name, str):
        raise ValueError(f'"model_name" must be a string, but is {json.dumps(name)}')
    if not all(isinstance(layer, str) for layer in layers):
        raise ValueError(f'"layer" must be a list of operator names, but is {json.dumps(layers)}')
    return name, {layer.strip().lower() for layer in layers}


def _stats(fields: dict[str, Any], ignored: list[str]) -> tuple[str, ...]:
    chosen = tuple(_choice("dump_stats", name, STATS) for name in _list(fields, "dump_stats"))
    if _setting(fields, "dump_data", "tensor", "stats") == "stats":
        return chosen or STATS
    if chosen:
        ignored.append('"dump_stats", which needs "dump_data": "stats"')
    return ()


def _occasions(fields: dict[str, Any], ignored: list[str]) -> frozenset[str]:
    occasions = {"overflow"} if _setting(fields, "dump_debug", "off", "on") == "on" else set()
    if "dump_scene" in fields:
        if _setting(fields, "dump_scene", *_FAILURE_SCENES, "watcher") == "watcher":
            ignored.append('"dump_scene": "watcher"')
        else:
            occasions.add("failure")
    return frozenset(occasions)


def _parse(text: bytes, ignored: list[str]) -> Config:
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES} bytes")
    top = _object(json.loads(text), "the file", {"dump", "version"}, ignored)
    if str(top.get("version", 1)) != "1":
        raise ValueError(f"it has version {top['version']}, and this release reads version 1")
    fields = _object(top.get("dump"), '"dump"', _KEYS, ignored)

    occasions = _occasions(fields, ignored)
    path = fields.get("dump_path", "." if "failure" in occasions else None)
    if not isinstance(path, str) or not path.strip():
        raise ValueError('"dump_path" must name a folder')
    if _setting(fields, "dump_level", "op", "all", "kernel") == "kernel":
        ignored.append('"dump_level": "kernel"')
    modes = ("all", "input", "output") if occasions else ("output", "input", "all")
    mode = _setting(fields, "dump_mode", *modes)
    models = [_model(entry, ignored) for entry in _list(fields, "dump_list")]
    if (_setting(fields, "dump_op_switch", "on", "off") == "on" or occasions) and not models:
        models = [("", set())]
    inputs, outputs, stats = mode != "output", mode != "input", _stats(fields, ignored)
    return Config(os.path.expandvars(path), inputs, outputs, models, stats, occasions)


def read(path: str | os.PathLike[str]) -> Config:
    """Warns once, on behalf of its caller's caller, about all that has no effect."""
    with Path(path).open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    ignored: list[str] = []
    try:
        config = _parse(text, ignored)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos :][:20]
        where = f"at {found!r}" if found else "at the end of the file"
        raise ValueError(f"The dump configuration {path} is not JSON: {error}, {where}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Bad dump configuration {path}: {error}") from None
    if ignored:
        names = "; ".join(dict.fromkeys(ignored))
        warnings.warn(f"Ignored in the dump configuration {path}: {names}", stacklevel=3)
    return config

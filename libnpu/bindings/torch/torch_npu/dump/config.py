# SPDX-License-Identifier: MIT
"""Reads the file that says what to dump."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 20
_KEYS = {"dump_path", "dump_mode", "dump_list", "dump_op_switch"}


@dataclasses.dataclass
class Config:
    path: str
    inputs: bool
    outputs: bool
    models: list[tuple[str, set[str]]]  # each with its operators; none stands for all

    def model_of(self, name: str, overload: str) -> str | None:
        """The model under which an operator such as "aten::add_" is dumped, if it is."""
        spellings = {name, f"{name}.{overload}", name.rstrip("_")}
        spellings = {s.lower() for full in spellings for s in (full, full.partition("::")[2])}
        return next((model for model, ops in self.models if not ops or ops & spellings), None)


def _object(value: Any, what: str, keys: set[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be an object, but is {json.dumps(value)[:60]}")
    fields = {key.strip().lower(): item for key, item in value.items() if item is not None}
    if unknown := fields.keys() - keys:
        raise ValueError(f'{what} has the unknown key "{min(unknown)}"; it takes {sorted(keys)}')
    return fields


def _choice(fields: dict[str, Any], key: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    value = str(fields.get(key, choices[0])).strip().lower()
    if value not in choices:
        raise ValueError(
            f'"{key}" must be one of {list(choices)}, but is {json.dumps(fields[key])}'
        )
    return value


def _model(entry: Any) -> tuple[str, set[str]]:
    fields = _object(entry, 'an entry of "dump_list"', {"model_name", "layer"})
    name, layers = fields.get("model_name", ""), fields.get("layer", [])
    if not isinstance(name, str):
        raise ValueError(f'"model_name" must be a string, but is {json.dumps(name)}')
    if not isinstance(layers, list) or not all(isinstance(layer, str) for layer in layers):
        raise ValueError(f'"layer" must be a list of operator names, but is {json.dumps(layers)}')
    return name, {layer.strip().lower() for layer in layers}


def _parse(text: bytes) -> Config:
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES} bytes")
    top = _object(json.loads(text), "the file", {"dump", "version"})
    if str(top.get("version", 1)) != "1":
        raise ValueError(f"it has version {top['version']}, and this release reads version 1")
    fields = _object(top.get("dump"), '"dump"', _KEYS)
    path, entries = fields.get("dump_path"), fields.get("dump_list", [])
    if not isinstance(path, str) or not path.strip():
        raise ValueError('"dump_path" must name a folder')
    if not isinstance(entries, list):
        raise ValueError(f'"dump_list" must be a list, but is {json.dumps(entries)}')
    mode = _choice(fields, "dump_mode", ("output", "input", "all"))
    models = [_model(entry) for entry in entries]
    if _choice(fields, "dump_op_switch", ("on", "off")) == "on" and not models:
        models = [("", set())]
    return Config(path, mode != "output", mode != "input", models)


def read(path: str | os.PathLike[str]) -> Config:
    with Path(path).open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    try:
        return _parse(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Bad dump configuration {path}: {error}") from None

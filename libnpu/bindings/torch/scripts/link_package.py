# SPDX-License-Identifier: MIT
"""Installs the built packages in this interpreter's environment, in place.

Usage: link_package.py FOLDER VERSION

This is what an editable install does, without its seconds of start-up on every build.
"""

import sys
import sysconfig
import tomllib
from pathlib import Path


def main() -> None:
    folder, version = sys.argv[1:]
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    name = project["name"].replace("-", "_")

    site = Path(sysconfig.get_path("purelib"))
    (site / f"{name}.pth").write_text(f"{Path(folder).resolve()}\n")

    info = site / f"{name}-{version}.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
    )
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{key} = {target}" for key, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")

    # The packages' own commands run in PyTorch's environment, which lacks our package.
    for command, module in {"torchrun": "torch.distributed.run", "pytest": "pytest"}.items():
        launcher = Path(sysconfig.get_path("scripts")) / command
        launcher.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python" -m {module} "$@"\n')
        launcher.chmod(0o755)


if __name__ == "__main__":
    main()

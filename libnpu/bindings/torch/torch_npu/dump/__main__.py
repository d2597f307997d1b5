# SPDX-License-Identifier: MIT
"""Names the first operator at which two dumps differ. Exits with 1 if any does, 2 on error."""

import argparse
import sys
from pathlib import Path

from torch_npu.dump.compare import Dump, first_difference


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_npu.dump", description=__doc__)
    parser.add_argument("dumps", metavar="DUMP", nargs=2, type=Path)
    parser.add_argument("--rtol", type=float, default=0, help="relative tolerance (default: 0)")
    parser.add_argument("--atol", type=float, default=0, help="absolute tolerance (default: 0)")
    arguments = parser.parse_args()
    try:
        first, second = map(Dump, arguments.dumps)
        difference = first_difference(first, second, arguments.rtol, arguments.atol)
    except (OSError, ValueError, EOFError) as error:
        parser.error(str(error))
    print(difference or f"the dumps agree in all {len(first.operators)} operators")
    return 1 if difference else 0


if __name__ == "__main__":
    sys.exit(main())

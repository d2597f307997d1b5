#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: fetch-bare-system.sh PYTHON
#
# Makes a system to try a wheel on, in the cache, and prints the folder. It holds:
#   root       a link to Debian 13 with Python and no compiler
#   packages   PyPI's PyTorch with all that it requires, which PYTHON's pip fetches

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../../qemu-device/vm/cache.sh"
# shellcheck source=libnpu/bindings/torch/scripts/versions.sh
. "$(dirname "$0")/../../../libnpu/bindings/torch/scripts/versions.sh"

python=$1
root=$("$(dirname "$0")/../../fetch-bare-system.sh" trixie)

install() {
    ln -s "$root" root
    note FETCH "PyTorch $default_torch"
    logged "$python" -m pip install --no-compile --root-user-action ignore --target packages \
        --python-version "$default_python" --only-binary :all: "torch==$default_torch" numpy
}

entry=$(echo "$root $default_python $default_torch" | entry_path bare-system)
make_entry "$entry" install
echo "$entry"

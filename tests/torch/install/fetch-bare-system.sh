#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: fetch-bare-system.sh PYTHON
#
# Makes a system to try a wheel on, in the cache, and prints the folder. It holds:
#   root       Debian 13 with Python and no compiler
#   packages   PyPI's PyTorch with all that it requires, which PYTHON's pip fetches

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../../qemu-device/vm/cache.sh"
# shellcheck source=libnpu/bindings/torch/scripts/versions.sh
. "$(dirname "$0")/../../../libnpu/bindings/torch/scripts/versions.sh"

python=$1
suite=trixie

install() {
    local mirror sudo=()
    [[ $(id -u) == 0 ]] || sudo=(sudo)
    debian_update
    mirror=$(awk '$2 !~ /-/ { print $1; exit }' "$cache/apt-$codename/sources")
    note FETCH "Debian $suite${sudo:+, with sudo}"
    logged "${sudo[@]}" debootstrap --variant=minbase --include=python3-venv "$suite" root "$mirror"
    "${sudo[@]}" chown -R "$(id -u)" root
    note FETCH "PyTorch $default_torch"
    logged "$python" -m pip install --no-compile --root-user-action ignore --target packages \
        --python-version "$default_python" --only-binary :all: "torch==$default_torch" numpy
}

entry=$(echo "$suite $default_python $default_torch" | entry_path bare-system)
make_entry "$entry" install
echo "$entry"

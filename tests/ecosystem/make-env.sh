#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: make-env.sh NAME PYTHON FOLDER
#
# Installs the packages of pins/NAME.txt and pins/NAME.conda in the cache, and makes two virtual
# environments that hold them. FOLDER/npu also has all that PYTHON has. FOLDER/cpu has its PyTorch
# without the binding, as on a machine with no NPU.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../qemu-device/vm/cache.sh"

name=$1 python=$(realpath --no-symlinks "$2") folder=$3
pins=$(realpath "$(dirname "$0")")/pins/$name

site_of() {
    "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

site=$(site_of "$python")
packages=lib/${site##*/lib/}
# What PyTorch's environment has at the pinned version is not installed a second time.
wanted=$(settings "$pins.txt" | "$python" -c '
import importlib.metadata, importlib.util, pathlib, re, sys
folder = pathlib.Path(importlib.util.find_spec("torch").origin).parents[1]
present = {
    re.sub(r"[-_.]+", "-", found.name.lower()) + "==" + found.version
    for found in importlib.metadata.distributions(path=[str(folder)])
}
print(*(pin for pin in sys.stdin.read().split() if pin not in present), sep="\n")')
from_conda=$([[ ! -e $pins.conda ]] || settings "$pins.conda")

install() {
    note FETCH "the packages of $name"
    echo "$wanted" >requirements.txt
    logged "$python" -m pip install --no-deps --ignore-installed --root-user-action ignore \
        --prefix "$PWD" --requirement requirements.txt
    mkdir -p "$packages"
    ln -s "$packages" site-packages
    if [[ $from_conda ]]; then
        command -v micromamba >/dev/null || die "$from_conda is conda-forge's, and needs micromamba"
        logged micromamba create -y -p "$PWD/conda" --override-channels -c conda-forge --no-deps \
            "$from_conda"
        cp -a conda/lib/python3.??/site-packages/. site-packages
        logged "$python" -m compileall -q site-packages/
    fi
}

entry=$({ "$python" --version && echo "$wanted $from_conda"; } | entry_path "ecosystem-$name")
make_entry "$entry" install

# make_environment FOLDER LINE: LINE, of a .pth file, adds what lies below the pinned packages.
make_environment() {
    local script
    "$python" -m venv --clear --without-pip "$1"
    printf '%s\n' "$entry/site-packages" "$2" >"$(site_of "$1/bin/python")/layers.pth"
    cp "${python%/*}/torchrun" "$1/bin"
    # A package's commands name the interpreter that installed them, and must run in this one.
    for script in "$entry"/bin/*; do
        [[ -f $script ]] || continue
        sed "1s|^#!.*python.*|#!$(realpath "$1")/bin/python|" "$script" >"$1/bin/${script##*/}"
        chmod +x "$1/bin/${script##*/}"
    done
}

make_environment "$folder/npu" "import site; site.addsitedir(r'''$site''')"
make_environment "$folder/cpu" "$(<"$site/pytorch.pth")"
ln -sfn "$entry" "$folder/packages"

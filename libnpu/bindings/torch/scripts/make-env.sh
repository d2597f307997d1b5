#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: make-env.sh FOLDER [VERSION | PYTHON]
#
# Makes FOLDER a small virtual environment on top of one that holds PyTorch. That one is PYTHON's,
# if given. Otherwise it has that VERSION, and is kept in the user's cache for all checkouts.
set -eu

# shellcheck source=libnpu/bindings/torch/scripts/versions.sh
. "$(dirname "$0")/versions.sh"

folder=$1
choice=${2:-$default_torch}
requirements=$(dirname "$0")/../requirements-dev.txt
cache=${XDG_CACHE_HOME:-$HOME/.cache}/npu-stack

install_with_conda() {
    micromamba create -q -y -p "$1" --override-channels -c conda-forge \
        "python=$default_python" "pytorch-cpu=$version" pip
}

install_with_pip() {
    python3 -m venv "$1"
    # PyPI's build works too, but brings gigabytes of CUDA libraries with it.
    "$1/bin/python" -m pip install -q --retries 1 --timeout 10 "torch==$version" \
        --index-url https://download.pytorch.org/whl/cpu 2>/dev/null ||
        "$1/bin/python" -m pip install -q "torch==$version"
}

install_requirements() {
    "$1" -m pip install -q --disable-pip-version-check --root-user-action ignore -r "$requirements"
}

make_shared_environment() {
    route=pip
    if command -v micromamba >/dev/null; then
        route=conda
    fi
    shared=$cache/torch-$version-$route
    python=$shared/bin/python

    mkdir -p "$cache"
    exec 9>"$shared.lock"
    flock 9
    if [ ! -e "$shared/complete" ]; then
        echo "Installing PyTorch $version in $shared"
        rm -rf "$shared"
        "install_with_$route" "$shared"
        touch "$shared/complete"
    fi
    stamp=$shared/requirements-$(sha256sum <"$requirements" | cut -c1-16)
    if [ ! -e "$stamp" ]; then
        install_requirements "$python"
        touch "$stamp"
    fi
    exec 9>&-
}

case $choice in
[0-9]*)
    version=$choice
    own_python=
    make_shared_environment
    ;;
*)
    python=$choice
    own_python=yes
    ;;
esac

packages=$("$python" -c '
import importlib.util, pathlib, sys
spec = importlib.util.find_spec("torch")
if spec is None:
    sys.exit(f"{sys.executable} has no PyTorch: install it there, or leave PYTHON unset")
print(pathlib.Path(spec.origin).parents[1])')

rm -rf "$folder"
"$python" -m venv --without-pip "$folder"
site=$("$folder/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "import site; site.addsitedir(r'''$packages''')" >"$site/pytorch.pth"

# The user's own environment is not ours to fill with test tools, so they go in FOLDER.
if [ -n "$own_python" ]; then
    "$python" -m pip -q --disable-pip-version-check --python "$folder/bin/python" \
        install --root-user-action ignore -r "$requirements"
fi

#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: make-wheel.sh FOLDER [TORCH_VERSION [PYTHON_VERSION]]
#
# Builds a manylinux_2_28 wheel in FOLDER, against PyPI's PyTorch, and prints its path.

scripts=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=qemu-device/vm/cache.sh
. "$scripts/../../../../qemu-device/vm/cache.sh"
# shellcheck source=libnpu/bindings/torch/scripts/versions.sh
. "$scripts/versions.sh"

folder=$1
torch=${2:-$default_torch}
python=${3:-$default_python}
# pybind11 is the one that conda-forge builds PyTorch with; see wheel.mk.
tools=(auditwheel==6.8.2 patchelf==0.19.3.0 pybind11==3.0.4 pyyaml 'setuptools>=77' typing-extensions
    wheel)
licenses='MIT AND BSD-2-Clause AND BSD-3-Clause AND BSL-1.0 AND ISC AND Apache-2.0'
licenses+=' AND GPL-3.0-or-later WITH GCC-exception-3.1'

install_python() {
    local pip=(env/bin/python -m pip install --no-compile --root-user-action ignore)
    note FETCH "Python $python and PyTorch $torch"
    logged micromamba create -y --override-channels -c conda-forge -p "$PWD/env" "python=$python" pip
    logged "${pip[@]}" "${tools[@]}"
    logged "${pip[@]}" --no-deps "torch==$torch"
}

build() (
    local prefix=$toolchain/env/bin/x86_64-conda-linux-gnu-
    # The wheel has no debugging information, so checkouts can share all objects through ccache.
    export CC="ccache ${prefix}gcc" CXX=${prefix}g++ CFLAGS=-O2 CXXFLAGS='' CCACHE_NOHASHDIR=1
    export CPPFLAGS="-isystem$toolchain/env/include" PKG_CONFIG_LIBDIR=$toolchain/env/lib/pkgconfig
    export LDFLAGS="-L$toolchain/link -L$toolchain/env/lib -Wl,-rpath-link,$toolchain/env/lib"
    LDFLAGS+=" -specs=$toolchain/link/specs -Wl,--exclude-libs,ALL,--strip-debug"
    export CONDA_PYBIND11=$site/pybind11/include
    python -m pip wheel -v --no-build-isolation --no-deps -w "$work" "$scripts/.."
)

add_licenses() {
    local info torch_licenses=("$site"/torch-*.dist-info/licenses) name
    python -m wheel unpack -d "$work/unpacked" "$work"/*.whl
    info=$(echo "$work"/unpacked/*/*.dist-info)
    cp -r "$toolchain"/licenses/* "$info/licenses"
    # PyTorch's headers, and those that they include, leave code in the binding.
    install -D -m 644 -t "$info/licenses/pytorch" "${torch_licenses[0]}/LICENSE"
    for name in FP16 fmt kineto pybind11; do
        install -D -m 644 -t "$info/licenses/$name" "${torch_licenses[0]}/third_party/$name/LICENSE"
    done
    find "$info/licenses" -mindepth 2 -type f -printf 'License-File: %P\n' | sort >"$work/files"
    sed -i -e "s/^License-Expression: .*/License-Expression: $licenses/" \
        -e "/^License-File: /r $work/files" "$info/METADATA"
    python -m wheel pack -d "$work" "${info%/*}"
}

# auditwheel copies in the libraries that manylinux does not promise, and fails on a newer symbol.
repair() {
    AUDITWHEEL_LD_LIBRARY_PATH=$toolchain/env/lib python -m auditwheel repair \
        --plat manylinux_2_28_x86_64 --only-plat -w "$work/repaired" \
        --exclude=lib{c10,torch_cpu,torch_python}.so "$work"/*.whl
}

toolchain=$("$scripts/fetch-toolchain.sh")
entry=$(echo "${tools[*]}" | entry_path "wheel-python$python-torch$torch")
make_entry "$entry" install_python
PATH=$entry/env/bin:$PATH
site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
{
    build
    add_licenses
    repair
} >&2
wheel=$(echo "$work"/repaired/*.whl)
install -D -m 644 -t "$folder" "$wheel"
echo "$folder/${wheel##*/}"

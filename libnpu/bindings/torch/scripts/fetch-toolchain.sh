#!/bin/bash
# SPDX-License-Identifier: MIT
# Installs conda-forge's compilers and libraries for manylinux_2_28 in the cache, and prints the
# folder. It holds:
#   env        the compilers, glibc 2.28, and the libraries that libnpu needs
#   oldest     the oldest libstdc++ that a manylinux_2_28 system may have
#   link       what -lstdc++ should find, and GCC's own specs, since conda's add a run path
#   licenses   the notices of the code that a wheel gets from here

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../../../../qemu-device/vm/cache.sh"

# With GCC 13, every file that includes <iostream> would need a part of libstdc++ that has state.
compilers=(gcc_impl_linux-64=12.4 gxx_impl_linux-64=12.4 sysroot_linux-64=2.28)
oldest=libstdcxx-ng=7.5.0
# These are copied into the wheel. So are libfabric's inline functions, though not its library.
carried=(jansson=2.15.0 libdrm=2.4.129 libsodium=1.0.22 sleef=3.9.0 libfabric=1.22.0)
# These stay the system's.
headers=(libudev=249 zlib=1.3)

conda_create() {
    CONDA_OVERRIDE_GLIBC=2.28 CONDA_PKGS_DIRS=$PWD/packages \
        logged micromamba create -y --override-channels -c conda-forge -p "$@"
}

install() {
    local package
    command -v micromamba >/dev/null ||
        die "the wheel's compilers come from conda-forge: put micromamba on PATH"
    note FETCH "${compilers[*]}"
    conda_create "$PWD/env" "${compilers[@]}" "${carried[@]}" "${headers[@]}"
    conda_create "$PWD/oldest" --no-deps "$oldest"

    # As in manylinux's own images, only what the old library lacks comes from the new archive.
    # A whole second libstdc++ would break the streams that we share with PyTorch.
    mkdir link licenses
    echo "INPUT($PWD/oldest/lib/libstdc++.so.6" \
        "$(env/bin/x86_64-conda-linux-gnu-g++ -print-file-name=libstdc++.a))" >link/libstdc++.so
    env/bin/x86_64-conda-linux-gnu-gcc -dumpspecs >link/specs

    for package in "${carried[@]}"; do
        cp -r "$(find packages -path "*/${package/=/-}-*/info/licenses")" "licenses/${package%=*}"
    done
    cp -r oldest/share/licenses/libstdc++ licenses
    rm -rf packages
}

entry=$(settings "$0" | entry_path wheel-toolchain)
make_entry "$entry" install
echo "$entry"

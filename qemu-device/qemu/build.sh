#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: build.sh [trixie | trixie-backports]
# Builds QEMU from Debian's source package with the NPU added, and prints the folder that holds
# qemu-system-x86_64. The package is the host's own, or that of the release named. The build tree is
# kept, so a change to the glue recompiles only the glue.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../vm/cache.sh"

release=${1:-}
here=$(realpath "$(dirname "$0")")
glue=("$here"/*.[ch] "$here/../model/include/npu_model.h" "$here/../../firmware/include/npu_regs.h")
[[ $release =~ ^(trixie(-backports)?)?$ ]] || die "'$release' is neither trixie nor trixie-backports"

fetch() {
    if [[ $release ]]; then
        debian_use_trixie
        # The host may lack what a newer QEMU's configure needs. These are all plain Python.
        unpack_packages tools meson/trixie python3-pycotap/trixie python3-qemu-qmp/trixie-backports
    else
        debian_update
    fi
    note FETCH "QEMU's source package"
    logged debian apt-get source --download-only "qemu${release:+/$release}"
    logged dpkg-source --no-copy --extract ./*.dsc source
    rm ./qemu_*
}

# A folder of patches is named after the last version that needs them.
apply_patches() {
    local patch last version
    version=$(cut -d. -f1,2 source/VERSION)
    for patch in "$here"/patches/{,*/}*.patch; do
        last=$(basename "${patch%/*}")
        if [[ $last == patches ]] || dpkg --compare-versions "$version" le "$last"; then
            logged patch --fuzz 0 -d source -p1 -i "$patch"
        fi
    done
}

configure() {
    local flags
    fetch
    apply_patches
    cp "$here/devices.mak" source/configs/devices/x86_64-softmmu/npu.mak
    cp source/hw/misc/{trace-events,meson.build} .
    add_glue

    mapfile -t flags < <(settings "$here/configure.flags")
    mkdir build
    logged env -C build PYTHON=/usr/bin/python3 ../source/configure "${flags[@]}"
}

# update NAME: writes standard input to that file of hw/misc, but leaves an equal file's time alone.
update() {
    local target=$tree/source/hw/misc/$1
    cat >"$target.new"
    cmp -s "$target.new" "$target" || cp "$target.new" "$target"
    rm "$target.new"
}

add_glue() {
    local file names='' sources=system_ss
    for file in "${glue[@]}"; do
        update "${file##*/}" <"$file"
        [[ $file != *.c ]] || names+="'${file##*/}', "
    done
    grep -q system_ss "$tree/meson.build" || sources=softmmu_ss
    echo "$sources.add(files($names), meson.get_compiler('c').find_library('dl'))" |
        cat "$tree/meson.build" - | update meson.build
    cat "$tree/trace-events" "$here/trace-events" | update trace-events
}

compile() {
    [[ -e $tree/build/qemu-system-x86_64 ]] || note BUILD "QEMU; this takes a few minutes, once"
    make_entry "$tree" configure
    lock "$tree"
    add_glue
    logged ninja -C "$tree/build" -j "$JOBS" qemu-system-x86_64
    # QEMU is built without -Werror, which a newer compiler would trip. The glue is held to it.
    if grep -A 3 'npu[^ ]*: warning:' log >&2; then
        touch "$tree"/source/hw/misc/npu*.c
        die "the glue does not compile cleanly"
    fi
    # The archive names the source of its QEMU, and carries its notice.
    cp "$tree/build/qemu-system-x86_64" "$tree"/source/debian/{changelog,copyright} .
}

tree=$({
    echo "layout 2 $release"
    settings "$here"/{configure.flags,devices.mak}
    (cd "$here/patches" && grep '^[-+]' ./{,*/}*.patch)
} | entry_path qemu-tree)
[[ -z $release ]] || export PYTHONPATH=$tree/tools/usr/lib/python3/dist-packages
entry=$(cat - "${glue[@]}" "$here/trace-events" <<<"$tree" | entry_path qemu)
make_entry "$entry" compile
echo "$entry"

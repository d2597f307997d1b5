#!/bin/bash
# SPDX-License-Identifier: MIT
# Builds QEMU from Debian's source package with the NPU added, and prints the folder that holds
# qemu-system-x86_64. The build tree is kept, so a change to the glue recompiles only the glue.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../vm/cache.sh"

here=$(realpath "$(dirname "$0")")
glue=("$here"/*.[ch] "$here/../model/include/npu_model.h" "$here/../../firmware/include/npu_regs.h")

configure() {
    local patch flags sources=system_ss
    debian_update
    note FETCH "QEMU's source package"
    logged debian apt-get source --download-only qemu
    logged dpkg-source --no-copy --extract ./*.dsc source
    rm ./qemu_*

    for patch in "$here"/patches/{,"$(cut -d. -f1,2 source/VERSION)"/}*.patch; do
        [[ ! -e $patch ]] || logged patch -d source -p1 -i "$patch"
    done
    cp "$here/devices.mak" source/configs/devices/x86_64-softmmu/npu.mak
    cp source/hw/misc/trace-events trace-events.orig
    grep -q system_ss source/hw/misc/meson.build || sources=softmmu_ss
    echo "$sources.add(files('npu.c'), meson.get_compiler('c').find_library('dl'))" \
        >>source/hw/misc/meson.build
    touch source/hw/misc/npu.c

    mapfile -t flags < <(settings "$here/configure.flags")
    mkdir build
    logged env -C build PYTHON=/usr/bin/python3 ../source/configure "${flags[@]}"
}

# update SOURCE TARGET: leaves an equal TARGET's time alone.
update() {
    cmp -s "$1" "$2" || cp "$1" "$2"
}

compile() {
    local file
    [[ -e $tree/build/qemu-system-x86_64 ]] || note BUILD "QEMU; this takes a few minutes, once"
    make_entry "$tree" configure
    lock "$tree"
    for file in "${glue[@]}"; do
        update "$file" "$tree/source/hw/misc/${file##*/}"
    done
    cat "$tree/trace-events.orig" "$here/trace-events" >trace-events
    update trace-events "$tree/source/hw/misc/trace-events"
    logged ninja -C "$tree/build" -j "$JOBS" qemu-system-x86_64
    # QEMU is built without -Werror, which a newer compiler would trip. The glue is held to it.
    if grep -A 3 'npu[^ ]*: warning:' log >&2; then
        touch "$tree/source/hw/misc/npu.c"
        die "the glue does not compile cleanly"
    fi
    cp "$tree/build/qemu-system-x86_64" .
}

tree=$({
    settings "$here"/{configure.flags,devices.mak}
    grep -h '^[-+]' "$here"/patches/{,*/}*.patch
} | entry_path qemu-tree)
entry=$(cat - "${glue[@]}" "$here/trace-events" <<<"$tree" | entry_path qemu)
make_entry "$entry" compile
echo "$entry"

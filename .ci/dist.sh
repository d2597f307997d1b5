#!/bin/bash
# SPDX-License-Identifier: MIT
# usage: dist.sh check             fails unless this system can make the archive
#        dist.sh pack BUILD TREE   turns the installation TREE into TREE-x86_64.tar.gz
# What comes from Debian's packages goes into lib/npu-debian, at its path in Debian.

# shellcheck source=qemu-device/vm/cache.sh
. "$(dirname "$0")/../qemu-device/vm/cache.sh"
umask 022
unset LD_LIBRARY_PATH

libraries=/usr/lib/x86_64-linux-gnu
# What npu-vm and its guest run, the libraries that libnpu loads at run time, and QEMU's firmware.
wanted=(
    /bin/busybox /usr/bin/{kmod,setpriv,udevadm}
    "$libraries"/{libfabric.so.1,libudev.so.1}
    /usr/share/seabios/bios-256k.bin /usr/share/qemu/{kvmvapic,linuxboot_dma,pvh}.bin
)
# The guest's init and the conformance programs have these linked in.
static_packages=(libc6-dev check)
our_source=(Makefile README.md LICENSE LICENSES .ci .clang-format .clang-tidy .gitignore .ruff.toml
    Documentation driver firmware libnpu qemu-device tests)
tar=(tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner '--mode=u+w,go=rX'
    --exclude=__pycache__ '--exclude=.*_cache')

declare -A packages

# package_of FILE. dpkg knows some files by their paths from before /lib was a link to /usr/lib.
package_of() {
    local file
    file=$(realpath "$1")
    { dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}"; } |
        sed -n '$s/:.*//p' || die "$1 is not from a Debian package, so its source is unknown"
}

# carry FILE PATH: copies a file of Debian's to PATH in lib/npu-debian.
carry() {
    local package
    package=$(package_of "$1")
    packages[$package]=1
    install -D -m "$(stat -L -c %a "$1")" "$1" "$debian$2"
}

# The x86-64 programs and libraries that need a shared library.
dynamic_files() {
    local file
    find "$tree" -type f \( -perm -100 -o -name '*.so*' \) ! -name '*.h' | while read -r file; do
        [[ $(readelf --dynamic "$file" 2>/dev/null) != *NEEDED* ]] || echo "$file"
    done
}

# Everything but glibc. ldd lists what the libraries need in turn as well.
carry_libraries() {
    local files found name path
    mapfile -t files < <(dynamic_files)
    found=$(ldd "${files[@]}" | sed -n 's/^\t\(.*\) => \([^ ]*\).*/\1 \2/p' | sort -u)
    while read -r name path; do
        [[ $path == /* ]] || die "ldd cannot find $name"
        [[ $path == "$tree"/* || $(package_of "$path") == libc6 ]] ||
            carry "$path" "$libraries/$name"
    done <<<"$found"
}

# Each file finds the libraries from its own place, so no variable has to point at them.
set_run_paths() {
    local file own
    dynamic_files | while read -r file; do
        [[ $file == "$debian"/* ]] || strip --strip-debug "$file"
        own=$(patchelf --print-rpath "$file")
        [[ $own == \$ORIGIN* ]] || own=
        patchelf --set-rpath \
            "${own:+$own:}\$ORIGIN/$(realpath --relative-to="${file%/*}" "$debian$libraries")" "$file"
    done
}

# Outside Debian, /usr/bin/python3 may be absent or old. To Python, these lines are a string.
let_scripts_find_python() {
    local script
    grep -lIx '#!/usr/bin/python3 -IB' "$tree"/bin/* | while read -r script; do
        sed -i -e '1r /dev/stdin' -e 1d "$script" <<'EOF'
#!/bin/sh
''':'
for python in /usr/bin/python3 python3; do
    "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
        exec "$python" -IB "$0" "$@"
done
echo "${0##*/}: needs Python 3.11 or later, as /usr/bin/python3 or as python3 on PATH" >&2
exit 125
'''
EOF
    done
}

# credit NAME NOTICE SOURCE VERSION: keeps the notice, and prints a line for SOURCES.
credit() {
    install -D -m 644 "$2" "$doc/licenses/$1/copyright"
    printf '%-26s %-38s https://snapshot.debian.org/package/%s/%s/\n' "$1" "$3=$4" "$3" "$4"
}

# credit_unpacked NAME NOTICE CHANGELOG: for a package that is in the cache, not on this system.
credit_unpacked() {
    [[ $(zcat -f "$3" | sed -n 1p) =~ ^([^ ]+)\ \(([^\)]+)\) ]] || die "cannot read $3"
    credit "$1" "$2" "${BASH_REMATCH[@]:1}"
}

# shellcheck disable=SC2016 # dpkg expands these
list_sources() {
    local package source version kernel=("$build"/vm/kernel/root/usr/share/doc/linux-headers-*-common)
    cat <<EOF
Our own code is under the licences that LICENSE names. Its whole source, with our patches to QEMU
and the scripts that built this archive, is src/${tree##*/}.tar.gz.

The rest comes from these Debian packages. Each one's notice is licenses/PACKAGE/copyright, and the
texts that those refer to are in licenses/common-licenses. QEMU is built with our patches. In the
other programs and libraries we changed only the search path for libraries. Each line names the
package, its source as "apt-get source" takes it, and where Debian keeps that source.

EOF
    credit_unpacked linux "${kernel[0]}"/{copyright,changelog.Debian.gz}
    credit_unpacked qemu "$build"/vm/qemu/{copyright,changelog}
    dpkg-query --show --showformat '${Package} ${source:Package} ${source:Version}\n' \
        "${!packages[@]}" "${static_packages[@]}" | sort -u | while read -r package source version; do
        credit "$package" "/usr/share/doc/$package/copyright" "$source" "$version"
    done
    dpkg-query --show --showformat '${Package} has this linked in: ${Built-Using}\n' \
        "${!packages[@]}" | sed -n '/: ./p'
}

pack() {
    local file build=$1 tree debian doc
    tree=$(realpath "$2")
    debian=$tree/lib/npu-debian
    doc=$tree/share/doc/npu-stack

    # An installation has the other kernels only if they happen to be built.
    rm -rf "$tree"/lib/npu-vm/{{debug,latest}-kernel,*-{debug,latest}.ko}
    for file in "${wanted[@]}"; do
        carry "$file" "$file"
    done
    carry_libraries
    set_run_paths
    let_scripts_find_python

    mkdir -p "$doc/licenses"
    cp -r README.md LICENSE LICENSES Documentation "$doc"
    cp -r /usr/share/common-licenses "$doc/licenses"
    list_sources >"$doc/SOURCES"
    "${tar[@]}" --file "$tree/src/${tree##*/}.tar.gz" --transform "s,^,${tree##*/}/,S" \
        "${our_source[@]}"

    "${tar[@]}" --file "$tree.part" -C "${tree%/*}" "${tree##*/}"
    mv "$tree.part" "$tree-x86_64.tar.gz"
    rm -r "$tree"
    note DIST "$2-x86_64.tar.gz"
}

case $1 in
check)
    [[ $codename == bookworm ]] ||
        die "the archive needs the glibc that it is built with, so build it on Debian 12;" \
            "Documentation/guide/archive.md shows how to do that in a container"
    ;;
pack) pack "$2" "$3" ;;
*) die "unknown action '$1'" ;;
esac

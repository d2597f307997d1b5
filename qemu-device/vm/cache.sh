# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the scripts that fetch or build into the cache share. An entry of the cache is a folder named
# after a hash of its inputs, so checkouts can share it, and it is made under a lock.

set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C
# The builds in here are not part of the make that started us.
unset MAKEFLAGS MFLAGS MAKELEVEL CC CFLAGS CPPFLAGS LDFLAGS DESTDIR

cache=${XDG_CACHE_HOME:-$HOME/.cache}/npu-stack
# shellcheck source=/dev/null
codename=$(. /etc/os-release && echo "${VERSION_CODENAME:-unknown}")
: "${JOBS:=$(nproc)}"

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

[[ $cache == /* && $cache != *[[:space:]:]* ]] ||
    die "cannot build in '$cache': set XDG_CACHE_HOME to an absolute path with no space or colon"

note() {
    printf '  %-7s %s\n' "$1" "$2" >&2
}

# settings FILE...: the lines that are neither blank nor comments.
settings() {
    sed '/^#/d; /^$/d' "$@"
}

# entry_path NAME: the entry for the inputs on standard input.
entry_path() {
    echo "$cache/$1-$codename-$(sha256sum | cut -c1-12)"
}

# lock PATH: waits for exclusive use of PATH, which lasts until this shell or subshell exits.
lock() {
    local fd
    mkdir -p "${1%/*}"
    exec {fd}>"$1.lock"
    flock --nonblock "$fd" || { note WAIT "for another build of $1" && flock "$fd"; }
}

# make_entry PATH FUNCTION: runs FUNCTION in an empty PATH, unless an earlier run completed.
make_entry() (
    [[ -e $1/.complete ]] && exit
    lock "$1"
    [[ -e $1/.complete ]] && exit
    rm -rf "$1"
    mkdir "$1"
    cd "$1" || exit
    "$2"
    touch "$1/.complete"
)

# logged COMMAND...: keeps a long command's output in ./log, and shows its end on failure.
logged() {
    "$@" >>log 2>&1 && return
    tail -n 40 log >&2
    die "'$1' failed; the whole output is in $PWD/log"
}

# debian TOOL ARGUMENT...: apt-get or apt-cache, on private package lists. These come from the
# host's own Debian mirrors, with source packages added, so the host's apt state is left alone.
debian() {
    local tool=$1 state=$cache/apt-$codename
    shift
    "$tool" -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Acquire::Languages=none \
        -o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)" "$@"
}

debian_update() (
    local state=$cache/apt-$codename keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    command -v apt-get >/dev/null || die "the guest is made from Debian's packages and needs apt"
    lock "$state"
    [[ -n $(find "$state/updated" -mmin -60 2>/dev/null) ]] && exit
    mkdir -p "$state/lists/partial"
    cd "$state" || exit
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
        { grep -E " ($codename|(old)*stable)(-updates|-security)? main$" || true; } | sort -u >sources
    [[ -s sources ]] || die "apt has no source for Debian $codename main"
    # Debian 12 has 6.12 only among its security updates, which debootstrap does not configure.
    grep -q -- '-security main$' sources ||
        sed -i -E "p; s|/? [^ ]+ main\$|-security $codename-security main|" sources
    sort -u sources | sed "s|.*|deb [signed-by=$keyring] &\ndeb-src [signed-by=$keyring] &|" >sources.list
    # A third party's repository of the same name fails here, and is not needed.
    debian apt-get update >log 2>&1 || true
    debian apt-cache showsrc qemu 2>/dev/null | grep '^Package:' >/dev/null ||
        die "cannot read Debian's package lists: $(tail -n 5 log)"
    touch updated
)

# debian_use_trixie: from here on, `debian` reads the package lists of Debian 13 and its backports,
# from the same mirror. apt picks a backport only when asked, as in PACKAGE/trixie-backports.
debian_use_trixie() {
    local host=$codename
    debian_update
    codename=backports-on-$host
    (
        state=$cache/apt-$codename
        lock "$state"
        [[ -n $(find "$state/updated" -mmin -60 2>/dev/null) ]] && exit
        mkdir -p "$state/lists/partial"
        cd "$state" || exit
        sed -En "s/ ($host|(old)*stable) main$/ trixie main/; T; p; s/ main$/-backports main/p" \
            "$cache/apt-$host/sources.list" >sources.list
        logged debian apt-get update --error-on=any
        touch updated
    )
}

# unpack_packages FOLDER PACKAGE...
unpack_packages() {
    local folder=$1 deb
    shift
    note FETCH "$*"
    logged debian apt-get download "$@"
    for deb in ./*.deb; do
        dpkg-deb --extract "$deb" "$folder"
        rm "$deb"
    done
}

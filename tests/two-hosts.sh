#!/bin/sh
# SPDX-License-Identifier: MIT
# Runs a command on a host made of namespaces, 10.77.0.1, whose only link leads to another, 10.77.0.2.
# SECOND_HOST is a process there, for nsenter. Exits with 77 if namespaces are not allowed.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ "$1" != --inside ]; then
    unshare --map-root-user --net true || exit 77
    exec unshare --map-root-user --net "$0" --inside "$@"
fi
shift

unshare --net --uts sh -c 'hostname second && exec sleep 3600' >/dev/null 2>&1 &
export SECOND_HOST=$!
trap 'kill "$SECOND_HOST"' EXIT
until [ "$(nsenter --target "$SECOND_HOST" --uts hostname 2>/dev/null)" = second ]; do
    kill -0 "$SECOND_HOST"
    sleep 0.05
done
ip -batch - <<END
link set lo up
link add name eth0 up type veth peer name eth0 netns $SECOND_HOST
address add 10.77.0.1/24 dev eth0
END
nsenter --target "$SECOND_HOST" --net ip -batch - <<END
link set lo up
link set eth0 up
address add 10.77.0.2/24 dev eth0
END
"$@"

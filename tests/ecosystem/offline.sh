#!/bin/sh
# SPDX-License-Identifier: MIT
# Runs a command in a network namespace of its own. It can reach only loopback, where every port is
# free, and the projects are told not to download or report anything.
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_OFFLINE=1 WANDB_MODE=disabled
export GLOO_SOCKET_IFNAME=lo NPU_CCL_ADDRESS=127.0.0.1
# shellcheck disable=SC2016 # the inner shell expands these
exec unshare --map-root-user --net \
    sh -ec 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"' sh "$@"

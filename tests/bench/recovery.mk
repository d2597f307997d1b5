# SPDX-License-Identifier: MIT
# Recovery from a firmware crash. It has no peer.

$(call bench_row,guest.recovery_ms,,--root)

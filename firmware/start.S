/* SPDX-License-Identifier: MIT */
/* The reset vector. The boot ROM has zeroed RAM, so there is no .bss to clear. */
#include "npu_core.h"

    .section .text.start
    .globl _start
_start:
    li sp, NPU_CORE_RAM_SIZE
    call main
    ebreak

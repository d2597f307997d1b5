// SPDX-License-Identifier: MIT
/* The guest's part of --gdb. npu_vm/debugger.py has the rest. */
#include <stdlib.h>

#include "init.h"

void debugger_prepare(void)
{
    struct frame *go;

    /* npu-vm sets these variables on the kernel's command line. */
    if (!getenv("NPU_VM_GDB"))
        return;
    if (getenv("NPU_VM_SYMBOLS"))
        channel_send_file(FRAME_SYMBOLS, "/proc/kallsyms");
    channel_send(FRAME_SYMBOLS, 0, NULL, 0);
    /* The host sends nothing else before FRAME_READY. */
    while (!(go = channel_receive()))
        continue;
    free(go);
}

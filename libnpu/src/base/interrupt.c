// SPDX-License-Identifier: MIT
/* How a program ends a wait early. */
#include "base/support.h"

static _Atomic npu_interrupt_fn interrupt_handler;

/* The handler may be slow: Python's has to take the interpreter's lock. */
static _Thread_local uint64_t next_check;

_Thread_local unsigned int npu_interrupts_held;

void npu_set_interrupt_handler(npu_interrupt_fn handler)
{
    interrupt_handler = handler;
}

npu_status npu_check_interrupt(void)
{
    npu_interrupt_fn handler = interrupt_handler;

    if (!handler || npu_interrupts_held || npu_now() < next_check)
        return NPU_OK;
    next_check = npu_deadline(NPU_NAP_NS / 2);
    if (!handler())
        return NPU_OK;
    next_check = 0;
    return npu_fail(NPU_ERROR_INTERRUPTED, "the wait was interrupted");
}

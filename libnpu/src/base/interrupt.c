// SPDX-License-Identifier: MIT
/* How a program ends a wait early. */
#include "base/support.h"

static _Atomic npu_interrupt_fn interrupt_handler;

/* The handler may be slow: Python's has to take the interpreter's lock. */
static _Thread_local uint64_t next_check;

static _Thread_local const _Atomic bool *interrupt_flag;

_Thread_local unsigned int npu_interrupts_held;

void npu_set_interrupt_handler(npu_interrupt_fn handler)
{
    interrupt_handler = handler;
}

void npu_interrupt_on(const _Atomic bool *flag)
{
    interrupt_flag = flag;
    npu_interrupts_held = 0;
}

static bool ask_handler(void)
{
    npu_interrupt_fn handler = interrupt_handler;

    if (!handler || npu_monotonic() < next_check)
        return false;
    next_check = npu_monotonic() + NPU_NAP_NS / 2;
    if (!handler())
        return false;
    next_check = 0;
    return true;
}

npu_status npu_check_interrupt(void)
{
    if (npu_interrupts_held || !(interrupt_flag ? *interrupt_flag : ask_handler()))
        return NPU_OK;
    return npu_fail(NPU_ERROR_INTERRUPTED, "the wait was interrupted");
}

// SPDX-License-Identifier: MIT
#include "firmware.h"

_Static_assert(sizeof(struct npu_shared) <= NPU_SHARED_SIZE, "the shared window is too small");

/* Reports taken between two turns of the front end, so that a storm of them cannot starve it. */
#define REPORTS_PER_TURN 64

static void take_reports(void)
{
    for (unsigned int i = 0; i < REPORTS_PER_TURN; i++) {
        uint64_t next = io_read(NPU_IO_NEXT);

        if (next == NPU_NEXT_NONE)
            return;
        if (next == NPU_NEXT_MAILBOX)
            mailbox_serve();
        else if (next == NPU_NEXT_TIMER)
            engine_schedule();
        else if (queues[next].state == QUEUE_RUNNING)
            engine_notice(&queues[next]);
        else
            frontend_notice(&queues[next]);
    }
}

int main(void);

__attribute__((used)) int main(void)
{
    log_line("firmware %s is up", FIRMWARE_VERSION);
    io_write(NPU_IO_READY, 1);
    for (;;) {
        take_reports();
        if (!frontend_run())
            __asm__ volatile("wfi");
    }
}

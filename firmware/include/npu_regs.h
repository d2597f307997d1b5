/* SPDX-License-Identifier: MIT */
/* The device as its host sees it: PCI identity, BARs, registers and interrupts. Little-endian. */
#ifndef NPU_REGS_H
#define NPU_REGS_H

#define NPU_PCI_VENDOR 0x1af4
#define NPU_PCI_DEVICE 0x10f4
#define NPU_PCI_CLASS  0x1200

#define NPU_BAR_REGS     0
#define NPU_BAR_MSIX     1
#define NPU_BAR_DOORBELL 2 /* 64-bit */
#define NPU_BAR_MEMORY   4 /* 64-bit, prefetchable; its contents survive every reset */

#define NPU_HW_CONTEXTS 1024 /* context 0 is the driver's own address space */
#define NPU_HW_QUEUES   4096

/*
 * Queue N's doorbell is the 32-bit word that opens page N of the doorbell BAR. Any write makes the
 * device look at the queue's tail. NPU_DOORBELL_WAKE also makes every device look at the semaphores
 * that it sleeps on.
 */
#define NPU_DOORBELL_STRIDE 0x1000
#define NPU_DOORBELL_SIZE   (NPU_HW_QUEUES * NPU_DOORBELL_STRIDE)
#define NPU_DOORBELL_WORK   0
#define NPU_DOORBELL_WAKE   1

/* MSI-X vectors. Interrupts are edges and need no acknowledgement. */
#define NPU_IRQ_PROGRESS 0 /* a semaphore with a host sleeper, or NPU_PACKET_INTERRUPT */
#define NPU_IRQ_MAILBOX  1 /* a mailbox reply */
#define NPU_IRQ_EVENT    2 /* a new event, or a change of NPU_REG_STATE */
#define NPU_IRQ_COUNT    3

/* Registers are 64 bits wide and take aligned 64-bit accesses. A device that is gone reads ~0. */
#define NPU_REGS_SIZE 0x20000

#define NPU_REG_ID          0x000 /* ro: NPU_HW_MAGIC << 32 | NPU_HW_REVISION */
#define NPU_REG_MEMORY_SIZE 0x008 /* ro: bytes of device memory */
#define NPU_REG_UUID_LO     0x010 /* ro */
#define NPU_REG_UUID_HI     0x018 /* ro */
#define NPU_REG_THREADS     0x020 /* ro: tiles that can run at once */
#define NPU_REG_TIME        0x028 /* ro: the clock of all timestamps, in ns */
#define NPU_REG_BUSY_TIME   0x030 /* ro: ns during which a command was running */

#define NPU_HW_MAGIC    0x3055504e /* "NPU0" */
#define NPU_HW_REVISION 1

#define NPU_REG_STATE       0x100 /* ro: enum npu_core_state */
#define NPU_REG_CONTROL     0x108 /* wo: NPU_CONTROL_* */
#define NPU_REG_IMAGE_ADDR  0x110 /* rw: the firmware file's offset in device memory */
#define NPU_REG_IMAGE_SIZE  0x118 /* rw */
#define NPU_REG_CRASH_CAUSE 0x120 /* ro: RISC-V exception code, in NPU_CORE_CRASHED */
#define NPU_REG_CRASH_PC    0x128 /* ro */
#define NPU_REG_CRASH_VALUE 0x130 /* ro: the address or instruction */
#define NPU_REG_MAILBOX     0x138 /* wo: any write tells the firmware of a request */

enum npu_core_state {
    NPU_CORE_OFF,
    NPU_CORE_BOOTING,
    NPU_CORE_READY,
    NPU_CORE_BAD_IMAGE,
    NPU_CORE_CRASHED,
};

/*
 * RESET halts the core and forgets all contexts and queues. When the write returns, the device
 * touches no memory and holds no translation. The shared window stays readable until BOOT, which
 * clears it, checks and loads the image, and starts the core.
 */
#define NPU_CONTROL_RESET 1
#define NPU_CONTROL_BOOT  2

/* Writing the size zeroes that range of device memory, with or without firmware. Whole pages. */
#define NPU_REG_ZERO_ADDR 0x200
#define NPU_REG_ZERO_SIZE 0x208

/*
 * Fault injection. Set the other registers, then write the kind. Each kind can be armed once for
 * the whole device, where it outlasts a reset, and once for each context, where it ends with it.
 */
#define NPU_REG_INJECT_CONTEXT 0x300 /* whose packets count and suffer; 0 for everyone's */
#define NPU_REG_INJECT_AFTER   0x308 /* how many pass unharmed first; see NPU_HW_INJECT_MAILBOX */
#define NPU_REG_INJECT_ARG     0x310
#define NPU_REG_INJECT_KIND    0x318 /* wo: enum npu_hw_inject, and the flag below */

/* Count mailbox requests, not packets. Without it, a device-wide kind with AFTER 0 strikes now. */
#define NPU_HW_INJECT_MAILBOX 0x100

enum npu_hw_inject {
    NPU_HW_INJECT_CLEAR,        /* disarm, and end any slowness */
    NPU_HW_INJECT_ENGINE_HANG,  /* the next engine command never ends and ignores preemption */
    NPU_HW_INJECT_MEMORY_ERROR, /* the next engine command meets an uncorrectable error */
    NPU_HW_INJECT_SLOW,         /* each engine command takes ARG microseconds longer */
    NPU_HW_INJECT_CRASH,        /* device-wide: the core traps */
    NPU_HW_INJECT_LOCKUP,       /* device-wide: the core stops and tells nobody */
    NPU_HW_INJECT_LOST_IRQ,     /* device-wide: the next ARG interrupts (at least 1) are dropped */
    NPU_HW_INJECT_GONE,         /* device-wide, for good: registers read ~0 and DMA stops */
    NPU_HW_INJECT_COUNT,
};

/* Memory shared with the firmware: struct npu_shared. Aligned 32-bit and 64-bit accesses. */
#define NPU_REG_SHARED  0x10000
#define NPU_SHARED_SIZE 0x10000

#endif

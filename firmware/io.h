/* SPDX-License-Identifier: MIT */
#ifndef FIRMWARE_IO_H
#define FIRMWARE_IO_H

#include "npu_core.h"
#include "npu_mailbox.h"

#define SHARED       ((volatile struct npu_shared *)NPU_CORE_SHARED)
#define PACKET(type) ((const volatile type *)NPU_CORE_PACKET)

static inline uint64_t io_read(enum npu_io reg)
{
    return ((volatile uint64_t *)NPU_CORE_IO)[reg];
}

static inline void io_write(enum npu_io reg, uint64_t value)
{
    ((volatile uint64_t *)NPU_CORE_IO)[reg] = value;
}

/* The same, for a register that takes an address. */
static inline uint64_t io_read_at(enum npu_io reg, uint64_t address)
{
    io_write(NPU_IO_ADDRESS, address);
    return io_read(reg);
}

static inline void io_write_at(enum npu_io reg, uint64_t address, uint64_t value)
{
    io_write(NPU_IO_ADDRESS, address);
    io_write(reg, value);
}

#endif

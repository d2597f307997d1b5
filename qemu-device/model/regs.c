// SPDX-License-Identifier: MIT
/* The register BAR. These run on the host's threads. */
#include <inttypes.h>
#include <stdio.h>

#include "device.h"

static bool in_shared(uint64_t offset, unsigned int size)
{
    return offset < NPU_SHARED_SIZE && offset % size == 0;
}

bool npu_shared_read(struct npu_model *model, uint64_t offset, unsigned int size, uint64_t *value)
{
    if (!in_shared(offset, size))
        return false;
    *value = __atomic_load_n(&model->shared[offset / 8], __ATOMIC_ACQUIRE);
    *value = *value >> offset % 8 * 8 & UINT64_MAX >> (64 - size * 8);
    return true;
}

bool npu_shared_write(struct npu_model *model, uint64_t offset, unsigned int size, uint64_t value)
{
    if (!in_shared(offset, size))
        return false;

    uint64_t *word = &model->shared[offset / 8];
    uint64_t mask = UINT64_MAX >> (64 - size * 8) << offset % 8 * 8;
    uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED);

    while (!__atomic_compare_exchange_n(word, &old,
                                        (old & ~mask) | (value << offset % 8 * 8 & mask), true,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        ;
    return true;
}

static void complain(struct npu_model *model, const char *access, uint64_t offset,
                     unsigned int size)
{
    char message[80];

    if (!model->config.host->guest_error)
        return;
    snprintf(message, sizeof(message), "invalid %u-byte %s at register 0x%" PRIx64, size, access,
             offset);
    model->config.host->guest_error(model->config.opaque, message);
}

/* A register that only holds what was written, or NULL. */
static _Atomic uint64_t *operand_register(struct npu_model *model, uint64_t offset)
{
    switch (offset) {
    case NPU_REG_IMAGE_ADDR:
        return &model->image_address;
    case NPU_REG_IMAGE_SIZE:
        return &model->image_size;
    case NPU_REG_ZERO_ADDR:
        return &model->zero_address;
    case NPU_REG_INJECT_CONTEXT:
        return &model->inject_context;
    case NPU_REG_INJECT_AFTER:
        return &model->inject_after;
    case NPU_REG_INJECT_ARG:
        return &model->inject_arg;
    default:
        return NULL;
    }
}

static uint64_t busy_time(struct npu_model *model)
{
    int64_t clock = model->busy_clock;

    /* A device has been busy for less time than its host has been up. */
    return clock < 0 ? npu_clock(model) + clock : (uint64_t)clock;
}

static bool read_register(struct npu_model *model, uint64_t offset, uint64_t *value)
{
    _Atomic uint64_t *operand = operand_register(model, offset);

    switch (offset) {
    case NPU_REG_ID:
        *value = (uint64_t)NPU_HW_MAGIC << 32 | NPU_HW_REVISION;
        return true;
    case NPU_REG_MEMORY_SIZE:
        *value = model->config.memory_size;
        return true;
    case NPU_REG_UUID_LO:
    case NPU_REG_UUID_HI:
        memcpy(value, &model->config.uuid[offset - NPU_REG_UUID_LO], sizeof(*value));
        return true;
    case NPU_REG_THREADS:
        *value = model->threads;
        return true;
    case NPU_REG_TIME:
        *value = npu_clock(model);
        return true;
    case NPU_REG_BUSY_TIME:
        *value = busy_time(model);
        return true;
    case NPU_REG_STATE:
        *value = model->state;
        return true;
    case NPU_REG_CRASH_CAUSE:
        *value = model->crash_cause;
        return true;
    case NPU_REG_CRASH_PC:
        *value = model->crash_pc;
        return true;
    case NPU_REG_CRASH_VALUE:
        *value = model->crash_value;
        return true;
    default:
        if (operand)
            *value = *operand;
        return operand;
    }
}

uint64_t npu_regs_read(struct npu_model *model, uint64_t offset, unsigned int size)
{
    uint64_t value = 0;

    if (model->gone)
        return size == 4 ? UINT32_MAX : UINT64_MAX;
    if (size == 8 && read_register(model, offset, &value))
        return value;
    if ((size != 4 && size != 8) || !npu_shared_read(model, offset - NPU_REG_SHARED, size, &value))
        complain(model, "read", offset, size);
    return value;
}

static bool zero_memory(struct npu_model *model, uint64_t address, uint64_t size)
{
    if ((address | size) % NPU_PAGE_SIZE || !npu_in_memory(&model->config, address, size))
        return false;
    if (size)
        model->config.host->discard(model->config.opaque, address, size);
    return true;
}

static bool write_register(struct npu_model *model, uint64_t offset, uint64_t value)
{
    _Atomic uint64_t *operand = operand_register(model, offset);

    switch (offset) {
    case NPU_REG_CONTROL:
        if (value == NPU_CONTROL_RESET)
            npu_device_reset(model);
        else if (value == NPU_CONTROL_BOOT)
            npu_device_boot(model);
        return value == NPU_CONTROL_RESET || value == NPU_CONTROL_BOOT;
    case NPU_REG_MAILBOX:
        npu_core_alert(model, NPU_ATTENTION_MAILBOX);
        return true;
    case NPU_REG_ZERO_SIZE:
        return zero_memory(model, model->zero_address, value);
    case NPU_REG_INJECT_KIND:
        return npu_inject_arm(model, value);
    default:
        if (operand)
            *operand = value;
        return operand;
    }
}

void npu_regs_write(struct npu_model *model, uint64_t offset, uint64_t value, unsigned int size)
{
    if ((size == 4 || size == 8) && !model->gone &&
        npu_shared_write(model, offset - NPU_REG_SHARED, size, value))
        return;
    pthread_mutex_lock(&model->control_lock);
    if (!model->gone && (size != 8 || !write_register(model, offset, value)))
        complain(model, "write", offset, size);
    pthread_mutex_unlock(&model->control_lock);
}

// SPDX-License-Identifier: MIT
/* The register BAR, doorbells and mailbox requests, as a hostile driver might use them. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "npu_image.h"
#include "rig.h"

enum action {
    READ,
    WRITE,
    WRITE_SMALL,
    DOORBELL,
    REQUEST,
    RESET,
    ACTION_COUNT,
};

/* Half of all offsets land on or near a register. */
static uint64_t take_offset(struct input *input)
{
    uint64_t bits = take(input, 3);

    return bits & 1 ? bits >> 1 & 0x3ffff : (bits >> 8 & 3) << 8 | (bits & 0x38);
}

/* The firmware may be dead by now, so this waits only a little. */
static void request(struct rig *rig, struct npu_request message)
{
    rig_post(rig, message);
    for (uint64_t start = rig_now(); rig_now() - start < 200000;)
        if ((uint32_t)rig_read(rig, SHARED_REG(reply)) == rig->sequence)
            break;
}

static void act(struct rig *rig, struct rig_queue *queue, struct input *input)
{
    uint8_t choice = take(input, 1);
    unsigned int size = choice & 0x80 ? 4 : 8;
    struct npu_request message = queue->request;
    uint64_t offset;

    switch ((enum action)((choice & 0x7f) % ACTION_COUNT)) {
    case READ:
        npu_model_api.read(rig->model, take_offset(input), size);
        break;
    case WRITE:
        offset = take_offset(input);
        npu_model_api.write(rig->model, offset, take(input, 8), size);
        break;
    case WRITE_SMALL:
        offset = take_offset(input);
        npu_model_api.write(rig->model, offset, take(input, 2) % 0x110, size);
        break;
    case DOORBELL:
        offset = take(input, 2);
        npu_model_api.doorbell(rig->model, offset >> 1, offset & 1);
        break;
    case REQUEST:
        message.command = take(input, 1) % 12;
        message.context = take(input, 2) % (size == 4 ? 3 : 0x10000);
        offset = take(input, 1);
        message.words[offset % 7] ^= take(input, 1 + offset / 32);
        request(rig, message);
        break;
    default:
        npu_model_api.reset(rig->model);
        break;
    }
}

/* Making a device costs more than most inputs, so one serves until an input unplugs it. */
static struct rig *boot(void)
{
    static struct rig *rig;
    size_t size;

    if (rig && rig_read(rig, NPU_REG_ID) == UINT64_MAX) {
        rig_destroy(rig);
        rig = NULL;
    }
    if (!rig)
        rig = rig_create_device(1);

    const uint8_t *firmware = rig_firmware(&size);

    rig_inject(rig, NPU_HW_INJECT_CLEAR, 0, 0, 0);
    memset(rig->memory + NPU_IMAGE_MAX_SIZE, 0, rig->used - NPU_IMAGE_MAX_SIZE);
    memset(rig->roots, 0, sizeof(rig->roots));
    rig->used = NPU_IMAGE_MAX_SIZE;
    if (rig_load(rig, firmware, size) != NPU_CORE_READY)
        abort();
    rig_context(rig, 0);
    return rig;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    struct rig *rig = boot();

    rig_context(rig, 1);

    struct rig_queue queue = rig_queue(rig, 1, 1);
    struct npu_packet_semaphore wait = {
        .header = {.type = NPU_PACKET_WAIT, .size = sizeof(wait)},
        .address = (uintptr_t)rig_buffer(rig, 1, NPU_PAGE_SIZE),
        .value = 1,
    };

    rig_put(&queue, &wait, sizeof(wait));
    rig_kick(&queue);
    for (int i = 0; i < 64 && input.size; i++)
        act(rig, &queue, &input);
    npu_model_api.reset(rig->model);
    if (rig->mappings)
        abort();
    return 0;
}

// SPDX-License-Identifier: MIT
/*
 * The boot ROM's loader, the core and the units' registers, under hostile firmware. The input's
 * first byte says what the rest is: a firmware file, a payload, or a script of register accesses.
 */
#include <sched.h>

#include "fuzz.h"
#include "npu_core.h"
#include "npu_image.h"
#include "npu_packet_dma.h"
#include "rig.h"

#define MAX_STEPS 100
#define VALUES    0x1000 /* where a script's values lie in the payload */

/* Addresses in context 1. */
#define CONTROL 0x1000
#define RING    0x2000
#define DATA    0x10000

/* Encodings, with a0 = NPU_CORE_IO, a1 as the value, and a2 = VALUES. */
#define LUI(rd, value)      ((value) | (rd) << 7 | 0x37)
#define LD_A1(base, offset) ((offset) << 20 | (base) << 15 | 0x3583)
#define SD_A1(base, offset) ((offset) >> 5 << 25 | (base) << 15 | ((offset)&31) << 7 | 0xb03023)
#define EBREAK              0x00100073

struct script {
    uint32_t code[VALUES / 4];
    uint64_t values[2 * MAX_STEPS];
    unsigned int length, value_count;
};

static struct rig *rig;
static uint8_t *memory;

static void emit_read(struct script *script, unsigned int reg)
{
    script->code[script->length++] = LD_A1(10, reg * 8);
}

static void emit_write(struct script *script, unsigned int reg, uint64_t value)
{
    script->code[script->length++] = LD_A1(12, script->value_count * 8);
    script->code[script->length++] = SD_A1(10, reg * 8);
    script->values[script->value_count++] = value;
}

/* A script starts with queue 0 selected, and packets in its ring. */
static void compile(struct script *script, struct input *input)
{
    *script = (struct script){.code = {LUI(10, NPU_CORE_IO), LUI(12, VALUES)}, .length = 2};
    emit_write(script, NPU_IO_CONTEXT, 1);
    emit_write(script, NPU_IO_ADDRESS, rig->roots[1]);
    emit_read(script, NPU_IO_CONTEXT_CREATE);
    emit_write(script, NPU_IO_QUEUE, 0);
    emit_write(script, NPU_IO_RING_CONTEXT, 1);
    emit_write(script, NPU_IO_RING, RING);
    emit_write(script, NPU_IO_RING_SIZE, NPU_RING_MIN_SIZE);
    emit_write(script, NPU_IO_ADDRESS, CONTROL);
    emit_read(script, NPU_IO_QUEUE_CREATE);

    for (int i = 0; i < MAX_STEPS && input->size; i++) {
        static const uint8_t value_bytes[] = {0, 0, 2, 8};
        uint8_t choice = take(input, 1);

        if (choice >> 6)
            emit_write(script, choice % 64, take(input, value_bytes[choice >> 6]));
        else
            emit_read(script, choice);
    }
    script->code[script->length] = EBREAK;
}

static void fill_ring(void)
{
    struct npu_packet_dma_fill *packets = (struct npu_packet_dma_fill *)(memory + RING);

    for (int i = 0; i < 8; i++)
        packets[i] = (struct npu_packet_dma_fill){
            .header = {.type = NPU_PACKET_DMA_FILL, .size = sizeof(*packets)},
            .to = DATA,
            .size = i % 2 ? 8 : NPU_HUGE_SIZE - DATA,
        };
    *(struct npu_queue_control *)(memory + CONTROL) =
        (struct npu_queue_control){.tail = 8 * sizeof(*packets)};
}

static void set_up(void)
{
    rig = rig_create_device(2);

    uint64_t offset = rig_alloc(rig, NPU_HUGE_SIZE);

    memory = rig->memory + offset;
    *rig_pte(rig, 1, 0, 1) = offset | NPU_PTE_VALID | NPU_PTE_WRITE | NPU_PTE_HUGE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t file[NPU_IMAGE_MAX_SIZE];
    static struct script script;
    struct input input = {data, size};

    if (size > sizeof(file) - sizeof(struct npu_image_header))
        return 0;
    if (!rig)
        set_up();
    fill_ring();

    switch (take(&input, 1) % 4) {
    case 0:
        rig_start(rig, input.data, input.size);
        break;
    case 1:
        rig_start(rig, file, rig_seal(file, input.data, input.size));
        break;
    default:
        compile(&script, &input);
        rig_start(rig, file, rig_seal(file, &script, sizeof(script)));
        break;
    }

    /* Code that loops is cut short. */
    for (uint64_t start = rig_now();
         rig_read(rig, NPU_REG_STATE) == NPU_CORE_BOOTING && rig_now() - start < 5000000;)
        sched_yield();
    npu_model_api.reset(rig->model);
    return 0;
}

// SPDX-License-Identifier: MIT
#include "program.h"

#include <stdlib.h>
#include <string.h>

#include "npu_packet_dma.h"
#include "npu_packet_vector.h"

#define MAX_PROGRAM_SIZE (1UL << 30)
/* Above every signature, and below what a failed token holds after one has been taken from it. */
#define FAILED_LEVEL (1ULL << 63)

#define HEADER(packet_type, packet)                                                                \
    {                                                                                              \
        .type = (packet_type), .size = sizeof(packet)                                              \
    }

_Static_assert((int)NPU_BF16 == NPU_HW_BF16 && (int)NPU_F64 == NPU_HW_F64, "the types differ");

void ccl_program_init(struct ccl_program *program)
{
    program->packets = (uint8_t *)program->space;
    program->capacity = sizeof(program->space);
    program->size = program->last_exit = program->bytes = 0;
    program->streaming = false;
    program->status = NPU_OK;
}

static bool is_inline(const struct ccl_program *program)
{
    return program->packets == (const uint8_t *)program->space;
}

static void grow(struct ccl_program *program)
{
    size_t capacity = 4 * program->capacity;
    uint8_t *packets = NULL;

    if (!program->status && capacity <= MAX_PROGRAM_SIZE)
        packets = realloc(is_inline(program) ? NULL : program->packets, capacity);
    if (!packets) {
        /* It will never run, so the packets that follow may overwrite it. */
        if (!program->status)
            program->status = npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a call's packets");
        program->size = 0;
        return;
    }
    if (is_inline(program))
        memcpy(packets, program->space, program->size);
    program->packets = packets;
    program->capacity = capacity;
}

static void *append(struct ccl_program *program, size_t size)
{
    if (npu_unlikely(program->size + size > program->capacity))
        grow(program);
    program->size += size;
    return program->packets + program->size - size;
}

static void emit_copy(struct ccl_program *program, uint8_t type, void *to, const void *from,
                      size_t size)
{
    if (!size || to == from)
        return;
    struct npu_packet_dma_copy *packet = append(program, sizeof(*packet));

    *packet =
        (struct npu_packet_dma_copy){HEADER(type, *packet), (uintptr_t)to, (uintptr_t)from, size};
    program->bytes += 2 * size;
}

void ccl_emit_copy(struct ccl_program *program, void *to, const void *from, size_t size)
{
    emit_copy(program, NPU_PACKET_DMA_COPY, to, from, size);
}

void ccl_emit_result(struct ccl_program *program, void *to, const void *from, size_t size)
{
    emit_copy(program, program->streaming ? NPU_PACKET_DMA_STREAM : NPU_PACKET_DMA_COPY, to, from,
              size);
}

static uint8_t vector_opcode(const struct ccl_reduction *reduction)
{
    static const uint8_t opcodes[] = {
        [NPU_CCL_SUM] = NPU_VOP_ADD, [NPU_CCL_PROD] = NPU_VOP_MUL, [NPU_CCL_MIN] = NPU_VOP_MIN,
        [NPU_CCL_MAX] = NPU_VOP_MAX, [NPU_CCL_AVG] = NPU_VOP_ADD,  [NPU_CCL_BAND] = NPU_VOP_AND,
        [NPU_CCL_BOR] = NPU_VOP_OR,  [NPU_CCL_BXOR] = NPU_VOP_XOR,
    };

    return opcodes[reduction->op];
}

struct operand {
    struct npu_vector_operand operand;
    int64_t stride;
};

void ccl_emit_reduce(struct ccl_program *program, const struct ccl_reduction *reduction,
                     size_t count)
{
    int inputs = reduction->input_count;
    int divides = reduction->divisor != 1;
    int instructions = 2 * (inputs + divides);
    uint8_t type = npu_vector_register_type(reduction->dtype), result = 0, next = 0;

    if (!count)
        return;
    size_t size = npu_vector_packet_size(1, inputs + 1, divides, instructions);
    struct npu_packet_vector *packet = append(program, size);
    uint64_t *shape = (uint64_t *)(packet + 1);
    struct operand *operands = (struct operand *)(shape + 1);
    uint64_t *immediates = (uint64_t *)(operands + inputs + 1);
    struct npu_vector_instruction *code = (struct npu_vector_instruction *)(immediates + divides);

    ((uint64_t *)packet)[size / sizeof(uint64_t) - 1] = 0;
    *packet = (struct npu_packet_vector){.header = {.type = NPU_PACKET_VECTOR, .size = size},
                                         .ndim = 1,
                                         .operand_count = inputs + 1,
                                         .immediate_count = divides,
                                         .instruction_count = instructions};
    *shape = count;
    for (int i = 0; i < inputs; i++) {
        operands[i] = (struct operand){
            {(uintptr_t)reduction->inputs[i], reduction->dtype, NPU_VECTOR_INPUT, {0}}, 1};
        code[next++] = (struct npu_vector_instruction){NPU_VOP_LOAD, type, i, 0, 0};
        if (i) {
            code[next] = (struct npu_vector_instruction){vector_opcode(reduction), type, result,
                                                         next - 1, 0};
            result = next++;
        }
    }
    if (divides) {
        immediates[0] = reduction->divisor;
        code[next++] = (struct npu_vector_instruction){NPU_VOP_IMMEDIATE, type, 0, NPU_HW_I64, 0};
        code[next] = (struct npu_vector_instruction){NPU_VOP_DIV, type, result, next - 1, 0};
        result = next++;
    }
    operands[inputs] = (struct operand){
        {(uintptr_t)reduction->output, reduction->dtype, NPU_VECTOR_OUTPUT, {0}}, 1};
    code[next] = (struct npu_vector_instruction){NPU_VOP_STORE, type, result, inputs, 0};
    program->bytes += count * (inputs + 1) * npu_hw_type_size(reduction->dtype);
}

static void emit_word(struct ccl_program *program, uint8_t type, const uint64_t *word,
                      uint8_t compare, uint64_t value, uint32_t skip)
{
    struct npu_packet_word *packet = append(program, sizeof(*packet));

    *packet = (struct npu_packet_word){
        HEADER(type, *packet), (uintptr_t)word, value, sizeof(*word), compare, 0, skip};
}

static void emit_semaphore(struct ccl_program *program, uint8_t type,
                           struct npu_semaphore *semaphore, uint32_t mode, uint64_t value)
{
    struct npu_packet_semaphore *packet = append(program, sizeof(*packet));

    *packet =
        (struct npu_packet_semaphore){HEADER(type, *packet), (uintptr_t)semaphore, value, mode, 0};
}

void ccl_emit_write(struct ccl_program *program, uint64_t *word, uint64_t value)
{
    emit_word(program, NPU_PACKET_WRITE, word, 0, value, 0);
}

void ccl_emit_increment(struct ccl_program *program, struct npu_semaphore *semaphore)
{
    emit_semaphore(program, NPU_PACKET_SIGNAL, semaphore, NPU_SIGNAL_ADD, 1);
}

void ccl_emit_post(struct ccl_program *program, struct ccl_token *token, uint64_t signature)
{
    /* A maximum cannot undo a failure. */
    emit_semaphore(program, NPU_PACKET_SIGNAL, &token->semaphore, NPU_SIGNAL_MAX, signature);
}

void ccl_emit_expect(struct ccl_program *program, struct ccl_token *token, uint64_t signature)
{
    struct npu_semaphore *semaphore = &token->semaphore;

    emit_semaphore(program, NPU_PACKET_WAIT, semaphore, NPU_WAIT_REACH, 1);
    emit_word(program, NPU_PACKET_SKIP, &semaphore->value, NPU_HW_COMPARE_EQ, signature,
              2 * sizeof(struct npu_packet_word) + sizeof(struct npu_packet_semaphore));

    /* Leave both values for the monitor, and hold the stream until it has recorded the failure. */
    ccl_emit_write(program, &token->expected, signature);
    emit_semaphore(program, NPU_PACKET_WAIT, semaphore, NPU_WAIT_REACH, FAILED_LEVEL);
    emit_word(program, NPU_PACKET_SKIP, &semaphore->value, NPU_HW_COMPARE_GE, 0,
              program->last_exit);
    program->last_exit = program->size;

    emit_semaphore(program, NPU_PACKET_WAIT, semaphore, NPU_WAIT_TAKE, signature);
}

static void resolve_exits(struct ccl_program *program)
{
    for (size_t end = program->last_exit; end;) {
        struct npu_packet_word *packet = (struct npu_packet_word *)(program->packets + end) - 1;
        size_t before = packet->skip;

        packet->skip = program->size - end;
        end = before;
    }
}

/* A long program in the ring would block the host until the peers came. */
static npu_status submit(const struct ccl_program *program, npu_stream *stream, const char *name)
{
    struct npu_packet_call call = {HEADER(NPU_PACKET_CALL, call), 0, program->size, 0};
    struct npu_cost cost = {.bytes = program->bytes};
    void *copy;

    if (is_inline(program))
        return npu_launch(stream, name, program->packets, program->size, &cost);
    NPU_TRY(npu_scratch_upload(stream, program->packets, program->size, &copy));
    call.address = (uintptr_t)copy;
    npu_status status = npu_launch(stream, name, &call, sizeof(call), &cost);

    npu_scratch_free(copy);
    return status;
}

static npu_status launch(struct ccl_program *program, npu_ccl_comm *comm, npu_stream *stream,
                         struct ccl_order *order, const char *name)
{
    uint64_t stream_id;

    NPU_TRY(program->status);
    if (!program->size)
        return NPU_OK;
    resolve_exits(program);
    if (npu_stream_is_captured(stream)) {
        NPU_TRY(npu_capture_on_release(stream, ccl_comm_put, comm));
        comm->references++;
        return submit(program, stream, name);
    }
    NPU_TRY(npu_stream_get_id(stream, &stream_id));
    if (stream_id != order->stream_id)
        NPU_TRY(npu_stream_wait_event(stream, order->last));
    NPU_TRY(submit(program, stream, name));
    order->stream_id = stream_id;
    return npu_event_record(order->last, stream);
}

npu_status ccl_program_launch(struct ccl_program *program, npu_ccl_comm *comm, npu_stream *stream,
                              struct ccl_order *order, const char *name)
{
    npu_status status = launch(program, comm, stream, order, name);

    if (!is_inline(program))
        free(program->packets);
    return status;
}

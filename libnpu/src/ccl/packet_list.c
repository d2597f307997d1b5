// SPDX-License-Identifier: MIT
#include "packet_list.h"

#include <stdlib.h>
#include <string.h>

#include "npu_packet_dma.h"
#include "npu_packet_vector.h"

#define MAX_LIST_SIZE (1UL << 30)
/* Above every signature, and below what a failed token holds after one has been taken from it. */
#define FAILED_LEVEL (1ULL << 63)

#define HEADER(packet_type, packet)                                                                \
    {                                                                                              \
        .type = (packet_type), .size = sizeof(packet)                                              \
    }

_Static_assert((int)NPU_BF16 == NPU_HW_BF16 && (int)NPU_F64 == NPU_HW_F64, "the types differ");

void ccl_packets_init(struct ccl_packet_list *list)
{
    list->data = (uint8_t *)list->space;
    list->capacity = sizeof(list->space);
    list->size = list->last_exit = list->bytes = 0;
    list->streaming = false;
    list->status = NPU_OK;
}

static bool is_inline(const struct ccl_packet_list *list)
{
    return list->data == (const uint8_t *)list->space;
}

static void grow(struct ccl_packet_list *list)
{
    size_t capacity = 4 * list->capacity;
    uint8_t *packets = NULL;

    if (!list->status && capacity <= MAX_LIST_SIZE)
        packets = realloc(is_inline(list) ? NULL : list->data, capacity);
    if (!packets) {
        /* It will never run, so the packets that follow may overwrite it. */
        if (!list->status)
            list->status = npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a call's packets");
        list->size = 0;
        return;
    }
    if (is_inline(list))
        memcpy(packets, list->space, list->size);
    list->data = packets;
    list->capacity = capacity;
}

static void *append(struct ccl_packet_list *list, size_t size)
{
    if (npu_unlikely(list->size + size > list->capacity))
        grow(list);
    list->size += size;
    return list->data + list->size - size;
}

static void emit_copy(struct ccl_packet_list *list, uint8_t type, void *to, const void *from,
                      size_t size)
{
    if (!size || to == from)
        return;
    struct npu_packet_dma_copy *packet = append(list, sizeof(*packet));

    *packet =
        (struct npu_packet_dma_copy){HEADER(type, *packet), (uintptr_t)to, (uintptr_t)from, size};
    list->bytes += 2 * size;
}

void ccl_emit_copy(struct ccl_packet_list *list, void *to, const void *from, size_t size)
{
    emit_copy(list, NPU_PACKET_DMA_COPY, to, from, size);
}

void ccl_emit_result(struct ccl_packet_list *list, void *to, const void *from, size_t size)
{
    emit_copy(list, list->streaming ? NPU_PACKET_DMA_STREAM : NPU_PACKET_DMA_COPY, to, from, size);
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

/* A vector program over dense operands of one type. */
struct formula {
    npu_dtype dtype;
    int operand_count;
    int length;
    bool has_immediate;
    uint64_t immediate;
    struct {
        struct npu_vector_operand operand;
        int64_t stride;
    } operands[NPU_CCL_MAX_LOCAL_RANKS + 2];
    struct npu_vector_instruction code[2 * NPU_CCL_MAX_LOCAL_RANKS + 3];
};

static void formula_init(struct formula *formula, npu_dtype dtype)
{
    formula->dtype = dtype;
    formula->operand_count = formula->length = 0;
    formula->has_immediate = false;
}

/* Returns the instruction's register. */
static uint8_t add_instruction(struct formula *formula, uint8_t opcode, uint8_t a, uint8_t b)
{
    formula->code[formula->length] =
        (struct npu_vector_instruction){opcode, npu_vector_register_type(formula->dtype), a, b, 0};
    return formula->length++;
}

static uint8_t add_operand(struct formula *formula, const void *address, uint8_t role)
{
    formula->operands[formula->operand_count].operand =
        (struct npu_vector_operand){(uintptr_t)address, formula->dtype, role, {0}};
    formula->operands[formula->operand_count].stride = 1;
    return formula->operand_count++;
}

static uint8_t add_load(struct formula *formula, const void *from)
{
    return add_instruction(formula, NPU_VOP_LOAD, add_operand(formula, from, NPU_VECTOR_INPUT), 0);
}

static void add_store(struct formula *formula, void *to, uint8_t value)
{
    add_instruction(formula, NPU_VOP_STORE, value, add_operand(formula, to, NPU_VECTOR_OUTPUT));
}

static void emit_formula(struct ccl_packet_list *list, const struct formula *formula, uint8_t type,
                         uint64_t count)
{
    size_t size =
        npu_vector_packet_size(1, formula->operand_count, formula->has_immediate, formula->length);
    struct npu_packet_vector *packet = append(list, size);
    void *next = packet + 1;

    ((uint64_t *)packet)[size / sizeof(uint64_t) - 1] = 0;
    *packet = (struct npu_packet_vector){.header = {.type = type, .size = size},
                                         .ndim = 1,
                                         .operand_count = formula->operand_count,
                                         .immediate_count = formula->has_immediate,
                                         .instruction_count = formula->length};
    next = mempcpy(next, &count, sizeof(count));
    next = mempcpy(next, formula->operands, formula->operand_count * sizeof(*formula->operands));
    if (formula->has_immediate)
        next = mempcpy(next, &formula->immediate, sizeof(formula->immediate));
    memcpy(next, formula->code, formula->length * sizeof(*formula->code));
    list->bytes += count * formula->operand_count * npu_hw_type_size(formula->dtype);
}

void ccl_emit_relay(struct ccl_packet_list *list, void *result, size_t result_size, void *cell,
                    const void *from, size_t size)
{
    bool in_words = ((uintptr_t)result | (uintptr_t)from | size) % sizeof(uint64_t) == 0;
    struct formula formula;

    if (!list->streaming || !size || size != result_size || !in_words) {
        ccl_emit_result(list, result, cell, result_size);
        ccl_emit_copy(list, cell, from, size);
        return;
    }
    formula_init(&formula, NPU_I64);
    uint8_t old = add_load(&formula, cell), new = add_load(&formula, from);
    uint8_t refilled = add_operand(&formula, cell, NPU_VECTOR_OUTPUT);

    add_store(&formula, result, old);
    add_instruction(&formula, NPU_VOP_STORE, new, refilled);
    emit_formula(list, &formula, NPU_PACKET_VECTOR_STREAM, size / sizeof(uint64_t));
}

void ccl_emit_reduce(struct ccl_packet_list *list, const struct ccl_reduction *reduction,
                     size_t count)
{
    bool streaming = reduction->result && list->streaming;
    struct formula formula;

    if (!count)
        return;
    formula_init(&formula, reduction->dtype);
    uint8_t value = add_load(&formula, reduction->inputs[0]);

    for (int i = 1; i < reduction->input_count; i++)
        value = add_instruction(&formula, vector_opcode(reduction), value,
                                add_load(&formula, reduction->inputs[i]));
    if (reduction->divisor != 1) {
        formula.has_immediate = true;
        formula.immediate = reduction->divisor;
        value = add_instruction(&formula, NPU_VOP_DIV, value,
                                add_instruction(&formula, NPU_VOP_IMMEDIATE, 0, NPU_HW_I64));
    }
    add_store(&formula, reduction->output, value);
    if (reduction->result)
        add_store(&formula, reduction->result, value);
    emit_formula(list, &formula, streaming ? NPU_PACKET_VECTOR_STREAM : NPU_PACKET_VECTOR, count);
}

static void emit_word(struct ccl_packet_list *list, uint8_t type, const uint64_t *word,
                      uint8_t compare, uint64_t value, uint32_t skip)
{
    struct npu_packet_word *packet = append(list, sizeof(*packet));

    *packet = (struct npu_packet_word){
        HEADER(type, *packet), (uintptr_t)word, value, sizeof(*word), compare, 0, skip};
}

static void emit_semaphore(struct ccl_packet_list *list, uint8_t type,
                           struct npu_semaphore *semaphore, uint32_t mode, uint64_t value)
{
    struct npu_packet_semaphore *packet = append(list, sizeof(*packet));

    *packet =
        (struct npu_packet_semaphore){HEADER(type, *packet), (uintptr_t)semaphore, value, mode, 0};
}

void ccl_emit_write(struct ccl_packet_list *list, uint64_t *word, uint64_t value)
{
    emit_word(list, NPU_PACKET_WRITE, word, 0, value, 0);
}

void ccl_emit_increment(struct ccl_packet_list *list, struct npu_semaphore *semaphore)
{
    emit_semaphore(list, NPU_PACKET_SIGNAL, semaphore, NPU_SIGNAL_ADD, 1);
}

void ccl_emit_post(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature)
{
    /* A maximum cannot undo a failure. */
    emit_semaphore(list, NPU_PACKET_SIGNAL, &token->semaphore, NPU_SIGNAL_MAX, signature);
}

void ccl_emit_expect(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature,
                     const uint64_t *envelope)
{
    const size_t word = sizeof(struct npu_packet_word);
    struct npu_semaphore *semaphore = &token->semaphore;

    emit_semaphore(list, NPU_PACKET_WAIT, semaphore, NPU_WAIT_REACH, 1);
    if (envelope)
        emit_word(list, NPU_PACKET_SKIP, &token->envelope, NPU_HW_COMPARE_NE, *envelope, word);
    emit_word(list, NPU_PACKET_SKIP, &semaphore->value, NPU_HW_COMPARE_EQ, signature,
              (envelope ? 3 : 2) * word + sizeof(struct npu_packet_semaphore));

    /* Leave both values for the monitor, and hold the stream until it has recorded the failure. */
    if (envelope)
        ccl_emit_write(list, &token->expected_envelope, *envelope);
    ccl_emit_write(list, &token->expected, signature);
    emit_semaphore(list, NPU_PACKET_WAIT, semaphore, NPU_WAIT_REACH, FAILED_LEVEL);
    emit_word(list, NPU_PACKET_SKIP, &semaphore->value, NPU_HW_COMPARE_GE, 0, list->last_exit);
    list->last_exit = list->size;

    emit_semaphore(list, NPU_PACKET_WAIT, semaphore, NPU_WAIT_TAKE, signature);
}

static void resolve_exits(struct ccl_packet_list *list)
{
    for (size_t end = list->last_exit; end;) {
        struct npu_packet_word *packet = (struct npu_packet_word *)(list->data + end) - 1;
        size_t before = packet->skip;

        packet->skip = list->size - end;
        end = before;
    }
}

/* A long list in the ring would block the host until the peers came. */
static npu_status submit(const struct ccl_packet_list *list, npu_stream *stream, const char *name)
{
    struct npu_packet_call call = {HEADER(NPU_PACKET_CALL, call), 0, list->size, 0};
    struct npu_cost cost = {.bytes = list->bytes};
    void *copy;

    if (is_inline(list))
        return npu_launch(stream, name, list->data, list->size, &cost);
    NPU_TRY(npu_scratch_upload(stream, list->data, list->size, &copy));
    call.address = (uintptr_t)copy;
    npu_status status = npu_launch(stream, name, &call, sizeof(call), &cost);

    npu_scratch_free(copy);
    return status;
}

static npu_status launch(struct ccl_packet_list *list, npu_ccl_comm *comm, npu_stream *stream,
                         struct ccl_order *order, const char *name)
{
    uint64_t stream_id;

    NPU_TRY(list->status);
    if (!list->size)
        return NPU_OK;
    resolve_exits(list);
    if (npu_stream_is_captured(stream)) {
        NPU_TRY(npu_capture_on_release(stream, ccl_comm_put, comm));
        comm->references++;
        NPU_TRY(submit(list, stream, name));
        return npu_stream_depend(stream, &comm->dependency);
    }
    NPU_TRY(npu_stream_get_id(stream, &stream_id));
    if (stream_id != order->stream_id)
        NPU_TRY(npu_stream_wait_event(stream, order->last));
    NPU_TRY(submit(list, stream, name));
    NPU_TRY(npu_stream_depend(stream, &comm->dependency));
    order->stream_id = stream_id;
    return npu_event_record(order->last, stream);
}

npu_status ccl_packets_launch(struct ccl_packet_list *list, npu_ccl_comm *comm, npu_stream *stream,
                              struct ccl_order *order, const char *name)
{
    npu_status status = launch(list, comm, stream, order, name);

    if (!is_inline(list))
        free(list->data);
    return status;
}

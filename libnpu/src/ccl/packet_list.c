// SPDX-License-Identifier: MIT
#include "packet_list.h"

#include <stdlib.h>
#include <string.h>

#include "checked.h"
#include "npu_packet_dma.h"
#include "ops/kernel.h"

#define MAX_LIST_SIZE (1UL << 30)
/* Above every signature, and below what a failed token holds after one has been taken from it. */
#define FAILED_LEVEL (1ULL << 63)

_Static_assert((int)NPU_BF16 == NPU_HW_BF16 && (int)NPU_F64 == NPU_HW_F64, "the types differ");

void ccl_packets_init(struct ccl_packet_list *list)
{
    list->data = (uint8_t *)list->space;
    list->capacity = sizeof(list->space);
    list->size = list->last_exit = list->bytes = 0;
    list->streaming = false;
    list->status = NPU_OK;
    list->links = NULL;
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

    *packet = (struct npu_packet_dma_copy){NPU_HEADER(type, npu_packet_dma_copy), (uintptr_t)to,
                                           (uintptr_t)from, size};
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

/* A streamed packet writes its last output past the cache. */
static void emit_program(struct ccl_packet_list *list, const struct npu_kernel *kernel,
                         struct npu_recipe recipe, const struct npu_program_vectors *vectors,
                         bool streamed)
{
    const npu_program *program;
    struct npu_packet_vector *packet;

    if (list->status == NPU_OK)
        list->status = npu_kernel_program(kernel, recipe, "collective", &program);
    if (list->status != NPU_OK)
        return;
    packet = append(list, npu_program_packet_size(program, 1));
    npu_program_put_vectors(program, vectors, packet);
    if (streamed)
        packet->header.type = NPU_PACKET_VECTOR_STREAM;
    list->bytes += vectors->length * packet->operand_count * npu_hw_type_size(vectors->dtype);
}

/* The cell is emptied before it is filled, so that the engine need not copy its old values. */
static void build_relay(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value old = npu_recipe_input(p, recipe, 0), new = npu_recipe_input(p, recipe, 1);

    npu_program_output(p, 1, old);
    npu_program_output(p, 0, new);
}

void ccl_emit_relay(struct ccl_packet_list *list, void *result, size_t result_size, void *cell,
                    const void *from, size_t size)
{
    static const struct npu_kernel relay = {.build = build_relay};
    bool in_words = ((uintptr_t)result | (uintptr_t)from | size) % sizeof(uint64_t) == 0;

    if (!list->streaming || !size || size != result_size || !in_words) {
        ccl_emit_result(list, result, cell, result_size);
        ccl_emit_copy(list, cell, from, size);
        return;
    }
    emit_program(list, &relay, (struct npu_recipe){.type = NPU_I64},
                 &(struct npu_program_vectors){NPU_I64, size / sizeof(uint64_t),
                                               (const void *[]){cell, from},
                                               (void *[]){cell, result}, NULL},
                 true);
}

/* A reduction's variant is its operation, whether it divides, and the number of its inputs. */
#define DIVIDES      (1U << 4)
#define INPUTS_SHIFT 5

static void build_reduction(npu_program *p, const struct npu_recipe *recipe)
{
    static const npu_op ops[] = {
        [NPU_CCL_SUM] = NPU_OP_ADD, [NPU_CCL_PROD] = NPU_OP_MUL, [NPU_CCL_MIN] = NPU_OP_MIN,
        [NPU_CCL_MAX] = NPU_OP_MAX, [NPU_CCL_AVG] = NPU_OP_ADD,  [NPU_CCL_BAND] = NPU_OP_AND,
        [NPU_CCL_BOR] = NPU_OP_OR,  [NPU_CCL_BXOR] = NPU_OP_XOR,
    };
    npu_op divide = npu_dtype_is_float(recipe->type) ? NPU_OP_DIV : NPU_OP_TRUNC_DIV;
    npu_value value = npu_recipe_input(p, recipe, 0);

    for (int i = 1; i < recipe->variant >> INPUTS_SHIFT; i++)
        value = npu_program_binary(p, ops[recipe->variant % DIVIDES], value,
                                   npu_recipe_input(p, recipe, i));
    if (recipe->variant & DIVIDES)
        value = npu_program_binary(p, divide, value, npu_program_scalar(p, 0, recipe->type));
    npu_recipe_output(p, recipe, 0, value);
    npu_recipe_output(p, recipe, 1, value);
}

void ccl_emit_reduce(struct ccl_packet_list *list, const struct ccl_reduction *reduction,
                     size_t count)
{
    static const struct npu_kernel kernel = {.build = build_reduction};
    const npu_scalar divisor = npu_scalar_int(reduction->divisor);
    const struct npu_recipe recipe = {
        .type = npu_vector_register_type(reduction->dtype),
        .outputs = reduction->result ? 3 : 1,
        .variant = reduction->op | (reduction->divisor != 1 ? DIVIDES : 0) |
                   reduction->input_count << INPUTS_SHIFT,
    };

    if (count)
        emit_program(list, &kernel, recipe,
                     &(struct npu_program_vectors){reduction->dtype, count, reduction->inputs,
                                                   (void *[]){reduction->output, reduction->result},
                                                   &divisor},
                     reduction->result && list->streaming);
}

static void emit_word(struct ccl_packet_list *list, uint8_t type, const uint64_t *word,
                      uint8_t compare, uint64_t value, uint32_t skip)
{
    struct npu_packet_word *packet = append(list, sizeof(*packet));

    *packet = (struct npu_packet_word){
        NPU_HEADER(type, npu_packet_word), (uintptr_t)word, value, sizeof(*word), compare, 0, skip};
}

static void emit_semaphore(struct ccl_packet_list *list, uint8_t type,
                           struct npu_semaphore *semaphore, uint32_t mode, uint64_t value)
{
    struct npu_packet_semaphore *packet = append(list, sizeof(*packet));

    *packet = (struct npu_packet_semaphore){NPU_HEADER(type, npu_packet_semaphore),
                                            (uintptr_t)semaphore, value, mode, 0};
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

/* Holds the stream until the monitor has recorded the failure, and then leaves the call. */
#define EXIT_SIZE (2 * sizeof(struct npu_packet_semaphore) + sizeof(struct npu_packet_word))

static void emit_exit(struct ccl_packet_list *list, struct npu_semaphore *semaphore)
{
    emit_semaphore(list, NPU_PACKET_WAIT, semaphore, NPU_WAIT_REACH, FAILED_LEVEL);
    emit_semaphore(list, NPU_PACKET_SIGNAL, semaphore, NPU_SIGNAL_MAX, CCL_TOKEN_FAILED);
    emit_word(list, NPU_PACKET_SKIP, &semaphore->value, NPU_HW_COMPARE_GE, 0, list->last_exit);
    list->last_exit = list->size;
}

void ccl_emit_take(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature)
{
    emit_semaphore(list, NPU_PACKET_WAIT, &token->semaphore, NPU_WAIT_TAKE, signature);
    emit_word(list, NPU_PACKET_SKIP, &token->semaphore.value, NPU_HW_COMPARE_EQ, 0,
              sizeof(struct npu_packet_word) + EXIT_SIZE);
    ccl_emit_write(list, &token->taken, signature);
    emit_exit(list, &token->semaphore);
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
              (envelope ? 2 : 1) * word + EXIT_SIZE);

    /* Leave both values for the monitor. */
    if (envelope)
        ccl_emit_write(list, &token->expected_envelope, *envelope);
    ccl_emit_write(list, &token->expected, signature);
    emit_exit(list, semaphore);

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
static npu_status submit(const struct ccl_packet_list *list, npu_ccl_comm *comm, npu_stream *stream,
                         const char *name)
{
    struct npu_packet_call call = {NPU_HEADER(NPU_PACKET_CALL, npu_packet_call), 0, list->size, 0};
    const void *packets = list->data;
    size_t size = list->size;
    NPU_SCRATCH(copy);

    if (!is_inline(list)) {
        NPU_TRY(npu_scratch_upload(stream, list->data, list->size, &copy.data));
        call.address = (uintptr_t)copy.data;
        packets = &call;
        size = sizeof(call);
    }
    if (npu_unlikely(comm->member))
        return ccl_checked_launch(list, comm, stream, name, packets, size);
    return npu_launch(stream, name, packets, size, &(struct npu_cost){.bytes = list->bytes});
}

npu_status ccl_packets_launch(struct ccl_packet_list *list, npu_ccl_comm *comm, npu_stream *stream,
                              struct ccl_order *order, const char *name)
{
    NPU_AUTO_FREE uint8_t *grown = is_inline(list) ? NULL : list->data;
    uint64_t stream_id;

    NPU_TRY(list->status);
    if (!list->size)
        return NPU_OK;
    resolve_exits(list);
    if (npu_stream_is_captured(stream)) {
        NPU_TRY(npu_capture_on_release(stream, ccl_comm_put, comm));
        comm->references++;
        NPU_TRY(submit(list, comm, stream, name));
        return npu_stream_depend(stream, &comm->dependency);
    }
    NPU_TRY(npu_stream_get_id(stream, &stream_id));
    if (stream_id != order->stream_id)
        NPU_TRY(npu_stream_wait_event(stream, order->last));
    NPU_TRY(submit(list, comm, stream, name));
    NPU_TRY(npu_stream_depend(stream, &comm->dependency));
    order->stream_id = stream_id;
    return npu_event_record(order->last, stream);
}

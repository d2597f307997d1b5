/* SPDX-License-Identifier: MIT */
/* Checks a launch's tensors, and writes its packet straight into the stream. */
#include <string.h>

#include "ops/program.h"

/* What a launch's tensors come to. */
struct launch {
    const npu_program *program;
    const struct npu_program_call *call;
    int ndim; /* as the caller sees it; a 0-d launch has one dimension in the packet */
    uint32_t row_dims;
    int64_t shape[NPU_MAX_DIMS];
    const npu_tensor *tensors[NPU_PROGRAM_MAX_TENSORS]; /* by operand; NULL unless it broadcasts */
    uint32_t moves[NPU_PROGRAM_MAX_TENSORS];            /* the dimensions that it moves along */
};

static const char *argument_of(const struct launch *launch, unsigned int index)
{
    const struct npu_program_operand *operand = &launch->program->operands[index];

    return (operand->origin == NPU_FROM_OUTPUT ? launch->call->output_names
                                               : launch->call->input_names)[operand->number];
}

static npu_status check_immediate(const npu_tensor *tensor, const char *name, const char *argument)
{
    NPU_TRY(npu_check_layout(tensor, name, argument));
    return tensor->data ? NPU_OK : npu_invalid("%s: %s has NULL data", name, argument);
}

static npu_status check_table(const npu_tensor *tensor, const char *name, const char *argument)
{
    for (int d = 0; d < tensor->ndim; d++) {
        if (tensor->strides[d] < 0 && tensor->shape[d] > 1)
            return npu_invalid("%s: %s is a table, and has a negative stride", name, argument);
    }
    return NPU_OK;
}

static npu_status check_tensors(const npu_stream *stream, struct launch *launch)
{
    const struct npu_program_call *call = launch->call;

    launch->ndim = 0;
    for (unsigned int i = 0; i < launch->program->operand_count; i++) {
        const struct npu_program_operand *operand = &launch->program->operands[i];
        const npu_tensor *tensor;

        launch->tensors[i] = NULL;
        if (operand->origin > NPU_FROM_TABLE)
            continue;
        tensor =
            (operand->origin == NPU_FROM_OUTPUT ? call->outputs : call->inputs)[operand->number];
        if (tensor && tensor->flags && operand->origin == NPU_FROM_INPUT)
            NPU_TRY(check_immediate(tensor, call->name, argument_of(launch, i)));
        else
            NPU_TRY(npu_check_input(stream, tensor, call->name, argument_of(launch, i)));

        if (operand->origin == NPU_FROM_TABLE) {
            NPU_TRY(check_table(tensor, call->name, argument_of(launch, i)));
            continue;
        }
        launch->tensors[i] = tensor;
        if (tensor->ndim > launch->ndim)
            launch->ndim = tensor->ndim;
    }
    return NPU_OK;
}

static npu_status broadcast(struct launch *launch)
{
    int64_t count = 1;

    for (int d = 0; d < NPU_MAX_DIMS; d++)
        launch->shape[d] = 1;
    for (unsigned int i = 0; i < launch->program->operand_count; i++) {
        const npu_tensor *tensor = launch->tensors[i];
        uint32_t moves = 0;

        for (int own = 0; tensor && own < tensor->ndim; own++) {
            int d = own + launch->ndim - tensor->ndim;
            int64_t size = tensor->shape[own];

            if (size == 1)
                continue;
            if (npu_unlikely(launch->shape[d] != 1 && launch->shape[d] != size))
                return npu_invalid("%s: %s has the shape %s, which does not broadcast with %s",
                                   launch->call->name, argument_of(launch, i),
                                   npu_shape_text(tensor->ndim, tensor->shape).text,
                                   npu_shape_text(launch->ndim, launch->shape).text);
            launch->shape[d] = size;
            moves |= (uint32_t)((tensor->strides[own] || !size) && !tensor->flags) << d;
        }
        launch->moves[i] = moves;
    }

    for (int d = 0; d < launch->ndim; d++) {
        if (npu_unlikely(launch->shape[d] &&
                         (__builtin_mul_overflow(count, launch->shape[d], &count) ||
                          count > NPU_MAX_ELEMENTS)))
            return npu_invalid("%s: the tensors broadcast to %s, past the limit of 2^40 elements",
                               launch->call->name,
                               npu_shape_text(launch->ndim, launch->shape).text);
    }
    return NPU_OK;
}

/* The dimensions of the launch that have this size. */
static uint32_t dims_of_size(const struct launch *launch, int64_t size)
{
    uint32_t dims = 0;

    for (int d = 0; d < launch->ndim; d++)
        dims |= (uint32_t)(launch->shape[d] == size) << d;
    return dims;
}

/* The dimensions along which a tensor has size 1, or which it lacks. */
static uint32_t unit_dims(const struct launch *launch, const npu_tensor *tensor)
{
    int missing = launch->ndim - tensor->ndim;
    uint32_t dims = (1U << missing) - 1;

    for (int own = 0; own < tensor->ndim; own++)
        dims |= (uint32_t)(tensor->shape[own] == 1) << (own + missing);
    return dims;
}

/* Settles which dimensions make up a row, and which of them each index moves along. */
static npu_status settle_rows(struct launch *launch, uint32_t wide)
{
    const npu_program *program = launch->program;
    int first_output = NPU_PROGRAM_MAX_TENSORS, ndim = launch->ndim ? launch->ndim : 1;

    launch->row_dims = launch->call->row_dims;
    if (npu_unlikely(launch->row_dims >> ndim))
        return npu_invalid("%s: row_dims is %#x, but the launch has %d dimensions",
                           launch->call->name, launch->row_dims, launch->ndim);
    for (unsigned int i = 0;
         program->reduces && !launch->call->row_dims && i < program->operand_count; i++) {
        if (program->operands[i].origin == NPU_FROM_OUTPUT &&
            program->operands[i].number < first_output) {
            first_output = program->operands[i].number;
            launch->row_dims = wide & ~launch->moves[i];
        }
    }

    for (unsigned int i = 0; i < program->operand_count; i++) {
        int dim = program->operands[i].number;

        if (npu_likely(program->operands[i].origin < NPU_FROM_INDEX))
            continue;
        if (program->operands[i].origin != NPU_FROM_COORDINATE)
            launch->moves[i] =
                program->operands[i].origin == NPU_FROM_INDEX ? wide : wide & launch->row_dims;
        else if (dim < -ndim || dim >= ndim)
            return npu_invalid("%s: it reads coordinate %d, but the launch has %d dimensions",
                               launch->call->name, dim, launch->ndim);
        else
            launch->moves[i] = wide & 1U << (dim < 0 ? dim + ndim : dim);
    }
    return NPU_OK;
}

/* For an output that does not move along every dimension. */
static npu_status check_short_output(const struct launch *launch, unsigned int index, uint32_t wide)
{
    const npu_program *program = launch->program;
    const npu_tensor *tensor = launch->tensors[index];
    uint32_t rows = program->reduces ? launch->row_dims & wide : 0;
    uint32_t still = wide & ~launch->moves[index], lacking = wide & unit_dims(launch, tensor);

    if (lacking & ~rows || (lacking && rows & ~still))
        return npu_invalid("%s: %s has the shape %s, not %s%s", launch->call->name,
                           argument_of(launch, index),
                           npu_shape_text(tensor->ndim, tensor->shape).text,
                           npu_shape_text(launch->ndim, launch->shape).text,
                           rows ? " or one element for each row of that" : "");
    if (!npu_count(tensor))
        return NPU_OK;
    if (still != rows)
        return npu_invalid("%s: %s repeats its elements: it has a stride of 0", launch->call->name,
                           argument_of(launch, index));
    for (uint32_t needs = program->operands[index].needs; needs; needs &= needs - 1) {
        if (launch->moves[__builtin_ctz(needs)] & rows)
            return npu_invalid("%s: %s has one element for each row, but its value varies along it",
                               launch->call->name, argument_of(launch, index));
    }
    return NPU_OK;
}

static uint64_t table_length(const npu_tensor *table)
{
    uint64_t length = 1;

    for (int d = 0; d < table->ndim; d++)
        length += (table->shape[d] - 1) * table->strides[d];
    return npu_count(table) ? length : 0;
}

/* Writes an operand and its strides. */
static void put_operand(const struct launch *launch, unsigned int index, int ndim,
                        struct npu_vector_operand *out)
{
    const struct npu_program_operand *operand = &launch->program->operands[index];
    const npu_tensor *tensor = launch->tensors[index];
    int64_t *strides = (int64_t *)(out + 1), position = 1;
    uint32_t moves = launch->moves[index];

    /* An empty dimension needs a stride, or the engine would take it for one element in a row. */
    for (int d = ndim; d--;) {
        int64_t stride = 0;

        if (moves >> d & 1) {
            stride = tensor ? tensor->strides[d - ndim + tensor->ndim] : position;
            position *= launch->shape[d];
            stride += !stride;
        }
        strides[d] = stride;
    }

    if (tensor && tensor->flags) {
        *out = (struct npu_vector_operand){.type = tensor->dtype, .role = NPU_VECTOR_IMMEDIATE};
        memcpy(&out->address, tensor->data, npu_hw_type_size(tensor->dtype));
    } else if (tensor) {
        *out = (struct npu_vector_operand){
            .address = (uintptr_t)tensor->data,
            .type = tensor->dtype,
            .role = operand->origin == NPU_FROM_OUTPUT ? NPU_VECTOR_OUTPUT : NPU_VECTOR_INPUT};
    } else if (operand->origin == NPU_FROM_TABLE) {
        tensor = launch->call->inputs[operand->number];
        *out = (struct npu_vector_operand){
            .address = (uintptr_t)tensor->data, .type = tensor->dtype, .role = NPU_VECTOR_TABLE};
        strides[0] = (int64_t)table_length(tensor);
    } else {
        *out = (struct npu_vector_operand){.type = NPU_HW_I64, .role = NPU_VECTOR_INDEX};
    }
}

static unsigned int immediate_count(const npu_program *program)
{
    return program->scalar_count + program->uses_row_length + program->constant_count;
}

unsigned int npu_program_packet_size(const npu_program *program, unsigned int ndim)
{
    return npu_vector_packet_size(ndim, program->operand_count, immediate_count(program),
                                  program->instruction_count);
}

/* Returns where the shape goes. */
static uint64_t *put_header(const npu_program *program, unsigned int ndim, uint32_t row_dims,
                            struct npu_packet_vector *packet)
{
    *packet = (struct npu_packet_vector){
        .header = {.type = NPU_PACKET_VECTOR, .size = npu_program_packet_size(program, ndim)},
        .ndim = ndim,
        .row_dims = program->reduces ? row_dims : 0,
        .operand_count = program->operand_count,
        .immediate_count = immediate_count(program),
        .instruction_count = program->instruction_count,
    };
    return (uint64_t *)(packet + 1);
}

/* Writes what follows the operands. */
static void put_code(const npu_program *program, const npu_scalar *scalars, uint64_t row_length,
                     uint64_t *next)
{
    struct npu_vector_instruction *code;

    for (unsigned int i = 0; i < program->scalar_count; i++)
        *next++ = scalars[i].value.i64;
    if (program->uses_row_length)
        *next++ = row_length;
    for (unsigned int i = 0; i < program->constant_count; i++)
        *next++ = program->constants[i];

    code = memcpy(next, program->code, (program->instruction_count * sizeof(*code) + 7) & ~7U);
    for (unsigned int i = 0; i < program->scalar_read_count; i++) {
        unsigned int at = program->scalar_reads[i];

        code[at].b = scalars[program->code[at].a].dtype;
    }
}

static void put_packet(const struct launch *launch, int ndim, struct npu_packet_vector *packet)
{
    const npu_program *program = launch->program;
    uint64_t *next = put_header(program, ndim, launch->row_dims, packet), row_length = 1;

    for (int d = 0; d < ndim; d++) {
        *next++ = launch->shape[d];
        row_length *= launch->row_dims >> d & 1 ? launch->shape[d] : 1;
    }
    for (unsigned int i = 0; i < program->operand_count; i++) {
        put_operand(launch, i, ndim, (struct npu_vector_operand *)next);
        next += sizeof(struct npu_vector_operand) / sizeof(*next) + ndim;
    }
    put_code(program, launch->call->scalars, row_length, next);
}

void npu_program_put_vectors(const npu_program *program, const struct npu_program_vectors *vectors,
                             struct npu_packet_vector *packet)
{
    uint64_t *next = put_header(program, 1, 0, packet);

    *next++ = vectors->length;
    for (unsigned int i = 0; i < program->operand_count; i++) {
        bool is_output = program->operands[i].origin == NPU_FROM_OUTPUT;
        int number = program->operands[i].number;
        const struct npu_vector_operand operand = {
            .address = (uintptr_t)(is_output ? vectors->outputs[number] : vectors->inputs[number]),
            .type = vectors->dtype,
            .role = is_output ? NPU_VECTOR_OUTPUT : NPU_VECTOR_INPUT};

        next = mempcpy(next, &operand, sizeof(operand));
        *next++ = 1;
    }
    put_code(program, vectors->scalars, 1, next);
}

static struct npu_cost cost_of(const struct launch *launch)
{
    const npu_program *program = launch->program;
    struct npu_cost cost = {0};

    for (unsigned int i = 0; i < program->operand_count; i++) {
        const npu_tensor *tensor = launch->tensors[i];

        if (tensor && !tensor->flags)
            cost.bytes += npu_count(tensor) * npu_dtype_size(tensor->dtype);
    }
    for (unsigned int i = 0; i < program->instruction_count; i++)
        cost.flops += program->code[i].opcode >= NPU_VOP_MULADD;
    for (int d = 0; d < launch->ndim; d++)
        cost.flops *= launch->shape[d];
    return cost;
}

static npu_status submit(npu_stream *stream, const struct launch *launch)
{
    int ndim = launch->ndim ? launch->ndim : 1;
    unsigned int size = npu_program_packet_size(launch->program, ndim);
    bool tracing = npu_tracing();
    struct npu_cost cost = tracing ? cost_of(launch) : (struct npu_cost){0};
    void *space;

    NPU_TRY(npu_launch_reserve(stream, launch->call->name, size, &space));
    put_packet(launch, ndim, space);
    return npu_launch_commit(stream, size, tracing ? &cost : NULL);
}

npu_status npu_program_run(npu_stream *stream, const npu_program *program,
                           const struct npu_program_call *call)
{
    struct launch launch;
    uint32_t wide; /* the dimensions whose size is not 1 */

    launch.program = program;
    launch.call = call;
    NPU_TRY(check_tensors(stream, &launch));
    NPU_TRY(broadcast(&launch));
    wide = ~dims_of_size(&launch, 1) & ((1U << launch.ndim) - 1);
    NPU_TRY(settle_rows(&launch, wide));
    for (unsigned int i = 0; i < program->operand_count; i++) {
        if (program->operands[i].origin == NPU_FROM_OUTPUT && launch.moves[i] != wide)
            NPU_TRY(check_short_output(&launch, i, wide));
    }
    if (dims_of_size(&launch, 0) & ~(program->reduces ? launch.row_dims : 0))
        return NPU_OK;
    return submit(stream, &launch);
}

static inline bool is_vector_like(const npu_tensor *tensor, const npu_tensor *first)
{
    return tensor->ndim == 1 && !tensor->flags && tensor->strides[0] == 1 &&
           tensor->shape[0] == first->shape[0] && tensor->dtype == first->dtype &&
           !((uintptr_t)tensor->data & (npu_hw_type_size(first->dtype) - 1));
}

/*
 * Whether the tensors are valid, dense vectors of one type and length, as those of most small
 * launches are. These need no broadcasting. Any mistake is left for the general way to name.
 */
static bool find_vectors(const npu_stream *stream, const npu_program *program,
                         const npu_program_args *args, const void **inputs, void **outputs)
{
    const npu_tensor *first = args->outputs;

    if (program->reduces || args->row_dims || !program->output_count || first->ndim != 1 ||
        (unsigned int)first->dtype >= NPU_DTYPE_COUNT || first->shape[0] < 1 ||
        first->shape[0] > NPU_MAX_ELEMENTS || npu_tracing())
        return false;
    for (unsigned int i = 0; i < program->operand_count; i++) {
        const struct npu_program_operand *operand = &program->operands[i];
        const npu_tensor *tensor;

        if (operand->origin == NPU_FROM_INPUT) {
            tensor = &args->inputs[operand->number];
            inputs[operand->number] = tensor->data;
        } else if (operand->origin == NPU_FROM_OUTPUT) {
            tensor = &args->outputs[operand->number];
            outputs[operand->number] = tensor->data;
        } else {
            return false;
        }
        if (!is_vector_like(tensor, first) ||
            npu_check_range(stream, tensor->data, first->shape[0] * npu_hw_type_size(first->dtype),
                            program->name, "a tensor") != NPU_OK)
            return false;
    }
    return true;
}

static npu_status submit_vectors(npu_stream *stream, const npu_program *program,
                                 const struct npu_program_vectors *vectors)
{
    unsigned int size = npu_program_packet_size(program, 1);
    void *space;

    NPU_TRY(npu_launch_reserve(stream, program->name, size, &space));
    npu_program_put_vectors(program, vectors, space);
    return npu_launch_commit(stream, size, NULL);
}

static npu_status check_count(const char *name, const char *what, const void *array, uint32_t count,
                              unsigned int needed)
{
    if (npu_unlikely(count < needed))
        return npu_invalid("%s: %s_count is %u, but the program needs %u", name, what, count,
                           needed);
    return array || !needed ? NPU_OK : npu_invalid("%s: %ss is NULL", name, what);
}

/* A caller built against a later header is served as long as it uses no later field. */
static npu_status check_other_size(const npu_program_args *args)
{
    if (args->struct_size < sizeof(*args) || args->struct_size > 4096)
        return npu_invalid("npu_program_launch: args has the struct_size %u; use "
                           "NPU_PROGRAM_ARGS_INIT",
                           args->struct_size);
    for (size_t i = sizeof(*args); i < args->struct_size; i++) {
        if (((const uint8_t *)args)[i])
            return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                            "npu_program_launch: args sets a field that this version lacks");
    }
    return NPU_OK;
}

/* clang-format off */
#define NUMBERED(what) {                                                                           \
    what "[0]", what "[1]", what "[2]", what "[3]", what "[4]", what "[5]", what "[6]",            \
    what "[7]", what "[8]", what "[9]", what "[10]", what "[11]", what "[12]", what "[13]",        \
    what "[14]", what "[15]", what "[16]", what "[17]", what "[18]", what "[19]", what "[20]",     \
    what "[21]", what "[22]", what "[23]" }
/* clang-format on */

npu_status npu_program_launch(npu_stream *stream, const npu_program *program,
                              const npu_program_args *args)
{
    static const char *const names[][NPU_PROGRAM_MAX_TENSORS] = {
        NUMBERED("inputs"), NUMBERED("outputs"), NUMBERED("scalars")};
    const npu_tensor *inputs[NPU_PROGRAM_MAX_TENSORS], *outputs[NPU_PROGRAM_MAX_TENSORS];
    const void *sources[NPU_PROGRAM_MAX_TENSORS];
    void *targets[NPU_PROGRAM_MAX_TENSORS];

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_REQUIRE_POINTER(program);
    NPU_REQUIRE_POINTER(args);
    if (npu_unlikely(!program->finished))
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: %s is not finished", __func__, program->name);
    if (npu_unlikely(args->struct_size != sizeof(*args)))
        NPU_TRY(check_other_size(args));
    if (npu_unlikely(args->flags))
        return npu_invalid("%s: args has the unknown flags %#x", program->name, args->flags);
    NPU_TRY(
        check_count(program->name, "input", args->inputs, args->input_count, program->input_count));
    NPU_TRY(check_count(program->name, "output", args->outputs, args->output_count,
                        program->output_count));
    NPU_TRY(check_count(program->name, "scalar", args->scalars, args->scalar_count,
                        program->scalar_count));

    for (unsigned int i = 0; i < program->scalar_read_count; i++) {
        unsigned int index = program->code[program->scalar_reads[i]].a;

        NPU_TRY(npu_check_scalar(&args->scalars[index], program->name, names[2][index]));
    }
    if (find_vectors(stream, program, args, sources, targets))
        return submit_vectors(stream, program,
                              &(struct npu_program_vectors){args->outputs->dtype,
                                                            args->outputs->shape[0], sources,
                                                            targets, args->scalars});
    for (unsigned int i = 0; i < program->input_count; i++)
        inputs[i] = &args->inputs[i];
    for (unsigned int i = 0; i < program->output_count; i++)
        outputs[i] = &args->outputs[i];
    return npu_program_run(stream, program,
                           &(struct npu_program_call){program->name, args->row_dims, inputs,
                                                      outputs, names[0], names[1], args->scalars});
}

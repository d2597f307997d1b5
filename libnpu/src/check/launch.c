// SPDX-License-Identifier: MIT
/* From a launch's packets to accesses. npu_packet_operands.h says what each packet touches. */
#include <inttypes.h>
#include <npu/pool.h>
#include <string.h>

#include "check/state.h"
#include "npu_packet_operands.h"

struct launch {
    struct checker_moment moment;
    struct origin origin;
    unsigned int flags; /* of all its accesses */
};

/* What a register has of one operand's elements. */
enum trace {
    TRACE_NONE,
    TRACE_COPY,
    TRACE_RESULT,
    TRACE_TRUTH, /* the result of a comparison */
};

/* Where something else may decide that the elements do not matter, they are taken not to. */
static enum trace trace_of(unsigned int opcode, enum trace a, enum trace b, enum trace c)
{
    if (opcode == NPU_VOP_CAST || opcode == NPU_VOP_BITCAST)
        return a;
    if (opcode == NPU_VOP_SELECT && !c)
        return !a || !b ? TRACE_NONE : a == b ? a : TRACE_RESULT;
    if ((opcode == NPU_VOP_AND || opcode == NPU_VOP_OR) && (a == TRACE_TRUTH || b == TRACE_TRUTH))
        return a && b ? TRACE_TRUTH : TRACE_NONE;
    if (!a && !b && !c)
        return TRACE_NONE;
    return npu_vop_is_comparison(opcode) ? TRACE_TRUTH : TRACE_RESULT;
}

/* Whether the program stores something that it computes from an operand, or indexes with it. */
static bool vector_computes_with(const struct npu_packet_vector *packet, const uint64_t *address)
{
    size_t operand_size = sizeof(struct npu_vector_operand) + packet->ndim * sizeof(int64_t);
    const uint8_t *operands = (const uint8_t *)(packet + 1) + packet->ndim * sizeof(uint64_t);
    const struct npu_vector_instruction *code =
        (const void *)(operands + packet->operand_count * operand_size +
                       packet->immediate_count * sizeof(uint64_t));
    size_t operand = (size_t)((const uint8_t *)address - operands) / operand_size;
    uint8_t traces[UINT8_MAX + 1] = {0};

    for (unsigned int i = 0; i < packet->instruction_count; i++) {
        const struct npu_vector_instruction *step = &code[i];
        unsigned int sources = npu_vop_sources(step->opcode);
        enum trace a = sources > 0 ? traces[step->a] : TRACE_NONE;
        bool indexes = step->opcode == NPU_VOP_LOOKUP || step->opcode == NPU_VOP_CHECK;

        if ((indexes && a) || (step->opcode == NPU_VOP_STORE && a > TRACE_COPY))
            return true;
        if (step->opcode == NPU_VOP_LOAD || step->opcode == NPU_VOP_LOOKUP)
            traces[i] = (sources ? step->b : step->a) == operand ? TRACE_COPY : TRACE_NONE;
        else
            traces[i] = trace_of(step->opcode, a, sources > 1 ? traces[step->b] : TRACE_NONE,
                                 sources > 2 ? traces[step->c] : TRACE_NONE);
    }
    return false;
}

static bool computes_with(const struct npu_packet_header *header, const struct npu_operand *operand)
{
    const struct npu_packet_indexed *indexed = (const void *)header;
    const struct npu_packet_compact *compact = (const void *)header;

    switch (header->type) {
    case NPU_PACKET_VECTOR:
    case NPU_PACKET_VECTOR_STREAM:
        return vector_computes_with((const void *)header, operand->address);
    case NPU_PACKET_GATHER:
    case NPU_PACKET_SCATTER:
        return indexed->combine != NPU_COMBINE_SET ||
               (operand->address != &indexed->dense.address &&
                operand->address != &indexed->table.address);
    case NPU_PACKET_MODULE: /* a kernel may mask out all that it is given */
        return false;
    case NPU_PACKET_COMPACT:
        return operand->address != &compact->in.address;
    default:
        return NPU_PACKET_ENGINE(header->type) != NPU_ENGINE_DMA;
    }
}

static void report_stray(const struct access *access, const struct allocation *allocation)
{
    const char *verb = access->flags & ACCESS_WRITES ? "write" : "read";
    struct finding finding = {.kind = FINDING_OVERRUN};

    if (allocation && allocation->freed_at) {
        finding.kind = FINDING_USE_AFTER_FREE;
        FINDING_SAY(finding.summary, "a %s of a block that has been freed", verb);
        FINDING_SAY(finding.mend, "free the block only after %s",
                    access->origin.captured_at ? "the graph's last replay" : "its last use");
    } else if (allocation) {
        bool before = access->box.low < allocation->start;
        uint64_t excess = before ? allocation->start - access->box.low
                                 : access->box.high - allocation->start - allocation->size;

        FINDING_SAY(finding.summary, "a %s reaches %" PRIu64 " byte%s %s of its block", verb,
                    excess, excess == 1 ? "" : "s", before ? "before the start" : "past the end");
        FINDING_SAY(finding.mend, "correct the shape and strides, or allocate a larger block");
    } else {
        FINDING_SAY(finding.summary, "a %s of a pool's memory that was never allocated", verb);
        FINDING_SAY(finding.mend, "correct the address");
    }
    finding_add_access(&finding, access, false);
    finding_add_allocation(&finding, allocation);
    checker_report(&finding);
}

/* The address is in the plot, and says which block the access means. */
static void check_bounds(struct access *access, const struct plot_walk *at, uint64_t address)
{
    const struct allocation *block = at->plot->tenant;

    if (at->area->kind < CHECKER_SEGMENT ||
        (block && !block->freed_at && access->box.low >= block->start &&
         access->box.high <= block->start + block->size))
        return;
    access->flags |= ACCESS_STRAYS;
    /* A graph's pool keeps the blocks that were freed in the capture, which was checked itself. */
    if (at->area->kind == CHECKER_PRIVATE_SEGMENT && access->origin.captured_at)
        return;

    /* The address may be in the padding after a block. */
    const struct allocation *padded = checker_find_plot(address & -NPU_POOL_ALIGNMENT).plot->tenant;

    report_stray(access, padded && !padded->freed_at ? padded : block);
}

/* NULL if the operand is empty, or is the library's own memory. */
static struct access *make_access(const struct launch *launch,
                                  const struct npu_packet_header *header,
                                  const struct npu_operand *operand)
{
    NPU_AUTO_FREE struct access *access = checker_require(malloc(sizeof(*access)));
    enum box_fit fit = box_of_array(*operand->address, npu_hw_type_size(operand->type),
                                    operand->ndim, operand->shape, operand->strides, &access->box);

    if (fit == BOX_EMPTY)
        return NULL;

    /* A kernel's operand is a whole allocation, and one byte more if its pointer names the end. */
    bool is_kernel = header->type == NPU_PACKET_MODULE;
    uint64_t anchor = is_kernel ? access->box.low : *operand->address;
    const struct plot_walk at = checker_find_plot(anchor);

    if (!at.plot)
        return NULL;
    if (is_kernel && access->box.high == at.plot->end + 1 && *operand->address == at.plot->end)
        access->box = box_of_range(anchor, at.plot->end);
    access->references = 1;
    access->flags = launch->flags | (operand->access & NPU_OPERAND_READ ? ACCESS_READS : 0) |
                    (operand->access & NPU_OPERAND_WRITTEN ? ACCESS_WRITES : 0) |
                    (operand->access & NPU_OPERAND_PARTLY || fit == BOX_LOOSE ? ACCESS_PARTLY : 0);
    access->moment = launch->moment;
    access->allocation = checker_allocation_get(at.plot->tenant);
    access->origin = launch->origin;
    /* A block may also lose its contents later, in a copy that is still deferred. */
    if (access->flags & ACCESS_READS && access->allocation &&
        (access->allocation->unwritten || !checker_has_run(launch->moment)) &&
        computes_with(header, operand))
        access->flags |= ACCESS_COMPUTES;
    check_bounds(access, &at, anchor);
    return NPU_STEAL(access);
}

/* Returns false unless the packet copies the second operand to the first, element by element. */
static bool describe_transfer(const struct npu_packet_header *header,
                              const struct npu_operands *operands, struct transfer *out_transfer)
{
    if (header->type != NPU_PACKET_DMA_COPY && header->type != NPU_PACKET_DMA_STREAM &&
        header->type != NPU_PACKET_DMA_STRIDED)
        return false;
    out_transfer->ndim = operands->list[0].ndim;
    memcpy(out_transfer->shape, operands->list[0].shape, out_transfer->ndim * sizeof(uint64_t));
    for (int side = 0; side < 2; side++) {
        const struct npu_operand *operand = &operands->list[side];

        out_transfer->address[side] = *operand->address;
        out_transfer->element_size[side] = npu_hw_type_size(operand->type);
        memcpy(out_transfer->strides[side], operand->strides, operand->ndim * sizeof(int64_t));
    }
    return true;
}

static void follow_contents(const struct action *action, enum action_mood mood)
{
    for (size_t i = 0; i < action->count && mood != ACTION_ABANDONED; i++)
        if (action->accesses[i]->flags & ACCESS_COMPUTES)
            checker_check_written(action->accesses[i]);
    if (action->packet.is_copy) {
        checker_copy_written(action->accesses[0], action->accesses[1],
                             action->packet.has_transfer ? &action->packet.transfer : NULL);
        return;
    }
    for (size_t i = 0; i < action->count; i++)
        if (action->accesses[i]->flags & ACCESS_WRITES)
            checker_mark_written(action->accesses[i]);
}

static void run_packet(struct action *action, enum action_mood mood)
{
    for (size_t i = 0; i < action->count && mood != ACTION_ABANDONED; i++)
        checker_add_access(action->accesses[i]);
    if (action->moment.timeline->capture_id)
        return;
    follow_contents(action, mood);
    for (size_t i = 0; i < action->count && mood != ACTION_ABANDONED; i++) {
        const struct access *access = action->accesses[i];
        struct area *area = checker_find_plot(access->box.low).area;

        if (!area)
            continue;
        if (access->flags & ACCESS_WORD && area->device < 0)
            checker_note_flag(action->moment, action->start);
        else if (area->kind == CHECKER_GUARDED)
            checker_set_trap(area, access);
        /* A deferred access may be older than what other processes have logged by now. */
        if (area->share && mood == ACTION_AT_ONCE)
            checker_share_access(area, access);
    }
}

static void add_word_wait(const struct launch *launch, const struct npu_packet_word *packet)
{
    const struct area *area = checker_find_plot(packet->address).area;

    if (!area)
        return;

    struct action *action = checker_action(&checker_word_wait, launch->moment, 0);

    if (area->share)
        launch->moment.timeline->last_gate = launch->moment.position;
    action->word.packet = *packet;
    action->word.origin = launch->origin;
    checker_submit(action);
}

static void note_word_store(struct access *access, const struct npu_packet_word *packet)
{
    access->flags |= ACCESS_WORD;
    access->value = packet->value;
    if (checker_find_plot(packet->address).area->share)
        checker_share_signal(access->moment, true);
}

static void add_packet(const struct launch *launch, const struct npu_packet_header *header)
{
    static const struct action_type type = {.run = run_packet};
    static struct npu_operands operands; /* too large for a thread with a small stack */

    if (header->type == NPU_PACKET_POLL) {
        add_word_wait(launch, (const void *)header);
        return;
    }
    if (!npu_packet_operands(header, &operands))
        return;

    struct action *action = checker_action(&type, launch->moment, operands.count);

    for (unsigned int i = 0; i < operands.count; i++)
        if ((action->accesses[action->count] = make_access(launch, header, &operands.list[i])))
            action->count++;
    if (!action->count) {
        free(action);
        return;
    }
    if (header->type == NPU_PACKET_WRITE)
        note_word_store(action->accesses[0], (const void *)header);

    bool is_whole = action->count == operands.count && action->count > 1;

    action->packet.has_transfer =
        is_whole && describe_transfer(header, &operands, &action->packet.transfer);
    action->packet.is_copy = action->packet.has_transfer;
    if (is_whole && header->type == NPU_PACKET_GATHER) {
        struct access *table = action->accesses[0];

        action->accesses[0] = action->accesses[1];
        action->accesses[1] = table;
        action->packet.is_copy = true;
    }
    checker_submit(action);
}

struct checker_note checker_launch(struct checker_timeline *timeline,
                                   const struct checker_launch *given, size_t length)
{
    struct checker_note note = given->note;
    const struct checker_stack *stack = checker_stack_here();
    const uint8_t *packets = note.call ? note.call->packets : given->packets;
    size_t size = note.call ? note.call->size : given->size;

    CHECKER_ENTER();
    const struct launch launch = {
        .moment = checker_advance(timeline, length),
        .origin = {given->name, given->label, stack, note.captured_at, timeline->stream, 0},
        .flags = note.call ? ACCESS_COLLECTIVE : 0,
    };

    if (note.call && !timeline->capture_id)
        checker_add_call(note.call, launch.moment, &launch.origin);
    if (note.writes_elsewhere && !timeline->capture_id)
        checker_forget_contents();
    for (size_t offset = 0; offset < size;) {
        const struct npu_packet_header *header = (const void *)(packets + offset);

        add_packet(&launch, header);
        offset += header->size;
    }
    if (!note.captured_at)
        note.captured_at = stack;
    return note;
}

void checker_kernel_race(const char *text, const struct checker_stack *stack)
{
    const char *instances = strstr(text, ": programs (");
    struct finding finding = {.kind = FINDING_KERNEL_RACE};

    /* Up to there, the text names the kernel and its line. */
    for (const char *at = text; at != instances && *at; at++)
        finding.detail = checker_mix(finding.detail, (uint8_t)*at);
    FINDING_SAY(finding.summary, "%s", text);
    FINDING_SAY(finding.mend, "give each program addresses of its own, or use an atomic operation");
    finding_add(&finding, (struct part){.role = PART_LAUNCH, .origin.stack = stack});
    CHECKER_ENTER();
    checker_report(&finding);
}

// SPDX-License-Identifier: MIT
/* What the checker needs a device for, and those of its public functions that take structs. */
#include "runtime/checked.h"

#include "npu_packet_dma.h"
#include "runtime/region.h"

npu_status npu_checked_stream_wait(npu_stream *stream, uint64_t start, struct npu_point point,
                                   bool is_remote)
{
    const struct npu_packet_header nop = NPU_HEADER(NPU_PACKET_NOP, npu_packet_header);

    NPU_RING_GUARD(stream, sizeof(nop));
    if (!stream->capture &&
        (is_remote ? checker_wait_outside(stream->timeline, start)
                   : checker_wait(stream->timeline, start, npu_point_moment(point))))
        return npu_ring_append(stream, &nop, sizeof(nop));
    return NPU_OK;
}

static npu_status queue_peek(npu_stream *stream, const struct checker_word *word, uint64_t *to)
{
    const struct npu_packet_dma_copy copy = {NPU_HEADER(NPU_PACKET_DMA_COPY, npu_packet_dma_copy),
                                             (uintptr_t)to, word->address, word->width};

    NPU_RING_GUARD(stream, sizeof(copy));
    return npu_ring_append(stream, &copy, sizeof(copy));
}

/* Reads the word as its stream does, in a way that the checker does not see. */
static npu_status peek(struct checker_word *word)
{
    struct npu_device *device = npu_devices[word->device];
    struct npu_slot *slot;
    npu_stream *stream;

    NPU_UNINTERRUPTIBLE();
    NPU_TRY(npu_stream_get_own(device, NPU_STREAM_COPY, &stream));
    NPU_TRY(npu_slot_take(device, &slot));
    npu_status status = queue_peek(stream, word, slot->words);
    struct npu_point end = npu_stream_end(stream);

    if (status == NPU_OK)
        status = npu_point_wait(end, NPU_FOREVER);
    if (status == NPU_OK)
        word->found = slot->words[0];
    npu_slot_give(slot, end);
    return status;
}

static void end_deadlock(void)
{
    struct checker_stall stall;

    if (!checker_find_stall(&stall))
        return;
    for (size_t i = 0; i < stall.count; i++)
        if (peek(&stall.words[i]) != NPU_OK)
            return;
    if (!checker_confirm_stall(&stall))
        return;
    for (size_t i = 0; i < stall.count; i++)
        npu_device_fail(stall.words[i].device, NPU_ERROR_DEVICE_FAULT,
                        "deadlock: a stream waits for a word that nobody is free to write");
}

npu_status npu_checked_point_wait(struct npu_point point)
{
    /* The interrupt handler may wait too, and the thread must not count twice. */
    static _Thread_local struct checker_sleeper sleeper;
    static _Thread_local bool is_asleep;
    struct npu_device *device = point.stream->device;
    unsigned int generation = device->generation;
    bool counts = false;
    npu_status status;

    while ((status = npu_point_wait(point, npu_deadline(NPU_NAP_NS))) == NPU_ERROR_TIMEOUT &&
           !device->failure) {
        if (!is_asleep) {
            checker_add_sleeper(&sleeper, npu_point_moment(point));
            counts = is_asleep = true;
        }
        end_deadlock();
    }
    if (counts) {
        checker_remove_sleeper(&sleeper);
        is_asleep = false;
    }
    return status == NPU_OK ? npu_device_check_generation(device, generation) : status;
}

npu_status npu_checker_get_finding(size_t index, npu_finding *out_finding)
{
    npu_finding finding;

    NPU_REQUIRE_STRUCT(out_finding);
    NPU_REQUIRE(checker_on && checker_get_finding(index, &finding),
                "index is %zu, and there are %zu findings", index, npu_checker_count());
    npu_struct_store(out_finding, &finding, sizeof(finding));
    return NPU_OK;
}

npu_status npu_checker_set_language(const npu_checker_language *language)
{
    NPU_REQUIRE_INPUT(language);
    NPU_REQUIRE(!language->identify_stack == !language->describe_stack,
                "language has only one of identify_stack and describe_stack");
    checker_set_language(language);
    return NPU_OK;
}

npu_status npu_checker_note_host_access(const npu_host_access *access)
{
    NPU_REQUIRE_INPUT(access);
    NPU_REQUIRE_FLAGS(access->flags, NPU_HOST_ACCESS_WRITES | NPU_HOST_ACCESS_PARTLY);
    NPU_REQUIRE(access->element_size, "access->element_size is 0");
    NPU_REQUIRE(!access->ndim || (access->shape && access->strides),
                "access->shape or access->strides is NULL");
    for (size_t d = 0; d < access->ndim; d++)
        NPU_REQUIRE(access->shape[d] >= 0, "access->shape[%zu] is negative", d);
    if (checker_on)
        checker_host_access(access);
    return NPU_OK;
}

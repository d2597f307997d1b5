// SPDX-License-Identifier: MIT
/* What a stream can do besides launch operators: callbacks, words in memory, delays, float flags.
 */
#include <inttypes.h>

#include "runtime/graph.h"
#include "runtime/submit.h"
#include "runtime/worker.h"

npu_status npu_stream_queue_callback(npu_stream *stream, npu_host_fn function, void *user,
                                     bool is_programs)
{
    NPU_RING_GUARD(stream, sizeof(struct npu_packet_semaphore));
    if (stream->capture)
        return npu_capture_add_callback(stream, function, user, is_programs);
    if (npu_unlikely(checker_on) && is_programs)
        checker_add_callback(stream->timeline);
    return npu_worker_add_callback(
        stream,
        &(struct npu_worker_task){.function = function, .user = user, .is_programs = is_programs});
}

npu_status npu_stream_add_callback(npu_stream *stream, npu_host_fn function, void *user)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(function);
    return npu_stream_queue_callback(stream, function, user, true);
}

static npu_status launch_word(npu_stream *stream, const char *name, uint8_t type,
                              const void *address, size_t width, uint8_t compare, uint64_t value)
{
    if (width != 4 && width != 8)
        return npu_invalid("%s: width is %zu, not 4 or 8", name, width);
    if ((uintptr_t)address % width)
        return npu_invalid("%s: address %p is not aligned to %zu bytes", name, address, width);
    if (width == 4 && value > UINT32_MAX)
        return npu_invalid("%s: value %#" PRIx64 " is wider than 4 bytes", name, value);
    NPU_TRY(npu_check_range(stream, address, width, name, "address"));

    const struct npu_packet_word packet = {.header = NPU_HEADER(type, npu_packet_word),
                                           .address = (uintptr_t)address,
                                           .value = value,
                                           .width = (uint8_t)width,
                                           .compare = compare};

    return npu_launch(stream, name, &packet, sizeof(packet), NULL);
}

npu_status npu_stream_write_value(npu_stream *stream, void *address, size_t width, uint64_t value)
{
    NPU_REQUIRE_STREAM(stream);
    return launch_word(stream, __func__, NPU_PACKET_WRITE, address, width, 0, value);
}

npu_status npu_stream_wait_value(npu_stream *stream, const void *address, size_t width,
                                 npu_wait_condition condition, uint64_t value)
{
    static const uint8_t compares[] = {
        [NPU_UNTIL_EQUAL] = NPU_HW_COMPARE_EQ,
        [NPU_UNTIL_NOT_EQUAL] = NPU_HW_COMPARE_NE,
        [NPU_UNTIL_AT_LEAST] = NPU_HW_COMPARE_GE,
        [NPU_UNTIL_ANY_BIT] = NPU_HW_COMPARE_AND,
    };

    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE((size_t)condition < sizeof(compares), "condition is %d", condition);
    if (!npu_settings.submit->waits_on_memory)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s: fenced mode allows no wait on memory",
                        __func__);
    return launch_word(stream, __func__, NPU_PACKET_POLL, address, width, compares[condition],
                       value);
}

npu_status npu_stream_delay(npu_stream *stream, uint64_t nanoseconds)
{
    const struct npu_packet_delay packet = {NPU_HEADER(NPU_PACKET_DELAY, npu_packet_delay),
                                            nanoseconds};

    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE(nanoseconds <= NPU_DELAY_MAX, "nanoseconds is %" PRIu64 ", more than an hour",
                nanoseconds);
    return npu_launch(stream, __func__, &packet, sizeof(packet), NULL);
}

static npu_status launch_status(npu_stream *stream, const char *name, const void *to, bool clear)
{
    const struct npu_packet_report packet = {
        .header = NPU_HEADER(NPU_PACKET_STATUS, npu_packet_report),
        .address = (uintptr_t)to,
        .flags = clear ? NPU_STATUS_CLEAR : 0,
    };

    return npu_launch(stream, name, &packet, sizeof(packet), NULL);
}

static unsigned int float_flags(const struct npu_context_status *status)
{
    return (status->fp_flags & NPU_FP_INVALID ? NPU_FLOAT_INVALID : 0) |
           (status->fp_flags & NPU_FP_DIVIDE ? NPU_FLOAT_DIVIDE : 0) |
           (status->fp_flags & NPU_FP_OVERFLOW ? NPU_FLOAT_OVERFLOW : 0);
}

npu_status npu_stream_read_overflow(npu_stream *stream, bool clear, unsigned int *out_flags)
{
    struct npu_slot *slot;

    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_flags);
    NPU_TRY(npu_capture_forbid(stream, __func__));
    NPU_TRY(npu_slot_take(stream->device, &slot));

    npu_status status = launch_status(stream, __func__, slot->words, clear);
    struct npu_point end = npu_stream_end(stream);

    if (status == NPU_OK)
        status = npu_point_synchronize(end);
    if (status == NPU_OK)
        *out_flags = float_flags((const struct npu_context_status *)slot->words);
    npu_slot_give(slot, end);
    return status;
}

npu_status npu_stream_clear_overflow(npu_stream *stream)
{
    NPU_REQUIRE_STREAM(stream);
    return launch_status(stream, __func__, &stream->control->discarded, true);
}

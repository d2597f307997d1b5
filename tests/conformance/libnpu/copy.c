// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "common.h"

enum place {
    ORDINARY,
    PINNED,
    REGISTERED,
    DEVICE,
    POOLED,
    OTHER_DEVICE,
    PLACES
};

static uint8_t *new_memory(enum place place, npu_stream *stream, size_t size)
{
    void *bytes;

    switch (place) {
    case PINNED:
        return new_pinned_memory(size);
    case DEVICE:
    case OTHER_DEVICE:
        return new_device_memory(place == OTHER_DEVICE, size);
    case POOLED:
        return new_block(stream, size);
    default:
        bytes = malloc(size);
        if (place == REGISTERED)
            OK(npu_memory_register(bytes, size, 0));
        return bytes;
    }
}

TEST(between_every_two_kinds_of_memory)
{
    const size_t size = MIB + 4099;
    npu_stream *stream = new_stream(0);
    uint8_t *to[PLACES], *from = NULL;

    for (int place = 0; place < PLACES; place++)
        to[place] = new_memory(place, stream, size + 3);
    for (int source = 0; source < PLACES; source++) {
        from = new_memory(source, stream, size + 1);
        write_device_pattern(from + 1, size, source);
        for (int place = 0; place < PLACES; place++) {
            OK(npu_copy_async(stream, to[place] + 3, from + 1, size));
            OK(npu_stream_synchronize(stream));
            ck_assert_msg(has_device_pattern(to[place] + 3, size, source), "%d to %d", source,
                          place);
        }
    }
}

TEST(an_ordinary_source_may_be_freed_at_once)
{
    static const size_t sizes[] = {1, 100, 70000, 3 * MIB + 5};
    npu_stream *stream = new_stream(0);
    void *targets[COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        targets[i] = new_device_memory(0, sizes[i]);

    struct gate *gate = close_gate(stream);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *source = malloc(sizes[i]);

        write_pattern(source, sizes[i], i);
        OK(npu_copy_async(stream, targets[i], source, sizes[i]));
        explicit_bzero(source, sizes[i]);
        free(source);
    }
    NOT_READY(npu_stream_query(stream));
    open_gate(gate);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ck_assert(has_device_pattern(targets[i], sizes[i], i));
}

TEST(more_than_the_staging_budget_passes_through)
{
    const size_t size = 70 * MIB + 1;
    void *memory = new_device_memory(0, size);

    write_device_pattern(memory, size, 9);
    ck_assert(has_device_pattern(memory, size, 9));
}

TEST(a_synchronous_copy_follows_queued_work)
{
    npu_stream *stream = new_stream(1);
    uint64_t *word = new_device_memory(1, 8);

    OK(npu_stream_delay(stream, 30 * MS));
    OK(npu_fill_async(stream, word, 77, 8, 1));
    ck_assert_uint_eq(read_word(word), 77);
}

TEST(strided_copies_leave_the_gaps_alone)
{
    /* Width, height and depth; the last three need several staging buffers. */
    static const size_t boxes[][3] = {{1, 1, 1},      {5, 7, 1},     {33, 4, 3},
                                      {900, 1300, 1}, {700, 600, 3}, {MIB + 9, 2, 1}};
    static const enum place routes[][2] = {
        {ORDINARY, DEVICE}, {DEVICE, ORDINARY}, {PINNED, DEVICE}};
    const size_t capacity = 3 * MIB;
    npu_stream *stream = new_stream(0);
    uint8_t *source = malloc(capacity), *expected = malloc(capacity), *actual = malloc(capacity);

    write_pattern(source, capacity, 1);
    for (size_t route = 0; route < COUNT_OF(routes); route++) {
        uint8_t *from = new_memory(routes[route][0], stream, capacity);
        uint8_t *to = new_memory(routes[route][1], stream, capacity);

        OK(npu_copy(from, source, capacity));
        for (size_t i = 0; i < COUNT_OF(boxes); i++) {
            npu_copy_shape shape = NPU_COPY_SHAPE_INIT;

            shape.width = boxes[i][0];
            shape.height = boxes[i][1];
            shape.depth = boxes[i][2];
            shape.to_row_pitch = shape.width + 11;
            shape.to_plane_pitch = shape.to_row_pitch * shape.height + 5;
            shape.from_row_pitch = shape.width + 2;
            shape.from_plane_pitch = shape.from_row_pitch * (shape.height + 1);

            size_t extent = shape.to_plane_pitch * shape.depth;

            memset(expected, 0xee, extent);
            OK(npu_copy(to, expected, extent));
            for (size_t z = 0; z < shape.depth; z++)
                for (size_t y = 0; y < shape.height; y++)
                    memcpy(expected + z * shape.to_plane_pitch + y * shape.to_row_pitch,
                           source + z * shape.from_plane_pitch + y * shape.from_row_pitch,
                           shape.width);
            OK(npu_copy_strided_async(stream, to, from, &shape));
            OK(npu_copy_async(stream, actual, to, extent));
            ck_assert_msg(memcmp(actual, expected, extent) == 0, "route %zu, box %zu", route, i);
        }
    }
    free(source);
    free(expected);
    free(actual);
}

TEST(a_fill_repeats_its_pattern)
{
    npu_stream *stream = new_stream(0);
    uint8_t *memory = new_pinned_memory(256);

    for (size_t width = 1; width <= 8; width *= 2) {
        memset(memory, 0xff, 256);
        OK(npu_fill_async(stream, memory + 8, 0x0807060504030201, width, 13));
        OK(npu_stream_synchronize(stream));
        for (size_t i = 0; i < 256; i++)
            ck_assert_uint_eq(memory[i], i < 8 || i >= 8 + 13 * width ? 0xff : i % width + 1);
    }
}

TEST(bad_copies_are_refused)
{
    npu_stream *stream = new_stream(0);
    uint8_t *memory = new_device_memory(0, 1000), *block = new_block(stream, 1000),
            bytes[2000] = {0};
    npu_copy_shape shape = NPU_COPY_SHAPE_INIT;

    OK(npu_copy_async(stream, NULL, NULL, 0));
    INVALID("to is NULL", npu_copy_async(stream, NULL, bytes, 1));
    INVALID("from is NULL", npu_copy(memory, NULL, 1));
    INVALID("to (1001 bytes", npu_copy_async(stream, memory, bytes, 1001));
    INVALID("from (2 bytes", npu_copy_async(stream, bytes, block + 999, 2));
    INVALID("overflows", npu_copy_async(stream, memory, bytes, SIZE_MAX));
    INVALID("overlap", npu_copy_async(stream, memory, memory + 9, 10));
    INVALID("width is 3", npu_fill_async(stream, memory, 0, 3, 1));
    INVALID("count", npu_fill_async(stream, memory, 0, 8, SIZE_MAX / 4));
    INVALID("not device, pinned or registered", npu_fill_async(stream, bytes, 0, 1, 1));

    shape.width = shape.height = shape.depth = 4;
    INVALID("to_row_pitch", npu_copy_strided_async(stream, memory, bytes, &shape));
    shape.to_row_pitch = 4;
    INVALID("to_plane_pitch", npu_copy_strided_async(stream, memory, bytes, &shape));
    shape.to_plane_pitch = SIZE_MAX / 2;
    INVALID("shape overflows", npu_copy_strided_async(stream, memory, bytes, &shape));
    shape.struct_size = 0;
    INVALID("struct_size", npu_copy_strided_async(stream, memory, bytes, &shape));

    OK(npu_pool_free(block));
    OK(npu_memory_free(memory));
    INVALID("freed", npu_copy_async(stream, block, bytes, 1));
    INVALID("freed", npu_copy_async(stream, memory, bytes, 1));
    OK(npu_stream_synchronize(stream));
}

// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "common.h"

static npu_pointer_info query(const void *pointer)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    OK(npu_memory_query(pointer, &info));
    return info;
}

static uint64_t free_bytes(int device)
{
    uint64_t available, total;

    OK(npu_device_get_memory(device, &available, &total));
    return available;
}

TEST(new_memory_is_zero)
{
    static const size_t sizes[] = {1, 4096, 2 * MIB, 2 * MIB + 1};
    uint8_t *zeros = calloc(1, 3 * MIB), *bytes = malloc(3 * MIB);

    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 4];
        void *memory = i % 4 < 2 ? new_device_memory(0, size) : new_pinned_memory(size);

        OK(npu_copy(bytes, memory, size));
        ck_assert(memcmp(bytes, zeros, size) == 0);
        write_device_pattern(memory, size, i);
        OK(npu_memory_free(memory));
    }
    free(zeros);
    free(bytes);
}

TEST(running_out_of_memory_is_survived)
{
    void *pieces[8], *pointer;
    size_t count = 0;

    check_device_works(0);

    uint64_t before = free_bytes(0);

    while (npu_memory_alloc(0, 1000 * MIB, &pieces[count]) == NPU_OK)
        ck_assert_uint_le(++count, 4);
    ck_assert_uint_eq(count, 4);
    ck_assert_uint_lt(free_bytes(0), 100 * MIB);
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "size is 1048576000", npu_memory_alloc(0, 1000 * MIB, &pointer));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "size is", npu_memory_alloc(0, SIZE_MAX, &pointer));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "size is", npu_memory_alloc_host(SIZE_MAX - 9, 0, &pointer));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "size is", npu_memory_alloc_host(60000 * MIB << 3, 0, &pointer));
    check_device_works(0);
    while (count)
        OK(npu_memory_free(pieces[--count]));
    OK(npu_pool_trim(0, 0));
    ck_assert_uint_ge(free_bytes(0) + MIB, before);
}

TEST(queries_tell_what_a_pointer_is)
{
    npu_stream *stream = new_stream(0);
    uint8_t *device = new_device_memory(1, 100), *pinned = new_pinned_memory(5000);
    uint8_t *blocks[] = {new_block(stream, 700), new_block(stream, 9000),
                         new_block(stream, 3 * MIB)};
    static uint8_t ordinary[100];

    ck_assert(query(device + 99).kind == NPU_MEMORY_DEVICE && query(device + 99).device == 1);
    ck_assert(query(device + 99).base == device && query(device).size == 100);
    ck_assert(query(pinned + 1).kind == NPU_MEMORY_HOST && query(pinned).device == -1);
    ck_assert(query(blocks[1] + 8999).base == blocks[1] && query(blocks[1]).size == 9000);
    ck_assert(query(blocks[2] + 3 * MIB - 1).base == blocks[2] && query(blocks[2]).pooled);
    ck_assert_int_eq(query(device + 100).kind, NPU_MEMORY_UNKNOWN);
    ck_assert_int_eq(query(NULL).kind, NPU_MEMORY_UNKNOWN);
    ck_assert_int_eq(query(ordinary).kind, NPU_MEMORY_UNKNOWN);
    OK(npu_memory_register(ordinary, 100, 0));
    ck_assert(query(ordinary + 5).kind == NPU_MEMORY_REGISTERED && query(ordinary + 5).size == 100);
    OK(npu_pool_free(blocks[1]));
    OK(npu_memory_free(device));
    ck_assert_int_eq(query(blocks[1]).kind, NPU_MEMORY_UNKNOWN);
    ck_assert_int_eq(query(device).kind, NPU_MEMORY_UNKNOWN);
}

TEST(bad_frees_are_refused)
{
    npu_stream *stream = new_stream(0);
    uint8_t *memory = new_device_memory(0, 100), *block = new_block(stream, 2000), local;

    OK(npu_memory_free(NULL));
    OK(npu_pool_free(NULL));
    INVALID("not allocated by libnpu", npu_memory_free(&local));
    INVALID("not the start", npu_memory_free(memory + 1));
    INVALID("npu_pool_free", npu_memory_free(block));
    INVALID("does not belong to a pool", npu_pool_free(&local));
    INVALID("does not belong to a pool", npu_pool_free(memory));
    INVALID("not the start", npu_pool_free(block + 512));
    OK(npu_memory_free(memory));
    OK(npu_pool_free(block));
    INVALID("has been freed", npu_memory_free(memory));
    INVALID("has been freed", npu_pool_free(block));
}

TEST(a_free_waits_for_the_work_that_uses_it)
{
    npu_stream *stream = new_stream(1);
    uint64_t *from = new_device_memory(0, 8), *to = new_pinned_memory(8);

    OK(npu_fill_async(stream, from, 3, 8, 1));
    OK(npu_stream_delay(stream, 30 * MS));
    OK(npu_copy_async(stream, to, from, 8));
    OK(npu_memory_free(from));
    ck_assert_uint_eq(*to, 3);
}

TEST(pinned_memory_has_one_address_everywhere)
{
    uint64_t *words = new_pinned_memory(16);

    for (int device = 0; device < 2; device++) {
        npu_stream *stream = new_stream(device);

        OK(npu_stream_write_value(stream, &words[device], 8, 10 + device));
        OK(npu_stream_synchronize(stream));
        ck_assert_uint_eq(words[device], 10 + device);
    }
}

TEST(registered_ranges_may_share_pages)
{
    static const size_t edges[] = {3, 100, 200, 4096, 5000, 20000, 20001, 24576};
    static const size_t order[] = {2, 0, 5, 1, 6, 4, 3};
    uint8_t *pages = aligned_alloc(4096, 24576);
    npu_stream *streams[] = {new_stream(0), new_stream(1)};

    for (size_t i = 0; i < COUNT_OF(order); i++)
        OK(npu_memory_register(pages + edges[order[i]], edges[order[i] + 1] - edges[order[i]], 0));
    INVALID("overlaps", npu_memory_register(pages, 4, 0));
    INVALID("does not start", npu_memory_unregister(pages + 4));

    /* Each range must still work once its neighbours have gone. */
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        uint8_t *start = pages + edges[order[i]];
        size_t size = edges[order[i] + 1] - edges[order[i]];

        OK(npu_fill_async(streams[i % 2], start, i + 1, 1, size));
        OK(npu_memory_unregister(start));
        ck_assert(start[0] == i + 1 && start[size - 1] == i + 1);
        INVALID("not device, pinned or registered", npu_fill_async(streams[0], start, 0, 1, 1));
    }
    OK(npu_memory_register(pages, 24576, 0));
    OK(npu_memory_unregister(pages));
    free(pages);
}

TEST(bad_registrations_are_refused)
{
    uint8_t *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    npu_stream *stream = new_stream(0);
    uint8_t *device = new_device_memory(0, 4096);

    write_pattern(pages, 4096, 4);
    ck_assert_int_eq(mprotect(pages, 4096, PROT_READ) | mprotect(pages + 4096, 4096, PROT_NONE), 0);
    INVALID("size is 0", npu_memory_register(pages, 0, 0));
    INVALID("size is", npu_memory_register(pages, SIZE_MAX, 0));
    INVALID("flags", npu_memory_register(pages, 1, 0x80));
    INVALID("libnpu's own", npu_memory_register(device, 1, 0));
    INVALID("pointer", npu_memory_register(pages, 4096, 0));
    INVALID("pointer", npu_memory_register(pages, 4097, NPU_REGISTER_READ_ONLY));
    OK(npu_memory_register(pages, 4096, NPU_REGISTER_READ_ONLY));
    INVALID("read-only", npu_copy_async(stream, pages, device, 1));
    OK(npu_copy_async(stream, device, pages, 4096));
    ck_assert(has_device_pattern(device, 4096, 4));
}

TEST(operators_need_peer_access)
{
    npu_stream *stream = new_stream(0);
    uint64_t *word = new_device_memory(1, 8);
    bool can;

    OK(npu_device_can_access_peer(0, 1, &can));
    ck_assert(can);
    INVALID("itself", npu_device_enable_peer(1, 1));
    INVALID("address is on device 1", npu_stream_write_value(stream, word, 8, 1));
    OK(npu_device_enable_peer(0, 1));
    OK(npu_stream_write_value(stream, word, 8, 2));
    ck_assert_uint_eq(read_word(word), 2);
    OK(npu_device_disable_peer(0, 1));
    INVALID("no peer access", npu_stream_write_value(stream, word, 8, 3));
}

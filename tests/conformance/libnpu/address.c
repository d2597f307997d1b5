// SPDX-License-Identifier: MIT
#include <npu/ops.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common.h"

#define UNIT NPU_MAP_GRANULARITY

static uint8_t *reserve(size_t size)
{
    void *address;

    OK(npu_address_reserve(size, &address));
    return address;
}

static npu_physical *new_physical(int device, size_t size)
{
    npu_physical *physical;

    OK(npu_physical_create(device, size, &physical));
    return physical;
}

/* The mapping alone then holds the memory. */
static void map_new(int device, uint8_t *address, size_t size)
{
    npu_physical *physical = new_physical(device, size);

    OK(npu_address_map(address, size, physical));
    OK(npu_physical_destroy(physical));
}

static npu_pointer_info query(const void *pointer)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    OK(npu_memory_query(pointer, &info));
    return info;
}

static npu_status fill(npu_stream *stream, void *address, int64_t words, int value)
{
    npu_tensor tensor = npu_tensor_dense(address, NPU_I64, 1, &words);

    return npu_fill(stream, &tensor, npu_scalar_int(value));
}

TEST(a_buffer_grows_in_place)
{
    npu_stream *stream = new_stream(0);
    uint8_t *base = reserve(2048 * UNIT), *seam = base + UNIT;

    ck_assert_int_eq(query(base).kind, NPU_MEMORY_UNKNOWN);
    INVALID("is not allocated", fill(stream, base, 1, 1));
    map_new(0, base, UNIT);
    write_device_pattern(base, 4096, 1);
    INVALID("runs past the end", fill(stream, seam - 8, 2, 1));
    INVALID("runs past the end", npu_copy_async(stream, base, seam - 8, 16));

    map_new(0, seam, 2 * UNIT);
    ck_assert(query(seam).kind == NPU_MEMORY_DEVICE && query(seam).device == 0);
    ck_assert(query(seam + UNIT).base == base && query(base).size == 3 * UNIT);
    ck_assert_uint_eq(read_word(seam), 0);
    OK(fill(stream, seam - 8, 2, 7));
    ck_assert(read_word(seam - 8) == 7 && read_word(seam) == 7);
    write_device_pattern(seam - 5000, 10000, 2);
    ck_assert(has_device_pattern(seam - 5000, 10000, 2) && has_device_pattern(base, 4096, 1));

    OK(npu_address_unmap(base, 0));
    ck_assert(query(base).kind == NPU_MEMORY_UNKNOWN && query(seam).base == seam);
    OK(npu_address_unmap(seam, 2 * UNIT));
    OK(npu_address_free(base));
}

TEST(memory_keeps_its_contents_at_another_address)
{
    uint8_t *base = reserve(2 * UNIT);
    npu_physical *pieces[] = {new_physical(0, UNIT), new_physical(0, UNIT)};

    for (int turn = 0; turn < 2; turn++) {
        for (size_t i = 0; i < 2; i++) {
            uint8_t *address = base + (i ^ turn) * UNIT;

            OK(npu_address_map(address, UNIT, pieces[i]));
            if (!turn)
                write_device_pattern(address, 4096, i);
            ck_assert(has_device_pattern(address, 4096, i));
        }
        OK(npu_address_unmap(base, 2 * UNIT));
    }
}

TEST(a_peer_reaches_every_mapping_of_a_range)
{
    npu_stream *stream = new_stream(1);
    uint8_t *base = reserve(3 * UNIT);

    map_new(0, base, UNIT);
    map_new(0, base + UNIT, UNIT);
    map_new(1, base + 2 * UNIT, UNIT);
    ck_assert(query(base).size == 2 * UNIT && query(base + 2 * UNIT).device == 1);
    INVALID("no peer access", fill(stream, base + UNIT - 8, 2, 5));
    OK(npu_device_enable_peer(1, 0));
    OK(fill(stream, base + UNIT - 8, 2, 5));
    INVALID("runs past the end", fill(stream, base + 2 * UNIT - 8, 2, 5));
    ck_assert_uint_eq(read_word(base + UNIT), 5);
    OK(npu_address_unmap(base, 3 * UNIT));
    check_device_works(1);
}

static atomic_bool has_churned;

static void *churn(void *address)
{
    for (int i = 0; i < (on_sim() ? 100 : 5); i++) {
        map_new(0, address, UNIT);
        OK(npu_address_unmap(address, UNIT));
    }
    has_churned = true;
    return NULL;
}

TEST(a_mapping_can_be_used_while_its_neighbour_comes_and_goes)
{
    uint8_t *base = reserve(2 * UNIT);
    npu_pointer_info info = NPU_POINTER_INFO_INIT;
    pthread_t thread;
    bool is_right = true;

    map_new(0, base + UNIT, UNIT);
    ck_assert_int_eq(pthread_create(&thread, NULL, churn, base), 0);
    while (!has_churned)
        is_right &= npu_memory_query(base + UNIT, &info) == NPU_OK &&
                    (info.base == base || info.base == base + UNIT) &&
                    (uint8_t *)info.base + info.size == base + 2 * UNIT;
    pthread_join(thread, NULL);
    ck_assert(is_right);
}

TEST(unmapping_waits_for_queued_work)
{
    npu_stream *stream = new_stream(0);
    npu_physical *physical = new_physical(0, UNIT);
    uint8_t *base = reserve(UNIT);

    OK(npu_address_map(base, UNIT, physical));
    OK(npu_stream_delay(stream, 30 * MS));
    OK(fill(stream, base, 1, 9));
    OK(npu_address_unmap(base, UNIT));
    OK(npu_stream_query(stream));
    OK(npu_address_map(base, UNIT, physical));
    ck_assert_uint_eq(read_word(base), 9);
}

TEST(memory_goes_with_the_last_of_its_handle_and_its_mapping)
{
    uint8_t *base = reserve(512 * UNIT);
    uint64_t before, now, total;
    npu_physical *physical;

    OK(npu_device_get_memory(0, &before, &total));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "size is", npu_physical_create(0, total + UNIT, &physical));
    map_new(0, base, 32 * UNIT);
    OK(npu_device_get_memory(0, &now, &total));
    ck_assert_uint_le(now, before - 32 * UNIT);
    OK(npu_address_unmap(base, 0));
    OK(npu_physical_destroy(new_physical(0, 32 * UNIT)));
    OK(npu_device_get_memory(0, &now, &total));
    ck_assert_uint_ge(now + MIB, before);
}

TEST(bad_arguments_are_named)
{
    uint8_t *base = reserve(4 * UNIT), *plain = new_device_memory(0, 2 * UNIT);
    npu_physical *physical = new_physical(0, 2 * UNIT), *other = new_physical(0, 2 * UNIT);
    npu_ipc_handle handle;
    void *address;

    INVALID("size is 0", npu_address_reserve(0, &address));
    INVALID("size is 4096", npu_address_reserve(4096, &address));
    INVALID("out_address", npu_address_reserve(UNIT, NULL));
    FAILS(NPU_ERROR_OUT_OF_MEMORY, "address space", npu_address_reserve(-UNIT, &address));
    INVALID("size is 1", npu_physical_create(0, 1, &other));
    FAILS(NPU_ERROR_NO_DEVICE, "device", npu_physical_create(99, UNIT, &other));
    INVALID("physical is NULL", npu_address_map(base, 2 * UNIT, NULL));
    INVALID("but physical has", npu_address_map(base, UNIT, physical));
    INVALID("is not reserved", npu_address_map(plain, 2 * UNIT, physical));
    INVALID("not a multiple", npu_address_map(base + 4096, 2 * UNIT, physical));
    INVALID("past the end", npu_address_map(base + 3 * UNIT, 2 * UNIT, physical));

    OK(npu_address_map(base + 2 * UNIT, 2 * UNIT, physical));
    INVALID("is mapped already", npu_address_map(base + UNIT, 2 * UNIT, other));
    FAILS(NPU_ERROR_INVALID_STATE, "physical is mapped", npu_address_map(base, 2 * UNIT, physical));
    INVALID("npu_address_unmap()", npu_memory_free(base + 2 * UNIT));
    INVALID("cannot be exported", npu_memory_export(base + 2 * UNIT, &handle));
    INVALID("no mapping starts", npu_address_unmap(base + 3 * UNIT, 0));
    INVALID("no mapping starts", npu_address_unmap(base + 2 * UNIT, 3 * UNIT));
    INVALID("no mapping starts", npu_address_unmap(plain, 0));
    INVALID("ends inside", npu_address_unmap(base + 2 * UNIT, UNIT));
    INVALID("not the start", npu_address_free(base + UNIT));
    FAILS(NPU_ERROR_INVALID_STATE, "still mapped", npu_address_free(base));

    OK(npu_physical_destroy(other));
    INVALID("destroyed", npu_physical_destroy(other));
    INVALID("destroyed", npu_address_map(base, 2 * UNIT, other));
    OK(npu_address_unmap(base + 2 * UNIT, 0));
    OK(npu_address_free(base));
    INVALID("not the start", npu_address_free(base));
    OK(npu_address_free(NULL));
    OK(npu_physical_destroy(NULL));
}

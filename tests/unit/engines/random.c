/* SPDX-License-Identifier: MIT */
#include <math.h>

#include "fixture.h"
#include "npu_packet_random.h"

static void philox(uint32_t block[4], uint64_t seed)
{
    uint32_t key[2] = {(uint32_t)seed, seed >> 32};

    for (int round = 0; round < 10; round++) {
        uint64_t first = 0xd2511f53ULL * block[0], second = 0xcd9e8d57ULL * block[2];

        block[0] = second >> 32 ^ block[1] ^ key[0];
        block[1] = (uint32_t)second;
        block[2] = first >> 32 ^ block[3] ^ key[1];
        block[3] = (uint32_t)first;
        key[0] += 0x9e3779b9;
        key[1] += 0xbb67ae85;
    }
}

/* The answers that Philox's authors publish with it. */
TEST(the_reference_is_philox)
{
    uint32_t zeros[4] = {0}, digits[4] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};

    philox(zeros, 0);
    philox(digits, 0x299f31d0a4093822);
    ck_assert_mem_eq(zeros, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}), 16);
    ck_assert_mem_eq(digits, ((uint32_t[]){0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}), 16);
}

static uint64_t word(const struct npu_packet_random *packet, uint64_t index)
{
    uint32_t block[4] = {index / 4, index >> 34, packet->offset, packet->offset >> 32};

    philox(block, packet->seed);
    return block[index % 4];
}

static uint64_t two_words(const struct npu_packet_random *packet, uint64_t index)
{
    return word(packet, 2 * index + 1) << 32 | word(packet, 2 * index);
}

static double fraction(const struct npu_packet_random *packet, uint64_t index)
{
    return packet->type == NPU_HW_F64 ? ldexp((double)two_words(packet, index), -64)
                                      : ldexp((double)word(packet, index), -32);
}

static double reference(const struct npu_packet_random *packet, uint64_t index)
{
    double real[2], angle = 2 * M_PI * fraction(packet, index | 1), bits = 0;

    memcpy(real, packet->parameters, sizeof(real));
    switch (packet->distribution) {
    case NPU_RANDOM_UNIFORM:
        return real[0] + (real[1] - real[0]) * fraction(packet, index);
    case NPU_RANDOM_NORMAL:
        return real[0] + real[1] * sqrt(-2 * log(1 - fraction(packet, index & ~1ULL))) *
                             (index % 2 ? sin(angle) : cos(angle));
    case NPU_RANDOM_INTEGER:
        return (double)(int64_t)packet->parameters[0] +
               floor(ldexp((double)two_words(packet, index), -64) * (double)packet->parameters[1]);
    case NPU_RANDOM_BERNOULLI:
        return word(packet, index) < packet->parameters[0];
    default:
        for (int bit = 0; bit < 8; bit++)
            bits += (word(packet, 8 * index + bit) < packet->parameters[0]) << bit;
        return bits;
    }
}

static struct npu_packet_random packet_for(const struct fixture_array *array,
                                           unsigned int distribution, double first, double second)
{
    struct npu_packet_random packet = {
        .header = {NPU_PACKET_RANDOM, 0, sizeof(packet), 0},
        .address = array->address,
        .seed = ref_random(),
        .offset = ref_random(),
        .distribution = distribution,
        .type = array->type,
        .ndim = array->layout.ndim,
    };

    if (distribution <= NPU_RANDOM_NORMAL) {
        memcpy(packet.parameters, (double[]){first, second}, sizeof(packet.parameters));
    } else {
        packet.parameters[0] = (int64_t)first;
        packet.parameters[1] = (int64_t)second;
    }
    memcpy(packet.shape, array->layout.shape, sizeof(packet.shape));
    memcpy(packet.strides, array->layout.strides, sizeof(packet.strides));
    return packet;
}

TEST_ENGINE(elements_follow_the_stream_in_row_major_order)
{
    static const double parameters[][2] = {{-3, 5}, {1, 2}, {-7, 100}, {1e9, 0}, {3e9, 0}};

    for (unsigned int i = 0; i < 100; i++) {
        unsigned int distribution = i % NPU_RANDOM_DISTRIBUTION_COUNT;
        unsigned int lowest = distribution <= NPU_RANDOM_NORMAL ? NPU_HW_F16 : NPU_HW_BOOL;
        unsigned int type =
            distribution == NPU_RANDOM_MASK ? NPU_HW_U8 : ref_between(lowest, NPU_HW_F64);
        int64_t shape[NPU_HW_MAX_DIMS] = {40001};
        int ndim = i < 4 ? 1 : ref_random_shape(shape, 4, i < 20 ? 6000 : 300);
        struct fixture_array out = fixture_array(ref_random_layout(ndim, shape, false), type, 0, 9);
        struct fixture_array expected = fixture_clone(&out);
        struct npu_packet_random packet = packet_for(
            &out, distribution, parameters[distribution][0], parameters[distribution][1]);

        packet.skip = i % 4 ? 0 : (uint32_t)ref_random();
        for (int64_t at = 0; at < out.layout.count; at++)
            fixture_set(&expected, at,
                        reference(&packet, (uint64_t)packet.skip * NPU_RANDOM_SKIP_UNIT + at));
        if (i % 3 == 0) {
            uint64_t *state = fixture_alloc(2 * sizeof(*state));

            packet.seed -= state[0] = ref_random();
            packet.offset -= state[1] = ref_random();
            packet.state = fixture_address(state);
        }
        ck_assert_uint_eq(fixture_run_ok(&packet), 0);
        fixture_expect_close(
            &out, &expected,
            lowest == NPU_HW_BOOL ? 0 : ref_epsilon(type) + (type == NPU_HW_F64 ? 1e-12 : 1e-4),
            "random");
        fixture_free_all();
    }
}

TEST_ENGINE(uniform_halves_never_round_out_of_their_range)
{
    static const double ranges[][2] = {{0, 1}, {-1, 0}, {-1.003, -0.9}, {1e-9, 2e-7}, {-6e4, 6e4}};

    for (size_t i = 0; i < 2 * sizeof(ranges) / sizeof(ranges[0]); i++) {
        const double *range = ranges[i / 2];
        struct fixture_array out =
            fixture_array(ref_dense_layout(1, (int64_t[]){20000}), NPU_HW_F16 + i % 2, 0, 0);
        struct npu_packet_random packet = packet_for(&out, NPU_RANDOM_UNIFORM, range[0], range[1]);
        int outside = 0;

        ck_assert_uint_eq(fixture_run_ok(&packet), 0);
        for (int64_t at = 0; at < out.layout.count; at++)
            outside += !(fixture_get(&out, at) >= range[0] && fixture_get(&out, at) < range[1]);
        ck_assert_int_eq(outside, 0);
    }
}

TEST(rejects_bad_packets)
{
    struct fixture_array out = fixture_array(ref_dense_layout(1, (int64_t[]){9}), NPU_HW_I32, 0, 0);
    struct npu_packet_random packet, good = packet_for(&out, NPU_RANDOM_BERNOULLI, 0x1p32, 0);

    fixture_run_ok(&good);
    ck_assert_double_eq(fixture_get(&out, 8), 1);
    EXPECT_REJECT(header.type++, header.type);
    EXPECT_REJECT(header.size = 16, header.size);
    EXPECT_REJECT(distribution = NPU_RANDOM_DISTRIBUTION_COUNT, distribution);
    EXPECT_REJECT(distribution = NPU_RANDOM_NORMAL, type);
    EXPECT_REJECT(distribution = NPU_RANDOM_MASK, type);
    EXPECT_REJECT(parameters[0]++, parameters);
    EXPECT_REJECT(ndim = 9, ndim);
    EXPECT_REJECT(reserved[0] = 1, reserved);
    EXPECT_REJECT(shape[0] = UINT64_MAX, shape);
    EXPECT_REJECT(strides[1] = 1, strides[1]);
    EXPECT_REJECT(address++, address);
    EXPECT_REJECT(state = 4, state);
}

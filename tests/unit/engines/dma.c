/* SPDX-License-Identifier: MIT */
#include <math.h>

#include "fixture.h"
#include "npu_packet_dma.h"

static uint8_t *random_bytes(size_t size)
{
    uint64_t *words = fixture_alloc(size + 8);

    for (size_t i = 0; i <= size / 8; i++)
        words[i] = ref_random();
    return (uint8_t *)words;
}

/* The last is large enough for streaming stores. */
static const size_t linear_sizes[] = {0, 1, 7, 63, 4097, (1 << 20) + 5, (16 << 20) + 77};

TEST_LOOP(copies_bytes_at_any_alignment, 4)
{
    uint8_t type = _i / 2 ? NPU_PACKET_DMA_STREAM : NPU_PACKET_DMA_COPY;

    fixture_memory = _i % 2;
    for (size_t i = 0; i < sizeof(linear_sizes) / sizeof(linear_sizes[0]); i++) {
        size_t size = linear_sizes[i];
        uint8_t *from = random_bytes(size + 5) + 5, *to = (uint8_t *)fixture_alloc(size + 4) + 3;
        struct npu_packet_dma_copy packet = {
            {type, 0, sizeof(packet), 0}, fixture_address(to), fixture_address(from), size};

        fixture_run_ok(&packet);
        ck_assert(!memcmp(to, from, size) && !to[-1] && !to[size]);
        fixture_free_all();
    }
}

TEST_LOOP(fills_bytes_with_a_pattern, 4)
{
    uint64_t pattern = _i / 2 ? 0x0807060504030201 : 0x5a5a5a5a5a5a5a5a;

    fixture_memory = _i % 2;
    for (size_t i = 0; i < sizeof(linear_sizes) / sizeof(linear_sizes[0]); i++) {
        size_t size = linear_sizes[i];
        uint8_t *to = (uint8_t *)fixture_alloc(size + 4) + 3;
        struct npu_packet_dma_fill packet = {
            {NPU_PACKET_DMA_FILL, 0, sizeof(packet), 0}, fixture_address(to), pattern, size};

        fixture_run_ok(&packet);
        ck_assert(!memcmp(to, &pattern, size < 8 ? size : 8) && !to[-1] && !to[size]);
        ck_assert(size < 8 || !memcmp(to, to + 8, size - 8));
        fixture_free_all();
    }
}

static struct npu_packet_dma_strided strided(const struct fixture_array *to,
                                             const struct fixture_array *from)
{
    struct npu_packet_dma_strided packet = {
        .header = {NPU_PACKET_DMA_STRIDED, 0, NPU_DMA_STRIDED_SIZE(to->layout.ndim), 0},
        .to = to->address,
        .from = from->address,
        .to_type = to->type,
        .from_type = from->type,
        .ndim = to->layout.ndim,
    };

    for (int d = 0; d < packet.ndim; d++)
        packet.dims[d] = (struct npu_dma_dim){to->layout.shape[d], to->layout.strides[d],
                                              from->layout.strides[d]};
    return packet;
}

static void check_strided(struct ref_layout to_layout, unsigned int to_type,
                          struct ref_layout from_layout, unsigned int from_type, bool immediate)
{
    struct fixture_array to = fixture_array(to_layout, to_type, 0, 9);
    struct fixture_array from = fixture_array(from_layout, from_type, -300, 300);
    struct fixture_array expected = fixture_clone(&to);
    struct npu_packet_dma_strided packet = strided(&to, &from);

    if (immediate) {
        packet.flags = NPU_DMA_IMMEDIATE;
        memcpy(&packet.from, from.buffer, npu_hw_type_size(from_type));
        for (int d = 0; d < packet.ndim; d++)
            packet.dims[d].from_stride = 0;
    }
    for (int64_t i = 0; i < to_layout.count; i++)
        fixture_set(&expected, i,
                    immediate ? ref_load(from.buffer, from_type, 0) : fixture_get(&from, i));
    ck_assert_uint_eq(fixture_run_ok(&packet), 0);
    fixture_expect_close(&to, &expected, 0, "strided copy");
    fixture_free_all();
}

TEST_ENGINE(converts_between_every_pair_of_types_in_random_layouts)
{
    const unsigned int pairs = NPU_HW_TYPE_COUNT * NPU_HW_TYPE_COUNT;

    for (unsigned int i = 0; i < pairs + 5 * NPU_HW_TYPE_COUNT; i++) {
        unsigned int to_type = i % NPU_HW_TYPE_COUNT;
        int64_t shape[NPU_HW_MAX_DIMS];
        int ndim = ref_random_shape(shape, i % 3 ? 3 : NPU_HW_MAX_DIMS, i % 16 ? 1500 : 40000);

        check_strided(ref_random_layout(ndim, shape, false), to_type,
                      ref_random_layout(ndim, shape, true),
                      i < pairs ? i / NPU_HW_TYPE_COUNT : to_type, i % 13 == 0);
    }
}

TEST_LOOP(transposes_every_element_size, 2)
{
    static const int64_t shapes[][2] = {{16, 16}, {17, 130}, {301, 67}, {3, 999}, {999, 3}};

    fixture_memory = _i;
    for (unsigned int type = NPU_HW_I8; type <= NPU_HW_I64; type++) {
        for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++) {
            struct ref_layout rows = ref_dense_layout(2, shapes[i]), columns = rows;

            columns.strides[0] = 1;
            columns.strides[1] = shapes[i][0];
            check_strided(rows, type, columns, type, false);
        }
    }
}

TEST_ENGINE(rounds_narrow_floats_to_nearest_even)
{
    static const uint8_t types[] = {NPU_HW_F16, NPU_HW_BF16, NPU_HW_F8E4M3, NPU_HW_F8E5M2};

    for (size_t t = 0; t < sizeof(types); t++) {
        unsigned int type = types[t];
        size_t size = npu_hw_type_size(type);
        struct ref_layout layout = ref_dense_layout(1, (int64_t[]){1 << 8 * size});
        struct fixture_array half = fixture_array(layout, type, 0, 0), back = fixture_clone(&half);
        struct fixture_array wide = fixture_array(layout, NPU_HW_F32, 0, 0);
        struct npu_packet_dma_strided widen = strided(&wide, &half), narrow = strided(&back, &wide);

        for (int i = 0; i < layout.count; i++)
            memcpy(half.buffer + i * size, &i, size);
        fixture_run_ok(&widen);
        fixture_expect_close(&wide, &half, 0, "widening");

        /* Now the points halfway between neighbours, and just either side of them. */
        for (int i = 0; i + 1 < layout.count; i++) {
            float middle = (float)((fixture_get(&half, i) + fixture_get(&half, i + 1)) / 2);

            middle = i % 3 ? nextafterf(middle, i % 3 == 1 ? 0 : INFINITY) : middle;
            fixture_set(&wide, i, middle);
            fixture_set(&half, i, middle);
        }
        fixture_run_ok(&narrow);
        fixture_expect_close(&back, &half, 0, "narrowing");
    }
}

TEST_ENGINE(flags_only_casts_that_overflow_or_are_invalid)
{
    static const struct {
        double value;
        unsigned int from, to, flags;
    } cases[] = {
        {65519, NPU_HW_F32, NPU_HW_F16, 0},
        {65520, NPU_HW_F32, NPU_HW_F16, NPU_FP_OVERFLOW},
        {70000, NPU_HW_I32, NPU_HW_F16, NPU_FP_OVERFLOW},
        {3.4e38, NPU_HW_F32, NPU_HW_BF16, NPU_FP_OVERFLOW},
        {1e39, NPU_HW_F64, NPU_HW_F32, NPU_FP_OVERFLOW},
        {-INFINITY, NPU_HW_F64, NPU_HW_F16, 0},
        {INFINITY, NPU_HW_F32, NPU_HW_BF16, 0},
        {NAN, NPU_HW_F32, NPU_HW_F16, 0},
        {NAN, NPU_HW_F32, NPU_HW_BOOL, 0},
        {NAN, NPU_HW_F32, NPU_HW_I32, NPU_FP_INVALID},
        {-0x1p31, NPU_HW_F32, NPU_HW_I32, 0},
        {-0x1p31 - 0.5, NPU_HW_F64, NPU_HW_I32, 0},
        {0x1p31, NPU_HW_F32, NPU_HW_I32, NPU_FP_INVALID},
        {1e19, NPU_HW_F64, NPU_HW_I64, NPU_FP_INVALID},
        {1e19, NPU_HW_F64, NPU_HW_U64, 0},
        {2e19, NPU_HW_F32, NPU_HW_U64, NPU_FP_INVALID},
        {4e9, NPU_HW_F32, NPU_HW_U32, 0},
        {464, NPU_HW_F32, NPU_HW_F8E4M3, 0},
        {465, NPU_HW_F32, NPU_HW_F8E4M3, NPU_FP_OVERFLOW},
        {INFINITY, NPU_HW_F32, NPU_HW_F8E4M3, NPU_FP_OVERFLOW},
        {NAN, NPU_HW_F32, NPU_HW_F8E4M3, 0},
        {61439, NPU_HW_F32, NPU_HW_F8E5M2, 0},
        {61440, NPU_HW_F32, NPU_HW_F8E5M2, NPU_FP_OVERFLOW},
        {INFINITY, NPU_HW_F32, NPU_HW_F8E5M2, 0},
    };
    struct ref_layout layout = ref_dense_layout(1, (int64_t[]){67});

    for (size_t i = 0; i < 2 * sizeof(cases) / sizeof(cases[0]); i++) {
        struct fixture_array from = fixture_array(layout, cases[i / 2].from, 0, 9);
        struct fixture_array to = fixture_array(layout, cases[i / 2].to, 0, 9);
        struct npu_packet_dma_strided packet = strided(&to, &from);

        fixture_set(&from, i % 2 ? 66 : 5, cases[i / 2].value);
        ck_assert_msg(fixture_run_ok(&packet) == cases[i / 2].flags, "case %zu", i / 2);
    }
}

/* Where a coordinate reads, found by walking back in one step at a time; -1 for the fill. */
static int64_t walk_inside(int64_t at, int64_t size, unsigned int border)
{
    while (at < 0 || at >= size) {
        if (border == NPU_DMA_BORDER_CONSTANT)
            return -1;
        if (border == NPU_DMA_BORDER_REPLICATE || size == 1)
            at += at < 0 ? 1 : -1;
        else if (border == NPU_DMA_BORDER_WRAP)
            at += at < 0 ? size : -size;
        else
            at = at < 0 ? -at : 2 * (size - 1) - at;
    }
    return at;
}

static double window_element(const struct npu_packet_dma_window *packet,
                             const struct fixture_array *from, int64_t position)
{
    int64_t at[NPU_HW_MAX_DIMS] = {0}, source = 0;

    for (int d = packet->ndim; d--;) {
        at[packet->dims[d].axis] += position % (int64_t)packet->dims[d].size * packet->dims[d].step;
        position /= (int64_t)packet->dims[d].size;
    }
    for (int a = 0; a < packet->axis_count; a++) {
        int64_t size = (int64_t)packet->axes[a].size;
        int64_t place = walk_inside(at[a] + packet->axes[a].start, size, packet->border);

        if (place < 0)
            return ref_load(&packet->fill, packet->type, 0);
        source = source * size + place;
    }
    return fixture_get(from, source);
}

static struct ref_layout window_layout(int64_t max_count, bool repeats)
{
    int64_t shape[NPU_HW_MAX_DIMS];
    int ndim = 0;

    while (!ndim)
        ndim = ref_random_shape(shape, 4, max_count);
    return ref_random_layout(ndim, shape, repeats);
}

TEST_LOOP(windows_match_a_reference_at_every_border, 2)
{
    fixture_memory = _i;
    for (unsigned int i = 0; i < 400; i++) {
        unsigned int type = i % NPU_HW_TYPE_COUNT;
        struct fixture_array to =
            fixture_array(window_layout(i % 9 ? 400 : 5000, false), type, 0, 9);
        struct fixture_array from = fixture_array(window_layout(3000, true), type, 10, 99);
        struct fixture_array expected = fixture_clone(&to);
        struct npu_packet_dma_window packet = {
            .header = {NPU_PACKET_DMA_WINDOW, 0, sizeof(packet), 0},
            .to = to.address,
            .from = from.address,
            .type = type,
            .ndim = to.layout.ndim,
            .axis_count = from.layout.ndim,
            .border = from.layout.count ? ref_between(0, NPU_DMA_BORDER_COUNT - 1) : 0,
        };

        ref_store(&packet.fill, type, 0, 111);
        for (int d = 0; d < packet.ndim; d++)
            packet.dims[d] = (struct npu_dma_window_dim){to.layout.shape[d], to.layout.strides[d],
                                                         (int32_t)ref_between(-1, 3),
                                                         ref_between(0, packet.axis_count - 1)};
        for (int a = 0; a < packet.axis_count; a++)
            packet.axes[a] = (struct npu_dma_window_axis){
                from.layout.shape[a], from.layout.strides[a], ref_between(-3, 2)};
        for (int64_t at = 0; at < to.layout.count; at++)
            fixture_set(&expected, at, window_element(&packet, &from, at));
        fixture_run_ok(&packet);
        fixture_expect_close(&to, &expected, 0, "window");
        fixture_free_all();
    }
}

TEST(rejects_bad_linear_packets)
{
    struct npu_packet_dma_copy packet, good = {{NPU_PACKET_DMA_COPY, 0, sizeof(good), 0}, 0, 0, 8};

    EXPECT_REJECT(header.type = NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 9), header.type);
    EXPECT_REJECT(header.size = 8, header.size);
    EXPECT_REJECT(size = UINT64_MAX, size);
    EXPECT_REJECT(to = UINT64_MAX - 3, to);
    EXPECT_REJECT(from = (1ULL << 48) - 7, from);
}

TEST(rejects_bad_strided_packets)
{
    struct fixture_array array =
        fixture_array(ref_dense_layout(2, (int64_t[]){3, 4}), NPU_HW_F32, 0, 1);
    struct npu_packet_dma_strided packet, good = strided(&array, &array);

    EXPECT_REJECT(header.size = 8, header.size);
    EXPECT_REJECT(ndim = 3, header.size);
    EXPECT_REJECT(ndim = 9, ndim);
    EXPECT_REJECT(to_type = NPU_HW_TYPE_COUNT, to_type);
    EXPECT_REJECT(from_type = 255, from_type);
    EXPECT_REJECT(flags = 2, flags);
    EXPECT_REJECT(flags = NPU_DMA_IMMEDIATE, dims[0].from_stride);
    EXPECT_REJECT(reserved = 1, reserved);
    EXPECT_REJECT(to += 2, to);
    EXPECT_REJECT(dims[0].size = 1ULL << 62, dims);
    EXPECT_REJECT(dims[0].to_stride = INT64_MIN, to);
    EXPECT_REJECT(dims[1].from_stride = -(1LL << 44), from);
}

TEST(rejects_bad_window_packets)
{
    uint64_t address = fixture_address(fixture_alloc(64));
    struct npu_packet_dma_window packet, good = {
                                             .header = {NPU_PACKET_DMA_WINDOW, 0, sizeof(good), 0},
                                             .to = address,
                                             .from = address + 32,
                                             .ndim = 1,
                                             .axis_count = 1,
                                             .border = NPU_DMA_BORDER_WRAP,
                                             .dims = {{8, 1, 1, 0}},
                                             .axes = {{4, 1, -2}},
                                         };

    fixture_run_ok(&good);
    EXPECT_REJECT(header.size -= 8, header.size);
    EXPECT_REJECT(type = NPU_HW_TYPE_COUNT, type);
    EXPECT_REJECT(ndim = 0, ndim);
    EXPECT_REJECT(axis_count = 9, axis_count);
    EXPECT_REJECT(border = NPU_DMA_BORDER_COUNT, border);
    EXPECT_REJECT(dims[0].axis = 1, dims[0].axis);
    EXPECT_REJECT(dims[0].size = UINT64_MAX, dims[0].step);
    EXPECT_REJECT(dims[1].size = 1, dims[1]);
    EXPECT_REJECT(axes[0].start = INT64_MIN, axes[0].start);
    EXPECT_REJECT(axes[0].size = 0, border);
}

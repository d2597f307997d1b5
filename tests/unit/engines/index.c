/* SPDX-License-Identifier: MIT */
#include <math.h>
#include <stdlib.h>

#include "mutate.h"
#include "npu_packet_index.h"

#define HEADER(kind, packet)                                                                       \
    {                                                                                              \
        .type = NPU_PACKET_##kind, .size = sizeof(packet)                                          \
    }

/* Whole numbers, so that there are ties and every sum is exact. */
static struct fixture_array array_of(int ndim, const int64_t *shape, unsigned int type, double low,
                                     double high, bool repeats)
{
    struct fixture_array array = fixture_array(ref_random_layout(ndim, shape, repeats), type, 0, 0);

    for (int64_t i = 0; i < array.layout.length; i++) {
        double value = (double)ref_between((int64_t)low, (int64_t)high);

        ref_store(array.buffer, type, i, npu_hw_type_is_signed(type) ? value : fabs(value));
    }
    return array;
}

static struct npu_index_shape shape_of(int ndim, const int64_t *sizes)
{
    struct npu_index_shape shape = {.ndim = ndim};

    memcpy(shape.size, sizes, ndim * sizeof(*sizes));
    return shape;
}

static struct npu_index_operand operand_of(const struct fixture_array *array)
{
    struct npu_index_operand operand = {.address = array->address, .type = array->type};

    memcpy(operand.stride, array->layout.strides, array->layout.ndim * sizeof(int64_t));
    return operand;
}

static unsigned int any_type(void)
{
    return ref_between(0, 2) ? ref_between(0, NPU_HW_TYPE_COUNT - 1) : NPU_HW_F32;
}

static void add_specials(const struct fixture_array *array)
{
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0};

    for (int i = 0; i < 5 && npu_hw_type_is_float(array->type); i++)
        fixture_set(array, ref_between(0, array->layout.count - 1), specials[ref_between(0, 4)]);
}

static double combine(unsigned int how, double a, double b)
{
    bool nan = isnan(a) || isnan(b);

    return (double[]){
        b, a + b, a * b, nan ? NAN : fmin(a, b), nan ? NAN : fmax(a, b), log(exp(a) + exp(b))}[how];
}

/* With NaN last. */
static int compare(double a, double b)
{
    return isnan(a) || isnan(b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
}

/* dense[i][j] goes with table[rows[i][j]][columns[i][j]][j]. */
struct indexed_case {
    union indexed_packet {
        struct npu_packet_indexed indexed;
        uint8_t bytes[sizeof(struct npu_packet_indexed) + 2 * sizeof(struct npu_index_key)];
    } packet;
    struct fixture_array dense, table, keys[2];
};

static void make_indexed(struct indexed_case *test, bool scatter, unsigned int how,
                         unsigned int type, int64_t count, int64_t width, bool by_rows)
{
    struct npu_packet_indexed *packet = &test->packet.indexed;
    const int64_t shape[] = {count, width}, table_shape[] = {5, 7, width};
    double most = how == NPU_COMBINE_MUL ? 1 : 3;

    test->dense = array_of(2, shape, type, -most, most, scatter);
    test->table = array_of(3, table_shape, type, -3, 3, !scatter);
    if (by_rows && ref_between(0, 1)) {
        test->dense = fixture_array(ref_dense_layout(2, shape), type, 0, 2);
        test->table = fixture_array(ref_dense_layout(3, table_shape), type, 0, 3);
    }
    *packet = (struct npu_packet_indexed){
        .header = {scatter ? NPU_PACKET_SCATTER : NPU_PACKET_GATHER, .size = sizeof(test->packet)},
        .shape = shape_of(2, shape),
        .dense = operand_of(&test->dense),
        .table = {test->table.address, {0, test->table.layout.strides[2]}, .type = type},
        .combine = how,
        .key_count = 2,
    };
    for (int k = 0; k < 2; k++) {
        test->keys[k] =
            array_of(2, shape, ref_between(NPU_HW_I32, NPU_HW_I64), k ? -7 : 0, k ? 6 : 4, true);
        if (by_rows)
            test->keys[k].layout.strides[1] = 0;
        packet->keys[k] =
            (struct npu_index_key){operand_of(&test->keys[k]), table_shape[k],
                                   test->table.layout.strides[k], .flags = k ? NPU_KEY_WRAP : 0};
    }
}

static struct fixture_result check_indexed(const struct indexed_case *test)
{
    const struct npu_packet_indexed *packet = &test->packet.indexed;
    bool scatter = packet->header.type == NPU_PACKET_SCATTER;
    const struct fixture_array *result = scatter ? &test->table : &test->dense;
    struct fixture_array expected = fixture_clone(result);
    int64_t width = test->dense.layout.shape[1];
    unsigned int type = test->table.type;
    struct fixture_array running = fixture_array(
        test->table.layout, type == NPU_HW_F16 || type == NPU_HW_BF16 ? NPU_HW_F32 : type, 0, 0);

    for (int64_t i = 0; i < running.layout.count; i++)
        fixture_set(&running, i, fixture_get(&test->table, i));
    for (int64_t i = 0; i < test->dense.layout.count; i++) {
        int64_t row = (int64_t)fixture_get(&test->keys[0], i),
                column = (int64_t)fixture_get(&test->keys[1], i);
        int64_t at = (row * 7 + (column + 7) % 7) * width + i % width;

        if (scatter) {
            fixture_set(
                &running, at,
                combine(packet->combine, fixture_get(&running, at), fixture_get(&test->dense, i)));
        }
        fixture_set(&expected, scatter ? at : i, fixture_get(&running, at));
    }

    struct fixture_result outcome = fixture_run(packet);

    ck_assert_int_eq(outcome.fault, NPU_FAULT_NONE);
    fixture_expect_close(result, &expected, 0, "the result");
    return outcome;
}

TEST_ENGINE(gather_and_scatter)
{
    struct indexed_case test;

    for (int round = 0; round < 120; round++) {
        unsigned int mode = round % 6;

        make_indexed(&test, mode, mode ? mode - 1 : 0, any_type(), ref_between(1, 12),
                     ref_between(1, round % 5 ? 20 : 300), ref_between(0, 1));
        check_indexed(&test);
        fixture_free_all();
    }
}

TEST_ENGINE(large_scatters_keep_their_order)
{
    struct indexed_case test;

    make_indexed(&test, true, NPU_COMBINE_SET, NPU_HW_F32, 9000, 5, false);
    ck_assert_uint_gt(check_indexed(&test).phases, 1);
    make_indexed(&test, true, NPU_COMBINE_ADD, NPU_HW_F32, 2, 20000, false);
    ck_assert_uint_eq(check_indexed(&test).tiles, 4);
    make_indexed(&test, false, NPU_COMBINE_SET, NPU_HW_I16, 9000, 5, true);
    ck_assert_uint_eq(check_indexed(&test).phases, 1);
}

TEST_ENGINE(half_scatters_round_once)
{
    struct indexed_case test;

    for (int round = 0; round < 4; round++) {
        bool by_rows = round & 2;

        make_indexed(&test, true, NPU_COMBINE_ADD, round & 1 ? NPU_HW_F16 : NPU_HW_BF16,
                     by_rows ? 100 : 9000, by_rows ? 300 : 3, by_rows);
        for (int64_t i = 0; i < test.dense.layout.count; i++)
            fixture_set(&test.dense, i, (double)ref_between(1, 255) / 16);
        check_indexed(&test);
    }
}

TEST_ENGINE(an_index_out_of_range_faults)
{
    static const int bad[][2] = {{0, 5}, {0, -1}, {1, 7}, {1, -8}, {1, INT32_MIN}, {0, INT32_MAX}};
    struct indexed_case test;

    for (int i = 0; i < 24; i++) {
        make_indexed(&test, i & 1, NPU_COMBINE_SET, NPU_HW_F32, 3, 4, i & 2);
        const int *wrong = bad[i / 4];

        fixture_set(&test.keys[wrong[0]], 4, wrong[1]);

        struct fixture_result result = fixture_run(&test.packet);

        ck_assert_int_eq(result.fault, NPU_FAULT_INDEX);
        ck_assert_int_eq((int64_t)result.fault_address, bad[i / 4][1]);
    }
    make_indexed(&test, false, NPU_COMBINE_SET, NPU_HW_F32, 3, 4, false);
    test.packet.indexed.keys[0].extent = test.packet.indexed.table.address = 0;
    ck_assert_int_eq(fixture_run(&test.packet).fault, NPU_FAULT_INDEX);
}

static struct npu_packet_scan check_scan(unsigned int how, unsigned int type, int64_t rows,
                                         int64_t length)
{
    const int64_t shape[] = {rows, length};
    bool extreme = how == NPU_COMBINE_MIN || how == NPU_COMBINE_MAX;
    double most = how == NPU_COMBINE_MUL ? 1 : 9;
    struct fixture_array in = array_of(2, shape, type, -most, most, true);
    struct fixture_array out =
        array_of(2, shape, how == NPU_COMBINE_LOG_ADD_EXP ? NPU_HW_F64 : type, 0, 0, false);
    struct fixture_array positions = array_of(2, shape, NPU_HW_I64, 0, 0, false);
    struct fixture_array expected = fixture_clone(&out), where = fixture_clone(&positions);
    struct npu_packet_scan packet = {HEADER(SCAN, packet), shape_of(2, shape), operand_of(&in),
                                     operand_of(&out), .combine = how};
    double running = 0;

    if (extreme) {
        add_specials(&in);
        packet.positions = operand_of(&positions);
    }
    for (int64_t i = 0, position = 0; i < rows * length; i++) {
        running = i % length ? combine(how, running, fixture_get(&in, i)) : fixture_get(&in, i);
        position = compare(running, fixture_get(&in, i)) ? position : i % length;
        fixture_set(&expected, i, running);
        fixture_set(&where, i, extreme ? (double)position : 0);
    }
    fixture_run_ok(&packet);
    fixture_expect_close(&out, &expected, 1e-12, "out");
    fixture_expect_close(&positions, &where, 0, "positions");
    return packet;
}

TEST_ENGINE(scans)
{
    for (int round = 0; round < 60; round++)
        check_scan(1 + round % 5, any_type(), ref_between(1, 5), ref_between(1, 300));
    check_scan(NPU_COMBINE_ADD, NPU_HW_I32, 2, 40000);
    check_scan(NPU_COMBINE_MAX, NPU_HW_F32, 2000, 3);
}

struct entry {
    double value;
    int64_t position;
};

static int compare_entries(const void *left, const void *right, void *direction)
{
    const struct entry *a = left, *b = right;
    int order = compare(a->value, b->value) * *(int *)direction;

    return order ? order : (int)(a->position - b->position);
}

static struct npu_packet_sort check_sort(unsigned int type, int64_t rows, int64_t length,
                                         int64_t keep)
{
    const int64_t shape[] = {rows, length}, kept[] = {rows, keep};
    int direction = ref_between(0, 1) ? 1 : -1;
    struct fixture_array in = array_of(2, shape, type, -20000, 20000, length < 1000);
    struct fixture_array out = array_of(2, kept, type, 0, 0, false);
    struct fixture_array positions = array_of(2, kept, NPU_HW_I64, 0, 0, false);
    struct fixture_array expected = fixture_clone(&out), where = fixture_clone(&positions);
    uint64_t spare = fixture_address(fixture_alloc(npu_sort_spare_size(rows, length, keep) + 8));
    struct npu_packet_sort packet = {
        HEADER(SORT, packet),   shape_of(2, shape),
        operand_of(&in),        operand_of(&out),
        operand_of(&positions), keep,
        (spare + 8) & -16,      .flags = direction < 0 ? NPU_SORT_DESCENDING : 0};
    struct entry *entries = calloc(length, sizeof(*entries));

    add_specials(&in);
    fixture_run_ok(&packet);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < length; i++)
            entries[i] = (struct entry){fixture_get(&in, row * length + i), i};
        qsort_r(entries, length, sizeof(*entries), compare_entries, &direction);
        for (int64_t i = 0; i < keep; i++) {
            fixture_set(&expected, row * keep + i, entries[i].value);
            fixture_set(&where, row * keep + i, (double)entries[i].position);
            if (entries[i].value == 0)
                ck_assert(!signbit(entries[i].value) ==
                          !signbit(fixture_get(&out, row * keep + i)));
        }
    }
    free(entries);
    fixture_expect_close(&out, &expected, 0, "out");
    fixture_expect_close(&positions, &where, 0, "positions");
    return packet;
}

TEST_ENGINE(short_sorts)
{
    for (int round = 0; round < 80; round++) {
        int64_t length = ref_between(1, round % 2 ? 40 : 400);

        check_sort(any_type(), ref_between(1, 4), length,
                   round % 3 ? length : ref_between(1, length));
    }
}

TEST_LOOP(long_sorts_merge, 2)
{
    fixture_memory = _i;
    check_sort(NPU_HW_F32, 1, 4 * NPU_SORT_RUN + 5, 4 * NPU_SORT_RUN + 5);
    check_sort(NPU_HW_I8, 2, 2 * NPU_SORT_RUN + 100, NPU_SORT_RUN + 7);
    check_sort(NPU_HW_F64, 2, 2 * NPU_SORT_RUN + 3, 50);
}

static struct npu_packet_search check_search(unsigned int type, int64_t length, int64_t count)
{
    const int64_t shape[] = {2, count}, table_shape[] = {2, length};
    struct fixture_array values = array_of(2, shape, type, -2, 40, true);
    struct fixture_array table = array_of(2, table_shape, type, 0, 0, false);
    struct fixture_array out = array_of(2, shape, ref_between(NPU_HW_I32, NPU_HW_I64), 0, 0, false);
    struct fixture_array expected = fixture_clone(&out);
    struct npu_packet_search packet = {
        HEADER(SEARCH, packet),  shape_of(2, shape),
        operand_of(&values),     operand_of(&table),
        operand_of(&out),        length,
        table.layout.strides[1], .flags = ref_between(0, 1) ? NPU_SEARCH_RIGHT : 0};

    packet.table.stride[1] = 0;
    add_specials(&values);
    for (int64_t i = 0; i < 2 * length; i++)
        fixture_set(&table, i,
                    i % length ? fixture_get(&table, i - 1) + (double)ref_between(0, 2) : 0);
    for (int64_t i = 0; i < 2 * count; i++) {
        int below = 0;

        for (int64_t j = 0; j < length; j++)
            below += compare(fixture_get(&table, i / count * length + j), fixture_get(&values, i)) <
                     !!packet.flags;
        fixture_set(&expected, i, below);
    }
    fixture_run_ok(&packet);
    fixture_expect_close(&out, &expected, 0, "out");
    return packet;
}

TEST_ENGINE(searches)
{
    for (int round = 0; round < 40; round++)
        check_search(any_type(), round, round == 9 ? 1500 : 30);
}

static struct npu_packet_compact check_compact(int64_t rows, int64_t length, bool values,
                                               int64_t capacity)
{
    const int64_t shape[] = {rows, length}, list[] = {capacity, 2};
    struct fixture_array mask = array_of(2, shape, any_type(), -1, 1, true);
    struct fixture_array in = array_of(2, shape, any_type(), -99, 99, true);
    struct fixture_array out =
        array_of(2 - values, list, values ? in.type : NPU_HW_I64, 7, 7, false);
    struct fixture_array count = array_of(0, list, NPU_HW_I64, -1, -1, false),
                         expected = fixture_clone(&out);
    struct npu_packet_compact packet = {HEADER(COMPACT, packet), shape_of(2, shape),
                                        operand_of(&mask), .count = operand_of(&count),
                                        .capacity = capacity};
    int64_t found = 0;

    packet.in = values ? operand_of(&in) : packet.in;
    packet.out = capacity ? operand_of(&out) : packet.out;
    add_specials(&mask);
    for (int64_t i = 0; i < rows * length; i++) {
        int64_t row = i / length;

        if (fixture_get(&mask, i) == 0 || found++ >= capacity)
            continue;
        if (values) {
            fixture_set(&expected, found - 1, fixture_get(&in, i));
        } else {
            fixture_set(&expected, 2 * found - 2, (double)row);
            fixture_set(&expected, 2 * found - 1, (double)(i % length));
        }
    }
    fixture_run_ok(&packet);
    ck_assert_int_eq(fixture_get(&count, 0), found);
    fixture_expect_close(&out, &expected, 0, "out");
    return packet;
}

TEST_ENGINE(compaction)
{
    for (int round = 0; round < 40; round++)
        check_compact(ref_between(1, 5), ref_between(1, 300), round % 2, ref_between(0, 2) * 400);
    check_compact(101, 500, false, 20000);
    check_compact(101, 500, true, 50500);
}

TEST(compaction_counts_over_several_rounds)
{
    const int64_t shape[] = {17000, 1000};
    struct fixture_array row = fixture_array(ref_dense_layout(1, &shape[1]), NPU_HW_U8, 0, 0);
    struct fixture_array count = array_of(0, shape, NPU_HW_I64, 0, 0, false);
    struct npu_packet_compact packet = {HEADER(COMPACT, packet),
                                        shape_of(2, shape),
                                        {row.address, {0, 1}, .type = NPU_HW_U8},
                                        .count = operand_of(&count)};

    fixture_set(&row, 3, 1);
    fixture_set(&row, 999, 1);
    ck_assert_uint_eq(fixture_run(&packet).phases, 4);
    ck_assert_int_eq(fixture_get(&count, 0), 34000);
}

/* Whether pooled element i covers coordinate x, which may lie in the padding. */
static bool covers(const struct npu_packet_pool *packet, int d, int64_t i, int64_t x)
{
    const struct npu_pool_window *window = &packet->windows[d];
    int64_t image = (int64_t)packet->image_shape.size[2 + d],
            pooled = (int64_t)packet->pooled_shape.size[2 + d];
    int64_t distance = x - i * window->stride + window->padding;

    if (packet->flags & NPU_POOL_ADAPTIVE)
        return (x + 1) * pooled > i * image && x * pooled < (i + 1) * image;
    return distance >= 0 && distance % window->dilation == 0 &&
           distance / window->dilation < window->kernel;
}

/* The positions in a channel that a pooled position covers, and an average's divisor. */
static int list_window(const struct npu_packet_pool *packet, int64_t pooled, int64_t *members,
                       double *divisor)
{
    const int64_t *in = (const int64_t *)&packet->image_shape.size[2],
                  *out = (const int64_t *)&packet->pooled_shape.size[2];
    const int64_t at[] = {pooled / out[2] / out[1] % out[0], pooled / out[2] % out[1],
                          pooled % out[2]};
    int count = 0;

    *divisor = 1;
    for (int d = 0; d < 3; d++) {
        int64_t margin = packet->flags & NPU_POOL_COUNT_PADDING ? packet->windows[d].padding : 0,
                size = 0;

        for (int64_t x = -margin; x < in[d] + margin; x++)
            size += covers(packet, d, at[d], x);
        *divisor *= (double)size;
    }
    *divisor = packet->divisor ? (double)packet->divisor : *divisor;
    for (int64_t i = 0; i < in[0] * in[1] * in[2]; i++) {
        if (covers(packet, 0, at[0], i / in[2] / in[1]) &&
            covers(packet, 1, at[1], i / in[2] % in[1]) && covers(packet, 2, at[2], i % in[2]))
            members[count++] = i;
    }
    return count;
}

static struct npu_packet_pool check_pool(unsigned int mode, unsigned int type, int64_t channels)
{
    struct npu_packet_pool packet = {HEADER(POOL, packet), .mode = mode,
                                     .flags = ref_between(0, 2)};
    int64_t in[5] = {2, channels}, out[5] = {2, channels}, members[7 * 7 * 7];

    packet.divisor = ref_between(0, 3) ? 0 : -2;
    for (int d = 0; d < 3; d++) {
        uint32_t kernel = ref_between(1, 3), stride = ref_between(1, 3);

        in[2 + d] = ref_between(1, 3 + 2 * d);
        out[2 + d] = ref_between(1, in[2 + d] / stride + 1);
        if (!(packet.flags & NPU_POOL_ADAPTIVE))
            packet.windows[d] =
                (struct npu_pool_window){kernel, stride, ref_between(0, kernel / 2),
                                         mode == NPU_POOL_MAX ? ref_between(1, 2) : 1};
    }

    struct fixture_array image = array_of(5, in, type, -9, 9, false),
                         pooled = array_of(5, out, type, -9, 9, false);
    struct fixture_array positions = array_of(5, out, NPU_HW_I64, 0, 0, false),
                         where = fixture_clone(&positions);
    struct fixture_array *result = mode == NPU_POOL_SPREAD ? &image : &pooled,
                         expected = fixture_clone(result);
    int64_t area = in[2] * in[3] * in[4], pooled_area = out[2] * out[3] * out[4];

    packet.image_shape = shape_of(5, in);
    packet.pooled_shape = shape_of(5, out);
    packet.image = operand_of(&image);
    packet.pooled = operand_of(&pooled);
    if (mode == NPU_POOL_MAX) {
        packet.positions = operand_of(&positions);
        add_specials(&image);
    }
    fixture_run_ok(&packet);

    for (int64_t i = 0; i < image.layout.count && mode == NPU_POOL_SPREAD; i++)
        fixture_set(&expected, i, 0);
    for (int64_t i = 0; i < pooled.layout.count; i++) {
        double divisor, total = 0, best = -INFINITY;
        int count = list_window(&packet, i, members, &divisor);

        for (int m = 0; m < count; m++) {
            int64_t at = i / pooled_area * area + members[m];
            double value = fixture_get(&image, at);

            total += value;
            if (mode == NPU_POOL_MAX && (!m || value > best || isnan(value))) {
                best = value;
                fixture_set(&where, i, (double)members[m]);
            }
            if (mode == NPU_POOL_SPREAD)
                fixture_set(&expected, at,
                            fixture_get(&expected, at) + fixture_get(&pooled, i) / divisor);
        }
        if (mode == NPU_POOL_MAX)
            fixture_set(&expected, i, count || type >= NPU_HW_F16 ? best : -128);
        if (mode == NPU_POOL_AVERAGE)
            fixture_set(&expected, i, count ? total / divisor : 0);
    }
    fixture_expect_close(result, &expected, mode == NPU_POOL_SPREAD ? 1e-5 : 0, "the result");
    fixture_expect_close(&positions, &where, 0, "positions");
    return packet;
}

TEST_ENGINE(pooling)
{
    static const uint8_t types[] = {NPU_HW_F32, NPU_HW_F64, NPU_HW_F16, NPU_HW_I8};

    for (int round = 0; round < 90; round++) {
        unsigned int mode = round % NPU_POOL_MODES;

        check_pool(mode, types[ref_between(0, mode == NPU_POOL_SPREAD ? 1 : 3)],
                   round < 3 ? 200 : ref_between(1, 3));
        fixture_free_all();
    }
}

TEST(bad_indexed_packets_name_their_field)
{
    struct indexed_case test;

    make_indexed(&test, false, NPU_COMBINE_SET, NPU_HW_F32, 3, 4, false);

    union indexed_packet good = test.packet, packet;

    EXPECT_REJECT(indexed.header.type = NPU_PACKET_POOL + 1, indexed.header.type);
    EXPECT_REJECT(indexed.header.size = 8, indexed.header.size);
    EXPECT_REJECT(indexed.key_count = 3, indexed.header.size);
    EXPECT_REJECT(indexed.key_count = 9, indexed.key_count);
    EXPECT_REJECT(indexed.combine = NPU_COMBINE_ADD, indexed.combine);
    EXPECT_REJECT(indexed.shape.ndim = 9, indexed.shape.ndim);
    EXPECT_REJECT(indexed.shape.size[1] = 0, indexed.shape.size[1]);
    EXPECT_REJECT(indexed.shape.size[1] = 1ULL << 63, indexed.shape.size[1]);
    EXPECT_REJECT(indexed.table.type = NPU_HW_I32, indexed.table.type);
    EXPECT_REJECT(indexed.dense.address++, indexed.dense.address);
    EXPECT_REJECT(indexed.keys[1].indices.type = NPU_HW_F32, indexed.keys[1].indices.type);
    EXPECT_REJECT(indexed.keys[1].stride = INT64_MAX, indexed.table.address);
    EXPECT_REJECT(indexed.keys[0].flags = 2, indexed.keys[0].flags);
}

TEST(bad_scan_and_sort_packets_name_their_field)
{
    {
        struct npu_packet_scan good = check_scan(NPU_COMBINE_MAX, NPU_HW_F32, 2, 3), packet;

        EXPECT_REJECT(combine = NPU_COMBINE_SET, combine);
        EXPECT_REJECT(combine = NPU_COMBINE_ADD, positions.type);
        EXPECT_REJECT(out.type = NPU_HW_I32, out.type);
    }

    struct npu_packet_sort good = check_sort(NPU_HW_F32, 2, 3, 3), packet;

    EXPECT_REJECT(keep = 0, keep);
    EXPECT_REJECT(keep = 4, keep);
    EXPECT_REJECT(spare = 8, spare);
    EXPECT_REJECT(flags = 2, flags);
    EXPECT_REJECT(positions.type = NPU_HW_I32, positions.type);
}

TEST(bad_pool_packets_name_their_field)
{
    struct npu_packet_pool good = check_pool(NPU_POOL_AVERAGE, NPU_HW_F32, 2), packet;

    good.flags = 0;
    for (int d = 0; d < 3; d++)
        good.windows[d] = (struct npu_pool_window){1 << 12, 1, 0, 1};
    EXPECT_REJECT(mode = NPU_POOL_MODES, mode);
    EXPECT_REJECT(pooled_shape.size[1] = 3, pooled_shape.size[1]);
    EXPECT_REJECT(image_shape.ndim = 4, image_shape.ndim);
    EXPECT_REJECT(windows[1].stride = 0, windows[1]);
    EXPECT_REJECT(windows[2].dilation = 2, windows[2]);
    good.image_shape.size[3] = 1 << 12;
    EXPECT_REJECT(image_shape.size[4] = 1 << 12, windows);
}

TEST_LOOP(damaged_packets_stay_inside_their_spans, 2)
{
    int accepted = 0;

    fixture_memory = _i;
    for (int round = 0; round < 12; round++) {
        struct npu_packet_scan scan = check_scan(1 + round % 5, any_type(), 2, 9);
        struct npu_packet_sort sort = check_sort(any_type(), 2, 60, 55);
        struct npu_packet_search search = check_search(any_type(), 9, 9);
        struct npu_packet_compact compact = check_compact(3, 9, round % 2, 5);
        struct npu_packet_pool pool = check_pool(round % NPU_POOL_MODES, NPU_HW_F32, 2);
        struct indexed_case test;
        const void *packets[] = {&scan, &sort, &search, &compact, &pool, &test.packet};

        make_indexed(&test, round % 2, NPU_COMBINE_SET, any_type(), 3, 20, round % 4 < 2);
        for (int i = 0; i < 600; i++)
            accepted += run_mutated(packets[i % 6]);
        fixture_free_all();
    }
    ck_assert_int_gt(accepted, 1000);
}
